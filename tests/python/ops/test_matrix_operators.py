"""Products, softmax, layer normalization and recurrent layers against NumPy and ONNX Runtime."""

import numpy as np
import pytest
from support import assert_agrees, assert_same, make_model, node, run, run_ort

MICROSOFT = {"domain": "com.microsoft"}
rng = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return np.asarray(rng.standard_normal(shape), dtype)


def check(operation, inputs, oracle=run_ort, opset=21, **tolerance):
    """Once with every operand fed, and once with all but the first constant."""
    outputs = " ".join(filter(None, operation.output))
    _, *others = inputs
    for constants in ({}, {name: inputs[name] for name in others}):
        feeds = {name: x for name, x in inputs.items() if name not in constants}
        model = make_model([operation], feeds, outputs, constants, opset)
        assert_agrees(model, feeds, oracle, **tolerance)


def giving(*outputs):
    return lambda model, feeds: [np.asarray(output) for output in outputs]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int32, np.uint64])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((2, 7, 33), (33, 19)),
        ((7, 9), (1, 1, 9, 4)),
        ((2, 1, 3, 5), (4, 5, 17)),
        ((3, 0), (0, 4)),
        ((0, 2, 3), (3, 4)),
    ],
)
def test_matmul(left, right, dtype):
    a, b = (rng.integers(0, 5, shape).astype(dtype) for shape in (left, right))
    check(node("MatMul", "a b"), {"a": a, "b": b}, giving(a @ b))


def test_integer_products_are_exact_and_wrap():
    a, b = np.array([[2**53 + 1, -1], [2**62, 0]]), np.array([[1, 4], [2, 0]])
    check(node("Gemm", "a b c"), {"a": a, "b": b, "c": a}, giving(a @ b + a))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("addend", [(), (19,), (7, 1), (1, 19), (7, 19)])
@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_gemm(trans_a, trans_b, addend, dtype):
    a, b, c = floats(7, 5, dtype=dtype), floats(5, 19, dtype=dtype), floats(*addend, dtype=dtype)
    operation = node("Gemm", "a b c", transA=trans_a, transB=trans_b, alpha=0.5, beta=2.0)
    inputs = {"a": a.T.copy() if trans_a else a, "b": b.T.copy() if trans_b else b, "c": c}
    check(operation, inputs, giving(a @ b / 2 + 2 * c))


@pytest.mark.parametrize("flags", range(16))
def test_fused_matmul(flags):
    names = ("transA", "transB", "transBatchA", "transBatchB")
    attributes = {name: flags >> bit & 1 for bit, name in enumerate(names)}
    inputs = {}
    for name, shape in (("A", [2, 3, 4, 5]), ("B", [2, 3, 5, 6])):
        rows, columns = shape[:1:-1] if attributes["trans" + name] else shape[2:]
        rotated = attributes["transBatch" + name]
        inputs[name] = floats(rows, 2, 3, columns) if rotated else floats(2, 3, rows, columns)
    check(node("FusedMatMul", "A B", alpha=0.25, **attributes, **MICROSOFT), inputs)


def test_fused_gemm():
    operation = node(
        "FusedGemm", "a b c", activation="LeakyRelu", activation_alpha=0.3, **MICROSOFT
    )
    check(operation, {"a": floats(3, 4), "b": floats(4, 5), "c": floats(5)})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
def test_softmax(op_type, axis, opset, dtype):
    check(node(op_type, "x", axis=axis), {"x": floats(3, 4, 11, dtype=dtype)}, opset=opset)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("axis", "shape"), [(-1, (11,)), (1, (4, 11)), (1, (4, 1)), (-1, (3, 1, 11)), (0, ())]
)
def test_layer_normalization(axis, shape, dtype):
    x, scale, bias = (floats(*dims, dtype=dtype) for dims in ((3, 4, 11), shape, shape))
    axes = tuple(range(axis % 3, 3))
    mean, inverse = x.mean(axes, keepdims=True), (x.var(axes, keepdims=True) + 1e-5) ** -0.5
    want = giving((x - mean) * inverse * scale + bias, np.float32(mean), np.float32(inverse))
    operation = node("LayerNormalization", "x scale bias", "y mean inverse", axis=axis)
    check(operation, {"x": x, "scale": scale, "bias": bias}, want, opset=12)
    want = giving(x / np.sqrt((x * x).mean(axes, keepdims=True) + 1e-5) * scale)
    for op_type in ("RMSNormalization", "SimplifiedLayerNormalization"):
        check(node(op_type, "x scale", axis=axis), {"x": x, "scale": scale}, want, opset=23)


@pytest.mark.parametrize("skip", [(2, 3, 20), (1, 3, 20), (3, 20)])
@pytest.mark.parametrize(
    ("op_type", "parameters"),
    [
        ("SkipLayerNormalization", "gamma beta bias"),
        ("SkipSimplifiedLayerNormalization", "gamma bias"),
    ],
)
def test_skip_normalization(op_type, parameters, skip):
    inputs = {"x": floats(2, 3, 20), "skip": floats(*skip)}
    inputs |= {name: floats(20) for name in parameters.split()}
    check(node(op_type, " ".join(inputs), "y _ _ sum", **MICROSOFT), inputs)


def recurrent_inputs(op_type, directions, steps=4, batch=3, size=5, hidden=19):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[op_type] * hidden
    inputs = {
        "x": floats(steps, batch, size),
        "w": floats(directions, gates, size) / 3,
        "r": floats(directions, gates, hidden) / 5,
        "b": floats(directions, 2 * gates),
        "lengths": np.array([steps, 1, 0], np.int32),
        "h": floats(directions, batch, hidden),
    }
    if op_type == "LSTM":
        inputs |= {"c": floats(directions, batch, hidden), "p": floats(directions, 3 * hidden)}
    return inputs, "y final_h final_c" if op_type == "LSTM" else "y final_h"


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("RNN", {}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.7}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "clip": 0.7}),
    ],
)
def test_recurrent(op_type, attributes, direction):
    inputs, outputs = recurrent_inputs(op_type, 2 if direction == "bidirectional" else 1)
    attributes = attributes | {"hidden_size": 19, "direction": direction}
    operation = node(op_type, " ".join(inputs), outputs, **attributes)
    want = run_ort(make_model([operation], inputs, outputs), inputs)
    check(operation, inputs, giving(*want))

    # ONNX Runtime has neither the batch-first layout nor doubles.
    inputs = {n: x.swapaxes(0, 1).copy() if n in ("x", "h", "c") else x for n, x in inputs.items()}
    want = [np.moveaxis(y, -2, 0) for y in want]
    operation = node(op_type, " ".join(inputs), outputs, layout=1, **attributes)
    check(operation, inputs, giving(*want))
    inputs = {name: x if name == "lengths" else np.float64(x) for name, x in inputs.items()}
    check(operation, inputs, giving(*map(np.float64, want)))


@pytest.mark.parametrize(
    ("functions", "parameters"),
    [
        (
            "HardSigmoid LeakyRelu Softsign",
            {"activation_alpha": [0.3, 0.1], "activation_beta": [0.4]},
        ),
        ("Sigmoid Elu ScaledTanh", {"activation_alpha": [0.5, 2.0], "activation_beta": [0.3]}),
        ("Sigmoid Softplus Affine", {"activation_alpha": [0.2], "activation_beta": [0.1]}),
    ],
)
def test_recurrent_activations(functions, parameters):
    inputs, outputs = recurrent_inputs("LSTM", 1)
    attributes = {"hidden_size": 19, "activations": functions.split(), **parameters}
    check(node("LSTM", " ".join(inputs), outputs, **attributes), inputs)


def test_recurrent_without_steps_or_optional_outputs():
    inputs, _ = recurrent_inputs("GRU", 1, steps=0)
    feeds = {name: inputs[name] for name in "xwr"}
    model = make_model([node("GRU", "x w r", "_ y")], feeds)
    assert_same(run(model, feeds), [np.zeros((1, 3, 19), np.float32)])


@pytest.mark.parametrize(
    ("operation", "shapes", "message"),
    [
        (node("MatMul", "a b"), [(2, 3), (4, 5)], "columns of A and the rows of B"),
        (node("Gemm", "a b c"), [(2, 3), (3, 5), (3,)], "Gemm"),
        (node("Softmax", "a", axis=2), [(2, 3)], "axis"),
        (node("LayerNormalization", "a b"), [(2, 3), (4,)], "LayerNormalization"),
        (node("RNN", "a b c"), [(1, 1, 2), (1, 3, 2), (1, 3, 4)], "RNN"),
        (node("RNN", "a b c", activations=["Sine"]), [(1, 1, 1)] * 3, "none of Sigmoid"),
    ],
)
def test_unsound_operands_are_refused(operation, shapes, message):
    feeds = {name: floats(*shape) for name, shape in zip(operation.input, shapes, strict=True)}
    with pytest.raises(Exception, match=message):
        run(make_model([operation], feeds), feeds)


def test_sequence_longer_than_the_input_is_refused():
    inputs, outputs = recurrent_inputs("RNN", 1)
    inputs["lengths"][0] += 1
    with pytest.raises(Exception, match="sequence_lens holds 5"):
        run(make_model([node("RNN", " ".join(inputs), outputs)], inputs, outputs), inputs)
