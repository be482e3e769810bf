"""The compiler: from a network and a request to a plain, unoptimised computation.

Its stages, in order: `computability` (which rows can be had), `graph` (which are needed, and in
which phase), `steps` and `reads` (which rows make a matrix, and where their sources are), `layout`
(the matrices) and `commands`. Each works on all the rows of a node at once.
"""

from collections.abc import Sequence

from pykaldi_nnet.errors import require
from pykaldi_nnet.nnet3.compiler.commands import generate
from pykaldi_nnet.nnet3.compiler.steps import plan_steps
from pykaldi_nnet.nnet3.computation import Computation
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.request import ComputationRequest


def compile_requests(
    nnet: Nnet, requests: Sequence[ComputationRequest], debug_info: bool = True
) -> Computation:
    """Several requests make segments that run in turn, each reusing what earlier ones computed."""
    require(requests, "there is no request to compile")
    if len(requests) > 1:
        require(
            not any(request.need_model_derivative for request in requests),
            "a computation of several segments cannot give model derivatives",
        )
        require(
            len({request.store_component_stats for request in requests}) == 1,
            "the segments of a computation must all store component statistics, or none",
        )
    return generate(nnet, requests, plan_steps(nnet, requests), debug_info)
