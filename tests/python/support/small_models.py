"""One small model of each common kind, written as exporters write them.

Most layers have 65,536 weights or more, so they take the paths that full-size models take.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from builder import Builder
from support import make_model

import onnx

WIDTH, HEADS, HEAD_SIZE, WORDS = 256, 4, 64, 300
PROMPT, NEW_TOKENS, DECODER_LAYERS = 21, 4, 2


@dataclass
class SmallModel:
    proto: onnx.ModelProto
    feeds: dict
    # Takes a session and the feeds, and returns the array to compare.
    drive: Callable = lambda session, feeds: session.run(None, feeds)[0]


class Layers(Builder):
    def floats(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def near(self, middle, count):
        return middle + self.floats(count) / 10

    def more_outputs(self, *names):
        self.nodes[-1].output.extend(names)

    def conv(self, x, channels, filters, size, stride=1, group=1):
        weights, bias = self.weights(filters, channels // group, size, size), self.near(0, filters)
        geometry = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [stride] * 2}
        return self.add("Conv", x, weights, bias, group=group, **geometry)

    def batch_norm(self, x, channels):
        return self.add("BatchNormalization", x, *(self.near(m, channels) for m in (1, 0, 0, 1)))

    def relu(self, x):
        return self.add("Relu", x)

    def silu(self, x):
        return self.add("Mul", x, self.add("Sigmoid", x))

    def classifier(self, x, channels):
        x = self.add("Flatten", self.add("GlobalAveragePool", x))
        return self.add("Gemm", x, self.weights(WORDS, channels), self.near(0, WORDS), transB=1)

    def project(self, x, width=WIDTH, new_width=WIDTH):
        return self.add("MatMul", x, self.weights(new_width, width).T)

    def linear(self, x, width=WIDTH, new_width=WIDTH):
        return self.add("Add", self.project(x, width, new_width), self.near(0, new_width))

    def layer_norm(self, x):
        return self.add("LayerNormalization", x, self.near(1, WIDTH), self.near(0, WIDTH))

    def rms_norm(self, x):
        mean = self.add("ReduceMean", self.add("Pow", x, np.float32(2)), [-1])
        root = self.add("Sqrt", self.add("Add", mean, np.float32(1e-6)))
        return self.add("Mul", self.add("Div", x, root), self.near(1, WIDTH))

    def gelu(self, x):
        step = self.add(
            "Add", self.add("Erf", self.add("Div", x, np.float32(2**0.5))), np.float32(1)
        )
        return self.add("Mul", self.add("Mul", x, step), np.float32(0.5))

    def feed_forward(self, x):
        return self.linear(self.gelu(self.linear(x, WIDTH, 2 * WIDTH)), 2 * WIDTH)

    def heads(self, x):
        x = self.add("Reshape", x, [0, 0, HEADS, HEAD_SIZE])
        return self.add("Transpose", x, perm=[0, 2, 1, 3])

    def attend(self, query, key, value, mask=None):
        scores = self.add("MatMul", query, self.add("Transpose", key, perm=[0, 1, 3, 2]))
        scores = self.add("Div", scores, np.float32(HEAD_SIZE**0.5))
        scores = self.add("Add", scores, mask) if mask else scores
        mixed = self.add("MatMul", self.add("Softmax", scores, axis=-1), value)
        return self.add("Reshape", self.add("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])

    def self_attention(self, x, mask=None):
        return self.linear(self.attend(*(self.heads(self.linear(x)) for _ in range(3)), mask))

    def model(self, feeds, shapes, outputs=None):
        names = " ".join(outputs or self.nodes[-1].output)
        proto = make_model(self.nodes, feeds, names, opset=21, shapes=shapes)
        proto.graph.initializer.extend(self.constants)
        for output in proto.graph.output:
            output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        return proto

    def image_model(self, size):
        feeds = {"image": self.floats(2, 3, size, size)}
        return SmallModel(self.model(feeds, {"image": ["batch", 3, size, size]}), feeds)


def residual_cnn():
    g = Layers()
    x = g.relu(g.batch_norm(g.conv("image", 3, 96, 7, stride=2), 96))
    x = g.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = g.relu(g.batch_norm(g.conv(x, 96, 96, 3), 96))
    x = g.relu(g.add("Add", x, g.batch_norm(g.conv(y, 96, 96, 3), 96)))
    y = g.conv(g.relu(g.conv(x, 96, 256, 3, stride=2)), 256, 256, 1)
    g.classifier(g.relu(g.add("Add", y, g.conv(x, 96, 256, 1, stride=2))), 256)
    return g.image_model(80)


def depthwise_cnn():
    g = Layers()
    x = g.conv(g.add("HardSwish", g.conv("image", 3, 32, 3, stride=2)), 32, 128, 1)
    for size, stride in ((3, 2), (5, 1)):
        y = g.add("Clip", g.conv(x, 128, 512, 1), np.float32(0), np.float32(6))
        y = g.silu(g.conv(y, 512, 512, size, stride, group=512))
        squeezed = g.relu(g.conv(g.add("GlobalAveragePool", y), 512, 128, 1))
        y = g.conv(g.add("Mul", y, g.add("Sigmoid", g.conv(squeezed, 128, 512, 1))), 512, 128, 1)
        x = g.add("Add", x, y) if stride == 1 else y
    g.classifier(g.relu(g.conv(x, 128, 512, 1)), 512)
    return g.image_model(36)


def unet():
    g = Layers()
    halve = {"kernel_shape": [2, 2], "strides": [2, 2]}
    top = g.relu(g.conv("image", 3, 16, 3))
    middle = g.relu(g.conv(g.add("MaxPool", top, **halve), 16, 64, 3))
    x = g.relu(g.conv(g.add("AveragePool", middle, **halve), 64, 256, 3))
    x = g.add("ConvTranspose", x, g.weights(256, 64, 2, 2), g.near(0, 64), **halve)
    x = g.relu(g.conv(g.add("Concat", middle, x, axis=1), 128, 64, 3))
    x = g.add("Resize", x, "", np.float32([1, 1, 2, 2]), mode="linear")
    g.conv(g.relu(g.conv(g.add("Concat", top, x, axis=1), 80, 16, 3)), 16, 3, 1)
    return g.image_model(32)


def vit():
    g = Layers()
    x = g.add("Conv", "image", g.weights(WIDTH, 3, 16, 16), g.near(0, WIDTH), strides=[16, 16])
    x = g.add("Transpose", g.add("Reshape", x, [0, WIDTH, -1]), perm=[0, 2, 1])
    one_each = g.add("Concat", g.add("Shape", x, end=1), [1, WIDTH], axis=0)
    x = g.add("Concat", g.add("Expand", g.floats(1, 1, WIDTH), one_each), x, axis=1)
    x = g.add("Add", x, g.floats(1, 26, WIDTH))
    for _ in range(2):
        x = g.add("Add", x, g.self_attention(g.layer_norm(x)))
        x = g.add("Add", x, g.feed_forward(g.layer_norm(x)))
    g.linear(g.add("Gather", g.layer_norm(x), 0, axis=1), WIDTH, WORDS)
    return g.image_model(80)


def bert():
    g = Layers()
    positions = g.add("Slice", g.floats(64, WIDTH), [0], g.add("Shape", "ids", start=1))
    x = g.layer_norm(g.add("Add", g.add("Gather", g.floats(WORDS, WIDTH), "ids"), positions))
    kept = g.add("Cast", g.add("Unsqueeze", "mask", [1, 2]), to=onnx.TensorProto.FLOAT)
    mask = g.add("Mul", g.add("Sub", np.float32(1), kept), np.float32(-10000))
    for _ in range(2):
        x = g.layer_norm(g.add("Add", x, g.self_attention(x, mask)))
        x = g.layer_norm(g.add("Add", x, g.feed_forward(x)))
    feeds = {
        "ids": g.rng.integers(0, WORDS, (3, 24)),
        "mask": (np.arange(24) < [[24], [7], [15]]).astype(np.int64),
    }
    return SmallModel(g.model(feeds, dict.fromkeys(feeds, ("batch", "length"))), feeds)


def lstm():
    g = Layers()
    x = g.add("Transpose", g.add("Gather", g.floats(WORDS, WIDTH), "ids"), perm=[1, 0, 2])
    for directions, direction in ((2, "bidirectional"), (1, "forward")):
        size = WIDTH // directions
        weights = [g.weights(directions, 4 * size, n) * size**0.5 for n in (WIDTH, size)]
        bias = g.floats(directions, 8 * size) / 10
        x = g.add("LSTM", x, *weights, bias, hidden_size=size, direction=direction)
        x = g.add("Reshape", g.add("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
    g.linear(x, WIDTH, WORDS)
    feeds = {"ids": g.rng.integers(0, WORDS, (3, 12))}
    return SmallModel(g.model(feeds, {"ids": ["batch", "length"]}), feeds)


def written_out_attention(g, operands, pasts):
    """Returns the mixed values and the two grown caches."""
    query, key, value = map(g.heads, operands)
    grown = [g.add("Concat", *pair, axis=2) for pair in zip(pasts, (key, value), strict=True)]
    start, end = (g.add("Shape", cache, start=2, end=3) for cache in (pasts[0], grown[0]))
    causal = g.add("Slice", np.triu(np.full((64, 64), -1e4, np.float32), 1), start, end)
    return g.attend(query, *grown, g.add("Slice", causal, [0], end, [1])), grown


def grouped_attention(g, operands, pasts):
    """The same, as one node that also rotates the queries and keys."""
    counts = (g.add("Shape", "ids", start=1), g.add("Shape", pasts[0], start=2, end=3))
    total = g.add("Cast", g.add("Add", *counts), to=onnx.TensorProto.INT32)
    lengths = (g.add("Sub", total, np.int32(1)), g.add("Squeeze", total))
    angles = np.outer(np.arange(64), 1e4 ** -np.linspace(0, 1, HEAD_SIZE // 2)).astype(np.float32)
    inputs = (*operands, *pasts, *lengths, np.cos(angles), np.sin(angles))
    mixed = g.add("GroupQueryAttention", *inputs, num_heads=HEADS, kv_num_heads=2, do_rotary=1)
    grown = [f"grown_{past}" for past in pasts]
    g.nodes[-1].domain = "com.microsoft"
    g.more_outputs(*grown)
    return mixed, grown


def generate(session, feeds):
    """The logits of a prompt, and then of fixed tokens, one a run, through the session's caches."""
    caches, logits = {name: x for name, x in feeds.items() if name != "ids"}, []
    for ids in np.split(feeds["ids"], range(PROMPT, PROMPT + NEW_TOKENS), axis=1):
        scores, *grown = session.run(None, {"ids": ids, **caches})
        caches = dict(zip(caches, grown, strict=True))
        logits.append(scores)
    return np.concatenate(logits, axis=1)


def decoder(attention=written_out_attention, key_heads=HEADS):
    g, pasts, presents = Layers(), [], []
    x = g.add("Gather", g.floats(WORDS, WIDTH), "ids")
    for layer in range(DECODER_LAYERS):
        y, key_width = g.rms_norm(x), key_heads * HEAD_SIZE
        operands = [g.project(y, WIDTH, width) for width in (WIDTH, key_width, key_width)]
        pasts += [f"key{layer}", f"values{layer}"]
        mixed, grown = attention(g, operands, pasts[-2:])
        presents += grown
        x = g.add("Add", x, g.project(mixed))
        y = g.rms_norm(x)
        x = g.add("Add", x, g.project(g.add("Mul", g.silu(g.project(y)), g.project(y))))
    logits = g.project(g.rms_norm(x), WIDTH, WORDS)
    feeds = {"ids": g.rng.integers(0, WORDS, (1, PROMPT + NEW_TOKENS))}
    feeds |= dict.fromkeys(pasts, np.zeros((1, key_heads, 0, HEAD_SIZE), np.float32))
    shapes = {"ids": [1, "length"]} | dict.fromkeys(pasts, (1, key_heads, "past", HEAD_SIZE))
    return SmallModel(g.model(feeds, shapes, [logits, *presents]), feeds, generate)


def grouped_decoder():
    return decoder(grouped_attention, key_heads=2)
