"""The states and transitions of each phone's HMM."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import INT_VECTOR
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.signatures import mistaken
from pykaldi_nnet.io.stream import Reader, Writer

NO_PDF = -1
MAX_PHONE = 1 << 24


class State(NamedTuple):
    """Transitions are (destination, probability). The self-loop may have a pdf class of its own."""

    forward_class: int
    self_loop_class: int
    transitions: list[tuple[int, float]]


@dataclass(frozen=True)
class Topology:
    entries: list[list[State]]
    entry_of: dict[int, int]
    """The entry that each phone uses."""

    def __post_init__(self) -> None:
        phones = self.entry_of
        require(
            phones and min(phones) > 0 and max(phones) <= MAX_PHONE,
            f"a topology needs phones, numbered from 1 to {MAX_PHONE}",
        )
        require(
            set(phones.values()) == set(range(len(self.entries))),
            "every topology entry needs a phone, and every phone an entry",
        )
        for states in self.entries:
            require(
                len(states) > 1 and states[-1] == (NO_PDF, NO_PDF, []),
                "a topology entry must end with an extra state that has no pdf and no transitions",
            )
            for number, state in enumerate(states[:-1]):
                require(
                    state.transitions
                    and all(
                        0 <= end < len(states) and 0 < p < np.inf for end, p in state.transitions
                    ),
                    f"state {number} of a topology entry needs transitions, "
                    "with positive probabilities, to states of the entry",
                )

    def states(self, phone: int) -> list[State]:
        return self.entries[self.entry_of[phone]]

    @property
    def is_hmm(self) -> bool:
        """Whether each state has one pdf, for its self-loop and its other transitions alike."""
        return all(s.forward_class == s.self_loop_class for entry in self.entries for s in entry)


def _read_text_state(reader: Reader, number: int) -> State:
    reader.expect("<State>")
    found = reader.int32()
    require(found == number, f"expected state {number} of a topology entry, found state {found}")
    forward = self_loop = NO_PDF
    if reader.accept("<PdfClass>"):
        forward = self_loop = reader.int32()
    elif reader.accept("<ForwardPdfClass>"):
        forward = reader.int32()
        reader.expect("<SelfLoopPdfClass>")
        self_loop = reader.int32()
    transitions = []
    while reader.accept("<Transition>"):
        transitions.append((reader.int32(), reader.float32()))
    reader.expect("</State>")
    return State(forward, self_loop, transitions)


def _read_text(reader: Reader) -> Topology:
    entries: list[list[State]] = []
    entry_of: dict[int, int] = {}
    while reader.accept("<TopologyEntry>"):
        reader.expect("<ForPhones>")
        while not reader.accept("</ForPhones>"):
            phone = reader.int32()
            require(phone not in entry_of, f"phone {phone} is listed twice in the topology")
            entry_of[phone] = len(entries)
        states: list[State] = []
        entries.append(states)
        while not reader.accept("</TopologyEntry>"):
            states.append(_read_text_state(reader, len(states)))
    return Topology(entries, entry_of)


def _read_binary(reader: Reader) -> Topology:
    INT_VECTOR.read(reader)  # the phones, which the next table gives again
    table = INT_VECTOR.read(reader).tolist()
    is_hmm = (count := reader.int32()) != -1

    def state() -> State:
        forward = reader.int32()
        self_loop = forward if is_hmm else reader.int32()
        transitions = [(reader.int32(), reader.float32()) for _ in range(reader.count())]
        return State(forward, self_loop, transitions)

    count = count if is_hmm else reader.count()
    entries = [[state() for _ in range(reader.count())] for _ in range(count)]
    return Topology(entries, {phone: entry for phone, entry in enumerate(table) if entry != -1})


def _read(reader: Reader) -> Topology:
    if not reader.accept("<Topology>"):
        raise mistaken(reader, "<Topology>")
    topology = (_read_binary if reader.binary else _read_text)(reader)
    reader.expect("</Topology>")
    return topology


def _write_text(writer: Writer, topology: Topology) -> None:
    is_hmm = topology.is_hmm
    for entry, states in enumerate(topology.entries):
        phones = "".join(f"{p} " for p, used in sorted(topology.entry_of.items()) if used == entry)
        writer.text(f"<TopologyEntry> \n<ForPhones> \n{phones}\n</ForPhones> \n")
        for number, (forward, self_loop, transitions) in enumerate(states):
            classes = f"<ForwardPdfClass> {forward} <SelfLoopPdfClass> {self_loop} "
            classes = "" if forward == NO_PDF else f"<PdfClass> {forward} " if is_hmm else classes
            arcs = "".join(f"<Transition> {end} {p:.7g} " for end, p in transitions)
            writer.text(f"<State> {number} {classes}{arcs}</State> \n")
        writer.text("</TopologyEntry> \n")


def _write_binary(writer: Writer, topology: Topology) -> None:
    table = np.full(max(topology.entry_of) + 1, -1, np.int32)
    table[list(topology.entry_of)] = list(topology.entry_of.values())
    INT_VECTOR.write(writer, np.flatnonzero(table >= 0).astype(np.int32))
    INT_VECTOR.write(writer, table)
    if not (is_hmm := topology.is_hmm):
        writer.int32(-1)
    writer.int32(len(topology.entries))
    for states in topology.entries:
        writer.int32(len(states))
        for forward, self_loop, transitions in states:
            writer.int32(forward)
            if not is_hmm:
                writer.int32(self_loop)
            writer.int32(len(transitions))
            for end, probability in transitions:
                writer.int32(end)
                writer.float32(probability)


def _write(writer: Writer, topology: Topology) -> None:
    writer.token("<Topology>")
    writer.text("\n")
    (_write_binary if writer.binary else _write_text)(writer, topology)
    writer.token("</Topology>")
    writer.text("\n")


TOPOLOGY = Codec(_read, _write)
