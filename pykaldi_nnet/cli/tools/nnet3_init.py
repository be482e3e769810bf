from typing import Annotated

from pykaldi_nnet.cli.common import Binary
from pykaldi_nnet.cli.nnet3_models import with_config
from pykaldi_nnet.cli.tool import UsageError, tool
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.network import Nnet


@tool
def nnet3_init(
    inputs: list[str],
    model_out: str,
    *,
    binary: Binary = True,
    srand: Annotated[int, "Seed for the random initial parameters"] = 0,
) -> None:
    """Make a raw network from a config file, or apply one to an existing network.

    The inputs are <config>, or <model-in> <config>.
    """
    *existing, config = inputs
    if len(existing) > 1:
        raise UsageError(f"wrong number of arguments ({len(inputs) + 1})")
    nnet = Nnet.read(existing[0]) if existing else Nnet()
    with_config(nnet, config, srand).write(model_out, binary=binary)
    log.info("Wrote the initialised network to %s", model_out)
