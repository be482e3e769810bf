"""nnet-to-onnx, against our forward pass and Kaldi's."""

from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.export.onnx.nnet1 import CONVERTERS, export_nnet1
from pykaldi_nnet.matrix.device import seeded
from pykaldi_nnet.nnet1.network import REGISTRY, Nnet
from tests.nnet1.test_components import CASES
from tests.support.data import randn, relative_error, save_table
from tests.support.exported import assert_gives, looped_weights, runner
from tests.support.nnet1 import affine, head, line, write_proto


def made(filename, *lines):
    write_proto("proto", *lines)
    nnet = Nnet.from_prototype("proto", seeded(0))
    nnet.set_params(0.5 * randn(1, nnet.num_params))
    nnet.write(filename)
    return nnet


def test_every_type_is_exported():
    assert CONVERTERS.keys() == {kind.marker for kind in REGISTRY.values()}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_components(case):
    nnet = case.network()
    run = runner(export_nnet1(nnet))
    for batch, frames in (1, 1), (3, 7):
        x = randn(frames, batch, frames, 6)
        wanted = np.stack([nnet.forward(each.astype(float)) for each in x])
        assert relative_error(run(x), wanted) < 1e-5


def test_a_row_of_zeros_keeps_its_length():
    run = runner(export_nnet1(made("nnet", line("LengthNormComponent", 2, 2))))
    assert run(np.float32([[[0, 0], [0, -2]]])).tolist() == [[[0, 0], [0, -1]]]


def test_only_recurrent_products_are_in_the_loops():
    nnet = made("nnet", line("LstmProjected", 7, 2, "<CellDim> 3"), *head(2))
    assert looped_weights(export_nnet1(nnet)) == [(2, 12), (3, 2)]


def test_options_match_kaldi(kaldi, ours):
    made("splice", line("Splice", 2, 6, "<ReadVector> [ -2 0 3 ]"), line("AddShift", 6, 6))
    made(
        "nnet",
        line("LstmProjected", 6, 4, "<CellDim> 3 <CellClip> 0.4"),
        line("BlstmProjected", 4, 4, "<CellDim> 3"),
        line("RecurrentComponent", 4, 3),
        *head(3),
    )
    save_table("ark:feats", {f"u{n}": randn(n, n, 2) for n in (9, 1, 4)})
    Path("counts").write_text("[ 4 1 9 30 2 ]\n")
    for flags in (
        "",
        "--apply-log --class-frame-counts=counts --prior-scale=0.5",
        "--no-softmax --class-frame-counts=counts",
        "--no-softmax --class-frame-counts=counts --prior-floor=0.03",
    ):
        kaldi(f"nnet-forward --feature-transform=splice {flags} nnet ark:feats ark:wanted")
        ours(f"nnet-to-onnx --feature-transform=splice {flags} nnet - > net.onnx")
        assert_gives("net.onnx", "ark:wanted", 1e-5)


def test_refusals(ours):
    made("nnet", affine(3, 4))
    Path("counts").write_text("[ 1 2 ]\n")
    for flags, cause in [
        ("--feature-transform=nnet", "gives 4 dimensions, but the network takes 3"),
        ("--class-frame-counts=counts", "2 counts for 4 network outputs"),
        ("--apply-log --no-softmax", "exclude each other"),
    ]:
        ours.refuses(f"nnet-to-onnx {flags} nnet net.onnx", cause)
    assert not Path("net.onnx").exists()


def test_an_unknown_type_is_refused_by_name(monkeypatch):
    monkeypatch.delitem(CONVERTERS, "<Softmax>")
    with pytest.raises(NnetError, match="component 2: a <Softmax> cannot be exported"):
        export_nnet1(made("nnet", *head(3)))


@pytest.mark.parametrize("name", ["nnet-to-onnx", "nnet3-to-onnx"])
def test_without_the_onnx_package(ours, name):
    Path("sitecustomize.py").write_text("import sys; sys.modules['onnx'] = None")
    assert "<onnx-out>" in ours(f"{name} --help", PYTHONPATH=".").err
    ours.refuses(f"PYTHONPATH=. {name} nnet net.onnx", "pip install onnx")
