"""Kaldi's option rules, log lines and exit codes."""

import os
import pty
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import pytest

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.cli import tool_names
from pykaldi_nnet.cli.tool import tool
from pykaldi_nnet.logs import log, verbosity
from scripts import generate
from tests.support.nnet1 import head, write_corpus, write_proto
from tests.support.shell import ROOT


@dataclass(frozen=True)
class Group:
    max_depth: Annotated[int, "A number", AtLeast(1)] = 2


def run(*argv):
    """The exit status, and what the tool was given."""
    seen = {}

    @tool
    def demo_tool(
        first: str,
        second: str = "",
        *,
        flag: Annotated[bool, "A flag"] = False,
        learn_rate: Annotated[float, "A rate"] = 0.5,
        name: Annotated[str, "A name"] = "x",
        mode: Annotated[Literal["yes", "no"], "A choice"] = "no",
        tree: Annotated[Group, "tree"],
    ) -> None:
        """Does nothing."""
        seen.update(locals())
        log.info("plain")
        log.log(verbosity(2), "chatty")

    return demo_tool.run(list(argv)), seen


@pytest.mark.parametrize(
    ("argv", "wanted"),
    [
        (["--flag", "a"], {"flag": True, "first": "a"}),
        (["--flag=T", "a"], {"flag": True}),
        (["--flag=1", "--flag=False", "a"], {"flag": False}),
        (["--Learn_Rate= 1e-3 ", "a"], {"learn_rate": 0.001}),
        (["--name=", "a"], {"name": ""}),
        (["--name=--a=b c", "a"], {"name": "--a=b c"}),
        (["--tree.max-depth=7", "--mode=yes", "a"], {"tree": Group(7), "mode": "yes"}),
        (["a", "--flag"], {"flag": False, "second": "--flag"}),
        (["--", "--help", "-"], {"first": "--help", "second": "-"}),
        (["-x", "--", "-1"], {"first": "-x", "second": "-1"}),
    ],
)
def test_option_rules(argv, wanted):
    status, seen = run(*argv)
    assert status == 0 and {name: seen[name] for name in wanted} == wanted


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("--flag=yes", "--flag: expected true or false"),
        ("--flag=", "--flag: expected true or false"),
        ("--name", "--name needs a value"),
        ("--learn-rat=1", "did you mean --learn-rate?"),
        ("--learn-rate=nan", "not NaN"),
        ("--tree.max-depth=1.5", "expected a 32-bit integer"),
        ("--tree.max-depth=0", "at least 1"),
        ("--mode=true", "expected one of yes, no"),
        ("--config=absent", "absent: cannot open"),
    ],
)
def test_bad_options(capsys, word, cause):
    assert run(word, "a") == (255, {})
    assert cause in capsys.readouterr().err


def test_config_file_comes_first(capsys):
    Path("conf").write_bytes(
        b"\xef\xbb\xbf# note\r\n--flag\r\n\r\n --name=file  # why\r\n--learn_rate=2"
    )
    _, seen = run("--name=line", "--config=conf", "a")
    assert (seen["flag"], seen["name"], seen["learn_rate"]) == (True, "line", 2)
    Path("conf").write_text("--flag\nname=3\n")
    assert run("--config=conf", "a")[0] == 255
    assert "conf: line 2: expected --name=value" in capsys.readouterr().err


@pytest.mark.parametrize(("argv", "status"), [([], 1), (["a", "b", "c"], 1), (["a", "--help"], 0)])
def test_usage_goes_to_standard_error(capsys, argv, status):
    assert run(*argv) == (status, {})
    out, err = capsys.readouterr()
    assert (
        not out and "demo-tool [options] <first> [<second>]" in err and "--learn-rate=FLOAT" in err
    )


def test_log_lines(capsys):
    run("--verbose=2", "a b")
    echo, plain, chatty = capsys.readouterr().err.splitlines()
    assert echo == "demo-tool --verbose=2 'a b' "
    assert re.fullmatch(r"LOG \(demo-tool\[\S+\]:demo_tool\(\):\S+:\d+\) plain", plain)
    assert chatty.startswith("VLOG[2] (demo-tool[")
    run("--print-args=false", "a")
    assert capsys.readouterr().err.splitlines() == [plain]


def test_generated_files_are_current():
    assert sorted(path.name for path in (ROOT / "bin").glob("[!.]*")) == tool_names()
    assert (ROOT / "pyproject.toml").read_text() == generate.project_file()
    assert (ROOT / "docs" / "tools.md").read_text() == generate.reference()


@pytest.mark.parametrize("name", tool_names())
def test_every_option_of_kaldis_tool_exists(kaldi, name):
    if name in ("nnet3-compile-debug", "nnet3-to-onnx", "nnet-to-onnx") or name.startswith("cuda-"):
        pytest.skip("Kaldi has no usage to compare with")
    usage = kaldi(f"{name} --help 2>&1 | grep -Eo '^  --[^ ]+ +:' | tr -d ' :'").out
    theirs = {word[2:].replace("_", "-") for word in usage.split()}
    assert "verbose" in theirs and not theirs - generate.load_tool(name).options.keys()


@pytest.fixture
def model(ours):
    write_corpus()
    write_proto("proto", *head(6, 300))
    ours("nnet-initialize proto nnet")


def test_a_small_job_loads_nothing_heavy(ours, model):
    imported = ours("nnet-info nnet", PYTHONPROFILEIMPORTTIME="1").err
    assert " typer" in imported
    assert not re.findall(r"\| +(rich|cupy|pydantic|pykaldi_nnet.nnet3)\b", imported)


def test_a_reader_that_closes_early_ends_us_quietly(ours, model):
    command = "nnet-forward --print-args=false nnet ark:feats.ark 'ark,t:| cat' "
    for form in (
        command.replace("| cat", "-") + "| head -c 10",
        command.replace("cat", "head -c 10"),
    ):
        result = ours(f"{form}; exit", status=128 + signal.SIGPIPE)
        assert (result.out, result.err) == ("utt00  [\n ", "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_nothing_behind(model, number):
    Path("out.ark").write_text("old")
    source = "ark:cat feats.ark; echo $$ > pid; exec sleep 60 |"
    job = subprocess.Popen(
        [sys.executable, "-m", "pykaldi_nnet", "nnet-forward", "nnet", source, "ark:out.ark"],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while job.poll() is None and not (Path("pid").exists() and Path("pid").read_text()):
        time.sleep(0.05)
    job.send_signal(number)
    assert job.wait(30) == -number
    assert Path("out.ark").read_text() == "old" and not list(Path().glob(".*"))
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


def on_terminal(command):
    master, slave = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120", "PYTHONPATH": str(ROOT)}
    argv = [sys.executable, "-m", "pykaldi_nnet", *command.split()]
    with (
        subprocess.Popen(argv, stdout=slave, stderr=slave, env=env) as job,
        open(master, "rb", 0) as screen,
    ):
        os.close(slave)
        shown = b""
        try:
            while piece := screen.read(4096):
                shown += piece
        except OSError:  # how Linux reports that the terminal has closed
            pass
    assert job.returncode == 0
    return shown.decode()


def test_a_terminal_gets_a_table_and_a_progress_bar(model):
    assert "2 components, 2,100 parameters" in on_terminal("nnet-info nnet")
    shown = on_terminal("nnet-train-perutt --use-gpu=no ark:feats.ark ark:post.ark nnet out")
    assert "282 frames" in shown and "━" in shown and "AvgLoss: " in shown


@pytest.mark.parametrize(
    ("choice", "cuda_status", "status", "message"),
    [
        ("yes", "100", 255, "no usable GPU (CUDA status 100)"),
        ("wait", "100", 255, "no usable GPU"),
        ("optional", "100", 0, "Running on the CPU"),
        ("wait", "46", 0, "Waiting for a GPU"),
        ("no", "100", 0, "Done 11 files"),
    ],
)
def test_use_gpu_with_cupy_but_no_free_card(ours, model, choice, cuda_status, status, message):
    command = f"nnet-forward --use-gpu={choice} nnet ark:feats.ark ark:/dev/null"
    simulated = str(ROOT / "tests" / "support" / "simulated_gpu")
    assert (
        message in ours(command, status, PYTHONPATH=simulated, SIMULATED_GPU_STATUS=cuda_status).err
    )


def test_use_gpu_without_cupy_runs_on_the_cpu(ours, model):
    Path("sitecustomize.py").write_text("import sys; sys.modules['cupy'] = None")
    result = ours("nnet-forward --use-gpu=yes nnet ark:feats.ark ark:/dev/null", PYTHONPATH=".")
    assert "Running on the CPU: CuPy is not installed" in result.err
