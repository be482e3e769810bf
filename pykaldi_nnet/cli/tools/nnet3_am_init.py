from pykaldi_nnet.cli.common import Binary
from pykaldi_nnet.cli.tool import UsageError, tool
from pykaldi_nnet.io.files import read_object
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.hmm.topology import TOPOLOGY
from pykaldi_nnet.nnet3.hmm.transitions import TRANSITION_MODEL
from pykaldi_nnet.nnet3.hmm.tree import new_transition_model, read_tree
from pykaldi_nnet.nnet3.model_files import AcousticModel, write_am
from pykaldi_nnet.nnet3.network import Nnet


@tool
def nnet3_am_init(hmm: list[str], raw_in: str, model_out: str, *, binary: Binary = True) -> None:
    """Make an acoustic model of a raw network and a transition model. It has no priors yet.

    The HMM is given as <model>, any that begins with a transition model, or as <tree> <topology>.
    """
    match hmm:
        case [model]:
            transitions = read_object(model, TRANSITION_MODEL)
        case [tree, topology]:
            transitions = new_transition_model(read_tree(tree), read_object(topology, TOPOLOGY))
        case _:
            raise UsageError(f"wrong number of arguments ({len(hmm) + 2})")
    nnet = Nnet.read(raw_in)
    if (dim := nnet.output_dim()) not in (None, pdfs := transitions.num_pdfs):
        log.warning("The network has %d outputs, but the transition model has %d pdfs", dim, pdfs)
    write_am(AcousticModel(transitions, nnet), model_out, binary=binary)
    log.info("Wrote the acoustic model to %s", model_out)
