"""Each kind of bad input, in each tool that can meet it: one error, and the old output stays.

The trainers and converters of nnet1 have their table in tests/nnet1/test_refusals.py.
"""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.io.posterior import POSTERIOR, Posterior
from tests.support.data import randn, save_table
from tests.support.forward import CONFIGS, affine, layer, make_network
from tests.support.nnet1 import line
from tests.support.shell import Ours

GET = "nnet3-get-egs --num-pdfs=4 --num-frames=4 --left-context=5 --right-context=4"
RBM = "rbm-train-cd1-frmshuff --minibatch-size=8"
CAP = "ulimit -v 4000000;"
TOPOLOGY = """<Topology> <TopologyEntry> <ForPhones> 1 </ForPhones> <State> 0 <PdfClass> 0
<Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State> </TopologyEntry> </Topology>"""
HMM = f"""<TransitionModel> {TOPOLOGY} <Triples> 1 1 0 3 </Triples>
<LogProbs> [ 0 -0.7 -0.7 ] </LogProbs> </TransitionModel>"""
PREPARE = f"""
{GET} ark:feats ark:post ark:egs
{GET} --compress=false ark:vast ark:post ark:vast.egs
{GET} ark:wide ark:post ark:wide.egs
nnet3-get-egs --num-pdfs=4 ark:feats ark:post ark:bare.egs
nnet3-copy-egs ark:egs ark,t:- | sed '0,/^  [^ ]* /s//  nan /' > nan.egs
nnet3-init --binary=false fixed.config - |
  sed '0,/<BiasParams>  . [^ ]*/s//<BiasParams> [ nan/' >nan
nnet3-init --binary=false norm.config - | sed 's/<StatsVar>  . 0/<StatsVar> [ nan/' >nan.stats
nnet3-am-init hmm tdnn mdl
nnet-initialize rbm.proto rbm
"""


def config(*lines, output):
    return f"input-node name=input dim=3\n{''.join(lines)}output-node name=output input={output}\n"


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name in "tdnn", "ivector", "xvector", "recurrent":
            make_network(name, name)
        features = {f"u{n}": randn(n, 12, 3) for n in range(3)}
        save_table("ark:feats", features)
        save_table("ark:vast", {key: 1e25 * matrix for key, matrix in features.items()})
        save_table("ark:wide", {"u0": randn(0, 12, 5)})
        save_table("ark:hollow", {"u0": randn(0, 0, 0)})
        labels = Posterior.of_alignment(np.arange(12, dtype=np.int32) % 4)
        save_table("ark:post", dict.fromkeys(features, labels), POSTERIOR)
        features["u1"][4, 1] = np.nan
        save_table("ark:nan.ark", features)
        for name, text in {
            "out": "old",
            "void": "",
            "hmm": HMM,
            "gmm": HMM + " <DIMENSION> 3 ",
            "counts": "[ 1 2 3 4 ]",
            "rbm.proto": line("Rbm", 3, 4, "<VisibleType> gauss <HiddenType> bern"),
            "fixed.config": CONFIGS["tdnn"].replace("=Affine", "=FixedAffine"),
            "nan.config": config(
                layer("a", "NoOp", "dim=3 backprop-scale=nan", "input"), output="a"
            ),
            "norm.config": config(layer("a", "BatchNorm", "dim=3", "input"), output="a"),
            "deep.config": config(output="Offset(" * 9999 + "input" + ", 1)" * 9999),
            "large.config": config(affine("a", 10**6, 10**6, "input"), output="a"),
        }.items():
            Path(name).write_text(text)
        Path("billion").write_bytes(b"u0 \0BFM \4\0\xca\x9a\x3b\4\3\0\0\0")
        Ours(folder)(PREPARE)
    return folder


@pytest.fixture(autouse=True)
def files(prepared, tmp_path):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)


def each(tools, argument, *mentions, status=255):
    return [(tool.replace("{}", argument), mentions, status) for tool in tools]


FORWARD = [
    "nnet3-compute tdnn {} ark:out",
    "nnet3-compute-batch tdnn {} ark:out",
    "nnet3-xvector-compute xvector {} ark:out",
]
MAKING = [
    f"{GET} {{}} ark:post ark:out",
    "nnet3-get-egs-dense-targets {} ark:feats ark:out",
    "nnet3-get-egs-simple input={} ark:out",
]
FEATURES = [*FORWARD, *MAKING, f"{RBM} rbm {{}} out", "feat-to-post {} ark:out"]
COPYING = [f"nnet3-{verb}-egs {{}} ark:out" for verb in ("copy", "shuffle", "subset", "merge")]
SCORING = [
    "nnet3-train tdnn {} out",
    "nnet3-compute-prob tdnn {}",
    "nnet3-compute-from-egs tdnn {} ark:out",
    "nnet3-combine tdnn {} out",
    "nnet3-acc-lda-stats tdnn {} out",
    "nnet3-show-progress tdnn tdnn {}",
]
ON_EGS = [tool.replace("{}", "ark:egs").replace("tdnn", "{}") for tool in SCORING]
ON_FEATURES = [f"nnet3-{t} {{}} ark:feats ark:out" for t in ("compute", "xvector-compute")]
RUNNING = [*ON_EGS, *ON_FEATURES, "nnet3-compile-debug --run {}", "nnet3-average {} tdnn out"]
SECOND_OUTPUT = [
    "nnet3-train --write-cache={} tdnn ark:egs out",
    "nnet3-xvector-compute --cached-compiler-out={} xvector ark:feats ark:out",
    "nnet3-compile-debug --write-request=out tdnn {}",
    "nnet3-copy-egs ark:egs ark:{} ark:out",
]

CASES = [
    *each([*FORWARD, FEATURES[-2]], "ark:wide", "u0", "5", "takes 3"),
    *each(FEATURES, "ark:nan.ark", "u1", "NaN"),
    *each(FEATURES, "ark:billion", "billion", "u0", "cut short"),
    *each(FEATURES, "'ark:cat feats; exit 3 |'", "cat feats", "status 3"),
    *each([*FORWARD, *MAKING], "ark:hollow", " no ", status=1),
    *each([*COPYING, *SCORING[:2]], "ark:void", "no examples", status=1),
    *each(SCORING[2:], "ark:void", "no examples"),
    *each(["ali-to-post {} ark:out", FEATURES[-1]], "ark:void", "there are no", status=1),
    *each(["paste-post {} 4:4 ark:post ark:post ark:out"], "ark:void", "no utterance", status=1),
    *each([*COPYING, *SCORING], "'ark:head -c 700 egs |'", "head -c", "u0-", "byte"),
    *each(SCORING, "ark:wide.egs", "u0-0", "5 columns", "takes 3"),
    *each(SCORING, "ark:nan.egs", "u0-0", "features", "NaN"),
    *each(SCORING, "ark:bare.egs", "u0-0", "lacks frames", "--left-context"),
    *each(ON_EGS, "ivector", "no i-vectors", "--online-ivectors"),
    *each(ON_FEATURES, "ivector", "needs i-vectors"),
    *each(RUNNING, "nan", "nan: the parameters of front.affine hold NaN"),
    *each(RUNNING[-4:], "gmm", "a GMM"),
    *each(SECOND_OUTPUT, "'| cat >/dev/null; exit 4'", "status 4"),
    *each(["nnet3-copy {} out", "nnet3-am-copy {} out"], "egs", "an archive"),
    *each(["nnet3-compute --use-priors {} ark:feats ark:out"], "tdnn", "raw", "--use-priors"),
    *each(SCORING[:1], "ark:vast.egs", "diverged", "u0-0", "finite"),
    *each([f"{RBM} rbm {{}} out"], "ark:vast", "diverged", "u2", "finite"),
    *each(SCORING[4:5], "ark:vast.egs", "overflow"),
    ("nnet3-copy nan.stats out", ["not written", "statistics of a"], 255),
    ("nnet3-copy nan out", ["not written", "front.affine"], 255),
    ("nnet3-copy --learning-rate=1e300 tdnn out", ["learning rate of front.affine"], 255),
    ("nnet3-am-adjust-priors --prior-floor=inf mdl counts out", ["priors hold"], 255),
    ("nnet3-am-init 'sed s/-0.7/nan/ hmm |' tdnn out", ["transitions hold NaN"], 255),
    ("nnet-set-learnrate --coef=inf rbm out", ["finite"], 255),
    ("nnet-initialize void out", ["void", "empty"], 255),
    (r"""nnet3-init "tr '\n' '\r' <fixed.config |" out""", ["line 1", "CR alone"], 255),
    ("nnet3-init nan.config out", ["line 2", "backprop-scale", "NaN"], 255),
    ("nnet3-init deep.config out", ["line 2", "128"], 255),
    ("nnet3-init large.config out", ["line 2", "at most"], 255),
    ("nnet3-compile-debug --frames=100000000 tdnn out", ["more than 33554432 rows"], 255),
    *each(
        [
            "nnet3-compute --extra-left-context={} recurrent ark:feats ark:out",
            "nnet3-compile-debug --frames={} recurrent out",
        ],
        "500000",
        "65536 frames",
    ),
]


@pytest.mark.parametrize(("command", "mentions", "status"), CASES, ids=[c[0] for c in CASES])
def test_refusal(ours, command, mentions, status):
    ours.refuses(CAP + command, *mentions, status=status)
    assert Path("out").read_text() == "old" and not list(Path().glob(".*"))


def test_ordinary_runs_fit_under_the_memory_cap(ours):
    commands = [FORWARD[0].format("ark:feats"), SCORING[0].format("ark:egs")]
    ours(CAP + "; ".join([*commands, "nnet3-compile-debug --run --srand=-1 recurrent"]))
    assert Path("out").read_bytes().startswith(b"\0B<Nnet3>")


@pytest.mark.parametrize(
    "edit", [r"s/$/\r/", r"1s/^/\xef\xbb\xbf/", r"s/ /\t/g", r"s/$/  /", r"s/$/\n/"]
)
def test_line_endings_and_blanks_change_nothing(ours, edit):
    for tool, source in [
        ("nnet3-init {} -", "cat fixed.config"),
        ("nnet3-am-copy {} -", "nnet3-am-copy --binary=false mdl -"),
        ("nnet3-copy-egs ark:{} ark:-", "nnet3-copy-egs ark:egs ark,t:-"),
    ]:
        clean, edited = tool.format("clean"), tool.format("'the same'")
        ours(f"{source} >clean; sed '{edit}' clean >'the same'; {clean} >a; {edited} | cmp a")


@pytest.mark.skipif(sys.platform != "linux", reason="descendants are found through /proc")
@pytest.mark.parametrize("tool", [SCORING[0], FORWARD[0]])
def test_a_terminated_tool_ends_every_process_of_its_pipes(tool):
    """They all hold the tool's standard error, so that closes only once they have ended."""
    source = "ark:(echo started >&2; exec sleep 90) & wait |"
    words = [word.format(source) for word in tool.split()]
    command = [sys.executable, "-m", "pykaldi_nnet", *words]
    with subprocess.Popen(command, 0, stderr=subprocess.PIPE) as process:
        assert b"started\n" in process.stderr
        process.terminate()
        process.communicate(timeout=60)
    assert process.returncode == -signal.SIGTERM and Path("out").read_text() == "old"


def test_a_model_with_nan_can_still_be_described(ours):
    assert "nan" in ours("nnet3-info nan").out
