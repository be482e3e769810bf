"""Pieces of any size give the output of the whole utterance."""

import gc
import tracemalloc
from itertools import cycle

import numpy as np
import pytest

import pykaldi_nnet as pk
from pykaldi_nnet.matrix.device import CPU, namespace, to_host
from tests.api.networks import LOOPABLE, UNLOOPABLE, ivector_for, make_model
from tests.nnet3.test_forward_zoo import prepare, zoo_rows
from tests.support.data import load_table, randn, relative_error
from tests.support.random_networks import random_config, seeded_network

X = randn(0, 83, 3)


def streamed(stream, x, ivector, sizes=(0, 1, 1, 5, 0, 31, 2), device=CPU):
    """Like a recorder, it reuses its buffer."""
    outputs, sizes = [], cycle(sizes)
    while len(x):
        piece, x = np.split(x, [next(sizes)])
        outputs.append(stream.push(buffer := device.put(piece.copy()), ivector))
        buffer.fill(np.nan)
    outputs.append(stream.finish())
    assert {namespace(output) for output in outputs} == {device.xp}
    return np.concatenate(list(map(to_host, outputs)))


def whole(model, x, ivector, step=1):
    """As one chunk of nnet3-compute, with no loop."""
    return model.compute(x, ivector, frames_per_chunk=999, frame_subsampling_factor=step)


@pytest.mark.parametrize(("step", "frames"), [(1, 20), (3, 1), (3, 10)])
@pytest.mark.parametrize("name", LOOPABLE)
def test_pieces_give_the_whole(name, step, frames):
    model = make_model(name)
    ivector = ivector_for(model)
    for length in 1, 2, 12, 20, 21, 83:
        stream = model.stream(frame_subsampling_factor=step, frames_per_chunk=frames)
        got = streamed(stream, X[:length], ivector)
        assert relative_error(got, whole(model, X[:length], ivector, step)) < 1e-5


@pytest.mark.parametrize("seed", range(3, 9))
def test_random_networks(seed):
    seeded_network(random_config(seed, loopable=True)).write("model")
    model, step = pk.load("model"), 1 + seed % 3
    x, ivector = randn(seed, 41, model.input_dim), ivector_for(model)
    wanted = whole(model, x, ivector, step)
    assert relative_error(model.compute(x, ivector, frame_subsampling_factor=step), wanted) < 1e-4
    got = streamed(model.stream(frame_subsampling_factor=step, frames_per_chunk=6), x, ivector)
    assert relative_error(got, wanted) < 1e-4


@pytest.mark.parametrize("name", ["tdnnf", "lstm", "attention"])
def test_on_the_gpu(name, gpu):
    model = make_model(name)
    got = streamed(model.stream(), X, gpu.put(ivector_for(model)), device=gpu)
    assert relative_error(got, whole(model, X, ivector_for(model))) < 1e-5


def test_output_comes_as_soon_as_its_context_has():
    stream = make_model("tdnn").stream(frame_subsampling_factor=3, frames_per_chunk=3)
    counts = [len(stream.push(frame[None])) for frame in X[:11]]
    assert counts == [0, 0, 0, 0, 1, 0, 0, 1, 0, 0, 1]  # the right context is 4


def test_streams_are_independent_of_each_other_and_of_compute():
    model = make_model("lstm")
    inputs = [(randn(n, 60, 3), ivector_for(model, n)) for n in range(3)]
    streams, outputs = [model.stream() for _ in inputs], [[] for _ in inputs]
    for start in range(0, 60, 15):
        for stream, output, (x, ivector) in zip(streams, outputs, inputs, strict=True):
            output.append(stream.push(x[start : start + 15], None if start else ivector))
            model.compute(X, ivector)
    for stream, output, given in zip(streams, outputs, inputs, strict=True):
        assert (
            relative_error(np.concatenate([*output, stream.finish()]), whole(model, *given)) < 1e-5
        )


def test_a_new_ivector_applies_to_later_chunks():
    model = make_model("cnn")
    stream = model.stream(frames_per_chunk=10)
    first, second = stream.push(X[:40], [1, 2]), stream.push(X[40:], [3, 4])
    assert relative_error(first, whole(model, X, [1, 2])[:30]) < 1e-5
    assert relative_error(second[20:], whole(model, X, [3, 4])[50:80]) < 1e-5


def test_memory_stays_flat():
    stream, sizes = make_model("lstm").stream(), []
    tracemalloc.start()
    for _ in range(3):
        for _ in range(30):
            stream.push(X, [1, 2])
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[1] < 15 * X.nbytes  # half of what was pushed; small caches still fill


@pytest.mark.parametrize(("name", "message"), [*UNLOOPABLE.items(), ("dnn", "only nnet3")])
def test_networks_that_cannot_stream(name, message):
    with pytest.raises(pk.NnetError, match=message):
        make_model(name).stream()


def test_a_refused_piece_leaves_the_stream_as_it_was():
    model = make_model("lstm")
    stream = model.stream()
    for frames, ivector, message in [
        (X, None, "needs an i-vector"),
        (X.T, [1, 2], "must have shape"),
        (X * np.inf, [1, 2], "NaN or infinity"),
    ]:
        with pytest.raises(pk.NnetError, match=message):
            stream.push(frames, ivector)
    assert relative_error(streamed(stream, X, [1, 2]), whole(model, X, [1, 2])) < 1e-5
    for call in stream.finish, lambda: stream.push(X):
        with pytest.raises(pk.NnetError, match="the stream has finished"):
            call()
    assert model.stream().finish().shape == (0, 5)


def test_no_stream_runs_on_old_weights():
    model = make_model("tdnn")
    begun, waiting = model.stream(), model.stream()
    begun.push(X)
    model.set_weights({"tdnn.bias_params": [1, 2, 3, 4]})
    with pytest.raises(pk.NnetError, match="weights have changed"):
        begun.push(X)
    assert relative_error(streamed(waiting, X, None), whole(model, X, None)) < 1e-5


@pytest.mark.parametrize("name", zoo_rows())
def test_zoo(live_kaldi, name):
    flags = prepare(live_kaldi, name)
    model = pk.load("net.raw")
    if any(word in name for word in ("blstm", "xvector", "stats", "resnet")):
        with pytest.raises(pk.NnetError, match="cannot be computed in a loop"):
            model.stream()
        return
    step, ivector = int((flags + "factor=1").split("factor=")[1][0]), ivector_for(model)
    features, given = load_table("ark:feats"), ""
    if model.ivector_dim:
        given = "--ivectors=ark:fixed"
        with pk.write_table("ark:fixed", "vector") as table:
            for key in features:
                table[key] = ivector
    live_kaldi(
        f"nnet3-compute --use-gpu=no --frames-per-chunk=999 --frame-subsampling-factor={step} "
        f"{given} net.raw ark:feats ark:wanted"
    )
    ivectors = model.ivector_dim and [ivector] * len(features)
    many = model.compute_many(features.values(), ivectors, frame_subsampling_factor=step)
    for (key, wanted), computed in zip(pk.read_table("ark:wanted"), many, strict=True):
        got = streamed(model.stream(frame_subsampling_factor=step), features[key], ivector)
        assert max(relative_error(got, wanted), relative_error(computed, wanted)) < 1e-4
