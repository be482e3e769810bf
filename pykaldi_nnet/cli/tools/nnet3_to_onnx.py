from typing import Annotated

from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.errors import located
from pykaldi_nnet.export.onnx.model import require_onnx, write_onnx
from pykaldi_nnet.export.onnx.nnet3 import ExportOptions, export_nnet3
from pykaldi_nnet.io.files import label
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.model_files import read_am, read_nnet


@tool
def nnet3_to_onnx(
    model_in: str,
    onnx_out: str,
    *,
    options: ExportOptions,
    use_priors: Annotated[
        bool, "Subtract the logarithms of the model's priors; needs an acoustic model"
    ] = False,
) -> None:
    """Write an ONNX graph that computes what nnet3-compute does on an utterance as one chunk.

    An x-vector network gives the vector of nnet3-xvector-compute.
    """
    require_onnx()
    model = read_am(model_in) if use_priors else None
    nnet, priors = (model.nnet, model.priors) if model else (read_nnet(model_in), None)
    if priors is not None and not len(priors):
        log.warning("--use-priors changes nothing: the model has no priors")
    with located(label(model_in)):
        graph = export_nnet3(nnet, options, priors)
    write_onnx(graph, onnx_out)
