"""The page of nnet3-compile-debug: one HTML file, with no script and nothing to fetch."""

from collections.abc import Callable, Iterable, Iterator
from xml.etree.ElementTree import Element, tostring

import numpy as np

from pykaldi_nnet.export.pictures.markup import add, add_style
from pykaldi_nnet.export.pictures.memory import add_memory
from pykaldi_nnet.export.pictures.network import add_network
from pykaldi_nnet.export.pictures.steps import add_steps, anchors, steps
from pykaldi_nnet.export.text import byte_size, counted, frame_range, printable
from pykaldi_nnet.nnet3.compiler.costs import operation_count, peak_bytes
from pykaldi_nnet.nnet3.compiler.debugging import Compiled
from pykaldi_nnet.nnet3.computation import Computation
from pykaldi_nnet.nnet3.graph import upstream
from pykaldi_nnet.nnet3.indexes import N, T
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.request import ComputationRequest

_NETWORK_KEY = {
    "swatch green": "input or output",
    "swatch blue": "has parameters",
    "swatch grey": "has none",
    "swatch grey idle": "not needed by the request",
    "stroke purple": "skips nodes",
    "stroke orange": "recurrence",
}
_MEMORY_KEY = {
    "bar blue": "value",
    "bar orange": "derivative",
    "bar blue idle": "held, before its first use or after its last",
}


def _request_words(request: ComputationRequest, looped: bool) -> Iterator[str]:
    for io in (*request.inputs, *request.outputs):
        if len(io.indexes):
            frames = frame_range(io.indexes[:, T].min(), io.indexes[:, T].max())
            yield f"{io.name}: {frames}" + ", with derivative" * io.has_deriv
    yield counted(len(np.unique(request.outputs[0].indexes[:, N])), "sequence")
    yield from ["model derivative"] * request.need_model_derivative
    yield from ["the first chunk of a loop"] * looped


def _add_figures(parent: Element, before: Computation, after: Computation, nnet: Nnet) -> None:
    measures: dict[str, Callable[[Computation], str]] = {
        "Peak memory": lambda c: byte_size(peak_bytes(c)),
        "Commands": lambda c: f"{len(c.commands):,}",
        "Matrices": lambda c: f"{len(c.matrices) - 1:,}",
        "Operations": lambda c: f"{operation_count(c, nnet):,}",
    }
    figures = add(parent, "dl")
    for name, measure in measures.items():
        tile = add(figures, "div")
        add(tile, "dt", name)
        value = add(tile, "dd", measure(after))
        if before is not after:
            add(value, "small", f"{measure(before)} before optimisation")


def _add_section(body: Element, title: str, text: str, key: dict[str, str]) -> Element:
    section = add(body, "section", id=title.lower())
    add(section, "h2", title)
    add(section, "p", text)
    if key:
        entries = add(section, "ul", class_="key")
        for classes, meaning in key.items():
            add(add(entries, "li"), "i", class_=classes).tail = meaning
    return section


def _add_passes(parent: Element, stages: Iterable[tuple[str, Computation]]) -> None:
    rows = [(name, len(c.commands), peak_bytes(c)) for name, c in stages]
    highest = max(1, *(peak for *_, peak in rows))
    table = add(parent, "table", class_="passes")
    header = add(table, "tr")
    for heading in "After", "Commands", "Peak memory", "":
        add(header, "th", heading)
    for name, commands, peak in rows:
        row = add(table, "tr")
        for cell in name, f"{commands:,}", byte_size(peak):
            add(row, "td", cell)
        add(add(row, "td"), "i", class_="bar purple", style=f"width: {peak / highest:.1%}")


def _add_head(html: Element, title: str) -> None:
    head = add(html, "head")
    add(head, "meta", charset="utf-8")
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "title", title)
    add_style(head, "theme.css", "page.css")


def computation_page(nnet: Nnet, result: Compiled, title: str) -> bytes:
    after, request = result.computation, result.requests[0]
    before = result.unoptimised(nnet)
    before = after if before.commands == after.commands else before
    parts = steps(after, result.plain, nnet)

    html = Element("html", lang="en")
    _add_head(html, printable(title))
    body = add(html, "body")
    header = add(body, "header")
    add(header, "h1", printable(title))
    contents = add(header, "nav")
    size = counted(nnet.num_parameters, "parameter")
    add(body, "p", " · ".join([size, *_request_words(request, result.chunks is not None)]))
    _add_figures(body, before, after, nnet)

    text = "An arrow says which frames it brings to frame t. Point at a node for its descriptor, "
    section = _add_section(body, "Network", text + "or click it for its commands.", _NETWORK_KEY)
    needed = upstream(nnet, [nnet.node_index(io.name) for io in request.outputs])
    add_network(section, nnet, needed, anchors(parts))

    text = "Above, the total after each command. Below, a bar for each matrix, as thick as it is "
    section = _add_section(body, "Memory", text + "large; point at one for its node.", _MEMORY_KEY)
    compared = {"Before optimisation": before, "After optimisation": after}
    add_memory(section, {"Not optimised": after} if before is after else compared, nnet)

    if result.changes:
        text = "What the optimiser's passes leave, in order."
        text += " Until the loop is closed, they work on several chunks." * bool(result.chunks)
        stages = [("the compiler", result.plain), *((name, c) for name, _, c in result.changes)]
        _add_passes(_add_section(body, "Passes", text, {}), stages)

    text = "A step is one call of a component, with the commands that prepare it and clear up."
    add_steps(_add_section(body, "Commands", text, {}), parts, after, nnet)

    for heading in body.findall("section/h2"):
        add(contents, "a", heading.text, href=f"#{heading.text}".lower())
    page: bytes = tostring(html, "utf-8", "html")
    return b"<!DOCTYPE html>\n" + page + b"\n"
