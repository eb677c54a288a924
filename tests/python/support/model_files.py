"""Models as files: raw protobuf fields, and saving through Gimbal."""

import numpy as np
from support import gimbal

import onnx
from onnx import TensorProto, helper, numpy_helper


def varint(number):
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def field(number, content):
    """A field that holds bytes, or a varint for an integer."""
    if isinstance(content, int):
        return varint(number << 3) + varint(content)
    return varint(number << 3 | 2) + varint(len(content)) + content


def floats(name, *shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def tensor(name, values, dtype=np.float32):
    return numpy_helper.from_array(np.asarray(values, dtype), name)


def external(name, dims, location, data_type=TensorProto.FLOAT, **entries):
    stored = TensorProto(name=name, data_type=data_type, dims=dims)
    stored.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        stored.external_data.add(key=key, value=str(value))
    return stored


def assemble(nodes, inputs, outputs, constants=(), opset=18, ir_version=10, functions=(), **more):
    graph = helper.make_graph(nodes, "test", inputs, outputs, constants, **more)
    opsets = [helper.make_opsetid("", opset)]
    if functions:
        opsets.append(helper.make_opsetid("local", 1))
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=ir_version, functions=functions
    )


def function(name, inputs, outputs, nodes, opset=18, **more):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function(
        "local", name, inputs.split(), outputs.split(), nodes, opsets, **more
    )


def resave(source, target):
    gimbal._native.Model.load(bytes(source)).save(bytes(target))


def optimize_to(source, target, level="ORT_ENABLE_BASIC"):
    options = gimbal.SessionOptions()
    options.graph_optimization_level = getattr(gimbal.GraphOptimizationLevel, level)
    options.optimized_model_filepath, options.log_severity_level = str(target), 4
    is_proto = isinstance(source, onnx.ModelProto)
    return gimbal.InferenceSession(source.SerializeToString() if is_proto else str(source), options)


def save_optimized(model, folder, level="ORT_ENABLE_BASIC"):
    optimize_to(model, folder / "optimized.onnx", level)
    return onnx.load(folder / "optimized.onnx")
