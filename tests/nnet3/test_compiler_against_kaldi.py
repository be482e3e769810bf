"""Kaldi's compiler prints the same commands, and its checker and executor accept ours."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

import pytest

from pykaldi_nnet.nnet3.compiler import compile_requests
from pykaldi_nnet.nnet3.compiler.context import simple_context
from pykaldi_nnet.nnet3.compiler.debugging import RequestOptions
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.driver import optimize
from pykaldi_nnet.nnet3.printing import format_computation
from tests.support.compiling import (
    POOLING,
    RECURRENCE,
    affine,
    each_zoo_config,
    layer,
    network,
    request_of,
    save,
    with_sums_sorted,
)
from tests.support.random_networks import random_case, random_config, seeded_network

_CONVOLUTION = (
    "num-filters-in=1 num-filters-out=2 height-in=2 height-out=2 height-offsets=-1,0,1 "
    "time-offsets=-1,0,1 required-time-offsets=0"
)
_ATTENTION = "key-dim=1 value-dim=1 num-left-inputs=1 num-right-inputs=0"
SPECIAL = {
    "pooling": (*POOLING, affine("last", "pool", 2)),
    "blank rows": [layer("last", "TimeHeightConvolution", _CONVOLUTION, "input")],
    "attention": [
        layer("last", "RestrictedAttention", _ATTENTION, "Append(input, Const(1, 1), input)")
    ],
    "memo": [affine("a", "input"), layer("last", "BatchNorm", "dim=2 block-dim=1", "a")],
    "no input": [layer("c", "Constant", "output-dim=2", "input"), affine("last", "Sum(c, input)")],
    "truncation": [
        affine("a", "Append(input, IfDefined(Offset(last, -2)))", 2),
        layer("last", "BackpropTruncation", "dim=2 zeroing-interval=2 zeroing-threshold=1", "a"),
    ],
}


def assert_same_commands(kaldi, arguments, nnet, computation):
    printed = kaldi(f"compile-probe print {arguments}").out
    assert with_sums_sorted(format_computation(computation, nnet)) == with_sums_sorted(printed)


def assert_kaldi_runs(kaldi, nnet, request, *computations):
    """The checksum ties a recorded verdict to the computation that is compiled now."""
    arguments = save("run", nnet, request, *computations)
    *differences, checksum, name = kaldi(
        f"compile-probe run {arguments}; md5sum run.0.computation"
    ).out.split()
    assert checksum == hashlib.md5(Path(name).read_bytes()).hexdigest(), "record this test again"
    assert [float(each) < 1e-4 for each in differences] == [True] * len(computations), differences


def assert_as_kaldi(kaldi, nnet, request):
    computation = compile_requests(nnet, [request])
    assert_same_commands(kaldi, save("print", nnet, request), nnet, computation)
    assert_kaldi_runs(kaldi, nnet, request, computation)


@pytest.mark.parametrize("recurrent", [False, True])
def test_random_networks(kaldi, recurrent):
    for seed in range(12):
        assert_as_kaldi(kaldi, *random_case(seed, recurrent=recurrent, for_kaldi=True)[1:])


def test_components_with_special_needs(kaldi):
    for layers in SPECIAL.values():
        request = request_of(range(-1, 7), range(0, 7, 3), sequences=2, backward=True)
        nnet = network(*layers, output="last")
        assert_as_kaldi(kaldi, nnet, replace(request, store_component_stats=True))


def test_segments(kaldi):
    nnet = network(*RECURRENCE, output="Sum(Offset(state, -2), Offset(input, 1))")
    requests = [request_of(range(-2, 4), range(3), 2)]
    requests += [request_of(range(t + 1, t + 4), range(t, t + 3), 2) for t in (3, 6)]
    names = [save(f"segment{i}", nnet, request).split()[1] for i, request in enumerate(requests)]
    arguments = " ".join(["segment0.raw", *names])
    assert_same_commands(kaldi, arguments, nnet, compile_requests(nnet, requests))


def test_contexts(kaldi):
    networks = [seeded_network(random_config(seed, loopable=True)) for seed in range(10)]
    networks += [network(*layers, output="last") for layers in SPECIAL.values()]
    for number, nnet in enumerate(networks):
        nnet.write(f"{number}.raw")
    info = kaldi(f"for n in $(seq 0 {number}); do nnet3-info $n.raw | grep context:; done").out
    wanted = re.findall(r"left-context: (\d+)\nright-context: (\d+)", info)
    assert list(map(simple_context, networks)) == [tuple(map(int, pair)) for pair in wanted]


@pytest.mark.parametrize("seed", range(100, 140))
def test_optimised_random_networks(live_kaldi, seed):
    _, nnet, request = random_case(seed, for_kaldi=True)
    plain = compile_requests(nnet, [request])
    assert_kaldi_runs(live_kaldi, nnet, request, plain, optimize(plain, nnet))


@each_zoo_config
@pytest.mark.parametrize("training", [False, True])
def test_zoo(live_kaldi, config, training):
    live_kaldi(f"nnet3-init {config} zoo.raw")
    nnet = Nnet.read("zoo.raw")
    options = RequestOptions(frames=7, sequences=3, extra_left_context=2)
    if training:
        wanted = dict.fromkeys(["model_derivative", "input_derivative", "store_stats"], True)
        outputs = ",".join(nnet.output_names)
        options = RequestOptions(12, 2, 3, 4, 4, outputs, **wanted)
    plain = compile_requests(nnet, [request := options.request(nnet)])
    assert_same_commands(live_kaldi, save("print", nnet, request), nnet, plain)
    assert_kaldi_runs(live_kaldi, nnet, request, plain, optimize(plain, nnet))
