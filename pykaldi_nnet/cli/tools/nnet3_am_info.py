from pykaldi_nnet.cli.model_info import Json, print_info
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.nnet3.info import am_info
from pykaldi_nnet.nnet3.model_files import read_am


@tool
def nnet3_am_info(model_in: str, *, json: Json = False) -> None:
    """Describe an acoustic model: its sizes and priors, then its network as nnet3-info does."""
    print_info(read_am(model_in), am_info, json)
