"""The launchers. scripts/check-slurm.sh tries a real Slurm; here a mock has its rarer faults."""

import importlib
import os
import re
import shlex
import signal
import sys
from pathlib import Path

import pytest

from tests.support.shell import ROOT

LAUNCH = ROOT / "recipes" / "launch"
LOCAL, SLURM = (shlex.quote(str(LAUNCH / name)) for name in ("local.py", "slurm.py"))


def output(log):
    return [line for line in Path(log).read_text().splitlines() if not line.startswith("#")]


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(LAUNCH)
    return importlib.import_module


@pytest.fixture
def mock(tmp_path, monkeypatch):
    """Puts a shell script on PATH."""
    (tmp_path / "mocks").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'mocks'}:{os.environ['PATH']}")

    def add(name, script):
        (tmp_path / "mocks" / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / "mocks" / name).chmod(0o755)

    return add


@pytest.fixture
def slurm(mock):
    """A Slurm that runs each task as it is submitted."""
    mock(
        "sbatch",
        """echo "$@" > requests; cat > script; [[ $* =~ --array=([0-9]+)-([0-9]+) ]]
        for n in $(seq ${BASH_REMATCH[@]:1}); do SLURM_ARRAY_TASK_ID=$n sh script; done; echo 7""",
    )
    mock("squeue", "")
    mock("scancel", 'echo "$@" > cancelled')


@pytest.fixture(params=[LOCAL, SLURM], ids=["local", "slurm"])
def launcher(request, slurm):
    return request.param


@pytest.mark.parametrize(
    ("command", "lines"),
    [
        (r"echo JOB.JOB \| tr 2 x", ["x.x"]),
        (r"""printf "'%s\n'" 'a  b' '' 'say "$HOME"'""", ["a  b", "", 'say "$HOME"']),
        (r"x=JOB \; echo 'is $x' '>&2'", ["is 2"]),
        (r"false \| true", []),
    ],
)
def test_commands_follow_kaldis_rules(ours, launcher, command, lines):
    ours(f"{launcher} JOB=1:2 'a b/$(x).JOB.log' {command}")
    assert output("a b/$(x).2.log") == lines
    ending = r"\n# Accounting: time=\d+ threads=\d+\n# Ended \(code 0\) at .*\n\Z"
    assert re.search(ending, Path("a b/$(x).1.log").read_text())


def test_output_without_a_last_newline_does_not_hide_the_ending(ours, launcher):
    ours(f"{launcher} x.log printf JOB")
    assert output("x.log") == ["JOB"]


def test_a_failure_names_the_log_and_the_error(ours, launcher):
    err = ours(rf"{launcher} N=1:3 log/N.log echo ERROR why \; test N != 2", status=1).err
    assert re.search(r"job 2 failed with status 1.*; its log is log/2.log\nERROR why\n\Z", err)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("JOB=1:2 x.log true", "would share the log"),
        ("JOB=0:2 JOB.log true", "from 1"),
        ("JOB=3:2 JOB.log true", "counts upwards"),
        ("JOB=1: JOB.log true", "expected one range"),
        ("--max-jobs-run 0 x.log true", "--max-jobs-run needs a whole number"),
        ("--mem", "--mem needs a value"),
        ("x.log", "expected [options]"),
        ("/dev/null/x.log true", "/dev/null"),
    ],
)
def test_bad_command_lines(ours, arguments, message):
    err = ours(f"{LOCAL} {arguments}", status=1).err
    assert message in err and err.count("\n") == 1


@pytest.mark.parametrize(
    ("options", "limit", "slots"),
    [
        ("JOB=1", "", [("8", None)]),
        ("JOB=1:3", "", [("2", None)] * 3),
        ("JOB=1:2", "3", [("3", None)] * 2),
        ("JOB=1:20", "", [("1", None)] * 8),
        ("--max-jobs-run 2 JOB=1:20 -tc 5", "", [("4", None)] * 2),
        ("JOB=1:20 --num-threads 3", "", [("3", None)] * 2),
        ("-V -pe smp 16 JOB=1:20", "", [("16", None)]),
        ("--gpu 1 JOB=1", "", [("8", "4,5")]),
        ("--gpu 1 JOB=1:3", "", [("4", "4"), ("4", "5")]),
        ("--gpu=2 JOB=1:3", "", [("8", "4,5")]),
    ],
)
def test_cores_and_cards_are_shared_out(module, monkeypatch, options, limit, slots):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    made = module("local").slots(module("jobs").parse([*options.split(), "JOB.log", "true"]))
    assert [(slot["OMP_NUM_THREADS"], slot.get("CUDA_VISIBLE_DEVICES")) for slot in made] == slots


def test_jobs_run_side_by_side_up_to_the_limit(ours):
    meet = r"touch JOB \; until [ -e 1 -a -e 2 ] \; do sleep 0.01 \; done"
    ours(f"timeout 60 {LOCAL} --max-jobs-run 2 JOB=1:2 JOB.log {meet}")
    ours(rf"{LOCAL} --max-jobs-run 1 JOB=1:3 JOB.log mkdir one \&\& sleep 0.1 \&\& rmdir one")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, "failure"])
def test_stopping_ends_every_process_of_a_job(start, eventually, is_running, how):
    second = "until [ -e fail ]; do sleep 0.01; done; exit 3"
    Path("job").write_text(
        f"[ $1 = 1 ] || {{ {second}; }}; sleep 100 & echo $! > p; mv p pid; wait"
    )
    words = ["--max-jobs-run", "2", "JOB=1:3", "JOB.log", "sh", "job", "JOB"]
    process = start(sys.executable, LAUNCH / "local.py", *words)
    eventually(Path("pid").exists)
    Path("fail").touch() if how == "failure" else process.send_signal(how)
    assert process.wait(60) == (1 if how == "failure" else -how)
    assert not is_running(Path("pid")) and not Path("3.log").exists()
    assert "# Ended (code 143)" in Path("1.log").read_text()


def test_options_reach_sbatch(ours, slurm):
    options = "--gpu 2 --mem 4G --num-threads 3 --max-jobs-run 5 --time 1:00:00 -p gpu"
    ours(f"{SLURM} {options} JOB=2:3 JOB.log true")
    wanted = "--gres=gpu:2 --mem=4G --cpus-per-task=3 --array=2-3%5 --time=1:00:00 -p gpu"
    assert set(wanted.split()) <= set(Path("requests").read_text().split())
    assert not Path("cancelled").exists()


@pytest.mark.parametrize(
    ("squeue", "message"),
    [
        ("echo 1 TIMEOUT TimeLimit", r"failed \[Slurm job 7_1: TIMEOUT \(TimeLimit\)\].* x.log"),
        ("echo 1 NODE_FAIL NodeDown", "NODE_FAIL"),
        ("echo 1 FAILED NonZeroExitCode", "can the node see this folder"),
        ("echo 1 PENDING QOSMaxWallDurationPerJobLimit", "can never start"),
        ("echo Invalid job id specified >&2; exit 1", "its log never said so"),
        ("echo Unable to contact slurm controller >&2; exit 1", "lost touch .* Unable to contact"),
    ],
)
def test_a_lost_job_is_reported(module, monkeypatch, slurm, mock, squeue, message):
    for name in "FILE_DELAY_SECONDS", "OUTAGE_SECONDS", "QUESTION_SECONDS":
        monkeypatch.setattr(module("slurm"), name, 0)
    mock("sbatch", "echo 7")
    mock("squeue", squeue)
    Path("x.log").write_text("# Ended (code 0) at the end of an earlier run\n")
    with pytest.raises(module("jobs").LaunchError, match=message):
        module("slurm").run(module("jobs").parse(["x.log", "true"]))
    assert Path("cancelled").read_text() == "7\n"


def test_an_outage_and_a_late_log_are_waited_for(module, monkeypatch, slurm, mock):
    monkeypatch.setattr(module("slurm"), "QUESTION_SECONDS", 0)
    mock("sbatch", "cat > script; echo '7;other'")
    mock(
        "squeue",
        """echo "$@" >> asked
        case $(wc -l < asked) in 1) exit 1 ;; 4) sh script ;; esac; echo 1 COMPLETED None""",
    )
    module("slurm").run(module("jobs").parse(["x.log", "echo", "done"]))
    assert output("x.log") == ["done"] and Path("asked").read_text().count("--clusters=other") == 4
