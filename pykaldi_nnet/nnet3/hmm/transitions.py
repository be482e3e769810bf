"""The transition model, which numbers the HMM transitions that alignments are made of."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import VECTOR, parse_ints
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.entries import CELL, cell_bytes, cell_values
from pykaldi_nnet.io.fields import MAX_DIM
from pykaldi_nnet.io.signatures import mistaken
from pykaldi_nnet.io.stream import Reader, Writer
from pykaldi_nnet.nnet3.hmm.topology import TOPOLOGY, Topology


class Transitions(NamedTuple):
    """For each transition-id from 1 up: its row of `tuples`, its pdf, its initial probability."""

    rows: NDArray[np.intp]
    pdfs: NDArray[np.intp]
    initial: NDArray[np.float32]


def list_transitions(topology: Topology, tuples: NDArray[np.int32]) -> Transitions:
    found = []
    for row, (phone, number, forward, self_loop) in enumerate(tuples.tolist()):
        states = topology.states(phone) if phone in topology.entry_of else []
        require(
            0 <= number < len(states) and 0 <= forward < MAX_DIM and 0 <= self_loop < MAX_DIM,
            f"the transition model has a damaged entry for state {number} of phone {phone}",
        )
        for end, probability in states[number].transitions:
            found.append((row, self_loop if end == number else forward, probability))
    require(found, "the transition model is empty")
    rows, pdfs, initial = zip(*found, strict=True)
    return Transitions(np.array(rows), np.array(pdfs), np.array(initial, np.float32))


@dataclass
class TransitionModel:
    topology: Topology
    tuples: NDArray[np.int32]
    """Sorted rows of (phone, state, forward pdf, self-loop pdf)."""
    log_probs: NDArray[np.float32]
    """By transition-id; the first element is unused."""

    @property
    def num_pdfs(self) -> int:
        return int(self.tuples[:, 2:].max(initial=-1)) + 1


def _read_tuples(reader: Reader) -> NDArray[np.int32]:
    kind, width = ("Triples", 3) if reader.peek_token() == "<Triples>" else ("Tuples", 4)
    reader.expect(f"<{kind}>")
    size = reader.count() * width
    if reader.binary:
        values = cell_values(reader.read(size * CELL.itemsize), "a transition model")
        reader.expect(f"</{kind}>")
    else:
        values = parse_ints(reader.until(b"<")[0].split())
        require(len(values) == size, f"<{kind}> should hold {size} numbers, not {len(values)}")
        reader.expect(f"/{kind}>")
    return values.reshape(-1, width)[:, [0, 1, 2, -1]]


def _read(reader: Reader) -> TransitionModel:
    if not reader.accept("<TransitionModel>"):
        raise mistaken(reader, "a model that begins with <TransitionModel>")
    topology, tuples = TOPOLOGY.read(reader), _read_tuples(reader)
    reader.expect("<LogProbs>")
    log_probs = VECTOR.read(reader)
    reader.expect("</LogProbs>")
    reader.expect("</TransitionModel>")
    return TransitionModel(topology, tuples, log_probs)


def _write(writer: Writer, model: TransitionModel) -> None:
    def line(token: str) -> None:
        writer.token(token)
        writer.text("\n")

    kind, width = ("Triples", 3) if model.topology.is_hmm else ("Tuples", 4)
    values = model.tuples[:, :width].ravel()
    line("<TransitionModel>")
    TOPOLOGY.write(writer, model.topology)
    writer.token(f"<{kind}>")
    writer.int32(len(model.tuples))
    if writer.binary:
        writer.write(cell_bytes(values))
    else:
        writer.text("\n" + ("%d " * width + "\n") * len(model.tuples) % tuple(values.tolist()))
    line(f"</{kind}>")
    line("<LogProbs>")
    VECTOR.write(writer, model.log_probs)
    line("</LogProbs>")
    line("</TransitionModel>")


TRANSITION_MODEL = Codec(_read, _write)
