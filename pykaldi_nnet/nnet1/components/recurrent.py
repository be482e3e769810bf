"""The plain recurrent layer."""

from itertools import pairwise

from pykaldi_nnet.matrix.blas import FixedProduct, gemm
from pykaldi_nnet.matrix.device import Array, namespace
from pykaldi_nnet.matrix.graphs import through_time
from pykaldi_nnet.matrix.reductions import column_sum
from pykaldi_nnet.nnet1.component import Reach, Trace, Updatable
from pykaldi_nnet.nnet1.declare import IN, OUT, option, param, proto_only, uniform
from pykaldi_nnet.nnet1.moments import moments
from pykaldi_nnet.nnet1.sgd import Gradient, Outer

_SPREAD = uniform("param_scale", scale=2.0)


def _onward(steps: int, frames: Array, weights: Array) -> None:
    xp, recur = namespace(frames), FixedProduct(weights.T, rows=frames.shape[1], uses=steps)
    for before, now in pairwise(frames):
        recur([before], now, add=True)
        xp.tanh(now, out=now)


def _back(steps: int, frames: Array, slopes: Array, weights: Array, limit: float) -> None:
    """The frames run from last to first."""
    recur = FixedProduct(weights, rows=frames.shape[1], uses=steps)
    for (after, now), slope in zip(pairwise(frames), slopes[1:], strict=True):
        recur([after], now, add=True)
        if limit > 0:
            now.clip(-limit, limit, out=now)
        now *= slope


class RecurrentComponent(Updatable):
    """y[t] = tanh(x[t] Wᵀ + y[t-1] Uᵀ + b), from zero at the start of every call.

    A positive `diff_clip` limits the derivatives on their way back through time. `grad_clip` is
    kept in the file but, as in Kaldi, never applied; nor are the L1 and L2 penalties.
    """

    reach = Reach.STREAM

    param_scale: float = proto_only("<ParamScale>", default=0.02)
    grad_clip: float = option("<GradClip>", default=0.0)
    diff_clip: float = option("<DiffClip>", default=0.0)
    learn_rate_coef: float = option("<LearnRateCoef>", default=1.0)
    bias_learn_rate_coef: float = option("<BiasLearnRateCoef>", default=1.0, newline=True)
    w_forward: Array = param(OUT, IN, init=_SPREAD)
    w_recurrent: Array = param(OUT, OUT, init=_SPREAD)
    bias: Array = param(OUT, init=_SPREAD)

    def forward(self, x: Array, trace: Trace) -> Array:
        xp, streams = namespace(x), trace.streams
        y = gemm(x, self.w_forward.T, bias=self.bias)
        frames = streams.by_frame(y)
        xp.tanh(frames[:1], out=frames[:1])
        through_time(_onward, len(frames) - 1, [frames], fixed=[self.w_recurrent])
        streams.zero_padding(y)
        return y

    def _through_time(self, dy: Array, trace: Trace) -> Array:
        """The derivative by the argument of each tanh; computed once, for both its users."""
        if trace.memo is None:
            streams = trace.streams
            trace.memo = dy.copy()
            streams.zero_padding(trace.memo)
            frames = streams.by_frame(trace.memo)
            slopes = streams.by_frame(1 - trace.y * trace.y)
            frames[-1:] *= slopes[-1:]
            through_time(
                _back,
                len(frames) - 1,
                changed=[frames[::-1]],
                read=[slopes[::-1]],
                fixed=[self.w_recurrent],
                numbers=[self.diff_clip],
            )
        inner: Array = trace.memo
        return inner

    def backward(self, dy: Array, trace: Trace) -> Array:
        return gemm(self._through_time(dy, trace), self.w_forward)

    def gradients(self, dy: Array, trace: Trace) -> dict[str, Gradient]:
        inner, step = self._through_time(dy, trace), trace.streams.count
        return {
            "w_forward": Outer(inner, trace.x),
            "w_recurrent": Outer(inner[step:], trace.y[:-step]),
            "bias": column_sum(inner),
        }

    def info(self) -> str:
        return (
            f"  \n  w_forward_  {moments(self.w_forward)}"
            f"\n  w_recurrent_  {moments(self.w_recurrent)}"
            f"\n  bias_  {moments(self.bias)}"
        )

    def info_gradient(self, trace: Trace) -> str:
        forward, recurrent, bias = map(moments, self.gradient())
        return (
            f"( learn_rate_coef {self.learn_rate_coef:g}, "
            f"bias_learn_rate_coef {self.bias_learn_rate_coef:g}, "
            f"grad-clip {self.grad_clip:g}, diff-clip {self.diff_clip:g} )"
            f"\n  Gradients:\n  w_forward_corr_  {forward}\n  w_recurrent_corr_  {recurrent}"
            f"\n  bias_corr_  {bias}\n  Forward-pass:\n  out_  {moments(trace.y)}"
            f"\n  Backward-pass:\n  out_diff_bptt_  {moments(trace.memo)}"
        )
