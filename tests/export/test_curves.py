import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.export.pictures.charts import Scale
from pykaldi_nnet.export.pictures.curves import learning_curves
from pykaldi_nnet.export.pictures.training_logs import History, read_history
from tests.support.compiling import affine, layer, network
from tests.support.nnet1 import head, reported_accuracy, reported_loss, write_corpus, write_proto
from tests.support.shell import ROOT

SCRIPT = f"PYTHONPATH='{ROOT}' '{sys.executable}' '{ROOT}/recipes/common/learning_curve.py'"
SVG = "{http://www.w3.org/2000/svg}"


def write_logs(logs, folder="log"):
    Path(folder).mkdir()
    for name, text in logs.items():
        Path(folder, name).write_text(text)
    return Path(folder)


def nnet1_log(loss, accuracy):
    return f"LOG (x) AvgLoss: {loss} (Xent), [AvgXent: 9]\nFRAME_ACCURACY >> {accuracy}% <<\n"


def train_log(objective, frames, output="output"):
    line = f"Overall average objective function for '{output}' is {objective} over {frames} frames."
    return f"LOG (x) {line}\n"


def prob_log(**figures):
    return "".join(
        f"LOG (x) Overall {kind} for 'output' is {value} per frame, over 3966.5 frames.\n"
        for kind, value in figures.items()
    )


def lines_of(drawing):
    lines = ElementTree.fromstring(drawing).iter(f"{SVG}polyline")
    return [[tuple(map(float, p.split(","))) for p in line.get("points").split()] for line in lines]


def test_the_logs_of_our_nnet1_trainer_are_drawn(ours):
    write_corpus()
    write_proto("proto", *head(6))
    train = "nnet-train-frmshuff --minibatch-size=8"
    ours(f"""mkdir log; nnet-initialize proto 0
        {train} --cross-validate ark:feats.ark ark:post.ark 0 2>log/iter00.initial.log
        {train} ark:feats.ark ark:post.ark 0 1 2>log/iter01.tr.log
        {SCRIPT} log out.svg""")
    initial, first = (Path(f"log/iter{n}.log").read_text() for n in ("00.initial", "01.tr"))
    history = read_history(Path("log"))
    assert history.loss["training"] == {1: reported_loss(first)[0]}
    assert history.accuracy["validation"] == {0: reported_accuracy(initial)[0]}
    assert len(lines_of(Path("out.svg").read_bytes())) == 4


def test_the_logs_of_our_nnet3_tools_are_read(ours):
    write_corpus(dim=2, classes=2)
    network(affine("a", "input"), layer("b", "LogSoftmax", "dim=2", "a"), output="b").write("0")
    ours("""mkdir log; nnet3-get-egs --num-pdfs=2 --num-frames=8 ark:feats.ark ark:post.ark ark:egs
        nnet3-train --use-gpu=no 0 ark:egs 1 2>log/train.0.1.log
        nnet3-compute-prob 1 ark:egs 2>log/compute_prob_valid.1.log""")
    history = read_history(Path("log"))
    logged = Path("log/train.0.1.log").read_text().split("log-prob-per-frame=")[1].split()[0]
    assert history.loss["training"] == {1: -float(logged)}
    assert history.loss["validation"][1] > 0 and 1 < history.accuracy["validation"][1] <= 100


def test_jobs_are_averaged_by_frames_and_iterations_sorted_as_numbers():
    logs = {
        "train.9.1.log": train_log(-9, 5, "output-xent") + train_log(-1, 300),
        "train.9.2.log": train_log(-3, "1e+02"),
        "train.1.1.log": train_log("-4 + -0.5 = -4.5", 10),
        "compute_prob_train.2.log": prob_log(**{"accuracy": 0.5, "log-likelihood": -2}),
        "compute_prob_valid.2.log": prob_log(objective=-7),
        "compute_prob_valid.combined.log": prob_log(objective=-1),
        "train.log": "",
    }
    history = read_history(write_logs(logs))
    loss = {"training": {2: 4, 10: 1.5}, "training subset": {2: 2}, "validation": {2: 7}}
    assert history == History("iteration", loss, {"training subset": {2: 50}})
    assert list(history.loss["training"]) == [2, 10]
    assert read_history(Path("log"), "output-xent").loss == {"training": {10: 9}}


def test_several_tasks_give_the_overall_loss_and_the_first_accuracy():
    text = nnet1_log(1, 60) + nnet1_log(2, 70) + "Loss (OVERALL), AvgLoss: 3 (MultiTaskLoss)"
    history = read_history(write_logs({"iter1.cv.log": text}))
    assert history == History("epoch", {"validation": {1: 3}}, {"validation": {1: 60}})


def test_unfinished_and_diverged_jobs_are_skipped_with_a_warning(caplog):
    logs = {"iter1.tr.log": nnet1_log(2, 5), "iter2.tr.log": nnet1_log("-nan", 5)}
    folder = write_logs(logs)
    Path("log/iter3.tr.log").write_bytes(b"\xff\0 AvgLoss: 1.")
    assert read_history(folder).loss == {"training": {1: 2}}
    assert "iter2.tr.log" in caplog.text and "iter3.tr.log" in caplog.text


@pytest.mark.parametrize(
    ("logs", "folder", "message"),
    [
        ({}, "absent", "absent: cannot read: No such file"),
        ({}, ".", "no logs named .* did you mean log"),
        ({"iter1.tr.log": ""}, "log", "no log has a finite AvgLoss"),
        ({"train.0.1.log": train_log(-1, 9, "other")}, "log", "for the output 'output'"),
        ({"iter1.tr.log": "", "train.0.1.log": ""}, "log", "both nnet1 and nnet3"),
    ],
)
def test_refusals(logs, folder, message):
    write_logs(logs)
    with pytest.raises(NnetError, match=message):
        read_history(Path(folder))


def test_points_stand_where_their_values_put_them():
    history = History("epoch", {"validation": {0: 100, 1: 4, 2: 2, 4: 1}}, {})
    ((untrained, (x1, y1), (x2, y2), (x4, y4)),) = lines_of(learning_curves(history, "run"))
    assert x4 - x2 == pytest.approx(2 * (x2 - x1), abs=0.1)
    assert y2 - y1 == pytest.approx(2 * (y4 - y2), abs=0.1)
    assert untrained[1] < 0 < y1 and y4 - y1 > 200


@pytest.mark.parametrize("curve", [{0: 0.0}, {1: 3.0}, {1: -2.0, 2: -2.0}, {1: 1e-30, 2: 1e30}])
def test_flat_and_extreme_curves_stay_on_the_chart(curve):
    (line,) = lines_of(learning_curves(History("epoch", {"training": curve}, {}), "run"))
    assert len(line) == len(curve) and all(0 < x < 480 and 0 < y < 430 for x, y in line)


def test_ticks_are_round():
    assert Scale(0.37, 1.7, 0, 1).ticks() == pytest.approx([0.4, 0.6, 0.8, 1, 1.2, 1.4, 1.6])
    assert Scale(0, 2, 0, 1).ticks(least_step=1) == [0, 1, 2]


def test_the_name_of_the_folder_stays_text(ours):
    write_logs({"iter1.tr.log": nnet1_log(2, 5)}, os.fsdecode(b"<script>&\x1b\xff"))
    ours(f"{SCRIPT} ./*script* out.svg")
    assert ElementTree.parse("out.svg").find(f"{SVG}title").text == "./<script>&\ufffd\ufffd"
