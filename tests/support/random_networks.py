"""Seeded random networks and requests, which between them use every kind of node and descriptor."""

from typing import NamedTuple

import numpy as np

from pykaldi_nnet.nnet3.indexes import make_indexes
from pykaldi_nnet.nnet3.network import Nnet
from pykaldi_nnet.nnet3.request import ComputationRequest, IoSpecification
from tests.support.data import randn
from tests.support.naive import Naive, in_float64

DIM = 2
"""Of every node that descriptors read."""

_NONLINEARITIES = ["Tanh", "Sigmoid", "RectifiedLinear", "NoOp", "LogSoftmax", "Normalize"]


class _Config:
    def __init__(self, random, recurrent, loopable, for_kaldi):
        self.random, self.recurrent = random, recurrent
        self.loopable, self.for_kaldi = loopable, for_kaldi
        self.lines = [f"input-node name=input dim={DIM}"]
        self.timed = ["input"]  # the nodes that end where the input does
        self.timeless = []
        if self.chance(0.4):
            self.lines.insert(0, f"input-node name=ivector dim={DIM}")
            self.timeless.append("ReplaceIndex(ivector, t, 0)")
        if self.chance(0.15):
            self.component("constant", "Constant", f"output-dim={DIM}", "input")
            self.timeless.append("constant")
        for number in range(random.randint(1, 5)):
            self.layer(f"layer{number}")
        for name in ["output", "extra"][: 1 + self.chance(0.25)]:
            self.lines.append(f"output-node name={name} input={self.append(self.parts())}")

    def chance(self, probability):
        return self.random.rand() < probability

    def pick(self, choices):
        return choices[self.random.randint(len(choices))]

    def forwarding(self, node, depth=0):
        """Always near the frame asked for, so that it ends where the input does."""
        kinds = ["node"] * (3 + 3 * depth) + ["offset"] * 3 + ["round", "switch", "x"]
        match self.pick(kinds):
            case "offset":
                return f"Offset({self.forwarding(node, depth + 1)}, {self.random.randint(-2, 3)})"
            case "round":
                return f"Round({self.forwarding(node, depth + 1)}, {self.pick([2, 3])})"
            case "switch":
                choices = node, self.pick(self.timed)
                return f"Switch({', '.join(self.forwarding(c, depth + 1) for c in choices)})"
            case "x":
                return f"Offset(ReplaceIndex({self.forwarding(node, depth + 1)}, x, 0), 0, 1)"
        return node

    def optional(self):
        """A term that may be missing at the edges. A loop cannot wait for frames to come."""
        if self.loopable:
            return f"Offset(input, {self.random.randint(-4, 0)})"
        fixed = f"ReplaceIndex({self.pick(self.timed)}, t, {self.random.randint(3)})"
        return fixed if self.chance(0.2) else self.forwarding(self.pick(self.timed))

    def scaled(self, term):
        return f"Scale({self.pick([-1, 0.5, 2])}, {term})"

    def term(self, node, depth=0):
        def other():
            term = self.term(self.pick(self.timed), depth + 1)
            return self.scaled(term) if not self.for_kaldi and self.chance(0.3) else term

        kinds = ["plain"] * (4 + 6 * depth) + ["sum", "sum", "defined", "failover", "timeless"]
        match self.pick(kinds):
            case "sum":
                return f"Sum({self.term(node, depth + 1)}, {other()})"
            case "defined":
                return f"Sum({self.term(node, depth + 1)}, IfDefined({self.optional()}))"
            case "failover" if self.loopable:
                return f"Sum({self.forwarding(node)}, Failover({self.optional()}, input))"
            case "failover":
                return f"Failover({self.forwarding(node)}, {other()})"
            case "timeless" if self.timeless:
                return f"Sum({self.forwarding(node)}, {self.pick(self.timeless)})"
        return self.forwarding(node)

    def part(self, node):
        """Kaldi wants one scale for each node, and every scaled node to be used in every step."""
        match self.pick(["term"] * 6 + ["scaled", "bypass", "const"]):
            case "scaled":
                return self.scaled(self.term(node))
            case "bypass" if node != (other := self.pick(self.timed)):
                return f"Sum({self.scaled(other)}, {node})"
            case "const":
                return f"Sum({self.term(node)}, Const(0.5, {DIM}))"
        return self.term(node)

    def parts(self):
        others = [self.part(self.pick(self.timed)) for _ in range(self.random.randint(3))]
        extras = [*self.timeless, f"Const(-1.5, {DIM})", f"IfDefined({self.optional()})"]
        return [self.part(self.timed[-1]), *others, *[self.pick(extras)] * self.chance(0.3)]

    def append(self, parts):
        return parts[0] if len(parts) == 1 else f"Append({', '.join(parts)})"

    def component(self, name, kind, settings, source):
        self.lines.append(f"component name={name} type={kind}Component {settings}")
        self.lines.append(f"component-node name={name} component={name} input={source}")

    def feedback(self, name):
        sign = -1 if self.loopable or self.chance(0.7) else 1
        delayed = [f"Offset({name}, {sign * self.random.randint(1, 4)})" for _ in range(2)]
        return self.pick(
            [
                f"IfDefined({delayed[0]})",
                f"IfDefined({delayed[0]})",
                f"Sum(IfDefined({delayed[0]}), IfDefined({delayed[1]}))",
                f"Failover({delayed[0]}, {self.timed[-1]})",
            ]
        )

    def layer(self, name):
        parts, wide = self.parts(), self.chance(0.4)
        recurrent = self.recurrent and self.chance(0.6)
        if recurrent:
            parts.append(self.feedback(name))
        dim = DIM * (1 + wide)
        kind, settings = "Affine", f"input-dim={DIM * len(parts)} output-dim={dim}"
        if not recurrent and self.chance(0.3):
            kind = "Tdnn"
            settings += f" time-offsets={self.pick(['0', '-1,0', '-1,1', '0,3', '-2,0,2'])}"
        settings += " learning-rate=0" * self.chance(0.2)
        self.component(f"{name}.affine", kind, settings, self.append(parts))
        if wide and self.chance(0.3) and not recurrent:
            sizes = f"input-dim={dim} output-dim={DIM}"
            self.component(name, "ElementwiseProduct", sizes, f"{name}.affine")
        else:
            nonlinearity = self.pick(_NONLINEARITIES[: 2 if recurrent else None])
            self.component(name + ".wide" * wide, nonlinearity, f"dim={dim}", f"{name}.affine")
            if wide:
                columns = f"dim-offset={self.random.randint(DIM + 1)} dim={DIM}"
                self.lines.append(f"dim-range-node name={name} input-node={name}.wide {columns}")
        self.timed.append(name)


def seeded_network(config):
    """With parameters that are the same in every numpy release."""
    nnet = Nnet.from_config(config)
    for seed, array in enumerate(nnet.parameters()):
        array[...] = 0.5 * randn(seed, *array.shape)
    return nnet


def random_config(seed, *, recurrent=True, loopable=False, for_kaldi=False):
    """`for_kaldi` leaves out the mixtures of scales that Kaldi's compiler stops at."""
    config = _Config(np.random.RandomState(seed), recurrent, loopable, for_kaldi)
    return "\n".join(config.lines) + "\n"


def _rows(random, sequences, frames, order):
    grid = make_indexes(np.arange(sequences), np.asarray(frames)[:, None])
    if order == "shuffled":
        return grid[random.permutation(len(grid))]
    return grid if order == "by frame" else grid[np.argsort(grid[:, 0], kind="stable")]


def random_request(nnet, seed, *, sequences=None, regular=False):
    """Frames of the outputs that the naive evaluator can compute.

    A `regular` request has the same frames for every sequence, in one of Kaldi's two orders.
    """
    random = np.random.RandomState(seed)
    sequences = sequences or random.randint(1, 4)
    order = ["by sequence", "by frame", "shuffled"][random.randint(3 - regular)]
    backward, frames = random.rand() < 0.8, np.arange(0, random.randint(1, 9), random.randint(1, 4))
    for margin in range(random.randint(4), 100, 2):
        times = {"input": np.arange(-margin, frames[-1] + margin + 1), "ivector": [0]}
        supplied = {name: _rows(random, sequences, times[name], order) for name in nnet.input_names}
        if not regular and margin and random.rand() < 0.3:
            supplied["input"] = np.delete(supplied["input"], -1, axis=0)
        zeros = {name: (rows, np.zeros((len(rows), DIM))) for name, rows in supplied.items()}
        naive, wanted = Naive(in_float64(nnet), zeros), {}
        for name in nnet.output_names:
            rows = _rows(random, sequences, frames, order)
            wanted[name] = rows[[bool(naive.at(nnet.node_index(name), *r)) for r in rows.tolist()]]
        if all(2 * len(rows) > sequences * len(frames) for rows in wanted.values()):
            break
    return ComputationRequest(
        [IoSpecification(*io, backward and random.rand() < 0.6) for io in supplied.items()],
        [IoSpecification(*io, backward) for io in wanted.items()],
        need_model_derivative=backward and random.rand() < 0.8,
        store_component_stats=random.rand() < 0.3,
    )


class Case(NamedTuple):
    config: str
    nnet: Nnet
    request: ComputationRequest


def random_case(seed, *, recurrent=True, for_kaldi=False, sequences=None, regular=False):
    config = random_config(seed, recurrent=recurrent, for_kaldi=for_kaldi)
    nnet = seeded_network(config)
    return Case(config, nnet, random_request(nnet, seed, sequences=sequences, regular=regular))
