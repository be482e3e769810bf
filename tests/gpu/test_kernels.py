"""NVRTC, the compiler that CuPy uses, accepts every generated kernel. It needs no card."""

import ctypes
import importlib.util
import os
from pathlib import Path

import pytest

from pykaldi_nnet.matrix.fusion_cuda import CUDA_PREAMBLE
from tests.matrix.test_fusion import KERNELS


@pytest.fixture
def nvrtc():
    package = importlib.util.find_spec("nvidia")
    folders = package.submodule_search_locations if package else []
    found = [path for folder in folders for path in Path(folder).glob("*/lib/libnvrtc.so.*")]
    if not found and not os.environ.get("CI"):
        pytest.skip("needs nvidia-cuda-nvrtc")
    return ctypes.CDLL(found[0])


def compile_source(nvrtc, source):
    """The status, and the compiler's messages."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None)
    options = (ctypes.c_char_p * 2)(b"-arch=sm_90", b"-ftz=true")
    status = nvrtc.nvrtcCompileProgram(program, len(options), options)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetProgramLog(program, messages := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return status, messages.value.decode()


@pytest.mark.parametrize("real", ["float", "double"])
def test_every_kernel_compiles(nvrtc, real):
    """Each body gets references to its elements, and a loop counter `i`, as in CuPy."""
    source = f"typedef {real} T;\n{CUDA_PREAMBLE}"
    for number, each in enumerate(p for kernel in KERNELS.values() for p in kernel.cuda.passes):
        inputs, outputs, body = each.source()
        names = [
            *inputs.replace("T ", "const T &").split(", "),
            *outputs.replace("T ", "T &").split(", "),
        ]
        source += f"__global__ void {each.name}_{number}(T *all) {{\nint i = threadIdx.x;\n"
        source += "".join(f"{name} = all[i + {n}];\n" for n, name in enumerate(names))
        source += f"{body}\n}}\n"
    status, messages = compile_source(nvrtc, source)
    assert status == 0, messages


def test_a_mistake_does_not_compile(nvrtc):
    status, messages = compile_source(nvrtc, "__global__ void k(float *x) { *x = upper(*x, 1); }")
    assert status != 0 and "upper" in messages
