"""nnet1's steps on a GPU, with and without graphs, against the CPU."""

from dataclasses import replace

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io.posterior import Posterior
from pykaldi_nnet.matrix.device import CPU, seeded
from pykaldi_nnet.matrix.graphs import SWITCH
from pykaldi_nnet.nnet1.corpus import Frames
from pykaldi_nnet.nnet1.losses import make_loss
from pykaldi_nnet.nnet1.network import REGISTRY, Nnet, component_from_line
from pykaldi_nnet.nnet1.passes import REPLAYABLE
from pykaldi_nnet.nnet1.sgd import Sgd
from pykaldi_nnet.nnet1.streams import Streams
from pykaldi_nnet.nnet1.training import Steps, run_epoch
from tests.nnet1.test_components import CASES
from tests.nnet1.test_trainers import DNN, LSTM, RNN
from tests.support.data import assert_same_text, randn, relative_error
from tests.support.nnet1 import affine, head, line

PLAIN = Sgd(0.003, l2_penalty=0.01)
HEAVY = Sgd(0.002, momentum=0.5, l1_penalty=0.001)
# Long enough under each setting for both passes to be captured and replayed.
SCHEDULE = [PLAIN] * 8 + [HEAVY] * 7 + [replace(HEAVY, learn_rate=0.001)] * 5 + [None, HEAVY]


def network(lines):
    return Nnet(component_from_line(text, seeded(n)) for n, text in enumerate(lines))


def minibatch(step, device, classes=5, lengths=(4, 3, 4)):
    rows = len(lengths) * max(lengths)
    targets = Posterior.of_alignment(np.random.RandomState(step).randint(classes, size=rows))
    x, weights = device.put(randn(step, rows, 6)), np.linspace(0.5, 1, rows, dtype=np.float32)
    return Frames(f"batch{step}", x, targets, weights, Streams(lengths))


def train(nnet, device, objective="mse", schedule=SCHEDULE, rng=None, **shape):
    """The change of the weights, the gradients that a report would see, and the loss's report."""
    start, nnet = nnet.get_params(), nnet.copy().to(device)
    steps, loss, gradients = Steps(nnet, rng), make_loss(objective, nnet.output_dim), []
    for step, sgd in enumerate(schedule):
        steps.take(minibatch(step, device, nnet.output_dim, **shape), loss, sgd)
        if step in (5, 6, len(schedule) - 1):
            gradients.append(nnet.get_gradient())
    steps.settle()
    return nnet.get_params() - start, np.concatenate(gradients), "".join(loss.reports())


def assert_alike(got, wanted):
    assert max(map(relative_error, got[:2], wanted[:2])) < 1e-3
    assert_same_text(got[2], wanted[2])


def test_the_replayable_types_exist():
    assert {kind.__name__ for kind in REGISTRY.values()} > REPLAYABLE


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_component_trains_as_on_the_cpu(case, gpu, captures):
    nnet = Nnet([*network([affine(6, 6)]), *case.network()])
    nnet.move(lambda array: array.astype(np.float32) if array.dtype.kind == "f" else array)
    schedule = SCHEDULE if case.kind in REPLAYABLE else [Sgd(3e-4, momentum=0.5)] * 4
    assert_alike(*(train(nnet, device, schedule=schedule) for device in (gpu, CPU)))
    assert captures() >= 4 or case.kind not in REPLAYABLE


@pytest.mark.parametrize("switch", ["0", "1"])
@pytest.mark.parametrize(
    ("lines", "objective", "lengths"),
    [
        (DNN, "xent", (4, 3, 4)),
        (DNN, "multitask,xent,2,1,mse,3,0.5", (4, 3, 4)),
        (RNN, "xent", (70, 41)),
        (LSTM, "xent", (35, 21)),
    ],
    ids=["dnn", "multitask", "rnn", "lstm"],
)
def test_networks_train_as_on_the_cpu(
    gpu, captures, monkeypatch, switch, lines, objective, lengths
):
    monkeypatch.setenv(SWITCH, switch)
    schedule = SCHEDULE if lines is DNN else [HEAVY] * 4
    got, wanted = (
        train(network(lines), d, objective, schedule, lengths=lengths) for d in (gpu, CPU)
    )
    assert_alike(got, wanted)
    assert (captures() > 0) == (switch == "1")


def test_dropout_is_the_same_with_and_without_graphs(gpu, captures, monkeypatch):
    nnet = network([affine(6, 9), line("Dropout", 9, 9), *head(9)])
    replayed = train(nnet, gpu, "xent", rng=seeded(0, gpu.xp))
    assert captures()
    monkeypatch.setenv(SWITCH, "0")
    assert_alike(replayed, train(nnet, gpu, "xent", rng=seeded(0, gpu.xp)))


def test_settings_and_arrays_may_change_between_steps(gpu, captures):
    results = []
    for device in gpu, CPU:
        nnet, loss = network(DNN).to(device), make_loss("xent", 5)
        steps, layer = Steps(nnet), nnet.components[2]
        for step in range(32):
            steps.take(minibatch(step, device, lengths=[12 + (step == 24)]), loss, HEAVY)
            if step == 8:
                layer.learn_rate_coef = 5.0
            elif step == 16:
                layer.linearity = layer.linearity * 0.5
        results.append(nnet.get_params())
    assert relative_error(*results) < 1e-5 and captures() == 8


@pytest.mark.parametrize("step", [0, 9, 39])
def test_divergence_names_its_minibatch_though_it_is_noticed_late(gpu, step):
    batches = [minibatch(number, gpu) for number in range(40)]
    batches[step].x[0, 0] = np.nan
    message = f"diverged at batch{step}:" if step else "for batch0: the network overflows"
    with pytest.raises(NnetError, match=message), np.errstate(all="ignore"):
        run_epoch(network(DNN).to(gpu), batches, make_loss("xent", 5), PLAIN)


@pytest.mark.parametrize(
    ("lines", "lengths", "launches"),
    [(DNN, [16], 16), (RNN, [321] * 2, 260), (LSTM, [20] * 2, 460)],
)
def test_a_step_takes_few_launches_and_no_wait(gpu, captures, counts, lines, lengths, launches):
    steps, loss = Steps(network(lines).to(gpu)), make_loss("xent", 5)
    for step in range(8 if lines is DNN else 4):
        batch = minibatch(step, gpu, lengths=lengths)
        counts["launches"] = 0
        steps.take(batch, loss, HEAVY)
    assert counts["launches"] <= launches and counts["waits"] == 0
    steps.settle()
    assert counts["waits"] == 1
