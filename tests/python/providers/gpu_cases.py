"""Seeded models for the GPU provider, at sizes and in combinations that the ONNX suite lacks.

Each case is nodes, feeds, constants and the outputs' names. All its nodes must run on the device.
"""

import numpy as np
from support import make_model, node

rng = np.random.default_rng(9)


def reals(*shape):
    return rng.standard_normal(shape, np.float32)


def draw(least, most):
    return int(rng.integers(least, most + 1))


def case(nodes, feeds, constants=None, outputs="y"):
    return make_model(nodes, feeds, outputs, constants), feeds


def window(rank):
    taps = [draw(1, 4) for _ in range(rank)]
    pads = [draw(0, size - 1) for size in taps * 2]
    strides, dilations = ([draw(1, most) for _ in range(rank)] for most in (3, 2))
    return {"kernel_shape": taps, "pads": pads, "strides": strides, "dilations": dilations}


def convolution():
    rank, groups = draw(1, 2), draw(1, 3)
    attributes = window(rank)
    reads, makes = rng.choice([1, 3, 19]), rng.choice([1, 2, 70])
    x = reals(draw(1, 3), groups * reads, *(draw(7, 15) for _ in range(rank)))
    weights = {"w": reals(groups * makes, reads, *attributes["kernel_shape"])}
    weights |= {"b": reals(groups * makes)} if draw(0, 1) else {}
    conv = node("Conv", " ".join(["x", *weights]), "c", group=groups, **attributes)
    return case([conv, node("Relu", "c")], {"x": x}, weights)


def pooling():
    rank = draw(1, 2)
    attributes = window(rank) | {"ceil_mode": draw(0, 1)}
    extra = {"count_include_pad": draw(0, 1)} if draw(0, 2) else {}
    pool = node("AveragePool" if extra else "MaxPool", "x", **attributes, **extra)
    return case([pool], {"x": reals(2, 3, *(draw(7, 15) for _ in range(rank)))})


def matmul():
    rows, depth, columns = (int(rng.choice([1, 5, 33, 130])) for _ in range(3))
    left, right = ([int(rng.choice([1, size])) for size in (2, 3)[draw(0, 2) :]] for _ in "ab")
    feeds = {"a": reals(*left, rows, depth), "b": reals(*right, depth, columns)}
    return case([node("MatMul", "a b")], feeds)


def gemm():
    rows, depth, columns = (int(rng.choice([1, 1, 7, 70])) for _ in range(3))
    flips = {"transA": draw(0, 1), "transB": draw(0, 1)}
    feeds = {
        "a": reals(*(rows, depth)[:: 1 - 2 * flips["transA"]]),
        "b": reals(*(depth, columns)[:: 1 - 2 * flips["transB"]]),
        "c": reals(*[int(rng.choice([1, size])) for size in (rows, columns)][draw(0, 2) :]),
    }
    return case([node("Gemm", "a b c", alpha=0.5, beta=-2.0, **flips)], feeds)


def reduction():
    axes = rng.permutation(4)[: draw(1, 4)] - 4 * draw(0, 1)
    reduce = node(str(rng.choice(["ReduceMean", "ReduceMax"])), "x axes", keepdims=draw(0, 1))
    return case([reduce], {"x": reals(3, 5, draw(1, 2), 67)}, {"axes": axes})


def rows():
    axis, x = draw(0, 2), reals(3, 70, 5) + 20
    nodes = [
        node("Softmax", "x", axis=axis),
        node("LayerNormalization", "x scale", "z mean factor", axis=axis),
    ]
    return case(nodes, {"x": x}, {"scale": reals(*x.shape[axis:])}, "y z mean factor")


def movement():
    steps = rng.choice([-2, -1, 1, 3], 3)
    lists = {"starts": np.where(steps < 0, 99, 1), "ends": np.sign(steps) * 99, "steps": steps}
    lists |= {"pads": rng.integers(-1, 3, 6), "repeats": rng.integers(1, 3, 3)}
    nodes = [
        node("Pad", "x pads", "padded"),
        node("Transpose", "padded", "turned", perm=rng.permutation(3).tolist()),
        node("Slice", "turned starts ends _ steps", "cut"),
        node("Tile", "cut repeats", "tiled"),
        node("Concat", "tiled tiled", axis=draw(0, 2)),
    ]
    dtype = rng.choice([np.uint8, np.float16, np.int32, np.int64])
    return case(nodes, {"x": rng.integers(1, 200, (5, 6, 7)).astype(dtype)}, lists)


def reused_places():
    """The host gives the end of each chain the place of the product's input."""
    names = ["x", *(f"out{i}" for i in range(3)), "y"]
    nodes = [
        layer
        for i in range(4)
        for layer in (node("MatMul", f"{names[i]} w", f"p{i}"), node("Relu", f"p{i}", names[i + 1]))
    ]
    return case(nodes, {"x": reals(300, 200)}, {"w": reals(200, 200) / 10})


def results_needed_later():
    nodes = [
        node("Relu", "x", "kept"),
        node("Neg", "kept", "shown"),
        node("Relu", "shown", "last"),
        node("Transpose", "last", "turned"),
        node("Add", "turned kept"),
        node("Identity", "x", "same"),
        node("Identity", "y", "again"),
    ]
    return case(nodes, {"x": reals(40, 40)}, outputs="y shown same again")


def long_chain():
    """More links and inputs than one kernel takes, with a view and a change of type among them."""
    nodes = [node("Less", "x k0", "low"), node("Where", "low k1 x", "v0")]
    nodes += [node(("Add", "Mul")[i % 2], f"v{i} k{i % 4}", f"v{i + 1}") for i in range(11)]
    nodes += [node("Reshape", "v11 shape", "flat"), node("Sub", "flat line")]
    constants = {"k0": reals(4, 1, 6), "k1": reals(5, 1), "k2": reals(), "k3": reals(6)}
    return case(nodes, {"x": reals(4, 5, 6)}, constants | {"shape": [10, 12], "line": reals(12)})


def empty_operands():
    nodes = [node("MatMul", "a b", "zeros"), node("Concat", "a zeros", axis=1)]
    return case(nodes, {"a": reals(3, 0), "b": reals(0, 4)})


DRAWN = (convolution, pooling, matmul, gemm, reduction, rows, movement)
FIXED = (reused_places, results_needed_later, long_chain, empty_operands)
CASES = {f"{make.__name__}{i}": make() for make in DRAWN for i in range(24)}
CASES |= {make.__name__: make() for make in FIXED}
