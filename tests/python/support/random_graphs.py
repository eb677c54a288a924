"""Small random graphs of the kind that exporters write, with symbolic axes.

A shape here is a tuple of integers and symbols, where "?" is any other size. Some graphs are valid
only for some sizes, on purpose: an optimized graph has to fail where the plain one does.
"""

import math
import random

import numpy as np

import onnx
from onnx import TensorProto, helper, numpy_helper

FLOAT = TensorProto.FLOAT
LARGEST = 2**63 - 1


class Draw:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.opset = self.random.choice([11, 13, 15, 18, 21])
        self.nodes, self.constants, self.shapes, self.names = [], [], {}, 0

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def add(self, op_type, *inputs, **attributes):
        output = self.name()
        self.nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def constant(self, array):
        tensor = numpy_helper.from_array(np.asarray(array), self.name())
        if self.chance(0.3):
            return self.add("Constant", value=tensor)
        self.constants.append(tensor)
        return tensor.name

    def integers(self, values):
        return self.constant(np.array(values, np.int64))

    def reals(self, *shape, low=-8):
        values = [self.random.randint(low, 8) / 4 for _ in range(math.prod(shape))]
        return self.constant(np.array(values, np.float32).reshape(shape))

    def with_axes(self, op_type, x, axes):
        if self.opset < 13:
            return self.add(op_type, x, axes=axes)
        return self.add(op_type, x, self.integers(axes))

    def size(self, x, axis):
        """One size of x as a vector, in one of the ways that exporters spell it."""
        if isinstance(self.shapes[x][axis], int) and self.chance(0.5):
            return self.integers([self.shapes[x][axis]])
        if self.opset >= 15 and self.chance(0.3):
            return self.add("Shape", x, start=axis, end=axis + 1)
        shape = self.add("Shape", x)
        if self.chance(0.3):
            return self.add("Slice", shape, self.integers([axis]), self.integers([axis + 1]))
        return self.with_axes("Unsqueeze", self.add("Gather", shape, self.integers(axis)), [0])

    def sizes(self, x):
        like = self.pick(*[name for name, shape in self.shapes.items() if shape == self.shapes[x]])
        return [self.size(like, axis) for axis in range(len(self.shapes[x]))]

    # Each step takes a tensor and its shape, and returns new ones, or None if it does not apply.

    def unary(self, x, shape):
        return self.add(self.pick("Relu", "Neg", "Abs", "Tanh", "Identity", "Dropout"), x), shape

    def binary(self, x, shape):
        others = [name for name, other in self.shapes.items() if other == shape]
        return self.add(self.pick("Add", "Mul", "Sub", "Max"), x, self.pick(*others)), shape

    def affine(self, x, shape):
        axis = self.pick(1, 1, len(shape) - 1) % len(shape)
        size = shape[axis] if isinstance(shape[axis], int) and self.chance(0.8) else 1
        lead = self.pick(0, 0, axis, axis + 1)
        operand = self.reals(*[1] * lead, size, *[1] * (len(shape) - axis - 1))
        if self.chance(0.2):
            operand = self.add(self.pick("Neg", "Abs"), operand)
        operands = self.pick((x, operand), (operand, x))
        return self.add(self.pick("Add", "Mul", "Sub"), *operands), (1,) * (lead > axis) + shape

    def cast(self, x, shape):
        if self.opset >= 15 and self.chance(0.3):
            return self.add("Add", x, self.add("CastLike", self.integers(2), x)), shape
        to = self.pick(FLOAT, FLOAT, TensorProto.DOUBLE)
        return self.add("Cast", self.add("Cast", x, to=to), to=FLOAT), shape

    def transpose(self, x, shape):
        if self.chance(0.2):
            return self.add("Transpose", x), shape[::-1]
        perm = self.random.sample(range(len(shape)), len(shape))
        return self.add("Transpose", x, perm=perm), tuple(shape[axis] for axis in perm)

    def reshape(self, x, shape):
        sizes, result = self.sizes(x), list(shape)
        axis, kind = self.random.randrange(len(shape)), self.pick("same", "merge", "split", "swap")
        if kind == "merge" and axis + 1 < len(shape):
            pair = shape[axis : axis + 2]
            sizes[axis : axis + 2] = [self.add("Mul", *sizes[axis : axis + 2])]
            result[axis : axis + 2] = ["?" if str in map(type, pair) else math.prod(pair)]
        elif kind == "split" and len(shape) < 5:
            two = self.integers([2])
            if isinstance(shape[axis], int) and shape[axis] % 2:
                return None
            sizes[axis : axis + 1] = [self.add("Div", sizes[axis], two), two]
            result[axis : axis + 1] = ["?" if isinstance(shape[axis], str) else shape[axis] // 2, 2]
        elif kind == "swap":
            sizes[0], sizes[axis] = sizes[axis], sizes[0]
            result[0], result[axis] = result[axis], result[0]
        allow_zero = self.opset >= 15 and self.chance(0.4)
        if not allow_zero and self.chance(0.4):
            sizes[self.random.randrange(len(sizes))] = self.integers([-1])
        if not allow_zero and result[0] == shape[0] != "?" and self.chance(0.3):
            sizes[0] = self.integers([0])
        target = self.add("Concat", *sizes, axis=0)
        return self.add("Reshape", x, target, **({"allowzero": 1} if allow_zero else {})), (
            *result,
        )

    def flatten(self, x, shape):
        if self.chance(0.5):
            return self.add("Reshape", x, self.integers([-1])), ("?",)
        return self.add("Flatten", x, axis=1), (shape[0], shape[1] if len(shape) == 2 else "?")

    def squeeze(self, x, shape):
        axis = self.random.randrange(len(shape))
        if len(shape) > 1 and shape[axis] in (1, "N") and self.chance(0.5):
            return self.with_axes("Squeeze", x, [axis]), shape[:axis] + shape[axis + 1 :]
        return self.with_axes("Unsqueeze", x, [axis]), (*shape[:axis], 1, *shape[axis:])

    def expand(self, x, shape):
        sizes, result = self.sizes(x), list(shape)
        for axis, size in enumerate(shape):
            if self.chance(0.3):
                sizes[axis] = self.integers([1])
            elif size in (1, "M") and self.chance(0.4):
                sizes[axis], result[axis] = self.integers([2]), 2
        return self.add("Expand", x, self.add("Concat", *sizes, axis=0)), (*result,)

    def slice(self, x, shape):
        axis = self.random.randrange(len(shape))
        start, end, step = self.pick(
            (0, LARGEST, 1), (0, None, 1), (0, 2, 1), (1, LARGEST, 1), (-1, -LARGEST, -1), (0, 9, 2)
        )
        size = "?" if isinstance(shape[axis], str) else len(range(shape[axis])[start:end:step])
        ends = self.size(x, axis) if end is None else self.integers([end])
        operands = self.integers([start]), ends, self.integers([axis]), self.integers([step])
        return self.add("Slice", x, *operands), (*shape[:axis], size, *shape[axis + 1 :])

    def pad(self, x, shape):
        rank, low = len(shape), self.pick(0, 0, 0, -1)
        pads = [self.random.randint(low, 1) * (i % rank >= 2) for i in range(2 * rank)]
        value = [self.constant(np.float32(self.pick(0, 0, 1)))] if self.chance(0.5) else []
        result = [
            size + pads[axis] + pads[rank + axis] if isinstance(size, int) else "?"
            for axis, size in enumerate(shape)
        ]
        return self.add("Pad", x, self.integers(pads), *value), (*result,)

    def convolve(self, x, shape):
        if len(shape) not in (3, 4) or not isinstance(shape[1], int) or not shape[1]:
            return None
        if self.chance(0.4):
            x, _ = self.pad(x, shape)
        spatial, op_type = len(shape) - 2, self.pick("Conv", "Conv", "ConvTranspose")
        group = self.pick(1, shape[1])
        channels, kernel = group * self.pick(1, 2), [self.pick(1, 2) for _ in range(spatial)]
        if op_type == "Conv":
            weights = self.reals(channels, shape[1] // group, *kernel)
            padding = self.pick({}, {"pads": [1, 0] * spatial}, {"auto_pad": "SAME_UPPER"})
        else:
            weights, padding = self.reals(shape[1], channels // group, *kernel), {}
        bias = [self.reals(channels)] if self.chance(0.5) else []
        y = self.add(op_type, x, weights, *bias, group=group, **padding)
        return self.follow(y, (shape[0], channels, *"?" * spatial))

    def gemm(self, x, shape):
        if len(shape) != 2 or not isinstance(shape[1], int):
            return None
        columns, transposed = self.pick(1, 3), self.pick(0, 1)
        weights = self.reals(*(shape[1], columns)[:: 1 - 2 * transposed])
        bias = [self.reals(*self.pick((), (columns,), (1, columns)))] if self.chance(0.7) else []
        scales = {"alpha": self.pick(1.0, 0.5), "beta": self.pick(1.0, 2.0)}
        y = self.add("Gemm", x, weights, *bias, transB=transposed, **scales)
        return self.follow(y, (shape[0], columns))

    def follow(self, x, shape):
        for _ in range(self.pick(0, 1, 2, 3)):
            if self.chance(0.2):
                self.shapes[x] = shape  # It may get a second reader
            x, shape = self.pick(self.affine, self.normalize)(x, shape) or (x, shape)
        return x, shape

    def normalize(self, x, shape):
        if len(shape) < 2 or not isinstance(shape[1], int) or shape[1] < 1:
            return None
        parameters = [self.reals(shape[1], low=low) for low in (-8, -8, -8, 1)]
        return self.add("BatchNormalization", x, *parameters), shape

    def count(self, x, shape):
        """Reads nothing but a size."""
        return self.add("Cast", self.size(x, self.random.randrange(len(shape))), to=FLOAT), (1,)

    def branch(self, x, shape):
        size = self.size(x, self.random.randrange(len(shape)))
        condition = self.add("Equal", size, self.integers([self.pick(1, 2, 4)]))
        bodies = {}
        for key in ("then_branch", "else_branch"):
            outer = self.nodes, self.constants, self.shapes
            self.nodes, self.constants, self.shapes = [], [], dict(self.shapes)
            y, _ = self.pick(self.unary, self.binary, self.cast, self.branch_or_unary)(x, shape)
            output = helper.make_tensor_value_info(y, FLOAT, None)
            bodies[key] = helper.make_graph(self.nodes, key, [], [output], self.constants)
            self.nodes, self.constants, self.shapes = outer
        return self.add("If", condition, **bodies), shape

    def branch_or_unary(self, x, shape):
        return self.pick(self.branch, self.unary)(x, shape)

    def twice(self, x, shape):
        op_type = self.pick("LeakyRelu", "Elu")
        parts = [self.add(op_type, x, alpha=self.pick(0.5, 0.25)) for _ in range(2)]
        return self.add("Add", *parts), shape


STEPS = (
    *("unary", "binary", "affine", "cast", "transpose", "transpose", "reshape", "reshape"),
    *("reshape", "flatten", "squeeze", "expand", "slice", "pad", "convolve", "convolve", "gemm"),
    *("gemm", "normalize", "count", "branch", "twice"),
)


def names_read(nodes):
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from names_read(attribute.g.node)


def needed_nodes(nodes, names):
    """Dead code may fail in a plain graph, and is rightly gone from an optimized one."""
    kept, names = [], set(names)
    for node in reversed(nodes):
        if node.output[0] in names:
            kept.append(node)
            names.update(names_read([node]))
    return kept[::-1]


def random_model(seed):
    draw = Draw(seed)
    shape = draw.pick(
        ("N", 4), ("N", "M"), ("N", "M", 4), ("N", 2, "M"), ("N", 2, 3, "M"), (2, 4, 3)
    )
    inputs = {"x": shape, "z": shape}
    draw.shapes.update(inputs)
    for _ in range(draw.random.randint(2, 8)):
        names = list(draw.shapes)
        x = names[-1] if draw.chance(0.7) else draw.pick(*names)
        if made := getattr(draw, draw.pick(*STEPS))(x, draw.shapes[x]):
            draw.shapes[made[0]] = made[1]

    read = set(names_read(draw.nodes))
    outputs = [name for name in draw.shapes if name not in read or draw.chance(0.1)]
    graph = helper.make_graph(
        needed_nodes(draw.nodes, outputs),
        "random",
        [helper.make_tensor_value_info(name, FLOAT, shape) for name in inputs],
        [helper.make_tensor_value_info(n, FLOAT, [None] * len(draw.shapes[n])) for n in outputs],
        draw.constants,
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", draw.opset)], ir_version=10
    )


def random_feeds(model: onnx.ModelProto, seed):
    """Empty and single-row inputs among them, and one symbol with two sizes."""
    generator = np.random.default_rng(seed)
    for n, m, other_n in (
        (2, 4, 2),
        (1, 2, 1),
        (3, 1, 3),
        (0, 2, 0),
        (2, 0, 2),
        (0, 0, 0),
        (2, 2, 1),
    ):
        feeds = {}
        for declared, rows in zip(model.graph.input, (n, other_n), strict=True):
            axes = declared.type.tensor_type.shape.dim
            shape = [{"N": rows, "M": m}.get(axis.dim_param, axis.dim_value) for axis in axes]
            feeds[declared.name] = np.float32(generator.integers(-8, 9, shape) / 4)
        yield feeds
