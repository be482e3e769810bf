"""What the picture of a network shows: which node reads which, and at which frames."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.export.summary import reader_of
from pykaldi_nnet.nnet3 import descriptors as d
from pykaldi_nnet.nnet3.component import Component
from pykaldi_nnet.nnet3.graph import strong_components
from pykaldi_nnet.nnet3.indexes import T, make_indexes
from pykaldi_nnet.nnet3.network import ComponentInput, ComponentNode, DescriptorNode, Nnet

_MINUS = "\N{MINUS SIGN}"
_MOST_LISTED = 3


class Arrow(NamedTuple):
    source: int
    target: int
    label: str
    recurrent: bool
    """It carries other frames round a recurrence."""
    leaves: Sequence[int]
    """The nodes of the recurrence that it leads out of, if any."""


class _Coordinate(NamedTuple):
    """`base + shift`; without a base, a constant."""

    base: str
    shift: int = 0

    def plus(self, shift: int) -> "_Coordinate":
        return _Coordinate(self.base, self.shift + shift)

    def __str__(self) -> str:
        shift = f"{self.shift:+}" if self.base else str(self.shift)
        return self.base + (shift.replace("-", _MINUS) if self.shift or not self.base else "")


_T, _X = _Coordinate("t"), _Coordinate("x")


class _Read(NamedTuple):
    t: _Coordinate = _T
    x: _Coordinate = _X
    scale: float = 1.0

    def __str__(self) -> str:
        words = [
            str(value) if value.base else f"{usual.base}={value}"
            for value, usual in ((self.t, _T), (self.x, _X))
            if value != usual
        ]
        words += [f"\N{MULTIPLICATION SIGN}{self.scale:g}"] if self.scale != 1 else []
        return " ".join(words) or "t"


def _reads(term: d.Term, at: _Read) -> Iterator[tuple[int, _Read]]:
    match term:
        case d.Source(node, scale):
            yield node, at._replace(scale=scale)
        case d.Offset(_, t, x):
            at = _Read(at.t.plus(t), at.x.plus(x))
        case d.Round(_, modulus) if modulus > 1:
            at = _Read(_Coordinate(f"round({at.t}, {modulus})"), at.x)
        case d.ReplaceIndex(_, variable, value):
            fixed = _Coordinate("", value)
            at = _Read(fixed, at.x) if variable == "t" else _Read(at.t, fixed)
    for child in d.children(term):
        yield from _reads(child, at)


def _run(first: _Read, last: _Read, step: int) -> str:
    return f"{first} … {last}" + (f" by {step}" if step != 1 else "")


def _label(reads: Sequence[_Read]) -> str:
    """Nothing for the same frame; an even run of frames is given by its ends."""
    reads = list(dict.fromkeys(reads))
    if len(reads) > _MOST_LISTED:
        first, step = reads[0], reads[1].t.shift - reads[0].t.shift
        if reads == [first._replace(t=first.t.plus(step * n)) for n in range(len(reads))]:
            return _run(first, reads[-1], step)
    return "" if reads == [_Read()] else ", ".join(map(str, reads))


def _times_read(component: Component) -> NDArray[np.int32]:
    return np.sort(component.dependencies(make_indexes(0, 0)).inputs[:, T])


def own_frames(component: Component) -> str:
    """The frames that a component such as a TDNN or a convolution reads by itself."""
    times = _times_read(component)
    if len(times) > _MOST_LISTED and not np.diff(times, 2).any():  # pooling may read millions
        return _run(_Read(_T.plus(times[0])), _Read(_T.plus(times[-1])), times[1] - times[0])
    return _label([_Read(_T.plus(t)) for t in times.tolist()])


def _ignores_input(nnet: Nnet, node: int) -> bool:
    """A mask or a constant has to name some input, often itself, but never reads it."""
    is_component = isinstance(nnet.nodes[node], ComponentNode)
    return is_component and not len(_times_read(nnet.component_of(node)))


def _epochs(nnet: Nnet) -> Iterator[list[int]]:
    nodes = range(len(nnet.nodes))
    return strong_components(
        [() if _ignores_input(nnet, n) else nnet.node_inputs(n) for n in nodes]
    )


def recurrences(nnet: Nnet) -> dict[int, list[int]]:
    """For each node that is part of a recurrence, all the nodes of that, in order."""
    return {node: group for group in map(sorted, _epochs(nnet)) if len(group) > 1 for node in group}


def arrows(nnet: Nnet) -> list[Arrow]:
    loops, found = recurrences(nnet), []
    for target, node in enumerate(nnet.nodes):
        if isinstance(node, ComponentInput) or _ignores_input(nnet, target):
            continue
        reads: dict[int, list[_Read]] = defaultdict(list)
        if isinstance(reader := nnet.nodes[reader_of(nnet, target)], DescriptorNode):
            for source, read in (r for p in reader.descriptor.parts for r in _reads(p, _Read())):
                reads[source].append(read)
        else:
            reads = {source: [_Read()] for source in nnet.node_inputs(target)}
        for source, own in reads.items():
            in_loop = target in loops and loops.get(source) is loops[target]
            delayed = all(read.t != _T for read in own)
            leaves = () if in_loop else loops.get(source, ())
            found.append(Arrow(source, target, _label(own), in_loop and delayed, leaves))
    return found


def flow_order(nnet: Nnet, found: Sequence[Arrow]) -> list[int]:
    """The visible nodes, each after those that it reads, except round a recurrence."""
    inputs: list[list[int]] = [[] for _ in nnet.nodes]
    for arrow in found:
        if not arrow.recurrent:
            inputs[arrow.target].append(arrow.source)
    order = (node for group in strong_components(inputs) for node in sorted(group))
    epoch = {node: rank for rank, group in enumerate(_epochs(nnet)) for node in group}
    visible = (node for node in order if not isinstance(nnet.nodes[node], ComponentInput))
    return sorted(visible, key=epoch.__getitem__)
