from typing import Annotated

from pykaldi_nnet.cli.common import Binary
from pykaldi_nnet.cli.nnet3_models import CopyOptions
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.operations import set_batchnorm_test_mode


@tool
def nnet3_copy(
    model_in: str,
    model_out: str,
    *,
    binary: Binary = True,
    changes: CopyOptions,
    batchnorm_test_mode: Annotated[
        bool, "The test mode to give batch-norm components; --prepare-for-test turns it on"
    ] = False,
) -> None:
    """Copy a network as a raw one, to change its form or learning rates, or to edit it."""
    nnet = changes.apply(Nnet.read(model_in), scale_first=True)
    set_batchnorm_test_mode(nnet, batchnorm_test_mode or changes.prepare_for_test)
    nnet.write(model_out, binary=binary)
    log.info("Copied the network from %s to %s", model_in, model_out)
