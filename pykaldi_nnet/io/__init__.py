"""Kaldi's files: token streams, declared fields, matrices, specifiers and tables."""
