"""What the logs of a training run say about its progress. Names and lines are Kaldi's."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pykaldi_nnet.errors import NnetError, require
from pykaldi_nnet.io.stream import decode
from pykaldi_nnet.logs import log

TRAINING, SUBSET, VALIDATION = "training", "training subset", "validation"

_NUMBER = r"(-?\d+\.?\d*(?:e[-+]?\d+)?|-?nan|-?inf)"
_NNET1_LOG = re.compile(r"iter(\d+)\.(tr|cv|initial)\.log")
_NNET3_LOG = re.compile(r"(train(?=\.\d+\.\d+\.)|compute_prob_(?:train|valid))\.(\d+)(\.\d+)?\.log")

Curves = dict[str, dict[int, float]]
"""For each set of data, the value after so many epochs or iterations, in order."""


class History(NamedTuple):
    unit: str
    loss: Curves
    accuracy: Curves
    """In percent. It is empty for objectives that have none."""


class _Reading(NamedTuple):
    path: Path
    data: str
    time: int
    loss: float | None
    accuracy: float | None
    weight: float = 1.0


def _nnet1_readings(paths: list[Path]) -> Iterator[_Reading]:
    for path in paths:
        if name := _NNET1_LOG.fullmatch(path.name):
            text = decode(path.read_bytes())
            # With several tasks the overall loss comes last, and the main task's accuracy first.
            losses = re.findall(rf"AvgLoss: {_NUMBER} ", text)
            accuracy = re.search(rf"FRAME_ACCURACY >> {_NUMBER}%", text)
            yield _Reading(
                path,
                TRAINING if name[2] == "tr" else VALIDATION,
                int(name[1]),
                float(losses[-1]) if losses else None,
                float(accuracy[1]) if accuracy else None,
            )


def _nnet3_readings(paths: list[Path], output: str) -> Iterator[_Reading]:
    result = rf" for '{re.escape(output)}' is {_NUMBER} .*over {_NUMBER} frames"
    for path in paths:
        if name := _NNET3_LOG.fullmatch(path.name):
            text = decode(path.read_bytes())
            objective = re.search(rf"Overall (?!accuracy)[a-z -]+{result}", text)
            accuracy = re.search(rf"Overall accuracy{result}", text)
            data = {"train": TRAINING, "compute_prob_train": SUBSET}.get(name[1], VALIDATION)
            yield _Reading(
                path,
                data,
                int(name[2]) + (data == TRAINING),  # iteration I makes model I + 1
                -float(objective[1]) if objective else None,
                100 * float(accuracy[1]) if accuracy else None,
                float(objective[2]) if objective else 0.0,
            )


def _is_usable(reading: _Reading) -> bool:
    return reading.loss is not None and math.isfinite(reading.loss) and reading.weight > 0


def _curves(readings: list[_Reading], quantity: str) -> Curves:
    """The jobs of one iteration count by their frames."""
    jobs: dict[tuple[str, int], list[tuple[float, float]]] = defaultdict(list)
    for reading in readings:
        if (value := getattr(reading, quantity)) is not None and math.isfinite(value):
            jobs[reading.data, reading.time].append((value, reading.weight))
    curves: Curves = {}
    for (data, time), found in sorted(jobs.items()):
        frames = sum(weight for _, weight in found)
        curves.setdefault(data, {})[time] = sum(value * (w / frames) for value, w in found)
    return curves


def read_history(folder: Path, output: str = "output") -> History:
    """Logs without a finite result, such as those of running jobs, are skipped with a warning."""
    try:
        paths = sorted(folder.iterdir())
        nnet1, nnet3 = list(_nnet1_readings(paths)), list(_nnet3_readings(paths, output))
    except OSError as error:
        raise NnetError(f"{error.filename}: cannot read: {error.strerror}") from None
    hint = f"; did you mean {folder / 'log'}?" if folder / "log" in paths else ""
    require(
        nnet1 or nnet3,
        f"{folder}: there are no logs named iterN.tr.log, iterN.cv.log, train.I.J.log, "
        f"compute_prob_train.I.log or compute_prob_valid.I.log{hint}",
    )
    require(not (nnet1 and nnet3), f"{folder}: there are logs of both nnet1 and nnet3 training")
    wanted = "AvgLoss" if nnet1 else f"objective for the output '{output}'"
    usable = list(filter(_is_usable, nnet1 + nnet3))
    require(usable, f"{folder}: no log has a finite {wanted}")
    for reading in nnet1 + nnet3:
        if not _is_usable(reading):
            log.warning("Skipping %s: it has no finite %s", reading.path, wanted)
    unit = "epoch" if nnet1 else "iteration"
    return History(unit, _curves(usable, "loss"), _curves(usable, "accuracy"))
