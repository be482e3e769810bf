"""Products with a matrix that never changes, as in a trained network.

BLAS repacks both operands of every large product. With AVX-512, OpenBLAS has kernels for small
products that pack nothing, so here the matrix is laid out once in narrow panels, and one batched
call multiplies each panel by tiles of a few rows. That is faster, but runs on one core.
"""

import functools
import math
from itertools import pairwise

import numpy as np

from pykaldi_nnet.matrix.blas import gemm
from pykaldi_nnet.matrix.device import Array, empty

TILED_ROWS = 288
"""The best number of rows for one call: every height of tile divides it."""

SMALL_PRODUCT = 1_000_000  # OpenBLAS's limit on rows × columns × inner size

_WIDTH, _MAX_DEPTH = 64, 1280
_HEIGHTS = (72, 36, 24, 18, 12)  # the kernels work on six rows at a time
_WITH_SMALL_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}


@functools.cache
def has_small_kernels() -> bool:
    from threadpoolctl import threadpool_info

    return any(library.get("architecture") in _WITH_SMALL_KERNELS for library in threadpool_info())


class _Panels:
    def __init__(self, matrix: Array) -> None:
        depth, columns = matrix.shape
        self._height = next(h for h in _HEIGHTS if h * depth * _WIDTH <= SMALL_PRODUCT)
        self._groups = []
        for start, stop in pairwise(sorted({0, columns - columns % _WIDTH, columns})):
            width = min(stop - start, _WIDTH)
            panels = empty(matrix, (stop - start) // width, 1, depth, width)
            panels[:, 0] = matrix[:, start:stop].reshape(depth, -1, width).swapaxes(0, 1)
            self._groups.append((slice(start, stop), panels))

    def multiply(self, x: Array, out: Array) -> None:
        whole = len(x) - len(x) % self._height
        for start, stop in (0, whole), (whole, len(x)):
            if height := min(stop - start, self._height):
                tiles = x[start:stop].reshape(1, -1, height, x.shape[1])
                for columns, panels in self._groups:
                    target = out[start:stop, columns].reshape(-1, height, *panels.shape[::3])
                    np.matmul(tiles, panels, out=target.transpose(2, 0, 1, 3), order="C")


class FrozenProduct:
    """x ↦ x `matrix`. Unless `tiled`, this is a plain `gemm`."""

    def __init__(self, matrix: Array, tiled: bool) -> None:
        self._matrix = None if tiled else matrix
        layers = math.ceil(len(matrix) / _MAX_DEPTH) if tiled else 0
        bounds = np.linspace(0, len(matrix), layers + 1).astype(int).tolist()
        self._layers = [(slice(*ends), _Panels(matrix[slice(*ends)])) for ends in pairwise(bounds)]

    def __call__(self, x: Array, out: Array, add: bool = False) -> None:
        if self._matrix is not None:
            gemm(x, self._matrix, out, beta=add)
        for inner, panels in self._layers:
            if add or inner.start:
                panels.multiply(x[:, inner], term := empty(out, *out.shape))
                out += term
            else:
                panels.multiply(x[:, inner], out)
