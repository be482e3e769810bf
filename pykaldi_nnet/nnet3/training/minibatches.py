"""Examples, checked against a network and made ready for it."""

from collections.abc import Generator, Iterator
from typing import Generic, NamedTuple, TypeVar

from pykaldi_nnet.errors import NnetError, located, require, unknown
from pykaldi_nnet.io.sparse import SparseMatrix
from pykaldi_nnet.io.tables import read_table
from pykaldi_nnet.matrix.device import Array, all_finite
from pykaldi_nnet.nnet3.egs.example import EXAMPLE, NnetExample, NnetIo
from pykaldi_nnet.nnet3.indexes import Indexes, N
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.training.objectives import FrameTargets, Objective, Targets
from pykaldi_nnet.threads import read_ahead

ObjectiveT = TypeVar("ObjectiveT", bound=Objective, covariant=True)


class Minibatch(NamedTuple, Generic[ObjectiveT]):
    key: str
    inputs: dict[str, Indexes]
    features: dict[str, Array]
    outputs: dict[str, Indexes]
    objective: ObjectiveT

    @property
    def sequences(self) -> int:
        return int(next(iter(self.inputs.values()))[:, N].max()) + 1

    @property
    def frames(self) -> int:
        return max(map(len, self.outputs.values()))


class Preparer:
    """With `only`, just that output is computed, and its targets may have any dimension."""

    def __init__(self, nnet: Nnet, only: str | None = None) -> None:
        self._input_dims = {name: nnet.input_dim(name) for name in nnet.input_names}
        self._output_dims = {name: nnet.output_dim(name) for name in nnet.output_names}
        self._kinds = {name: nnet.objective(name) for name in nnet.output_names}
        self._only = only
        if only is not None and only not in self._kinds:
            raise unknown("output node", only, self._kinds)

    def __call__(self, key: str, example: NnetExample) -> Minibatch[FrameTargets]:
        with located(f"example {key}"):
            inputs, outputs = self._sides(example)
            return Minibatch(
                key,
                {part.name: part.indexes for part in inputs},
                {part.name: self._features(part) for part in inputs},
                {part.name: part.indexes for part in outputs},
                FrameTargets({part.name: self._targets(part) for part in outputs}, self._kinds),
            )

    def _sides(self, example: NnetExample) -> tuple[list[NnetIo], list[NnetIo]]:
        names = [part.name for part in example.io]
        for name in names:
            require(names.count(name) == 1, f"it holds {name} twice")
            if name not in self._input_dims and name not in self._output_dims:
                nodes = ", ".join([*self._input_dims, *self._output_dims])
                raise NnetError(
                    f"it holds {name}, but the network's inputs and outputs are {nodes}"
                )
        wanted = self._output_dims if self._only is None else [self._only]
        inputs = [part for part in example.io if part.name in self._input_dims]
        outputs = [part for part in example.io if part.name in wanted]
        require(inputs, f"it holds none of the inputs {', '.join(self._input_dims)}")
        require(outputs, f"it holds no targets for {' or '.join(wanted)}")
        return inputs, outputs

    def _features(self, part: NnetIo) -> Array:
        dim = self._input_dims[part.name]
        require(part.dim == dim, f"{part.name} has {part.dim} columns, but the network takes {dim}")
        features = part.dense()
        require(all_finite(features), f"the features of {part.name} hold NaN or infinity")
        return features

    def _targets(self, part: NnetIo) -> Targets:
        dim = self._output_dims[part.name]
        require(
            part.dim == dim or self._only,
            f"the targets of {part.name} have dimension {part.dim}, but the network gives {dim}",
        )
        targets: Targets
        if isinstance(part.features, SparseMatrix):
            targets = SparseMatrix(part.features.pairs.merged(), part.dim)
            values = targets.values
        else:
            targets = values = part.dense()
        require(all_finite(values), f"the targets of {part.name} hold NaN or infinity")
        return targets


def read_minibatches(
    rspecifier: str, nnet: Nnet, only: str | None = None
) -> Iterator[Minibatch[FrameTargets]]:
    """Each example of the table is one minibatch. A thread keeps the pipes that feed it busy."""
    prepare = Preparer(nnet, only)

    def prepared() -> Generator[Minibatch[FrameTargets], None, None]:
        for key, example in read_table(rspecifier, EXAMPLE):
            yield prepare(key, example)

    return read_ahead(prepared())


def load_minibatches(rspecifier: str, nnet: Nnet) -> list[Minibatch[FrameTargets]]:
    minibatches = list(read_minibatches(rspecifier, nnet))
    require(minibatches, f"{rspecifier} holds no examples")
    return minibatches
