"""The axes of a chart."""

import math
from collections.abc import Callable
from typing import NamedTuple
from xml.etree.ElementTree import Element

from pykaldi_nnet.export.pictures.markup import add


class Scale(NamedTuple):
    """Maps the values from `low` to `high` onto the pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        return self.start + (self.end - self.start) * (value - self.low) / (self.high - self.low)

    def ticks(self, least_step: float = 0.0) -> list[float]:
        """Up to nine round values."""
        rough = max((self.high - self.low) / 8, least_step)
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        first, last = math.ceil(self.low / step), math.floor(self.high / step)
        return [step * count for count in range(first, last + 1)]


def add_value_axis(
    svg: Element, x: Scale, y: Scale, shown: Callable[[float], str], least_step: float = 0.0
) -> None:
    for value in y.ticks(least_step):
        add(svg, "line", x1=x.start, x2=x.end, y1=y(value), y2=y(value), class_="grid")
        add(svg, "text", shown(value), x=x.start - 8, y=y(value) + 4, class_="note right")


def add_count_axis(svg: Element, x: Scale, level: float, name: str) -> None:
    add(svg, "line", x1=x.start, x2=x.end, y1=level, y2=level, class_="axis")
    for value in x.ticks(least_step=1):
        add(svg, "line", x1=x(value), x2=x(value), y1=level, y2=level + 4, class_="axis")
        add(svg, "text", f"{value:,.0f}", x=x(value), y=level + 17, class_="note middle")
    add(svg, "text", name, x=(x.start + x.end) / 2, y=level + 34, class_="note middle")
