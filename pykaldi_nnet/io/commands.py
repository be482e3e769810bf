"""The shell commands at the other end of pipes. None of them outlives its use."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from pykaldi_nnet.errors import NnetError, located, require
from pykaldi_nnet.io.stream import Reader

BUFFER_BYTES = 1 << 16

_BROKEN_PIPE = (-signal.SIGPIPE, 128 + signal.SIGPIPE)
_PIPE_BYTES = 1 << 20
_running: set[Any] = set()


def _family(pid: int) -> list[int]:
    """A process and, where /proc lists them, its descendants. Parents come first."""
    family = [pid]
    with suppress(OSError):
        for task in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{task}/children") as listing:
                family += [p for child in listing.read().split() for p in _family(int(child))]
    return family


def _stop(process: Any) -> None:
    # A process group would be simpler, but would take the command away from the terminal's signals.
    if process.poll() is None:
        for pid in _family(process.pid):
            with suppress(OSError):
                os.kill(pid, signal.SIGTERM)


@contextmanager
def commands_ended() -> Iterator[None]:
    """Stop the commands that the block leaves running, as under a thread that waits on one."""
    earlier = _running.copy()
    try:
        yield
    finally:
        for process in _running.copy() - earlier:
            _stop(process)


@contextmanager
def _command(command: str, *, reading: bool) -> Iterator[Any]:
    """Run a shell command with a pipe from or to it."""
    import fcntl
    import subprocess

    require("\0" not in command, "a command cannot hold a zero byte")
    stdin, stdout = (None, subprocess.PIPE) if reading else (subprocess.PIPE, None)
    process = subprocess.Popen(command, BUFFER_BYTES, shell=True, stdin=stdin, stdout=stdout)
    pipe = process.stdout or process.stdin
    assert pipe
    with suppress(AttributeError, OSError):  # Linux only; fewer switches between the processes
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    _running.add(process)
    try:
        yield process
    finally:
        _stop(process)
        _running.discard(process)
        with suppress(BrokenPipeError):
            pipe.close()
        process.wait()


def _failure(status: int) -> NnetError:
    if status < 0:
        return NnetError(f"the command was killed by signal {-status}")
    return NnetError(f"the command exited with status {status}")


@contextmanager
def read_command(command: str) -> Iterator[Reader]:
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
def write_command(command: str) -> Iterator[IO[bytes]]:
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
