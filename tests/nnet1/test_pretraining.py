"""rbm-train-cd1-frmshuff and rbm-convert-to-nnet."""

import re
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.nnet1.components.generative import Rbm
from pykaldi_nnet.nnet1.network import Nnet
from tests.support.data import assert_same_text, randn, relative_error, save_table
from tests.support.nnet1 import line, reported_loss, write_corpus, write_proto

TRAIN = "rbm-train-cd1-frmshuff --use-gpu=no"
FILES = "init.rbm ark:feats.ark"


def write_rbm(visible, hidden, weights, hidden_bias=0.0):
    outputs, inputs = weights.shape
    rbm = Rbm(
        input_dim=inputs, output_dim=outputs, visible_type=visible, hidden_type=hidden,
        weights=weights.astype("f"), visible_bias=0.1 * randn(1, inputs),
        hidden_bias=np.full(outputs, hidden_bias, "f"),
    )  # fmt: skip
    Nnet([rbm]).write("init.rbm")


def change_errors(got, wanted):
    models = (Rbm.read(name).arrays for name in ("init.rbm", got, wanted))
    return [relative_error(b - a, c - a) for a, b, c in zip(*models, strict=True)]


def leave_nothing_to_chance(visible, size, hidden_units=3):
    """Hidden units that are all but certain, and options that make each pass one minibatch."""
    signs = np.sign(randn(2, 40, 4))
    save_table("ark:feats.ark", {"a": size * signs[:25], "b": size * signs[25:]})
    write_rbm(visible, "bern", 40 / size * np.sign(randn(3, hidden_units, 4)), hidden_bias=40)
    return "--minibatch-size=40 --randomizer-size=39 --num-iters=6 --verbose=1"


@pytest.mark.parametrize(
    ("visible", "size", "options"),
    [
        ("bern", 20, "--learn-rate=0.005"),
        ("bern", 20, "--learn-rate=0.005 --with-bug=false --momentum=0.2 --momentum-max=0.8 "
         "--momentum-steps=2 --momentum-step-period=60 --l2-penalty=0.5"),
        ("gauss", 10, "--learn-rate=0.002 --momentum-step-period=80 --loss-report-frames=50"),
    ],
    ids=["bernoulli", "schedule", "gaussian"],
)  # fmt: skip
def test_certain_units_train_as_in_kaldi(ours, kaldi, visible, size, options):
    command = f"{TRAIN} --binary {leave_nothing_to_chance(visible, size)} {options} {FILES}"
    logs = ours(f"{command} ours.rbm").err, kaldi(f"{command} kaldi.rbm").err
    assert max(change_errors("ours.rbm", "kaldi.rbm")[:2]) < 1e-3
    assert change_errors("ours.rbm", "kaldi.rbm")[2] < 1e-2  # tiny steps, added to a bias of 40
    parsed = r"Setting momentum.*|Done .* files\.|AvgLoss.*|progress.*"
    assert_same_text(*("\n".join(re.findall(parsed, log)) for log in logs))


def test_a_reconstruction_that_explodes_shrinks_the_weights_as_in_kaldi(ours, kaldi):
    command = f"{TRAIN} {leave_nothing_to_chance('gauss', 2)} --num-iters=1 {FILES}"
    assert "scaling the weights" in ours(f"{command} ours.rbm").err
    kaldi(f"{command} kaldi.rbm")
    assert max(change_errors("ours.rbm", "kaldi.rbm")) < 1e-4


@pytest.mark.parametrize("units", ["bern bern", "gauss bern", "bern gauss", "gauss gauss"])
def test_sampled_units_train_as_in_kaldi_on_average(ours, kaldi, units):
    frames = np.tile(np.float32([[0.9, 0.1, 0.8, 0], [1, 0.7, 0.2, 0.1]]), (2500, 1))
    save_table("ark:feats.ark", {f"utt{n}": frames for n in range(8)})
    write_rbm(*units.split(), 0.4 * randn(4, 3, 4))
    command = f"{TRAIN} --minibatch-size=2000 --learn-rate=0.1 {FILES}"
    mine, theirs = ours(f"{command} ours.rbm").err, kaldi(f"{command} kaldi.rbm").err
    assert max(change_errors("ours.rbm", "kaldi.rbm")) < 0.08
    assert reported_loss(mine)[0] == pytest.approx(reported_loss(theirs)[0], rel=0.03)


def test_the_seed_decides_the_machine(ours):
    write_corpus()
    write_proto("proto", line("Splice", 6, 12, "<BuildVector> 0:1"))
    write_rbm("gauss", "bern", 0.1 * randn(0, 5, 12))
    options = "--learn-rate=0.01 --minibatch-size=20 --max-frames=40"
    command = f"{TRAIN} {options} --feature-transform='nnet-initialize proto - |'"
    for name, more in [("a", ""), ("b", ""), ("c", "--randomizer-seed=1")]:
        assert "9 files, skipped 2" in ours(f"{command} {more} {FILES} {name}").err
    assert Path("a").read_bytes() == Path("b").read_bytes() != Path("c").read_bytes()


def test_a_large_machine_trains_alike_on_one_core_on_two_and_on_the_gpu(ours_on_gpu):
    options = leave_nothing_to_chance("bern", 20, hidden_units=2**17 + 1)
    command = f"{TRAIN} {options} --num-iters=2 --learn-rate=0.005 --binary"
    for cores in "12":
        ours_on_gpu(f"{command} {FILES} cpu{cores}", OMP_NUM_THREADS=cores)
    assert Path("cpu1").read_bytes() == Path("cpu2").read_bytes()
    assert "Running on GPU" in ours_on_gpu(f"{command} --use-gpu=yes {FILES} gpu").err
    assert max(change_errors("gpu", "cpu1")) < 1e-3


@pytest.mark.parametrize(
    ("arguments", "mentions"),
    [
        (f"--minibatch-size=999 {FILES}", ["282 frames", "--minibatch-size"]),
        (f"--max-frames=1 {FILES}", ["no usable utterances"]),
        ("--num-iters=2 init.rbm ark:- < feats.ark", ["read again"]),
        (f"--learn-rate=1e30 --minibatch-size=9 {FILES}", ["diverged", "--learn-rate"]),
        ("init.rbm ark:<(echo 'bad [ 1 2 ]')", ["utterance bad", "2-dimensional", "takes 6"]),
        ("init.rbm ark:<(echo 'bad [ 1 2 3 4 5 nan ]')", ["utterance bad", "NaN"]),
        ("<(echo '<Tanh> 6 6') ark:feats.ark", ["single <Rbm>", "<Tanh>"]),
    ],
)
def test_refusals_leave_the_old_model(ours, arguments, mentions):
    write_corpus()
    write_rbm("gauss", "bern", 0.1 * randn(0, 5, 6))
    Path("out").write_text("old")
    ours.refuses(f"{TRAIN} {arguments} out", *mentions)
    assert Path("out").read_text() == "old"


@pytest.mark.parametrize("hidden", ["bern", "gauss"])
def test_conversion_gives_kaldis_layers(ours, kaldi, hidden):
    write_rbm("gauss", hidden, randn(0, 3, 4), hidden_bias=0.5)
    kaldi("rbm-convert-to-nnet init.rbm bare; nnet-copy bare kaldi.nnet")
    ours("rbm-convert-to-nnet init.rbm ours.nnet; cmp ours.nnet kaldi.nnet")
    ours("nnet-copy bare - | cmp - kaldi.nnet")
