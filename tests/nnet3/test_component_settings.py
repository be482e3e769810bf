"""Config lines, old files and bad values of the simple nnet3 components."""

from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io.arrays import MATRIX, VECTOR
from pykaldi_nnet.io.fields import flatten
from pykaldi_nnet.io.files import write_object
from pykaldi_nnet.io.stream import Reader
from pykaldi_nnet.matrix.device import to_host
from pykaldi_nnet.nnet3.component import COMPONENT
from pykaldi_nnet.nnet3.network import Nnet
from tests.support.components import Bench, make_component
from tests.support.data import randn

WEIGHTS = "<LearningRate> 0.1 <LinearParams> [\n 1 2\n 3 4 ]\n<BiasParams> [ 5 6 ]\n"
AVERAGES = "<ValueAvg> [ 1 2 ]\n<DerivAvg> [ 3 4 ]\n<Count> 5"
NATURAL = "<UpdatePeriod> 4 <NumSamplesHistory> 2000 <Alpha> 4"
OLD_FORMS = [
    ("Affine", f"{WEIGHTS}<IsGradient> T"),
    ("BlockAffine", WEIGHTS.replace("<Linear", "<NumBlocks> 1 <Linear") + "<IsGradient> F"),
    ("RepeatedAffine", WEIGHTS.replace("<Linear", "<NumRepeats> 1 <Linear") + "<IsGradient> F"),
    (
        "NaturalGradientAffine",
        f"{WEIGHTS}<RankIn> 1 <RankOut> 1 {NATURAL} <MaxChangePerSample> 0.075 <IsGradient> F "
        "<UpdateCount> 3 <ActiveScalingCount> 2 <MaxChangeScaleStats> 1",
    ),
    ("NoOp", f"<Dim> 2 {AVERAGES} <NumDimsSelfRepaired> 0 <NumDimsProcessed> 0"),
    ("Normalize", f"<Dim> 2 <TargetRms> 0.5 {AVERAGES}"),
    ("Sigmoid", f"<Dim> 2 {AVERAGES}"),
    ("Dropout", "<Dim> 2 <DropoutProportion> 0.5"),
    ("PerElementScale", "<LearningRate> 0.1 <Params> [ 1 2 ]\n<IsGradient> F"),
    ("PerElementOffset", "<LearningRate> 0.1 <Offsets> [ 1 2 ]\n<IsGradient> F"),
    (
        "NaturalGradientPerElementScale",
        f"<LearningRate> 0.1 <Params> [ 1 2 ]\n<IsGradient> T <Rank> 1 {NATURAL} "
        "<MaxChangePerMinibatch> 0.5",
    ),
    (
        "ClipGradient",
        "<Dim> 2 <ClippingThreshold> 15 <NormBasedClipping> T <NumElementsClipped> 3 "
        "<NumElementsProcessed> 7",
    ),
    ("SumGroup", "<Sizes> [ 1 1 ]\n"),
]


def test_old_files_are_read_as_kaldi_reads_them(kaldi):
    text = "<Nnet3> \ninput-node name=input dim=2\noutput-node name=output input=input\n\n"
    text += f"<NumComponents> {len(OLD_FORMS)}\n"
    for kind, body in OLD_FORMS:
        slash = "" if kind in ("NaturalGradientAffine", "SumGroup") else "/"
        text += f"<ComponentName> {kind} <{kind}Component> {body} <{slash}{kind}Component>\n"
    Path("old").write_text(text + "</Nnet3>\n")
    kaldi("nnet3-copy old wanted")
    Nnet.read("old").write("got")
    assert Path("got").read_bytes() == Path("wanted").read_bytes()


def test_an_old_column_map_of_floats():
    floats = b"FV \4\3\0\0\0" + np.array([1, 0, 0], "<f4").tobytes()
    data = b"<PermuteComponent> <ColumnMap> " + floats + b"</PermuteComponent> "
    assert COMPONENT.read(Reader.of(data, binary=True)).column_map.tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("case", "weights", "bias"),
    [
        ("AffineComponent", (0, 0.05), (0, 1)),
        (
            "NaturalGradientAffineComponent param-stddev=2 bias-mean=3 bias-stddev=.1",
            (0, 2),
            (3, 0.1),
        ),
        ("FixedAffineComponent", (0, 1), (0, 1)),
        ("BlockAffineComponent num-blocks=4", (0, 0.1), (0, 1)),
        ("RepeatedAffineComponent num-repeats=4 bias-mean=1", (0, 0.1), (1, 0)),
    ],
)
def test_initial_distributions(case, weights, bias):
    component = make_component(f"{case} input-dim=400 output-dim=2000")
    for array, (mean, stddev) in (component.linear_params, weights), (component.bias_params, bias):
        assert array.dtype == np.float32
        assert (array.mean(), array.std()) == pytest.approx((mean, stddev), abs=0.07 * stddev)


def test_parameters_from_files():
    write_object("matrix", MATRIX, matrix := randn(0, 3, 5))
    write_object("vector", VECTOR, vector := randn(1, 4), binary=False)
    for kind in "Affine", "NaturalGradientAffine", "FixedAffine":
        component = make_component(f"{kind}Component matrix=matrix")
        assert (np.column_stack([component.linear_params, component.bias_params]) == matrix).all()
    assert (
        make_component("LinearComponent matrix=matrix input-dim=5").linear_params == matrix
    ).all()
    assert make_component("FixedScaleComponent scales=vector").scales == pytest.approx(vector)
    assert make_component("FixedBiasComponent bias=vector").bias == pytest.approx(vector)
    for case in [
        "PerElementScaleComponent vector=vector",
        "NaturalGradientPerElementScaleComponent scales=vector",
        "PerElementOffsetComponent vector=vector dim=8",
    ]:
        assert flatten(make_component(case).parameters()) == pytest.approx(vector)
    with pytest.raises(NnetError, match="size 3 x 4, not 3 x 7"):
        make_component("AffineComponent matrix=matrix input-dim=7")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("AffineComponent input-dim=3", "input-dim= and output-dim= must be given"),
        ("AffineComponent input-dim=3 output-dim=0", "output-dim=: expected a positive integer"),
        ("AffineComponent input-dim=99999 output-dim=99999", "at most"),
        ("AffineComponent input-dim=3 output-dim=3 max-chnge=1", "did you mean max-change"),
        ("AffineComponent input-dim=3 output-dim=3 learning-rate=-1", "not negative"),
        ("AffineComponent matrix=nowhere", "nowhere"),
        ("LinearComponent input-dim=3 output-dim=3 rank-in=0", "cannot be 0"),
        (
            "BlockAffineComponent input-dim=5 output-dim=4 num-blocks=2",
            "2 does not divide input-dim",
        ),
        ("RepeatedAffineComponent input-dim=2 output-dim=4 num-repeats=4", "does not divide"),
        ("BatchNormComponent dim=6 block-dim=4", "block-dim 4 does not divide dim 6"),
        ("BatchNormComponent dim=2000000000", "at most"),
        ("NormalizeComponent", "dim= and input-dim="),
        ("DropoutComponent dim=3 dropout-proportion=2", "from 0 to 1"),
        ("PermuteComponent column-map=0,2", "not a permutation"),
        ("SumGroupComponent sizes=2,0", "positive"),
        ("ElementwiseProductComponent input-dim=3 output-dim=3", "two factors"),
        ("ClipGradientComponent dim=3 clipping-threshold=-1", "not negative"),
    ],
)
def test_bad_settings_are_refused(case, message):
    with pytest.raises(NnetError, match=message):
        make_component(case)


@pytest.mark.parametrize("per_frame", [False, True])
def test_dropout_masks(device, per_frame):
    case = f"DropoutComponent t=0:500:1 dim=8 dropout-proportion=0.3 dropout-per-frame={per_frame}"
    bench = Bench(case, device=device)
    x, dy = bench.data(0)
    y, dx = bench.run(x, dy)
    mask = y != 0
    assert mask.mean() == pytest.approx(0.7, abs=0.05)
    assert (mask == mask[:, :1]).all() == per_frame
    assert (y == x * mask).all() and (dx == dy * mask).all()


def test_batch_normalisation_in_test_mode_uses_its_statistics(device):
    bench = Bench("BatchNormComponent t=0:20:1 dim=6 block-dim=3 target-rms=2", device=device)
    x, dy = bench.data(0)
    trained, _ = bench.run(3 * x + 1, dy)
    bench.component.set_test_mode(True)
    bench.component.zero_stats()  # which must spare them now
    y, dx = bench.run(3 * x + 1, dy)
    assert y == pytest.approx(trained, abs=1e-5)
    assert dx == pytest.approx(dy * (bench.run(3 * x + 2, dy)[0] - y), abs=1e-5)
    bench.component.add(1.0, other := bench.component.copy())
    assert to_host(bench.component.stats_sum) == pytest.approx(2 * to_host(other.stats_sum))


def test_batch_normalisation_without_statistics_warns_and_stays_finite(caplog):
    bench = Bench("BatchNormComponent dim=3 test-mode=true")
    x, dy = bench.data(0)
    assert bench.run(x, dy)[0] == pytest.approx(x, rel=1e-3)
    assert "no statistics" in caplog.text
