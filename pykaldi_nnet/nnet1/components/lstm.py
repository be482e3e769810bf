"""LSTMs with peepholes and a projection, in one direction or both.

(g, i, f, o) = x[t] Wₓᵀ + r[t-1] Wᵣᵀ + b
c[t] = σ(f + p_f c[t-1]) c[t-1] + σ(i + p_i c[t-1]) tanh(g)
m[t] = σ(o + p_o c[t]) tanh(c[t])        r[t] = m[t] Wₘᵀ
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.codec import FLOAT, INT
from pykaldi_nnet.matrix.activations import gate
from pykaldi_nnet.matrix.blas import FixedProduct, gemm
from pykaldi_nnet.matrix.device import Array, beside, empty, namespace, zeros
from pykaldi_nnet.matrix.fusion import fused
from pykaldi_nnet.matrix.graphs import through_time
from pykaldi_nnet.nnet1.component import Reach, Trace, Updatable
from pykaldi_nnet.nnet1.declare import IN, option, param, proto_only, uniform
from pykaldi_nnet.nnet1.moments import moments
from pykaldi_nnet.nnet1.sgd import Gradient, Outer, Sgd
from pykaldi_nnet.nnet1.streams import Streams

_NAMES = "w_gifo_x", "w_gifo_r", "bias", "peephole_i_c", "peephole_f_c", "peephole_o_c", "w_r_m"


@fused
def _step(
    g: Any, i: Any, f: Any, o: Any, before: Any, p_i: Any, p_f: Any, p_o: Any, limit: Any
) -> Any:
    g, i, f = np.tanh(g), gate.formula(i + p_i * before), gate.formula(f + p_f * before)
    c = (g * i + before * f).clip(-limit, limit)
    o, h = gate.formula(o + p_o * c), np.tanh(c)
    return g, i, f, o, c, h, o * h


@fused
def _step_back(
    g: Any, i: Any, f: Any, o: Any, h: Any, before: Any, dm: Any, carried: Any,
    p_i: Any, p_f: Any, p_o: Any, cell_limit: Any, limit: Any,
) -> Any:  # fmt: skip
    """The derivatives by the four gates' arguments, and by the cell before."""
    shown = dm * o
    do = (1 - o) * shown * h
    dc = (shown * (1 - h * h) + carried + do * p_o).clip(-cell_limit, cell_limit)
    kept, admitted = dc * f, dc * i
    written = admitted * g
    derivatives = admitted - written * g, (1 - i) * written, (1 - f) * kept * before, do
    dg, di, df, do = (each.clip(-limit, limit) for each in derivatives)
    return dg, di, df, do, kept + di * p_i + df * p_f


@fused
def _vector_gradients(dg: Any, di: Any, df: Any, do: Any, before: Any, now: Any) -> Any:
    """By the four parts of the bias, and by the three peepholes."""
    return tuple(term.sum(axis=0) for term in (dg, di, df, do, di * before, df * before, do * now))


@fused
def _clipped(x: Any, limit: Any) -> Any:
    return x.clip(-limit, limit)


def _limit(clip: float) -> float:
    return clip if clip > 0 else np.inf


def _quarters(gates: Array) -> list[Array]:
    cells = gates.shape[-1] // 4
    return [gates[..., start : start + cells] for start in range(0, 4 * cells, cells)]


def _onward(
    steps: int, gates: Array, c: Array, h: Array, m: Array, r: Array,
    w_r: Array, w_m: Array, p_i: Array, p_f: Array, p_o: Array, limit: float,
) -> None:  # fmt: skip
    recur, project = (FixedProduct(w.T, rows=r.shape[1], uses=steps) for w in (w_r, w_m))
    for t, *parts in zip(range(steps), *_quarters(gates), strict=False):
        recur([r[t]], gates[t], add=True)
        _step.results(*parts, c[t], p_i, p_f, p_o, limit, out=(*parts, c[t + 1], h[t], m[t]))
        project([m[t]], r[t + 1])


def _back(
    steps: int, dr: Array, dgates: Array, gates: Array, h: Array, before: Array, carried: Array,
    w_r: Array, w_m: Array, *settings: Any,
) -> None:  # fmt: skip
    """The frames run from last to first."""
    recur, unproject = (FixedProduct(w, rows=len(carried), uses=steps) for w in (w_r, w_m))
    dm = empty(dr, *carried.shape)
    for t, *parts in zip(range(steps), *_quarters(gates), *_quarters(dgates), strict=False):
        unproject([dr[t]], dm)
        arguments = *parts[:4], h[t], before[t], dm, carried, *settings
        _step_back.results(*arguments, out=(*parts[4:], carried))
        if t + 1 < len(dr):
            recur([dgates[t]], dr[t + 1], add=True)


class _Sweep:
    """One direction's pass over one minibatch, from first frame to last.

    Arrays have the axes (frame, stream, unit). `c` and `r` begin with the state before the first
    frame.
    """

    def __init__(
        self, layer: "_Lstm", prefix: str, x: Array, streams: Streams, state: Any = None
    ) -> None:
        self.layer, self.prefix, self.x, self.streams = layer, prefix, x, streams
        self.w_x, self.w_r, bias, *self.peepholes, self.w_m = (
            getattr(layer, prefix + n) for n in _NAMES
        )
        self.gates = streams.by_frame(gemm(x, self.w_x.T, bias=bias))  # overwritten frame by frame
        frames, count, cells = len(self.gates), streams.count, layer.cell_dim
        self.h, self.m = empty(x, 2, frames, count, cells)
        self.c, self.r = (empty(x, frames + 1, count, dim) for dim in (cells, layer.projection_dim))
        self.c[0], self.r[0] = state or (0, 0)

        through_time(
            _onward,
            frames,
            changed=[self.gates, self.c, self.h, self.m, self.r],
            fixed=[self.w_r, self.w_m, *self.peepholes],
            numbers=[_limit(layer.cell_clip)],
        )
        self.y = _rows(self.r[1:])
        streams.zero_padding(self.y)
        self.dgates: Any = None
        self.wrong_side = False  # see BlstmProjected

    def _fed_back(self, states: Array) -> Array:
        """The `c` or `r` that the gradient takes each frame to have started from."""
        if not self.wrong_side:
            return states[:-1]
        padded: Array = namespace(states).concatenate(
            [states[1:], zeros(states, *states[:1].shape)]
        )
        self.streams.zero_padding(_rows(padded))
        return padded[1:]

    def unwind(self, dy: Array) -> None:
        """Go back through time, once, for the derivatives by the gates' arguments and by r."""
        if self.dgates is not None:
            return
        layer, (frames, count, cells) = self.layer, self.m.shape
        before = self._fed_back(self.c)
        self.dr = dy.copy(order="C")
        self.streams.zero_padding(self.dr)
        self.dgates = empty(dy, frames * count, 4 * cells)
        drs, dgates = self.streams.by_frame(self.dr), self.streams.by_frame(self.dgates)
        through_time(
            _back,
            frames,
            changed=[drs[::-1], dgates[::-1]],
            read=[each[::-1] for each in (self.gates, self.h, before)],
            carried=[zeros(dy, count, cells)],
            fixed=[self.w_r, self.w_m, *self.peepholes],
            numbers=[_limit(layer.cell_diff_clip), _limit(layer.diff_clip)],
        )

    def gradients(self) -> dict[str, Gradient]:
        bias = empty(self.x, 4, self.layer.cell_dim)
        states = _rows(self.c[:-1]), _rows(self.c[1:])
        sums = _vector_gradients.results(*_quarters(self.dgates), *states, out=list(bias))
        values: tuple[Gradient, ...] = (
            Outer(self.dgates, self.x),
            Outer(self.dgates, _rows(self._fed_back(self.r))),
            bias.ravel(),
            *sums[4:],
            Outer(self.dr, _rows(self.m)),
        )
        return {self.prefix + name: value for name, value in zip(_NAMES, values, strict=True)}

    def statistics(self) -> Iterator[str]:
        values = [*_quarters(self.gates), self.c[1:], self.h, self.m, self.y]
        values += [*_quarters(self.dgates), self.dr]
        names = [f"Y{unit}" for unit in "GIFOCHMR"] + [f"D{unit}" for unit in "GIFOR"]
        for name, array in zip(names, values, strict=True):
            yield f"\n  {self.prefix}{name}  {moments(array)}"


def _rows(frames: Array) -> Array:
    return frames.reshape(-1, frames.shape[-1])


def _declare_weights(forget_bias: float = 0.0, newline: bool = False) -> tuple[Any, ...]:
    """The seven fields of one direction, in the order of `_NAMES`."""
    spread = uniform("param_range", scale=2.0)

    def bias(layer: "_Lstm", shape: tuple[int, ...], rng: "np.random.Generator") -> Any:
        values = spread(layer, shape, rng)
        values[2 * layer.cell_dim : 3 * layer.cell_dim] += forget_bias
        return values

    return (
        param("gates_dim", IN, init=spread),
        param("gates_dim", "projection_dim", init=spread),
        param("gates_dim", init=bias),
        *(param("cell_dim", init=spread) for _ in "ifo"),
        param("projection_dim", "cell_dim", init=spread, newline=newline),
    )


class _Lstm(Updatable, abstract=True):
    """Positive clips limit the cell, the gates' and the cell's derivatives, and the gradient."""

    reach = Reach.STREAM
    directions: ClassVar[dict[str, str]]
    """The prefix of each direction's fields, and its heading in `info`."""

    param_range: float = proto_only("<ParamRange>", default=0.1)
    cell_dim: int = option("<CellDim>", codec=INT)
    learn_rate_coef: float = option("<LearnRateCoef>", default=1.0)
    bias_learn_rate_coef: float = option("<BiasLearnRateCoef>", default=1.0)
    cell_clip: float = option("<CellClip>", default=50.0)
    diff_clip: float = option("<DiffClip>", default=1.0)
    cell_diff_clip: float = option("<CellDiffClip>", default=0.0)
    grad_clip: float = option(
        "<GradClip>", default=250.0, old_tokens={"<ClipGradient>": FLOAT}, newline=True
    )

    @cached_property
    def gates_dim(self) -> int:
        return 4 * self.cell_dim

    @cached_property
    def projection_dim(self) -> int:
        return self.output_dim // len(self.directions)

    def check(self) -> None:
        super().check()
        require(self.cell_dim > 0, "<CellDim> must be positive")
        require(self.output_dim % len(self.directions) == 0, "the output dimension must be even")

    def _unwound(self, dy: Array, trace: Trace) -> list[_Sweep]:
        raise NotImplementedError

    def gradients(self, dy: Array, trace: Trace) -> dict[str, Gradient]:
        sweeps = self._unwound(dy, trace)
        return {name: value for sweep in sweeps for name, value in sweep.gradients().items()}

    def before_step(self, sgd: Sgd, frames: int) -> None:
        for gradient in self.gradient() if self.grad_clip > 0 else ():
            _clipped(gradient, self.grad_clip, out=gradient)

    def _settings(self) -> str:
        names = "learn_rate_coef", "bias_learn_rate_coef", "cell_clip", "diff_clip", "grad_clip"
        return f"( {', '.join(f'{name}_ {getattr(self, name):g}' for name in names)} )"

    def info(self) -> str:
        text = f"cell-dim {'2x' * (len(self.directions) - 1)}{self.cell_dim} {self._settings()}"
        for prefix, heading in self.directions.items():
            text += heading
            for name in _NAMES:
                text += f"\n  {prefix}{name}_  {moments(getattr(self, prefix + name))}"
        return text

    def info_gradient(self, trace: Trace) -> str:
        names = [prefix + name for prefix in self.directions for name in _NAMES]
        return (
            f"{self._settings()}\n  ### Gradients "
            + "".join(f"\n  {name}_corr_  {moments(self.gradient_of(name))}" for name in names)
            + "\n  ### Activations (Y), and derivatives by the arguments of the nonlinearities (D)"
            + "".join(text for sweep in trace.memo for text in sweep.statistics())
        )


class LstmProjected(_Lstm, old_marker="<LstmProjectedStreams>"):
    """A stream that continues from the previous minibatch starts from the state it had there."""

    directions: ClassVar = {"": ""}
    w_gifo_x, w_gifo_r, bias, peephole_i_c, peephole_f_c, peephole_o_c, w_r_m = _declare_weights()

    def forward(self, x: Array, trace: Trace) -> Array:
        streams = trace.streams
        state = streams.earlier_states.get(self)
        if state is not None:
            state = [part * beside(x, streams.continues.astype(x.dtype))[:, None] for part in state]
        sweep = _Sweep(self, "", x, streams, state)
        streams.states[self] = sweep.c[-1].copy(), sweep.r[-1].copy()
        trace.memo = [sweep]
        return sweep.y

    def _unwound(self, dy: Array, trace: Trace) -> list[_Sweep]:
        sweeps: list[_Sweep] = trace.memo
        sweeps[0].unwind(dy)
        return sweeps

    def backward(self, dy: Array, trace: Trace) -> Array:
        (sweep,) = self._unwound(dy, trace)
        return gemm(sweep.dgates, sweep.w_x)


class BlstmProjected(_Lstm, old_marker="<BlstmProjectedStreams>"):
    """Two LSTMs side by side; the second reads each stream backwards. It keeps no state.

    In that direction Kaldi takes the derivatives of the forget gate and the recurrent weights from
    the state on the wrong side of each frame, which moves the gradient by a percent or two. So do
    we, for training to give Kaldi's models, unless `exact_gradient` is set.
    """

    exact_gradient = False
    directions: ClassVar = {
        "f_": "\n  Forward Direction weights:",
        "b_": "\n  Backward Direction weights:",
    }
    (f_w_gifo_x, f_w_gifo_r, f_bias, f_peephole_i_c, f_peephole_f_c, f_peephole_o_c, f_w_r_m) = (
        _declare_weights(forget_bias=1.0, newline=True)
    )
    (b_w_gifo_x, b_w_gifo_r, b_bias, b_peephole_i_c, b_peephole_f_c, b_peephole_o_c, b_w_r_m) = (
        _declare_weights(forget_bias=1.0)
    )

    def forward(self, x: Array, trace: Trace) -> Array:
        streams = trace.streams
        onward, back = (
            _Sweep(self, "f_", x, streams),
            _Sweep(self, "b_", streams.reverse(x), streams),
        )
        trace.memo = [onward, back]
        y: Array = namespace(x).concatenate([onward.y, streams.reverse(back.y)], axis=1)
        return y

    def _unwound(self, dy: Array, trace: Trace) -> list[_Sweep]:
        onward, back = trace.memo
        onward.unwind(dy[:, : self.projection_dim])
        back.wrong_side = not self.exact_gradient
        back.unwind(trace.streams.reverse(dy[:, self.projection_dim :]))
        return [onward, back]

    def backward(self, dy: Array, trace: Trace) -> Array:
        onward, back = self._unwound(dy, trace)
        dx = trace.streams.reverse(gemm(back.dgates, back.w_x))
        return gemm(onward.dgates, onward.w_x, dx, beta=1.0)
