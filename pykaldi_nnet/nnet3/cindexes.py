"""Lists of (node, index) in Kaldi's files, where the debug information of computations has them.

In binary, `|` and a node number open each run of one node. An index is then one byte: a step in t,
or 126 for a step of one in n; or else the byte 127 and three integers.
"""

import re
from itertools import pairwise

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.stream import Reader, Writer, decode, parse_int
from pykaldi_nnet.nnet3.computation import Ints
from pykaldi_nnet.nnet3.indexes import Indexes, N, T, X

Cindexes = tuple[Ints, Indexes]

_NEW_NODE, _SAME, _NEXT_N, _ESCAPE = 124, 125, 126, 127
_CELL = [("size", "u1"), ("value", "<i4")]
_RECORD = np.dtype([("mark", "u1"), ("node", _CELL), ("first", "i1"), ("cells", _CELL, 3)])
_HEADER_BYTES = 6
_STEPS = re.compile(rb"[\x00-\x7b\x7d\x7e\x84-\xff]+")


def _read_binary_run(reader: Reader, previous: Indexes, left: int, opening: bool) -> Indexes:
    """One full index, or as many one-byte indexes as follow."""
    if reader.peek() == bytes([_ESCAPE]):
        reader.read(1)
        return np.array([[reader.int32() for _ in range(3)]], np.int32)
    # Straight after a node number, the byte of `|` is a step like any other.
    run = _STEPS.match(reader.peek(min(left, 1 << 12)))
    if not run and not (opening and reader.peek() == b"|"):
        raise reader.unexpected("an index")
    codes = np.frombuffer(reader.read(run.end() if run else 1), np.int8)
    indexes = np.repeat(previous, len(codes), axis=0)
    indexes[:, N] += np.cumsum(codes == _NEXT_N, dtype=np.int32)
    indexes[:, T] += np.cumsum(np.where(codes < _SAME, codes, 0), dtype=np.int32)
    return indexes


def _read_text_run(reader: Reader) -> tuple[int, Indexes]:
    if reader.upcoming() != b"[":
        raise reader.unexpected("[ and a node number")
    node, _, rest = decode(reader.until(b"]")[0][1:]).partition(":")
    words = rest.split()
    require(
        words and len(words) % 4 == 0 and set(words[::4]) == {"<I1>"},
        f"expected <I1> and three integers for each index before byte {reader.offset}",
    )
    del words[::4]
    return parse_int(node.strip()), np.array(list(map(parse_int, words)), np.int32).reshape(-1, 3)


def _read(reader: Reader) -> Cindexes:
    reader.expect("<I1V>")
    left, node = reader.count(), None
    nodes, runs = [0], [np.zeros((1, 3), np.int32)]
    while left > 0:
        if reader.binary:
            if opening := reader.peek() == b"|":
                reader.read(1)
                node = reader.int32()
            if node is None:
                raise reader.unexpected("a node number")
            run = _read_binary_run(reader, runs[-1][-1:], left, opening)
        else:
            node, run = _read_text_run(reader)
        nodes.append(node)
        runs.append(run)
        left -= len(run)
    require(left == 0, f"there are more indexes than announced before byte {reader.offset}")
    return np.repeat(np.array(nodes, np.int32), list(map(len, runs)))[1:], np.concatenate(runs)[1:]


def _binary(nodes: Ints, indexes: Indexes) -> bytes:
    steps = np.diff(indexes.astype(np.int64), axis=0, prepend=0)
    reach = np.full(len(steps), _NEW_NODE - 1)
    reach[:1] += 1
    in_time = (steps[:, [N, X]] == 0).all(axis=1) & (abs(steps[:, T]) <= reach)
    next_n = (steps == (1, 0, 0)).all(axis=1)
    records = np.empty(len(steps), _RECORD)
    records["mark"], records["node"]["size"], records["node"]["value"] = _NEW_NODE, 4, nodes
    records["first"] = np.where(in_time, steps[:, T], np.where(next_n, _NEXT_N, _ESCAPE))
    records["cells"]["size"], records["cells"]["value"] = 4, indexes
    used = np.ones((len(steps), _RECORD.itemsize), bool)
    used[1:, :_HEADER_BYTES] = (nodes[1:] != nodes[:-1])[:, None]
    used[in_time | next_n, _HEADER_BYTES + 1 :] = False
    return records.view(np.uint8)[used.ravel()].tobytes()


def node_runs(nodes: Ints) -> list[slice]:
    """The stretches of a list that belong to one node."""
    bounds = [0, *(np.flatnonzero(np.diff(nodes)) + 1), len(nodes)]
    return [slice(start, stop) for start, stop in pairwise(bounds) if start < stop]


def _write(writer: Writer, cindexes: Cindexes) -> None:
    nodes, indexes = cindexes
    writer.token("<I1V>")
    writer.int32(len(nodes))
    if writer.binary:
        writer.write(_binary(nodes, indexes))
        return
    for run in node_runs(nodes):
        pattern = b"[%d :" + b"<I1> %d %d %d " * len(nodes[run]) + b"]"
        writer.write(pattern % (nodes[run.start], *indexes[run].ravel().tolist()))


CINDEXES = Codec(_read, _write)
