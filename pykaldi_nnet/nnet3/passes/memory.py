"""Passes that shorten the time for which a matrix takes up memory."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from pykaldi_nnet.nnet3.computation import Command, Compression, Computation, Matrix, Op
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.analysis import NEVER, Accesses
from pykaldi_nnet.nnet3.passes.editing import Draft
from pykaldi_nnet.nnet3.passes.options import OptimizeOptions

_RANGE_OF_16_BITS = 10.0


def move_sizing(computation: Computation, nnet: Nnet) -> Computation:
    """Allocate and zero each matrix just before its first use, and release it after its last."""
    accesses = Accesses.of(computation, nnet)
    first = np.where(
        accesses.last(accesses.is_use) < 0, accesses.first(), accesses.first(accesses.is_use)
    )
    places = np.arange(len(computation.commands), dtype=np.float64)
    zeroings = accesses.position[~accesses.is_use], accesses.matrix[~accesses.is_use]
    for (positions, matrices), anchors, shift in [
        (accesses.named_by(Op.ALLOC_MATRIX), first, -0.2),
        (zeroings, first, -0.1),
        (accesses.named_by(Op.DEALLOC_MATRIX), accesses.last(), 0.1),
    ]:
        used = first[matrices] < NEVER
        places[positions[used]] = anchors[matrices[used]] + shift
    order = np.argsort(places, kind="stable").tolist()
    return replace(computation, commands=tuple(map(computation.commands.__getitem__, order)))


def reuse_matrices(computation: Computation) -> Computation:
    """A release and a later allocation of the same size are one swap."""
    released: dict[Matrix, list[int]] = defaultdict(list)
    changes: dict[int, list[Command]] = {}
    for position, command in enumerate(computation.commands):
        if command[0] not in (Op.ALLOC_MATRIX, Op.DEALLOC_MATRIX):
            continue
        spare = released[computation.matrices[computation.submatrices[command.arg1].matrix]]
        if command[0] == Op.DEALLOC_MATRIX:
            spare.append(position)
        elif spare:
            changes[release := spare.pop()] = []
            donor = computation.commands[release].destination
            changes[position] = [Command(Op.SWAP_MATRIX, command.destination, donor)]
    return Draft(computation).rewritten(changes)


def compress_matrices(
    computation: Computation, nnet: Nnet, options: OptimizeOptions
) -> Computation:
    """Keep what waits for the backward pass as small integers.

    Level 1 keeps only the signs of a rectifier's output, which loses nothing. Level 2 also rounds
    every other waiting matrix to 16 bits.
    """
    commands = computation.commands
    markers = [at for at, command in enumerate(commands) if command[0] == Op.NO_OPERATION_MARKER]
    if len(markers) != 1 or not any(command[0] == Op.BACKPROP for command in commands):
        return computation
    accesses, draft = Accesses.of(computation, nnet), Draft(computation)
    before = accesses.last(accesses.is_use & (accesses.position < markers[0]))
    after, last = accesses.first(accesses.position > markers[0]), accesses.last()
    changes: dict[int, list[Command]] = {}
    for m in np.flatnonzero((before >= 0) & (after < NEVER) & ~accesses.is_output).tolist():
        user = commands[after[m]]
        if (
            after[m] == last[m]
            and user.op == Op.BACKPROP
            and nnet.components[user.component].type == "RectifiedLinearComponent"
            and computation.submatrices[user.output].matrix == m
        ):
            form, extent = Compression.UINT8, 0.0
        elif options.memory_compression_level >= 2:
            form, extent = Compression.INT16, _RANGE_OF_16_BITS
        else:
            continue
        whole = draft.whole(m)
        compress = Command(Op.COMPRESS_MATRIX, whole, int(form), 1, alpha=extent)
        changes.setdefault(int(before[m]), [commands[before[m]]]).append(compress)
        changes.setdefault(int(after[m]), [user]).insert(0, Command(Op.DECOMPRESS_MATRIX, whole))
    return draft.rewritten(changes)
