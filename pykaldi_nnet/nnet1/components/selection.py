"""Components that only rearrange their input: splicing frames and choosing columns."""

from typing import Any

import numpy as np

from pykaldi_nnet.errors import NnetError, require, shown
from pykaldi_nnet.io.arrays import INT_VECTOR
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.fields import MAX_DIM, field
from pykaldi_nnet.io.stream import Reader, parse_int
from pykaldi_nnet.matrix.cu import copy_columns, splice
from pykaldi_nnet.matrix.device import Array, namespace, to_host, zeros
from pykaldi_nnet.nnet1.component import Component, Reach, Trace
from pykaldi_nnet.nnet1.declare import proto_only


def _read_ranges(reader: Reader) -> Array:
    """`n`, `first:last` and `first:step:last`, up to `</BuildVector>` or the end of the line."""
    runs: list[range] = []
    while (word := reader.word()) not in ("", "</BuildVector>"):
        first, *middle, last = map(parse_int, word.split(":") if ":" in word else [word, word])
        if len(middle) > 1 or first > last or min(middle, default=1) < 1:
            raise NnetError(f"{shown(word)} is not a rising first:last or first:step:last")
        runs.append(range(first, last + 1, *middle))
    require(sum(map(len, runs)) <= MAX_DIM, f"more than {MAX_DIM} values")
    return np.array([value for run in runs for value in run], np.int32)


def _listed(owner: "_Selection", *_: Any) -> Array:
    values = owner.listed if owner.built is None else owner.built
    if values is None:
        raise NnetError("<ReadVector> or <BuildVector> is missing")
    return values


class _Selection(Component, abstract=True):
    listed: Array | None = proto_only("<ReadVector>", default=None, codec=INT_VECTOR)
    built: Array | None = proto_only(
        "<BuildVector>", default=None, codec=Codec(_read_ranges, INT_VECTOR.write)
    )
    indexes: Array = field(INT_VECTOR, init=_listed, on_device=True)

    def move(self, convert: Any) -> None:
        self.indexes = convert(self.indexes).astype(np.int32)


class Splice(_Selection):
    """Puts the frames at offsets `indexes` side by side, repeating the first and last frame."""

    reach = Reach.MATRIX

    def check(self) -> None:
        super().check()
        require(
            len(self.indexes) * self.input_dim == self.output_dim,
            f"{len(self.indexes)} offsets of {self.input_dim} inputs "
            f"do not make {self.output_dim} outputs",
        )

    def forward(self, x: Array, trace: Trace) -> Array:
        return splice(x, self.indexes)

    def backward(self, dy: Array, trace: Trace) -> Array:
        """As in Kaldi, the repeats of the edge frames pass nothing back."""
        dx = zeros(dy, len(dy), self.input_dim)
        blocks = dy.reshape(len(dy), len(self.indexes), self.input_dim)
        for block, offset in enumerate(to_host(self.indexes).tolist()):
            if (rows := len(dy) - abs(offset)) > 0:
                dx[max(offset, 0) :][:rows] += blocks[max(-offset, 0) :][:rows, block]
        return dx

    def info(self) -> str:
        return f"\n  frame_offsets [ {' '.join(map(str, to_host(self.indexes)))} ]"


class Copy(_Selection):
    """Output j is input column `indexes[j]`, counting from 1."""

    def check(self) -> None:
        super().check()
        require(
            len(self.indexes) == self.output_dim,
            f"{len(self.indexes)} columns are listed for {self.output_dim} outputs",
        )
        require(
            self.indexes.min() >= 1 and self.indexes.max() <= self.input_dim,
            f"columns count from 1 to {self.input_dim}",
        )

    def forward(self, x: Array, trace: Trace) -> Array:
        return copy_columns(x, self.indexes - 1)

    def backward(self, dy: Array, trace: Trace) -> Array:
        dx = zeros(dy, self.input_dim, len(dy))
        namespace(dy).add.at(dx, self.indexes - 1, dy.T)
        return dx.T.copy(order="C")

    def info(self) -> str:
        return f"\n  min {int(self.indexes.min()) - 1}, max {int(self.indexes.max()) - 1}"
