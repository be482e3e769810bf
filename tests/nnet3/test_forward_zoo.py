"""Each architecture of Kaldi's recipes, with its recipe's flags, beside a live Kaldi."""

import re

import pytest

from pykaldi_nnet.io.arrays import VECTOR
from tests.support.data import assert_tables_close, randn, save_table
from tests.support.shell import ROOT

ZOO = ROOT.parent / "shared" / "zoo"
ONLINE = "--online-ivectors=ark:ivectors --online-ivector-period=10"
LENGTHS = [1, 2, 7, 50, 51, 173]


def zoo_rows():
    lines = (ZOO / "README.md").read_text().splitlines() if ZOO.exists() else []
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines]
    return {row[0]: row for row in rows if row and (ZOO / f"{row[0]}.config").exists()}


def prepare(kaldi, name):
    """A model whose batch normalisation has seen data, and tables to run it on. Returns flags."""
    _, _, dim, ivector_dim, outputs, context, _, flags = zoo_rows()[name]
    left, right = (int(frames) + 15 for frames in context.split("/"))
    save_table("ark:feats", {f"u{n}": randn(n, n, int(dim)) for n in LENGTHS})
    ivectors = ONLINE if ivector_dim != "-" else ""
    if ivectors:
        save_table(
            "ark:ivectors", {f"u{n}": randn(n, n // 10 + 1, int(ivector_dim)) for n in LENGTHS}
        )
    with open("post", "w") as post:
        post.writelines(f"u{n} {'[ 0 1 ] ' * n}\n" for n in LENGTHS)
    pdfs = re.search(r"output \((\d+)\)", outputs)[1]
    kaldi(
        f"nnet3-init {ZOO / name}.config fresh.raw; "
        f"nnet3-get-egs --num-pdfs={pdfs} --num-frames=8 --left-context={left} "
        f"--right-context={right} {ivectors} ark:feats ark:post ark:egs; "
        "nnet3-merge-egs --minibatch-size=32 ark:egs ark:merged; "
        "nnet3-train --use-gpu=no 'nnet3-copy --learning-rate=0 fresh.raw - |' ark:merged net.raw"
    )
    return "" if flags == "-" else flags.replace("IVEC", ONLINE)


@pytest.mark.parametrize("name", zoo_rows())
def test_outputs_match_kaldi(live_kaldi, ours, name):
    flags = prepare(live_kaldi, name)
    if "xvector" in name:  # its left context of 0 leaves a short chunk nothing to pool
        flags += " --extra-left-context=8"
    for tool in "nnet3-compute", "nnet3-compute-batch --minibatch-size=8":
        live_kaldi(f"{tool} {flags} net.raw ark:feats ark:wanted")
        ours(f"{tool} {flags} net.raw ark:feats ark:got")
        assert_tables_close("ark:got", "ark:wanted", 1e-3 if "xvector" in name else 1e-4)


@pytest.mark.parametrize("name", [name for name in zoo_rows() if "xvector" in name])
def test_xvectors_match_kaldi(live_kaldi, ours, name):
    prepare(live_kaldi, name)
    live_kaldi(
        "echo output-node name=output input=tdnn6.affine | "
        "nnet3-copy --nnet-config=- net.raw extractor.raw"
    )
    command = "nnet3-xvector-compute --min-chunk-size=25 --chunk-size=100 extractor.raw ark:feats"
    live_kaldi(f"{command} ark:wanted")
    ours(f"{command} ark:got")
    assert_tables_close("ark:got", "ark:wanted", 1e-3, VECTOR)
