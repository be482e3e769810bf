"""The options of the optimiser and of the cache of compiled requests."""

from dataclasses import dataclass
from typing import Annotated

from pykaldi_nnet.bounds import AtLeast

EARLIEST, LATEST = -(2**31), 2**31 - 1


@dataclass(frozen=True)
class OptimizeOptions:
    """Tools take these as `--optimization.*`."""

    optimize: Annotated[bool, "Run the passes that only save time or memory"] = True
    consolidate_model_update: Annotated[
        bool, "Update a recurrent component once per minibatch, not once per frame"
    ] = True
    propagate_in_place: Annotated[bool, "Let an output overwrite its component's input"] = True
    backprop_in_place: Annotated[bool, "Let an input's derivative overwrite the output's"] = True
    optimize_row_ops: Annotated[bool, "Treat runs of consecutive rows as whole matrices"] = True
    split_row_ops: Annotated[
        bool, "Split an operation on rows of several matrices into one for each"
    ] = True
    extend_matrices: Annotated[
        bool, "Lengthen a matrix that copies most of another, so that the two can merge"
    ] = True
    convert_addition: Annotated[bool, "Turn additions to zeros into copies"] = True
    remove_assignments: Annotated[bool, "Merge the two sides of a copy"] = True
    allow_left_merge: Annotated[bool, "Allow merges that keep the source's matrix"] = True
    allow_right_merge: Annotated[bool, "Allow merges that keep the destination's matrix"] = True
    initialize_undefined: Annotated[bool, "Do not zero what is overwritten unread"] = True
    move_sizing_commands: Annotated[bool, "Allocate late and release early"] = True
    allocate_from_other: Annotated[bool, "Reuse a released matrix for one of its size"] = True
    min_deriv_time: Annotated[int, "Take derivatives before this frame to be zero"] = EARLIEST
    max_deriv_time: Annotated[int, "Take derivatives after this frame to be zero"] = LATEST
    max_deriv_time_relative: Annotated[
        int, "Like max-deriv-time, which it overrides, counted from the last output frame"
    ] = LATEST
    snip_row_ops: Annotated[bool, "Trim the unused rows at the ends of row operations"] = True
    memory_compression_level: Annotated[
        int,
        "Shrink what the backward pass needs: 0 nothing, 1 without loss, 2 to 16 bits",
        AtLeast(0),
    ] = 1

    @property
    def limits_derivatives(self) -> bool:
        limits = self.min_deriv_time, self.max_deriv_time, self.max_deriv_time_relative
        return limits != (EARLIEST, LATEST, LATEST)


@dataclass(frozen=True)
class CacheOptions:
    """Tools take these as `--compiler.*`, or without a prefix."""

    use_shortcut: Annotated[bool, "Compile for two sequences and expand the result"] = True
    cache_capacity: Annotated[int, "How many compiled requests to keep", AtLeast(1)] = 64
