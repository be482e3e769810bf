import sys

from pykaldi_nnet.cli.terminal import print_table
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.nnet3.info import NODE_COLUMNS, headline, nnet_info, node_rows
from pykaldi_nnet.nnet3.network import Nnet


@tool
def nnet3_info(model_in: str) -> None:
    """Describe a network: in full, in Kaldi's layout, for a pipe or file; briefly on a terminal."""
    nnet = Nnet.read(model_in)
    if sys.stdout.isatty():
        print_table(", ".join(headline(nnet)), NODE_COLUMNS, node_rows(nnet))
    else:
        sys.stdout.write(nnet_info(nnet))
