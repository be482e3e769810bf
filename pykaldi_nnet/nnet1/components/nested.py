"""Components made of whole networks. Their memo is a list of traces for each network."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.codec import FLOAT
from pykaldi_nnet.io.fields import MAX_ARRAY_SIZE, field
from pykaldi_nnet.matrix.device import Array, namespace, to_host, zeros
from pykaldi_nnet.matrix.reductions import column_sum, row_dot
from pykaldi_nnet.nnet1 import network  # which imports this package: use it only in functions
from pykaldi_nnet.nnet1.component import Component, Reach, Trace
from pykaldi_nnet.nnet1.components.activations import require_probabilities
from pykaldi_nnet.nnet1.components.affine import AffineTransform
from pykaldi_nnet.nnet1.components.averaging import repeated_sum
from pykaldi_nnet.nnet1.components.nesting import (
    NETWORK,
    NETWORK_BELOW,
    file_list_setting,
    file_setting,
    load_nested,
    numbered_networks,
)
from pykaldi_nnet.nnet1.declare import option, proto_only
from pykaldi_nnet.nnet1.layout import column_blocks, laid_out
from pykaldi_nnet.nnet1.sgd import Sgd

if TYPE_CHECKING:
    from pykaldi_nnet.nnet1.network import Nnet

MAX_BASES = 4096
_LEAST_OCCUPANCY = 0.1


def _sections(title: str, texts: Iterable[str]) -> str:
    return "".join(f"{title} #{n} {{\n{text}}}\n" for n, text in enumerate(texts, 1))


class _Nesting(Component, abstract=True):
    def _check_dims(self, inputs: int, outputs: int) -> None:
        require(
            (inputs, outputs) == (self.input_dim, self.output_dim),
            f"its networks make {inputs} inputs and {outputs} outputs, "
            f"not {self.input_dim} and {self.output_dim}",
        )

    def _run(self, nnet: "Nnet", x: Array, trace: Trace) -> Array:
        y, traces = nnet.propagate(x, trace.streams, trace.rng)
        trace.memo = [*(trace.memo or []), traces]
        return y

    def backward(self, dy: Array, trace: Trace) -> Array:
        dx = self.backpropagate(dy, trace, None)
        assert dx is not None
        return dx

    def parameters(self) -> list[Array]:
        return [array for nnet in self.networks() for array in nnet.parameters()]

    def gradient(self) -> list[Array]:
        return [array for nnet in self.networks() for array in nnet.gradient()]

    def move(self, convert: Callable[[Array], Array]) -> None:
        for nnet in self.networks():
            nnet.move(convert)

    def _adjustable(self) -> "Sequence[Nnet]":
        return self.networks()

    def set_learn_rate_coefs(self, weights: float, bias: float) -> None:
        for nnet in self._adjustable():
            for component in nnet:
                component.set_learn_rate_coefs(weights, bias)

    def _gradient_texts(self, trace: Trace) -> list[str]:
        from pykaldi_nnet.nnet1.diagnostics import gradient_lines

        return list(map(gradient_lines, self.networks(), trace.memo))


def _side_by_side(parts: Sequence[Any]) -> Array:
    joined: Array = namespace(parts[0]).concatenate(parts, axis=1)
    return joined


def _first_branches(owner: "ParallelComponent", _: Any, rng: "np.random.Generator") -> Any:
    models = [load_nested(name, "", rng) for name in owner.models + owner.more_models]
    return models + [load_nested("", name, rng) for name in owner.prototypes]


class ParallelComponent(_Nesting):
    """Each network takes its block of the input's columns, and gives a block of the output's."""

    models: tuple[str, ...] = file_list_setting("<NestedNnetFilename>")
    more_models: tuple[str, ...] = file_list_setting("<NestedNnet>")
    prototypes: tuple[str, ...] = file_list_setting("<NestedNnetProto>")
    branches: "list[Nnet]" = field(
        numbered_networks("<NestedNnet>", end="</ParallelComponent>"),
        "<NestedNnetCount>",
        init=_first_branches,
    )

    @property
    def reach(self) -> Reach:  # type: ignore[override]
        reaches = (component.reach for nnet in self.branches for component in nnet)
        return max(reaches, key=lambda reach: reach.value)

    def networks(self) -> "Sequence[Nnet]":
        return self.branches

    def check(self) -> None:
        super().check()
        self._check_dims(
            sum(nnet.input_dim for nnet in self.branches),
            sum(nnet.output_dim for nnet in self.branches),
        )

    def forward(self, x: Array, trace: Trace) -> Array:
        blocks = column_blocks([nnet.input_dim for nnet in self.branches])
        pairs = zip(self.branches, blocks, strict=True)
        return _side_by_side([self._run(nnet, x[:, block], trace) for nnet, block in pairs])

    def backpropagate(
        self, dy: Array, trace: Trace, sgd: Sgd | None, want_dx: bool = True
    ) -> Array | None:
        blocks = column_blocks([nnet.output_dim for nnet in self.branches])
        parts = [
            nnet.backpropagate(dy[:, block], traces, sgd, want_dx)
            for nnet, block, traces in zip(self.branches, blocks, trace.memo, strict=True)
        ]
        return _side_by_side(parts) if want_dx else None

    def info(self) -> str:
        return "\n" + _sections("nested_network", (nnet.info() for nnet in self.branches))[:-1]

    def info_gradient(self, trace: Trace) -> str:
        return "\n" + _sections("nested_gradient", self._gradient_texts(trace))[:-1]


def _first_summariser(
    owner: "SentenceAveragingComponent", _: Any, rng: "np.random.Generator"
) -> Any:
    require(
        bool(owner.model) != bool(owner.prototype),
        "give one of <NestedNnetFilename> and <NestedNnetProto>",
    )
    return load_nested(owner.model, owner.prototype, rng)


class SentenceAveragingComponent(_Nesting):
    """Puts the utterance's mean of a network's output in front of each frame.

    As in Kaldi, the layers below get no derivative through that network, and `<LearnRateFactor>`
    has no effect, since model files do not hold it.
    """

    reach = Reach.MATRIX

    model: str = file_setting("<NestedNnetFilename>")
    prototype: str = file_setting("<NestedNnetProto>")
    learn_rate_factor: float = proto_only("<LearnRateFactor>", default=100.0)
    summariser: "Nnet" = field(NETWORK, init=_first_summariser)

    def networks(self) -> "Sequence[Nnet]":
        return [self.summariser]

    def check(self) -> None:
        super().check()
        self._check_dims(self.summariser.input_dim, self.summariser.output_dim + self.input_dim)

    def forward(self, x: Array, trace: Trace) -> Array:
        summary = repeated_sum(self._run(self.summariser, x, trace), 1 / max(len(x), 1))
        return _side_by_side([summary, x])

    def backpropagate(
        self, dy: Array, trace: Trace, sgd: Sgd | None, want_dx: bool = True
    ) -> Array | None:
        width = self.summariser.output_dim
        self.summariser.backpropagate(repeated_sum(dy[:, :width], 1 / len(dy)), trace.memo[0], sgd)
        return dy[:, width:]

    def info(self) -> str:
        return f"nested_network {{\n{self.summariser.info()}}}\n"

    def info_gradient(self, trace: Trace) -> str:
        return f"nested_gradient {{\n{self._gradient_texts(trace)[0]}}}\n"


def _first_selector(owner: "MultiBasisComponent", _: Any, rng: "np.random.Generator") -> Any:
    require(
        bool(owner.selector_model) != bool(owner.selector_prototype),
        "give one of <SelectorFilename> and <SelectorProto>",
    )
    return load_nested(owner.selector_model, owner.selector_prototype, rng)


def _first_bases(owner: "MultiBasisComponent", _: Any, rng: "np.random.Generator") -> Any:
    count, dim = owner.selector.output_dim, owner.output_dim
    require(count <= MAX_BASES, f"the selector has {count} outputs; the limit is {MAX_BASES}")
    if owner.basis_prototype:
        return [load_nested("", owner.basis_prototype, rng) for _ in range(count)]
    if models := [owner.basis_model] * count if owner.basis_model else owner.basis_models:
        return [load_nested(name, "", rng) for name in models]
    require(
        dim > 0 and count * dim * dim <= MAX_ARRAY_SIZE,
        f"cannot make {count} identity bases of size {dim}",
    )
    identity = {"linearity": np.eye(dim, dtype=np.float32), "bias": np.zeros(dim, np.float32)}
    layers = (AffineTransform(input_dim=dim, output_dim=dim, **identity) for _ in range(count))
    return [network.Nnet([layer]) for layer in layers]


_SPACED_FLOAT = laid_out(FLOAT, after="\n")


class MultiBasisComponent(_Nesting):
    """y = Σᵢ selector(x₂)ᵢ · basisᵢ(x₁), where the input is x₁ followed by x₂.

    A basis whose weights add up to at most 0.1 over the whole matrix is left out.
    """

    reach = Reach.MATRIX

    selector_model: str = file_setting("<SelectorFilename>")
    selector_prototype: str = file_setting("<SelectorProto>")
    basis_model: str = file_setting("<BasisFilename>")
    basis_models: tuple[str, ...] = file_list_setting("<BasisFilenameVector>")
    basis_prototype: str = file_setting("<BasisProto>")
    selector_coef: float = option("<SelectorLearnRateCoef>", 1.0, _SPACED_FLOAT, newline=True)
    selector: "Nnet" = field(NETWORK_BELOW, "<Selector>", init=_first_selector, newline=True)
    bases: "list[Nnet]" = field(numbered_networks("<Basis>"), "<NumBasis>", init=_first_bases)

    def networks(self) -> "Sequence[Nnet]":
        return [self.selector, *self.bases]

    def _adjustable(self) -> "Sequence[Nnet]":
        return self.bases

    def check(self) -> None:
        super().check()
        require(
            len(self.bases) == self.selector.output_dim,
            f"the selector has {self.selector.output_dim} outputs for {len(self.bases)} bases",
        )
        for basis in self.bases:
            self._check_dims(basis.input_dim + self.selector.input_dim, basis.output_dim)

    def forward(self, x: Array, trace: Trace) -> Array:
        width = self.bases[0].input_dim
        weights = self._run(self.selector, x[:, width:], trace)
        require_probabilities(weights, "the outputs of the selector of <MultiBasisComponent>")
        y = zeros(x, len(x), self.output_dim)
        for n, occupancy in enumerate(to_host(column_sum(weights))):
            if occupancy <= _LEAST_OCCUPANCY:
                trace.memo.append([Trace(x[:0], trace.streams) for _ in self.bases[n]])
            else:
                y += self._run(self.bases[n], x[:, :width], trace) * weights[:, n : n + 1]
        return y

    def backpropagate(
        self, dy: Array, trace: Trace, sgd: Sgd | None, want_dx: bool = True
    ) -> Array | None:
        selection, *runs = trace.memo
        weights = selection[-1].y
        by_weight, dx = zeros(dy, *weights.shape), zeros(dy, len(dy), self.bases[0].input_dim)
        for n, (basis, traces) in enumerate(zip(self.bases, runs, strict=True)):
            if traces[-1].y is not None:
                by_weight[:, n] = self.selector_coef * row_dot(dy, traces[-1].y)
                part = basis.backpropagate(dy * weights[:, n : n + 1], traces, sgd, want_dx)
                if part is not None:
                    dx += part
        rest = self.selector.backpropagate(by_weight, selection, sgd, want_dx)
        return _side_by_side([dx, rest]) if want_dx else None

    def info(self) -> str:
        bases = _sections("basis_network", (basis.info() for basis in self.bases))
        return f"{bases}\nselector {{\n{self.selector.info()}}}"

    def info_gradient(self, trace: Trace) -> str:
        selector, *bases = self._gradient_texts(trace)
        return f"{_sections('basis_gradient', bases)}selector_gradient {{\n{selector}}}"
