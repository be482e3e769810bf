"""Small networks of each kind that the executor and the forward tools treat differently."""

from tests.support.random_networks import seeded_network


def layer(name, kind, options, source):
    return (
        f"component name={name} type={kind}Component {options}\n"
        f"component-node name={name} component={name} input={source}\n"
    )


def affine(name, inputs, outputs, source):
    return layer(name, "Affine", f"input-dim={inputs} output-dim={outputs}", source)


def recurrence(name, offset, source):
    past = f"Append({source}, IfDefined(Offset({name}, {offset})))"
    return affine(f"{name}.affine", 8, 4, past) + layer(name, "Tanh", "dim=4", f"{name}.affine")


def _network(*layers, output, ivector=False):
    inputs = "input-node name=input dim=3\n" + "input-node name=ivector dim=2\n" * ivector
    return inputs + "".join(layers) + f"output-node name=output input={output}\n"


def _front(ivector=False):
    spliced = (
        "Offset(input, -2), input, Offset(input, 1)" + ", ReplaceIndex(ivector, t, 0)" * ivector
    )
    return affine("front.affine", 9 + 2 * ivector, 4, f"Append({spliced})") + layer(
        "front", "RectifiedLinear", "dim=4", "front.affine"
    )


def _pooled(period, right, options=""):
    periods = f"input-dim=4 input-period=1 output-period={period}"
    window = f"input-dim=9 input-period={period} left-context=0 right-context={right}"
    return layer("sums", "StatisticsExtraction", periods, "front") + layer(
        "pool", "StatisticsPooling", f"{window} output-stddevs=true {options}", "sums"
    )


_TDNN = layer("tdnn", "Tdnn", "input-dim=4 output-dim=4 time-offsets=-3,0,3", "front")
_SOFTMAX = layer("top", "LogSoftmax", "dim=4", "Sum(Scale(0.5, front), tdnn)")

CONFIGS = {
    "tdnn": _network(_front(), _TDNN, _SOFTMAX, output="top"),
    "ivector": _network(_front(True), _TDNN, _SOFTMAX, output="top", ivector=True),
    "rounded": _network(_front(), output="Sum(front, Round(front, 4))"),
    "nested": _network(
        _front(), output="Sum(Round(Round(front, 2), 3), ReplaceIndex(Round(front, 4), x, 0))"
    ),
    "optional": _network(_front(), output="Sum(front, IfDefined(Offset(front, 3)))"),
    "recurrent": _network(_front(), recurrence("ahead", -2, "front"), output="ahead"),
    "bidirectional": _network(
        _front(),
        recurrence("ahead", -1, "front"),
        recurrence("back", 1, "front"),
        output="Append(ahead, back)",
    ),
    "xvector": _network(
        _front(),
        _pooled(1, 40, "num-log-count-features=1"),
        affine("top", 9, 4, "Round(pool, 1)"),
        output="top",
    ),
    "pooled": _network(_front(), _pooled(2, 10), output="Append(Round(pool, 2), Offset(front, 2))"),
}


def make_network(name, filename="net.raw"):
    nnet = seeded_network(CONFIGS[name])
    nnet.write(filename)
    return nnet
