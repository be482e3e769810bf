"""The caller's arrays and numbers: checked, and in the form that the library computes with."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np

from pykaldi_nnet.errors import NnetError, require
from pykaldi_nnet.io.posterior import Posterior
from pykaldi_nnet.matrix.device import CPU, Array, Device, all_finite, namespace, to_host


@contextmanager
def computing() -> Iterator[None]:
    """numpy's settings as the tools have them, for the length of one call."""
    with np.errstate(all="ignore"):
        np.setbufsize(512)
        yield


def device_of(values: object) -> Device:
    cupy = sys.modules.get("cupy")
    return Device(cupy) if cupy and isinstance(values, cupy.ndarray) else CPU


def numbers(values: Any, what: str) -> Array:
    """An array of real numbers, on the device that `values` is on."""
    try:
        array: Array = device_of(values).xp.asarray(values)
    except (TypeError, ValueError) as error:
        raise NnetError(f"{what} must be an array of numbers: {error}") from None
    require(array.dtype.kind in "fiu", f"{what} must be real numbers, not {array.dtype}")
    return array


def floats(values: Any, what: str, *shape: int | str) -> Array:
    """Finite, contiguous float32: perhaps `values` itself. A named axis may have any length."""
    array = numbers(values, what)
    if array.ndim != len(shape) or any(
        wanted != found and not isinstance(wanted, str)
        for wanted, found in zip(shape, array.shape, strict=True)
    ):
        found, wanted = (", ".join(map(str, each)) for each in (array.shape, shape))
        raise NnetError(f"{what} must have shape [{wanted}], not [{found}]")
    result: Array = namespace(array).ascontiguousarray(array, np.float32)
    if not all_finite(result):
        place = np.argwhere(~np.isfinite(to_host(result)))[0].tolist()
        raise NnetError(f"{what} must be finite, but there is NaN or infinity at {place}")
    return result


def integers(values: Any, what: str) -> Array:
    """An int32 vector on the host."""
    array = to_host(numbers(values, what))
    require(array.ndim == 1, f"{what} must be a vector, not of shape {list(array.shape)}")
    require(array.dtype.kind != "f" or not array.size, f"{what} must be integers, not floats")
    narrow = array.astype(np.int32)
    require((narrow == array).all(), f"{what} must fit in 32 bits")
    return narrow


def posterior(value: object) -> Posterior:
    """The caller may have put it together from arrays of any type."""
    if not isinstance(value, Posterior):
        raise NnetError(f"expected a Posterior, not {type(value).__name__}")
    counts, labels = integers(value.counts, "counts"), integers(value.labels, "labels")
    require(
        counts.min(initial=0) >= 0 and counts.sum() == len(labels),
        f"a posterior's counts must not be negative, and must add up to its {len(labels)} labels",
    )
    return Posterior(counts, labels, to_host(floats(value.weights, "weights", len(labels))))


def count(name: str, value: Any, least: int = 1) -> int:
    require(
        isinstance(value, Integral) and int(value) >= least,
        f"{name} must be an integer of at least {least}, not {value!r}",
    )
    return int(value)


def checked_ivectors(values: Any, dim: int | None, *rows: int | str) -> Array | None:
    """`dim` is that of the model's i-vector input, if it has one."""
    if dim is None:
        require(values is None, "an i-vector is given, but the model has no ivector input")
        return None
    require(values is not None, f"the model needs an i-vector of dimension {dim}")
    return floats(values, "the i-vectors" if rows else "the i-vector", *rows, dim)


def finite_output(output: Array) -> Array:
    require(all_finite(output), "the output has NaN or infinity, though the input has none")
    return output
