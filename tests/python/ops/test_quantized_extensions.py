"""ONNX Runtime's quantized operators, against NumPy or, where only it defines them, against it."""

import ml_dtypes
import numpy as np
import pytest
from drawing import broadcast_part, check, draw_shape, draws, pick
from support import assert_same, make_model, node, run, run_ort
from test_quantized_operators import BYTES, draw_levels, draw_scale, saturate

MICROSOFT = {"domain": "com.microsoft"}


def draw_format(rng, dtype):
    return [np.float32(pick(rng, [0.5, 0.25, 0.125])), draw_levels(rng, dtype, [])]


def real(levels, scale, zero):
    return (np.float64(levels) - zero) * scale


def check_against_ort(op_type, inputs, steps=0, **attributes):
    """All inputs but the first are constants. Levels may be off by `steps`."""
    names = ["_" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    constants = {name: x for name, x in zip(names, inputs, strict=True) if x is not None}
    feeds = {"x0": constants.pop("x0")}
    nodes = [node(op_type, " ".join(names), **MICROSOFT, **attributes)]
    model = make_model(nodes, feeds, constants=constants)
    (got,), (want,) = run(model, feeds, threads=2), run_ort(model, feeds)
    assert got.dtype == want.dtype
    assert_same(np.float32(got), np.float32(want), 1e-4, steps + 1e-4)


def test_products_that_give_floats():
    for rng in draws("MatMulIntegerToFloat", 30):
        depth, columns = pick(rng, [1, 30, 200]), pick(rng, [1, 7, 70])
        x = np.float32(rng.integers(-100, 156, [*pick(rng, [[5], [2, 9]]), depth]))
        x.flat[:2] = -100, 155  # So that the dynamic scale is 1
        b = draw_levels(rng, pick(rng, BYTES), [depth, columns])
        shape = pick(rng, [[], [columns]])
        scale, zero = draw_scale(rng, shape), draw_levels(rng, b.dtype, shape)
        bias = np.float32(rng.integers(-9, 9, columns))
        want = np.float32(x @ real(b, scale, zero) + bias)
        options = {"constant": pick(rng, [(), (1,)]), **MICROSOFT}
        check("DynamicQuantizeMatMul", [x, b, scale, zero, bias], want, **options)
        inputs = [np.uint8(x + 100), b, np.float32(1), scale, np.uint8(100), zero, bias]
        check("MatMulIntegerToFloat", inputs, want, **options)


def test_gemm():
    for rng in draws("QGemm", 40):
        rows, depth, columns = (pick(rng, [1, 6, 19]) for _ in range(3))
        flips = {"transA": int(rng.integers(2)), "transB": int(rng.integers(2))}
        a = draw_levels(rng, pick(rng, BYTES), [rows, depth])
        b = draw_levels(rng, pick(rng, BYTES), [depth, columns])
        shape = pick(rng, [[], [columns]])
        of_a, of_b = draw_format(rng, a.dtype), [draw_scale(rng, shape)]
        of_b.append(draw_levels(rng, b.dtype, shape))
        c = np.asarray(rng.integers(-999, 999, broadcast_part(rng, [rows, columns])), np.int32)
        want = 0.5 * (real(a, *of_a) @ real(b, *of_b) + c * np.float64(of_a[0]) * of_b[0])
        inputs = [a.T if flips["transA"] else a, *of_a, b.T if flips["transB"] else b, *of_b, c]
        options = {"alpha": 0.5, "constant": pick(rng, [(), (3,)]), **flips, **MICROSOFT}
        check("QGemm", inputs, np.float32(want), **options)
        zero = draw_levels(rng, a.dtype, [])
        check("QGemm", [*inputs, np.float32(32), zero], saturate(want / 32, zero), **options)


@pytest.mark.parametrize(("op_type", "function"), [("Add", np.add), ("Mul", np.multiply)])
def test_arithmetic(op_type, function):
    for rng in draws(op_type, 30):
        dtype, shape = pick(rng, BYTES), draw_shape(rng)
        a, b = (
            [draw_levels(rng, dtype, broadcast_part(rng, shape)), *draw_format(rng, dtype)]
            for _ in range(2)
        )
        scale, zero = np.float32(pick(rng, [0.5, 8])), draw_levels(rng, dtype, [])
        want = saturate(function(real(*a), real(*b)) / scale, zero)
        check(f"QLinear{op_type}", [*a, *b, scale, zero], want, **MICROSOFT)


def test_concat():
    for rng in draws("QLinearConcat", 10):
        dtype, axis = pick(rng, BYTES), int(rng.integers(-3, 3))
        scale, zero = draw_format(rng, dtype)
        pieces = []
        for size in (2, 0, 5):
            shape = [size if i == axis % 3 else 3 for i in range(3)]
            pieces.append([draw_levels(rng, dtype, shape), *draw_format(rng, dtype)])
        want = saturate(np.concatenate([real(*piece) for piece in pieces], axis) / scale, zero)
        inputs = [scale, zero, *(x for piece in pieces for x in piece)]
        check("QLinearConcat", inputs, want, axis=axis, **MICROSOFT)
        feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs)}
        model = make_model([node("QLinearConcat", " ".join(feeds), axis=axis, **MICROSOFT)], feeds)
        assert_same(run(model, feeds, "ORT_DISABLE_ALL"), [want])


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Sigmoid", {}),
        ("LeakyRelu", {"alpha": 0.2}),
        ("Softmax", {"opset": 13, "axis": 1}),
        ("Softmax", {"opset": 11, "axis": 2}),
        ("GlobalAveragePool", {}),
        ("GlobalAveragePool", {"channels_last": 1}),
        ("AveragePool", {"kernel_shape": [3, 2], "pads": [1, 1, 1, 0], "strides": [2, 1]}),
        ("AveragePool", {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
        ("AveragePool", {"kernel_shape": [2, 2], "channels_last": 1}),
    ],
)
def test_functions_of_one_tensor(op_type, attributes):
    for rng, dtype in zip(draws(op_type, 2), BYTES, strict=True):
        is_share = op_type in ("Sigmoid", "Softmax")
        result = [np.float32(1 / 256), dtype(np.iinfo(dtype).min)] if is_share else None
        inputs = [draw_levels(rng, dtype, [2, 9, 6, 7]), np.float32(0.04), dtype(100)]
        inputs += result or [np.float32(0.03), dtype(90)]
        check_against_ort(f"QLinear{op_type}", inputs, 1, **attributes)


def test_attention():
    for rng in draws("QAttention", 6):
        # Weights of seven bits, which the oracle sums without saturating.
        weights = np.int8(rng.integers(-64, 64, [24, 72]))
        shape = pick(rng, [[], [72]])
        inputs = [draw_levels(rng, np.uint8, [2, 5, 24]), weights, np.float32(rng.normal(size=72))]
        inputs += [np.float32(0.01), draw_scale(rng, shape) / np.float32(50), np.int32([5, 3])]
        inputs += [np.uint8(120), np.asarray(rng.integers(-3, 3, shape), np.int8)]
        inputs += pick(rng, [[], [np.float32(rng.normal(size=[2, 2, 3, 4, 8]))]])
        if len(inputs) == 8:
            check_against_ort("QAttention", inputs, num_heads=3)
            continue
        constants = {f"x{i}": x for i, x in enumerate(inputs) if i != 5}
        feeds = {"x0": constants.pop("x0")}
        attention = node("QAttention", "x0 x1 x2 x3 x4 _ x6 x7 x8", "y z", num_heads=3, **MICROSOFT)
        model = make_model([attention], feeds, "y z", constants)
        assert_same(run(model, feeds), run_ort(model, feeds), atol=1e-4)


def test_embedding():
    rng = np.random.default_rng(0)
    words, segments, mask = (np.int32(rng.integers(0, high, [2, 5])) for high in (9, 2, 1))
    tables = [draw_levels(rng, np.uint8, [*rows, 12]) for rows in ([9], [6], [2], [], [])]
    scales = list(np.float32(rng.random(5) / 50))
    zeros = list(draw_levels(rng, np.uint8, 5))
    inputs = [words, segments, *tables, mask + 1, *scales, *zeros]
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs)}
    embed = node("QEmbedLayerNormalization", " ".join(feeds), "y z", epsilon=1e-5, **MICROSOFT)
    model = make_model([embed], feeds, "y z")
    assert_same(run(model, feeds), run_ort(model, feeds), atol=1e-4)


def pack(levels, bits):
    """Along the last axis, which is padded to whole bytes."""
    count = 8 // bits
    levels = np.pad(levels, [(0, 0)] * (levels.ndim - 1) + [(0, -levels.shape[-1] % count)])
    return np.uint8(sum(levels[..., i::count] << (i * bits) for i in range(count)))


def test_int4_products():
    for rng in draws("MatMulNBits", 80):
        bits, block = pick(rng, [2, 4, 4, 8]), pick(rng, [16, 32, 128])
        depth, columns = pick(rng, [5, 32, 100, 600]), pick(rng, [1, 16, 37, 150])
        blocks, dtype = -(-depth // block), pick(rng, [np.float32, np.float32, np.float16])
        levels = rng.integers(0, 2**bits, [columns, blocks, block])
        scales = (rng.normal(size=[columns, blocks]) / 2**bits / depth**0.5).astype(dtype)
        zeros, given = rng.integers(0, 2**bits, [columns, blocks]), pick(rng, ["", "bits", "real"])
        zero_points = {"": None, "bits": pack(zeros, bits), "real": zeros.astype(dtype)}[given]
        weights = real(levels, scales[..., None], zeros[..., None] if given else 2 ** (bits - 1))
        a = rng.normal(size=[*pick(rng, [[], [1], [3], [2, 5], [200]]), depth]).astype(dtype)
        bias = rng.normal(size=columns).astype(dtype)
        want = np.float64(a) @ weights.reshape(columns, -1)[:, :depth].T + bias
        sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        inputs = [a, pack(levels, bits), scales, zero_points, None, bias]
        constant = pick(rng, [(), (1, 2, 3)])
        check("MatMulNBits", inputs, want.astype(dtype), constant=constant, **sizes, **MICROSOFT)


def int4_layer(rng, depth, columns, block):
    """The inputs of MatMulNBits after A, its attributes, and each weight without its scale."""
    blocks = -(-depth // block)
    levels = rng.integers(0, 16, [columns, blocks, block])
    scales = np.float32(rng.normal(size=[columns, blocks]))
    sizes = {"K": depth, "N": columns, "block_size": block, **MICROSOFT}
    return [pack(levels, 4), scales], sizes, levels.reshape(columns, -1)[:, :depth]


def test_group_indices_name_the_block_of_each_term():
    for rng in draws("g_idx", 30):
        depth, block = pick(rng, [16, 40, 200]), pick(rng, [16, 32])
        (b, scales), sizes, levels = int4_layer(rng, depth, 37, block)
        ordered, zeros = np.arange(depth) // block, rng.integers(0, 16, scales.shape)
        uneven = rng.integers(0, scales.shape[1], depth)
        groups = np.int32(pick(rng, [ordered, rng.permutation(ordered), uneven]))
        a = np.float32(rng.normal(size=[pick(rng, [1, 20]), depth]))
        want = np.float32(a @ ((levels - zeros[:, groups]) * np.float64(scales[:, groups])).T / 100)
        inputs = [a / 100, b, scales, pack(zeros, 4), groups]
        check("MatMulNBits", inputs, want, constant=pick(rng, [(), (1, 2, 3, 4)]), **sizes)


@pytest.mark.parametrize("constant", [(), (1, 2, 4)])
def test_a_group_index_past_the_blocks_is_refused(constant):
    weights, sizes, _ = int4_layer(np.random.default_rng(0), 32, 4, 16)
    inputs = [np.ones((1, 32), np.float32), *weights, None, np.full(32, 2, np.int32)]
    with pytest.raises(Exception, match="g_idx has 2, but the blocks are 0 to 1"):
        check("MatMulNBits", inputs, np.float32(0), constant=constant, **sizes)


@pytest.mark.parametrize("level", range(5))
@pytest.mark.parametrize("rows", [1, 4, 40])
def test_activations_are_rounded_only_where_accuracy_level_allows(level, rows):
    rng = np.random.default_rng(rows)
    (b, scales), sizes, levels = int4_layer(rng, 128, 40, 32)
    a = np.float32(rng.normal(size=[rows, 128]) / 100)
    seen = a.reshape(rows, 4, 32)
    if level == 4:
        step = abs(seen).max(2, keepdims=True) / 127
        seen = np.rint(seen / step) * step
    want = np.float32(seen.reshape(a.shape) @ ((levels - 8) * scales.repeat(32, 1)).T)
    check("MatMulNBits", [a, b, scales], want, constant=(1, 2), accuracy_level=level, **sizes)


def test_int4_weights_of_the_wrong_size_are_refused():
    inputs = [np.ones((1, 32), np.float32), np.ones((4, 1, 15), np.uint8), np.ones(4, np.float32)]
    sizes = {"K": 32, "N": 4, "block_size": 32}
    with pytest.raises(Exception, match="B has 60 elements; expected 64"):
        check("MatMulNBits", inputs, np.float32(0), constant=(1, 2), **sizes, **MICROSOFT)


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize("depth", [64, 24, 7])
def test_codebook_products(quant_type, depth):
    rng, count = np.random.default_rng(0), depth * 19
    inputs = [np.float32(rng.normal(size=[3, depth])), draw_levels(rng, np.uint8, -(-count // 2))]
    inputs.append(np.float32(rng.random(-(-count // 32))))
    check_against_ort("MatMulBnb4", inputs, K=depth, N=19, block_size=32, quant_type=quant_type)


def test_gathering_blocks():
    for rng in draws("GatherBlockQuantized", 40):
        dtype = pick(rng, [ml_dtypes.int4, ml_dtypes.uint4, np.uint8])
        is_packed, shape = dtype == np.uint8, [5, 20, 48]
        bits = pick(rng, [2, 4, 8]) if is_packed else 4
        gathered, quantized = (0, 2) if is_packed else map(int, rng.integers(3, size=2))
        blocks = [-(-size // 16) if i == quantized else size for i, size in enumerate(shape)]
        low = -8 if dtype == ml_dtypes.int4 else 0
        levels, zeros = (rng.integers(low, low + 2**bits, dims) for dims in (shape, blocks))
        stored = [pack(x, bits) if is_packed else x.astype(dtype) for x in (levels, zeros)]
        if rng.integers(2):
            stored[1], zeros = None, zeros * 0 + is_packed * 2 ** (bits - 1)
        scales, indices = draw_scale(rng, blocks), rng.integers(-5, 5, pick(rng, [[], [2, 3]]))
        spread = (x.take(np.arange(shape[quantized]) // 16, quantized) for x in (scales, zeros))
        want = np.float32(real(levels, *spread).take(indices, gathered))
        axes = {"gather_axis": gathered, "quantize_axis": quantized, "block_size": 16, "bits": bits}
        inputs = [stored[0], indices, scales, stored[1]]
        check("GatherBlockQuantized", inputs, want, constant=(0, 3), **axes, **MICROSOFT)


def test_gathering_blocks_of_small_floats():
    kinds = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn]
    for rng in draws("GatherBlockQuantized of floats", 30):
        table, block = rng.normal(0, 2, (5, 19, 35)).astype(pick(rng, kinds)), pick(rng, [0, 16])
        gathered, quantized = map(int, rng.integers(3, size=2))
        owners = np.arange(table.shape[quantized]) // (block or 99)
        blocks = [pick(rng, [1, size]) for size in table.shape]
        blocks[quantized] = owners[-1] + 1
        scales, indices = draw_scale(rng, blocks), rng.integers(-5, 5, 3)
        want = (np.float32(table) * scales.take(owners, quantized)).take(indices, gathered)
        axes = {"gather_axis": gathered, "quantize_axis": quantized, "block_size": block}
        inputs = [table, indices, scales]
        check("GatherBlockQuantized", inputs, want, constant=(0,), **axes, **MICROSOFT)


def test_blocks_out_of_range_are_zeros():
    indices = np.int64([2, -2, -3, 2**63 - 1, -(2**63)])
    inputs = [np.full((2, 8), 0x99, np.uint8), indices, np.ones((2, 1), np.float16)]
    want = np.float16([0, 1, 0, 0, 0]).repeat(16).reshape(5, 16)
    check("GatherBlockQuantized", inputs, want, block_size=16, **MICROSOFT)
