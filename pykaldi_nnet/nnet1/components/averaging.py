"""Averages over time: of spliced frames, and of whole utterances."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import INT_VECTOR, VECTOR
from pykaldi_nnet.io.codec import BOOL, INT, Codec
from pykaldi_nnet.io.fields import field
from pykaldi_nnet.io.stream import Reader, Writer
from pykaldi_nnet.matrix.device import Array, beside, namespace, to_host, zeros
from pykaldi_nnet.matrix.reductions import column_sum
from pykaldi_nnet.nnet1.component import Reach, SameSize, Trace, Updatable
from pykaldi_nnet.nnet1.declare import option, proto_only
from pykaldi_nnet.nnet1.layout import by_block, column_blocks, whole_blocks
from pykaldi_nnet.nnet1.sgd import Gradient


def _first_frames(owner: "FramePoolingComponent", *_: Any) -> Array:
    """A pool starts at its offset from the centre or, if its size is negative, ends there."""
    centres, sizes = owner.central_offsets, owner.sizes
    require(
        len(centres) == len(sizes) > 0 and all(0 < abs(n) <= owner.frames for n in sizes.tolist()),
        f"<CentralOffset> and <PoolSize> list the same pools, each of 1 to {owner.frames} frames",
    )
    owner.check_pool_count(len(sizes))
    first: Array = (owner.frames - 1) // 2 + centres + np.minimum(0, sizes + 1)
    return first


def _equal_weights(owner: "FramePoolingComponent", *_: Any) -> Array:
    return np.concatenate([np.full(n, 1 / n, np.float32) for n in abs(owner.sizes).tolist()])


class FramePoolingComponent(Updatable):
    """The input is spliced frames; each pool is a weighted sum of a run of them.

    `weights` holds all pools' end to end. With `normalize`, each pool's stay a distribution.
    """

    uses_momentum = False

    central_offsets: Array = proto_only("<CentralOffset>", np.zeros(0, np.int32), INT_VECTOR)
    sizes: Array = proto_only("<PoolSize>", codec=INT_VECTOR)
    feature_dim: int = option("<FeatureDim>", codec=INT)
    learn_rate_coef: float = option("<LearnRateCoef>", default=0.01)
    normalize: bool = option("<Normalize>", default=False, codec=BOOL)
    offsets: Array = field(INT_VECTOR, "<FrameOffset>", init=_first_frames)
    weights: Array = field(
        VECTOR, key="<PoolWeight>", stored=False, shape=(lambda owner: abs(owner.sizes).sum(),),
        init=_equal_weights, trainable=True, on_device=True,
    )  # fmt: skip

    @property
    def frames(self) -> int:
        return whole_blocks(self.input_dim, "inputs", self.feature_dim, "<FeatureDim>")

    def check_pool_count(self, pools: int) -> None:
        require(
            pools * self.feature_dim == self.output_dim,
            f"{pools} pools of {self.feature_dim} features do not make {self.output_dim} outputs",
        )

    def check(self) -> None:
        super().check()
        self.sizes = abs(self.sizes)
        self.check_pool_count(len(self.offsets))
        require(
            self.offsets.min() >= 0 and (self.offsets <= self.frames - self.sizes).all(),
            f"a pool reaches outside the {self.frames} frames of the input",
        )

    @classmethod
    def read_values(cls, reader: Reader, ends: Iterable[str] | None = None) -> dict[str, Any]:
        values = super().read_values(reader, ["<FrameWeight>"])
        reader.expect("<FrameWeight>")
        pools = [VECTOR.read(reader) for _ in values.get("offsets", ())]
        require(pools, "<FrameOffset> lists no pools")
        return values | {"sizes": np.array(list(map(len, pools))), "weights": np.concatenate(pools)}

    def write_values(self, writer: Writer) -> None:
        super().write_values(writer)
        writer.token("<FrameWeight>")
        for pool in self._by_pool(to_host(self.weights)):
            VECTOR.write(writer, pool)

    def _by_pool(self, vector: Array) -> list[Array]:
        return [vector[block] for block in column_blocks(self.sizes.tolist())]

    def _places(self) -> tuple[Array, Array]:
        """The pool and the frame of each weight."""
        pools = np.repeat(np.arange(len(self.sizes)), self.sizes)
        frames = np.arange(len(pools)) + (self.offsets + self.sizes - self.sizes.cumsum())[pools]
        return beside(self.weights, pools), beside(self.weights, frames)

    def _by_frame(self, matrix: Array) -> Array:
        return by_block(matrix, self.feature_dim)

    def forward(self, x: Array, trace: Trace) -> Array:
        mixture = trace.memo = zeros(x, len(self.sizes), self.frames)
        mixture[self._places()] = self.weights
        y: Array = mixture @ self._by_frame(x)
        return y.reshape(len(x), self.output_dim)

    def backward(self, dy: Array, trace: Trace) -> Array:
        dx: Array = trace.memo.T @ self._by_frame(dy)
        return dx.reshape(len(dy), self.input_dim)

    def gradients(self, dy: Array, trace: Trace) -> dict[str, Gradient]:
        products = self._by_frame(dy) @ self._by_frame(trace.x).transpose(0, 2, 1)
        return {"weights": products.sum(axis=0)[self._places()]}

    def rate_coef(self, name: str) -> float:
        return self.learn_rate_coef

    def after_step(self) -> None:
        if self.normalize:
            namespace(self.weights).maximum(self.weights, 0, out=self.weights)
            for pool in self._by_pool(self.weights):
                pool /= pool.sum()

    def _describe(self, vector: Array, end: str) -> str:
        pools = zip(self.offsets, self._by_pool(to_host(vector)), strict=True)
        return "".join(f"({n}, [ {''.join(f'{w:g} ' for w in pool)}]{end}), " for n, pool in pools)

    def info(self) -> str:
        return "\n  (offset,weights) : " + self._describe(self.weights, "\n")

    def info_gradient(self, trace: Trace) -> str:
        pools = self._describe(self.gradient_of("weights"), "")
        return f"\n  lr-coef {self.learn_rate_coef:g}\n  (offset,weights_grad) : {pools}"


def repeated_sum(matrix: Array, scale: float) -> Array:
    """Every row is `scale` times the sum of all rows."""
    rows: Array = namespace(matrix).tile(scale * column_sum(matrix), (len(matrix), 1))
    return rows


def _read_flag(reader: Reader) -> bool:
    """Some old files have a number here, which Kaldi takes for false."""
    if reader.upcoming() in (b"T", b"F"):
        return reader.boolean()
    reader.float32()
    return False


class SimpleSentenceAveragingComponent(SameSize):
    """Every output row is the utterance's mean. `gradient_boost` scales the derivative."""

    reach = Reach.MATRIX

    gradient_boost: float = option("<GradientBoost>", default=100.0)
    shrinkage: float = option("<Shrinkage>", default=0.0)
    only_summing: bool = option("<OnlySumming>", False, Codec(_read_flag, BOOL.write))

    def check(self) -> None:
        super().check()
        require(self.shrinkage > -1, f"<Shrinkage> must be above -1, not {self.shrinkage:g}")

    def _scale(self, frames: int) -> float:
        return 1.0 if self.only_summing or not frames else 1 / (frames + self.shrinkage)

    def forward(self, x: Array, trace: Trace) -> Array:
        return repeated_sum(x, self._scale(len(x)))

    def backward(self, dy: Array, trace: Trace) -> Array:
        return repeated_sum(dy, self.gradient_boost * self._scale(len(dy)))

    def info(self) -> str:
        return (
            f"\n  gradient-boost {self.gradient_boost:g}, shrinkage: {self.shrinkage:g}, "
            f"only summing: {self.only_summing:d}"
        )

    def info_gradient(self, trace: Trace) -> str:
        return self.info()
