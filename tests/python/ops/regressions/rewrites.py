"""Rewrites that must not change the result."""

from __future__ import annotations

import numpy as np

from onnx import TensorProto

from .case import (
    EXACT,
    NEAR_ZERO,
    NORMALIZED,
    Case,
    case,
    f32,
    i64,
    op,
    quarters,
)
from .definitions import (
    conv2d,
    mean,
    pool2d,
    standardize,
)


@case
def fusion_zero_pad_then_maxpool() -> Case:
    """Explicit zeros take part in a maximum; a pool's own padding does not."""
    x = -np.abs(quarters(1, 1, 2, 4, 5)) - 1
    y = pool2d(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), max, [3, 3], [2, 2])
    nodes = [op("Pad", "x pads", "p"), op("MaxPool", "p", "y", kernel_shape=[3, 3], strides=[2, 2])]
    return Case(nodes, {"x": x}, {"y": y}, {"pads": i64([0, 0, 1, 1, 0, 0, 1, 1])})


@case
def fusion_zero_pad_then_avgpool() -> Case:
    """Explicit zeros count in an average even when the pool leaves out its own padding."""
    x = quarters(2, 1, 2, 4, 4)
    y = pool2d(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), mean, [3, 3], [1, 1], [1, 1, 1, 1])
    nodes = [
        op("Pad", "x pads", "p"),
        op("AveragePool", "p", "y", kernel_shape=[3, 3], pads=[1] * 4),
    ]
    return Case(nodes, {"x": x}, {"y": y}, {"pads": i64([0, 0, 1, 1, 0, 0, 1, 1])}, opset=19)


@case
def fusion_cast_through_int() -> Case:
    """A round trip through an integer type drops the fraction."""
    nodes = [op("Cast", "x", "i", to=TensorProto.INT32), op("Cast", "i", "y", to=TensorProto.FLOAT)]
    return Case(nodes, {"x": f32([0.25, 3.375, -6.125, 41])}, {"y": f32([0, 3, -6, 41])})


@case
def fusion_cast_through_bool() -> Case:
    """A round trip through bool leaves only zeros and ones."""
    nodes = [op("Cast", "x", "b", to=TensorProto.BOOL), op("Cast", "b", "y", to=TensorProto.FLOAT)]
    return Case(nodes, {"x": f32([0, 0.5, -7, 256, -0.0])}, {"y": f32([0, 1, 1, 1, 0])})


@case
def fusion_cast_through_float16() -> Case:
    """A requested round trip through float16 rounds, overflows and underflows."""
    nodes = [
        op("Cast", "x", "h", to=TensorProto.FLOAT16),
        op("Cast", "h", "y", to=TensorProto.FLOAT),
    ]
    x, y = f32([2049, 2051, 7e4, -7e4, 1e-9]), f32([2048, 2052, np.inf, -np.inf, 0])
    return Case(nodes, {"x": x}, {"y": y}, tolerance=EXACT)


@case
def fusion_intermediate_is_output() -> Case:
    """The convolution result is an output too, so later nodes cannot be folded over it."""
    x, w, shift = quarters(3, 1, 2, 4, 4), quarters(4, 3, 2, 3, 3), quarters(5, 3, 1, 1)
    c = f32(conv2d(x, w))
    nodes = [op("Conv", "x w", "c"), op("Add", "c shift", "s"), op("Relu", "s", "y")]
    return Case(nodes, {"x": x}, {"y": np.maximum(c + shift, 0), "c": c}, {"w": w, "shift": shift})


@case
def fusion_matmul_add_bias_raises_rank() -> Case:
    """The addend broadcasts the product to a higher rank, which one Gemm cannot do."""
    x, w, b = quarters(6, 3, 4), quarters(7, 4, 5), quarters(8, 2, 1, 1, 5)
    nodes = [op("MatMul", "x w", "m"), op("Add", "m b", "y")]
    return Case(nodes, {"x": x}, {"y": x @ w + b}, {"w": w, "b": b})


@case
def fusion_matmul_batchnorm_rank3() -> Case:
    """Batch normalization acts on axis 1, which here is not the weight's column axis."""
    x, w = quarters(9, 2, 3, 4), quarters(10, 4, 3)
    gain, bias, centre, var = f32([2, -1, 0.5]), f32([1, 0, -3]), f32([0.5, 1, -2]), f32([1, 4, 9])
    scaled = (x @ w - centre[:, None]) / np.sqrt(var[:, None].astype(np.float64) + 1e-5)
    nodes = [op("MatMul", "x w", "m"), op("BatchNormalization", "m gain bias centre var", "y")]
    constants = {"w": w, "gain": gain, "bias": bias, "centre": centre, "var": var}
    y = f32(scaled * gain[:, None] + bias[:, None])
    return Case(nodes, {"x": x}, {"y": y}, constants, tolerance=NEAR_ZERO)


@case
def layernorm_large_mean() -> Case:
    """The variance is the mean square of the centred values, so an offset must cancel."""
    x = quarters(11, 3, 16) + f32([[0], [1500], [3000]])
    node = op("LayerNormalization", "x gain", "y")
    gain = np.ones(16, np.float32)
    return Case([node], {"x": x}, {"y": f32(standardize(x))}, {"gain": gain}, tolerance=NORMALIZED)


@case
def fusion_layernorm_steps_large_mean() -> Case:
    """Layer normalization spelled out step by step keeps its accuracy when fused."""
    x, gain, bias = quarters(12, 1, 2, 16) + 2500, f32(np.ones(16)), quarters(13, 16)
    nodes = [
        op("ReduceMean", "x", "m", axes=[-1]),
        op("Sub", "x m", "d"),
        op("Pow", "d two", "squares"),
        op("ReduceMean", "squares", "var", axes=[-1]),
        op("Add", "var epsilon", "safe"),
        op("Sqrt", "safe", "deviation"),
        op("Div", "d deviation", "unit"),
        op("Mul", "unit gain", "scaled"),
        op("Add", "scaled bias", "y"),
    ]
    constants = {"two": f32(2), "epsilon": f32(1e-5), "gain": gain, "bias": bias}
    y = f32(standardize(x) + bias)
    return Case(nodes, {"x": x}, {"y": y}, constants, opset=14, tolerance=NORMALIZED)
