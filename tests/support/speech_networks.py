"""A small nnet3 network of each family of speech networks, and some with awkward edges."""

from tests.support import forward
from tests.support.data import randn
from tests.support.forward import affine, layer
from tests.support.random_networks import seeded_network


def config(*layers, output, dim=4):
    ends = f"input-node name=input dim={dim}\n", f"output-node name=output input={output}\n"
    return "".join(layers).join(ends)


def columns(name, source, offset, dim):
    return f"dim-range-node name={name} input-node={source} dim-offset={offset} dim={dim}\n"


def lstm(name, source, delay):
    """From 4 columns to 4, with a cell of 3 and a recurrent projection of 2."""
    before = {part: f"IfDefined(Offset({name}.{part}, {delay}))" for part in "cr"}
    gates = f"Append({name}.gates, {before['c']}, {name}.mask)"
    past = f"Append({name}.cell, {name}.half)"
    return "".join(
        [
            affine(f"{name}.gates", 6, 12, f"Append({source}, {before['r']})"),
            layer(f"{name}.mask", "DropoutMask", "output-dim=3", f"{name}.mask"),
            layer(f"{name}.both", "LstmNonlinearity", "cell-dim=3 use-dropout=true", gates),
            columns(f"{name}.cell", f"{name}.both", 0, 3),
            columns(f"{name}.m", f"{name}.both", 3, 3),
            affine(name, 3, 4, f"{name}.m"),
            columns(f"{name}.half", name, 0, 2),
            layer(f"{name}.past", "BackpropTruncation", "dim=5 scale=0.8", past),
            columns(f"{name}.c", f"{name}.past", 0, 3),
            columns(f"{name}.r", f"{name}.past", 3, 2),
        ]
    )


def tdnn(name, source, offsets):
    sizes = f"input-dim=4 output-dim=4 time-offsets={offsets}"
    return (
        layer(f"{name}.affine", "Tdnn", sizes, source)
        + layer(f"{name}.relu", "RectifiedLinear", "dim=4", f"{name}.affine")
        + layer(name, "BatchNorm", "dim=4", f"{name}.relu")
    )


def convolution(name, source):
    sizes = "num-filters-in=2 num-filters-out=2 height-in=2 height-out=2"
    offsets = "height-offsets=-1,0,1 time-offsets=-1,0,2 required-time-offsets=0"
    return layer(name, "TimeHeightConvolution", f"{sizes} {offsets}", source)


_BEFORE = "IfDefined(Offset(c, -3))"
_WINDOW = "num-left-inputs=2 num-right-inputs=1 num-left-inputs-required=0 time-stride=3"
FAMILIES = forward.CONFIGS | {
    "tdnnf": config(
        tdnn("a", "input", "-1,0"),
        tdnn("b", "a", "0,1"),
        tdnn("c", "b", "-3,0"),
        layer("drop", "GeneralDropout", "dim=4", "Sum(Scale(0.66, b), c)"),
        output="drop",
    ),
    "cnn": config(convolution("a", "input"), convolution("b", "a"), output="b"),
    "lstm": config(
        tdnn("a", "input", "-1,0,1"),
        lstm("b", "a", -3),
        tdnn("c", "b", "-3,0,3"),
        lstm("d", "c", -1),
        output="Offset(d, 5)",
    ),
    "blstm": config(
        tdnn("a", "input", "-2,0,2"),
        lstm("b", "a", -3),
        lstm("c", "a", 3),
        lstm("d", "Sum(b, Offset(c, 1))", 3),
        output="Append(b, d)",
    ),
    "gru": config(
        affine("z.affine", 8, 4, f"Append(input, {_BEFORE})"),
        layer("z", "Sigmoid", "dim=4", "z.affine"),
        layer("gru", "GruNonlinearity", "cell-dim=4", f"Append(z, z, input, {_BEFORE})"),
        columns("c", "gru", 4, 4),
        output="c",
    ),
    "attention": config(
        affine("a", 8, 18, "Append(Offset(input, -1), input)"),
        layer("b", "RestrictedAttention", f"num-heads=2 key-dim=2 value-dim=1 {_WINDOW}", "a"),
        output="b",
    ),
    "sliding": config(
        tdnn("a", "input", "-3,0,3"),
        layer("sums", "StatisticsExtraction", "input-dim=4 input-period=3 output-period=6", "a"),
        layer(
            "pool",
            "StatisticsPooling",
            "input-dim=9 input-period=6 left-context=6 right-context=12 num-log-count-features=1",
            "sums",
        ),
        output="Append(Offset(a, -6), Round(pool, 6), IfDefined(pool))",
    ),
    "edges": config(
        tdnn("a", "input", "-1,1"),
        output="Append(Failover(Offset(a, -2), input), Switch(a, Offset(input, 1)), "
        "Sum(Const(2, 4), Scale(-1, a)), IfDefined(ReplaceIndex(a, t, 2)))",
    ),
    "unfed": config(
        layer("a", "ConstantFunction", "input-dim=4 output-dim=4", "input"),
        layer("b", "ConstantFunction", "input-dim=4 output-dim=4", "IfDefined(Offset(c, -4))"),
        layer("c", "Tanh", "dim=4", "Sum(Sum(a, b), IfDefined(Offset(c, -2)))"),
        output="Append(b, c)",
    ),
    "late-start": config(
        layer("a", "Sigmoid", "dim=4", "IfDefined(Offset(b, -1))"),
        layer("b", "Tanh", "dim=4", "Sum(input, Offset(a, -2))"),
        output="Sum(a, b)",
    ),
}


def network(text):
    nnet = seeded_network(text)
    for component in nnet.components:
        if component.type == "BatchNormComponent":
            mean = randn(7, component.block_dim, dtype=float)
            component.count, component.stats_sum, component.stats_sumsq = (
                2,
                2 * mean,
                3 * mean**2 + 1,
            )
    return nnet
