from typing import Annotated

from pykaldi_nnet.cli.nnet3_examples import Seed, write_examples
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.matrix.device import seeded
from pykaldi_nnet.nnet3.egs.changing import ChangeOptions, changed_examples
from pykaldi_nnet.nnet3.egs.records import read_records


@tool
def nnet3_copy_egs(
    egs_rspecifier: str,
    egs_wspecifiers: list[str],
    *,
    random: Annotated[bool, "Choose each example's output table at random, not in turn"] = False,
    srand: Seed = 0,
    changes: ChangeOptions,
) -> None:
    """Copy examples to one or more tables, optionally selecting, trimming or relabelling them."""
    change_rng, deal_rng = seeded(srand).spawn(2)
    examples = changed_examples(read_records(egs_rspecifier), changes, change_rng)
    write_examples(examples, *egs_wspecifiers, rng=deal_rng if random else None)
