"""Reading utterances with their i-vectors, and checking them against the network."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass

import numpy as np

from pykaldi_nnet.errors import require
from pykaldi_nnet.io.arrays import MATRIX, VECTOR
from pykaldi_nnet.io.tables import RandomAccessTable, read_table
from pykaldi_nnet.logs import log
from pykaldi_nnet.matrix.device import Array, all_finite
from pykaldi_nnet.nnet3.inference.options import IvectorOptions
from pykaldi_nnet.nnet3.network import Nnet

_MAX_IVECTOR_SHORTFALL = 50  # frames
_MAX_PADDING = 1 << 20


@dataclass(eq=False)
class Utterance:
    key: str
    features: Array
    ivectors: Array | None = None
    """A row for every `period` frames; with period 0, one row for all."""
    period: int = 0

    def frames(self, first: int, count: int) -> Array:
        """Beyond the ends of the utterance, its first and last frames repeat."""
        if first >= 0 and first + count <= len(self.features):
            return self.features[first : first + count]
        require(
            count <= len(self.features) + _MAX_PADDING,
            f"utterance {self.key} would be padded to {count} frames, by more than {_MAX_PADDING}: "
            "lower the chunk size or the extra context",
        )
        return self.features.take(np.arange(first, first + count), axis=0, mode="clip")

    def ivector(self, frame: int) -> Array | None:
        if self.ivectors is None:
            return None
        row, last = frame // self.period if self.period else 0, len(self.ivectors) - 1
        needed = min(frame, len(self.features) - 1)
        require(
            not self.period
            or (needed // self.period - last) * self.period <= _MAX_IVECTOR_SHORTFALL,
            f"utterance {self.key} needs an i-vector for frame {needed}, but has only {last + 1} "
            f"rows of them; is --online-ivector-period={self.period} right?",
        )
        ivector: Array = self.ivectors[min(row, last)]
        return ivector


class Utterances:
    """The usable utterances of a table. The others are warned of and counted."""

    def __init__(self, rspecifier: str, nnet: Nnet, options: IvectorOptions | None = None) -> None:
        require(
            nnet.is_simple,
            "the network needs nodes named input and output, and no other input but ivector; it "
            f"has the inputs {nnet.input_names} and the outputs {nnet.output_names}",
        )
        self.rspecifier, self._options = rspecifier, options or IvectorOptions()
        self._dim, self._ivector_dim = nnet.input_dim(), nnet.input_dim("ivector")
        self.failed = self.frames = 0
        if self._options.ivectors or self._options.online_ivectors:
            require(self._ivector_dim, "i-vectors are given, but the network has no ivector input")
        else:
            advice = "give --ivectors or --online-ivectors" if options else "this tool has none"
            require(
                not self._ivector_dim,
                f"the network needs i-vectors of dimension {self._ivector_dim}: {advice}",
            )

    def skip(self, message: str, *arguments: object) -> None:
        log.warning(message, *arguments)
        self.failed += 1

    def __iter__(self) -> Iterator[Utterance]:
        with (
            self._ivector_table() as table,
            closing(read_table(self.rspecifier, MATRIX)) as entries,
        ):
            for key, features in entries:
                if utterance := self._utterance(key, features, table):
                    self.frames += len(features)
                    yield utterance

    def _ivector_table(self) -> AbstractContextManager[RandomAccessTable[Array] | None]:
        options = self._options
        if options.online_ivectors:
            return RandomAccessTable(options.online_ivectors, MATRIX)
        if options.ivectors:
            return RandomAccessTable(options.ivectors, VECTOR, options.utt2spk)
        return nullcontext()

    def _utterance(
        self, key: str, features: Array, table: RandomAccessTable[Array] | None
    ) -> Utterance | None:
        if not len(features):
            self.skip("Zero-length utterance: %s", key)
            return None
        _check(key, "features", features, self._dim)
        if table is None:
            return Utterance(key, features)
        period = self._options.online_ivector_period if self._options.online_ivectors else 0
        if (ivectors := table.get(key)) is None or not ivectors.size:
            self.skip(
                "No %s available for utterance %s", "online iVector" if period else "iVector", key
            )
            return None
        _check(key, "i-vectors", ivectors := np.atleast_2d(ivectors), self._ivector_dim)
        return Utterance(key, features, ivectors, period)


def _check(key: str, what: str, matrix: Array, dim: int | None) -> None:
    require(
        matrix.shape[1] == dim,
        f"utterance {key} has {what} of dimension {matrix.shape[1]}, but the network takes {dim}",
    )
    require(all_finite(matrix), f"the {what} of utterance {key} have NaN or infinity")
