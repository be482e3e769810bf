from pykaldi_nnet.cli.common import Binary
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet1.components.generative import Rbm
from pykaldi_nnet.nnet1.network import Nnet


@tool
def rbm_convert_to_nnet(rbm_in: str, model_out: str, *, binary: Binary = True) -> None:
    """Turn an <Rbm> into an <AffineTransform>, with a <Sigmoid> for Bernoulli hidden units."""
    Nnet(Rbm.read(rbm_in).as_layers()).write(model_out, binary=binary)
    log.info("Written model to %s", model_out)
