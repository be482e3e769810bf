"""nnet3-to-onnx, against our forward pass and Kaldi's."""

import re
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.export.onnx.frames import Frames
from pykaldi_nnet.export.onnx.layers import layers_below
from pykaldi_nnet.export.onnx.nnet3 import ExportOptions, export_nnet3
from pykaldi_nnet.export.onnx.nnet3_components import CONVERTERS
from pykaldi_nnet.export.onnx.planning import plan
from pykaldi_nnet.io.arrays import VECTOR
from pykaldi_nnet.nnet3.collapse import prepare_for_test
from pykaldi_nnet.nnet3.compiler.explain import UncomputableError
from pykaldi_nnet.nnet3.component import Component
from pykaldi_nnet.nnet3.components import load_all
from pykaldi_nnet.nnet3.inference.frames import FrameComputer
from pykaldi_nnet.nnet3.inference.options import ChunkOptions
from pykaldi_nnet.nnet3.inference.utterances import Utterance
from tests.support.components import SIMPLE_CASES, config_of, make_component
from tests.support.data import randn, relative_error, save_table
from tests.support.exported import assert_gives, looped_weights, runner
from tests.support.forward import layer
from tests.support.general_components import CASES
from tests.support.random_networks import random_config, seeded_network
from tests.support.speech_networks import FAMILIES, config, convolution, network

LENGTHS = (1, 2, 3, 8, 22)
TOPOLOGY = """<Topology> <TopologyEntry> <ForPhones> 1 2 3 4 </ForPhones>
<State> 0 <PdfClass> 0 <Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State>
</TopologyEntry> </Topology>
"""


def assert_computes(nnet, step=1, left=0, right=0, lengths=LENGTHS):
    """The graph gives what nnet3-compute does, for each of a batch of two."""
    extra = {"extra_left_context": left, "extra_right_context": right}
    run = runner(export_nnet3(nnet, ExportOptions("output", step, **extra, xvector="no")))
    for frames in lengths:
        chunking = ChunkOptions(frames, step, **extra)
        computer = FrameComputer(prepare_for_test(nnet.copy()), chunking=chunking)
        inputs = [randn(frames, 2, frames, nnet.input_dim())]
        inputs += [randn(0, 2, 1, dim)] if (dim := nnet.input_dim("ivector")) else []
        utterances = [Utterance("key", *each) for each in zip(*inputs, strict=True)]
        got = run(inputs[0], *(ivectors[:, 0] for ivectors in inputs[1:]))
        try:
            wanted = [np.vstack(list(y.blocks)) for _, y in computer.outputs(utterances)]
        except UncomputableError:
            assert np.isnan(got).any() and frames < max(lengths)
        else:
            assert relative_error(got, np.stack(wanted)) < 1e-4, frames


def test_every_type_is_exported_but_one():
    load_all()
    assert Component.types.keys() - CONVERTERS.keys() == {"DistributeComponent"}


_ALONE = [case for case in SIMPLE_CASES + CASES if not re.search("Statis|Distri|Composite", case)]
_ALONE += [
    "CompositeComponent num-components=2 component1='type=AffineComponent input-dim=3 "
    "output-dim=5' component2='type=TanhComponent dim=5'",
    "TimeHeightConvolutionComponent num-filters-in=2 num-filters-out=1 height-in=6 height-out=2 "
    "height-offsets=1,3 time-offsets=-2",
]


@pytest.mark.parametrize("case", _ALONE, ids=lambda case: case.split()[0])
def test_components(case):
    lines = f"component name=c {config_of(case)}\ncomponent-node name=c component=c input=input\n"
    dim = make_component(case).input_dim
    assert_computes(network(config(lines, output="Append(c, input)", dim=dim)), lengths=(1, 6))


def save_inputs(nnet, lengths):
    save_table("ark:feats", {f"u{n}": randn(n, n, nnet.input_dim()) for n in lengths})
    save_table("ark:ivectors", {f"u{n}": randn(n, 2) for n in lengths}, VECTOR)


@pytest.mark.parametrize("name", FAMILIES)
def test_frames_match_kaldi(kaldi, name):
    (nnet := network(FAMILIES[name])).write("net.raw")
    save_inputs(nnet, LENGTHS[3:] if name == "xvector" else LENGTHS)
    ivectors = "--ivectors=ark:ivectors" * (name == "ivector")
    for step, left, right in (1, 0, 0), (3, 0, 0), (3, 4, 5):
        flags = f"--frame-subsampling-factor={step} --frames-per-chunk=48 {ivectors}"
        extra = f"--extra-left-context={left} --extra-right-context={right}"
        kaldi(f"nnet3-compute {flags} {extra} net.raw ark:feats ark:wanted")
        model = export_nnet3(nnet, ExportOptions("output", step, left, right, xvector="no"))
        assert_gives(model, "ark:wanted", ivectors=bool(ivectors))


@pytest.mark.parametrize("name", FAMILIES)
def test_batches(name):
    assert_computes(network(FAMILIES[name]), step=2, left=3, lengths=(9,))


@pytest.mark.parametrize("seed", range(60))
def test_random_networks(seed):
    """In number 46, an output that is not exported widens the context."""
    nnet = seeded_network(random_config(seed))
    settings = {"step": 1 + seed % 3, "left": seed % 4, "right": seed % 5 // 3}
    if seed == 8:  # nnet3-compute, too, finds too little context for its nested Round
        with pytest.raises(NnetError, match="node output cannot be computed at frame 0"):
            assert_computes(nnet, **settings)
        settings |= {"left": 9, "right": 9}
    assert_computes(nnet, **settings, lengths=(1, 5, 14))


def test_xvectors_match_kaldi(kaldi, ours):
    (nnet := network(FAMILIES["xvector"])).write("net.raw")
    save_inputs(nnet, (1, 4, 9, 10, 60))
    Path("extract.config").write_text("output-node name=output input=pool\n")
    extractor = "'nnet3-copy --nnet-config=extract.config net.raw - |'"
    for flags, model, own in [
        ("", "net.raw", "net.raw"),
        ("--min-chunk-size=9", extractor, extractor),
        ("--min-chunk-size=9", extractor, "--output-node=pool net.raw"),
    ]:
        kaldi(f"nnet3-xvector-compute {flags} {model} ark:feats ark:wanted")
        assert "one vector for each" in ours(f"nnet3-to-onnx {flags} {own} net.onnx").err
        assert_gives("net.onnx", "ark:wanted", 1e-3, vectors=True)


def test_an_utterance_that_leaves_nothing_to_pool_gives_nan():
    run = runner(export_nnet3(network(FAMILIES["xvector"]), ExportOptions(min_chunk_size=0)))
    assert np.isnan(run(randn(0, 2, 3, 3))).all()
    assert np.isfinite(y := run(randn(0, 2, 4, 3))).all() and y.shape == (2, 1, 4)


def test_priors_match_kaldi(kaldi, ours):
    (nnet := network(FAMILIES["tdnn"])).write("net.raw")
    save_inputs(nnet, (1, 8))
    Path("topo").write_text(TOPOLOGY)
    kaldi(
        "gmm-init-mono topo 3 /dev/null tree; nnet3-am-init tree topo net.raw 0.mdl; "
        "echo '[ 1 2 3 9 ]' | nnet3-am-adjust-priors 0.mdl - final.mdl"
    )
    for flags in "", "--use-priors --acoustic-scale=0.1 --apply-exp --frame-subsampling-factor=3":
        kaldi(f"nnet3-compute {flags} final.mdl ark:feats ark:wanted")
        ours(f"nnet3-to-onnx {flags} final.mdl net.onnx")
        assert_gives("net.onnx", "ark:wanted")
    assert "has no priors" in ours("nnet3-to-onnx --use-priors 0.mdl net.onnx").err
    ours.refuses("nnet3-to-onnx --use-priors net.raw net.onnx", "net.raw", "raw network")


def test_the_interface_and_the_network_stay_as_they_are():
    nnet = network(FAMILIES["tdnnf"] + "input-node name=ivector dim=7\n")
    graph = export_nnet3(nnet).graph
    assert {
        end.name: [size.dim_param or size.dim_value for size in end.type.tensor_type.shape.dim]
        for end in [*graph.input, *graph.output]
    } == {
        "input": ["batch", "frames", 4],
        "ivector": ["batch", 7],
        "output": ["batch", "frames", 4],
    }
    assert not any(getattr(component, "test_mode", False) for component in nnet.components)
    assert export_nnet3(nnet).graph == graph


def test_only_recurrent_products_are_in_the_loops():
    assert looped_weights(export_nnet3(network(FAMILIES["lstm"]))) == [(2, 12), (3, 4)] * 2


@pytest.mark.parametrize(
    ("name", "phases"),
    [
        ("tdnnf", {"c": {0}, "b": {0}, "a": {0, 1}}),
        ("blstm", {"b": {0}, "c": {1}, "d": {0}}),
    ],
)
def test_subsampling_skips_frames(name, phases):
    nnet = network(FAMILIES[name])
    layers = layers_below(nnet := prepare_for_test(nnet), output := nnet.node_index("output"))
    stages = plan(layers, {"input": Frames(-9, 9)}, output, Frames(0, 0, period=3))
    frames = {layers[node].name: stage.frames for stage in stages for node in stage.nodes}
    assert {node: (frames[node].period, frames[node].phases) for node in phases} == {
        node: (3, wanted) for node, wanted in phases.items()
    }


def looped(source):
    return config(layer("a", "Tanh", "dim=4", source), output="Sum(a, input)")


_REFUSED = {
    "component spread: a DistributeComponent": config(
        layer("spread", "Distribute", "input-dim=4 output-dim=2", "input"),
        output="Append(spread, Offset(spread, 0, 1))",
    ),
    "component c: it holds a BatchNormComponent": config(
        f"component name=c {config_of(CASES[-1])}\n",
        "component-node name=c component=c input=input\n",
        output="c",
        dim=5,
    ),
    "component a: .* Const": config(convolution("a", "Sum(input, Const(1, 4))"), output="a"),
    "node output .* index x": config(output="Sum(input, IfDefined(Offset(input, 0, 1)))"),
    "node other .* only inputs": config(
        "input-node name=other dim=4\n", output="Sum(input, other)"
    ),
    "node a_input: Round inside": looped("Sum(input, IfDefined(Round(Offset(a, -1), 2)))"),
    "node a .* no first frame": looped("IfDefined(Offset(a, -1))"),
    "node a .* more than 256 steps": looped(
        "Sum(input, Sum(IfDefined(Offset(a, -1)), IfDefined(Offset(a, -999))))"
    ),
    "node b .* both back and ahead": config(
        layer("a", "Tanh", "dim=4", "Sum(input, IfDefined(Offset(b, -3)))"),
        layer("b", "Tanh", "dim=4", "Offset(a, 1)"),
        output="b",
    ),
}


@pytest.mark.parametrize("cause", _REFUSED)
def test_refusals_name_the_place(cause):
    with pytest.raises(NnetError, match=cause):
        export_nnet3(network(_REFUSED[cause]))


def test_bad_options_are_refused(ours):
    network(FAMILIES["tdnn"]).write("tdnn.raw")
    network(FAMILIES["xvector"]).write("xvector.raw")
    for words, cause in [
        ("--output-node=tdn tdnn.raw", "did you mean tdnn?"),
        ("--xvector=yes tdnn.raw", "cannot be computed at frame 0"),
        ("--extra-left-context=2000000 tdnn.raw", "--extra-left-context runs from 0"),
        ("--frame-subsampling-factor=3 xvector.raw", "--xvector=no"),
    ]:
        ours.refuses(f"nnet3-to-onnx {words} net.onnx", cause)
    assert not Path("net.onnx").exists()
