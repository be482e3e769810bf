import os
from pathlib import Path

import numpy as np
import pytest

import pykaldi_nnet as pk
from tests.support.data import randn

VALUES = {
    "matrix": randn(0, 3, 4, dtype=np.float64).T,
    "vector": [1, 2.5],
    "int-vector": np.array([3, -1, 7]),
}


def write(specifier, kind, **entries):
    with pk.write_table(specifier, kind) as table:
        for key, value in entries.items():
            table[key] = value


@pytest.mark.parametrize("form", "bt")
@pytest.mark.parametrize("kind", VALUES)
def test_values_come_back_as_the_callers_own(kind, form):
    write(f"ark,scp,{form}:a.ark,a.scp", kind, u1=VALUES[kind], u2=VALUES[kind])
    for specifier in "ark:a.ark", "scp:a.scp", "ark:cat a.ark |":
        entries = dict(pk.read_table(specifier, kind))
        assert list(entries) == ["u1", "u2"]
        with pk.open_table(specifier, kind) as table:
            assert "u2" in table and "u3" not in table and table.get("u3") is None
            for value in entries["u1"], table["u1"], table["u1"]:
                assert value.dtype == (np.int32 if kind == "int-vector" else np.float32)
                assert np.allclose(value, VALUES[kind])
                value[...] = 0


def test_posteriors_are_those_of_the_tools(ours):
    write("ark:ali", "int-vector", u1=[4, 2])
    ours("ali-to-post ark:ali ark:post")
    soft = pk.Posterior([2, 0], [1, 5], [0.25, 0.75])
    write("ark,t:text", "posterior", **dict(pk.read_table("ark:post", "posterior")), u2=soft)
    assert Path("text").read_text() == "u1 [ 4 1 ] [ 2 1 ] \nu2 [ 1 0.25 5 0.75 ] [ ] \n"


def test_gpu_arrays_are_written(gpu):
    write("ark:a", "matrix", u1=gpu.put(randn(0, 2, 3)))
    assert (next(pk.read_table("ark:a"))[1] == randn(0, 2, 3)).all()


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("matrix", [1, 2], r"ark:a: key u1: expected a matrix, not an array of shape \[2\]"),
        ("matrix", [[1], [2, 3]], "must be an array of numbers"),
        ("vector", ["x"], "must be real numbers"),
        ("int-vector", [1.5], "must be integers"),
        ("int-vector", [2**40], "32 bits"),
        ("posterior", [[(1, 1.0)]], "expected a Posterior"),
        ("posterior", pk.Posterior([2], [1], [1]), "add up to its 1 labels"),
        ("matrices", [[1]], "did you mean matrix"),
    ],
)
def test_bad_values_are_refused_and_leave_no_file(kind, value, message):
    with pytest.raises(pk.NnetError, match=message):
        write("ark:a", kind, u1=value)
    assert os.listdir() == []


def test_the_callers_exception_passes_unchanged_and_keeps_the_old_file():
    Path("a").write_text("old")
    with pytest.raises(FileNotFoundError), pk.write_table("ark:a") as table:
        table["u1"] = [[1]]
        Path("absent").read_text()
    assert os.listdir() == ["a"] and Path("a").read_text() == "old"


def test_faults_are_named():
    write("ark:a", "matrix", u1=[[1]])
    with pk.open_table("ark:a") as table:
        for kind in KeyError, pk.NnetError:
            with pytest.raises(kind, match=r"^ark:a has no key 'u2'$"):
                table["u2"]
    with pytest.raises(pk.NnetError, match="is closed"):
        table["u1"]
    with pytest.raises(pk.NnetError, match="such as ark:FILE"):
        pk.read_table(Path("ark:a"))
    with pytest.raises(pk.NnetError, match="status 3"):
        list(pk.read_table("ark:cat a; exit 3 |"))
    with pytest.raises(pk.NnetError, match="status 3"):
        write("ark:| exit 3", "matrix", u1=np.zeros((1000, 1000)))


def test_leaving_early_ends_the_pipe():
    with pk.read_table("ark:echo $$ > pid; exec yes u 1 |", "int-vector") as table:
        assert next(table)[0] == "u"
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)
