"""Training steps on arrays."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from pykaldi_nnet.api import arrays
from pykaldi_nnet.errors import located, require
from pykaldi_nnet.io.posterior import Posterior
from pykaldi_nnet.io.sparse import SparseMatrix
from pykaldi_nnet.matrix.device import Array, Device, to_host

if TYPE_CHECKING:
    from pykaldi_nnet.api.model import Model


class TrainingOptions(TypedDict, total=False):
    """With the meanings and defaults that they have in the tools."""

    momentum: float
    seed: int
    # nnet1
    objective_function: str
    l1_penalty: float
    l2_penalty: float
    # nnet3
    max_param_change: float
    l2_regularize_factor: float
    frame_subsampling_factor: int


class Batch(NamedTuple):
    """Checked sequences, laid end to end."""

    features: Array
    lengths: Array
    """Of the sequences, context included."""
    context: tuple[int, int]
    targets: SparseMatrix | Array
    outputs: Array
    """How many targets each sequence has."""
    ivectors: Array | None


class Learner(Protocol):
    """The state that one kind of network carries from step to step."""

    def start(self, device: Device) -> None:
        """Move the network to `device`, and forget earlier steps."""

    def step(self, batch: Batch, learning_rate: float) -> float:
        """Returns the loss per frame."""


def _amount(name: str, value: Any) -> float:
    require(
        isinstance(value, Real) and 0 <= float(value) < math.inf,
        f"{name} must be a finite number that is not negative, not {value!r}",
    )
    return float(value)


def _option(name: str, value: Any) -> object:
    kind = TrainingOptions.__annotations__[name]
    if kind is int:
        return arrays.count(name, value, 0 if name == "seed" else 1)
    return _amount(name, value) if kind is float else str(value)


def _joined_features(sequences: Any, dim: int) -> tuple[Array, list[int]]:
    if getattr(sequences, "ndim", None) == 3:
        whole = arrays.floats(sequences, "the features", "sequences", "frames", dim)
        return whole.reshape(-1, dim).copy(), [whole.shape[1]] * len(whole)
    parts, device = [], arrays.device_of(sequences[0])
    for number, values in enumerate(sequences):
        with located(f"sequence {number}"):
            parts.append(device.put(arrays.floats(values, "the features", "frames", dim)))
    return device.xp.concatenate(parts), list(map(len, parts))


def _rows(targets: Any, dim: int) -> Posterior | Array:
    if isinstance(targets, Posterior):
        return arrays.posterior(targets)
    if (array := arrays.numbers(targets, "the targets")).ndim == 1:
        return Posterior.of_alignment(arrays.integers(array, "the labels"))
    return to_host(arrays.floats(array, "targets that are not labels", "frames", dim))


def _joined_targets(sequences: Any, dim: int) -> tuple[SparseMatrix | Array, list[int]]:
    if getattr(sequences, "ndim", 0) > 1:
        parts: list[Any] = [_rows(sequences.reshape(-1, *sequences.shape[2:]), dim)]
        lengths = [sequences.shape[1]] * len(sequences)
    else:
        parts = [_rows(targets, dim) for targets in sequences]
        lengths = list(map(len, parts))
    require(len(set(map(type, parts))) == 1, "the targets must be all labels or all matrices")
    if isinstance(parts[0], Posterior):
        return SparseMatrix(Posterior.concatenate(parts).merged(), dim), lengths
    return np.concatenate(parts), lengths


def _axes(values: Any) -> int:
    """Of an array, or of lists of arrays or numbers, going by the first."""
    if isinstance(values, list | tuple):
        return 1 + (_axes(values[0]) if values else 0)
    return 1 if isinstance(values, Posterior) else int(getattr(values, "ndim", 0))


class Trainer:
    """Made by `Model.trainer`. `learning_rate` may be changed between steps."""

    def __init__(self, model: "Model", learning_rate: float, options: TrainingOptions) -> None:
        self._model, self.learning_rate = model, learning_rate
        checked: Any = {name: _option(name, value) for name, value in options.items()}
        require(checked.get("momentum", 0) < 1, "momentum must be below 1")
        self._subsampling = checked.get("frame_subsampling_factor", 1)
        self._learner = model._new_learner(checked)
        self._device: Device | None = None

    @property
    def learning_rate(self) -> float:
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        rate = _amount("learning_rate", rate)
        require(np.float32(min(rate, 1)) > 0, "learning_rate must be above zero")
        self._learning_rate = rate

    @arrays.computing()
    def step(
        self,
        features: ArrayLike | Sequence[ArrayLike],
        targets: ArrayLike | Posterior | Sequence[ArrayLike | Posterior],
        ivectors: ArrayLike | None = None,
        *,
        context: tuple[int, int] = (0, 0),
    ) -> float:
        """Learn from one minibatch, and return its loss per frame from before the change.

        `features` is one sequence, [frames, input_dim], or several. `context` counts the frames
        at the start and at the end of each that have no targets.
        """
        batch, model = self._batch(features, targets, ivectors, context), self._model
        model._prepared.clear()
        device = arrays.device_of(batch.features)
        if model._learner is not self._learner or device != self._device:
            self._learner.start(device)
        model._learner = None  # so that nothing is carried on from a step that fails
        loss = self._learner.step(batch, self.learning_rate)
        model._learner, self._device = self._learner, device
        return loss

    def _batch(self, features: Any, targets: Any, ivectors: Any, context: tuple[int, int]) -> Batch:
        model, step = self._model, self._subsampling
        require(np.shape(context) == (2,), f"context must be (left, right), not {context!r}")
        left, right = (arrays.count("context", frames, 0) for frames in context)
        if several := _axes(features) == 3:
            given = len(targets) if _axes(targets) > 1 else 1
            require(
                given == len(features) > 0 and _axes(targets) > 1,
                f"expected targets for each of {len(features)} sequences, but found {given}",
            )
        else:
            features, targets = [features], [targets]
        x, lengths = _joined_features(features, model.input_dim)
        rows, outputs = _joined_targets(targets, model.output_dim)
        wanted = np.maximum(-(-(np.array(lengths) - left - right) // step), 0)
        number = int(((wanted != outputs) | (wanted == 0)).argmax())
        require(
            wanted[number] == outputs[number] > 0,
            f"sequence {number} has {lengths[number]} frames, of which {wanted[number]} take "
            f"targets, and {outputs[number]} targets; the two must be equal and above zero",
        )
        ivectors = arrays.checked_ivectors(ivectors, model.ivector_dim, *[len(lengths)] * several)
        if ivectors is not None:
            ivectors = ivectors.reshape(len(lengths), -1)
        return Batch(x, np.array(lengths), (left, right), rows, wanted, ivectors)
