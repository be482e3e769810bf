"""Training each architecture of Kaldi's recipes, beside a live Kaldi."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.nnet3.test_forward_zoo import ONLINE, ZOO, zoo_rows
from tests.support.data import load_table, randn, relative_error, save_table

RANDOM_PARTS = r"(self-repair-scale|orthonormal-constraint|zeroed-proportion)=\S+"
FRAMES, UTTERANCES = 192, 8


def prepare(kaldi, name):
    """start.raw, without its random parts and with statistics, and eight minibatches."""
    _, _, dim, ivector_dim, outputs, context, _, flags = zoo_rows()[name]
    config = re.sub(RANDOM_PARTS, r"\1=0", (ZOO / f"{name}.config").read_text())
    Path("config").write_text(
        re.sub(r"specaugment-max-proportion=\S+", "dropout-proportion=0", config)
    )
    keys = [f"u{n}" for n in range(UTTERANCES)]
    save_table("ark:feats", {key: randn(n, FRAMES, int(dim)) for n, key in enumerate(keys)})
    ivectors = ONLINE if ivector_dim != "-" else ""
    if ivectors:
        shape = FRAMES // 10 + 1, int(ivector_dim)
        save_table("ark:ivectors", {key: randn(n, *shape) for n, key in enumerate(keys)})
    pdfs = int(re.search(r"output \((\d+)\)", outputs)[1])
    labels = np.random.RandomState(0).randint(pdfs, size=(UTTERANCES, FRAMES))
    lines = (
        f"{key} {' '.join(f'[ {label} 1 ]' for label in row)}\n"
        for key, row in zip(keys, labels, strict=True)
    )
    Path("post").write_text("".join(lines))
    left, right = (int(frames) + 6 for frames in context.split("/"))
    kaldi(
        f"nnet3-get-egs --num-pdfs={pdfs} --num-frames=12 --left-context={left} "
        f"--right-context={right} {ivectors} ark:feats ark:post ark:- | "
        "nnet3-shuffle-egs ark:- ark:- | nnet3-merge-egs --minibatch-size=16 ark:- ark:8.egs; "
        "nnet3-subset-egs --n=1 ark:8.egs ark:1.egs; nnet3-init config fresh.raw; "
        "nnet3-train 'nnet3-copy --learning-rate=0 fresh.raw - |' ark:1.egs - | "
        "nnet3-copy --learning-rate=0.001 - start.raw"
    )
    return "" if flags == "-" else flags.replace("IVEC", ONLINE)


def outputs_of(kaldi, model, flags):
    """In test mode, where the statistics count too, and in training mode."""
    kaldi(
        f"nnet3-compute {flags} {model} 'ark:subset-feats --n=1 ark:feats ark:- |' ark:test; "
        f"nnet3-compute-from-egs {model} ark:1.egs ark:training"
    )
    return [np.vstack(list(load_table(f"ark:{mode}").values())) for mode in ("test", "training")]


def objective(result):
    return float(re.search(r"objective function for 'output' is (\S+)", result.err)[1])


@pytest.mark.parametrize("name", zoo_rows())
def test_training_changes_the_outputs_as_kaldi_does(live_kaldi, ours, name):
    flags = prepare(live_kaldi, name)
    before = outputs_of(live_kaldi, "start.raw", flags)

    def trained(run, egs, prefix=""):
        result = run(f"{prefix} nnet3-train --use-gpu=no start.raw ark:{egs} trained.raw")
        after = outputs_of(live_kaldi, "trained.raw", flags)
        return objective(result), [new - old for new, old in zip(after, before, strict=True)]

    for egs in "1.egs", "8.egs":
        (wanted_objective, wanted), (got_objective, got) = (
            trained(run, egs) for run in (live_kaldi, ours)
        )
        error = max(map(relative_error, got, wanted))
        print(f"RESULT {name} {egs}: {error:.2g} of the change")
        if error > 0.02:  # only where Kaldi differs from itself with other BLAS kernels
            others = (
                trained(live_kaldi, egs, f"OPENBLAS_CORETYPE={core}")[1]
                for core in ("Prescott", "Sandybridge", "Haswell")
            )
            spread = max(max(map(relative_error, other, wanted)) for other in others)
            print(f"RESULT   Kaldi's own spread: {spread:.2g}")
            assert error < spread or (egs == "8.egs" and spread > 0.02)
        if egs == "1.egs":
            assert got_objective == pytest.approx(wanted_objective, rel=1e-4)
