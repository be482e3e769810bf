from typing import Annotated

from pykaldi_nnet.cli.common import Binary
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import seeded
from pykaldi_nnet.nnet1.network import Nnet


@tool
def nnet_initialize(
    prototype_in: str,
    model_out: str,
    *,
    binary: Binary = True,
    seed: Annotated[int, "Seed of the random weights"] = 777,
) -> None:
    """Make a network with random weights from a prototype, which has a component on each line."""
    Nnet.from_prototype(prototype_in, seeded(seed)).write(model_out, binary=binary)
    log.info("Written initialized model to %s", model_out)
