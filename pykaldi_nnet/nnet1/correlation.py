"""Two ways to slide filters along the columns of each frame, both a few large products.

    y[n, p, f] = bias[f] + Σ x[n, c, p · step + d] · filters[f, c, d], over channels c and taps d

Matrices have a row for each n or f, with the other two axes flattened.
"""

import functools
from typing import NamedTuple

import numpy as np

from pykaldi_nnet.matrix.blas import gemm
from pykaldi_nnet.matrix.device import Array, beside, empty, namespace, zeros
from pykaldi_nnet.matrix.reductions import column_sum
from pykaldi_nnet.nnet1.layout import by_block

_SPECTRAL_SHARE = 0.6  # its products are smaller, so it needs this few operations to be faster


class Geometry(NamedTuple):
    channels: int
    length: int
    taps: int
    step: int
    patches: int
    filters: int


def window_members(array: Array, size: int, step: int) -> list[Array]:
    """Windows slide along axis 1. View k holds the k-th member of every window."""
    return [array[:, k : array.shape[1] - size + k + 1 : step] for k in range(size)]


def _transposed_rows(matrix: Array, width: int) -> Array:
    """Each row, read as a matrix of `width` columns, transposed."""
    return by_block(matrix, width).transpose(0, 2, 1).copy(order="C").reshape(matrix.shape)


class Direct:
    """Gathers a row for each patch, ending in a 1 for the bias.

    Channels are innermost, so that a patch is one run of memory and is quick to copy.
    """

    def __init__(self, geometry: Geometry, x: Array, filters: Array) -> None:
        self.geometry, width = geometry, filters.shape[1]
        self.filters = _transposed_rows(filters, geometry.taps)
        places = _transposed_rows(x, geometry.length)
        strides = places.strides[0], geometry.step * geometry.channels * x.itemsize, x.itemsize
        patches = empty(x, len(x), geometry.patches, width + 1)
        patches[:, :, :-1] = namespace(x).lib.stride_tricks.as_strided(
            places, (len(x), geometry.patches, width), strides
        )
        patches[:, :, -1] = 1
        self.patches = patches.reshape(-1, width + 1)

    def output(self, bias: Array) -> Array:
        weights = namespace(bias).concatenate([self.filters, bias[:, None]], axis=1)
        return gemm(self.patches, weights.T).reshape(-1, self.geometry.patches * len(bias))

    def input_derivative(self, dy: Array) -> Array:
        channels, length, taps, step, patches, filters = self.geometry
        by_patch = gemm(dy.reshape(-1, filters), self.filters).reshape(-1, patches, taps, channels)
        dx = zeros(dy, len(dy), length, channels)
        for tap, places in enumerate(window_members(dx, taps, step)):
            places += by_patch[:, :, tap]
        return _transposed_rows(dx.reshape(len(dy), length * channels), channels)

    def gradients(self, dy: Array) -> tuple[Array, Array]:
        """By the filters and by the bias."""
        both = gemm(dy.reshape(-1, self.geometry.filters).T, self.patches)
        return _transposed_rows(both[:, :-1], self.geometry.channels), both[:, -1].copy()


@functools.cache
def _waves(geometry: Geometry) -> tuple[Array, Array, Array]:
    """Matrices with Σₘ inputs[m, i] taps[m, d] outputs[m, p] = 1 where i = p · step + d, else 0.

    That is the mean of cos(θ (i - d - p · step)) over the Fourier frequencies θ, and
    cos(a + b + c) = 4/3 Σ cos(a + φ) cos(b + φ) cos(c + φ), over the three φ = 2πj/3.
    """
    length = geometry.length
    terms = [(k, 0, 1.0) for k in ([0] if length % 2 else [0, length // 2])]
    terms += [(k, j, 2 * 4 / 3) for k in range(1, (length + 1) // 2) for j in range(3)]
    k, j, weight = np.array(terms).T[:, :, None]

    def wave(places: Array) -> Array:
        values: Array = np.cos(2 * np.pi * (k * places / length + j / 3))
        return values

    return (
        wave(np.arange(length)) * weight / length,
        wave(-np.arange(geometry.taps)),
        wave(-np.arange(geometry.patches) * geometry.step),
    )


class Spectral:
    """Multiplies in a Fourier basis: 1.5 products for each place, whatever the number of taps.

    Its arrays have the axes (wave, row, channel or filter). Wave 0 is constant: it takes the bias.
    """

    def __init__(self, geometry: Geometry, x: Array, filters: Array) -> None:
        self.geometry = geometry
        self.inputs, self.taps, self.outputs = (
            beside(x, waves.astype(x.dtype)) for waves in _waves(geometry)
        )
        self.x, self.filters = self._analyse(x, self.inputs), self._analyse(filters, self.taps)
        self._dy: Array | None = None

    def _analyse(self, matrix: Array, waves: Array) -> Array:
        spectrum = gemm(waves, matrix.reshape(-1, waves.shape[1]).T)
        return spectrum.reshape(len(waves), len(matrix), self.geometry.channels)

    def _synthesise(self, spectrum: Array, waves: Array) -> Array:
        return gemm(spectrum.reshape(len(waves), -1).T, waves).reshape(spectrum.shape[1], -1)

    def _derivative(self, dy: Array) -> Array:
        """The spectrum of `dy`; computed once, for both its users."""
        if self._dy is None:
            self._dy = empty(dy, len(self.outputs), len(dy), self.geometry.filters)
            by_patch = by_block(dy, self.geometry.filters)
            namespace(dy).matmul(self.outputs, by_patch, out=self._dy.swapaxes(0, 1))
        return self._dy

    def output(self, bias: Array) -> Array:
        spectrum = self.x @ self.filters.swapaxes(1, 2)
        spectrum[0] += bias
        y: Array = self.outputs.T @ spectrum.swapaxes(0, 1)
        return y.reshape(len(y), self.geometry.patches * len(bias))

    def input_derivative(self, dy: Array) -> Array:
        return self._synthesise(self._derivative(dy) @ self.filters, self.inputs)

    def gradients(self, dy: Array) -> tuple[Array, Array]:
        """By the filters and by the bias."""
        spectrum = self._derivative(dy)
        by_filter = spectrum.swapaxes(1, 2) @ self.x
        return self._synthesise(by_filter, self.taps), column_sum(spectrum[0])


def fastest(geometry: Geometry) -> type[Direct] | type[Spectral]:
    channels, length, taps, _, patches, filters = geometry
    direct = patches * taps * channels * filters
    spectral = 1.5 * length * (channels * filters + channels * length + patches * filters)
    return Spectral if spectral < _SPECTRAL_SHARE * direct else Direct
