"""The grammar of table specifiers (`ark,s,cs:FILE`) and of ranges (`FILE[0:9,3:5]`)."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from pykaldi_nnet.errors import NnetError, require, shown, unknown
from pykaldi_nnet.logs import log

_READ_FLAGS = {"s": "sorted", "cs": "called_sorted", "o": "once", "p": "permissive"}
_RANGE = re.compile(r"(.+)\[([^\[\]]*)\]")
_BOUNDS = re.compile(r"(\d{1,10}):(\d{1,10})", re.ASCII)
_ROW_OVERSHOOT = 3


def _split(specifier: str, example: str) -> tuple[list[str], str]:
    flags, colon, filename = specifier.partition(":")
    names = flags.split(",")
    require(
        colon and {"ark", "scp"} & set(names),
        f"{shown(specifier, 200)} is not a table specifier; write it like {example}",
    )
    return names, filename


@dataclass(frozen=True)
class ReadSpecifier:
    filename: str
    script: bool = False
    sorted: bool = False
    called_sorted: bool = False
    once: bool = False
    permissive: bool = False
    background: bool = False

    @classmethod
    def parse(cls, specifier: str) -> "ReadSpecifier":
        names, filename = _split(specifier, "ark:FILE or scp:FILE")
        kinds = names.count("ark") + names.count("scp")
        require(kinds == 1, f"{shown(specifier, 200)}: a table is read from ark or scp, not both")
        flags = {"script": "scp" in names, "background": "bg" in names}
        for name in names:
            if name.removeprefix("n") in _READ_FLAGS:
                flags[_READ_FLAGS[name.removeprefix("n")]] = not name.startswith("n")
            elif name not in ("ark", "scp", "bg", "b", "t"):
                raise unknown(f"flag in {shown(specifier, 200)}:", name, [*_READ_FLAGS, "bg"])
        return cls(filename, **flags)


@dataclass(frozen=True)
class WriteSpecifier:
    """With no archive, the script exists already and says where each entry goes."""

    archive: str | None
    script: str | None
    binary: bool = True
    flush: bool = False
    permissive: bool = False

    @classmethod
    def parse(cls, specifier: str) -> "WriteSpecifier":
        names, filename = _split(specifier, "ark:FILE or ark,scp:FILE.ark,FILE.scp")
        flags = {"permissive": "p" in names}
        for name in names:
            if name in ("b", "t"):
                flags["binary"] = name == "b"
            elif name in ("f", "nf"):
                flags["flush"] = name == "f"
            elif name not in ("ark", "scp", "p"):
                raise unknown(f"flag in {shown(specifier, 200)}:", name, ["b", "t", "f", "nf", "p"])
        match [name for name in names if name in ("ark", "scp")]:
            case ["ark"]:
                return cls(filename, None, **flags)
            case ["scp"]:
                return cls(None, filename, **flags)
            case ["ark", "scp"] if "," in filename:
                archive, script = filename.split(",", 1)
                return cls(archive, script, **flags)
        raise NnetError(f"{shown(specifier, 200)}: to write both, say ark,scp:FILE.ark,FILE.scp")


def split_range(location: str) -> tuple[str, str | None]:
    """Part `a.ark:12[0:9]` into the filename and the range."""
    match = _RANGE.fullmatch(location) if location.endswith("]") else None
    return (match[1], match[2]) if match else (location, None)


def cut(value: Any, ranges: str | None) -> Any:
    """Take inclusive row and column ranges. Segment times round up, so rows may overshoot."""
    if ranges is None:
        return value
    parts = ranges.split(",")
    if not isinstance(value, np.ndarray) or len(parts) > value.ndim:
        raise NnetError(f"the range [{ranges}] does not apply to this kind of object")
    slices = []
    for part, size, slack in zip(parts, value.shape, (_ROW_OVERSHOOT, 0), strict=False):
        if part == ":":
            slices.append(slice(None))
            continue
        if not (bounds := _BOUNDS.fullmatch(part)):
            raise NnetError(f"bad range {shown(ranges)}; write [r1:r2], [r1:r2,c1:c2] or [:,c1:c2]")
        first, last = int(bounds[1]), int(bounds[2])
        if first > last or first >= size or last >= size + slack:
            shape = " x ".join(map(str, value.shape))
            raise NnetError(f"the range [{ranges}] does not fit an object of size {shape}")
        if last >= size:
            log.warning("The range [%s] is clipped to the %d rows there are", ranges, size)
        slices.append(slice(first, last + 1))
    return np.ascontiguousarray(value[tuple(slices)])
