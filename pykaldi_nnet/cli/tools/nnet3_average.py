from typing import Annotated

import numpy as np

from pykaldi_nnet.cli.common import Binary
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import located, require
from pykaldi_nnet.io.stream import parse_float
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.operations import weighted_sum
from pykaldi_nnet.threads import read_ahead


def _shares(text: str, count: int) -> list[float]:
    given = [parse_float(word) for word in text.split(":") if word] or [1 / count] * count
    require(len(given) == count, f"there are {len(given)} weights for {count} models")
    weights = np.array(given, np.float32)
    total = weights.cumsum()[-1]
    require(0 < abs(total) < np.inf, f"the weights add up to {total}")
    if abs(total - 1) > 0.01:
        log.warning("The weights add up to %g; dividing them by that", total)
    shares: list[float] = (weights / total).tolist()
    return shares


@tool
def nnet3_average(
    models_in: list[str],
    model_out: str,
    *,
    binary: Binary = True,
    weights: Annotated[str, "A weight for each model, as in 1:2:1; by default all are equal"] = "",
    num_threads: Annotated[int, "Above 1, models are read in the background"] = -1,
) -> None:
    """Average the parameters and statistics of networks with the same components."""
    with located("--weights"):
        shares = _shares(weights, len(models_in))
    models = ((name, Nnet.read(name)) for name in models_in)
    total = weighted_sum(read_ahead(models) if num_threads > 1 else models, shares)
    total.write(model_out, binary=binary)
    log.info("Wrote the average of %d networks to %s", len(models_in), model_out)
