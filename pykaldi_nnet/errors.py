"""Refusals: errors that the user can mend, shown as one message without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class NnetError(Exception):
    """Bad input, or a fault outside the program. The message names the cause."""

    status = 255


class NothingDoneError(NnetError):
    """No input was usable, for which Kaldi's exit status is 1."""

    status = 1


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` (a file, key, line or component) in front of any refusal raised inside."""
    try:
        yield
    except NnetError as error:
        error.args = (f"{place}: {error}",)
        raise


def require(condition: object, message: str) -> None:
    if not condition:
        raise NnetError(message)


def shown(text: str | bytes, limit: int = 40) -> str:
    """Quote a piece of input for a message, short and without control characters."""
    return repr(text[:limit]).removeprefix("b") + ("..." if len(text) > limit else "")


def unknown(kind: str, name: str, valid: Iterable[str]) -> NnetError:
    """The refusal of a misspelt name, with the nearest valid one."""
    from difflib import get_close_matches

    names = {candidate.lower(): candidate for candidate in valid}
    if nearest := get_close_matches(name[:200].lower(), names, n=1):
        return NnetError(f"unknown {kind} {shown(name)}; did you mean {names[nearest[0]]}?")
    choices = f"; expected one of {', '.join(names.values())}" if 0 < len(names) <= 12 else ""
    return NnetError(f"unknown {kind} {shown(name)}{choices}")
