"""A tiny corpus, and comparisons of nnet1 runs."""

import re
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.io.posterior import POSTERIOR, Posterior
from pykaldi_nnet.nnet1.network import Nnet
from tests.support.data import randn, relative_error, save_table

LENGTHS = (23, 41, 9, 30, 17, 41, 28, 12, 35, 20, 26)


def line(kind, inputs, outputs, settings=""):
    return f"<{kind}> <InputDim> {inputs} <OutputDim> {outputs} {settings}"


def affine(inputs, outputs, settings=""):
    return line("AffineTransform", inputs, outputs, f"<BiasMean> 0 <ParamStddev> 0.4 {settings}")


def head(inputs, classes=5):
    return [affine(inputs, classes), line("Softmax", classes, classes)]


def write_proto(name, *lines):
    Path(name).write_text("\n".join(["<NnetProto>", *lines, "</NnetProto>\n"]))


def write_corpus(dim=6, classes=5, lengths=LENGTHS):
    """Write feats.ark and post.ark, and return the features and labels by key."""
    means = randn(0, classes, dim)
    labels = {
        f"utt{n:02}": np.random.RandomState(n).randint(classes, size=frames)
        for n, frames in enumerate(lengths)
    }
    features = {key: means[x] + randn(len(x), len(x), dim) for key, x in labels.items()}
    save_table("ark:feats.ark", features)
    save_table("ark:post.ark", {k: Posterior.of_alignment(x) for k, x in labels.items()}, POSTERIOR)
    return features, labels


def reported_loss(log):
    """As Kaldi's train_scheduler.sh finds it: the value and the type."""
    fields = [text for text in log.splitlines() if "AvgLoss:" in text][-1].split()
    return float(fields[3]), fields[4]


def reported_accuracy(log):
    return [float(value) for value in re.findall(r"FRAME_ACCURACY >> (\S+)% <<", log)]


def assert_same_loss(log, wanted_log):
    (loss, kind), (wanted, wanted_kind) = reported_loss(log), reported_loss(wanted_log)
    assert (loss, kind) == (pytest.approx(wanted, rel=1e-4), wanted_kind)
    assert reported_accuracy(log) == pytest.approx(reported_accuracy(wanted_log), rel=1e-4)


def assert_same_change(start, got, wanted, tolerance=1e-3):
    """Each array of weights moved from the model `start` as it did in `wanted`."""
    models = [Nnet.read(name).parameters() for name in (start, got, wanted)]
    assert any((before != after).any() for before, _, after in zip(*models, strict=True))
    for before, mine, theirs in zip(*models, strict=True):
        assert relative_error(mine - before, theirs - before) < tolerance


def assert_trains_like_kaldi(ours, kaldi, command, start="init.nnet"):
    """`command` lacks only the two model arguments. Returns our log and Kaldi's."""
    theirs = kaldi(f"{command} {start} kaldi.nnet").err
    mine = ours(f"{command} {start} ours.nnet").err
    assert_same_loss(mine, theirs)
    assert_same_change(start, "ours.nnet", "kaldi.nnet")
    return mine, theirs
