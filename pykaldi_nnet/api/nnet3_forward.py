"""Running an nnet3 network on one device, keeping what is compiled for the next call."""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

from pykaldi_nnet.api.arrays import count, finite_output
from pykaldi_nnet.api.loops import Loop
from pykaldi_nnet.api.model import ComputeOptions, Keyed
from pykaldi_nnet.api.recurrences import with_short_recurrences
from pykaldi_nnet.errors import NnetError, located, require
from pykaldi_nnet.matrix.device import Array, Device, to_host
from pykaldi_nnet.nnet3.collapse import prepare_for_test
from pykaldi_nnet.nnet3.compiler.chunks import Chunks
from pykaldi_nnet.nnet3.inference.chunking import Chunker
from pykaldi_nnet.nnet3.inference.freezing import freeze
from pykaldi_nnet.nnet3.inference.options import ChunkOptions, RunOptions, XvectorOptions
from pykaldi_nnet.nnet3.inference.reach import is_recurrent
from pykaldi_nnet.nnet3.inference.runner import Runner
from pykaldi_nnet.nnet3.inference.utterances import Utterance
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.passes.options import CacheOptions
from pykaldi_nnet.threads import parallel_map

if TYPE_CHECKING:
    from pykaldi_nnet.nnet3.inference.xvectors import XvectorComputer

_WHOLE = 1 << 24  # a chunk that no utterance outgrows
_LOOP_FRAMES = {1: 48, 4: 24, 16: 24}  # in a chunk, by the number of sequences side by side
_LEAST = {"extra_left_context": 0, "extra_right_context": 0}
_LEAST |= {"extra_left_context_initial": -1, "extra_right_context_final": -1}


def _side_by_side(utterances: list[Utterance]) -> Iterator[tuple[int, list[Utterance]]]:
    """Groups of like length, each with a number of sequences that it fills by half or more."""
    rest = sorted(utterances, key=lambda each: -len(each.features))
    while rest:
        lengths = [len(each.features) for each in rest[: max(_LOOP_FRAMES)]]
        size = max(n for n in _LOOP_FRAMES if 2 * sum(lengths[:n]) >= n * lengths[0])
        yield size, rest[:size]
        del rest[:size]


class Forward:
    """`nnet` is a copy on the CPU, which this takes over."""

    def __init__(self, nnet: Nnet, device: Device) -> None:
        require(
            nnet.is_simple,
            "only a network with the nodes input and output, and perhaps ivector, can be run; "
            f"this has the inputs {nnet.input_names} and the outputs {nnet.output_names}",
        )
        self._nnet, self._device = prepare_for_test(nnet), device
        self._recurrent = is_recurrent(self._nnet)
        self._chunkers: dict[ChunkOptions, Chunker] = {}
        self._loops: dict[tuple[int, int, int], Loop] = {}
        self._unloopable: set[int] = set()

    @cached_property
    def _frozen(self) -> Nnet:
        return freeze(self._nnet, self._device)

    @cached_property
    def _frozen_for_few(self) -> Nnet:
        return freeze(with_short_recurrences(self._nnet), self._device)

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self._frozen, self._device, RunOptions())

    def loop(self, frames: int, step: int, sequences: int = 1) -> Loop:
        if (key := (frames, step, sequences)) not in self._loops:
            # The frames after a chunk's last output count towards that output's context.
            sizes = {"subsampling": step, "sequences": sequences, "extra_right": 1 - step}
            chunks = Chunks.of(self._nnet, frames, **sizes)
            few = self._recurrent and sequences < max(_LOOP_FRAMES)
            self._loops[key] = Loop(
                self._frozen_for_few if few else self._frozen, self._device, chunks
            )
        return self._loops[key]

    def outputs(self, given: Keyed, options: ComputeOptions) -> dict[str, Array]:
        settings = {name: count(name, n, _LEAST.get(name, 1)) for name, n in options.items()}
        whole, step = "frames_per_chunk" not in options, settings.get("frame_subsampling_factor", 1)
        for name in settings:
            require(
                not whole or name == "frame_subsampling_factor", f"{name} needs frames_per_chunk"
            )
        period, utterances = settings.pop("online_ivector_period", 0), []
        for key, (x, ivectors) in given.items():
            if ivectors is not None:
                require(len(ivectors), f"utterance {key} has no i-vectors")
                ivectors = to_host(ivectors if period else ivectors[None])
            utterances.append(Utterance(key, to_host(x), ivectors, period))
        if whole and self._recurrent and (outputs := self._looped(utterances, step)):
            return outputs
        settings.setdefault("frames_per_chunk", _WHOLE * step * self._nnet.modulus)
        return self._chunked(utterances, ChunkOptions(**settings))

    def _chunked(self, utterances: list[Utterance], options: ChunkOptions) -> dict[str, Array]:
        if options not in self._chunkers:
            self._chunkers[options] = Chunker(self._nnet, options, None)
        tasks = self._chunkers[options].tasks(utterances, self._runner.batch_frames)
        outputs = {}
        for utterance, group in groupby(self._runner.map(_kept, tasks), lambda piece: piece[0]):
            first, *others = blocks = [block for _, block in group]
            outputs[utterance.key] = self._device.xp.concatenate(blocks) if others else first
        return outputs

    def _looped(self, utterances: list[Utterance], step: int) -> dict[str, Array] | None:
        """One computation serves every length. None if the network cannot loop."""
        if step in self._unloopable:
            return None
        try:
            groups = _side_by_side(utterances)
            jobs = [(self.loop(_LOOP_FRAMES[size], step, size), group) for size, group in groups]
        except NnetError:
            self._unloopable.add(step)
            return None

        def run(job: tuple[Loop, list[Utterance]]) -> list[tuple[str, Array]]:
            loop, group = job
            pairs = zip(group, loop.outputs(group), strict=True)
            return [(each.key, _finite(each, output)) for each, output in pairs]

        mapper: Any = map if len(jobs) == 1 or self._device.is_gpu else parallel_map
        return {key: output for results in mapper(run, jobs) for key, output in results}

    @cached_property
    def _xvectors(self) -> "XvectorComputer":
        from pykaldi_nnet.nnet3.inference.xvectors import XvectorComputer

        require(
            any(each.type == "StatisticsPoolingComponent" for each in self._nnet.components),
            "the model has no statistics pooling, so it gives no embedding; use compute()",
        )
        require("ivector" not in self._nnet.input_names, "embeddings cannot use an i-vector")
        return XvectorComputer(self._nnet.copy(), self._device, RunOptions(), CacheOptions())

    def vectors(self, features: list[Array], chunk_size: int, min_chunk_size: int) -> list[Array]:
        utterances = [Utterance(str(n), to_host(x)) for n, x in enumerate(features)]
        vectors = self._xvectors.vectors(utterances, XvectorOptions(chunk_size, min_chunk_size))
        return [vector.astype("float32") for _, vector in vectors]


def _finite(utterance: Utterance, output: Array) -> Array:
    with located(f"utterance {utterance.key}"):
        return finite_output(output)


def _kept(utterance: Utterance, rows: Array) -> Array:
    return _finite(utterance, rows.copy())
