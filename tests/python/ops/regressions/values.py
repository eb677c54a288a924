"""Empty tensors, slices, integers, NaN, masks, quantization and rarer types."""

from __future__ import annotations

import math

import numpy as np

from .case import (
    DOUBLE,
    EXACT,
    INT64_MAX,
    INT64_MIN,
    NEAR_ZERO,
    NORMALIZED,
    Array,
    Case,
    Ints,
    Tensors,
    case,
    f32,
    i64,
    integers,
    op,
    quarters,
)
from .definitions import (
    conv2d,
    dequantize,
    quantize,
    softmax,
    standardize,
)


@case
def empty_detections_between_full_ones() -> Case:
    """A filter keeps two boxes, then none, then all."""
    boxes = quarters(26, 3, 4)

    def run(scores: list[float]) -> tuple[Tensors, Tensors]:
        kept = boxes[f32(scores) > 0.5]
        return {"boxes": boxes, "scores": f32(scores)}, {"kept": kept, "y": kept.max(1)}

    nodes = [
        op("Greater", "scores threshold", "mask"),
        op("NonZero", "mask", "found"),
        op("Squeeze", "found first", "rows"),
        op("Gather", "boxes rows", "kept"),
        op("ReduceMax", "kept second", "y", keepdims=0),
    ]
    constants = {"threshold": f32(0.5), "first": i64([0]), "second": i64([1])}
    return Case(nodes, *run([1, 0, 1]), constants, later_runs=[run([0, 0, 0]), run([1, 1, 1])])


@case
def empty_sum_over_negative_axis() -> Case:
    """The sum of nothing is zero, and the reduced axis goes away."""
    node = op("ReduceSum", "x axes", "y", keepdims=0)
    return Case([node], {"x": f32(np.zeros((3, 0)))}, {"y": f32([0, 0, 0])}, {"axes": i64([-1])})


@case
def empty_matrix_times_vector() -> Case:
    """A matrix without rows times a vector is a vector without elements."""
    inputs = {"a": f32(np.zeros((0, 5))), "b": quarters(27, 5)}
    return Case([op("MatMul", "a b", "y")], inputs, {"y": f32([])})


@case
def empty_inner_dimension() -> Case:
    """A product over no terms is zero, even after a run that filled the buffers."""

    def run(inner: int) -> tuple[Tensors, Tensors]:
        a, b = quarters(28, 3, inner), quarters(29, inner, 4)
        return {"a": a, "b": b}, {"y": a @ b}

    return Case([op("MatMul", "a b", "y")], *run(2), later_runs=[run(0)])


# Slices and integers.


def slice_case(x: Array, y: Array, starts: Ints, ends: Ints, axes: Ints, steps: Ints) -> Case:
    bounds = {"starts": i64(starts), "ends": i64(ends), "axes": i64(axes), "steps": i64(steps)}
    return Case([op("Slice", "x starts ends axes steps", "y")], {"x": x}, {"y": y}, bounds)


@case
def slice_backward_to_int64_min() -> Case:
    """The lowest int64 as an end means through the first element, on two axes at once."""
    x = quarters(30, 4, 7)
    y = x[np.ix_([3, 2, 1, 0], [6, 3, 0])]
    return slice_case(x, y, [-1, INT64_MAX], [INT64_MIN, INT64_MIN], [0, -1], [-1, -3])


@case
def slice_backward_to_int64_max() -> Case:
    """Going backward, a huge end clamps to the last index and the slice is empty."""
    x = quarters(31, 2, 5)
    return slice_case(x, x[:, :0], [3], [INT64_MAX], [1], [-1])


@case
def int64_ordering_beyond_32_bits() -> Case:
    """Comparisons use all 64 bits, also when bit 31 differs and the upper halves agree."""
    a = [3_000_000_000, 7, 2**32 + 2**31, -3_000_000_000, 2**31, 2**40, 12, 4_000_000_000]
    b = [5, 2_500_000_000, 2**32 + 1, -(2**32) + 9, 0, 2**40 + 2**31, -12, 1]
    nodes = [op("Max", "a b", "high"), op("Min", "a b", "low"), op("Sign", "a", "sign")]
    outputs = {
        "high": i64([max(pair) for pair in zip(a, b, strict=True)]),
        "low": i64([min(pair) for pair in zip(a, b, strict=True)]),
        "sign": i64([1, 1, 1, -1, 1, 1, 1, 1]),
    }
    return Case(nodes, {"a": i64(a), "b": i64(b)}, outputs, tolerance=EXACT)


@case
def int64_arithmetic_beyond_53_bits() -> Case:
    """Sums and positions stay exact where a double would round."""
    big = 2**58
    nodes = [
        op("ReduceSum", "x", "total", keepdims=0),
        op("Sub", "total offset", "rest"),
        op("ArgMax", "x", "position", keepdims=0),
    ]
    inputs, outputs = {"x": i64([big + 1, big + 4, big + 2])}, {"rest": i64(7), "position": i64(1)}
    return Case(nodes, inputs, outputs, {"offset": i64(3 * big)}, tolerance=EXACT)


@case
def int_div_and_mod_signs() -> Case:
    """Div rounds toward zero, while Mod takes the sign of the divisor."""
    inputs = {"a": i64([17, -17, 17, -17, -15, -2]), "b": i64([5, 5, -5, -5, 5, 9])}
    outputs = {"q": i64([3, -3, -3, 3, -3, 0]), "r": i64([2, 3, -3, -2, 0, 7])}
    return Case([op("Div", "a b", "q"), op("Mod", "a b", "r")], inputs, outputs, tolerance=EXACT)


# NaN and masks.


@case
def nan_survives_algebraic_shortcuts() -> Case:
    """With NaN about, x * 0 is not 0, x == x is not true and not (x < 0) is not x >= 0."""
    nodes = [
        op("Mul", "x zero", "product"),
        op("Equal", "x x", "same"),
        op("Less", "x zero", "negative"),
        op("Not", "negative", "not_negative"),
    ]
    outputs = {
        "product": f32([np.nan, np.nan, 0, 0]),
        "same": np.array([False, True, True, True]),
        "not_negative": np.array([True, True, False, True]),
    }
    return Case(nodes, {"x": f32([np.nan, np.inf, -2, 3])}, outputs, {"zero": f32(0)})


@case
def attention_masked_row_is_guarded() -> Case:
    """Softmax of a row of -inf is NaN, which the graph itself then replaces with zero."""
    scores, v = quarters(32, 3, 4), quarters(33, 4, 2)
    keep = np.array([[1, 1, 0, 0], [0, 0, 0, 0], [1, 0, 1, 1]], bool)
    weights = np.zeros((3, 4))
    for row in (0, 2):
        weights[row, keep[row]] = softmax(scores[row, keep[row]])
    nodes = [
        op("Where", "keep scores floor", "masked"),
        op("Softmax", "masked", "raw"),
        op("IsNaN", "raw", "undefined"),
        op("Where", "undefined zero raw", "weights"),
        op("MatMul", "weights v", "y"),
    ]
    inputs, constants = (
        {"scores": scores, "keep": keep, "v": v},
        {"floor": f32(-np.inf), "zero": f32(0)},
    )
    return Case(nodes, inputs, {"y": f32(weights @ v)}, constants, tolerance=NEAR_ZERO)


@case
def attention_masked_row_is_uniform() -> Case:
    """A row filled with the lowest finite float has equal weights, not NaN."""
    lowest = float(np.finfo(np.float32).min)
    x = f32([[lowest] * 4, [2, lowest, 2, lowest]])
    return Case([op("Softmax", "x", "y")], {"x": x}, {"y": f32([[0.25] * 4, [0.5, 0, 0.5, 0]])})


# Quantization.


@case
def quant_matmul_full_range() -> Case:
    """Pairs of uint8 by int8 products exceed 16 bits and must not saturate."""
    a = integers(34, 200, 255, 3, 16).astype(np.uint8)
    b = (integers(35, 100, 127, 16, 4) * [1, -1, 1, -1]).astype(np.int8)
    y = (i64(a) @ i64(b)).astype(np.int32)
    return Case([op("MatMulInteger", "a b", "y")], {"a": a}, {"y": y}, {"b": b}, tolerance=EXACT)


@case
def quant_qdq_matmul_full_range() -> Case:
    """A float product of dequantized values keeps its value when run on integers."""
    a = integers(36, 200, 255, 2, 8).astype(np.uint8)
    b = (integers(37, 100, 127, 8, 4) * [1, -1, 1, -1]).astype(np.int8)
    zero_a, zero_b = np.array(0, np.uint8), np.array(0, np.int8)
    nodes = [
        op("DequantizeLinear", "a scale zero_a", "real_a"),
        op("DequantizeLinear", "b scale zero_b", "real_b"),
        op("MatMul", "real_a real_b", "y"),
    ]
    y = dequantize(a, 1 / 64, zero_a) @ dequantize(b, 1 / 64, zero_b)
    constants = {"b": b, "scale": f32(1 / 64), "zero_a": zero_a, "zero_b": zero_b}
    return Case(nodes, {"a": a}, {"y": y}, constants, opset=19)


@case
def quant_ties_and_saturation() -> Case:
    """Ties round to even before the odd zero point is added; the ends saturate."""
    x = f32([0.25, 0.75, 1.25, -0.25, -0.75, 62.25, 500, -500])
    y = np.array([3, 5, 5, 3, 1, 127, 127, -128], np.int8)
    constants = {"scale": f32(0.5), "zero": np.array(3, np.int8)}
    node = op("QuantizeLinear", "x scale zero", "y")
    return Case([node], {"x": x}, {"y": y}, constants, tolerance=EXACT)


@case
def quant_relu_before_symmetric_range() -> Case:
    """Relu is not redundant when the quantized range includes negative values."""
    x, zero = quarters(38, 12), np.array(0, np.int8)
    nodes = [op("Relu", "x", "r"), op("QuantizeLinear", "r scale zero", "y")]
    y = quantize(np.maximum(x, 0), 0.125, zero)
    return Case(nodes, {"x": x}, {"y": y}, {"scale": f32(0.125), "zero": zero}, tolerance=EXACT)


@case
def quant_coarse_then_fine() -> Case:
    """A finer second quantization does not undo the rounding of the first."""
    x, zero = quarters(39, 12), np.array(128, np.uint8)
    nodes = [
        op("QuantizeLinear", "x coarse zero", "q1"),
        op("DequantizeLinear", "q1 coarse zero", "d1"),
        op("QuantizeLinear", "d1 fine zero", "q2"),
        op("DequantizeLinear", "q2 fine zero", "y"),
    ]
    y = dequantize(quantize(dequantize(quantize(x, 1, zero), 1, zero), 0.125, zero), 0.125, zero)
    constants = {"coarse": f32(1), "fine": f32(0.125), "zero": zero}
    return Case(nodes, {"x": x}, {"y": y}, constants, opset=19)


# Types and attributes that the standard allows.


@case
def float16_conv_relu() -> Case:
    """A float16 model runs on a CPU; small integers keep every partial sum exact."""
    x, w = integers(40, -4, 4, 1, 2, 5, 5), integers(41, -3, 3, 3, 2, 3, 3)
    y = np.maximum(conv2d(x, w, [1, 1, 1, 1]), 0).astype(np.float16)
    nodes = [op("Conv", "x w", "c", pads=[1, 1, 1, 1]), op("Relu", "c", "y")]
    return Case(nodes, {"x": x.astype(np.float16)}, {"y": y}, {"w": w.astype(np.float16)})


@case
def float16_layernorm_squares_overflow() -> Case:
    """The statistics are taken in float32, where these squares still fit."""
    x, gain = (quarters(42, 2, 8) * 400).astype(np.float16), np.ones(8, np.float16)
    node, y = op("LayerNormalization", "x gain", "y"), standardize(x).astype(np.float16)
    return Case([node], {"x": x}, {"y": y}, {"gain": gain}, tolerance=NORMALIZED)


@case
def double_conv() -> Case:
    """Convolution in float64, to float64 accuracy."""
    x, w = integers(43, 1, 50, 1, 2, 4, 4) / 7, integers(44, 1, 50, 2, 2, 3, 3) / 11
    return Case([op("Conv", "x w", "y")], {"x": x}, {"y": conv2d(x, w)}, {"w": w}, tolerance=DOUBLE)


@case
def double_cos() -> Case:
    """Cosine in float64, to float64 accuracy."""
    x = [0.1, -2.7, 30.3, 1000.7]
    y = np.array([math.cos(value) for value in x])
    return Case([op("Cos", "x", "y")], {"x": np.array(x)}, {"y": y}, tolerance=DOUBLE)


@case
def where_on_bool_values() -> Case:
    """Where selects between boolean tensors."""
    c, a, b, y = np.array([[1, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 1], [1, 0, 0, 1]], bool)
    return Case([op("Where", "c a b", "y")], {"c": c, "a": a, "b": b}, {"y": y})


@case
def lstm_batch_first() -> Case:
    """With layout 1 the batch axis comes before the time axis."""
    x, w, r = quarters(45, 2, 4, 5) / 4, quarters(46, 1, 12, 5) / 4, quarters(47, 1, 12, 3) / 4
    hidden, cell, steps = np.zeros((2, 3)), np.zeros((2, 3)), []
    for time in range(4):
        gates = x[:, time] @ w[0].T + hidden @ r[0].T
        enter, leave, keep = np.split(1 / (1 + np.exp(-gates[:, :9])), 3, axis=1)
        cell = keep * cell + enter * np.tanh(gates[:, 9:])
        hidden = leave * np.tanh(cell)
        steps.append(hidden)
    node, y = op("LSTM", "x w r", "y", hidden_size=3, layout=1), f32(np.stack(steps, 1)[:, :, None])
    return Case([node], {"x": x}, {"y": y}, {"w": w, "r": r}, tolerance=NEAR_ZERO)


@case
def dft_length_400() -> Case:
    """A transform whose length is not a power of two keeps float32 accuracy."""
    x, index = quarters(59, 1, 400, 1), np.arange(400)
    spectrum = np.exp(-2j * np.pi * (np.outer(index, index) % 400) / 400) @ x[0, :, 0]
    y = f32([np.stack([spectrum.real, spectrum.imag], -1)])
    return Case(
        [op("DFT", "x", "y", axis=1)], {"x": x}, {"y": y}, tolerance={"rtol": 0, "atol": 1e-3}
    )
