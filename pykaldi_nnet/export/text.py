"""Wording for pictures and tables."""


def printable(name: str) -> str:
    """Without control characters and undecodable bytes, which XML and terminals cannot show."""
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in name)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def byte_size(count: float) -> str:
    """To three digits, in powers of a thousand."""
    units = ["B", "kB", "MB", "GB", "TB"]
    while count >= 999.5 and len(units) > 1:
        count, units = count / 1000, units[1:]
    return f"{count:.3g} {units[0]}"


def frame_range(first: int, last: int) -> str:
    return f"frame {first}" if first == last else f"frames {first} to {last}"
