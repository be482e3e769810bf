"""What the launchers share: the command line of Kaldi's run.pl, the logs, and being stopped.

Only the standard library is used, so that a launcher starts quickly under any Python 3.11.
"""

import os
import re
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

SYNOPSIS = "[options] [JOB=1:N] LOG command..."

_RANGE = re.compile(r"([A-Za-z_]\w*)=(\d+)(?::(\d+))?", re.ASCII)
_ENDED = re.compile(r"^# Ended \(code (\d+)\).*\n\Z", re.MULTILINE)
_TAIL_BYTES = 1 << 14

signals: list[int] = []
"""The requests to stop so far. Launchers poll this, so no job is started and then lost."""


class LaunchError(Exception):
    """The message is all that the user needs."""


@dataclass
class Jobs:
    """One command line. In the log's name and the command, `variable` stands for a job's number."""

    log: str = ""
    words: list[str] = field(default_factory=list)
    variable: str = ""
    numbers: range = range(1, 2)
    gpus: int = 0
    threads: int | None = None
    at_once: int | None = None
    memory: str | None = None
    scheduler_options: list[str] = field(default_factory=list)

    def _numbered(self, text: str, number: int) -> str:
        return text.replace(self.variable, str(number)) if self.variable else text

    def log_of(self, number: int) -> Path:
        return Path(self._numbered(self.log, number))

    def command_of(self, number: int) -> str:
        return self._numbered(" ".join(map(_quoted, self.words)), number)

    def failure(self, number: int, what: str) -> LaunchError:
        """Say `what` became of a job, with the first error in its log."""
        log = self.log_of(number)
        errors = re.findall(r"^ERROR.*\n", _tail(log), re.MULTILINE)
        job = f"job {number}" if self.variable else "the job"
        return LaunchError(f"{job} {what}; its log is {log}\n{''.join(errors[:1])}".rstrip())


def _quoted(word: str) -> str:
    """Kaldi's rule: only white space gets quotes, so an argument such as `|` or `>` is syntax."""
    if re.fullmatch(r"\S+", word, re.ASCII):
        return word
    return f"'{word}'" if '"' in word else f'"{word}"'


def _count(name: str, text: str, least: int) -> int:
    if not (text.isdecimal() and int(text) >= least):
        raise LaunchError(f"{name} needs a whole number from {least} up, not {text!r}")
    return int(text)


def _take_option(jobs: Jobs, words: list[str]) -> None:
    name = words.pop(0)
    if name == "-V":  # GridEngine's request to pass the environment on, which is always done
        return
    if name.startswith("--") and "=" in name:
        name, value = name.split("=", 1)
    else:
        if name == "-pe":  # GridEngine's `-pe smp 4`
            del words[:1]
        if not words:
            raise LaunchError(f"{name} needs a value")
        value = words.pop(0)
    match name:
        case "--gpu":
            jobs.gpus = _count(name, value, 0)
        case "--num-threads" | "-pe":
            jobs.threads = _count(name, value, 1)
        case "--max-jobs-run" | "-tc":
            limit = _count(name, value, 1)
            jobs.at_once = min(limit, jobs.at_once or limit)
        case "--mem":
            jobs.memory = None if value == "0" else value
        case _:
            long = name.startswith("--")
            jobs.scheduler_options += [f"{name}={value}"] if long else [name, value]


def parse(arguments: list[str]) -> Jobs:
    """Options may stand on both sides of the range."""
    jobs, words = Jobs(), list(arguments)
    while words:
        if words[0].startswith("-"):
            _take_option(jobs, words)
        elif not jobs.variable and (match := _RANGE.fullmatch(words[0])):
            first, last = int(match[2]), int(match[3] or match[2])
            if not 1 <= first <= last:
                raise LaunchError(f"{match[0]}: a range counts upwards, from 1 or more")
            jobs.variable, jobs.numbers = match[1], range(first, last + 1)
            del words[0]
        elif re.fullmatch(r"\w+=[^/]*:[^/]*", words[0]):
            raise LaunchError(f"{words[0]}: expected one range, like JOB=1:4")
        else:
            break
    if len(words) < 2:
        raise LaunchError(f"expected {SYNOPSIS}")
    jobs.log, *jobs.words = words
    if len(jobs.numbers) > 1 and jobs.variable not in jobs.log:
        raise LaunchError(f"the jobs would share the log {jobs.log}; put {jobs.variable} in it")
    return jobs


def _tail(log: Path) -> str:
    try:
        with log.open("rb") as stream:
            stream.seek(max(0, os.fstat(stream.fileno()).st_size - _TAIL_BYTES))
            return stream.read().decode(errors="replace")
    except OSError:  # not there yet, or a stale NFS handle
        return ""


def logged_status(log: Path) -> int | None:
    """The exit status in a log's last line, once the job has ended."""
    match = _ENDED.search(_tail(log))
    return int(match[1]) if match else None


def main(run: Callable[[Jobs], None], usage: str | None) -> NoReturn:
    """Exit with 0 if every job succeeded and 1 if not, or die of the signal that stopped them."""
    if sys.argv[1:] in ([], ["--help"]):
        print(f"usage: {sys.argv[0]} {SYNOPSIS}\n\n{usage}", file=sys.stderr)
        sys.exit(0 if sys.argv[1:] else 1)
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: signals.append(received))
    try:
        run(parse(sys.argv[1:]))
    except (LaunchError, OSError) as error:
        sys.exit(f"{Path(sys.argv[0]).name}: {error}")
    if signals:
        signal.signal(signals[0], signal.SIG_DFL)
        signal.raise_signal(signals[0])
    sys.exit(0)
