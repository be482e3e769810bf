"""Loading, saving and weights."""

import copy
import json
import os
from pathlib import Path

import numpy as np
import pytest

import pykaldi_nnet as pk
from pykaldi_nnet.matrix.device import CPU
from tests.api.networks import NNET1, NNET3, SPLICE, ivector_for, make_model
from tests.nnet1.test_components import CASES as NNET1_CASES
from tests.nnet3.test_model_tools import write_inputs
from tests.support.components import SIMPLE_CASES, config_of, make_component
from tests.support.data import randn, relative_error
from tests.support.general_components import CASES as GENERAL_CASES


def same_bytes(first, second):
    return Path(first).read_bytes() == Path(second).read_bytes()


def test_saving_keeps_everything(ours):
    write_inputs()
    make_model("dnn")
    ours(
        "nnet3-init config raw; nnet3-am-init tree topo raw - | "
        "nnet3-am-adjust-priors - 'echo [ 1 2 3 4 5 5 ] |' mdl"
    )
    for name, tool in ("model", "nnet-copy"), ("raw", "nnet3-copy"), ("mdl", "nnet3-am-copy"):
        ours(f"{tool} --binary=false {name} text; {tool} text binary")
        pk.load(f"cat {name} |").save("| cat > saved", binary=False)
        assert same_bytes("saved", "text")
        pk.load(Path("text")).save(Path("saved"))
        assert same_bytes("saved", "binary")
    model = pk.load("mdl")
    assert (model.kind, model.input_dim, model.ivector_dim, model.output_dim) == ("nnet3", 3, 2, 6)
    assert model.priors == pytest.approx(np.array([1, 2, 3, 4, 5, 5]) / 20)
    assert pk.load("raw").priors is None and model.with_output("output-side").output_dim == 2


@pytest.mark.parametrize(
    "name", ["-", "| touch ran", "touch ran |", "a:12", "a[0:1]", "ark:a", " a"]
)
def test_a_path_is_always_a_file(name):
    pk.create(SPLICE).save(Path(name))
    assert pk.load(Path(name)).output_dim == 9 and os.listdir() == [name]


def test_new_models_are_those_of_the_tools(ours):
    Path("config").write_text(NNET3["lstm"])
    Path("proto").write_text("\n".join(["<NnetProto>", *NNET1["dnn"], "</NnetProto>"]))
    for name, tool in ("config", "nnet3-init --srand=5"), ("proto", "nnet-initialize --seed=5"):
        ours(f"{tool} {name} wanted")
        pk.create(Path(name).read_text(), seed=5).save("got")
        assert same_bytes("got", "wanted")


@pytest.mark.parametrize(
    ("name", "info", "export"),
    [
        ("dnn", "nnet-info", "nnet-to-onnx --feature-transform=splice"),
        ("tdnnf", "nnet3-info", "nnet3-to-onnx --frame-subsampling-factor=3"),
    ],
)
def test_summaries_and_exports_are_those_of_the_tools(ours, name, info, export):
    make_model(name)
    model = pk.load("model", feature_transform="splice" if name in NNET1 else None)
    assert model.summary() == json.loads(ours(f"{info} --json model; {export} model wanted").out)
    model.to_onnx(Path("got"), frame_subsampling_factor=1 if name in NNET1 else 3)
    assert same_bytes("got", "wanted")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "file: cannot open"),
        ("", "the input is empty"),
        (NNET3["tdnn"], r"pass its text to create\(\)"),
        ("RIFF....", "WAV audio"),
        ("<Nnet> </Nnet>", "no components"),
        ("<Nnet> <NumComponents> 1", "nnet2"),
        ("<Nnet3> \ninput-node name=input dim=3\n", "<NumComponents>"),
    ],
)
def test_other_files_are_refused(content, message):
    if content is not None:
        Path("file").write_text(content)
    with pytest.raises(pk.NnetError, match=message):
        pk.load("file")


def assert_takes_new_weights(model, device):
    """No copy that an earlier call prepared is used, and the weights survive a file."""
    x = device.put(randn(0, 9, model.input_dim))
    before, weights = model.compute(x), model.weights()
    parameters = model.summary()["num_parameters"]
    assert sum(array.size for array in weights.values()) >= parameters
    changed = {name: array + 0.3 * abs(randn(1, *array.shape)) for name, array in weights.items()}
    model.set_weights(changed)
    model.save("changed")
    again = pk.load("changed")
    assert all(np.allclose(array, changed[name]) for name, array in again.weights().items())
    assert relative_error(model.compute(x), again.compute(x)) < 1e-5
    model.set_weights(weights)
    assert relative_error(model.compute(x), before) < 1e-5


@pytest.mark.parametrize("case", NNET1_CASES)
def test_weights_of_each_nnet1_component(case, device):
    NNET1_CASES[case].write_protos()
    assert_takes_new_weights(pk.create(Path("body").read_text()), device)


@pytest.mark.parametrize(
    "case", [case for case in SIMPLE_CASES + GENERAL_CASES if make_component(case).weights()]
)
def test_weights_of_each_nnet3_component(case):
    config = f"""input-node name=input dim={make_component(case).input_dim}
        component name=c {config_of(case)}
        component-node name=c component=c input=input
        output-node name=output input=c"""
    assert_takes_new_weights(pk.create(config), CPU)


def test_weights_carry_a_model_over_to_another():
    model, x = make_model("tdnnf"), randn(0, 9, 3)
    (other := pk.create(NNET3["tdnnf"])).set_weights(weights := model.weights())
    for array in weights.values():
        array.fill(0)
    assert relative_error(*(m.compute(x, ivector_for(m)) for m in (other, model))) < 1e-6


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("final.linear_params", np.ones((6, 5)), r"must have shape \[5, 6\], not \[6, 5\]"),
        ("final.bias_params", [0, 0, 1e99, 0, 0], r"NaN or infinity at \[2\]"),
        ("final.bias", np.ones(5), "did you mean final.bias_params"),
        ("norm.variance", -np.ones(6), "must not be below 0"),
    ],
)
def test_bad_weights_change_nothing(name, value, message):
    model = make_model("tdnnf")
    with pytest.raises(pk.NnetError, match=message):
        model.set_weights({"front.bias_params": np.zeros(6), name: value})
    model.save("after")
    assert same_bytes("model", "after")


@pytest.mark.parametrize("name", ["dnn", "tdnn"])
def test_a_copy_is_independent(name, device):
    model, x = make_model(name), device.put(randn(0, 9, 3))
    trainer = model.trainer(0.1)
    trainer.step(x, [1] * 9)
    wanted, twin = model.compute(x), copy.deepcopy(model)
    trainer.step(x, [2] * 9)
    assert relative_error(twin.compute(x), wanted) < 1e-6 < relative_error(model.compute(x), wanted)


def test_feature_transforms_must_fit():
    make_model("dnn")
    with pytest.raises(pk.NnetError, match="gives 5 dimensions, but the network takes 9"):
        pk.load("model", feature_transform="model")
    with pytest.raises(pk.NnetError, match="must be an nnet1 model"):
        pk.load("model", feature_transform=pk.create(NNET3["tdnn"]))
    with pytest.raises(pk.NnetError, match="only nnet1 models"):
        pk.create(NNET3["tdnn"], feature_transform="splice")
