"""The tools that edit models, make targets and look for a GPU."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.files import write_object
from pykaldi_nnet.nnet1.network import Nnet
from tests.support.data import randn, save_table
from tests.support.nnet1 import affine, line, write_proto


def assert_same_output(ours, kaldi, *commands):
    """Each command writes the file `out`. Returns our log and Kaldi's."""
    logs = [
        side("; ".join(f"{command}; mv out {name}{n}" for n, command in enumerate(commands))).err
        for side, name in [(ours, "ours"), (kaldi, "kaldi")]
    ]
    for n, command in enumerate(commands):
        assert Path(f"ours{n}").read_bytes() == Path(f"kaldi{n}").read_bytes(), command
    return logs


def write_nested_model(run):
    write_proto("left", affine(2, 2), line("Rescale", 2, 2))
    write_proto("right", line("LinearTransform", 2, 2))
    write_proto("selector", affine(2, 2), line("Softmax", 2, 2))
    write_proto(
        "proto",
        line("ConvolutionalComponent", 4, 4, "<PatchDim> 3 <PatchStep> 1 <PatchStride> 4"),
        line("ParallelComponent", 4, 4, "<NestedNnetProto> left right"),
        line("ParametricRelu", 4, 4),
        line("ParallelComponent", 4, 4, "<NestedNnetProto> right left"),
        line("MultiBasisComponent", 4, 2, "<SelectorProto> selector <BasisProto> left"),
        line(
            "FramePoolingComponent", 2, 1, "<FeatureDim> 1 <CentralOffset> [ 0 ] <PoolSize> [ 2 ]"
        ),
        line("LstmProjected", 1, 1, "<CellDim> 1"),
    )
    run("nnet-initialize proto model")


def test_set_learnrate(ours, kaldi):
    write_nested_model(kaldi)
    options = ["--coef=0", "--components=1:3:4 --coef=0.3 --weight-coef=0.7 --bias-coef=0.1"]
    assert_same_output(ours, kaldi, *(f"nnet-set-learnrate {o} model out" for o in options))
    ours.refuses("nnet-set-learnrate --components=1:8 model out", "1:8", "from 1 to 7")
    ours.refuses("nnet-set-learnrate --components=1,2 model out", "integer")


def test_set_learnrate_reaches_into_sentence_averaging(ours):
    Path("model").write_text("<SentenceAveragingComponent> 2 1 <Nnet> <Rescale> 1 1 [ 2 ] </Nnet>")
    ours("nnet-set-learnrate --coef=0.5 model out")
    assert list(Nnet.read("out").walk())[1].learn_rate_coef == 0.5


def test_copy_from_a_parallel_component(ours):
    """Kaldi's tool crashes on this option, so there is nothing of its to compare with."""
    write_nested_model(ours)
    _, first, _, fourth, *_ = (component.networks() for component in Nnet.read("model"))
    copy = "nnet-copy --from-parallel-component"
    for choice, wanted in [("2", first[1]), ("4:2", fourth[1]), ("4:1", fourth[0])]:
        wanted.write("wanted")
        ours(f"{copy}={choice} model - | cmp - wanted")
    ours.refuses(f"{copy}=3 model out", "from 1 to 2")
    ours.refuses(f"{copy}=5:1 model out", "component 5 is not")
    ours.refuses(f"{copy}=1 wanted out", "has no <ParallelComponent>")


def test_transf_to_nnet(ours, kaldi):
    write_object("matrix", MATRIX, randn(0, 2, 3))
    assert_same_output(ours, kaldi, *(f"transf-to-nnet {o} matrix out" for o in ("", "--binary")))
    ours.refuses("echo '[ ]' | transf-to-nnet - out", "standard input", "has 0")
    ours.refuses("echo '[ 1 nan ]' | transf-to-nnet - out", "NaN")


def test_feat_to_post(ours, kaldi):
    save_table("ark:feats", {"a": randn(0, 3, 2), "b": np.zeros((0, 0)), "c": randn(1, 2, 1)})
    assert_same_output(ours, kaldi, *(f"feat-to-post ark:feats {s}:out" for s in ("ark", "ark,t")))
    ours("feat-to-post ark:/dev/null ark:out", status=1)


@pytest.fixture
def tasks(in_empty_folder):
    Path("lengths").write_text("all 3\nfirst 1\nlast 2\nnone 4\nempty 0\n")
    Path("one").write_text("all [ 2 0.5 0 0.5 ] [ ] [ 1 1 ] [ 9 1 ]\nfirst [ 2 1 ]\nempty \n")
    Path("two").write_text("last [ 1 1 ] [ 0 1 ]\nall [ 1 1 ] [ ] [ 0 0.25 1 0.75 ]\nempty \n")


def test_paste_post(ours, kaldi, tasks):
    logs = assert_same_output(
        ours,
        kaldi,
        "paste-post ark:lengths 3:2 ark:one ark:two ark,t:out",
        "paste-post --allow-partial ark:lengths 2,3,5 ark:two ark:one ark:two ark:out",
    )
    mine, theirs = ([n.split(") ")[1] for n in log.splitlines() if "Pasted" in n] for log in logs)
    assert mine == theirs


def test_paste_post_refusals(ours, tasks):
    tables = "ark:one ark:two ark:out"
    ours.refuses(f"paste-post ark:lengths 2:2 {tables}", "utterance all", "stream 1", "label 2")
    ours.refuses(f"paste-post ark:<(echo all 4) 10:2 {tables}", "stream 2", "3 frames", "is 4")
    ours.refuses(f"paste-post ark:lengths 3:2:1 {tables}", "3 are listed for 2")
    ours.refuses("paste-post ark:lengths 3 ark:one ark:out", "at least two", status=1)
    assert not Path("out").exists()
    ours(f"paste-post ark:<(echo none 4) 3:2 {tables}", status=1)


def test_cuda_checks_without_cupy(ours):
    cupy = importlib.util.find_spec("cupy")
    if cupy and "simulated_gpu" not in cupy.origin:
        pytest.skip("CuPy is installed")
    ours("cuda-compiled", status=1)
    assert "--skip-cuda-check true" in ours("cuda-gpu-available", status=1).err


def test_cuda_checks_with_cupy(ours_on_gpu):
    assert "The GPU works" in ours_on_gpu("cuda-compiled; cuda-gpu-available").err
    hidden = "export SIMULATED_GPU_STATUS=100 CUDA_VISIBLE_DEVICES="
    ours_on_gpu.refuses(f"{hidden}; cuda-compiled; cuda-gpu-available", "no usable GPU")
