"""What ONNX Runtime's tools write, and the operators that ONNX withdrew, against ONNX Runtime."""

import numpy as np
import pytest
from support import assert_agrees, assert_same, run, run_ort
from test_attention_operators import Draw, build, microsoft


def levels(draw, dtype, *shape):
    """Of 7 bits, since ONNX Runtime's sums of larger ones saturate on some processors."""
    low = -64 if dtype == np.int8 else 64
    return np.array(draw.rng.integers(low, low + 128, shape), dtype)


def byte_format(draw, dtype, scale=0.1):
    return np.array(scale * draw.choice([0.7, 1, 1.9]), np.float32), levels(draw, dtype)


def quantized_lstm(draw):
    direction = draw.choice(["forward", "reverse", "bidirectional"])
    count, hidden = 1 + (direction == "bidirectional"), draw.choice([3, 20, 64])
    steps, dtype = draw.integer(1, 5), draw.choice([np.int8, np.uint8])
    columns = draw.choice([(count,), (count, 4 * hidden)])
    formats = []
    for _ in "WR":
        zero = 0 if dtype == np.int8 else draw.integer(120, 130)
        scale = np.float32(draw.rng.uniform(0.002, 0.006, columns))
        formats += [scale, np.full(columns, zero, dtype)]
    arrays = [
        draw.floats(steps, draw.batch, draw.size) * 4,
        levels(draw, dtype, count, draw.size, 4 * hidden),
        levels(draw, dtype, count, hidden, 4 * hidden),
        draw.maybe(draw.floats(count, 8 * hidden)),
        draw.maybe(np.int32(draw.rng.integers(1, steps + 1, draw.batch))),
        *(draw.maybe(draw.floats(count, draw.batch, hidden)) for _ in "hc"),
        draw.maybe(draw.floats(count, 3 * hidden)),
        *formats,
    ]
    options = {"constant": draw.choice([(), (1, 2)]), "direction": direction, "hidden_size": hidden}
    return microsoft("DynamicQuantizeLSTM", arrays, "y h c", **options)


def quantized_where(draw):
    dtype, shape = draw.choice([np.int8, np.uint8]), (draw.batch, 3, draw.size)
    arrays = [draw.floats(*draw.stretched(*shape)) > 0]
    for sizes in (shape, draw.stretched(*shape[1:])):
        arrays += [levels(draw, dtype, *sizes), *byte_format(draw, dtype)]
    return microsoft("QLinearWhere", [*arrays, *byte_format(draw, dtype, 0.137)], "y")


def quantized_convolution(draw):
    arrays = [
        levels(draw, np.uint8, draw.batch, 6, 6, 6),
        *byte_format(draw, np.uint8),
        levels(draw, np.int8, 4, 3, 3, 2),
        np.array(0.01, np.float32),
        np.array(0, np.int8),
        *byte_format(draw, np.uint8, 0.317),
    ]
    options = {"channels_last": draw.integer(0, 1), "group": 2, "pads": [1, 0, 0, 1]}
    return microsoft("QLinearConv", arrays, "y", constant=range(1, 8), **options)


def channels_last_pool(draw):
    x = levels(draw, draw.choice([np.int8, np.uint8]), draw.batch, 7, 8, draw.size)
    options = {"kernel_shape": [3, 2], "strides": [2, draw.integer(1, 2)], "pads": [1, 0, 1, 1]}
    return microsoft("NhwcMaxPool", [x], "y", **options)


def distances(draw):
    dtype = draw.choice([np.float32, np.float64])
    arrays = [dtype(draw.floats(rows, draw.size)) for rows in (draw.tokens, draw.choice([3, 300]))]
    return microsoft("CDist", arrays, "y", metric=draw.choice(["euclidean", "sqeuclidean"]))


def inverse(draw):
    size = draw.integer(1, 7)
    x = draw.floats(draw.batch, 2, size, size) + 6 * np.eye(size, dtype=np.float32)[::-1]
    return microsoft("Inverse", [x], "y")


def grid_sample(draw):
    arrays = [draw.floats(draw.batch, 2, 4, 5), draw.floats(draw.batch, 3, 2, 2)]
    options = {"mode": draw.choice(["bilinear", "nearest"]), "align_corners": draw.integer(0, 1)}
    return microsoft("GridSample", arrays, "y", **options)


def triangle(draw):
    arrays = [draw.floats(draw.batch, 4, 5), np.array(draw.integer(-2, 2))]
    return microsoft("Trilu", arrays, "y", upper=draw.integer(0, 1))


def gather(draw):
    return microsoft("GatherND", [draw.floats(3, 3, 2), draw.rng.integers(0, 3, (4, 2))], "y")


def count_up(draw):
    dtype = draw.choice([np.int32, np.float32])
    arrays = [np.array(x, dtype) for x in (2, 9, 3)[: draw.integer(2, 3)]]
    return microsoft("Range", arrays, "y")


def transposed_product(draw):
    arrays = [draw.floats(draw.batch, 3, 3), draw.floats(3, 3)]
    return microsoft("TransposeMatMul", arrays, "y", transB=draw.integer(0, 1), alpha=0.5)


def dynamic_pads(draw):
    arrays = [draw.floats(draw.batch, 2, 4, 5), draw.floats(2, 3, 3, 3), draw.rng.integers(0, 3, 4)]
    arrays += draw.choice([[], [draw.floats(3)]])
    return microsoft("ConvTransposeWithDynamicPads", arrays, "y", strides=[2, draw.integer(1, 2)])


def crop_and_resize(draw):
    arrays = [
        draw.floats(draw.batch, 2, 7, 9),
        np.float32(draw.rng.uniform(-0.2, 1.2, (5, 4))),
        np.int32(draw.rng.integers(0, draw.batch, 5)),
        np.int32(draw.rng.integers(1, 5, 2)),
    ]
    mode = draw.choice(["bilinear", "nearest"])
    return microsoft("CropAndResize", arrays, "y", mode=mode, extrapolation_value=7.0)


def unfold(draw):
    options = {"dim": draw.integer(1, 2), "size": draw.integer(1, 5), "step": draw.integer(1, 3)}
    return microsoft("UnfoldTensor", [draw.floats(draw.batch, 5, 8)], "y", **options)


def time_warping(draw):
    costs = draw.floats(*draw.choice([(), (1,)]), draw.integer(1, 9), draw.size)
    return microsoft("DynamicTimeWarping", [draw.choice([costs, costs.round()])], "y")


def image_scaler(draw):
    options = {"scale": 0.3, "bias": draw.floats(3).tolist()}
    return build("ImageScaler", [draw.floats(draw.batch, 3, 2, 3)], "y", opset=7, **options)


def crop(draw):
    options = {"border": draw.rng.integers(0, 3, 4).tolist(), "scale": draw.maybe([3, 2])}
    return build("Crop", [draw.floats(draw.batch, 2, 6, 7)], "y", opset=7, **options)


def dynamic_slice(draw):
    arrays = [draw.floats(3, 4, 5), np.int64([1, -3]), np.int64([9, -1]), np.int64([2, 1])]
    return build("DynamicSlice", arrays[: draw.integer(3, 4)], "y", opset=9)


MAKERS = [
    quantized_lstm,
    quantized_where,
    quantized_convolution,
    channels_last_pool,
    distances,
    inverse,
    grid_sample,
    triangle,
    gather,
    count_up,
    transposed_product,
    dynamic_pads,
    crop_and_resize,
    unfold,
    time_warping,
    image_scaler,
    crop,
    dynamic_slice,
]


@pytest.mark.parametrize("make", MAKERS)
def test_agrees_with_onnxruntime(make):
    # One hidden value that rounds to the neighbouring level moves an LSTM's results by this much.
    atol = 1e-3 if make is quantized_lstm else 1e-5
    for seed in range(24 if make is quantized_lstm else 10):
        assert_agrees(*make(Draw(seed)), run_ort, atol=atol)


@pytest.mark.parametrize("op_type", ["Affine", "ScaledTanh", "ParametricSoftplus", "Scale"])
def test_withdrawn_activations(op_type):
    options = {"scale": 1.5} if op_type == "Scale" else {"alpha": 1.5, "beta": -0.7}
    x = np.linspace(-150, 150, 600, dtype=np.float32).reshape(3, -1)
    want = run_ort(*build(op_type, [x], "y", opset=7, **options))[0]
    for dtype in (np.float32, np.float64):
        assert_same(run(*build(op_type, [dtype(x)], "y", opset=7, **options)), [dtype(want)])


GEMM_ACTIVATIONS = {
    **{name: {} for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign")},
    **{name: {"alpha": 0.4} for name in ("Elu", "LeakyRelu", "ThresholdedRelu")},
    **{
        name: {"alpha": 0.4, "beta": 0.7}
        for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")
    },
    "Selu": {"alpha": 0.4, "gamma": 0.7},
}


@pytest.mark.parametrize("name", GEMM_ACTIVATIONS)
def test_fused_gemm_has_every_activation(name):
    draw = Draw(0)
    arrays = [draw.floats(3, 4), draw.floats(4, 5), draw.floats(5)]
    options = {f"activation_{key}": value for key, value in GEMM_ACTIVATIONS[name].items()}
    assert_agrees(
        *microsoft("FusedGemm", arrays, "y", constant=[1], activation=name, **options), run_ort
    )


@pytest.mark.parametrize("op_type", ["MemcpyFromHost", "MemcpyToHost"])
def test_copies_between_devices_do_nothing(op_type):
    x = Draw(0).floats(2, 3)
    assert_same(run(*build(op_type, [x], "y", opset=21)), [x])


def test_distances_of_close_and_odd_points_keep_their_digits():
    points = Draw(0).floats(6, 20) + 1000
    points[3:, 0] = np.nan, 1e25, 1e-42
    others = np.concatenate([points, points + np.float32(0.01)])
    want = np.sqrt(((np.float64(points)[:, None] - others) ** 2).sum(2))
    got = run(*microsoft("CDist", [points, others], "y", metric="euclidean"))
    assert_same(got, [np.float32(want)], atol=0)


IMAGE = np.zeros((1, 2, 4, 4), np.float32)
BOX = [IMAGE, np.zeros((1, 4), np.float32)]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (microsoft("CDist", [IMAGE[0, 0]] * 2, "y", metric="cosine"), "cosine"),
        (microsoft("Inverse", [IMAGE[..., 1:]], "y"), "the rows and the columns"),
        (microsoft("CropAndResize", [*BOX, np.int32([1]), np.int32([2, 2])], "y"), "holds 1, but"),
        (microsoft("UnfoldTensor", [IMAGE], "y", size=5), "less than a window of 5"),
        (microsoft("DynamicTimeWarping", [IMAGE[0]], "y"), "number of matrices"),
        (build("Crop", [IMAGE], "y", opset=7, border=[3, 0, 2, 0]), "needs at least 5"),
        (build("ImageScaler", [IMAGE], "y", opset=7, bias=[1.0]), "entries of bias"),
        (build("Affine", [IMAGE], "y", opset=10), "Affine"),
    ],
)
def test_misuse_is_named(case, words):
    with pytest.raises(Exception, match=words):
        run(*case)
