"""A request: which rows are supplied, which are wanted, and whether derivatives are."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.stream import Reader, Writer
from pykaldi_nnet.nnet3.indexes import INDEXES, Indexes, T, make_indexes

_MAX_PRINTED = 200


def format_indexes(indexes: Indexes) -> str:
    """Runs of frames, as in `[(0,-2:5), (1,0,3)]`. A long text loses its middle."""
    if not len(indexes):
        return "[ ]"
    starts = np.flatnonzero((np.diff(indexes.astype(np.int64), axis=0) != (0, 1, 0)).any(axis=1))
    runs = np.stack([np.r_[0, starts + 1], np.r_[starts, len(indexes) - 1]], axis=1)
    half = _MAX_PRINTED // 2
    if len(runs) > half:
        runs = np.r_[runs[: half // 2], runs[-half // 2 :]]
    pieces = [
        f"({n},{t}{f':{last}' if last != t else ''}{f',{x}' if x else ''})"
        for (n, t, x), last in zip(
            indexes[runs[:, 0]].tolist(), indexes[runs[:, 1], T].tolist(), strict=True
        )
    ]
    text = f"[{', '.join(pieces)}]"
    return text if len(text) <= _MAX_PRINTED else f"{text[:half]} ... {text[-half:]}"


@dataclass(frozen=True, eq=False)
class IoSpecification:
    """The rows of one input or output. Its indexes must not be changed afterwards.

    `has_deriv` means that an input's derivative is wanted, or that an output's will be supplied.
    """

    name: str
    indexes: Indexes
    has_deriv: bool = False

    @classmethod
    def of_frames(
        cls, name: str, start: int, end: int, step: int = 1, sequences: int = 1
    ) -> "IoSpecification":
        """Frames `range(start, end, step)` of one sequence after another."""
        return cls(name, make_indexes(np.arange(sequences)[:, None], np.arange(start, end, step)))

    @cached_property
    def _identity(self) -> tuple[str, bool, bytes]:
        return self.name, self.has_deriv, self.indexes.astype(np.int32, copy=False).tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IoSpecification) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __str__(self) -> str:
        has_deriv = str(self.has_deriv).lower()
        return f"name={self.name}, has-deriv={has_deriv}, indexes={format_indexes(self.indexes)}"


@dataclass(frozen=True)
class MiscComputationInfo:
    """Kaldi's place for further facts about a request. It holds, prints and writes nothing."""


def _index_for(kind: str, specifications: Sequence[IoSpecification], name: str) -> int:
    found = [i for i, specification in enumerate(specifications) if specification.name == name]
    require(len(found) < 2, f"the request has {len(found)} {kind}s named {name}")
    return found[0] if found else -1


@dataclass(frozen=True)
class ComputationRequest:
    """Requests compare and hash by content, so they can key a cache. `str` is Kaldi's Print."""

    inputs: Sequence[IoSpecification]
    outputs: Sequence[IoSpecification]
    need_model_derivative: bool = False
    store_component_stats: bool = False
    misc_info: MiscComputationInfo = field(default_factory=MiscComputationInfo)

    def __post_init__(self) -> None:
        object.__setattr__(self, "inputs", tuple(self.inputs))
        object.__setattr__(self, "outputs", tuple(self.outputs))

    def need_derivatives(self) -> bool:
        needed = self.need_model_derivative or any(io.has_deriv for io in self.inputs)
        require(
            not needed or any(io.has_deriv for io in self.outputs),
            "the request wants derivatives of the model or of an input, but no output supplies one",
        )
        return needed

    def index_for_input(self, name: str) -> int:
        """The position of the input of that name, or -1."""
        return _index_for("input", self.inputs, name)

    def index_for_output(self, name: str) -> int:
        """The position of the output of that name, or -1."""
        return _index_for("output", self.outputs, name)

    def __str__(self) -> str:
        lines = [
            " # Computation request:",
            *(f"input-{i}: {io}" for i, io in enumerate(self.inputs)),
            *(f"output-{i}: {io}" for i, io in enumerate(self.outputs)),
            f"need-model-derivative: {str(self.need_model_derivative).lower()}",
            f"store-component-stats: {str(self.store_component_stats).lower()}",
        ]
        return "\n".join(lines) + "\n"


# Sizes in a request are unsigned 64-bit numbers, whose size byte is -8.
_SIZE_MARK = b"\xf8"


def read_size(reader: Reader, token: str) -> int:
    reader.expect(token)
    if not reader.binary:
        return reader.count()
    if reader.peek() != _SIZE_MARK:
        raise reader.unexpected("a 64-bit size")
    return int.from_bytes(reader.read(9)[1:], "little")


def write_size(writer: Writer, token: str, size: int) -> None:
    writer.token(token)
    writer.write(_SIZE_MARK + size.to_bytes(8, "little") if writer.binary else b"%d " % size)


def _read_flag(reader: Reader, token: str) -> bool:
    reader.expect(token)
    return reader.boolean()


def _write_flag(writer: Writer, token: str, flag: bool) -> None:
    writer.token(token)
    writer.boolean(flag)


def write_line(writer: Writer, token: str) -> None:
    writer.token(token)
    writer.text("\n")


def _read_specification(reader: Reader) -> IoSpecification:
    reader.expect("<IoSpecification>")
    name, count = reader.token(), read_size(reader, "<NumIndexes>")
    reader.expect("<Indexes>")
    indexes = INDEXES.read(reader)
    require(len(indexes) == count, f"{name} announces {count} indexes but has {len(indexes)}")
    has_deriv = _read_flag(reader, "<HasDeriv>")
    reader.expect("</IoSpecification>")
    return IoSpecification(name, indexes, has_deriv)


def _write_specification(writer: Writer, io: IoSpecification) -> None:
    write_line(writer, "<IoSpecification>")
    writer.token(io.name)
    write_size(writer, "<NumIndexes>", len(io.indexes))
    writer.token("<Indexes>")
    INDEXES.write(writer, io.indexes)
    _write_flag(writer, "<HasDeriv>", io.has_deriv)
    writer.text("\n")
    write_line(writer, "</IoSpecification>")


def _read_specifications(reader: Reader, kind: str) -> list[IoSpecification]:
    count = read_size(reader, f"<Num{kind}>")
    reader.expect(f"<{kind}>")
    return [_read_specification(reader) for _ in range(count)]


def _read_request(reader: Reader) -> ComputationRequest:
    reader.expect("<ComputationRequest>")
    request = ComputationRequest(
        _read_specifications(reader, "Inputs"),
        _read_specifications(reader, "Outputs"),
        _read_flag(reader, "<NeedModelDerivative>"),
        _read_flag(reader, "<StoreComponentStats>"),
    )
    reader.expect("</ComputationRequest>")
    return request


def _write_request(writer: Writer, request: ComputationRequest) -> None:
    write_line(writer, "<ComputationRequest>")
    for kind, specifications in ("Inputs", request.inputs), ("Outputs", request.outputs):
        write_size(writer, f"<Num{kind}>", len(specifications))
        writer.text("\n")
        writer.token(f"<{kind}>")
        for io in specifications:
            _write_specification(writer, io)
        writer.text("\n")
    _write_flag(writer, "<NeedModelDerivative>", request.need_model_derivative)
    _write_flag(writer, "<StoreComponentStats>", request.store_component_stats)
    write_line(writer, "</ComputationRequest>")


IO_SPECIFICATION = Codec(_read_specification, _write_specification)
REQUEST = Codec(_read_request, _write_request)
