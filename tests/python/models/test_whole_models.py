"""Small whole models, in the forms that people ship, against ONNX Runtime."""

import copy
from functools import cache

import numpy as np
import onnxruntime
import pytest
import small_models
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from support import open_session

import onnx

CONVOLUTIONAL = ["residual_cnn", "depthwise_cnn", "unet"]
TRANSFORMERS = ["vit", "bert", "decoder", "grouped_decoder"]
KINDS = [*CONVOLUTIONAL, *TRANSFORMERS, "lstm"]


@cache
def small(kind):
    return getattr(small_models, kind)()


def original(kind):
    """A copy, since the converters work in place."""
    return copy.deepcopy(small(kind).proto)


def ort_result(kind, proto):
    session = open_session(proto, "ORT_DISABLE_ALL", runtime=onnxruntime)
    return small(kind).drive(session, small(kind).feeds)


@cache
def float_result(kind):
    return ort_result(kind, small(kind).proto)


def results(kind, proto):
    """On one thread and on two. A session's second run reuses the memory of its first."""
    for threads, runs in ((1, 1), (2, 2)):
        session = open_session(proto, threads=threads)
        for _ in range(runs):
            yield small(kind).drive(session, small(kind).feeds)


def distance(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def assert_close(kind, proto, want, bound):
    for got in results(kind, proto):
        assert distance(got, want) < bound
        assert np.abs(got - want).max() < 4 * bound * np.abs(want).max()


def assert_loses_no_more(kind, proto):
    """A quantized value that rounds the other way spreads through a network, so both runtimes
    are held against the float model."""
    loss = distance(ort_result(kind, proto), float_result(kind))
    assert loss < 0.1
    for got in results(kind, proto):
        assert distance(got, float_result(kind)) < 1.25 * loss


def operators(proto):
    return {node.op_type for node in proto.graph.node}


def four_bit(kind):
    quantizer = MatMulNBitsQuantizer(original(kind), block_size=32)
    quantizer.process()
    assert "MatMulNBits" in operators(quantizer.model.model)
    return quantizer.model.model


def halved(proto):
    """The inputs and outputs stay float."""
    proto = convert_float_to_float16(proto, keep_io_types=True)
    quantization.onnx_model.ONNXModel(proto).topological_sort()
    assert any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in proto.graph.initializer)
    return proto


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.left = [feeds]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.mark.parametrize("kind", KINDS)
def test_float(kind):
    assert_close(kind, small(kind).proto, float_result(kind), 2e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_float16(kind):
    assert_close(kind, halved(original(kind)), float_result(kind), 3e-3)


@pytest.mark.parametrize(
    ("kind", "form"),
    [*((kind, "QDQ") for kind in [*CONVOLUTIONAL, "vit"]), ("residual_cnn", "QOperator")],
)
def test_static_int8(kind, form, tmp_path):
    # Without VNNI, ONNX Runtime's sums of products saturate unless the weights have seven bits.
    quantization.quantize_static(
        original(kind),
        tmp_path / "int8.onnx",
        Calibration(small(kind).feeds),
        quantization.QuantFormat[form],
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    proto = onnx.load(tmp_path / "int8.onnx")
    assert "QuantizeLinear" in operators(proto)
    assert_loses_no_more(kind, proto)


@pytest.mark.parametrize("kind", [*TRANSFORMERS, "lstm"])
def test_dynamic_int8(kind, tmp_path):
    quantization.quantize_dynamic(
        original(kind),
        tmp_path / "int8.onnx",
        ["MatMul"],
        reduce_range=True,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    proto = onnx.load(tmp_path / "int8.onnx")
    assert "MatMulInteger" in operators(proto)
    assert_loses_no_more(kind, proto)


@pytest.mark.parametrize("kind", TRANSFORMERS)
def test_int4(kind):
    proto = four_bit(kind)
    assert_close(kind, proto, ort_result(kind, proto), 2e-5)


def test_int4_with_float16():
    kind = "grouped_decoder"
    proto = four_bit(kind)
    want = ort_result(kind, proto)
    assert_close(kind, halved(proto), want, 3e-3)
