from pykaldi_nnet.cli.nnet3_examples import write_examples
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import require, shown
from pykaldi_nnet.nnet3.config import NAME
from pykaldi_nnet.nnet3.egs.making import whole_examples


@tool
def nnet3_get_egs_simple(named_tables: list[str], egs_wspecifier: str) -> None:
    """Make one example of each key's matrices, such as an image and its label.

    Each table is given as NAME=RSPECIFIER, as in input=scp:images.scp. The first sets the order.
    """
    tables: dict[str, str] = {}
    for argument in named_tables:
        name, equals, rspecifier = argument.partition("=")
        require(
            equals and NAME.fullmatch(name), f"expected NAME=RSPECIFIER, found {shown(argument)}"
        )
        require(name not in tables, f"the name {name} is given twice")
        tables[name] = rspecifier
    write_examples(whole_examples(tables), egs_wspecifier)
