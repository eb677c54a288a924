"""Building small models, and running them on Gimbal and on the oracles."""

import os
import zlib
from itertools import compress
from pathlib import Path
from unittest import mock

import numpy as np
from onnx.reference import ReferenceEvaluator

import onnx
from onnx import helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import gimbal
import onnxruntime

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("GIMBAL_BUILD", ROOT / "build"))
# Where the small models that the tests build are also saved, for the fuzzers.
SEED_FOLDER, LARGEST_SEED = os.environ.get("GIMBAL_SEED_FOLDER"), 8192
LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL")


def node(op_type, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and _ stands for an operand that is left out."""
    inputs, outputs = (
        ["" if n == "_" else n for n in names.split()] for names in (inputs, outputs)
    )
    return helper.make_node(op_type, inputs, outputs, **attributes)


def make_model(nodes, inputs, outputs="y", constants=None, opset=21, shapes=None):
    """`inputs` maps names to example arrays, and `shapes` overrides their declared shapes."""
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), (shapes or {}).get(name, x.shape)
        )
        for name, x in inputs.items()
    ]
    graph = helper.make_graph(
        nodes,
        "test",
        declared,
        [onnx.ValueInfoProto(name=name) for name in outputs.split()],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in (constants or {}).items()],
    )
    domains = {"": opset, "com.microsoft": 1, "ai.onnx.ml": 3}
    opsets = [helper.make_opsetid(*entry) for entry in domains.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def open_session(model, level="ORT_ENABLE_ALL", threads=1, runtime=gimbal):
    options = runtime.SessionOptions()
    options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    if SEED_FOLDER and isinstance(source, bytes) and len(source) <= LARGEST_SEED:
        Path(SEED_FOLDER, f"test-{zlib.crc32(source):08x}").write_bytes(source)
    return runtime.InferenceSession(source, options)


def run(model, feeds, level="ORT_ENABLE_ALL", threads=1):
    return open_session(model, level, threads).run(None, feeds)


def run_ort(model, feeds):
    return open_session(model, "ORT_DISABLE_ALL", runtime=onnxruntime).run(None, feeds)


def run_reference(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def assert_same(got, want, rtol=1e-4, atol=1e-5):
    if isinstance(want, list | tuple):
        for got_item, want_item in zip(got, want, strict=True):
            assert_same(got_item, want_item, rtol, atol)
        return
    want = np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind in "iubO":
        np.testing.assert_array_equal(got, want)
    else:
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)


def run_in_pieces(model, feeds, like):
    """A row at a time where the lanes allow. One step alone is never cut, so a Concat follows."""
    longer, deep = onnx.ModelProto(), [getattr(result, "ndim", 0) > 1 for result in like]
    longer.CopyFrom(model)
    if all(entry.domain for entry in longer.opset_import):
        longer.opset_import.add(version=21)
    for index, output in enumerate(compress(model.graph.output, deep)):
        twice = helper.make_node("Concat", [output.name] * 2, [f"twice_{index}"], axis=1)
        longer.graph.node.append(twice)
        longer.graph.output.add(name=f"twice_{index}")
    with mock.patch.dict(os.environ, GIMBAL_PIECE_BYTES="1"):
        return open_session(longer).run(None, feeds)[: len(like)]


def assert_agrees(model, feeds, oracle=run_reference, **tolerance):
    """Plain, optimized on two threads, and in pieces, Gimbal gives what the oracle gives."""
    want = oracle(model, feeds)
    assert_same(run(model, feeds, "ORT_DISABLE_ALL"), want, **tolerance)
    assert_same(run(model, feeds, threads=2), want, **tolerance)
    assert_same(run_in_pieces(model, feeds, want), want, **tolerance)
