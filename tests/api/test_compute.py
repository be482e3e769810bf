"""Running models on arrays, beside Kaldi's tools."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import pykaldi_nnet as pk
from pykaldi_nnet.io.arrays import VECTOR
from pykaldi_nnet.matrix.device import CPU, namespace, to_host
from tests.api.networks import NNET1, NNET3, ivector_for, make_model
from tests.support.data import load_table, randn, relative_error, save_table
from tests.support.nnet1 import line

FEATURES = {f"u{n}": randn(n, n, 3) for n in (1, 2, 7, 50, 51, 52, 110)}
X = FEATURES["u50"]


def assert_matches(table, one, many, gpu, ivectors=None, tolerance=1e-4, **options):
    """One at a time and all at once, on both devices."""
    for device in CPU, gpu:
        given = [[device.put(x) for x in each.values()] for each in (FEATURES, ivectors) if each]
        singly = [one(*arguments, **options) for arguments in zip(*given, strict=True)]
        for outputs in singly, many(*given, **options):
            for got, wanted in zip(outputs, table.values(), strict=True):
                assert namespace(got) is device.xp and got.dtype == np.float32
                assert relative_error(got, wanted) < tolerance


@pytest.mark.parametrize("name", NNET1)
def test_nnet1(kaldi, gpu, name):
    model = make_model(name)
    save_table("ark:feats", FEATURES)
    forward = "nnet-forward --feature-transform=splice"
    kaldi(f"{forward} model ark:feats ark:all; {forward} --no-softmax model ark:feats ark:logits")
    logits = model.with_output(str(len(NNET1[name]) - 1))
    for each, table in (model, "ark:all"), (logits, "ark:logits"):
        assert_matches(load_table(table), each.compute, each.compute_many, gpu)


CHUNKED = {"frames_per_chunk": 12, "extra_left_context": 5, "extra_right_context": 2}
ONLINE = {"frames_per_chunk": 20, "online_ivector_period": 10, "extra_left_context_initial": 3}
CHAIN = {"frame_subsampling_factor": np.int32(3)}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("tdnn", "rounded", "optional", "recurrent", "bidirectional")),
        *((name, CHAIN) for name in ("tdnn", "tdnnf", "cnn", "lstm", "gru", "attention")),
        ("bidirectional", CHUNKED),
        ("lstm", ONLINE | CHAIN),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_nnet3(kaldi, gpu, name, options):
    model, ivectors = make_model(name), None
    flags = [
        f"--{k.replace('_', '-')}={v}" for k, v in ({"frames_per_chunk": 999} | options).items()
    ]
    save_table("ark:feats", FEATURES)
    if "online_ivector_period" in options:
        ivectors = {key: randn(len(x), len(x) // 10 + 1, 2) for key, x in FEATURES.items()}
        save_table("ark:ivectors", ivectors)
        flags.append("--online-ivectors=ark:ivectors")
    elif model.ivector_dim:
        ivectors = {key: ivector_for(model, len(x)) for key, x in FEATURES.items()}
        save_table("ark:ivectors", ivectors, VECTOR)
        flags.append("--ivectors=ark:ivectors")
    kaldi(f"nnet3-compute --use-gpu=no {' '.join(flags)} model ark:feats ark:out")
    table = load_table("ark:out")
    assert_matches(table, model.compute, model.compute_many, gpu, ivectors, **options)


def test_embeddings(kaldi, gpu):
    model = make_model("xvector")
    save_table("ark:feats", FEATURES)
    kaldi("nnet3-xvector-compute --chunk-size=30 --min-chunk-size=10 model ark:feats ark:out")
    table = load_table("ark:out", VECTOR)
    assert_matches(
        table, model.embed, model.embed_many, gpu, None, 1e-3, chunk_size=30, min_chunk_size=10
    )


@pytest.mark.parametrize("name", ["dnn", "blstm", "tdnn", "recurrent", "bidirectional"])
def test_many_utterances_on_two_cores_and_threads_that_share_a_model(name):
    model = make_model(name)
    utterances = [randn(n, 100 + 50 * (n % 3), 3) for n in range(36)]
    with threadpool_limits(2):
        together = model.compute_many(iter(utterances))
    with ThreadPoolExecutor(3) as pool:
        singly = list(pool.map(model.compute, utterances))
    assert max(map(relative_error, together, singly)) < 1e-5


@pytest.mark.parametrize("name", ["dnn", "tdnn", "recurrent"])
def test_any_layout_is_taken_and_results_are_kept(name, device):
    model = make_model(name)
    kept = to_host(first := model.compute(device.put(X))).copy()
    model.compute(device.put(-X))
    assert (to_host(first) == kept).all()
    frozen = X.copy()
    frozen.flags.writeable = False
    for form in (
        X.astype(np.float64),
        np.asfortranarray(X),
        X.repeat(2, 1)[:, ::2],
        X.tolist(),
        frozen,
    ):
        assert relative_error(model.compute(form), kept) < 1e-5
    shapes = [y.shape for y in model.compute_many([X[:0], X, np.zeros((0, 0))])]
    assert shapes == [(n, model.output_dim) for n in (0, 50, 0)] and model.compute_many([]) == []


def test_a_result_is_never_the_input():
    assert not np.shares_memory(pk.create(line("Dropout", 3, 3)).compute(X), X)


def test_a_model_that_ends_earlier_is_a_copy():
    model = make_model("ivector")
    front = model.with_output("front")
    model.set_weights({"front.affine.bias_params": np.full(4, -99)})
    assert list(front.weights()) == ["front.affine.linear_params", "front.affine.bias_params"]
    assert front.compute(X, [1, 2]).min() == 0 < front.compute(X, [1, 2]).max()


NAN = np.where(np.arange(50)[:, None] == 7, np.nan, X)


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("dnn", lambda m: m.compute(X.T), r"must have shape \[frames, 3\], not \[3, 50\]"),
        ("tdnn", lambda m: m.compute(X[0]), r"not \[3\]"),
        ("tdnn", lambda m: m.compute(None), "real numbers"),
        ("dnn", lambda m: m.compute_many([X, NAN]), r"utterance 1: .* NaN or infinity at \[7, 0\]"),
        ("recurrent", lambda m: m.with_output("front").compute(X * 0 + 3e38), "the output has NaN"),
        ("ivector", lambda m: m.compute(X), "needs an i-vector of dimension 2"),
        ("ivector", lambda m: m.compute(X, [1, 2, 3]), r"shape \[2\], not \[3\]"),
        ("ivector", lambda m: m.compute_many([X, X], [[1, 2]]), "1 i-vectors for 2 utterances"),
        ("ivector", lambda m: m.compute(X, X[:, :2], online_ivector_period=1), "frames_per_chunk"),
        ("tdnn", lambda m: m.compute(X, [1, 2]), "has no ivector input"),
        ("tdnn", lambda m: m.compute(X, frames_per_chunk=0), "at least 1, not 0"),
        ("tdnn", lambda m: m.compute(X, frame_subsampling=3), "did you mean frame_subsampling_f"),
        ("dnn", lambda m: m.compute(X, frame_subsampling_factor=3), "for nnet3 models only"),
        ("dnn", lambda m: m.embed(X), "only nnet3"),
        ("tdnn", lambda m: m.embed(X), "no statistics pooling"),
        ("xvector", lambda m: m.embed(X[:0]), "no frames"),
        ("tdnn", lambda m: m.with_output("tdn"), "did you mean tdnn"),
        ("dnn", lambda m: m.with_output("5"), "expected one of 1, 2, 3, 4"),
    ],
)
def test_refusals(name, call, message):
    with pytest.raises(pk.NnetError, match=message):
        call(make_model(name))


def test_a_network_with_other_node_names_can_be_given_an_output():
    model = pk.create(NNET3["tdnn"].replace("name=output", "name=output-0"))
    with pytest.raises(pk.NnetError, match="output"):
        model.compute(X)
    assert model.with_output("output-0").compute(X).shape == (50, 4)
