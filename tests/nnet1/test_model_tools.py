"""nnet-initialize, nnet-copy, nnet-concat, cmvn-to-nnet, nnet-forward and ali-to-post."""

import struct
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.io.arrays import DOUBLE_MATRIX
from pykaldi_nnet.io.files import write_object
from pykaldi_nnet.nnet1.network import Nnet
from tests.support.data import assert_same_text, assert_tables_close, load_table, randn, save_table
from tests.support.nnet1 import affine, head, line, write_corpus, write_proto

LAYERS = [affine(6, 8), line("Sigmoid", 8, 8), line("Dropout", 8, 8), *head(8)]


def data(name):
    return Path(name).read_bytes()


@pytest.mark.parametrize(
    "command",
    [
        "nnet-copy --remove-first-components=1 --remove-last-components=2 nnet",
        "nnet-copy --remove-first-layers=2 --remove-last-layers=1 --binary=false nnet",
        "nnet-copy --dropout-rate=0.2 'nnet-copy --binary=false nnet - |'",
        "nnet-copy --remove-last-components=5 - < nnet",
        "nnet-concat 'nnet-copy --remove-last-components=3 nnet - |' "
        "<(nnet-copy --remove-first-components=2 nnet -)",
        "ali-to-post 'ark:echo a 3 1 4 |' ark:- >",
    ],
    ids=["remove", "old-names", "dropout", "empty", "concat", "ali-to-post"],
)
def test_output_is_byte_identical(ours, kaldi, command):
    write_proto("proto", *LAYERS)
    kaldi(f"nnet-initialize proto nnet; {command} kaldi.out")
    ours(f"{command} ours.out")
    assert data("ours.out") == data("kaldi.out")


def test_cmvn_to_nnet(ours, kaldi):
    x = np.column_stack([randn(0, 50, 3) * [1, 5, 0.1] + [2, 0, -1], np.zeros(50), np.ones(50)])
    write_object("stats", DOUBLE_MATRIX, np.array([x.sum(axis=0), (x * x).sum(axis=0)]))
    command = "cmvn-to-nnet --std-dev=2 --var-floor=0.001 --learn-rate-coef=0.5 stats -"
    assert_same_text(ours(command).out, kaldi(command).out, rel=1e-4)


@pytest.mark.parametrize(
    "options",
    ["", "--apply-log", "--no-softmax --class-frame-counts=counts --prior-scale=0.5",
     "--apply-log --class-frame-counts=counts --prior-floor=0.01"],
    ids=["plain", "log", "priors", "floor"],
)  # fmt: skip
def test_forward_matches_kaldi(ours_on_gpu, kaldi, options):
    write_corpus(dim=2, lengths=[1, 30, 2, 17])
    Path("counts").write_text("[ 40 25 0.5 10 300 ]\n")
    write_proto("proto", *LAYERS)
    write_proto("splice", line("Splice", 2, 6, "<ReadVector> [ -1 0 3 ]"))
    command = f"--feature-transform=splice.nnet {options} nnet ark:feats.ark"
    kaldi(
        "nnet-initialize proto nnet; nnet-initialize splice splice.nnet;"
        f"nnet-forward {command} ark:kaldi.ark"
    )
    wanted = load_table("ark:kaldi.ark")
    for choice in ("no", "yes"):
        ours_on_gpu(f"nnet-forward --use-gpu={choice} {command} ark:ours.ark")
        got = load_table("ark:ours.ark")
        assert list(got) == list(wanted)
        for key in wanted:
            np.testing.assert_allclose(got[key], wanted[key], rtol=1e-4, atol=1e-6)


def test_batched_forward_keeps_order_and_values(ours):
    write_proto("proto", line("RecurrentComponent", 6, 6, "<ParamScale> 0.3"), *LAYERS)
    features, _ = write_corpus(lengths=[3, 9000, 5000, *range(100, 1000, 40)])
    save_table("ark:feats.ark", {"empty": np.zeros((0, 0), np.float32)} | features)
    ours("nnet-initialize proto nnet")
    log = ours("nnet-forward nnet ark:feats.ark ark:out.ark", OMP_NUM_THREADS="2").err
    nnet = Nnet.read("nnet")
    save_table("ark:wanted.ark", {key: nnet.forward(x) for key, x in features.items()})
    assert_tables_close("ark:out.ark", "ark:wanted.ark", 1e-5)
    assert "empty, no frames; skipping it" in log


def test_a_prototype_as_people_save_it(ours):
    write_proto("clean", *LAYERS)
    messy = Path("clean").read_text().replace(" ", "\t").replace("\n", " \r\n\r\n").rstrip()
    Path("messy").write_bytes(f"\ufeff{messy.replace('<Sigmoid>', '<sigmoid>')}".encode())
    ours("nnet-initialize clean a; nnet-initialize messy b; nnet-initialize --seed=-1 clean c")
    assert data("a") == data("b") != data("c")


def test_a_text_model_saved_on_windows_and_copied_onto_itself(ours):
    write_proto("proto", *LAYERS)
    ours("nnet-initialize --binary=false proto text; nnet-copy text clean")
    Path("text").write_bytes(b"\xef\xbb\xbf" + data("text").replace(b"\n", b"\r\n"))
    ours("nnet-copy text text")
    assert data("text") == data("clean")


def test_uninitialised_clip_fields_keep_their_bits(ours):
    write_proto("proto", line("RecurrentComponent", 2, 2))
    ours("nnet-initialize proto nnet")
    model, zero = data("nnet"), b"Clip> \4" + bytes(4)
    assert model.count(zero) == 2
    for bits in (0x7F800001, 0x00007FFC):  # a signalling NaN, and a subnormal
        model = model.replace(zero, zero[:-4] + struct.pack("<I", bits), 1)
    Path("nnet").write_bytes(model)
    ours("nnet-copy nnet copy")
    assert data("copy") == model
