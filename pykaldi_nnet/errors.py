"""Refusals: errors that the user can mend, shown as one message without a traceback."""

from collections.abc import Iterable


class NnetError(Exception):
    """Bad input, or a fault outside the program. The message names the cause."""

    status = 255


class NothingDoneError(NnetError):
    """No input was usable, for which Kaldi's exit status is 1."""

    status = 1


class located:
    """Put `place` (a file, key, line or component) in front of any refusal raised inside."""

    # Not a generator, which takes four times as long to enter: readers do so for every entry.

    def __init__(self, place: str) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, NnetError):
            error.args = (f"{self._place}: {error}",)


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
