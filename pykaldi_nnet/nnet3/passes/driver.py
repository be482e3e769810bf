"""The passes in order, each with the options that switch it on."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from pykaldi_nnet.errors import located
from pykaldi_nnet.nnet3.compiler.commands import consolidate_io
from pykaldi_nnet.nnet3.computation import Computation
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes import memory, merging, row_ops, zeroing
from pykaldi_nnet.nnet3.passes.deriv_limits import limit_derivatives
from pykaldi_nnet.nnet3.passes.editing import renumbered
from pykaldi_nnet.nnet3.passes.options import OptimizeOptions
from pykaldi_nnet.nnet3.passes.updates import consolidate_updates

Report = Callable[[str, Computation, Computation], None]
"""Takes a pass's name, and the computation before and after it."""


class Pass(NamedTuple):
    function: Callable[..., Computation]
    """It takes the computation and, as far as it needs them, the network and the options."""
    switches: tuple[str, ...] = ()
    """It runs if any of these options is set, or if there are none."""
    optional: bool = True
    """Whether `optimize=false` switches it off."""
    in_loops: bool = True

    @property
    def name(self) -> str:
        return self.function.__name__.replace("_", "-")

    def run(self, computation: Computation, nnet: Nnet, options: OptimizeOptions) -> Computation:
        return self.function(*(computation, nnet, options)[: self.function.__code__.co_argcount])

    def is_on(self, options: OptimizeOptions, looped: bool) -> bool:
        chosen = not self.switches or any(getattr(options, name) for name in self.switches)
        return chosen and (options.optimize or not self.optional) and (self.in_loops or not looped)


def tidy(computation: Computation) -> Computation:
    """Put inputs first and outputs last again, and drop what the passes have left unused."""
    return renumbered(replace(computation, commands=consolidate_io(computation.commands)))


PASSES = (
    Pass(limit_derivatives, ("limits_derivatives",), optional=False),
    Pass(consolidate_updates, ("consolidate_model_update",)),
    Pass(row_ops.snip_row_ops, ("snip_row_ops",)),
    Pass(row_ops.split_row_ops, ("split_row_ops",)),
    Pass(row_ops.replace_row_ops, ("optimize_row_ops",)),
    Pass(zeroing.convert_addition, ("convert_addition",)),
    Pass(merging.extend_matrices, ("extend_matrices",), in_loops=False),
    Pass(
        merging.merge_variables, ("remove_assignments", "propagate_in_place", "backprop_in_place")
    ),
    Pass(zeroing.trim_zeroing, ("initialize_undefined",)),
    Pass(memory.move_sizing, ("move_sizing_commands",)),
    Pass(memory.reuse_matrices, ("allocate_from_other",), in_loops=False),
    Pass(memory.compress_matrices, ("memory_compression_level",), optional=False, in_loops=False),
    Pass(tidy, optional=False),
)


def optimize(
    computation: Computation,
    nnet: Nnet,
    options: OptimizeOptions = OptimizeOptions(),  # noqa: B008
    *,
    looped: bool = False,
    verify: bool = False,
    report: Report | None = None,
) -> Computation:
    """Optimise the compiler's output. `looped` means that its segments will become a loop.

    With `verify`, the checker runs after every pass that changes anything.
    """
    original = computation
    for step in PASSES:
        if not step.is_on(options, looped) or (step.function is tidy and computation is original):
            continue
        before, computation = computation, step.run(computation, nnet, options)
        if verify and computation is not before:
            from pykaldi_nnet.nnet3.passes.checker import check

            with located(f"after the pass {step.name}"):
                check(renumbered(computation), nnet)
        if report:
            report(step.name, before, computation)
    return computation
