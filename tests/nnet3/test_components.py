"""Every nnet3 component type: against Kaldi, against finite differences, and on both devices."""

import io
import re
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.io.fields import flatten
from pykaldi_nnet.io.files import read_object
from pykaldi_nnet.io.stream import Writer
from pykaldi_nnet.nnet3.component import COMPONENT, PRECOMPUTED, Component, Property
from pykaldi_nnet.nnet3.components import load_all
from tests.support.components import SIMPLE_CASES, Bench, config_of, make_component
from tests.support.data import (
    assert_same_text,
    load_table,
    numeric_gradient,
    randn,
    relative_error,
    save_table,
)
from tests.support.general_components import CASES as GENERAL_CASES
from tests.support.large import treat_as_large
from tests.support.shell import ROOT

CASES = SIMPLE_CASES + GENERAL_CASES
STEPS = 3
# These change the derivative on purpose.
NOT_A_GRADIENT = re.compile(
    r"backprop-scale|ClipGradient|BackpropTruncation|Nonlinearity.*repair-scale=0.05"
)


def case_id(case):
    kind = case.split()[0]
    number = [other for other in CASES if other.split()[0] == kind].index(case)
    return f"{kind.removesuffix('Component')}-{number}"


every_case = pytest.mark.parametrize("case", CASES, ids=case_id)


def written(value, codec=COMPONENT, binary=True):
    writer = Writer(stream := io.BytesIO(), binary=binary)
    writer.begin_object()
    codec.write(writer, value)
    return stream.getvalue()


def as_text(component):
    return written(component, binary=False).decode()


def load(name):
    return read_object(name, COMPONENT)


def test_all_of_kaldis_types_are_covered():
    load_all()
    manual = (ROOT / "docs" / "nnet3-components.md").read_text()
    assert all(f"`{name.removesuffix('Component')}`" in manual for name in Component.types)
    assert {case.split()[0] for case in CASES} == set(Component.types)
    assert len(Component.types) == 46


@every_case
def test_matches_kaldi(kaldi, case):
    bench = Bench(case)
    steps = {
        f"{step}-{side}": m for step in range(STEPS) for side, m in enumerate(bench.data(step))
    }
    save_table("ark:steps.ark", dict(zip(("in", "out"), bench.unordered, strict=True)) | steps)
    properties, info = kaldi(f'component-probe "{config_of(case)}"').out.split("\n", 1)
    results = load_table("ark:results.ark")

    # The same settings and sizes from the config line
    brackets = re.compile(r"\[[^\]]*\]")
    fresh = (as_text(component) for component in (make_component(case), load("fresh")))
    ours, theirs = (brackets.sub(lambda m: str(len(m[0].split())), text) for text in fresh)
    assert ours == theirs

    # The same files
    trained = load("trained")
    assert written(trained) == Path("copy").read_bytes()
    assert as_text(trained) == Path("copy.txt").read_text()
    assert written(load("copy.txt")) == Path("from-text").read_bytes()
    assert_same_text(trained.info(), info, rel=5e-3)

    # The same rows
    bench = Bench(case, load("start"))
    assert bench.component.properties == int(properties)
    assert bench.inputs.tolist() == results["inputs"].tolist()
    assert bench.outputs.tolist() == results["outputs"].tolist()
    if bench.precomputed or Path("precomputed").exists():
        wanted = Path("precomputed").read_bytes()
        assert written(bench.precomputed, PRECOMPUTED) == wanted
        assert written(read_object("precomputed", PRECOMPUTED), PRECOMPUTED) == wanted

    # The same training
    for step in range(STEPS):
        y, dx = bench.run(*bench.data(step))
        assert relative_error(y, bench.real(results[f"y{step}"], bench.outputs)) < 1e-5
        assert relative_error(dx, bench.real(results[f"dx{step}"], bench.inputs)) < 1e-4
    changes = (flatten(delta.parameters()) for delta in (bench.delta, load("delta")))
    assert relative_error(*changes) < 1e-3
    bench.component.add(0.5, bench.delta)
    assert_same_text(as_text(bench.component), as_text(trained), abs=1e-3)


@pytest.mark.parametrize("case", [c for c in CASES if not NOT_A_GRADIENT.search(c)], ids=case_id)
def test_gradients_match_finite_differences(case):
    bench = Bench(case, dtype=np.float64)
    for number, array in enumerate(bench.component.parameters()):
        array += 0.1 * randn(number, *array.shape)
    if bench.has(Property.UPDATABLE):
        bench.delta.set_as_gradient()
    x, dy = bench.data(0)
    _, dx = bench.run(x, dy, learn=False)
    gradients = [gradient.copy() for gradient in bench.delta.parameters()]

    def loss():
        return (bench.run(x, dy, learn=False)[0] * dy).sum()

    if len(x):
        wanted = bench.real(numeric_gradient(loss, x), bench.inputs)
        if bench.component.type == "StatisticsPoolingComponent":
            wanted[:, 0] = 0  # counts are not differentiated
        assert dx == pytest.approx(wanted, abs=1e-5)
    for array, gradient in zip(bench.component.parameters(), gradients, strict=True):
        assert gradient == pytest.approx(numeric_gradient(loss, array), abs=1e-5)


@every_case
@pytest.mark.parametrize("variant", ["gpu", "adding", "in place", "compiled"])
def test_other_ways_to_run_agree(case, variant, gpu, monkeypatch):
    plain = Bench(case)
    other = Bench(case, device=gpu) if variant == "gpu" else Bench(case)
    for step in range(STEPS):
        data = plain.data(step)
        with monkeypatch.context() as patch:
            if variant == "compiled":
                treat_as_large(patch)
            got = other.run(*data, add=variant == "adding", in_place=variant == "in place")
        for result, wanted in zip(got, plain.run(*data), strict=True):
            assert result == pytest.approx(wanted, rel=1e-4, abs=1e-4)
    for bench in plain, other:
        bench.component.add(0.5, bench.delta)
    assert_same_text(as_text(other.component), as_text(plain.component))
    assert other.component.info().startswith(other.component.type)
