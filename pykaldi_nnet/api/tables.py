"""Reading and writing Kaldi's tables."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar, overload

import numpy as np

from pykaldi_nnet.api.arrays import integers, numbers, posterior
from pykaldi_nnet.errors import NnetError, located, require, shown, unknown
from pykaldi_nnet.io import tables
from pykaldi_nnet.io.arrays import MATRIX, VECTOR
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.entries import ALIGNMENT
from pykaldi_nnet.io.posterior import POSTERIOR, Posterior
from pykaldi_nnet.matrix.device import Array, to_host

T = TypeVar("T")
ArrayKind = Literal["matrix", "vector", "int-vector"]


def _with_axes(values: Any, axes: int) -> Array:
    array = to_host(numbers(values, "the value"))
    wanted = "a matrix" if axes == 2 else "a vector"
    require(array.ndim == axes, f"expected {wanted}, not an array of shape {list(array.shape)}")
    return array


class _Kind(NamedTuple):
    codec: Codec[Any]
    checked: Callable[[Any], Any]
    """A value of the caller's, fit for the codec."""
    copy: Callable[[Any], Any] = np.array
    """A value of the codec's, which may be read-only or kept for later, fit for the caller."""


_KINDS = {
    "matrix": _Kind(MATRIX, lambda values: _with_axes(values, 2)),
    "vector": _Kind(VECTOR, lambda values: _with_axes(values, 1)),
    "int-vector": _Kind(ALIGNMENT, lambda values: integers(values, "the value")),
    "posterior": _Kind(POSTERIOR, posterior, lambda value: Posterior.concatenate([value])),
}


class MissingKeyError(NnetError, KeyError):
    __str__ = Exception.__str__


class _Table:
    def __init__(self, specifier: str, kind: str) -> None:
        require(
            isinstance(specifier, str),
            f"a table is named by a string such as ark:FILE or scp:FILE, not by {specifier!r}",
        )
        if kind not in _KINDS:
            raise unknown("kind of table", kind, _KINDS)
        self._specifier, self._kind = specifier, _KINDS[kind]
        self._stack, self._closed = ExitStack(), False

    def _check_open(self) -> None:
        require(not self._closed, f"the table {self._specifier} is closed")

    def _end(self, failure: BaseException | None) -> None:
        self._closed = True
        self._stack.__exit__(type(failure) if failure else None, failure, None)

    def close(self) -> None:
        """Finish with the table, and wait for the commands in its pipes."""
        self._end(None)

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        # Not the caller's own exception, which could be taken for a fault of the table.
        self._end(GeneratorExit() if failure else None)


class TableReader(_Table, Generic[T]):
    """An iterator of (key, value), made by `read_table`."""

    def __init__(self, rspecifier: str, kind: str) -> None:
        super().__init__(rspecifier, kind)
        entries = tables.read_table(rspecifier, self._kind.codec)
        self._entries = self._stack.enter_context(closing(entries))

    def __iter__(self) -> Iterator[tuple[str, T]]:
        return self

    def __next__(self) -> tuple[str, T]:
        self._check_open()
        key, value = next(self._entries)
        return key, self._kind.copy(value)


class TableLookup(_Table, Generic[T]):
    """Values by key, made by `open_table`."""

    def __init__(self, rspecifier: str, kind: str) -> None:
        super().__init__(rspecifier, kind)
        table = tables.RandomAccessTable(rspecifier, self._kind.codec)
        self._table = self._stack.enter_context(table)

    def get(self, key: str) -> T | None:
        """None if the table has no such key."""
        self._check_open()
        require(isinstance(key, str), f"keys are strings, not {key!r}; read_table lists them")
        value = self._table.get(key)
        return None if value is None else self._kind.copy(value)

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def __getitem__(self, key: str) -> T:
        if (value := self.get(key)) is None:
            raise MissingKeyError(f"{self._specifier} has no key {shown(key, 200)}")
        return value


class TableWriter(_Table, Generic[T]):
    """Takes `table[key] = value`; made by `write_table`."""

    def __init__(self, wspecifier: str, kind: str) -> None:
        super().__init__(wspecifier, kind)
        self._writer = self._stack.enter_context(tables.TableWriter(wspecifier, self._kind.codec))

    def __setitem__(self, key: str, value: T) -> None:
        self._check_open()
        require(isinstance(key, str), f"keys are strings, not {key!r}")
        with located(f"{self._specifier}: key {key}"):
            value = self._kind.checked(value)
        try:
            self._writer.write(key, value)
        except OSError as error:
            self._end(error)  # which names the file, or the command that failed
            raise


@overload
def read_table(rspecifier: str, kind: ArrayKind = "matrix") -> TableReader[Array]: ...
@overload
def read_table(rspecifier: str, kind: Literal["posterior"]) -> TableReader[Posterior]: ...
def read_table(rspecifier: str, kind: str = "matrix") -> TableReader[Any]:
    """Go through a table, such as `scp:feats.scp`, in order."""
    return TableReader(rspecifier, kind)


@overload
def open_table(rspecifier: str, kind: ArrayKind = "matrix") -> TableLookup[Array]: ...
@overload
def open_table(rspecifier: str, kind: Literal["posterior"]) -> TableLookup[Posterior]: ...
def open_table(rspecifier: str, kind: str = "matrix") -> TableLookup[Any]:
    """Look a table's values up by key."""
    return TableLookup(rspecifier, kind)


@overload
def write_table(wspecifier: str, kind: ArrayKind = "matrix") -> TableWriter[Array]: ...
@overload
def write_table(wspecifier: str, kind: Literal["posterior"]) -> TableWriter[Posterior]: ...
def write_table(wspecifier: str, kind: str = "matrix") -> TableWriter[Any]:
    """Write a table. Its files appear when it is closed, and not at all after an exception."""
    return TableWriter(wspecifier, kind)
