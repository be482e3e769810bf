"""An utterance that arrives in pieces."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pykaldi_nnet.api.arrays import checked_ivectors, computing, device_of, finite_output
from pykaldi_nnet.errors import require
from pykaldi_nnet.matrix.device import CPU, Array, Device

if TYPE_CHECKING:
    from pykaldi_nnet.api.nnet3_model import Nnet3Model


class Stream:
    """Made by `Model.stream`. It runs on the device of its first frames."""

    def __init__(self, model: "Nnet3Model", subsampling: int, frames_per_chunk: int) -> None:
        self._model, self._sizes = model, (frames_per_chunk, subsampling)
        self._dim, self._stack = model.output_dim, ExitStack()
        self._use(CPU)  # a network that cannot loop is refused at once
        self._ivector: Array | None = None
        self._waiting: list[Array] = []
        self._last: Any = None
        self._received = self._returned = self._held = 0
        self._caller, self._ended = CPU, ""

    def _use(self, device: Device) -> None:
        self._stack.close()
        self._forward = self._model._forward(device)
        self._loop = self._forward.loop(*self._sizes)
        self._computer = self._stack.enter_context(self._loop.running())

    def _check_usable(self) -> None:
        require(not self._ended, f"the stream has {self._ended}; Model.stream() begins another")
        require(
            not self._received or self._model._prepared.get(self._loop.device) is self._forward,
            "the model's weights have changed since the stream began",
        )

    @computing()
    def push(self, frames: ArrayLike, ivector: ArrayLike | None = None) -> Array:
        """Take any number of frames, and return the outputs that they complete.

        An i-vector must come with the first frames or before them, and holds until the next.
        """
        self._check_usable()
        (x,) = self._model._features([frames])
        if ivector is not None or (len(x) and self._ivector is None):
            vector = checked_ivectors(ivector, self._model.ivector_dim)
            self._ivector = None if vector is None else vector[None].copy()
        self._caller = device_of(x)
        if len(x):
            if not self._received:
                self._use(self._caller)
            x = self._loop.device.put(x).copy()
            if not self._received:
                self._hold(x[:1].repeat(self._loop.chunks.left, axis=0))
            self._hold(x)
            self._received, self._last = self._received + len(x), x[-1:].copy()
        return self._drain()

    @computing()
    def finish(self) -> Array:
        """End the utterance, and return the rest of the outputs."""
        self._check_usable()
        chunks = self._loop.chunks
        owed = -(-self._received // chunks.subsampling) - self._returned
        if owed:
            later = (owed - 1) // (chunks.frames // chunks.subsampling) * chunks.frames
            missing = self._loop.wanted(self._computer) + later - self._held
            self._hold(self._last.repeat(missing, axis=0))
        output = self._drain(owed)
        self._ended, self._waiting = "finished", []
        self._stack.close()
        return output

    def _hold(self, frames: Array) -> None:
        self._waiting.append(frames)
        self._held += len(frames)

    def _drain(self, most: int | None = None) -> Array:
        """Run every chunk that the waiting frames fill."""
        loop, computer, xp = self._loop, self._computer, self._loop.device.xp
        if not self._received or self._held < loop.wanted(computer):
            empty: Array = self._caller.xp.empty((0, self._dim), np.float32)
            return empty
        self._ended = "failed"  # unless this gets to its end
        frames = xp.concatenate(self._waiting)
        count = 1 + (self._held - loop.wanted(computer)) // loop.chunks.frames
        size = loop.chunks.frames // loop.chunks.subsampling
        output = xp.empty((count, size, self._dim), np.float32)
        for number in range(count):
            wanted = loop.wanted(computer)
            output[number] = loop.advance(computer, frames[None, :wanted], self._ivector)[0]
            frames = frames[wanted:]
        output = finite_output(output.reshape(-1, self._dim)[:most])
        self._waiting, self._held, self._ended = [frames.copy()], len(frames), ""
        self._returned += len(output)
        return self._caller.put(output)
