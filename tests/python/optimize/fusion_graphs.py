"""Small graphs for the tests of fusions, and what runs once they are optimized."""

import json
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import gimbal
import numpy as np
from support import assert_agrees, make_model, node, run_ort

rng = np.random.default_rng(0)
LOWEST = np.finfo(np.float32).min
VIEWS = {"Reshape", "Unsqueeze"}


def floats(*shape):
    return np.asarray(rng.standard_normal(shape), np.float32)


class Builder:
    """`graph.Add(a, b)` adds a node and returns its output. Numbers and arrays become constants."""

    def __init__(self, **feeds):
        self.feeds, self.nodes, self.constants = feeds, [], {}

    def name(self, operand):
        if isinstance(operand, str):
            return operand
        name = f"c{len(self.constants)}"
        self.constants[name] = np.float32(operand) if isinstance(operand, float) else operand
        return name

    def __getattr__(self, op_type):
        def add(*operands, **attributes):
            output = f"v{len(self.nodes)}"
            names = " ".join(map(self.name, operands))
            self.nodes.append(node(op_type, names, output, **attributes))
            return output

        return add

    def model(self, *outputs, opset=17, shapes=None):
        return make_model(self.nodes, self.feeds, " ".join(outputs), self.constants, opset, shapes)


def kernels(graph, *outputs, **settings):
    """Checks a graph against ONNX Runtime, and counts the operators that ran once optimized."""
    model = graph.model(*outputs, **settings)
    assert_agrees(model, graph.feeds, run_ort)
    return count_kernels(model, graph.feeds)


def count_kernels(model, feeds):
    with TemporaryDirectory() as folder:
        options = gimbal.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = gimbal.InferenceSession(model.SerializeToString(), options)
        session.run(None, feeds)
        events = json.loads(Path(session.end_profiling()).read_text())
    names = (event["args"]["kernel"] for event in events if event["cat"] == "Node")
    return Counter(name for name in names if name not in VIEWS)
