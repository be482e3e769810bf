"""Passing minibatches through a network, forward and back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

from pykaldi_nnet.errors import NnetError, located
from pykaldi_nnet.matrix.device import CPU, Array, Device
from pykaldi_nnet.nnet3 import operations
from pykaldi_nnet.nnet3.cache import CachingCompiler
from pykaldi_nnet.nnet3.compiler.explain import UncomputableError
from pykaldi_nnet.nnet3.execution.executor import ComputeOptions, Computer, Executor
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.options import CacheOptions, OptimizeOptions
from pykaldi_nnet.nnet3.request import ComputationRequest, IoSpecification
from pykaldi_nnet.nnet3.training.minibatches import Minibatch
from pykaldi_nnet.nnet3.training.objectives import Objective, Score


@dataclass(frozen=True)
class EngineOptions:
    optimization: Annotated[OptimizeOptions, "optimization"] = field(
        default_factory=OptimizeOptions
    )
    compiler: Annotated[CacheOptions, "compiler"] = field(default_factory=CacheOptions)
    computation: Annotated[ComputeOptions, "computation"] = field(default_factory=ComputeOptions)


def zeroed_copy(nnet: Nnet) -> Nnet:
    """A network to collect changes in."""
    operations.scale(copy := nnet.copy(), 0.0)
    return copy


class Engine:
    """With `update`, each minibatch adds its change of the parameters to that network.

    The networks must be on `device`.
    """

    def __init__(
        self,
        nnet: Nnet,
        device: Device = CPU,
        options: EngineOptions | None = None,
        *,
        update: Nnet | None = None,
        store_stats: bool = False,
        seed: int = 0,
    ) -> None:
        options = options or EngineOptions()
        self.nnet, self._learns, self._store_stats = nnet, update is not None, store_stats
        self.compiler = CachingCompiler(nnet, options.optimization, options.compiler)
        self.executor = Executor(
            nnet, device, update=update, stats=nnet, seed=seed, debug=options.computation.debug
        )

    def _start(self, minibatch: Minibatch[Objective]) -> Computer:
        request = ComputationRequest(
            [IoSpecification(name, rows) for name, rows in minibatch.inputs.items()],
            [IoSpecification(name, rows, self._learns) for name, rows in minibatch.outputs.items()],
            self._learns,
            self._store_stats,
        )
        with located(f"example {minibatch.key}"):
            try:
                return self.executor.start(self.compiler.compile(request))
            except UncomputableError as error:
                raise NnetError(f"{error}; {self._advice(minibatch)}") from None

    def _advice(self, minibatch: Minibatch[Objective]) -> str:
        if "ivector" in self.nnet.input_names and "ivector" not in minibatch.inputs:
            return "the examples have no i-vectors: give nnet3-get-egs --online-ivectors"
        return "compare the examples' --left-context and --right-context with nnet3-info's"

    def outputs(self, minibatch: Minibatch[Objective]) -> dict[str, Array]:
        """Only go forward. The next minibatch overwrites the results."""
        return self._start(minibatch).run(minibatch.features)

    def run(
        self,
        minibatch: Minibatch[Objective],
        inspect: Callable[[dict[str, Array]], None] | None = None,
    ) -> dict[str, Score]:
        """Score the minibatch and learn from it. `inspect` is shown the outputs."""
        computer = self._start(minibatch)
        outputs = computer.run(minibatch.features)
        if inspect:
            inspect(outputs)
        derivatives = {} if computer.finished else computer.inputs
        scores = minibatch.objective(outputs, derivatives)
        if not computer.finished:
            computer.run(derivatives)
        return {name: Score(float(total), weight) for name, (total, weight) in scores.items()}
