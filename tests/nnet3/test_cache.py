"""The caching compiler, and its computations beside those of Kaldi's optimiser."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.nnet3 import cache, operations
from pykaldi_nnet.nnet3.cache import CachingCompiler
from pykaldi_nnet.nnet3.compiler.debugging import RequestOptions
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.expansion import expand, two_sequence_request
from pykaldi_nnet.nnet3.passes.options import CacheOptions, OptimizeOptions
from tests.support.compiling import RECURRENCE, affine, each_zoo_config, network, request_of, save
from tests.support.naive import assert_agrees, assert_same_results, computed_results
from tests.support.random_networks import random_case

NNET = network(*RECURRENCE, output="state")
LIMITS = "--min-deriv-time=1 --max-deriv-time-relative=1"
LIMITED = OptimizeOptions(min_deriv_time=1, max_deriv_time_relative=1)


def frames(count, sequences=1):
    return request_of(range(count), range(count), sequences, backward=True)


@pytest.fixture
def compiled(monkeypatch):
    """The requests that reach the compiler itself."""
    requests, real = [], cache.compile_requests
    monkeypatch.setattr(cache, "compile_requests", lambda n, r: requests.extend(r) or real(n, r))
    return requests


def test_the_least_recently_used_goes_first(compiled):
    compiler = CachingCompiler(NNET, cache=CacheOptions(cache_capacity=2))
    for count in 1, 2, 1, 3, 1, 2:
        compiler.compile(frames(count))
    assert compiled == [frames(count) for count in (1, 2, 3, 2)]


@pytest.mark.parametrize(("shortcut", "sizes"), [(True, [2]), (False, [3, 5])])
def test_the_shortcut_compiles_once_for_any_number_of_sequences(compiled, shortcut, sizes):
    compiler = CachingCompiler(NNET, cache=CacheOptions(use_shortcut=shortcut))
    for request in frames(4, 3), frames(4, 5):
        assert_agrees(NNET, request, compiler.compile(request))
    assert compiled == [frames(4, sequences) for sequences in sizes]


def test_threads_share_one_compilation(compiled):
    compiler = CachingCompiler(NNET)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compiler.compile, [frames(30 + n % 2, 3) for n in range(12)]))
    assert len(compiled) == len({id(computation) for computation in results}) == 2


@pytest.mark.parametrize("binary", [True, False])
def test_files(compiled, binary, caplog):
    writer = CachingCompiler(NNET)
    writer.compile(request := frames(3, 3))
    writer.write("cache", binary=binary)
    for options, compilations in (OptimizeOptions(), 1), (OptimizeOptions(snip_row_ops=False), 2):
        (reader := CachingCompiler(NNET, options)).read("cache")
        assert_agrees(NNET, request, reader.compile(request))
        assert len(compiled) == compilations

    writer.read("absent")
    assert "no cache absent" in caplog.text
    with pytest.raises(NnetError, match="cache: computation 1 does not fit the network: command"):
        CachingCompiler(network(affine("a", "input"), output="a")).read("cache")
    Path("cache").write_bytes(Path("cache").read_bytes()[:900])
    with pytest.raises(NnetError, match=r"^cache: "):
        writer.read("cache")


def assert_limited_as_in_kaldi(kaldi, compiled, nnet, request):
    """Kaldi's own computation passes our checker, and gives the same derivatives as ours."""
    kaldi(f"optimize-probe {LIMITS} {save('limited', nnet, request)} cache")
    ours, theirs = CachingCompiler(nnet, LIMITED), CachingCompiler(nnet, LIMITED)
    theirs.read("cache")
    compiled.clear()
    wanted = computed_results(nnet, request, theirs.compile(request))
    assert not compiled
    assert_same_results(computed_results(nnet, request, ours.compile(request)), wanted)


def test_derivative_limits_match_kaldi(kaldi, compiled):
    for seed in range(12):
        _, nnet, request = random_case(seed, for_kaldi=True)
        if request.need_derivatives() and max(request.outputs[0].indexes[:, 1]) >= 0:
            assert_limited_as_in_kaldi(kaldi, compiled, nnet, request)


@each_zoo_config
def test_zoo(live_kaldi, compiled, config):
    live_kaldi(f"nnet3-init {config} zoo.raw")
    nnet = Nnet.read("zoo.raw")
    operations.set_dropout_test_mode(nnet, True)
    request = RequestOptions(
        frames=12,
        sequences=4,
        extra_left_context=4,
        extra_right_context=4,
        outputs=",".join(nnet.output_names),
        model_derivative=True,
    ).request(nnet)
    assert_limited_as_in_kaldi(live_kaldi, compiled, nnet, request)

    small, sequences = two_sequence_request(request := replace(request, store_component_stats=True))
    expanded = expand(CachingCompiler(nnet).compile(small), nnet, sequences)
    differences = live_kaldi(f"compile-probe run {save('run', nnet, request, expanded)}").out
    assert np.float64(differences) < 1e-4
