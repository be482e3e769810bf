"""The two passes of a training step. On a GPU, those of a feed-forward network are graphs."""

from functools import partial
from typing import Any

from pykaldi_nnet.matrix.device import Array, namespace
from pykaldi_nnet.matrix.graphs import Replay, replays
from pykaldi_nnet.nnet1.component import Trace, Updatable
from pykaldi_nnet.nnet1.network import Nnet
from pykaldi_nnet.nnet1.sgd import Gradient, Sgd, dense
from pykaldi_nnet.nnet1.streams import Streams

REPLAYABLE = {
    "AddShift", "AffineTransform", "AveragePoolingComponent", "BlockSoftmax", "Copy", "Dropout",
    "HiddenSoftmax", "LengthNormComponent", "LinearTransform", "MaxPoolingComponent",
    "ParametricRelu", "Rbm", "Rescale", "Sigmoid", "Softmax", "Tanh",
}  # fmt: skip
"""Types that only launch kernels, ignore streams, and leave their memo alone when going back.

Dropout draws anew in each replay, because its generator's state is on the card.
"""


class Passes:
    """Each forward pass overwrites the results of the last."""

    def __init__(self, nnet: Nnet, rng: Any = None) -> None:
        self._nnet, self._rng = nnet, rng
        self._forward, self._backward = Replay(), Replay()

    def _replays(self, x: Array) -> bool:
        return replays(namespace(x)) and all(type(c).__name__ in REPLAYABLE for c in self._nnet)

    def _attributes(self) -> list[object]:
        return [value for component in self._nnet for value in vars(component).values()]

    def _learners(self) -> list[Updatable]:
        return [component for component in self._nnet if isinstance(component, Updatable)]

    def _carried(self, sgd: Sgd | None) -> list[dict[str, Gradient]]:
        """The velocities that this step reads."""
        return [c.velocity for c in self._learners() if sgd and sgd.momentum and c.uses_momentum]

    def forward(
        self, x: Array, streams: Streams | None, sgd: Sgd | None
    ) -> tuple[Array, list[Trace]]:
        """`sgd` is that of the backward pass to come."""
        work = partial(self._nnet.propagate, streams=streams, rng=self._rng)
        if not self._replays(x):
            return work(x)
        for velocity in self._carried(sgd):  # a product's factors are about to be overwritten
            velocity.update({name: dense(gradient) for name, gradient in velocity.items()})
        return self._forward(namespace(x), work, [x], self._attributes())

    def backward(self, dy: Array, traces: list[Trace], sgd: Sgd) -> None:
        if not self._replays(dy):
            self._nnet.backpropagate(dy, traces, sgd)
            return

        def work(dy: Array) -> list[dict[str, Gradient]]:
            self._nnet.backpropagate(dy, traces, sgd)
            return [dict(component.velocity) for component in self._learners()]

        carried = (array for velocity in self._carried(sgd) for array in velocity.values())
        objects = [traces, *self._attributes(), *carried]
        velocities = self._backward(namespace(dy), work, [dy], objects, sgd)
        for component, velocity in zip(self._learners(), velocities, strict=True):
            component.velocity.update(velocity)  # a report may have replaced them
