"""Kaldi's option rules: how a signature becomes options, and words become values.

An option is a keyword-only parameter, `Annotated[type, "help"]`, of type bool, int, float, str or
a `Literal` of strings. A keyword-only parameter whose type is a dataclass of such fields is a
group of options; `Annotated[Group, "prefix"]` names them `--prefix.name`. In an annotation,
`AtLeast(n)` may follow the help text.
"""

import dataclasses
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from pykaldi_nnet.bounds import AtLeast
from pykaldi_nnet.errors import NnetError, located, require, shown, unknown
from pykaldi_nnet.io.files import read_lines
from pykaldi_nnet.io.stream import parse_bool, parse_float, parse_int

_PARSERS: dict[type, Callable[[str], Any]] = {
    bool: parse_bool,
    int: parse_int,
    float: parse_float,
    str: str,
}


class Option(NamedTuple):
    name: str
    kind: Any
    default: Any
    help: str
    minimum: float | None = None

    @property
    def metavar(self) -> str:
        return "|".join(get_args(self.kind)) or str(self.kind.__name__).upper()

    @property
    def shown_default(self) -> str:
        return str(self.default).lower() if self.kind is bool else str(self.default)

    def parse(self, text: str) -> Any:
        with located(f"--{self.name}"):
            if get_origin(self.kind) is Literal:
                if text not in get_args(self.kind):
                    raise unknown("value", text, get_args(self.kind))
                return text
            value = _PARSERS[self.kind](text)
            require(self.kind is not float or not math.isnan(value), "expected a number, not NaN")
            if self.minimum is not None and value < self.minimum:
                raise NnetError(f"must be at least {self.minimum}, not {text}")
            return value


def _members(
    owner: Callable[..., Any], prefix: str
) -> Iterator[tuple[inspect.Parameter, Any, list[Any], str]]:
    """Each option or group that a tool or group takes: its type, annotations and name or prefix."""
    for parameter in inspect.signature(owner, eval_str=True).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY or dataclasses.is_dataclass(owner):
            hint = parameter.annotation
            kind, *notes = get_args(hint) if get_origin(hint) is Annotated else [hint]
            if dataclasses.is_dataclass(kind):
                name = f"{prefix}{notes[0]}." if notes else prefix
            else:
                name = prefix + parameter.name.rstrip("_").replace("_", "-")
            yield parameter, kind, notes, name


def declared_options(owner: Callable[..., Any], prefix: str = "") -> dict[str, Option]:
    options = {}
    for parameter, kind, notes, name in _members(owner, prefix):
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            options.update(declared_options(kind, name))
        else:
            minimum = next((note.value for note in notes if isinstance(note, AtLeast)), None)
            options[name] = Option(name, kind, parameter.default, notes[0], minimum)
    return options


def keywords(
    owner: Callable[..., Any], values: Mapping[str, Any], prefix: str = ""
) -> dict[str, Any]:
    """The keyword arguments of `owner`, given the values of the options that were set."""
    arguments = {}
    for parameter, kind, _, name in _members(owner, prefix):
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            arguments[parameter.name] = kind(**keywords(kind, values, name))
        elif name in values:
            arguments[parameter.name] = values[name]
    return arguments


def option_name(word: str) -> str:
    return word[2:].partition("=")[0].lower().replace("_", "-")


def canonical(word: str, options: Mapping[str, Option]) -> str:
    """Respell an option as `--name=value`, the one form that typer and Kaldi read alike."""
    name, (_, equals, value) = option_name(word), word.partition("=")
    if name not in options:
        raise unknown("option", f"--{name}", (f"--{known}" for known in options))
    if not equals:
        require(options[name].kind is bool, f"--{name} needs a value: write --{name}=VALUE")
        value = "true"
    return f"--{name}={value.strip()}"


def config_words(filename: str, options: Mapping[str, Option]) -> Iterator[str]:
    """The options of a `--config` file: one a line, with # for comments."""
    for number, line in read_lines(filename):
        if word := line.partition("#")[0].strip():
            with located(f"{filename}: line {number}"):
                require(word.startswith("--"), f"expected --name=value, found {shown(word)}")
                yield canonical(word, options)
