"""`@tool` makes a Kaldi-style program of a function: usage, options, logging and exit status.

Positional parameters are the arguments: `str`, an optional `str = ""`, or one `list[str]` that
takes what the others leave. The function returns nothing, or an exit status.
"""

import inspect
import logging
import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from typing import Annotated, Any, NoReturn

import numpy as np
import typer

from pykaldi_nnet.cli.options import (
    canonical,
    config_words,
    declared_options,
    keywords,
    option_name,
)
from pykaldi_nnet.errors import NnetError
from pykaldi_nnet.io.commands import commands_ended
from pykaldi_nnet.io.files import outputs_together
from pykaldi_nnet.logs import KaldiFormatter, log, verbosity
from pykaldi_nnet.matrix.cards import is_out_of_memory

_MEMORY_OPTIONS = [
    "minibatch-size", "randomizer-size", "buffer-size", "num-streams", "batch-size", "max-frames",
    "frames-per-chunk", "chunk-size",
]  # fmt: skip


class UsageError(NnetError):
    """The number of arguments is wrong: the usage is printed, and the exit status is 1."""


@dataclass(frozen=True)
class StandardOptions:
    config: Annotated[str, "File of options, one a line; the command line overrides it"] = ""
    help: Annotated[bool, "Print this usage"] = False
    print_args: Annotated[bool, "Echo the command line to standard error"] = True
    verbose: Annotated[int, "More logging, and tracebacks with errors, from 1 up"] = 0


class _StderrHandler(logging.Handler):
    """Looks `sys.stderr` up for each line, because a progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write(self.format(record) + "\n")


class Tool:
    def __init__(self, function: Callable[..., int | None]) -> None:
        self.function = function
        self.name = function.__name__.replace("_", "-")
        self.description = inspect.cleandoc(function.__doc__ or "")
        self.own_options = declared_options(function)
        self.options = self.own_options | declared_options(StandardOptions)
        parameters = inspect.signature(function, eval_str=True).parameters.values()
        self.positionals = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]

    @property
    def synopsis(self) -> str:
        words = ["[options]"]
        for parameter in self.positionals:
            word = f"<{parameter.name.replace('_', '-')}>"
            word += "..." if parameter.annotation == list[str] else ""
            words.append(word if parameter.default is parameter.empty else f"[{word}]")
        return " ".join(words)

    def _context(self) -> Any:
        """The tool's options as a typer command."""

        def command(**_: str) -> None: ...

        parameters = [
            inspect.Parameter(
                f"option_{number}",
                inspect.Parameter.KEYWORD_ONLY,
                annotation=str,
                default=typer.Option(
                    option.shown_default,
                    f"--{option.name}",
                    help=option.help,
                    metavar=option.metavar,
                    show_default=option.default != "",
                ),
            )
            for number, option in enumerate(self.options.values())
        ]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command(
            self.name, help=self.description, options_metavar=self.synopsis, add_help_option=False
        )(command)
        return typer.Context(
            typer.main.get_command(app), info_name=self.name, max_content_width=100
        )

    def usage(self) -> str:
        # typer shows `--name VALUE`, which Kaldi's rules do not allow.
        text: str = self._context().get_help()
        for option in self.options.values():
            text = text.replace(f"  --{option.name} ", f"  --{option.name}=", 1)
        return f"\n{text}\n\n"

    def _parse_options(self, words: list[str]) -> dict[str, Any]:
        # Only typer's parser runs: its converters follow other rules, and double the start-up time.
        context = self._context()
        texts = context.command.make_parser(context).parse_args(words)[0]
        return {
            name: option.parse(text)
            for number, (name, option) in enumerate(self.options.items())
            if isinstance(text := texts.get(f"option_{number}"), str)
        }

    def _bind(self, words: list[str]) -> list[str | list[str]]:
        least = sum(parameter.default is parameter.empty for parameter in self.positionals)
        many = [n for n, p in enumerate(self.positionals) if p.annotation == list[str]]
        if len(words) < least or (len(words) > len(self.positionals) and not many):
            late = any(word.startswith("--") for word in words)
            hint = "; options go before the arguments" if late else ""
            raise UsageError(f"wrong number of arguments ({len(words)}){hint}")
        if not many:
            return list(words)
        start, end = many[0], many[0] + len(words) - least + 1
        return [*words[:start], words[start:end], *words[end:]]

    def _invoke(self, argv: list[str]) -> int:
        flags = [w for w in takewhile(lambda w: w != "--", argv) if w.startswith("--")]
        if "help" in map(option_name, flags):
            sys.stderr.write(self.usage())
            return 0
        leading = list(takewhile(lambda w: w.startswith("--") and w != "--", argv))
        positionals = argv[len(leading) :]
        if "--" in positionals:
            positionals.remove("--")
        configs = [
            word.partition("=")[2].strip() for word in flags if option_name(word) == "config"
        ]
        words = [word for name in configs if name for word in config_words(name, self.options)]
        values = self._parse_options(words + [canonical(word, self.options) for word in leading])
        standard = StandardOptions(**keywords(StandardOptions, values))
        log.setLevel(verbosity(max(standard.verbose, 0)))
        if standard.print_args:
            print(shlex.join([self.name, *argv]), "", file=sys.stderr)
        # Results are checked for NaN where the cause can be named, so numpy need not warn.
        with np.errstate(all="ignore"), outputs_together():
            np.setbufsize(512)  # larger buffers make numpy copy the operands that it broadcasts
            status = self.function(*self._bind(positionals), **keywords(self.function, values))
            sys.stdout.flush()
        return status or 0

    @contextmanager
    def _logging(self) -> Iterator[None]:
        handler, level = _StderrHandler(), log.level
        handler.setFormatter(KaldiFormatter(self.name))
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            yield
        finally:
            log.removeHandler(handler)
            log.setLevel(level)

    def main(self) -> NoReturn:
        """Run as a script of its own."""
        sys.exit(self.run(sys.argv[1:]))

    def run(self, argv: list[str]) -> int:
        """Run with these command-line words, and return the exit status."""
        with self._logging(), commands_ended():
            try:
                return self._invoke(argv)
            except UsageError as error:
                sys.stderr.write(self.usage())
                if argv:
                    log.error("%s", error)
                return 1
            except BrokenPipeError:
                return 128 + signal.SIGPIPE
            except Exception as error:
                log.error("%s", self._explain(error), exc_info=log.isEnabledFor(verbosity(1)))
                return error.status if isinstance(error, NnetError) else NnetError.status

    def _explain(self, error: Exception) -> str:
        if isinstance(error, NnetError | OSError):
            return str(error)
        if (on_gpu := is_out_of_memory(error)) or isinstance(error, MemoryError):
            return f"out of {'GPU ' * on_gpu}memory ({error}); {self._memory_advice(on_gpu)}"
        return f"internal error, {error!r}; please report it with the traceback of --verbose=1"

    def _memory_advice(self, on_gpu: bool) -> str:
        names = ["gpu-batch-frames"] * on_gpu + _MEMORY_OPTIONS
        sizes = [f"--{name}" for name in names if name in self.options]
        if "examples-rspecifier" in self.synopsis and "use-gpu" in self.options:
            sizes.append("the --minibatch-size of nnet3-merge-egs")
        advice = f"lower {' or '.join(sizes)}, or " if sizes else ""
        return f"{advice}use a smaller model{' or a card that fewer jobs share' * on_gpu}"


tool = Tool
