from typing import Annotated

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.cli.common import Binary
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import located, require
from pykaldi_nnet.io.stream import parse_int
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet1.components.activations import Dropout
from pykaldi_nnet.nnet1.network import Nnet


def _branch(nnet: Nnet, address: str) -> Nnet:
    *place, branch = map(parse_int, address.split(":", 1))
    parallel = [n for n, c in enumerate(nnet, 1) if c.marker == "<ParallelComponent>"]
    require(parallel, "the network has no <ParallelComponent>")
    number = place[0] if place else parallel[0]
    require(number in parallel, f"component {number} is not a <ParallelComponent>")
    networks = nnet.components[number - 1].networks()
    require(1 <= branch <= len(networks), f"its networks count from 1 to {len(networks)}")
    return networks[branch - 1]


@tool
def nnet_copy(
    model_in: str,
    model_out: str,
    *,
    binary: Binary = True,
    remove_first_components: Annotated[int, "Components to drop from the start", AtLeast(0)] = 0,
    remove_last_components: Annotated[int, "Components to drop from the end", AtLeast(0)] = 0,
    remove_first_layers: Annotated[int, "Old name of --remove-first-components", AtLeast(0)] = 0,
    remove_last_layers: Annotated[int, "Old name of --remove-last-components", AtLeast(0)] = 0,
    dropout_rate: Annotated[float, "New rate of every <Dropout>; -1 keeps each as it is"] = -1.0,
    from_parallel_component: Annotated[
        str, "Copy only network N of the first <ParallelComponent>, or of component C as C:N"
    ] = "",
) -> None:
    """Copy a network, to change its form, shorten it or set its dropout rate."""
    nnet = Nnet.read(model_in)
    if from_parallel_component:
        with located(f"--from-parallel-component={from_parallel_component}"):
            nnet = _branch(nnet, from_parallel_component)
    first = remove_first_components or remove_first_layers
    last = remove_last_components or remove_last_layers
    require(first + last <= len(nnet), f"cannot remove {first + last} of {len(nnet)} components")
    nnet = Nnet(nnet.components[first : len(nnet) - last])
    for component in nnet.walk():
        if isinstance(component, Dropout) and dropout_rate != -1:
            log.info("Setting dropout-rate from %g to %g", component.rate, dropout_rate)
            component.rate = dropout_rate
            component.check()
    nnet.write(model_out, binary=binary)
    log.info("Written 'nnet1' to %s", model_out)
