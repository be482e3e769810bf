"""Learning curves, as one SVG file."""

from collections.abc import Callable
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

from pykaldi_nnet.export.pictures.charts import Scale, add_count_axis, add_value_axis
from pykaldi_nnet.export.pictures.markup import add, add_style, points
from pykaldi_nnet.export.pictures.training_logs import SUBSET, TRAINING, VALIDATION, Curves, History
from pykaldi_nnet.export.text import printable

_TONES = {TRAINING: "blue", SUBSET: "green", VALIDATION: "orange"}
_WIDTH, _HEIGHT = 480, 430  # of one chart
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 456, 68, 312
_MOST_DOTS = 60


class _Quantity(NamedTuple):
    name: str
    shown: str
    best: Callable[..., int]


_LOSS = _Quantity("Loss per frame", "{:.4g}", min)
_ACCURACY = _Quantity("Frame accuracy, %", "{:.2f}%", max)


def _value_scale(curves: Curves) -> Scale:
    """The untrained model is left off the scale, since it would flatten all the rest."""
    everything = [(time, value) for curve in curves.values() for time, value in curve.items()]
    trained = len({time for time, _ in everything}) > 3
    values = [value for time, value in everything if time or not trained]
    low, high = min(values), max(values)
    margin = max(0.06 * (high - low), 1e-3 * abs(high)) or 1.0
    return Scale(low - margin, high + margin, _BOTTOM, _TOP)


def _add_legend(svg: Element, quantity: _Quantity, curves: Curves, unit: str) -> None:
    for row, (data, curve) in enumerate(curves.items()):
        level, best = _BOTTOM + 58 + 19 * row, quantity.best(curve, key=curve.get)
        last, record = (quantity.shown.format(curve[time]) for time in (max(curve), best))
        add(svg, "path", d=f"M{_LEFT},{level - 4}h18", class_=f"curve {_TONES[data]}")
        add(svg, "text", data, x=_LEFT + 26, y=level)
        figures = f"last {last}, best {record} at {unit} {best}"
        add(svg, "text", figures, x=_LEFT + 130, y=level, class_="note")


def _add_chart(svg: Element, quantity: _Quantity, curves: Curves, unit: str, end: int) -> None:
    x, y = Scale(0, end, _LEFT, _RIGHT), _value_scale(curves)
    add(svg, "text", quantity.name, x=_LEFT, y=_TOP - 12, class_="heading")
    add_value_axis(svg, x, y, "{:g}".format)
    add_count_axis(svg, x, _BOTTOM, unit)
    height = _BOTTOM - _TOP
    window = f"0 {_TOP} {_WIDTH} {height}"
    clipped = add(svg, "svg", y=_TOP, width=_WIDTH, height=height, viewBox=window)
    for data, curve in curves.items():
        group = add(clipped, "g", class_=_TONES[data])
        line = points((x(time), y(value)) for time, value in curve.items())
        add(group, "polyline", points=line, class_="curve")
        for time, value in curve.items() if len(curve) <= _MOST_DOTS else ():
            dot = add(group, "circle", cx=x(time), cy=y(value), r=3, class_="solid")
            add(dot, "title", f"{data}, {unit} {time}: {quantity.shown.format(value)}")
    _add_legend(svg, quantity, curves, unit)


def learning_curves(history: History, title: str) -> bytes:
    charts = [pair for pair in ((_LOSS, history.loss), (_ACCURACY, history.accuracy)) if pair[1]]
    width, end = _WIDTH * len(charts), max(1, *map(max, history.loss.values()))
    size = {"width": str(width), "height": str(_HEIGHT), "viewBox": f"0 0 {width} {_HEIGHT}"}
    svg = Element("svg", size, xmlns="http://www.w3.org/2000/svg")
    add(svg, "title", printable(title))
    add_style(svg, "theme.css")
    add(svg, "rect", width=width, height=_HEIGHT, class_="paper")
    add(svg, "text", printable(title), x=_LEFT, y=26, class_="note")
    for place, (quantity, curves) in enumerate(charts):
        panel = add(svg, "g", transform=f"translate({place * _WIDTH})")
        _add_chart(panel, quantity, curves, history.unit, end)
    drawing: bytes = tostring(svg, "utf-8")
    return drawing + b"\n"
