"""A stand-in for CuPy that computes with numpy and is strict where CuPy is.

Its arrays do not mix with numpy's and do not convert implicitly, so code that forgets a transfer
fails here as it would on a card. It runs the generated kernel source and the raw cuBLAS calls.
It says nothing about speed, nor about whether CUDA accepts the code.

SIMULATED_GPU_STATUS makes the first use of the card fail with that CUDA status.
"""

import ctypes
import os
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_NOT_IN_CUPY = {"vecdot", "vecmat", "matvec", "errstate", "block", "unstack", "spacing", "nditer"}
_FROM_HOST = {"asarray", "array"}


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array reached a GPU operation")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap, value))
    return value._values if isinstance(value, ndarray) else value


def _wrap(value):
    if type(value) in (list, tuple):
        return type(value)(map(_wrap, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _lifted(function):
    def call(*args, **kwargs):
        if "where" in kwargs or "initial" in kwargs:
            raise TypeError("CuPy has no such keyword")
        result = function(*_unwrap(args), **{name: _unwrap(v) for name, v in kwargs.items()})
        out = kwargs.get("out")
        return _wrap(result) if out is None else out[0] if isinstance(out, tuple) else out

    if isinstance(function, np.ufunc):
        call.at, call.reduceat = _lifted(function.at), _lifted(function.reduceat)
    return call


class ndarray(NDArrayOperatorsMixin):
    def __init__(self, values):
        self._values = values

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit conversion of a GPU array; use .get()")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return _lifted(getattr(__getattr__(ufunc.__name__) and ufunc, method))(*args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        return __getattr__(function.__name__)(*args, **kwargs)

    def __getattr__(self, name):
        if name.startswith("_") or name == "ctypes":
            raise AttributeError(name)
        if name == "data":
            return SimpleNamespace(ptr=self._values.ctypes.data)
        if name == "flags":
            flags = self._values.flags
            return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)
        member = getattr(self._values, name)
        if name in ("item", "tolist"):
            return member
        return _lifted(member) if callable(member) else _wrap(member)

    def get(self):
        return self._values.copy()

    def set(self, values):
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        assert self._values.flags.forc, "CuPy cannot set a non-contiguous array"
        self._values[...] = values

    def __deepcopy__(self, memo):
        return self.copy()

    def __getitem__(self, key):
        return _wrap(self._values[_unwrap(key)])

    def __setitem__(self, key, value):
        self._values[_unwrap(key)] = _unwrap(value)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self._values)

    def __float__(self):
        return float(self._values)

    def __int__(self):
        return int(self._values)

    def __format__(self, spec):
        return format(self._values, spec)


def __getattr__(name):
    if name in _NOT_IN_CUPY or name.startswith("_"):
        raise AttributeError(f"cupy has no {name}")
    member = getattr(np, name)
    if name in _FROM_HOST:

        def upload(values, *args, **kwargs):
            if isinstance(values, ndarray):
                return _lifted(member)(values, *args, **kwargs)
            return ndarray(np.array(values, *args, **kwargs))

        return upload
    return _lifted(member) if callable(member) and not isinstance(member, type) else member


class ElementwiseKernel:
    """Runs the C statements as Python, which they also are."""

    _FUNCTIONS = {  # noqa: RUF012
        "upper": np.maximum, "lower": np.minimum, "sign_of": np.sign, "fabs": np.abs,
        "pow": np.power, "sqrt": np.sqrt, "exp": np.exp, "log": np.log, "tanh": np.tanh,
    }  # fmt: skip

    def __init__(self, inputs, outputs, body, name, preamble):
        self.inputs, self.outputs = (s.replace("T ", "").split(", ") for s in (inputs, outputs))
        statements = [line.rstrip(";").split(" = ") for line in body.splitlines()[1:]]
        self.code = compile("\n".join(f"{a} = store({b})" for a, b in statements), name, "exec")

    def __call__(self, *args):
        args = _unwrap(args)
        (dtype,) = {arg.dtype for arg in args}  # one type T for all
        results = args[len(self.inputs) :]
        assert {result.shape for result in results} == {np.broadcast_shapes(*map(np.shape, args))}
        scope = dict(zip(self.inputs, args, strict=False), **self._FUNCTIONS)
        scope.update(T=dtype.type, store=lambda value: np.array(value, dtype))
        with np.errstate(all="ignore"):
            exec(self.code, scope)
        for name, result in zip(self.outputs, results, strict=True):
            result[...] = scope[name]


def _gemm(real):
    def view(address, rows, columns, leading):
        assert leading >= rows, "CUBLAS_STATUS_INVALID_VALUE"
        memory = np.ctypeslib.as_array(
            (real * (leading * (columns - 1) + rows)).from_address(address)
        )
        strides = memory.itemsize, leading * memory.itemsize
        return np.lib.stride_tricks.as_strided(memory, (rows, columns), strides)

    def gemm(handle, flip_a, flip_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        a = view(a, k, m, lda).T if flip_a else view(a, m, k, lda)
        b = view(b, n, k, ldb).T if flip_b else view(b, k, n, ldb)
        c, alpha, beta = view(c, m, n, ldc), *(real.from_address(p).value for p in (alpha, beta))
        c[...] = alpha * (a @ b) + (beta * c if beta else 0)

    return gemm


class _RuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA status {status}")
        self.status = status


def _memory_info():
    if status := os.environ.pop("SIMULATED_GPU_STATUS", None):
        raise _RuntimeError(int(status))
    return 1 << 30, 1 << 30


class _Generator:
    def __init__(self, seed):
        source = np.random.default_rng(seed)
        for name in ("random", "standard_normal", "integers", "uniform"):
            setattr(self, name, _lifted(getattr(source, name)))


random = SimpleNamespace(default_rng=_Generator)
linalg = SimpleNamespace(
    **{name: _lifted(getattr(np.linalg, name)) for name in ("norm", "eigh", "cholesky", "inv")}
)
lib = SimpleNamespace(
    stride_tricks=SimpleNamespace(as_strided=_lifted(np.lib.stride_tricks.as_strided))
)
cuda = SimpleNamespace(
    get_cublas_handle=lambda: 1,
    cublas=SimpleNamespace(
        sgemm=_gemm(ctypes.c_float), dgemm=_gemm(ctypes.c_double), setMathMode=lambda *_: None
    ),
    runtime=SimpleNamespace(
        CUDARuntimeError=_RuntimeError,
        getDeviceCount=lambda: 1,
        setDevice=lambda number: None,
        memGetInfo=_memory_info,
        getDeviceProperties=lambda number: {"name": b"simulated"},
    ),
)
