"""The executor, against a plain interpreter and against Kaldi running its own computations."""

import logging
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.files import read_object, write_object
from pykaldi_nnet.io.tables import TableWriter, read_table
from pykaldi_nnet.matrix import blocks
from pykaldi_nnet.matrix.device import CPU, to_host
from pykaldi_nnet.nnet3 import operations
from pykaldi_nnet.nnet3.compiler import compile_requests
from pykaldi_nnet.nnet3.computation import Command, Compression, Computation, Matrix, Op, Submatrix
from pykaldi_nnet.nnet3.computation_files import COMPUTATION
from pykaldi_nnet.nnet3.execution import moves
from pykaldi_nnet.nnet3.execution.executor import Executor
from pykaldi_nnet.nnet3.execution.memory import Buffer, place
from pykaldi_nnet.nnet3.indexes import make_indexes
from pykaldi_nnet.nnet3.network import InputNode, Nnet
from pykaldi_nnet.nnet3.request import REQUEST, ComputationRequest, IoSpecification
from tests.support.data import assert_same_text, randn, relative_error
from tests.support.forward import make_network

ROWS = 12
NODES = Nnet([InputNode(name, 6) for name in "abc"])
# Three matrices: each whole (1 to 3), and as two blocks of ROWS rows and 3 columns (4 to 9).
BLANK = Computation(
    matrices=(Matrix(0, 0), *[Matrix(ROWS + 2, 6)] * 3),
    submatrices=(
        Submatrix(0, 0, 0, 0, 0),
        *(Submatrix(m, 0, ROWS + 2, 0, 6) for m in (1, 2, 3)),
        *(Submatrix(m, 2 * half, ROWS, 3 * half, 3) for m in (1, 2, 3) for half in (0, 1)),
    ),
)


def program(*body, **tables):
    accept, provide = (
        [Command(op, node + 1, node) for node in range(3)]
        for op in (Op.ACCEPT_INPUT, Op.PROVIDE_OUTPUT)
    )
    commands = (*accept, Command(Op.NO_OPERATION_PERMANENT), *body, *provide)
    return replace(BLANK, commands=commands, **tables)


def random_inputs():
    return {name: randn(seed, ROWS + 2, 6) for seed, name in enumerate("abc")}


def random_rows(rng):
    straight = np.arange(ROWS)
    patterns = [
        straight,
        straight[::-1],
        straight // 4,
        straight % 3 * 2,
        straight.reshape(3, 4).T.ravel(),
        np.where(straight % 2, -1, straight),
        np.full(ROWS, -1),
        rng.permutation(ROWS),
        rng.randint(-1, ROWS, ROWS),
    ]
    return patterns[rng.randint(len(patterns))].astype(np.int32)


def random_program(rng):
    body, indexes, multi, ranges = [], [], [], []
    for number in range(12):
        first, second, third = (int(s) for s in 4 + rng.permutation(6)[:3])
        rows, alpha = random_rows(rng), rng.choice([1.0, 1.0, -0.5])
        indexes.append(rows)
        chosen = np.where(rng.rand(ROWS) < rng.choice([0, 0.5]), second, third)
        multi.append(np.c_[np.where(rows < 0, -1, chosen), rows].astype(np.int32))
        stops = np.minimum(rows + rng.randint(1, 4), ROWS)
        ranges.append(np.c_[rows, np.where(rows < 0, -1, stops)].astype(np.int32))
        if rng.rand() < 0.4:
            body.append(Command(Op.SET_CONST, int(rng.choice([first, first // 2 - 1])), alpha=0))
        op = Op(rng.choice([Op.SWAP_MATRIX, Op.SET_CONST, *range(7, 16)]))
        if op == Op.SWAP_MATRIX:
            body.append(Command(op, *(int(m) for m in 1 + rng.permutation(3)[:2])))
        elif "MULTI" in op.name:
            body.append(Command(op, first, number, alpha=alpha))
        else:
            body.append(Command(op, first, second, number, alpha=alpha))
    return program(*body, indexes=indexes, indexes_multi=multi, indexes_ranges=ranges)


def interpret(computation, inputs):
    """One row at a time, as the commands are defined."""
    matrices = [None, *(inputs[name].copy() for name in "abc")]

    def block(number):
        m, row, rows, column, columns = computation.submatrices[number]
        return matrices[m][row : row + rows, column : column + columns]

    for op, first, second, third, *_, alpha in computation.commands[4:-3]:
        if op == Op.SWAP_MATRIX:
            matrices[first], matrices[second] = matrices[second], matrices[first]
            continue
        for i, row in enumerate(block(first)):
            value = 0
            if op == Op.SET_CONST:
                value = 1
            elif op in (Op.MATRIX_COPY, Op.MATRIX_ADD):
                value = block(second)[i]
            elif op == Op.ADD_ROW_RANGES:
                value = block(second)[slice(*computation.indexes_ranges[third][i])].sum(axis=0)
            elif "MULTI" not in op.name and computation.indexes[third][i] >= 0:
                value = block(second)[computation.indexes[third][i]]
            elif "MULTI" in op.name and (there := computation.indexes_multi[second][i])[0] >= 0:
                value = block(there[0])[there[1]]
                row, value = (value, row) if "_TO_" in op.name else (row, value)
            elif "_TO_" in op.name:
                continue
            row[:] = alpha * value + (row if "ADD" in op.name else 0)
    return dict(zip("abc", matrices[1:], strict=True))


def test_matrix_and_row_commands_do_what_they_say(device):
    executor = Executor(NODES, device)
    for seed in range(150):
        computation = random_program(np.random.RandomState(seed))
        outputs = executor.start(computation).run(random_inputs())
        for name, wanted in interpret(computation, random_inputs()).items():
            np.testing.assert_allclose(to_host(outputs[name]), wanted, atol=1e-4, err_msg=str(seed))


def test_large_moves_go_in_blocks(monkeypatch):
    monkeypatch.setattr(moves, "_LARGE", 1)
    monkeypatch.setattr(blocks, "BLOCK_ELEMENTS", 9)
    test_matrix_and_row_commands_do_what_they_say(CPU)


def test_regular_rows_need_no_index_arrays():
    rows = np.arange(ROWS, dtype=np.int32).reshape(3, 4).T.ravel() // 2
    computation = program(Command(Op.COPY_ROWS, 4, 7, 0), indexes=(rows,))
    (step,) = Executor(NODES).schedule(computation).stages[0].steps
    assert not any(isinstance(argument, np.ndarray) for argument in step.work.arguments)


def test_zeroing_is_dropped_before_an_addition_to_the_same_block():
    computation = program(Command(Op.SET_CONST, 4, alpha=0), Command(Op.MATRIX_ADD, 4, 7))
    assert len(Executor(NODES).schedule(computation).stages[0].steps) == 1


def test_buffers_in_use_together_do_not_overlap_and_others_share():
    rng = np.random.RandomState(0)
    buffers = [Buffer(rng.randint(1, 999), t, t + rng.randint(9)) for t in range(200)]
    assert place(buffers) < sum(buffer.size for buffer in buffers) / 10
    for a, b in combinations(buffers, 2):
        if b.first <= a.last:
            assert a.offset + a.size <= b.offset or b.offset + b.size <= a.offset


@pytest.mark.parametrize(
    ("kind", "extent", "low", "tolerance"),
    [("INT8", 1, -1, 0.008), ("UINT8", 2, 0, 0.004), ("INT16", 2, -2, 1e-4), ("UINT16", 1, 0, 1e-5),
     ("UINT8", 0, 0, 0)],
)  # fmt: skip
def test_matrices_are_compressed_on_the_gpu_only(device, kind, extent, low, tolerance):
    compress = Command(Op.COMPRESS_MATRIX, 1, Compression[kind], 1, alpha=extent)
    computation = program(compress, Command(Op.DECOMPRESS_MATRIX, 1))
    wanted = (inputs := random_inputs())["a"]
    if device.is_gpu:
        wanted = wanted.clip(low, extent) if extent else wanted > 0
    got = Executor(NODES, device).start(computation).run(inputs)["a"]
    np.testing.assert_allclose(to_host(got), wanted, atol=tolerance)


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ([Command(Op.DEALLOC_MATRIX, 2), Command(Op.MATRIX_COPY, 1, 2)], "c5 uses m2"),
        ([Command(Op.GOTO_LABEL, 1)], "jumps to no label"),
        ([Command(Op.NO_OPERATION_LABEL), Command(Op.GOTO_LABEL, 4)], "without input or output"),
    ],
)
def test_impossible_computations_are_refused(commands, message):
    with pytest.raises(NnetError, match=message):
        Executor(NODES).start(program(*commands))


def test_misuse_is_refused():
    computer, inputs = Executor(NODES).start(program()), random_inputs()
    with pytest.raises(NnetError, match="needs a matrix for b"):
        computer.run({"a": inputs["a"]})
    with pytest.raises(NnetError, match="needs 14 x 6 but got 3 x 6 for c"):
        computer.run(inputs | {"c": inputs["c"][:3]})
    computer.run(inputs)
    with pytest.raises(NnetError, match="already finished"):
        computer.run(inputs)


def test_debugging_logs_each_step(caplog):
    with caplog.at_level(logging.INFO):
        computation = program(Command(Op.SET_CONST, 1, alpha=-2))
        Executor(NODES, debug=True).start(computation).run(random_inputs())
    assert "c4: m1.set(-2) [dim = 14 x 6];\t|\trms 2\t" in caplog.text


def test_a_seed_repeats_the_masks():
    nnet = Nnet.from_config(
        "input-node name=input dim=9\n"
        "component name=drop type=DropoutComponent dim=9 dropout-proportion=0.5\n"
        "component-node name=drop component=drop input=input\n"
        "output-node name=output input=drop"
    )
    rows = [[IoSpecification.of_frames(name, 0, 9)] for name in ("input", "output")]
    computation, executor = (
        compile_requests(nnet, [ComputationRequest(*rows)]),
        Executor(nnet, seed=3),
    )

    def mask():
        return executor.start(computation).run({"input": np.ones((9, 9))})["output"].tolist()

    first, second = mask(), mask()
    executor.seed(3)
    assert first == mask() != second


def run_beside_kaldi(kaldi, gpu, nnet, runs):
    """Run the file `computation` on random inputs, in Kaldi and on both of our devices."""
    computation, script = read_object("computation", COMPUTATION), []
    computer = Executor(nnet).start(computation)
    with TableWriter("ark:script", MATRIX) as writer:
        for seed in range(runs):
            script.append({n: randn(seed, *x.shape) for n, x in computer.inputs.items()})
            for name, values in script[-1].items():
                writer.write(f"<{name}", values)
            for step in ["run", *(f">{name}" for name in computer.run(script[-1]))]:
                writer.write(step, np.zeros((0, 0)))
    kaldi("computation-probe run net.raw computation ark:script ark:results stats.raw gradient.raw")
    for device in CPU, gpu:
        ours, gradient = (Nnet.read("net.raw").to(device) for _ in range(2))
        operations.scale(gradient, 0)
        operations.set_as_gradient(gradient)
        computer = Executor(ours, device, update=gradient, stats=ours).start(computation)
        got = [(n, to_host(y).copy()) for x in script for n, y in computer.run(x).items()]
        tolerance = 1e-3 if device.is_gpu else 1e-5  # only a GPU compresses
        for (name, y), (key, wanted) in zip(got, read_table("ark:results", MATRIX), strict=True):
            assert name == key and relative_error(y, wanted) < tolerance
        pairs = zip(gradient.parameters(), Nnet.read("gradient.raw").parameters(), strict=True)
        assert all(relative_error(*pair) < tolerance for pair in pairs)
        front = ours.component_names.index("front")
        assert_same_text(*(n.components[front].info() for n in (ours, Nnet.read("stats.raw"))))
    return computation


@pytest.mark.parametrize("name", ["ivector", "rounded", "bidirectional", "pooled"])
def test_kaldis_training_computations(kaldi, gpu, name):
    nnet = make_network(name)
    frames = {"input": np.arange(-6, 13), "ivector": np.arange(1), "output": np.arange(6)}
    rows = {
        name: IoSpecification(name, make_indexes(np.arange(3)[:, None], t), has_deriv=True)
        for name, t in frames.items()
    }
    inputs = [rows[name] for name in nnet.input_names]
    write_object("request", REQUEST, ComputationRequest(inputs, [rows["output"]], True, True))
    kaldi("computation-probe compile net.raw request computation")
    run_beside_kaldi(kaldi, gpu, nnet, runs=2)


@pytest.mark.parametrize("name", ["tdnn", "recurrent"])
def test_kaldis_looped_computations(kaldi, gpu, name):
    nnet = make_network(name)
    kaldi("computation-probe loop net.raw 4 computation")
    assert run_beside_kaldi(kaldi, gpu, nnet, runs=9).commands[-1].op == Op.GOTO_LABEL
