"""Computations in files and in print, byte for byte as Kaldi has them."""

import contextlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io.files import read_object, write_object
from pykaldi_nnet.io.stream import Reader
from pykaldi_nnet.nnet3.computation import (
    OPERANDS,
    Command,
    Computation,
    DebugInfo,
    Matrix,
    Op,
    Submatrix,
)
from pykaldi_nnet.nnet3.computation_files import COMPUTATION
from pykaldi_nnet.nnet3.indexes import NO_TIME
from pykaldi_nnet.nnet3.printing import format_computation
from tests.support.forward import make_network


def ints(values):
    return np.array(values, np.int32)


def every_form():
    """Each command type, and each way to write and print the tables. It is not meant to run."""
    cindexes = ints(
        [(0, 0, 124, 0), (0, 0, 1, 0), (0, 1, 1, 0), (0, 1, 1, 0), (2, 1, 2, 0), (2, 1, 126, 0),
         (2, 1, 2, 0), (2, 1, 2, -4), (1, 7, -9, 0)]
    )  # fmt: skip
    commands = [Command.of(op, **dict.fromkeys(OPERANDS[op], 0)) for op in Op]
    commands = [
        command.renumbered([number % 3]).replace(alpha=alpha)
        for number, alpha in enumerate([1, 0.25, -1e-7])
        for command in commands
        if command.op != Op.COMPRESS_MATRIX
    ]
    commands += [Command(Op.COMPRESS_MATRIX, 1, kind, kind % 2, alpha=10) for kind in (1, 2, 3)]
    commands += [Command(Op.ADD_ROWS, 1, 2, table) for table in (1, 2)]
    commands += [Command(Op.ADD_ROWS_MULTI, 1, 1)]
    return Computation(
        matrices=(Matrix(0, 0), Matrix(900, 6), Matrix(3, 4, contiguous=True)),
        submatrices=(
            Submatrix(0, 0, 0, 0, 0),
            Submatrix(1, 0, 900, 0, 6),
            Submatrix(1, 2, 4, 1, 3),
        ),
        commands=tuple(commands),
        indexes=(ints([-1, -1, -1, 0, 1, 2, 2, 2, 7, 9, 10, 4]), ints([]), ints(range(0, 900, 2))),
        indexes_multi=(ints([(1, 5), (-1, -1), (2, 1)]), ints([(1, row) for row in range(900)])),
        indexes_ranges=(ints([(0, 3), (-1, -1)]),),
        debug_info=(
            DebugInfo(),
            DebugInfo(True, cindexes[:, 0], cindexes[:, 1:]),
            DebugInfo(False, ints([3, 3]), ints([(1, 0, 0), (2, NO_TIME, 0)])),
        ),
        need_model_derivative=True,
    )


def assert_same_as_kaldi(kaldi, nnet, filename):
    printed = kaldi(f"computation-probe copy net.raw {filename} text binary").out
    for source in "text", "binary":
        computation = read_object(source, COMPUTATION)
        assert format_computation(computation, nnet) == printed
        for form in "text", "binary":
            write_object("copy", COMPUTATION, computation, binary=form == "binary")
            assert Path("copy").read_bytes() == Path(form).read_bytes()


def test_every_form(kaldi):
    nnet = make_network("tdnn")
    write_object("ours", COMPUTATION, every_form())
    assert_same_as_kaldi(kaldi, nnet, "ours")
    assert Path("ours").read_bytes() == Path("binary").read_bytes()


def test_a_looped_computation_with_precomputed_indexes(kaldi):
    nnet = make_network("tdnn")
    kaldi("computation-probe loop net.raw 4 looped")
    assert_same_as_kaldi(kaldi, nnet, "looped")


@pytest.mark.parametrize("binary", [False, True])
def test_damage_is_refused_cleanly(binary):
    whole = every_form()
    tables = {name: getattr(whole, name)[:1] for name in ("indexes", "indexes_multi")}
    write_object(
        "file", COMPUTATION, replace(whole, commands=whole.commands[:4], **tables), binary=binary
    )
    data, rng = Path("file").read_bytes().removeprefix(b"\0B"), np.random.RandomState(0)
    for _ in range(300):
        damaged = bytearray(data)
        damaged[rng.randint(len(data))] = rng.randint(256)
        with contextlib.suppress(NnetError):
            COMPUTATION.read(Reader.of(bytes(damaged), binary=binary))
        with pytest.raises(NnetError):
            COMPUTATION.read(Reader.of(data[: rng.randint(len(data) - 3)], binary=binary))


def test_operands_have_names():
    command = Command.of(Op.ADD_TO_ROWS_MULTI, source=4, locations=2)
    assert command == Command(Op.ADD_TO_ROWS_MULTI, 4, 2)
    assert (command.replace(locations=7).arg2, command.renumbered({4: 9}).source) == (7, 9)
    assert not hasattr(command, "destination")
