"""The benchmark's networks, which are large enough for every compiled route, against Kaldi."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pykaldi_nnet as pk
from benchmarks.inputs import Inputs, example_shapes
from benchmarks.measure import measure
from benchmarks.networks import SIZES
from benchmarks.workloads import ARCHITECTURES, OTHERS, STANDARD
from tests.nnet3.test_training_zoo import RANDOM_PARTS
from tests.support.data import relative_error
from tests.support.shell import KALDI, ROOT

pytestmark = pytest.mark.skipif(not KALDI, reason="needs KALDI_PREFIX")

NAMES = [name for name in (*STANDARD, *OTHERS, *ARCHITECTURES) if not name.endswith("rbm")]
FORWARD = [name for name in NAMES if name.endswith(("forward", "compute"))]
SENSITIVE = "attention-train", "cnn-train", "gru-train"


def make_inputs(folder, nonlinearity):
    """Our tools make them, since Kaldi's shuffling ignores its seed and would vary the test."""
    made = Inputs(folder, replace(SIZES["odd"], frames=3000), ROOT / "bin")
    for network in example_shapes(made.size):
        config = made.path(f"{network}.config")
        text = re.sub(RANDOM_PARTS, r"\1=0", config.read_text())
        config.write_text(text.replace("RectifiedLinear", nonlinearity))
    return made


@pytest.fixture(scope="module")
def smooth_inputs(tmp_path_factory):
    """Rounding can switch a ReLU, which moves a gradient by far more than the rounding."""
    return make_inputs(tmp_path_factory.mktemp("smooth"), "Tanh")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    made = make_inputs(tmp_path_factory.mktemp("large"), "RectifiedLinear")
    xvector = pk.load(made.path("xvector.raw"))  # without statistics, Kaldi would draw them
    variances = (item for item in xvector.weights().items() if item[0].endswith(".variance"))
    xvector.set_weights({name: np.linspace(1, 2, len(old)) for name, old in variances})
    xvector.save(made.path("xvector.raw"))
    return made


def run_both(inputs, command):
    for side, tools in ("ours", ROOT / "bin"), ("kaldi", Path(KALDI, "bin")):
        measure(f"export OMP_NUM_THREADS=2; {command}".replace("SIDE", side), tools, inputs.folder)
    return inputs.folder / "ours", inputs.folder / "kaldi"


@pytest.mark.parametrize("name", FORWARD)
def test_outputs(inputs, name):
    kind = "vector" if name.startswith("xvector") else "matrix"
    results = run_both(inputs, inputs.command(name).replace("/dev/null", "SIDE"))
    ours, kaldi = (dict(pk.read_table(f"ark:{path}", kind)) for path in results)
    assert list(ours) == list(kaldi)
    assert max(relative_error(ours[key], kaldi[key]) for key in kaldi) < 1e-4


@pytest.mark.parametrize("name", [name for name in NAMES if name not in FORWARD])
def test_training_moves_the_weights_alike(request, name):
    inputs = request.getfixturevalue("smooth_inputs" if name in SENSITIVE else "inputs")
    network, command = name.split("-")[0], inputs.command(name, out="SIDE")
    if command.startswith("nnet3-train"):
        start, egs = f"{network}.raw", f"ark:{network}.egs"
        command = command.replace(egs, f"'ark:nnet3-subset-egs --n=1 {egs} ark:- |'")
    else:
        start, command = f"{network}.nnet", command.replace("--num-streams=20", "--num-streams=2")
        command = command.replace("frmshuff ", "frmshuff --randomize=false ")
    before = pk.load(inputs.folder / start).weights()
    trained = [name for name in before if not name.endswith((".mean", ".variance"))]
    ours, kaldi = (
        np.concatenate([(after[name] - before[name]).ravel() for name in trained])
        for after in (pk.load(path).weights() for path in run_both(inputs, command))
    )
    assert relative_error(ours, kaldi) < 0.01
