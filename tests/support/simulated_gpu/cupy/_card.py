"""The state of the simulated card: what is being captured, who owns memory, and what is counted."""

import itertools
import os
import threading
import weakref
from collections import Counter

counts = Counter()
"""Of `launches` from the host (a graph is one), `graphs` launched, `uploads` and `waits`."""

_addresses = itertools.count(1)
_pieces = weakref.WeakValueDictionary()


class Violation(AssertionError):
    """What a card would refuse, or get wrong silently. No handler in the product catches it."""


class _Card(threading.local):
    number = None  # as in CUDA, each thread has its own current card and stream
    stream = None
    capture = None
    allocator = None

    def forbid_in_capture(self, what):
        if self.capture is not None:
            raise Violation(f"{what} while a graph is captured")

    def wait(self):
        self.forbid_in_capture("a wait for the card")
        counts["waits"] += 1

    def allocate(self, size):
        if self.allocator:
            return self.allocator(size).mem
        self.forbid_in_capture("memory from the shared pool")
        return Memory(size)


card = _Card()


def free_bytes():
    return [int(size) for size in os.environ.get("SIMULATED_GPU_FREE", str(1 << 34)).split(",")]


class OutOfMemoryError(MemoryError):
    pass


class Memory:
    """An allocation. `block()` is what holds its bytes, or None once they are freed."""

    def __init__(self, size):
        if card.number is None:
            raise Violation("this thread has not chosen a card, so it would use the first")
        if size > int(os.environ.get("CUPY_GPU_MEMORY_LIMIT", free_bytes()[card.number])):
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        self.size, self.ptr, self.block = size, next(_addresses), weakref.ref(self)


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset


class _Piece:
    """As in CuPy 13, it keeps neither its block nor its pool alive."""

    def __init__(self, block):
        self.ptr, self.block = block.ptr, block.block
        _pieces[self.ptr] = self


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.block, self._owner = ptr, _pieces[ptr].block, owner


class MemoryPool:
    """It gives up a block as soon as that is idle, as the real one does when memory is short."""

    def __init__(self, allocator):
        self._allocator, self._in_use = allocator, weakref.WeakKeyDictionary()

    def malloc(self, size):
        block = self._allocator(size).mem
        self._in_use[piece := _Piece(block)] = block
        return MemoryPointer(piece, 0)


class Graph:
    """Calls with their numbers and addresses fixed. It keeps no memory alive."""

    def __init__(self):
        self.calls, self.blocks = [], []

    def launch(self):
        card.forbid_in_capture("a graph's launch")
        if not all(block() for block in self.blocks):
            raise Violation("a graph uses memory that was freed")
        counts.update(["launches", "graphs"])
        for call in self.calls:
            call()


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self._non_blocking, self.downloads = next(_addresses), non_blocking, []

    def __enter__(self):
        self._outer, card.stream = card.stream, self

    def __exit__(self, *_):
        card.stream = self._outer

    def begin_capture(self):
        assert self is card.stream and self._non_blocking
        card.forbid_in_capture("another capture")
        card.capture = Graph()

    def end_capture(self):
        graph, card.capture = card.capture, None
        return graph

    def is_capturing(self):
        return card.capture is not None

    def synchronize(self):
        card.wait()
        while self.downloads:
            target, values = self.downloads.pop()
            target[...] = values


_DEFAULT_STREAM = Stream()


def get_current_stream():
    return card.stream or _DEFAULT_STREAM
