from pykaldi_nnet.cli.model_info import Json, print_info
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet1.network import Nnet


@tool
def nnet_info(model_in: str, *, json: Json = False) -> None:
    """Describe a network: in Kaldi's layout for a pipe or file, as a table on a terminal."""
    print_info(Nnet.read(model_in), Nnet.info, json)
    log.info("Printed info about %s", model_in)
