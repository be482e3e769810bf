"""A layered layout of a directed graph, after Sugiyama. It knows only sizes and links.

Boxes stand in the even rows. A link takes up a slot in every row that it passes, and one of its
slots has the size of its label, so that no line crosses a box and no label hides anything.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from pykaldi_nnet.nnet3.graph import strong_components

_GAP_ACROSS, _GAP_DOWN = 14.0, 9.0
_SWEEPS = 6

Size = tuple[float, float]


class Link(NamedTuple):
    upper: int
    lower: int
    """A later box than `upper`."""
    label: Size


@dataclass(eq=False)
class Slot:
    """Room for a box, a label or a passing line. `x` and `y` are its centre."""

    row: int
    width: float = 0.0
    height: float = 0.0
    x: float = 0.0
    y: float = 0.0
    above: list["Slot"] = field(default_factory=list)
    below: list["Slot"] = field(default_factory=list)


class Layout(NamedTuple):
    boxes: list[Slot]
    routes: list[list[Slot]]
    """For each link, its slots from the upper box to the lower, both included."""
    rows: list[list[Slot]]


def box_rows(count: int, links: Sequence[Link], also: Iterable[tuple[int, int]]) -> list[int]:
    """Each box goes as high as it can, and then down if that shortens more links than it grows.

    `also` lists further boxes that must stand above later ones, without a link.
    """
    lowers: list[list[int]] = [[] for _ in range(count)]
    for upper, lower in (*(link[:2] for link in links), *also):
        lowers[upper].append(lower)
    rows = [0] * count
    for box in range(count):
        for lower in lowers[box]:
            rows[lower] = max(rows[lower], rows[box] + 2)
    pull = Counter(link.upper for link in links) - Counter(link.lower for link in links)
    for box in sorted(pull, reverse=True):
        rows[box] = min(rows[lower] for lower in lowers[box]) - 2
    return rows


def _route(upper: Slot, lower: Slot, label: Size) -> list[Slot]:
    passing = [Slot(row) for row in range(upper.row + 1, lower.row)]
    # Beside a box, if the link passes any, a label needs no extra height.
    labelled = passing[min(len(passing) // 2 | 1, len(passing) - 1)]
    labelled.width, labelled.height = label
    route = [upper, *passing, lower]
    for first, second in pairwise(route):
        first.below.append(second)
        second.above.append(first)
    return route


def _places(rows: list[list[Slot]]) -> dict[Slot, int]:
    return {slot: place for row in rows for place, slot in enumerate(row)}


def _untangle(rows: list[list[Slot]]) -> None:
    """Sort each row by the mean place of its neighbours in the last, going down and up in turn."""
    places = _places(rows)
    for sweep in range(_SWEEPS + 1):
        for row in rows[::-1] if sweep % 2 else rows:
            keys = {
                slot: fmean([places[other] for other in others])
                for slot in row
                if (others := slot.below if sweep % 2 else slot.above)
            }
            moved = iter(sorted(keys, key=keys.__getitem__))
            row[:] = [next(moved) if slot in keys else slot for slot in row]
            places |= _places([row])


def _columns(rows: list[list[Slot]], routes: list[list[Slot]]) -> list[list[Slot]]:
    """Runs of slots to put straight under each other, such that no two runs cross.

    The middles of long links are straightened first, and then the tops of links, shortest first.
    """
    places, by_length = _places(rows), sorted(routes, key=len)
    pairs = [pair for route in by_length[::-1] for pair in pairwise(route[1:-1])]
    pairs += [pair for route in by_length for pair in pairwise(route[:3])]
    joined: list[dict[Slot, Slot]] = [{} for _ in rows]
    for upper, lower in pairs:
        if all(
            (places[upper] - places[a]) * (places[lower] - places[b]) > 0
            for a, b in joined[upper.row].items()
        ):
            joined[upper.row][upper] = lower
    following = {upper: lower for row in joined for upper, lower in row.items()}
    continued = set(following.values())
    columns = [[slot] for row in rows for slot in row if slot not in continued]
    for column in columns:
        while column[-1] in following:
            column.append(following[column[-1]])
    return columns


def _set_x(rows: list[list[Slot]], columns: list[list[Slot]]) -> None:
    """Pack the columns to the left, then let each drift towards the middle and its linked ones."""
    owner = {slot: number for number, column in enumerate(columns) for slot in column}
    lefts: list[list[tuple[int, float]]] = [[] for _ in columns]
    rights: list[list[tuple[int, float]]] = [[] for _ in columns]
    for left, right in (pair for row in rows for pair in pairwise(row)):
        distance = (left.width + right.width) / 2 + _GAP_ACROSS
        lefts[owner[right]].append((owner[left], distance))
        rights[owner[left]].append((owner[right], distance))
    order = [number for (number,) in strong_components([[c for c, _ in own] for own in lefts])]
    xs = [0.0] * len(columns)
    for number in order:
        xs[number] = max((xs[other] + distance for other, distance in lefts[number]), default=0)
    width = max(xs)
    linked = [
        [owner[other] for slot in own for other in slot.above + slot.below if owner[other] != at]
        for at, own in enumerate(columns)
    ]
    for number in (order[::-1] + order) * _SWEEPS:
        if linked[number]:
            wanted = fmean([width / 2, *(xs[other] for other in linked[number])])
            wanted = max([wanted, *(xs[other] + distance for other, distance in lefts[number])])
            xs[number] = min([wanted, *(xs[other] - room for other, room in rights[number])])
    for slot, number in owner.items():
        slot.x = xs[number]


def extent(rows: Sequence[list[Slot]]) -> tuple[float, float]:
    left = min(row[0].x - row[0].width / 2 for row in rows)
    return left, max(row[-1].x + row[-1].width / 2 for row in rows)


def _centre(rows: list[list[Slot]], columns: list[list[Slot]]) -> None:
    """Centre each band of rows that no column leaves, or repeated blocks would make a staircase."""
    inner = {slot.row for column in columns for slot in column[1:]}
    for start, stop in pairwise(row for row in range(len(rows) + 1) if row not in inner):
        middle = fmean(extent(rows[start:stop]))
        for slot in (slot for row in rows[start:stop] for slot in row):
            slot.x -= middle


def _set_y(rows: list[list[Slot]]) -> None:
    """Lines that move sideways get more height to do it in."""
    top = 0.0
    for row in rows:
        height = max(slot.height for slot in row)
        shift = max((abs(slot.x - other.x) for slot in row for other in slot.above), default=0)
        top += _GAP_DOWN + min(shift / 10, 30)
        for slot in row:
            slot.y = top + height / 2
        top += height


def lay_out(sizes: Sequence[Size], levels: Sequence[int], links: Sequence[Link]) -> Layout:
    """`levels` come from `box_rows`. Where links tie, the earlier one goes to the left."""
    boxes = [Slot(row, *size) for row, size in zip(levels, sizes, strict=True)]
    routes = [_route(boxes[upper], boxes[lower], label) for upper, lower, label in links]
    rows: list[list[Slot]] = [[] for _ in range(max(box.row for box in boxes) + 1)]
    for slot in dict.fromkeys([*(slot for route in routes for slot in route), *boxes]):
        rows[slot.row].append(slot)
    _untangle(rows)
    _set_x(rows, columns := _columns(rows, routes))
    _centre(rows, columns)
    _set_y(rows)
    return Layout(boxes, routes, rows)
