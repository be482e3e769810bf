"""Limits on option values, declared beside the option and enforced by the command line."""

from typing import NamedTuple


class AtLeast(NamedTuple):
    value: float
