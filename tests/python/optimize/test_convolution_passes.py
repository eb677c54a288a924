"""Fusion and layout keep what random convolutional networks mean, and do remove the work."""

import json
from collections import Counter
from pathlib import Path

import gimbal
import numpy as np
import pytest
from support import (
    LEVELS,
    assert_agrees,
    assert_same,
    make_model,
    node,
    run,
    run_in_pieces,
    run_ort,
)


class Network:
    """Grows a graph at its last image, whose channels it keeps track of."""

    def __init__(self, seed, rank=2, channels=3):
        self.rng, self.rank, self.channels = np.random.default_rng(seed), rank, channels
        self.nodes, self.constants, self.last, self.outputs = [], {}, "x", []

    def constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def floats(self, *shape, scale=1.0):
        return self.constant((self.rng.standard_normal(shape) * scale).astype(np.float32))

    def integers(self, *values):
        return self.constant(np.int64(values))

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def add(self, op_type, *inputs, **attributes):
        self.last = f"v{len(self.nodes)}"
        self.nodes.append(node(op_type, " ".join(inputs), self.last, **attributes))
        return self.last

    def conv(self, channels, kernel=1, stride=1, group=1):
        inputs = self.channels // group
        weights = self.floats(
            channels, inputs, *[kernel] * self.rank, scale=(inputs * kernel**self.rank) ** -0.5
        )
        self.channels = channels
        window = {"pads": [kernel // 2] * 2 * self.rank, "strides": [stride] * self.rank}
        return self.add("Conv", self.last, weights, self.floats(channels), group=group, **window)

    def activate(self):
        x, kind = self.last, self.choose("Relu", "Clip", "SiLU", "HardSwish", "LeakyRelu")
        if kind == "SiLU":
            return self.add("Mul", x, self.add("Sigmoid", x))
        bounds = [self.constant(np.float32(bound)) for bound in (-1, 2) if kind == "Clip"]
        return self.add(kind, x, *bounds)

    def plain_block(self):
        self.conv(self.choose(5, 16, 24, 40), self.choose(1, 3, 3), self.choose(1, 1, 2))
        self.activate()

    def residual_block(self):
        x = self.last
        self.conv(self.channels, 3)
        activates_first = self.choose(False, True)
        if activates_first:
            self.activate()
        self.add("Add", x, self.last)
        if not activates_first:
            self.activate()

    def excitation(self):
        x, channels = self.last, self.channels
        self.add("GlobalAveragePool", x)
        self.conv(4)
        self.activate()
        self.add("Mul", self.add("Sigmoid", self.conv(channels)), x)

    def inverted_block(self, excites=None):
        channels = self.choose(4, 7, 32, 50)
        self.conv(channels)
        self.activate()
        self.conv(channels, self.choose(3, 5), self.choose(1, 2), channels)
        self.activate()
        if self.choose(False, True) if excites is None else excites:
            self.excitation()
        self.conv(self.choose(8, 24))

    def pooling(self):
        window = {"kernel_shape": [3] * self.rank, "pads": [1] * 2 * self.rank}
        self.add(self.choose("MaxPool", "AveragePool"), self.last, **window)

    def normalization(self):
        x, scale, bias = self.last, self.floats(self.channels), self.floats(self.channels)
        if self.choose(False, True):
            self.add("InstanceNormalization", x, scale, bias, epsilon=0.1)
        else:
            variance = self.constant(np.full(self.channels, 2, np.float32))
            self.add("BatchNormalization", x, scale, bias, bias, variance)
        self.activate()

    def broadcast(self):
        shape = self.choose((), (1,), (self.channels, *[1] * self.rank))
        self.add(self.choose("Mul", "Sub", "PRelu"), self.last, self.floats(*shape))

    def branches(self):
        x, channels = self.last, self.channels
        self.add("Concat", self.conv(6, 3), x, axis=self.choose(1, -1 - self.rank))
        self.nodes.append(
            node(
                "Split",
                f"{self.last} {self.integers(2, channels + 4)}",
                f"{self.last}a {self.last}b",
                axis=1,
            )
        )
        self.outputs.append(self.last + "a")
        self.last, self.channels = self.last + "b", channels + 4

    def pad_and_slice(self):
        pads = self.integers(0, 0, *[2] * self.rank, 0, 1, *[0] * self.rank)
        self.add("Pad", self.last, pads)
        self.add(
            "Slice", self.last, self.integers(1, 1), self.integers(99, 999), self.integers(1, -1)
        )

    def resizing(self):
        x = self.last
        if self.choose(False, True):
            scales = self.constant(np.float32([1, 1, *[1.5] * self.rank]))
            self.add("Resize", x, "_", scales, mode="linear")
        else:
            sizes = self.add(
                "Mul", self.add("Shape", x), self.integers(1, 1, 2, *[1] * (self.rank - 1))
            )
            self.add("Resize", x, "_", "_", sizes)

    def upsampling(self):
        weights = self.floats(self.channels, 9, *[2] * self.rank, scale=0.2)
        self.add("ConvTranspose", self.last, weights, strides=[2] + [1] * (self.rank - 1))
        self.channels = 9

    def reductions(self):
        x = self.last
        axes = self.choose([1], [-1], list(range(2, 2 + self.rank)), [0, 2])
        self.outputs.append(self.add("ReduceMax", x, self.integers(*axes), keepdims=0))
        self.add("Sub", x, self.add("ReduceMean", x, self.integers(*axes)))

    def softmax(self):
        self.add("Softmax", self.last, axis=self.choose(1, -1))

    def transposes(self):
        order = self.rng.permutation(self.rank + 2)
        self.outputs.append(self.add("Erf", self.add("Transpose", self.last, perm=order.tolist())))
        self.add("Transpose", self.last, perm=np.argsort(order).tolist())

    def model(self, x, symbolic=False):
        shapes = {"x": ["n", x.shape[1], *"hwd"[: self.rank]]} if symbolic else None
        outputs = " ".join([*self.outputs, self.last])
        return make_model(self.nodes, {"x": x}, outputs, self.constants, shapes=shapes)


STEPS = [
    Network.plain_block,
    Network.residual_block,
    Network.inverted_block,
    Network.pooling,
    Network.normalization,
    Network.broadcast,
    Network.branches,
    Network.pad_and_slice,
    Network.resizing,
    Network.upsampling,
    Network.reductions,
    Network.softmax,
    Network.transposes,
]


@pytest.mark.parametrize("seed", range(60))
def test_random_networks_agree_at_every_level(seed):
    rank = (1, 2, 2, 2, 3)[seed % 5]
    network = Network(seed, rank)
    network.plain_block()
    for _ in range(5):
        network.choose(*STEPS)(network)
    sizes = network.rng.integers(2, (0, 300, 30, 8)[rank], rank)
    feeds = {"x": network.rng.standard_normal((seed % 2 + 1, 3, *sizes), np.float32)}
    model = network.model(feeds["x"], symbolic=seed % 3 == 0)
    want = run_ort(model, feeds)
    for level in LEVELS:
        assert_same(run(model, feeds, level, threads=1 + seed % 3), want, atol=3e-4)
    assert_same(run_in_pieces(model, feeds, want), want, atol=3e-4)


@pytest.mark.parametrize(
    ("seed", "shape"),
    [(0, (1, 8, 70, 130)), (1, (3, 40, 33, 5)), (2, (1, 3, 90, 60)), (3, (2, 5, 1, 1))],
)
def test_depthwise_blocks_across_patches(seed, shape):
    network = Network(seed, channels=shape[1])
    network.plain_block()
    network.inverted_block(excites=True)
    network.inverted_block(excites=False)
    feeds = {"x": network.rng.standard_normal(shape, np.float32)}
    model = network.model(feeds["x"])
    assert_same(run(model, feeds, threads=3), run_ort(model, feeds), atol=1e-4)


def kernels_run(model, feeds, folder):
    options = gimbal.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = gimbal.InferenceSession(model.SerializeToString(), options)
    session.run(None, feeds)
    events = json.loads(Path(session.end_profiling()).read_text())
    return Counter(event["args"]["kernel"] for event in events if event["cat"] == "Node")


def test_the_layout_changes_only_for_outputs(tmp_path):
    network = Network(0)
    for step in STEPS[:10]:
        step(network)
    feeds = {"x": np.ones((1, 3, 20, 20), np.float32)}
    assert kernels_run(network.model(feeds["x"]), feeds, tmp_path)["Transpose"] == 1


def test_blocks_are_fused(tmp_path):
    network = Network(0)
    network.plain_block()
    network.residual_block()
    network.inverted_block(excites=True)
    feeds = {"x": np.ones((1, 3, 80, 80), np.float32)}
    kernels = kernels_run(network.model(feeds["x"]), feeds, tmp_path)
    assert kernels == {"Conv": 5, "DepthwiseBlock": 1}


def test_an_addend_that_broadcasts_is_not_a_residual():
    network = Network(0)
    network.add("Add", network.conv(4), "z")
    feeds = {"x": np.ones((1, 3, 2, 2), np.float32), "z": np.ones((5, 4, 2, 2), np.float32)}
    shapes = {"x": ["n", 3, 2, 2], "z": ["n", 4, 2, 2]}
    model = make_model(network.nodes, feeds, network.last, network.constants, shapes=shapes)
    assert_same(run(model, feeds), run_ort(model, feeds))


@pytest.mark.parametrize("axis", [1, -3, 2])
@pytest.mark.parametrize("op_type", ["Hardmax", "LpNormalization", "TopK"])
def test_work_along_one_axis_after_a_convolution(op_type, axis):
    rng = np.random.default_rng(0)
    feeds = {"x": rng.normal(size=(2, 3, 5, 4)).astype(np.float32)}
    constants = {"w": rng.normal(size=(6, 3, 1, 1)).astype(np.float32), "k": [2]}
    inputs, outputs = ("c k", "y at") if op_type == "TopK" else ("c", "y")
    steps = [node("Conv", "x w", "c"), node(op_type, inputs, outputs, axis=axis)]
    assert_agrees(make_model(steps, feeds, outputs, constants), feeds, run_ort)
