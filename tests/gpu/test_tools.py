"""What every tool that can use a GPU promises about it."""

import sys
from pathlib import Path

import pytest

from pykaldi_nnet.cli import load_tool, tool_names
from pykaldi_nnet.io.arrays import MATRIX, VECTOR
from pykaldi_nnet.matrix.cards import is_out_of_memory
from pykaldi_nnet.nnet3.egs.example import EXAMPLE
from tests.gpu.test_nnet1 import DNN, network
from tests.nnet3.test_training import example, make_model
from tests.support.data import assert_tables_close, randn, save_table
from tests.support.forward import make_network
from tests.support.nnet1 import assert_same_change, line, write_corpus
from tests.support.shell import ROOT, TESTS

DATA, EGS, BATCH = "ark:feats.ark ark:post.ark dnn", "nnet3-merge-egs", "--gpu-batch-frames"
# Each tool's arguments, and the first thing that it should advise lowering.
TOOLS = {
    "nnet-forward": ("dnn ark:feats.ark ark:out", BATCH),
    "nnet-train-frmshuff": (f"--minibatch-size=16 {DATA} out", "--minibatch-size"),
    "nnet-train-multistream": (f"{DATA} out", "--num-streams"),
    "nnet-train-multistream-perutt": (f"{DATA} out", "--num-streams"),
    "nnet-train-perutt": (f"{DATA} out", "--max-frames"),
    "nnet3-combine": ("0.raw 0.raw ark:egs out", EGS),
    "nnet3-compute": ("recurrent ark:narrow ark:out", BATCH),
    "nnet3-compute-batch": ("recurrent ark:narrow ark:out", BATCH),
    "nnet3-compute-from-egs": ("0.raw ark:egs ark:out", EGS),
    "nnet3-show-progress": ("0.raw 0.raw ark:egs", EGS),
    "nnet3-train": ("0.raw ark:egs out", EGS),
    "nnet3-xvector-compute": ("--min-chunk-size=10 xvector ark:narrow ark:out", BATCH),
    "rbm-train-cd1-frmshuff": ("--learn-rate=0.01 rbm ark:feats.ark out", "--minibatch-size"),
}


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    write_corpus()
    network(DNN).write("dnn")
    network([line("Rbm", 6, 4, "<VisibleType> gauss <HiddenType> bern")]).write("rbm")
    make_model()
    for name in "recurrent", "xvector":
        make_network(name, name)
    save_table("ark:egs", {"eg": example(0)}, EXAMPLE)
    save_table("ark:narrow", {f"utt{n}": randn(n, 40 + n, 3) for n in range(12)})


def run(name, options):
    assert load_tool(name).run(f"{options} {TOOLS[name][0]}".split()) == 0


def test_every_tool_with_a_gpu_is_listed():
    assert [name for name in tool_names() if "use-gpu" in load_tool(name).options] == list(TOOLS)


@pytest.mark.parametrize("name", TOOLS)
def test_running_out_of_memory_names_what_to_lower(ours_on_gpu, name):
    arguments, advice = TOOLS[name]
    command = f"CUPY_GPU_MEMORY_LIMIT=1 {name} --use-gpu=yes {arguments}"
    lower = f"lower {advice}" if advice != EGS else f"lower the --minibatch-size of {EGS}"
    ours_on_gpu.refuses(command, "out of GPU memory", lower)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("name", "status", "full"),
    [("CUDARuntimeError", 2, True), ("CUBLASError", 3, True), ("CUDARuntimeError", 3, False)],
)
def test_the_libraries_own_allocations_count_too(name, status, full):
    assert is_out_of_memory(type(name, (RuntimeError,), {"status": status})()) == full


@pytest.mark.parametrize("name", TOOLS)
def test_tf32_reaches_cublas_only_when_asked_for(gpu, name):
    cuda = gpu.xp.cuda
    for value, mode in ("true", 3), ("false", 0):
        run(name, f"--use-gpu=yes --cuda-use-tf32-compute={value}")
        assert cuda.cublas.getMathMode(cuda.get_cublas_handle()) == mode


@pytest.mark.parametrize("name", [name for name in TOOLS if TOOLS[name][1] == BATCH])
def test_small_batches_give_the_same_output(gpu, name):
    run(name, "--use-gpu=no")
    Path("out").rename("cpu")
    run(name, f"--use-gpu=yes {BATCH}=30")
    assert_tables_close("ark:out", "ark:cpu", codec=VECTOR if "xvector" in name else MATRIX)


def test_two_jobs_share_a_card(ours_on_gpu):
    train = f"nnet-train-frmshuff --minibatch-size=8 {DATA}"
    on_cpu = train.replace(" ", " --use-gpu=no ", 1)
    log = ours_on_gpu(f"{train} first & {train} second; wait $!; {on_cpu} cpu").err
    assert log.count("Running on GPU") == 2
    for name in "first", "second":
        assert_same_change("dnn", name, "cpu")


@pytest.mark.parametrize(
    ("settings", "card"),
    [
        ({}, 1),
        ({"CUDA_VISIBLE_DEVICES": "2,0"}, 2),
        ({"CUDA_VISIBLE_DEVICES": "0"}, 0),
        ({"SIMULATED_GPU_STATUS": "46"}, 2),
    ],
    ids=["freest", "freest visible", "only visible", "freest is taken"],
)
def test_the_freest_card_is_taken_and_no_other_is_opened(ours, settings, card, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    Path("choose.py").write_text(
        "from pykaldi_nnet.matrix.device import select_device\n"
        "print(select_device().xp.cuda.contexts)"
    )
    cards = {"SIMULATED_GPU_FREE": "1,3,2", "PYTHONPATH": f"{TESTS}/support/simulated_gpu:{ROOT}"}
    assert ours(f"{sys.executable} choose.py", **cards, **settings).out == f"{{{card}}}\n"
