import re
from dataclasses import replace

import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io.files import read_object
from pykaldi_nnet.nnet3.compiler import compile_requests
from pykaldi_nnet.nnet3.compiler.costs import operation_count, peak_bytes
from pykaldi_nnet.nnet3.compiler.debugging import Compiled, RequestOptions, compiled, trial_report
from pykaldi_nnet.nnet3.computation import Op
from pykaldi_nnet.nnet3.computation_files import COMPUTATION
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.options import OptimizeOptions
from pykaldi_nnet.nnet3.printing import format_computation
from pykaldi_nnet.nnet3.request import REQUEST
from tests.support.compiling import (
    IVECTOR,
    RECURRENCE,
    affine,
    each_zoo_config,
    layer,
    network,
    request_of,
)

TOOL = "nnet3-compile-debug"


@pytest.fixture
def nnet():
    spliced = "Append(Offset(state, -2), Offset(input, 1), ReplaceIndex(ivector, t, 0))"
    nnet = network(IVECTOR, *RECURRENCE, affine("top", spliced, 3), output="top")
    nnet.write("net.raw")
    return nnet


def test_the_request_comes_from_options_or_from_a_file(ours, nnet):
    options = "--frames=5 --sequences=2 --frame-subsampling-factor=2 --extra-left-context=1"
    options += " --extra-right-context=3 --model-derivative --input-derivative --store-stats"
    out = ours(f"{TOOL} --optimize=false {options} --write-request=request net.raw plain").out
    request = request_of(range(-3, 9), range(0, 5, 2), 2, True, ivector=range(1))
    request = replace(request, store_component_stats=True)
    assert read_object("request", REQUEST) == request
    printed = format_computation(compile_requests(nnet, [request]), nnet)
    assert out.startswith(f"{request}{printed}# commands: ")
    assert format_computation(read_object("plain", COMPUTATION), nnet) == printed
    assert ours(f"{TOOL} --optimize=false --request=request net.raw").out == out


def test_passes_and_gradient_check_are_shown(ours, nnet):
    out = ours(f"{TOOL} --model-derivative --input-derivative --show-passes --run net.raw").out
    assert re.search(r"^# pass merge-variables: .*matrix_copy -\d", out, re.MULTILINE)
    checked = re.findall(r"# gradient check of (.*?): .*: agrees", out)
    assert sorted(checked) == ["input", "ivector", "the model"]


def test_a_loop_is_printed_run_and_written(ours, nnet):
    result = ours(f"{TOOL} --looped --frames=4 --run --show-passes --binary=false net.raw - >loop")
    assert result.err.count("# Computation request:") == result.err.count("# run: output") == 3
    assert "# pass close-loop: " in result.err
    assert read_object("loop", COMPUTATION).commands[-1].op == Op.GOTO_LABEL


@pytest.mark.parametrize(
    ("options", "mention"),
    [
        ("--request=request --frames=3", "--request cannot be combined"),
        ("--request=net.raw", "<ComputationRequest>"),
        ("--looped --input-derivative", "cannot give derivatives"),
        ("--looped --outputs=other", "only the node named output"),
        ("--outputs=outptu", "did you mean output"),
        ("--frames=2000000000 --sequences=1000", "fewer frames"),
        ("--sequences=0", "at least 1"),
    ],
)
def test_refusals(ours, nnet, options, mention):
    ours.refuses(f"{TOOL} {options} net.raw", mention)


def test_costs():
    nnet = network(affine("a", "input"), output="a")
    forward = compile_requests(nnet, [request_of(range(5), range(5))])
    assert peak_bytes(forward) == 4 * (5 * 2 * 4)
    assert operation_count(forward, nnet) == 2 * 10 + 5 * 2 * 4
    both = compile_requests(nnet, [request_of(range(5), range(5), backward=True)])
    assert operation_count(both, nnet) == 4 * 10 + 3 * 5 * 2 * 4


def test_the_gradient_check_finds_a_wrong_command():
    nnet, request = network(output="input"), request_of(range(3), range(3), backward=True)
    right = compile_requests(nnet, [request])
    commands = list(right.commands)
    last = max(at for at, command in enumerate(commands) if command.op == Op.MATRIX_ADD)
    commands[last] = commands[last].replace(alpha=1.01)
    with pytest.raises(NnetError, match="failed for input"):
        list(
            trial_report(nnet, Compiled([request], replace(right, commands=tuple(commands)), []), 0)
        )


def assert_gradients_agree(nnet):
    options = RequestOptions(frames=12, sequences=3, model_derivative=True, input_derivative=True)
    lines = list(trial_report(nnet, compiled(nnet, options, OptimizeOptions()), seed=0))
    assert sum(line.endswith("agrees") for line in lines) == 1 + len(nnet.input_names)


def test_the_gradient_check_sees_past_masks_and_deliberate_distortions():
    assert_gradients_agree(
        network(
            affine("a", "input"),
            layer("b", "Dropout", "dim=2 dropout-proportion=0.4", "a"),
            layer("c", "ClipGradient", "dim=2 clipping-threshold=0.01", "b"),
            layer("d", "BackpropTruncation", "dim=2 clipping-threshold=0.01", "c"),
            layer("e", "NoOp", "dim=2 backprop-scale=0.5", "d"),
            output="e",
        )
    )


@each_zoo_config
def test_gradients_of_the_zoo(live_kaldi, config):
    live_kaldi(f"nnet3-init {config} zoo.raw")
    assert_gradients_agree(Nnet.read("zoo.raw"))
