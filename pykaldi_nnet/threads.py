"""Ways to keep other cores busy. numpy and BLAS release the GIL while they compute."""

import contextvars
import functools
import operator
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_limits: list[object] = []  # one for each block that holds BLAS to a thread


def read_ahead(items: Generator[T, None, None], depth: int = 2) -> Generator[T, None, None]:
    """Yield `items` while a thread makes the next `depth` of them; its errors surface in turn."""
    ready: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(depth)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            with closing(items):
                for item in items:
                    ready.put((item, None))
                    if abandoned.is_set():
                        return
        except BaseException as error:
            ready.put((None, error))
        else:
            ready.put((None, StopIteration()))

    # A daemon, because it may be waiting on a pipe that never ends.
    threading.Thread(target=contextvars.copy_context().run, args=(produce,), daemon=True).start()
    try:
        while True:
            item, error = ready.get()
            if isinstance(error, StopIteration):
                return
            if error:
                raise error
            yield item
    finally:
        abandoned.set()
        with suppress(queue.Empty):
            ready.get_nowait()


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def blas_threads() -> int:
    """How many cores to use now. BLAS has weighed OMP_NUM_THREADS and the CPU affinity."""
    if _limits:  # asking BLAS would release the GIL, which threads that are at work queue for
        return 1
    return max([library.num_threads for library in _blas().lib_controllers], default=1)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For a block in which our own threads use the cores."""
    with _blas().limit(limits=1) as limit:
        _limits.append(limit)
        try:
            yield
        finally:
            _limits.remove(limit)


@functools.cache
def _second_thread(process: int, caller: int) -> tuple[Any, Any]:
    """The queues to and from one caller's companion; a pool's futures take too long."""
    jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
    outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            try:
                operator.call(*jobs.get())
                outcomes.put(None)
            except BaseException as error:
                outcomes.put(error)

    threading.Thread(target=serve, daemon=True).start()
    return jobs, outcomes


def together(function: Callable[..., object], parts: Sequence[tuple[Any, ...]]) -> None:
    """Call `function` with one or two sets of arguments at once; worth it from 0.1 ms up."""
    if len(parts) == 1:
        function(*parts[0])
        return
    jobs, outcomes = _second_thread(os.getpid(), threading.get_ident())
    jobs.put((contextvars.copy_context().run, function, *parts[1]))
    try:
        function(*parts[0])
    finally:
        error = outcomes.get()
    if error:
        raise error


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """`map`, in order, with the cores that BLAS would use each working on a whole item.

    Unlike threads inside BLAS, this spreads the element-wise work too and never waits at a
    barrier. Only a few items are in flight, so memory stays bounded.
    """
    from concurrent.futures import Future, ThreadPoolExecutor

    workers = blas_threads()
    if workers == 1:
        yield from map(function, items)
        return
    pending: deque[Future[R]] = deque()
    with one_blas_thread(), ThreadPoolExecutor(workers) as pool:
        try:
            for item in items:
                pending.append(pool.submit(contextvars.copy_context().run, function, item))
                if len(pending) > workers + 1:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
