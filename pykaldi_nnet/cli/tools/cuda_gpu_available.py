import numpy as np

from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import NnetError, require
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.activations import softmax
from pykaldi_nnet.matrix.blas import gemm
from pykaldi_nnet.matrix.device import cupy_installed, seeded, select_device, to_host


@tool
def cuda_gpu_available() -> int:
    """Take a GPU and check a small computation on it.

    The exit status is 0 if that works, 1 without CuPy, and 255 if there is no working GPU.
    """
    if not cupy_installed():
        log.warning(
            "No GPU can be used: CuPy is not installed (the gpu extra brings it). To run Kaldi's "
            "nnet1 scripts on the CPU, give them --skip-cuda-check true"
        )
        return 1
    on_host = seeded(0).random((64, 64), np.float32)
    on_gpu = select_device("yes").put(on_host)
    try:
        got, wanted = (to_host(softmax(gemm(x, x.T))) for x in (on_gpu, on_host))
    except Exception as error:  # CuPy's loader, compiler and driver errors share no other base
        raise NnetError(f"the GPU cannot compute; does CuPy match the driver? {error}") from None
    require(np.allclose(got, wanted, atol=1e-2), "the GPU's result differs from the CPU's")
    log.info("The GPU works")
    return 0
