"""The lists in the manual are true."""

import re
from fnmatch import fnmatch

import pytest

from pykaldi_nnet.cli import tool_names
from pykaldi_nnet.nnet1.network import REGISTRY
from pykaldi_nnet.nnet3.component import Component
from pykaldi_nnet.nnet3.components import load_all
from tests.support.shell import ROOT

DOCS = ROOT / "docs"


def listed(heading):
    table = (DOCS / "compatibility.md").read_text().split(f"| {heading} |")[1].split("\n\n")[0]
    return re.findall(r"`(\S+)`", table)


def test_the_supported_tools_are_ours():
    assert sorted(listed("Supported")) == tool_names()


def test_each_of_kaldis_network_tools_is_listed_once(kaldi):
    programs = kaldi('ls "$(dirname "$(command -v nnet-info)")"').out.split()
    names = [name for name in programs if name.startswith(("nnet", "rbm-", "cuda-"))]
    patterns = listed("Supported") + listed("Not supported")
    assert len(names) > 100
    assert [name for name in names if sum(fnmatch(name, p) for p in patterns) != 1] == []
    unknown = [p for p in patterns if not any(fnmatch(name, p) for name in programs)]
    assert unknown == ["nnet3-compile-debug", "nnet3-to-onnx", "nnet-to-onnx"]


def test_every_component_is_listed():
    load_all()
    nnet1, nnet3 = ((DOCS / f"nnet{n}-components.md").read_text() for n in (1, 3))
    assert [marker for marker in REGISTRY if f"`{marker}`" not in nnet1] == []
    words = set(re.findall(r"\w+", nnet3))
    assert [t for t in Component.types if not {t, t.removesuffix("Component")} & words] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^):#]+)[#)]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    if page.parent == DOCS:
        assert f"(docs/{page.name})" in (ROOT / "README.md").read_text()
