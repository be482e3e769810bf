"""Making and comparing test data."""

import re

import numpy as np
import pytest

from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.tables import TableWriter, read_table
from pykaldi_nnet.matrix.device import to_host

_NUMBER = re.compile(r"(?<![\w.])(-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf))")


def randn(seed, *shape, dtype=np.float32):
    """The same numbers in every numpy release, as recordings of Kaldi need."""
    return np.random.RandomState(seed).standard_normal(shape).astype(dtype)


def relative_error(got, wanted):
    got, wanted = (np.asarray(to_host(a), np.float64) for a in (got, wanted))
    assert got.shape == wanted.shape
    return np.linalg.norm(got - wanted) / max(np.linalg.norm(wanted), 1e-30)


def save_table(wspecifier, entries, codec=MATRIX):
    with TableWriter(wspecifier, codec) as writer:
        for key, value in entries.items():
            writer.write(key, value)


def load_table(rspecifier, codec=MATRIX):
    return dict(read_table(rspecifier, codec))


def assert_tables_close(got, wanted, tolerance=1e-4, codec=MATRIX):
    got, wanted = load_table(got, codec), load_table(wanted, codec)
    assert list(got) == list(wanted) and wanted
    for key in wanted:
        assert relative_error(got[key], wanted[key]) < tolerance, key


def assert_same_text(got, wanted, rel=1e-3, abs=1e-4):
    """The same words and layout, with numbers that agree."""
    got, wanted = _NUMBER.split(got), _NUMBER.split(wanted)
    assert got[0::2] == wanted[0::2]
    numbers = [list(map(float, parts[1::2])) for parts in (got, wanted)]
    assert numbers[0] == pytest.approx(numbers[1], rel=rel, abs=abs, nan_ok=True)


def numeric_gradient(loss, array, step=1e-6):
    """Central differences of `loss()` in each element of a float64 array."""
    gradient = np.zeros_like(array)
    for place in np.ndindex(array.shape):
        value = array[place]
        array[place] = value + step
        above = loss()
        array[place] = value - step
        gradient[place] = (above - loss()) / (2 * step)
        array[place] = value
    return gradient
