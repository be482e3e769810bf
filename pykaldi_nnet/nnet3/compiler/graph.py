"""The rows that a request really needs, and the phase in which each can be computed."""

from collections.abc import Iterator

import numpy as np

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.nnet3.compiler.computability import Computability
from pykaldi_nnet.nnet3.compiler.epochs import Reached, RowSets
from pykaldi_nnet.nnet3.compiler.explain import config_name, describe_rows, uncomputable
from pykaldi_nnet.nnet3.compiler.keys import Rows, contains, union
from pykaldi_nnet.nnet3.compiler.limits import MAX_STEPS, too_large
from pykaldi_nnet.nnet3.indexes import Keys


def needed_rows(known: Computability, outputs: RowSets, computed: RowSets) -> list[Reached]:
    """What the outputs need, in computing order. It is added to, and leaves out, `computed`."""
    for output, keys in outputs.items():
        if not (found := known.available(output, keys)).all():
            raise uncomputable(known, output, keys[~found])

    def follow(node: int, keys: Keys) -> Iterator[tuple[int, Keys]]:
        return ((link.node, link.keys) for link in known.links(node, keys))

    needed = []
    for reached in known.wiring.epochs.walk_back(outputs, follow, computed, known.max_turns):
        if reached.endless:
            raise NnetError(
                f"the recurrence through {config_name(known.nnet, min(reached.epoch.nodes))} never "
                "ends: every frame of it can be computed, since it requires no frame of an input"
            )
        needed.append(reached)
    return needed[::-1]


def _edges(known: Computability, rows: RowSets, first: dict[int, int]) -> tuple[Rows, Rows]:
    """The links within a recurrence, from what is read to its reader. Rows count from `first`."""
    none: Rows = np.zeros(0, np.intp)
    sources, readers = [none], [none]
    for node, keys in rows.items():
        for link in known.links(node, keys):
            if link.node in rows:
                inside = contains(rows[link.node], link.keys)
                sources.append(first[link.node] + rows[link.node].searchsorted(link.keys[inside]))
                readers.append(first[node] + link.rows[inside])
    return np.concatenate(sources), np.concatenate(readers)


def _depths(count: int, sources: Rows, readers: Rows) -> Rows:
    """The longest path to each vertex, a whole layer at a time; -1 on and behind a cycle."""
    readers = readers[np.argsort(sources, kind="stable")]
    fan_out = np.bincount(sources, minlength=count)
    stops = np.cumsum(fan_out)
    waiting = np.bincount(readers, minlength=count)
    depths = np.full(count, -1)
    layer = np.flatnonzero(waiting == 0)
    for depth in range(MAX_STEPS):
        if not len(layer):
            return depths
        depths[layer] = depth
        counts = fan_out[layer]
        edges = (stops[layer] - counts.cumsum()).repeat(counts)
        freed = readers[edges + np.arange(len(edges))]
        np.subtract.at(waiting, freed, 1)
        layer = union([freed[waiting[freed] == 0]])
    raise too_large(MAX_STEPS, "steps")


def phases(known: Computability, rows: RowSets) -> dict[int, Rows]:
    """Number each row of a recurrence with the earliest phase that follows all that it reads."""
    edges = np.cumsum([0, *map(len, rows.values())]).tolist()
    first = dict(zip(rows, edges, strict=False))
    depths = _depths(edges[-1], *_edges(known, rows, first))
    by_node = dict(zip(rows, np.split(depths, edges[1:-1]), strict=True))
    for node in sorted(rows):
        if (stuck := by_node[node] < 0).any():
            raise NnetError(
                f"no order computes {config_name(known.nnet, node)} at "
                f"{describe_rows(rows[node][stuck])}: through the recurrence, a row needs itself"
            )
    return by_node
