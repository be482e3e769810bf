"""The API on an nnet1 network."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from pykaldi_nnet.api.arrays import finite_output
from pykaldi_nnet.api.model import ComputeOptions, Keyed, Model
from pykaldi_nnet.api.training import Batch, TrainingOptions
from pykaldi_nnet.api.weights import Weight, declared_weights
from pykaldi_nnet.errors import located, require, unknown
from pykaldi_nnet.io.files import Filename
from pykaldi_nnet.io.sparse import SparseMatrix
from pykaldi_nnet.io.stream import Reader
from pykaldi_nnet.matrix.device import CPU, Array, Device, seeded
from pykaldi_nnet.nnet1.component import Reach, Updatable
from pykaldi_nnet.nnet1.corpus import Frames
from pykaldi_nnet.nnet1.frontend import FrontEnd
from pykaldi_nnet.nnet1.inference import forward_many, forward_table
from pykaldi_nnet.nnet1.losses import make_loss
from pykaldi_nnet.nnet1.multistream import interleave
from pykaldi_nnet.nnet1.network import NNET, Nnet, component_from_line
from pykaldi_nnet.nnet1.sgd import Sgd
from pykaldi_nnet.nnet1.streams import Streams
from pykaldi_nnet.nnet1.targets import dense_targets
from pykaldi_nnet.nnet1.training import Steps


def _named_weights(nnet: Nnet, prefix: str = "") -> Iterator[tuple[str, Weight]]:
    for number, component in enumerate(nnet, 1):
        yield from declared_weights(f"{prefix}{number}", component)
        for branch, nested in enumerate(component.networks(), 1):
            yield from _named_weights(nested, f"{prefix}{number}.{branch}.")


def _without_momentum(nnet: Nnet) -> Nnet:
    for component in nnet.walk():
        if isinstance(component, Updatable):
            component.velocity.clear()
    return nnet


class Nnet1Model(Model):
    kind = "nnet1"

    def __init__(self, nnet: Nnet, transform: Nnet | None = None) -> None:
        super().__init__()
        require(nnet.components, "the network has no components")
        self._nnet, self._device, self._transform = nnet, CPU, transform or Nnet()

    @classmethod
    def _read(cls, reader: Reader) -> Self:
        return cls(NNET.read(reader))

    @classmethod
    def _create(cls, prototype: str, seed: int) -> Self:
        components, rng = [], seeded(seed)
        for number, line in enumerate(prototype.splitlines(), 1):
            if line.strip() not in ("", "<NnetProto>", "</NnetProto>"):
                with located(f"line {number}"):
                    components.append(component_from_line(line, rng))
        return cls(Nnet(components))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._stored(), self._transform)

    @property
    def input_dim(self) -> int:
        return (self._transform or self._nnet).input_dim

    @property
    def output_dim(self) -> int:
        return self._nnet.output_dim

    def save(self, path: Filename, *, binary: bool = True) -> None:
        self._nnet.write(path, binary=binary)

    def _exported(self, subsampling: int) -> Any:
        from pykaldi_nnet.export.onnx.nnet1 import export_nnet1

        require(subsampling == 1, "frame_subsampling_factor is for nnet3 models only")
        return export_nnet1(self._stored(), self._transform or None)

    def with_output(self, name: str) -> Model:
        names = [str(number) for number in range(1, len(self._nnet) + 1)]
        if str(name) not in names:
            raise unknown("component", str(name), names)
        return Nnet1Model(Nnet(self._stored().components[: int(name)]), self._transform)

    def _set_transform(self, transform: Model) -> None:
        require(transform.kind == "nnet1", "the feature transform must be an nnet1 model")
        assert isinstance(transform, Nnet1Model)
        self._transform = Nnet([*transform._transform, *transform._stored()])
        self._front_end(CPU)  # which compares the dimensions

    def _front_end(self, device: Device) -> FrontEnd:
        return FrontEnd(self._transform.copy(), self._nnet.input_dim, device)

    def _stored(self) -> Nnet:
        return _without_momentum(self._nnet.copy()).to(CPU)

    def _weights(self) -> dict[str, Weight]:
        return dict(_named_weights(self._nnet))

    def _compute(
        self, utterances: Keyed, device: Device, options: ComputeOptions
    ) -> dict[str, Array]:
        if device not in self._prepared:
            nnet = self._nnet if device == self._device else self._stored().to(device)
            self._prepared[device] = nnet, self._front_end(device)
        nnet, front_end = self._prepared[device]
        # Copies, because a component may return its input.
        entries = ((key, x.copy()) for key, (x, _) in utterances.items())
        if len(utterances) > 1:
            outputs = forward_table(nnet, front_end, entries, on_host=False)
            return {key: device.xp.ascontiguousarray(y) for key, y in outputs}
        return {k: finite_output(forward_many(nnet, [front_end(k, x)])[0]) for k, x in entries}

    def _new_learner(self, options: TrainingOptions) -> "_Learner":
        return _Learner(self, options)


class _Learner:
    def __init__(self, model: Nnet1Model, options: TrainingOptions) -> None:
        self._model, self._options = model, options
        self._objective = options.get("objective_function", "xent")
        make_loss(self._objective, model.output_dim)

    def start(self, device: Device) -> None:
        model = self._model
        model._nnet, model._device = _without_momentum(model._nnet).to(device), device
        self._front_end, self._taken = model._front_end(device), 0
        self._rng = seeded(self._options.get("seed", 0) + 1, device.xp)
        self._steps = Steps(model._nnet, self._rng)

    def _sequences(self, batch: Batch) -> Iterator[Frames]:
        targets = batch.targets
        pairs = targets.pairs if isinstance(targets, SparseMatrix) else dense_targets(targets)
        start = done = 0
        for number, (length, count) in enumerate(zip(batch.lengths, batch.outputs, strict=True)):
            x = self._front_end(str(number), batch.features[start : start + length], self._rng)
            x, weights = x[batch.context[0] :][:count], np.ones(count, np.float32)
            yield Frames(f"step {self._taken + 1}", x, pairs[done : done + count], weights)
            start, done = start + length, done + count

    def step(self, batch: Batch, learning_rate: float) -> float:
        nnet, options = self._model._nnet, self._options
        first, *others = parts = list(self._sequences(batch))
        if others:
            for component in nnet:
                require(
                    component.reach is not Reach.MATRIX,
                    f"a network with {component.marker} trains on one sequence at a time",
                )
            first = interleave(parts, Streams(batch.outputs))
        sgd = Sgd(
            learn_rate=learning_rate,
            momentum=options.get("momentum", 0.0),
            l2_penalty=options.get("l2_penalty", 0.0),
            l1_penalty=options.get("l1_penalty", 0.0),
        )
        loss = make_loss(self._objective, nnet.output_dim)
        self._steps.take(first, loss, sgd)
        self._steps.settle()
        self._taken += 1
        return float(loss.average)
