from dataclasses import replace
from typing import Annotated

from pykaldi_nnet.cli.common import Binary
from pykaldi_nnet.cli.nnet3_models import CopyOptions, with_config
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.edits import untie_repeats
from pykaldi_nnet.nnet3.model_files import read_am, write_am
from pykaldi_nnet.nnet3.network import Nnet


@tool
def nnet3_am_copy(
    model_in: str,
    model_out: str,
    *,
    binary: Binary = True,
    raw: Annotated[bool, "Write only the network, without transitions and priors"] = False,
    set_raw_nnet: Annotated[str, "Network that replaces the model's, before other changes"] = "",
    convert_repeated_to_block: Annotated[
        bool, "Turn each RepeatedAffineComponent into a BlockAffineComponent"
    ] = False,
    changes: CopyOptions,
) -> None:
    """Copy an acoustic model, to change its form, or to extract, replace or edit its network."""
    model = read_am(model_in)
    nnet = Nnet.read(set_raw_nnet) if set_raw_nnet else model.nnet
    if changes.nnet_config:
        nnet = with_config(nnet, changes.nnet_config)
    if convert_repeated_to_block:
        untie_repeats(nnet)
    nnet = replace(changes, nnet_config="").apply(nnet, scale_first=False)
    if raw:
        nnet.write(model_out, binary=binary)
    else:
        model.set_nnet(nnet)
        write_am(model, model_out, binary=binary)
    log.info("Copied the model from %s to %s", model_in, model_out)
