"""Small models of each kind, through the API."""

import pykaldi_nnet as pk
from tests.support.data import randn
from tests.support.forward import CONFIGS, layer
from tests.support.nnet1 import affine, head, line

_INPUTS = "input-node name=input dim=3\ninput-node name=ivector dim=2\n"
_FRONT = _INPUTS + layer(
    "front",
    "NaturalGradientAffine",
    "input-dim=8 output-dim=6 max-change=0.5 l2-regularize=0.01",
    "Append(Offset(input, -1), Offset(input, 1), ReplaceIndex(ivector, t, 0))",
)
_BODIES = {
    "tdnnf": layer("down", "Tdnn", "input-dim=6 output-dim=2 time-offsets=-3,0", "front")
    + layer("up", "Tdnn", "input-dim=2 output-dim=6 time-offsets=0,3", "down")
    + layer("relu", "RectifiedLinear", "dim=6", "up")
    + layer("norm", "BatchNorm", "dim=6", "relu")
    + layer("body", "NoOp", "dim=6", "Sum(Scale(0.66, front), norm)"),
    "cnn": layer(
        "body",
        "TimeHeightConvolution",
        "num-filters-in=2 num-filters-out=2 height-in=3 height-out=3 height-offsets=-1,0,1 "
        "time-offsets=-1,0,1",
        "front",
    ),
    "lstm": layer(
        "gates",
        "Affine",
        "input-dim=12 output-dim=12",
        "Append(front, IfDefined(Offset(body, -3)))",
    )
    + layer("body", "LstmNonlinearity", "cell-dim=3", "Append(gates, IfDefined(Offset(c, -3)))")
    + "dim-range-node name=c input-node=body dim-offset=0 dim=3\n",
    "gru": layer("z", "Sigmoid", "dim=3", "half")
    + layer(
        "body", "OutputGruNonlinearity", "cell-dim=3", "Append(z, half, IfDefined(Offset(c, -1)))"
    )
    + "dim-range-node name=half input-node=front dim-offset=0 dim=3\n"
    + "dim-range-node name=c input-node=body dim-offset=3 dim=3\n",
    "attention": layer(
        "body",
        "RestrictedAttention",
        "key-dim=1 value-dim=1 num-left-inputs=1 num-right-inputs=1 time-stride=3",
        "front",
    ),
}


def _acoustic(name):
    dim = 4 if name == "attention" else 6
    top = layer("final", "Affine", f"input-dim={dim} output-dim=5", "body")
    top += layer("softmax", "LogSoftmax", "dim=5", "final")
    return f"{_FRONT}{_BODIES[name]}{top}output-node name=output input=softmax\n"


NNET3 = CONFIGS | {name: _acoustic(name) for name in _BODIES}
UNLOOPABLE = {
    "bidirectional": "node back.affine .* backward recurrence",
    "optional": "frames of front that come later",
    "pooled": "node pool .* pooling",
}
LOOPABLE = [name for name in NNET3 if name not in (*UNLOOPABLE, "xvector")]

SPLICE = line("Splice", 3, 9, "<BuildVector> -1:1 </BuildVector>")
NNET1 = {
    "dnn": [affine(9, 4), line("Sigmoid", 4, 4), *head(4)],
    "blstm": [line("BlstmProjected", 9, 4, "<CellDim> 3"), *head(4)],
}


def make_model(name):
    """Also saved as `model`, behind `splice` for nnet1. All numpy releases give these weights."""
    if name in NNET1:
        pk.create(SPLICE).save("splice")
        model = pk.create("\n".join(NNET1[name]), feature_transform="splice")
    else:
        model = pk.create(NNET3[name])
    for seed, (key, array) in enumerate(model.weights().items()):
        values = 0.5 * randn(seed, *array.shape)
        model.set_weights({key: 0.5 + abs(values) if key.endswith("variance") else values})
    model.save("model")
    return model


def ivector_for(model, seed=0):
    return model.ivector_dim and randn(seed, model.ivector_dim)
