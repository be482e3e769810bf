"""The compiler against the naive evaluator, and its refusals."""

from dataclasses import replace

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.nnet3.compiler import compile_requests, epochs, graph, row_commands, steps
from pykaldi_nnet.nnet3.compiler.context import simple_context
from pykaldi_nnet.nnet3.compiler.trial import in_float64
from pykaldi_nnet.nnet3.computation import Op
from pykaldi_nnet.nnet3.execution.executor import Executor
from pykaldi_nnet.nnet3.indexes import NO_TIME, make_indexes
from pykaldi_nnet.nnet3.passes.checker import check
from pykaldi_nnet.nnet3.request import ComputationRequest, IoSpecification
from tests.support.compiling import (
    IVECTOR,
    POOLING,
    RECURRENCE,
    affine,
    layer,
    network,
    request_of,
)
from tests.support.naive import assert_agrees, naive_results, random_matrices
from tests.support.random_networks import random_case


def compiled_and_compared(nnet, request):
    computation = compile_requests(nnet, [request])
    check(computation, nnet)
    assert_agrees(nnet, request, computation)
    return computation


def commands(computation, op):
    return [command for command in computation.commands if command.op == op]


@pytest.mark.parametrize("seed", range(80))
def test_random_networks_agree_with_the_naive_evaluator(seed):
    compiled_and_compared(*random_case(seed)[1:])


@pytest.mark.parametrize(
    ("output", "op"),
    [
        ("Round(input, 3)", Op.ADD_ROW_RANGES),
        ("Scale(-2, ReplaceIndex(input, t, 1))", Op.ADD_ROW_RANGES),
        ("Switch(ReplaceIndex(input, t, 0), ReplaceIndex(input, t, 1))", Op.ADD_ROW_RANGES),
        ("Round(state, 2)", Op.ADD_TO_ROWS_MULTI),
        ("Switch(ReplaceIndex(state, t, 0), ReplaceIndex(input, t, 0))", Op.ADD_TO_ROWS_MULTI),
    ],
)
def test_gradients_of_rows_that_are_read_again_and_again(output, op):
    nnet, request = network(*RECURRENCE, output=output), request_of(range(6), range(6), 3, True)
    (wanted,) = request.outputs
    shuffled = replace(wanted, indexes=np.random.RandomState(0).permutation(wanted.indexes))
    computation = compiled_and_compared(nnet, replace(request, outputs=[shuffled]))
    assert commands(computation, op)
    for command in commands(computation, Op.ADD_TO_ROWS_MULTI):
        locations = computation.indexes_multi[command.locations]
        written = locations[locations[:, 0] >= 0]
        assert len(np.unique(written, axis=0)) == len(written)


def test_one_node_may_have_several_scales_in_a_sum():
    nnet = network(output="Sum(Scale(2, input), IfDefined(Offset(Scale(-1, input), -1)))")
    compiled_and_compared(nnet, request_of(range(4), range(4), backward=True))


def test_a_recurrence_may_start_from_a_supplied_state():
    source = "Append(input, Failover(Offset(state, -1), ivector))"
    nnet = network(IVECTOR, affine("state", source, 2), output="state")
    request = request_of(range(-3, 6), range(2, 6), 2, True, ivector=range(1))
    assert len(commands(compiled_and_compared(nnet, request), Op.PROPAGATE)) == 6


def test_a_recurrence_is_followed_back_from_its_last_frame():
    request = request_of(range(700), range(699, 700))
    computation = compiled_and_compared(network(*RECURRENCE, output="state"), request)
    assert len(commands(computation, Op.PROPAGATE)) == 1400


def test_a_network_may_be_thousands_of_nodes_deep():
    sources = ["input", *(f"n{i}" for i in range(1500))]
    layers = [layer(f"n{i}", "Tanh", "dim=2", f"Offset({sources[i]}, 1)") for i in range(1500)]
    nnet = network(*layers, output=sources[-1])
    computation = compile_requests(nnet, [request_of(range(1501), range(1))])
    assert len(commands(computation, Op.PROPAGATE)) == 1500


def test_layers_below_all_that_learn_need_no_derivative():
    frozen = "learning-rate=0"
    layers = affine("a", "input", 1, frozen), affine("b", "a"), affine("c", "b", 1, frozen)
    request = request_of(range(3), range(3), backward=True)
    request = replace(request, inputs=[replace(request.inputs[0], has_deriv=False)])
    backward = commands(compiled_and_compared(network(*layers, output="c"), request), Op.BACKPROP)
    assert [(c.component, bool(c.input_deriv)) for c in backward] == [(2, True), (1, False)]


@pytest.mark.parametrize("training", [False, True])
def test_memos_and_statistics_are_kept_only_when_wanted(training):
    nnet = network(layer("norm", "BatchNorm", "dim=2", "input"), output="norm")
    request = replace(request_of(range(3), range(3), 1, training), store_component_stats=training)
    computation = compile_requests(nnet, [request], debug_info=training)
    (forward,) = commands(computation, Op.PROPAGATE)
    assert bool(forward.memo) == bool(forward.store_stats) == training
    assert [c.memo for c in commands(computation, Op.BACKPROP)] == [forward.memo] * training
    assert len(computation.debug_info) == len(computation.matrices) * training


def test_segments_reuse_what_earlier_ones_computed():
    nnet = in_float64(network(*RECURRENCE, output="Append(Offset(state, -1), Offset(input, 1))"))
    whole = request_of(range(-1, 7), range(6))
    features = random_matrices(nnet, whole.inputs, 0)["input"]
    segments = [request_of(range(-1, 3), range(2)), request_of(range(3, 7), range(2, 6))]
    computation = compile_requests(nnet, segments)
    computer = Executor(nnet, dtype=np.float64).start(computation)
    outputs = [computer.run({"input": part})["output"].copy() for part in np.split(features, 2)]
    np.testing.assert_allclose(np.concatenate(outputs), naive_results(nnet, whole)["output"])
    assert len(commands(computation, Op.PROPAGATE)) == 2 * 6


PLAIN = request_of(range(4), range(4))
LATER = request_of(range(4, 8), range(4, 8))


def with_output(name, indexes):
    return replace(PLAIN, outputs=[IoSpecification(name, indexes)])


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        ([], "no request"),
        ([replace(PLAIN, outputs=[])], "no output"),
        ([request_of(range(4), range(0))], "no output"),
        ([with_output("outpt", make_indexes(0, 0))], "did you mean output"),
        ([with_output("a", make_indexes(0, 0))], "unknown output node 'a'"),
        ([request_of(range(4), range(4), a=range(4))], "unknown input node 'a'"),
        ([replace(PLAIN, inputs=PLAIN.inputs * 2)], "two inputs named input"),
        ([with_output("output", make_indexes(0, [1, 2, 1]))], "more than once: frame 1"),
        ([with_output("output", make_indexes(0, NO_TIME))], "blank row"),
        ([with_output("output", make_indexes(-1, 0))], "output output: an index is out of range"),
        ([replace(PLAIN, need_model_derivative=True)], "no output supplies"),
        ([PLAIN, request_of(range(3, 8), range(4, 8))], "input: listed more than once: frame 3"),
        ([PLAIN, request_of(range(4, 8), range(3, 8))], "output: listed more than once: frame 3"),
        ([PLAIN, request_of(range(4, 8), range(4, 8), 1, True)], "cannot give model derivatives"),
        ([PLAIN, replace(LATER, store_component_stats=True)], "statistics, or none"),
    ],
)
def test_bad_requests_are_refused(requests, message):
    with pytest.raises(NnetError, match=message):
        compile_requests(network(affine("a", "input"), output="a"), requests)


@pytest.mark.parametrize(
    ("layers", "output", "message"),
    [
        (
            [affine("a", "Append(Offset(input, -2), Offset(input, 1))", 2)],
            "a",
            "cannot compute output at frames 0 to 1, 3: input lacks frames -2 to -1, 4, read by a "
            "(the request supplies frames 0 to 3)",
        ),
        (
            [IVECTOR],
            "Append(Failover(Offset(input, 9), input), ReplaceIndex(ivector, t, 0))",
            "frames 0 to 3: ivector lacks frame 0, read by output (the request supplies none)",
        ),
        ([], "Offset(input, 0, 1)", "input lacks frames 0 to 3 (x = 1)"),
        (
            [layer("a", "Tdnn", "input-dim=2 output-dim=2 time-offsets=0,2", "input")],
            "a",
            "at frames 2 to 3: input lacks frames 4 to 5, read by a",
        ),
        (POOLING, "Offset(pool, 4)", "input lacks frames 4 to 107, read by moments"),
        (
            [affine("a", "Append(input, Offset(a, -1))", 2)],
            "a",
            "the recurrence through a has no first frame; put IfDefined",
        ),
        ([affine("a", "IfDefined(Offset(a, -1))")], "Sum(input, a)", "through a never ends"),
        ([], "Failover(Offset(input, 1), Const(1, 2))", "node output: Failover would add"),
        ([], "Offset(input, 67108863)", "beyond the last possible frame"),
    ],
)
def test_what_cannot_be_computed_is_explained(layers, output, message):
    nnet = network(*layers, output=output)
    with pytest.raises(NnetError) as refusal:
        compile_requests(nnet, [PLAIN])
    assert message in str(refusal.value)


def test_an_explanation_names_the_sequence():
    supplied = IoSpecification("input", make_indexes([0, 1], [[0], [1]])[:-1])
    request = ComputationRequest([supplied], [IoSpecification.of_frames("output", 0, 2, 1, 2)])
    with pytest.raises(NnetError, match=r"input lacks frame 1 \(n = 1\)"):
        compile_requests(network(output="input"), [request])


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (epochs, "MAX_ROWS", "rows in all nodes"),
        (row_commands, "MAX_TABLE_ROWS", "index tables"),
        (graph, "MAX_STEPS", "steps"),
        (steps, "MAX_STEPS", "steps"),
    ],
)
def test_a_request_that_is_too_large_is_refused(monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 100)
    request = request_of(range(40), range(40), backward=True)
    with pytest.raises(NnetError, match=message):
        compile_requests(network(*RECURRENCE, output="state"), [request])


def test_pooling_over_too_many_rows_is_refused_before_it_fills_the_memory():
    nnet = network(POOLING[0], POOLING[1].replace("=100", "=10000"), output="pool")
    with pytest.raises(NnetError, match=r"node pool: .* 5000 rows that each look at 10001"):
        compile_requests(nnet, [request_of(range(5000), range(5000))])


def test_a_context_may_be_wider_than_kaldi_searches():
    assert simple_context(network(output="Sum(Offset(input, -900), Offset(input, 5))")) == (900, 5)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (["input-node name=other dim=2\n", affine("a", "other")], "no left and right context"),
        ([affine("a", "Sum(input, Offset(a, -1))")], "may lack IfDefined"),
    ],
)
def test_a_network_without_a_context_is_refused(layers, message):
    nnet = network(*layers, output="a")
    with pytest.raises(NnetError, match=message):
        simple_context(nnet)
