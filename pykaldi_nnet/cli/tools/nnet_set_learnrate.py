import math
from typing import Annotated

from pykaldi_nnet.cli.common import Binary
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import located, require
from pykaldi_nnet.io.stream import parse_int, single
from pykaldi_nnet.nnet1.network import Nnet


@tool
def nnet_set_learnrate(
    model_in: str,
    model_out: str,
    *,
    binary: Binary = True,
    components: Annotated[str, "Components to change, from 1, as in 1:3:5; by default all"] = "",
    coef: Annotated[float, "Factor on both --weight-coef and --bias-coef"] = 1.0,
    weight_coef: Annotated[float, "New <LearnRateCoef>"] = 1.0,
    bias_coef: Annotated[float, "New <BiasLearnRateCoef>"] = 1.0,
) -> None:
    """Set the learn-rate coefficients of a network's components; 0 freezes them."""
    nnet = Nnet.read(model_in)
    weights, bias = (single(coef) * single(value) for value in (weight_coef, bias_coef))
    require(
        math.isfinite(single(weights) + single(bias)),
        f"the coefficients come to {weights:g} and {bias:g}; they must be finite",
    )
    numbers = range(1, len(nnet) + 1)
    with located(f"--components={components}"):
        for number in map(parse_int, components.split(":")) if components else numbers:
            require(number in numbers, f"the components count from 1 to {len(nnet)}")
            nnet.components[number - 1].set_learn_rate_coefs(weights, bias)
    nnet.write(model_out, binary=binary)
