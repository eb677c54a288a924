"""Seeded models for the GPU provider's further operators, at sizes that take each of their paths.

All the nodes of a case must run on the device.
"""

import numpy as np
from support import make_model, node

rng = np.random.default_rng(19)


def reals(*shape):
    return rng.standard_normal(shape, np.float32)


def case(nodes, feeds, constants=None, outputs="y", opset=21):
    return make_model(nodes, feeds, outputs, constants, opset), feeds


def recurrent(op, steps, batch, hidden, outputs="y h", ways=2, **attributes):
    """With every optional input."""
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    constants = {
        "w": reals(ways, gates * hidden, 5) / 2,
        "r": reals(ways, gates * hidden, hidden) / np.float32(4 * hidden) ** 0.5,
        "b": reals(ways, 2 * gates * hidden) / 2,
    }
    lengths = np.int32([steps, *rng.integers(1, steps + 1, batch - 1)])
    feeds = {"x": reals(steps, batch, 5), "lengths": lengths, "first": reals(ways, batch, hidden)}
    inputs = "x w r b lengths first"
    if op == "LSTM":
        constants["peepholes"] = reals(ways, 3 * hidden) / 2
        inputs += " first peepholes"
    attributes |= {"hidden_size": hidden, "direction": "bidirectional" if ways == 2 else "reverse"}
    named = outputs.replace("_", "")
    return case([node(op, inputs, outputs, **attributes)], feeds, constants, named)


def extremes(*shape, axis):
    """Whole numbers, so there are many ties."""
    nodes = [
        node("ArgMax", "x", axis=axis),
        node("ArgMin", "x", "last", axis=axis, select_last_index=1),
        node("ReduceSum", "n axes", "sum"),
        node("ReduceMin", "n axes", "least"),
        node("CumSum", "n axis", "sums", reverse=1, exclusive=1),
    ]
    numbers = rng.integers(-3000, 3000, shape)
    feeds = {"x": numbers.astype(np.float32), "n": numbers}
    return case(nodes, feeds, {"axes": [axis], "axis": np.int64(axis)}, "y last sum least sums")


def transposed(channels, groups, *sizes, **attributes):
    weights = {"w": reals(channels, 3, *[4] * len(sizes)), "b": reals(3 * groups)}
    strides = [2, 3, 1][: len(sizes)]
    spread = node("ConvTranspose", "x w b", group=groups, strides=strides, **attributes)
    return case([spread], {"x": reals(2, channels, *sizes)}, weights)


def resized(x, sizes, **attributes):
    return case([node("Resize", "x _ _ sizes", **attributes)], {"x": x}, {"sizes": sizes})


def volumes():
    window = {"kernel_shape": [2, 3, 2], "pads": [1, 0, 1, 0, 2, 1], "strides": [2, 1, 1]}
    nodes = [node("Conv", "x w", "c", group=2, **window), node("AveragePool", "c", **window)]
    return case(nodes, {"x": reals(2, 6, 7, 6, 5)}, {"w": reals(10, 3, 2, 3, 2)})


def detections():
    """The best scores of a detector, their boxes and their classes."""
    nodes = [
        node("TopK", "scores k", "best places"),
        node("Div", "places classes", "boxes"),
        node("Mod", "places classes", "labels"),
        node("Unsqueeze", "boxes last", "picks"),
        node("GatherND", "corners picks", batch_dims=1),
    ]
    feeds = {"scores": reals(2, 700).round(1), "corners": reals(2, 100, 4)}
    return case(nodes, feeds, {"k": [30], "classes": [7], "last": [2]}, "y best labels")


def assigned():
    nodes = [node("ScatterND", "x picks updates", "a"), node("Trilu", "a k")]
    feeds = {"x": reals(9, 70, 5), "picks": np.array([[8, 0], [-9, 69]]), "updates": reals(2, 5)}
    return case(nodes, feeds, {"k": np.int64(-60)})


def einsum(equation, left, right):
    return case([node("Einsum", "a b", equation=equation)], {"a": reals(*left), "b": reals(*right)})


CASES = {
    "lstm_in_one_launch": recurrent("LSTM", 9, 3, 70, "y h c", clip=2.0),
    "lstm_by_steps": recurrent("LSTM", 3, 2, 133, "y h c"),
    "lstm_by_steps_for_a_batch": recurrent("LSTM", 3, 10, 133, "y h c"),
    "lstm_without_its_sequence": recurrent("LSTM", 4, 2, 3, "_ _ c"),
    "gru_in_one_launch": recurrent("GRU", 9, 3, 70, linear_before_reset=1),
    "gru_that_resets_first": recurrent("GRU", 9, 3, 70),
    "gru_that_resets_first_by_steps": recurrent("GRU", 3, 9, 150),
    "rnn_with_relu": recurrent("RNN", 5, 2, 9, activations=["Relu", "Relu"]),
    "rnn_with_too_many_steps": recurrent("RNN", 4100, 1, 260, ways=1),
    "extremes_of_one_long_row": extremes(1, 50001, axis=1),
    "extremes_of_rows": extremes(5, 1300, axis=1),
    "extremes_of_channels": extremes(2, 21, 190, 190, axis=1),
    "transposed_line": transposed(8, 2, 33, pads=[3, 1]),
    "transposed_plane": transposed(20, 1, 7, 9, output_padding=[1, 2], dilations=[2, 1]),
    "transposed_planes_apart": transposed(3, 3, 7, 9, auto_pad="SAME_UPPER"),
    "transposed_volume": transposed(5, 1, 3, 4, 5),
    "resized_bytes": resized(rng.integers(0, 256, (1, 3, 38, 9), np.uint8), [1, 3, 81, 4]),
    "resized_plane": resized(reals(2, 3, 9, 30), [2, 3, 20, 7], mode="cubic"),
    "resized_volume": resized(reals(2, 3, 4, 9, 5), [2, 3, 9, 4, 10], mode="linear"),
    "volumes": volumes(),
    "detections": detections(),
    "assigned": assigned(),
    "einsum_of_heads": einsum("bihd,bjhd->bhij", (2, 5, 3, 8), (2, 7, 3, 8)),
    "einsum_that_broadcasts": einsum("...ij, ...jk -> ...ki", (2, 1, 5, 4), (1, 3, 4, 6)),
}
