"""cuBLAS's product. CuPy refuses to call it while a graph is captured, so then ctypes does."""

import ctypes
import functools
import threading
from typing import Any

_WORKSPACE_BYTES = 32 << 20  # what NVIDIA advises for its largest cards


def gemm(cuda: Any, letter: str, *arguments: int) -> None:
    """`cublasSgemm` or `cublasDgemm` on the current stream, with its arguments after the handle."""
    handle, stream = cuda.get_cublas_handle(), cuda.get_current_stream()
    if not stream.is_capturing():
        getattr(cuda.cublas, f"{letter}gemm")(handle, *arguments)
        return
    major = cuda.cublas.getVersion(handle) // 10000
    workspace = _workspace(cuda.Memory, cuda.runtime.getDevice(), threading.get_ident())
    # In this order, because setting the stream resets the workspace. CuPy's next call undoes both.
    _call(major, "cublasSetStream_v2", "pp", handle, stream.ptr)
    _call(major, "cublasSetWorkspace_v2", "ppz", handle, workspace.ptr, workspace.size)
    _call(major, f"cublas{letter.upper()}gemm_v2", "piiiiippipippi", handle, *arguments)


@functools.cache
def _workspace(allocate: Any, card: int, thread: int) -> Any:
    """Without one, cuBLAS would allocate inside the graph. A thread's graphs run in turn."""
    return allocate(_WORKSPACE_BYTES)


@functools.cache
def _library(major: int) -> ctypes.CDLL:
    """The copy that CuPy has loaded, which the loader finds by this name wherever it lies."""
    return ctypes.CDLL(f"libcublas.so.{major}")


def _call(major: int, name: str, signature: str, *arguments: int) -> None:
    types = {"p": ctypes.c_void_p, "i": ctypes.c_int, "z": ctypes.c_size_t}
    typed = (types[code](value) for code, value in zip(signature, arguments, strict=True))
    if status := getattr(_library(major), name)(*typed):
        raise RuntimeError(f"{name} gave status {status}")
