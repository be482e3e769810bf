"""From expressions to ONNX's messages. No other module imports the `onnx` package."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from pykaldi_nnet import __version__
from pykaldi_nnet.errors import require
from pykaldi_nnet.export.onnx.loops import Loop
from pykaldi_nnet.export.onnx.values import Value

OPSET, IR_VERSION = 17, 8
_MAX_WEIGHT_BYTES = 2_100_000_000  # a message ends at 2 GiB


def _needed(output: Value) -> list[Value]:
    """In the order in which they were made, which puts each after its inputs."""
    found, pending = {output}, [output]
    while pending:
        x = pending.pop()
        carried = [x.loop.carried[x]] if x.loop and x.kind == "State" else []
        new = {*x.inputs, *carried} - found
        found |= new
        pending += new
    return sorted(found, key=lambda x: x.serial)


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declared(name: str, x: Value, shape: Any = None) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, _element_type(x.dtype), shape)


def _copy(source: str, target: str) -> NodeProto:
    return helper.make_node("Identity", [source], [target], target)


class _Writer:
    def __init__(self, values: list[Value]) -> None:
        self.values = values
        self.names: dict[Value, str] = {}
        self.constants: dict[str, Any] = {}
        by_content: dict[Any, str] = {}
        for number, x in enumerate(values):
            name = x.attributes["name"] if x.kind == "Input" else f"{x.label or x.kind}_{number}"
            if x.kind == "Constant":
                array = x.attributes["value"]
                name = by_content.setdefault((array.dtype, array.shape, array.tobytes()), name)
                self.constants[name] = array
            self.names[x] = name

    def nodes(self, loop: Loop | None = None) -> list[NodeProto]:
        """Those of a loop's body, or of the main graph."""
        nodes, scanned = [], set()
        for x in self.values:
            if x.loop is not loop or x.kind in ("Input", "Constant", "Step", "State"):
                continue
            if x.kind != "Steps":
                nodes.append(self._node(x))
            elif (inner := x.inputs[0].loop) and inner not in scanned:
                scanned.add(inner)
                nodes.append(self._scan(inner))
        return nodes

    def _node(self, x: Value) -> NodeProto:
        settings = dict(x.attributes)
        if x.kind == "Cast":
            settings["to"] = _element_type(x.dtype)
        inputs, name = [self.names[each] for each in x.inputs], self.names[x]
        return helper.make_node(x.kind, inputs, [name], name, **settings)

    def _scan(self, loop: Loop) -> NodeProto:
        names = self.names
        states, steps = (
            [x for x in self.values if x.loop is loop and x.kind == kind]
            for kind in ("State", "Step")
        )
        results = [x for x in self.values if x.kind == "Steps" and x.inputs[0].loop is loop]
        if not steps:
            steps, names[loop.pace] = [loop.pace], f"{names[results[0]]}_pace"
        sources = [loop.carried[x] for x in states] + [x.inputs[0] for x in results]
        ends = {f"{names[x]}_next": y for x, y in zip(states + results, sources, strict=True)}
        name = f"{names[results[0]]}_loop"
        body = helper.make_graph(
            self.nodes(loop) + [_copy(names[x], end) for end, x in ends.items()],
            name,
            [_declared(names[x], x) for x in states + steps],
            [_declared(end, x) for end, x in ends.items()],
        )
        inputs = [names[x.inputs[0]] for x in states + steps]
        outputs = [f"{names[x]}_last" for x in states] + [names[x] for x in results]
        return helper.make_node(
            "Scan", inputs, outputs, name, body=body, num_scan_inputs=len(steps)
        )

    def add_constants(self, graph: GraphProto) -> None:
        count = sum(array.nbytes for array in self.constants.values())
        require(
            count <= _MAX_WEIGHT_BYTES,
            f"the weights take {count:,} bytes, and an ONNX file holds 2 GiB at most",
        )
        for name, array in self.constants.items():
            graph.initializer.append(numpy_helper.from_array(array, name))


def make_model(name: str, inputs: Sequence[Value], output: Value, frames: int | str) -> ModelProto:
    writer = _Writer(_needed(output))
    graph = helper.make_graph(
        [*writer.nodes(), _copy(writer.names[output], "output")],
        name,
        [_declared(x.attributes["name"], x, x.attributes["shape"]) for x in inputs],
        [_declared("output", output, ["batch", frames, output.dim])],
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="pykaldi-nnet",
        producer_version=__version__,
    )
    writer.add_constants(model.graph)
    return model
