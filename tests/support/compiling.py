"""Small networks and requests for the compiler's tests, and the way to Kaldi's opinion of them."""

import re
from dataclasses import replace

import pytest

from pykaldi_nnet.io.files import write_object
from pykaldi_nnet.nnet3.computation_files import COMPUTATION
from pykaldi_nnet.nnet3.request import REQUEST, ComputationRequest, IoSpecification
from tests.support.random_networks import seeded_network
from tests.support.shell import ROOT

ZOO = ROOT.parent / "shared" / "zoo"
each_zoo_config = pytest.mark.parametrize(
    "config", sorted(ZOO.glob("*.config")), ids=lambda path: path.stem
)


def layer(name, kind, settings, source):
    return (
        f"component name={name} type={kind}Component {settings}\n"
        f"component-node name={name} component={name} input={source}\n"
    )


def affine(name, source, parts=1, settings=""):
    return layer(name, "Affine", f"input-dim={2 * parts} output-dim=2 {settings}", source)


def config_of(*lines, output):
    return "".join(
        ["input-node name=input dim=2\n", *lines, f"output-node name=output input={output}\n"]
    )


def network(*lines, output):
    return seeded_network(config_of(*lines, output=output))


IVECTOR = "input-node name=ivector dim=2\n"
RECURRENCE = (
    affine("sum", "Append(input, IfDefined(Offset(state, -1)))", 2),
    layer("state", "Tanh", "dim=2", "sum"),
)
POOLING = (
    layer("moments", "StatisticsExtraction", "input-dim=2 include-variance=true", "input"),
    layer("pool", "StatisticsPooling", "input-dim=5 left-context=0 right-context=100", "moments"),
)


def request_of(supplied, wanted, sequences=1, backward=False, **more_inputs):
    """`supplied`, `wanted` and each further input's frames are ranges."""

    def rows(name, frames):
        io = IoSpecification.of_frames(name, frames.start, frames.stop, frames.step, sequences)
        return replace(io, has_deriv=backward)

    inputs = [rows(*each) for each in {"input": supplied, **more_inputs}.items()]
    return ComputationRequest(inputs, [rows("output", wanted)], need_model_derivative=backward)


def save(name, nnet, request, *computations):
    """Write the files, and give their names as arguments for `compile-probe`."""
    names = [f"{name}.raw", f"{name}.request"]
    nnet.write(names[0])
    write_object(names[1], REQUEST, request)
    for number, computation in enumerate(computations):
        names.append(f"{name}.{number}.computation")
        write_object(names[-1], COMPUTATION, computation)
    return " ".join(names)


_ADDITION = re.compile(r"m\d+(\(.*?\))?( \+= |\.Add)")


def with_sums_sorted(printed):
    """The lines of a printed computation, with each run of additions in a fixed order."""
    runs = [[]]
    for line in printed.splitlines():
        line = re.sub(r"^c\d+: ", "", line)
        if _ADDITION.match(line):
            runs[-1].append(line)
        else:
            runs += [[line], []]
    return [line for run in runs for line in sorted(run)]
