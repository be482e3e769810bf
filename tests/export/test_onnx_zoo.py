"""Each architecture of Kaldi's recipes, in onnxruntime, beside a live Kaldi."""

import pytest

from pykaldi_nnet.io.arrays import VECTOR
from tests.nnet3.test_forward_zoo import LENGTHS, ONLINE, prepare, zoo_rows
from tests.support.data import randn, save_table
from tests.support.exported import assert_gives


@pytest.mark.parametrize("name", zoo_rows())
def test_outputs_match_kaldi(live_kaldi, ours, name):
    recipe = prepare(live_kaldi, name)
    if "xvector" in name:
        live_kaldi("echo output-node name=output input=tdnn6.affine > extract.config")
        words = "--min-chunk-size=25 'nnet3-copy --nnet-config=extract.config net.raw - |'"
        live_kaldi(f"nnet3-xvector-compute {words} ark:feats ark:wanted")
        ours(f"nnet3-to-onnx {words} net.onnx")
        assert_gives("net.onnx", "ark:wanted", 1e-3, vectors=True)
        return
    if ivectors := "--ivectors=ark:ivectors" * (ONLINE in recipe):
        dim = int(zoo_rows()[name][3])
        save_table("ark:ivectors", {f"u{n}": randn(n, dim) for n in LENGTHS}, VECTOR)
    for flags in {"", recipe.replace(ONLINE, "").strip()}:
        command = f"nnet3-compute --frames-per-chunk=200 {ivectors} {flags} net.raw"
        live_kaldi(f"{command} ark:feats ark:wanted")
        ours(f"nnet3-to-onnx {flags} net.raw net.onnx")
        assert_gives("net.onnx", "ark:wanted", 1e-4, ivectors=bool(ivectors))
