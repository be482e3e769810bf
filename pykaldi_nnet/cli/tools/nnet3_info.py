from pykaldi_nnet.cli.model_info import Json, print_info
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.nnet3.info import nnet_info
from pykaldi_nnet.nnet3.network import Nnet


@tool
def nnet3_info(model_in: str, *, json: Json = False) -> None:
    """Describe a network: in full, in Kaldi's layout, for a pipe or file; briefly on a terminal."""
    print_info(Nnet.read(model_in), nnet_info, json)
