"""Iterators that keep other cores busy. numpy and BLAS release the GIL while they compute."""

import contextvars
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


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


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """`map`, in order, with the cores that BLAS would use each working on a whole item.

    Unlike threads inside BLAS, this spreads the element-wise work too and never waits at a
    barrier. Only a few items are in flight, so memory stays bounded.
    """
    from concurrent.futures import Future, ThreadPoolExecutor

    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    workers = max((library["num_threads"] for library in blas.info()), default=1)
    if workers == 1:
        yield from map(function, items)
        return
    pending: deque[Future[R]] = deque()
    with blas.limit(limits=1), ThreadPoolExecutor(workers) as pool:
        try:
            for item in items:
                pending.append(pool.submit(contextvars.copy_context().run, function, item))
                if len(pending) > workers + 1:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
