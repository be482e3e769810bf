"""Options that many tools share."""

from dataclasses import dataclass, replace
from typing import Annotated

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.matrix.device import GPU_BATCH_FRAMES, Device, UseGpu, select_device

Binary = Annotated[bool, "Write the output in binary form"]
GpuChoice = Annotated[UseGpu, "Whether to use a GPU; without CuPy installed the CPU is used"]


@dataclass(frozen=True)
class CudaOptions:
    cuda_use_tf32_compute: Annotated[
        bool, "On a GPU, multiply matrices in TF32: faster, with a 10-bit mantissa"
    ] = False

    def device(self, use_gpu: UseGpu) -> Device:
        return select_device(use_gpu, tf32=self.cuda_use_tf32_compute)


@dataclass(frozen=True)
class ForwardCudaOptions(CudaOptions):
    gpu_batch_frames: Annotated[
        int, "On a GPU, about how many frames are computed at once", AtLeast(1)
    ] = GPU_BATCH_FRAMES

    def device(self, use_gpu: UseGpu) -> Device:
        return replace(super().device(use_gpu), batch_frames=self.gpu_batch_frames)
