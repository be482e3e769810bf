"""Where arrays live. CuPy is imported only when a GPU is asked for."""

import importlib.util
import math
import sys
import time
from ctypes import addressof, c_char
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.cards import claim_card, is_busy

Array = NDArray[Any]
"""A numpy array, or a CuPy array, which has the same interface."""

UseGpu = Literal["yes", "no", "optional", "wait"]

GPU_BATCH_FRAMES = 16384

_CACHE_LINE, _ALIGNED_FROM = 64, 8192
_RETRY_SECONDS = 5


def namespace(array: Array) -> Any:
    """The library, numpy or cupy, that `array` belongs to."""
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["cupy"]


def to_host(array: Array) -> Array:
    return array if namespace(array) is np else array.get()  # type: ignore[attr-defined]


def empty(like: Array, *shape: int) -> Array:
    """An uninitialised array of the type of `like`, on its device.

    Unless it is tiny it starts on a cache line, which halves the time of simple element-wise work.
    """
    xp, dtype = namespace(like), like.dtype
    if xp is not np or (size := math.prod(shape) * dtype.itemsize) < _ALIGNED_FROM:
        array: Array = xp.empty(shape, dtype)
        return array
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(
        shape, dtype, memory, -addressof(c_char.from_buffer(memory.data)) % _CACHE_LINE
    )


def zeros(like: Array, *shape: int) -> Array:
    array = empty(like, *shape)
    array.fill(0)
    return array


def beside(like: Array, array: Array) -> Array:
    """`array`, on the device of `like`."""
    moved: Array = namespace(like).asarray(array)
    return moved


def all_finite(array: Array) -> bool:
    if (xp := namespace(array)) is not np:
        return bool(xp.isfinite(array).all())
    # Two plain passes: unlike a sum they cannot overflow, and they need no mask.
    return array.size == 0 or bool(np.isfinite([float(array.min()), float(array.max())]).all())


def seeded(seed: int, xp: Any = np) -> Any:
    """A generator for any of Kaldi's seeds, which may be negative."""
    return xp.random.default_rng(seed % 2**32)


@dataclass(frozen=True)
class Device:
    xp: Any = np
    batch_frames: int = GPU_BATCH_FRAMES
    """On a GPU, about how many frames a forward pass takes at once."""

    @property
    def is_gpu(self) -> bool:
        return self.xp is not np

    def put(self, array: Array) -> Array:
        """`array` on this device; not a copy if it is there already."""
        moved: Array = self.xp.asarray(array if self.is_gpu else to_host(array))
        return moved


CPU = Device()


def cupy_installed() -> bool:
    return importlib.util.find_spec("cupy") is not None


def select_device(use_gpu: UseGpu = "yes", *, tf32: bool = False) -> Device:
    """Follow Kaldi's `--use-gpu`. Without CuPy this behaves as a CPU build of Kaldi does."""
    if use_gpu == "no":
        return CPU
    if not cupy_installed():
        log.info("Running on the CPU: CuPy is not installed (the gpu extra brings it)")
        return CPU
    while True:
        try:
            import cupy

            claim_card(cupy.cuda, tf32)
            return Device(cupy)
        except (ImportError, RuntimeError, OSError) as error:
            reason = " ".join(str(error).split())
            if use_gpu == "optional":
                log.info("Running on the CPU: no usable GPU (%s)", reason)
                return CPU
            if use_gpu != "wait" or not is_busy(error):
                raise NnetError(
                    f"no usable GPU ({reason}); --use-gpu=no or =optional runs on the CPU"
                ) from None
            log.info("Waiting for a GPU (%s)", reason)
            time.sleep(_RETRY_SECONDS)
