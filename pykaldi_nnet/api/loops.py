"""Running a looped computation on frames, for one sequence or for several side by side."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pykaldi_nnet.matrix.device import Array, Device
from pykaldi_nnet.nnet3.compiler.chunks import Chunks
from pykaldi_nnet.nnet3.compiler.looped import compile_looped
from pykaldi_nnet.nnet3.execution.executor import Computer, Executor
from pykaldi_nnet.nnet3.inference.utterances import Utterance
from pykaldi_nnet.nnet3.network import Nnet

_MOST_IDLE = 8


class Loop:
    """A run keeps its state in an executor's memory, so each borrows an executor of its own."""

    def __init__(self, nnet: Nnet, device: Device, chunks: Chunks) -> None:
        self.nnet, self.device, self.chunks = nnet, device, chunks
        self._computation = compile_looped(nnet, chunks)
        self._idle: list[Executor] = []

    @contextmanager
    def running(self) -> Iterator[Computer]:
        try:
            executor = self._idle.pop()
        except IndexError:
            executor = Executor(self.nnet, self.device, constant=True)
        yield executor.start(self._computation)
        if len(self._idle) < _MOST_IDLE:
            self._idle.append(executor)

    def wanted(self, computer: Computer) -> int:
        """How many frames the next chunk takes."""
        return len(computer.inputs["input"]) // self.chunks.sequences

    def advance(self, computer: Computer, frames: Array, ivectors: Array | None) -> Array:
        """One chunk. Arrays are by sequence, frame and column; the result is soon overwritten."""
        sequences, inputs = self.chunks.sequences, {"input": frames.reshape(-1, frames.shape[2])}
        if ivectors is not None and (rows := computer.inputs.get("ivector")) is not None:
            inputs["ivector"] = ivectors.repeat(len(rows) // sequences, axis=0)
        output = computer.run(inputs)["output"]
        return output.reshape(sequences, -1, output.shape[1])

    def outputs(self, utterances: list[Utterance]) -> list[Array]:
        """Of whole utterances: at most one for each sequence."""
        chunks, put = self.chunks, self.device.put
        lengths = [-(-len(each.features) // chunks.subsampling) for each in utterances]
        size, dim = chunks.frames // chunks.subsampling, self.nnet.output_dim()
        results = [self.device.xp.empty((length, dim), np.float32) for length in lengths]
        filled = utterances + utterances[-1:] * (chunks.sequences - len(utterances))
        vectors = [vector for each in filled if (vector := each.ivector(0)) is not None]
        ivectors, start = put(np.stack(vectors)) if vectors else None, -chunks.left
        with self.running() as computer:
            for done in range(0, max(lengths), size):
                count = self.wanted(computer)
                frames = put(np.stack([each.frames(start, count) for each in filled]))
                output = self.advance(computer, frames, ivectors)
                for number, result in enumerate(results):
                    if (rows := min(len(result) - done, size)) > 0:
                        result[done : done + rows] = output[number, :rows]
                start += count
        return results
