"""Where matrices live: in one arena, sharing space wherever their lifetimes allow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from pykaldi_nnet.matrix.device import Array, Device

_ALIGNMENT = 32  # elements: whole cache lines on either device


@dataclass(eq=False, slots=True)
class Buffer:
    """`size` elements, in use from step `first` to step `last`. `place` sets the offset."""

    size: int
    first: int = -1
    last: int = -1
    offset: int = 0

    def use(self, time: int) -> None:
        self.last = time
        if self.first < 0:
            self.first = time


class View(NamedTuple):
    """An array inside a buffer, counted in elements. The last axis is the columns."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def rows(self, first: int, counts: Sequence[int], steps: Sequence[int]) -> "View":
        """The rows `first + i * steps[0] + j * steps[1] + ...` of a matrix, one axis a term."""
        pitch = self.strides[0]
        strides = (*(step * pitch for step in steps), 1)
        return View(self.buffer, self.offset + first * pitch, (*counts, self.shape[-1]), strides)


def place(buffers: Sequence[Buffer]) -> int:
    """Give each buffer, largest first, the lowest free offset. Returns the size of the arena."""
    used = sorted((b for b in buffers if b.first >= 0), key=lambda buffer: -buffer.size)
    firsts, lasts = np.array([b.first for b in used]), np.array([b.last for b in used])
    starts, ends = np.zeros((2, len(used)), np.int64)
    for number, buffer in enumerate(used):
        rivals = ((firsts[:number] <= buffer.last) & (lasts[:number] >= buffer.first)).nonzero()[0]
        if len(rivals):
            rivals = rivals[starts[rivals].argsort()]
            floors = np.maximum.accumulate(np.concatenate(([0], ends[rivals])))
            gaps = (starts[rivals] - floors[:-1] >= buffer.size).nonzero()[0]
            buffer.offset = int(floors[gaps[0] if len(gaps) else -1])
        starts[number] = buffer.offset
        ends[number] = buffer.offset + buffer.size + -buffer.size % _ALIGNMENT
    return int(ends.max(initial=0))


class Arena:
    def __init__(self, size: int, device: Device, dtype: DTypeLike) -> None:
        self.size, self._device = size, device
        memory = device.xp.empty(size + _ALIGNMENT, dtype)
        skip = 0 if device.is_gpu else -memory.ctypes.data // memory.itemsize % _ALIGNMENT
        self._memory: Any = memory[skip : skip + size]

    def array(self, view: View) -> Array:
        memory, start = self._memory, view.buffer.offset + view.offset
        strides = tuple([stride * memory.itemsize for stride in view.strides])
        if not self._device.is_gpu:
            return np.ndarray(view.shape, memory.dtype, memory, start * memory.itemsize, strides)
        as_strided = self._device.xp.lib.stride_tricks.as_strided
        array: Array = as_strided(memory[start:], view.shape, strides)
        return array
