"""Pack, Unpack, DequantizePacked and the floats of 6 bits, against ONNX's reference."""

import ml_dtypes
import numpy as np
import pytest
from drawing import FLOATS, check, draw_shape, draws, onnx_type, pick
from fusion_graphs import Builder, count_kernels, floats
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS
from support import assert_agrees, assert_same, make_model, node, run, run_reference

FORMATS = [
    name for name in GGUF_FORMATS if not name.startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3"))
]


def packed_row(codes, radix, group_size, word_type):
    """The definition, on one integer of any length."""
    width, stream = (radix**group_size - 1).bit_length(), 0
    groups = [codes[i : i + group_size].tolist() for i in range(0, len(codes), group_size)]
    for group in reversed(groups):
        stream = stream << width | sum(code * radix**place for place, code in enumerate(group))
    size = np.dtype(word_type).itemsize
    return np.frombuffer(
        stream.to_bytes(-(len(groups) * width // -(8 * size)) * size, "little"), word_type
    )


def test_codes_are_packed_and_come_back():
    groupings = [(3, 5), (3, 39), (2, 62), (256, 7), (5, 1), (10, 3)]
    for rng in draws("Pack", 60):
        shape = [min(size, 150) for size in draw_shape(rng, 1, empty=False)][-3:]
        axis, word_type = (
            int(rng.integers(-len(shape), len(shape))),
            pick(rng, [np.uint8, np.uint32]),
        )
        bits = int(rng.integers(1, 9))
        radix, group_size = pick(rng, [(2**bits, 1), pick(rng, groupings)])
        spelling = {"radix": radix, "group_size": group_size}
        attributes = ({"bits": bits} if (radix, group_size) == (2**bits, 1) else spelling) | {
            "axis": axis
        }
        codes = rng.integers(0, radix, shape, np.uint8)
        words = np.apply_along_axis(packed_row, axis, codes, radix, group_size, word_type)
        check("Pack", [codes], words, 29, output_type=onnx_type(word_type), **attributes)
        count = np.int64(shape[axis])
        check("Unpack", [words, count], codes, 29, constant=pick(rng, [(), (1,)]), **attributes)


def test_packing_in_pieces():
    g = Builder(x=np.random.default_rng(0).integers(0, 8, (5, 11, 3), np.uint8))
    words = g.Pack("x", bits=3, axis=1)
    model = g.model(words, g.Unpack(words, np.int64(11), bits=3, axis=1), opset=29)
    assert_agrees(model, g.feeds)


def test_large_weights_are_unpacked_once():
    g = Builder(x=floats(2, 2048))
    words = np.random.default_rng(0).integers(0, 256, (600, 256), np.uint8)
    weights = g.DequantizeLinear(g.Unpack(words, np.int64(2048), bits=1), 0.5)
    model = g.model(g.Gemm("x", weights, transB=1), opset=29)
    want = g.feeds["x"] @ np.unpackbits(words, 1, bitorder="little").T / 2
    assert_same(run(model, g.feeds), [want], atol=1e-4)
    assert count_kernels(model, g.feeds) == {"DequantizedMatMul": 1}


def random_blocks(name, shape, highest=255):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    count = np.prod(shape) // elements * size
    return np.random.default_rng(0).integers(0, highest, count, np.uint8, endpoint=True)


@pytest.mark.parametrize("name", FORMATS)
def test_any_block_decodes_exactly(name):
    feeds = {"x": random_blocks(name, (40, 512))}
    dtype = FLOATS[FORMATS.index(name) % len(FLOATS)]
    for kind in {np.float32, dtype}:
        step = node(
            "DequantizePacked", "x", format=name, shape=[40, 512], output_dtype=onnx_type(kind)
        )
        model = make_model([step], feeds, opset=29)
        with np.errstate(all="ignore"):
            assert_same(run(model, feeds, threads=2), run_reference(model, feeds), 0, 0)


def product_error(model, feeds):
    (got,), (want,) = run(model, feeds, threads=2), run_reference(model, feeds)
    return np.abs(got - want).max() / np.abs(want).max()


@pytest.mark.parametrize("name", FORMATS)
def test_products_read_the_levels(name):
    """Bytes of up to 0x4F make finite scales."""
    blocks = random_blocks(name, (19, 512), 0x4F)
    blocks[: GGUF_BLOCK_SIZES[GGUF_FORMATS[name]][1]][:2] = 0  # Mostly a scale, beside a minimum
    g = Builder(x=floats(2, 3, 512))
    weights = g.DequantizePacked(blocks, format=name, shape=[19, 512])
    products = g.Gemm("x", weights, floats(19), transB=1), g.MatMul("x", g.Transpose(weights))
    model = g.model(g.Add(*products), opset=29)
    assert product_error(model, g.feeds) < 1e-4
    assert count_kernels(model, g.feeds) == {"DequantizedMatMul": 2}


def test_other_readers_get_floats_that_are_decoded_once():
    g = Builder(x=floats(3, 4), i=np.int64([3, 0, 1]))
    weights = g.DequantizePacked(
        random_blocks("gguf:q4_1", (4, 64), 0x4F), format="gguf:q4_1", shape=[4, 64]
    )
    model = g.model(g.Mul(g.MatMul("x", weights), g.Gather(weights, "i")), opset=29)
    assert product_error(model, g.feeds) < 1e-4
    assert "DequantizePacked" not in count_kernels(model, g.feeds)


def test_an_infinite_scale_gives_what_the_floats_would():
    blocks = np.full(36, 0x99, np.uint8)
    blocks[:2] = np.float16([np.inf]).view(np.uint8)
    g = Builder(x=np.float32([[2, -1] * 16]))
    y = g.Gemm("x", g.DequantizePacked(blocks, format="gguf:q4_0", shape=[2, 32]), transB=1)
    with np.errstate(invalid="ignore"):
        assert_agrees(g.model(y, opset=29), g.feeds)


@pytest.mark.parametrize("dtype", [ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn])
@pytest.mark.parametrize(
    ("scales", "attributes"),
    [((), {}), ((7,), {"axis": 1}), ((301, 7, 3), {"axis": 2, "block_size": 4})],
)
def test_quantizing_to_6_bits(dtype, scales, attributes):
    g = Builder(x=floats(301, 7, 9) * 8)
    scale = np.exp2(np.round(floats(*scales)))
    levels = g.QuantizeLinear("x", scale, output_dtype=onnx_type(dtype), **attributes)
    model = g.model(levels, g.DequantizeLinear(levels, scale, **attributes), opset=28)
    assert_agrees(model, g.feeds, rtol=0, atol=0)


def test_codes_that_lie_across_bytes_are_moved():
    x = (floats(3, 5, 7) * 3).astype(ml_dtypes.float6_e2m3fn)
    check("Transpose", [x], x.transpose(2, 0, 1), 29, slack=0, perm=[2, 0, 1])
    check("Concat", [x, x], np.concatenate([x, x], 1), 29, slack=0, axis=1)
