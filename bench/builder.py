"""Small models with seeded weights."""

import numpy as np

import onnx
from onnx import helper, numpy_helper


class Builder:
    """Makes a graph with seeded weights. An operand is a value's name, or a constant."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.feeds: dict[str, np.ndarray] = {}
        self.rng = np.random.default_rng(0)

    def feed(self, value: object) -> str:
        """An input of the model, which is to be given this value."""
        name = f"input{len(self.feeds)}"
        self.feeds[name] = np.asarray(value)
        return name

    def add(self, op_type: str, *operands: object, **attributes: object) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        node = helper.make_node(op_type, names, [f"value{len(self.nodes)}"])
        node.attribute.extend(helper.make_attribute(*entry) for entry in attributes.items())
        self.nodes.append(node)
        return str(node.output[0])

    def constant(self, value: object) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def weights(self, *shape: int) -> np.ndarray:
        return self.rng.standard_normal(shape, np.float32) / int(np.prod(shape[1:]) ** 0.5)

    def finish(self, name: str, element_type: int, shape: list[str | int]) -> bytes:
        return self.model([helper.make_tensor_value_info(name, element_type, shape)], 20)

    def finish_with_feeds(self) -> bytes:
        types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in self.feeds.items()}
        inputs = [
            helper.make_tensor_value_info(n, types[n], x.shape) for n, x in self.feeds.items()
        ]
        return self.model(inputs, 23)

    def model(self, inputs: list[onnx.ValueInfoProto], opset: int) -> bytes:
        """Its outputs are those of the last node."""
        outputs = [onnx.ValueInfoProto(name=name) for name in self.nodes[-1].output if name]
        graph = helper.make_graph(self.nodes, "small", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return bytes(model.SerializeToString())
