"""Random masks that are shared between frames: dropout by sequence, and SpecAugment."""

import functools
from typing import Any, Self

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import INT_VECTOR
from pykaldi_nnet.io.codec import BOOL, INT, Codec
from pykaldi_nnet.io.fields import field
from pykaldi_nnet.io.stream import Writer, parse_bool
from pykaldi_nnet.matrix.blocks import row_blocks
from pykaldi_nnet.matrix.device import Array, beside, namespace
from pykaldi_nnet.matrix.row_lists import Resident
from pykaldi_nnet.nnet3.component import Call, Dependencies, Precomputed, Property, SameDim
from pykaldi_nnet.nnet3.components.scaling import IN_PLACE
from pykaldi_nnet.nnet3.declare import COUNT, PROPORTION, option, require_multiple, unless
from pykaldi_nnet.nnet3.indexes import Indexes, N, T, lists_rows
from pykaldi_nnet.nnet3.summaries import settings
from pykaldi_nnet.nnet3.time_grid import at_offsets

_PRESENT = Codec(lambda reader: True, lambda writer, value: None, parse_bool)
_MULTIPLIES = Property.RANDOM | Property.USES_MEMO | IN_PLACE


def _flag(token: str, key: str) -> Any:
    """A setting that files show by the mere presence of its token."""
    return option(token, key, False, _PRESENT, written=unless(key.replace("-", "_"), False))


def _around_one(uniform: Array, proportion: float) -> Array:
    """Continuous dropout: uniform within twice the proportion of 1."""
    return uniform * (4 * proportion) + (1 - 2 * proportion)


class _Random(SameDim, abstract=True):
    test_mode: bool

    def set_test_mode(self, test_mode: bool) -> None:
        self.test_mode = test_mode


class DropoutMaskComponent(_Random):
    """Gives a mask and reads no input. Of two or three columns, the first two are never both 0
    unless the proportion exceeds a half: they are an LSTM's input and forget gates."""

    properties = Property.RANDOM

    dim: int = option("<OutputDim>", "output-dim", codec=COUNT)
    dropout_proportion: float = option("<DropoutProportion>", "dropout-proportion", 0.5, PROPORTION)
    test_mode: bool = option("<TestMode>", "test-mode", False, BOOL)
    continuous: bool = _flag("<Continuous>", "continuous")

    def info(self) -> str:
        return self.type + settings(
            output_dim=self.dim,
            dropout_proportion=self.dropout_proportion,
            continuous=self.continuous or None,
        )

    def dependencies(self, outputs: Indexes) -> Dependencies:
        return at_offsets(outputs, [])

    def forward(self, x: Array, y: Array, call: Call) -> None:
        if self.test_mode or not self.dropout_proportion:
            y[...] = 1 if self.continuous else 1 - self.dropout_proportion
            return
        uniform = call.rng.random(y.shape, "float32")
        if self.continuous:
            y[...] = _around_one(uniform, self.dropout_proportion)
            return
        if self.dim in (2, 3):
            uniform[:, 1] = 1 - uniform[:, 0]
        y[...] = uniform > self.dropout_proportion

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        """The mask depends on nothing."""


class _Masking(_Random, abstract=True):
    """Multiplies by a mask, which is the memo; there is none while the component is off."""

    dim: int = option("<Dim>", "dim", codec=COUNT)

    def draw(self, x: Array, call: Call) -> Array | None:
        raise NotImplementedError

    def multiply(self, x: Array, out: Array, call: Call) -> None:
        raise NotImplementedError

    def _apply(self, x: Array, out: Array, call: Call) -> None:
        if call.memo is None:
            out[...] = x
        else:
            self.multiply(x, out, call)

    def forward(self, x: Array, y: Array, call: Call) -> None:
        call.memo = None if self.test_mode else self.draw(x, call)
        self._apply(x, y, call)

    def backward(
        self, x: Any, y: Any, dy: Array, dx: Array | None, update: Self | None, call: Call
    ) -> None:
        if dx is not None:
            self._apply(dy, dx, call)


class GeneralDropoutComponentPrecomputedIndexes(Precomputed):
    num_mask_rows: int = field(COUNT, "<NumMaskRows>")
    indexes: Array = field(INT_VECTOR, "<Indexes>")
    """The mask's row for each block of each row."""

    def fits(self, component: Any, inputs: int, outputs: int, backward: bool) -> bool:
        blocks = component.dim // component.block_dim
        masks = self.num_mask_rows // blocks
        return inputs == outputs >= masks and lists_rows(self.indexes[::blocks], outputs, masks)

    @functools.cached_property
    def resident(self) -> Resident:
        return Resident(self.indexes)


class GeneralDropoutComponent(_Masking):
    """One mask of `block_dim` columns serves all blocks and frames of a sequence, or of each
    `time_period` frames of it. With a SpecAugment proportion, it zeroes bands of columns."""

    block_dim: int = option("<BlockDim>", "block-dim", 0, COUNT)
    time_period: int = option("<TimePeriod>", "time-period", 0, INT)
    dropout_proportion: float = option("<DropoutProportion>", "dropout-proportion", 0.5, PROPORTION)
    band_proportion: float = option(
        "<SpecAugmentMaxProportion>",
        "specaugment-max-proportion",
        0.0,
        PROPORTION,
        written=unless("band_proportion", 0.0),
    )
    bands: int = option(
        "<SpecAugmentMaxRegions>",
        "specaugment-max-regions",
        1,
        COUNT,
        written=lambda self: self.band_proportion and self.bands != 1,
    )
    test_mode: bool = _flag("<TestMode>", "test-mode")
    continuous: bool = _flag("<Continuous>", "continuous")

    def check(self) -> None:
        self.block_dim = self.block_dim or self.dim
        require_multiple("dim", self.dim, "block-dim", self.block_dim)
        require(not (self.band_proportion and self.continuous), "SpecAugment cannot be continuous")
        require(self.bands <= 1000, f"specaugment-max-regions is {self.bands}; the limit is 1000")

    @property
    def properties(self) -> Property:
        contiguous = Property.INPUT_CONTIGUOUS | Property.OUTPUT_CONTIGUOUS
        return _MULTIPLIES | (0 if self.block_dim == self.dim else contiguous)

    def info(self) -> str:
        return self.type + settings(
            dim=self.dim,
            block_dim=self.block_dim,
            dropout_proportion=self.dropout_proportion,
            continuous=self.continuous or None,
            specaugment_max_proportion=self.band_proportion or None,
            specaugment_max_regions=self.bands if self.band_proportion else None,
            time_period=self.time_period if self.time_period > 0 else None,
        )

    def precompute(self, inputs: Indexes, outputs: Indexes, backward: bool) -> Precomputed:
        """Masks are numbered in order of appearance."""
        periods = outputs[:, T] // self.time_period if self.time_period else 0
        keys = (outputs[:, N].astype(np.int64) << 32) + periods
        _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
        blocks = self.dim // self.block_dim
        return GeneralDropoutComponentPrecomputedIndexes(
            num_mask_rows=len(first) * blocks,
            indexes=first.argsort().argsort()[groups].astype(np.int32).repeat(blocks),
        )

    def draw(self, x: Array, call: Call) -> Array | None:
        rows = call.precomputed.num_mask_rows // (self.dim // self.block_dim)
        if self.band_proportion:
            return beside(x, self._bands(rows, call.host_rng).astype(x.dtype))
        if not (proportion := self.dropout_proportion):
            return None
        uniform = call.rng.random((rows, self.block_dim), "float32").astype(x.dtype)
        if self.continuous:
            return _around_one(uniform, proportion)
        kept: Array = (uniform >= proportion).astype(x.dtype)
        return kept / (1 - proportion or 1)

    def _bands(self, rows: int, rng: "np.random.Generator") -> Array:
        """Zero one band, which may wrap around; reversing half of the columns may then split it."""
        dim, columns = self.block_dim, np.arange(self.block_dim)
        widths = rng.integers(int(dim * self.band_proportion + 0.5) + 1, size=(rows, 1))
        mask: Array = (columns - rng.integers(dim, size=(rows, 1))) % dim >= widths
        each, steps = np.arange(rows)[:, None], columns[: dim // 4]
        for _ in range(1, self.bands):
            starts = rng.integers(dim, size=(rows, 1))
            low, high = (starts + steps) % dim, (starts + dim // 2 - steps) % dim
            mask[each, low], mask[each, high] = mask[each, high], mask[each, low]
        return mask

    def multiply(self, x: Array, out: Array, call: Call) -> None:
        blocks = self.dim // self.block_dim
        owners = call.precomputed.resident.beside(x)[::blocks]
        for rows in row_blocks(x):
            source, target = (a[rows].reshape(-1, blocks, self.block_dim) for a in (x, out))
            namespace(x).multiply(source, call.memo[owners[rows], None], out=target)


def _write_lists(writer: Writer, lists: list[Array]) -> None:
    writer.int32(len(lists))
    for rows in lists:
        INT_VECTOR.write(writer, rows)


_LISTS = Codec(
    lambda reader: [INT_VECTOR.read(reader) for _ in range(reader.count())], _write_lists
)


class SpecAugmentTimeMaskComponentPrecomputedIndexes(Precomputed):
    sequences: list[Array] = field(_LISTS, "<Indexes>")
    """The rows of each sequence, in order of time."""

    def fits(self, component: Any, inputs: int, outputs: int, backward: bool) -> bool:
        rows = np.sort(np.concatenate([np.zeros(0, int), *self.sequences]))
        return inputs == outputs and np.array_equal(rows, np.arange(outputs))


class SpecAugmentTimeMaskComponent(_Masking):
    """Zeroes runs of frames. Kept and zeroed runs alternate, with uniform random lengths."""

    properties = _MULTIPLIES

    zeroed_proportion: float = option("<ZeroedProportion>", "zeroed-proportion", 0.25, PROPORTION)
    longest: int = option("<TimeMaskMaxFrames>", "time-mask-max-frames", 10, COUNT)
    test_mode: bool = field(
        _PRESENT, "<TestMode>", default=False, written=unless("test_mode", False)
    )

    def info(self) -> str:
        return self.type + settings(
            dim=self.dim,
            zeroed_proportion=self.zeroed_proportion,
            time_mask_max_frames=self.longest,
        )

    def precompute(self, inputs: Indexes, outputs: Indexes, backward: bool) -> Precomputed:
        order = np.lexsort(outputs.T[[T, N]]).astype(np.int32)
        starts = np.flatnonzero(np.diff(outputs[order, N])) + 1
        return SpecAugmentTimeMaskComponentPrecomputedIndexes(sequences=np.split(order, starts))

    def draw(self, x: Array, call: Call) -> Array | None:
        if not (share := self.zeroed_proportion):
            return None
        longest_kept = int(min(max(self.longest * (1 - share) / share, 1), 2**31))
        mask, rng = np.empty((len(x), 1), x.dtype), call.host_rng
        for rows in call.precomputed.sequences:
            lengths = rng.integers(1, [longest_kept + 1, self.longest + 1], (len(rows) // 2 + 1, 2))
            lengths[0, 0] *= rng.random() < share  # as in Kaldi, most sequences start zeroed
            runs = np.searchsorted(lengths.cumsum(), np.arange(len(rows)), side="right")
            mask[rows, 0] = runs % 2 == 0
        return beside(x, mask)

    def multiply(self, x: Array, out: Array, call: Call) -> None:
        namespace(x).multiply(x, call.memo, out=out)
