import os
import re
from dataclasses import replace
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from benchmarks.networks import SIZES, nnet3_configs
from pykaldi_nnet.export.pictures import network as network_picture
from pykaldi_nnet.export.pictures import steps as steps_picture
from pykaldi_nnet.export.pictures.layered import Link, box_rows, lay_out
from pykaldi_nnet.export.pictures.memory import bytes_held, lifetimes
from pykaldi_nnet.export.pictures.page import computation_page
from pykaldi_nnet.export.pictures.wiring import arrows, own_frames
from pykaldi_nnet.export.text import byte_size
from pykaldi_nnet.nnet3.compiler.costs import peak_bytes
from pykaldi_nnet.nnet3.compiler.debugging import RequestOptions, compiled
from pykaldi_nnet.nnet3.network import ComponentInput, Nnet
from pykaldi_nnet.nnet3.passes.options import OptimizeOptions
from pykaldi_nnet.nnet3.printing import format_commands
from tests.support.compiling import (
    IVECTOR,
    POOLING,
    RECURRENCE,
    affine,
    each_zoo_config,
    layer,
    network,
)
from tests.support.random_networks import random_case

TOOL = "nnet3-compile-debug"
MINUS, TIMES = "\N{MINUS SIGN}", "\N{MULTIPLICATION SIGN}"
SMALL = replace(SIZES["cpu"], pdfs=8, lstm=(8, 4), tdnn=8, tdnnf=(16, 8, 4))


class Page(HTMLParser):
    """Each element as its tag, its attributes and the text that it begins with."""

    def __init__(self, data):
        super().__init__()
        self.elements, self.inside = [], False
        self.feed(data.decode())

    def handle_starttag(self, tag, attributes):
        self.elements.append([tag, dict(attributes), ""])
        self.inside = True

    def handle_endtag(self, tag):
        self.inside = False

    def handle_data(self, data):
        if self.inside:
            self.elements[-1][2] += data

    def texts(self, tag, css_class=""):
        found = (each for each in self.elements if css_class in each[1].get("class", ""))
        return [text for own, _, text in found if own == tag]

    def values(self, name):
        return [attributes[name] for _, attributes, _ in self.elements if name in attributes]


def checked_page(nnet, wanted, **options):
    """The page has every node, arrow and command, and its figures are the compiler's."""
    result = compiled(nnet, wanted, OptimizeOptions(**options))
    page = Page(computation_page(nnet, result, "title"))
    assert "\n".join(page.texts("pre")).split("\n") == format_commands(result.computation, nnet)
    names = {node.name for node in nnet.nodes if not isinstance(node, ComponentInput)}
    assert set(page.texts("text", "name")) == names
    assert len(page.texts("g", "arrow")) == len(arrows(nnet))
    assert {link.removeprefix("#") for link in page.values("href")} <= set(page.values("id"))
    assert page.texts("dd")[0] == byte_size(peak_bytes(result.computation))
    for computation in result.computation, result.unoptimised(nnet):
        held = bytes_held(lifetimes(computation), len(computation.commands))
        assert held.max() == peak_bytes(computation)
    return page


def benchmark_network(name):
    return Nnet.from_config("\n".join(nnet3_configs(SMALL)[name]))


@pytest.mark.parametrize("seed", range(25))
def test_random_networks(seed):
    case = random_case(seed)
    checked_page(case.nnet, case.request, optimize=seed % 5 > 0)


@each_zoo_config
def test_the_zoo(live_kaldi, config):
    nnet = Nnet.from_config(config.read_text())
    checked_page(nnet, RequestOptions(model_derivative=True))


def test_a_deep_network_is_cut_into_columns():
    page = checked_page(benchmark_network("tdnnf"), RequestOptions(model_derivative=True))
    assert page.texts("text").count("continued") >= 3
    assert page.texts("text", "label").count(f"{TIMES}0.66") == 16
    assert len(page.texts("g", "arrow purple")) == 16
    assert f"Tdnn t{MINUS}3, t · 4" in page.texts("text")
    assert page.texts("h3") == ["Forward", "Backward"] and page.texts("b").count("tdnnf7") == 2


def test_a_recurrence_is_one_folded_group_of_steps():
    wanted = RequestOptions(frames=12, frame_subsampling_factor=3)
    page = checked_page(benchmark_network("tdnnlstm"), wanted)
    assert page.texts("b").count("lstm1 (recurrence)") == 1 and not page.values("open")
    assert len(page.texts("g", "arrow orange")) == 6 and page.texts("h3") == ["Forward"]


def test_a_step_gives_its_own_frames_even_after_merging():
    nnet = network(affine("a", "input"), layer("b", "Tanh", "dim=2", "Offset(a, 5)"), output="b")
    notes = checked_page(nnet, RequestOptions(frames=3)).texts("small")
    assert notes[-2:] == ["3 rows, frames 5 to 7", "3 rows, frames 0 to 2"]


def test_a_loop_is_compared_with_an_unoptimised_loop():
    nnet, wanted = network(*RECURRENCE, output="state"), RequestOptions(frames=3, looped=True)
    page, plain = checked_page(nnet, wanted), checked_page(nnet, wanted, optimize=False)
    assert page.texts("h3") == ["Before the loop", "The loop"]
    assert page.texts("small")[1] == f"{plain.texts('dd')[1]} before optimisation"


def test_limited_derivatives_and_compression():
    wanted = RequestOptions(model_derivative=True, input_derivative=True)
    nnet = network(*RECURRENCE, output="state")
    page = checked_page(nnet, wanted, min_deriv_time=3, memory_compression_level=2)
    assert "limit-derivatives" in page.texts("td")


@pytest.mark.parametrize(
    ("descriptor", "label"),
    [
        ("input", ""),
        ("Append(Offset(input, -1), input, Offset(input, 2))", f"t{MINUS}1, t, t+2"),
        ("Append(input, Offset(input, 3), Offset(input, 6), Offset(input, 9))", "t … t+9 by 3"),
        ("Append(input, Offset(input, 1), Offset(input, 2), Offset(input, 9))", "t, t+1, t+2, t+9"),
        ("Scale(0.5, Offset(input, 1, 2))", f"t+1 x+2 {TIMES}0.5"),
        ("Round(Offset(input, 1), 10)", "round(t, 10)+1"),
        ("Offset(Round(input, 10), 1)", "round(t+1, 10)"),
        ("ReplaceIndex(input, t, 0)", "t=0"),
        ("Switch(input, Offset(input, 1))", "t, t+1"),
    ],
)
def test_labels(descriptor, label):
    assert [arrow.label for arrow in arrows(network(output=descriptor))] == [label]


def test_pooling_gives_its_own_frames():
    assert own_frames(network(*POOLING, output="pool").components[1]) == "t … t+100"


def test_only_a_node_that_really_reads_itself_has_a_loop():
    own = layer("own", "Tanh", "dim=2", "Sum(input, IfDefined(Offset(own, -2)))")
    mask = layer("mask", "DropoutMask", "output-dim=2", "mask")
    page = checked_page(network(IVECTOR, own, mask, output="Sum(own, mask)"), RequestOptions())
    assert len(page.texts("g", "arrow orange")) == 1 and len(page.texts("g", "idle")) == 1
    assert page.texts("text", "label") == [f"t{MINUS}2"]


@pytest.mark.parametrize("seed", range(30))
def test_nothing_overlaps_in_a_layout(seed):
    random = np.random.RandomState(seed)
    count = random.randint(2, 30)
    pairs = [sorted(random.choice(count, 2, replace=False).tolist()) for _ in range(2 * count)]
    links = [Link(*pair, (random.randint(3) * 30, 16)) for pair in pairs[3:]]
    sizes = [(random.randint(50, 200), 36) for _ in range(count)]
    layout = lay_out(sizes, box_rows(count, links, []), links)
    for link, route in zip(links, layout.routes, strict=True):
        assert (route[0], route[-1]) == (layout.boxes[link.upper], layout.boxes[link.lower])
        for upper, lower in pairwise(route):
            assert lower.row == upper.row + 1
            assert lower.y - upper.y > (upper.height + lower.height) / 2
    for left, right in (pair for row in layout.rows for pair in pairwise(row)):
        assert right.x - left.x > (left.width + right.width) / 2


def test_what_is_too_large_is_left_out_and_the_page_says_so(monkeypatch):
    monkeypatch.setattr(steps_picture, "_MOST_COMMANDS", 10)
    monkeypatch.setattr(network_picture, "_MOST_SLOTS", 3)
    nnet = network(*RECURRENCE, output="state")
    page = Page(computation_page(nnet, compiled(nnet, RequestOptions(), OptimizeOptions()), ""))
    notes = " ".join(page.texts("p"))
    assert "too many long connections" in notes and "Steps after c9 " in notes
    assert 10 <= len("\n".join(page.texts("pre")).split("\n")) < 20


def test_names_stay_text():
    hostile = "</title></svg></pre><script>x</script>\"'&amp;<!--"
    nnet = network(*RECURRENCE, output="state")
    result = compiled(nnet, RequestOptions(), OptimizeOptions())
    harmless = Page(computation_page(nnet, result, "title"))
    nnet.component_names[0] = hostile
    nnet.nodes[2] = replace(nnet.nodes[2], name=hostile)
    page = Page(computation_page(nnet, result, hostile))
    assert {tag for tag, *_ in page.elements} == {tag for tag, *_ in harmless.elements}
    assert hostile in page.texts("h1") and hostile in page.texts("th")
    assert any(hostile.startswith(name[:-1]) for name in page.texts("text", "name"))


def test_the_tool_writes_a_page_that_needs_nothing_else(ours):
    network(*RECURRENCE, output="state").write(os.fsdecode(b"<img src=x>\xff.raw"))
    report = ours(f"{TOOL} --html=page.html ./*.raw").out
    data = Path("page.html").read_bytes()
    assert Page(data).texts("h1") == ["./<img src=x>\ufffd.raw"]
    assert not re.findall(rb"<(?:script|link|img)|url\(|@import|https?:", data)
    piped = ours(f"{TOOL} --html=- ./*.raw")
    assert piped.out == data.decode() and report in piped.err
    ours.refuses(f"{TOOL} --html=absent/page.html ./*.raw", "absent/page.html", "cannot write")


def test_byte_sizes():
    sizes = map(byte_size, [0, 999, 1000, 999_600, 12_345_678])
    assert list(sizes) == ["0 B", "999 B", "1 kB", "1 MB", "12.3 MB"]
