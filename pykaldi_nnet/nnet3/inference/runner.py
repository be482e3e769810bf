"""Computing many stretches of frames: those of one shape together, and batches side by side."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain, islice, pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from pykaldi_nnet.errors import located, require
from pykaldi_nnet.matrix.device import Array, Device
from pykaldi_nnet.matrix.transfers import fetch_checked
from pykaldi_nnet.nnet3.cache import CachingCompiler, uncollected
from pykaldi_nnet.nnet3.computation import Computation
from pykaldi_nnet.nnet3.execution.executor import Executor
from pykaldi_nnet.nnet3.indexes import Indexes, make_indexes
from pykaldi_nnet.nnet3.inference.options import RunOptions
from pykaldi_nnet.nnet3.inference.reach import is_recurrent
from pykaldi_nnet.nnet3.inference.utterances import Utterance
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.options import CacheOptions
from pykaldi_nnet.nnet3.request import ComputationRequest, IoSpecification
from pykaldi_nnet.threads import blas_threads, parallel_map

U = TypeVar("U", bound=Utterance)

SHRINK = 0.7

_CPU_FRAMES = 1536  # in a batch: large products that still suit the cache
_RECURRENT_FACTOR = 2  # a time loop needs many sequences before its products are efficient
_MAX_WAITING = 1 << 25  # values that may be held back while a batch fills
_SMALLEST_SHARE = 2  # a batch is split between cores if it is more than half full


class Shape(NamedTuple):
    """Outputs at t = 0, step, 2 step..., and the frames supplied before and after those."""

    left: int
    outputs: int
    right: int
    step: int = 1

    @property
    def frames(self) -> int:
        return self.left + (self.outputs - 1) * self.step + 1 + self.right

    def times(self) -> tuple[Array, Array]:
        """Of the input and of the output."""
        return np.arange(self.frames) - self.left, np.arange(self.outputs) * self.step


class Piece(NamedTuple, Generic[U]):
    """Some of a task's outputs, which are the next ones of an utterance."""

    utterance: U
    rows: slice


class Task(NamedTuple, Generic[U]):
    """One sequence of a request."""

    shape: Shape
    features: Array
    pieces: list[Piece[U]]
    ivector: Array | None = None
    most: int = 1024
    """How many tasks may share its batch."""
    short_of: Shape | None = None
    """Tasks that fall short of one shape share batches, whatever their own shapes."""


Batch = dict[int, Task[Any]]  # by serial number
_Kind = tuple[Shape, bool]
Results = list[tuple[Any, Array]]


def _is_ragged(batch: Batch) -> bool:
    return len({task.shape for task in batch.values()}) > 1


def _finite(piece: Piece[U], fetched: tuple[Array, bool]) -> Array:
    output, finite = fetched
    require(
        finite,
        f"the network's output for utterance {piece.utterance.key} has NaN or infinity, "
        "though its input has none",
    )
    return output


class Runner:
    """An unfilled batch takes the smallest size that holds it among the full size times powers
    of `shrink`, so that few requests are compiled."""

    def __init__(
        self,
        nnet: Nnet,
        device: Device,
        options: RunOptions,
        cache: CacheOptions | None = None,
        input_name: str = "input",
        parallel: bool = True,
        shrink: float = SHRINK,
    ) -> None:
        self.compiler = CachingCompiler(nnet, options.optimization, cache or CacheOptions())
        self._executor = Executor(nnet, device, debug=options.debug, constant=True)
        self._input_name, self._shrink = input_name, shrink
        self._output_dim = nnet.output_dim() or 0
        self._cores = blas_threads() if parallel and not (device.is_gpu or options.debug) else 1
        self.batch_frames = device.batch_frames if device.is_gpu else _CPU_FRAMES
        self.batch_frames *= _RECURRENT_FACTOR if is_recurrent(nnet) else 1

    def _full_size(self, task: Task[U]) -> int:
        return max(min(self.batch_frames // (task.short_of or task.shape).frames, task.most), 1)

    def _rounds(self, tasks: Iterable[Task[U]]) -> Iterator[Batch]:
        """Tasks of one kind: a full batch for each core, or fewer if they would wait too long."""
        waiting: dict[_Kind, tuple[int, Batch]] = {}  # oldest first, with what was `held` then
        held = 0

        def release(kind: _Kind) -> Batch:
            nonlocal held
            _, group = waiting.pop(kind)
            held += sum(task.shape.outputs for task in group.values()) * self._output_dim
            return group

        for serial, task in enumerate(tasks):
            kind = task.short_of or task.shape, bool(task.short_of)
            _, group = waiting.setdefault(kind, (held, {}))
            group[serial] = task
            held += task.features.size
            if len(group) >= self._cores * self._full_size(task):
                yield release(kind)
            while waiting and held - waiting[oldest := next(iter(waiting))][0] > _MAX_WAITING:
                yield release(oldest)
        for _, group in waiting.values():
            yield group

    def _batches(self, tasks: Iterable[Task[U]]) -> Iterator[Batch]:
        """Each round in equal shares, so that the cores finish together."""
        for group in self._rounds(tasks):
            items = list(group.items())
            least = -(-self._full_size(items[0][1]) // _SMALLEST_SHARE)
            # Each ragged batch must be compiled, which takes as long as running it.
            shares = 1 if _is_ragged(group) else min(-(-len(items) // least), self._cores)
            size = -(-len(items) // shares)
            yield from (dict(items[start : start + size]) for start in range(0, len(items), size))

    def _rows(self, batch: Batch) -> tuple[int, list[Indexes]]:
        """The number of sequences, and the rows of the input and the output.

        These go frame by frame, but in a ragged batch sequence by sequence.
        """
        if _is_ragged(batch):
            sides = zip(*(task.shape.times() for task in batch.values()), strict=True)
            rows = ([make_indexes(n, t) for n, t in enumerate(side)] for side in sides)
            return len(batch), list(map(np.concatenate, rows))
        task = next(iter(batch.values()))
        size = self._full_size(task)
        while int(size * self._shrink) >= len(batch):
            size = int(size * self._shrink)
        return size, [make_indexes(np.arange(size), t[:, None]) for t in task.shape.times()]

    def _compiled(self, batch: Batch) -> tuple[Batch, int, Computation]:
        task, (size, (given, wanted)) = next(iter(batch.values())), self._rows(batch)
        inputs = [IoSpecification(self._input_name, given)]
        if task.ivector is not None:
            inputs.append(IoSpecification("ivector", make_indexes(np.arange(size), 0)))
        request = ComputationRequest(inputs, [IoSpecification("output", wanted)])
        with located(f"utterance {task.pieces[0].utterance.key}"), uncollected():
            computation = self.compiler.compile(request, keep=not _is_ragged(batch))
            self._executor.schedule(computation)
        return batch, size, computation

    def _outputs(self, batch: Batch, size: int, computation: Computation) -> list[Array]:
        """A matrix for each sequence."""
        tasks, ragged = list(batch.values()), _is_ragged(batch)
        tasks += tasks[-1:] * (size - len(tasks))
        parts = [task.features for task in tasks]
        features = np.concatenate(parts) if ragged else np.stack(parts, axis=1)
        inputs = {self._input_name: features.reshape(-1, features.shape[-1])}
        if ivectors := [task.ivector for task in tasks if task.ivector is not None]:
            inputs["ivector"] = np.stack(ivectors)
        output = self._executor.start(computation).run(inputs)["output"]
        if not ragged:
            return [output[n::size] for n in range(size)]
        ends = accumulate((task.shape.outputs for task in tasks), initial=0)
        return [output[start:end] for start, end in pairwise(ends)]

    def map(
        self, finish: Callable[[U, Array], Array], tasks: Iterable[Task[U]], on_host: bool = False
    ) -> Iterator[tuple[U, Array]]:
        """`finish` of each piece, in order. It must not keep the rows that it is given.

        With `on_host` the results are brought there, a batch at a time, and must be finite.
        """

        def run(job: tuple[Batch, int, Computation]) -> dict[int, Results]:
            batch, size, computation = job
            y = self._outputs(batch, size, computation)
            tasks = enumerate(batch.values())
            pieces = [(piece, n) for n, task in tasks for piece in task.pieces]
            results: Iterator[Array] = (finish(owner, y[n][rows]) for (owner, rows), n in pieces)
            if on_host:
                results = map(_finite, (piece for piece, _ in pieces), fetch_checked(results))
            return {
                serial: [(piece.utterance, next(results)) for piece in task.pieces]
                for serial, task in batch.items()
            }

        # A lone batch stays in this thread, whose memory and bound steps outlast the call.
        first = list(islice(batches := self._batches(tasks), 2))
        mapper: Any = parallel_map if self._cores > 1 and len(first) > 1 else map
        ready: dict[int, Results] = {}
        turn = 0
        for results in mapper(run, map(self._compiled, chain(first, batches))):
            ready |= results
            while turn in ready:
                yield from ready.pop(turn)
                turn += 1
