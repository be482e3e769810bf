from typing import Annotated

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.cli.common import CudaOptions, GpuChoice
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import located
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import select_device
from pykaldi_nnet.nnet3.model_files import read_model
from pykaldi_nnet.nnet3.operations import check_compatible
from pykaldi_nnet.nnet3.training.diagnostics import DiagnosticOptions
from pykaldi_nnet.nnet3.training.minibatches import load_minibatches
from pykaldi_nnet.nnet3.training.progress import report_differences, report_objective_change


@tool
def nnet3_show_progress(
    old_model: str,
    new_model: str,
    examples_rspecifier: str = "",
    *,
    options: DiagnosticOptions,
    num_segments: Annotated[
        int, "At how many points between the models to measure the gradient", AtLeast(1)
    ] = 1,
    use_gpu: GpuChoice = "no",
    cuda: CudaOptions,
) -> None:
    """Log how far each component's parameters moved between two models.

    With examples, also log each component's share of the change in the objective.
    """
    device = select_device(use_gpu, tf32=cuda.cuda_use_tf32_compute)
    old, new = read_model(old_model, device), read_model(new_model, device)
    if old.num_parameters != new.num_parameters:  # as when a recipe has just added a layer
        counts = old.num_parameters, new.num_parameters
        log.warning("No progress to show: the models have %d and %d parameters", *counts)
        return
    with located(new_model):
        check_compatible(old, new)
    if examples_rspecifier:
        minibatches = load_minibatches(examples_rspecifier, old)
        report_objective_change(old, new, minibatches, num_segments, options, device)
    report_differences(old, new)
