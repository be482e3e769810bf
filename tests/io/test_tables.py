"""Specifiers, pipes, and sequential and random access."""

import os
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io import tables
from pykaldi_nnet.io.arrays import MATRIX
from pykaldi_nnet.io.entries import ALIGNMENT, FLOAT_ENTRY
from pykaldi_nnet.io.files import open_output, read_object, write_object
from pykaldi_nnet.io.tables import RandomAccessTable, TableWriter
from tests.support.data import assert_tables_close, load_table, randn, save_table

ENTRIES = {key: randn(n, 6, 4) for n, key in enumerate(["a", "b", "c", "é"])}


@pytest.fixture(autouse=True)
def archive(in_empty_folder):
    save_table("ark,scp:my feats.ark,feats.scp", ENTRIES)


def assert_entries(got, keys=tuple(ENTRIES)):
    assert list(got) == list(keys)
    assert all(np.allclose(got[key], ENTRIES[key]) for key in keys)


READERS = [
    "ark:my feats.ark",
    "scp:feats.scp",
    "ark:cat my*.ark |",
    "scp:cat feats.scp|",
    "ark,bg:my feats.ark",
    "t,ark,s,cs,o,p:my feats.ark",
    "scp,b,ns,ncs,no,np,bg:feats.scp",
]


@pytest.mark.parametrize("rspecifier", READERS)
def test_sequential_and_random_access(rspecifier):
    assert_entries(load_table(rspecifier))
    with RandomAccessTable(rspecifier, MATRIX) as table:
        assert table.get("aa") is None
        assert_entries({key: table.get(key) for key in "bé"}, "bé")


@pytest.mark.parametrize("rspecifier", ["ark:cat my*.ark |", "ark,s:my feats.ark", "scp:feats.scp"])
def test_random_access_in_any_order_beyond_memory(rspecifier, monkeypatch):
    monkeypatch.setattr(tables, "_SHELF_MEMORY", 700)
    with RandomAccessTable(rspecifier, MATRIX) as table:
        for key in "caébca":
            assert np.array_equal(table.get(key), ENTRIES[key])


def test_lookup_by_speaker():
    Path("utt2spk").write_text("u1 c\r\nu2 a\r\n")
    with RandomAccessTable("scp:feats.scp", MATRIX, utt2spk="ark:utt2spk") as table:
        assert np.array_equal(table.get("u1"), ENTRIES["c"])
        with pytest.raises(NnetError, match="no speaker for the utterance u3"):
            table.get("u3")


@pytest.mark.parametrize(
    ("content", "flags", "keys", "cause"),
    [
        ("b 1\na 2\n", "s", "c", "flag s says sorted, but a follows b"),
        ("b 1\na 2\n", "s,cs", "ab", "flag s says sorted, but a follows b"),
        ("a 1\nb 2\n", "s,cs", "ba", "a is asked for after b"),
        ("a 1\nb 2\na 3\n", "ns", "c", "the key a occurs twice"),
        ("a 1 2\n", "ns", "a", "one value on the line"),
    ],
)
def test_broken_promises_of_a_random_access_table(content, flags, keys, cause):
    Path("t").write_text(content)
    with (
        pytest.raises(NnetError, match=cause),
        RandomAccessTable(f"ark,{flags}:t", FLOAT_ENTRY) as t,
    ):
        for key in keys:
            t.get(key)


def test_ranges_and_pipes_in_a_script_match_kaldi(kaldi):
    write_object("m.mat", MATRIX, ENTRIES["a"])
    place = Path("feats.scp").read_text().splitlines()[1].split(None, 1)[1]
    ranges = ["[1:2]", "[0:0,1:3]", "[:,2:2]", "[4:8]", "[2:3,:]"]
    lines = [f"k{n} {place}{part}" for n, part in enumerate(ranges)] + [
        "p cat m.mat |",
        "q m.mat[1:4]",
    ]
    Path("parts.scp").write_text("\n".join(lines) + "\n")
    kaldi("copy-feats scp:parts.scp ark,scp:kaldi.ark,kaldi.scp")
    assert_tables_close("scp:parts.scp", "scp:kaldi.scp", 1e-9)
    save_table("ark,scp:ours.ark,ours.scp", load_table("scp:parts.scp"))
    assert Path("ours.scp").read_text().replace("ours", "kaldi") == Path("kaldi.scp").read_text()


@pytest.mark.parametrize(
    "part", ["[1:]", "[:3]", "[,1:2]", "[3:2]", "[0:9]", "[6:7]", "[:,0:4]", "[]"]
)
def test_bad_ranges(part):
    with pytest.raises(NnetError, match="range"):
        read_object(f"my feats.ark:2{part}", MATRIX)


@pytest.mark.parametrize(
    "specifier",
    ["feats.scp", "ark,scp:a", "ark, s:x", "ark,q:x", "ark: x", "ark:|cat", "ark:a|b", "ark:ark:x"],
)
def test_bad_specifiers(specifier):
    with pytest.raises(NnetError, match=r"specifier|flag|white space|pipe|not both"):
        load_table(specifier)


@pytest.mark.parametrize(
    "specifier", ["x", "scp,ark:a,b", "ark,scp:a", "ark,s:x", "ark:cat |", "ark:x:1"]
)
def test_bad_output_specifiers(specifier):
    with pytest.raises(NnetError, match=r"specifier|flag|pipe|both|offset"):
        save_table(specifier, ENTRIES)


def test_text_tables_as_people_save_them():
    Path("t").write_bytes("\ufeffa\t1  2 \r\n\r\nb\r\n  é 3".encode())
    got = {key: value.tolist() for key, value in load_table("ark:t", ALIGNMENT).items()}
    assert got == {"a": [1, 2], "b": [], "é": [3]}
    script = Path("feats.scp").read_text().replace(" my", "\tmy").replace("\n", " \r\n\r\n")
    Path("windows.scp").write_bytes(f"\ufeff{script}".encode().rstrip())
    assert_entries(load_table("scp:windows.scp"))


def test_an_archive_cut_short_names_the_key_unless_permissive():
    Path("cut.ark").write_bytes(Path("my feats.ark").read_bytes()[:300])
    with pytest.raises(NnetError, match=r"cut.ark: key c at byte 228: the data is cut short"):
        load_table("ark:cut.ark")
    assert_entries(load_table("ark,p:cut.ark"), "ab")


@pytest.mark.parametrize(
    ("location", "cause"),
    [("my feats.ark:9", "expected a matrix"), ("my feats.ark:999", "past the end"),
     ("gone", "No such"), ("false |", "status 1")],
)  # fmt: skip
def test_a_bad_script_entry_names_the_key_unless_permissive(location, cause):
    Path("bad.scp").write_text(f"0 {location}\n" + Path("feats.scp").read_text())
    with pytest.raises(NnetError, match=f"bad.scp: key 0: .*{cause}"):
        load_table("scp:bad.scp")
    assert_entries(load_table("scp,p:bad.scp"))


@pytest.mark.parametrize("flags", ["ark", "ark,bg", "ark,p"])
@pytest.mark.parametrize("command", ["cat my*.ark; exit 3", "head -c 50 my*.ark; exit 3"])
def test_a_failing_input_pipe_is_an_error(flags, command):
    with pytest.raises(NnetError, match=r"exit 3 \|: the command exited with status 3"):
        load_table(f"{flags}:{command} |")


def test_a_pipe_that_we_stop_reading():
    with RandomAccessTable("ark:seq -f '%g 1' 1000000 |", FLOAT_ENTRY) as table:
        assert table.get("2") == 1
    failing = RandomAccessTable("ark:seq -f '%g 1' 1000000; exit 3 |", FLOAT_ENTRY)
    with pytest.raises(NnetError, match="status 3"), failing as table:
        assert table.get("2") == 1


def test_output_pipes():
    save_table("ark,t:| gzip > t.gz", ENTRIES)
    assert_entries(load_table("ark:gzip -dc t.gz |"))
    with pytest.raises(NnetError, match="gzip data"):
        load_table("ark:t.gz")
    with pytest.raises(NnetError, match="exit 4: the command exited with status 4"):
        save_table("ark:| cat > /dev/null; exit 4", ENTRIES)


def test_writing_to_the_places_that_a_script_lists():
    Path("places").write_text("b b.mat\n")
    save_table("scp,p,t:places", ENTRIES)
    assert_entries(load_table("scp:places"), "b")
    with pytest.raises(NnetError, match="no destination for the key a"):
        save_table("scp:places", ENTRIES)


def test_the_flush_flag_lets_others_read_along():
    with TableWriter("ark,scp,f:live.ark,live.scp", MATRIX) as writer:
        writer.write("a", ENTRIES["a"])
        assert_entries(load_table("scp:live.scp"), "a")


def test_a_failed_write_leaves_the_old_files_and_nothing_else():
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(NnetError, match="single words"):
        save_table(
            "ark,scp:my feats.ark,feats.scp", {"x": randn(0, 900, 90), "y z": randn(0, 1, 1)}
        )
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_replacing_a_file_keeps_its_links_and_mode():
    Path("link").symlink_to("feats.scp")
    os.chmod("feats.scp", 0o640)
    with open_output("link") as stream:
        stream.write(b"new")
    assert Path("link").is_symlink() and Path("feats.scp").read_bytes() == b"new"
    assert Path("feats.scp").stat().st_mode & 0o777 == 0o640


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk():
    with pytest.raises(NnetError, match="/dev/full: cannot write: No space left"):
        save_table("ark:/dev/full", ENTRIES)
