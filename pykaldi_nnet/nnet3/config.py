"""Config lines: `first-word key=value key='a value' key=a value with spaces`."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

from pykaldi_nnet.errors import NnetError, located, require, shown, unknown
from pykaldi_nnet.io.codec import Codec
from pykaldi_nnet.io.fields import REQUIRED
from pykaldi_nnet.io.files import Filename, read_lines

T = TypeVar("T")

NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_FIRST_WORD = re.compile(rf"\s*({NAME.pattern})(?:\s+|$)", re.ASCII)
# An unquoted value runs up to the last blank before the next equals sign.
_SETTING = re.compile(
    rf"""({NAME.pattern})=(?:'([^']*)'|"([^"]*)"|(?!['"])([^=]*(?=\s[^\s=]*=)|.*))\s*""", re.ASCII
)


class ConfigLine:
    """Settings are taken one by one; `finish` refuses any that nobody took."""

    def __init__(self, text: str) -> None:
        first = _FIRST_WORD.match(text := text.strip())
        self.first_word = first[1] if first else ""
        self.values: dict[str, str] = {}
        self._asked: set[str] = set()
        position = first.end() if first else 0
        while position < len(text):
            if not (setting := _SETTING.match(text, position)):
                raise NnetError(f"expected key=value, found {shown(text[position:])}")
            # Of a repeated key Kaldi takes the first, and its scripts write such lines.
            self.values.setdefault(
                setting[1], setting[2] or setting[3] or (setting[4] or "").strip()
            )
            position = setting.end()

    def take(self, key: str, codec: Codec[T], default: Any = REQUIRED) -> T:
        self._asked.add(key)
        if key not in self.values:
            require(default is not REQUIRED, f"{key}= is missing")
            return default  # type: ignore[no-any-return]
        assert codec.parse
        with located(f"{key}="):
            return codec.parse(self.values[key])

    def finish(self) -> None:
        for key in self.values:
            if key not in self._asked:
                raise unknown("setting", key, sorted(self._asked))


def config_lines(filename: Filename) -> Iterator[tuple[int, str]]:
    """The lines of a config file that are not blank or comments, each with its number."""
    for number, line in read_lines(filename):
        if text := line.partition("#")[0].strip():
            yield number, text
