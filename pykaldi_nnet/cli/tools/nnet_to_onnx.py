from typing import Annotated

from pykaldi_nnet.cli.nnet1_outputs import OutputOptions
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.export.onnx.model import require_onnx, write_onnx
from pykaldi_nnet.export.onnx.nnet1 import export_nnet1
from pykaldi_nnet.nnet1.network import Nnet


@tool
def nnet_to_onnx(
    model_in: str,
    onnx_out: str,
    *,
    feature_transform: Annotated[str, "Network to put in front, in the same graph"] = "",
    output: OutputOptions,
) -> None:
    """Write an ONNX graph that computes what nnet-forward does."""
    require_onnx()
    nnet = Nnet.read(model_in)
    transform = Nnet.read(feature_transform) if feature_transform else None
    offsets = output.offsets(nnet.output_dim)
    output.trim(nnet, model_in)
    write_onnx(export_nnet1(nnet, transform, apply_log=output.apply_log, offsets=offsets), onnx_out)
