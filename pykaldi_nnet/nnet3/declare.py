"""The kinds of field that nnet3 components declare, and the usual initialisers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import DOUBLE_VECTOR, MATRIX, VECTOR, read_int_vector, write_int_vector
from pykaldi_nnet.io.codec import BOOL, FLOAT, INT, Codec
from pykaldi_nnet.io.fields import REQUIRED, Initialiser, Size, field
from pykaldi_nnet.io.files import read_object
from pykaldi_nnet.io.stream import parse_int

IN, OUT = "input_dim", "output_dim"


def limited(codec: Codec[Any], allowed: Callable[[Any], bool], wanted: str) -> Codec[Any]:
    """`codec`, refusing the values of files and config lines that are not `allowed`."""

    def checked(value: Any) -> Any:
        require(allowed(value), f"expected {wanted}, found {value:g}")
        return value

    parse: Any = codec.parse
    return Codec(
        lambda reader: checked(codec.read(reader)), codec.write, lambda text: checked(parse(text))
    )


def from_file(codec: Codec[Any]) -> Codec[Any]:
    """`codec`, where a config line names the file that holds the value."""
    return Codec(codec.read, codec.write, lambda filename: read_object(filename, codec))


def _parse_ints(text: str) -> Any:
    return np.array([parse_int(word) for word in text.replace(":", ",").split(",") if word], "i4")


COUNT = limited(INT, lambda value: value > 0, "a positive integer")
POSITIVE = limited(FLOAT, lambda value: value > 0, "a positive number")
NON_NEGATIVE = limited(FLOAT, lambda value: value >= 0, "a number that is not negative")
PROPORTION = limited(FLOAT, lambda value: 0 <= value <= 1, "a number from 0 to 1")
INT_LIST = Codec(read_int_vector, write_int_vector, _parse_ints)
SUMS = Codec(DOUBLE_VECTOR.read, VECTOR.write)
"""Statistics: double precision in memory, single in files."""


def option(
    token: str | None, key: str, default: Any = REQUIRED, codec: Codec[Any] = FLOAT, **details: Any
) -> Any:
    """A setting of the config line that the model file keeps. The second of a pair has no token."""
    return field(codec, token, default=default, key=key, **details)


def config_only(key: str, default: Any = REQUIRED, codec: Codec[Any] = FLOAT) -> Any:
    """A setting that only steers initialisation."""
    return field(codec, default=default, key=key, stored=False)


def implied_dim(key: str) -> Any:
    """A dimension that files leave to the size of an array. It is 0 until `check` sets it."""
    return config_only(key, 0, COUNT)


def obsolete(token: str, codec: Codec[Any] = FLOAT) -> Any:
    """A field of old files, read and dropped."""
    return field(codec, token, default=None, written=lambda _: False)


def unless(name: str, usual: object) -> Callable[[Any], bool]:
    """For `written`: leave the field out while it has its usual value."""
    return lambda component: bool(getattr(component, name) != usual)


def param(
    token: str,
    *shape: Size,
    init: Initialiser | None = None,
    key: str | None = None,
    trainable: bool = True,
) -> Any:
    """A vector or matrix of weights. Under `key`, a config line may name a file that holds it."""
    codec = from_file(MATRIX if len(shape) == 2 else VECTOR)
    return field(codec, token, key=key, shape=shape, init=init, trainable=trainable, on_device=True)


def gaussian(stddev: str | float = 1.0, mean: str | float = 0.0) -> Initialiser:
    """Each is a number or a field's name. A deviation of None is 1 / √(number of columns)."""

    def initialise(owner: Any, shape: tuple[int, ...], rng: "np.random.Generator") -> Any:
        keys = [f"{key}=" for key in owner.settings() if key in ("dim", "input-dim", "output-dim")]
        require(min(shape) > 0, f"{' and '.join(keys)} must be given")
        spread, centre = (getattr(owner, x) if isinstance(x, str) else x for x in (stddev, mean))
        spread = shape[-1] ** -0.5 if spread is None else spread
        return rng.standard_normal(shape, np.float32) * np.float32(spread) + np.float32(centre)

    return initialise


def require_multiple(name: str, size: int, part_name: str, part: int) -> None:
    require(part > 0 and size % part == 0, f"{part_name} {part} does not divide {name} {size}")


# The settings of `natural_gradient.Preconditioner`


def use_natural_gradient() -> Any:
    return option("<UseNaturalGradient>", "use-natural-gradient", True, BOOL)


def rank(token: str | None, key: str, default: int = -1) -> Any:
    """A negative rank asks for the default: see `chosen_rank`."""
    return option(token, key, default, INT)


def chosen_rank(given: int, most: int, dim: int) -> int:
    require(given != 0, "the rank of a preconditioner cannot be 0")
    return given if given > 0 else min(most, (dim + 1) // 2)


def update_period(default: int = 4) -> Any:
    return option("<UpdatePeriod>", "update-period", default, COUNT)


def num_samples_history() -> Any:
    return option("<NumSamplesHistory>", "num-samples-history", 2000.0, POSITIVE)


def alpha(token: str | None = "<Alpha>", key: str = "alpha") -> Any:
    return option(token, key, 4.0, NON_NEGATIVE)


def orthonormal_constraint() -> Any:
    """Training keeps the component's `linear_params` semi-orthogonal if this is not zero."""
    written = unless("orthonormal_constraint", 0.0)
    return option("<OrthonormalConstraint>", "orthonormal-constraint", 0.0, written=written)
