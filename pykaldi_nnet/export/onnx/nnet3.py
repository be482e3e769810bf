"""Exporting an nnet3 network: its output for every frame, or the vector of an x-vector network."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import numpy as np

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.errors import require, unknown
from pykaldi_nnet.export.onnx.frames import Clock, Frames
from pykaldi_nnet.export.onnx.layers import Layer, layers_below
from pykaldi_nnet.export.onnx.model import as_model
from pykaldi_nnet.export.onnx.planning import plan
from pykaldi_nnet.export.onnx.rows import reshape, take
from pykaldi_nnet.export.onnx.signals import Signal, Signals, at_each
from pykaldi_nnet.export.onnx.values import Value, clip, graph_input, op, size
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import Array
from pykaldi_nnet.nnet3.collapse import prepare_for_test
from pykaldi_nnet.nnet3.compiler.computability import Computability, Wiring
from pykaldi_nnet.nnet3.compiler.context import simple_context
from pykaldi_nnet.nnet3.descriptors import Descriptor, Source
from pykaldi_nnet.nnet3.indexes import make_indexes, pack
from pykaldi_nnet.nnet3.model_files import log_priors
from pykaldi_nnet.nnet3.network import ComponentInput, DescriptorNode, Nnet, OutputNode
from pykaldi_nnet.nnet3.operations import check_finite
from pykaldi_nnet.nnet3.surgery import remove_nodes

if TYPE_CHECKING:
    from onnx import ModelProto

_MAX_PADDING = 1 << 20
_FRAMES_TRIED = 100


@dataclass(frozen=True)
class ExportOptions:
    output_node: Annotated[str, "The node to compute, such as output-xent or tdnn6.affine"] = (
        "output"
    )
    frame_subsampling_factor: Annotated[
        int, "Give the output at every n-th frame only", AtLeast(1)
    ] = 1
    extra_left_context: Annotated[
        int, "Repeats of the first frame, beyond those that the network needs", AtLeast(0)
    ] = 0
    extra_right_context: Annotated[
        int, "Repeats of the last frame, beyond those that the network needs", AtLeast(0)
    ] = 0
    acoustic_scale: Annotated[float, "Factor on the output, after any priors"] = 1.0
    apply_exp: Annotated[bool, "Give the exponential of the output"] = False
    xvector: Annotated[
        Literal["auto", "yes", "no"],
        "Give one vector, as nnet3-xvector-compute does; auto does if all the input is pooled",
    ] = "auto"
    min_chunk_size: Annotated[int, "For an x-vector, pad shorter input to this many frames"] = 100

    def __post_init__(self) -> None:
        for name, least in [
            ("frame_subsampling_factor", 1),
            ("extra_left_context", 0),
            ("extra_right_context", 0),
            ("min_chunk_size", 0),
        ]:
            require(
                least <= (value := getattr(self, name)) <= _MAX_PADDING,
                f"--{name.replace('_', '-')} runs from {least} to {_MAX_PADDING}, not {value}",
            )


class _Timing(NamedTuple):
    """The frames that are supplied and wanted. Frame t is row t - `shift` of the features."""

    supplied: Frames
    wanted: Frames
    clock: Clock
    shift: Value | int = 0


def _require_computable(nnet: Nnet, supplied: Frames, step: int, end: int) -> None:
    """The context that Kaldi finds is too short for some networks that nest Round or Switch."""
    frames = {
        "input": np.arange(supplied.first, end + supplied.last + 1),
        "ivector": np.zeros(1, int),
    }
    given = {
        nnet.node_index(name): pack(make_indexes(0, times))
        for name, times in frames.items()
        if name in nnet.input_names
    }
    wanted = np.arange(0, end + 1, step)
    found = Computability(Wiring(nnet), given).available(
        nnet.node_index("output"), pack(make_indexes(0, wanted))
    )
    require(
        found.all(),
        f"node output cannot be computed at frame {wanted[found.argmin()]} of {end + 1} from the "
        "network's own context; try --extra-left-context and --extra-right-context",
    )


def _by_frame(nnet: Nnet, length: Value, options: ExportOptions) -> _Timing:
    """The context is counted from the last frame that is wanted."""
    (left, right), step = simple_context(nnet), options.frame_subsampling_factor
    supplied = Frames(-left - options.extra_left_context, right + options.extra_right_context)
    _require_computable(nnet, supplied, step, (left + right + _FRAMES_TRIED) // step * step)
    return _Timing(supplied, Frames(0, 0, period=step), Clock((length - 1) / step * step))


def _by_utterance(length: Value, options: ExportOptions) -> _Timing:
    require(
        (options.frame_subsampling_factor, options.extra_left_context, options.extra_right_context)
        == (1, 0, 0),
        "subsampling and extra context do not apply to an x-vector; --xvector=no exports by frame",
    )
    least = max(options.min_chunk_size, 1)
    log.info("Exporting one vector for each utterance, padded to at least %d frames", least)
    padded = op("Max", length, least)
    return _Timing(
        Frames(0, least - 1), Frames.only(0), Clock(padded - least), (padded - length) / 2
    )


def _with_output(nnet: Nnet, name: str) -> Nnet:
    """A copy whose `output` is the node of this name. Other outputs can bear on its context."""
    nnet = nnet.copy()
    names = [node.name for node in nnet.nodes if not isinstance(node, ComponentInput)]
    if name not in names:
        raise unknown("node", name, names)
    node = nnet.nodes[index := nnet.node_index(name)]
    parts = node.descriptor.parts if isinstance(node, DescriptorNode) else (Source(index),)
    old = [nnet.node_index("output")] if "output" in nnet.output_names else []
    nnet.nodes.append(OutputNode("output", Descriptor(parts)))
    return remove_nodes(nnet, old)


def _pools_everything(layers: dict[int, Layer], output: int) -> bool:
    """Whether the output sees the features only through windows that start at its frame."""
    seen, pending, pooled = set(), [output], False
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            window = layers[node].window
            if window and (window.block, window.left) == (1, 0):
                pooled = True
            else:
                pending += layers[node].inputs
    return pooled and not any(layers[node].name == "input" for node in seen)


def _computed(
    layers: dict[int, Layer], output: int, timing: _Timing, features: Value, ivector: Value | None
) -> Value:
    clock, supplied = timing.clock, {"input": timing.supplied, "ivector": Frames.only(0)}
    stages = plan(layers, supplied, output, timing.wanted)
    require(stages, "the output cannot be computed at frame 0 from frames that start there")
    signals = Signals(layers, size(features, 0), clock)
    for stage in stages:
        node, times = stage.nodes[0], clock.times(stage.frames)
        if layers[node].terms:
            signals.add(stage)
            continue
        if ivector and layers[node].name == "ivector":
            rows = reshape(ivector, 0, 1, ivector.dim)
        else:
            rows = take(features, clip(times.tensor - timing.shift, 0, size(features, 1) - 1))
        mask = clock.inside(supplied[layers[node].name], times)
        signals.supply(node, stage.frames, Signal(rows, mask))
    times = clock.times(timing.wanted)
    rows, mask, _ = signals.read(output, times)
    return at_each(op("Where", mask, rows, np.nan) if mask else rows, times)


def export_nnet3(
    nnet: Nnet, options: ExportOptions | None = None, priors: Array | None = None
) -> "ModelProto":
    """The graph of a network on the CPU, which stays as it is. Log `priors` are subtracted."""
    options = options or ExportOptions()
    check_finite(nnet)
    dim, ivector_dim = nnet.input_dim(), nnet.input_dim("ivector")
    require(dim, "the network has no input node named input")
    features = graph_input("input", "batch", "frames", dim or 0)
    ivector = graph_input("ivector", "batch", ivector_dim) if ivector_dim else None
    nnet = prepare_for_test(_with_output(nnet, options.output_node))
    layers = layers_below(nnet, output := nnet.node_index("output"))

    frames: int | str = "frames" if options.frame_subsampling_factor == 1 else "output_frames"
    if _pools_everything(layers, output) if options.xvector == "auto" else options.xvector == "yes":
        timing, frames = _by_utterance(size(features, 1), options), 1
    else:
        timing = _by_frame(nnet, size(features, 1), options)
    y = _computed(layers, output, timing, features, ivector)
    if (logs := log_priors(priors, y.dim)) is not None:
        y -= logs
    y *= options.acoustic_scale
    y = op("Exp", y) if options.apply_exp else y
    return as_model("nnet3", [features, ivector] if ivector else [features], y, frames)
