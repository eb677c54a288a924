"""Where the specification says one thing and exported models, with ONNX Runtime, mean another."""

from itertools import product

import numpy as np
import pytest
from support import assert_agrees, make_model, node, run_ort

IMAGE = np.random.default_rng(0).normal(size=(2, 2, 15, 11)).astype(np.float32)


@pytest.mark.parametrize("opset", [13, 20])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("transform", ["align_corners", "half_pixel", "asymmetric"])
def test_interpolation_by_a_scale(transform, mode, opset):
    step = node("Resize", "x _ s", mode=mode, coordinate_transformation_mode=transform)
    for scale in (0.5, 1.05, 2.25):
        constants = {"s": np.float32([1, 1, scale, scale])}
        assert_agrees(
            make_model([step], {"x": IMAGE}, "y", constants, opset), {"x": IMAGE}, run_ort
        )


@pytest.mark.parametrize("shape", [IMAGE.shape, list("nchw")], ids=["fixed", "open"])
@pytest.mark.parametrize(("split", "keepdims"), [(1, 0), (1, 1), ([1, 1], 0)])
def test_unbind(split, keepdims, shape):
    steps = [
        node("SplitToSequence", "x split", "pieces", axis=1, keepdims=keepdims),
        node("SequenceAt", "pieces last"),
    ]
    model = make_model(steps, {"x": IMAGE}, "y", {"split": split, "last": -1}, shapes={"x": shape})
    assert_agrees(model, {"x": IMAGE}, run_ort)


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
def test_a_pool_over_less_than_its_window(op_type):
    for height, kernel, stride in product((1, 2, 4), (3, 4), (2, 3)):
        if height + stride <= kernel:
            continue
        feeds = {"x": IMAGE[:, :, :height].copy()}
        steps = [
            node(op_type, "x", kernel_shape=[kernel, 2], strides=[stride, 2]),
            node("Shape", "y", "s"),
        ]
        for shape in (feeds["x"].shape, list("nchw")):
            assert_agrees(make_model(steps, feeds, "y s", shapes={"x": shape}), feeds, run_ort)


def test_unpooling_restores_an_odd_size():
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    steps = [node("MaxPool", "x", "p at", **window), node("MaxUnpool", "p at shape", **window)]
    peaks = IMAGE[..., :14, :10].reshape(2, 2, 7, 2, 5, 2).max((3, 5))
    model = make_model(steps, {"x": IMAGE}, constants={"shape": IMAGE.shape})
    assert_agrees(model, {"x": IMAGE}, lambda *_: [IMAGE * np.isin(IMAGE, peaks)])


@pytest.mark.parametrize(("across", "scales"), list(product((0, 1), (0, 1))))
def test_the_first_mean_variance_normalization(across, scales):
    step = node("MeanVarianceNormalization", "x", across_channels=across, normalize_variance=scales)
    assert_agrees(make_model([step], {"x": IMAGE}, opset=8), {"x": IMAGE}, run_ort)


def test_a_reduced_axis_may_be_listed_twice():
    model = make_model([node("ReduceSum", "x axes")], {"x": IMAGE}, constants={"axes": [1, -3]})
    assert_agrees(model, {"x": IMAGE}, lambda *_: [IMAGE.sum(1, keepdims=True)])
