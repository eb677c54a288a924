"""What makes a convolution's input runs inside it, and images pass through tokens untransposed."""

import gimbal
import numpy as np
import pytest
from fusion_graphs import Builder, floats, kernels, rng
from odd_data import odd_forms
from support import assert_same, open_session, run


def ints(*values):
    return np.int64(values)


def conv(g, x, inputs, outputs, kernel=(1, 1), **window):
    fan_in = inputs // window.get("group", 1)
    weights = floats(outputs, fan_in, *kernel) / np.float32(8 * np.sqrt(fan_in * np.prod(kernel)))
    return g.Conv(x, weights, floats(outputs), **window)


def branches(*shape):
    """Two images with their channels last, of 8 and 21 channels."""
    g, ones = Builder(x=floats(*shape)), (1,) * (len(shape) - 2)
    return g, conv(g, "x", shape[1], 8, ones), conv(g, "x", shape[1], 21, ones)


def batch_norm(g, x, channels):
    return g.BatchNormalization(x, *(floats(channels) for _ in "sbm"), abs(floats(channels)) + 1)


def finish(g, y):
    """Keeps the channels of the last convolution's output last."""
    return g.Neg(y)


# Most of these have several bands, whatever the cache.
@pytest.mark.parametrize(
    ("shape", "kernel", "window"),
    [
        ((2, 2, 5, 6), (3, 3), {"pads": [1] * 4}),
        ((1, 2, 131, 61), (1, 1), {}),
        ((2, 2, 131, 61), (3, 3), {"pads": [1] * 4}),
        ((1, 2, 131, 61), (3, 3), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ((1, 2, 131, 61), (3, 2), {"pads": [5, 0, 2, 1], "dilations": [3, 1]}),
        ((1, 2, 131, 61), (1, 1), {"pads": [300, 0, 300, 0], "strides": [5, 3]}),
        ((1, 2, 131, 61), (5, 5), {"pads": [2] * 4, "group": 29}),
        ((67, 2, 11, 11), (3, 3), {}),
        ((1, 2, 8001), (7,), {"pads": [9, 9], "dilations": [3]}),
        ((1, 2, 27, 17, 17), (3, 3, 3), {"pads": [1] * 6}),
    ],
)
def test_concat_normalization_and_activation(shape, kernel, window):
    g, a, b = branches(*shape)
    y = conv(g, g.Relu(batch_norm(g, g.Concat(a, b, axis=1), 29)), 29, 29, kernel, **window)
    assert kernels(g, finish(g, y)).keys() == {"Conv", "PrologueConv", "Neg", "Transpose"}


@pytest.mark.parametrize("shape", [(3, 2, 6, 5), (2, 2, 131, 61)])
def test_statistics_of_each_image_and_a_residual(shape):
    g, a, b = branches(*shape)
    g.feeds["x"] *= np.float32(10 * np.arange(1, shape[0] + 1))[:, None, None, None]
    normalized = g.LeakyRelu(g.InstanceNormalization(b, floats(21), floats(21)))
    y = g.Relu(g.Add(conv(g, normalized, 21, 8, (3, 3), pads=[1] * 4), a))
    counts = kernels(g, finish(g, y))
    assert (counts["PrologueConv"], counts["InstanceNormalization"], counts["Add"]) == (1, 1, 0)


def test_nested_concats_and_halves_of_an_image():
    g, a, b = branches(1, 2, 40, 41)
    first = g.Concat(a, g.Slice(b, ints(3), ints(16), ints(1)), axis=1)
    second = g.Concat(first, conv(g, g.Sigmoid(first), 21, 5), axis=-3)
    counts = kernels(g, finish(g, conv(g, second, 26, 8)))
    assert counts == {"Conv": 2, "PrologueConv": 2, "Neg": 1, "Transpose": 1}


def test_odd_data_in_a_prologue():
    g, a, b = branches(1, 2, 9, 9)
    model = g.model(finish(g, conv(g, g.Relu(batch_norm(g, g.Concat(a, b, axis=1), 29)), 29, 8)))
    fused, plain = open_session(model), open_session(model, "ORT_DISABLE_ALL")
    with np.errstate(all="ignore"):
        for _, x in odd_forms(rng, g.feeds["x"]):
            size = np.nan_to_num(abs(x).max(1, keepdims=True), posinf=1) + 1
            assert_same(*(session.run(None, {"x": x})[0] / size for session in (fused, plain)))


def test_parts_of_other_sizes_are_still_refused():
    g = Builder(x=floats(1, 2, 4, 4), z=floats(1, 2, 4, 4))
    y = finish(g, conv(g, g.Concat(conv(g, "x", 2, 8), conv(g, "z", 2, 8), axis=1), 16, 8))
    shapes = {"x": [1, 2, "h", 4], "z": [1, 2, "other", 4]}
    assert "Concat" not in kernels(g, y, shapes=shapes)
    with pytest.raises(Exception, match="must be equal"):
        run(g.model(y, shapes=shapes), g.feeds | {"z": floats(1, 2, 3, 4)})


def test_what_is_needed_whole_or_joins_rows_is_left(capsys):
    g, a, b = branches(1, 2, 4, 4)
    joined, rows = g.Concat(a, b, axis=1), g.Concat(a, a, axis=2)
    outputs = [joined, finish(g, conv(g, joined, 29, 8)), finish(g, conv(g, rows, 8, 8))]
    assert kernels(g, *outputs)["Concat"] == 2
    options = gimbal.SessionOptions()
    options.log_severity_level = 0
    gimbal.InferenceSession(g.model(*outputs).SerializeToString(), options)
    assert "Concat node that makes" in capsys.readouterr().err


def group_norm(g, x, grouped=(0, 4, -1), scale=(8, 1, 1)):
    groups = g.InstanceNormalization(g.Reshape(x, ints(*grouped)), floats(4), floats(4))
    return g.Add(g.Mul(g.Reshape(groups, g.Shape(x)), floats(*scale)), floats(1, 8, 1, 1))


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        ({}, set()),
        ({"scale": (8,)}, {"Mul", "Add"}),
        ({"grouped": (1, 4, -1)}, {"InstanceNormalization", "Mul", "Add"}),
    ],
)
def test_spelled_out_group_normalization(settings, left):
    g = Builder(x=floats(2, 8, 3, 8))
    assert kernels(g, group_norm(g, "x", **settings)).keys() - {"GroupNormalization"} == left


@pytest.mark.parametrize(
    ("scale", "folds"), [((20,), True), ((1, 1, 20), True), ((6, 1), False), ((), False)]
)
def test_a_scale_for_each_column_joins_the_weights(scale, folds):
    g = Builder(x=floats(2, 6, 20))
    y = g.Add("x", g.Mul(floats(*scale), g.Add(g.MatMul("x", floats(20, 20)), floats(20))))
    assert (kernels(g, y) == {"Linear": 1}) == folds


def test_a_normalization_of_flattened_tokens_joins_the_weights():
    g = Builder(x=floats(2, 6, 20))
    rows = batch_norm(g, g.Reshape(g.MatMul("x", floats(20, 9)), ints(-1, 9)), 9)
    assert kernels(g, g.Reshape(rows, ints(2, 6, 9))) == {"Linear": 1}


def test_a_scale_that_would_overflow_the_weights_is_left():
    g = Builder(x=floats(3, 4) * np.float32(1e-20))
    y = g.Mul(g.MatMul("x", floats(4, 2) * np.float32(1e20)), np.float32([1e30, 1]))
    assert "Mul" in kernels(g, y)


@pytest.mark.parametrize("batch", [2, "batch"])
def test_images_and_tokens_take_turns_without_transposes(batch):
    g = Builder(x=floats(2, 3, 16, 24))

    def tokens(image):
        return g.Transpose(g.Reshape(image, ints(0, 0, -1)), perm=[0, 2, 1])

    def image(tokens):
        return g.Reshape(g.Transpose(tokens, perm=[0, 2, 1]), ints(0, 0, 16, 24))

    x = g.MatMul(tokens(conv(g, "x", 3, 16)), floats(16, 16))
    x = g.MatMul(g.Tanh(tokens(conv(g, image(x), 16, 16, (3, 3), pads=[1] * 4))), floats(16, 16))
    larger = g.Resize(image(x), "_", np.float32([1, 1, 2, 2]), mode="linear")
    counts = kernels(g, conv(g, larger, 16, 2), shapes={"x": [batch, 3, 16, 24]})
    assert counts == {"Conv": 3, "MatMul": 2, "Resize": 1}


@pytest.mark.parametrize("half", [3, 10, 29])
def test_shuffled_channels_stay_last(half):
    g = Builder(x=floats(1, 2, 40, 40))
    pairs = g.Reshape(conv(g, "x", 2, 4 * half), ints(1, 2, 2 * half, 40, 40))
    shuffled = g.Reshape(g.Transpose(pairs, perm=[0, 2, 1, 3, 4]), ints(1, -1, 40, 40))
    y = conv(g, g.Slice(shuffled, ints(2 * half), ints(4 * half), ints(1)), 2 * half, 2)
    assert kernels(g, y) == {"Conv": 2, "Slice": 1}


def enlarged(g, x, factor, by_sizes=False, **settings):
    if by_sizes:
        return g.Resize(x, "_", "_", g.Mul(g.Shape(x), ints(1, 1, factor, factor)), **settings)
    return g.Resize(x, "_", np.float32([1, 1, factor, factor]), **settings)


@pytest.mark.parametrize("by_sizes", [False, True])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_coarse_parts_are_convolved_before_they_are_enlarged(mode, by_sizes):
    g = Builder(a=floats(2, 40, 2, 3), b=floats(2, 5, 8, 12), c=floats(2, 64, 4, 6))
    parts = enlarged(g, "a", 4, by_sizes, mode=mode), "b", enlarged(g, "c", 2, by_sizes, mode=mode)
    y = g.Relu(conv(g, g.Concat(*parts, axis=1), 109, 16))
    counts = kernels(
        g,
        y,
        shapes={name: ["n", *x.shape[1:]] for name, x in g.feeds.items()} if by_sizes else None,
    )
    # Open batches are not known to agree, and an Add of the two coarse parts would broadcast.
    assert counts["Conv"] + counts["PrologueConv"] == (2 if by_sizes else 3)


@pytest.mark.parametrize(
    ("scales", "kernel", "settings"),
    [
        ([1, 2, 2, 2], (1, 1), {}),
        ([1, 1, 1, 2], (1, 1), {}),
        ([1, 1, 2, 2], (3, 3), {}),
        ([1, 1, 2, 2], (1, 1), {"coordinate_transformation_mode": "tf_crop_and_resize"}),
    ],
)
def test_other_resizes_stay_before_the_convolution(scales, kernel, settings):
    g = Builder(a=floats(1, 64, 3, 3), b=floats(1, 5, 3 * scales[2], 6))
    region = np.float32([0, 0, -0.5, 0, 1, 1, 1, 1])
    larger = g.Resize("a", region, np.float32(scales), extrapolation_value=3.0, **settings)
    counts = kernels(g, conv(g, g.Concat(larger, "b", axis=1), 64 * scales[1] + 5, 16, kernel))
    assert counts["Conv"] + counts["PrologueConv"] == 1


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_the_last_resize_of_a_segmentation_is_planar(mode):
    g = Builder(x=floats(2, 9, 5, 7))
    assert kernels(g, enlarged(g, conv(g, "x", 9, 3), 8, mode=mode)) == {"Conv": 1, "Resize": 1}


@pytest.mark.parametrize("group", [1, 2])
@pytest.mark.parametrize("mode", ["CRD", "DCR"])
def test_a_pixel_shuffle_between_convolutions_is_one_copy(mode, group):
    g = Builder(x=floats(2, 4, 9, 8))
    larger = g.DepthToSpace(g.Relu(conv(g, "x", 4, 72, group=group)), blocksize=3, mode=mode)
    counts = kernels(g, conv(g, larger, 8, 3))
    assert (counts["Conv"], counts.total()) == (2, 3)
