"""nnet3-train and the tools that measure a model on examples."""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.io.fields import flatten
from pykaldi_nnet.io.posterior import Posterior
from pykaldi_nnet.io.sparse import SparseMatrix
from pykaldi_nnet.matrix.device import to_host
from pykaldi_nnet.nnet3.egs.example import EXAMPLE, NnetExample, NnetIo
from pykaldi_nnet.nnet3.indexes import make_indexes
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.training.minibatches import read_minibatches
from pykaldi_nnet.nnet3.training.objectives import Score
from pykaldi_nnet.nnet3.training.trainer import Trainer, TrainerOptions
from pykaldi_nnet.nnet3.training.updates import towards_semi_orthogonal
from tests.support.data import (
    assert_same_text,
    assert_tables_close,
    randn,
    relative_error,
    save_table,
)
from tests.support.forward import layer

STEPS = "learning-rate=0.01 max-change=0.3 l2-regularize=0.02"
CLASSES, SEQUENCES, FRAMES = 5, 6, 4


def natural(name, inputs, outputs, source, options=STEPS):
    dims = f"input-dim={inputs} output-dim={outputs}"
    return layer(name, "NaturalGradientAffine", f"{dims} {options}", source)


def make_model(filename="0.raw", seed=0, extra="", top="norm"):
    """Splicing, a recurrence and batch normalisation, with a linear and a quadratic output."""
    nnet = Nnet.from_config(
        "input-node name=input dim=3\n"
        + natural("front", 9, 6, "Append(Offset(input, -1), input, Offset(input, 1))")
        + natural("loop", 12, 6, "Append(front, IfDefined(Offset(tanh, -1)))")
        + layer("tanh", "Tanh", "dim=6", "loop")
        + layer("norm", "BatchNorm", "dim=6", "tanh")
        + extra
        + natural("final", 6, CLASSES, top, "learning-rate=0.02")
        + layer("softmax", "LogSoftmax", f"dim={CLASSES}", "final")
        + natural("side", 6, 2, "norm")
        + "output-node name=output input=softmax\n"
        + "output-node name=output-side input=side objective=quadratic\n"
    )
    for number, array in enumerate(nnet.parameters()):
        array[...] = 0.4 * randn(number, *array.shape) + 0.1 * randn(seed + 99, *array.shape)
    nnet.write(filename)
    return nnet


def example(seed, sequences=SEQUENCES, dim=3, classes=CLASSES, dense=False, spoil=1.0):
    inputs = make_indexes(np.arange(sequences)[:, None], np.arange(-4, FRAMES + 1))
    outputs = make_indexes(np.arange(sequences)[:, None], np.arange(FRAMES))
    rows, random = len(outputs), np.random.RandomState(seed)
    counts = np.arange(rows) % 3  # frames with no label, one, and two
    labels = (random.randint(classes, size=rows)[:, None] + [0, 1]) % classes
    labels = np.sort(labels)[np.arange(2) < counts[:, None]].astype(np.int32)
    weights = random.uniform(0.2, 1, len(labels)).astype(np.float32)
    targets = NnetIo("output", outputs, SparseMatrix(Posterior(counts, labels, weights), classes))
    return NnetExample(
        (
            NnetIo("input", inputs, randn(seed, len(inputs), dim) * np.float32(spoil)),
            NnetIo("output", outputs, targets.dense()) if dense else targets,
            NnetIo("output-side", outputs, randn(seed + 50, rows, 2)),
        )
    )


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    make_model()
    examples = {f"eg{n}": example(n, SEQUENCES - (n == 3), dense=n == 1) for n in range(6)}
    save_table("ark:egs", examples, EXAMPLE)


def messages(result, *beginnings):
    """The log's messages that start in one of these ways, sorted."""
    texts = re.findall(r"^LOG \(\S+\) (.*)", result.err, re.MULTILINE)
    found = sorted(text for text in texts if text.startswith(beginnings))
    assert found
    return "\n".join(found)


def parameters(filename):
    return flatten(Nnet.read(filename).parameters())


def batchnorm_info(filename):
    return dict(Nnet.read(filename).named_components())["norm"].info()


TRAINING = {
    "plain": "",
    "momentum": "--momentum=0.5 --max-param-change=0.2 --print-interval=2",
    "backstitch": "--backstitch-training-scale=0.3 --max-param-change=0.5",
    "l2": "--l2-regularize-factor=20 --max-param-change=0 --batchnorm-stats-scale=1",
    "derivative-times": "--optimization.min-deriv-time=0 --optimization.max-deriv-time-relative=-1",
    "unoptimised": "--optimization.optimize=false --store-component-stats=false",
}


@pytest.mark.parametrize("name", TRAINING)
def test_training_matches_kaldi(kaldi, ours, ours_on_gpu, name):
    command = f"nnet3-train {TRAINING[name]} 0.raw ark:egs"
    wanted, start = kaldi(f"{command} wanted.raw"), parameters("0.raw")
    lines = "Overall", "Average", "[this line", "Per-comp", "Global", "For ", "The global"
    for run in ours, ours_on_gpu:
        got = run(f"{command} got.raw")
        assert (
            relative_error(parameters("got.raw") - start, parameters("wanted.raw") - start) < 2e-3
        )
        assert_same_text(batchnorm_info("got.raw"), batchnorm_info("wanted.raw"), abs=0.011)
        if name != "l2":  # without a global limit, Kaldi logs that it was enforced
            assert_same_text(messages(got, *lines), messages(wanted, *lines), rel=5e-3)


def test_a_zero_learning_rate_only_gathers_statistics(ours):
    ours("nnet3-copy --learning-rate=0 0.raw - | nnet3-train - ark:egs 1.raw")
    assert (parameters("1.raw") == parameters("0.raw")).all()
    assert "data-mean" in batchnorm_info("1.raw")


def test_the_cache_passes_between_jobs_and_both_ways_with_kaldi(kaldi, ours):
    command = "nnet3-train --read-cache={} --write-cache={} 0.raw ark:egs {}"
    assert "WARNING" in ours(command.format("missing", "ours", "1.raw")).err
    kaldi(command.format("ours", "kaldis", "2.raw"))
    ours(command.format("kaldis", "again", "3.raw"))
    ours(command.format("ours", "again", "4.raw"))
    for model in "2.raw", "3.raw", "4.raw":
        assert relative_error(parameters(model), parameters("1.raw")) < 1e-3


def test_the_seed_decides_the_random_parts(ours):
    dropout = layer("drop", "Dropout", "dim=6 dropout-proportion=0.5", "norm")
    make_model(extra=dropout, top="drop")
    for number, seed in enumerate([1, 1, -2]):
        ours(f"nnet3-train --srand={seed} 0.raw ark:egs trained{number}")
    first, second, third = (Path(f"trained{number}").read_bytes() for number in range(3))
    assert first == second != third


def test_backstitch_repeats_its_masks_and_keeps_its_interval():
    dropout = layer("drop", "Dropout", "dim=6 dropout-proportion=0.5", "norm")
    nnet = make_model(extra=dropout, top="drop")
    options = TrainerOptions(backstitch_training_scale=1e-6, backstitch_training_interval=2)
    trainer, seen = Trainer(nnet, options), []

    for minibatch in read_minibatches("ark:egs", nnet):

        def objective(outputs, derivatives, minibatch=minibatch):
            seen.append((minibatch.key, outputs["output"].copy()))
            return minibatch.objective(outputs, derivatives)

        trainer.train(minibatch._replace(objective=objective))
    repeats = [(a[1], b[1]) for a, b in pairwise(seen) if a[0] == b[0]]
    assert len(repeats) == 3 and all(relative_error(*pair) < 1e-4 for pair in repeats)


def test_another_objective_can_be_plugged_in():
    def favour_class_two(outputs, derivatives):
        for derivative in derivatives.values():
            derivative.fill(0)
        derivatives["output"][:, 2] = 1
        values.append(outputs["output"][:, 2].mean())
        return {"output": Score(outputs["output"][:, 2].sum(), len(outputs["output"]))}

    values, trainer = [], Trainer(nnet := Nnet.read("0.raw"))
    for minibatch in read_minibatches("ark:egs", nnet):
        trainer.train(minibatch._replace(objective=favour_class_two))
    assert values[0] < -1 < -0.5 < values[-1]


@pytest.mark.parametrize(("shape", "scale"), [((4, 30), 1.0), ((30, 4), 1.2), ((8, 12), -1.0)])
def test_the_orthonormal_step_converges(device, shape, scale):
    matrix = device.put(randn(0, *shape) / np.float32(max(shape) ** 0.5))
    for _ in range(40):
        towards_semi_orthogonal(matrix, scale)
    singular = np.linalg.svd(to_host(matrix), compute_uv=False)
    assert singular == pytest.approx(scale if scale > 0 else singular[0], rel=1e-4)


def test_training_keeps_constrained_components_orthonormal(ours):
    options = "input-dim=6 output-dim=6 orthonormal-constraint=1 learning-rate=0"
    make_model(extra=layer("linear", "Linear", options, "norm"), top="linear")
    ours("nnet3-train 0.raw \"ark:cat $(printf 'egs %.0s' {1..20}) |\" 1.raw")
    matrix = Nnet.read("1.raw").updatable()["linear"].linear_params
    assert matrix @ matrix.T == pytest.approx(np.eye(6), abs=1e-3)


@pytest.mark.parametrize(
    "options", ["", "--batchnorm-test-mode=false --collapse-model=false --compute-accuracy=false"]
)
def test_compute_prob_matches_kaldi(kaldi, ours, options):
    kaldi("nnet3-train 0.raw ark:egs 1.raw")
    wanted, got = (run(f"nnet3-compute-prob {options} 1.raw ark:egs") for run in (kaldi, ours))
    assert_same_text(messages(got, "Overall"), messages(wanted, "Overall"), rel=1e-4)
    parsed_by_scripts = (
        r"LOG .nnet3.*compute-prob.*:PrintTotalStats..:nnet.*diagnostics.cc:[0-9]+. "
    )
    assert re.search(parsed_by_scripts + "Overall log-likelihood for 'output'", got.err)


def test_accuracy_by_class_matches_kaldi(kaldi, ours):
    save_table("ark:one", {"eg": example(0)}, EXAMPLE)
    command = "nnet3-compute-prob --batchnorm-test-mode=false --compute-per-dim-accuracy 0.raw"
    wanted, got = (messages(run(f"{command} ark:one"), "Overall per-dim") for run in (kaldi, ours))
    assert_same_text(got, wanted)


@pytest.mark.parametrize("options", ["--apply-exp", "--output-name=output-side"])
def test_compute_from_egs_matches_kaldi(kaldi, ours_on_gpu, options):
    kaldi(f"nnet3-compute-from-egs {options} 0.raw ark:egs ark:wanted")
    ours_on_gpu(f"nnet3-compute-from-egs {options} 0.raw ark:egs ark:got")
    assert_tables_close("ark:got", "ark:wanted")


@pytest.mark.parametrize(
    "options", ["", "--max-objective-evaluations=2 --batchnorm-test-mode=true"]
)
def test_combine_matches_kaldi(kaldi, ours_on_gpu, options):
    for seed in range(5):
        make_model(f"{seed}.raw", seed)
    kaldi("for n in 0 1 2 3 4; do nnet3-train $n.raw ark:egs $n.raw; done")
    command = f"nnet3-combine {options} 3.raw 0.raw 4.raw 1.raw 2.raw ark:egs"
    wanted, got = kaldi(f"{command} wanted.raw"), ours_on_gpu(f"{command} got.raw")
    lines = "Combining", "objective function", "Overall"
    assert_same_text(messages(got, *lines), messages(wanted, *lines))
    assert "Combining 1 nnets" not in got.err
    assert relative_error(parameters("got.raw"), parameters("wanted.raw")) < 1e-5
    assert_same_text(batchnorm_info("got.raw"), batchnorm_info("wanted.raw"), abs=0.011)


@pytest.mark.parametrize("egs", ["", "ark:egs"])
def test_show_progress_matches_kaldi(kaldi, ours, egs):
    make_model("1.raw", seed=1)
    command = f"nnet3-show-progress --num-segments=2 0.raw 1.raw {egs}"
    lines = "Parameter", "Norms", "Relative", "At position", "Total", "Overall"
    assert_same_text(messages(ours(command), *lines), messages(kaldi(command), *lines))


def test_show_progress_passes_over_models_of_different_sizes(ours):
    make_model("1.raw", extra=natural("more", 6, 6, "norm"), top="more")
    assert "WARNING" in ours("nnet3-show-progress 0.raw 1.raw").err


def make_splicer():
    output = "output-node name=output input=Append(Offset(input, -1), input)"
    Nnet.from_config(f"input-node name=input dim=3\n{output}").write("splice.raw")
    examples = (example(n, sequences=1 + n // 8, dense=n == 1) for n in range(10))
    save_table(
        "ark:egs", {f"eg{n}": NnetExample(eg.io[:2]) for n, eg in enumerate(examples)}, EXAMPLE
    )


def test_lda_statistics_match_kaldi(kaldi, ours):
    make_splicer()
    for binary in "false", "true":
        command = f"nnet3-acc-lda-stats --binary={binary} splice.raw ark:egs"
        kaldi(f"{command} wanted.{binary}")
        ours(f"{command} got.{binary}")
    assert_same_text(Path("got.false").read_text(), Path("wanted.false").read_text())
    got, wanted = (Path(f"{name}.true").read_bytes() for name in ("got", "wanted"))
    floats = 4 * 21 + len("</LDAACCS> ")
    assert len(got) == len(wanted) and got[-floats - 22 : -floats] == wanted[-floats - 22 : -floats]
    triangles = (np.frombuffer(data[-floats:], "<f4", 21) for data in (got, wanted))
    assert relative_error(*triangles) < 1e-5


def test_pruning_keeps_the_expected_count(ours):
    make_splicer()
    counts = [
        float(re.search(r"of (\S+) weighted", ours(f"{command} splice.raw ark:egs acc").err)[1])
        for command in ("nnet3-acc-lda-stats", "nnet3-acc-lda-stats --rand-prune=2")
    ]
    assert counts[1] % 2 == 0 and counts[1] == pytest.approx(counts[0], rel=0.5)


@pytest.mark.parametrize(
    ("changes", "mentions"),
    [
        ({"dim": 4}, ["example bad", "input has 4 columns", "takes 3"]),
        ({"classes": 7}, ["example bad", "dimension 7", "gives 5"]),
        ({"spoil": np.nan}, ["example bad", "features of input hold NaN"]),
    ],
)
def test_bad_examples_are_named(ours, changes, mentions):
    save_table("ark:egs", {"good": example(0), "bad": example(1, **changes)}, EXAMPLE)
    Path("1.raw").write_text("earlier")
    ours.refuses("nnet3-train 0.raw ark:egs 1.raw", *mentions)
    assert Path("1.raw").read_text() == "earlier"


def test_divergence_is_told_from_bad_data(ours):
    config = "input-node name=input dim=3\n" + natural("a", 3, 2, "input", "learning-rate=1e6")
    Nnet.from_config(config + "output-node name=output-side input=a objective=quadratic").write(
        "0.raw"
    )
    save_table("ark:egs", {f"eg{n}": NnetExample(example(n).io[::2]) for n in range(9)}, EXAMPLE)
    ours.refuses("nnet3-train --max-param-change=0 0.raw ark:egs 1.raw", "diverged at example eg")
    assert not Path("1.raw").exists()


def test_other_refusals(ours):
    Path("empty").touch()
    ours.refuses("nnet3-train 0.raw ark:empty 1.raw", "no examples", status=1)
    ours.refuses("nnet3-compute-prob 0.raw ark:empty", "no examples", status=1)
    ours.refuses("nnet3-combine 0.raw ark:empty 1.raw", "no examples")
    ours.refuses("nnet3-acc-lda-stats 0.raw ark:empty acc", "no examples")
    ours.refuses("nnet3-train 0.raw ark:egs nowhere/1.raw", "no folder")
    both = "--momentum=0.5 --backstitch-training-scale=1"
    ours.refuses(f"nnet3-train {both} 0.raw ark:egs 1.raw", "cannot be combined")
    ours.refuses("nnet3-compute-from-egs --output-name=outpt 0.raw ark:egs ark:-", "mean output?")
    assert not Path("1.raw").exists()
