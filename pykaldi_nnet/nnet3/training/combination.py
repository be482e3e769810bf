"""The best average of the last few models of a training run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.errors import located, require
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import Device
from pykaldi_nnet.nnet3 import operations
from pykaldi_nnet.nnet3.model_files import read_model
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.training.diagnostics import DiagnosticOptions, Evaluator
from pykaldi_nnet.nnet3.training.minibatches import load_minibatches


@dataclass(frozen=True)
class CombineOptions:
    max_objective_evaluations: Annotated[
        int, "Try about this many of the averages, evenly spaced", AtLeast(1)
    ] = 30
    batchnorm_test_mode: Annotated[
        bool, "Evaluate with the stored batch-norm statistics, not each minibatch's"
    ] = False
    dropout_test_mode: Annotated[bool, "Evaluate without random masks"] = True


def combine(models: Sequence[str], egs: str, options: CombineOptions, device: Device) -> Nnet:
    """Of the averages of the first 1, 2, 3... models, the one that does best on the examples."""
    average = read_model(models[0], device)
    minibatches = load_minibatches(egs, average)
    log.info("Read %d examples.", len(minibatches))
    # Each average is copied into one network, so that the requests are compiled only once.
    trial = average.copy()
    if options.batchnorm_test_mode:
        operations.set_batchnorm_test_mode(trial, True)
    if options.dropout_test_mode:
        operations.set_dropout_test_mode(trial, True)
    evaluator = Evaluator(trial, device, DiagnosticOptions(compute_accuracy=False))

    def objective() -> float:
        operations.scale(trial, 0.0)
        operations.add(trial, 1.0, average)
        score = evaluator.measure(minibatches).overall
        require(score.weight > 0, f"the targets of {egs} have no weight")
        return score.average if math.isfinite(score.average) else -math.inf

    best, best_count, best_value = average.copy(), 1, (first_value := objective())
    log.info("objective function using the last model is %g", first_value)
    stride = -(-len(models) // options.max_objective_evaluations)
    for count, filename in enumerate(models[1:], 2):
        model = read_model(filename, device)
        with located(filename):
            operations.check_compatible(average, model)
        operations.scale(average, 1 - 1 / count)
        operations.add(average, 1 / count, model)
        if (count - 1) % stride == 0 or count == len(models):
            value = objective()
            log.info("Combining last %d models, objective function is %g", count, value)
            if value > best_value:
                best, best_count, best_value = average.copy(), count, value
    require(math.isfinite(best_value), "no average of the models has a finite objective")
    log.info(
        "Combining %d nnets, objective function changed from %g to %g",
        *(best_count, first_value, best_value),
    )
    if operations.batchnorms(best):
        log.info("Recomputing the statistics for batch normalisation")
        operations.zero_stats(best)
        evaluator = Evaluator(best, device, store_stats=True)
        evaluator.report(evaluator.measure(minibatches))
    return best
