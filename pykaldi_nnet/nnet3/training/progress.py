"""How a model changed in an iteration, component by component."""

from collections.abc import Iterable, Sequence

import numpy as np

from pykaldi_nnet.logs import log, verbosity
from pykaldi_nnet.matrix.device import Device
from pykaldi_nnet.nnet3 import operations
from pykaldi_nnet.nnet3.info import nnet_info
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.training.diagnostics import DiagnosticOptions, Evaluator
from pykaldi_nnet.nnet3.training.engine import zeroed_copy
from pykaldi_nnet.nnet3.training.minibatches import Minibatch
from pykaldi_nnet.nnet3.training.objectives import FrameTargets


def _by_component(nnet: Nnet, values: Iterable[float]) -> str:
    pairs = zip(nnet.updatable(), values, strict=True)
    return f"[ {''.join(f'{name}:{value:g} ' for name, value in pairs)}]"


def _blend(first: Nnet, first_weight: float, second: Nnet, second_weight: float) -> Nnet:
    operations.scale(blend := first.copy(), first_weight)
    operations.add(blend, second_weight, second)
    return blend


def report_differences(old: Nnet, new: Nnet) -> None:
    difference = _blend(old, 1.0, new, -1.0)
    if log.isEnabledFor(verbosity(1)):
        log.log(verbosity(1), "The difference of the networks: %s", nnet_info(difference))
    change, before, after = (np.sqrt(operations.dot_products(x, x)) for x in (difference, old, new))
    log.info("Parameter differences per layer are %s", _by_component(old, change))
    log.info("Norms of parameter matrices from <new-nnet-in> are %s", _by_component(new, after))
    log.info("Relative parameter differences per layer are %s", _by_component(old, change / before))


def report_objective_change(
    old: Nnet,
    new: Nnet,
    minibatches: Sequence[Minibatch[FrameTargets]],
    segments: int,
    options: DiagnosticOptions,
    device: Device,
) -> None:
    """Integrate the gradient along the line from `old` to `new`, by the midpoint rule."""
    difference, gains = _blend(new, 1.0, old, -1.0), np.zeros(len(old.updatable()))
    for segment in range(segments):
        position = (segment + 0.5) / segments
        gradient = zeroed_copy(between := _blend(new, position, old, 1 - position))
        operations.set_as_gradient(gradient)
        evaluator = Evaluator(between, device, options, gradient=gradient)
        evaluator.report(diagnosis := evaluator.measure(minibatches))
        score = diagnosis.scores.get("output", diagnosis.overall)
        log.info("At position %g, objf per frame is %g", position, score.average)
        gains += np.array(operations.dot_products(gradient, difference)) / (score.weight * segments)
        log.log(
            verbosity(1), "By segment %d, objf change is %s", segment, _by_component(old, gains)
        )
    log.info("Total objf change per component is %s", _by_component(old, gains))
