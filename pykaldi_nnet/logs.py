"""The package's logger, and Kaldi's way of printing a log line."""

import logging

from pykaldi_nnet import __version__

log = logging.getLogger("pykaldi_nnet")


def verbosity(level: int) -> int:
    """The logging level that `--verbose=level` switches on."""
    return max(logging.INFO - level, 1)


class KaldiFormatter(logging.Formatter):
    """`LOG (program[version]:function():file:line) message`; scripts count its two first fields.

    A line that scripts recognise by its C++ origin passes `extra={"origin": "F():file.cc:1"}`.
    """

    def __init__(self, program: str) -> None:
        super().__init__()
        self.program = program

    def format(self, record: logging.LogRecord) -> str:
        if record.levelno < logging.INFO:
            severity = f"VLOG[{logging.INFO - record.levelno}]"
        else:
            severity = "LOG" if record.levelno == logging.INFO else record.levelname
        origin = getattr(record, "origin", f"{record.funcName}():{record.filename}:{record.lineno}")
        return f"{severity} ({self.program}[{__version__}]:{origin}) {super().format(record)}"
