"""A network's weights by name."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from pykaldi_nnet.io.fields import Record, unflatten
from pykaldi_nnet.matrix.device import Array


class Weight(NamedTuple):
    value: Array
    set: Callable[[Array], None]
    """Takes a host array of the same shape."""
    least: float = -float("inf")


def _overwrite(array: Array, values: Array) -> None:
    unflatten(values.ravel(), [array])


def declared_weights(
    prefix: str, component: Record, but: tuple[str, ...] = ()
) -> Iterator[tuple[str, Weight]]:
    """The stored arrays of real numbers that a component computes with, trained or fixed."""
    for name, declared in component.fields.items():
        if declared.on_device and (declared.stored or declared.trainable) and name not in but:
            array = getattr(component, name)
            if array is not None and array.size and array.dtype.kind == "f":
                yield f"{prefix}.{name}", Weight(array, partial(_overwrite, array))
