"""nnet3-compute, nnet3-compute-batch and nnet3-xvector-compute."""

import math
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.io.arrays import VECTOR
from pykaldi_nnet.io.streamed import STREAMED_MATRIX, StreamedMatrix
from pykaldi_nnet.matrix.device import CPU
from pykaldi_nnet.nnet3 import cache, operations
from pykaldi_nnet.nnet3.cache import CachingCompiler
from pykaldi_nnet.nnet3.execution.executor import Executor
from pykaldi_nnet.nnet3.indexes import make_indexes
from pykaldi_nnet.nnet3.inference import frames, runner
from pykaldi_nnet.nnet3.inference.frames import FrameComputer
from pykaldi_nnet.nnet3.inference.freezing import freeze
from pykaldi_nnet.nnet3.inference.options import ChunkOptions
from pykaldi_nnet.nnet3.inference.reach import reach
from pykaldi_nnet.nnet3.inference.utterances import Utterance
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.request import ComputationRequest, IoSpecification
from tests.support.data import assert_tables_close, load_table, randn, relative_error, save_table
from tests.support.forward import CONFIGS, affine, layer, make_network
from tests.support.large import treat_as_large

LENGTHS = [1, 2, 12, 0, 61, 25, 24]
ONLINE = "--online-ivectors=ark:online --online-ivector-period=5"
EDGES = "--extra-left-context=5 --extra-left-context-initial=0"
BOTH_EDGES = f"{EDGES} --extra-right-context=4 --extra-right-context-final=1"

FACTORED = (
    "input-node name=input dim=3\n"
    + affine("in", 3, 1300, "input")
    + layer("in.relu", "RectifiedLinear", "dim=1300", "in")
    + layer("in.norm", "BatchNorm", "dim=1300 block-dim=100", "in.relu")
    + layer(
        "down", "Tdnn", "input-dim=1300 output-dim=96 time-offsets=-3,0 use-bias=false", "in.norm"
    )
    + layer("up", "Tdnn", "input-dim=96 output-dim=130 time-offsets=0,1", "down")
    + layer("up.norm", "BatchNorm", "dim=130", "up")
    + layer("up.relu", "RectifiedLinear", "dim=130", "up.norm")
    + affine("spliced", 390, 130, "Append(Offset(up.relu, -2), up.relu, Offset(up.relu, 2))")
    + layer("sum", "NoOp", "dim=130", "Sum(Scale(0.66, up.relu), spliced)")
    + layer("out", "Tdnn", "input-dim=130 output-dim=7 time-offsets=-1,0,1", "sum")
    + layer("out.relu", "RectifiedLinear", "dim=7", "out")
    + "output-node name=output input=Sum(out, out.relu)"
)


def save_inputs(lengths=LENGTHS):
    save_table("ark:feats", {f"u{i}": randn(i, n, 3) for i, n in enumerate(lengths)})
    online = {f"u{i}": randn(i, n // 6 + 1, 2) for i, n in enumerate(lengths) if i != 2}
    save_table("ark:online", online)
    save_table("ark:speakers", {"s0": randn(0, 2), "s1": randn(1, 2)}, VECTOR)
    Path("utt2spk").write_text("".join(f"u{i} s{i % 3}\n" for i in range(len(lengths))))


def summary(result):
    return re.findall(r"Done \d+ utterances, failed for \d+", result.err)


@pytest.mark.parametrize("tool", ["nnet3-compute", "nnet3-compute-batch"])
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("tdnn", "--frame-subsampling-factor=3 --acoustic-scale=0.5 --apply-exp"),
        ("ivector", f"{ONLINE} --frame-subsampling-factor=3"),
        ("ivector", "--ivectors=ark:speakers --utt2spk=ark:utt2spk"),
        ("rounded", "--extra-left-context=3"),
        ("optional", "--frame-subsampling-factor=2"),
        ("optional", "--extra-right-context=4"),
        ("nested", "--extra-left-context=9 --frames-per-chunk=9"),
        ("recurrent", EDGES),
        ("bidirectional", f"{BOTH_EDGES} --frame-subsampling-factor=3"),
        ("pooled", BOTH_EDGES),
    ],
    ids=lambda value: re.sub(r"--(\w)[\w-]*=?(\d*)\S*", r"\1\2", value),
)
def test_frames_match_kaldi(kaldi, ours, tool, name, flags):
    make_network(name)
    save_inputs()
    command = f"{tool} --use-gpu=no --frames-per-chunk=11 {flags} net.raw ark:feats"
    assert summary(kaldi(f"{command} ark:wanted")) == summary(ours(f"{command} ark:got"))
    assert_tables_close("ark:got", "ark:wanted", 1e-5)


def test_minibatch_options(kaldi, ours, ours_on_gpu):
    make_network("bidirectional")
    save_inputs()
    flags = f"{BOTH_EDGES} --minibatch-size=3 --edge-minibatch-size=2 --ensure-exact-final-context"
    command = f"nnet3-compute-batch --frames-per-chunk=11 {flags} net.raw ark:feats"
    kaldi(f"{command} ark:wanted")
    for tools in ours, ours_on_gpu:
        tools(f"{command} ark,t:got", OMP_NUM_THREADS="2")
        assert_tables_close("ark:got", "ark:wanted", 1e-5)


def test_priors(kaldi, ours, ours_on_gpu):
    make_network("tdnn")
    save_inputs()
    Path("topo").write_text(
        "<Topology> <TopologyEntry> <ForPhones> 1 2 3 4 </ForPhones> <State> 0 <PdfClass> 0 "
        "<Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State> </TopologyEntry> "
        "</Topology>\n"
    )
    command = "nnet3-compute --use-priors --acoustic-scale=0.1 final.mdl ark:feats"
    kaldi(
        "gmm-init-mono topo 3 /dev/null tree; nnet3-am-init tree topo net.raw 0.mdl; "
        f"echo '[ 1 2 3 9 ]' | nnet3-am-adjust-priors 0.mdl - final.mdl; {command} ark:wanted"
    )
    for tools in ours, ours_on_gpu:
        tools(f"{command} ark:got")
        assert_tables_close("ark:got", "ark:wanted", 1e-5)
    ours.refuses("nnet3-compute --use-priors net.raw ark:feats ark:got", "net.raw")


@pytest.mark.parametrize("name", ["xvector", "pooled"])
@pytest.mark.parametrize(
    "flags",
    ["--min-chunk-size=15", "--chunk-size=20 --min-chunk-size=9",
     "--chunk-size=25 --min-chunk-size=13 --pad-input=false"],
    ids=["whole", "chunks", "unpadded"],
)  # fmt: skip
def test_xvectors_match_kaldi(kaldi, ours, ours_on_gpu, name, flags):
    make_network(name)
    save_inputs([2, 12, 0, 65, 25, 25])
    command = f"nnet3-xvector-compute --use-gpu=yes {flags} net.raw ark:feats"
    wanted = summary(kaldi(f"{command} ark:wanted"))
    for tools in ours, ours_on_gpu:
        assert summary(tools(f"{command} ark:got")) == wanted
        assert_tables_close("ark:got", "ark:wanted", 1e-4, VECTOR)


def test_xvector_caches_pass_both_ways(kaldi, ours):
    make_network("pooled")
    save_inputs([20, 30])
    command = "nnet3-xvector-compute --min-chunk-size=9 {} net.raw ark:feats ark:{}"
    ours(command.format("--cached-compiler-out=ours", "first"))
    kaldi(command.format("--cached-compiler-in=ours --cached-compiler-out=theirs", "wanted"))
    ours(command.format("--cached-compiler-in=theirs", "second"))
    for got in "ark:first", "ark:second":
        assert_tables_close(got, "ark:wanted", 1e-4, VECTOR)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [("tdnn", (5, 4)), ("ivector", (5, 4)), ("rounded", (5, 1)), ("optional", (2, 4)),
     ("recurrent", (math.inf, 1)), ("bidirectional", (math.inf, math.inf))],
)  # fmt: skip
def test_reach(name, wanted):
    assert reach(Nnet.from_config(CONFIGS[name])) == wanted


@pytest.mark.parametrize("name", ["tdnn", "rounded", "recurrent", "bidirectional"])
def test_batching_changes_nothing(monkeypatch, name):
    utterances = [Utterance(f"u{n}", randn(n, n, 3)) for n in (130, 3, 77, 1, 48, 24)]
    options = ChunkOptions(24, 2, 4, 4, 0, 0)
    computer = FrameComputer(make_network(name), chunking=options)

    def outputs(utterances):
        return [np.concatenate(list(y.blocks)) for _, y in computer.outputs(utterances)]

    alone = [outputs([utterance])[0] for utterance in utterances]
    monkeypatch.setattr(runner, "_CPU_FRAMES", 40)
    monkeypatch.setattr(runner, "_MAX_WAITING", 600)
    monkeypatch.setattr(frames, "_MAX_HELD", 100)
    for got, wanted in zip(outputs(utterances), alone, strict=True):
        assert relative_error(got, wanted) < 1e-5


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize(("sequences", "length", "step"), [(1, 700, 1), (5, 47, 1), (2, 30, 3)])
def test_freezing_changes_nothing(monkeypatch, device, large, sequences, length, step):
    if large:
        treat_as_large(monkeypatch)
    nnet = Nnet.from_config(FACTORED)
    for seed, component in enumerate(nnet.components):
        if component.type == "BatchNormComponent":
            component.count, component.stats_sum = 1, randn(seed, component.block_dim)
            component.stats_sumsq = component.stats_sum**2 + 1 + np.arange(component.block_dim) % 3
    operations.set_batchnorm_test_mode(nnet, True)
    times = {"input": np.arange(-7, length + 7), "output": np.arange(0, length, step)}
    rows = (
        [IoSpecification(name, make_indexes(np.arange(sequences), t[:, None]))]
        for name, t in times.items()
    )
    request, x = ComputationRequest(*rows), randn(0, sequences * (length + 14), 3)

    def output(nnet, device):
        computer = Executor(nnet, device).start(CachingCompiler(nnet).compile(request))
        return computer.run({"input": x})["output"]

    frozen = freeze(nnet, device)
    assert "in+in.relu+in.norm" in frozen.component_names and "out.relu" in frozen.component_names
    assert relative_error(output(frozen, device), output(nnet, CPU)) < 1e-5


def test_last_chunks_of_a_bidirectional_network_share_one_computation(monkeypatch, device):
    utterances = [Utterance(f"u{n}", randn(n, n, 3)) for n in range(1, 20)]
    options = ChunkOptions(24, 1, 4, 4)
    computer = FrameComputer(make_network("bidirectional"), device, options)
    alone = [next(iter(next(computer.outputs([one]))[1].blocks)) for one in utterances]
    compiled, compile_requests = [], cache.compile_requests
    monkeypatch.setattr(
        cache, "compile_requests", lambda *given: compiled.append(1) or compile_requests(*given)
    )
    for (_, got), wanted in zip(computer.outputs(utterances), alone, strict=True):
        assert relative_error(np.concatenate(list(got.blocks)), wanted) < 1e-5
    assert len(compiled) == 1


def test_an_hour_is_never_held_whole():
    config = f"input-node name=input dim=3\n{affine('wide', 3, 500, 'input')}"
    nnet = Nnet.from_config(f"{config}output-node name=output input=wide")
    hour = Utterance("hour", randn(0, 360_000, 3))
    tracemalloc.start()
    rows = sum(len(block) for _, y in FrameComputer(nnet).outputs([hour]) for block in y.blocks)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 360_000 and peak < 360_000 * 500 * 4 / 4


@pytest.mark.parametrize("form", ["ark", "ark,t"])
def test_a_streamed_matrix_is_an_ordinary_one(form):
    matrix = randn(0, 5, 3)
    save_table(f"{form}:whole", {"a": matrix})
    save_table(f"{form}:parts", {"a": StreamedMatrix(5, 3, np.split(matrix, [2]))}, STREAMED_MATRIX)
    assert Path("whole").read_bytes() == Path("parts").read_bytes()
    assert load_table("ark:whole", STREAMED_MATRIX)["a"][:2] == (5, 3)


@pytest.mark.parametrize(
    ("name", "command", "mentions"),
    [
        ("ivector", "nnet3-compute net.raw ark:absent", ["--ivectors", "--online-ivectors"]),
        ("tdnn", f"nnet3-compute {ONLINE} net.raw ark:feats", ["no ivector input"]),
        ("ivector", "nnet3-compute --online-ivectors=ark:online net.raw ark:feats", ["period"]),
        ("ivector", f"nnet3-compute {ONLINE} --ivectors=ark:x net.raw ark:feats", ["exclude"]),
        (
            "ivector",
            f"nnet3-compute {ONLINE} --online-ivector-period=1 net.raw ark:feats",
            ["u1", "period=1"],
        ),
        (
            "ivector",
            f"nnet3-compute {ONLINE} --online-ivectors=ark:feats net.raw ark:feats",
            ["u0", "i-vectors of dimension 3", "takes 2"],
        ),
        ("tdnn", "nnet3-compute-batch net.raw ark:online", ["u0", "dimension 2", "takes 3"]),
        ("tdnn", "nnet3-compute net.raw ark:nan", ["features of utterance bad"]),
        ("rounded", "nnet3-compute --apply-exp net.raw ark:huge", ["output for utterance huge"]),
        ("tdnn", "nnet3-compute --frames-per-chunk=0 net.raw ark:feats", ["--frames-per-chunk"]),
        (
            "xvector",
            "nnet3-xvector-compute --min-chunk-size=1 net.raw ark:feats",
            ["u0", "--min-chunk-size"],
        ),
        ("pooled", "nnet3-xvector-compute --min-chunk-size=1 net.raw ark:feats", ["u0"]),
        (
            "recurrent",
            "nnet3-compute --extra-left-context=2000000000 net.raw ark:feats",
            ["u0", "extra context"],
        ),
        ("xvector", "nnet3-xvector-compute --chunk-size=0 net.raw ark:feats", ["--chunk-size"]),
    ],
)
def test_refusals_leave_the_output_alone(ours, name, command, mentions):
    make_network(name)
    save_inputs([2, 200])
    save_table("ark:nan", {"good": randn(0, 4, 3), "bad": np.full((2, 3), np.nan)})
    save_table("ark:huge", {"huge": 1e6 * randn(0, 9, 3)})
    Path("out").write_text("earlier")
    ours.refuses(f"{command} ark:out", *mentions)
    assert Path("out").read_text() == "earlier"


@pytest.mark.parametrize("flag", ["--debug-computation", "--computation.debug"])
def test_debugging_and_optimisation_options(ours, flag):
    make_network("tdnn")
    save_inputs([4])
    log = ours(f"nnet3-compute {flag} --optimization.optimize=false net.raw ark:feats ark:out").err
    assert re.search(r"top\.Propagate\(NULL, (m\d+), &(?!\1\))m\d+\)\t\|\trms", log)


def test_nothing_done_is_status_one(ours):
    make_network("xvector")
    save_inputs([0])
    for tool in "nnet3-compute", "nnet3-xvector-compute":
        result = ours(f"{tool} net.raw ark:feats ark:out", status=1)
        assert summary(result) == ["Done 0 utterances, failed for 1"]
