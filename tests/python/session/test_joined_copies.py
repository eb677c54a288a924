"""A binding drops the copies whose readers can read their sources. Every element still arrives."""

import json
import math
from collections import Counter

import gimbal
import numpy as np
import pytest
from support import assert_same, make_model, node, run, run_ort


class Chain:
    """Moves the elements of `x` at random, in a graph and in NumPy alike."""

    def __init__(self, seed, x):
        self.rng, self.nodes, self.constants = np.random.default_rng(seed), [], {}
        self.values = {"x": x}

    def integers(self, values):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.array(values, np.int64)
        return name

    def add(self, op_type, inputs, *results, **attributes):
        names = [f"v{len(self.values) + i}" for i in range(len(results))]
        self.values |= dict(zip(names, results, strict=True))
        self.nodes.append(node(op_type, " ".join(inputs), " ".join(names), **attributes))

    def transpose(self, name, x, _):
        order = self.rng.permutation(x.ndim).tolist()
        self.add("Transpose", [name], x.transpose(order), perm=order)

    def reshape(self, name, x, _):
        shape, rest = [], x.size
        for _ in range(self.rng.integers(4)):
            shape.append(self.rng.choice([n for n in range(1, 13) if rest % n == 0]))
            rest //= shape[-1]
        shape = self.rng.permutation([*shape, rest])
        self.add("Reshape", [name, self.integers(shape)], x.reshape(shape))

    def slice(self, name, x, axis):
        start, step = self.rng.integers(x.shape[axis]), self.rng.choice([1, 1, 2, 3, -1])
        start *= self.rng.integers(2) if step > 0 else 1
        operands = [self.integers([n]) for n in (start, step * 9999, axis, step)]
        self.add("Slice", [name, *operands], x[(slice(None),) * axis + (slice(start, None, step),)])

    def gather(self, name, x, axis):
        index = self.rng.integers(-x.shape[axis], x.shape[axis], [1] * (x.ndim == 1))
        self.add("Gather", [name, self.integers(index)], x.take(index, axis), axis=axis)

    def split(self, name, x, axis):
        size = x.shape[axis]
        lengths = self.integers([size // 2, size - size // 2])
        self.add("Split", [name, lengths], *np.split(x, [size // 2], axis), axis=axis)

    def concat(self, name, x, axis):
        fitting = [key for key, other in self.values.items() if other.shape == x.shape]
        other = self.rng.choice(fitting)
        self.add("Concat", [name, other], np.concatenate([x, self.values[other]], axis), axis=axis)

    def tile(self, name, x, axis):
        repeats = [1 + (i == axis) for i in range(x.ndim)]
        self.add("Tile", [name, self.integers(repeats)], np.tile(x, repeats))

    def compute(self, name, x, _):
        """Works in place where it may, and so would spoil a source that is still needed."""
        other = self.rng.choice([k for k, v in self.values.items() if v.shape[-1:] == x.shape[-1:]])
        if self.values[other].ndim > 1 and self.values[other].shape != x.shape:
            other = name
        self.add("Add", [name, other], x + self.values[other])

    def grow(self, count):
        moves = [self.transpose, self.reshape] * 3
        moves += [self.slice, self.gather, self.split, self.concat, self.tile, self.compute]
        for _ in range(count):
            names = [name for name, x in self.values.items() if x.size]
            name = names[max(-len(names), -self.rng.geometric(0.7))]
            x = self.values[name]
            moves[self.rng.integers(len(moves))](name, x, int(self.rng.integers(x.ndim)))


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
def test_random_chains(monkeypatch, dtype):
    monkeypatch.setenv("GIMBAL_PIECE_BYTES", "4096")  # Copies of 16 bytes and more are joined
    shape = (2, 6, 4, 6)
    x = np.arange(math.prod(shape)).reshape(shape).astype(dtype)
    for seed in range(300):
        chain = Chain(seed, x)
        chain.grow(2 + seed % 9)
        names = list(chain.values)[1:]
        outputs = sorted({*names[-2:], chain.rng.choice(names)}) if seed % 2 else names[-1:]
        model = make_model(chain.nodes, {"x": x}, " ".join(outputs), chain.constants)
        assert_same(
            run(model, {"x": x}, "ORT_DISABLE_ALL"), [chain.values[n] for n in outputs], 0, 0
        )


def steps(tmp_path, nodes, feeds, constants=None, outputs="y"):
    """Checks the results, and counts the steps that ran."""
    model = make_model(nodes, feeds, outputs, constants)
    options = gimbal.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = gimbal.InferenceSession(model.SerializeToString(), options)
    assert_same(session.run(None, feeds), run_ort(model, feeds), atol=1e-4)
    with open(session.end_profiling()) as file:
        return Counter(
            event["args"]["kernel"] for event in json.load(file) if event["cat"] == "Node"
        )


def floats(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)


def test_transposes_cancel_through_a_reshape(tmp_path):
    nodes = [
        node("Transpose", "x", "planar", perm=[0, 3, 1, 2]),
        node("Reshape", "planar flat", "rows"),
        node("Transpose", "rows", "tokens", perm=[0, 2, 1]),
        node("Neg", "tokens"),
    ]
    feeds, flat = {"x": floats(2, 8, 16, 32)}, {"flat": np.int64([0, 0, -1])}
    assert steps(tmp_path, nodes, feeds, flat) == {"Neg": 1}
    assert steps(tmp_path, nodes, feeds, flat, "y planar") == {"Neg": 1, "Transpose": 1}


def test_a_slice_is_not_overwritten_with_its_source(tmp_path):
    nodes = [
        node("Neg", "x", "all"),
        node("Gather", "all zero", "row"),
        node("Add", "all row", "sum"),
    ]
    counts = steps(tmp_path, [*nodes, node("Neg", "sum")], {"x": floats(3, 5000)}, {"zero": 0})
    assert "Gather" not in counts


@pytest.mark.parametrize("causal", [False, True])
def test_attention_reads_the_parts_of_one_projection(tmp_path, causal):
    nodes = [node("Transpose", "x", "qkv", perm=[2, 0, 3, 1, 4])]
    nodes += [node("Gather", f"qkv at_{name}", name) for name in "qkv"]
    nodes += [node("Transpose", "k", "keys", perm=[0, 1, 3, 2]), node("MatMul", "q keys", "scores")]
    nodes += [node("Add", "scores mask", "masked"), node("Softmax", "masked", "weights")]
    nodes += [node("MatMul", "weights v")]
    constants = {f"at_{name}": i for i, name in enumerate("qkv")}
    constants["mask"] = np.triu(np.full((100, 100), -1e9 * causal, np.float32), 1)
    x = floats(2, 100, 3, 3, 8)
    assert steps(tmp_path, nodes, {"x": x}, constants) == {"FusedAttention": 1}
    x[1, -1, 2, 2, -1] = np.nan  # Hidden from all but the last query, and yet it shows
    steps(tmp_path, nodes, {"x": x}, constants)


@pytest.mark.parametrize("rows", [1, 5, 200])
@pytest.mark.parametrize(
    ("shape", "move", "operand"),
    [
        ((3, 50, 40), node("Transpose", "b", "moved", perm=[0, 2, 1]), None),
        ((40, 3, 50), node("Transpose", "b", "moved", perm=[1, 0, 2]), None),
        ((1, 40, 50), node("Tile", "b operand", "moved"), [3, 1, 1]),
        ((3, 1, 50), node("Expand", "b operand", "moved"), [3, 40, 50]),
        ((3, 40, 1), node("Expand", "b operand", "moved"), [3, 40, 50]),
        ((5000, 40), node("Transpose", "b", "moved"), None),
        ((40, 2, 300), node("Gather", "b operand", "moved", axis=1), 1),
    ],
)
def test_a_product_reads_through_strides(tmp_path, rows, shape, move, operand):
    feeds = {"a": floats(3, rows, 40), "b": floats(*shape)}
    constants = {} if operand is None else {"operand": np.int64(operand)}
    assert steps(tmp_path, [move, node("MatMul", "a moved")], feeds, constants) == {"MatMul": 1}
