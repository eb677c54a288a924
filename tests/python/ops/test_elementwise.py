"""Elementwise operators and casts against NumPy, on random types and shapes."""

import functools
import math

import ml_dtypes
import numpy as np
import pytest
from drawing import (
    FLOATS,
    INTEGERS,
    NUMBERS,
    SIGNED,
    UNSIGNED,
    broadcast_part,
    check,
    draw_shape,
    draw_tensor,
    draws,
    evaluate,
    onnx_type,
    pick,
    widened,
)
from support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def divide(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def fold(function):
    return lambda *operands: functools.reduce(function, operands)


COMBINATIONS = {
    "Add": (np.add, NUMBERS),
    "Sub": (np.subtract, NUMBERS),
    "Mul": (np.multiply, NUMBERS),
    "Div": (divide, NUMBERS),
    "Mod": (np.mod, INTEGERS),
    "Min": (fold(np.minimum), NUMBERS),
    "Max": (fold(np.maximum), NUMBERS),
    "Sum": (fold(np.add), FLOATS),
    "Mean": (lambda *x: sum(x) / len(x), FLOATS),
    "Equal": (np.equal, [*NUMBERS, bool]),
    "Less": (np.less, NUMBERS),
    "Greater": (np.greater, NUMBERS),
    "LessOrEqual": (np.less_equal, NUMBERS),
    "GreaterOrEqual": (np.greater_equal, NUMBERS),
    "And": (np.logical_and, [bool]),
    "Or": (np.logical_or, [bool]),
    "Xor": (np.logical_xor, [bool]),
    "BitwiseAnd": (np.bitwise_and, INTEGERS),
    "BitwiseOr": (np.bitwise_or, INTEGERS),
    "BitwiseXor": (np.bitwise_xor, INTEGERS),
}


def draw_operands(rng, types, special=True):
    shape = draw_shape(rng)
    return [draw_tensor(rng, dtype, broadcast_part(rng, shape), special) for dtype in types]


@pytest.mark.parametrize("name", COMBINATIONS)
def test_combination(name):
    function, types = COMBINATIONS[name]
    for rng in draws(name, 40):
        dtype = pick(rng, types)
        count = rng.integers(1, 5) if name in ("Min", "Max", "Sum", "Mean") else 2
        operands = draw_operands(rng, [dtype] * count, rng.random() < 0.6)
        if name in ("Div", "Mod") and dtype in INTEGERS:
            operands[1][operands[1] == 0] = 3
        want = np.asarray(function(*map(widened, operands)))
        check(name, operands, want if want.dtype == bool else want.astype(dtype))


def test_fmod_shift_prelu_and_where():
    for rng in draws("others", 40):
        a, b = draw_operands(rng, [pick(rng, NUMBERS)] * 2)
        b[b == 0] = 2
        check("Mod", [a, b], np.fmod(widened(a), widened(b)).astype(a.dtype), fmod=1)
        a = np.broadcast_arrays(a, b)[0].copy()
        check("PRelu", [a, b], np.where(a < 0, widened(a) * widened(b), a).astype(a.dtype))
        a, b = draw_operands(rng, [pick(rng, UNSIGNED)] * 2)
        b %= 70
        check("BitShift", [a, b], a << b, direction="LEFT")
        check("BitShift", [a, b], a >> b, direction="RIGHT")
        operands = draw_operands(rng, [bool] + [pick(rng, [*NUMBERS, bool])] * 2)
        check("Where", operands, np.where(*operands))


def test_power():
    for rng in draws("Pow", 80):
        a, b = draw_operands(rng, [pick(rng, FLOATS), pick(rng, NUMBERS)], special=False)
        if rng.random() < 0.5:
            a = draw_tensor(rng, a.dtype, a.shape, special=True)
            b = np.float32(pick(rng, [2, 3, 0.5, -0.5, -1, 1, 0, 1.5]))
        # Flat copies, since NumPy takes a scalar exponent of 0.5 for a square root.
        pair = np.broadcast_arrays(a, b)
        want = np.power(*(x.astype(np.float64).ravel() for x in pair)).reshape(pair[0].shape)
        check("Pow", [a, b], want.astype(a.dtype))
    for exponent in (np.int64(39), np.float32(39)):
        check("Pow", [np.int64(3), exponent], np.int64(3**39))
    check("Pow", [np.int32([1, -1, -1, 2]), np.int32([-5, -3, -2, -1])], np.int32([1, -1, 1, 0]))


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("name", ["Div", "Mod"])
def test_integer_division_by_zero_is_an_error(name, dtype):
    divisor = np.ones(50000, dtype)
    divisor[-1] = 0
    with pytest.raises(Exception, match=f"division by zero.*{name}"):
        evaluate(name, dtype(7), divisor)


@pytest.mark.parametrize("dtype", SIGNED)
def test_lowest_integer_over_minus_one_wraps(dtype):
    lowest = dtype(np.iinfo(dtype).min)
    check("Div", [lowest, dtype(-1)], lowest)
    check("Mod", [lowest, dtype(-1)], dtype(0))


def test_broadcasting_of_opset_6():
    a, b = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 9, np.float32([1, 10, 100])
    check("Sub", [a, b], a - b[:, None], 6, broadcast=1, axis=1)
    check("Less", [a, a[:, :, 1]], a < a[:, :, 1:2], 6, broadcast=1, axis=0)
    check("PRelu", [a, b], np.where(a < 0, a * b[:, None], a), 6)
    with pytest.raises(Exception, match="cannot start at axis 3"):
        evaluate("Add", a, b, opset=6, broadcast=1, axis=3)


erf = np.vectorize(math.erf, "d")


def softplus(x):
    return np.logaddexp(0, x)


FUNCTIONS = [
    ("Neg", np.negative, FLOATS + SIGNED, {}),
    ("Abs", np.abs, NUMBERS, {}),
    ("Sign", np.sign, NUMBERS, {}),
    ("Relu", lambda x: np.maximum(x, 0), FLOATS + SIGNED, {}),
    ("Not", np.logical_not, [bool], {}),
    ("BitwiseNot", np.invert, INTEGERS, {}),
    ("IsNaN", np.isnan, FLOATS, {}),
    ("IsInf", np.isinf, FLOATS, {}),
    ("IsInf", np.isposinf, FLOATS, {"detect_negative": 0}),
    (
        "Shrink",
        lambda x: np.where(x < -2.5, x + 2, np.where(x > 2.5, x - 2, 0)),
        NUMBERS,
        {"lambd": 2.5, "bias": 2.0},
    ),
    *(
        (name, getattr(np, name.lower()), FLOATS, {})
        for name in [
            "Floor",
            "Ceil",
            "Round",
            "Reciprocal",
            "Sqrt",
            "Exp",
            "Log",
            "Sin",
            "Cos",
            "Tan",
            "Sinh",
            "Cosh",
            "Tanh",
        ]
    ),
    *(
        (f"A{name}", getattr(np, f"arc{name}"), FLOATS, {})
        for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
    ),
    ("Erf", erf, FLOATS, {}),
    ("Softplus", softplus, FLOATS, {}),
    ("Softsign", lambda x: x / (1 + abs(x)), FLOATS, {}),
    ("Mish", lambda x: x * np.tanh(softplus(x)), FLOATS, {}),
    ("Sigmoid", lambda x: 1 / (1 + np.exp(-x)), FLOATS, {}),
    ("Swish", lambda x: x / (1 + np.exp(-x / 2)), FLOATS, {"alpha": 0.5}),
    ("LeakyRelu", lambda x: np.where(x < 0, x * 1.5, x), FLOATS, {"alpha": 1.5}),
    ("HardSigmoid", lambda x: np.clip(x / 4 + 0.75, 0, 1), FLOATS, {"alpha": 0.25, "beta": 0.75}),
    ("HardSwish", lambda x: x * np.clip(x / 6 + 0.5, 0, 1), FLOATS, {}),
    ("Elu", lambda x: np.where(x < 0, 2 * np.expm1(x), x), FLOATS, {"alpha": 2.0}),
    (
        "Selu",
        lambda x: 3 * np.where(x < 0, 2 * np.expm1(x), x),
        FLOATS,
        {"alpha": 2.0, "gamma": 3.0},
    ),
    ("Celu", lambda x: np.where(x < 0, 2 * np.expm1(x / 2), x), FLOATS, {"alpha": 2.0}),
    ("Celu", lambda x: np.where(x < 0, -2 * np.expm1(x / -2), x), FLOATS, {"alpha": -2.0}),
    ("ThresholdedRelu", lambda x: np.where(x > 0.5, x, 0), FLOATS, {"alpha": 0.5}),
]


@pytest.mark.parametrize(
    ("name", "function", "types", "attributes"), FUNCTIONS, ids=[f[0] for f in FUNCTIONS]
)
def test_function(name, function, types, attributes):
    for rng in draws(name, 10):
        x = draw_tensor(rng, pick(rng, types), draw_shape(rng), special=True)
        want = np.asarray(function(widened(x)))
        check(name, [x], want if want.dtype == bool else want.astype(x.dtype), **attributes)


def test_the_gelus():
    for rng in draws("Gelu", 8):
        x = draw_tensor(rng, pick(rng, FLOATS), draw_shape(rng, 1))
        bias = draw_tensor(rng, x.dtype, x.shape[-1:])
        for operands in ([x], [x, bias]):
            u = sum(map(widened, operands))
            exact = (u * (1 + erf(u / math.sqrt(2))) / 2).astype(x.dtype)
            fast = (u * (1 + np.tanh(math.sqrt(2 / math.pi) * (u + 0.044715 * u**3))) / 2).astype(
                x.dtype
            )
            check("FastGelu", operands, fast, domain="com.microsoft")
            check("BiasGelu" if operands[1:] else "Gelu", operands, exact, domain="com.microsoft")
            if not operands[1:]:
                check("Gelu", operands, exact)
                check("Gelu", operands, fast, approximate="tanh")
                check(
                    "QuickGelu",
                    operands,
                    (u / (1 + np.exp(-2 * u))).astype(x.dtype),
                    domain="com.microsoft",
                    alpha=2.0,
                )


def test_clip():
    for rng in draws("Clip", 60):
        dtype = pick(rng, NUMBERS)
        x = want = draw_tensor(rng, dtype, draw_shape(rng), special=True)
        low, high = (
            draw_tensor(rng, dtype, [], True) if rng.random() < 0.7 else None for _ in "lh"
        )
        want = want if low is None else np.maximum(want, low)
        check("Clip", [x, low, high], want if high is None else np.minimum(want, high))


FLOAT8S = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
]
PACKED = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]
PACKED_FLOATS = [ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn, ml_dtypes.float4_e2m1fn]
NARROW_FLOATS = [*FLOAT8S, *PACKED_FLOATS, np.float16, ml_dtypes.bfloat16]


@pytest.mark.parametrize("dtype", NUMBERS)
def test_cast_to_bool_sees_every_bit(dtype):
    """Each bit alone makes a number true, but for the sign of a zero."""
    size = np.dtype(dtype).itemsize
    x = np.array([0, *(1 << bit for bit in range(8 * size))] * 9, f"u{size}").view(dtype)
    check("Cast", [x], x != 0, to=onnx_type(bool))


def test_cast_between_all_types():
    rng = np.random.default_rng(0)
    types = [*NUMBERS[1:], bool, *FLOAT8S, *PACKED_FLOATS, *PACKED]
    for source in types:
        x = np.float32(rng.integers(0, 14, 2051) / 2).astype(source)
        for target in types:
            exact = x.astype(np.float64)
            want = exact.astype(np.int64) if target in INTEGERS + PACKED else exact
            check("Cast", [x], want.astype(target), slack=0, to=onnx_type(target))


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_cast_rounds_once_and_to_even(dtype):
    bits = ml_dtypes.finfo(dtype).bits
    codes = np.arange(2**bits, dtype=np.uint16 if bits == 16 else np.uint8).view(dtype)
    check("Cast", [codes], codes.astype(np.float64), slack=0, to=onnx_type(np.float64))
    values = np.unique(codes.astype(np.float64)[np.isfinite(codes.astype(np.float64))])
    ties = (values[1:] + values[:-1]) / 2
    for x, want in (
        (ties, ties.astype(np.float32)),
        (np.nextafter(ties, np.inf), values[1:]),
        (np.nextafter(ties, -np.inf), values[:-1]),
    ):
        check("Cast", [x], want.astype(dtype), slack=0, to=onnx_type(dtype))


def test_cast_keeps_64_bit_integers_exact():
    tie = 2**60 + 2**52
    check(
        "Cast",
        [np.int64([tie, tie + 1])],
        np.float64([2**60, 2**60 + 2**53]).astype(ml_dtypes.bfloat16),
        slack=0,
        to=onnx_type(ml_dtypes.bfloat16),
    )
    check(
        "Cast",
        [np.uint64([2**64 - 1, 2**63 + 1])],
        np.int64([-1, 1 - 2**63]),
        to=onnx_type(np.int64),
    )
    check(
        "Cast", [np.float32([1.5 * 2**63, 3.9])], np.uint64([3 * 2**62, 3]), to=onnx_type(np.uint64)
    )
    for dtype in (np.int32, np.int64):
        want = dtype([0, np.iinfo(dtype).max, np.iinfo(dtype).min])
        check("Cast", [np.float32([np.nan, np.inf, -1e30])], want, to=onnx_type(dtype))


def test_cast_through_strings():
    for rng in draws("strings", 30):
        x = draw_tensor(rng, pick(rng, NUMBERS), [40], special=True)
        text = evaluate("Cast", x, to=onnx_type(object))
        assert_same(evaluate("Cast", text, to=onnx_type(x.dtype)), x, 0, 0)
    assert evaluate("Cast", np.float32([0.1, 100, -np.inf]), to=onnx_type(object)).tolist() == [
        "0.1",
        "100",
        "-INF",
    ]
    check(
        "Cast",
        [np.array(["100.5", "1e3", "-7"], object)],
        np.int32([100, 1000, -7]),
        to=onnx_type(np.int32),
    )
    with pytest.raises(Exception, match='"12 apples", which is not a number'):
        evaluate("Cast", np.array(["12 apples"], object), to=onnx_type(np.float32))
