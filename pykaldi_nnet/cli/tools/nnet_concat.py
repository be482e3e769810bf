from pykaldi_nnet.cli.common import Binary
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import located
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet1.network import Nnet


@tool
def nnet_concat(
    first_model: str, next_models: list[str], model_out: str, *, binary: Binary = True
) -> None:
    """Join networks end to end, in the order given."""
    nnet = Nnet.read(first_model)
    for name in next_models:
        following = Nnet.read(name)
        with located(f"appending {name}"):
            nnet = Nnet([*nnet, *following])
    nnet.write(model_out, binary=binary)
    log.info("Written model to %s", model_out)
