"""Merging examples of equal structure into minibatches."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pykaldi_nnet.errors import NnetError, located, require, shown
from pykaldi_nnet.io.compressed import Method
from pykaldi_nnet.io.stacks import Rows, pack_stack, unpack_stack
from pykaldi_nnet.io.stream import decode, encode, parse_int
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3.egs.records import Part, Record, Structure
from pykaldi_nnet.nnet3.indexes import MAX_N, N


def _size_range(text: str) -> range:
    bounds = [parse_int(word) for word in text.split(":")]
    require(
        len(bounds) <= 2 and 0 < bounds[0] <= bounds[-1],
        f"expected a positive size, or a range such as 16:32, found {shown(text)}",
    )
    return range(bounds[0], bounds[-1] + 1)


@dataclass(frozen=True)
class MinibatchSizes:
    """The permitted numbers of examples, by the size of an example: its most rows in one part."""

    rules: dict[int, list[range]]

    @classmethod
    def parse(cls, text: str) -> "MinibatchSizes":
        """Read `128`, `1:64,128` or `128=64,32/256=16`."""
        rules: dict[int, list[range]] = {}
        for rule in text.split("/"):
            prefix, equals, sizes = rule.rpartition("=")
            require(equals or rule == text, "of several rules, each begins with EXAMPLE-SIZE=")
            rows = parse_int(prefix) if equals else 0
            require(rows not in rules, f"there are two rules for examples of size {rows}")
            rules[rows] = [_size_range(item) for item in sizes.split(",")]
        return cls(rules)

    def largest(self, rows: int, available: int = 2**31) -> int:
        """The largest permitted minibatch under the nearest rule; 0 if too few are available."""
        ranges = self.rules[min(self.rules, key=lambda size: abs(size - rows))]
        return max((min(r[-1], available) for r in ranges if r[0] <= available), default=0)


def decoded(records: Sequence[Record], place: int) -> Rows:
    """The rows of one part of records that share their structure."""
    part = records[0].structure[place]
    try:
        return unpack_stack([record.matrices[place] for record in records], part.rows, part.dim)
    except NnetError:  # again, slowly, to name the example
        for record in records:
            record.example()
        raise


@functools.lru_cache(256)
def _merged_parts(structure: Structure, count: int) -> dict[int, Part]:
    """Each part's place in the single example, and what it becomes; in the order of the names."""
    names = [part.name for part in structure]
    require(len(set(names)) == len(names), f"cannot merge: a name occurs twice in {names}")
    singles = [part.indexes() for part in structure]
    sequences = 1 + max(int(indexes[:, N].max()) for indexes in singles)
    require(0 < sequences * count <= MAX_N, f"a minibatch holds from 1 to {MAX_N} sequences")
    merged = {}
    for place in sorted(range(len(names)), key=lambda place: encode(names[place])):
        indexes = np.tile(singles[place], (count, 1, 1))
        indexes[..., N] += sequences * np.arange(count, dtype=np.int32)[:, None]
        merged[place] = Part.of(names[place], indexes.reshape(-1, 3), structure[place].dim)
    return merged


def merge(key: bytes, records: Sequence[Record], compress: bool = False) -> Record:
    with located(f"the minibatch that begins with {decode(records[0].key)}"):
        parts = _merged_parts(records[0].structure, len(records))
        method = Method.AUTOMATIC if compress else None
        matrices = tuple(pack_stack(decoded(records, place), 1, method)[0] for place in parts)
    return Record(key, tuple(parts.values()), matrices)


def _rows(structure: Structure) -> int:
    return max(part.rows for part in structure)


def minibatches(batches: Iterable[list[Record]], sizes: MinibatchSizes) -> Iterator[list[Record]]:
    """Full groups as they fill, then the smaller ones that are permitted; the rest is dropped."""
    waiting: dict[Structure, tuple[int, list[Record]]] = {}
    for records in batches:
        for record in records:
            if not (entry := waiting.get(record.structure)):
                entry = waiting[record.structure] = sizes.largest(_rows(record.structure)), []
            full, group = entry
            group.append(record)
            if len(group) == full:
                del waiting[record.structure]
                yield group
    dropped: Counter[int] = Counter()
    for structure, (_, group) in waiting.items():
        while size := sizes.largest(_rows(structure), len(group)):
            yield group[:size]
            group = group[size:]
        dropped[_rows(structure)] += len(group)
    if dropped := +dropped:
        log.info(
            "Dropped %d examples that fill no permitted minibatch; by example size: %s",
            dropped.total(),
            dict(sorted(dropped.items())),
        )


def merged_examples(
    batches: Iterable[list[Record]], sizes: MinibatchSizes, compress: bool
) -> Iterator[list[Record]]:
    counts: Counter[int] = Counter()
    for number, group in enumerate(minibatches(batches, sizes)):
        yield [merge(b"merged-%d-%d" % (number, len(group)), group, compress)]
        counts[len(group)] += 1
    log.info(
        "Merged %d examples into %d minibatches; by minibatch size: %s",
        sum(size * count for size, count in counts.items()),
        counts.total(),
        dict(sorted(counts.items())),
    )
