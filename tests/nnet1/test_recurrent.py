"""Streams, padding and state in the recurrent components."""

import numpy as np
import pytest

from pykaldi_nnet.nnet1.network import Nnet, component_from_line
from pykaldi_nnet.nnet1.sgd import Sgd
from pykaldi_nnet.nnet1.streams import Streams
from tests.support.data import numeric_gradient, randn, relative_error
from tests.support.nnet1 import line

LSTM = "<CellDim> 3 <ParamRange> 0.7 <DiffClip> 0"
SETTINGS = {"RecurrentComponent": "<ParamScale> 0.7", "LstmProjected": LSTM, "BlstmProjected": LSTM}
LENGTHS = [4, 1, 9]


def network(kind, settings=""):
    text = line(kind, 3, 4, f"{SETTINGS[kind]} {settings}")
    nnet = Nnet([component_from_line(text, np.random.default_rng(0))])
    nnet.move(lambda array: array.astype(np.float64))
    nnet.components[0].exact_gradient = True
    return nnet


def step(nnet, sgd):
    x, dy = randn(0, 27, 3, dtype="d"), randn(1, 27, 4, dtype="d")
    return x, dy, nnet.backpropagate(dy, nnet.propagate(x, Streams(LENGTHS))[1], sgd, want_dx=True)


@pytest.mark.parametrize("kind", SETTINGS)
def test_streams_equal_single_utterances_and_padding_is_zero(kind):
    nnet, streams = network(kind), Streams(LENGTHS)
    x = randn(0, 27, 3, dtype="d")
    wanted = streams.interleave([nnet.forward(part) for part in streams.separate(x)])
    assert relative_error(nnet.forward(x, streams), wanted) < 1e-12


@pytest.mark.parametrize("kind", SETTINGS)
def test_gradients_with_padding(kind):
    nnet = network(kind)
    x, dy, dx = step(nnet, Sgd(learn_rate=0))

    def loss():
        return (nnet.forward(x, Streams(LENGTHS)) * dy).sum()

    assert relative_error(dx, numeric_gradient(loss, x)) < 1e-7
    wanted = np.concatenate([numeric_gradient(loss, array).ravel() for array in nnet.parameters()])
    assert relative_error(nnet.get_gradient(), wanted) < 1e-7


@pytest.mark.parametrize(
    ("kind", "remembers"), [("RecurrentComponent", False), ("LstmProjected", True)]
)
def test_state_between_minibatches(kind, remembers):
    nnet, x = network(kind), randn(0, 12, 3, dtype="d")
    nnet.forward(x[:6], first := Streams([3, 3]))
    got = nnet.forward(x[6:], Streams([3, 3], first, continues=[True, False]))
    going_on = nnet.forward(x[0::2])[3:] if remembers else nnet.forward(x[6::2])
    assert relative_error(got[0::2], going_on) < 1e-12
    assert relative_error(got[1::2], nnet.forward(x[7::2])) < 1e-12


def test_only_diff_clip_changes_a_recurrent_step():
    def trained(settings="", **options):
        step(nnet := network("RecurrentComponent", settings), Sgd(**options))
        return nnet.get_params()

    assert np.array_equal(trained("<GradClip> 0.001", l1_penalty=1, l2_penalty=1), trained())
    assert not np.allclose(trained("<DiffClip> 0.1"), trained())


def test_flat_parameters_gradient_and_deep_copy():
    nnet = network("RecurrentComponent")
    twin, start = nnet.copy(), nnet.get_params()
    nnet.set_params(np.arange(32))
    assert [array.flat[0] for array in nnet.parameters()] == [0, 12, 28]
    assert np.array_equal(twin.get_params(), start) and not twin.get_gradient().any()

    nnet.set_params(start)
    nnet.set_gradient(np.ones(32))
    step(nnet, Sgd(0.1, momentum=0.5))
    step(twin, Sgd(0.1, momentum=0.5))
    assert nnet.get_gradient() == pytest.approx(twin.get_gradient() + 0.5)
    assert nnet.get_params() == pytest.approx(start - 0.1 * nnet.get_gradient())
