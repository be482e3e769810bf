"""The component types, by family. Importing this package registers them all."""

from pykaldi_nnet.nnet1.components import activations, affine, recurrent, selection

__all__ = ["activations", "affine", "recurrent", "selection"]
