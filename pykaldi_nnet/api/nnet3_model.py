"""The API on an nnet3 network."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from pykaldi_nnet.api.arrays import computing, count, device_of
from pykaldi_nnet.api.model import ComputeOptions, Keyed, Model
from pykaldi_nnet.api.nnet3_forward import Forward
from pykaldi_nnet.api.streaming import Stream
from pykaldi_nnet.api.training import Learner, TrainingOptions
from pykaldi_nnet.api.weights import Weight, declared_weights
from pykaldi_nnet.errors import require
from pykaldi_nnet.io.files import Filename
from pykaldi_nnet.io.stream import Reader
from pykaldi_nnet.matrix.device import CPU, Array, Device, beside, seeded
from pykaldi_nnet.nnet3.building import configured, numbered
from pykaldi_nnet.nnet3.component import Component
from pykaldi_nnet.nnet3.components.normalize import BatchNormComponent
from pykaldi_nnet.nnet3.descriptors import Descriptor, Source
from pykaldi_nnet.nnet3.model_files import ACOUSTIC_MODEL, NNET, AcousticModel, write_am
from pykaldi_nnet.nnet3.network import DescriptorNode, Nnet, OutputNode
from pykaldi_nnet.nnet3.operations import check_finite
from pykaldi_nnet.nnet3.surgery import remove_nodes, remove_orphans


def _moments(batchnorm: BatchNormComponent) -> dict[str, Array]:
    mean, variance = batchnorm.file_form().values()
    return {"mean": mean, "variance": variance.clip(0) if batchnorm.count else mean * 0 + 1}


def _set_moment(batchnorm: BatchNormComponent, name: str, values: Array) -> None:
    moments = (_moments(batchnorm) | {name: values}).values()
    batchnorm.stats_sum, batchnorm.stats_sumsq = (
        beside(batchnorm.stats_sum, moment.astype(np.float64)) for moment in moments
    )
    batchnorm.count = batchnorm.count or 1.0
    batchnorm.from_file_form()


def _named_weights(name: str, component: Component) -> Iterator[tuple[str, Weight]]:
    yield from declared_weights(name, component, (*component.statistics, "self_repair_config"))
    for number, link in enumerate(getattr(component, "links", ()), 1):
        yield from _named_weights(f"{name}.{number}", link)
    if isinstance(component, BatchNormComponent):
        for moment, value in _moments(component).items():
            least = 0 if moment == "variance" else -np.inf
            yield f"{name}.{moment}", Weight(value, partial(_set_moment, component, moment), least)


class Nnet3Model(Model):
    kind = "nnet3"

    def __init__(self, stored: Nnet | AcousticModel) -> None:
        super().__init__()
        self._acoustic = stored if isinstance(stored, AcousticModel) else None
        self._nnet = nnet = stored.nnet if isinstance(stored, AcousticModel) else stored
        check_finite(nnet)
        self._input_dims = {name: nnet.input_dim(name) for name in nnet.input_names}
        self._output_dim = nnet.output_dim()

    @classmethod
    def _read(cls, reader: Reader) -> Self:
        return cls((NNET if reader.peek_token() == "<Nnet3>" else ACOUSTIC_MODEL).read(reader))

    @classmethod
    def _create(cls, config: str, seed: int) -> Self:
        return cls(configured(Nnet(), numbered(config), seeded(seed)))

    def __repr__(self) -> str:
        return super().__repr__() if self._nnet.is_simple else "<nnet3 model>"

    @property
    def input_dim(self) -> int:
        dim = self._input_dims.get("input")
        require(dim, f"the model has no node called input, only {', '.join(self._input_dims)}")
        return dim or 0

    @property
    def output_dim(self) -> int:
        require(self._output_dim, "the model has no node called output; with_output() picks one")
        return self._output_dim or 0

    @property
    def ivector_dim(self) -> int | None:
        return self._input_dims.get("ivector")

    @property
    def priors(self) -> Array | None:
        model = self._acoustic
        return model.priors.copy() if model and len(model.priors) else None

    @computing()
    def save(self, path: Filename, *, binary: bool = True) -> None:
        if self._acoustic:
            write_am(self._acoustic, path, binary=binary)
        else:
            self._nnet.write(path, binary=binary)

    def _exported(self, subsampling: int) -> Any:
        from pykaldi_nnet.export.onnx.nnet3 import ExportOptions, export_nnet3

        return export_nnet3(self._copy(), ExportOptions(frame_subsampling_factor=subsampling))

    def with_output(self, name: str) -> Model:
        nnet = self._copy()
        node = nnet.nodes[index := nnet.node_index(name)]
        reads = (
            node.descriptor if isinstance(node, DescriptorNode) else Descriptor((Source(index),))
        )
        outputs = [nnet.node_index(each) for each in nnet.output_names]
        nnet.nodes.append(OutputNode("output", reads, getattr(node, "objective", "linear")))
        return Nnet3Model(remove_orphans(remove_nodes(nnet, outputs), inputs_too=True))

    @computing()
    def stream(self, *, frame_subsampling_factor: int = 1, frames_per_chunk: int = 20) -> Stream:
        step = count("frame_subsampling_factor", frame_subsampling_factor)
        return Stream(self, step, count("frames_per_chunk", frames_per_chunk))

    def _copy(self) -> Nnet:
        return self._nnet.copy().to(CPU)

    def _stored(self) -> Nnet | AcousticModel:
        return replace(self._acoustic, nnet=self._copy()) if self._acoustic else self._copy()

    def _weights(self) -> dict[str, Weight]:
        named = (_named_weights(*pair) for pair in self._nnet.named_components())
        return {name: weight for pairs in named for name, weight in pairs}

    def _forward(self, device: Device) -> Forward:
        if (forward := self._prepared.get(device)) is None:
            forward = self._prepared.setdefault(device, Forward(self._copy(), device))
        assert isinstance(forward, Forward)
        return forward

    def _compute(
        self, utterances: Keyed, device: Device, options: ComputeOptions
    ) -> dict[str, Array]:
        return self._forward(device).outputs(utterances, options)

    def _embed(self, features: list[Array], chunk_size: int, min_chunk_size: int) -> list[Array]:
        return self._forward(device_of(features[0])).vectors(features, chunk_size, min_chunk_size)

    def _new_learner(self, options: TrainingOptions) -> Learner:
        from pykaldi_nnet.api.nnet3_training import Nnet3Learner

        return Nnet3Learner(self._nnet, options)
