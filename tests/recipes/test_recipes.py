"""The recipes on a few utterances: parallel training, failures and reruns."""

import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.io.arrays import MATRIX, VECTOR
from pykaldi_nnet.io.files import read_object
from pykaldi_nnet.io.tables import TableWriter, read_table
from tests.support.shell import ROOT, Ours

RECIPES = ROOT / "recipes"
NNET3 = [str(RECIPES / "nnet3" / "run.sh"), "--hidden-dim=8", "--num-jobs=2", "--epochs=1"]
ODD = "a b/é $(touch x) 'JOB\" \\*"


def tables(utterances=4):
    with TableWriter("ark:feats.ark", MATRIX) as writer:
        features = list(read_table(f"ark:{RECIPES}/corpus/cv.feats.ark", MATRIX))
        for key, matrix in features[:utterances]:
            writer.write(key, matrix)
    shutil.copy(RECIPES / "corpus" / "cv.pdf.gz", ".")
    return ["ark:feats.ark", "ark:gzip -dc cv.pdf.gz |"] * 2


def nnet3(*options, utterances=4):
    """Two iterations of two jobs."""
    return [*NNET3, "--frames-per-job", "300", *options, *tables(utterances)]


def site_launcher(before):
    """Like a site's queue.pl; `before` is shell code that sees the arguments first."""
    local = shlex.quote(str(RECIPES / "launch" / "local.py"))
    Path("my queue").write_text(f'#!/bin/bash\nrun() {{ {local} "$@"; }}\n{before}\nrun "$@"\n')
    Path("my queue").chmod(0o755)
    return "--cmd", "'./my queue' --mem 1G"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The folder of an uninterrupted run."""
    folder = tmp_path_factory.mktemp("whole")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        Ours(folder)(shlex.join(nnet3("--dir", ODD)) + " > out", OMP_NUM_THREADS="1")
    return folder / ODD


def test_a_run_follows_kaldis_schedule(whole):
    def log(name):
        return (whole / "log" / f"{name}.log").read_text()

    assert sorted(os.listdir(whole.parent.parent)) == ["a b", "cv.pdf.gz", "feats.ark", "out"]
    assert sorted(p.stem for p in whole.glob("*.raw")) == ["0", "1", "2", "final"]
    for iteration, rate, size in (0, 0.004, 32), (1, 0.0004, 64):
        for job in 1, 2:
            wanted = f"egs.{2 * iteration + job}.ark", f"rate={rate} ", f"size=1:{size} "
            assert all(word in log(f"train.{iteration}.{job}") for word in wanted)
    objectives = [float(re.search(r"frame=(\S+)", log(f"train.0.{j}"))[1]) for j in (1, 2)]
    assert re.findall(r"/1\.(\d)\.raw", log("average.0")) == [str(np.argmax(objectives) + 1)]
    assert "average of 2 networks" in log("average.1")
    assert all("Overall accuracy" in log(f"compute_prob_{s}.2") for s in ("train", "valid"))
    assert read_object(whole / "priors.vec", VECTOR).sum() == pytest.approx(1, abs=1e-4)
    assert "<svg" in (whole / "learning-curve.svg").read_text()
    out = (whole.parent.parent / "out").read_text()
    assert re.search(r"tdnn epoch  1  rate 0.0002 (.*\n)+tdnn cv frame accuracy: [\d.]+%\n\Z", out)


def test_a_failed_job_stops_the_run_and_a_rerun_resumes(ours, whole):
    failing = site_launcher(r'[[ $* != *train.1.JOB* ]] || set -- "$@" \&\& test JOB = 1')
    assert "exp/log/train.1.2.log" in ours(shlex.join(nnet3("--dir", "exp", *failing)), 1).err
    assert Path("exp/2.2.raw").exists() and not Path("exp/2.raw").exists()
    first = Path("exp/1.raw").stat().st_mtime_ns

    assert "--seed 0" in ours(shlex.join(nnet3("--dir", "exp", "--seed", "1")), 1).err
    assert "\n  data " in ours(shlex.join(nnet3("--dir", "exp", utterances=3)), 1).err

    Path("exp/new.raw").write_text("half an average")
    assert "1 of 2 iterations" in ours(shlex.join(nnet3("--dir", "exp")), OMP_NUM_THREADS="1").out
    assert Path("exp/1.raw").stat().st_mtime_ns == first
    assert Path("exp/final.raw").read_bytes() == (whole / "final.raw").read_bytes()


def test_a_job_far_behind_is_left_out_of_the_average(ours, whole):
    shutil.copytree(whole, "exp", ignore=shutil.ignore_patterns("2.raw"))
    line = "Overall average objective function for 'output' is -99 over 1 frames"
    behind = f'[[ $* != *train.1.JOB* ]] || {{ run "$@"; echo "{line}" >> $log; exit; }}'
    options = site_launcher(f"log=exp/log/train.1.1.log; {behind}")
    assert "only 1 of 2 jobs" in ours(shlex.join(nnet3("--dir", "exp", *options))).err
    assert "exp/2.2.raw exp/new.raw" in Path("exp/log/average.1.log").read_text()


@pytest.mark.parametrize("released", [False, True], ids=["with settings", "without"])
def test_a_finished_run_with_other_settings_is_set_aside(ours, whole, released):
    shutil.copytree(whole, "exp")
    if released:
        Path("exp/settings").unlink()
    result = ours(shlex.join(nnet3("--dir", "exp", "--seed", "1", "--cmd", "false")), 1)
    assert "exp/old.1" in result.out and "exp/log/get_egs.log" in result.err
    assert Path("exp/old.1/final.raw").read_bytes() == (whole / "final.raw").read_bytes()
    assert [path.name for path in Path("exp").glob("*.raw")] == ["new.raw"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_jobs(ours, start, eventually, is_running, number):
    # Like run.pl, this launcher would leave its job behind if it alone were signalled.
    command = nnet3(*site_launcher("sleep 100 & echo $! > p; mv p pid; wait"))
    process = start(*command)
    eventually(Path("pid").exists)
    assert "another run is using" in ours(shlex.join(command), 1).err
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    assert process.wait(60) == -number
    eventually(lambda: not is_running(Path("pid")))


def test_a_file_that_comes_late_is_waited_for(ours):
    late = "{ sleep 0.3; echo early > log; sleep 0.3; echo late >> log; } &"
    tools = shlex.quote(str(RECIPES / "common" / "tools.sh"))
    assert ours(f". {tools}; {late} await log late; cat log").out == "early\nlate\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--num-jobs 0", "--num-jobs must be a whole number"),
        ("--final-rate 0.0", "--final-rate must be a positive number"),
        ("--context 3", "unknown option"),
        ("--cmd ''", "--cmd must be"),
        ("--cmd no-such-queue.pl", "cannot run no-such-queue.pl"),
        ("--cmd true --dir 'a;b'", "--dir cannot hold"),
        ("--dir a,b", "without a comma"),
    ],
)
def test_bad_options_are_refused_before_any_work(ours, options, message):
    assert message in ours(f"{shlex.join(NNET3)} {options}", 1).err
    assert os.listdir() == []


def test_nnet1_logs_have_kaldis_names(ours):
    Path(ODD, "log/dnn").mkdir(parents=True)
    Path(ODD, "log/dnn/iter09.cv.log").touch()
    options = "--dir", ODD, "--networks", "dnn", "--max-epochs", "1", "--hidden-dim", "8"
    ours(shlex.join([str(RECIPES / "nnet1" / "run.sh"), *options, *tables()]))
    logs = sorted(path.name for path in Path(ODD, "log/dnn").glob("iter*"))
    assert logs == ["iter00.initial.log", "iter01.cv.log", "iter01.tr.log"]
    assert "<svg" in Path(ODD, "dnn.learning-curve.svg").read_text()
