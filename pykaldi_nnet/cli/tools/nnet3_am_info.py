import sys

from pykaldi_nnet.cli.terminal import print_table
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.nnet3.info import NODE_COLUMNS, am_headline, am_info, headline, node_rows
from pykaldi_nnet.nnet3.model_files import read_am


@tool
def nnet3_am_info(model_in: str) -> None:
    """Describe an acoustic model: its sizes and priors, then its network as nnet3-info does."""
    model = read_am(model_in)
    if sys.stdout.isatty():
        title = ", ".join(am_headline(model) + headline(model.nnet))
        print_table(title, NODE_COLUMNS, node_rows(model.nnet))
    else:
        sys.stdout.write(am_info(model))
