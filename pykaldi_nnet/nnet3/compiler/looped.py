"""Looped computations, which take chunk after chunk and keep what later chunks will need.

Several chunks are compiled as segments. Soon the matrices that are alive after one segment's input
are those alive after an earlier one's, shifted in time. The commands between the two points become
the loop, closed by swaps that put each new matrix in the place of its older twin.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.nnet3.compiler import compile_requests
from pykaldi_nnet.nnet3.compiler.chunks import Chunks
from pykaldi_nnet.nnet3.compiler.commands import consolidate_io
from pykaldi_nnet.nnet3.compiler.limits import MAX_SEGMENTS
from pykaldi_nnet.nnet3.compiler.streaming import first_steady_chunk, streaming_network
from pykaldi_nnet.nnet3.computation import Command, Computation, Op
from pykaldi_nnet.nnet3.indexes import NO_TIME, T
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.analysis import Accesses
from pykaldi_nnet.nnet3.passes.driver import optimize
from pykaldi_nnet.nnet3.passes.editing import Draft, renumbered
from pykaldi_nnet.nnet3.passes.memory import move_sizing
from pykaldi_nnet.nnet3.passes.options import OptimizeOptions

Change = tuple[str, Computation, Computation]
"""The name of a pass, and the computation before and after it."""

_USUAL_SEGMENTS = 6


class _Joint(NamedTuple):
    """The point after a segment's inputs."""

    position: int
    alive: dict[Hashable, int]
    """The matrices, oldest first, by what they hold in times counted from the segment's start."""


def _content(
    computation: Computation, matrix: int, start: int
) -> tuple[int, bytes, bytes, Hashable]:
    info = computation.debug_info[matrix]
    indexes, timed = info.indexes.copy(), info.indexes[:, T] != NO_TIME
    indexes[timed, T] -= start
    first = int(indexes[timed, T].min())
    return first, info.nodes.tobytes(), indexes.tobytes(), computation.matrices[matrix]


def _joints(computation: Computation, nnet: Nnet, frames: int, steady: int) -> list[_Joint]:
    """From segment `steady` on, as long as all that will read their matrices has been compiled."""
    accesses = Accesses.of(computation, nnet)
    first, last = accesses.first(), accesses.last()
    positions = accesses.commands.where(Op.NO_OPERATION_PERMANENT)
    lifetime = (positions.searchsorted(last) - positions.searchsorted(first)).max()
    joints = []
    for segment in range(steady, len(positions) - lifetime):
        alive = np.flatnonzero((first < positions[segment]) & (positions[segment] < last)).tolist()
        contents = sorted((_content(computation, m, segment * frames), m) for m in alive)
        joints.append(_Joint(int(positions[segment]), dict(contents)))
    return joints


def _close_loop(computation: Computation, start: _Joint, end: _Joint) -> Computation:
    draft, commands = Draft(computation), computation.commands
    swaps = [
        Command(Op.SWAP_MATRIX, draft.whole(older), draft.whole(end.alive[content]))
        for content, older in start.alive.items()
    ]
    before, body = commands[: start.position], commands[start.position : end.position]
    closed = renumbered(draft.finish([*before, Command(Op.NO_OPERATION_LABEL), *body, *swaps]))
    label = [command.op for command in closed.commands].index(Op.NO_OPERATION_LABEL)
    return replace(closed, commands=(*closed.commands, Command(Op.GOTO_LABEL, label)))


def compile_looped(
    nnet: Nnet,
    chunks: Chunks,
    options: OptimizeOptions | None = None,
    changes: list[Change] | None = None,
) -> Computation:
    """Its n-th run takes the inputs of `chunks.request(n)` and gives that request's output.

    What each pass did is appended to `changes`.
    """
    nnet = streaming_network(nnet, chunks)
    steady = first_steady_chunk(nnet, chunks)
    segments, changes = steady + _USUAL_SEGMENTS, [] if changes is None else changes
    while segments <= MAX_SEGMENTS:
        plain = compile_requests(nnet, [chunks.request(number) for number in range(segments)])
        changes.clear()
        unrolled = optimize(
            plain,
            nnet,
            options or OptimizeOptions(),
            looped=True,
            report=lambda *c: changes.append(c),
        )
        unrolled = move_sizing(unrolled, nnet)
        unrolled = replace(unrolled, commands=consolidate_io(unrolled.commands))
        earlier: dict[Hashable, _Joint] = {}
        for joint in _joints(unrolled, nnet, chunks.frames, steady):
            if (twin := earlier.setdefault(tuple(joint.alive), joint)) is not joint:
                looped = _close_loop(unrolled, twin, joint)
                changes.append(("close-loop", changes[-1][2] if changes else plain, looped))
                return looped
        segments *= 2
    raise NnetError(
        f"the computation does not repeat within {MAX_SEGMENTS} chunks of {chunks.frames} frames; "
        "use longer chunks"
    )
