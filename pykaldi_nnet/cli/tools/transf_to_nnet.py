from pykaldi_nnet.cli.common import Binary
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import located
from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.files import label, read_object
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet1.components.affine import LinearTransform
from pykaldi_nnet.nnet1.network import Nnet


@tool
def transf_to_nnet(matrix_in: str, model_out: str, *, binary: Binary = False) -> None:
    """Turn a matrix, with a row for each output, into a network of one <LinearTransform>."""
    matrix = read_object(matrix_in, MATRIX)
    with located(label(matrix_in)):
        layer = LinearTransform(output_dim=len(matrix), input_dim=matrix.shape[1], linearity=matrix)
    Nnet([layer]).write(model_out, binary=binary)
    log.info("Written transform in 'nnet1' model: %s", model_out)
