"""From stored features to a network's input, with the checks that name what is wrong."""

from typing import Any

import numpy as np

from pykaldi_nnet.errors import NnetError, require
from pykaldi_nnet.matrix.device import CPU, Array, Device, all_finite
from pykaldi_nnet.nnet1.network import Nnet


class FrontEnd:
    """The optional feature transform in front of a network that takes `input_dim` values."""

    def __init__(self, transform: Nnet, input_dim: int, device: Device = CPU) -> None:
        self.transform, self.device = transform.to(device), device
        if transform.components and transform.output_dim != input_dim:
            raise NnetError(
                f"the feature transform gives {transform.output_dim} dimensions, "
                f"but the network takes {input_dim}"
            )
        self.feature_dim = transform.input_dim if transform.components else input_dim

    @classmethod
    def read(cls, filename: str, input_dim: int, device: Device = CPU) -> "FrontEnd":
        return cls(Nnet.read(filename) if filename else Nnet(), input_dim, device)

    def __call__(self, key: str, features: Array, rng: Any = None) -> Array:
        if features.shape[1] != self.feature_dim:
            taker = "feature transform" if self.transform.components else "network"
            raise NnetError(
                f"utterance {key} has {features.shape[1]}-dimensional features, "
                f"but the {taker} takes {self.feature_dim}"
            )
        if not all_finite(features):
            frame = np.flatnonzero(~np.isfinite(features).all(axis=1))[0]
            raise NnetError(f"utterance {key} has NaN or infinite features, first in frame {frame}")
        x = self.transform.forward(self.device.put(features), rng=rng)
        require(
            not self.transform.components or all_finite(x),
            f"the feature transform gives NaN or infinity for utterance {key}",
        )
        return x
