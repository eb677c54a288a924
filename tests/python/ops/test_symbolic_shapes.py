"""What inference says of a shape, as an expression, is what a run makes, whatever the sizes."""

import ast
import json
import re
import subprocess

import numpy as np
import pytest
from support import BUILD, make_model, node, open_session

import onnx
from onnx import TensorProto, ValueInfoProto, helper

SYMBOLS = ("batch", "rows", "columns")
# Expressions do not cover these on empty tensors, where a computed 0 in a Reshape's target means
# "copy" and leaves a -1 undetermined, and where an empty image has no windows whatever its pads.
SPECIAL_IF_EMPTY = ("Reshape", "Conv", "MaxPool", "AveragePool")
INT64 = np.iinfo(np.int64)


class Graph:
    """A random graph of float tensors whose nodes suit most sizes. Only ranks are known to it."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants, self.ranks = [], {}, {"x": 4, "z": 2}
        for _ in range(self.integer(3, 7)):
            source = self.choice(list(self.ranks)[-3:])
            steps = [step for step, ranks in STEPS if self.ranks[source] in ranks]
            name, rank = self.choice(steps)(self, source, self.ranks[source])
            self.ranks[name] = rank

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def choice(self, options):
        return options[self.integer(0, len(options) - 1)]

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(value)
        return name

    def add(self, op_type, *inputs, outputs=1, **attributes):
        """Inputs that are not names become constants. Gives the last output."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        made = [f"{op_type}{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(node(op_type, " ".join(names), " ".join(made), **attributes))
        return made[-1]

    def size(self, x, axis):
        return self.add("Gather", self.add("Shape", x), [axis])

    def formula(self):
        """A vector of one integer, perhaps negative, computed from the input's sizes."""
        value = self.size("x", self.axis(4))
        for _ in range(self.integer(0, 2)):
            op_type = self.choice(["Add", "Sub", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
            other = self.choice([[self.integer(1, 3)], self.size("z", self.axis(2))])
            value = self.add(op_type, value, [2] if op_type in ("Div", "Mod") else other)
        return self.add("Neg", value) if self.integer(0, 4) == 0 else value

    def length(self):
        return self.add("Max", self.formula(), [self.integer(0, 1)])

    def join(self, *vectors):
        return self.add("Concat", *vectors, axis=0)


STEPS = []


def step(low=1, high=5):
    return lambda function: STEPS.append((function, range(low, high + 1))) or function


@step()
@step()
def slices(g, x, rank):
    def bound():
        return g.choice([[INT64.max], [INT64.min], [0], [g.integer(-3, 3)], g.formula()])

    steps = [g.choice([1, 1, 1, 2, -1, -3])]
    return g.add("Slice", x, bound(), bound(), [g.axis(rank)], steps), rank


@step(2)
def reshape(g, x, rank):
    first = g.choice([[0], g.size(x, 0), g.size(x, -1), [1]])
    return g.add("Reshape", x, g.join(first, [-1], [1])), 3


@step()
def rearrange(g, x, rank):
    if g.integer(0, 1):
        return g.add("Flatten", x, axis=g.integer(-rank, rank)), 2
    return g.add("Transpose", x, perm=g.rng.permutation(rank).tolist()), rank


@step(1, 4)
def unsqueeze_and_expand(g, x, rank):
    axis = g.integer(0, rank)
    sizes = [g.length() if i == axis else [1] for i in range(rank + 1)]
    return g.add("Expand", g.add("Unsqueeze", x, [axis]), g.join(*sizes)), rank + 1


@step()
def concat(g, x, rank):
    axis = g.axis(rank)
    return g.add("Concat", x, g.add("Slice", x, [1], g.formula(), [axis]), axis=axis), rank


@step()
def split(g, x, rank):
    return g.add("Split", x, outputs=2, axis=g.axis(rank), num_outputs=2), rank


@step()
def tile(g, x, rank):
    return g.add("Tile", x, g.join(g.length(), np.ones(rank - 1, np.int64))), rank


@step()
def pad(g, x, rank):
    if g.integer(0, 3) == 0:
        return g.add("CenterCropPad", x, g.length(), axes=[g.axis(rank)]), rank
    pads = g.join([g.integer(-1, 2)], g.length())
    return g.add("Pad", x, pads, "_", [g.axis(rank)]), rank


@step()
def gather_a_range(g, x, rank):
    ends = [g.add("Squeeze", g.formula()) for _ in range(2)]
    indices = g.add("Mul", g.add("Range", *ends, g.choice([1, 2, -1, -2])), 0)
    return g.add("Gather", x, indices, axis=g.axis(rank)), rank


@step()
def broadcast(g, x, rank):
    sizes = g.add("Shape", x)
    kept = g.add("Where", g.add("Equal", sizes, g.integer(-1, 3)), 1, sizes)
    return g.add("Add", g.add("ConstantOfShape", kept), g.add("ReduceSum", x, [g.axis(rank)])), rank


@step(2)
def reduce(g, x, rank):
    keeps = g.integer(0, 1)
    return g.add("ReduceMax", x, [g.axis(rank)], keepdims=keeps), rank - 1 + keeps


@step()
def top(g, x, rank):
    axis = g.axis(rank)
    indices = g.add("TopK", x, g.add("Min", g.size(x, axis), g.length()), outputs=2, axis=axis)
    return g.add("GatherElements", x, indices, axis=axis), rank


@step(2, 4)
def product(g, x, rank):
    if rank == 2:
        return g.add("Gemm", x, x, transA=1), 2
    if g.integer(0, 1):
        return g.add("Einsum", x, x, equation="...ij,...ik->...kj"), rank
    return g.add(
        "MatMul", x, g.add("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])
    ), rank


@step(3, 4)
@step(3, 4)
def window(g, x, rank):
    def each(low, high, count=rank - 2):
        return [g.integer(low, high) for _ in range(count)]

    kernel, attributes = each(2, 3), {"strides": each(1, 3), "dilations": each(1, 2)}
    padding = {"pads": each(0, 1, 2 * rank - 4)}
    attributes |= g.choice([padding, padding, {"auto_pad": "SAME_UPPER"}])
    op_type = g.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
    if "Pool" in op_type:
        return g.add(op_type, x, kernel_shape=kernel, ceil_mode=g.integer(0, 1), **attributes), rank
    weights = np.ones((1, 1, *kernel), np.float32)
    return g.add(op_type, g.add("ReduceSum", x, [1]), weights, **attributes), rank


@step(2, 4)
def resize(g, x, rank):
    if g.integer(0, 1):
        return g.add("Resize", x, "_", "_", g.length(), axes=[-1]), rank
    return g.add("Resize", x, "_", np.float32([g.choice([0.5, 0.7, 1.5, 2])]), axes=[-1]), rank


@step(4, 4)
def attention_or_blocks(g, x, rank):
    if g.integer(0, 1):
        return g.add("Attention", x, x, x, "_", x, x, outputs=g.choice([1, 3, 4])), 4
    return g.add("DepthToSpace", g.add("Tile", x, [1, 4, 1, 1]), blocksize=2), 4


@step(3, 3)
def recurrent(g, x, rank):
    weights = [np.ones((1, 6, size), np.float32) for size in (1, 2)]
    return g.add(
        "GRU", g.add("ReduceSum", x, [2]), *weights, hidden_size=2, layout=g.integer(0, 1)
    ), 4


@step()
def select(g, x, rank):
    if g.integer(0, 1):
        return g.add("Unique", x, axis=g.axis(rank)), rank
    return g.add("GatherND", x, g.add("Transpose", g.add("NonZero", x))), 1


def body(nodes, inputs, outputs):
    declared = [
        [ValueInfoProto(name=name) for name in names.split()] for names in (inputs, outputs)
    ]
    return helper.make_graph(nodes, "body", *declared)


@step(1, 4)
def loop(g, x, rank):
    n, trips = len(g.nodes), g.add("Squeeze", g.add("Min", g.formula(), [3]))
    grow = node("Concat", f"kept{n} {x}", f"longer{n}", axis=g.axis(rank))
    graph = body([grow], f"i{n} go{n} kept{n}", f"go{n} longer{n} {x}")
    stacks = g.integer(0, 1)
    return g.add("Loop", trips, "_", x, outputs=1 + stacks, body=graph), rank + stacks


@step()
def branch(g, x, rank):
    n = len(g.nodes)
    then = body([node("Concat", f"{x} {x}", f"then{n}", axis=g.axis(rank))], "", f"then{n}")
    otherwise = body([node("Neg", x, f"else{n}")], "", f"else{n}")
    condition = g.add("Greater", g.formula(), g.integer(-1, 3))
    return g.add("If", condition, then_branch=then, else_branch=otherwise), rank


@step(1, 4)
def stack(g, x, rank):
    grows = g.integer(0, 1)
    items = g.add("SequenceInsert", g.add("SequenceConstruct", x, x), x)
    return g.add("ConcatFromSequence", items, axis=g.axis(rank), new_axis=grows), rank + grows


@step(1, 4)
def classes(g, x, rank):
    indices = g.add("Cast", x, to=TensorProto.INT64)
    return g.add("OneHot", indices, g.length(), np.float32([0, 1]), axis=g.axis(rank)), rank + 1


def broadcast_sizes(*sizes):
    return next((size for size in sizes if size != 1), 1)


def parse_shape(text):
    """The axes of "[batch,min(rows,?3)/2]" as Python expressions; None for an unknown rank."""
    if not text.startswith("["):
        return None
    text = re.sub(r"\?(\d+)", r"unknown\1", text).replace("/", "//")
    return [ast.unparse(axis) for axis in ast.parse(text, mode="eval").body.elts]


def evaluate(expression, sizes):
    """None if it has an unknown that no tensor has shown yet."""
    try:
        return eval(expression, {"broadcast": broadcast_sizes}, sizes)
    except NameError:
        return None


def inferred_shapes(model, folder):
    onnx.save(model, folder / "model.onnx")
    command = [BUILD / "gimbal", "inspect", folder / "model.onnx", "--shapes", "--json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return {tensor["name"]: parse_shape(tensor["shape"]) for tensor in report["tensors"]}


def compare(shapes, results, sizes):
    """Gives the number of axes compared. An unknown must be the same size wherever it stands."""
    compared = 0
    for name, result in results.items():
        if shapes[name] is None:
            continue
        for expression, size in zip(shapes[name], result.shape, strict=True):
            if re.fullmatch(r"unknown\d+", expression):
                sizes.setdefault(expression, size)
            value = evaluate(expression, sizes)
            assert value in (None, size), f"{name} {shapes[name]} is {result.shape} for {sizes}"
            compared += value is not None
    return compared


def check_graph(seed, folder):
    graph = Graph(seed)
    names = [
        name
        for made in graph.nodes
        if not made.op_type.startswith("Sequence")
        for name in made.output
    ]
    declared = {"x": ["batch", 2, "rows", "columns"], "z": ["rows", "batch"]}
    examples = dict.fromkeys(declared, np.float32(0))
    model = make_model(graph.nodes, examples, " ".join(names), graph.constants, 24, declared)
    shapes, compared = inferred_shapes(model, folder), 0
    try:
        plain = open_session(model, "ORT_DISABLE_ALL")
    except Exception:  # No sizes suit some node
        return 0
    optimized = open_session(model)
    for _ in range(6):
        sizes = {symbol: graph.choice([0, 1, 1, 2, 3, 4, 5, 6, 7, 8]) for symbol in SYMBOLS}
        feeds = {
            name: graph.rng.integers(0, 3, [sizes.get(n, n) for n in shape]).astype(np.float32)
            for name, shape in declared.items()
        }
        try:
            results = plain.run(None, feeds)
        except Exception:  # These sizes do not suit some node
            continue
        named = dict(zip(names, results, strict=True))
        if any(name.startswith(SPECIAL_IF_EMPTY) and not y.size for name, y in named.items()):
            continue
        compared += compare(shapes, named, sizes)
        assert [y.shape for y in optimized.run(None, feeds)] == [y.shape for y in results]
    return compared


@pytest.mark.parametrize("first", range(0, 150, 25))
def test_symbolic_shapes_equal_real_ones(first, tmp_path):
    compared = sum(check_graph(seed, tmp_path) for seed in range(first, first + 25))
    assert compared > 2000
