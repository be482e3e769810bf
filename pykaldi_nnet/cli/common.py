"""Options that many tools share."""

from dataclasses import dataclass
from typing import Annotated

from pykaldi_nnet.matrix.device import UseGpu

Binary = Annotated[bool, "Write the output in binary form"]
GpuChoice = Annotated[UseGpu, "Whether to use a GPU; without CuPy installed the CPU is used"]


@dataclass(frozen=True)
class CudaOptions:
    cuda_use_tf32_compute: Annotated[
        bool, "On a GPU, multiply matrices in TF32: faster, with a 10-bit mantissa"
    ] = False
