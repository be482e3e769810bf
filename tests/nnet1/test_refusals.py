"""Bad input gets one error that names the cause, and the old output stays."""

from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.io.posterior import POSTERIOR, Posterior
from pykaldi_nnet.nnet1.network import Nnet
from tests.support.data import randn, save_table
from tests.support.nnet1 import affine, head, line, write_corpus, write_proto

TRAIN = "nnet-train-frmshuff --use-gpu=no --minibatch-size=16"
DATA = "ark:feats.ark ark:post.ark"


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    features, labels = write_corpus()
    for name, lines in [("nnet", head(6)), ("wide", head(7)), ("linear", [affine(6, 5)])]:
        write_proto("proto", *lines)
        Nnet.from_prototype("proto", np.random.default_rng(0)).write(name)
    features["utt02"][4, 1] = np.nan
    save_table("ark:nan.ark", features)
    save_table("ark:narrow.ark", {"utt00": randn(0, 23, 4)})
    save_table(
        "ark:label.ark", {"utt00": Posterior.of_alignment(labels["utt00"] + 3341)}, POSTERIOR
    )
    model = Path("nnet").read_bytes()
    for name, content in {
        "out": b"old",
        "void": b"",
        "cut": model[:150],
        "unclosed": model.removesuffix(b"</Nnet> "),
        "token": model.replace(b"<MaxNorm>", b"<MaxNrm>"),
        "gmm": b"\0B<TransitionModel> <Topology> ",
        "nnet2": b"\0B<Nnet> <NumComponents> ",
        "nnet3": b"\0B<Nnet3> \n",
        "audio.wav": b"RIFF\x24\0\0\0WAVEfmt ",
        "counts": b"[ 1 2 3 ]",
        "typo.nnet": b"<Dropout> 2 2 <DropoutRat> 0.1",
        "nan.nnet": b"<AddShift> 1 1 [ nan ]",
        "short.nnet": b"<AddShift> 2 2 [ 1 ]",
    }.items():
        Path(name).write_bytes(content)
    yield
    assert Path("out").read_bytes() == b"old"


@pytest.mark.parametrize(
    ("command", "mentions"),
    [
        (f"{TRAIN} ark:narrow.ark ark:post.ark nnet out", ["utt00", "4-dim", "network takes 6"]),
        ("nnet-forward --feature-transform=wide 'echo \"<Tanh> 5 5\" |' ark:feats.ark ark:out",
         ["utt00", "6-dim", "feature transform takes 7"]),
        (f"{TRAIN} --feature-transform=nnet {DATA} nnet out", ["gives 5", "network takes 6"]),
        (f"{TRAIN} ark:feats.ark ark:label.ark nnet out", ["utt00", "label 334", "5 outputs"]),
        (f"{TRAIN} ark:feats.ark ark:void nnet out", ["no usable frames", "11 with no tgt_mats"]),
        (f"{TRAIN} ark:nan.ark ark:post.ark nnet out", ["utt02", "NaN or infinite features"]),
        ("nnet-forward nnet ark:nan.ark ark:out", ["utt02", "frame 4"]),
        (f"{TRAIN} --objective-function=mse --learn-rate=1e4 {DATA} linear out",
         ["diverged", "utt10"]),
        (f"nnet-train-perutt --objective-function=mse --learn-rate=1e4 {DATA} linear out",
         ["diverged at utt0", "--learn-rate"]),
        (f"{TRAIN} {DATA} linear out", ["needs probabilities"]),
        (f"{TRAIN} --minibatch-size=999 {DATA} nnet out", ["282 frames", "--minibatch-size"]),
        (f"nnet-train-multistream --num-streams=20 {DATA} nnet out",
         ["11 utterances", "--num-streams"]),
        (f"{TRAIN} --objective-function=multitask,xent,2,1 {DATA} nnet out",
         ["add up to 2", "5 outputs"]),
        (f"{TRAIN} --objective-function=xnet {DATA} nnet out", ["did you mean xent?"]),
        (f"{TRAIN} '--utt-weights=ark:echo utt00 -1 |' {DATA} nnet out", ["utt00", "negative"]),
        (f"{TRAIN} {DATA} nnet nowhere/out", ["there is no folder"]),
        (f"{TRAIN} 'ark:cat feats.ark; false |' ark:post.ark nnet out", ["false", "status 1"]),
        (f"{TRAIN} ark:feats.ark 'ark:cat post.ark; exit 2 |' nnet out", ["status 2"]),
        ("nnet-forward nnet ark:audio.wav ark:out", ["audio.wav", "WAV audio"]),
        ("nnet-forward nnet ark:void ark:out", ["no utterances"]),
        ("nnet-forward --apply-log linear ark:feats.ark ark:out", ["negative outputs", "utt00"]),
        ("nnet-forward --apply-log --no-softmax nnet ark:feats.ark ark:out", ["exclude"]),
        ("nnet-forward --class-frame-counts=counts nnet ark:feats.ark ark:out", ["3 counts for 5"]),
        ("nnet-copy void out", ["void", "empty"]),
        ("nnet-copy cut out", ["cut", "component 1", "linearity", "cut short"]),
        ("nnet-copy unclosed out", ["cut short"]),
        ("nnet-copy token out", ["did you mean <MaxNorm>?"]),
        ("nnet-copy typo.nnet out", ["did you mean <DropoutRate>?"]),
        ("nnet-copy gmm out", ["GMM"]),
        ("nnet-copy nnet2 out", ["nnet2 model"]),
        ("nnet-copy nnet3 out", ["nnet3-*"]),
        ("nnet-copy proto out", ["nnet-initialize"]),
        ("nnet-copy nan.nnet out", ["NaN"]),
        ("nnet-copy short.nnet out", ["size 1, not 2"]),
        ("nnet-copy 'cat nnet; exit 9 |' out", ["status 9"]),
        ("nnet-copy --remove-last-components=3 nnet out", ["cannot remove 3 of 2"]),
        ("nnet-concat nnet wide out", ["wide", "5 outputs", "7 inputs"]),
        ("cmvn-to-nnet counts out", ["two finite rows"]),
    ],
)  # fmt: skip
def test_tools(ours, command, mentions):
    ours.refuses(command, *mentions)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (line("Sigmod", 2, 2), "did you mean <Sigmoid>?"),
        (line("Sigmoid", 2, 3), "2 inputs"),
        (line("Sigmoid", 0, 0), "dimensions run from 1"),
        ("<Sigmoid> <InputDim> 2", "<OutputDim> is missing"),
        (affine(2, 2, "<ParamStdev> 1"), "did you mean <ParamStddev>?"),
        (affine(2, 2, "<MaxNorm> big"), "expected a number, found 'big'"),
        (affine(10**7, 10**7), "at most"),
        (line("Dropout", 2, 2, "<DropoutRate> 1"), "dropout rate"),
        (line("Splice", 2, 4, "<BuildVector> -1:1 </BuildVector>"), "3 offsets"),
        (line("Splice", 2, 4, "<BuildVector> 0:2000000000 </BuildVector>"), "more than"),
        (line("Copy", 2, 1, "<ReadVector> [ 0 ]"), "count from 1"),
        (line("LstmProjected", 2, 2), "<CellDim> is missing"),
    ],
)
def test_prototypes(ours, text, cause):
    write_proto("proto", text)
    ours.refuses("nnet-initialize proto out", "proto: line 2", cause)


def test_a_trainer_needs_an_output_unless_it_validates(ours):
    ours.refuses(f"{TRAIN} {DATA} nnet", "needs an output model", status=1)
    ours.refuses(f"{TRAIN} --cross-validate {DATA} nnet out", "takes none", status=1)
