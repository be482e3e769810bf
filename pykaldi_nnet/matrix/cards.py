"""Choosing among the visible GPUs, and recognising that one is full."""

import ctypes
from typing import Any

from pykaldi_nnet.logs import log

_MATH_MODES = {False: 0, True: 3}  # CUBLAS_DEFAULT_MATH and CUBLAS_TF32_TENSOR_OP_MATH
_ALLOCATION_FAILED = {("CUDARuntimeError", 2), ("CUDADriverError", 2), ("CUBLASError", 3)}
_UNAVAILABLE = 46  # cudaErrorDevicesUnavailable: another job has the card in exclusive mode


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a GPU's memory ran out. CuPy's types go by name, as it may not be installed."""
    name = type(error).__name__
    return name == "OutOfMemoryError" or (name, getattr(error, "status", 0)) in _ALLOCATION_FAILED


def is_busy(error: BaseException) -> bool:
    return is_out_of_memory(error) or getattr(error, "status", 0) == _UNAVAILABLE


def claim_card(cuda: Any, tf32: bool) -> None:
    """Make current the visible card with the most free memory, of those that can be opened."""
    runtime, failure = cuda.runtime, RuntimeError("no CUDA device is visible")
    for number in _freest_first(runtime):
        try:
            runtime.setDevice(number)
            free = runtime.memGetInfo()[0]
            cuda.cublas.setMathMode(cuda.get_cublas_handle(), _MATH_MODES[tf32])
        except RuntimeError as error:
            failure = error
            continue
        name = runtime.getDeviceProperties(number)["name"].decode()
        log.info("Running on GPU %d: %s, %d MB free", number, name, free >> 20)
        return
    raise failure


def _freest_first(runtime: Any) -> list[int]:
    """The driver's management library is asked, because CUDA would open a context on each card.

    Its numbering ignores CUDA_VISIBLE_DEVICES, so cards are matched by their place on the bus.
    """
    numbers = list(range(runtime.getDeviceCount()))
    if len(numbers) < 2:
        return numbers
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError as error:
        log.warning("Taking the first GPU, as their free memory is unknown (%s)", error)
        return numbers

    def free_bytes(number: int) -> int:
        card, total_free_used = ctypes.c_void_p(), (ctypes.c_ulonglong * 3)()
        bus = runtime.deviceGetPCIBusId(number).encode()
        if not nvml.nvmlDeviceGetHandleByPciBusId_v2(bus, ctypes.pointer(card)):
            nvml.nvmlDeviceGetMemoryInfo(card, total_free_used)
        return int(total_free_used[1])

    nvml.nvmlInit_v2()
    numbers.sort(key=free_bytes, reverse=True)
    nvml.nvmlShutdown()
    return numbers
