"""What the tools that make, copy and describe nnet3 models share."""

from dataclasses import dataclass
from typing import Annotated

from pykaldi_nnet.errors import located
from pykaldi_nnet.io.files import label
from pykaldi_nnet.matrix.device import seeded
from pykaldi_nnet.nnet3.building import configured, numbered
from pykaldi_nnet.nnet3.collapse import prepare_for_test
from pykaldi_nnet.nnet3.config import config_lines
from pykaldi_nnet.nnet3.edits import edited
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.operations import scale, set_learning_rate


def with_config(nnet: Nnet, filename: str, seed: int = 0) -> Nnet:
    lines = list(config_lines(filename))
    with located(label(filename)):
        return configured(nnet, lines, seeded(seed))


@dataclass(frozen=True)
class CopyOptions:
    nnet_config: Annotated[str, "Config file that adds or replaces components and nodes"] = ""
    learning_rate: Annotated[
        float, "New learning rate, times each component's factor; negative to keep them"
    ] = -1.0
    edits_config: Annotated[str, "File of edit directives, one a line"] = ""
    edits: Annotated[str, "Edit directives separated by semicolons, such as remove-orphans"] = ""
    scale: Annotated[float, "Multiply the parameters and statistics by this"] = 1.0
    prepare_for_test: Annotated[
        bool, "Set test mode in batch-norm and dropout, and merge neighbouring linear layers"
    ] = False

    def apply(self, nnet: Nnet, *, scale_first: bool) -> Nnet:
        """Kaldi scales a raw network before the edits, and an acoustic model after them."""
        if self.nnet_config:
            nnet = with_config(nnet, self.nnet_config)
        if self.learning_rate >= 0:
            set_learning_rate(nnet, self.learning_rate)
        scale(nnet, self.scale if scale_first else 1)
        if self.edits_config:
            lines = list(config_lines(self.edits_config))
            with located(label(self.edits_config)):
                nnet = edited(nnet, lines)
        with located("--edits"):
            nnet = edited(nnet, numbered(self.edits.replace(";", "\n")))
        scale(nnet, 1 if scale_first else self.scale)
        return prepare_for_test(nnet) if self.prepare_for_test else nnet
