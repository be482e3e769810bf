"""A stand-in for CuPy that computes with numpy, and is as strict as CuPy 13.6 and 14 together.

Its arrays do not mix with numpy's, so code that forgets a transfer fails here as on a card. It runs
the generated kernel source and the raw cuBLAS calls, records and replays graphs, and counts
launches and waits in `counts`. It says nothing about speed, nor about what CUDA accepts.

SIMULATED_GPU_STATUS makes the first use of a card fail with that CUDA status.
SIMULATED_GPU_FREE lists each card's free bytes. No array may exceed that, or CUPY_GPU_MEMORY_LIMIT.
"""

import re
from types import SimpleNamespace

import numpy as np

from cupy import cuda as cuda
from cupy._arrays import function, launch, lifted, upload
from cupy._arrays import ndarray as ndarray
from cupy._card import Violation, card
from cupy._card import counts as counts


def __getattr__(name):
    return upload(name) if name in ("array", "asarray") else function(name)


class ElementwiseKernel:
    """Runs the C statements as Python, which they also are."""

    _FUNCTIONS = {  # noqa: RUF012
        "upper": np.maximum, "lower": np.minimum, "sign_of": np.sign, "fabs": np.abs,
        "pow": np.power, "sqrt": np.sqrt, "exp": np.exp, "log": np.log, "tanh": np.tanh,
    }  # fmt: skip

    def __init__(self, inputs, outputs, body, name, *, preamble):
        if not re.fullmatch(r"[a-zA-Z_]\w*", name):
            raise ValueError(f"Invalid kernel name: {name}")
        self.inputs, self.outputs = (s.replace("T ", "").split(", ") for s in (inputs, outputs))
        statements = re.findall(r"(\w+) = (.*);", body)
        self.code = compile("\n".join(f"{a} = store({b})" for a, b in statements), name, "exec")

    def __call__(self, *args):
        launch("kernel", self._run, args, {})

    def _run(self, *args):
        inputs, results = args[: len(self.inputs)], args[len(self.inputs) :]
        (dtype,) = {arg.dtype for arg in args if isinstance(arg, np.ndarray)}  # one type T for all
        assert {result.shape for result in results} == {np.broadcast_shapes(*map(np.shape, args))}
        for result in results:
            if any(_races(result, x) for x in inputs if isinstance(x, np.ndarray)):
                raise Violation("a kernel overwrites an element that another thread reads")
        scope = {name: np.asarray(x, dtype) for name, x in zip(self.inputs, inputs, strict=True)}
        scope.update(self._FUNCTIONS, T=dtype.type, store=lambda value: np.array(value, dtype))
        with np.errstate(all="ignore"):
            exec(self.code, scope)
        for name, result in zip(self.outputs, results, strict=True):
            result[...] = scope[name]


def _races(result, source):
    """Unlike ufuncs, kernels do not copy an input that their output overlaps."""
    if not np.shares_memory(result, source):
        return False
    source, result = np.broadcast_to(source, result.shape).squeeze(), result.squeeze()
    return (source.ctypes.data, source.strides) != (result.ctypes.data, result.strides)


class _Generator:
    """Its state is on the card, so a graph draws new numbers at each launch."""

    def __init__(self, seed):
        self._source = np.random.default_rng(seed)

    def __getattr__(self, name):
        if name not in ("random", "standard_normal", "integers", "uniform"):
            raise AttributeError(name)

        def draw(*args, **kwargs):
            state = self._source.bit_generator.state
            numbers = launch(name, getattr(self._source, name), args, kwargs)
            if card.capture is not None:
                self._source.bit_generator.state = state
            return numbers

        return draw


random = SimpleNamespace(default_rng=_Generator)
linalg = SimpleNamespace(
    **{name: lifted(name, getattr(np.linalg, name)) for name in ("norm", "eigh", "cholesky", "inv")}
)
lib = SimpleNamespace(
    stride_tricks=SimpleNamespace(
        as_strided=lambda x, shape, strides: lifted("as_strided", np.lib.stride_tricks.as_strided)(
            x, shape, strides
        )
    )
)
