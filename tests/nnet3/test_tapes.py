"""On the CPU, a recorded computation gives what its steps do, for any later input."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from pykaldi_nnet.matrix import fusion, native
from pykaldi_nnet.matrix.device import CPU
from pykaldi_nnet.matrix.native.tapes import Tape
from pykaldi_nnet.nnet3.cache import CachingCompiler
from pykaldi_nnet.nnet3.collapse import prepare_for_test
from pykaldi_nnet.nnet3.compiler.debugging import RequestOptions
from pykaldi_nnet.nnet3.component import Call
from pykaldi_nnet.nnet3.execution.executor import Executor
from pykaldi_nnet.nnet3.execution.replay import RECORDABLE, Bound, on_tape
from pykaldi_nnet.nnet3.inference.freezing import freeze
from tests.support.components import SIMPLE_CASES, Bench
from tests.support.data import randn, relative_error
from tests.support.general_components import CASES as GENERAL_CASES
from tests.support.large import treat_as_large
from tests.support.speech_networks import FAMILIES, network

pytestmark = pytest.mark.skipif(not native.available(), reason="nothing is compiled here")

CASES = [case for case in SIMPLE_CASES + GENERAL_CASES if case.split()[0] in RECORDABLE]


def test_every_recordable_type_has_a_case():
    assert RECORDABLE - {case.split()[0] for case in CASES} == {"Layer", "InPlaceLogSoftmax"}


@pytest.mark.parametrize("case", CASES)
def test_components(monkeypatch, case):
    treat_as_large(monkeypatch)
    bench = Bench(case)
    x, y = bench.data(0)
    forward = partial(bench.component.forward, x, y, Call(bench.precomputed, add=False))
    (tape,) = on_tape([Bound(forward, bench.component)])
    tape(), tape()
    x[...] = bench.data(1)[0]
    wanted, _ = bench.run(*bench.data(1), learn=False)
    monkeypatch.setattr(fusion.Kernel, "results", None)
    tape()
    assert relative_error(y, wanted) < 1e-6


@pytest.mark.parametrize("large", [False, True], ids=["partly numpy", "compiled"])
@pytest.mark.parametrize("family", FAMILIES)
def test_networks(monkeypatch, family, large):
    nnet = prepare_for_test(network(FAMILIES[family]))
    request = RequestOptions(60, sequences=3).request(nnet)
    shapes = {io.name: (len(io.indexes), nnet.input_dim(io.name)) for io in request.inputs}
    inputs = [{name: randn(seed, *shape) for name, shape in shapes.items()} for seed in range(5)]
    plain, computation = Executor(nnet), CachingCompiler(nnet).compile(request)
    wanted = [plain.start(computation).run(x)["output"].copy() for x in inputs]
    if large:
        treat_as_large(monkeypatch)
    executor = Executor(frozen := freeze(nnet, CPU))
    executor.records, computation = True, CachingCompiler(frozen).compile(request)
    got = [executor.start(computation).run(x)["output"].copy() for x in inputs]
    assert relative_error(np.array(got), np.array(wanted)) < 1e-5
    assert (executor.start(computation).run(inputs[0])["output"] == got[0]).all()


def test_another_thread_or_number_of_cores_records_anew():
    x, y, runs = randn(0, 600, 600), randn(1, 600, 600), []

    def step():
        runs.append(fusion.add(x, x, out=y))

    tape = Tape([(step, True)])
    for threads, in_python in (2, 1), (2, 2), (2, 2), (1, 3):
        x += 1
        with threadpool_limits(threads):
            tape()
        assert len(runs) == in_python and (y == 2 * x).all()
    with threadpool_limits(1), ThreadPoolExecutor(1) as pool:
        pool.submit(tape).result()
    assert len(runs) == 4
