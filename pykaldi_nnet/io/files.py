"""Kaldi's extended filenames: standard streams, pipes, offsets and ranges."""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import IO, TypeVar

from pykaldi_nnet.errors import NnetError, located, require, shown
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.commands import BUFFER_BYTES, read_command, write_command
from pykaldi_nnet.io.signatures import recognise
from pykaldi_nnet.io.specifiers import cut, split_range
from pykaldi_nnet.io.stream import Reader, Writer, decode

T = TypeVar("T")
Filename = str | os.PathLike[str]
"""A string follows Kaldi's rules. A path object names a file, whatever characters it has."""

_OFFSET = re.compile(r"(.+):(\d{1,18})", re.ASCII)
_SPECIFIER = re.compile(r"(\w+,)*(ark|scp)(,\w+)*:")
_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/)|/proc/")
_held_back: ContextVar[list[tuple[str, str]] | None] = ContextVar("held_back", default=None)


def label(filename: Filename) -> str:
    """How messages call an input."""
    return "standard input" if filename in ("", "-") else os.fspath(filename)


def split_offset(filename: str) -> tuple[str, int | None]:
    match = _OFFSET.fullmatch(filename)
    return (match[1], int(match[2])) if match else (filename, None)


def _check_path(path: Filename) -> None:
    require("\0" not in os.fspath(path), "a filename cannot hold a zero byte")
    if not isinstance(path, str):
        return
    require(path == path.strip(), "a filename cannot begin or end with white space")
    require("|" not in path, "a pipe is written 'command |' for input and '| command' for output")
    require(not _SPECIFIER.match(path), "expected a filename, not a table specifier")


@contextmanager
def open_input(filename: Filename) -> Iterator[Reader]:
    """Open a file, `file:offset`, `command |` or `-`. Callers say which in their refusals."""
    name, extended = os.fspath(filename), isinstance(filename, str)
    if filename in ("", "-"):
        yield Reader(sys.stdin.buffer)  # type: ignore[arg-type]
    elif extended and name.endswith("|") and not name.startswith("|"):
        with read_command(name[:-1]) as reader:
            yield reader
    else:
        _check_path(filename)
        path, offset = split_offset(name) if extended else (name, None)
        try:
            stream = open(path, "rb")  # noqa: SIM115
        except OSError as error:
            raise NnetError(f"cannot open for reading: {error.strerror}") from None
        with stream:
            status = os.fstat(stream.fileno())
            reader = Reader(stream, status.st_size if stat.S_ISREG(status.st_mode) else None)
            if offset is not None:
                require(stream.seekable(), "an offset needs a regular file")
                reader.seek(offset)
            yield reader


@contextmanager
def outputs_together() -> Iterator[None]:
    """The regular files written inside all take their places at the end, or none of them does."""
    renames: list[tuple[str, str]] = []
    token = _held_back.set(renames)
    try:
        yield
        for partial, path in renames:
            os.replace(partial, path)
    finally:
        _held_back.reset(token)
        for partial, _ in renames:
            with suppress(FileNotFoundError):
                os.unlink(partial)


@contextmanager
def _replace(path: str) -> Iterator[IO[bytes]]:
    """Write beside `path`, and take its place only once all is written."""
    path = os.path.realpath(path)
    folder, name = os.path.split(path)
    partial = os.path.join(folder, f".{name[:50]}.{os.urandom(4).hex()}.part")
    try:
        with open(partial, "xb", BUFFER_BYTES) as stream:
            with suppress(FileNotFoundError):
                os.chmod(partial, stat.S_IMODE(os.stat(path).st_mode))
            yield stream
        if (renames := _held_back.get()) is None:
            os.replace(partial, path)
        else:
            renames.append((partial, path))
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(partial)
        raise


def is_plain_file(name: str) -> bool:
    """Whether an output name stands for a regular file, present or not."""
    if name in ("", "-") or name.startswith("|") or _DESCRIPTOR.match(name):
        return False
    return os.path.isfile(name) or not os.path.exists(name)


@contextmanager
def open_output(filename: Filename, *, atomic: bool = True) -> Iterator[IO[bytes]]:
    """Open a file, `| command` or `-`. A regular file changes only if the block succeeds."""
    name = filename if isinstance(filename, str) else os.path.join(os.curdir, filename)
    try:
        stream: IO[bytes]
        if name in ("", "-"):
            # Not sys.stdout.buffer, which PYTHONUNBUFFERED makes a raw stream.
            sys.stdout.flush()
            with open(sys.stdout.fileno(), "wb", BUFFER_BYTES, closefd=False) as stream:
                yield stream
        elif name.startswith("|"):
            with write_command(name[1:]) as stream:
                yield stream
        else:
            with located(name):
                _check_path(filename)
                at_offset = isinstance(filename, str) and split_offset(name)[1] is not None
                require(not at_offset, "cannot write at an offset")
            with _replace(name) if atomic and is_plain_file(name) else open(name, "wb") as stream:
                yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        target = "standard output" if name in ("", "-") else name
        raise NnetError(f"{target}: cannot write: {error.strerror}") from None


def read_object(filename: Filename, codec: Codec[T]) -> T:
    """Read a file that holds one text or binary object; matrices may have a range."""
    name, ranges = split_range(filename) if isinstance(filename, str) else (filename, None)
    with located(label(filename)), open_input(name) as reader:
        reader.begin_object()
        value: T = cut(codec.read(reader), ranges)
        return value


def write_object(filename: Filename, codec: Codec[T], value: T, *, binary: bool = True) -> None:
    with open_output(filename) as stream:
        writer = Writer(stream, binary=binary)
        writer.begin_object()
        codec.write(writer, value)


def read_lines(filename: Filename) -> Iterator[tuple[int, str]]:
    """The stripped, non-blank lines of a text file, each with its number."""
    with located(label(filename)), open_input(filename) as reader:
        reader.skip_byte_order_mark()
        number = 0
        while reader.peek():
            line, number = reader.line(), number + 1
            if b"\0" in line:
                kind = recognise(line) or f"binary data ({shown(line)})"
                raise NnetError(f"expected text on line {number}, but this is {kind}")
            if line := line.strip():
                if b"\r" in line:
                    raise NnetError(f"line {number}: lines must end in LF or CRLF, not in CR alone")
                yield number, decode(line)


def check_writable(filename: str) -> None:
    """Refuse now, rather than after hours of work, an output file that could not be made."""
    if is_plain_file(filename) or os.path.isdir(filename):
        with located(filename):
            _check_path(filename)
            folder = os.path.dirname(os.path.realpath(filename))
            require(not os.path.isdir(filename), "cannot write: it is a folder")
            require(os.path.isdir(folder), f"cannot write: there is no folder {folder}")
            require(os.access(folder, os.W_OK), f"cannot write: no permission in {folder}")
