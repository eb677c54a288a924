"""Gimbal's own Python tools, and the routines that the oracle's tools call."""

import numpy as np
import pytest
from gimbal import backend, quantization
from gimbal.quantization import CalibrationMethod, QuantFormat, QuantType
from gimbal.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from gimbal.quantization.onnx_quantizer import ONNXQuantizer
from gimbal.transformers.io_binding_helper import TypeHelper
from support import assert_same, gimbal, make_model, node, onnxruntime, open_session, run, run_ort

import onnx
from onnx import TensorProto, helper, numpy_helper

OURS, THEIRS = gimbal.capi._pybind_state, onnxruntime.capi._pybind_state


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


FEEDS = {"x": noise(4, 40)}
LAYERS = [node("MatMul", "x u", "a", name="first"), node("Relu", "a", "b", name="between")]
LAYERS += [node("Gemm", "b v", "c", name="second"), node("MatMul", "c w", name="third")]
WEIGHTS = {"u": noise(40, 24, seed=1), "v": noise(24, 24, seed=2), "w": noise(24, 5, seed=3)}


def network():
    return make_model(LAYERS, FEEDS, constants=WEIGHTS, shapes={"x": ["n", 40]})


def error_of(model):
    """Relative to the float network, and on the oracle."""
    (got,), (want,) = run_ort(model, FEEDS), run_ort(network(), FEEDS)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def float_weights(path):
    return "".join(sorted(WEIGHTS.keys() & {one.name for one in onnx.load(path).graph.initializer}))


class Reader(quantization.CalibrationDataReader):
    """Fills one array again and again, with the widest sample first."""

    def __init__(self, factors=(1, 0.1, 0.01)):
        self.factors, self.buffer = list(factors), np.empty_like(FEEDS["x"])

    def get_next(self):
        if not self.factors:
            return None
        return {"x": np.multiply(FEEDS["x"], self.factors.pop(0), self.buffer)}


@pytest.mark.parametrize(
    ("choice", "left"),
    [
        ({}, ""),
        ({"op_types_to_quantize": ["Gemm", "LSTM"]}, "uw"),
        ({"nodes_to_quantize": ["first", "third"], "nodes_to_exclude": ["third", "gone"]}, "vw"),
    ],
)
def test_the_chosen_nodes_are_quantized(choice, left, tmp_path):
    dynamic, static = tmp_path / "dynamic.onnx", tmp_path / "static.onnx"
    quantization.quantize(network(), dynamic, quantization.DynamicQuantConfig(**choice))
    quantization.quantize(network(), static, quantization.StaticQuantConfig(Reader(), **choice))
    for path in (dynamic, static):
        assert float_weights(path) == left and 0 < error_of(path) < 0.03


def test_a_percentile_clips_the_range(tmp_path):
    def input_scale(**settings):
        quantization.quantize_static(network(), tmp_path / "q.onnx", Reader([1]), **settings)
        tensors = {one.name: one for one in onnx.load(tmp_path / "q.onnx").graph.initializer}
        return numpy_helper.to_array(tensors["x_scale"])

    extras = {"CalibPercentile": 90}
    clipped = input_scale(calibrate_method=CalibrationMethod.Percentile, extra_options=extras)
    assert input_scale() == pytest.approx(np.ptp(FEEDS["x"]) / 255)
    assert clipped == pytest.approx(np.ptp(np.percentile(FEEDS["x"], [10, 90])) / 255, rel=0.1)


def test_dynamic_quantization_never_runs_the_model(tmp_path):
    """Made-up inputs would not do for this one, and it is written over itself."""
    feeds, path = {**FEEDS, "shape": np.int64([12, 8])}, tmp_path / "model.onnx"
    model = make_model([LAYERS[0], node("Reshape", "a shape")], feeds, constants=WEIGHTS)
    onnx.save(model, path)
    quantization.quantize_dynamic(path, path)
    assert "u" not in float_weights(path)
    assert_same(run(path, feeds), run_ort(model, feeds), atol=0.3)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"activation_type": QuantType.QUInt16}, "activation_type=QUInt16"),
        ({"weight_type": QuantType.QInt4}, "MatMulNBitsQuantizer"),
        ({"calibrate_method": CalibrationMethod.Entropy}, "use MinMax"),
        ({"extra_options": {"ActivationSymmetric": True}}, "ActivationSymmetric"),
        ({"extra_options": {"TensorQuantOverrides": {"x": [{}]}}}, "TensorQuantOverrides"),
        ({"calibration_cache_path": "ranges.json"}, "no calibration cache"),
        ({"op_types_to_quantize": ["Conv"]}, "every layer is to stay in float"),
    ],
)
def test_what_the_quantizer_lacks_is_refused(settings, words, tmp_path):
    with pytest.raises((NotImplementedError, gimbal.InvalidArgument), match=words):
        quantization.quantize_static(network(), tmp_path / "q.onnx", Reader(), **settings)
    assert not list(tmp_path.iterdir())


def test_another_form_than_was_asked_for_is_warned_of(tmp_path):
    settings = {"quant_format": QuantFormat.QOperator, "weight_type": QuantType.QInt8}
    with pytest.warns(UserWarning, match="Q/DQ nodes.*uint8") as warned:
        quantization.quantize_static(network(), tmp_path / "q.onnx", Reader(), **settings)
    assert warned[0].filename == __file__ and error_of(tmp_path / "q.onnx") < 0.03


def test_the_quantizer_object_saves_with_external_data(tmp_path):
    mode, unsigned = quantization.QuantizationMode.IntegerOps, QuantType.QUInt8
    model = make_model([LAYERS[0]], FEEDS, "a", {"u": noise(40, 64)})
    quantizer = ONNXQuantizer(model, True, False, mode, False, unsigned, unsigned, None, [], [], [])
    quantizer.quantize_model()
    for _ in range(2):
        quantizer.model.save_model_to_file(tmp_path / "q.onnx", True)
    assert (tmp_path / "q.onnx.data").stat().st_size == 40 * 64
    assert_same(run_ort(tmp_path / "q.onnx", FEEDS), run_ort(model, FEEDS), atol=0.3)


def test_preprocessing_folds_and_writes_shapes(tmp_path):
    nodes = [node("Neg", "u", "t"), node("MatMul", "x t", "a"), node("Relu", "a")]
    model = make_model(nodes, FEEDS, constants=WEIGHTS, shapes={"x": ["n", 40]})
    quantization.quant_pre_process(model, tmp_path / "ready.onnx")
    graph = onnx.load(tmp_path / "ready.onnx").graph
    assert [made.op_type for made in graph.node] == ["MatMul", "Relu"]
    assert helper.make_tensor_value_info("a", TensorProto.FLOAT, ["n", 24]) in graph.value_info


@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_weights_are_rounded_as_the_oracles_tool_rounds_them(bits, is_symmetric):
    from onnxruntime.quantization import matmul_nbits_quantizer as theirs

    settings = {"bits": bits, "block_size": 16, "is_symmetric": is_symmetric}
    results = []
    for make in (MatMulNBitsQuantizer, theirs.MatMulNBitsQuantizer):
        quantizer = make(network(), **settings, nodes_to_exclude=["third"])
        quantizer.process()
        graph = quantizer.model.model.graph
        assert [made.op_type for made in graph.node] == ["MatMulNBits", "Relu", "Gemm", "MatMul"]
        assert "u" not in [tensor.name for tensor in graph.initializer]
        results.append(run_ort(quantizer.model.model, FEEDS))
    assert_same(*results, atol=1e-3)


def test_a_weight_is_rounded_once_for_its_readers_at_any_depth():
    def branch(op_type):
        return helper.make_graph(
            [node(op_type, "x u", "t")], "b", [], [onnx.ValueInfoProto(name="t")]
        )

    nodes = [node("If", "c", "a", then_branch=branch("MatMul"), else_branch=branch("Gemm"))]
    feeds = {**FEEDS, "c": np.array(True)}
    model = make_model(
        [*nodes, node("MatMul", "x u", "u_Q4")], feeds, "a u_Q4", {"u": WEIGHTS["u"]}
    )
    (exact, _) = run_ort(model, feeds)
    MatMulNBitsQuantizer(model, block_size=32).process()
    inner, outer = run_ort(model, feeds)
    assert len(model.graph.initializer) == 4 and not np.array_equal(inner, exact)
    assert_same(inner, outer)
    assert_same(run_ort(model, {**feeds, "c": np.array(False)})[0], exact)
    with pytest.raises(NotImplementedError, match="Gather"):
        MatMulNBitsQuantizer(model, op_types_to_quantize=("MatMul", "Gather"))


def odd_weights(dtype):
    """With a column of zeros, a positive one and a tiny one, and an odd number of blocks."""
    weights = noise(48, 7) * np.float32([0, 1, 1e-3, 1, 1, 100, 1])
    weights[:, 1] = np.abs(weights[:, 1])
    return weights.astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("matmul_2bits", [(7, 3, 4), (7, 3), (7, 1)]),
        ("matmul_4bits", [(7, 3, 8), (7, 3), (7, 2)]),
        ("matmul_8bits", [(7, 3, 16), (7, 3), (7, 3)]),
        ("qdq_matmul_4bits", [168, (3, 7), 11]),
    ],
)
def test_block_routines_fill_what_the_oracles_fill(name, shapes, is_symmetric, dtype):
    def filled(module):
        packed, scales, zeros = map(np.zeros, shapes, [np.uint8, dtype, np.uint8])
        routine = getattr(module, f"quantize_{name}")
        routine(packed, odd_weights(dtype), scales, zeros, 16, 7, 48, is_symmetric)
        return packed, scales, zeros

    assert_same(filled(OURS), filled(THEIRS), rtol=1e-6, atol=0)


@pytest.mark.parametrize("quant_type", [0, 1])
def test_codes_are_those_of_the_oracle(quant_type):
    def product(module):
        packed, extents = np.zeros(158, np.uint8), np.zeros(20, np.float32)
        weights = np.ascontiguousarray(odd_weights(np.float32)[:45].T)
        module.quantize_matmul_bnb4(packed, weights, extents, 16, quant_type, 7, 45)
        sizes = {"K": 45, "N": 7, "block_size": 16, "quant_type": quant_type}
        coded = node("MatMulBnb4", "x p e", domain="com.microsoft", **sizes)
        feeds = {"x": np.eye(45, dtype=np.float32)}
        return run_ort(make_model([coded], feeds, constants={"p": packed, "e": extents}), feeds)

    assert_same(product(OURS), product(THEIRS))


def test_the_backend_takes_each_form_of_model_and_inputs(tmp_path):
    onnx.save(network(), tmp_path / "model.onnx")
    want, session = run_ort(network(), FEEDS), open_session(network())
    for model in (network(), network().SerializeToString(), tmp_path / "model.onnx", session):
        prepared = backend.prepare(model, "CPU", intra_op_num_threads=1, rtol=0)
        for inputs in (FEEDS, FEEDS["x"], [FEEDS["x"]]):
            assert_same(backend.run(prepared, inputs), want, atol=1e-3)
    assert backend.supports_device("CPU") and not backend.is_compatible(network(), "TPU")
    with pytest.raises(RuntimeError, match=r"\['x'\], but got 2"):
        prepared.run([FEEDS["x"]] * 2)
    with pytest.raises(RuntimeError, match="writes a file"):
        backend.prepare(network(), optimized_model_filepath=str(tmp_path / "saved.onnx"))


def test_types_are_translated():
    session = open_session(make_model([node("Greater", "x x")], {"x": np.int64([1])}))
    assert TypeHelper.get_io_numpy_type_map(session) == {"x": np.int64, "y": np.bool_}
    assert TypeHelper.get_io_onnx_type_map(session) == {
        "x": TensorProto.INT64,
        "y": TensorProto.BOOL,
    }
    with pytest.raises(ValueError, match="seq"):
        TypeHelper.ort_type_to_numpy_type("seq(tensor(float))")
