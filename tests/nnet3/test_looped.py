"""A looped computation gives, chunk by chunk, what one computation gives for the whole input."""

from dataclasses import replace

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.tables import TableWriter
from pykaldi_nnet.nnet3.compiler import compile_requests
from pykaldi_nnet.nnet3.compiler.chunks import Chunks
from pykaldi_nnet.nnet3.compiler.looped import compile_looped
from pykaldi_nnet.nnet3.computation import Op
from pykaldi_nnet.nnet3.execution.executor import Executor
from pykaldi_nnet.nnet3.indexes import N, positions
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.operations import set_batchnorm_test_mode, set_dropout_test_mode
from pykaldi_nnet.nnet3.passes.checker import check
from pykaldi_nnet.nnet3.passes.options import OptimizeOptions
from tests.support.compiling import (
    IVECTOR,
    POOLING,
    RECURRENCE,
    affine,
    each_zoo_config,
    layer,
    network,
    request_of,
    save,
)
from tests.support.data import load_table, randn, relative_error
from tests.support.random_networks import random_config, seeded_network


def whole_request(chunks, count):
    end, ivector = count * chunks.frames, {"ivector": range(1)} if chunks.has_ivector else {}
    frames = range(-chunks.left, end + chunks.right), range(0, end, chunks.subsampling)
    whole = request_of(*frames, chunks.sequences, **ivector)
    return replace(whole, store_component_stats=chunks.store_stats)


def random_inputs(nnet, request):
    return {io.name: randn(0, len(io.indexes), nnet.input_dim(io.name)) for io in request.inputs}


def whole_and_chunked(nnet, chunks, count):
    """Each chunk's inputs, with its share of the output of the whole utterance."""
    whole = whole_request(chunks, count)
    inputs = random_inputs(nnet, whole)
    output = Executor(nnet).start(compile_requests(nnet, [whole])).run(inputs)["output"]
    for request in map(chunks.request, range(count)):
        rows = [positions(request.inputs[0].indexes, whole.inputs[0].indexes)]
        rows += [io.indexes[:, N] for io in request.inputs[1:]]
        share = {name: inputs[name][r] for name, r in zip(inputs, rows, strict=True)}
        yield share, output[positions(request.outputs[0].indexes, whole.outputs[0].indexes)]


def assert_loops(nnet, chunks, optimize=True, kaldi=None):
    computation = compile_looped(nnet, chunks, OptimizeOptions(optimize=optimize))
    check(computation, nnet)
    ops = [command.op for command in computation.commands]
    assert ops[-1] == Op.GOTO_LABEL
    count = 2 * ops.count(Op.PROVIDE_OUTPUT) + 3
    inputs, wanted = zip(*whole_and_chunked(nnet, chunks, count), strict=True)
    computer = Executor(nnet).start(computation)
    got = [computer.run(share)["output"].copy() for share in inputs]
    assert relative_error(np.array(got), np.array(wanted)) < 1e-4
    if kaldi:
        model, _, saved = save("loop", nnet, chunks.request(0), computation).split()
        with TableWriter("ark:in.ark", MATRIX) as writer:
            for share in inputs:
                for name, matrix in {**share, "output": randn(0, 1, 1)}.items():
                    writer.write(name, matrix)
        kaldi(f"compile-probe loop {model} {saved} ark:in.ark ark:out.ark")
        got = list(load_table("ark:out.ark").values())
        assert relative_error(np.array(got), np.array(wanted)) < 1e-4


def random_loop(seed):
    nnet = seeded_network(random_config(seed, loopable=True))
    sizes = {"subsampling": 1 + seed % 3, "sequences": 1 + seed % 2}
    return nnet, Chunks.of(nnet, 6 + seed % 7, **sizes, extra_left=12, extra_right=seed % 2)


@pytest.mark.parametrize("seed", range(16))
def test_random_networks(seed):
    assert_loops(*random_loop(seed), optimize=seed % 4 > 0)


@pytest.mark.parametrize("seed", range(16, 28))
def test_kaldi_runs_our_loops(live_kaldi, seed):
    assert_loops(*random_loop(seed), optimize=seed % 4 > 0, kaldi=live_kaldi)


@pytest.mark.parametrize(
    ("layers", "output", "frames", "subsampling"),
    [
        ([], "input", 1, 1),
        (RECURRENCE, "Offset(state, 3)", 1, 1),
        ([], "Sum(input, IfDefined(Offset(input, -45)))", 4, 1),
        ([affine("a", "Sum(input, IfDefined(Offset(a, -7)))")], "a", 5, 5),
        ([], "Append(IfDefined(Offset(input, 1)), Offset(input, 2))", 3, 1),
    ],
)
def test_short_chunks_and_long_memories(layers, output, frames, subsampling):
    nnet = network(*layers, output=output)
    assert_loops(nnet, Chunks.of(nnet, frames, subsampling=subsampling))


def test_each_chunk_brings_a_new_ivector(device):
    nnet = network(IVECTOR, output="Sum(input, ReplaceIndex(ivector, t, 0))").to(device)
    computer = Executor(nnet, device).start(compile_looped(nnet, Chunks.of(nnet, 3)))
    for number in range(12):
        inputs = {"input": randn(number, 3, 2), "ivector": np.full((1, 2), number, np.float32)}
        assert relative_error(computer.run(inputs)["output"], inputs["input"] + number) < 1e-6


def test_chunks_are_lengthened_to_suit_the_network():
    nnet = network(output="Round(input, 4)")
    assert [Chunks.of(nnet, frames, subsampling=3).frames for frames in (1, 12, 13)] == [12, 12, 24]


_CONVOLUTION = (
    "num-filters-in=2 num-filters-out=2 height-in=1 height-out=1 height-offsets=0 "
    "time-offsets=0,1 required-time-offsets=0"
)


@pytest.mark.parametrize(
    ("layers", "output", "message"),
    [
        (
            [affine("a", "Sum(input, IfDefined(Offset(a, 3)))")],
            "a",
            "node a .* backward recurrence",
        ),
        (POOLING, "pool", "node pool .* pooling"),
        ([], "Sum(input, IfDefined(Offset(input, 300)))", "node output .* input that come later"),
        ([], "Failover(Offset(input, 1), input)", "node output .* input that come later"),
        ([layer("a", "TimeHeightConvolution", _CONVOLUTION, "input")], "a", "node a .* come later"),
        (
            [],
            "Sum(input, IfDefined(ReplaceIndex(input, t, 0)))",
            "node output .* fixed frame 0 of input",
        ),
        ([], "Sum(input, IfDefined(Offset(input, -9000)))", "use longer chunks"),
    ],
)
def test_networks_that_cannot_be_looped_are_refused_by_name(layers, output, message):
    nnet = network(*layers, output=output)
    with pytest.raises(NnetError, match=message):
        compile_looped(nnet, Chunks.of(nnet, 4))


_UNLOOPABLE = {"blstm": "backward recurrence", "xvector": "pooling", "stats": "pooling"}
_UNLOOPABLE |= {"resnet": "come later"}


def prepare_batchnorm(nnet, chunks):
    """Gather statistics from random input, and then switch to test mode."""
    set_dropout_test_mode(nnet, True)
    whole = whole_request(replace(chunks, store_stats=True, sequences=8), 2)
    computer = Executor(nnet, stats=nnet).start(compile_requests(nnet, [whole]))
    computer.run(random_inputs(nnet, whole))
    set_batchnorm_test_mode(nnet, True)


@each_zoo_config
def test_zoo(live_kaldi, config):
    live_kaldi(f"nnet3-init {config} zoo.raw")
    nnet = Nnet.read("zoo.raw")
    if reason := next((why for word, why in _UNLOOPABLE.items() if word in config.stem), None):
        with pytest.raises(NnetError, match=reason):
            compile_looped(nnet, Chunks.of(nnet, 21))
        return
    chunks = Chunks.of(nnet, 21, subsampling=3)
    prepare_batchnorm(nnet, chunks)
    assert_loops(nnet, chunks, kaldi=live_kaldi)
