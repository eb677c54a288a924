"""Dynamic quantization, choices among rows, and what the probes can and cannot show of them."""

import numpy as np
import pytest
from support import gimbal, make_model, node, onnxruntime, open_session, run_ort

import onnx

RNG = np.random.default_rng(0)


def declared(nodes, shape, constants=None, outputs="y", opset=18):
    x = np.zeros(1, np.float32)
    return make_model(nodes, {"x": x}, outputs, constants, opset, {"x": shape})


def dynamic_product(shape, opset=18, merges=False):
    nodes = [
        node("Reshape", "x matrix", "tokens") if merges else node("Identity", "x", "tokens"),
        node("DynamicQuantizeLinear", "tokens", "levels scale zero"),
        node("MatMulInteger", "levels weights zero", "sums"),
        node("Cast", "sums", "real", to=onnx.TensorProto.FLOAT),
        node("Mul", "real scale"),
    ]
    constants = {"weights": RNG.integers(0, 256, (8, 4), np.uint8), "matrix": np.array([-1, 8])}
    return declared(nodes, shape, constants, opset=opset)


def unlike_rows(*shape):
    """Of zeros, of one sign, huge, tiny and ordinary."""
    x = RNG.normal(size=(6, *shape)).astype(np.float32)
    return np.stack([x[0] * 0, abs(x[1]), -abs(x[2]), x[3] * 1e20, x[4] * 1e-20, x[5]])


def assert_rows_are_as_alone(model, written, x, axis=0):
    rows = [run_ort(model, {"x": row})[0] for row in np.split(x, x.shape[axis], axis)]
    for runtime in (onnxruntime, gimbal):
        for level in ("ORT_DISABLE_ALL", "ORT_ENABLE_ALL"):
            session = open_session(onnx.load(written), level, runtime=runtime)
            for got, want in zip(
                np.split(session.run(None, {"x": x})[0], len(rows)), rows, strict=True
            ):
                np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6 * abs(want).max())


@pytest.mark.parametrize("merges", [False, True])
@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize("shape", [(1, 5, 8), (1, "steps", 8), ("batch", "steps", 8)], ids=str)
def test_each_row_gets_its_own_scale(shape, opset, merges, tmp_path):
    model = dynamic_product(shape, opset, merges)
    report = gimbal.fix(model.SerializeToString(), tmp_path / "out.onnx", threads=1)
    assert (report.verdict, report.evidence) == ("frozen" if shape[0] == 1 else "silent", "proved")
    assert [culprit["op"] for culprit in report.culprits] == ["DynamicQuantizeLinear"]
    assert_rows_are_as_alone(model, report.written, unlike_rows(5, 8))


@pytest.mark.parametrize("symbol", ["batch", "frames"])
def test_shared_scales_are_measured_and_need_an_axis_that_is_called_a_batch(symbol, tmp_path):
    model = dynamic_product((symbol, 8)).SerializeToString()
    text = str(gimbal.check(model, threads=1))
    assert 0.1 < float(text.split("results by up to ")[1].split("%")[0]) < 20
    assert ("--batch-axis=x=0" in text) == (symbol == "frames")
    assert bool(gimbal.fix(model, tmp_path / "out.onnx", threads=1).written) == (symbol == "batch")


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("rows", [1, "batch"])
@pytest.mark.parametrize("op_type", ["DynamicQuantizeMatMul", "DynamicQuantizeLSTM"])
def test_operators_that_quantize_inside_run_row_by_row(op_type, rows, opset, tmp_path):
    constants = {
        "w": RNG.integers(0, 256, (1, 8, 8), np.uint8),
        "r": RNG.integers(0, 256, (1, 2, 8), np.uint8),
        "scale": np.array([0.002], np.float32),
        "zero": np.array([128], np.uint8),
    }
    if op_type == "DynamicQuantizeLSTM":
        inputs = "steps w r _ _ _ _ _ scale zero scale zero"
        nodes = [
            node("Transpose", "x", "steps", perm=[1, 0, 2]),
            node(op_type, inputs, "states", domain="com.microsoft", hidden_size=2),
            node("Transpose", "states", perm=[2, 0, 1, 3]),
        ]
    else:
        constants["w"] = constants["w"][0]
        nodes = [node(op_type, "x w scale zero", domain="com.microsoft")]
    model = declared(nodes, (rows, 5, 8), constants, opset=opset)
    report = gimbal.fix(model.SerializeToString(), tmp_path / "out.onnx", threads=1)
    assert (report.verdict, report.evidence) == ("frozen" if rows == 1 else "silent", "proved")
    x = RNG.normal(size=(3, 5, 8)).astype(np.float32) * np.float32([[[1]], [[3]], [[0.2]]])
    assert_rows_are_as_alone(model, report.written, x)


@pytest.mark.parametrize("target", [(0, 5, 8), (-1, 5, 4)], ids=["apart", "merged"])
@pytest.mark.parametrize("reader", ["DequantizeLinear", "MatMulInteger"])
def test_other_readers_of_a_scale_run_row_by_row(reader, target, tmp_path):
    nodes = [
        node("Reshape", "x target", "heads"),
        node("DynamicQuantizeLinear", "heads", "levels scale zero"),
    ]
    if reader == "DequantizeLinear":
        nodes.append(node(reader, "levels scale zero"))
    else:
        nodes.append(node("Transpose", "levels", "keys", perm=[0, 2, 1]))
        nodes.append(node(reader, "levels keys zero zero"))
    model = declared(nodes, (1, 5, 8), {"target": np.array(target)})
    report = gimbal.fix(model.SerializeToString(), tmp_path / "out.onnx", threads=1)
    assert (report.verdict, report.evidence) == ("frozen", "proved")
    assert_rows_are_as_alone(model, report.written, unlike_rows(5, 8))


def test_neighbours_are_looked_up_for_each_row():
    nodes = [
        node("TopK", "x k", "scores nearest"),
        node("ArrayFeatureExtractor", "targets nearest", "found", domain="ai.onnx.ml"),
        node("Reshape", "found shape"),
    ]
    targets = RNG.normal(size=(2, 8)).astype(np.float32)
    constants = {"k": np.array([3]), "targets": targets, "shape": np.array([2, -1, 3])}
    report = gimbal.check(declared(nodes, ("n", 8), constants).SerializeToString(), threads=1)
    assert (report.verdict, report.evidence) == ("healthy", "proved")
    assert report.outputs[0]["batch_axis"] == 1


@pytest.mark.parametrize("rows", [1, "batch"])
@pytest.mark.parametrize("threshold", [0, 100])
def test_shares_of_the_chosen_are_not_vouched_for_even_if_none_is_chosen(rows, threshold, tmp_path):
    nodes = [
        node("Greater", "x threshold", "mask"),
        node("NonZero", "mask", "columns", name="chooser"),
        node("Transpose", "columns", "places"),
        node("GatherND", "x places", "chosen"),
        node("ReduceSum", "chosen", "total"),
        node("Div", "chosen total", "shares"),
        node("ScatterND", "x places shares"),
    ]
    model = declared(nodes, (rows, 8), {"threshold": np.float32(threshold)})
    report = gimbal.fix(model.SerializeToString(), tmp_path / "out.onnx", threads=1)
    assert (report.verdict, report.written) == ("unknown", None)
    assert ("the probes prove nothing" in str(report)) == (threshold > 0)


@pytest.mark.parametrize("is_put_back", [True, False])
def test_sorted_rows_are_unbatchable_only_if_a_run_shows_it(is_put_back):
    nodes = [
        node("Shape", "x", "rows", end=1),
        node("ReduceSum", "x features", "keys", keepdims=0),
        node("TopK", "keys rows", "sorted_keys order"),
        node("Gather", "x order", "sorted"),
        node("TopK", "order rows", "numbers back", largest=0),
        node("Gather", "sorted back") if is_put_back else node("Identity", "sorted"),
    ]
    model = declared(nodes, ("batch", 4), {"features": np.array([1])}).SerializeToString()
    assert gimbal.check(model, probe=False).verdict == "unknown"
    assert gimbal.check(model, threads=1).verdict == ("healthy" if is_put_back else "unbatchable")


def test_an_input_without_a_shape_is_made_up():
    weights = {"w": RNG.normal(size=(2, 3, 3, 3)).astype(np.float32)}
    model = declared([node("Conv", "x w")], (), weights)
    model.graph.input[0].type.tensor_type.ClearField("shape")
    report = gimbal.check(model.SerializeToString(), threads=1)
    assert (report.verdict, report.evidence) == ("healthy", "probed")
    assert "x [...]" in str(report)
