"""The component types, by family. Importing this package registers them all."""

from pykaldi_nnet.nnet1.components import (  # noqa: F401
    activations,
    affine,
    averaging,
    convolution,
    generative,
    lstm,
    nested,
    recurrent,
    selection,
)
