"""Each kind of object, in each form, byte for byte as Kaldi has it."""

import struct
from pathlib import Path

import kaldiio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io import arrays as codecs
from pykaldi_nnet.io import codec as scalars
from pykaldi_nnet.io.arrays import DOUBLE_MATRIX, MATRIX, VECTOR
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.compressed import CompressedMatrix, Method
from pykaldi_nnet.io.entries import ALIGNMENT
from pykaldi_nnet.io.files import read_object
from pykaldi_nnet.io.posterior import POSTERIOR, Posterior
from tests.support.data import load_table, randn, save_table
from tests.support.streams import SEEDED, assert_damage_is_handled, reread, written

MATRICES = {f"m{rows}": 30 * randn(rows, rows, 5) for rows in (1, 2, 3, 4, 5, 8, 9, 70)}
MATRICES |= {"flat": np.full((12, 3), -2.5, np.float32), "small": abs(randn(0, 20, 4)) * 1e-5}
NOTHING = np.zeros(0, np.int32)
TABLES = {
    "matrix": ("copy-matrix", MATRIX, MATRICES | {"empty": np.zeros((0, 0), np.float32)}),
    "vector": ("copy-vector", VECTOR, {"a": randn(0, 7) * 1e9, "empty": randn(0, 0)}),
    "alignment": ("copy-int-vector", ALIGNMENT, {"a": np.int32([3, -1, 2**31 - 1]), "b": NOTHING}),
    "posterior": (
        "copy-post",
        POSTERIOR,
        {
            "hard": Posterior.of_alignment(np.int32([4, 4, 0])),
            "soft": Posterior(np.int32([2, 0, 1]), np.int32([1, 7, 3]), randn(0, 3)),
            "none": Posterior.of_alignment(NOTHING),
        },
    ),
}


def data(name):
    return Path(name).read_bytes()


@pytest.mark.parametrize("kind", TABLES)
def test_tables_are_byte_identical(kaldi, kind):
    program, codec, entries = TABLES[kind]
    save_table("ark:ours.ark", entries, codec)
    save_table("ark,t:ours.txt", entries, codec)
    kaldi(
        f"{program} ark:ours.ark ark:kaldi.ark; {program} ark:ours.ark ark,t:kaldi.txt;"
        f"{program} ark:ours.txt ark:reread.ark"
    )
    assert (data("ours.ark"), data("ours.txt")) == (data("kaldi.ark"), data("kaldi.txt"))
    for source, wanted in [("kaldi.ark", "kaldi.ark"), ("kaldi.txt", "reread.ark")]:
        save_table("ark:again.ark", load_table(f"ark:{source}", codec), codec)
        assert data("again.ark") == data(wanted)


@pytest.mark.parametrize("method", Method, ids=lambda method: method.name)
def test_compression_is_byte_identical(kaldi, method):
    save_table("ark:plain.ark", MATRICES)
    kaldi(
        f"copy-feats --compress=true --compression-method={method.value} "
        "ark:plain.ark ark:kaldi.ark;"
        "copy-feats ark:kaldi.ark ark:expanded.ark"
    )
    packed = {key: CompressedMatrix.compress(matrix, method) for key, matrix in MATRICES.items()}
    save_table("ark:ours.ark", packed, Codec(CompressedMatrix.read, lambda w, m: m.write(w)))
    assert data("ours.ark") == data("kaldi.ark")
    save_table("ark:again.ark", load_table("ark:kaldi.ark"))
    assert data("again.ark") == data("expanded.ark")


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e38])
def test_values_that_cannot_be_compressed(value):
    with pytest.raises(NnetError, match="cannot compress"):
        CompressedMatrix.compress(np.float32([[0, value]]))


def test_kaldis_empty_compressed_matrix_does_not_spoil_the_next_entry(kaldi):
    save_table("ark:plain.ark", {"a": np.zeros((0, 0), np.float32), "b": MATRICES["m9"]})
    kaldi("copy-feats --compress=true ark:plain.ark ark:kaldi.ark")
    assert [m.shape for m in load_table("ark:kaldi.ark").values()] == [(0, 0), (9, 5)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3, 4), (5,)])
def test_kaldiio_reads_what_we_write_and_the_reverse(dtype, shape):
    name = "DOUBLE_" * (dtype is np.float64) + ("MATRIX" if len(shape) == 2 else "VECTOR")
    values = randn(0, *shape, dtype=dtype)
    save_table("ark,scp:ours.ark,ours.scp", {"k": values}, getattr(codecs, name))
    kaldiio.save_ark("theirs.ark", {"k": values}, scp="theirs.scp")
    assert np.array_equal(kaldiio.load_scp("ours.scp")["k"], values)
    assert np.array_equal(load_table("scp:theirs.scp", getattr(codecs, name))["k"], values)


def test_float_and_double_read_as_each_other():
    save_table("ark:d.ark", {"k": randn(0, 2, 3, dtype="d")}, DOUBLE_MATRIX)
    assert np.array_equal(load_table("ark:d.ark")["k"], randn(0, 2, 3))


@pytest.mark.parametrize(
    "text",
    [
        b"[ 1 -inf\n 0.5 4 ]",
        b"\xef\xbb\xbf [\r\n1\t-inf \r\n\r\n .5 4e0 ]\r\n",
        b"[1 -Infinity; 0.5 4]",
    ],
)
def test_text_matrices_as_people_save_them(text):
    Path("m").write_bytes(text)
    assert read_object("m", MATRIX).tolist() == [[1, -np.inf], [0.5, 4]]


HUGE = b"\0BFM " + struct.pack("<bibi", 4, 10**9, 4, 10**9)


@pytest.mark.parametrize(
    ("content", "codec", "cause"),
    [
        (b"[ 1 2\n 3 ]", MATRIX, "row 2 of the matrix: 1 values, but row 1 has 2"),
        (b"[ 1 2\n 3 x ]", MATRIX, "row 2 of the matrix: expected a number, found 'x'"),
        (b"[ 1 2", MATRIX, "cut short"),
        (HUGE, MATRIX, "cut short"),
        (b"\0BFM " + struct.pack("<bibi", 4, -1, 4, 1), MATRIX, "damaged size"),
        (b"\0BCM " + struct.pack("<ffii", 0, 1, 2**30, 2**30), MATRIX, "cut short"),
        (b"\0BFV " + struct.pack("<bif", 4, 2, 1), VECTOR, "cut short"),
        (
            b"\0BFV " + struct.pack("<bif", 4, 1, 1),
            MATRIX,
            "expected a matrix, but this is a vector",
        ),
        (b"[ 1 2\n 3 4 ]", VECTOR, "several rows"),
        (b"RIFF\x24\0\0\0WAVE", MATRIX, "WAV audio"),
        (b"PKL\x80\x04", MATRIX, "pickled"),
        (b"", MATRIX, "empty"),
        (b"1 1 2\n", POSTERIOR, "ali-to-post"),
        (b"\0B" + struct.pack("<bibibi", 4, 2, 4, 7, 4, 7), POSTERIOR, "ali-to-post"),
        (b"1 2.5\n", ALIGNMENT, "found '2.5'"),
        (b"1 99999999999\n", ALIGNMENT, "32-bit"),
    ],
)
@pytest.mark.parametrize("name", ["bad", "cat bad |"])
def test_bad_objects_are_refused_with_the_cause(content, codec, cause, name):
    Path("bad").write_bytes(content)
    with pytest.raises(NnetError) as refusal:
        read_object(name, codec)
    assert str(refusal.value).startswith(f"{name}: ") and cause in str(refusal.value)


# Quarters of small integers are exact in seven digits.
_REALS = st.integers(-4000, 4000).map(lambda n: n / 4)
_INTS = st.integers(-(2**31), 2**31 - 1)
_PAIRS = st.lists(st.lists(st.tuples(_INTS, _REALS), max_size=3), max_size=4)


def _posterior(frames):
    pairs = [pair for frame in frames for pair in frame]
    labels, weights = np.int32([p[0] for p in pairs]), np.float32([p[1] for p in pairs])
    return Posterior(np.int32([len(frame) for frame in frames]), labels, weights)


def _floats(dtype, ndim):
    return arrays(dtype, array_shapes(min_dims=ndim, max_dims=ndim), elements=_REALS)


VALUES = st.one_of(
    st.tuples(st.just(codec), values)
    for codec, values in [
        (scalars.INT, _INTS),
        (scalars.FLOAT, _REALS),
        (scalars.DOUBLE, _REALS),
        (scalars.BOOL, st.booleans()),
        (scalars.TOKEN, st.text("<>aé/-", min_size=1)),
        (codecs.MATRIX, _floats(np.float32, 2)),
        (codecs.DOUBLE_MATRIX, _floats(np.float64, 2)),
        (codecs.VECTOR, _floats(np.float32, 1)),
        (codecs.INT_VECTOR, st.lists(_INTS, max_size=4).map(np.int32)),
        (ALIGNMENT, st.lists(_INTS, max_size=4).map(np.int32)),
        (POSTERIOR, _PAIRS.map(_posterior)),
    ]
)


@SEEDED
@given(VALUES, st.booleans())
def test_any_value_survives_a_round_trip(case, binary):
    codec, value = case
    assert written(codec, reread(codec, value, binary), True) == written(codec, value, True)


@SEEDED
@given(VALUES, st.booleans(), st.integers(0, 60), st.binary(max_size=3), st.booleans())
def test_damaged_data_is_read_or_cleanly_refused(case, binary, place, noise, cut):
    assert_damage_is_handled(*case, binary, place, noise, cut)
