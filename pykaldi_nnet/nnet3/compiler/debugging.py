"""The work of nnet3-compile-debug."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.errors import require
from pykaldi_nnet.nnet3.compiler import compile_requests
from pykaldi_nnet.nnet3.compiler.chunks import Chunks
from pykaldi_nnet.nnet3.compiler.costs import format_change, format_costs
from pykaldi_nnet.nnet3.compiler.looped import Change, compile_looped
from pykaldi_nnet.nnet3.compiler.trial import Trial
from pykaldi_nnet.nnet3.computation import Computation
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.driver import optimize
from pykaldi_nnet.nnet3.passes.options import OptimizeOptions
from pykaldi_nnet.nnet3.printing import format_computation
from pykaldi_nnet.nnet3.request import ComputationRequest, IoSpecification

_CHUNKS_SHOWN = 3


@dataclass(frozen=True)
class RequestOptions:
    frames: Annotated[
        int, "Frames that the output covers; of a loop, in each chunk", AtLeast(1)
    ] = 8
    sequences: Annotated[int, "Sequences in the minibatch", AtLeast(1)] = 1
    frame_subsampling_factor: Annotated[int, "Ask for one frame in so many", AtLeast(1)] = 1
    extra_left_context: Annotated[int, "Input frames beyond those needed, before", AtLeast(0)] = 0
    extra_right_context: Annotated[int, "Input frames beyond those needed, after", AtLeast(0)] = 0
    outputs: Annotated[str, "The output nodes to ask for, separated by commas"] = "output"
    model_derivative: Annotated[bool, "Ask for the derivative of the parameters"] = False
    input_derivative: Annotated[bool, "Ask for the derivatives of the inputs"] = False
    store_stats: Annotated[bool, "Have components store their statistics"] = False
    looped: Annotated[bool, "Compile a loop that takes chunk after chunk"] = False

    def chunks(self, nnet: Nnet) -> Chunks:
        return Chunks.of(
            nnet,
            self.frames,
            subsampling=self.frame_subsampling_factor,
            sequences=self.sequences,
            extra_left=self.extra_left_context,
            extra_right=self.extra_right_context,
        )

    def request(self, nnet: Nnet) -> ComputationRequest:
        """The frames and their context, with any i-vector at frame 0."""
        chunks = replace(self.chunks(nnet), frames=self.frames, has_ivector=False)
        (features,), (output,) = (first := chunks.request(0)).inputs, first.outputs
        inputs = [features]
        if "ivector" in nnet.input_names:
            inputs.append(IoSpecification.of_frames("ivector", 0, 1, sequences=self.sequences))
        backward = self.model_derivative or self.input_derivative
        return ComputationRequest(
            [replace(io, has_deriv=self.input_derivative) for io in inputs],
            [IoSpecification(name, output.indexes, backward) for name in self.outputs.split(",")],
            self.model_derivative,
            self.store_stats,
        )


class Compiled(NamedTuple):
    requests: list[ComputationRequest]
    """For a loop, those of the first few chunks."""
    computation: Computation
    changes: list[Change]
    chunks: Chunks | None = None
    """Those of a loop."""

    @property
    def plain(self) -> Computation:
        """What the passes started from. For a loop, that is several chunks in a row."""
        return self.changes[0][1] if self.changes else self.computation

    def unoptimised(self, nnet: Nnet) -> Computation:
        """A computation that does the same work, without any of the passes."""
        if self.chunks is None:
            return self.plain
        return compile_looped(nnet, self.chunks, OptimizeOptions(optimize=False))

    def describe(self, nnet: Nnet, show_passes: bool) -> str:
        texts = [*map(str, self.requests), format_computation(self.computation, nnet)]
        texts += [format_change(*change) for change in self.changes if show_passes]
        return "".join(texts) + format_costs(self.computation, nnet)


def _looped(nnet: Nnet, wanted: RequestOptions, options: OptimizeOptions) -> Compiled:
    require(
        not (wanted.model_derivative or wanted.input_derivative),
        "a looped computation cannot give derivatives",
    )
    require(wanted.outputs == "output", "a looped computation gives only the node named output")
    chunks = replace(wanted.chunks(nnet), store_stats=wanted.store_stats)
    changes: list[Change] = []
    computation = compile_looped(nnet, chunks, options, changes)
    requests = [chunks.request(number) for number in range(_CHUNKS_SHOWN)]
    return Compiled(requests, computation, changes, chunks)


def compiled(
    nnet: Nnet, wanted: ComputationRequest | RequestOptions, options: OptimizeOptions
) -> Compiled:
    if isinstance(wanted, RequestOptions):
        if wanted.looped:
            return _looped(nnet, wanted, options)
        wanted = wanted.request(nnet)
    changes: list[Change] = []
    plain = compile_requests(nnet, [wanted])
    computation = optimize(plain, nnet, options, verify=True, report=lambda *c: changes.append(c))
    return Compiled([wanted], computation, changes)


def trial_report(nnet: Nnet, result: Compiled, seed: int) -> Iterator[str]:
    """Lines on a run. If a derivative is wrong, a refusal follows them."""
    trial, request = Trial(nnet, result.computation, seed), result.requests[0]
    for name, size in trial.output_sizes(result.requests):
        yield f"# run: {name} has root mean square {size:.6g}"
    slopes = list(trial.slopes(request)) if request.need_derivatives() else []
    for slope in slopes:
        yield (
            f"# gradient check of {slope.name}: predicted {slope.predicted:.6g}, "
            f"measured {slope.measured:.6g}: {'agrees' if slope.agrees else 'DIFFERS'}"
        )
    wrong = [slope.name for slope in slopes if not slope.agrees]
    require(not wrong, f"the gradient check failed for {' and '.join(wrong)}")
