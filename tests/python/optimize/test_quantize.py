"""`gimbal quantize` and `gimbal compare`. ONNX Runtime is the oracle for what the results mean."""

from pathlib import Path

import gimbal
import numpy as np
import onnxruntime
import pytest
from command import call, call_json, error_of, in_digits_folder  # noqa: F401
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from support import make_model, node, run, run_ort

import onnx

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def save(model, path, *output_shape):
    output = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, output_shape)
    model.graph.output[0].CopyFrom(output)
    onnx.save(model, path)
    return path


def residual_network(opset=17):
    nodes = [
        node("Conv", "x w1 b1", "c1", pads=[1] * 4, name="stem"),
        node("Relu", "c1", "r1"),
        node("MaxPool", "r1", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "p w2", "c2", pads=[1] * 4, name="inner"),
        node("Add", "c2 p", "sum", name="join"),
        node("GlobalAveragePool", "sum", "mean"),
        node("Flatten", "mean", "flat"),
        node("Gemm", "flat w3 b3", transB=1, name="head"),
    ]
    weights = {"w1": normal(8, 3, 3, 3), "b1": normal(8), "w2": normal(8, 8, 3, 3) / 8}
    weights["w1"][0] *= 1e-9  # A dead channel, whose bias must still fit in 32 bits
    weights |= {"w3": normal(5, 8), "b3": normal(5)}
    shapes = {"x": ["batch", 3, 8, 8]}
    model = make_model(nodes, {"x": normal(1, 3, 8, 8)}, "y", weights, opset, shapes)
    return save(model, "net.onnx", "batch", 5)


def encoder():
    nodes = [
        node("Gather", "table ids", "rows", name="embed"),
        node("Mul", "rows gain", "scaled"),
        node("MatMul", "scaled w1", "wide", name="up"),
        node("Tanh", "wide", "bent"),
        node("MatMul", "bent w2", name="down"),
    ]
    weights = {"table": normal(200, 48), "w1": normal(48, 70) / 7, "w2": normal(70, 9)}
    shapes = {"ids": ["batch", "seq"], "gain": ["batch", "seq", 1]}
    return save(
        make_model(nodes, tokens(), "y", weights, 17, shapes), "encoder.onnx", "batch", "seq", 9
    )


def tokens():
    return {"ids": RNG.integers(200, size=(3, 11)), "gain": 1 + normal(3, 11, 1) / 9}


def write_samples(folder, samples):
    Path(folder).mkdir(parents=True)
    for index, sample in enumerate(samples):
        np.save(f"{folder}/{index:02}.npy", sample)
    return folder


def assert_close_everywhere(original, quantized, feeds, limit):
    onnx.checker.check_model(quantized, full_check=True)
    before, after = onnx.load(original).graph, onnx.load(quantized).graph
    assert (after.input, after.output) == (before.input, before.output)
    assert {n.name for n in before.node} - {""} <= {n.name for n in after.node}
    want, meant = run_ort(original, feeds)[0], run_ort(quantized, feeds)[0]
    assert 1e-5 < error(meant, want) < limit
    assert error(run(quantized, feeds)[0], meant) < limit / 2


@pytest.mark.parametrize(("opset", "flags"), [(17, []), (17, ["--percentile", "99.99"]), (11, [])])
def test_static(opset, flags):
    model, samples = residual_network(opset), normal(20, 2, 3, 8, 8)
    folder = write_samples("samples", samples.astype(np.float64))
    done = call("quantize", model, "-o", "q.onnx", "--calibrate", folder, *flags)
    assert done.stderr.count("converted to float") == 1
    assert ("one scale each" in done.stdout) == (opset < 13)
    assert_close_everywhere(model, "q.onnx", {"x": samples[3]}, 0.04)
    graph = onnx.load("q.onnx").graph
    makers = {n.output[0]: n.op_type for n in graph.node}
    read = [
        name for n in graph.node if n.name in ("stem", "inner", "join", "head") for name in n.input
    ]
    assert {makers[name] for name in read} == {"DequantizeLinear"}


def test_a_percentile_ignores_an_outlier():
    model, samples = residual_network(), normal(40, 4, 3, 8, 8)
    samples[0, 0, 0, 0, 0] = 900
    errors = []
    for percentile in (100, 99):
        gimbal.quantize(model, "q.onnx", calibrate=samples, percentile=percentile)
        errors.append(gimbal.compare(model, "q.onnx", samples[1]).outputs[0]["relative_error"])
    assert errors[1] < errors[0] / 2


@pytest.mark.parametrize(("flags", "limit", "share"), [([], 0.03, 0.4), (["--int4"], 0.2, 0.8)])
def test_without_samples(flags, limit, share):
    report = call_json("quantize", encoder(), "-o", "q.onnx", *flags)
    assert report["bytes_after"] == Path("q.onnx").stat().st_size < share * report["bytes_before"]
    assert_close_everywhere("encoder.onnx", "q.onnx", tokens(), limit)


def test_several_inputs_have_a_folder_each_and_the_reported_error_is_the_real_one():
    model, feeds = encoder(), tokens()
    for name, array in feeds.items():
        write_samples(f"samples/{name}", [array])
    report = call_json("quantize", model, "-o", "q.onnx", "--calibrate", "samples")
    real = error(run("q.onnx", feeds)[0], run_ort(model, feeds)[0])
    assert report["outputs"][0]["relative_error"] == pytest.approx(real, rel=0.01)
    stages = []
    gimbal.quantize(
        model, "p.onnx", calibrate="samples", progress=lambda *told: stages.append(told)
    )
    assert Path("p.onnx").read_bytes() == Path("q.onnx").read_bytes()
    assert stages == [("calibrating", 0, 1), ("measuring", 0, 1)]


def assert_calibrated_on(model, samples):
    """The command and Python find just these in the folder `samples`."""
    gimbal.quantize(model, "want.onnx", calibrate=samples)
    report = call_json("quantize", model, "-o", "command.onnx", "--calibrate", "samples")
    assert report["samples"] == gimbal.quantize(model, "python.onnx", calibrate="samples").samples
    assert report["samples"] == len(samples)
    for path in ("command.onnx", "python.onnx"):
        assert Path(path).read_bytes() == Path("want.onnx").read_bytes()


def test_samples_in_a_subfolder_for_each_class():
    samples = normal(6, 2, 3, 8, 8)
    write_samples("samples/cat", samples[:2])
    write_samples("samples/собака/old", samples[2:5])
    np.savez_compressed("samples/cat/LAST.npz", x=samples[5], label=1)
    write_samples("samples/.ipynb_checkpoints", 99 * samples)
    Path("samples/cat/._00.npy").write_text("from a Mac")
    Path("samples/cat/circle").symlink_to("..")
    assert_calibrated_on(residual_network(), samples)


def test_several_inputs_share_npz_files():
    samples = [tokens(), tokens()]
    Path("samples/class").mkdir(parents=True)
    for index, feeds in enumerate(samples):
        np.savez(f"samples/class/{index}.npz", **feeds)
    assert_calibrated_on(model := encoder(), samples)
    np.savez("samples/class/2.npz", ids=tokens()["ids"])
    words = ["quantize", model, "-o", "q.onnx", "--calibrate", "samples"]
    assert 'no array for input "gain"' in error_of(*words)


def test_files_that_are_no_samples_are_named_and_samples_are_not_overwritten():
    Path("samples").mkdir()
    Path("samples/scan.gif").write_bytes(b"GIF89a")
    words = ["quantize", "digits.onnx", "--calibrate", "samples", "-o"]
    assert '"scan.gif" (a GIF image)' in error_of(*words, "q.onnx")
    Path("seven.png").rename("samples/seven.png")
    assert '"scan.gif"' in call(*words, "q.onnx").stderr
    assert "overwrite" in error_of(*words, "samples/seven.png")


def test_the_layer_that_loses_most_is_named_and_can_be_spared():
    model = onnx.load(encoder())
    weights = onnx.numpy_helper.to_array(model.graph.initializer[1]).copy()
    table = onnx.numpy_helper.to_array(model.graph.initializer[0]).copy()
    table[:, 0], weights[0] = 0, 30  # Huge weights on a silent feature coarsen all the others
    for index, (array, name) in enumerate([(table, "table"), (weights, "w1")]):
        model.graph.initializer[index].CopyFrom(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, "encoder.onnx")
    whole = call_json("quantize", "encoder.onnx", "-o", "q.onnx")
    assert whole["layers"][0]["node"] == "up"
    spared = call_json("quantize", "encoder.onnx", "-o", "q.onnx", "--keep-float", "up")
    assert {layer["node"] for layer in spared["layers"]} == {"embed", "down"}
    assert spared["outputs"][0]["relative_error"] < whole["outputs"][0]["relative_error"] / 5


@pytest.mark.parametrize(
    ("samples", "flags", "message"),
    [
        ([], [], '"samples" is empty'),
        (
            [normal(1, 3, 8, 8), normal(1, 4, 8, 8)],
            [],
            '"01.npy": input "x" must have size 3 on axis 1',
        ),
        ([normal(1, 3, 8, 8), normal(1, 3, 8, 8) * np.nan], [], '"01.npy": input "x" holds NaN'),
        ([normal(1, 3, 8, 8)], ["--keep-float", "tail"], 'no node "tail"'),
        ([normal(1, 3, 8, 8)], ["--percentile", "5"], "above 50"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(samples, flags, message):
    words = [
        "quantize",
        residual_network(),
        "-o",
        "q.onnx",
        "--calibrate",
        write_samples("samples", samples),
    ]
    assert message in error_of(*words, *flags)
    assert not Path("q.onnx").exists()


def test_an_exception_from_a_sample_comes_through():
    with pytest.raises(Exception, match="'gain' is missing"):
        gimbal.quantize(encoder(), "q.onnx", calibrate=[{"ids": tokens()["ids"]}])
    assert not Path("q.onnx").exists()


def test_a_silent_model_is_refused_and_a_frozen_one_is_warned_of():
    nodes = [node("MatMul", "x w", "h"), node("Reshape", "h to", name="merge")]
    constants = {"w": normal(4, 4), "to": np.array([1, -1])}
    model = make_model(nodes, {"x": normal(1, 4)}, "y", constants, shapes={"x": ["batch", 4]})
    done = call("quantize", save(model, "silent.onnx", "batch", 4), "-o", "q.onnx", status=4)
    assert "merge" in done.stdout and not Path("q.onnx").exists()
    assert (
        "gimbal fix digits.onnx"
        in call("quantize", "digits.onnx", "-o", "q.onnx", "--calibrate", images()).stdout
    )


def test_samples_are_not_joined_along_an_axis_that_is_no_batch():
    nodes = [node("Softmax", "x", "shares", axis=0), node("MatMul", "shares w")]
    shapes = {"x": ["points", 16]}
    model = make_model(nodes, {"x": normal(2, 16)}, "y", {"w": normal(16, 8)}, shapes=shapes)
    samples = [normal(2 + index % 2, 16) for index in range(20)]
    write_samples("samples", samples)
    call("quantize", save(model, "set.onnx", "points", 8), "-o", "q.onnx", "--calibrate", "samples")
    for x in samples[:2]:  # Joined samples would have far smaller shares, and these would saturate
        assert error(run_ort(onnx.load("q.onnx"), {"x": x})[0], run_ort(model, {"x": x})[0]) < 0.02


def images():
    Path("images").mkdir()
    for image in Path().glob("*.png"):
        image.rename(Path("images") / image.name)
    return "images"


def test_the_example_loses_under_one_point_of_accuracy():
    data = load_digits()
    pixels = (data.images[:, None] / 16).astype(np.float32)
    seen, unseen, _, digits = train_test_split(
        pixels, data.target, test_size=0.2, random_state=0, stratify=data.target
    )
    gimbal.fix("digits.onnx", "open.onnx")
    gimbal.quantize("open.onnx", "q.onnx", calibrate=np.split(seen[:200], 10))
    before, after = (
        (run(m, {"image": unseen})[0].argmax(1) == digits).mean() for m in ("open.onnx", "q.onnx")
    )
    assert before > 0.95 and after > before - 0.01


def test_compare_finds_where_two_models_part():
    model = onnx.load(residual_network())
    assert call_json("compare", "net.onnx", "net.onnx")["parting"] is None
    changed = onnx.numpy_helper.to_array(model.graph.initializer[2]) * 1.25
    model.graph.initializer[2].CopyFrom(onnx.numpy_helper.from_array(changed, "w2"))
    onnx.save(model, "other.onnx")
    np.save("x.npy", x := normal(2, 3, 8, 8))
    report = call_json("compare", "net.onnx", "other.onnx", "x.npy")
    assert (report["parting"]["node"], report["parting"]["relative_error"]) == (
        "inner",
        pytest.approx(0.25, 1e-3),
    )
    real = error(*(run_ort(path, {"x": x})[0] for path in ("other.onnx", "net.onnx")))
    assert report["outputs"][0]["relative_error"] == pytest.approx(real, 1e-3)
    assert 'tensor "c2"' in call("compare", "net.onnx", "other.onnx").stdout


def test_the_rounding_errors_of_a_convolution_cancel():
    weights, feeds = normal(4, 60, 3, 3), {"x": normal(1, 60, 5, 5)}
    save(make_model([node("Conv", "x w")], feeds, "y", {"w": weights}), "conv.onnx", 1, 4, 3, 3)
    gimbal.quantize("conv.onnx", "int8.onnx", calibrate=[feeds])
    stored = (onnx.numpy_helper.to_array(t) for t in onnx.load("int8.onnx").graph.initializer)
    (levels,) = (array for array in stored if array.shape == weights.shape)
    errors = weights / np.abs(weights).max(axis=(1, 2, 3), keepdims=True) * 127 + 128 - levels
    assert np.abs(errors).max() <= 0.751
    assert np.abs(errors.sum(axis=(1, 2, 3))).max() <= 0.501
    assert errors.sum(axis=(2, 3)).std() < 0.5  # Rounding to nearest gives 0.87


def test_onnxruntime_does_not_saturate_on_the_largest_weights():
    """With int8 weights it would, where an x86 processor lacks VNNI."""
    feeds = {"x": np.ones((1, 32, 4, 4), np.float32)}
    weights = {"w": np.ones((32, 32, 1, 1), np.float32), "v": np.ones((8, 32, 1, 1), np.float32)}
    nodes = [node("Conv", "x w", "h"), node("Conv", "h v")]
    save(make_model(nodes, feeds, "y", weights), "conv.onnx", 1, 8, 4, 4)
    gimbal.quantize("conv.onnx", "q.onnx", calibrate=[feeds])
    assert onnx.TensorProto.INT8 not in {t.data_type for t in onnx.load("q.onnx").graph.initializer}
    session = onnxruntime.InferenceSession("q.onnx", providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, feeds)[0], 32 * 32, rtol=0.01)
