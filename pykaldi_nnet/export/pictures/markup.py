"""Building HTML and SVG as element trees, so that names are always text and never markup."""

from collections.abc import Iterable
from importlib.resources import files
from xml.etree.ElementTree import Element, SubElement


def add(parent: Element, tag: str, text: object = "", /, **attributes: str | float) -> Element:
    """Append an element. `class_` and `text_anchor` stand for `class` and `text-anchor`."""
    element = SubElement(parent, tag)
    element.text = str(text)
    for name, value in attributes.items():
        shown = value if isinstance(value, str) else number(value)
        element.set(name.rstrip("_").replace("_", "-"), shown)
    return element


def number(value: float) -> str:
    """A length in pixels."""
    return f"{round(value, 2):.8g}"


def points(pairs: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{number(x)},{number(y)}" for x, y in pairs)


def add_drawing(parent: Element, width: float, height: float, label: str) -> Element:
    box = f"0 0 {number(width)} {number(height)}"
    return add(parent, "svg", viewBox=box, width=width, height=height, aria_label=label)


def add_style(parent: Element, *sheets: str) -> None:
    add(parent, "style", "".join((files(__package__) / name).read_text("utf-8") for name in sheets))
