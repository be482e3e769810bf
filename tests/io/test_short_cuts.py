"""The quick ways of reading and writing give what the general ones give."""

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.entries import ALIGNMENT
from pykaldi_nnet.io.posterior import POSTERIOR
from pykaldi_nnet.io.stream import Reader
from pykaldi_nnet.nnet3.egs.example import packed
from tests.support.data import randn


@pytest.mark.parametrize(
    "line",
    ["[ 0 1 ] [ 7 1 ] ", "[ ] [ 3 1 4 0 ] [ ]", "[ 999999999 0.25 1 1.5e-07 ] [ 2 3 ] ", "[ ]"],
)
def test_tidy_text_posteriors_read_like_untidy_ones(line):
    tidy, untidy = (POSTERIOR.read(Reader.of(text)) for text in (line, f"\t{line}"))
    for name in ("counts", "labels", "weights"):
        np.testing.assert_array_equal(getattr(tidy, name), getattr(untidy, name), strict=True)


@pytest.mark.parametrize("line", ["1 2 x", "1 2147483648", "1 2.5", "1 - 2", "12345678901"])
def test_text_alignments_are_not_read_leniently(line):
    with pytest.raises(NnetError, match="expected a 32-bit integer"):
        ALIGNMENT.read(Reader.of(line))


def test_large_matrices_keep_the_reader_in_step():
    matrices = [randn(n, rows, 300) for n, rows in enumerate([2, 400, 500, 3])]
    data = b"".join(packed(MATRIX, matrix) for matrix in matrices)
    reader = Reader.of(data, binary=True)
    for matrix in matrices:
        np.testing.assert_array_equal(MATRIX.read(reader), matrix)
    assert reader.offset == len(data)
    with pytest.raises(NnetError, match="cut short"):
        MATRIX.read(Reader.of(packed(MATRIX, matrices[1])[:-1], binary=True))
