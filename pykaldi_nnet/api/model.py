"""What every model offers. The two kinds of network fill in the private methods."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from pykaldi_nnet.api.arrays import (
    checked_ivectors,
    computing,
    count,
    device_of,
    floats,
    numbers,
)
from pykaldi_nnet.api.training import Learner, Trainer, TrainingOptions
from pykaldi_nnet.api.weights import Weight
from pykaldi_nnet.errors import NnetError, located, require, unknown
from pykaldi_nnet.io.files import Filename
from pykaldi_nnet.matrix.device import Array, Device, to_host

if TYPE_CHECKING:
    from pykaldi_nnet.api.streaming import Stream

Keyed = dict[str, tuple[Array, Array | None]]
"""The features and the i-vectors of utterances."""

_SHARED_OPTIONS = "momentum", "seed"
_NNET1_OPTIONS = "objective_function", "l1_penalty", "l2_penalty"


class ComputeOptions(TypedDict, total=False):
    """Those of nnet3-compute. Without `frames_per_chunk`, an utterance is one chunk."""

    frame_subsampling_factor: int
    frames_per_chunk: int
    extra_left_context: int
    extra_right_context: int
    extra_left_context_initial: int
    extra_right_context_final: int
    online_ivector_period: int


def _numbered(number: int, total: int) -> AbstractContextManager[None]:
    return located(f"utterance {number}") if total > 1 else nullcontext()


class Model(ABC):
    """A network from `load` or `create`. It runs on the device of the arrays that it is given."""

    kind: Literal["nnet1", "nnet3"]

    def __init__(self) -> None:
        self._prepared: dict[Device, Any] = {}
        """For each device, the copies that run forward. A change of the weights drops them."""
        self._learner: Learner | None = None

    def __repr__(self) -> str:
        return f"<{self.kind} model from {self.input_dim} to {self.output_dim} dimensions>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy takes the network, but nothing that was prepared from it."""
        return type(self), (self._stored(),)

    @property
    @abstractmethod
    def input_dim(self) -> int:
        """Of the features, before any feature transform."""

    @property
    @abstractmethod
    def output_dim(self) -> int: ...

    @property
    def ivector_dim(self) -> int | None:
        """None if the model takes no i-vector."""
        return None

    @property
    def priors(self) -> Array | None:
        """A copy of an acoustic model's priors, if it has any."""
        return None

    def summary(self) -> dict[str, Any]:
        """What `nnet-info --json` or `nnet3-info --json` prints."""
        from pykaldi_nnet.export.summary import summarize

        with computing():
            return dict(summarize(self._stored()))

    @abstractmethod
    def save(self, path: Filename, *, binary: bool = True) -> None:
        """Write the kind of file that was loaded. A feature transform stays in its own file."""

    @computing()
    def to_onnx(self, path: Filename, *, frame_subsampling_factor: int = 1) -> None:
        """Write what `nnet-to-onnx` or `nnet3-to-onnx` would. It needs the extra `onnx`."""
        from pykaldi_nnet.export.onnx.model import write_onnx

        step = count("frame_subsampling_factor", frame_subsampling_factor)
        write_onnx(self._exported(step), path)

    @abstractmethod
    def with_output(self, name: str) -> "Model":
        """A copy that ends at an nnet3 node, or at an nnet1 component: "1" is the first."""

    def weights(self) -> dict[str, Array]:
        """Copies of the weights, as numpy arrays named `COMPONENT.FIELD`."""
        return {
            name: np.array(to_host(weight.value), np.float32)
            for name, weight in self._weights().items()
        }

    @computing()
    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Replace some or all of the weights. If one is refused, none changes."""
        known, arrays = self._weights(), {}
        for name, values in weights.items():
            if name not in known:
                raise unknown("weight", str(name), known)
            arrays[name] = to_host(floats(values, name, *known[name].value.shape))
            least = known[name].least
            require(arrays[name].min() >= least, f"{name} must not be below {least:g}")
        self._prepared.clear()
        for name, array in arrays.items():
            known[name].set(array)

    def compute(
        self,
        features: ArrayLike,
        ivector: ArrayLike | None = None,
        **options: Unpack[ComputeOptions],
    ) -> Array:
        """The output, [frames, output_dim], for one utterance of [frames, input_dim]."""
        return self.compute_many([features], None if ivector is None else [ivector], **options)[0]

    @computing()
    def compute_many(
        self,
        utterances: Iterable[ArrayLike],
        ivectors: Iterable[ArrayLike] | None = None,
        **options: Unpack[ComputeOptions],
    ) -> list[Array]:
        """`compute` of each utterance, in batches and on all cores."""
        self._check_options(options, ComputeOptions)
        features = self._features(utterances)
        given: list[Any] = [None] * len(features) if ivectors is None else list(ivectors)
        require(
            len(given) == len(features),
            f"there are {len(given)} i-vectors for {len(features)} utterances",
        )
        rows = ["rows"] if "online_ivector_period" in options else []
        for number, values in enumerate(given):
            with _numbered(number, len(given)):
                given[number] = checked_ivectors(values, self.ivector_dim, *rows)
        spoken = {str(n): (x, given[n]) for n, x in enumerate(features) if len(x)}
        outputs = self._compute(spoken, device_of(features[0]), options) if spoken else {}
        nothing = np.zeros((0, self.output_dim), np.float32)
        return [device_of(x).put(outputs.get(str(n), nothing)) for n, x in enumerate(features)]

    def embed(
        self, features: ArrayLike, *, chunk_size: int | None = None, min_chunk_size: int = 100
    ) -> Array:
        """One vector for an utterance, as from nnet3-xvector-compute."""
        return self.embed_many([features], chunk_size=chunk_size, min_chunk_size=min_chunk_size)[0]

    @computing()
    def embed_many(
        self,
        utterances: Iterable[ArrayLike],
        *,
        chunk_size: int | None = None,
        min_chunk_size: int = 100,
    ) -> list[Array]:
        """`embed` of each utterance, in batches and on all cores."""
        size = -1 if chunk_size is None else count("chunk_size", chunk_size)
        least = count("min_chunk_size", min_chunk_size, 0)
        features = self._features(utterances)
        for number, x in enumerate(features):
            with _numbered(number, len(features)):
                require(len(x), "there are no frames to embed")
        vectors = self._embed(features, size, least) if features else []
        return [device_of(x).put(vector) for x, vector in zip(features, vectors, strict=True)]

    def stream(self, *, frame_subsampling_factor: int = 1, frames_per_chunk: int = 20) -> "Stream":
        """Begin an utterance that arrives in pieces. Output comes a chunk at a time."""
        raise NnetError("only nnet3 models can stream; compute() takes a whole utterance")

    def trainer(self, learning_rate: float, **options: Unpack[TrainingOptions]) -> Trainer:
        """Stochastic gradient descent that changes this model in place."""
        self._check_options(options, TrainingOptions)
        return Trainer(self, learning_rate, options)

    def _features(self, utterances: Iterable[ArrayLike]) -> list[Array]:
        features: list[Any] = list(utterances)
        dim = self.input_dim
        for number, values in enumerate(features):
            with _numbered(number, len(features)):
                x = numbers(values, "the features")
                x = x.reshape(0, dim) if x.shape in ((0,), (0, 0)) else x
                features[number] = floats(x, "the features", "frames", dim)
        return features

    def _check_options(self, options: Mapping[str, object], declared: type) -> None:
        for name in options:
            if name not in declared.__annotations__:
                raise unknown("option", name, declared.__annotations__)
            only = "nnet1" if name in _NNET1_OPTIONS else "nnet3"
            require(
                name in _SHARED_OPTIONS or only == self.kind, f"{name} is for {only} models only"
            )

    def _set_transform(self, transform: "Model") -> None:
        raise NnetError("only nnet1 models take a feature transform")

    def _embed(self, features: list[Array], chunk_size: int, min_chunk_size: int) -> list[Array]:
        raise NnetError("only nnet3 models give embeddings")

    @abstractmethod
    def _stored(self) -> Any:
        """A copy on the CPU of the library's object for this model's file."""

    @abstractmethod
    def _exported(self, subsampling: int) -> Any:
        """The ONNX model."""

    @abstractmethod
    def _weights(self) -> dict[str, Weight]: ...

    @abstractmethod
    def _compute(
        self, utterances: Keyed, device: Device, options: ComputeOptions
    ) -> dict[str, Array]:
        """The results are new arrays, on either device."""

    @abstractmethod
    def _new_learner(self, options: TrainingOptions) -> Learner: ...
