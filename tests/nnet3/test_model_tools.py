"""The tools that make, describe and edit models, against Kaldi's."""

from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.io.entries import ALIGNMENT
from pykaldi_nnet.nnet3.model_files import read_am
from pykaldi_nnet.nnet3.network import Nnet
from tests.support.data import assert_same_text, relative_error, save_table
from tests.support.shell import ROOT

CONFIG = """
input-node name=ivector dim=2
input-node name=input dim=3  # a comment
component name=lda type=FixedAffineComponent input-dim=8 output-dim=8
component-node name=lda component=lda input=Append(Offset(input, -1), input, ReplaceIndex(ivector, t, 0))
component name=l1.affine type=NaturalGradientAffineComponent input-dim=16 output-dim=12 max-change=0.5
component-node name=l1.affine component=l1.affine input=Append(lda, Offset(lda, 2))
component name=l1.drop type=DropoutComponent dim=12 dropout-proportion=0.1
component-node name=l1.drop component=l1.drop input=l1.affine
component name=l1.norm type=BatchNormComponent dim=12
component-node name=l1.norm component=l1.norm input=l1.drop
dim-range-node name=half input-node=l1.norm dim-offset=6 dim=6
component name=l2.repeat type=RepeatedAffineComponent input-dim=12 output-dim=6 num-repeats=3
component-node name=l2.repeat component=l2.repeat input=Append(half, IfDefined(Offset(l2.repeat, -2)))
component name=final type=AffineComponent input-dim=6 output-dim=6 learning-rate-factor=0.5
component-node name=final component=final input=Round(l2.repeat, 2)
component name=scale type=FixedScaleComponent dim=6
component-node name=scale component=scale input=final
output-node name=output input=Offset(scale, 1)
component name=side type=LinearComponent input-dim=12 output-dim=2
component-node name=side component=side input=l1.norm
output-node name=output-side input=side objective=quadratic
"""  # noqa: E501
MORE = """component name=side type=NoOpComponent dim=12
component name=mask type=DropoutMaskComponent output-dim=2
component name=drop type=GeneralDropoutComponent dim=6
component-node name=drop component=drop input=scale
output-node name=output input=drop
input-node name=spare dim=1
"""
TOPOLOGY = """<Topology>
<TopologyEntry> <ForPhones> 2 3 </ForPhones>
<State> 0 {} <Transition> 0 0.75 <Transition> 1 0.25 </State>
<State> 1 <PdfClass> 1 <Transition> 1 0.5 <Transition> 2 0.5 </State>
<State> 2 </State> </TopologyEntry>
<TopologyEntry> <ForPhones> 1 </ForPhones>
<State> 0 <PdfClass> 0 <Transition> 1 1.0 </State> <State> 1 </State> </TopologyEntry>
</Topology>
"""
PDF_CLASSES = {"hmm": "<PdfClass> 0", "chain": "<ForwardPdfClass> 0 <SelfLoopPdfClass> 1"}
TREE = """ContextDependency 3 1 ToPdf SE 1 [ 1 ] { CE 0
TE -1 2 ( SE 0 [ 0 1 ] { CE 1 SE 2 [ 2 ] { CE 2 CE 3 } } TE 0 4 ( CE 4 CE 4 CE 5 CE 4 ) ) }
EndContextDependency
"""


def write_inputs(topology="hmm"):
    Path("config").write_text(CONFIG)
    Path("more.config").write_text(MORE)
    Path("topo").write_text(TOPOLOGY.format(PDF_CLASSES[topology]))
    Path("tree").write_text(TREE)


# Kaldi invents statistics for a batch-norm that has none, so this one is given some.
MAKE = """nnet3-init --binary=false config - |
sed 's/<Count> 0 <StatsMean> .*/<Count> 8 <StatsMean> [ 1 2 3 4 5 6 1 2 3 4 5 6 ]/
s/^<StatsVar> .*/<StatsVar> [ 1 2 3 4 5 6 1 2 3 4 5 6 ]/' | nnet3-copy - a.raw
nnet3-am-init tree topo a.raw a.mdl
"""


def same_files(first, second):
    return Path(first).read_bytes() == Path(second).read_bytes()


def graph(name):
    return Path(name).read_bytes().split(b"<NumComponents>")[0]


def compare(kaldi, ours, commands, **tolerances):
    """Each command writes a model to standard output; the two sides' text forms must agree."""
    script = "\n".join(command.replace(" ", " --binary=false ", 1) + " -" for command in commands)
    assert_same_text(ours(script).out, kaldi(script).out, **{"rel": 1e-5, "abs": 2e-6} | tolerances)


@pytest.mark.parametrize("topology", PDF_CLASSES)
def test_files_and_info_are_kaldis(kaldi, ours, topology):
    write_inputs(topology)
    kaldi(MAKE + "copy-tree tree tree.bin; echo '[ 1 2 3 4 5 7 ]' > counts")
    script = """nnet3-am-init tree.bin topo a.raw X.new
        nnet3-am-adjust-priors a.mdl counts X.mdl
        nnet3-am-copy --binary=false X.mdl X.txt
        nnet3-am-copy X.txt X.again
        nnet3-am-init X.txt a.raw X.init
        nnet3-copy --binary=false X.mdl X.rawtxt
        nnet3-am-copy --raw X.mdl X.raw
        nnet3-am-info X.mdl; nnet3-info a.raw"""
    wanted = kaldi(script.replace("X", "k")).out
    assert_same_text(ours(script.replace("X", "o")).out, wanted)
    for suffix in ("new", "mdl", "txt", "again", "init", "rawtxt", "raw"):
        assert same_files(f"o.{suffix}", f"k.{suffix}"), suffix


def test_initialised_networks_have_kaldis_graph_and_follow_the_seed(kaldi, ours):
    write_inputs()
    script = "nnet3-init config X.0; nnet3-init X.0 more.config X.1"
    kaldi(script.replace("X", "k"))
    assert "the component mask" in ours(script.replace("X", "o")).err
    assert graph("o.1") == graph("k.1")
    assert Nnet.read("o.1").component_names == Nnet.read("k.1").component_names
    ours("nnet3-init --srand=0 config same; nnet3-init --srand=-3 config other")
    assert same_files("o.0", "same") and not same_files("o.0", "other")


def test_edits(kaldi, ours):
    write_inputs()
    kaldi(MAKE)
    Path("edits").write_text("# rates\nset-learning-rate name=l*.affine learning-rate=0.25\n")
    options = [
        "--learning-rate=0.02 --scale=0.5 --edits-config=edits",
        "--edits='set-learning-rate-factor name=f* learning-rate-factor=3;"
        "set-learning-rate learning-rate=2'",
        "--nnet-config=more.config --edits='set-dropout-proportion proportion=0.3'",
        "--nnet-config=more.config --edits=remove-orphans",
        "--nnet-config=more.config --edits='remove-orphan-nodes remove-orphan-inputs=true'",
        "--edits='remove-output-nodes name=*-side; remove-orphan-nodes; remove-orphan-components'",
        "--edits='rename-node old-name=l1.norm new-name=n; rename-node old-name=half new-name=h'",
        "--scale=2 --edits='convert-to-fixed-affine name=l1*; reduce-rank name=final rank=2'",
        "--prepare-for-test",
    ]
    commands = [f"nnet3-copy {option} a.raw" for option in [*options, "--batchnorm-test-mode"]]
    extra = "--convert-repeated-to-block --set-raw-nnet='nnet3-copy --scale=3 a.raw - |'"
    commands += [f"nnet3-am-copy {option} a.mdl" for option in [options[0], *options[-2:], extra]]
    compare(kaldi, ours, commands, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("size", ["bottleneck-dim=3", "energy-threshold=0.5"])
def test_apply_svd(kaldi, ours, size):
    write_inputs()
    command = f"nnet3-copy --edits='apply-svd name=l1* {size} shrinkage-threshold=0.9' a.raw"
    kaldi(f"{MAKE}{command} k.raw")
    ours(f"{command} o.raw")
    products = []
    for name in ("o.raw", "k.raw"):  # singular vectors have arbitrary signs
        nnet = Nnet.read(name)
        first, second = (component.linear_params for component in nnet.components[-2:])
        products.append(second @ first)
        first[...], second[...] = abs(first), abs(second)
        nnet.write(f"{name}.txt", binary=False)
    assert relative_error(*products) < 1e-4
    assert_same_text(Path("o.raw.txt").read_text(), Path("k.raw.txt").read_text())


def test_average(kaldi, ours):
    write_inputs()
    kaldi(MAKE + "nnet3-init --srand=2 config b.raw")
    options = ["", "--weights=1:2:5", "--num-threads=2"]
    compare(kaldi, ours, [f"nnet3-average {option} a.raw b.raw a.mdl" for option in options])


def test_train_transitions(kaldi, ours):
    write_inputs()
    kaldi(MAKE)
    count = len(read_am("a.mdl").transitions.log_probs) - 1
    ids = 1 + (count * np.random.RandomState(0).rand(3, 40) ** 3).astype(np.int32)
    save_table("ark:ali", dict(zip("abc", ids, strict=True)), ALIGNMENT)
    options = [
        "",
        "--share-for-pdfs --set-priors=false",
        "--transition-floor=0.4 --prior-floor=0.1",
    ]
    compare(kaldi, ours, [f"nnet3-am-train-transitions {each} a.mdl ark:ali" for each in options])


def test_a_count_of_zero_gets_the_prior_floor(ours):
    write_inputs()
    ours(MAKE + "echo '[ 0 1 1 1 1 0 ]' | nnet3-am-adjust-priors --prior-floor=1e-4 a.mdl - a.mdl")
    assert read_am("a.mdl").priors == pytest.approx([1e-4, 0.25, 0.25, 0.25, 0.25, 1e-4])


def test_refusals_name_the_cause_and_keep_the_old_model(ours):
    write_inputs()
    ours(MAKE + "nnet3-init a.raw more.config b.raw; echo old > out; : > empty")
    for command, *mentions in [
        ("nnet3-copy empty", "empty", "the input is empty"),
        ("nnet3-copy config", "nnet3-init"),
        ("nnet3-copy 'head -c 2000 a.raw |'", "component l1.affine", "cut short"),
        ("nnet3-copy <(sed 's/<Nnet3>/<DIMENSION>/' a.mdl)", "GMM"),
        ("nnet3-copy --scale=1e39 a.raw", "NaN or infinity", "not written"),
        ("nnet3-copy --edits=remove-orphan a.raw", "--edits", "remove-orphans"),
        ("nnet3-copy --edits='remove-output-nodes name=*' a.raw", "every output"),
        ("nnet3-copy --edits='rename-node old-name=lda new-name=half' a.raw", "already"),
        ("nnet3-copy --edits='reduce-rank name=* rank=2 nme=x' a.raw", "did you mean name"),
        ("nnet3-init a.raw", "a.raw", "expected text"),
        ("nnet3-am-copy a.raw", "raw network"),
        ("nnet3-am-copy --edits='rename-node old-name=output new-name=y' a.mdl", "output"),
        ("nnet3-am-init topo tree a.raw", "topo", "decision tree"),
        ("nnet3-average a.raw b.raw", "b.raw", "components"),
        ("nnet3-average --weights=1:2:3 a.raw a.raw", "3 weights for 2 models"),
        ("nnet3-am-adjust-priors a.mdl 'echo [ 1 2 ] |'", "2 priors", "6 network outputs"),
        ("nnet3-am-train-transitions a.mdl 'ark:echo utt 1 999 |'", "utt", "999"),
    ]:
        ours.refuses(f"{command} out", *mentions)
        assert Path("out").read_text() == "old\n"


@pytest.mark.parametrize(
    "config", sorted((ROOT.parent / "shared" / "zoo").glob("*.config")), ids=lambda path: path.stem
)
def test_recipe_networks(live_kaldi, ours, config):
    live_kaldi(f"nnet3-init {config} a.raw")
    script = "nnet3-copy a.raw X.raw; nnet3-copy --binary=false a.raw X.txt; nnet3-info X.txt"
    wanted = live_kaldi(script.replace("X", "k")).out
    assert_same_text(ours(script.replace("X", "o")).out, wanted, rel=1.1e-2, abs=1e-3)
    assert same_files("o.raw", "k.raw") and same_files("o.txt", "k.txt")
    live_kaldi("nnet3-copy --prepare-for-test a.raw k.test")
    ours(f"nnet3-init {config} new.raw; nnet3-copy --prepare-for-test a.raw o.test")
    assert graph("new.raw") == graph("a.raw") and graph("o.test") == graph("k.test")
