"""Seeded random shapes and tensors, and one-node models, for the tests of arithmetic."""

import ml_dtypes
import numpy as np
from support import assert_same, make_model, node, open_session, run

from onnx import helper

FLOATS = [np.float32, np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
SIGNED = [np.int8, np.int16, np.int32, np.int64]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS + INTEGERS
TOLERANCES = {"float64": 1e-11, "float16": 2e-3, "bfloat16": 2e-2}


def draws(name, count):
    return (np.random.default_rng([index, *name.encode()]) for index in range(count))


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def draw_shape(rng, least_rank=0, empty=True):
    """Mostly small and odd; sometimes empty, or long enough for several tiles and threads."""
    shape = [pick(rng, [1, 2, 3, 5, 8, 17]) for _ in range(rng.integers(least_rank, 5))]
    if shape and rng.random() < 0.4:
        axis = rng.integers(len(shape))
        shape[axis] = 1
        shape[axis] = min(pick(rng, [33, 600, 5000, 70000]), 100000 // int(np.prod(shape)))
    if shape and empty and rng.random() < 0.08:
        shape[rng.integers(len(shape))] = 0
    return shape


def broadcast_part(rng, shape):
    part = [size if rng.random() < 0.65 else 1 for size in shape]
    return part[rng.integers(len(part) + 1) :] if rng.random() < 0.4 else part


def draw_tensor(rng, dtype, shape, special=False):
    """With `special`, floats include NaN and infinities, and integers span their whole range."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        low, high = (limits.min, limits.max) if special else (max(limits.min, -9), 9)
        return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))
    x = rng.normal(0, 2, shape)
    if special:
        odd = rng.choice([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, 2.5], shape)
        x = np.where(rng.random(shape) < 0.1, odd, x)
    return np.asarray(x).astype(dtype)


def widened(x):
    return x if x.dtype.kind in "iubO" else x.astype(np.float64)


def check(op_type, inputs, want, opset=25, slack=1, constant=(), **attributes):
    """Runs one node with every axis symbolic. An input may be None, and `want` a list."""
    names = ["_" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if x is not None}
    constants = {name: feeds.pop(name) for name in list(feeds) if int(name[1:]) in constant}
    shapes = {name: [f"{name}_{axis}" for axis in range(x.ndim)] for name, x in feeds.items()}
    want = [np.asarray(y) for y in (want if isinstance(want, list) else [want])]
    outputs = " ".join(f"y{i}" for i in range(len(want)))
    nodes = [node(op_type, " ".join(names), outputs, **attributes)]
    tolerance = slack * TOLERANCES.get(want[0].dtype.name, 1e-5)
    try:
        got = run(make_model(nodes, feeds, outputs, constants, opset, shapes), feeds, threads=2)
        assert_same(got, want, tolerance, tolerance)
    except Exception as error:
        operands = [x if x is None else (np.asarray(x).dtype.name, np.shape(x)) for x in inputs]
        error.add_note(f"{op_type}-{opset} of {operands} with {attributes}")
        raise


def session_of(op_type, feeds, outputs="y", opset=25, **attributes):
    nodes = [node(op_type, " ".join(feeds), outputs, **attributes)]
    return open_session(make_model(nodes, feeds, outputs, opset=opset), threads=2)


def evaluate(op_type, *inputs, **options):
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs)}
    return session_of(op_type, feeds, **options).run(None, feeds)[0]
