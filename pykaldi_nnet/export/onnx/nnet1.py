"""Exporting an nnet1 network."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from pykaldi_nnet.errors import located, require
from pykaldi_nnet.export.onnx import rows
from pykaldi_nnet.export.onnx.loops import Loop
from pykaldi_nnet.export.onnx.model import as_model
from pykaldi_nnet.export.onnx.rows import affine, grouped, join, reshape, split, spread, time_total
from pykaldi_nnet.export.onnx.values import (
    Value,
    arange,
    clip,
    constant,
    graph_input,
    ints,
    op,
    size,
)
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.nnet1.frontend import FrontEnd
from pykaldi_nnet.nnet1.losses import LOG_FLOOR
from pykaldi_nnet.nnet1.network import Nnet

if TYPE_CHECKING:
    from onnx import ModelProto


def _parametric_relu(c: Any, x: Value) -> Value:
    return x * op("Where", op("GreaterOrEqual", x, 0), constant(c.alpha), c.beta)


def _length_norm(_: Any, x: Value) -> Value:
    length = op("ReduceL2", x, axes=[-1])
    return x / op("Where", op("Greater", length, 0), length, 1)


def _splice(c: Any, x: Value) -> Value:
    count = size(x, 1)
    places = clip(reshape(arange(0, count), -1, 1) + ints(c.indexes), 0, count - 1)
    return rows.spliced(x, places, len(c.indexes))


def _convolution(c: Any, x: Value) -> Value:
    image = rows.transpose(reshape(x, 1, -1, x.dim // c.patch_stride, c.patch_stride), 0, 2, 1, 3)
    kernels = c.filters.reshape(len(c.filters), -1, 1, c.patch_dim)
    y = rows.convolved(image, kernels, c.bias, strides=[1, c.patch_step])
    return rows.as_rows(y, x, c.output_dim)


def _pooling(kind: str, c: Any, x: Value) -> Value:
    patches = np.arange(c.output_dim // c.stride)[:, None] * c.step + np.arange(c.size)
    windows = op("Gather", grouped(x, -1, c.stride), ints(patches), axis=2)
    return grouped(op(kind, windows, axes=[3]), c.output_dim)


def _frame_pooling(c: Any, x: Value) -> Value:
    mixture = np.zeros((len(c.sizes), c.frames))
    pools = np.split(c.weights, c.sizes.cumsum()[:-1])
    for row, first, weights in zip(mixture, c.offsets, pools, strict=True):
        row[first : first + len(weights)] = weights
    return grouped(op("MatMul", mixture, grouped(x, c.frames, c.feature_dim)), c.output_dim)


def _mean(x: Value, shrinkage: float = 0) -> Value:
    return time_total(x) / (op("Cast", size(x, 1), to=np.float32, dim=1) + shrinkage)


def _simple_average(c: Any, x: Value) -> Value:
    return spread(time_total(x) if c.only_summing else _mean(x, c.shrinkage), x)


def _recurrent(c: Any, x: Value) -> Value:
    loop = Loop(size(x, 0), size(x, 1))
    before = loop.state(c.output_dim)
    y = op("Tanh", affine(x, c.w_forward, c.bias) + affine(before, c.w_recurrent))
    loop.carry(before, y)
    return loop.collect(y)


def _lstm(c: Any, x: Value, prefix: str = "") -> Value:
    def weights(name: str) -> Any:
        return getattr(c, prefix + name)

    loop = Loop(size(x, 0), size(x, 1), backward=prefix == "b_")
    cell_before, before = loop.state(c.cell_dim), loop.state(c.projection_dim)
    drive = affine(x, weights("w_gifo_x"), weights("bias")) + affine(before, weights("w_gifo_r"))
    g, i, f, o = split(drive, *[c.cell_dim] * 4)
    peepholes = [weights(f"peephole_{gate}_c") for gate in "ifo"]
    cell, m = rows.lstm_cell((i, f, g, o), cell_before, peepholes, limit=c.cell_clip)
    y = affine(m, weights("w_r_m"))
    loop.carry(cell_before, cell)
    loop.carry(before, y)
    return loop.collect(y)


def _parallel(c: Any, x: Value) -> Value:
    parts = split(x, *(nnet.input_dim for nnet in c.branches))
    return join([_chain(nnet, spread(p, x)) for nnet, p in zip(c.branches, parts, strict=True)])


def _multi_basis(c: Any, x: Value) -> Value:
    """A basis that the utterance hardly uses is left out."""
    data, key = (spread(p, x) for p in split(x, c.bases[0].input_dim, c.selector.input_dim))
    weights = _chain(c.selector, key)
    weights = op("Where", op("Greater", time_total(weights), 0.1), weights, 0)
    pairs = zip(c.bases, split(weights, *[1] * len(c.bases)), strict=True)
    return reduce(add, [_chain(basis, data) * weight for basis, weight in pairs])


def _kl_hmm(c: Any, x: Value) -> Value:
    own = op("ReduceSum", x * op("Log", op("Max", x, LOG_FLOOR)), ints([-1]), dim=1)
    return affine(x, c.log_states) - own


CONVERTERS: dict[str, Callable[[Any, Value], Value]] = {
    "<AffineTransform>": lambda c, x: affine(x, c.linearity, c.bias),
    "<LinearTransform>": lambda c, x: affine(x, c.linearity),
    "<AddShift>": lambda c, x: x + c.weights,
    "<Rescale>": lambda c, x: x * c.weights,
    "<Sigmoid>": lambda _, x: op("Sigmoid", x),
    "<Tanh>": lambda _, x: op("Tanh", x),
    "<Softmax>": lambda _, x: op("Softmax", x),
    "<HiddenSoftmax>": lambda _, x: op("Softmax", x),
    "<BlockSoftmax>": lambda c, x: join([op("Softmax", p) for p in split(x, *c.dims.tolist())]),
    "<ParametricRelu>": _parametric_relu,
    "<LengthNormComponent>": _length_norm,
    "<Dropout>": lambda _, x: x,
    "<Splice>": _splice,
    "<Copy>": lambda c, x: rows.chosen_columns(x, c.indexes - 1),
    "<ConvolutionalComponent>": _convolution,
    "<MaxPoolingComponent>": lambda c, x: _pooling("ReduceMax", c, x),
    "<AveragePoolingComponent>": lambda c, x: _pooling("ReduceMean", c, x),
    "<FramePoolingComponent>": _frame_pooling,
    "<SimpleSentenceAveragingComponent>": _simple_average,
    "<SentenceAveragingComponent>": lambda c, x: join([_mean(_chain(c.summariser, x)), x]),
    "<RecurrentComponent>": _recurrent,
    "<LstmProjected>": _lstm,
    "<BlstmProjected>": lambda c, x: join([_lstm(c, x, "f_"), _lstm(c, x, "b_")]),
    "<ParallelComponent>": _parallel,
    "<MultiBasisComponent>": _multi_basis,
    "<Rbm>": lambda c, x: _chain(Nnet(c.as_layers()), x),
    "<KlHmm>": _kl_hmm,
}


def _chain(nnet: Nnet, x: Value) -> Value:
    """`x` is timed, and so is the result."""
    for number, component in enumerate(nnet, 1):
        with located(f"component {number}"):
            require(component.marker in CONVERTERS, f"a {component.marker} cannot be exported")
            x = spread(CONVERTERS[component.marker](component, x), x)
        assert x.dim == component.output_dim, component.marker
    return x


def export_nnet1(
    nnet: Nnet,
    feature_transform: Nnet | None = None,
    *,
    apply_log: bool = False,
    offsets: Array | None = None,
) -> "ModelProto":
    """The graph of networks on the CPU: their output, or its logarithm, plus `offsets`."""
    transform = feature_transform or Nnet()
    dim = FrontEnd(transform, nnet.input_dim).feature_dim if len(nnet) else transform.input_dim
    whole = Nnet([*transform, *nnet])
    whole.check_finite()
    features = graph_input("input", "batch", "frames", dim)
    with located("the feature transform"):
        y = _chain(transform, features)
    y = _chain(nnet, y)
    if apply_log:
        y = op("Log", y + LOG_FLOOR)
    if offsets is not None:
        require(len(offsets) == y.dim, f"{len(offsets)} offsets for {y.dim} network outputs")
        y += offsets
    return as_model("nnet1", [features], y, "frames")
