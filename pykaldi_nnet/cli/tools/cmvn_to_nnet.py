from typing import Annotated

import numpy as np

from pykaldi_nnet.cli.common import Binary
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import DOUBLE_MATRIX
from pykaldi_nnet.io.files import read_object
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet1.components.affine import AddShift, Rescale
from pykaldi_nnet.nnet1.network import Nnet


@tool
def cmvn_to_nnet(
    stats_in: str,
    model_out: str,
    *,
    binary: Binary = False,
    std_dev: Annotated[float, "Standard deviation of the normalised features"] = 1.0,
    var_floor: Annotated[float, "Least variance that a dimension is taken to have"] = 1e-10,
    learn_rate_coef: Annotated[float, "Learn-rate coefficient of both components"] = 0.0,
) -> None:
    """Turn global CMVN statistics into a network of <AddShift> and <Rescale>."""
    stats = read_object(stats_in, DOUBLE_MATRIX)
    require(
        len(stats) == 2 and stats.shape[1] > 1 and np.isfinite(stats).all() and stats[0, -1] > 0,
        f"{stats_in}: CMVN statistics are two finite rows (sums, then squares) with a positive "
        f"count ending the first; this matrix is {len(stats)} x {stats.shape[1]}",
    )
    mean, square = stats[:, :-1] / stats[0, -1]
    variance, dim = square - mean * mean, len(mean)
    if (flat := np.flatnonzero(variance <= var_floor)).size:
        log.warning("Flooring the variance to %g in dimensions %s", var_floor, flat.tolist())
    scale = std_dev / np.sqrt(np.maximum(variance, var_floor))
    nnet = Nnet(
        kind(input_dim=dim, output_dim=dim, learn_rate_coef=learn_rate_coef, weights=w.astype("f"))
        for kind, w in [(AddShift, -mean), (Rescale, scale)]
    )
    nnet.write(model_out, binary=binary)
    log.info("Written cmvn in 'nnet1' model to: %s", model_out)
