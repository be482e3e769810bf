"""Sending small matrices down the routes that large ones take."""

from pykaldi_nnet.matrix import blas, fusion
from pykaldi_nnet.matrix.native import formulas
from pykaldi_nnet.nnet3.execution import executor, moves
from pykaldi_nnet.nnet3.inference import layers


def treat_as_large(monkeypatch):
    for module, name, value in [
        (fusion, "COMPILED_FROM", 0),
        (fusion, "_SHARED_FROM", 0),
        (formulas, "_MIN_COLUMNS", 1),
        (blas, "TILED_FROM", 0),
        (blas, "_MIN_ROWS", 1),
        (blas, "_MIN_COLUMNS", 1),
        (executor, "_RECORDED_FROM", 0),
        (moves, "_LARGE", 0),
        (layers, "_MIN_FILTER_DIM", 1),
        (layers, "_MIN_FILTER_ROWS", 1),
    ]:
        monkeypatch.setattr(module, name, value)
