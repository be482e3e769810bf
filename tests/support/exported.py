"""Running exported graphs in onnxruntime."""

import numpy as np
import onnx
import onnxruntime

from pykaldi_nnet.io.arrays import VECTOR
from tests.support.data import load_table, relative_error


def runner(model):
    """Check a model or its file, and return a function of the features and any i-vectors."""
    model = onnx.load(model) if isinstance(model, str) else model
    onnx.checker.check_model(model, full_check=True)
    assert [(each.domain, each.version) for each in model.opset_import] == [("", 17)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [each.name for each in session.get_inputs()]
    return lambda *inputs: session.run(["output"], dict(zip(names, inputs, strict=True)))[0]


def assert_gives(filename, wanted, tolerance=1e-4, *, ivectors=False, vectors=False):
    """On the tables `feats` and `ivectors`, the graph gives the table `wanted`."""
    run, features = runner(filename), load_table("ark:feats")
    tables = [features, load_table("ark:ivectors", VECTOR)] if ivectors else [features]
    outputs = load_table(wanted, VECTOR) if vectors else load_table(wanted)
    assert list(outputs) == list(features)
    for key, output in outputs.items():
        (got,) = run(*(table[key][None] for table in tables))
        assert relative_error(got, np.atleast_2d(output)) < tolerance, key


def loop_bodies(model):
    scans = (node for node in model.graph.node if node.op_type == "Scan")
    return [onnx.helper.get_node_attr_value(node, "body") for node in scans]


def looped_weights(model):
    """The shapes of the matrices by which the loops multiply."""
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    nodes = (node for body in loop_bodies(model) for node in body.node)
    return [shapes[node.input[1]] for node in nodes if node.op_type == "MatMul"]
