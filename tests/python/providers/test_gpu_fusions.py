"""Patterns that are recognized before partitioning, in float32 and in float16."""

import gimbal
import numpy as np
import pytest
from fusion_graphs import Builder, floats
from provider_support import CPU, fallbacks, open_on
from support import assert_same, run_ort
from test_attention_spellings import HEADS, merged_heads

import onnx

pytestmark = pytest.mark.slow
TOLERANCES = {np.float32: {"atol": 2e-5}, np.float16: {"rtol": 1e-2, "atol": 1e-2}}


def gelu(graph, real):
    gate = graph.Add(graph.Erf(graph.Div("x", real(2**0.5))), real(1))
    return graph.Mul(graph.Mul("x", gate), real(0.5))


def tanh_gelu(graph, real):
    cubic = graph.Add("x", graph.Mul(graph.Pow("x", real(3)), real(0.044715)))
    gate = graph.Add(graph.Tanh(graph.Mul(cubic, real((2 / np.pi) ** 0.5))), real(1))
    return graph.Mul(graph.Mul("x", real(0.5)), gate)


def quick_gelu(graph, real):
    return graph.Mul("x", graph.Sigmoid(graph.Mul("x", real(1.702))))


def hard_gate(graph, real):
    return graph.Div(graph.Clip(graph.Add("x", real(3)), real(0), real(6)), real(6))


def hard_swish(graph, real):
    return graph.Mul("x", hard_gate(graph, real))


def root_mean_square(graph, real, x="x"):
    mean = graph.ReduceMean(graph.Pow(x, real(2)), axes=[-1])
    return graph.Div(x, graph.Sqrt(graph.Add(mean, real(1e-3))))


def own_type(real):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(real))


def widened_normalization(graph, real):
    unit = root_mean_square(graph, np.float32, graph.Cast("x", to=1))
    return graph.Mul(graph.Cast(unit, to=own_type(real)), real(floats(8)))


def layer_normalization(graph, real):
    unit = root_mean_square(graph, real, graph.Sub("x", graph.ReduceMean("x", axes=[-1])))
    return graph.Add(graph.Mul(unit, real(floats(8))), real(floats(8)))


def group_normalization(graph, real):
    groups = graph.Reshape("x", np.array([0, 2, -1]))
    unit = graph.InstanceNormalization(groups, real(np.ones(2)), real(np.zeros(2)))
    image = graph.Reshape(unit, np.array([2, 4, 6, 8]))
    return graph.Add(graph.Mul(image, real(floats(4, 1, 1))), real(floats(4, 1, 1)))


def rotary_embedding(graph, real):
    first, second = (graph.Slice("x", *np.array([[at], [at + 4], [-1]])) for at in (0, 4))
    turned = graph.Concat(graph.Neg(second), first, axis=-1)
    return graph.Add(graph.Mul("x", real(floats(6, 8))), graph.Mul(turned, real(floats(6, 8))))


def attention(graph, real):
    """Its Softmax is in float32, as exporters write it."""
    scores = graph.Div(graph.MatMul("x", graph.Transpose("x", perm=[0, 1, 3, 2])), real(8))
    weights = graph.Softmax(graph.Cast(graph.Add(scores, real(floats(6, 6))), to=1), axis=-1)
    return graph.MatMul(graph.Cast(weights, to=own_type(real)), "x")


# With the operator by which the fused node is known.
PATTERNS = {
    gelu: "Erf",
    tanh_gelu: "Tanh",
    quick_gelu: "Sigmoid",
    hard_gate: "Clip",
    hard_swish: "Clip",
    root_mean_square: "Div",
    widened_normalization: "Div",
    layer_normalization: "Div",
    group_normalization: "InstanceNormalization",
    rotary_embedding: "Add",
    attention: "Softmax",
}


def build(pattern, real, last=None):
    graph = Builder(x=real(floats(2, 4, 6, 8)))
    result = pattern(graph, real)
    return graph.model(getattr(graph, last)(result) if last else result), graph.feeds


@pytest.fixture
def fusing(provider):
    return pytest.skip("it takes no fusions") if provider.is_plain_cuda else provider


@pytest.mark.parametrize("real", TOLERANCES)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_pattern_is_one_node(provider, fusing, pattern, real):
    model, feeds = build(pattern, real)
    session = open_on(provider, model)
    assert not fallbacks(session)
    assert [p.op_type for p in session.get_placements()] == [PATTERNS[pattern]]
    assert_same(session.run(None, feeds), run_ort(model, feeds), **TOLERANCES[real])


@pytest.mark.parametrize("real", TOLERANCES)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_fused_node_on_the_cpu(provider, fusing, pattern, real):
    """A Floor keeps what comes before it there."""
    model, feeds = build(pattern, real, "Floor")
    session = open_on(provider, model)
    assert PATTERNS[pattern] in [p.op_type for p in fallbacks(session)]
    got, want = (each.run(None, feeds)[0] for each in (session, open_on(CPU, model)))
    assert (got != want).mean() <= (0.02 if real is np.float16 else 0)


def test_nothing_is_fused_at_the_basic_level(provider):
    model, _ = build(layer_normalization, np.float32)
    placements = open_on(provider, model, "ORT_ENABLE_BASIC").get_placements()
    assert len(placements) == len(model.graph.node)


def test_saved_model_is_not_fused(provider, tmp_path):
    model, feeds = build(attention, np.float32)
    path = str(tmp_path / "saved.onnx")
    open_on(provider, model, optimized_model_filepath=path)
    onnx.checker.check_model(path, full_check=True)
    assert_same(gimbal.InferenceSession(path).run(None, feeds), run_ort(model, feeds))


def test_attention_whose_length_cannot_be_zero(provider, fusing):
    graph, result = merged_heads(refuses_empty=True)
    model = graph.model(result, shapes={"x": ["batch", "length", HEADS, 8]})
    session = open_on(provider, model)
    assert not fallbacks(session)
    assert "MatMul" not in [p.op_type for p in session.get_placements()]
    with pytest.raises(Exception, match=r'must not be empty.*input "x"'):
        session.run(None, graph.feeds | {"x": floats(2, 0, HEADS, 8)})
    assert_same(session.run(None, graph.feeds), run_ort(model, graph.feeds))
