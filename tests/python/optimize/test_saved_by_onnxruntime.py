"""Models that ONNX Runtime has optimized and saved run on the same kernels as their originals."""

import json
import platform
from collections import Counter

import gimbal
import numpy as np
import onnxruntime
import pytest
from command import call
from fusion_graphs import Builder, floats, kernels
from support import assert_agrees, assert_same, open_session, run, run_ort

import onnx

BLOCKED = "com.microsoft.nchwc"
needs_blocks = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="ONNX Runtime has no blocked layout here"
)


def saved(model, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "saved.onnx"), 4
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "saved.onnx")


def steps(model, feeds, folder, level="ORT_ENABLE_ALL"):
    """The kernels that run, with the shapes of their results."""
    options = gimbal.SessionOptions()
    options.graph_optimization_level = getattr(gimbal.GraphOptimizationLevel, level)
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = gimbal.InferenceSession(model.SerializeToString(), options)
    session.run(None, feeds)
    events = json.loads((folder / session.end_profiling()).read_text())
    ran = (event["args"] for event in events if event["cat"] == "Node")
    return Counter((step["kernel"], str(step["output_type_shape"])) for step in ran)


def conv(g, x, outputs, inputs, size=1, **attributes):
    weights = floats(outputs, inputs, size, size) / (size * inputs**0.5)
    return g.Conv(x, weights, floats(outputs), pads=[size // 2] * 4, **attributes)


def mobile_block(g):
    x = g.Relu(conv(g, "x", 20, 3, 3))
    y = g.Sigmoid(conv(g, conv(g, x, 36, 20), 36, 1, 3, group=36))
    return conv(g, g.Tanh(g.Add(conv(g, y, 20, 36), x)), 5, 20)


def branches(g):
    x = conv(g, "x", 32, 3, 3)
    small = g.Add(
        *(pool(x, kernel_shape=[2, 2], strides=[2, 2]) for pool in (g.MaxPool, g.AveragePool))
    )
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    large = g.Resize(small, np.float32([]), np.float32([1, 1, 2, 2]), **options)
    return conv(g, conv(g, g.Concat(large, x, axis=1), 32, 32, 3, group=2), 7, 32)


def smooth_enlargement(g):
    options = {"mode": "linear", "coordinate_transformation_mode": "half_pixel"}
    return g.Resize(conv(g, "x", 6, 3), np.float32([]), np.float32([1, 1, 3, 2]), **options)


def broadcast_sum(g):
    x = conv(g, "x", 16, 3)
    y = g.Relu(g.Add(x, conv(g, g.GlobalMaxPool(x), 16, 16)))
    return g.BatchNormalization(y, *np.abs(floats(4, 16)) + 0.5, epsilon=1e-3)


def channels_last(g):
    x = g.Transpose(g.Reshape("x", np.int64([0, -1, 2, 24])), perm=[0, 3, 1, 2])
    return g.Transpose(conv(g, x, 10, 24), perm=[0, 2, 3, 1])


def pruned(g):
    weights = floats(4, 24, 1, 1)
    weights[:, 15:] = 0
    return g.Conv(g.Abs(conv(g, "x", 24, 3)), weights)


@needs_blocks
@pytest.mark.parametrize(
    "make", [mobile_block, branches, smooth_enlargement, broadcast_sum, channels_last, pruned]
)
def test_blocked_images_give_the_same_results(make, tmp_path):
    g = Builder(x=floats(2, 3, 8, 8))
    model = g.model(make(g), shapes={"x": ["batch", 3, 8, 8]})
    blocked = saved(model, tmp_path)
    assert any(step.domain == BLOCKED for step in blocked.graph.node)
    assert_agrees(blocked, g.feeds, lambda _, feeds: run_ort(model, feeds), atol=1e-4)
    if make in (mobile_block, branches):
        assert steps(blocked, g.feeds, tmp_path, "ORT_DISABLE_ALL") == steps(
            model, g.feeds, tmp_path
        )


@needs_blocks
@pytest.mark.parametrize("opset", [8, 9, 10, 11])
def test_a_blocked_model_is_saved_again_as_standard_onnx(opset, tmp_path):
    g = Builder(x=floats(1, 3, 4, 4))
    x, scales = conv(g, conv(g, "x", 16, 3), 10, 16), np.float32([1, 1, 2, 2])
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    y = {
        8: lambda: g.Upsample(x, scales=scales.tolist()),
        9: lambda: g.Upsample(x, scales),
        10: lambda: g.Resize(x, scales),
        11: lambda: g.Resize(x, np.float32([]), scales, **options),
    }[opset]()
    model = g.model(y, opset=opset)
    settings = gimbal.SessionOptions(optimized_model_filepath=str(tmp_path / "again.onnx"))
    gimbal.InferenceSession(saved(model, tmp_path).SerializeToString(), settings)
    again = onnx.load(tmp_path / "again.onnx")
    assert {step.domain for step in again.graph.node} == {""}
    assert_same(run_ort(again, g.feeds), run_ort(model, g.feeds))


@needs_blocks
def test_the_batch_of_a_blocked_model_is_opened(tmp_path):
    g = Builder(x=floats(1, 3, 4, 4))
    model = g.model(g.Reshape(mobile_block(g), np.int64([1, -1])))
    saved(model, tmp_path)
    call("fix", tmp_path / "saved.onnx", "-o", tmp_path / "open.onnx")
    x = floats(3, 3, 4, 4)
    want = np.concatenate([run_ort(model, {"x": row[None]})[0] for row in x])
    for runtime in (gimbal, onnxruntime):
        session = open_session(tmp_path / "open.onnx", runtime=runtime)
        assert_same(session.run(None, {"x": x}), [want])


def by_hand(block, outputs, inputs, spread=0):
    """One convolution, as a machine with this block size saves it, and the original."""
    weights = floats(outputs, inputs, 3, 3) * np.exp(spread * floats(outputs, 1, 1, 1)) / 20
    padded = np.pad(weights, [(0, -outputs % block), (0, -inputs % block), (0, 0), (0, 0)])
    split = padded.reshape(len(padded) // block, block, -1, block, 9)
    g, plain = (
        Builder(x=np.cos(np.arange(inputs * 16, dtype=np.float32)).reshape(1, -1, 4, 4))
        for _ in "gp"
    )
    x = g.ReorderInput("x", domain=BLOCKED)
    y = g.Conv(x, split.transpose(0, 2, 4, 3, 1).reshape(padded.shape), domain=BLOCKED)
    model = g.model(g.ReorderOutput(y, channels=outputs, domain=BLOCKED))
    model.opset_import.add(domain=BLOCKED, version=1)
    return model, g.feeds, plain.model(plain.Conv("x", weights))


@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize("layer", [(24, 32), (20, 20), (256, 32, 0.5)], ids=str)
def test_the_block_size_is_found_from_the_file(block, layer, capfd):
    model, feeds, plain = by_hand(block, *layer)
    session = gimbal.InferenceSession(model.SerializeToString())
    assert_same(session.run(None, feeds), run_ort(plain, feeds))
    assert "blocks" not in capfd.readouterr().err


def test_a_block_size_that_the_file_does_not_show_is_never_silent(capfd):
    try:
        gimbal.InferenceSession(by_hand(16, 256, 32)[0].SerializeToString())
        said = capfd.readouterr().err
    except Exception as error:
        said = str(error)
    assert "blocks of 8 or 16" in said


def without_reorder_input(graph):
    graph.node[1].input[0] = "x"


def without_reorder_output(graph):
    graph.output[0].name = graph.node[1].output[0]


def with_softmax(graph):
    graph.node[2].CopyFrom(
        onnx.helper.make_node("Softmax", graph.node[2].input, graph.node[2].output)
    )


def with_more_channels(graph):
    graph.node[2].attribute[0].i = 25


def with_variable_filter(graph):
    graph.node[1].input[1] = "x"


def with_broken_blocks(graph):
    graph.initializer[0].dims[:] = [12, 64, 3, 3]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (without_reorder_input, "not an image that ReorderInput"),
        (without_reorder_output, "needs a ReorderOutput"),
        (with_softmax, "needs a ReorderOutput.*Softmax"),
        (with_more_channels, "channels is 25"),
        (with_variable_filter, "constant filter"),
        (with_broken_blocks, "no whole blocks"),
    ],
)
def test_blocks_that_cannot_be_followed_are_refused(damage, words):
    model, feeds, _ = by_hand(8, 24, 32)
    damage(model.graph)
    with pytest.raises(Exception, match=words):
        run(model, feeds)


def test_quantized_images_stay_channels_last(tmp_path):
    g = Builder(x=np.uint8(np.abs(floats(2, 8, 6, 6)) * 40))
    scale, zero = np.float32(0.25), np.uint8(100)

    def layer(x):
        weights = np.int8(floats(8, 8, 3, 3) * 8)
        return g.QLinearConv(
            x, scale, zero, weights, 1 / 128, np.int8(0), scale, zero, pads=[1] * 4
        )

    x = g.MaxPool(layer("x"), kernel_shape=[2, 2])
    y = g.QLinearAdd(layer(x), scale, zero, x, scale, zero, scale, zero, domain="com.microsoft")
    model = g.model(layer(y))
    optimized = saved(model, tmp_path)
    assert "NhwcMaxPool" in {step.op_type for step in optimized.graph.node}
    assert_agrees(optimized, g.feeds, lambda _, feeds: run(model, feeds))
    ran = Counter(kernel for kernel, _ in steps(optimized, g.feeds, tmp_path).elements())
    assert ran == {"QuantizedConv": 3, "NhwcMaxPool": 1, "Transpose": 2}


@pytest.mark.parametrize("rotates", [0, 1])
def test_attention_is_found_behind_a_fused_product(rotates):
    keys = floats(5, 2, 3, 8) if rotates else floats(2, 3, 5, 8)
    g = Builder(q=floats(2, 3, 4, 8), k=keys, v=floats(2, 3, 5, 8))
    options = {"alpha": 0.3, "transB": 1, "transBatchB": rotates, "domain": "com.microsoft"}
    ran = kernels(g, g.MatMul(g.Softmax(g.FusedMatMul("q", "k", **options)), "v"))
    assert not {"Softmax", "FusedMatMul", "Mul"} & ran.keys()


@pytest.mark.parametrize("op_type", ["BiasGelu", "FastGelu"])
def test_a_product_takes_in_a_biased_activation(op_type):
    g = Builder(x=floats(2, 3, 8))
    y = getattr(g, op_type)(g.MatMul("x", floats(8, 6)), floats(6), domain="com.microsoft")
    assert kernels(g, y) == {"Linear": 1}
