"""Changes to a network's graph. Each gives a new network that shares the unchanged components."""

from collections.abc import Collection
from dataclasses import replace

from pykaldi_nnet.errors import require
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.building import check_name, node_lines, with_nodes
from pykaldi_nnet.nnet3.graph import orphan_components, orphan_nodes
from pykaldi_nnet.nnet3.network import InputNode, Nnet


def remove_nodes(nnet: Nnet, unwanted: Collection[int]) -> Nnet:
    if not unwanted:
        return nnet
    return with_nodes(nnet, [line for n, line in node_lines(nnet).items() if n not in unwanted])


def remove_orphan_nodes(nnet: Nnet, *, inputs_too: bool = False) -> Nnet:
    orphans = {n for n in orphan_nodes(nnet) if inputs_too or type(nnet.nodes[n]) is not InputNode}
    log.info("Removed %d orphan nodes.", len(orphans & node_lines(nnet).keys()))
    return remove_nodes(nnet, orphans)


def remove_orphan_components(nnet: Nnet) -> Nnet:
    orphans = orphan_components(nnet)
    log.info("Removed %d orphan components.", len(orphans))
    if not orphans:
        return nnet
    kept = dict(nnet.named_components())
    for index in orphans:
        del kept[nnet.component_names[index]]
    return with_nodes(Nnet.of_components(kept), node_lines(nnet).values())


def remove_orphans(nnet: Nnet, *, inputs_too: bool = False) -> Nnet:
    return remove_orphan_components(remove_orphan_nodes(nnet, inputs_too=inputs_too))


def rename_node(nnet: Nnet, old_name: str, new_name: str) -> Nnet:
    check_name(new_name)
    require(new_name not in nnet.node_names, f"there is already a node called {new_name}")
    index, nodes = nnet.node_index(old_name), list(nnet.nodes)
    nodes[index] = replace(nodes[index], name=new_name)
    return with_nodes(nnet, node_lines(replace(nnet, nodes=nodes)).values())
