"""The choice that the info tools share. Scripts, which want Kaldi's text, load nothing more."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

if TYPE_CHECKING:
    from pykaldi_nnet.nnet1.network import Nnet as Nnet1
    from pykaldi_nnet.nnet3.model_files import AcousticModel
    from pykaldi_nnet.nnet3.network import Nnet as Nnet3

Json = Annotated[bool, "Print a summary as JSON"]
Model = TypeVar("Model", "Nnet1", "Nnet3", "AcousticModel")


def print_info(model: Model, kaldi_text: Callable[[Model], str], as_json: bool) -> None:
    if as_json or sys.stdout.isatty():
        from pykaldi_nnet.cli.model_tables import print_summary
        from pykaldi_nnet.export.summary import summarize

        print_summary(summarize(model), as_json)
    else:
        sys.stdout.write(kaldi_text(model))
