"""A network's output for every frame of every utterance."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from pykaldi_nnet.io.streamed import StreamedMatrix
from pykaldi_nnet.matrix.device import CPU, Array, Device, namespace
from pykaldi_nnet.nnet3.inference.chunking import Chunker
from pykaldi_nnet.nnet3.inference.freezing import freeze
from pykaldi_nnet.nnet3.inference.options import BatchOptions, ChunkOptions, RunOptions
from pykaldi_nnet.nnet3.inference.runner import SHRINK, Runner
from pykaldi_nnet.nnet3.inference.utterances import Utterance
from pykaldi_nnet.nnet3.model_files import log_priors
from pykaldi_nnet.nnet3.network import Nnet

_MAX_HELD = 1 << 23  # values of one utterance; a longer output is passed on as it comes


@dataclass
class FrameComputer:
    """`nnet` is prepared for test, on the CPU. `batching` picks nnet3-compute-batch's chunks."""

    nnet: Nnet
    device: Device = CPU
    chunking: ChunkOptions = field(default_factory=ChunkOptions)
    running: RunOptions = field(default_factory=RunOptions)
    batching: BatchOptions | None = None
    priors: Array | None = None
    apply_exp: bool = False

    def __post_init__(self) -> None:
        logs = log_priors(self.priors, self.nnet.output_dim() or 0)
        self._log_priors = None if logs is None else self.device.put(logs)

    def _finish(self, utterance: Utterance, rows: Array) -> Array:
        output = rows.copy() if self._log_priors is None else rows - self._log_priors
        if self.chunking.acoustic_scale != 1:
            output *= self.chunking.acoustic_scale
        if self.apply_exp:
            namespace(output).exp(output, out=output)
        return output

    def outputs(self, utterances: Iterable[Utterance]) -> Iterator[tuple[str, StreamedMatrix]]:
        """In order. Use up each matrix before asking for the next."""
        chunker = Chunker(self.nnet, self.chunking, self.batching)
        shrink = self.batching.partial_minibatch_factor if self.batching else SHRINK
        runner = Runner(freeze(self.nnet, self.device), self.device, self.running, shrink=shrink)
        tasks = chunker.tasks(utterances, runner.batch_frames)
        pieces = runner.map(self._finish, tasks, on_host=True)
        for utterance, group in groupby(pieces, lambda piece: piece[0]):
            rows, columns = chunker.outputs(utterance), self.nnet.output_dim() or 0
            blocks = (block for _, block in group)
            held = list(blocks) if rows * columns <= _MAX_HELD else blocks
            yield utterance.key, StreamedMatrix(rows, columns, held)
