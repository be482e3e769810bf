"""Making and writing a model, with the optional `onnx` package."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from pykaldi_nnet.errors import require
from pykaldi_nnet.export.onnx.values import Value
from pykaldi_nnet.io.files import Filename, open_output

if TYPE_CHECKING:
    from onnx import ModelProto


def require_onnx() -> None:
    require(
        find_spec("onnx"),
        "exporting needs the onnx package: pip install onnx",
    )


def as_model(name: str, inputs: Sequence[Value], output: Value, frames: int | str) -> "ModelProto":
    """`frames` is the length of the output, or a name for it."""
    require_onnx()
    from pykaldi_nnet.export.onnx.protobuf import make_model

    return make_model(name, inputs, output, frames)


def write_onnx(model: "ModelProto", filename: Filename) -> None:
    with open_output(filename) as stream:
        stream.write(model.SerializeToString())
