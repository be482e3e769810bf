"""Steps on arrays are the steps of the tools."""

import re
from pathlib import Path

import numpy as np
import pytest

import pykaldi_nnet as pk
from pykaldi_nnet.io.posterior import POSTERIOR
from pykaldi_nnet.matrix.device import CPU
from tests.api.networks import SPLICE, ivector_for, make_model
from tests.support.data import randn, relative_error, save_table
from tests.support.nnet1 import head, reported_loss

X = randn(0, 6, 12, 3)
LABELS = np.random.RandomState(0).randint(5, size=(6, 12))
IVECTORS = randn(1, 6, 2)


def write_tables(features, labels):
    save_table("ark:feats", {f"u{n}": x for n, x in enumerate(features)})
    posteriors = {f"u{n}": pk.Posterior.of_alignment(each) for n, each in enumerate(labels)}
    save_table("ark:post", posteriors, POSTERIOR)


def assert_same_change(model, wanted):
    start, got, wanted = (each.weights() for each in (pk.load("model"), model, wanted))
    for name in start:
        assert relative_error(got[name] - start[name], wanted[name] - start[name]) < 2e-3, name


def stepped(name, device, batches, rate=0.01, context=(0, 0), **options):
    """The model after the steps, and the mean loss. Like a loader, this reuses its buffers."""
    model, losses = make_model(name), []
    trainer = model.trainer(rate, **options)
    for x, *rest in batches:
        x = [device.put(each.copy()) for each in x] if isinstance(x, list) else device.put(x.copy())
        losses.append(trainer.step(x, *rest, context=context))
        for each in x:
            each.fill(np.nan)
    return model, np.mean(losses)


@pytest.mark.parametrize(
    "options",
    [{"momentum": 0.5, "l1_penalty": 0.001, "l2_penalty": 0.01}, {"objective_function": "mse"}],
    ids=len,
)
def test_nnet1_utterances(kaldi, gpu, options):
    make_model("dnn")
    write_tables(X, LABELS)
    flags = " ".join(f"--{name.replace('_', '-')}={value}" for name, value in options.items())
    log = kaldi(
        f"nnet-train-perutt --use-gpu=no --learn-rate=0.01 {flags} --feature-transform=splice "
        "ark:feats ark:post model wanted"
    ).err
    for device in CPU, gpu:
        model, loss = stepped("dnn", device, zip(X, LABELS, strict=True), **options)
        assert_same_change(model, pk.load("wanted"))
        assert loss == pytest.approx(reported_loss(log)[0], 1e-4)


def test_nnet1_sequences_of_different_lengths(kaldi, gpu):
    make_model("blstm")
    x, labels = ([each[n, : 12 - 3 * n] for n in range(3)] for each in (X, LABELS))
    write_tables([*x, X[3, :1]], [*labels, LABELS[3, :1]])  # the tool leaves the last one out
    log = kaldi(
        "nnet-train-multistream-perutt --use-gpu=no --learn-rate=0.01 --feature-transform=splice "
        "ark:feats ark:post model wanted"
    ).err
    for device in CPU, gpu:
        model, loss = stepped("blstm", device, [(x, labels)])
        assert_same_change(model, pk.load("wanted"))
        assert loss == pytest.approx(reported_loss(log)[0], 1e-4)


@pytest.mark.parametrize(("name", "step"), [("tdnnf", 1), ("gru", 3), ("lstm", 1)])
def test_nnet3(kaldi, ours, gpu, name, step):
    summary = make_model(name).summary()
    write_tables(X, LABELS[:, ::step])
    save_table("ark:ivectors", {f"u{n}": row[None] for n, row in enumerate(IVECTORS)})
    ours(  # with subsampling, Kaldi's own examples lose most of their labels
        f"nnet3-get-egs --compress=false --num-pdfs=5 --num-frames=12 "
        f"--frame-subsampling-factor={step} --left-context={summary['left_context']} "
        f"--right-context={summary['right_context']} --online-ivectors=ark:ivectors "
        "--online-ivector-period=12 ark:feats ark:post ark:egs"
    )
    log = kaldi(
        "nnet3-merge-egs --minibatch-size=2 ark:egs ark:- | nnet3-train --use-gpu=no "
        "--momentum=0.5 --max-param-change=0.3 'nnet3-copy --learning-rate=0.01 model - |' "
        "ark:- wanted"
    ).err
    batches = list(zip(*(np.split(a, 3) for a in (X, LABELS[:, ::step], IVECTORS)), strict=True))
    options = {"momentum": 0.5, "max_param_change": 0.3, "frame_subsampling_factor": step}
    for device in CPU, gpu:
        model, loss = stepped(name, device, batches, **options)
        assert_same_change(model, pk.load("wanted"))
        assert -loss == pytest.approx(float(re.search(r"per-frame=(\S+)", log)[1]), 1e-4)


@pytest.mark.parametrize("name", ["dnn", "tdnn"])
def test_every_form_of_a_minibatch_takes_the_same_step(name):
    labels = LABELS % 4
    wanted, wanted_loss = stepped(name, CPU, [(X, labels)])
    dense = np.eye(wanted.output_dim)[labels]
    padded = np.pad(X, [(0, 0), (9, 1), (0, 0)], "edge")
    for x, targets, context in [
        (list(X), labels.tolist(), (0, 0)),
        (X.astype(np.float64), list(map(pk.Posterior.of_alignment, labels)), (0, 0)),
        (X, dense, (0, 0)),
        (padded, list(dense), (9, 1)),
    ]:
        model, loss = stepped(name, CPU, [(x, targets)], context=context)
        assert_same_change(model, wanted)
        assert loss == pytest.approx(wanted_loss, 1e-5)


def test_the_loss_is_that_of_compute_for_sequences_of_different_lengths():
    model = make_model("gru")
    x, labels = ([each[n, : 12 - 5 * n] for n in range(3)] for each in (X, LABELS))
    outputs = np.concatenate(model.compute_many(x, IVECTORS[:3]))
    wanted = -outputs[np.arange(len(outputs)), np.concatenate(labels)].mean()
    assert model.trainer(0.01).step(x, labels, IVECTORS[:3]) == pytest.approx(wanted, 1e-5)


@pytest.mark.parametrize("name", ["dnn", "tdnnf"])
def test_running_and_training_take_turns_on_any_device(name, gpu):
    model = make_model(name)
    trainer, ivector = model.trainer(0.01, momentum=0.5), ivector_for(model)
    for device in CPU, gpu, gpu, CPU:
        before = model.compute(X[0], ivector)
        trainer.step(device.put(X[0]), device.put(LABELS[0]), ivector)
        model.set_weights({key: 0.99 * array for key, array in model.weights().items()})
        model.compute(gpu.put(X[0]), ivector)
        trainer.step(device.put(X[1]), LABELS[1], ivector)
        model.save("now")
        saved = pk.load("now", feature_transform="splice" if name == "dnn" else None)
        assert relative_error(wanted := saved.compute(X[0], ivector), before) > 1e-3
        for where in CPU, gpu:
            assert relative_error(model.compute(where.put(X[0]), ivector), wanted) < 1e-5


@pytest.mark.parametrize("name", ["dnn", "tdnn"])
def test_the_rate_can_change_and_a_new_trainer_has_no_momentum(name):
    model, labels = make_model(name), LABELS % 4
    start = model.weights()
    (trainer := model.trainer(1, momentum=0.9)).step(X, labels)
    trainer.learning_rate = 1e-20
    moved = model.weights()
    trainer.step(X, labels)
    if name == "dnn":  # nnet3's momentum holds steps, not gradients
        assert all((array == moved[key]).all() for key, array in model.weights().items())
    model.set_weights(start)
    trainer = model.trainer(5, momentum=0.9)
    trainer.learning_rate = 0.01
    trainer.step(X, labels)
    assert_same_change(model, stepped(name, CPU, [(X, labels)], momentum=0.9)[0])


@pytest.mark.parametrize("name", ["dnn", "tdnnf"])
@pytest.mark.parametrize(
    ("x", "targets", "message"),
    [
        (X, LABELS + 1, "label 5 is outside the range 0 to 4"),
        (X, LABELS - 1, "label -1 is outside"),
        (X, LABELS / 2, "must be integers"),
        (X, LABELS[:, 1:], "12 take targets, and 11 targets"),
        (X, LABELS[1:], "each of 6 sequences, but found 5"),
        (X, LABELS[0], "each of 6 sequences, but found 1"),
        (X, np.ones((6, 12, 4)), r"shape \[frames, 5\]"),
        (X[:, :0], LABELS[:, :0], "above zero"),
        (X[..., :2], LABELS, r"not \[6, 12, 2\]"),
        (X * np.inf, LABELS, "NaN or infinity"),
    ],
)
def test_a_refused_minibatch_changes_nothing(name, x, targets, message):
    model = make_model(name)
    with pytest.raises(pk.NnetError, match=message):
        model.trainer(0.01).step(x, targets, model.ivector_dim and IVECTORS)
    model.save("after")
    assert Path("after").read_bytes() == Path("model").read_bytes()


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("dnn", lambda m: m.trainer(0), "above zero"),
        ("dnn", lambda m: m.trainer(float("nan")), "finite number"),
        ("dnn", lambda m: m.trainer(1, momentum=1), "below 1"),
        ("dnn", lambda m: m.trainer(1, max_param_change=1), "for nnet3 models only"),
        ("dnn", lambda m: m.trainer(1, objective_function="xnet"), "did you mean xent"),
        ("tdnn", lambda m: m.trainer(1, l2_penalty=1), "for nnet1 models only"),
        ("tdnn", lambda m: m.trainer(1).step(X, LABELS, context=(-1, 1)), "at least 0"),
        ("lstm", lambda m: m.trainer(1).step(X, LABELS), "needs an i-vector"),
        ("lstm", lambda m: m.trainer(1).step(X, LABELS, IVECTORS[0]), r"\[6, 2\], not \[2\]"),
        ("tdnn", lambda m: m.trainer(1e38).step(X * 99, LABELS % 4), "diverged"),
    ],
)
def test_refusals(name, call, message):
    with pytest.raises(pk.NnetError, match=message):
        call(make_model(name))


def test_a_splice_cannot_mix_sequences():
    trainer = pk.create("\n".join([SPLICE, *head(9)])).trainer(0.01)
    assert trainer.step(X[0], LABELS[0]) > 0
    with pytest.raises(pk.NnetError, match="<Splice> trains on one sequence at a time"):
        trainer.step(X, LABELS)
