"""Shrinking affine components by singular value decomposition."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.errors import require
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.building import node_lines, with_nodes
from pykaldi_nnet.nnet3.component import Component, Updatable
from pykaldi_nnet.nnet3.components.affine import (
    AffineComponent,
    LinearComponent,
    NaturalGradientAffineComponent,
)
from pykaldi_nnet.nnet3.descriptor_syntax import format_descriptor
from pykaldi_nnet.nnet3.network import ComponentInput, ComponentNode, InputNode, Nnet
from pykaldi_nnet.nnet3.surgery import remove_orphans

Chosen = Iterable[tuple[str, Component]]


class _Factors(NamedTuple):
    """The weights of `component` are left diag(values) right, with falling values."""

    name: str
    component: AffineComponent
    left: NDArray[Any]
    values: NDArray[Any]
    right: NDArray[Any]


def _factored(chosen: Chosen, rank: int) -> Iterator[_Factors]:
    for name, component in chosen:
        if not isinstance(component, AffineComponent):
            log.warning("Leaving %s as it is: it is a %s, not affine", name, component.type)
        elif (smaller := min(component.input_dim, component.output_dim)) <= rank:
            log.warning("Leaving %s as it is: its rank is already at most %d", name, smaller)
        else:
            weights = component.linear_params
            require(np.isfinite(weights).all(), f"the parameters of {name} hold NaN or infinity")
            yield _Factors(name, component, *np.linalg.svd(weights, full_matrices=False))


def reduce_rank(chosen: Chosen, rank: int) -> None:
    """Replace the weights by their best approximation of this rank, in place."""
    for name, component, left, values, right in _factored(chosen, rank):
        component.linear_params[...] = (left[:, :rank] * values[:rank]) @ right[:rank]
        kept, total = values[:rank].sum(), values.sum()
        log.info("Reduced %s to rank %d: singular values sum to %g, of %g", name, rank, kept, total)


def _bottleneck(factors: _Factors, rank: int) -> tuple[Component, Component]:
    _, component, left, values, right = factors
    roots = np.sqrt(values[:rank])
    shared = {name: getattr(component, name) for name in Updatable.fields} | {"rank_out": 80}
    return (
        LinearComponent(linear_params=roots[:, None] * right[:rank], rank_in=40, **shared),
        NaturalGradientAffineComponent(
            linear_params=left[:, :rank] * roots,
            bias_params=component.bias_params,
            rank_in=20,
            **shared,
        ),
    )


def _split_lines(nnet: Nnet, split: set[str]) -> list[str]:
    """Node lines in which each node of a split component has become NAME_a and NAME_b."""
    affected = {
        index: component
        for index, node in enumerate(nnet.nodes)
        if isinstance(node, ComponentNode)
        and (component := nnet.component_names[node.component]) in split
    }
    names = [name + "_b" * (index in affected) for index, name in enumerate(nnet.node_names)]
    inputs: list[str] = []
    others: list[str] = []
    for index, line in node_lines(nnet, names).items():
        node, reader = nnet.nodes[index], nnet.nodes[index - 1]
        if index in affected and isinstance(reader, ComponentInput):
            sources = {"a": format_descriptor(reader.descriptor, names), "b": f"{node.name}_a"}
            others += [
                f"component-node name={node.name}_{half} component={affected[index]}_{half} "
                f"input={source}"
                for half, source in sources.items()
            ]
        else:
            (inputs if isinstance(node, InputNode) else others).append(line)
    return inputs + others


def apply_svd(nnet: Nnet, chosen: Chosen, rank: int, energy: float, shrinkage: float) -> Nnet:
    """Split components in two, if that leaves at most the share `shrinkage` of the weights.

    A positive `energy` overrides `rank`: it is the share of the squared singular values to keep.
    """
    components, split = dict(nnet.named_components()), set()
    for factors in _factored(chosen, rank):
        name, weights, kept = factors.name, factors.component.linear_params, rank
        if energy > 0:
            totals = np.cumsum(factors.values**2)
            kept = int(np.searchsorted(totals, energy * totals[-1])) + 1
        ratio = kept * sum(weights.shape) / weights.size
        if ratio > shrinkage:
            log.info("Leaving %s as it is: rank %d would keep %g of its size", name, kept, ratio)
            continue
        for half, component in zip("ab", _bottleneck(factors, kept), strict=True):
            require(f"{name}_{half}" not in components, f"a component {name}_{half} exists already")
            components[f"{name}_{half}"] = component
        split.add(name)
        log.info("Split %s at rank %d, keeping %g of its size", name, kept, ratio)
    if not split:
        return nnet
    return remove_orphans(with_nodes(Nnet.of_components(components), _split_lines(nnet, split)))
