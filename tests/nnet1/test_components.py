"""Every registered component type, against Kaldi, finite differences and the GPU."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.cli import load_tool
from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io.arrays import DOUBLE_MATRIX
from pykaldi_nnet.io.files import write_object
from pykaldi_nnet.matrix.device import seeded, to_host
from pykaldi_nnet.nnet1.component import REGISTRY, Reach
from pykaldi_nnet.nnet1.components.nesting import MAX_NESTING
from pykaldi_nnet.nnet1.correlation import Direct, Geometry, Spectral, fastest
from pykaldi_nnet.nnet1.diagnostics import minibatch_reports
from pykaldi_nnet.nnet1.inference import forward_many
from pykaldi_nnet.nnet1.network import Nnet
from pykaldi_nnet.nnet1.sgd import Sgd
from pykaldi_nnet.nnet1.streams import Streams
from tests.support.data import (
    assert_same_text,
    assert_tables_close,
    numeric_gradient,
    randn,
    relative_error,
)
from tests.support.nnet1 import (
    affine,
    assert_same_change,
    assert_same_loss,
    assert_trains_like_kaldi,
    head,
    line,
    write_corpus,
    write_proto,
)
from tests.support.shell import ROOT

RATES = "<LearnRateCoef> 0.7 <BiasLearnRateCoef> 0.3"
NO_CLIPS = "<GradClip> 0 <DiffClip> 0"
LSTM = f"<CellDim> 3 <ParamRange> 0.5 {NO_CLIPS} {RATES}"
PATCHES = "<PatchDim> {} <PatchStep> {} <PatchStride> {} <ParamStddev> 0.4 <BiasMean> 0"
POOLS = "<PoolSize> {} <PoolStep> {} <PoolStride> 2"
FRAME_POOLS = "<FeatureDim> 2 <CentralOffset> [ 0 1 ] <PoolSize> [ -3 2 ]"
STEP = "--use-gpu=no --learn-rate=0.003 --momentum=0.5 --l2-penalty=0.01 --l1-penalty=0.001"

NESTED = {
    "small": [affine(3, 2), line("Tanh", 2, 2)],
    "spliced": [line("Splice", 2, 4, "<BuildVector> -1 1 </BuildVector>")],
    "recurrent": [line("RecurrentComponent", 2, 3, f"{NO_CLIPS} <ParamScale> 0.5")],
    "twins": [line("ParallelComponent", 6, 4, "<NestedNnetProto> small small")],
    "selector": [affine(2, 3), line("HiddenSoftmax", 3, 3)],
    "sharp": [affine(2, 8, "<BiasRange> 30"), line("Softmax", 8, 8)],
}


@dataclass
class Case:
    """A component, which is tried above an affine layer so that its input derivative counts."""

    kind: str
    inputs: int
    outputs: int
    settings: str = ""
    below: str = ""
    """A type to put between the two."""
    step: str | None = STEP
    """Options under which Kaldi trains it as we do; None where there are none."""
    true_dx: bool = True
    """False where, like Kaldi, it passes back something other than the derivative."""

    def write_protos(self):
        for name, lines in NESTED.items():
            write_proto(name, *lines)
        between = [line(self.below, self.inputs, self.inputs)] if self.below else []
        own = line(self.kind, self.inputs, self.outputs, self.settings)
        write_proto("body", affine(6, self.inputs), *between, own)
        write_proto("head", *head(self.outputs))

    def network(self):
        """Ours, in float64, with weights that are all different."""
        self.write_protos()
        nnet = Nnet.from_prototype("body", seeded(1))
        if self.kind == "KlHmm":
            nnet.components[-1].counts = kl_counts()
            nnet.components[-1].check()
        nnet.move(lambda array: array.astype(np.float64) if array.dtype.kind == "f" else array)
        nnet.set_params(nnet.get_params() + 0.1 * randn(2, nnet.num_params))
        return nnet


def kl_counts():
    return randn(3, 3, 4, dtype=np.float64).clip(0)


CASES = {
    "affine": Case("AffineTransform", 4, 3, f"{RATES} <MaxNorm> 0.2"),
    "linear": Case("LinearTransform", 4, 3, "<LearnRateCoef> 0.7 <ParamStddev> 0.5"),
    "shift": Case("AddShift", 4, 4, "<InitParam> 0.2 <LearnRateCoef> 0.7"),
    "rescale": Case("Rescale", 4, 4, "<InitParam> 0.8 <LearnRateCoef> 0.7"),
    "splice": Case("Splice", 2, 6, "<ReadVector> [ -2 0 1 ]", true_dx=False),
    "copy": Case("Copy", 3, 4, "<BuildVector> 1:3 2 </BuildVector>", step=None),
    "sigmoid": Case("Sigmoid", 4, 4),
    "tanh": Case("Tanh", 4, 4),
    "softmax": Case("Softmax", 4, 4, true_dx=False),
    "hidden-softmax": Case("HiddenSoftmax", 4, 4),
    "block-softmax": Case("BlockSoftmax", 6, 6, "<BlockDims> 2:3,1", true_dx=False),
    "relu": Case("ParametricRelu", 4, 4),
    "learnt-relu": Case(
        "ParametricRelu", 4, 4,
        "<Alpha> 0.9 <Beta> 0.2 <AlphaLearnRateCoef> 0.7 <BetaLearnRateCoef> 0.3",
    ),
    "dropout": Case("Dropout", 4, 4, "<DropoutRate> 0.3", step=None),
    "no-dropout": Case("Dropout", 4, 4, "<DropoutRate> 0"),
    "length-norm": Case("LengthNormComponent", 4, 4, true_dx=False),
    "recurrent": Case("RecurrentComponent", 4, 3, f"{NO_CLIPS} {RATES} <ParamScale> 0.5"),
    "lstm": Case("LstmProjected", 4, 2, LSTM),
    "blstm": Case("BlstmProjected", 4, 4, LSTM),
    "convolution": Case("ConvolutionalComponent", 10, 12, f"{PATCHES.format(3, 1, 5)} {RATES}"),
    "strided-convolution": Case(
        "ConvolutionalComponent", 21, 6, f"{PATCHES.format(3, 2, 7)} <MaxNorm> 1"
    ),
    "sparse-convolution": Case("ConvolutionalComponent", 5, 4, PATCHES.format(2, 3, 5)),
    "max": Case("MaxPoolingComponent", 12, 4, POOLS.format(3, 3)),
    "overlapping-max": Case("MaxPoolingComponent", 14, 6, POOLS.format(3, 2), true_dx=False),
    "sparse-max": Case("MaxPoolingComponent", 8, 4, POOLS.format(1, 3), step=None),
    "mean": Case("AveragePoolingComponent", 8, 4, POOLS.format(2, 2)),
    "overlapping-mean": Case("AveragePoolingComponent", 10, 6, POOLS.format(3, 1), true_dx=False),
    "frame-pooling": Case("FramePoolingComponent", 10, 4, FRAME_POOLS, step=None),
    "weighted-frame-pooling": Case(
        "FramePoolingComponent", 10, 4,
        f"{FRAME_POOLS} <PoolWeight> [ 0.1 0.2 0.7 -1 2 ] <Normalize> T <LearnRateCoef> 0.5",
        step=None,
    ),
    "rbm": Case("Rbm", 4, 3, "<VisibleType> gauss <HiddenType> Bernoulli", step=None),
    "gaussian-rbm": Case(
        "Rbm", 4, 3, "<VisibleType> bern <HiddenType> Gaussian <HiddenBiasRange> 1", step=None
    ),
    "kl-hmm": Case("KlHmm", 4, 3, below="HiddenSoftmax", step=None),
    "sentence-mean": Case("SimpleSentenceAveragingComponent", 4, 4, true_dx=False),
    "shrunk-mean": Case(
        "SimpleSentenceAveragingComponent", 4, 4, "<GradientBoost> 1 <Shrinkage> 5"
    ),
    "sentence-sum": Case(
        "SimpleSentenceAveragingComponent", 4, 4, "<GradientBoost> 0.01 <OnlySumming> T",
        true_dx=False,
    ),
    # Kaldi trains the nested network with the default options, whatever it is told.
    "sentence-summary": Case(
        "SentenceAveragingComponent", 3, 5, "<NestedNnetProto> small <LearnRateFactor> 3",
        step="--use-gpu=no", true_dx=False,
    ),
    "parallel": Case("ParallelComponent", 9, 6, "<NestedNnetProto> small twins </NestedNnetProto>"),
    "parallel-recurrent": Case("ParallelComponent", 5, 5, "<NestedNnetProto> small recurrent"),
    "parallel-splice": Case(
        "ParallelComponent", 4, 7, "<NestedNnetProto> spliced recurrent", true_dx=False
    ),
    "bases": Case("MultiBasisComponent", 5, 2, "<SelectorProto> selector <BasisProto> small"),
    "idle-bases": Case(
        "MultiBasisComponent", 5, 3, "<SelectorProto> sharp <SelectorLearnRateCoef> 0.3",
        true_dx=False,
    ),
}  # fmt: skip
NOT_A_GRADIENT = {"idle-bases"}  # its selector ends in <Softmax>, and its derivative is scaled

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def run(command):
    """One of our tools, in this process: starting one for each check would take minutes."""
    name, *words = command.split()
    assert load_tool(name).run(words) == 0


def same_bytes(first, second):
    return Path(first).read_bytes() == Path(second).read_bytes()


def test_every_type_has_a_case_and_a_row_in_the_docs():
    markers = {kind.marker for kind in REGISTRY.values()}
    assert {f"<{case.kind}>" for case in CASES.values()} == markers
    page = (ROOT / "docs" / "nnet1-components.md").read_text()
    for kind in set(REGISTRY.values()):
        row = re.search(rf"^\| `{kind.marker}` \|.*", page, re.MULTILINE)[0]
        keys = kind.settings().keys() - {"<InputDim>", "<OutputDim>"}
        assert not [key for key in keys if key not in row], kind.marker


@each_case
def test_files_info_forward_and_training_match_kaldi(kaldi, case, capsys):
    write_corpus(lengths=(13, 2, 20, 6))
    case.write_protos()
    body = "nnet-initialize body body.nnet"
    if case.kind == "KlHmm":  # its prototype gives no counts
        write_object("counts", DOUBLE_MATRIX, kl_counts(), binary=False)
        body += "; nnet-concat 'nnet-copy --remove-last-components=1 body.nnet - |' "
        body += "<(echo '<KlHmm> 3 4'; cat counts) body.nnet"
    info = kaldi(
        f"{body}; nnet-copy --binary=false body.nnet text; nnet-copy text binary;"
        "nnet-forward body.nnet ark:feats.ark ark:kaldi.ark; nnet-info body.nnet"
    ).out

    for source, wanted in [("body.nnet", "body.nnet"), ("body.nnet", "text"), ("text", "binary")]:
        run(f"nnet-copy --binary={wanted != 'text'} {source} copy")
        assert same_bytes("copy", wanted), wanted
    assert_same_text(Nnet.read("body.nnet").info(), info)
    run("nnet-forward body.nnet ark:feats.ark ark:ours.ark")
    assert_tables_close("ark:ours.ark", "ark:kaldi.ark")

    if case.step is not None:
        train = f"nnet-train-perutt {case.step} ark:feats.ark ark:post.ark init.nnet"
        theirs = kaldi(
            f"nnet-concat body.nnet 'nnet-initialize head - |' init.nnet; {train} kaldi.nnet 2>&1"
            " | grep 'AvgLoss\\|ACCURACY'"
        ).out
        run(f"{train} ours.nnet")
        assert_same_loss(capsys.readouterr().err, theirs)
        assert_same_change("init.nnet", "ours.nnet", "kaldi.nnet")


@pytest.mark.parametrize("name", ["convolution", "learnt-relu", "parallel", "bases"])
def test_gradient_statistics_match_kaldi(kaldi, name, capsys):
    write_corpus(lengths=[20])
    CASES[name].write_protos()
    train = f"nnet-train-perutt {STEP} ark:feats.ark ark:post.ark init.nnet out"
    theirs = kaldi(f"cat body head | nnet-initialize - init.nnet; {train}").err
    run(train)
    logs = capsys.readouterr().err, theirs
    sections = (re.search("### GRADIENT.*?### END", log, re.DOTALL)[0] for log in logs)
    assert_same_text(*sections, rel=1e-2, abs=1e-3)


def passes(nnet, x, dy, streams=None, sgd=None, seed=5):
    """The output and the input's derivative; the statistics that trainers log must work too."""
    y, traces = nnet.propagate(x, streams, seeded(seed))
    dx = nnet.backpropagate(dy, traces, sgd, want_dx=True)
    assert "[1] output of" in "".join(minibatch_reports(nnet, traces, backward=True))
    return y, dx


@pytest.mark.parametrize("name", sorted(CASES.keys() - NOT_A_GRADIENT))
def test_derivatives_are_those_of_finite_differences(name):
    case = CASES[name]
    nnet = case.network()
    component = nnet.components[-1]
    component.exact_gradient = True  # of BlstmProjected
    streams = Streams([4, 2] if component.reach is Reach.STREAM else [8])
    x, dy = (randn(n, 8, dim, dtype=np.float64) for n, dim in enumerate([6, case.outputs]))

    def loss():
        return (nnet.forward(x, streams, seeded(5)) * dy).sum()

    stepped = nnet.copy()
    _, dx = passes(stepped, x, dy, streams, Sgd(learn_rate=0))
    if case.true_dx:
        assert relative_error(dx, numeric_gradient(loss, x)) < 1e-6
    gradients = stepped.components[-1].gradient()
    for weights, gradient in zip(component.parameters(), gradients, strict=True):
        wanted = 0 * weights if name == "relu" else numeric_gradient(loss, weights)
        assert relative_error(gradient, wanted) < 1e-6


@each_case
def test_a_copy_trains_alike_and_alone(case):
    nnet = case.network()
    x, dy = (randn(n, 9, dim, dtype=np.float64) for n, dim in enumerate([6, case.outputs]))
    passes(nnet, x, dy, sgd=Sgd(momentum=0.5))
    twin, before = nnet.copy(), nnet.get_params()
    passes(twin, x, dy, sgd=Sgd(momentum=0.5))
    assert (nnet.get_params() == before).all() and (twin.get_params() != before).any()
    passes(nnet, x, dy, sgd=Sgd(momentum=0.5))
    assert relative_error(twin.get_params(), nnet.get_params()) < 1e-12


@each_case
def test_the_gpu_computes_what_the_cpu_does(case, gpu):
    nnet = case.network()
    nnet.move(lambda array: array.astype(np.float32) if array.dtype.kind == "f" else array)
    twin, x, dy = nnet.copy().to(gpu), randn(0, 12, 6), randn(1, 12, case.outputs)
    for model, put in (nnet, to_host), (twin, gpu.put):
        for _ in range(2):
            y, traces = model.propagate(put(x), Streams([4, 3, 4]))
            dx = model.backpropagate(put(dy), traces, Sgd(momentum=0.5), want_dx=True)
        assert y.dtype == dx.dtype == np.float32
        assert all(minibatch_reports(model, traces, backward=True))
        model.write(name := f"{put.__name__}.nnet")
        model.results = y, dx, model.get_gradient(), Nnet.read(name).get_params()
    for got, wanted in zip(twin.results, nnet.results, strict=True):
        assert relative_error(got, wanted) < 1e-4
    assert_same_text(twin.info(), nnet.info(), abs=1e-3)


@each_case
def test_utterances_in_a_batch_do_not_affect_each_other(case):
    nnet = case.network()
    utterances = [randn(n, n, 6, dtype=np.float64) for n in (7, 1, 12, 3)]
    for x, y in zip(utterances, forward_many(nnet, utterances), strict=True):
        assert relative_error(y, nnet.forward(x)) < 1e-12


def test_parallel_networks_are_batched_as_far_as_their_content_allows():
    names = "parallel", "parallel-recurrent", "parallel-splice"
    assert [CASES[name].network().components[-1].reach for name in names] == list(Reach)


@pytest.mark.parametrize(("length", "taps", "step"), [(11, 4, 1), (8, 2, 3), (2, 2, 1), (1, 1, 1)])
def test_spectral_convolution_equals_direct(device, length, taps, step):
    geometry = Geometry(3, length, taps, step, (length - taps) // step + 1, 4)
    shapes = (5, 3 * length), (4, 3 * taps), (4,), (5, 4 * geometry.patches)
    x, filters, bias, dy = (device.put(randn(n, *shape)) for n, shape in enumerate(shapes))
    got, wanted = (
        [way.output(bias), way.input_derivative(dy), *way.gradients(dy)]
        for way in (Spectral(geometry, x, filters), Direct(geometry, x, filters))
    )
    assert max(map(relative_error, got, wanted)) < 2e-6


def test_convolution_at_recipe_size_trains_like_kaldi(ours, live_kaldi):
    write_corpus(dim=440)
    write_proto(
        "proto",
        line("ConvolutionalComponent", 440, 4224, f"{PATCHES.format(8, 1, 40)} <ParamStddev> 0.02"),
        line("MaxPoolingComponent", 4224, 1408, "<PoolSize> 3 <PoolStep> 3 <PoolStride> 128"),
        line(
            "ConvolutionalComponent", 1408, 2048, f"{PATCHES.format(4, 1, 11)} <ParamStddev> 0.02"
        ),
        *head(2048),
    )
    live_kaldi("nnet-initialize proto init.nnet")
    first, _, second, *_ = Nnet.read("init.nnet")
    assert (fastest(first.geometry), fastest(second.geometry)) == (Direct, Spectral)
    command = "nnet-train-perutt --use-gpu=no --learn-rate=1e-5 ark:feats.ark ark:post.ark"
    assert_trains_like_kaldi(ours, live_kaldi, command)


def test_frame_pooling_keeps_its_weights_a_distribution():
    nnet = CASES["weighted-frame-pooling"].network()
    passes(nnet, *(randn(n, 9, dim, dtype=np.float64) for n, dim in [(0, 6), (1, 4)]), sgd=Sgd())
    weights = nnet.components[-1].weights
    assert weights[:3].sum() == pytest.approx(1) and weights[3:].tolist() == [0, 1]


@pytest.mark.parametrize("name", ["sentence-summary", "parallel", "bases"])
def test_nested_networks_rest_at_learning_rate_zero(name):
    nnet = CASES[name].network()
    x, dy = (randn(0, 9, dim, dtype=np.float64) for dim in (6, nnet.output_dim))
    before = nnet.get_params()
    passes(nnet, x, dy, sgd=Sgd(learn_rate=0))
    assert (nnet.get_params() == before).all()


def test_length_normalisation_leaves_silence_alone():
    nnet = Nnet(CASES["length-norm"].network().components[1:])
    y, dx = passes(nnet, np.float32([[0, 0, 0, 0], [0, 3, 0, 4]]), np.ones((2, 4), np.float32))
    assert y == pytest.approx(np.array([[0, 0, 0, 0], [0, 0.6, 0, 0.8]])) and not dx[0].any()


# Initialisation

RBM = "<VisibleType> bern <HiddenType> bern"
WIDE_PATCHES = "<PatchDim> 4 <PatchStep> 1 <PatchStride> 4"
WIDE = [
    line("AffineTransform", 8, 400),
    line("AffineTransform", 8, 400, "<ParamStddev> 0.3 <BiasMean> 1 <BiasRange> 0.5"),
    line("LinearTransform", 8, 400),
    line("RecurrentComponent", 8, 400, NO_CLIPS),
    line("LstmProjected", 8, 4, "<CellDim> 400"),
    line("BlstmProjected", 8, 8, "<CellDim> 400 <ParamRange> 0.3"),
    line("ConvolutionalComponent", 8, 400, WIDE_PATCHES),
    line("ConvolutionalComponent", 8, 400, f"{WIDE_PATCHES} <ParamStddev> 2 <BiasRange> 5"),
    line("Rbm", 400, 400, RBM),
    line("Rbm", 400, 400, f"{RBM} <ParamStddev> 2 <VisibleBiasMean> 1 <VisibleBiasRange> 3 "
         "<HiddenBiasMean> -1 <HiddenBiasRange> 0.5"),
]  # fmt: skip
# For each array in a text model: the count, mean, standard deviation and mean absolute deviation.
SUMMARISE = r"""awk '{ for (i = 1; i <= NF; i++)
  if ($i == "[") { n = s = q = a = 0; inside = 1 }
  else if ($i == "]") { m = s / n; for (j = 0; j < n; j++) { d = v[j] - m; q += d * d; a += d < 0 ? -d : d }
                        print n, m, sqrt(q / n), a / n; inside = 0 }
  else if (inside) { v[n++] = $i; s += $i } }'"""  # noqa: E501


def test_random_weights_are_distributed_as_in_kaldi(ours, kaldi):
    for number, text in enumerate(WIDE):
        write_proto(f"proto{number}", text)
    command = f"for p in proto?; do nnet-initialize --binary=false $p -; done | {SUMMARISE}"
    mine, theirs = (np.loadtxt(side(command).out.splitlines()) for side in (ours, kaldi))
    for (count, mean, stddev, spread), wanted in zip(mine, theirs, strict=True):
        noise = 5 * wanted[2] / np.sqrt(count) + 1e-9
        assert count == wanted[0]
        assert [mean, stddev, spread] == pytest.approx(wanted[1:], abs=noise)


def test_initialisation_without_chance_is_kaldis_exactly(kaldi):
    Path("one").write_text("<Nnet> <Rescale> 2 2 [ 2 3 ] </Nnet>\n")
    Path("two").write_text("<AddShift> 2 2 [ -0.25 1 ] <Softmax> 2 2\n")
    lines = [
        line("ParallelComponent", 6, 6, "<NestedNnet> one two one </NestedNnet>"),
        line("ParallelComponent", 4, 4, "<NestedNnetProto> tanh </NestedNnetProto> "
             "<NestedNnetFilename> two </NestedNnetFilename>"),
        line("SentenceAveragingComponent", 2, 4, "<NestedNnetFilename> one"),
        *(line("MultiBasisComponent", 4, 2, f"<SelectorFilename> two {bases}")
          for bases in ["", "<BasisFilename> one", "<BasisFilenameVector> one two"]),
        line("KlHmm", 2, 3),
        line("Rbm", 2, 1, f"{RBM} <ParamStddev> 0 <VisibleBiasCmvnFilename> two"),
        *(line(c.kind, c.inputs, c.outputs, c.settings) for c in CASES.values()
          if not re.search("Transform|Recurrent|stm|Conv|Rbm|Proto", c.kind + c.settings)),
    ]  # fmt: skip
    write_proto("tanh", line("Tanh", 2, 2))
    for number, text in enumerate(lines):
        write_proto(f"proto{number:02}", text)
    theirs = kaldi("for p in proto??; do nnet-initialize --binary=false $p - 2>/dev/null; done").out
    for number in range(len(lines)):
        run(f"nnet-initialize --binary=false proto{number:02} model{number:02}")
    mine = "".join(path.read_text() for path in sorted(Path().glob("model??")))
    assert_same_text(mine, theirs, rel=1e-4, abs=0)


# Old files

LSTM_WEIGHTS = "[ 1\n2\n3\n4 ] [ 5\n6\n7\n8 ] [ 1 2 3 4 ] [ 5 ] [ 6 ] [ 7 ] [ 8 ]\n"
OLD_FORMS = [
    "<affinetransform> 1 2\n[ 1 2 ]\n[ 3 ]\n<sigmoid> 1 1\n<SOFTMAX> 1 1\n",
    "<Nnet> <AffineTransform> 1 1 <BiasLearnRateCoef> 2 <LearnRateCoef> 3 [ 1 ] [ 3 ] </Nnet>",
    "<Nnet> <LinearTransform> 1 1 [ 4 ] <AddShift> 1 1 [ 1 ] <Rescale> 1 1 [ 2 ] </Nnet>",
    "<Nnet> <Dropout> 2 2 <DropoutRetention> 0.8 <!EndOfComponent> </Nnet>",
    f"<LstmProjectedStreams> 1 1 <CellDim> 1 <ClipGradient> 5 {LSTM_WEIGHTS}",
    f"<BlstmProjectedStreams> 2 1 <CellDim> 1 <ClipGradient> 5 {LSTM_WEIGHTS * 2}",
    "<ConvolutionalComponent> 2 3 <PatchDim> 2 <PatchStep> 1 <PatchStride> 3 "
    "<Filters> [ 1 2 ] <Bias> [ 3 ]\n<MaxPoolingComponent> 1 2 <PoolSize> 2 <PoolStep> 1 "
    "<PoolStride> 1 <ParametricRelu> 1 1 [ 1 ] [ 0.5 ]\n",
    "<Nnet> <SimpleSentenceAveragingComponent> 2 2 </Nnet>",
    "<Nnet> <SimpleSentenceAveragingComponent> 2 2 <OnlySumming> 0 <!EndOfComponent> </Nnet>",
    "<rbm> 1 2 gauss bern [ 1 2 ] [ 3 4 ] [ 5 ]\n<blocksoftmax> 1 1 [ 1 ]\n",
]


def test_old_forms_are_read_as_kaldi_reads_them(kaldi):
    for number, text in enumerate(OLD_FORMS):
        Path(f"old{number}").write_text(text + "\n")
    kaldi("for old in old?; do nnet-copy $old $old.new 2>/dev/null; done")
    for number in range(len(OLD_FORMS)):
        run(f"nnet-copy old{number} ours")
        assert same_bytes("ours", f"old{number}.new"), number


# Refusals


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs", "settings", "mention"),
    [
        (
            "ConvolutionalComponent",
            10,
            12,
            "<PatchDim> 3 <PatchStep> 1",
            "<PatchStride> is missing",
        ),
        ("ConvolutionalComponent", 11, 12, PATCHES.format(3, 1, 5), "11 inputs are not a whole"),
        ("ConvolutionalComponent", 10, 13, PATCHES.format(3, 1, 5), "13 outputs are not a whole"),
        ("ConvolutionalComponent", 10, 12, PATCHES.format(3, 0, 5), "steps of 0"),
        ("MaxPoolingComponent", 12, 4, POOLS.format(3, 2), "do not fill 6 places"),
        ("AveragePoolingComponent", 12, 6, POOLS.format(3, 3), "2 pools of 2 columns"),
        ("FramePoolingComponent", 6, 4, FRAME_POOLS, "outside the 3 frames"),
        ("FramePoolingComponent", 10, 6, FRAME_POOLS, "do not make 6 outputs"),
        ("FramePoolingComponent", 10, 4, f"{FRAME_POOLS} <PoolWeight> [ 1 ]", "size 1, not 5"),
        ("FramePoolingComponent", 10, 2, "<FeatureDim> 2 <PoolSize> [ 2 ]", "<CentralOffset>"),
        ("BlockSoftmax", 5, 5, "", "<BlockDims> is missing"),
        ("BlockSoftmax", 5, 5, "<BlockDims> 2:2", "add up to 5"),
        ("ParametricRelu", 2, 3, "", "cannot be 3 outputs"),
        ("Rbm", 2, 2, "<VisibleType> bern <HiddenType> gaus", "did you mean gauss"),
        ("Rbm", 2, 2, "<VisibleType> bern", "<HiddenType> is missing"),
        ("Rbm", 2, 2, f"{RBM} <ParamStddev> inf", "NaN or infinite"),
        ("ParallelComponent", 3, 2, "", "make 0 inputs"),
        ("ParallelComponent", 3, 3, "<NestedNnetProto> small", "2 outputs, not 3 and 3"),
        ("ParallelComponent", 3, 3, "<NestedNnetProto> absent", "absent"),
        ("ParallelComponent", 3, 3, "<NestedNnetProto> proto proto", "nested more than 16 deep"),
        ("SentenceAveragingComponent", 3, 5, "", "give one of"),
        ("MultiBasisComponent", 5, 2, "<BasisProto> small", "give one of"),
        ("MultiBasisComponent", 5, 2, "<SelectorProto> selector", "4 inputs and 2 outputs"),
    ],
)
def test_a_bad_prototype_is_refused_with_its_line(kind, inputs, outputs, settings, mention):
    CASES["bases"].write_protos()
    write_proto("proto", line(kind, inputs, outputs, settings))
    with pytest.raises(NnetError, match=f"proto: line 2: <{kind}>: .*{mention}"):
        Nnet.from_prototype("proto", seeded(0))


def test_nesting_in_a_model_is_limited():
    def nested(depth):
        start = "<ParallelComponent> 1 1 <NestedNnetCount> 1 <NestedNnet> 1 <Nnet> "
        Path("deep").write_text(
            f"{start * depth}<Tanh> 1 1 {'</Nnet> </ParallelComponent> ' * depth}"
        )
        return Nnet.read("deep")

    with pytest.raises(NnetError, match="nested more than 16 deep"):
        nested(5000)
    assert nested(MAX_NESTING).forward(np.ones((1, 1), np.float32)) == pytest.approx(np.tanh(1))


@pytest.mark.parametrize(
    "model",
    [
        "<KlHmm> 1 2 [ 1 1 ]",
        "<MultiBasisComponent> 1 2 <Selector> <Tanh> 1 1 </Nnet> <NumBasis> 1 <Basis> 1 <Tanh> 1 1",
    ],
)
def test_inputs_that_must_be_probabilities_are_checked(model):
    Path("model").write_text(model)
    with pytest.raises(NnetError, match="must be probabilities"):
        Nnet.read("model").forward(np.float32([[0.5, 0.7]]))


@each_case
@pytest.mark.parametrize("binary", [True, False])
def test_a_damaged_model_is_refused_or_works(case, binary):
    Nnet(case.network().components[-1:]).write("whole", binary=binary)
    data, rng = Path("whole").read_bytes(), np.random.RandomState(0)
    for place in rng.randint(len(data), size=25):
        for rest in b"", bytes([rng.choice(list(b"\0\xff-09 <"))]) + data[place + 1 :]:
            Path("damaged").write_bytes(data[:place] + rest)
            try:
                with np.errstate(all="ignore"):
                    nnet = Nnet.read("damaged")
                    if nnet.components and nnet.input_dim < 1000:
                        y = nnet.forward(np.zeros((2, nnet.input_dim), np.float32))
                        assert y.shape == (2, nnet.output_dim)
            except NnetError as error:
                assert "damaged: " in str(error) or "probabilities" in str(error)
