"""Each trainer against Kaldi's, from a model that Kaldi made."""

import re
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.io.arrays import VECTOR
from pykaldi_nnet.io.posterior import POSTERIOR, Posterior
from tests.support.data import assert_same_text, randn, save_table
from tests.support.nnet1 import (
    affine,
    assert_same_change,
    assert_same_loss,
    assert_trains_like_kaldi,
    head,
    line,
    reported_loss,
    write_corpus,
    write_proto,
)

DATA = "ark:feats.ark ark:post.ark"
FRAMES = "nnet-train-frmshuff --use-gpu=no --randomize=false --minibatch-size=16"
UTTERANCES = "nnet-train-perutt --use-gpu=no"
STREAMS = "nnet-train-multistream-perutt --use-gpu=no --num-streams=3"
CHUNKS = "nnet-train-multistream --use-gpu=no --num-streams=3 --batch-size=7"
TRAINERS = {"frames": FRAMES, "utterances": UTTERANCES, "streams": STREAMS, "chunks": CHUNKS}

DNN = [
    line("AddShift", 6, 6, "<InitParam> 0.1 <LearnRateCoef> 0.5"),
    line("Rescale", 6, 6, "<InitParam> 0.9"),
    affine(6, 8, "<LearnRateCoef> 0.7 <BiasLearnRateCoef> 0.2 <MaxNorm> 1.0"),
    line("Sigmoid", 8, 8),
    line("LinearTransform", 8, 7, "<ParamStddev> 0.5 <LearnRateCoef> 0.6"),
    line("Tanh", 7, 7),
    *head(7),
]
RNN = [
    line("RecurrentComponent", 6, 8, "<GradClip> 0.01 <DiffClip> 0.05 <ParamScale> 0.4"),
    line("RecurrentComponent", 8, 7, "<GradClip> 0 <DiffClip> 0 <ParamScale> 0.4 "
         "<LearnRateCoef> 0.5 <BiasLearnRateCoef> 2"),
    *head(7),
]  # fmt: skip
CLIPS = "<CellClip> 0.8 <DiffClip> 0.05 <CellDiffClip> 0.2 <GradClip> 0.5 <BiasLearnRateCoef> 2"
LSTM = [
    line("LstmProjected", 6, 4, f"<CellDim> 7 <ParamRange> 0.6 {CLIPS}"),
    line("BlstmProjected", 4, 6, "<CellDim> 5 <ParamRange> 0.6 <LearnRateCoef> 0.5"),
    line("LstmProjected", 6, 4, "<CellDim> 3 <ParamRange> 0.6 <CellClip> 0 <GradClip> 0"),
    *head(4),
]
NETWORKS = {"dnn": DNN, "rnn": RNN, "lstm": LSTM}


def initialise(run, lines):
    write_proto("proto", *lines)
    run("nnet-initialize proto init.nnet")


@pytest.fixture(autouse=True)
def labels(in_empty_folder):
    return write_corpus()[1]


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(
    "options",
    ["", "--momentum=0.9 --l1-penalty=0.002 --l2-penalty=0.01"],
    ids=["plain", "penalties"],
)
def test_training_matches_kaldi(ours, kaldi, trainer, network, options):
    initialise(kaldi, NETWORKS[network])
    assert_trains_like_kaldi(
        ours, kaldi, f"{TRAINERS[trainer]} --learn-rate=0.003 {options} {DATA}"
    )


@pytest.mark.parametrize("trainer", TRAINERS)
def test_frame_weights_transform_and_cross_validation(ours, kaldi, labels, trainer):
    write_proto("splice", line("Splice", 6, 18, "<BuildVector> -2:2:2 </BuildVector>"))
    kaldi("nnet-initialize splice splice.nnet")
    initialise(kaldi, head(18))
    weights = {key: randn(n, len(x)).clip(0) for n, (key, x) in enumerate(labels.items())}
    save_table("ark:weights.ark", weights, VECTOR)
    command = f"{TRAINERS[trainer]} --feature-transform=splice.nnet --frame-weights=ark:weights.ark"
    assert_trains_like_kaldi(ours, kaldi, f"{command} {DATA}")
    validate = f"{command} --cross-validate=true {DATA} kaldi.nnet"
    assert_same_loss(ours(validate).err, kaldi(validate).err)


def test_utterance_weights_and_a_small_pool(ours, kaldi, labels):
    initialise(kaldi, DNN)
    Path("weights").write_text("".join(f"{key} {n % 3 / 2}\n" for n, key in enumerate(labels)))
    command = f"{FRAMES} --randomizer-size=50 --utt-weights=ark:weights {DATA}"
    assert_trains_like_kaldi(ours, kaldi, command)


def test_long_utterances_make_fewer_streams(ours, kaldi):
    initialise(kaldi, RNN)
    assert_trains_like_kaldi(ours, kaldi, f"{STREAMS} --num-streams=6 --max-frames=90 {DATA}")


@pytest.mark.parametrize(
    "objective", ["xent", "mse", "multitask,xent,3,1,mse,2,0.3", "multitask:mse:1:2:xent:4:0.5"]
)
def test_objectives_on_soft_weighted_targets(ours, kaldi, labels, objective):
    def soft(x):
        counts = np.arange(len(x)) % 3  # some frames have no target
        pairs = [
            (label + k) % 5 for label, count in zip(x, counts, strict=True) for k in range(count)
        ]
        return Posterior(counts, np.int32(pairs), abs(randn(1, len(pairs))).clip(max=1))

    save_table("ark:post.ark", {key: soft(x) for key, x in labels.items()}, POSTERIOR)
    save_table("ark:weights.ark", {k: abs(randn(2, len(x))) for k, x in labels.items()}, VECTOR)
    initialise(kaldi, DNN)
    command = f"{FRAMES} --objective-function={objective} --frame-weights=ark:weights.ark {DATA}"
    mine, theirs = assert_trains_like_kaldi(ours, kaldi, command)
    assert_same_text(*(log[log.index("AvgLoss") :].strip() for log in (mine, theirs)))


@pytest.mark.parametrize("trainer", ["frames", "utterances", "streams"])
def test_skips_the_utterances_that_kaldi_skips(ours, kaldi, labels, trainer):
    labels |= {"utt01": labels["utt01"][:-2], "utt03": labels["utt03"][:-20]}
    del labels["utt04"]
    save_table("ark:post.ark", {k: Posterior.of_alignment(x) for k, x in labels.items()}, POSTERIOR)
    initialise(kaldi, DNN)
    logs = assert_trains_like_kaldi(ours, kaldi, f"{TRAINERS[trainer]} {DATA}")
    mine, theirs = (re.search(r"Done \d+ files, .* other errors", log)[0] for log in logs)
    assert mine == theirs
    assert "1 with no tgt_mats, 1 with other errors" in mine
    assert "utt03, length mismatch: features 30, targets 10" in logs[0]


@pytest.mark.parametrize("network", ["dnn", "rnn"])
def test_statistics_in_the_log_match_kaldi(ours, kaldi, network):
    initialise(kaldi, NETWORKS[network])
    logs = assert_trains_like_kaldi(ours, kaldi, f"{STREAMS} --momentum=0.5 {DATA}")
    for section in ("### FORWARD.*?### END", r"\[1\] diff-output.*?### END", "### GRAD.*?### END"):
        mine, theirs = ("".join(re.findall(section, log, re.DOTALL)) for log in logs)
        assert theirs
        assert_same_text(mine, theirs, rel=1e-2, abs=1e-3)
    assert_same_text(*("\n".join(re.findall("@@@.*", log)) for log in logs))


def test_progress_is_reported_as_in_kaldi(ours, kaldi):
    initialise(kaldi, DNN)
    logs = assert_trains_like_kaldi(ours, kaldi, f"{FRAMES} --loss-report-frames=60 {DATA}")
    assert_same_text(*(re.search(r"progress: \[.+\]", log)[0] for log in logs))


def test_the_seed_decides_the_trained_model(ours):
    initialise(ours, [affine(6, 8), line("Dropout", 8, 8, "<DropoutRate> 0.3"), *head(8)])
    for name, seed in [("a", 1), ("b", 1), ("c", -2)]:
        options = f"--use-gpu=no --minibatch-size=8 --randomizer-size=99 --randomizer-seed={seed}"
        ours(f"nnet-train-frmshuff {options} {DATA} init.nnet {name}")
    assert Path("a").read_bytes() == Path("b").read_bytes() != Path("c").read_bytes()


def test_shuffling_keeps_frames_with_their_targets(ours):
    command = (
        "nnet-train-frmshuff --use-gpu=no --learn-rate=0 --minibatch-size=6 --randomizer-size=70"
    )
    initialise(ours, head(6))  # 282 frames: the minibatches leave none over
    losses = [
        ours(f"{command} --randomize={r} {DATA} init.nnet out").err for r in ("true", "false")
    ]
    assert_same_loss(*losses)


def test_cross_validation_switches_dropout_off(ours):
    initialise(ours, [line("Dropout", 6, 6), *head(6)])
    ours("nnet-copy --remove-first-components=1 init.nnet plain.nnet")
    command = f"{FRAMES} --cross-validate {DATA}"
    assert reported_loss(ours(f"{command} init.nnet").err) == reported_loss(
        ours(f"{command} plain.nnet").err
    )


def test_a_single_utterance_is_trained_on(ours):
    write_corpus(lengths=[20])
    initialise(ours, RNN)
    ours(f"{STREAMS} {DATA} init.nnet a && {UTTERANCES} {DATA} init.nnet b")
    assert_same_change("init.nnet", "a", "b")


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize("network", NETWORKS)
def test_the_gpu_trains_as_the_cpu_does(ours_on_gpu, trainer, network):
    initialise(ours_on_gpu, NETWORKS[network])
    command = f"{TRAINERS[trainer]} --momentum=0.5 --l1-penalty=0.001"
    on_cpu = ours_on_gpu(f"{command} {DATA} init.nnet cpu.nnet").err
    on_gpu = ours_on_gpu(f"{command} --use-gpu=yes {DATA} init.nnet gpu.nnet").err
    assert "Running on GPU" in on_gpu
    assert_same_loss(on_gpu, on_cpu)
    assert_same_change("init.nnet", "gpu.nnet", "cpu.nnet")
