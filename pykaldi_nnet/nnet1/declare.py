"""The three kinds of field that nnet1 components declare, and the usual initialisers."""

from typing import Any

import numpy as np

from pykaldi_nnet.io.arrays import MATRIX, VECTOR
from pykaldi_nnet.io.codec import FLOAT, Codec
from pykaldi_nnet.io.fields import REQUIRED, Initialiser, Size, field

IN, OUT = "input_dim", "output_dim"


def option(token: str, default: Any = REQUIRED, codec: Codec[Any] = FLOAT, **details: Any) -> Any:
    """A setting of the prototype line that the model file keeps, under the same token."""
    return field(codec, token, default=default, key=token, **details)


def proto_only(token: str, default: Any = REQUIRED, codec: Codec[Any] = FLOAT) -> Any:
    """A setting that only steers initialisation."""
    return field(codec, default=default, key=token, stored=False)


def param(
    *shape: Size, init: Initialiser | None = None, trainable: bool = True, **details: Any
) -> Any:
    """A vector or matrix of weights."""
    codec = MATRIX if len(shape) == 2 else VECTOR
    return field(codec, shape=shape, init=init, trainable=trainable, on_device=True, **details)


def gaussian(stddev: str) -> Initialiser:
    """Zero mean; `stddev` names the field with the standard deviation."""
    return lambda owner, shape, rng: rng.standard_normal(shape, np.float32) * getattr(owner, stddev)


def uniform(width: str, mean: str | None = None, scale: float = 1.0) -> Initialiser:
    """Over an interval of `scale` times the field `width`, around the field `mean` or zero."""

    def initialise(owner: Any, shape: tuple[int, ...], rng: "np.random.Generator") -> Any:
        spread = (rng.random(shape, np.float32) - 0.5) * (scale * getattr(owner, width))
        return spread + (getattr(owner, mean) if mean else 0.0)

    return initialise


def constant(value: str) -> Initialiser:
    return lambda owner, shape, _: np.full(shape, getattr(owner, value), np.float32)
