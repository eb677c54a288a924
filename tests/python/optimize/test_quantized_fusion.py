"""Quantized graphs run on the integer kernels, and give what their separate nodes give.

Scales are powers of two. The float oracle then rounds nothing, and levels must be equal.
"""

import ml_dtypes
import numpy as np
import pytest
from fusion_graphs import Builder, floats, kernels
from support import assert_agrees, node, run, run_ort
from test_quantized_operators import BYTES, draw_levels

from onnx import TensorProto

MICROSOFT = {"domain": "com.microsoft"}


class Quantizer(Builder):
    def __init__(self, dtype, *shape):
        self.rng, self.dtype = np.random.default_rng(0), dtype
        super().__init__(x=draw_levels(self.rng, dtype, shape))

    def format(self, scale=1 / 16, level=128):
        return scale, self.dtype(level + np.iinfo(self.dtype).min)

    def input(self, level=120):
        return self.DequantizeLinear("x", *self.format(1 / 16, level))

    def rounded(self, real, *format):
        format = self.format(*format)
        return self.DequantizeLinear(self.QuantizeLinear(real, *format), *format)

    def weights(self, *shape, axis=0, dtype=np.int8):
        scales = np.float32(2.0 ** self.rng.integers(-10, -8, shape[axis]))
        zeros = np.full(shape[axis], 0 if dtype == np.int8 else 125, dtype)
        return self.DequantizeLinear(draw_levels(self.rng, dtype, shape), scales, zeros, axis=axis)

    def bias(self, count):
        return self.DequantizeLinear(np.int32(self.rng.integers(-999, 999, count)), 1 / 1024)

    def conv(self, x, *shape, **attributes):
        pads = [shape[-1] // 2] * 4
        return self.Conv(x, self.weights(*shape), self.bias(shape[0]), pads=pads, **attributes)


@pytest.fixture(params=BYTES)
def image(request):
    return Quantizer(request.param, 2, 6, 9, 8)


def test_a_residual_network_stays_in_integers(image):
    g = image
    stem = g.rounded(g.Relu(g.conv(g.input(), 20, 6, 3, 3)), 1 / 16, 0)
    x = g.rounded(g.MaxPool(stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 1 / 16, 0)
    y = g.rounded(g.Clip(g.conv(x, 20, 1, 3, 3, group=20), 0.0, 6.0), 1 / 32, 10)
    y = g.rounded(g.conv(y, 20, 10, 1, 1, group=2))
    x = g.rounded(g.Relu(g.Add(x, y)), 1 / 8, 30)
    x = g.rounded(g.AveragePool(x, kernel_shape=[2, 1]), 1 / 8, 30)
    x = g.rounded(g.Flatten(g.rounded(g.GlobalAveragePool(x))))
    y = g.QuantizeLinear(g.Gemm(x, g.weights(7, 20), g.bias(7), transB=1), *g.format())
    counts = kernels(g, y, opset=21)
    assert counts["QuantizedConv"] == 3
    pools = {"MaxPool", "QLinearAveragePool", "QLinearGlobalAveragePool"}
    assert set(counts) <= {"QuantizedConv", "QuantizedLinear", "Transpose", "Flatten", *pools}
    assert counts["Transpose"] <= 1


def test_activations_become_one_table_and_concat_joins_levels(image):
    g = image
    x = g.rounded(g.conv(g.input(), 8, 6, 1, 1))
    swish = g.rounded(g.Mul(x, g.rounded(g.HardSigmoid(x, alpha=0.25), 1 / 256, 0)), 1 / 32, 20)
    gate = g.rounded(g.MaxPool(x, kernel_shape=[9, 8]))
    gated = g.rounded(g.Mul(x, gate), 1 / 4, 100)
    y = g.QuantizeLinear(g.Concat(swish, gated, axis=1), *g.format(1 / 4, 100))
    expected = {"QuantizedConv", "Lookup", "MaxPool", "QLinearMul", "Concat", "Transpose"}
    assert kernels(g, y, opset=21) == dict.fromkeys(expected, 1)


def test_a_result_with_other_readers_is_kept(image):
    g = image
    real = g.conv(g.input(), 6, 6, 3, 3)
    levels = g.rounded(g.conv(g.input(), 6, 6, 1, 1))
    total = g.rounded(g.Add(levels, g.rounded(real)))
    assert kernels(g, real, levels, total, opset=21)["QuantizedConv"] == 2


def test_weights_scaled_along_the_sum_stay_float(image):
    g = image
    y = g.rounded(g.Conv(g.input(), g.weights(4, 6, 1, 1, axis=1)))
    counts = kernels(g, y, opset=21)
    assert (counts["Conv"], counts["DequantizeLinear"]) == (1, 2)


@pytest.mark.parametrize("dtype", BYTES)
def test_matrix_products(image, dtype):
    g = image
    y = g.Relu(g.Add(g.MatMul(g.input(), g.weights(8, 33, axis=1, dtype=dtype)), g.bias(33)))
    keys = g.rounded(g.Transpose(g.input(), perm=[0, 1, 3, 2]), 1 / 16, 120)
    scores = g.QuantizeLinear(g.MatMul(g.input(), keys), *g.format(2.0))
    counts = kernels(g, y, scores, opset=21)
    assert counts == {"QuantizedLinear": 1, "Transpose": 1, "QLinearMatMul": 1}


def test_linear_operators_are_fused_too():
    g = Quantizer(np.uint8, 1, 5, 7, 7)
    weights = draw_levels(g.rng, np.uint8, [5, 5, 3, 3]), 1 / 512, np.uint8(130)
    y = g.QLinearConv("x", *g.format(), *weights, *g.format(), np.int32(range(5)), pads=[1] * 4)
    y = g.QLinearAdd(y, *g.format(), "x", *g.format(), *g.format(1 / 16, 100), **MICROSOFT)
    assert set(kernels(g, y)) <= {"QuantizedConv", "Transpose"}


def test_linear_activations_become_one_table(image):
    g, share = image, image.format(1 / 256, 0)
    gate = g.QLinearSigmoid("x", *g.format(), *share, **MICROSOFT)
    y = g.QLinearMul("x", *g.format(), gate, *share, *g.format(1 / 32, 20), **MICROSOFT)
    assert kernels(g, y) == {"Lookup": 1}


@pytest.mark.parametrize("scales", [(), (40,)])
def test_dynamic_quantization(scales):
    rng = np.random.default_rng(0)
    g = Builder(x=np.float32(rng.normal(size=[2, 5, 40])))
    levels = g.DynamicQuantizeLinear("x")
    g.nodes[-1].output.extend(["scale", "zero"])

    def linear():
        weights = draw_levels(rng, np.uint8, [40, 40])
        sums = g.MatMulInteger(levels, weights, "zero", np.full(scales, 128, np.uint8))
        scale = g.Mul("scale", np.asarray(rng.random(scales) / 500, np.float32))
        return g.Add(np.float32(rng.normal(size=40)), g.Mul(g.Cast(sums, to=1), scale))

    counts = kernels(g, g.Gelu(linear()), g.Add(linear(), "x"), opset=21)
    assert counts == {"DynamicQuantizeLinear": 1, "QuantizedLinear": 2}


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, *BYTES])
@pytest.mark.parametrize("block", [None, 0, 16, 5])
@pytest.mark.parametrize("rows", [1, 9])
def test_narrow_weights_are_read_as_they_are(dtype, block, rows):
    rng = np.random.default_rng(0)
    g = Builder(x=np.float32(rng.normal(size=[rows, 37])), ids=rng.integers(-21, 21, [rows, 2]))

    def weights(depth_axis):
        shape = [37, 21] if depth_axis == 0 else [21, 37]
        blocks = [-(-size // block) if size == 37 else size for size in shape] if block else [21]
        blocks = [] if block is None else blocks
        scales = np.asarray(rng.random(blocks) / 500, np.float32)
        operands = draw_levels(rng, dtype, shape), scales, draw_levels(rng, dtype, blocks)
        axis = depth_axis if block else 1 - depth_axis
        return g.DequantizeLinear(*operands, axis=axis, block_size=block or 0)

    tied = weights(1)
    outputs = [g.MatMul("x", weights(0)), g.MatMul("x", g.Transpose(tied)), g.Gather(tied, "ids")]
    outputs += [g.Gemm("x", weights(1), np.float32(range(21)), transB=1)]
    outputs += [g.Gather(weights(0), "ids", axis=1)]
    assert kernels(g, *outputs, opset=21) == {"DequantizedMatMul": 3, "DequantizedGather": 2}


def test_any_scales_stay_within_one_step(image):
    g = image
    x = g.DequantizeLinear("x", *g.format(0.0371, 3))
    y = g.QuantizeLinear(g.conv(x, 32, 6, 3, 3), *g.format(0.0913, 77))
    model = g.model(y, opset=21)
    errors = np.int32(run(model, g.feeds)[0]) - run_ort(model, g.feeds)[0]
    assert abs(errors).max() <= 1
    assert np.count_nonzero(errors) < errors.size / 500


def test_maximum_of_levels(image):
    y = image.MaxPool("x", kernel_shape=[2, 3], pads=[1, 0, 0, 2], dilations=[2, 1])
    assert_agrees(image.model(y), image.feeds, run_ort)


@pytest.mark.parametrize("is_integer", [False, True])
@pytest.mark.parametrize("shape", [(1, 4, 1), (4, 1), (4,)])
def test_a_dynamically_quantized_convolution_takes_in_its_bias(is_integer, shape):
    g = Builder(x=floats(2, 3, 6), bias=floats(*shape))
    g.nodes.append(node("DynamicQuantizeLinear", "x", "levels scale zero"))
    sums = g.ConvInteger("levels", np.uint8(abs(floats(4, 3, 3)) * 30), "zero", np.uint8(20))
    scale = g.Mul("scale", 0.01)
    if is_integer:
        sums = g.Add(sums, g.Cast(g.Floor(g.Div("bias", scale)), to=TensorProto.INT32))
    y = g.Mul(g.Cast(sums, to=TensorProto.FLOAT), scale)
    ran = kernels(g, y if is_integer else g.Add("bias", y))
    assert ("Add" in ran) == (shape == (4,))
