"""Kaldi's extended filenames: standard streams, pipes, offsets and ranges."""

import os
import re
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import IO, Any, TypeVar

from pykaldi_nnet.errors import NnetError, located, require, shown
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.signatures import recognise
from pykaldi_nnet.io.specifiers import cut, split_range
from pykaldi_nnet.io.stream import Reader, Writer, decode

T = TypeVar("T")
Filename = str | os.PathLike[str]

_OFFSET = re.compile(r"(.+):(\d{1,18})", re.ASCII)
_SPECIFIER = re.compile(r"(\w+,)*(ark|scp)(,\w+)*:")
_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/)|/proc/")
_BROKEN_PIPE = (-signal.SIGPIPE, 128 + signal.SIGPIPE)
_PIPE_BYTES, _BUFFER_BYTES = 1 << 20, 1 << 16
_held_back: ContextVar[list[tuple[str, str]] | None] = ContextVar("held_back", default=None)


def label(filename: Filename) -> str:
    """How messages call an input."""
    name = os.fspath(filename)
    return "standard input" if name in ("", "-") else name


def split_offset(filename: str) -> tuple[str, int | None]:
    match = _OFFSET.fullmatch(filename)
    return (match[1], int(match[2])) if match else (filename, None)


def _check_path(path: str) -> None:
    require(path == path.strip(), "a filename cannot begin or end with white space")
    require("|" not in path, "a pipe is written 'command |' for input and '| command' for output")
    require("\0" not in path, "a filename cannot hold a zero byte")
    require(not _SPECIFIER.match(path), "expected a filename, not a table specifier")


@contextmanager
def _command(command: str, *, reading: bool) -> Iterator[Any]:
    """Run a shell command with a pipe from or to it, and see that it does not outlive us."""
    import fcntl
    import subprocess

    require("\0" not in command, "a command cannot hold a zero byte")
    stdin, stdout = (None, subprocess.PIPE) if reading else (subprocess.PIPE, None)
    process = subprocess.Popen(command, _BUFFER_BYTES, shell=True, stdin=stdin, stdout=stdout)
    pipe = process.stdout or process.stdin
    assert pipe
    with suppress(AttributeError, OSError):  # Linux only; fewer switches between the processes
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    try:
        yield process
    finally:
        if process.poll() is None:
            process.terminate()
        with suppress(BrokenPipeError):
            pipe.close()
        process.wait()


def _failure(status: int) -> NnetError:
    if status < 0:
        return NnetError(f"the command was killed by signal {-status}")
    return NnetError(f"the command exited with status {status}")


@contextmanager
def _read_command(command: str) -> Iterator[Reader]:
    with _command(command, reading=True) as process:
        reader = Reader(process.stdout)
        try:
            yield reader
        except NnetError:
            if reader.exhausted and process.wait():  # that is why the data stopped
                raise _failure(process.returncode) from None
            raise
        process.stdout.close()
        if process.wait() and (reader.exhausted or process.returncode not in _BROKEN_PIPE):
            raise _failure(process.returncode)


@contextmanager
def open_input(filename: Filename) -> Iterator[Reader]:
    """Open a file, `file:offset`, `command |` or `-`. Callers say which in their refusals."""
    name = os.fspath(filename)
    if name in ("", "-"):
        yield Reader(sys.stdin.buffer)  # type: ignore[arg-type]
    elif name.endswith("|") and not name.startswith("|"):
        with _read_command(name[:-1]) as reader:
            yield reader
    else:
        _check_path(name)
        path, offset = split_offset(name)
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
def _write_command(command: str) -> Iterator[IO[bytes]]:
    with _command(command, reading=False) as process:
        try:
            yield process.stdin
            process.stdin.close()
        except BrokenPipeError:
            if not process.wait():  # it had read all it wanted, like `head`
                raise
        if process.wait():
            with located(f"|{command}"):
                raise _failure(process.returncode)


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
        with open(partial, "xb", _BUFFER_BYTES) as stream:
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
    name = os.fspath(filename)
    try:
        stream: IO[bytes]
        if name in ("", "-"):
            # Not sys.stdout.buffer, which PYTHONUNBUFFERED makes a raw stream.
            sys.stdout.flush()
            with open(sys.stdout.fileno(), "wb", _BUFFER_BYTES, closefd=False) as stream:
                yield stream
        elif name.startswith("|"):
            with _write_command(name[1:]) as stream:
                yield stream
        else:
            with located(name):
                _check_path(name)
                require(split_offset(name)[1] is None, "cannot write at an offset")
            with _replace(name) if atomic and is_plain_file(name) else open(name, "wb") as stream:
                yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        target = "standard output" if name in ("", "-") else name
        raise NnetError(f"{target}: cannot write: {error.strerror}") from None


def read_object(filename: Filename, codec: Codec[T]) -> T:
    """Read a file that holds one text or binary object; matrices may have a range."""
    name, ranges = split_range(os.fspath(filename))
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
