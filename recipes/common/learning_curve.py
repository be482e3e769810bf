from pathlib import Path
from typing import Annotated

from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.export.pictures.curves import learning_curves
from pykaldi_nnet.export.pictures.training_logs import read_history
from pykaldi_nnet.io.files import open_output


@tool
def learning_curve(
    log_dir: str,
    svg_out: str,
    *,
    output: Annotated[str, "The output node whose objective is drawn (nnet3)"] = "output",
) -> None:
    """Draw the loss and frame accuracy of an nnet1 or nnet3 training run, from its logs."""
    drawing = learning_curves(read_history(Path(log_dir), output), title=log_dir)
    with open_output(svg_out) as stream:
        stream.write(drawing)


if __name__ == "__main__":
    learning_curve.main()
