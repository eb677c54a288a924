"""Linear quantization and the integer products, against NumPy in 64 bits."""

import ml_dtypes
import numpy as np
import pytest
from drawing import check, draw_shape, draw_tensor, draws, evaluate, pick
from support import assert_agrees, make_model, node, run_ort, run_reference

BYTES = [np.uint8, np.int8]
LEVELS = [
    *BYTES,
    *BYTES,
    np.uint16,
    np.int16,
    ml_dtypes.int4,
    ml_dtypes.uint4,
    ml_dtypes.int2,
    ml_dtypes.uint2,
]


def draw_levels(rng, dtype, shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, limits.max, shape, endpoint=True)).astype(dtype)


def saturate(steps, zero):
    limits = ml_dtypes.iinfo(zero.dtype)
    return np.clip(np.rint(steps) + zero.astype(np.float64), limits.min, limits.max).astype(
        zero.dtype
    )


def test_quantize_and_dequantize():
    for rng in draws("QuantizeLinear", 150):
        x = np.round(draw_tensor(rng, np.float32, draw_shape(rng, 1)) * 16) / 4
        axis, block = int(rng.integers(x.ndim)), pick(rng, [None, 0, 0, 1, 3, 16])
        shape = [] if block is None else [x.shape[axis]]
        if block:
            shape = [-(-size // block) if i == axis else size for i, size in enumerate(x.shape)]
        scale = np.asarray(rng.choice(np.float32([0.5, 0.1, 0.03, 7]), shape))
        zero = draw_levels(rng, pick(rng, LEVELS), shape)
        if block:
            scales, zeros = (p.take(np.arange(x.shape[axis]) // block, axis) for p in (scale, zero))
        else:
            scales, zeros = (p.reshape(p.size, *[1] * (x.ndim - 1 - axis)) for p in (scale, zero))
        attributes = {"axis": axis - x.ndim * int(rng.integers(2)), "block_size": block or 0}
        levels = saturate(x / scales, zeros)
        check("QuantizeLinear", [x, scale, zero], levels, slack=0, **attributes)
        want = (levels.astype(np.float32) - zeros.astype(np.float32)) * scales
        check("DequantizeLinear", [levels, scale, zero], want, slack=0, **attributes)


def test_huge_values_saturate():
    x = np.float32([np.inf, -np.inf, 3e9, -3e9])
    for dtype in (*BYTES, np.int16):
        check("QuantizeLinear", [x, np.float32(0.5), dtype(3)], saturate(x, np.array(3, dtype)))


def test_scales_of_the_wrong_shape_are_refused():
    x = np.ones((2, 6), np.float32)
    for scale, block in ((x[0, :5], 0), (x, 0), (x[:, :2], 2)):
        with pytest.raises(Exception, match="input 1"):
            evaluate("QuantizeLinear", x, scale, block_size=block)


def test_dynamic_quantization():
    for rng in draws("Dynamic", 20):
        x = draw_tensor(rng, np.float32, draw_shape(rng, 1, empty=False))
        feeds = {"x": pick(rng, [x, x, abs(x), -abs(x), x * 0])}
        assert_agrees(
            make_model([node("DynamicQuantizeLinear", "x", "y s z")], feeds, "y s z"),
            feeds,
            run_reference if feeds["x"].any() else run_ort,  # Zeros have a scale of 1
        )


def draw_scale(rng, shape):
    return np.asarray(rng.choice(np.float32([0.5, 0.25, 0.375]), shape))


def test_matrix_products():
    for rng in draws("MatMulInteger", 60):
        rows, depth, columns = (
            pick(rng, [0, 1, 3, 20]),
            pick(rng, [0, 1, 9, 256, 700]),
            pick(rng, [1, 4, 33]),
        )
        a = draw_levels(
            rng, pick(rng, BYTES), pick(rng, [[depth], [rows, depth], [2, 3, rows, depth]])
        )
        b = draw_levels(
            rng, pick(rng, BYTES), pick(rng, [[depth], [depth, columns], [3, depth, columns]])
        )
        by_row = pick(rng, [(), (*a.shape[:-1], 1)]) if a.ndim > 1 else ()
        by_column = pick(rng, [(), (columns,), (*b.shape[:-2], 1, columns)]) if b.ndim > 1 else ()
        a_zero, b_zero = draw_levels(rng, a.dtype, by_row), draw_levels(rng, b.dtype, by_column)
        a_scale, b_scale = draw_scale(rng, by_row), draw_scale(rng, by_column)
        left, right = np.int64(a) - a_zero, np.int64(b) - b_zero
        if a.ndim == 2 and by_row:
            a_zero = a_zero[:, 0]
        check("MatMulInteger", [a, b, a_zero, b_zero], np.int32(left @ right))
        zero = draw_levels(rng, pick(rng, BYTES), [])
        want = saturate((left * np.float64(a_scale)) @ (right * np.float64(b_scale)) / 256, zero)
        check(
            "QLinearMatMul", [a, a_scale, a_zero, b, b_scale, b_zero, np.float32(256), zero], want
        )


def test_sums_past_24_bits_are_exact():
    a, b = np.full((1, 30001), 255, np.uint8), np.full((30001, 1), 255, np.uint8)
    check("MatMulInteger", [a, b], np.int32([[30001 * 255 * 255]]))


def test_convolutions():
    for rng in draws("ConvInteger", 25):
        rank, groups = int(rng.integers(1, 3)), pick(rng, [1, 1, 3])
        channels, filters = pick(rng, [1, 2, 35]), groups * pick(rng, [1, 4])
        x = draw_levels(
            rng,
            pick(rng, BYTES),
            [2, groups * channels, *rng.integers(5, 9 if channels > 2 else 30, rank)],
        )
        w = draw_levels(rng, pick(rng, BYTES), [filters, channels, *rng.integers(1, 4, rank)])
        attributes = {name: rng.integers(1, 3, rank).tolist() for name in ("strides", "dilations")}
        attributes |= {"group": groups, "pads": rng.integers(0, 3, 2 * rank).tolist()}
        by_filter = pick(rng, [[], [filters]])
        x_zero, w_zero = draw_levels(rng, x.dtype, []), draw_levels(rng, w.dtype, by_filter)
        feeds = {
            "x": np.float64(x) - x_zero,
            "w": np.float64(w) - w_zero.reshape(-1, *[1] * (rank + 1)),
        }
        (sums,) = run_reference(make_model([node("Conv", "x w", **attributes)], feeds), feeds)
        check("ConvInteger", [x, w, x_zero, w_zero], np.int32(sums), **attributes)
        w_scale, bias, zero = (
            draw_scale(rng, by_filter),
            np.int32(rng.integers(-9999, 9999, filters)),
            draw_levels(rng, x.dtype, []),
        )
        want = saturate(
            (sums + bias.reshape(-1, *[1] * rank)) * w_scale.reshape(-1, *[1] * rank) / 512, zero
        )
        check(
            "QLinearConv",
            [x, np.float32(0.5), x_zero, w, w_scale, w_zero, np.float32(256), zero, bias],
            want,
            **attributes,
        )
