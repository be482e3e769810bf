"""nnet3's components and computations on a GPU, with and without graphs, against the CPU."""

from functools import partial

import numpy as np
import pytest

from pykaldi_nnet.io.fields import flatten
from pykaldi_nnet.io.posterior import Posterior
from pykaldi_nnet.io.sparse import SparseMatrix
from pykaldi_nnet.matrix.device import CPU, seeded, to_host
from pykaldi_nnet.matrix.graphs import SWITCH, WARM_UPS
from pykaldi_nnet.nnet3 import operations
from pykaldi_nnet.nnet3.component import Call, Component, Property
from pykaldi_nnet.nnet3.components import load_all
from pykaldi_nnet.nnet3.egs.example import NnetExample, NnetIo
from pykaldi_nnet.nnet3.execution.replay import REPLAYABLE, Bound, with_graphs
from pykaldi_nnet.nnet3.indexes import make_indexes
from pykaldi_nnet.nnet3.inference.chunking import Chunker
from pykaldi_nnet.nnet3.inference.freezing import freeze
from pykaldi_nnet.nnet3.inference.options import ChunkOptions, RunOptions
from pykaldi_nnet.nnet3.inference.runner import Runner
from pykaldi_nnet.nnet3.inference.utterances import Utterance
from pykaldi_nnet.nnet3.info import nnet_info
from pykaldi_nnet.nnet3.natural_gradient import Preconditioner
from pykaldi_nnet.nnet3.training.minibatches import Preparer
from pykaldi_nnet.nnet3.training.trainer import Trainer, TrainerOptions
from tests.support.components import SIMPLE_CASES, Bench
from tests.support.data import assert_same_text, randn, relative_error
from tests.support.forward import layer
from tests.support.general_components import CASES as GENERAL_CASES
from tests.support.speech_networks import FAMILIES, config, lstm, network

CALLS = WARM_UPS + 3


def test_the_replayable_types_exist():
    load_all()
    assert REPLAYABLE - Component.types.keys() == {"Layer", "InPlaceLogSoftmax"}


def bound_passes(bench):
    """Steps that go forward and back twice, with no generators, and the arrays that they use."""
    component, call = bench.component, Call(bench.precomputed, add=False)
    arrays = x, dy, dx, y = [bench.device.put(a) for _ in range(2) for a in bench.data(0)]
    back = partial(component.backward, x, y, dy, dx if len(dx) else None, None, call)
    forward = Bound(partial(component.forward, x, y, call), component)
    return [forward, Bound(back, component, backward=True)] * 2, arrays


@pytest.mark.parametrize("case", SIMPLE_CASES + GENERAL_CASES)
def test_every_component_replays_what_the_cpu_computes(case, gpu, captures):
    results = {}
    for device in CPU, gpu:
        steps, (x, dy, dx, y) = bound_passes(bench := Bench(case, device=device))
        calls, results[device] = with_graphs(steps, device.xp), []
        for step in range(2 * CALLS):
            x[...], dy[...] = map(device.put, bench.data(step))
            for call in calls:
                call()
            results[device] += bench.real(to_host(y), bench.outputs).copy(), to_host(dx).copy()
            if step == CALLS:
                bench.component.move(lambda array: array * 2)
            # As a training step would: new statistics, and new values in the same parameters.
            if bench.has(Property.UPDATABLE):
                bench.run(*bench.data(step))
                bench.component.add(0.01, bench.delta)
    assert max(map(relative_error, results[gpu], results[CPU])) < 1e-3
    assert (captures() > 0) == (bench.component.type in REPLAYABLE)


def test_dropout_that_is_switched_on_later_is_not_frozen(gpu, captures):
    bench = Bench("DropoutComponent dim=40 dropout-proportion=0.5 test-mode=true", device=gpu)
    x, y, call = *map(gpu.put, bench.data(0)), Call(rng=seeded(0, gpu.xp))
    step = Bound(partial(bench.component.forward, x, y, call), bench.component)
    (run,), outputs = with_graphs([step] * 4, gpu.xp), set()
    for test_mode in [True] * CALLS + [False] * CALLS:
        bench.component.set_test_mode(test_mode)
        run()
        outputs.add(to_host(y).tobytes())
    assert (captures(), len(outputs)) == (1, 1 + CALLS)


def test_batch_normalisation_of_many_rows_stays_in_single_precision(gpu):
    case = "BatchNormComponent t=0:300:1 dim=256 block-dim=2"
    plain, other = Bench(case), Bench(case, device=gpu)
    assert max(map(relative_error, other.run(*plain.data(0)), plain.run(*plain.data(0)))) < 1e-3


def test_sums_of_groups_keep_their_precision(gpu):
    bench = Bench("SumGroupComponent sizes=2,2,2", device=gpu)
    x, dy = bench.data(0)
    x[:, 0] = 1e7
    assert relative_error(bench.run(x, dy)[0][:, 2], x[:, 4:].sum(axis=1)) < 1e-6


def outputs_of(runner, nnet, seed):
    utterance = Utterance("utt", randn(seed, 70, nnet.input_dim()))
    if dim := nnet.input_dim("ivector"):
        utterance.ivectors = randn(seed, 1, dim)
    tasks = Chunker(nnet, ChunkOptions(frames_per_chunk=36), None).tasks([utterance], 200)
    pieces = runner.map(lambda _, rows: rows.copy(), tasks, on_host=True)
    return np.concatenate([rows for _, rows in pieces])


def for_test(name):
    nnet = network(FAMILIES[name])
    operations.set_batchnorm_test_mode(nnet, True)
    operations.set_dropout_test_mode(nnet, True)
    return nnet


@pytest.mark.parametrize("name", ["tdnnf", "cnn", "lstm", "gru", "attention", "sliding", "ivector"])
def test_inference_matches_the_cpu(name, gpu, captures):
    nnet = for_test(name)
    runners = [Runner(freeze(nnet, device), device, RunOptions()) for device in (gpu, CPU)]
    for seed in range(CALLS + 1):
        assert relative_error(*(outputs_of(runner, nnet, seed) for runner in runners)) < 1e-4
    assert captures() or name == "attention"


@pytest.mark.parametrize("name", ["tdnnf", "lstm"])
def test_a_batch_is_one_graph_and_one_wait(name, gpu, captures, counts):
    runner = Runner(freeze(nnet := for_test(name), gpu), gpu, RunOptions())
    for seed in range(CALLS):
        counts.clear()
        outputs_of(runner, nnet, seed)
    assert (counts["graphs"], counts["waits"]) == (1, 1) and counts["launches"] <= 12


NATURAL = "input-dim=4 output-dim=4 learning-rate=0.01 orthonormal-constraint=-1"
TRAINED = config(
    layer("a", "NaturalGradientAffine", NATURAL, "input"),
    layer("b", "RectifiedLinear", "dim=4 self-repair-scale=0.01", "a"),
    layer("c", "BatchNorm", "dim=4", "b"),
    lstm("d", "c", -1)
    .replace("cell-dim=3", "cell-dim=3 sigmoid-self-repair-threshold=0.2 self-repair-scale=0.1")
    .replace("scale=0.8", "scale=0.8 clipping-threshold=0.5 zeroing-threshold=0.3"),
    layer("top", "LogSoftmax", "dim=4", "d"),
    output="top",
)


def minibatch(nnet, step):
    rows = make_indexes(np.arange(3)[:, None], np.arange(8))
    labels = Posterior.of_alignment(np.random.RandomState(step).randint(4, size=len(rows)))
    parts = (
        NnetIo("input", rows, randn(step, 24, 4)),
        NnetIo("output", rows, SparseMatrix(labels, 4)),
    )
    return Preparer(nnet)(f"eg{step}", NnetExample(parts))


def trainer_on(device, dropout=0.0, **options):
    nnet = network(TRAINED)
    dict(nnet.named_components())["d.mask"].dropout_proportion = dropout
    return Trainer(nnet.to(device), TrainerOptions(**options), device)


def train(device, **options):
    trainer = trainer_on(device, **options)
    start = flatten(trainer.nnet.parameters())
    for step in range(14):
        trainer.train(minibatch(trainer.nnet, step))
        if step == 7:
            trainer.set_learning_rate(0.02)
    return flatten(trainer.nnet.parameters()) - start, nnet_info(trainer.nnet), trainer.scores


def assert_alike(got, wanted):
    assert relative_error(got[0], wanted[0]) < 1e-3
    assert_same_text(got[1], wanted[1], rel=0.02, abs=0.011)  # statistics have few digits
    assert got[2]["output"] == pytest.approx(wanted[2]["output"], rel=1e-4)


@pytest.mark.parametrize("switch", ["0", "1"])
@pytest.mark.parametrize("options", [{"momentum": 0.5}, {"backstitch_training_scale": 0.3}])
def test_training_and_its_statistics_match_the_cpu(gpu, captures, monkeypatch, switch, options):
    monkeypatch.setenv(SWITCH, switch)
    assert_alike(train(gpu, **options), train(CPU, **options))
    assert (captures() > 0) == (switch == "1")


def test_dropout_is_the_same_with_and_without_graphs(gpu, captures, monkeypatch):
    replayed = train(gpu, dropout=0.3)
    assert captures()
    monkeypatch.setenv(SWITCH, "0")
    assert_alike(replayed, train(gpu, dropout=0.3))


def test_both_time_loops_are_graphs_and_a_step_waits_twice(gpu, captures, counts):
    """For the objective and for max-change, in a step where no preconditioner learns."""
    trainer = trainer_on(gpu)
    for step in range(12):
        counts.clear()
        trainer.train(minibatch(trainer.nnet, step))
    assert (counts["graphs"], counts["waits"]) == (2, 2)


def test_preconditioning_nothing_between_updates_gives_nothing(gpu):
    preconditioner = Preconditioner(2)
    preconditioner.precondition(gpu.put(randn(0, 9, 5)))
    preconditioner.frozen = True
    rows, scale = preconditioner.precondition(gpu.xp.zeros((9, 5), np.float32))
    assert float(scale) == 1 and not to_host(rows).any()
