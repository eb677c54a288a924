"""The fusions for transformers and MLPs happen where they should, and change no result."""

from collections import Counter

import numpy as np
import pytest
from fusion_graphs import LOWEST, Builder, floats, kernels, rng
from support import assert_same, run


def erf_gate(g, x, root=2**0.5):
    return g.Add(g.Erf(g.Div(x, root)), 1.0)


def tanh_gate(g, argument):
    return g.Add(1.0, g.Tanh(argument))


def relu6_gate(g, x):
    return g.Clip(g.Add(x, 3.0), 0.0, 6.0)


ACTIVATIONS = {
    "gelu": lambda g, x: g.Mul(g.Mul(x, erf_gate(g, x)), 0.5),
    "gelu halved first": lambda g, x: g.Mul(g.Mul(x, 0.5), erf_gate(g, x)),
    "gelu halved gate": lambda g, x: g.Mul(x, g.Mul(0.5, erf_gate(g, x))),
    "gelu tanh": lambda g, x: g.Mul(
        g.Mul(x, 0.5), tanh_gate(g, g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), 0.79788456))
    ),
    "gelu tanh factored": lambda g, x: g.Mul(
        g.Mul(x, 0.5),
        tanh_gate(g, g.Mul(g.Mul(x, 0.79788456), g.Add(1.0, g.Mul(g.Mul(0.044715, x), x)))),
    ),
    "silu": lambda g, x: g.Mul(g.Sigmoid(x), x),
    "quick gelu": lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(1.702, x))),
    "hard swish": lambda g, x: g.Mul(x, g.HardSigmoid(x, alpha=1 / 6)),
    "hard swish by clip": lambda g, x: g.Div(g.Mul(x, relu6_gate(g, x)), 6.0),
    "hard sigmoid by clip": lambda g, x: g.Div(relu6_gate(g, x), 6.0),
}

LOOKALIKES = {
    "another root": lambda g, x: g.Mul(g.Mul(x, erf_gate(g, x, 1.41)), 0.5),
    "another factor": lambda g, x: g.Mul(g.Sigmoid(x), g.Neg(x)),
    "another slope": lambda g, x: g.Mul(x, g.HardSigmoid(x)),
    "raised rank": lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, np.full((1, 1, 1), 2, np.float32)))),
}


@pytest.mark.parametrize("form", ACTIVATIONS)
def test_spelled_out_activations(form):
    graph = Builder(x=3 * floats(5, 9))
    assert kernels(graph, ACTIVATIONS[form](graph, "x")) == {"Activation": 1}
    product = graph.Add(floats(21), graph.MatMul("x", floats(9, 21) / 3))
    assert kernels(graph, ACTIVATIONS[form](graph, product)) == {"Linear": 1}


@pytest.mark.parametrize("form", LOOKALIKES)
def test_lookalike_activations(form):
    graph = Builder(x=3 * floats(5, 9))
    assert kernels(graph, LOOKALIKES[form](graph, "x")).total() > 1


def normalize(g, axes=(-1,), centred=True, scale=(8,), variance_axes=None):
    x = g.Sub("x", g.ReduceMean("x", axes=axes)) if centred else "x"
    root = g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), axes=variance_axes or axes), 0.01))
    if not centred:
        return g.Mul(floats(*scale), g.Mul(x, g.Div(1.0, root)))
    return g.Add(g.Mul(g.Div(x, root), floats(*scale)), floats(*scale))


@pytest.mark.parametrize(
    ("settings", "fused"),
    [
        ({}, {"LayerNormalization": 1}),
        ({"axes": (2, 1), "scale": (8, 1)}, {"LayerNormalization": 1}),
        ({"centred": False}, {"SimplifiedLayerNormalization": 1}),
        ({"scale": (2, 1, 1, 8)}, {"LayerNormalization": 1, "Mul": 1, "Add": 1}),
        ({"axes": (1,)}, None),
        ({"variance_axes": (1, 2)}, None),
    ],
)
def test_spelled_out_normalizations(settings, fused):
    graph = Builder(x=floats(3, 8, 8) + 2)
    ran = kernels(graph, normalize(graph, **settings))
    assert ran == fused if fused else "LayerNormalization" not in ran


@pytest.mark.parametrize("activate_first", [False, True])
@pytest.mark.parametrize("residual", [(2, 1, 20), (20,), (), (2, 1, 1), (2, 6, 20), (3, 2, 1, 20)])
def test_linear_with_a_residual(residual, activate_first):
    graph = Builder(x=floats(2, 1, 7), residual=floats(*residual))
    y = graph.Add(graph.MatMul("x", floats(7, 20)), floats(20))
    y = (
        graph.Add("residual", graph.Tanh(y))
        if activate_first
        else graph.Tanh(graph.Add(y, "residual"))
    )
    assert kernels(graph, y) == {"Linear": 1}


def test_linear_through_the_reshapes_around_gemm():
    graph = Builder(x=floats(2, 3, 8))
    flat = graph.Gemm(graph.Reshape("x", [-1, 8]), floats(8, 8), floats(8), transB=1, alpha=0.5)
    assert kernels(graph, graph.Add("x", graph.Relu(graph.Reshape(flat, [2, 3, 8])))) == {
        "Linear": 1
    }
    assert kernels(graph, graph.Add(graph.Reshape(flat, [3, 2, 8]), floats(2, 8)))


def attention(g, mask=lambda scores: scores, key=None, guard=lambda weights: weights):
    """On q, k and v of [batch, length, heads, size]."""
    query, value = (g.Transpose(name, perm=[0, 2, 1, 3]) for name in "qv")
    key = key or g.Transpose("k", perm=[0, 2, 3, 1])
    scores = g.Div(g.MatMul(g.Mul(query, 0.9), g.Mul(0.8, key)), 2.0)
    weights = guard(g.Softmax(mask(scores), axis=-1))
    return g.Transpose(g.MatMul(weights, value), perm=[0, 2, 1, 3])


def heads(queries=7, keys=9, **feeds):
    return Builder(
        q=floats(2, queries, 3, 8), k=floats(2, keys, 3, 8), v=floats(2, keys, 3, 16), **feeds
    )


@pytest.mark.parametrize("hidden", [LOWEST, -np.inf, -10.0])
@pytest.mark.parametrize("queries", [1, 7])
@pytest.mark.parametrize("shape", [(2, 1, 1, 9), (7, 9), (2, 3, 7, 1)])
def test_attention_with_masks(shape, queries, hidden):
    keep = rng.random(shape) < 0.7
    keep[0] = False
    g = heads(queries, keep=keep, mask=np.float32(np.where(keep, 0, hidden)), bias=floats(3, 1, 9))

    def guard(weights):
        return g.Where(g.IsNaN(weights), 0.0, weights)

    for y in (
        attention(g, lambda scores: g.Add("mask", scores)),
        attention(g, lambda scores: g.Add(g.Add(scores, "bias"), "mask"), guard=guard),
        attention(g, lambda scores: g.Add(g.Where("keep", scores, np.float32(hidden)), "bias")),
        attention(g, lambda scores: g.Where("keep", np.float32(hidden), scores)),
    ):
        assert kernels(g, y) == {"FusedAttention": 1}


def test_attention_with_a_mask_expanded_as_the_scores():
    g = heads(hide=rng.random((2, 1, 1, 9)) < 0.3)
    y = attention(g, lambda scores: g.Where(g.Expand("hide", g.Shape(scores)), LOWEST, scores))
    assert kernels(g, y, shapes={"q": [None, None, 3, 8]}) == {"FusedAttention": 1}


def test_attention_with_a_softcap_and_keys_swapped_through_reshapes():
    g = heads()
    flat = g.Reshape(g.Transpose("k", perm=[0, 2, 1, 3]), [-1, 9, 8])
    key = g.Reshape(g.Transpose(flat, perm=[0, 2, 1]), [2, 3, 8, 9])
    y = attention(g, lambda scores: g.Mul(g.Tanh(g.Div(scores, 3.0)), 3.0), key)
    assert kernels(g, y) == {"FusedAttention": 1}
    shuffled = g.Reshape(g.Transpose(g.Reshape("k", [-1, 8, 9]), perm=[0, 2, 1]), [2, 3, 8, 9])
    assert "Transpose" in kernels(g, attention(g, key=shuffled))


@pytest.mark.parametrize("axis", [1, 2])
def test_attention_with_repeated_heads(axis):
    g = Builder(q=floats(2, 4, 1, 8), k=floats(2, 2, 5, 8), v=floats(2, 2, 5, 8))
    key, value = (
        g.Reshape(g.Expand(g.Unsqueeze(name, [axis]), [2, 2, 2, 5, 8]), [2, 4, 5, 8])
        for name in "kv"
    )
    y = g.MatMul(g.Softmax(g.MatMul("q", g.Transpose(key, perm=[0, 1, 3, 2]))), value)
    assert kernels(g, y) == Counter(FusedAttention=1, Expand=0 if axis == 2 else 2)


@pytest.mark.parametrize(
    ("query", "key", "value"),
    [
        ((5, 4), (4, 6), (6, 3)),
        ((1, 5, 4), (3, 4, 6), (1, 6, 3)),
        ((1, 2, 5, 4), (1, 1, 4, 6), (3, 1, 6, 1)),
        ((2, 5, 1), (2, 1, 1), (2, 1, 3)),
    ],
)
def test_attention_broadcasts_like_its_products(query, key, value):
    g = Builder(q=floats(*query), k=floats(*key), v=floats(*value))
    assert kernels(g, g.MatMul(g.Softmax(g.MatMul("q", "k")), "v")) == {"FusedAttention": 1}


def test_softmax_along_another_axis_is_not_attention():
    g = Builder(q=floats(2, 4, 4), k=floats(2, 4, 4), v=floats(2, 4, 4))
    y = g.MatMul(g.Softmax(g.MatMul("q", "k")), "v")
    assert "FusedAttention" not in kernels(g, y, opset=11)


def test_any_value_of_a_block_may_also_be_an_output():
    g = heads(mask=floats(9), x=floats(2, 7, 8))
    mixed = g.Reshape(attention(g, lambda scores: g.Add(scores, "mask")), [2, 7, 48])
    hidden = ACTIVATIONS["gelu"](g, g.Add(g.MatMul(mixed, floats(48, 8)), floats(8)))
    y = g.Add(hidden, normalize(g))
    for step in g.nodes[:-1]:
        model = g.model(y, step.output[0])
        assert_same(run(model, g.feeds), run(model, g.feeds, "ORT_DISABLE_ALL"))


def test_fused_nodes_still_refuse_sizes_that_do_not_match():
    g = heads(mask=floats(5))
    model = g.model(attention(g, lambda scores: g.Add(scores, "mask")), shapes={"mask": ["keys"]})
    with pytest.raises(Exception, match="broadcast"):
        run(model, g.feeds)


@pytest.mark.parametrize("odd_weight", [1.0, np.inf])
def test_the_zeros_of_a_relu_still_meet_an_infinite_weight(odd_weight):
    g, weights = Builder(x=floats(60, 32)), floats(160, 256) / 8
    weights[5, 7] = odd_weight
    hidden = g.Relu(g.Add(g.MatMul("x", floats(32, 160) / 4), floats(160) - 2))
    assert kernels(g, g.Add(g.MatMul(hidden, weights), floats(256))) == {"Linear": 2}


@pytest.mark.parametrize("hidden", [0, 7])
@pytest.mark.parametrize("is_causal", [False, True])
def test_a_mask_is_converted_before_it_is_expanded(hidden, is_causal):
    present = np.ones((2, 1, 1, 50), np.int64)
    present[1, ..., 50 - hidden :] = 0
    if is_causal:
        present = present * np.tri(50, dtype=np.int64)
    g = Builder(q=floats(2, 3, 50, 8), k=floats(2, 3, 8, 50), v=floats(2, 3, 50, 8), m=present)
    absent = g.Sub(1.0, g.Cast(g.Expand("m", [2, 1, 50, 50]), to=1))
    mask = g.Where(g.Cast(absent, to=9), LOWEST, absent)
    y = g.MatMul(g.Softmax(g.Add(g.MatMul("q", "k"), mask)), "v")
    assert "Expand" not in kernels(g, y)  # It comes last, and attention reads through it


def test_only_the_last_form_of_an_expanded_tensor_is_large(monkeypatch):
    g = Builder(m=np.arange(2000) % 2)
    y = g.ReduceSum(g.Cast(g.Not(g.Cast(g.Expand("m", [2000, 2000]), to=9)), to=1))
    monkeypatch.setenv("GIMBAL_MEMORY_LIMIT", "24M")
    assert run(g.model(y), g.feeds)[0].item() == 2000 * 1000
    with pytest.raises(Exception, match="out of memory"):
        run(g.model(y), g.feeds, "ORT_ENABLE_BASIC")


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("order", ["activation first", "residual first", "broadcast residual"])
def test_products_with_4_bit_weights_take_their_epilogue(order, rows):
    g = Builder(x=floats(2, rows, 64), skip=floats(1 if "broadcast" in order else 2, rows, 40))
    values = rng.integers(0, 256, (40, 2, 16)).astype(np.uint8)
    sizes = {"K": 64, "N": 40, "block_size": 32}
    y = g.MatMulNBits("x", values, floats(80) / 30, domain="com.microsoft", **sizes)
    y = g.Add(y, floats(40))
    y = g.Relu(g.Add(y, "skip")) if order == "residual first" else g.Add("skip", g.Tanh(y))
    assert kernels(g, y) == {"MatMulNBits": 1} | ({"Add": 1} if "broadcast" in order else {})
