"""Half models compute in float, and round only where they ask to."""

import math
from pathlib import Path

import gimbal
import ml_dtypes
import numpy as np
import pytest
from drawing import onnx_type
from fusion_graphs import Builder
from support import LEVELS, assert_same, make_model, node, run

import onnx
from onnx import helper

HALVES = [np.float16, ml_dtypes.bfloat16]


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("dtype", HALVES)
def test_only_outputs_and_explicit_casts_round(dtype, level):
    feeds = {"x": np.array([1, 3], dtype)}
    nodes = [
        node("Add", "x big", "sum"),
        node("Cast", "sum", "same", to=onnx_type(dtype)),
        node("Sub", "same big", "kept"),
        node("Cast", "sum", "wide", to=onnx.TensorProto.FLOAT),
        node("Cast", "wide", "rounded", to=onnx_type(dtype)),
        node("Sub", "rounded big", "lost"),
    ]
    model = make_model(nodes, feeds, "kept lost sum", {"big": np.array(16384, dtype)})
    assert_same(
        run(model, feeds, level), [feeds["x"], np.zeros(2, dtype), np.full(2, 16384, dtype)], 0, 0
    )


@pytest.mark.parametrize("dtype", HALVES)
def test_nodes_that_need_the_half_type_still_get_it(dtype):
    feeds = {"x": np.array([[1, -2], [3, 4]], dtype), "go": np.array(True), "i": np.int64([1, 0])}
    branch = helper.make_graph(
        [node("MatMul", "h w", "inner")], "branch", [], [onnx.ValueInfoProto(name="inner")]
    )
    nodes = [
        node("Gather", "w i", "rows"),
        node("Mul", "x rows", "h"),
        node("BitCast", "h", "bits", to=onnx.TensorProto.UINT16),
        node("CastLike", "i h", "like"),
        node("If", "go", "chosen", then_branch=branch, else_branch=branch),
        node("SequenceConstruct", "h x", "both"),
        node("ConcatFromSequence", "both", "joined", axis=0),
        node("Concat", "x h", "cache", axis=0),
        node("Less", "h x", "less"),
    ]
    model = make_model(
        nodes,
        feeds,
        "bits like chosen joined cache less",
        {"w": np.array([[2, 0], [1, 5]], dtype)},
        26,
    )
    assert_same(run(model, feeds), run(model, feeds, "ORT_DISABLE_ALL"), 0, 0)


@pytest.mark.parametrize(
    ("dtype", "root", "half", "fused"),
    [
        (np.float16, 2**0.5, 0.5, True),
        (np.float16, 1.42, 0.5, False),
        (np.float16, 2**0.5, 0.5005, False),
        (np.float32, float(np.float16(2**0.5)), 0.5, False),
    ],
)
def test_gelu_with_the_constants_of_a_16_bit_model(tmp_path, dtype, root, half, fused):
    g = Builder(x=np.linspace(-6, 6, 99).astype(dtype))
    gate = g.Add(g.Erf(g.Div("x", dtype(root))), dtype(1))
    model = g.model(g.Mul(g.Mul("x", gate), dtype(half)))
    options = gimbal.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = gimbal.InferenceSession(model.SerializeToString(), options)
    want = [
        x * (1 + math.erf(x / float(dtype(root)))) * float(dtype(half))
        for x in g.feeds["x"].tolist()
    ]
    assert_same(session.run(None, g.feeds), [dtype(want)], rtol=1e-3, atol=1e-4)
    assert ('"Activation"' in Path(session.end_profiling()).read_text()) == fused
