import json
import re
import shlex
import sys
import typing
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.cli.terminal import Noted, print_table
from pykaldi_nnet.export import summary as schema
from pykaldi_nnet.export.summary import summarize
from pykaldi_nnet.nnet1.network import Nnet as Nnet1
from pykaldi_nnet.nnet3.info import nnet_info
from pykaldi_nnet.nnet3.network import Nnet
from tests.support import nnet1
from tests.support.compiling import IVECTOR, RECURRENCE, affine, network
from tests.support.components import SIMPLE_CASES, make_component
from tests.support.shell import ROOT

SPLICED = "Append(Offset(part, -2), Offset(part, 1), ReplaceIndex(ivector, t, 0))"
TRANSITIONS = """<TransitionModel> <Topology> <TopologyEntry> <ForPhones> 1 </ForPhones>
<State> 0 <PdfClass> 0 <Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State>
</TopologyEntry> </Topology> <Triples> 1 1 0 1 </Triples> <LogProbs> [ 0 -0.7 -0.7 ] </LogProbs>
</TransitionModel>"""


@pytest.fixture
def nnet():
    part = "dim-range-node name=part input-node=state dim-offset=0 dim=2\n"
    spare = "component name=spare type=AffineComponent input-dim=1 output-dim=7\n"
    nnet = network(IVECTOR, *RECURRENCE, part, affine("top", SPLICED, 3), spare, output="top")
    nnet.write("net.raw", binary=False)
    return nnet


@pytest.fixture
def nested(ours):
    nnet1.write_proto("branch", *nnet1.head(3, 2))
    branches = "<NestedNnetProto> branch branch </NestedNnetProto>"
    splice = nnet1.line("Splice", 2, 6, "<BuildVector> -1:1 </BuildVector>")
    nnet1.write_proto("proto", splice, nnet1.line("ParallelComponent", 6, 4, branches))
    ours("nnet-initialize proto net.nnet")
    return Nnet1.read("net.nnet")


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def conforms(value, kind):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if typing.is_typeddict(kind):
        hints = typing.get_type_hints(kind)
        return value.keys() == hints.keys() and all(conforms(value[k], hints[k]) for k in hints)
    if origin in (list, dict):
        items = value.values() if origin is dict else value
        return type(value) is origin and all(conforms(item, arguments[-1]) for item in items)
    if origin is typing.Literal:
        return value in arguments
    if arguments:  # always `X | None`
        return value is None or conforms(value, arguments[0])
    return type(value) is kind


def on_terminal(ours, command):
    spawn = shlex.join([sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"])
    shown = ours(f"{spawn} {command} --print-args=false net.*", TERM="xterm", COLUMNS="80").out
    lines = re.sub(r"\x1b\[[\d;]*m", "", shown).splitlines()
    assert max(len(line) for line in lines if not line.startswith("LOG")) <= 80
    return [" ".join(line.split()) for line in lines]


def test_nnet3_json(ours, nnet):
    found = strict_json(ours("nnet3-info --json net.raw").out)
    assert found == summarize(Nnet.read("net.raw")) and conforms(found, schema.Nnet3Summary)
    assert found["inputs"] == {"input": 2, "ivector": 2} and found["outputs"] == {"output": 2}
    assert (found["left_context"], found["right_context"], found["num_parameters"]) == (2, 1, 38)
    nodes = {node["name"]: node for node in found["nodes"]}
    assert list(nodes) == ["input", "ivector", "sum", "state", "part", "top", "output"]
    assert (nodes["top"]["reads"], nodes["top"]["descriptor"]) == (["ivector", "part"], SPLICED)
    assert (nodes["part"]["dim_offset"], nodes["output"]["objective"]) == (0, "linear")
    _, state, top, _ = found["components"]
    assert state["statistics"] is state["learning_rate"] is None
    assert top["shapes"] == [[2, 6], [2]] and top["learning_rate"] == 0.001
    values = np.concatenate([array.ravel() for array in nnet.components[2].parameters()])
    wanted = [values.min(), values.max(), values.mean(), np.sqrt(np.mean(values**2))]
    assert list(top["statistics"].values()) == pytest.approx(wanted, abs=1e-5)


def test_nnet1_json_describes_nested_networks(ours, nested):
    found = strict_json(ours("nnet-info --json net.nnet").out)
    assert found == summarize(nested) and conforms(found, schema.Nnet1Summary)
    assert (found["input_dim"], found["output_dim"], found["num_parameters"]) == (2, 4, 16)
    branches = found["components"][1]["networks"]
    assert [c["type"] for b in branches for c in b["components"]] == 2 * [
        "AffineTransform",
        "Softmax",
    ]


def test_an_acoustic_model_adds_its_priors(ours, nnet):
    Path("hmm").write_text(TRANSITIONS)
    Path("counts").write_text("[ 1 3 ]")
    ours("nnet3-am-init hmm net.raw - | nnet3-am-adjust-priors - counts net.mdl; rm net.raw")
    found = strict_json(ours("nnet3-am-info --json net.mdl").out)
    assert conforms(found, schema.Nnet3Summary)
    acoustic = found["acoustic_model"]
    assert (acoustic["num_pdfs"], acoustic["num_priors"], acoustic["priors"]["max"]) == (2, 2, 0.75)
    assert on_terminal(ours, "nnet3-am-info")[1].endswith("Pdfs: 2 Priors: 0.25 to 0.75")


@pytest.mark.parametrize(
    ("token", "bad"),
    [("<BiasParams>  [", "nan"), ("<BiasParams>  [", "-inf"), ("<LearningRate>", "inf")],
)
def test_values_that_json_lacks_are_flagged(nnet, token, bad):
    text = Path("net.raw").read_text()
    Path("net.raw").write_text(re.sub(rf"{re.escape(token)} \S+", f"{token} {bad}", text, count=1))
    found = summarize(Nnet.read("net.raw"))
    assert [c["finite"] for c in found["components"]] == [False, True, True, True]
    assert found["components"][0]["statistics" if "Bias" in token else "learning_rate"] is None
    json.dumps(found, allow_nan=False)


def test_every_component_and_empty_networks_can_be_summarised(device):
    nnet = Nnet.of_components({f"c{n}": make_component(c) for n, c in enumerate(SIMPLE_CASES)})
    found = summarize(nnet.to(device))
    assert conforms(found, schema.Nnet3Summary) and found["left_context"] is None
    assert sum(c["num_parameters"] for c in found["components"]) == nnet.num_parameters
    assert summarize(Nnet())["nodes"] == [] and summarize(Nnet1())["input_dim"] is None


def test_the_manual_has_every_key():
    manual = (ROOT / "docs" / "pictures.md").read_text()
    kinds = [kind for kind in vars(schema).values() if typing.is_typeddict(kind)]
    assert [key for kind in kinds for key in kind.__annotations__ if f"`{key}`" not in manual] == []


def test_the_nnet3_table(ours, nnet):
    text = Path("net.raw").read_text()
    Path("net.raw").write_text(re.sub(r"(<BiasParams>  \[) \S+", r"\1 nan", text, count=1))
    lines = on_terminal(ours, "nnet3-info")
    assert lines[:2] == ["4 components, 38 parameters", "Context: 2 left, 1 right Modulus: 1"]
    wanted = {"sum Affine 2 10 NaN/inf", "state Tanh 2", "columns 0 to 1 of state"}
    assert wanted <= set(lines) and "no node uses this component" in lines
    assert f"reads {SPLICED}" in " ".join(lines) and "reads sum" not in lines


def test_the_nnet1_table(ours, nested):
    lines = on_terminal(ours, "nnet-info")
    assert {"1 Splice 2 6", "frame_offsets [ -1 0 1 ]", "2.2.2 Softmax 2 2"} <= set(lines)


def test_cells_are_never_markup_or_control_codes(capsys):
    name = "[red]a[/b]:smile:\x1b[2J"
    print_table(name, ["A"], ["B"], [[Noted(name, name), name]], "[/]")
    assert capsys.readouterr().out.count("[red]a[/b]:smile:\ufffd[2J") == 4


def test_a_pipe_gets_kaldis_text_and_loads_nothing_more(ours, nnet):
    result = ours("nnet3-info net.raw", PYTHONPROFILEIMPORTTIME="1")
    assert result.out == nnet_info(Nnet.read("net.raw"))
    assert not re.findall(r"\| +(rich|pykaldi_nnet.nnet1|pykaldi_nnet.export)\b", result.err)
