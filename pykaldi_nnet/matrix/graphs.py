"""Replaying GPU work as a CUDA graph, which spares Python a launch for each kernel.

A graph holds kernels with their addresses and numbers. Whatever else the work did on the host is
not repeated, so each user lists the kinds of work that may be replayed, and what they depend on.
"""

import functools
import operator
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, TypeVar
from weakref import WeakSet

import numpy as np

from pykaldi_nnet.logs import log, verbosity
from pykaldi_nnet.matrix.device import Array, namespace

T = TypeVar("T")

SWITCH = "PYKALDI_NNET_CUDA_GRAPHS"
WARM_UPS = 2  # plain calls before a capture: they compile the kernels and fill any caches
_MEMORY_SHARE = 1 / 8  # of the card; once the graphs hold more, further work is not captured
_WINDOW, _TIME_LOOPS = 32, 16  # the steps in a time loop's graph, and how many of those are kept


def replays(xp: Any) -> bool:
    return xp is not np and os.environ.get(SWITCH) != "0" and not _Graph.failed


class _Graph:
    """What one call of `work` launches, with memory of its own for the arrays that it makes."""

    alive: ClassVar[WeakSet["_Graph"]] = WeakSet()
    failed: ClassVar[bool] = False

    def __init__(self, cuda: Any, work: Callable[[], Any]) -> None:
        card, blocks = cuda.runtime.getDevice(), []

        def grow(size: int) -> Any:
            blocks.append(cuda.Memory(size))
            return cuda.MemoryPointer(blocks[-1], 0)

        def allocate(size: int) -> Any:
            """An array may outlive the graph, and in CuPy 13 would not keep its pool alive."""
            piece = pool.malloc(size)
            return cuda.MemoryPointer(cuda.UnownedMemory(piece.ptr, size, (piece, pool), card), 0)

        # The blocks are held too: a pool frees idle ones under pressure, but the graph uses them.
        self._pool = pool = cuda.MemoryPool(grow)
        stream = _capture_stream(cuda.Stream, card, threading.get_ident())
        with stream, cuda.using_allocator(allocate):
            stream.begin_capture()
            try:
                self.result = work()
            finally:
                self.launch = stream.end_capture().launch
        self.size = sum(block.size for block in blocks)

    @classmethod
    def capture(cls, cuda: Any, work: Callable[[], Any]) -> "_Graph | None":
        if sum(graph.size for graph in cls.alive) > _MEMORY_SHARE * cuda.runtime.memGetInfo()[1]:
            return None
        try:
            cls.alive.add(graph := cls(cuda, work))
        except (RuntimeError, MemoryError, OSError) as error:
            cls.failed = True
            log.warning("Going on without CUDA graphs, as one could not be captured: %s", error)
            return None
        log.log(verbosity(1), "Captured a CUDA graph that holds %d kB", graph.size >> 10)
        return graph


@functools.cache
def _capture_stream(stream: Any, card: int, thread: int) -> Any:
    """The default stream cannot be captured. Graphs are launched on it, in turn with other work."""
    return stream(non_blocking=True)


class Replay:
    """Runs one piece of work, as a graph for as long as nothing that it depends on changes.

    The work must do nothing on the host that a later call would have to repeat, such as counting,
    drawing or deciding by the data. It may read only its inputs, the contents of fixed arrays, and
    what the caller declares. What it returns is overwritten by the next call.
    """

    def __init__(self) -> None:
        self._form: Any = None
        self._objects: Sequence[object] = ()
        self._inputs: list[Array] = []
        self._graph: _Graph | None = None
        self._calls = 0

    def __call__(
        self,
        xp: Any,
        work: Callable[..., T],
        inputs: Sequence[Array] = (),
        objects: Sequence[object] = (),
        values: Hashable = None,
    ) -> T:
        """`work(*inputs)`. A graph needs the very same `objects`, and equal `values`."""
        if not replays(xp):
            return work(*inputs)
        form = [(array.shape, array.dtype) for array in inputs], len(objects), values
        if form != self._form or not all(map(operator.is_, objects, self._objects)):
            self._graph, self._calls, self._form, self._objects = None, 0, form, objects
            self._inputs = [xp.empty(array.shape, array.dtype) for array in inputs]
        for fixed, array in zip(self._inputs, inputs, strict=True):
            fixed[...] = array
        if self._calls == WARM_UPS:
            self._graph = _Graph.capture(xp.cuda, functools.partial(work, *self._inputs))
        self._calls += 1
        if self._graph is None:
            return work(*self._inputs)
        self._graph.launch()
        result: T = self._graph.result
        return result


@functools.lru_cache(maxsize=_TIME_LOOPS)
def _window_replay(*key: Hashable) -> Replay:
    return Replay()


def through_time(
    loop: Callable[..., None],
    steps: int,
    changed: Sequence[Array],
    read: Sequence[Array] = (),
    carried: Sequence[Array] = (),
    fixed: Sequence[Array] = (),
    numbers: Sequence[float] = (),
) -> None:
    """Call `loop(steps, *changed, *read, *carried, *fixed, *numbers)`, a module's function.

    Step t uses rows t and t + 1 of the sequences `changed` and `read`, and may change `carried`.
    On a GPU the loop runs a window of steps at a time, on copies, so one graph serves any length.
    """
    xp, start = namespace(changed[0]), 0
    assert not getattr(loop, "__closure__", True), "the loop must depend on its arguments alone"
    size = min(steps, _WINDOW)

    def work(*arrays: Array) -> tuple[Array, ...]:
        loop(size, *arrays, *numbers)
        return arrays

    while replays(xp) and 0 < size <= steps - start:
        arrays = [*(each[start : start + size + 1] for each in (*changed, *read)), *carried, *fixed]
        forms = ((array.shape, array.dtype) for array in arrays)
        user = xp.cuda.runtime.getDevice(), threading.get_ident()
        replay = _window_replay(user, loop, size, *numbers, *forms)
        results, first_carried = replay(xp, work, arrays), len(changed) + len(read)
        for n in (*range(len(changed)), *range(first_carried, first_carried + len(carried))):
            arrays[n][...] = results[n]
        start += size
    if start < steps:
        rest = (each[start:] for each in (*changed, *read))
        loop(steps - start, *rest, *carried, *fixed, *numbers)
