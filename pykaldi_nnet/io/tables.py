"""Tables: objects by key, in an archive or listed in a script file."""

import re
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from functools import cached_property
from typing import IO, Any, Generic, Self, TypeVar

from pykaldi_nnet.errors import NnetError, located, require, shown
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.entries import TOKEN_ENTRY
from pykaldi_nnet.io.files import (
    is_plain_file,
    label,
    open_input,
    open_output,
    read_lines,
    split_offset,
    write_object,
)
from pykaldi_nnet.io.signatures import mistaken, recognise
from pykaldi_nnet.io.specifiers import ReadSpecifier, WriteSpecifier, cut, split_range
from pykaldi_nnet.io.stream import Reader, Writer, encode
from pykaldi_nnet.logs import log
from pykaldi_nnet.threads import read_ahead

T = TypeVar("T")
Entries = Generator[tuple[str, T], None, None]

_PLAIN_KEY = re.compile(rb"\s*([!-~]{1,1024}) ")
_SHELF_MEMORY, _ENTRY_OVERHEAD = 1 << 25, 500


def _read_key(reader: Reader) -> str:
    """The next key of an archive, with the blank after it; empty at the end."""
    if plain := reader.take(_PLAIN_KEY):
        return plain[1].decode()
    reader.skip_space()
    reader.skip_byte_order_mark()
    if reader.peek() == b"\0":
        raise mistaken(reader, "an archive key")
    start, head = reader.offset, reader.peek(32) if reader.offset == 0 else b""
    key = reader.word()
    if key and min(key) < " ":
        what = recognise(head) or f"binary data ({shown(key)})"
        raise NnetError(f"expected an archive key at byte {start}, but this is {what}")
    if reader.peek() in (b" ", b"\t"):
        reader.read(1)
    elif key and not reader.peek():
        raise NnetError(f"the data is cut short after the key {shown(key)} at byte {start}")
    return key


def _archive_entries(
    spec: ReadSpecifier, codec: Codec[T], wanted: Callable[[], bool] = lambda: True
) -> Entries[T]:
    with located(label(spec.filename)), open_input(spec.filename) as reader:
        key, start = "", 0
        try:
            while wanted() and (key := _read_key(reader)):
                start = reader.offset
                reader.begin_object()
                entry, key = (key, codec.read(reader)), ""
                yield entry
        except NnetError as error:
            message = f"key {key} at byte {start}: {error}" if key else str(error)
            if not spec.permissive:
                raise NnetError(message) from None
            log.warning("%s: %s; skipping the rest", label(spec.filename), message)


def _script_lines(filename: str) -> Entries[str]:
    for number, line in read_lines(filename):
        key, *location = line.split(None, 1)
        if not location:
            raise NnetError(f"{label(filename)}: line {number}: {shown(key)} has no filename")
        yield key, location[0]


def _script_index(filename: str) -> dict[str, str]:
    index: dict[str, str] = {}
    for key, location in _script_lines(filename):
        require(key not in index, f"{label(filename)}: the key {key} occurs twice")
        index[key] = location
    return index


class _ScriptLoader(Generic[T]):
    """Loads what script lines point to, keeping the last archive open for the next line."""

    def __init__(self, spec: ReadSpecifier, codec: Codec[T]) -> None:
        self._spec, self._codec = spec, codec
        self._archive: tuple[str, Reader] | None = None
        self._stack = ExitStack()

    def load(self, key: str, location: str) -> T | None:
        """The object, or None for an unreadable one under the `p` flag."""
        filename, ranges = split_range(location)
        try:
            with self._open(filename) as reader:
                reader.begin_object()
                value: T = cut(self._codec.read(reader), ranges)
            return value
        except NnetError as error:
            message = f"{label(self._spec.filename)}: key {key}: {location}: {error}"
            if not self._spec.permissive:
                raise NnetError(message) from None
            log.warning("%s; skipping it", message)
            return None

    def _open(self, filename: str) -> AbstractContextManager[Reader]:
        path, offset = split_offset(filename)
        if offset is None:
            return open_input(filename)
        if not self._archive or self._archive[0] != path:
            self.close()
            self._archive = path, self._stack.enter_context(open_input(filename))
        self._archive[1].seek(offset)
        return nullcontext(self._archive[1])

    def close(self) -> None:
        self._archive = None
        self._stack.close()


def _script_entries(spec: ReadSpecifier, codec: Codec[T]) -> Entries[T]:
    with closing(_ScriptLoader(spec, codec)) as loader:
        for key, location in _script_lines(spec.filename):
            if (value := loader.load(key, location)) is not None:
                yield key, value


def read_table(rspecifier: str, codec: Codec[T]) -> Entries[T]:
    """Yield each (key, object) of a table in turn."""
    spec = ReadSpecifier.parse(rspecifier)
    entries = (_script_entries if spec.script else _archive_entries)(spec, codec)
    return read_ahead(entries) if spec.background else entries


class _Shelf(Generic[T]):
    """Archive entries that may be asked for later. Past `_SHELF_MEMORY` they go to disk."""

    def __init__(self, codec: Codec[T]) -> None:
        self._codec = codec
        self._in_memory: dict[str, T] = {}
        self._room = _SHELF_MEMORY
        self._on_disk: dict[str, tuple[int, int]] = {}
        self._stack = ExitStack()

    @cached_property
    def _writer(self) -> Writer:
        from tempfile import TemporaryFile

        return Writer(self._stack.enter_context(TemporaryFile()), binary=True)

    def __contains__(self, key: str) -> bool:
        return key in self._in_memory or key in self._on_disk

    def put(self, key: str, value: T) -> None:
        self._room -= getattr(value, "nbytes", 0) + _ENTRY_OVERHEAD
        if self._room > 0:
            self._in_memory[key] = value
            return
        start = self._writer.stream.seek(self._writer.offset)
        self._codec.write(self._writer, value)
        self._on_disk[key] = start, self._writer.offset - start

    def get(self, key: str) -> T:
        if key in self._in_memory:
            return self._in_memory[key]
        start, length = self._on_disk[key]
        self._writer.stream.seek(start)
        return self._codec.read(Reader.of(self._writer.stream.read(length), binary=True))

    def close(self) -> None:
        self._stack.close()


class _ArchiveSearch(Generic[T]):
    """Reads an archive only as far as needed, keeping what the flags say may still be wanted."""

    def __init__(self, spec: ReadSpecifier, codec: Codec[T]) -> None:
        self._spec, self._name = spec, label(spec.filename)
        self._finished = False
        self._entries = _archive_entries(spec, codec, lambda: not self._finished)
        self._shelf = _Shelf(codec)
        self._latest: tuple[str, T] | None = None
        self._asked = ""
        self._trusted_order = False

    def _advance(self) -> tuple[str, T] | None:
        if (entry := next(self._entries, None)) is None:
            return None
        key, previous = entry[0], self._latest[0] if self._latest else ""
        if key in self._shelf or key == previous:
            raise NnetError(f"{self._name}: the key {key} occurs twice")
        if self._spec.sorted and encode(key) < encode(previous):
            raise NnetError(f"{self._name}: flag s says sorted, but {key} follows {previous}")
        self._latest = entry
        return entry

    def get(self, key: str) -> T | None:
        spec = self._spec
        in_step = spec.sorted and spec.called_sorted
        if in_step and encode(key) < encode(self._asked):
            raise NnetError(f"{self._name}: flag cs, but {key} is asked for after {self._asked}")
        self._asked = key
        if key in self._shelf:
            return self._shelf.get(key)
        entry = self._latest
        while not entry or entry[0] != key:
            if entry and spec.sorted and encode(entry[0]) > encode(key):
                self._trusted_order = True
                return None
            if not (entry := self._advance()):
                return None
            if not in_step and not (spec.once and entry[0] == key):
                self._shelf.put(*entry)
        return entry[1]

    def finish(self) -> None:
        """Learn whether a pipe failed, and whether a key called absent was just out of order."""
        self._finished = not self._trusted_order
        while self._advance():
            pass

    def close(self) -> None:
        self._entries.close()
        self._shelf.close()


class RandomAccessTable(Generic[T]):
    """Looks objects up by key. With `utt2spk`, a table keyed by speaker answers for utterances."""

    def __init__(self, rspecifier: str, codec: Codec[T], utt2spk: str = "") -> None:
        spec = ReadSpecifier.parse(rspecifier)
        self._utt2spk = utt2spk
        self._speakers = dict(read_table(utt2spk, TOKEN_ENTRY)) if utt2spk else None
        self._index = _script_index(spec.filename) if spec.script else {}
        self._source = _ScriptLoader(spec, codec) if spec.script else _ArchiveSearch(spec, codec)

    def get(self, key: str) -> T | None:
        """The object, or None if the table has none for `key`."""
        if self._speakers is not None:
            require(key in self._speakers, f"{self._utt2spk}: no speaker for the utterance {key}")
            key = self._speakers[key]
        if isinstance(self._source, _ArchiveSearch):
            return self._source.get(key)
        return self._source.load(key, self._index[key]) if key in self._index else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with closing(self._source) as source:
            if not failure and isinstance(source, _ArchiveSearch):
                source.finish()


class TableWriter(Generic[T]):
    """Writes a table inside a `with` block. Regular files appear only if the block succeeds.

    That is waived where someone may be reading along: under the `f` flag, or when the script
    goes to a pipe.
    """

    def __init__(self, wspecifier: str, codec: Codec[T]) -> None:
        self._spec = spec = WriteSpecifier.parse(wspecifier)
        self._codec = codec
        self._live = spec.flush or (spec.script is not None and not is_plain_file(spec.script))
        self._destinations = _script_index(spec.script or "") if spec.archive is None else {}
        self._archive: Writer | None = None
        self._script: IO[bytes] | None = None

    def __enter__(self) -> Self:
        spec, atomic = self._spec, not self._live
        with ExitStack() as stack:
            if spec.archive is not None:
                if spec.script is not None:
                    self._script = stack.enter_context(open_output(spec.script, atomic=atomic))
                stream = stack.enter_context(open_output(spec.archive, atomic=atomic))
                self._archive = Writer(stream, binary=spec.binary)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def write(self, key: str, value: T) -> None:
        name = encode(key)
        if name.split() != [name]:
            raise NnetError(f"{shown(key)} cannot be a key: keys are single words")
        spec, archive = self._spec, self._archive
        if archive is None:
            if key in self._destinations:
                write_object(self._destinations[key], self._codec, value, binary=spec.binary)
            elif not spec.permissive:
                raise NnetError(f"{spec.script}: no destination for the key {key}")
            return
        archive.write(name + b" ")
        offset = archive.offset
        archive.begin_object()
        self._codec.write(archive, value)
        if self._live:
            archive.stream.flush()
        if self._script:
            self._script.write(encode(f"{key} {spec.archive}:{offset}\n"))
            if self._live:
                self._script.flush()
