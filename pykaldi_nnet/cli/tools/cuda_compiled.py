from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.matrix.device import cupy_installed


@tool
def cuda_compiled() -> int:
    """Exit with 0 if the tools could use a GPU, which means that CuPy is installed, or else 1."""
    return 0 if cupy_installed() else 1
