"""Changes to examples as they are copied. Only the matrices that change are decoded."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.errors import located, require
from pykaldi_nnet.io.compressed import CompressedMatrix
from pykaldi_nnet.io.entries import FLOAT_ENTRY, TOKEN_ENTRY
from pykaldi_nnet.io.sparse import GENERAL_MATRIX, GeneralMatrix, SparseMatrix
from pykaldi_nnet.io.stacks import pack_stack, unpack
from pykaldi_nnet.io.stream import decode, parse_int
from pykaldi_nnet.io.tables import RandomAccessTable
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.egs.example import packed
from pykaldi_nnet.nnet3.egs.merging import decoded
from pykaldi_nnet.nnet3.egs.records import Part, Record, Structure, make_records
from pykaldi_nnet.nnet3.egs.sampling import repeated
from pykaldi_nnet.nnet3.indexes import N, T

V = TypeVar("V")

_MAX_COPIES = 1000


@dataclass(frozen=True)
class ChangeOptions:
    keep_proportion: Annotated[
        float, "Copy each example this many times on average", AtLeast(0)
    ] = 1.0
    frame: Annotated[str, "Keep the label of just this t, or of a 'random' one"] = ""
    left_context: Annotated[int, "Trim the input to this left context", AtLeast(-1)] = -1
    right_context: Annotated[int, "Trim the input to this right context", AtLeast(-1)] = -1
    frame_shift: Annotated[int, "Add this to t, after trimming, in all parts but 'ivector'"] = 0
    weights: Annotated[str, "Table of a factor for each example's 'output'"] = ""
    outputs: Annotated[str, "Table of a new name for each example's 'output'"] = ""

    @property
    def trims(self) -> bool:
        return bool(self.frame) or self.left_context >= 0 or self.right_context >= 0


def _place(structure: Structure, name: str) -> int:
    names = [part.name for part in structure]
    require(name in names, f"it has no part called {name}, only {', '.join(names)}")
    return names.index(name)


class _Selection(NamedTuple):
    """The new structure, and the rows to keep of each part that loses some."""

    structure: Structure
    rows: dict[int, NDArray[np.intp]]


class _Selector:
    """Picks a frame, trims the context and shifts the times."""

    def __init__(self, options: ChangeOptions, rng: "np.random.Generator") -> None:
        self.options, self.rng = options, rng
        with located("--frame"):
            self.frame = None if options.frame in ("", "random") else parse_int(options.frame)
        self.choices = functools.lru_cache(1024)(self._choices)
        self.warned = False

    def _choices(self, structure: Structure) -> list[_Selection]:
        """What may become of such an example, each as likely; nothing if it lacks the frame."""
        if not self.options.trims:
            return [self._selection(structure, {})]
        require(
            not any(part.indexes()[:, N].any() for part in structure),
            "it is already merged; select frames and trim context before merging",
        )
        times = sorted(set(structure[_place(structure, "output")].indexes()[:, T].tolist()))
        if not self.options.frame:
            return [self._around(structure, times[0], times[-1])]
        if self.frame is not None:
            times = [self.frame] * (times[0] <= self.frame <= times[-1])
        return [self._around(structure, t, t) for t in times]

    def _around(self, structure: Structure, first: int, last: int) -> _Selection:
        left, right = self.options.left_context, self.options.right_context
        place = _place(structure, "input")
        times = structure[place].indexes()[:, T]
        start = first - left if left >= 0 else times.min()
        end = last + right if right >= 0 else times.max()
        if not self.warned and (start < times.min() or end > times.max()):
            log.warning(
                "Some examples have less context than was asked for: %d frames left and %d right",
                first - times.min(),
                times.max() - last,
            )
            self.warned = True
        spans = {place: (start, end), _place(structure, "output"): (first, last)}
        return self._selection(structure, spans)

    def _selection(self, structure: Structure, spans: dict[int, tuple[int, int]]) -> _Selection:
        parts, rows = [], {}
        for place, part in enumerate(structure):
            indexes = part.indexes()
            if place in spans:
                start, end = spans[place]
                kept = np.flatnonzero((indexes[:, T] >= start) & (indexes[:, T] <= end))
                require(len(kept), f"its {part.name} has no frame from t={start} to t={end}")
                if len(kept) < part.rows:
                    rows[place], indexes = kept, indexes[kept]
            if part.name != "ivector":
                indexes[:, T] += self.options.frame_shift
            parts.append(Part.of(part.name, indexes, part.dim))
        return _Selection(tuple(parts), rows)

    def __call__(self, records: list[Record]) -> list[Record]:
        alike: dict[Structure, list[int]] = defaultdict(list)
        for number, record in enumerate(records):
            alike[record.structure].append(number)
        draws = self.rng.random(len(records))
        results: dict[int, Record] = {}
        for structure, numbers in alike.items():
            with located(f"example {decode(records[numbers[0]].key)}"):
                choices = self.choices(structure)
            picks = (draws[numbers] * len(choices)).astype(np.intp)
            for pick in set(picks.tolist()) if choices else ():
                chosen = np.compress(picks == pick, numbers).tolist()
                changed = _selected([records[number] for number in chosen], choices[pick])
                results.update(zip(chosen, changed, strict=True))
        return [results[number] for number in sorted(results)]


def _selected(records: list[Record], selection: _Selection) -> list[Record]:
    keys, _, matrices = zip(*records, strict=True)
    columns = [list(column) for column in zip(*matrices, strict=True)]
    for place, kept in selection.rows.items():
        starts = records[0].structure[place].rows * np.arange(len(records))
        rows = decoded(records, place)[(starts[:, None] + kept).ravel()]
        columns[place] = pack_stack(rows, len(records))
    return make_records(keys, selection.structure, columns)


def _scaled(matrix: GeneralMatrix, factor: np.float32) -> GeneralMatrix:
    if isinstance(matrix, SparseMatrix):
        return replace(matrix, pairs=replace(matrix.pairs, weights=matrix.values * factor))
    if isinstance(matrix, CompressedMatrix):
        return replace(
            matrix, minimum=matrix.minimum * float(factor), span=matrix.span * float(factor)
        )
    return matrix * factor


def _weighted(record: Record, weight: float) -> Record:
    if weight == 1:
        return record
    require(np.isfinite(weight), f"its weight is {weight}")
    matrices, place = list(record.matrices), _place(record.structure, "output")
    matrices[place] = packed(GENERAL_MATRIX, _scaled(unpack(matrices[place]), np.float32(weight)))
    return record._replace(matrices=tuple(matrices))


@functools.lru_cache(1024)
def _renamed_parts(structure: Structure, name: str) -> Structure:
    _place(structure, "output")
    return tuple(part._replace(name=name) if part.name == "output" else part for part in structure)


def _renamed(record: Record, name: str) -> Record:
    return Record(record.key, _renamed_parts(record.structure, name), record.matrices)


def _by_key(
    records: list[Record],
    table: RandomAccessTable[V],
    change: Callable[[Record, V], Record],
    what: str,
) -> list[Record]:
    changed = []
    for record in records:
        if (value := table.get(key := decode(record.key))) is None:
            log.warning("Skipping the example %s: it has no %s", key, what)
            continue
        with located(f"example {key}"):
            changed.append(change(record, value))
    return changed


def changed_examples(
    batches: Iterable[list[Record]], options: ChangeOptions, rng: "np.random.Generator"
) -> Iterator[list[Record]]:
    require(options.keep_proportion <= _MAX_COPIES, f"--keep-proportion is at most {_MAX_COPIES}")
    select, count = _Selector(options, rng), 0
    with ExitStack() as stack:
        weights = options.weights and stack.enter_context(
            RandomAccessTable(options.weights, FLOAT_ENTRY)
        )
        names = options.outputs and stack.enter_context(
            RandomAccessTable(options.outputs, TOKEN_ENTRY)
        )
        for records in batches:
            count += len(records)
            if weights:
                records = _by_key(records, weights, _weighted, "weight")
            records = repeated(records, options.keep_proportion, rng)
            if options.trims or options.frame_shift:
                records = select(records)
            yield _by_key(records, names, _renamed, "output name") if names else records
    log.info("Read %d examples", count)
