"""The options that turn an nnet1 network's output into log-likelihoods."""

from dataclasses import dataclass
from typing import Annotated

from pykaldi_nnet.errors import located, require
from pykaldi_nnet.io.arrays import DOUBLE_VECTOR
from pykaldi_nnet.io.files import read_object
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.nnet1.inference import log_priors
from pykaldi_nnet.nnet1.network import Nnet


@dataclass(frozen=True)
class OutputOptions:
    no_softmax: Annotated[bool, "Leave out a final <Softmax> or <BlockSoftmax>"] = False
    apply_log: Annotated[bool, "Write the logarithm of the output"] = False
    class_frame_counts: Annotated[
        str, "Vector of class counts; their log-priors are subtracted"
    ] = ""
    prior_scale: Annotated[float, "Factor on the log-priors"] = 1.0
    prior_floor: Annotated[float, "Classes with a smaller share of the counts are disabled"] = 1e-10

    def __post_init__(self) -> None:
        both = self.apply_log and self.no_softmax
        require(not both, "--apply-log and --no-softmax exclude each other")

    def trim(self, nnet: Nnet, filename: str) -> None:
        """Remove the final softmax, in place, if that is asked for."""
        if not self.no_softmax:
            return
        if (last := nnet.components[-1].marker) in ("<Softmax>", "<BlockSoftmax>"):
            log.info("Removing %s from the nnet %s", nnet.components.pop().marker, filename)
        else:
            log.warning("--no-softmax removes nothing: the last component is %s", last)

    def offsets(self, outputs: int) -> Array | None:
        """What is added to each row."""
        if not self.class_frame_counts:
            return None
        counts = read_object(self.class_frame_counts, DOUBLE_VECTOR)
        with located(self.class_frame_counts):
            require(len(counts) == outputs, f"{len(counts)} counts for {outputs} network outputs")
            return -self.prior_scale * log_priors(counts, self.prior_floor)
