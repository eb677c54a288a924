"""What opsets 28 and 29 added and changed, against the definitions."""

import math

import drawing
import numpy as np
import pytest
from drawing import FLOATS, NUMBERS, broadcast_part, draw_shape, draw_tensor, draws, pick, widened
from fusion_graphs import Builder, count_kernels, floats
from support import assert_agrees, assert_same, make_model, node, run


def check(step, feeds, want, **tolerance):
    assert_agrees(make_model([step], feeds, opset=29), feeds, lambda *_: [want], **tolerance)


@pytest.mark.parametrize("kind", [np.int8, np.int16, np.int32, np.int64])
@pytest.mark.parametrize(
    ("direction", "shift"), [("LEFT", np.left_shift), ("RIGHT", np.right_shift)]
)
def test_signed_shifts(direction, shift, kind):
    bits = np.iinfo(kind).bits
    x = np.array([[-100], [-1], [0], [77], [np.iinfo(kind).min]], kind)
    places = np.array([0, 1, bits - 1, bits, 100, -1], kind)
    check(node("BitShift", "x n", direction=direction), {"x": x, "n": places}, shift(x, places))


def test_a_floored_remainder_has_the_sign_of_its_divisor():
    feeds = {"a": np.float32([[-4], [-0.0], [0], [5.5]]), "b": np.float32([2, -2, np.inf])}
    got, want = (
        run(make_model([node("Mod", "a b")], feeds, opset=29), feeds)[0],
        feeds["a"] % feeds["b"],
    )
    assert got.tobytes() == want.tobytes()


def test_hamming_window():
    size = {"n": np.array(9)}
    check(node("HammingWindow", "n", periodic=0), size, np.float32(np.hamming(9)))
    check(
        node("HammingWindow", "n", periodic=0, alpha=0.5, beta=0.5), size, np.float32(np.hanning(9))
    )


def test_mean_variance_epsilon():
    x = np.float32([1, 2, 4, 9])
    step = node("MeanVarianceNormalization", "x", axes=[0], epsilon=0.5)
    check(step, {"x": x}, (x - x.mean()) / (x.std() + np.float32(0.5)))


@pytest.mark.parametrize(("op_type", "function"), [("Expm1", np.expm1), ("Log1p", np.log1p)])
@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_functions_that_are_precise_near_zero(op_type, function, dtype):
    sizes = [*np.geomspace(1e-44, 1e38, 999), 0, 0.5, 1, 1 - 2**-24, 88.7, np.inf, np.nan]
    with np.errstate(all="ignore"):
        x = np.concatenate([sizes, np.negative(sizes)]).astype(dtype)
        want = function(widened(x)).astype(dtype)
    got = drawing.evaluate(op_type, x, opset=29)
    assert_same(got, want, drawing.TOLERANCES.get(x.dtype.name, 1e-6), 0)
    assert (np.signbit(got) == np.signbit(x))[x == 0].all()


def test_gated_activations():
    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    gates = [
        ("SwiGLU", {}, sigmoid),
        ("SwiGLU", {"alpha": -0.5}, lambda x: sigmoid(-0.5 * x)),
        ("GeGLU", {}, np.vectorize(lambda x: math.erfc(-x / 2**0.5) / 2, otypes="d")),
        (
            "GeGLU",
            {"approximate": "tanh"},
            lambda x: sigmoid((8 / math.pi) ** 0.5 * (x + 0.044715 * x**3)),
        ),
    ]
    for rng in draws("gated", 40):
        dtype, shape, (op_type, attributes, gate) = (
            pick(rng, FLOATS),
            draw_shape(rng),
            pick(rng, gates),
        )
        a, b = (draw_tensor(rng, dtype, shape) for _ in range(2))
        with np.errstate(over="ignore"):
            want = np.asarray(widened(a) * gate(widened(a)) * widened(b)).astype(dtype)
        drawing.check(op_type, [a, b], want, opset=29, **attributes)


def test_log_cumulative_sums():
    for rng in draws("LogCumSumExp", 60):
        dtype, shape = pick(rng, FLOATS), draw_shape(rng, 1)
        x = draw_tensor(rng, dtype, shape, special=rng.random() < 0.4)
        axis = int(rng.integers(-len(shape), len(shape)))
        with np.errstate(invalid="ignore"):
            want = np.logaddexp.accumulate(widened(x), axis).astype(dtype)
        drawing.check("LogCumSumExp", [x], want, opset=29, axis=axis)


@pytest.mark.parametrize(
    "x", [np.linspace(0, 1, 10**5), np.zeros(10**5), [0, -30, -31], [-np.inf, -3e38, 3e38, 3e38]]
)
def test_log_cumulative_sums_lose_no_precision(x):
    x = np.float32([x, x])
    want = np.float32(np.logaddexp.accumulate(widened(x), 1))
    check(node("LogCumSumExp", "x", axis=1), {"x": x}, want, rtol=2e-6, atol=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3, 5), (40, 5), (40, 70), (2, 5000), (2, 7, 19)])
def test_log_softmax_of_a_nearly_certain_class(shape, dtype):
    x = np.random.default_rng(0).uniform(-45, -40, shape).astype(dtype)
    x[:, 2] = 0
    x[0, 3] = 0  # A tie
    rest = np.exp(np.delete(widened(x), 2, 1)).sum(1, keepdims=True)
    want = (x - np.log1p(rest)).astype(dtype)
    check(node("LogSoftmax", "x", axis=1), {"x": x}, want, rtol=1e-5, atol=0)


def test_gemm_of_any_rank():
    for rng in draws("Gemm", 150):
        dtype = pick(rng, [*FLOATS, np.int32])
        *rows, depth, columns = rng.choice(
            [0, 1, 2, 5, 37], rng.integers(2, 6), p=[0.04, 0.2, 0.3, 0.3, 0.16]
        )
        a, b = draw_tensor(rng, dtype, [*rows, depth]), draw_tensor(rng, dtype, [depth, columns])
        c = draw_tensor(rng, dtype, broadcast_part(rng, [*rows, columns]))
        alpha, beta = pick(rng, [1.0, 2.0]), pick(rng, [1.0, 0.0, -3.0])
        want = (alpha * (widened(a) @ widened(b)) + beta * widened(c)).astype(dtype)
        flips = {"transA": int(rng.integers(2)), "transB": int(rng.integers(2))}
        a = a.swapaxes(-1, -2) if flips["transA"] and rows else a
        inputs, constant = [a, b.T if flips["transB"] else b, c], pick(rng, [(), (1,), (1, 2)])
        drawing.check("Gemm", inputs, want, 29, 4, constant, alpha=alpha, beta=beta, **flips)


@pytest.mark.parametrize("rows", [(), (6,), (6, 6), (2, 6, 6)])
@pytest.mark.parametrize("factors", [(6,), (1, 6), (6, 1), (6, 1, 1)])
def test_rewrites_find_the_columns_of_a_gemm(rows, factors):
    g = Builder(x=floats(*rows, 4))
    y = g.Gemm("x", floats(6, 4), floats(6), transB=1)
    if rows:
        y = g.BatchNormalization(y, *(abs(floats(6)) + 1 for _ in range(4)))
    model = g.model(g.Relu(g.Add(g.Mul(y, abs(floats(*factors))), floats(*factors))), opset=29)
    assert_agrees(model, g.feeds, lambda *_: run(model, g.feeds, "ORT_DISABLE_ALL"))


def test_a_gemm_of_three_axes_is_fused():
    g = Builder(x=floats(2, 3, 4))
    model = g.model(g.Relu(g.Gemm("x", floats(4, 6), floats(6))), opset=29)
    assert_agrees(model, g.feeds)
    assert count_kernels(model, g.feeds) == {"Linear": 1}


def test_grouped_products():
    for rng in draws("GroupedMatMul", 100):
        dtype, groups, transposed = pick(rng, FLOATS), int(rng.integers(1, 5)), int(rng.integers(2))
        tokens, depth, columns = rng.choice([0, 1, 7, 70], 3, p=[0.05, 0.2, 0.3, 0.45])
        x, weights = (
            draw_tensor(rng, dtype, [tokens, depth]),
            draw_tensor(rng, dtype, [groups, depth, columns]),
        )
        chosen = rng.integers(0, groups, [tokens, rng.integers(4)], pick(rng, [np.int32, np.int64]))
        bias = pick(rng, [None, draw_tensor(rng, dtype, [groups, columns])])
        want = np.einsum("mk,mskn->msn", widened(x), widened(weights)[chosen])
        want = (want if bias is None else want + widened(bias)[chosen]).astype(dtype)
        inputs = [x, weights.swapaxes(1, 2) if transposed else weights, chosen, bias]
        constant = pick(rng, [(), (1, 3), (0, 1, 2, 3)])
        drawing.check("GroupedMatMul", inputs, want, 29, 4, constant, transB=transposed)


def exact_means(data, targets, updates):
    terms = [[value] for value in widened(data).ravel().tolist()]
    for target, value in zip(targets.ravel(), widened(updates).ravel().tolist(), strict=True):
        terms[target].append(value)
    means = [sum(t) // len(t) if data.dtype.kind in "iu" else sum(t) / len(t) for t in terms]
    return np.array(means, data.dtype).reshape(data.shape)


def test_scattered_means():
    for rng in draws("mean", 80):
        dtype, places = pick(rng, NUMBERS), np.arange(12).reshape(4, 3)
        indices = rng.integers(-4, 4, (rng.integers(9), 3), pick(rng, [np.int32, np.int64]))
        data, updates = (draw_tensor(rng, dtype, x.shape, special=True) for x in (places, indices))
        for op_type, given, targets in (
            ("ScatterElements", indices, np.take_along_axis(places, indices, 0)),
            ("ScatterND", indices[:, :1], places[indices[:, 0]]),
        ):
            want = exact_means(data, targets, updates)
            drawing.check(op_type, [data, given, updates], want, opset=29, reduction="mean")


def test_a_mean_of_huge_doubles():
    huge = np.float64([1.5e308])
    feeds = {"x": huge, "i": np.int64([0]), "u": huge}
    check(node("ScatterElements", "x i u", reduction="mean"), feeds, huge)


@pytest.mark.parametrize(
    ("heads", "value_heads", "decay_width"), [((4, 2), 0, 2), ((2, 2), 4, 4 * 5)]
)
def test_the_states_of_linear_attention(heads, value_heads, decay_width):
    kept = value_heads or heads[1]
    widths = {"q": heads[0] * 5, "k": heads[1] * 5, "v": kept * 83, "g": decay_width, "b": kept}
    feeds = {name: -abs(floats(3, 4, width)) / 3 for name, width in widths.items()}
    feeds["past"] = floats(3, kept, 5, 83)
    sizes = {"q_num_heads": heads[0], "kv_num_heads": heads[1], "v_num_heads": value_heads}
    for outputs in "y last all", "y _ all":
        step = node("LinearAttention", "q k v past g b", outputs, **sizes)
        model = make_model([step], feeds, outputs.replace("_", ""), opset=29)
        assert_agrees(model, feeds)


ROWS, BYTES = np.ones((2, 4), np.float32), np.ones((2, 4), np.uint8)
EXPERTS, CHOSEN = np.ones((3, 4, 5), np.float32), np.int64([[0], [2]])
BLOCK, Q4 = np.zeros(18, np.uint8), {"format": "gguf:q4_0"}


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "words"),
    [
        ("SwiGLU", [ROWS, ROWS[:1]], {}, "input 1"),
        ("GeGLU", [ROWS, ROWS], {"approximate": "fast"}, "fast"),
        ("LogCumSumExp", [np.float32(1)], {}, "axis"),
        ("Gemm", [np.float32(1), ROWS], {}, "rank"),
        ("Gemm", [ROWS[0], ROWS.T, ROWS[:1, :2]], {}, "input 2"),
        ("GroupedMatMul", [ROWS, EXPERTS, CHOSEN + 1], {}, "group 3 is out of range"),
        ("GroupedMatMul", [ROWS, EXPERTS, CHOSEN - 1], {}, "group -1 is out of range"),
        ("GroupedMatMul", [ROWS, EXPERTS[:0], CHOSEN], {}, "there are 0"),
        ("GroupedMatMul", [ROWS, EXPERTS, CHOSEN], {"transB": 1}, "are 4 and 5"),
        ("GroupedMatMul", [ROWS, EXPERTS, CHOSEN[:1]], {}, "are 2 and 1"),
        ("GroupedMatMul", [ROWS, EXPERTS, CHOSEN, ROWS], {}, "input 3"),
        ("GroupedMatMul", [ROWS, np.float64(EXPERTS), CHOSEN], {}, "double"),
        ("ScatterND", [ROWS > 0, CHOSEN // 2, ROWS > 0], {"reduction": "mean"}, "bool"),
        ("Pack", [BYTES], {}, "either bits"),
        ("Pack", [BYTES], {"bits": 2, "radix": 4}, "either bits"),
        ("Pack", [BYTES], {"radix": 4}, "either bits"),
        ("Pack", [BYTES], {"bits": 99}, "bits"),
        ("Pack", [BYTES], {"radix": 3, "group_size": 40}, "int64"),
        ("Pack", [BYTES], {"bits": 2, "output_type": 1}, "output_type is float"),
        ("Pack", [BYTES], {"bits": 2, "axis": 2}, "axis"),
        ("Pack", [BYTES * 4], {"bits": 2}, "code 4 is out of range"),
        ("Unpack", [BYTES, np.int64(17)], {"bits": 2}, "are 4 and 5"),
        ("Unpack", [BYTES, np.int64(2**63 - 1)], {"bits": 7}, "words"),
        ("Unpack", [BYTES, np.int64(-1)], {"bits": 2}, "negative"),
        ("DequantizePacked", [BLOCK], {"shape": [64], **Q4}, "36"),
        ("DequantizePacked", [BLOCK], {"shape": [2, 16], **Q4}, "multiple of 32"),
        ("DequantizePacked", [BLOCK], {"shape": [-1, -32], **Q4}, "negative"),
        ("DequantizePacked", [BLOCK], {"shape": [2**62, 32], **Q4}, "large"),
        ("DequantizePacked", [BLOCK], {"shape": [32], "output_dtype": 6, **Q4}, "int32"),
        ("DequantizePacked", [BLOCK], {"shape": [32], "format": "Q4_0"}, '"Q4_0" is unknown'),
        ("DequantizePacked", [BLOCK], {"shape": [256], "format": "gguf:iq2_s"}, "codebook"),
        ("DequantizePacked", [BLOCK], Q4, "shape"),
    ],
)
def test_misuse_is_refused(op_type, inputs, attributes, words):
    with pytest.raises(Exception, match=words):
        drawing.evaluate(op_type, *inputs, opset=29, **attributes)


def test_gemm_took_only_matrices_before():
    with pytest.raises(Exception, match="rank 2"):
        drawing.evaluate("Gemm", ROWS[None], ROWS.T, opset=28)
