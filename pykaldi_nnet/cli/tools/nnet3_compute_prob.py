from typing import Annotated

from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import NothingDoneError
from pykaldi_nnet.nnet3.collapse import collapse
from pykaldi_nnet.nnet3.model_files import read_model
from pykaldi_nnet.nnet3.operations import set_batchnorm_test_mode, set_dropout_test_mode
from pykaldi_nnet.nnet3.training.diagnostics import DiagnosticOptions, Evaluator
from pykaldi_nnet.nnet3.training.minibatches import read_minibatches


@tool
def nnet3_compute_prob(
    raw_model_in: str,
    examples_rspecifier: str,
    *,
    options: DiagnosticOptions,
    batchnorm_test_mode: Annotated[
        bool, "Use the stored batch-norm statistics, not each minibatch's"
    ] = True,
    dropout_test_mode: Annotated[bool, "Use no random masks"] = True,
    collapse_model: Annotated[bool, "Merge neighbouring linear components first"] = True,
) -> None:
    """Log a network's average objective and accuracy on some examples."""
    nnet = read_model(raw_model_in)
    if batchnorm_test_mode:
        set_batchnorm_test_mode(nnet, True)
    if dropout_test_mode:
        set_dropout_test_mode(nnet, True)
    evaluator = Evaluator(nnet := collapse(nnet) if collapse_model else nnet, options=options)
    diagnosis = evaluator.measure(read_minibatches(examples_rspecifier, nnet))
    if diagnosis.overall.weight <= 0:
        raise NothingDoneError(f"{examples_rspecifier} holds no examples with any weight")
    evaluator.report(diagnosis)
