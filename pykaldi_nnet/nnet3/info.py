"""Descriptions of models, in the layout that Kaldi's scripts parse."""

import numpy as np

from pykaldi_nnet.nnet3.building import node_lines
from pykaldi_nnet.nnet3.compiler.context import simple_context
from pykaldi_nnet.nnet3.model_files import AcousticModel
from pykaldi_nnet.nnet3.network import Nnet


def headline(nnet: Nnet) -> list[str]:
    lines = [f"num-parameters: {nnet.num_parameters}", f"modulus: {nnet.modulus}"]
    if not nnet.is_simple:
        return lines
    left, right = simple_context(nnet)
    return [f"left-context: {left}", f"right-context: {right}", *lines]


def nnet_info(nnet: Nnet) -> str:
    components = (f"component name={name} type={c.info()}" for name, c in nnet.named_components())
    return "\n".join([*headline(nnet), *node_lines(nnet, dims=True).values(), *components, ""])


def am_headline(model: AcousticModel) -> list[str]:
    nnet, priors = model.nnet, model.priors
    lines = [
        f"input-dim: {nnet.input_dim() or -1}",
        f"ivector-dim: {nnet.input_dim('ivector') or -1}",
        f"num-pdfs: {nnet.output_dim() or -1}",
        f"prior-dimension: {len(priors)}",
    ]
    if len(priors):
        figures = {"sum": priors.sum(dtype=np.float64), "min": priors.min(), "max": priors.max()}
        lines += [f"prior-{name}: {value:g}" for name, value in figures.items()]
    return lines


def am_info(model: AcousticModel) -> str:
    return "\n".join([*am_headline(model), "# Nnet info follows.", nnet_info(model.nnet)])
