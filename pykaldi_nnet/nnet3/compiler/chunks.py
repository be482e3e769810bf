"""The requests of a stream that arrives chunk by chunk."""

import math
from dataclasses import dataclass
from functools import partial

from pykaldi_nnet.nnet3.compiler.context import simple_context, true_period
from pykaldi_nnet.nnet3.compiler.limits import MAX_ROWS, too_large
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.request import ComputationRequest, IoSpecification


@dataclass(frozen=True)
class Chunks:
    """Each chunk gives `frames` more frames of output, of which every `subsampling`-th is wanted.

    The first brings `left + frames + right` frames of input, and the others `frames` each. An
    i-vector comes with every frame of input whose number is a multiple of `frames`.
    """

    frames: int
    left: int
    right: int
    subsampling: int = 1
    sequences: int = 1
    has_ivector: bool = False
    store_stats: bool = False

    @classmethod
    def of(
        cls,
        nnet: Nnet,
        frames: int,
        *,
        subsampling: int = 1,
        sequences: int = 1,
        extra_left: int = 0,
        extra_right: int = 0,
    ) -> "Chunks":
        """With the network's context, and `frames` rounded up to suit its period."""
        period = math.lcm(true_period(nnet), subsampling)
        left, right = simple_context(nnet)
        context = left + extra_left, right + extra_right
        has_ivector = "ivector" in nnet.input_names
        return cls(frames + -frames % period, *context, subsampling, sequences, has_ivector)

    def request(self, first: int, count: int = 1) -> ComputationRequest:
        """For `count` chunks at once, from chunk number `first` on."""
        start, end = first * self.frames, (first + count) * self.frames
        since, until = start + self.right if first else -self.left, end + self.right
        if (until - since) * self.sequences > MAX_ROWS:
            raise too_large(MAX_ROWS, "rows of input")
        frames = partial(IoSpecification.of_frames, sequences=self.sequences)
        inputs = [frames("input", since, until)]
        if self.has_ivector:
            # A later chunk's first frames share an i-vector that has already been supplied.
            rounded = (math.ceil if first else math.floor)(since / self.frames) * self.frames
            inputs.append(frames("ivector", rounded, until, self.frames))
        output = frames("output", start, end, self.subsampling)
        return ComputationRequest(inputs, [output], store_component_stats=self.store_stats)
