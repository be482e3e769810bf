"""Arithmetic and settings that apply to a whole network, in place."""

import math
from collections.abc import Iterable
from itertools import islice

from pykaldi_nnet.errors import NnetError, located, require
from pykaldi_nnet.io.stream import single
from pykaldi_nnet.matrix.device import Array, all_finite, namespace
from pykaldi_nnet.matrix.transfers import fetch
from pykaldi_nnet.nnet3.component import Component, Property
from pykaldi_nnet.nnet3.network import Nnet


def scale(nnet: Nnet, factor: float) -> None:
    """Scale the parameters and the stored statistics."""
    if factor != 1:
        for component in nnet.components:
            component.scale(factor)


def add(nnet: Nnet, factor: float, other: Nnet) -> None:
    """Add `factor` times the parameters and statistics of a compatible network."""
    for mine, theirs in zip(nnet.components, other.components, strict=True):
        mine.add(factor, theirs)


def _outline(component: Component) -> str:
    sizes = ", ".join(" x ".join(map(str, array.shape)) for array in component.parameters())
    dims = f"{component.type} from {component.input_dim} to {component.output_dim} dimensions"
    return f"{dims} (parameters {sizes})" if sizes else dims


def check_compatible(nnet: Nnet, other: Nnet) -> None:
    """Refuse `other` unless it has components of the same types and sizes as `nnet`."""
    count, wanted = len(other.components), len(nnet.components)
    require(count == wanted, f"it has {count} components, but the first network has {wanted}")
    for (name, theirs), mine in zip(other.named_components(), nnet.components, strict=True):
        if (found := _outline(theirs)) != (expected := _outline(mine)):
            raise NnetError(f"{name} is {found}, but the first network has {expected}")


def dot_products(nnet: Nnet, other: Nnet) -> list[float]:
    """The dot product of the two networks' parameters, for each updatable component."""
    pairs = zip(nnet.updatable().values(), other.updatable().values(), strict=True)
    parts = [list(map(_dot, a.parameters(), b.parameters())) for a, b in pairs]
    fetched = map(float, fetch([dot for dots in parts for dot in dots]))
    return [sum(islice(fetched, len(dots))) for dots in parts]


def _dot(a: Array, b: Array) -> Array:
    dot: Array = namespace(a).dot(a.ravel(), b.ravel())
    return dot


def weighted_sum(named: Iterable[tuple[str, Nnet]], weights: Iterable[float]) -> Nnet:
    """Add the networks up in the first. Their names are for refusals."""
    terms = zip(named, weights, strict=True)
    (name, total), weight = next(terms)
    with located(name):
        check_finite(total)
    scale(total, weight)
    for (name, nnet), weight in terms:
        with located(name):
            check_compatible(total, nnet)
            check_finite(nnet)
        add(total, weight, nnet)
    return total


def check_finite(nnet: Nnet) -> None:
    """Parameters, learning rates and batch-norm statistics. Other statistics only inform."""
    for name, component in nnet.named_components():
        for part in getattr(component, "links", [component]):
            finite = all(map(all_finite, part.weights()))
            require(finite, f"the parameters of {name} hold NaN or infinity")
            rate = getattr(part, "learning_rate", 0.0)
            require(math.isfinite(single(rate)), f"the learning rate of {name} is {rate:g}")
            if part.type == "BatchNormComponent":
                finite = all_finite(part.stats_sum) and all_finite(part.stats_sumsq)
                require(finite, f"the statistics of {name} hold NaN or infinity")


def set_learning_rate(nnet: Nnet, rate: float) -> None:
    """Each component's learning-rate factor applies."""
    for component in nnet.updatable().values():
        component.set_learning_rate(rate)


def set_as_gradient(nnet: Nnet) -> None:
    for component in nnet.updatable().values():
        component.set_as_gradient()


def freeze_natural_gradient(nnet: Nnet, frozen: bool) -> None:
    for component in nnet.updatable().values():
        component.freeze_natural_gradient(frozen)


def zero_stats(nnet: Nnet) -> None:
    for component in nnet.components:
        component.zero_stats()


def batchnorms(nnet: Nnet) -> list[Component]:
    return [component for component in nnet.components if component.type == "BatchNormComponent"]


def set_batchnorm_test_mode(nnet: Nnet, test_mode: bool) -> None:
    for component in batchnorms(nnet):
        component.set_test_mode(test_mode)


def set_dropout_test_mode(nnet: Nnet, test_mode: bool) -> None:
    """For all the random components."""
    for component in nnet.components:
        if component.properties & Property.RANDOM:
            component.set_test_mode(test_mode)
