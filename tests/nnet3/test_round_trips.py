"""Every nnet3 reader and writer, on generated values: whole, and damaged."""

import contextlib
import functools
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io.posterior import Posterior
from pykaldi_nnet.io.sparse import SparseMatrix
from pykaldi_nnet.nnet3.cache import CachingCompiler
from pykaldi_nnet.nnet3.cindexes import CINDEXES
from pykaldi_nnet.nnet3.compiler.debugging import RequestOptions
from pykaldi_nnet.nnet3.compiler.trial import Trial
from pykaldi_nnet.nnet3.component import COMPONENT, PRECOMPUTED
from pykaldi_nnet.nnet3.computation_files import COMPUTATION
from pykaldi_nnet.nnet3.egs.example import EXAMPLE, NnetExample, NnetIo
from pykaldi_nnet.nnet3.hmm.topology import NO_PDF, TOPOLOGY, State, Topology
from pykaldi_nnet.nnet3.hmm.transitions import TRANSITION_MODEL, TransitionModel
from pykaldi_nnet.nnet3.indexes import INDEXES, NO_TIME
from pykaldi_nnet.nnet3.model_files import ACOUSTIC_MODEL, NNET, AcousticModel
from pykaldi_nnet.nnet3.request import REQUEST, ComputationRequest, IoSpecification
from tests.support.components import SIMPLE_CASES, Bench, config_of, make_component
from tests.support.data import assert_same_text, randn
from tests.support.forward import CONFIGS
from tests.support.general_components import CASES
from tests.support.random_networks import random_case, seeded_network
from tests.support.streams import SEEDED, assert_damage_is_handled, reread, written

# Binary files hold small steps in t in one byte, up to about 125.
_TIMES = st.integers(-3, 3) | st.integers(-130, 130) | st.sampled_from([NO_TIME, 2**20])
_ROW = st.tuples(st.integers(0, 1), _TIMES, st.sampled_from([0, 0, 0, -2]))
_NAMES = st.text("aé-.1", min_size=1, max_size=3)
_SEEDS = st.integers(0, 7)


def _indexes(least=0):
    return st.lists(_ROW, min_size=least, max_size=6).map(lambda r: np.int32(r).reshape(-1, 3))


def _cindexes(indexes, seed):
    return np.random.RandomState(seed).randint(0, 2, len(indexes), np.int32), indexes


def _part(name, indexes, dim, sparse):
    rows = len(indexes)
    labels = Posterior.of_alignment(np.arange(rows, dtype=np.int32) % dim)
    return NnetIo(name, indexes, SparseMatrix(labels, dim) if sparse else randn(dim, rows, dim))


def _topology(sizes, tied):
    entries = [
        [State(n, n + (not tied), [(n, 0.25), (n + 1, 0.75)]) for n in range(size)]
        + [State(NO_PDF, NO_PDF, [])]
        for size in sizes
    ]
    return Topology(entries, {2 * number + 1: number for number in range(len(entries))})


def _transitions(topology):
    states = [(p, n) for p in topology.entry_of for n in range(len(topology.states(p)) - 1)]
    tuples = [(*state, pdf, pdf + (not topology.is_hmm)) for pdf, state in enumerate(states)]
    return TransitionModel(topology, np.int32(tuples), -abs(randn(0, 2 * len(states) + 1)))


@functools.cache
def _compiled(seed):
    case = random_case(seed)
    with contextlib.suppress(NnetError):
        return CachingCompiler(case.nnet).compile(case.request)


@functools.cache
def _precomputed(case):
    return Bench(case).precomputed


_IOS = st.lists(st.builds(IoSpecification, _NAMES, _indexes(), st.booleans()), max_size=2)
_PARTS = st.builds(_part, _NAMES, _indexes(1), st.integers(1, 3), st.booleans())
_TOPOLOGIES = st.builds(
    _topology, st.lists(st.integers(1, 3), min_size=1, max_size=3), st.booleans()
)
_HMMS = _TOPOLOGIES.map(_transitions)
_SIMPLE_NETWORKS = st.sampled_from(["tdnn", "ivector"]).map(CONFIGS.get).map(seeded_network)

KINDS = {
    "indexes": (INDEXES, _indexes()),
    "cindexes": (CINDEXES, st.builds(_cindexes, _indexes(), _SEEDS)),
    "request": (REQUEST, st.builds(ComputationRequest, _IOS, _IOS, st.booleans(), st.booleans())),
    "example": (EXAMPLE, st.lists(_PARTS, min_size=1, max_size=3).map(tuple).map(NnetExample)),
    "component": (COMPONENT, st.builds(make_component, st.sampled_from(SIMPLE_CASES + CASES))),
    "precomputed": (PRECOMPUTED, st.sampled_from(CASES).map(_precomputed).filter(bool)),
    "network": (NNET, _SEEDS.map(lambda seed: random_case(seed).nnet)),
    "computation": (COMPUTATION, _SEEDS.map(_compiled).filter(bool)),
    "topology": (TOPOLOGY, _TOPOLOGIES),
    "transitions": (TRANSITION_MODEL, _HMMS),
    "model": (ACOUSTIC_MODEL, st.builds(AcousticModel, _HMMS, _SIMPLE_NETWORKS)),
}


@pytest.mark.parametrize("kind", KINDS)
@settings(SEEDED, max_examples=60)
@given(data=st.data(), binary=st.booleans())
def test_any_value_survives_a_round_trip(kind, data, binary):
    codec, values = KINDS[kind]
    value = data.draw(values)
    both = reread(codec, value, binary), value
    if binary:
        assert len({written(codec, each, True) for each in both}) == 1
    else:
        assert_same_text(*(written(codec, each, False).decode() for each in both), 1e-6, 1e-9)


@pytest.mark.parametrize("kind", KINDS)
@settings(SEEDED, max_examples=100)
@given(st.data(), st.booleans(), st.integers(0, 9999), st.binary(max_size=3), st.booleans())
def test_damaged_data_is_read_or_cleanly_refused(kind, data, binary, place, noise, cut):
    codec, values = KINDS[kind]
    assert_damage_is_handled(codec, data.draw(values), binary, place, noise, cut)


def _cached(case):
    """A network round this component and a request for it, which the file `cache` then holds."""
    nnet = seeded_network(
        f"input-node name=input dim={make_component(case).input_dim}\n"
        f"component name=c {config_of(case)}\ncomponent-node name=c component=c input=input\n"
        "output-node name=output input=Round(c, 6)"
    )
    request = RequestOptions(frames=12, input_derivative=True).request(nnet)
    (compiler := CachingCompiler(nnet)).compile(request)
    compiler.write("cache", binary=False)
    return nnet, request


@pytest.mark.parametrize("case", [case for case in CASES if _precomputed(case)])
def test_a_cache_with_damaged_precomputed_indexes_is_refused_or_runs(case):
    nnet, request = _cached(case)
    CachingCompiler(nnet).read("cache")
    text = Path("cache").read_text()
    start, end = re.search(r"<(\w+ComponentPrecomputedIndexes)>.*</\1>", text, re.DOTALL).span()
    numbers = list(re.compile(r"-?\d+").finditer(text, start, end))
    refused = 0
    for number in numbers[:: 1 + len(numbers) // 12]:
        for wrong in "-7", "999", "":
            Path("cache").write_text(text[: number.start()] + wrong + text[number.end() :])
            try:
                (compiler := CachingCompiler(nnet)).read("cache")
            except NnetError:
                refused += 1
            else:
                with np.errstate(all="ignore"):
                    list(Trial(nnet, compiler.compile(request), 0).slopes(request))
    assert refused


def test_a_cached_computation_must_serve_its_request():
    nnet, _ = _cached("TanhComponent dim=2")
    Path("cache").write_text(Path("cache").read_text().replace("output", "other"))
    with pytest.raises(NnetError, match=r"computation 1 .* disagree about o"):
        CachingCompiler(nnet).read("cache")
