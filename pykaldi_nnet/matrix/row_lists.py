"""Lists of rows that are worked out once on the host and then used on either device."""

import numpy as np

from pykaldi_nnet.matrix.device import Array, beside, empty, namespace


class Resident:
    """A host array, copied to a GPU at most once."""

    def __init__(self, array: Array) -> None:
        self._host = array
        self._copy: Array | None = None

    def beside(self, like: Array) -> Array:
        if namespace(like) is np:
            return self._host
        if self._copy is None:
            self._copy = beside(like, self._host)
        return self._copy


def run_sums(matrix: Array, starts: Array, axis: int) -> Array:
    """The sum from each start to the next. CuPy subtracts running totals, so it needs float64."""
    xp = namespace(matrix)
    sums: Array = xp.add.reduceat(matrix, starts, axis, None if xp is np else np.float64)
    return sums


class RowRanges:
    """Runs of rows, each a start and a stop. None is empty."""

    def __init__(self, ranges: Array) -> None:
        self._starts, self._lengths = ranges[:, 0], ranges[:, 1] - ranges[:, 0]
        self._longest = int(self._lengths.max(initial=0))
        self._resident = Resident(np.stack([self._starts, self._lengths]))
        self._are_rows = self._longest == 1 and (np.diff(self._starts, prepend=-1) == 1).all()

    def sums(self, matrix: Array) -> Array:
        """The sum over each run. The result may be a view of `matrix`."""
        count = len(self._starts)
        if self._are_rows:
            return matrix[:count]
        sums = empty(matrix, count, matrix.shape[1])
        if count <= self._longest:
            for row, (start, length) in enumerate(zip(self._starts, self._lengths, strict=True)):
                sums[row] = matrix[start : start + length].sum(axis=0)
            return sums
        starts, lengths = self._resident.beside(matrix)
        sums[...], shortest = matrix[starts], int(self._lengths.min())
        for step in range(1, self._longest):
            if step < shortest:
                sums += matrix[starts + step]
            else:
                going = lengths > step
                sums += matrix[starts + step * going] * going[:, None]
        return sums
