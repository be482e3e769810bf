"""The directives of `--edits`. Each takes its settings from a line and returns the network."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from pykaldi_nnet.errors import located, require, unknown
from pykaldi_nnet.io.codec import BOOL, FLOAT, INT, TOKEN
from pykaldi_nnet.io.fields import REQUIRED
from pykaldi_nnet.logs import log
from pykaldi_nnet.nnet3 import low_rank, surgery
from pykaldi_nnet.nnet3.building import Lines
from pykaldi_nnet.nnet3.component import Component, Updatable
from pykaldi_nnet.nnet3.components.affine import AffineComponent, FixedAffineComponent
from pykaldi_nnet.nnet3.components.block_affine import (
    BlockAffineComponent,
    RepeatedAffineComponent,
)
from pykaldi_nnet.nnet3.components.composite import CompositeComponent
from pykaldi_nnet.nnet3.config import ConfigLine
from pykaldi_nnet.nnet3.declare import NON_NEGATIVE, PROPORTION
from pykaldi_nnet.nnet3.network import Nnet

_DROPOUTS = ("DropoutComponent", "DropoutMaskComponent", "GeneralDropoutComponent")


def _matches(name: str, pattern: str) -> bool:
    """Only * is special."""
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))


def _chosen(nnet: Nnet, line: ConfigLine, default: str = "*") -> list[tuple[str, Any]]:
    pattern = line.take("name", TOKEN, default)
    return [(name, each) for name, each in nnet.named_components() if _matches(name, pattern)]


def _updatable(nnet: Nnet, line: ConfigLine) -> list[Updatable]:
    return [component for _, component in _chosen(nnet, line) if isinstance(component, Updatable)]


def _convert_to_fixed_affine(nnet: Nnet, line: ConfigLine) -> Nnet:
    fixed = {
        name: FixedAffineComponent(linear_params=each.linear_params, bias_params=each.bias_params)
        for name, each in _chosen(nnet, line)
        if isinstance(each, AffineComponent)
    }
    nnet.components = [fixed.get(name, each) for name, each in nnet.named_components()]
    log.info("Converted %d components to FixedAffineComponent.", len(fixed))
    return nnet


def _set_learning_rate(nnet: Nnet, line: ConfigLine) -> Nnet:
    rate = line.take("learning-rate", NON_NEGATIVE)
    for component in (chosen := _updatable(nnet, line)):
        component.set_learning_rate(rate)
    log.info("Set learning rates for %d components.", len(chosen))
    return nnet


def _set_learning_rate_factor(nnet: Nnet, line: ConfigLine) -> Nnet:
    factor = line.take("learning-rate-factor", NON_NEGATIVE)
    for component in (chosen := _updatable(nnet, line)):
        component.learning_rate_factor = factor
    log.info("Set learning rate factors for %d components.", len(chosen))
    return nnet


def _set_dropout_proportion(nnet: Nnet, line: ConfigLine) -> Nnet:
    proportion = line.take("proportion", PROPORTION)
    chosen = [component for _, component in _chosen(nnet, line) if component.type in _DROPOUTS]
    for component in chosen:
        component.dropout_proportion = proportion
    log.info("Set dropout proportions for %d components.", len(chosen))
    return nnet


def _remove_output_nodes(nnet: Nnet, line: ConfigLine) -> Nnet:
    pattern = line.take("name", TOKEN)
    names = [name for name in nnet.output_names if _matches(name, pattern)]
    require(names != nnet.output_names, f"name={pattern} would remove every output")
    log.info("Removing %d output nodes.", len(names))
    return surgery.remove_nodes(nnet, set(map(nnet.node_index, names)))


def _apply_svd(nnet: Nnet, line: ConfigLine) -> Nnet:
    rank, energy = line.take("bottleneck-dim", INT, -1), line.take("energy-threshold", FLOAT, -1.0)
    require(rank > 0 or energy > 0, "give a positive bottleneck-dim or energy-threshold")
    require(energy < 1, f"energy-threshold must be below 1, not {energy:g}")
    shrinkage = line.take("shrinkage-threshold", NON_NEGATIVE, 1.0)
    return low_rank.apply_svd(nnet, _chosen(nnet, line, REQUIRED), rank, energy, shrinkage)


def _reduce_rank(nnet: Nnet, line: ConfigLine) -> Nnet:
    require((rank := line.take("rank", INT)) > 0, f"rank must be positive, not {rank}")
    low_rank.reduce_rank(_chosen(nnet, line, REQUIRED), rank)
    return nnet


_DIRECTIVES: dict[str, Callable[[Nnet, ConfigLine], Nnet]] = {
    "apply-svd": _apply_svd,
    "convert-to-fixed-affine": _convert_to_fixed_affine,
    "reduce-rank": _reduce_rank,
    "remove-orphan-components": lambda nnet, _: surgery.remove_orphan_components(nnet),
    "remove-orphan-nodes": lambda nnet, line: surgery.remove_orphan_nodes(
        nnet, inputs_too=line.take("remove-orphan-inputs", BOOL, False)
    ),
    "remove-orphans": lambda nnet, line: surgery.remove_orphans(
        nnet, inputs_too=line.take("remove-orphan-inputs", BOOL, False)
    ),
    "remove-output-nodes": _remove_output_nodes,
    "rename-node": lambda nnet, line: surgery.rename_node(
        nnet, line.take("old-name", TOKEN), line.take("new-name", TOKEN)
    ),
    "set-dropout-proportion": _set_dropout_proportion,
    "set-learning-rate": _set_learning_rate,
    "set-learning-rate-factor": _set_learning_rate_factor,
}


def edited(nnet: Nnet, lines: Lines) -> Nnet:
    """Apply the directives in turn. They may change `nnet` itself."""
    for number, text in lines:
        with located(f"line {number}"):
            line = ConfigLine(text)
            if line.first_word not in _DIRECTIVES:
                raise unknown("directive", line.first_word or text, _DIRECTIVES)
            with located(line.first_word):
                nnet = _DIRECTIVES[line.first_word](nnet, line)
                line.finish()
    return nnet


def _as_block(component: Component) -> Component:
    if isinstance(component, CompositeComponent):
        component.links = [_as_block(link) for link in component.links]
    if not isinstance(component, RepeatedAffineComponent):
        return component
    return BlockAffineComponent(
        blocks=component.blocks,
        linear_params=np.tile(component.linear_params, (component.blocks, 1)),
        bias_params=np.tile(component.bias_params, component.blocks),
        **{name: getattr(component, name) for name in Updatable.fields},
    )


def untie_repeats(nnet: Nnet) -> None:
    """Give each repeat of a RepeatedAffineComponent weights of its own."""
    nnet.components = [_as_block(component) for component in nnet.components]
