"""When each matrix of a computation holds memory, and the pictures of it."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from pykaldi_nnet.export.pictures.charts import Scale, add_count_axis, add_value_axis
from pykaldi_nnet.export.pictures.markup import add, add_drawing, number, points
from pykaldi_nnet.export.text import byte_size, counted
from pykaldi_nnet.nnet3.compiler.explain import config_name
from pykaldi_nnet.nnet3.computation import Computation, Op
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.analysis import Accesses

_WIDTH, _LEFT, _RIGHT = 640, 66, 620
_CURVE_TOP, _CURVE_BOTTOM, _BARS_TOP, _BARS_BOTTOM = 36, 176, 210, 570
_BYTES = np.dtype(np.float32).itemsize


class Lifetime(NamedTuple):
    """A matrix holds `size` bytes from command `start` up to, but not including, `stop`."""

    matrix: int
    size: int
    start: int
    stop: int


def lifetimes(computation: Computation) -> list[Lifetime]:
    found: list[Lifetime] = []
    since: dict[int, int] = {}

    def release(matrix: int, position: int) -> None:
        rows, cols, _ = computation.matrices[matrix]
        found.append(Lifetime(matrix, rows * cols * _BYTES, since.pop(matrix), position))

    for position, command in enumerate(computation.commands):
        if command.op in (Op.ALLOC_MATRIX, Op.ACCEPT_INPUT):
            since.setdefault(computation.submatrices[command.destination].matrix, position)
        elif command.op in (Op.DEALLOC_MATRIX, Op.SWAP_MATRIX):
            named = [computation.submatrices[s].matrix for s in command.submatrices]
            holders = [matrix for matrix in named if matrix in since]
            for matrix in holders:
                release(matrix, position)
            since |= {other: position for m in holders for other in named if other != m}
    for matrix in list(since):
        release(matrix, len(computation.commands))
    return found


def bytes_held(spans: Sequence[Lifetime], commands: int) -> NDArray[np.int64]:
    """After each command."""
    changes = np.zeros(commands + 1, np.int64)
    _, sizes, starts, stops = np.array(spans, np.int64).reshape(-1, 4).T
    np.add.at(changes, starts, sizes)
    np.subtract.at(changes, stops, sizes)
    return changes.cumsum()[:-1]


def _add_curve(svg: Element, held: NDArray[np.int64], x: Scale, y: Scale) -> None:
    """Commands that share a pixel show the most that any of them holds."""
    starts = np.arange(0, len(held), max(1, len(held) // (_RIGHT - _LEFT))).tolist()
    levels = np.maximum.reduceat(held, starts).tolist()
    steps = zip(levels, [*starts[1:], len(held)], strict=True)
    outline = "".join(f"V{number(y(level))}H{number(x(stop))}" for level, stop in steps)
    add_value_axis(svg, x, y, byte_size, least_step=y.high / 6)
    add(svg, "path", d=f"M{x.start},{y.start}{outline}V{y.start}", class_="area purple")
    peak = int(held.argmax())
    dot = add(svg, "circle", cx=x(peak + 0.5), cy=y(int(held[peak])), r=3, class_="solid purple")
    add(dot, "title", f"{int(held[peak]):,} bytes at c{peak}")


def _contents(computation: Computation, nnet: Nnet, span: Lifetime) -> str:
    info, (rows, cols, _) = computation.debug_info[span.matrix], computation.matrices[span.matrix]
    names = ", ".join(config_name(nnet, node) for node in np.unique(info.nodes).tolist())
    return (
        f"m{span.matrix}: {'derivative' if info.is_deriv else 'value'} at {names}\n"
        f"{rows} by {cols}, {byte_size(span.size)}, held from c{span.start} to c{span.stop - 1}"
    )


def _add_bars(
    svg: Element, computation: Computation, nnet: Nnet, spans: list[Lifetime], x: Scale, y: Scale
) -> None:
    """Thousands of bars are a few paths; only those thick enough to point at have a tooltip."""
    accesses = Accesses.of(computation, nnet)
    first, last = accesses.first(accesses.is_use).tolist(), accesses.last().tolist()
    spans = sorted(spans, key=lambda span: max(span.start, min(first[span.matrix], span.stop)))
    tones = "blue", "orange"
    paths: dict[str, list[str]] = {f"{kind} {t}": [] for kind in ("held", "solid") for t in tones}
    tips = Element("g", {"class": "tips"})
    for span, total in zip(spans, accumulate(span.size for span in spans), strict=True):
        top, height = y(total - span.size), y(span.size) - y(0)
        bottom = top + height - (0.7 if height > 2.5 else 0)
        used = max(span.start, first[span.matrix]), min(span.stop, last[span.matrix] + 1)
        for kind, (start, stop) in ("held", (span.start, span.stop)), ("solid", used):
            if start < stop:
                left, right = x(start), max(x(stop), x(start) + 1.5)
                corners = points([(left, top), (right, top), (right, bottom), (left, bottom)])
                tone = tones[computation.debug_info[span.matrix].is_deriv]
                paths[f"{kind} {tone}"].append(f"M{corners}z")
        if height >= 0.5:
            tip = add(tips, "rect", x=x.start, y=top, width=x.end - x.start, height=height)
            add(tip, "title", _contents(computation, nnet, span))
    for classes, outlines in paths.items():
        add(svg, "path", d="".join(outlines), class_=classes)
    svg.append(tips)


def add_memory(parent: Element, computations: dict[str, Computation], nnet: Nnet) -> None:
    """One chart for each computation, under its name. All have the same scales of bytes."""
    spans = {name: lifetimes(computation) for name, computation in computations.items()}
    held = {name: bytes_held(spans[name], len(c.commands)) for name, c in computations.items()}
    highest = max(1, *(int(own.max()) for own in held.values()))
    total = max(1, *(sum(span.size for span in own) for own in spans.values()))
    figure = add(parent, "div", class_="memory")
    for name, computation in computations.items():
        svg = add_drawing(figure, _WIDTH, _BARS_BOTTOM + 46, f"Memory: {name}")
        x = Scale(0, len(computation.commands), _LEFT, _RIGHT)
        title = f"{name}: peak {byte_size(int(held[name].max()))}"
        add(svg, "text", title, x=_LEFT, y=18, class_="heading")
        _add_curve(svg, held[name], x, Scale(0, highest, _CURVE_BOTTOM, _CURVE_TOP))
        count = counted(len({span.matrix for span in spans[name]}), "matrix", "matrices")
        add(svg, "text", f"Lifetimes of {count}", x=_LEFT, y=_BARS_TOP - 8, class_="note")
        _add_bars(svg, computation, nnet, spans[name], x, Scale(0, total, _BARS_TOP, _BARS_BOTTOM))
        add_count_axis(svg, x, _BARS_BOTTOM + 4, "command")
