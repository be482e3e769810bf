"""Descriptors and config lines."""

import random
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io.stream import Reader
from pykaldi_nnet.nnet3 import operations
from pykaldi_nnet.nnet3.building import node_lines
from pykaldi_nnet.nnet3.collapse import collapse
from pykaldi_nnet.nnet3.descriptor_syntax import format_descriptor, parse_descriptor
from pykaldi_nnet.nnet3.graph import strong_components
from pykaldi_nnet.nnet3.model_files import NNET
from pykaldi_nnet.nnet3.network import Nnet

NAMES = ["a", "b", "c"]


def normal_form(text):
    return format_descriptor(parse_descriptor(text, {"a": 0, "b": 1, "c": 2}), NAMES)


def random_descriptor(rng, depth, kinds):
    """Any nesting that Kaldi can normalise; `kinds` are the functions still allowed."""
    if not depth:
        return rng.choice(NAMES)
    kind = rng.choice(sorted(kinds))
    barred = {
        "Scale": {"IfDefined", "Failover", "Switch"},
        "Switch": {"Sum", "IfDefined", "Failover"},
    }
    inner = kinds - barred.get(kind, set())
    count = {"Sum": rng.randint(1, 4), "Switch": rng.randint(1, 3), "Failover": 2}.get(kind, 1)
    operands = ",".join(random_descriptor(rng, rng.randrange(depth), inner) for _ in range(count))
    small = rng.randint(-2, 2)
    form = {
        "Offset": rng.choice([f"{{}}, {small}", f"{{}},{small}, 1"]),
        "Round": f"{{}}, {small + 3}",
        "ReplaceIndex": f"{{}}, {rng.choice('tx')}, {small}",
        "Scale": rng.choice(["0.5", "2", "-0.1234567", "1.0", "1e-7"]) + " , {}",
    }
    return f"{kind}({form.get(kind, '{}').format(operands)})"


def test_descriptors_have_kaldis_normal_form(kaldi):
    rng = random.Random(1)
    kinds = {"Offset", "Round", "ReplaceIndex", "Scale", "Sum", "Failover", "IfDefined", "Switch"}
    texts = [random_descriptor(rng, 5, kinds) for _ in range(300)]
    texts += [
        "Offset(Append(a, Append(Offset(b, -1), Sum(a, c))), 1)",
        "Sum(Append(a, b), Append(b, c), Offset(Append(a, c), 2))",
        "IfDefined(Scale(3, Append(a, Round(b, 2))))",
        "Append(Const(0.25, 3), Sum(Const(-1, 2), Scale(-1, a)))",
        "Switch(Append(a, b), Append(c, Offset(a, 1)))",
    ]
    config = "".join(f"input-node name={name} dim=2\n" for name in NAMES)
    config += "".join(f"output-node name=o{n} input={text}\n" for n, text in enumerate(texts))
    Path("config").write_text(config)
    kaldi("nnet3-init config kaldi.raw")
    Nnet.from_config(config).write("ours.raw")
    assert Path("ours.raw").read_bytes().split(b"\n") == Path("kaldi.raw").read_bytes().split(b"\n")


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Scale(2, IfDefined(Offset(a, -1)))", "IfDefined(Offset(Scale(2, a), -1))"),
        ("Scale(2, Switch(a, b))", "Switch(Scale(2, a), Scale(2, b))"),
        ("Offset(Scale(2, Sum(a, Const(3, 4))), 1)", "Sum(Offset(Scale(2, a), 1), Const(6, 4))"),
    ],
)
def test_nestings_that_kaldi_refuses_are_normalised(text, wanted):
    assert normal_form(text) == wanted


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Ofset(a, 1)", "did you mean Offset"),
        ("Offset(d, 1)", "unknown node 'd'"),
        ("Offset(a 1)", "expected ','"),
        ("Offset(a, 1.5)", "integer"),
        ("Offset(a, 1", "found the end"),
        ("Offset(a, 2000000000)", "offsets stay below"),
        ("a b", "the end of the descriptor"),
        ("", "a node name"),
        ("Append()", "a node name"),
        ("Failover(a)", "takes 2"),
        ("Round(a, 0)", "modulus"),
        ("Const(1, 0)", "dimension"),
        ("Scale(nan, a)", "finite"),
        ("ReplaceIndex(a, n, 0)", "t or x"),
        ("Sum(Append(a, b), c)", "1 and 2 parts"),
        ("Switch(a, IfDefined(b))", "inside Switch"),
        pytest.param("IfDefined(" * 5000 + "a" + ")" * 5000, "at most 128", id="deep"),
        pytest.param("Sum(" + "a," * 5000 + "a)", "at most 128", id="long"),
        pytest.param(("Sum(" + "a," * 100) * 2 + "a))", "at most 128", id="deep-sums"),
    ],
)
def test_bad_descriptors_are_refused(text, cause):
    with pytest.raises(NnetError, match=cause):
        normal_form(text)


def test_the_deepest_descriptors_are_usable():
    text = "Round(" * 126 + "Sum(a, b)" + ", 1)" * 126
    assert normal_form(normal_form(text)) == normal_form(text)


def recurrence(first, second="y"):
    return Nnet.from_config(
        f"""input-node name=input dim=2
        component name=f type=NoOpComponent dim=2
        component-node name=y component=f input=Sum(input, IfDefined({first}))
        component-node name=z component=f input={second}
        output-node name=output input=z"""
    )


@pytest.mark.parametrize(
    "reads",
    [
        ["y"],
        ["z"],
        ["Offset(z, -1)", "Offset(y, 1)"],
        ["Sum(Offset(y, -1), z)"],
        ["Sum(Offset(y, -2), Offset(z, 3))"],
        ["Round(y, 3)"],
        ["ReplaceIndex(Offset(y, -1), t, 0)"],
        ["Switch(Offset(y, 1), Offset(y, -1))"],
    ],
)
def test_same_frame_cycles_are_refused(reads):
    with pytest.raises(NnetError, match="own output at the same frame, through y"):
        recurrence(*reads)


@pytest.mark.parametrize(
    "reads",
    [
        ["Offset(y, -1)"],
        ["Offset(z, 2)"],
        ["Offset(z, -2)", "Offset(y, 1)"],
        ["Offset(Round(y, 3), -1)"],
        ["Switch(input, ReplaceIndex(y, t, 0))"],
        ["Switch(z, input)", "Switch(input, y)"],
        ["Offset(y, 0, -1)"],
    ],
)
def test_true_recurrences_are_accepted(reads):
    assert recurrence(*reads).output_dim() == 2


@pytest.mark.parametrize(
    "component",
    ["DropoutMaskComponent output-dim=2", "TdnnComponent input-dim=2 output-dim=2 time-offsets=-1"],
)
def test_a_component_that_does_not_read_its_own_frame_may_feed_itself(component):
    nnet = Nnet.from_config(
        f"""input-node name=input dim=2
        component name=f type={component}
        component-node name=y component=f input=y
        output-node name=output input=y"""
    )
    assert nnet.output_dim() == 2


@pytest.mark.parametrize("seed", range(5))
def test_strong_components_are_those_of_the_transitive_closure(seed):
    edges = np.random.RandomState(seed).rand(30, 30) < 0.05
    reach = np.linalg.matrix_power(edges | np.eye(30, dtype=bool), 30)
    groups = list(strong_components([np.flatnonzero(row).tolist() for row in edges]))
    assert {frozenset(g) for g in groups} == {frozenset(np.flatnonzero(r)) for r in reach & reach.T}
    rank = {vertex: number for number, group in enumerate(groups) for vertex in group}
    assert all(rank[reader] >= rank[source] for reader, source in np.argwhere(edges))


SMALL = """input-node name=input dim=3
component name=f type=AffineComponent input-dim=6 output-dim=4
component-node name=y component=f input=Append(input, Offset(input, 1))
dim-range-node name=part input-node=y dim-offset=1 dim=3
output-node name=output input=part
"""


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("component-node", "componet-node", "line 3: .*did you mean component-node"),
        ("input-dim=6", "input-dim=5", r"line 3 \(y\): the input has dimension 6, but f takes 5"),
        ("component=f", "component=g", "line 3.*unknown component 'g'"),
        ("dim-offset=1", "dim-offset=2", "line 4.*4 columns of y"),
        ("input-node=y", "input-node=part", "line 4.*input or component node"),
        ("input=part", "input=part objectiv=linear", "line 5.*did you mean objective"),
        ("input=part", "input=part objective=squared", "line 5.*objective"),
        ("input=part", "input=Sum(part, y)", "line 5.*Sum joins dimensions 3 and 4"),
        ("name=output", "name=y_input", "line 5.*already a node called y_input"),
        ("name=part", "name=2part", "line 4.*not a valid name"),
        ("input dim=3", "input dim=0", "line 1.*dimensions run from 1"),
        ("output-node name=output input=part", "", "no output-node"),
        ("output-node", "component name=f type=NoOpComponent dim=1 #", "already a component"),
    ],
)
def test_bad_configs_are_refused_with_their_line(old, new, cause):
    with pytest.raises(NnetError, match=cause):
        Nnet.from_config(SMALL.replace(old, new))


@pytest.mark.parametrize("binary", [True, False])
def test_damaged_models_are_read_or_refused(binary):
    Nnet.from_config(SMALL).write("model", binary=binary)
    data, rng = Path("model").read_bytes(), random.Random(0)
    for end in range(len(data) - 1):
        with pytest.raises(NnetError):
            NNET.read(Reader.of(data[2 * binary : end], binary=binary))
    refused = 0
    for _ in range(500):
        damaged = bytearray(data[2 * binary :])
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        try:
            NNET.read(Reader.of(bytes(damaged), binary=binary))
        except NnetError:
            refused += 1
    assert refused > 250


def test_arithmetic_on_whole_networks(device):
    first, second = Nnet.from_config(SMALL, 1), Nnet.from_config(SMALL, 2)
    a, b = (np.concatenate([p.ravel() for p in n.parameters()]) for n in (first, second))
    total, second = first.copy().to(device), second.to(device)
    operations.scale(total, 2)
    operations.add(total, -0.5, second)
    assert operations.dot_products(total, second) == pytest.approx([(2 * a - b / 2) @ b], rel=1e-5)
    assert operations.dot_products(first, first) == pytest.approx([a @ a], rel=1e-5)


def test_a_scaled_input_is_not_collapsed():
    """Kaldi moves the scale inside the first component, where it misses the bias."""
    extra = """component name=g type=AffineComponent input-dim=4 output-dim=6
        component-node name=wide component=g input=y
        component-node name=last component=f input=Scale(2, wide)
        output-node name=other input=last"""
    nnet = Nnet.from_config(SMALL + extra)
    assert node_lines(collapse(nnet)) == node_lines(nnet)
    unscaled = Nnet.from_config(SMALL + extra.replace("Scale(2, wide)", "wide"))
    assert collapse(unscaled).component_names == ["f", "g.f"]
