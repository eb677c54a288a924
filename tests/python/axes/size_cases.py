"""Tiny models as an exporter would freeze them, each a function of the sizes of its input.

Weights never depend on the sizes. So a model built anew at other sizes gives the right answers.
"""

import numpy as np
from model_files import assemble, floats

from onnx import helper, numpy_helper, shape_inference

REPAIRED, REFUSED = {}, {}


class Net:
    def __init__(self):
        self.nodes, self.constants, self.inputs, self.axes = [], [], [], {}

    def input(self, name, *shape, **axes):
        self.inputs.append(floats(name, *shape))
        self.axes[name] = {axis: symbol for symbol, axis in axes.items()}
        return name

    def constant(self, values):
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __call__(self, op_type, *operands, name=None, **attributes):
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        output = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [output], name or output, **attributes))
        return output

    def model(self, output, opset=18):
        model = assemble(self.nodes, self.inputs, [], self.constants, opset=opset)
        model = shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
        [declared] = [value for value in model.graph.value_info if value.name == output]
        model.graph.output.append(declared)
        model.graph.value_info.remove(declared)
        return model


def build(case, sizes, opset=18):
    net = Net()
    return net.model(case(net, *sizes), opset), net.axes


def repaired(baked, *others, most=None, step=1, checked_by=None, assume=()):
    def register(case):
        REPAIRED[case.__name__] = case, baked, others, most, step, checked_by, assume
        return case

    return register


def refused(baked, verdict="unknown", assume=None):
    """The node to blame is called "blamed"."""

    def register(case):
        REFUSED[case.__name__] = case, baked, verdict, assume
        return case

    return register


def weights(*shape):
    return np.random.default_rng(shape).normal(size=shape) / 2


def steps(net, n, width=8):
    return net.input("x", 1, n, width, seq=1)


def image(net, h, w, channels=2):
    return net.input("x", 1, channels, h, w, height=2, width=3)


def conv(net, x, stride=1):
    return net("Conv", x, weights(2, 2, 3, 3), strides=[stride] * 2, pads=[1] * 4)


def attend(net, x, n, bias, heads=2, width=8):
    split = net("Reshape", net("MatMul", x, weights(width, width)), [1, n, heads, width // heads])
    q, k = (net("Transpose", split, perm=p) for p in ([0, 2, 1, 3], [0, 2, 3, 1]))
    scores = net("Div", net("MatMul", q, k), (width // heads) ** 0.5)
    mixed = net("MatMul", net("Softmax", net("Add", scores, bias, name="biased")), q)
    return net("Reshape", net("Transpose", mixed, perm=[0, 2, 1, 3]), [1, n, width])


def distance(n):
    return np.arange(n)[None] - np.arange(n)[:, None]


def causal(n):
    return np.where(distance(n) > 0, -1e4, 0.0)


def padding_bias(net, n):
    mask = net("Reshape", net.input("mask", 1, n, seq=1), [1, 1, 1, n])
    return net("Mul", net("Sub", net("Expand", mask, [1, 1, n, n]), 1.0), 1e4)


@repaired([10], [1], [7], most=10, checked_by="mask")
def folded_positions(net, n):
    x = net("Add", steps(net, n), weights(30, 8)[None, :n])
    return attend(net, x, n, padding_bias(net, n))


@repaired([10], [1], [30], most=30, checked_by="prefix")
def looked_up_positions(net, n):
    x = net("Add", steps(net, n), net("Gather", weights(30, 8), np.arange(n)[None]))
    return attend(net, x, n, causal(n))


@repaired([10], [3], [30], most=30, checked_by="prefix")
def sliced_positions(net, n):
    return net("Add", steps(net, n), net("Slice", weights(30, 8), [0], [n], [0]))


@repaired([8], [1], [13], checked_by="prefix")
def coinciding_sizes(net, n):
    """The length and the root of a head's width are both 8."""
    return attend(net, steps(net, n, 128), n, causal(n), width=128)


@repaired([12], [1], [300], checked_by="prefix")
def rotary(net, n):
    angles = np.tile(np.arange(n)[:, None] * 1e6 ** (-np.arange(4) / 4), 2)
    x = steps(net, n)
    return net("Add", net("Mul", x, np.cos(angles)), net("Mul", net("Neg", x), np.sin(angles)))


@repaired([10], [1], [6], most=10)
def relative_bias(net, n):
    return attend(net, steps(net, n), n, weights(2, 41)[:, distance(n) + 20][None])


@repaired([10], [2], [25], checked_by="prefix")
def chomped_convolution(net, n):
    x = net.input("x", 1, 2, n, seq=2)
    y = net("Conv", x, weights(2, 2, 3), pads=[2, 2])
    return net("Add", x, net("Slice", y, [0], [n], [2]))


@repaired([10], [2], [25])
def negative_start(net, n):
    x = net.input("x", 1, 2, n, seq=2)
    y = net("Conv", x, weights(2, 2, 3), pads=[2, 2])
    return net("ReduceMax", net("Add", x, net("Slice", y, [-n], [2**62], [2])), [2])


@repaired([12], [3], [21], step=3, checked_by="prefix")
def stacked_frames(net, n):
    return net("MatMul", net("Reshape", steps(net, n), [1, n // 3, 24]), weights(24, 5))


@repaired([16, 16], [9, 21], [32, 6])
def skip_connection(net, h, w):
    x = conv(net, image(net, h, w))
    return net("Add", x, net("Resize", conv(net, x, 2), "", "", [1, 2, h, w], mode="linear"))


@repaired([16, 16], [9, 21])
def resized_to_input(net, h, w):
    return net("Resize", conv(net, image(net, h, w), 2), "", "", [1, 2, h, w])


@repaired([12, 12], [9, 21])
def resized_for_weights(net, h, w):
    small = net("Resize", image(net, h, w), "", "", [1, 2, 6, 6])
    return net("MatMul", net("Flatten", small), weights(72, 3))


@repaired([16, 16], [8, 24], [32, 12], checked_by="crop")
def transposed_map(net, h, w):
    x = net("Reshape", net("Transpose", image(net, h, w), perm=[0, 1, 3, 2]), [1, 2, w * h])
    return net("Reshape", net("Tanh", x), [1, 2, w, h])


@repaired([16, 16], [8, 24], [11, 5])
def detection_head(net, h, w):
    x, maps, cells, strides = image(net, h, w), [], [], []
    for stride in (2.0, 4.0):
        x, h, w = conv(net, x, 2), (h + 1) // 2, (w + 1) // 2
        maps.append(net("Reshape", x, [1, 2, h * w]))
        cells.append(np.indices((h, w))[::-1].reshape(2, -1) + 0.5)
        strides.append(np.full(h * w, stride))
    return net(
        "Mul", net("Add", net("Concat", *maps, axis=2), np.hstack(cells)), np.hstack(strides)
    )


@repaired([7, 7], [9, 4])
def whole_map_pool(net, h, w):
    return net("AveragePool", conv(net, image(net, h, w)), kernel_shape=[h, w])


@repaired([10], [4], [17], assume="length")
@refused([10], assume="length")
def mean_by_hand(net, n):
    return net("Div", net("ReduceSum", steps(net, n), [1]), float(n), name="blamed")


@repaired([10], [4], [17], assume="length")
@refused([10], assume="length")
def last_by_number(net, n):
    return net("Gather", steps(net, n), n - 1, axis=1, name="blamed")


@repaired([12], [4], [20], step=4, checked_by="prefix", assume="windows")
@refused([12], assume="windows")
def bare_windows(net, n):
    return net("Softmax", net("Reshape", steps(net, n), [1, n // 4, 4, 8], name="blamed"), axis=2)


@repaired([12, 12], [6, 18], checked_by="crop", assume="windows")
@refused([12, 12], assume="windows")
def perhaps_adaptive_pool(net, h, w):
    return net("AveragePool", image(net, h, w), kernel_shape=[3, 3], strides=[3, 3], name="blamed")


@repaired([4, 4], [6, 3], [2, 9], assume="interpolation")
@refused([4, 4], assume="interpolation")
def learned_map(net, h, w):
    x, table = net("Reshape", image(net, h, w), [1, 2, h * w]), weights(1, 2, 4, 4)
    if (h, w) != (4, 4):
        table = net("Resize", table, "", "", [1, 2, h, w], mode="cubic")
        return net("Add", x, net("Reshape", table, [1, 2, h * w]))
    return net("Add", x, table.reshape(1, 2, 16), name="blamed")


@refused([10], "unbatchable")
def linear_along_tokens(net, n):
    return net(
        "MatMul", net("Transpose", steps(net, n), perm=[0, 2, 1]), weights(10, 3), name="blamed"
    )


@refused([8, 8], "unbatchable")
def flattened_into_linear(net, h, w):
    return net("Gemm", net("Reshape", image(net, h, w), [-1, 128]), weights(128, 3), name="blamed")


@refused([10])
def ramp_from_0_to_1(net, n):
    return net("Add", steps(net, n), np.linspace(0, 1, n)[:, None] * np.ones(8), name="blamed")


@refused([10])
def reversed_positions(net, n):
    return net(
        "Add", steps(net, n), net("Gather", weights(30, 8), np.arange(n)[::-1]), name="blamed"
    )


@refused([10])
def window_function(net, n):
    return net("Mul", steps(net, n), np.hanning(n)[:, None], name="blamed")


@refused([10])
def waves_of_the_length(net, n):
    angles = np.arange(n)[:, None] * np.arange(1, 9) / n
    return net("Add", steps(net, n), np.sin(angles), name="blamed")


@refused([10], assume="windows")
def first_half(net, n):
    return net("Slice", steps(net, n), [0], [n // 2], [1], name="blamed")


@refused([10])
def repeated_summary(net, n):
    return net("Expand", net("ReduceMax", steps(net, n), [1]), [1, n, 8], name="blamed")


@refused([8, 8])
def resized_without_a_clue(net, h, w):
    return net("Resize", conv(net, image(net, h, w)), "", "", [1, 2, 2 * h, 2 * w], name="blamed")


@refused([7])
def position_after_cache(net, n):
    past = net.input("past", 1, n, 8, past=1)
    return net(
        "Concat",
        past,
        net("Add", net.input("x", 1, 1, 8), weights(30, 8)[n], name="blamed"),
        axis=1,
    )


@refused([4, 4], assume="interpolation")
def patches_looked_up(net, h, w):
    x = net("Transpose", net("Reshape", image(net, h, w), [1, 2, h * w]), perm=[0, 2, 1])
    return net("Add", x, net("Gather", weights(h * w, 2), np.arange(h * w)), name="blamed")


@refused([4, 4])
def gram_matrix(net, h, w):
    x = net("Reshape", image(net, h, w), [2, h * w])
    return net("Div", net("MatMul", x, net("Transpose", x)), 2.0 * h * w, name="blamed")


@refused([4, 4])
def column_of_the_peak(net, h, w):
    peak = net("ArgMax", net("Reshape", image(net, h, w), [2, h * w]), axis=1)
    return net("Mod", peak, w, name="blamed")


@refused([16, 24])
def boxes_scaled_to_pixels(net, h, w):
    return net(
        "Mul", net("ReduceMax", image(net, h, w), [2, 3], keepdims=0), [1.0 * w, h], name="blamed"
    )


@repaired([16, 16], [8, 22], step=2, checked_by="crop")
def same_padding(net, h, w):
    pads = [h % 2, w % 2, 1, 1]
    return net("Conv", image(net, h, w), weights(2, 2, 3, 3), strides=[2, 2], pads=pads)


@repaired([16, 16], [9, 21])
def maps_brought_to_one_size(net, h, w):
    fine, size = conv(net, image(net, h, w), 2), [1, 2, (h + 1) // 2, (w + 1) // 2]
    maps = [net("Resize", x, "", "", size) for x in (conv(net, fine, 2), fine)]
    return net("Concat", *maps, axis=1)


@repaired([12, 12], [7, 20], checked_by="crop")
def centre_crop(net, h, w):
    x = image(net, h, w)
    inner = net("Conv", x, weights(2, 2, 5, 5))
    return net("Add", inner, net("Slice", x, [2, 2], [h - 2, w - 2], [2, 3]))


@repaired([8, 8], [5, 11])
def joined_and_split_again(net, h, w):
    x = image(net, h, w)
    rows, columns = (net("ReduceMean", x, [axis], keepdims=0) for axis in (3, 2))
    both = net("Tanh", net("Concat", rows, columns, axis=2))
    net.nodes.append(helper.make_node("Split", [both, net.constant([h, w])], ["a", "b"], axis=2))
    return net("MatMul", net("Transpose", "a", perm=[0, 2, 1]), "b")


@refused([10])
def weights_of_a_sum_over_time(net, n):
    return net("ReduceSum", net("Mul", steps(net, n), weights(n, 8), name="blamed"), [1])


@refused([10])
def tokens_mixed_by_einsum(net, n):
    return net("Einsum", steps(net, n), weights(n, 3), equation="bnd,nm->bmd", name="blamed")


@repaired([12], [5], most=12, checked_by="prefix")
def amplified_rotary(net, n):
    angles = np.arange(n)[:, None] * 100.0 ** (-np.arange(8) / 8)
    return net("Mul", steps(net, n), 1.2 * np.cos(angles))


@repaired([10], [1], [17])
def last_step_repeated(net, n):
    x = steps(net, n)
    return net("Concat", x, net("Expand", net("Slice", x, [-1], [2**62], [1]), [1, n, 8]), axis=2)


@repaired([8, 8], [5, 11], checked_by="crop")
def anchor_boxes(net, h, w):
    corners = 4.0 * np.indices((h, w))[[1, 0, 1, 0]] + np.reshape([-16, -9, 16, 9], (4, 1, 1))
    return net("Add", image(net, h, w, 4), corners)


@repaired([12], [5], [20], assume="windows")
@refused([12], assume="windows")
def last_three_or_last_quarter(net, n):
    return net("Slice", steps(net, n), [-3], [2**62], [1], name="blamed")


@refused([10], assume="windows")
def padded_to_a_fixed_length(net, n):
    return net("Pad", steps(net, n), [0, 0, 0, 0, 16 - n, 0], name="blamed")


@refused([16, 16])
def resized_to_what_it_is(net, h, w):
    return net("Resize", conv(net, image(net, h, w), 2), "", "", [1, 2, 8, 8], name="blamed")
