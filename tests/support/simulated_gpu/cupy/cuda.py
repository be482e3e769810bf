"""`cupy.cuda`, and the two NVIDIA libraries that the product loads by name."""

import ctypes
import os
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from cupy._card import Memory as Memory
from cupy._card import MemoryPointer as MemoryPointer
from cupy._card import MemoryPool as MemoryPool
from cupy._card import Stream as Stream
from cupy._card import UnownedMemory as UnownedMemory
from cupy._card import Violation, card, counts, free_bytes
from cupy._card import get_current_stream as get_current_stream

contexts = set()
"""The cards that this process has opened."""

_handle = SimpleNamespace(stream=None, workspace=None, tf32=False)
alloc_pinned_memory = bytearray


@contextmanager
def using_allocator(allocator):
    outer, card.allocator = card.allocator, allocator
    try:
        yield
    finally:
        card.allocator = outer


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA status {status}")
        self.status = status


def _visible():
    """The cards' places on the bus, in CUDA's order."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return range(len(free_bytes())) if listed is None else [int(n) for n in listed.split(",") if n]


def _set_device(number):
    if status := os.environ.pop("SIMULATED_GPU_STATUS", None):
        raise CUDARuntimeError(int(status))
    card.number = _visible()[number]
    contexts.add(card.number)


runtime = SimpleNamespace(
    getDeviceCount=lambda: len(_visible()),
    setDevice=_set_device,
    deviceSynchronize=lambda: get_current_stream().synchronize(),
    getDevice=lambda: _visible().index(card.number),
    memGetInfo=lambda: (free_bytes()[card.number],) * 2,
    deviceGetPCIBusId=lambda number: f"0000:{_visible()[number]:02}:00.0",
    getDeviceProperties=lambda number: {"name": b"simulated card %d" % _visible()[number]},
)


def _product(real, flip_a, flip_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    """A function that does the product. The factors are read at once, the matrices when it runs."""

    def view(address, rows, columns, leading):
        assert leading >= rows, "CUBLAS_STATUS_INVALID_VALUE"
        memory = np.ctypeslib.as_array(
            (real * (leading * (columns - 1) + rows)).from_address(address)
        )
        strides = memory.itemsize, leading * memory.itemsize
        return np.lib.stride_tricks.as_strided(memory, (rows, columns), strides)

    a = view(a, k, m, lda).T if flip_a else view(a, m, k, lda)
    b = view(b, n, k, ldb).T if flip_b else view(b, k, n, ldb)
    c, alpha, beta = view(c, m, n, ldc), *(real.from_address(p).value for p in (alpha, beta))
    if np.shares_memory(c, a) or np.shares_memory(c, b):
        raise Violation("the result of a product overlaps a factor")
    tf32 = _handle.tf32 and real is ctypes.c_float

    def run():
        x, y = ((z.view(np.int32) & -(1 << 13)).view(z.dtype) if tf32 else z for z in (a, b))
        with np.errstate(all="ignore"):
            c[...] = alpha * (x @ y) + (beta * c if beta else 0)

    return run


def _gemm_of_cupy(real):
    def gemm(handle, *arguments):
        card.forbid_in_capture("a cuBLAS call through CuPy")
        _handle.stream, _handle.workspace = get_current_stream().ptr, None
        counts["launches"] += 1
        _product(real, *arguments)()

    return gemm


def get_cublas_handle():
    return 1 << 40  # beyond a C int, as addresses are


cublas = SimpleNamespace(
    sgemm=_gemm_of_cupy(ctypes.c_float),
    dgemm=_gemm_of_cupy(ctypes.c_double),
    setMathMode=lambda handle, mode: setattr(_handle, "tf32", mode == 3),
    getMathMode=lambda handle: 3 * _handle.tf32,
    getVersion=lambda handle: 130100,
)


def _c_function(signature, body):
    """Takes ctypes values of these types, the first of them the handle."""
    types = {"p": ctypes.c_void_p, "i": ctypes.c_int, "z": ctypes.c_size_t}

    def call(*arguments):
        assert list(map(type, arguments)) == [types[code] for code in signature]
        assert arguments[0].value == get_cublas_handle()
        body(*(argument.value for argument in arguments[1:]))
        return 0

    return call


def _gemm_of_library(real):
    def record(*arguments):
        if _handle.stream != get_current_stream().ptr or not _handle.workspace:
            raise Violation("cuBLAS needs the captured stream, and after that a workspace")
        card.capture.calls.append(_product(real, *arguments))

    return _c_function("piiiiippipippi", record)


def _find_card(bus, card):
    card.contents.value = 1 + int(bus.split(b":")[1])
    return 0


def _memory_info(card, total_free_used):
    total_free_used[1] = free_bytes()[card.value - 1]


_LIBRARIES = {
    "libcublas.so.13": SimpleNamespace(
        cublasSetStream_v2=_c_function(
            "pp", lambda stream: vars(_handle).update(stream=stream, workspace=None)
        ),
        cublasSetWorkspace_v2=_c_function("ppz", lambda at, _: vars(_handle).update(workspace=at)),
        cublasSgemm_v2=_gemm_of_library(ctypes.c_float),
        cublasDgemm_v2=_gemm_of_library(ctypes.c_double),
    ),
    "libnvidia-ml.so.1": SimpleNamespace(
        nvmlInit_v2=lambda: 0,
        nvmlShutdown=lambda: 0,
        nvmlDeviceGetHandleByPciBusId_v2=_find_card,
        nvmlDeviceGetMemoryInfo=_memory_info,
    ),
}


class _Loader(ctypes.CDLL):
    def __new__(cls, name, *args, **kwargs):
        return _LIBRARIES.get(name) or super().__new__(cls)


ctypes.CDLL = _Loader
