"""Each pass does what it says, and none changes the results."""

from dataclasses import fields, replace

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.nnet3.cache import CachingCompiler
from pykaldi_nnet.nnet3.compiler import compile_requests
from pykaldi_nnet.nnet3.computation import Op
from pykaldi_nnet.nnet3.passes.checker import check
from pykaldi_nnet.nnet3.passes.driver import PASSES, optimize, tidy
from pykaldi_nnet.nnet3.passes.expansion import IrregularError, expand, two_sequence_request
from pykaldi_nnet.nnet3.passes.options import OptimizeOptions
from pykaldi_nnet.nnet3.printing import format_commands
from tests.support.compiling import RECURRENCE, affine, layer, network, request_of
from tests.support.naive import assert_agrees, assert_same_results, computed_results, naive_results
from tests.support.random_networks import random_case

RECTIFIER = (
    network(
        affine("a", "input"),
        layer("relu", "RectifiedLinear", "dim=2", "a"),
        output="Append(relu, IfDefined(Offset(relu, -1)))",
    ),
    request_of(range(3), range(3), backward=True),
)
RECURRENT = network(*RECURRENCE, output="state"), request_of(range(2), range(2), backward=True)
SPLICING = (
    network(affine("a", "input"), affine("b", "Append(a, Offset(a, 1))", 2), output="b"),
    request_of(range(6), range(5)),
)
PLAIN = network(affine("a", "input"), output="a"), request_of(range(4), range(4), backward=True)

# Neighbouring commands before each pass, and after it.
EXAMPLES = {
    "limit-derivatives": (
        PLAIN,
        "a.Backprop(NULL, m3, [], m6, [component-pointer], &m4); m2 += m4",
        "a.Backprop(NULL, m3(2:3, 0:1), [], m6, [component-pointer], &m4); m2(2:3, 0:1) += m4",
    ),
    "consolidate-updates": (
        RECURRENT,
        "sum.Backprop(NULL, m3, [], m6, [component-pointer], &m4)",
        "m21(0:0, 0:3) = m3; m22(0:0, 0:1) = m6; sum.Backprop(NULL, m3, [], m6, NULL, &m4)",
    ),
    "snip-row-ops": (
        RECTIFIER,
        "m10.AddRows(1, m12(0:2, 2:3)[1, 2, -1])",
        "m10(0:1, 0:1).AddRows(1, m12(0:2, 2:3)[1, 2])",
    ),
    "split-row-ops": (
        RECURRENT,
        "m19.AddRowsMulti(1, [m9(0,:),m17(0,:)])",
        "m19(0:0, 0:1).AddRows(1, m9[0]); m19(1:1, 0:1).AddRows(1, m17[0])",
    ),
    "replace-row-ops": (
        SPLICING,
        "m4(0:4, 2:3).AddRows(1, m3[1:5])",
        "m4(0:4, 2:3) += m3(1:5, 0:1)",
    ),
    "convert-addition": (
        RECTIFIER,
        "m10 += m12(0:2, 0:1); m10(0:1, 0:1) += m12(1:2, 2:3)",
        "m10 = m12(0:2, 0:1); m10(0:1, 0:1) += m12(1:2, 2:3)",
    ),
    "extend-matrices": (SPLICING, "m4(0:4, 0:1) = m3(0:4, 0:1)", "m4(0:5, 0:1) = m3"),
    "merge-variables": (
        RECTIFIER,
        "m3 = m1; a.Propagate(NULL, m3, &m5); m7 = m5; relu.Propagate(NULL, m7, &m9)",
        "a.Propagate(NULL, m1, &m5); relu.Propagate(NULL, m5, &m5)",
    ),
    "trim-zeroing": (RECTIFIER, "m11.set(0) [dim = 3 x 4];", "m11(0:0, 2:3).set(0) [dim = 1 x 2];"),
    "move-sizing": (
        SPLICING,
        "a.Propagate(NULL, m1, &m4(0:5, 0:1)); m4(0:4, 2:3) = m4(1:5, 0:1)",
        "a.Propagate(NULL, m1, &m4(0:5, 0:1)); m1 = []; m4(0:4, 2:3) = m4(1:5, 0:1)",
    ),
    "reuse-matrices": (RECTIFIER, "m10 = []; m4 = undefined(3,2)", "m4.swap(m10) [dim = 3 x 2]"),
    "compress-matrices": (
        RECTIFIER,
        "m5(0:1, 0:1); output m11",
        "DecompressMatrix(m5); relu.Backprop(",
    ),
    "tidy": (SPLICING, "m5 = undefined(5,2)", "m3 = undefined(5,2)"),
}
SWITCHES = [each.name for each in fields(OptimizeOptions) if each.default is True]


def listing(computation, nnet):
    return "; ".join(line.partition(": ")[2] for line in format_commands(computation, nnet))


def optimised(nnet, request, report=None, **options):
    plain = compile_requests(nnet, [request])
    return optimize(plain, nnet, OptimizeOptions(**options), verify=True, report=report)


@pytest.mark.parametrize("name", [step.name for step in PASSES])
def test_before_and_after(name):
    (nnet, request), old, new = EXAMPLES[name]
    seen = {}
    limits = {"min_deriv_time": 2} if name == "limit-derivatives" else {}
    optimised(nnet, request, lambda name, *pair: seen.update({name: pair}), **limits)
    before, after = (listing(computation, nnet) for computation in seen[name])
    assert old in before and new not in before
    assert new in after and old not in after


@pytest.mark.parametrize("seed", range(60))
def test_results_survive_each_pass(seed):
    _, nnet, request = random_case(seed)
    wanted = naive_results(nnet, request)

    def compare(name, before, after):
        if after is not before:
            assert_same_results(computed_results(nnet, request, tidy(after)), wanted)

    optimised(nnet, request, compare)


@pytest.mark.parametrize("switch", SWITCHES)
def test_each_option_has_an_effect_and_keeps_the_results(switch):
    differs = False
    copying = network(layer("copy", "NoOp", "dim=2", "input"), output="copy"), PLAIN[1]
    seeded = random_case(SWITCHES.index(switch))[1:]
    for nnet, request in RECTIFIER, RECURRENT, SPLICING, copying, seeded:
        usual, other = optimised(nnet, request), optimised(nnet, request, **{switch: False})
        differs |= listing(usual, nnet) != listing(other, nnet)
        assert_agrees(nnet, request, other)
    assert differs


def test_compression_levels():
    def compressed(level):
        commands = optimised(*RECTIFIER, memory_compression_level=level).commands
        return sorted(command.alpha for command in commands if command.op == Op.COMPRESS_MATRIX)

    assert [compressed(level) for level in range(3)] == [[], [0], [0, 10]]


def test_derivatives_are_zero_outside_the_limits():
    nnet, request = PLAIN
    name = "derivative of input"
    for limits in {"max_deriv_time": 2}, {"max_deriv_time": 0, "max_deriv_time_relative": -1}:
        got = computed_results(nnet, request, optimised(*PLAIN, min_deriv_time=1, **limits))[name]
        np.testing.assert_allclose(got, naive_results(*PLAIN)[name] * [[0], [1], [1], [0]])
    assert not computed_results(nnet, request, optimised(*PLAIN, min_deriv_time=9))[name].any()
    with pytest.raises(NnetError, match="min-deriv-time 3 is after max-deriv-time 2"):
        optimised(*PLAIN, min_deriv_time=3, max_deriv_time=2)


@pytest.mark.parametrize("seed", range(30))
def test_expanding_is_compiling_for_all_sequences(seed):
    _, nnet, request = random_case(seed, sequences=3 + seed % 3, regular=True)
    small, sequences = two_sequence_request(request)
    expanded = expand(optimised(nnet, small), nnet, sequences)
    check(expanded, nnet)
    assert_agrees(nnet, request, expanded)

    # Limits can leave a computation irregular, and the cache then compiles the whole request.
    limited = CachingCompiler(nnet, OptimizeOptions(min_deriv_time=1)).compile(request)
    wanted = computed_results(nnet, request, optimised(nnet, request, min_deriv_time=1))
    assert_same_results(computed_results(nnet, request, limited), wanted)


def test_irregular_requests_are_not_shortened():
    request = request_of(range(4), range(4), sequences=3)
    (output,) = request.outputs
    for rows in np.delete(output.indexes, 4, axis=0), output.indexes[output.indexes[:, 0] < 2]:
        with pytest.raises(IrregularError):
            two_sequence_request(replace(request, outputs=[replace(output, indexes=rows)]))
