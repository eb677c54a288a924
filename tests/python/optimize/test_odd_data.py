"""The fast paths other than convolutions on odd data. See also tests/c/test_odd_products.c."""

import math

import ml_dtypes
import numpy as np
import odd_data
import pytest
from fusion_graphs import Builder
from odd_data import LARGEST, filters, floats, norm, relu, sigmoid, windows
from test_matrix_fusion import ACTIVATIONS

check, quiet_numpy, rng = odd_data.check, odd_data.quiet_numpy, odd_data.rng  # Fixtures


# Products


def multiply(x, w):
    w = w.astype(float)
    return x @ w, norm(x) * norm(w, -2)


@pytest.mark.parametrize("residual_last", [False, True])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 70, 50), (60, 24, 64), (40, 256, 160)])
def test_linear_layers(check, rng, rows, depth, columns, residual_last):
    graph = Builder(x=floats(rng, rows, depth), residual=floats(rng, rows, columns))
    w, bias = filters(rng, columns, depth).T, floats(rng, columns)
    y = graph.Add(graph.MatMul("x", w), bias)
    y = (
        graph.Add(graph.Relu(y), "residual")
        if residual_last
        else graph.Relu(graph.Add(y, "residual"))
    )

    def oracle(x, residual):
        sums, size = multiply(x, w)
        want = relu(sums + bias) + residual if residual_last else relu(sums + bias + residual)
        return want, size + abs(bias) + abs(residual)

    check(graph, y, {"Linear": 1}, oracle)


@pytest.mark.parametrize("rows", [2, 30])
def test_a_product_of_two_inputs(check, rng, rows):
    graph = Builder(x=floats(rng, 2, rows, 45), w=floats(rng, 2, 45, 19))
    check(graph, graph.MatMul("x", "w"), {"MatMul": 1}, multiply)


def test_scales_folded_into_a_product(check, rng):
    graph, w = Builder(x=floats(rng, 9, 40)), filters(rng, 24, 40)
    scale, shift = np.float32(np.geomspace(1e-30, 1e5, 24)), floats(rng, 24)
    y = graph.Add(graph.Mul(graph.Gemm("x", w, transB=1), scale), shift)

    def oracle(x):
        sums, size = multiply(x, w.T)
        return sums * scale + shift, size * scale + abs(shift)

    check(graph, y, {"Gemm": 1}, oracle)


@pytest.mark.parametrize("rows", [2, 20])
@pytest.mark.parametrize(("dtype", "top"), [(ml_dtypes.uint4, 16), (np.uint8, 256)])
def test_products_with_narrow_weights(check, rng, dtype, top, rows):
    graph = Builder(x=floats(rng, rows, 96))
    levels, zeros = rng.integers(top, size=(96, 37)), rng.integers(top, size=(3, 37))
    scales = np.float32((1 + rng.random((3, 37))) / top / 20)
    operands = levels.astype(dtype), scales, zeros.astype(dtype)
    y = graph.MatMul("x", graph.DequantizeLinear(*operands, axis=0, block_size=32))
    w = (levels - zeros.repeat(32, 0)) * scales.repeat(32, 0)
    check(graph, y, {"DequantizedMatMul": 1}, lambda x: multiply(x, w))


def test_products_of_8_bit_levels(check, rng):
    graph, levels = Builder(x=floats(rng, 20, 70)), np.int8(rng.integers(-128, 128, (70, 37)))
    format = 1 / 32, np.uint8(120)
    x = graph.DequantizeLinear(graph.QuantizeLinear("x", *format), *format)
    y = graph.MatMul(x, graph.DequantizeLinear(levels, 1 / 64))

    def oracle(x):
        """NaN has no level, and takes the lowest."""
        rounded = np.clip(np.nan_to_num(np.rint(32 * x), nan=-np.inf), -120, 135) / 32
        return rounded @ (levels / 64), 0

    check(graph, y, {"QuantizeLinear": 1, "QuantizedLinear": 1}, oracle)


# Attention


def softmax(x, axis=-1):
    terms = np.exp(x - x.max(axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)


def attend(q, k, v, mask, visible=True):
    """An error in a score moves its weight in proportion, unless that is all there is."""
    scores = q @ k.swapaxes(-1, -2) / 4
    weights = softmax(mask(scores))
    terms = np.where(np.expand_dims(visible, -1), weights[..., None] * v[..., None, :, :], 0)
    spread = np.nan_to_num(norm(q) * norm(k).swapaxes(-1, -2), nan=0, posinf=0)
    slack = 1 + (1 - weights) * (spread * (weights > 0)).max(-1, keepdims=True)
    size = np.minimum((abs(terms) * slack[..., None]).sum(-2), LARGEST)
    return terms.sum(-2), np.where(spread.max(-1, keepdims=True) > LARGEST, 2 * LARGEST, size)


def attention_inputs(rng, queries, keys):
    """Scores well above and below zero, whose weights are far from 1 until they are divided."""
    q, k = floats(rng, 1, 2, queries, 16), floats(rng, 1, 2, keys, 16)
    q[..., 0], k[:, 0, :, 0], k[:, 1, :, 0] = 8, 12, -11
    return Builder(q=q, k=k, v=floats(rng, 1, 2, keys, 16))


@pytest.mark.parametrize("hidden", [-np.inf, -LARGEST])
@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(3, 21), (20, 300)])
def test_fused_attention(check, rng, queries, keys, adds, hidden):
    graph, keep = attention_inputs(rng, queries, keys), rng.random((queries, keys)) < 0.6
    keep[1], keep[:, keys // 2 :] = False, False
    addend = np.float32(np.where(keep, 0, hidden))
    scores = graph.Div(graph.MatMul("q", graph.Transpose("k", perm=[0, 1, 3, 2])), 4.0)
    scores = graph.Add(scores, addend) if adds else graph.Where(keep, scores, hidden)
    y = graph.MatMul(graph.Softmax(scores), "v")

    def mask(scores):
        return np.float32(scores + addend if adds else np.where(keep, scores, hidden)).astype(float)

    check(graph, y, {"FusedAttention": 1}, lambda q, k, v: attend(q, k, v, mask))


@pytest.mark.parametrize("length", [3, 70])
def test_causal_attention_ignores_later_tokens(check, rng, length):
    graph, visible = attention_inputs(rng, length, length), np.tri(length, dtype=bool)
    y = graph.Attention("q", "k", "v", is_causal=1)

    def oracle(q, k, v):
        return attend(q, k, v, lambda scores: np.where(visible, scores, -np.inf), visible)

    check(graph, y, {"Attention": 1}, oracle, odd="v", opset=23)


# Normalization, softmax and activations


def standardize(x, axes, centred=True):
    """The size is that of the inputs in units of their deviation."""
    distances = x - x.mean(axes, keepdims=True) if centred else x
    deviation = np.sqrt((distances**2).mean(axes, keepdims=True) + 1e-5)
    return distances / deviation, (abs(x) + abs(x).mean(axes, keepdims=True)) / deviation


@pytest.mark.parametrize("form", ["LayerNormalization", "RMSNormalization", "spelled out"])
def test_normalization_of_rows(check, rng, form):
    graph, scale = Builder(x=floats(rng, 8, 77)), np.float32(1 + rng.random(77))
    if form == "spelled out":
        x = graph.Sub("x", graph.ReduceMean("x", [-1]))
        root = graph.Sqrt(graph.Add(graph.ReduceMean(graph.Pow(x, 2.0), [-1]), 1e-5))
        y, form = graph.Mul(graph.Div(x, root), scale), "LayerNormalization"
    else:
        y = getattr(graph, form)("x", scale)

    def oracle(x):
        want, size = standardize(x, -1, form != "RMSNormalization")
        return want * scale, size * scale

    check(graph, y, {form: 1}, oracle, opset=23)


def in_layout(graph, channels_last):
    """A depthwise convolution by 1 changes nothing but the layout, for the nodes after it."""
    channels = graph.feeds["x"].shape[1]
    ones = np.ones((channels, 1, 1, 1), np.float32)
    return (graph.Conv("x", ones, group=channels), {"Conv": 1}) if channels_last else ("x", {})


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("groups", [3, 12])
def test_normalization_of_images(check, rng, groups, channels_last):
    graph = Builder(x=floats(rng, 2, 12, 9, 11))
    x, kernels = in_layout(graph, channels_last)
    operands = x, np.ones(12, np.float32), np.zeros(12, np.float32)
    if groups == 12:
        y, kernel = graph.InstanceNormalization(*operands), "InstanceNormalization"
    else:
        y, kernel = graph.GroupNormalization(*operands, num_groups=groups), "GroupNormalization"

    def oracle(x):
        return [part.reshape(x.shape) for part in standardize(x.reshape(2, groups, -1), -1)]

    check(graph, y, kernels | {kernel: 1}, oracle)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("form", ["Softmax", "LogSoftmax"])
def test_softmax(check, rng, form, axis):
    graph = Builder(x=floats(rng, 21, 45))

    def oracle(x):
        shifted = x - x.max(axis, keepdims=True)
        logarithm = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
        if form == "LogSoftmax":
            return logarithm, abs(logarithm) + 1
        return np.exp(logarithm), np.exp(logarithm)

    check(graph, getattr(graph, form)("x", axis=axis), {form: 1}, oracle)


def gelu_tanh(x):
    return x * sigmoid(2 * 0.79788456 * (x + 0.044715 * x**3))


def gelu(x):
    """At minus infinity, its limit."""
    return np.where(x == -np.inf, 0, x * np.vectorize(math.erfc)(-x / 2**0.5) / 2)


FUNCTIONS = {
    "gelu": (ACTIVATIONS["gelu"], gelu),
    "gelu tanh": (ACTIVATIONS["gelu tanh"], gelu_tanh),
    "silu": (ACTIVATIONS["silu"], lambda x: x * sigmoid(x)),
    "quick gelu": (ACTIVATIONS["quick gelu"], lambda x: x * sigmoid(1.702 * x)),
    "hard swish": (ACTIVATIONS["hard swish"], lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "HardSigmoid": (
        lambda g, x: g.HardSigmoid(x, alpha=1 / 6),
        lambda x: np.clip(x / 6 + 0.5, 0, 1),
    ),
    "Relu": (lambda g, x: g.Relu(x), relu),
    "Clip": (lambda g, x: g.Clip(x, -1.0, 2.0), lambda x: np.clip(x, -1, 2)),
    "LeakyRelu": (lambda g, x: g.LeakyRelu(x), lambda x: np.where(x < 0, x / 100, x)),
    "Sigmoid": (lambda g, x: g.Sigmoid(x), sigmoid),
    "Tanh": (lambda g, x: g.Tanh(x), np.tanh),
}
UNFUSED_FUNCTIONS = {
    "Exp": np.exp,
    "Erf": np.vectorize(math.erf),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}


def pointwise(function):
    """Near zero, the result of a gate is measured against its input."""
    return lambda x: (function(x), abs(function(x)) + np.minimum(abs(x), 1) / 10)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_activations(check, rng, name, fused):
    graph, (spell, function) = Builder(x=floats(rng, 1, 19, 6, 7, scale=3)), FUNCTIONS[name]
    x, kernels = in_layout(graph, fused)
    alone = {name if name[0].isupper() else "Activation": 1}
    check(graph, spell(graph, x), kernels or alone, pointwise(function))


@pytest.mark.parametrize("name", UNFUSED_FUNCTIONS)
def test_other_functions(check, rng, name):
    graph = Builder(x=floats(rng, 9, 37, scale=3))
    check(graph, getattr(graph, name)("x"), {name: 1}, pointwise(UNFUSED_FUNCTIONS[name]))


# Pooling and Resize


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("form", ["MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"])
def test_pooling(check, rng, form, channels_last):
    graph, is_global = Builder(x=floats(rng, 2, 19, 11, 11)), form.startswith("Global")
    x, kernels = in_layout(graph, channels_last)
    window = {} if is_global else {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    geometry = {"side": 11} if is_global else {"side": 3, "stride": 2, "pad": 1}

    def oracle(x):
        if "Max" in form:
            return windows(x, **geometry, filler=-np.inf).max((4, 5)), 0
        sums, sizes, counts = (windows(y, **geometry).sum((4, 5)) for y in (x, abs(x), x**0))
        return sums / counts, sizes

    check(graph, getattr(graph, form)(x, **window), kernels | {form: 1}, oracle, 1e-6)


def interpolate(x, axis, size, mode):
    """With half-pixel coordinates, none of which falls on a pixel."""
    places = (np.arange(size) + 0.5) * x.shape[axis] / size - 0.5
    reach = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]
    taps = np.floor(places + (mode == "nearest") / 2)[:, None] + reach
    d = abs(taps - places[:, None])
    cubic = np.where(d < 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    weights = {"nearest": d**0, "linear": 1 - d, "cubic": cubic}[mode]
    under = x.swapaxes(axis, -1)[..., taps.clip(0, x.shape[axis] - 1).astype(int)]
    return (terms.sum(-1).swapaxes(axis, -1) for terms in (under * weights, abs(under)))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("sizes", [(16, 32), (8, 16), (16, 8)])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(check, rng, mode, sizes, channels_last):
    graph = Builder(x=floats(rng, 2, 11, 8, 8))
    x, kernels = in_layout(graph, channels_last)
    y = graph.Resize(x, "_", "_", np.int64([2, 11, *sizes]), mode=mode)

    def oracle(x):
        size = abs(x)
        for axis in (2, 3):
            if sizes[axis - 2] != 8:
                x, _ = interpolate(x, axis, sizes[axis - 2], mode)
                _, size = interpolate(size, axis, sizes[axis - 2], mode)
        return x, size

    check(graph, y, kernels | {"Resize": 1}, oracle)


# Recurrent cells


def lstm_step(from_input, r, hidden, state):
    i, o, f, c = np.split(from_input + hidden @ r.T, 4, -1)
    state = sigmoid(f) * state + sigmoid(i) * np.tanh(c)
    return sigmoid(o) * np.tanh(state), state


def gru_step(from_input, r, hidden, state):
    (z, reset, h), (rz, rr, rh) = np.split(from_input, 3, -1), np.split(r, 3)
    z, reset = sigmoid(z + hidden @ rz.T), sigmoid(reset + hidden @ rr.T)
    return (1 - z) * np.tanh(h + (reset * hidden) @ rh.T) + z * hidden, state


@pytest.mark.parametrize("batch", [1, 9])
@pytest.mark.parametrize(("form", "gates", "step"), [("LSTM", 4, lstm_step), ("GRU", 3, gru_step)])
def test_recurrent_cells(check, rng, form, gates, step, batch):
    graph = Builder(x=floats(rng, 8, batch, 13))
    w, r = filters(rng, gates * 21, 13), filters(rng, gates * 21, 21)
    y = getattr(graph, form)("x", w[None], r[None], hidden_size=21)

    def oracle(x):
        hidden = state = np.zeros((batch, 21))
        results = []
        for token in x:
            hidden, state = step(token @ w.T.astype(float), r, hidden, state)
            results.append(hidden[None])
        return np.stack(results), 1

    check(graph, y, {form: 1}, oracle, axis=0)
