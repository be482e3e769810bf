"""Kaldi's neural-network tools in Python."""

__version__ = "0.1.0"
