"""Every fused kernel of the package computes what its plain formula does."""

import importlib
import os
import pkgutil
import shutil
import subprocess

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import pykaldi_nnet
from pykaldi_nnet.matrix.activations import diff_tanh, softmax
from pykaldi_nnet.matrix.device import to_host
from pykaldi_nnet.matrix.fusion import CUDA_PREAMBLE, Kernel, fused
from tests.support.data import randn, relative_error


def all_kernels():
    names = (
        module.name for module in pkgutil.walk_packages(pykaldi_nnet.__path__, "pykaldi_nnet.")
    )
    modules = [importlib.import_module(name) for name in names if "__main__" not in name]
    found = (value for module in modules for value in vars(module).values())
    kernels = (value for value in found if isinstance(value, Kernel))
    return {f"{k.formula.__module__}.{k.formula.__name__}": k for k in kernels}


KERNELS = all_kernels()


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_equals_its_formula(device, name):
    kernel = KERNELS[name]
    count = kernel.formula.__code__.co_argcount
    shapes = [(5, 4), (5, 4), (4,), (5, 1)]
    arguments = [randn(n, *shapes[n % 4], dtype="d") for n in range(count)]
    with np.errstate(all="ignore"):
        wanted = kernel.formula(*arguments)
        got = kernel.results(*map(device.put, arguments))
    for result, value in zip(got, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        np.testing.assert_allclose(to_host(result), np.broadcast_to(value, (5, 4)), rtol=1e-9)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("shape", [(2111, 1001), (3, 700_001), (300_001,), (0, 3)])
def test_large_and_empty_arrays_in_place(threads, shape):
    y, dy = randn(0, *shape), randn(1, *shape)
    wanted = diff_tanh.formula(y, dy)
    with threadpool_limits(threads):
        diff_tanh(y, dy, out=dy)
    assert np.array_equal(dy, wanted)


def test_softmax_of_a_large_matrix():
    x = randn(0, 2111, 1001)
    with threadpool_limits(2):
        assert relative_error(softmax(x), np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)) < 1e-6


def test_a_formula_cannot_branch():
    with pytest.raises(TypeError, match="branch"):
        fused(lambda x: x if x > 0 else -x)(randn(0, 2))


@pytest.mark.skipif(not (shutil.which("nvcc") and os.environ.get("CI")), reason="CI with nvcc only")
def test_cuda_accepts_every_kernel(tmp_path):
    source = CUDA_PREAMBLE
    for number, kernel in enumerate(KERNELS.values()):
        inputs, outputs, body = kernel.cuda_source()
        parameters = f"{inputs.replace('T ', 'const T ')}, {outputs.replace('T ', 'T &')}"
        source += f"template <class T> __device__ void k{number}({parameters}) {{\n{body}\n}}\n"
        for real in ("float", "double"):
            arguments = ", ".join(f"v[{n}]" for n in range(parameters.count(",") + 1))
            source += f"__global__ void run{number}({real} *v) {{ k{number}({arguments}); }}\n"
    (tmp_path / "kernels.cu").write_text(source)
    done = subprocess.run(["nvcc", "--ptx", "kernels.cu"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "kernels.ptx").read_text().count(".entry") == 2 * len(KERNELS)
