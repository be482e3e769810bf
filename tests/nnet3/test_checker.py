"""The checker names what is wrong with a spoilt computation."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.nnet3.compiler import compile_requests
from pykaldi_nnet.nnet3.compiler.chunks import Chunks
from pykaldi_nnet.nnet3.compiler.looped import compile_looped
from pykaldi_nnet.nnet3.computation import Command, Op
from pykaldi_nnet.nnet3.passes.checker import check
from pykaldi_nnet.nnet3.passes.driver import optimize
from tests.support.compiling import RECURRENCE, affine, layer, network, request_of

NNET = network(
    *RECURRENCE,
    layer("tdnn", "Tdnn", "input-dim=2 output-dim=2 time-offsets=0,1", "state"),
    layer("relu", "RectifiedLinear", "dim=2", "tdnn"),
    layer("norm", "BatchNorm", "dim=2", "relu"),
    affine("last", "Round(norm, 2)"),
    output="last",
)
GOOD = optimize(compile_requests(NNET, [request_of(range(5), range(4), 2, backward=True)]), NNET)


def edited(op, change, where=lambda command: True):
    """With the first such command replaced by the list that `change` gives."""
    commands = list(GOOD.commands)
    at = next(at for at, command in enumerate(commands) if command.op == op and where(command))
    commands[at : at + 1] = change(commands[at])
    return replace(GOOD, commands=tuple(commands))


def changed(op, where=lambda command: True, **operands):
    return edited(op, lambda command: [command.replace(**operands)], where)


FAULTS = {
    "is used before it is allocated": edited(Op.ALLOC_MATRIX, lambda c: []),
    "is allocated twice": edited(Op.ALLOC_MATRIX, lambda c: [c, c]),
    "is released twice": edited(Op.DEALLOC_MATRIX, lambda c: [c, c]),
    "is used after it is released": edited(
        Op.DEALLOC_MATRIX, lambda c: [c, Command(Op.SET_CONST, c.destination)]
    ),
    "before it is written": edited(Op.SET_CONST, lambda c: []),
    "there is no submatrix 999": changed(Op.SET_CONST, destination=999),
    "there is no such component": changed(Op.PROPAGATE, component=6),
    "the TanhComponent has 2 columns there, not 4": changed(Op.PROPAGATE, component=1),
    "are not those of a TdnnComponent": changed(
        Op.PROPAGATE, lambda c: c.precomputed, precomputed=0
    ),
    "it needs the input": changed(Op.BACKPROP, input=0),
    "has left no such memo": changed(Op.PROPAGATE, lambda c: c.memo, memo=0),
    "no backward command takes memo": changed(Op.BACKPROP, lambda c: c.memo, memo=0),
    "neither an input nor an output": changed(Op.ACCEPT_INPUT, node=2),
    "the source is the destination": edited(Op.COPY_ROWS, lambda c: [c.replace(source=c.arg1)]),
    "its table is missing": changed(Op.COPY_ROWS, rows=99),
    "a row is out of range": replace(GOOD, indexes=tuple(rows + 99 for rows in GOOD.indexes)),
    "at once decompressed": edited(Op.DECOMPRESS_MATRIX, lambda c: []),
    "does not go back to a label": edited(Op.PROVIDE_OUTPUT, lambda c: [Command(Op.GOTO_LABEL, 0)]),
    "lies outside its matrix": replace(
        GOOD, submatrices=(*GOOD.submatrices, GOOD.submatrices[1]._replace(row_offset=1))
    ),
    "not one entry for each matrix": replace(GOOD, debug_info=GOOD.debug_info[:-1]),
}


def test_sound_computations_pass():
    check(GOOD, NNET)
    streaming = network(*RECURRENCE, output="Sum(state, Offset(state, -3))")
    check(compile_looped(streaming, Chunks.of(streaming, 2)), streaming)


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_named(fault):
    with pytest.raises(NnetError, match=re.escape(fault)):
        check(FAULTS[fault], NNET)


def test_any_wrong_operand_is_refused_cleanly_or_is_harmless():
    rng, accepted = np.random.RandomState(0), 0
    for _ in range(500):
        commands = list(GOOD.commands)
        at, place = rng.randint(len(commands)), rng.randint(8)
        value = Op(rng.randint(len(Op))) if place == 0 else rng.choice([-5, -1, 0, 1, 2, 7, 999])
        commands[at] = commands[at]._replace(**{Command._fields[place]: value})
        with suppress(NnetError):
            check(replace(GOOD, commands=tuple(commands)), NNET)
            accepted += 1
    assert 0 < accepted < 400
