"""At the log level verbose, a pass says why it left alone a node that nearly suits it."""

import gimbal
import numpy as np
import pytest
from fusion_graphs import Builder


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def with_input(*shape):
    return Builder(x=floats(*shape))


def transposed_input():
    g = with_input(4, 4)
    return g, [g.Relu(g.Gemm("x", floats(4, 4), transA=1))]


def scaled_bias():
    g = with_input(4, 4)
    return g, [g.Relu(g.Gemm("x", floats(4, 4), floats(4), beta=2.0))]


def computed_weights():
    g = with_input(4, 4)
    return g, [g.Relu(g.MatMul("x", "x"))]


def shared_product():
    g = with_input(4, 4)
    product = g.MatMul("x", floats(4, 4))
    return g, [product, g.Relu(product)]


def shared_convolution():
    g = with_input(1, 4, 5, 5)
    image = g.Conv("x", floats(4, 4, 1, 1))
    return g, [image, g.Relu(image)]


def broadcast_residual():
    g = with_input(1, 1, 5, 5)
    return g, [g.Add(g.Conv("x", floats(4, 1, 1, 1)), "x")]


def planar_operator():
    g = with_input(1, 4, 4, 4)
    return g, [g.DepthToSpace(g.Conv("x", floats(4, 4, 1, 1)), blocksize=2)]


def attend(axis=-1, adjust=lambda g, scores: scores, shares=False):
    g = with_input(2, 4, 4)
    weights = g.Softmax(adjust(g, g.MatMul("x", "x")), axis=axis)
    return g, [g.MatMul(weights, "x"), *[weights] * shares]


def mean_over_first_axis():
    g = with_input(4, 4)
    return g, [g.Div("x", g.Sqrt(g.Add(g.ReduceMean(g.Mul("x", "x"), axes=[0]), 1e-5)))]


def float_input_of_byte_weights():
    g = with_input(1, 4, 5, 5)
    return g, [g.Conv("x", g.DequantizeLinear(np.ones((4, 4, 1, 1), np.int8), 0.5))]


CASES = [
    (transposed_input, "linear epilogues", "Gemm", "input is transposed"),
    (scaled_bias, "linear epilogues", "Gemm", "scaled by beta"),
    (computed_weights, "linear epilogues", "MatMul", "weights are not constant"),
    (shared_product, "linear epilogues", "Relu", "also needed without the activation"),
    (shared_convolution, "convolution epilogues", "Relu", "also needed without the activation"),
    (broadcast_residual, "convolution epilogues", "Add", "same shape"),
    (planar_operator, "channels last", "DepthToSpace", "channels first"),
    (lambda: attend(axis=1), "attention", "Softmax", "not along the last axis"),
    (lambda: attend(shares=True), "attention", "Softmax", "also needed outside"),
    (lambda: attend(adjust=lambda g, x: g.Abs(x)), "attention", "Softmax", "is not a MatMul"),
    (mean_over_first_axis, "normalization patterns", "Sqrt", "last axes"),
    (float_input_of_byte_weights, "integer products", "Conv", "input is not dequantized"),
]


def explanations(capsys, graph, outputs, severity=0):
    options = gimbal.SessionOptions()
    options.log_severity_level = severity
    gimbal.InferenceSession(graph.model(*outputs).SerializeToString(), options)
    return [line for line in capsys.readouterr().err.splitlines() if "the pass" in line]


@pytest.mark.parametrize(("make", "name", "op_type", "reason"), CASES)
def test_a_pass_gives_its_reason(capsys, make, name, op_type, reason):
    lines = explanations(capsys, *make())
    (line,) = (line for line in lines if f'the pass "{name}" leaves the {op_type} node' in line)
    assert reason in line
    assert not explanations(capsys, *make(), severity=1)


def test_what_is_fused_needs_no_explanation(capsys):
    g, (mixed,) = attend()
    assert not explanations(capsys, g, [g.Relu(g.Add(g.MatMul(mixed, floats(4, 4)), floats(4)))])
