"""The option groups of the tools that run a network over utterances."""

from dataclasses import dataclass, field
from typing import Annotated

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.errors import require
from pykaldi_nnet.nnet3.execution.executor import ComputeOptions
from pykaldi_nnet.nnet3.passes.options import OptimizeOptions


@dataclass(frozen=True)
class ChunkOptions:
    frames_per_chunk: Annotated[
        int, "Input frames in a chunk; recurrence restarts in each chunk", AtLeast(1)
    ] = 50
    frame_subsampling_factor: Annotated[
        int, "Compute the output at every n-th frame only", AtLeast(1)
    ] = 1
    extra_left_context: Annotated[
        int, "Frames before each chunk, beyond those that the network needs", AtLeast(0)
    ] = 0
    extra_right_context: Annotated[
        int, "Frames after each chunk, beyond those that the network needs", AtLeast(0)
    ] = 0
    extra_left_context_initial: Annotated[
        int, "Unless negative, the extra left context of an utterance's first chunk"
    ] = -1
    extra_right_context_final: Annotated[
        int, "Unless negative, the extra right context of an utterance's last chunk"
    ] = -1
    acoustic_scale: Annotated[float, "Factor on the output, after any priors"] = 1.0


@dataclass(frozen=True)
class RunOptions:
    debug_computation: Annotated[bool, "The same as --computation.debug"] = False
    computation: Annotated[ComputeOptions, "computation"] = field(default_factory=ComputeOptions)
    optimization: Annotated[OptimizeOptions, "optimization"] = field(
        default_factory=OptimizeOptions
    )

    @property
    def debug(self) -> bool:
        return self.debug_computation or self.computation.debug


@dataclass(frozen=True)
class BatchOptions:
    minibatch_size: Annotated[int, "The most chunks that are computed together", AtLeast(1)] = 128
    edge_minibatch_size: Annotated[
        int, "The same, for first and last chunks whose context differs", AtLeast(1)
    ] = 32
    partial_minibatch_factor: Annotated[
        float, "Ratio between the sizes that an unfilled minibatch may take", AtLeast(0)
    ] = 0.5
    ensure_exact_final_context: Annotated[
        bool, "Do not pad an utterance that is shorter than a chunk; matters to BLSTMs"
    ] = False

    def __post_init__(self) -> None:
        require(self.partial_minibatch_factor < 1, "--partial-minibatch-factor must be below 1")


@dataclass(frozen=True)
class IvectorOptions:
    ivectors: Annotated[str, "Table of i-vectors, one for each utterance or speaker"] = ""
    utt2spk: Annotated[str, "Table of speakers, if --ivectors is keyed by speaker"] = ""
    online_ivectors: Annotated[str, "Table of matrices: i-vectors over time"] = ""
    online_ivector_period: Annotated[int, "Frames between the rows of --online-ivectors"] = 0

    def __post_init__(self) -> None:
        require(
            not (self.ivectors and self.online_ivectors),
            "--ivectors and --online-ivectors exclude each other",
        )
        require(
            not self.online_ivectors or self.online_ivector_period > 0,
            "--online-ivectors needs a positive --online-ivector-period",
        )


@dataclass(frozen=True)
class OutputOptions:
    use_priors: Annotated[
        bool, "Subtract the logarithms of the model's priors; needs an acoustic model"
    ] = False
    apply_exp: Annotated[bool, "Write the exponential of the output"] = False


@dataclass(frozen=True)
class XvectorOptions:
    chunk_size: Annotated[
        int, "Average the vectors of chunks of this many frames; -1 takes whole utterances"
    ] = -1
    min_chunk_size: Annotated[int, "Shorter chunks are padded, or else left out"] = 100
    pad_input: Annotated[bool, "Pad short chunks by repeating their first and last frames"] = True

    def __post_init__(self) -> None:
        size = self.chunk_size
        require(size > 0 or size == -1, f"--chunk-size must be positive or -1, not {size}")
        require(
            self.pad_input or not 0 < size < self.min_chunk_size,
            f"with --pad-input=false, --chunk-size={size} leaves no chunk of "
            f"--min-chunk-size={self.min_chunk_size} frames",
        )
