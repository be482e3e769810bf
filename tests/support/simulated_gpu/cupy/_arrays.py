"""Simulated arrays, and numpy's functions on them with CuPy's restrictions."""

import functools
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from cupy._card import Violation, card, counts, get_current_stream

# numpy's names that CuPy 13.6 or 14 lacks, among those that array code might want.
_MISSING = set(
    """acos asin astype atan base block concat ctypes cumulative_sum errstate insert matvec mT
    matrix_transpose nditer permute_dims pow put_along_axis setflags spacing unique_counts
    unique_inverse unique_values unstack vecdot vecmat""".split()  # noqa: SIM905
)
_VIEWS = {"getitem", "T", "reshape", "swapaxes", "transpose", "as_strided", "split", "view"}
_KEEP_ORDER = {"astype", "array", "asarray", "copy", "empty_like", "zeros_like"}
_CALL_LIBRARIES = {"matmul", "dot", "einsum", "tensordot", "eigh", "cholesky", "inv"}
_WAIT = {"nonzero", "flatnonzero", "argwhere", "unique", "bincount", "item", "tolist"}
_JOIN = {"concatenate", "stack", "hstack", "vstack"}


def _unwrap(value, found):
    if isinstance(value, ndarray):
        found.append(value)
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("a host array reached a GPU operation")
    if isinstance(value, list | tuple):
        return type(value)(_unwrap(each, found) for each in value)
    return value


def _poison(values):
    values[...] = np.nan if values.dtype.kind == "f" else 0


def launch(name, compute, args, kwargs):
    """Run `compute` on the arrays' values or, during a capture, only record it."""
    given, graph = [], card.capture
    args, kwargs = _unwrap(args, given), {key: _unwrap(v, given) for key, v in kwargs.items()}
    blocks = [array._memory.block for array in given]
    if not all(block() for block in blocks):
        raise Violation("an array's memory was freed")
    arrays = [array._values for array in given]
    made = []

    def results():
        with np.errstate(all="ignore"):
            result = compute(*args, **kwargs)
        return result, result if type(result) in (list, tuple) else [result]

    def wrap(place, value):
        if not isinstance(value, np.ndarray | np.generic):
            return value
        for array in given:
            if np.may_share_memory(value, array._values):
                return ndarray(value, array._memory)
        value = np.asarray(value, order="K" if name in _KEEP_ORDER else "C")
        made.append((place, value))
        memory = card.allocate(value.nbytes)
        blocks.append(memory.block)
        if graph is not None or name.startswith("empty"):
            _poison(value)
        return ndarray(value, memory)

    def again():
        _, parts = results()
        for place, value in made:
            value[...] = parts[place]

    writes = graph is not None and name not in _VIEWS
    before = [(array, array.copy()) for array in arrays if writes and array.flags.writeable]
    result, parts = results()
    wrapped = [wrap(*part) for part in enumerate(parts)]
    for array, values in before:
        array[...] = values
    launches = not name.startswith("empty") and (name not in _VIEWS or any(v.size for _, v in made))
    if launches and graph is not None:
        graph.calls.append(again)
        graph.blocks += blocks
    elif launches:
        counts["launches"] += 1
    return type(result)(wrapped) if parts is result else wrapped[0]


def lifted(name, compute):
    def call(*args, **kwargs):
        if {"where", "initial", "mode", "kind"} & kwargs.keys():
            raise TypeError(f"CuPy's {name} has no such keyword")
        if name in _CALL_LIBRARIES:
            card.forbid_in_capture(f"{name}, which calls cuBLAS through CuPy,")
        if name in _JOIN and len(args[0]) > 8:
            card.forbid_in_capture("joining many arrays, which uploads their addresses,")
        if name in _WAIT:
            card.wait()
        result, out = launch(name, compute, args, kwargs), kwargs.get("out")
        return result if out is None else out[0] if isinstance(out, tuple) else out

    return call


def _reduceat(array, starts, axis=0, dtype=None):
    """CuPy takes differences of running totals, which lose precision."""
    totals = np.insert(array.cumsum(axis, dtype), 0, 0, axis)
    return np.diff(totals.take(np.append(starts, array.shape[axis]), axis), axis=axis)


def _ufunc(ufunc):
    plain = lifted(ufunc.__name__, ufunc)

    def call(*args, **kwargs):
        if "order" in kwargs or any(isinstance(arg, list | tuple) for arg in args):
            raise TypeError("CuPy's ufuncs take neither lists nor an order")
        result = plain(*args, **kwargs)
        large = any(type(arg) is int and not -(2**15) <= arg < 2**16 for arg in args)
        if large and "out" not in kwargs and result.dtype == np.float32:
            raise Violation("with so large an integer, CuPy 13 turns float32 into float64")
        return result

    if ufunc is np.add:
        call.at, call.reduce = lifted("at", ufunc.at), lifted("reduce", ufunc.reduce)
        call.reduceat = lifted("reduceat", _reduceat)
    return call


@functools.cache
def function(name):
    """CuPy's counterpart of one of numpy's names."""
    if name in _MISSING or name.startswith("_"):
        raise AttributeError(f"cupy has no {name}")
    member = getattr(np, name)
    if isinstance(member, np.ufunc):
        return _ufunc(member)
    return lifted(name, member) if callable(member) and not isinstance(member, type) else member


def _count_upload():
    card.forbid_in_capture("a copy from the host")
    counts["uploads"] += 1


def upload(name):
    def call(values, dtype=None):
        if isinstance(values, ndarray):
            if name == "asarray" and dtype in (None, values.dtype):
                return values
            return values.astype(dtype or values.dtype)
        if (values := np.array(values, dtype)).ndim:  # a number goes as a kernel's argument
            _count_upload()
        return launch(name, lambda: values.copy("K"), (), {})

    return call


def _assign(array, key, value):
    target = array[key]
    if (
        isinstance(value, np.ndarray)
        and target.flags.c_contiguous
        and (target.shape, target.strides) == (value.shape, value.strides)
        and target.ctypes.data != value.ctypes.data
        and np.shares_memory(target, value)
    ):
        raise Violation("CuPy would copy between overlapping ranges with memcpy")
    array[key] = value


class ndarray(NDArrayOperatorsMixin):
    def __init__(self, values, memory):
        self._values, self._memory = values, memory

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit conversion of a GPU array; use .get()")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return getattr(function(ufunc.__name__), method)(*args, **kwargs)

    def __array_function__(self, member, types, args, kwargs):
        if member in (np.ndim, np.shape, np.size):
            return member(self._values)
        return function(member.__name__)(*args, **kwargs)

    def __getattr__(self, name):
        if name.startswith("_") or name in _MISSING - {"astype"}:
            raise AttributeError(name)
        if name == "data":
            if card.capture is not None:
                card.capture.blocks.append(self._memory.block)
            return SimpleNamespace(ptr=self._values.ctypes.data)
        member = getattr(self._values, name)
        if name == "flags":
            return SimpleNamespace(
                c_contiguous=member.c_contiguous, f_contiguous=member.f_contiguous
            )
        if name == "T":
            return ndarray(member, self._memory)
        if callable(member):
            return functools.partial(lifted(name, getattr(np.ndarray, name)), self)
        return member

    def get(self, *, out=None, blocking=True):
        values = launch("view", lambda array: [array.copy("C").tobytes()], [self], {})[0]
        values = np.frombuffer(bytearray(values), self.dtype).reshape(self.shape)
        if out is None:
            card.wait()
            return values
        card.forbid_in_capture("a copy to the host")
        assert (out.shape, out.dtype) == (self.shape, self.dtype) and out.flags.c_contiguous
        _poison(out)
        get_current_stream().downloads.append((out, values))
        if blocking:
            get_current_stream().synchronize()
        return out

    def set(self, values):
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        assert self._values.flags.forc, "CuPy cannot set a non-contiguous array"
        _count_upload()
        self._values[...] = values

    def __deepcopy__(self, memo):
        return self.copy()

    def _key(self, key):
        """With an ellipsis, so that a single element is a view, as in CuPy."""
        parts = key if isinstance(key, tuple) else (key,)
        for part in parts:
            if isinstance(part, list):
                _count_upload()
            elif isinstance(part, ndarray) and part.dtype == bool:
                card.wait()
        return parts if any(part is ... for part in parts) else (*parts, ...)

    def __getitem__(self, key):
        return launch("getitem", np.ndarray.__getitem__, (self, self._key(key)), {})

    def __setitem__(self, key, value):
        launch("setitem", _assign, (self, self._key(key), value), {})

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)
