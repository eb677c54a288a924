"""The operators on images, with random attributes and odd shapes, against independent oracles."""

import itertools
import math

import gimbal
import numpy as np
import pytest
from support import assert_agrees, assert_same, make_model, node, run, run_ort, run_reference

REFUSALS = (gimbal.Fail, gimbal.InvalidArgument, gimbal.InvalidGraph, gimbal.RuntimeException)


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def between(rng, low, high, count=None):
    return rng.integers(low, high + 1, count).tolist()


def random_window(rng, rank):
    """Attributes, and spatial sizes that they fit."""
    kernel, dilations = between(rng, 1, 3, rank), between(rng, 1, 2, rank)
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    window = {"kernel_shape": kernel, "dilations": dilations, "strides": between(rng, 1, 3, rank)}
    if rng.random() < 0.3:
        window["auto_pad"] = str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
    else:
        window["pads"] = [between(rng, 0, k - 1) for k in kernel * 2]
    return window, [span + between(rng, 0, 18 // rank) for span in spans]


def window_taps(window, sizes):
    """For each axis and output position: the taps' positions, and the padded extent."""
    axes = []
    for i, size in enumerate(sizes):
        stride, dilation = window["strides"][i], window["dilations"][i]
        span = (window["kernel_shape"][i] - 1) * dilation + 1
        before, after = window.get("pads", [0] * 2 * len(sizes))[i :: len(sizes)]
        if window.get("auto_pad", "").startswith("SAME"):
            total = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
            before = total // 2 if window["auto_pad"] == "SAME_UPPER" else total - total // 2
            after = total - before
        slack = stride - 1 if window.get("ceil_mode") and "pads" in window else 0
        starts = range(-before, min(size + after - span + slack + 1, size), stride)
        axes.append([(range(start, start + span, dilation), size + after) for start in starts])
    return axes


def plain_pool(x, window, reduce):
    """`reduce` gets the elements inside the image, and the number of taps inside the padding."""
    axes = window_taps(window, x.shape[2:])
    y = np.zeros((*x.shape[:2], *map(len, axes)))
    for position in np.ndindex(y.shape[2:]):
        taps = [axis[p] for axis, p in zip(axes, position, strict=True)]
        inside = [[p for p in t if 0 <= p < n] for (t, _), n in zip(taps, x.shape[2:], strict=True)]
        values = np.stack([x[(..., *p)] for p in itertools.product(*inside)], -1)
        y[(..., *position)] = reduce(values, math.prod(sum(p < end for p in t) for t, end in taps))
    return y.astype(x.dtype)


@pytest.mark.parametrize("seed", range(50))
def test_conv(seed):
    rng = np.random.default_rng(seed)
    window, sizes = random_window(rng, between(rng, 1, 3))
    group, inputs, outputs = (int(rng.choice(c)) for c in ([1, 1, 3, 17], [1, 3, 9], [1, 2, 19]))
    dtype = np.float64 if seed % 10 == 0 else np.float32
    x = normal(rng, between(rng, 1, 2), group * inputs, *sizes, dtype=dtype)
    w = normal(rng, group * outputs, inputs, *window["kernel_shape"], dtype=dtype)
    weights = {"w": w, "b": normal(rng, group * outputs, dtype=dtype)}
    feeds = {"x": x} | (weights if seed % 3 == 0 else {})
    model = make_model(
        [node("Conv", "x w b", group=group, **window)],
        feeds,
        constants={} if seed % 3 == 0 else weights,
    )

    axes = window_taps(window, sizes)
    y = np.zeros((len(x), group, outputs, *map(len, axes))) + weights["b"].reshape(
        group, outputs, *[1] * len(sizes)
    )
    grouped_x, grouped_w = (
        x.reshape(len(x), group, inputs, *sizes),
        w.reshape(group, outputs, *w.shape[1:]),
    )
    for position, tap in itertools.product(np.ndindex(y.shape[3:]), np.ndindex(w.shape[2:])):
        pixel = [axis[p][0][t] for axis, p, t in zip(axes, position, tap, strict=True)]
        if all(0 <= p < n for p, n in zip(pixel, sizes, strict=True)):
            y[(..., *position)] += np.einsum(
                "ngc,gmc->ngm", grouped_x[(..., *pixel)], grouped_w[(..., *tap)]
            )
    want = [y.reshape(len(x), -1, *y.shape[3:]).astype(dtype)]
    assert_agrees(model, feeds, lambda *_: want, atol=1e-4)


@pytest.mark.parametrize("seed", range(25))
def test_conv_transpose(seed):
    rng = np.random.default_rng(seed)
    window, sizes = random_window(rng, between(rng, 1, 3))
    if "auto_pad" in window:
        window["kernel_shape"] = [k + 2 for k in window["kernel_shape"]]
    else:
        window["output_padding"] = [between(rng, 0, s - 1) for s in window["strides"]]
    group, inputs, outputs = (int(rng.choice(c)) for c in ([1, 1, 5], [1, 9], [1, 10]))
    feeds = {"x": normal(rng, 2, group * inputs, *sizes)}
    weights = {
        "w": normal(rng, group * inputs, outputs, *window["kernel_shape"]),
        "b": normal(rng, group * outputs),
    }
    model = make_model(
        [node("ConvTranspose", "x w b", group=group, **window)], feeds, constants=weights
    )
    assert_agrees(model, feeds, run_ort, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "pads", "want"),
    [
        ((0, 2, 4, 4), 0, (0, 3, 3, 3)),
        ((2, 0, 4, 4), 0, (2, 3, 3, 3)),
        ((2, 1, 0, 3), 1, (2, 3, 1, 4)),
    ],
)
def test_conv_of_nothing_is_the_bias(shape, pads, want):
    feeds, bias = {"x": np.ones(shape, np.float32)}, np.float32([1, 2, 3])
    constants = {"w": np.ones((3, shape[1], 2, 2), np.float32), "b": bias}
    model = make_model([node("Conv", "x w b", pads=[pads] * 4)], feeds, constants=constants)
    assert_agrees(model, feeds, lambda *_: [np.broadcast_to(bias[:, None, None], want)])


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", []),
        ("Tanh", []),
        ("LeakyRelu", [0.2]),
        ("Clip", [-0.5, 1.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
def test_fused_conv(activation, parameters):
    rng = np.random.default_rng(0)
    feeds = {"x": normal(rng, 2, 9, 5, 6), "z": normal(rng, 2, 4, 3, 4)}
    attributes = {"activation": activation} | (
        {"activation_params": parameters} if parameters else {}
    )
    fused = node("FusedConv", "x w b z", domain="com.microsoft", **attributes)
    model = make_model(
        [fused], feeds, constants={"w": normal(rng, 4, 9, 3, 3), "b": normal(rng, 4)}
    )
    assert_agrees(model, feeds, run_ort)


POOLS = {
    "max": ("MaxPool", {}, lambda values, _: values.max(-1)),
    "average": ("AveragePool", {}, lambda values, _: values.mean(-1)),
    "padded": ("AveragePool", {"count_include_pad": 1}, lambda values, taps: values.sum(-1) / taps),
    "norm": ("LpPool", {"p": 3}, lambda values, _: (abs(values) ** 3).sum(-1) ** (1 / 3)),
}


@pytest.mark.parametrize("kind", POOLS)
@pytest.mark.parametrize("seed", range(12))
def test_pooling(kind, seed):
    rng = np.random.default_rng(seed)
    op_type, attributes, reduce = POOLS[kind]
    window, sizes = random_window(rng, between(rng, 1, 3))
    window["ceil_mode"] = seed % 2 if "pads" in window else 0
    x = normal(
        rng, 2, int(rng.choice([1, 3, 37])), *sizes, dtype=np.float32 if seed % 4 else np.float64
    )
    x.flat[seed] = np.nan
    model = make_model([node(op_type, "x", **window, **attributes)], {"x": x}, opset=22)
    assert_agrees(model, {"x": x}, lambda *_: [plain_pool(x, window, reduce)])


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("shape", [(2, 3, 9), (2, 3, 6, 7), (1, 2, 4, 5, 6)])
def test_max_pool_indices(shape, order):
    rank = len(shape) - 2
    feeds = {"x": normal(np.random.default_rng(0), *shape)}
    window = {"kernel_shape": [3] * rank, "strides": [2] * rank, "pads": [1] * 2 * rank}
    model = make_model([node("MaxPool", "x", "y i", storage_order=order, **window)], feeds, "y i")
    assert_agrees(model, feeds, run_ort)


@pytest.mark.parametrize("shape", [(2, 3, 1), (2, 70, 5, 7), (1, 2, 11, 13, 17)])
def test_global_pooling(shape):
    x = normal(np.random.default_rng(0), *shape)
    x.flat[-1] = np.nan
    axes = {"axis": tuple(range(2, x.ndim)), "keepdims": True}
    nodes = [node(f"Global{kind}Pool", "x", kind) for kind in ("Max", "Average", "Lp")]
    want = [x.max(**axes), x.mean(**axes), np.sqrt((x * x).sum(**axes))]
    assert_agrees(
        make_model(nodes, {"x": x}, "Max Average Lp", opset=22), {"x": x}, lambda *_: want
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(2, 6, 5), (2, 6, 70, 90), (1, 18, 3, 2, 4)])
@pytest.mark.parametrize("op_type", ["Instance", "Group", "Batch"])
def test_normalization_under_a_large_mean(op_type, shape, dtype):
    rng = np.random.default_rng(0)
    x = normal(rng, *shape, dtype=dtype) + 3000
    constants = {name: normal(rng, shape[1], dtype=dtype) for name in ("scale", "bias")}
    exact = x.astype(np.float64).reshape(shape[0], 3 if op_type == "Group" else shape[1], -1)
    axes = {"axis": (0, 2) if op_type == "Batch" else 2, "keepdims": True}
    unit = ((exact - exact.mean(**axes)) / np.sqrt(exact.var(**axes) + 1e-5)).reshape(
        *shape[:2], -1
    )
    want = (unit * constants["scale"][:, None] + constants["bias"][:, None]).reshape(shape)
    normalization = {
        "Instance": node("InstanceNormalization", "x scale bias"),
        "Group": node("GroupNormalization", "x scale bias", num_groups=3),
        "Batch": node("BatchNormalization", "x scale bias bias bias", "y m v", training_mode=1),
    }[op_type]
    model = make_model([normalization], {"x": x}, constants=constants)
    assert_agrees(model, {"x": x}, lambda *_: [want.astype(dtype)], atol=1e-4)


@pytest.mark.parametrize("size", [1, 4, 5])
def test_local_response_normalization(size):
    x = normal(np.random.default_rng(0), 2, 7, 3, 4)
    padded = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), (0, 0), (0, 0)])
    sums = sum(padded[:, i : i + 7] for i in range(size))
    beta = 0.75 if size == 5 else 0.5
    model = make_model([node("LRN", "x", size=size, alpha=0.5, beta=beta)], {"x": x})
    assert_agrees(model, {"x": x}, lambda *_: [x / (1 + 0.5 / size * sums) ** beta])


@pytest.mark.parametrize("seed", range(80))
def test_resize(seed):
    rng = np.random.default_rng(seed)
    rank = between(rng, 1, 4)
    mode = str(rng.choice(["nearest", "linear", "cubic"]))
    transforms = ["half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    attributes = {
        "coordinate_transformation_mode": str(rng.choice(transforms)),
        "nearest_mode": str(
            rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
        ),
        "antialias": between(rng, 0, mode != "nearest"),
        "exclude_outside": between(rng, 0, mode != "nearest"),
        "extrapolation_value": 7.0,
    }
    x = normal(rng, *between(rng, 4, 9, rank), dtype=np.float32 if seed % 5 else np.float64)
    scales = rng.choice([0.5, 0.75, 1, 1, 2, 2.25], rank).astype(np.float32)
    scales = np.float32(2) ** np.round(np.log2(scales)) if mode == "nearest" else scales
    if attributes["coordinate_transformation_mode"] in ("align_corners", "tf_crop_and_resize"):
        # The reference aligns the corners of a fractional length.
        x = normal(rng, *(size // 4 * 4 for size in x.shape), dtype=x.dtype)
    region = np.float32([0.125] * rank + [1.25] * rank)
    constants = {"scales": scales, "roi": region if "crop" in str(attributes) else np.float32([])}
    model = make_model(
        [node("Resize", "x roi scales", mode=mode, **attributes)], {"x": x}, constants=constants
    )
    assert_agrees(model, {"x": x})


@pytest.mark.parametrize("opset", [11, 18, 20])
@pytest.mark.parametrize("scale", [0.5, 0.75, 2.25])
def test_resize_aligns_the_corners_of_its_whole_output(scale, opset):
    feeds = {"x": normal(np.random.default_rng(0), 15)}
    resize = node(
        "Resize", "x roi s", mode="linear", coordinate_transformation_mode="align_corners"
    )
    want = np.interp(np.linspace(0, 14, int(15 * scale)), np.arange(15), feeds["x"])
    constants = {"roi": np.float32([]), "s": np.float32([scale])}
    model = make_model([resize], feeds, constants=constants, opset=opset)
    assert_agrees(model, feeds, lambda *_: [want.astype(np.float32)])


@pytest.mark.parametrize("size", range(5, 10))
@pytest.mark.parametrize("scale", [0.5, 0.75, 2.25])
def test_symmetric_resize_keeps_the_center(size, scale):
    feeds = {"x": normal(np.random.default_rng(0), size)}
    resize = node(
        "Resize", "x _ s", mode="linear", coordinate_transformation_mode="half_pixel_symmetric"
    )
    positions = np.arange(int(size * scale))
    want = np.interp(
        (positions - positions.mean()) / scale + (size - 1) / 2, np.arange(size), feeds["x"]
    )
    model = make_model([resize], feeds, constants={"s": np.float32([scale])})
    assert_agrees(model, feeds, lambda *_: [want.astype(np.float32)])


def test_resize_reads_a_scale_as_the_decimal_that_it_stands_for():
    feeds = {"x": np.arange(50, dtype=np.int64).reshape(10, 5)}
    resize = node(
        "Resize", "x _ scales", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
    model = make_model([resize], feeds, constants={"scales": np.float32([0.7, 2.4])})
    want = feeds["x"][np.ix_(np.arange(7) * 10 // 7, np.arange(12) * 5 // 12)]
    assert_agrees(model, feeds, lambda *_: [want])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("op_type", "opset"), [("Upsample", 7), ("Upsample", 9), ("Resize", 10)])
def test_old_resizing(op_type, opset, mode):
    feeds = {"x": normal(np.random.default_rng(0), 1, 2, 5, 6)}
    scales = [1.0, 1.0, 0.6 if opset == 10 else 1.5, 2.0]
    resize = (
        node(op_type, "x", scales=scales, mode=mode)
        if opset == 7
        else node(op_type, "x s", mode=mode)
    )
    assert_agrees(
        make_model([resize], feeds, constants={"s": np.float32(scales)}, opset=opset),
        feeds,
        run_ort,
    )


def test_integers_are_rounded_and_saturated_when_interpolated():
    feeds = {"x": np.uint8([[0, 255, 255, 0, 3, 250]])}
    model = make_model(
        [node("Resize", "x _ _ s", mode="cubic")], feeds, constants={"s": np.int64([1, 13])}
    )
    assert_agrees(model, feeds)


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding, align):
    rng = np.random.default_rng(0)
    reach = 1 if (mode, padding) == ("cubic", "border") else 4
    feeds = {
        "x": normal(rng, 2, 2, 4, 5),
        "g": rng.uniform(-reach, reach, (2, 3, 4, 2)).astype(np.float32),
    }
    sample = node("GridSample", "x g", mode=mode, padding_mode=padding, align_corners=align)
    assert_agrees(make_model([sample], feeds), feeds, atol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_regions(seed):
    rng = np.random.default_rng(seed)
    corners = np.sort(rng.uniform(-3, 24, (5, 2, 2)), 1).reshape(5, 4).astype(np.float32)
    images = rng.integers(0, 2, 5)
    listed = np.column_stack([images, corners]).astype(np.float32)
    feeds = {"x": normal(rng, 2, 3, 9, 11), "r": corners, "i": images, "l": listed}
    transform = "half_pixel" if seed % 2 else "output_half_pixel"
    nodes = [
        node(
            "RoiAlign",
            "x r i",
            mode="max" if seed > 5 else "avg",
            output_height=2,
            output_width=3,
            sampling_ratio=seed % 3,
            spatial_scale=0.5,
            coordinate_transformation_mode=transform,
        ),
        node("MaxRoiPool", "x l", "z", pooled_shape=[2, 4], spatial_scale=0.5),
    ]
    assert_agrees(make_model(nodes, feeds, "y z"), feeds, run_ort)


@pytest.mark.parametrize("seed", range(6))
def test_non_max_suppression(seed):
    rng = np.random.default_rng(seed)
    feeds = {
        "b": rng.random((2, 40, 4), np.float32),
        "s": rng.random((2, 3, 40), np.float32).round(1),
    }
    constants = {"n": np.int64([seed * 5]), "iou": np.float32([0.3]), "t": np.float32([0.25])}
    suppression = node("NonMaxSuppression", "b s n iou t", center_point_box=seed % 2)
    assert_agrees(make_model([suppression], feeds, constants=constants), feeds, run_ort)


@pytest.mark.parametrize("seed", range(6))
def test_col2im(seed):
    rng = np.random.default_rng(seed)
    window, sizes = random_window(rng, seed % 3 + 1)
    window.pop("auto_pad", None)
    blocks = math.prod(map(len, window_taps(window, sizes)))
    constants = {"image": np.int64(sizes), "block": np.int64(window.pop("kernel_shape"))}
    feeds = {"x": normal(rng, 2, 2 * constants["block"].prod(), blocks)}
    assert_agrees(
        make_model([node("Col2Im", "x image block", **window)], feeds, constants=constants), feeds
    )


def test_deform_conv():
    rng = np.random.default_rng(0)
    shapes = {
        "x": (2, 4, 5, 4),
        "w": (2, 2, 2, 2),
        "o": (2, 16, 3, 3),
        "b": (2,),
        "m": (2, 8, 3, 3),
    }
    feeds = {name: normal(rng, *shape) for name, shape in shapes.items()}
    deform = node(
        "DeformConv", "x w o b m", group=2, offset_group=2, strides=[2, 1], pads=[1, 0, 0, 0]
    )
    model = make_model([deform], feeds)
    assert_same(run(model, feeds), run_reference(model, feeds))


IMAGE = np.ones((1, 2, 4, 4), np.float32)
KERNEL = {"w": np.ones((2, 2, 3, 3), np.float32)}


@pytest.mark.parametrize(
    ("bad", "constants", "message"),
    [
        (node("Conv", "x w", strides=[0, 1]), KERNEL, "strides has the entry 0"),
        (node("Conv", "x w", pads=[1, 1]), KERNEL, "pads has 2 entries"),
        (node("Conv", "x w", dilations=[2, 2]), KERNEL, "does not fit"),
        (node("Conv", "x w", group=2), KERNEL, "channels"),
        (node("Conv", "x w", kernel_shape=[2, 2]), KERNEL, "kernel_shape"),
        (node("MaxPool", "x"), {}, "kernel_shape"),
        (node("Resize", "x _ s"), {"s": np.float32([1, 1, 0, 2])}, "scale 2 is 0"),
        (node("Resize", "x"), {}, "neither scales nor sizes"),
        (
            node("MaxUnpool", "x i", kernel_shape=[1, 1]),
            {"i": IMAGE.astype(np.int64) * 32},
            "index 32",
        ),
        (
            node("RoiAlign", "x r i"),
            {"r": np.float32([[0, 0, 1, 1]]), "i": np.int64([1])},
            "image 1",
        ),
        (
            node("GroupNormalization", "x s s", num_groups=3),
            {"s": np.float32([1, 1])},
            "num_groups",
        ),
    ],
)
def test_errors_name_their_cause(bad, constants, message):
    with pytest.raises(REFUSALS, match=message):
        run(make_model([bad], {"x": IMAGE}, constants=constants), {"x": IMAGE})


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
def test_extreme_windows_give_an_error_or_what_doubles_give(op_type):
    """Doubles take the plain loops, so they check the fast methods on empty and sparse windows."""
    rng, answers = np.random.default_rng(0), 0
    for _ in range(150):
        rank = between(rng, 1, 3)
        window = {
            "kernel_shape": rng.choice([1, 3, 3, 5], rank).tolist(),
            "strides": rng.choice(
                [1, 1, 2, 9, 2**31 - 1 if op_type != "ConvTranspose" else 5], rank
            ).tolist(),
            "dilations": rng.choice([1, 1, 1, 3], rank).tolist(),
            "pads": rng.choice([0, 1, 2, 7], 2 * rank).tolist(),
        }
        group, inputs, outputs = (
            int(rng.choice(c)) for c in ([1, 1, 6], [0, 1, 1, 3, 17], [1, 2, 16])
        )
        x = normal(rng, between(rng, 1, 2), group * inputs, *rng.choice([0, 1, 2, 9], rank))
        leading = (group * outputs, inputs) if op_type == "Conv" else (group * inputs, outputs)
        w = normal(rng, *leading, *window["kernel_shape"])
        operation = (
            node(op_type, "x w", group=group, **window)
            if "Conv" in op_type
            else node(op_type, "x", **window)
        )
        single, double = (
            make_model([operation], {"x": x.astype(t)}, constants={"w": w.astype(t)}, opset=22)
            for t in (np.float32, np.float64)
        )
        try:
            want = run(double, {"x": x.astype(np.float64)})[0]
        except REFUSALS:
            with pytest.raises(REFUSALS):
                run(single, {"x": x})
            continue
        assert_same(run(single, {"x": x}, threads=2)[0], want.astype(np.float32), atol=3e-4)
        answers += 1
    assert answers > 30
