"""The picture of a network. A deep one is cut into columns that stand side by side."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import NamedTuple
from xml.etree.ElementTree import Element

from pykaldi_nnet.export.pictures.layered import Layout, Link, Size, Slot, box_rows, extent, lay_out
from pykaldi_nnet.export.pictures.markup import add, add_drawing, number, points
from pykaldi_nnet.export.pictures.wiring import Arrow, arrows, flow_order, own_frames
from pykaldi_nnet.export.summary import NodeSummary, summarize_nodes
from pykaldi_nnet.export.text import counted, printable
from pykaldi_nnet.nnet3.network import Nnet

# Text is monospaced, so its width is known without a browser. page.css has the font sizes.
_NAME_LETTER, _SMALL_LETTER = 7.3, 6.4
_BOX_HEIGHT, _LABEL_HEIGHT, _LEAST_WIDTH = 36.0, 16.0, 130.0
_LOOP, _HEAD, _MARGIN = 22.0, 6.0, 10.0
_MOST_LETTERS = 44
_PAGE_WIDTH, _SHORTEST_COLUMN, _MOST_COLUMNS = 1340, 400, 6
_MOST_SLOTS = 100_000


def _short(text: str) -> str:
    return text if len(text) <= _MOST_LETTERS else text[: _MOST_LETTERS - 1] + "…"


def _label_size(text: str) -> Size:
    return (len(_short(text)) * _SMALL_LETTER + 8, _LABEL_HEIGHT) if text else (0, 0)


class _Box(NamedTuple):
    name: str
    caption: str
    tooltip: str
    classes: str
    anchor: str | None
    loop: str | None
    """The label of an arrow from the node to itself."""

    @property
    def width(self) -> float:
        name, caption = len(_short(self.name)), len(_short(self.caption))
        return max(_LEAST_WIDTH, name * _NAME_LETTER + 16, caption * _SMALL_LETTER + 16)

    @property
    def size(self) -> Size:
        beside = 0 if self.loop is None else _LOOP + _label_size(self.loop)[0]
        return self.width + 2 * beside, _BOX_HEIGHT


def _description(nnet: Nnet, index: int, node: NodeSummary) -> tuple[str, str, str]:
    """A node's caption, tooltip and colour."""
    kind: str = node["kind"]
    lines, tone = [node["name"]], "green"
    if (first := node["dim_offset"]) is not None:
        kind, tone = f"columns {first}:{first + node['dim'] - 1}", "grey"
    elif (name := node["component"]) is not None:
        component = nnet.component_of(index)
        size = sum(array.size for array in component.parameters())
        kind = component.type.removesuffix("Component").replace("NaturalGradient", "NG ")
        kind = f"{kind} {own_frames(component)}".strip()
        lines.append(f"{component.type} {printable(name)}, {counted(size, 'parameter')}")
        tone = "blue" if size else "grey"
    lines += [f"reads {node['descriptor']}"] if node["descriptor"] else []
    return f"{kind} · {node['dim']}", "\n".join(lines), tone


def _add_label(svg: Element, text: str, x: float, y: float) -> None:
    width, height = _label_size(text)
    add(svg, "rect", x=x - width / 2, y=y - height / 2, width=width, height=height, class_="paper")
    add(svg, "text", _short(text), x=x, y=y + 3.5, class_="label")


def _add_head(svg: Element, x: float, y: float, direction: int) -> None:
    corners = [(x, y), (x - 3.5, y - _HEAD * direction), (x + 3.5, y - _HEAD * direction)]
    add(svg, "polygon", points=points(corners), class_="solid")


def _add_box(svg: Element, box: _Box, slot: Slot, repeated: bool) -> None:
    parent = add(svg, "a", href=f"#{box.anchor}") if box.anchor else svg
    group = add(parent, "g", class_=f"node {box.classes}" + " repeated" * repeated)
    add(group, "title", box.tooltip)
    left, top = slot.x - box.width / 2, slot.y - _BOX_HEIGHT / 2
    add(group, "rect", x=left, y=top, width=box.width, height=_BOX_HEIGHT, rx=6)
    add(group, "text", _short(box.name), x=slot.x, y=slot.y - 2, class_="name")
    add(group, "text", "continued" if repeated else _short(box.caption), x=slot.x, y=slot.y + 12)
    if box.loop is not None and not repeated:
        right, loop = left + box.width, add(svg, "g", class_="arrow orange")
        add(loop, "path", d=f"M{points([(right, slot.y + 9)])} c{_LOOP},0 {_LOOP},-18 6,-18")
        head = [(right, slot.y - 9), (right + 6, slot.y - 12.5), (right + 6, slot.y - 5.5)]
        add(loop, "polygon", points=points(head), class_="solid")
        _add_label(loop, box.loop, right + _LOOP + _label_size(box.loop)[0] / 2, slot.y)


def _port(box: Slot, towards: Slot) -> float:
    """Lines meet a box apart and in order, with a straight one in the middle."""
    xs = sorted(slot.x for slot in (box.below if towards.row > box.row else box.above))
    middle = (bisect_left(xs, box.x - 1) + bisect_right(xs, box.x + 1) - 1) / 2
    spacing = 0.4 * _LEAST_WIDTH / max(1.25, middle, len(xs) - 1 - middle)
    return box.x + min(spacing * (xs.index(towards.x) - middle), towards.x - box.x, key=abs)


def _add_arrow(
    svg: Element, arrow: Arrow, route: list[Slot], heights: list[float], upward: bool
) -> None:
    upper, *passing, lower = route
    start = _port(upper, passing[0]), upper.y + _BOX_HEIGHT / 2
    end = _port(lower, passing[-1]), lower.y - _BOX_HEIGHT / 2
    stops = [(s.x, s.y + side * heights[s.row] / 2) for s in passing for side in (-1, 1)]
    if upward:  # a straight piece for the head
        stops.insert(0, (start[0], start[1] + _HEAD))
    else:
        stops.append((end[0], end[1] - _HEAD))
    path = f"M{points([start])}"
    for (x0, y0), (x1, y1) in pairwise([start, *stops, end]):
        bend = [(x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1)]
        path += f"V{number(y1)}" if x0 == x1 else f"C{points(bend)}"
    skips = len(passing) > 1 and not arrow.leaves
    tone = "orange" if arrow.recurrent or upward else "purple" if skips else "grey"
    group = add(svg, "g", class_=f"arrow {tone}")
    add(group, "path", d=path)
    _add_head(group, *(start if upward else end), direction=-1 if upward else 1)
    for slot in passing:
        if slot.width:
            _add_label(group, arrow.label, slot.x, slot.y)


def _cuts(rows: list[list[Slot]]) -> list[int]:
    """The rows where columns begin and end, for as many columns as the page has room for.

    Only a row that holds one box and no passing line can be cut.
    """
    height, last = rows[-1][0].y, len(rows) - 1
    possible = [row for row in range(0, last, 2) if len(rows[row]) == 1] or [0]
    for count in range(min(_MOST_COLUMNS, int(height / _SHORTEST_COLUMN)), 1, -1):
        chosen = {
            min(possible, key=lambda row: abs(rows[row][0].y - height * part / count))
            for part in range(1, count)
        }
        cuts = [*sorted({0, *chosen}), last]
        extents = (extent(rows[first : end + 1]) for first, end in pairwise(cuts))
        if sum(right - left + 2 * _MARGIN for left, right in extents) <= _PAGE_WIDTH:
            return cuts
    return [0, last]


def _add_column(parent: Element, rows: list[list[Slot]]) -> Element:
    """A group in which the layout's coordinates hold. It shrinks by up to a third, to fit."""
    (left, right), edge = extent(rows), _BOX_HEIGHT / 2 + 2
    width, top = right - left + 2 * _MARGIN, rows[0][0].y - edge
    svg = add_drawing(parent, width, rows[-1][0].y + edge - top, "The graph of the network")
    svg.set("style", f"min-width: {width * 2 / 3:.0f}px")
    return add(svg, "g", transform=f"translate({points([(_MARGIN - left, -top)])})")


def _lay_out(boxes: dict[int, _Box], found: list[Arrow]) -> Layout | None:
    """What reads a recurrence stands below all of it. None if the picture would be too large."""
    place = {node: at for at, node in enumerate(boxes)}
    links = []
    for arrow in found:
        upper, lower = sorted((place[arrow.source], place[arrow.target]))
        links.append(Link(upper, lower, _label_size(arrow.label)))
    also = ((place[node], place[a.target]) for a in found for node in a.leaves if node in place)
    rows = box_rows(len(boxes), links, also)
    if sum(rows[link.lower] - rows[link.upper] for link in links) > _MOST_SLOTS:
        return None
    return lay_out([box.size for box in boxes.values()], rows, links)


def add_network(
    parent: Element, nnet: Nnet, needed: Collection[int], anchors: Mapping[int, str]
) -> None:
    """Nodes that are not `needed` are faint. Those that have `anchors` link to them."""
    found, nodes = arrows(nnet), summarize_nodes(nnet)
    loops = {arrow.target: arrow.label for arrow in found if arrow.source == arrow.target}
    boxes = {}
    for index in flow_order(nnet, found):
        caption, tooltip, tone = _description(nnet, index, nodes[index])
        classes, name = tone if index in needed else f"{tone} idle", nodes[index]["name"]
        boxes[index] = _Box(name, caption, tooltip, classes, anchors.get(index), loops.get(index))

    # Recurrences come first and long links last, which puts them on the left and on the right.
    found = [arrow for arrow in found if arrow.source != arrow.target]
    found.sort(key=lambda arrow: (not arrow.recurrent, abs(arrow.target - arrow.source)))
    if (layout := _lay_out(boxes, found)) is None:
        add(parent, "p", "There are too many long connections to draw; nnet3-info lists them.")
        return
    slots = dict(zip(boxes, layout.boxes, strict=True))
    heights = [max(slot.height for slot in row) for row in layout.rows]
    figure = add(parent, "div", class_="network")
    for first, last in pairwise(_cuts(layout.rows)):
        svg = _add_column(figure, layout.rows[first : last + 1])
        for arrow, route in zip(found, layout.routes, strict=True):
            if first <= route[0].row < last:
                _add_arrow(svg, arrow, route, heights, upward=route[0] is slots[arrow.target])
        for index, slot in slots.items():
            if first <= slot.row <= last:
                _add_box(svg, boxes[index], slot, repeated=0 < first == slot.row)
