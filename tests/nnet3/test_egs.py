"""The example tools, against Kaldi's and against the plain decoder."""

import random
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io.compressed import CompressedMatrix, Method
from pykaldi_nnet.io.posterior import POSTERIOR, Posterior
from pykaldi_nnet.io.sparse import GENERAL_MATRIX, SparseMatrix, dense
from pykaldi_nnet.io.stacks import pack_stack, unpack, unpack_stack
from pykaldi_nnet.io.tables import read_table
from pykaldi_nnet.nnet3.egs import sampling
from pykaldi_nnet.nnet3.egs.chunks import ChunkOptions, Splitter
from pykaldi_nnet.nnet3.egs.example import EXAMPLE, NnetExample, NnetIo, packed
from pykaldi_nnet.nnet3.egs.records import RecordWriter, read_records
from pykaldi_nnet.nnet3.indexes import make_indexes
from tests.support.data import load_table, randn, save_table

GET = "nnet3-get-egs --num-pdfs=9 --num-frames=4 --left-context=3 --right-context=2"


def soft_posterior(seed, frames):
    """Up to three labels a frame, unsorted, some repeated and some of weight zero."""
    rng = np.random.RandomState(seed)
    counts = rng.randint(4, size=frames)
    labels, weights = rng.randint(9, size=counts.sum()), rng.randint(5, size=counts.sum()) / 4
    return Posterior(counts, labels.astype(np.int32), weights.astype(np.float32))


def write_corpus(lengths=(12, 3, 8, 7, 20)):
    """With chunks of 4, these lengths leave Kaldi's splitter no random choice."""
    frames = {f"utt{n}": length for n, length in enumerate(lengths)}
    features = {key: randn(length, length, 3) for key, length in frames.items()}
    save_table("ark:feats", features)
    compressed = {
        k: CompressedMatrix.compress(m, Method.SPEECH_FEATURE) for k, m in features.items()
    }
    save_table("ark:cm", compressed, GENERAL_MATRIX)
    save_table("ark:ivecs", {key: randn(length, 1, 2) for key, length in frames.items()})
    save_table("ark:dense", {key: randn(0, length, 2) for key, length in frames.items()})
    save_table("ark:soft", {key: soft_posterior(n, n - 1) for key, n in frames.items()}, POSTERIOR)
    hard = {key: Posterior.of_alignment(np.arange(n) % 9) for key, n in frames.items()}
    save_table("ark:hard", hard, POSTERIOR)


def assert_same_output(kaldi, ours, commands):
    """X stands for a file of each command's own, which must be the same on both sides."""
    for side, run in ("k", kaldi), ("o", ours):
        run("\n".join(command.replace("X", f"{side}{n}") for n, command in enumerate(commands)))
    for n, command in enumerate(commands):
        assert Path(f"o{n}").read_bytes() == Path(f"k{n}").read_bytes() != b"", command


def test_making_gives_kaldis_bytes(kaldi, ours):
    write_corpus()
    dense_get = "nnet3-get-egs-dense-targets --num-frames=4 --left-context=1"
    edges = "--left-context-initial=0 --right-context-final=1"
    commands = [
        f"{GET} ark:feats ark:hard ark:X",
        f"{GET} ark:feats ark:soft ark,t:X",
        f"{GET} --compress=false {edges} ark:feats ark:soft ark:X",
        f"{GET} {edges} --online-ivectors=ark:ivecs ark:cm ark:hard ark:X",
        f"{GET} --left-context=1 --ivectors=ark:ivecs --length-tolerance=7 ark:cm ark:hard ark:X",
        f"{GET} --num-frames=-1 {edges} ark:feats ark:hard ark:X",
        f"{dense_get} --num-targets=2 ark:feats ark:dense ark:X",
        f"{dense_get} --compress=false ark:cm ark:dense ark:X",
        "nnet3-get-egs-simple input=ark:cm side=ark:ivecs output=ark:sparse ark:X",
    ]
    kaldi("post-to-smat --dim=9 ark:soft ark:sparse")
    assert_same_output(kaldi, ours, commands)


def test_copying_and_merging_give_kaldis_bytes(kaldi, ours):
    write_corpus()
    kaldi(
        f"""{GET} --online-ivectors=ark:ivecs ark:feats ark:soft ark,scp:egs,scp
        {GET} --online-ivectors=ark:ivecs --compress=false ark:feats ark:hard ark,t:text
        nnet3-get-egs-dense-targets --num-frames=4 ark:feats ark:dense ark:degs"""
    )
    keys = list(load_table("ark:egs", EXAMPLE))
    Path("weights").write_text("".join(f"{key} {n / 4}\n" for n, key in enumerate(keys[1:])))
    Path("names").write_text("".join(f"{key} output-{n % 2}\n" for n, key in enumerate(keys)))
    commands = [
        "nnet3-copy-egs ark:egs ark,t:X",
        "nnet3-copy-egs ark:text ark:X",
        "nnet3-copy-egs scp:scp ark:/dev/null ark:X ark:/dev/null",
        "nnet3-copy-egs --frame=2 --keep-proportion=2 ark:egs ark:X",
        "nnet3-copy-egs --frame=1 --left-context=1 --right-context=9 ark:egs ark:X",
        "nnet3-copy-egs --frame-shift=-1 ark:egs ark:X",
        "nnet3-copy-egs --right-context=0 ark:text ark:X",
        "nnet3-copy-egs --weights=ark:weights --outputs=ark:names ark:egs ark:X",
        "nnet3-copy-egs --weights=ark:weights ark:degs ark:X",
        "nnet3-merge-egs --minibatch-size=5 ark:egs ark:X",
        "nnet3-merge-egs --minibatch-size=4=2/10=1:2,7 --compress 'ark:cat egs text|' ark:X",
        "nnet3-merge-egs --minibatch-size=3 ark:degs ark:- |"
        "nnet3-merge-egs --minibatch-size=2 ark:- ark,t:X",
        "nnet3-subset-egs --n=100 --randomize-order=false ark:egs ark:X",
    ]
    assert_same_output(kaldi, ours, commands)


@pytest.mark.parametrize(
    ("sizes", "overlap", "factor"), [("8", 0, 1), ("10,6,13", 2, 1), ("9,5", 0, 3)]
)
def test_utterances_are_split_as_kaldi_may_split_them(kaldi, sizes, overlap, factor):
    """Kaldi's own choice among the cheapest splits is random, and so are the gaps it leaves."""
    lengths = range(1, 70)
    save_table("ark:feats", {str(n): np.zeros((n, 1)) for n in lengths})
    save_table("ark:targets", {str(n): np.zeros((-(-n // factor), 1)) for n in lengths})
    kaldi(
        f"nnet3-get-egs-dense-targets --num-frames={sizes} --num-frames-overlap={overlap} "
        f"--frame-subsampling-factor={factor} ark:feats ark:targets ark:egs"
    )
    theirs = {length: [] for length in lengths}
    for key, example in read_table("ark:egs", EXAMPLE):
        length, start = map(int, key.split("-"))
        theirs[length].append((start, len(example.io[0].indexes)))
    options = ChunkOptions(sizes, overlap, frame_subsampling_factor=factor)
    splitter = Splitter(options, random.Random(0))

    def outline(chunks, length):
        has_gaps = sum(size for _, size in chunks) < length
        return [size for _, size in chunks] if has_gaps else chunks

    for length, chunks in theirs.items():
        tries = (
            [(t, g.size) for g in splitter.split(length) for t in g.starts] for _ in range(200)
        )
        assert any(outline(mine, length) == outline(chunks, length) for mine in tries), length


def test_subsampled_labels_belong_to_their_frames(ours):
    save_table("ark:feats", {"utt": np.arange(17.0)[:, None]})
    save_table("ark:post", {"utt": Posterior.of_alignment(np.arange(6))}, POSTERIOR)
    options = "--num-pdfs=6 --num-frames=5 --frame-subsampling-factor=3 --compress=false"
    ours(f"nnet3-get-egs {options} ark:feats ark:post ark:egs")
    examples = load_table("ark:egs", EXAMPLE)
    assert list(examples) == ["utt-0", "utt-6", "utt-12"]
    for features, labels in (example.io for example in examples.values()):
        times = labels.indexes[:, 1]
        assert times.tolist() == [0, 3] and labels.features.values.tolist() == [1, 1]
        assert (features.dense()[times, 0] == 3 * labels.features.columns).all()


def random_examples(count, seed=0):
    """A few structures, with every form of matrix, and values that look like the format."""
    rng = np.random.RandomState(seed)
    for number in range(count):
        rows = rng.choice([1, 2, 12])
        values = rng.randn(rows, 6).astype(np.float32)
        decoy = np.frombuffer(b"</NnetIo> </Nnet3Eg> k \0" * rows, np.float32).reshape(rows, 6)
        forms = [values, decoy, *(CompressedMatrix.compress(values, Method(m)) for m in (2, 3, 5))]
        inputs = NnetIo(
            "in%put", make_indexes(0, 37 * np.arange(rows) - 200), forms[rng.randint(5)]
        )
        labels = SparseMatrix(soft_posterior(number, 2), 9)
        yield f"é{number}", NnetExample((inputs, NnetIo("output", make_indexes(0, [0, 1]), labels)))


@pytest.mark.parametrize("rspecifier", ["ark:egs", "scp:scp", "ark,bg:cat egs |"])
def test_records_pass_through_unchanged(rspecifier):
    save_table("ark,scp:egs,scp", dict(random_examples(500)), EXAMPLE)
    with RecordWriter("ark:copy") as plain, RecordWriter("ark,scp:listed,listed.scp") as listed:
        for records in read_records(rspecifier):
            plain.extend(records)
            listed.extend(records)
    assert Path("copy").read_bytes() == Path("listed").read_bytes() == Path("egs").read_bytes()
    assert Path("listed.scp").read_text().replace("listed", "egs") == Path("scp").read_text()


def test_damage_is_found_by_the_fast_reader_as_by_the_plain_one():
    example = next(random_examples(1))[1]
    save_table("ark:egs", {f"key{n}": example for n in range(4)}, EXAMPLE)
    data, rng = Path("egs").read_bytes(), random.Random(0)

    def outcome(entries):
        try:
            return [packed(EXAMPLE, example) for _, example in entries]
        except NnetError:
            return None

    refused = 0
    for trial in range(600):
        place, changed = rng.randrange(len(data)), bytes([rng.randrange(256)])
        Path("bad").write_bytes(data[:place] + [b"", changed + data[place + 1 :]][trial % 3 > 0])
        fast = ((r.key, r.example()) for records in read_records("ark:bad") for r in records)
        plain = outcome(read_table("ark:bad", EXAMPLE))
        assert outcome(fast) == plain
        refused += plain is None
    assert 200 < refused < 550


@pytest.mark.parametrize("method", [None, *Method])
def test_stacks_agree_with_single_matrices(method):
    stack = randn(0, 700, 11, 10) * randn(1, 700, 1, 1)
    stack[3] = 2.5
    singles = [m if method is None else CompressedMatrix.compress(m, method) for m in stack]
    pieces = pack_stack(stack.reshape(-1, 10), len(stack), method)
    assert pieces == [packed(GENERAL_MATRIX, single) for single in singles]
    wanted = np.concatenate([dense(unpack(piece)) for piece in pieces])
    assert (unpack_stack(pieces, 11, 10) == wanted).all()


def test_random_tools_follow_their_seed_and_lose_nothing(ours):
    write_corpus([400, 400])
    ours(
        f"""{GET} ark:feats ark:hard ark:egs
        nnet3-shuffle-egs --srand=1 ark:egs ark:one; nnet3-shuffle-egs --srand=1 ark:egs ark:again
        nnet3-shuffle-egs --srand=-2 --buffer-size=20 ark:egs ark:partly
        nnet3-subset-egs --n=30 ark:egs ark:subset
        nnet3-copy-egs --random --frame=random ark:egs ark:a ark:b"""
    )
    tables = {
        name: load_table(f"ark:{name}", EXAMPLE)
        for name in ("egs", "one", "again", "partly", "subset", "a", "b")
    }
    keys = {name: list(table) for name, table in tables.items()}
    assert keys["egs"] != keys["one"] == keys["again"] and keys["partly"] != keys["egs"]
    assert sorted(keys["egs"]) == sorted(keys["one"]) == sorted(keys["partly"])
    assert sorted(keys["a"] + keys["b"]) == sorted(keys["egs"]) and 70 < len(keys["a"]) < 130
    assert len(keys["subset"]) == 30 and set(keys["subset"]) < set(keys["egs"])
    frames = set()
    for key, example in tables["a"].items():
        ((_, t, _),) = example.io[1].indexes
        assert example.io[1].features.columns == (int(key.split("-")[1]) + t) % 9
        frames.add(t)
    assert frames == {0, 1, 2, 3}


def test_samples_are_uniform():
    rng, batches = np.random.default_rng(0), [[0, 1], [2, 3, 4, 5, 6], [7, 8, 9]]
    kept = Counter(item for _ in range(2000) for item in sampling.subset(batches, 3, rng)[0])
    assert [kept[item] for item in range(10)] == pytest.approx([600] * 10, rel=0.12)
    copies = Counter(Counter(sampling.repeated(list(range(2000)), 1.25, rng)).values())
    assert copies == pytest.approx({1: 1500, 2: 500}, rel=0.12)


def test_unusable_utterances_are_skipped_by_key(ours):
    frames = {"good": 8, "short": 3, "empty": 0, "unlabelled": 8, "mismatched": 28}
    save_table("ark:feats", {key: randn(0, count, 3) for key, count in frames.items()})
    labels = {"good": 6, "short": 3, "empty": 0, "mismatched": 8}
    save_table("ark:post", {key: soft_posterior(0, n) for key, n in labels.items()}, POSTERIOR)
    log = ours(f"{GET} ark:feats ark:post ark:egs").err
    assert re.findall(r"Skipping the utterance (\w+)", log) == list(frames)[1:]
    assert "Skipped 4" in log and list(load_table("ark:egs", EXAMPLE)) == ["good-0", "good-4"]
    ours.refuses(f"{GET} ark:feats ark:/dev/null ark:egs", "no examples", status=1)


def test_refusals(ours):
    write_corpus()
    save_table("ark:nan", {"utt0": np.full((12, 3), np.nan)})
    save_table("ark:ragged", {"utt0": randn(0, 12, 3), "utt2": randn(0, 8, 4)})
    ours(f"{GET} ark:feats ark:hard ark:egs; nnet3-merge-egs --minibatch-size=2 ark:egs ark:merged")
    for command, *mentions in [
        ("nnet3-get-egs ark:feats ark:hard", "--num-pdfs"),
        (f"{GET} --num-pdfs=5 ark:feats ark:hard", "utt0", "label 5"),
        (f"{GET} --num-frames=4,x ark:feats ark:hard", "--num-frames"),
        (f"{GET} --num-frames-overlap=4 ark:feats ark:hard", "--num-frames-overlap"),
        (f"{GET} --compress=false ark:nan ark:hard", "utt0", "NaN"),
        (f"{GET} ark:ragged ark:hard", "utt2", "dimension 4"),
        ("nnet3-get-egs-dense-targets --num-targets=3 ark:feats ark:dense", "utt0", "dimension 2"),
        ("nnet3-get-egs-simple ark:feats", "NAME=RSPECIFIER"),
        ("nnet3-copy-egs --frame=0 ark:merged", "merged-0-2", "already merged"),
        ("nnet3-copy-egs ark:feats", "utt0", "this is a matrix"),
        ("nnet3-shuffle-egs 'ark:head -c 1000 egs |'", "key utt2-0 at byte", "cut short"),
        ("nnet3-subset-egs 'ark:cat egs; exit 3 |'", "status 3"),
        ("nnet3-merge-egs --minibatch-size=8:4 ark:egs", "--minibatch-size", "8:4"),
    ]:
        ours.refuses(f"{command} ark:out", *mentions)
        assert not Path("out").exists()
