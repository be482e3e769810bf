"""Each nnet3 component in test mode, as a function of the frames that it reads, side by side."""

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import add, mul
from typing import Any

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.export.onnx import rows
from pykaldi_nnet.export.onnx.rows import affine, columns, grouped, join, reshape, split, transpose
from pykaldi_nnet.export.onnx.values import Value, ints, op, size
from pykaldi_nnet.matrix.cu import SQUARED_NORM_FLOOR, ensure_nonzero
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.nnet3.component import Component

Converter = Callable[[Any, Value], Value]


def _constant(x: Value, row: Array) -> Value:
    return rows.filled(size(x, 0), row)


def _ones(x: Value) -> Value:
    return _constant(x, np.ones(1))


def _product(c: Any, x: Value) -> Value:
    bias = getattr(c, "bias_params", ())
    return affine(x, c.linear_params, bias if len(bias) else 0)


def _block_affine(c: Any, x: Value) -> Value:
    parts = split(x, *[x.dim // c.blocks] * c.blocks)
    weights, biases = (np.split(array, c.blocks) for array in (c.linear_params, c.bias_params))
    return join(list(map(affine, parts, weights, biases)))


def _repeated_affine(c: Any, x: Value) -> Value:
    return grouped(_product(c, grouped(x, c.blocks, x.dim // c.blocks)), c.output_dim)


def _scale_and_offset(x: Value, scales: Array, offsets: Array) -> Value:
    return x * np.resize(scales, x.dim) + np.resize(offsets, x.dim)


def _batch_norm(c: Any, x: Value) -> Value:
    return _scale_and_offset(x, *c.test_transform(np.zeros(0, np.float32)))


def _normalize(c: Any, x: Value) -> Value:
    x = grouped(x, x.dim // c.block_dim, c.block_dim)
    squares = op("ReduceSumSquare", x, axes=[-1], dim=1) / (c.block_dim * c.target_rms**2)
    root = op("Sqrt", op("Max", squares, SQUARED_NORM_FLOOR))
    y = x / root
    if c.add_log_stddev:
        y = op("Concat", y, op("Log", root) + math.log(c.target_rms), axis=-1)
    return grouped(y, c.output_dim)


def _equal_blocks(c: Any, x: Value) -> list[Value]:
    return split(x, *[c.output_dim] * (x.dim // c.output_dim))


def _pnorm(c: Any, x: Value) -> Value:
    return op("ReduceL2", grouped(x, c.output_dim, -1), axes=[-1], keepdims=0, dim=c.output_dim)


def _sum_group(c: Any, x: Value) -> Value:
    """The smaller groups are filled up from a column of zeros."""
    members = np.arange(c.sizes.max())[:, None]
    numbers = np.where(members < c.sizes, c.sizes.cumsum() - c.sizes + members, x.dim)
    return rows.total(rows.chosen_columns(op("Pad", x, ints([0, 0, 0, 0, 0, 1])), numbers), 2)


def _lstm(c: Any, x: Value) -> Value:
    i, f, candidate, o, before, *masks = split(x, *[c.cell_dim] * 5, *[1] * 3 * c.use_dropout)
    return join(rows.lstm_cell((i, f, candidate, o), before, c.params, masks or (1, 1, 1)))


def _gru_mix(z: Value, drive: Value, before: Value) -> Value:
    h = op("Tanh", drive)
    return join([h, h + z * (before - h)])


def _gru(c: Any, x: Value) -> Value:
    z, r, drive, before = split(x, c.cell_dim, c.recurrent_dim, c.cell_dim, c.cell_dim)
    state = columns(x, x.dim - c.recurrent_dim, x.dim)
    return _gru_mix(z, drive + affine(r * state, c.w_h), before)


def _output_gru(c: Any, x: Value) -> Value:
    z, drive, before = split(x, *[c.cell_dim] * 3)
    return _gru_mix(z, drive + before * c.w_h, before)


def _attention(c: Any, x: Value) -> Value:
    """The axes after batch and frame are the place in the window, the head and the column."""
    window = grouped(x, c.width, c.heads, c.input_dim // c.heads)
    keys, values = split(window, c.key_dim, c.value_dim)
    own = rows.cut(window, 2, c.left, c.left + 1)
    *_, query, scores = split(own, c.key_dim, c.value_dim, c.key_dim, c.width)
    dots = rows.total(keys * query, -1, keep=True)
    weights = op("Softmax", dots * c.key_scale + transpose(scores, 0, 1, 4, 3, 2), axis=2)
    y = rows.total(values * weights, 2, keep=True)
    if c.output_context:
        y = op("Concat", y, transpose(weights, 0, 1, 4, 3, 2), axis=-1)
    return grouped(y, c.output_dim)


def _time_height(c: Any, x: Value) -> Value:
    """The frames that it reads count as channels, so any pattern of frames serves."""
    shape = c.filter
    times, taps = np.unique(shape.offsets[:, 0], return_inverse=True)
    heights = shape.offsets[:, 1]
    low, high = int(heights.min()), int(heights.max())
    kernels = np.zeros((shape.filters_out, len(times), shape.filters_in, high - low + 1))
    by_offset = c.linear_params.reshape(shape.filters_out, -1, shape.filters_in).swapaxes(0, 1)
    kernels[:, taps, :, heights - low] = by_offset
    frames = [rows.spread(tap, x) for tap in split(x, *[c.input_dim] * len(times))]
    planes = (reshape(frame, 1, -1, shape.height_in, shape.filters_in) for frame in frames)
    image = op("Concat", *planes, axis=-1)
    stop = (shape.height_out - 1) * shape.subsampling + high + 1
    if low > 0 or stop < shape.height_in:
        image = rows.cut(image, 2, max(low, 0), stop)
    y = rows.convolved(
        transpose(image, 0, 3, 1, 2),
        kernels.reshape(shape.filters_out, -1, 1, high - low + 1),
        c.bias_params,
        strides=[1, shape.subsampling],
        pads=[0, max(-low, 0), 0, max(stop - shape.height_in, 0)],
    )
    return rows.as_rows(y, frames[0], c.output_dim)


def _convolution(c: Any, x: Value) -> Value:
    if c.order:
        image = transpose(reshape(x, -1, c.input_x_dim, c.input_y_dim, c.input_z_dim), 0, 3, 1, 2)
    else:
        image = transpose(reshape(x, -1, c.input_x_dim, c.input_z_dim, c.input_y_dim), 0, 2, 1, 3)
    kernels = c.linear_params.reshape(-1, c.filt_x_dim, c.filt_y_dim, c.input_z_dim)
    steps = [c.filt_x_step, c.filt_y_step]
    y = rows.convolved(image, kernels.transpose(0, 3, 1, 2), c.bias_params, strides=steps)
    return rows.as_rows(y, x, c.output_dim)


def _max_pooling(c: Any, x: Value) -> Value:
    y = op(
        "MaxPool",
        reshape(x, -1, 1, c.input_x_dim, c.input_y_dim, c.input_z_dim),
        kernel_shape=[c.pool_x_size, c.pool_y_size, c.pool_z_size],
        strides=[c.pool_x_step, c.pool_y_step, c.pool_z_step],
    )
    return rows.as_rows(y, x, c.output_dim)


def _moments(c: Any, x: Value) -> Value:
    """What each frame adds to the statistics."""
    return join([_ones(x), x, *[x * x] * c.include_variance])


def _pooled(c: Any, sums: Value) -> Value:
    count, rest = split(sums, 1, sums.dim - 1)
    parts = [rest / count]
    if c.output_stddevs:
        mean, square = split(parts[0], *[rest.dim // 2] * 2)
        parts = [mean, op("Sqrt", op("Max", square - mean * mean, c.variance_floor))]
    return join([op("Log", count)] * c.log_counts + parts)


def _composite(c: Any, x: Value) -> Value:
    return reduce(lambda y, link: converter(link)(y), c.links, x)


def _dropout_mask(c: Any, x: Value) -> Value:
    return _constant(x, np.full(c.dim, 1 if c.continuous else 1 - c.dropout_proportion))


_FAMILIES: dict[str, Converter] = {
    "Affine NaturalGradientAffine FixedAffine Linear Tdnn": _product,
    "BlockAffine": _block_affine,
    "RepeatedAffine NaturalGradientRepeatedAffine": _repeated_affine,
    "Sigmoid": lambda _, x: op("Sigmoid", x),
    "Tanh": lambda _, x: op("Tanh", x),
    "RectifiedLinear": lambda _, x: op("Relu", x),
    "Softmax": lambda _, x: op("Max", op("Softmax", x), 1e-20),
    "LogSoftmax": lambda _, x: op("LogSoftmax", x),
    "Normalize": _normalize,
    "BatchNorm": _batch_norm,
    "NoOp ClipGradient GeneralDropout SpecAugmentTimeMask": lambda _, x: x,
    "BackpropTruncation": lambda c, x: join([part * c.factor for part in rows.blocks(x)]),
    "Dropout": lambda c, x: x * (1 - c.dropout_proportion),
    "DropoutMask": _dropout_mask,
    "Constant ConstantFunction": lambda c, x: _constant(x, c.output),
    "FixedScale PerElementScale NaturalGradientPerElementScale": lambda c, x: x * c.scales,
    "FixedBias": lambda c, x: x + c.bias,
    "PerElementOffset": lambda c, x: x + np.resize(c.offsets, x.dim),
    "ScaleAndOffset": lambda c, x: _scale_and_offset(x, ensure_nonzero(c.scales, 1e-4), c.offsets),
    "Pnorm": _pnorm,
    "ElementwiseProduct": lambda c, x: reduce(mul, _equal_blocks(c, x)),
    "SumBlock": lambda c, x: reduce(add, _equal_blocks(c, x)) * c.factor,
    "SumGroup": _sum_group,
    "Permute": lambda c, x: rows.chosen_columns(x, c.column_map),
    "LstmNonlinearity": _lstm,
    "GruNonlinearity": _gru,
    "OutputGruNonlinearity": _output_gru,
    "RestrictedAttention": _attention,
    "TimeHeightConvolution": _time_height,
    "Convolution": _convolution,
    "Maxpooling": _max_pooling,
    "StatisticsExtraction": _moments,
    "StatisticsPooling": _pooled,
    "Composite": _composite,
}
CONVERTERS = {f"{name}Component": f for names, f in _FAMILIES.items() for name in names.split()}
"""By exact type, since a subclass may compute something else."""


def converter(component: Component) -> Callable[[Value], Value]:
    require(component.type in CONVERTERS, f"a {component.type} cannot be exported")
    require(
        getattr(component, "test_mode", True),
        f"it holds a {component.type} that is not in test mode, which cannot be exported",
    )
    for link in getattr(component, "links", ()):
        converter(link)
    return partial(CONVERTERS[component.type], component)
