import sys

from pykaldi_nnet.cli.terminal import print_table
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet1.network import Nnet


@tool
def nnet_info(model_in: str) -> None:
    """Describe a network: in Kaldi's layout for a pipe or file, as a table on a terminal."""
    nnet = Nnet.read(model_in)
    if sys.stdout.isatty():
        rows = [
            (number, c.marker, c.input_dim, c.output_dim, " ".join(c.info().split()))
            for number, c in enumerate(nnet, 1)
        ]
        title = f"{len(nnet)} components, {nnet.num_params:,} parameters"
        print_table(title, ["#", "Component", "In", "Out", "Details"], rows)
    else:
        sys.stdout.write(nnet.info())
    log.info("Printed info about %s", model_in)
