"""Seeded one-node models for every operator that a provider claims.

A generator takes a random source and an operator's name. In a shape, OPEN is the axis whose size
changes from run to run.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from drawing import onnx_type, pick
from support import node

OPEN = "n"
REAL, INDEX, BOOL = np.float32, np.int64, np.bool_
NUMBERS = [REAL, REAL, REAL, np.int32, INDEX]
ANY = [*NUMBERS, BOOL]
GENERATORS = {}


@dataclass
class Case:
    nodes: list
    inputs: dict  # From a name to a type and a shape
    constants: dict = field(default_factory=dict)
    outputs: str = "y"
    opset: int = 21
    index_limit: int = 0  # If the input "indices" or "lengths" has one


def generates(operators):
    def register(generator):
        GENERATORS.update(dict.fromkeys(operators.split(), generator))
        return generator

    return register


def draw(rng, least, most):
    return int(rng.integers(least, most + 1))


def weights(rng, *shape):
    return np.asarray(rng.standard_normal(shape), REAL)


def some(rng, **attributes):
    return {name: value for name, value in attributes.items() if rng.random() < 0.6}


def shape_of(rng, least=1, most=4):
    shape = [pick(rng, [1, 2, 3, 5, 8, 19]) for _ in range(draw(rng, least, most))]
    shape[rng.integers(len(shape))] = OPEN
    return shape


def axis_of(rng, shape):
    return draw(rng, -len(shape), len(shape) - 1)


def axes_of(rng, shape):
    axes = rng.permutation(len(shape))[: draw(rng, 1, len(shape))]
    return axes - len(shape) * draw(rng, 0, 1)


def part_of(rng, shape, is_open=True):
    """A shape that broadcasts to this one."""
    part = [size if rng.random() < 0.7 and (is_open or size != OPEN) else 1 for size in shape]
    return part[draw(rng, 0, len(part)) :] if rng.random() < 0.4 else part


def single(op, dtype, shape, constants=None, outputs="y", opset=21, **attributes):
    """One input, x, and then the constants, of which None is left out."""
    constants = constants or {}
    names = " ".join("_" if value is None else name for name, value in constants.items())
    given = {name: value for name, value in constants.items() if value is not None}
    nodes = [node(op, f"x {names}", outputs, **attributes)]
    return Case(nodes, {"x": (dtype, shape)}, given, outputs, opset)


def in_type(case, real):
    """The same model with another type of real numbers, or None if it has none."""
    casts = [a for n in case.nodes for a in n.attribute if (a.name, a.i) == ("to", onnx_type(REAL))]
    for attribute in casts:
        attribute.i = onnx_type(real)
    inputs = {name: (real, shape) for name, (dtype, shape) in case.inputs.items() if dtype is REAL}
    with np.errstate(over="ignore"):
        constants = {
            name: np.asarray(value).astype(real)
            for name, value in case.constants.items()
            if np.asarray(value).dtype == REAL and name not in ("roi", "scales")
        }
    changed = replace(case, inputs=case.inputs | inputs, constants=case.constants | constants)
    return changed if casts or inputs or constants else None


# ---- Elementwise

FACTORS = {
    "Celu": "alpha",
    "Elu": "alpha",
    "HardSigmoid": "alpha beta",
    "LeakyRelu": "alpha",
    "Selu": "alpha gamma",
    "Swish": "alpha",
    "ThresholdedRelu": "alpha",
}


@generates(
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid "
    "HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Sigmoid Sign Sin "
    "Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"
)
def unary(rng, op):
    names = FACTORS.get(op, "").split()
    attributes = {name: pick(rng, [-0.5, 0.1, 1.0, 2.5]) for name in names}
    if op == "Gelu":
        attributes = {"approximate": pick(rng, ["none", "tanh"])}
    if op == "IsInf":
        attributes = {"detect_negative": draw(rng, 0, 1), "detect_positive": draw(rng, 0, 1)}
    types = NUMBERS if op in ("Abs", "Neg", "Relu", "Sign") else [BOOL if op == "Not" else REAL]
    opset = 24 if op == "Swish" else 21
    return single(op, pick(rng, types), shape_of(rng), opset=opset, **some(rng, **attributes))


def operands(rng, op, types):
    """The first is an input, and each other one an input or a constant that broadcasts to it."""
    shape, names = shape_of(rng), "xabc"[: len(types)]
    case = Case([node(op, " ".join(names))], {"x": (types[0], shape)})
    for name, dtype in zip(names[1:], types[1:], strict=True):
        if draw(rng, 0, 1):
            case.inputs[name] = (dtype, part_of(rng, shape))
        elif dtype is REAL and draw(rng, 0, 1):
            odd = [0, 1, 2, 3, -1, 0.5, 41, 1e-40, 1e30, -np.inf, np.nan]
            case.constants[name] = REAL(pick(rng, odd))
        else:
            values = 4 * weights(rng, *part_of(rng, shape, is_open=False))
            case.constants[name] = np.asarray(values > 0 if dtype is BOOL else values, dtype)
    return case


@generates("Add Sub Mul Equal Greater GreaterOrEqual Less LessOrEqual Div PRelu And Or Xor")
def binary(rng, op):
    types = [REAL] if op == "PRelu" else NUMBERS
    return operands(rng, op, [BOOL if op in ("And", "Or", "Xor") else pick(rng, types)] * 2)


@generates("Pow")
def power(rng, op):
    return operands(rng, op, [REAL, pick(rng, NUMBERS)])


@generates("Mod")
def remainder(rng, op):
    case = operands(rng, op, [pick(rng, [np.int32, INDEX])] * 2)
    case.nodes = [node(op, "x a", fmod=draw(rng, 0, 1))]
    return case


@generates("Max Min Mean Sum")
def variadic(rng, op):
    return operands(rng, op, [pick(rng, NUMBERS) if op in "Max Min" else REAL] * draw(rng, 1, 3))


@generates("Where")
def where(rng, op):
    return operands(rng, op, [BOOL, *[pick(rng, NUMBERS)] * 2])


@generates("Clip")
def clip(rng, op):
    dtype = pick(rng, NUMBERS)
    if dtype is REAL and not draw(rng, 0, 3):
        return single(op, REAL, shape_of(rng), opset=10, **some(rng, min=-0.5, max=1.5))
    bounds = {name: pick(rng, [None, *np.array([-2, 0, 1, 6], dtype)]) for name in ("low", "high")}
    return single(op, dtype, shape_of(rng), bounds)


@generates("Cast CastLike")
def cast(rng, op):
    source, target = (pick(rng, [REAL, REAL, np.int32, INDEX, BOOL, np.uint8]) for _ in range(2))
    if op == "CastLike":
        return single(op, source, shape_of(rng), {"like": target(0)})
    return single(op, source, shape_of(rng), to=onnx_type(target))


# ---- Products and windows


def window(rng, rank, dilates=True):
    taps = [draw(rng, 1, 3) for _ in range(rank)]
    attributes = some(rng, strides=[draw(rng, 1, 3) for _ in taps]) | {"kernel_shape": taps}
    if not draw(rng, 0, 2):
        return attributes | {"auto_pad": pick(rng, ["SAME_UPPER", "SAME_LOWER", "VALID"])}
    if dilates:
        attributes |= some(rng, dilations=[draw(rng, 1, 2) for _ in taps])
    return attributes | some(rng, pads=[draw(rng, 0, size - 1) for size in taps * 2])


def image(rng, channels, rank):
    shape = [draw(rng, 1, 2), channels, *(draw(rng, 5, 9) for _ in range(rank))]
    shape[pick(rng, [0, 0, -1])] = OPEN
    return shape


@generates("Conv ConvTranspose")
def convolution(rng, op):
    rank, group = pick(rng, [1, 2, 2, 3]), pick(rng, [1, 1, 3])
    reads, makes = pick(rng, [1, 3, 16]), pick(rng, [1, 2, 17])
    attributes, shape = window(rng, rank), image(rng, group * reads, rank)
    sizes = (group * makes, reads) if op == "Conv" else (group * reads, makes)
    constants = {"w": weights(rng, *sizes, *attributes["kernel_shape"])}
    constants |= some(rng, b=weights(rng, group * makes))
    strides = attributes.get("strides", [1] * rank)
    if op == "ConvTranspose" and draw(rng, 0, 1):
        attributes["output_padding"] = [draw(rng, 0, stride - 1) for stride in strides]
    elif op == "ConvTranspose" and shape[0] == OPEN and draw(rng, 0, 1):
        attributes["output_shape"] = np.multiply(shape[2:], strides).tolist()
    return single(op, REAL, shape, constants, group=group, **attributes)


@generates("AveragePool MaxPool")
def pooling(rng, op):
    rank = pick(rng, [1, 2, 2, 3])
    attributes = window(rng, rank) | some(rng, ceil_mode=draw(rng, 0, 1))
    if op == "AveragePool":
        attributes |= some(rng, count_include_pad=draw(rng, 0, 1))
    return single(op, REAL, image(rng, pick(rng, [1, 3, 16]), rank), **attributes)


@generates("GlobalAveragePool GlobalMaxPool")
def global_pooling(rng, op):
    return single(op, REAL, image(rng, pick(rng, [1, 3, 16]), draw(rng, 1, 3)))


def with_second(rng, case, shape):
    """The constant "w" is an input as often as not."""
    if OPEN in shape or draw(rng, 0, 1):
        case.inputs["w"] = (REAL, shape)
    else:
        case.constants["w"] = weights(rng, *shape)
    return case


@generates("MatMul")
def matmul(rng, op):
    left = shape_of(rng)
    right = [*part_of(rng, left[:-2]), left[-1], pick(rng, [1, 4, 33])]
    case = Case([node(op, "x w")], {"x": (REAL, left)})
    return with_second(rng, case, pick(rng, [right, right, right[-2:], left[-1:]]))


@generates("Gemm")
def gemm(rng, op):
    rows, depth, columns = shape_of(rng, 3, 3)
    flips = {"transA": draw(rng, 0, 1), "transB": draw(rng, 0, 1)}
    factors = some(rng, alpha=pick(rng, [0.5, -3.0]), beta=pick(rng, [0.0, 2.0]))
    bias = some(rng, c=weights(rng, *part_of(rng, [rows, columns], is_open=False)))
    nodes = [node(op, " ".join(["x w", *bias]), **flips, **factors)]
    case = Case(nodes, {"x": (REAL, [rows, depth][:: 1 - 2 * flips["transA"]])}, bias)
    return with_second(rng, case, [depth, columns][:: 1 - 2 * flips["transB"]])


@generates("Einsum")
def einsum(rng, op):
    products = "bij,bjk->bik bij,jk->kbi bi,bi->b bi,j jbi,kji bikj,jbk->ib ibj,bkj->kbi"
    equation = pick(rng, [*products.split(), "bii,i->b", "bij,k->bk"])
    sizes = {"b": OPEN} | {letter: pick(rng, [1, 3, 8]) for letter in "ijk"}
    left, right = ([sizes[k] for k in term] for term in equation.split("->")[0].split(","))
    if "->" in equation and draw(rng, 0, 1):
        equation = equation.replace("b", "...")
    return with_second(rng, Case([node(op, "x w", equation=equation)], {"x": (REAL, left)}), right)


def recurrent_attributes(rng, op, ways):
    """Mostly the usual ones, which every provider takes."""
    attributes = some(rng, linear_before_reset=draw(rng, 0, 1)) if op == "GRU" else {}
    if draw(rng, 0, 1):
        return attributes
    functions = {"RNN": ["Relu"], "GRU": ["HardSigmoid", "tanh"], "LSTM": ["HardSigmoid"] * 3}
    attributes |= some(rng, layout=1, clip=1.5, activations=functions[op] * ways)
    return attributes | (some(rng, input_forget=1) if op == "LSTM" else {})


@generates("GRU LSTM RNN")
def recurrent(rng, op):
    direction = pick(rng, ["forward", "reverse", "bidirectional"])
    ways, hidden, width = 1 + (direction == "bidirectional"), pick(rng, [1, 4, 19]), draw(rng, 1, 5)
    gates, states = {"RNN": (1, "h"), "GRU": (3, "h"), "LSTM": (4, "h c")}[op]
    attributes = recurrent_attributes(rng, op, ways)
    steps, batch = pick(rng, [[OPEN, 2], [3, OPEN], [1, OPEN]])
    order = slice(None, None, -1 if "layout" in attributes else 1)
    constants = {
        "w": weights(rng, ways, gates * hidden, width) / 2,
        "r": weights(rng, ways, gates * hidden, hidden) / (1 + hidden) ** 0.5 / 2,
        "b": pick(rng, [None, weights(rng, ways, 2 * gates * hidden)]),
    }
    attributes |= {"direction": direction, "hidden_size": hidden}
    shape = [*[steps, batch][order], width]
    case = single(op, REAL, shape, constants, f"y {states}", **attributes)
    optional = {"lengths": (np.int32, [batch])}
    optional |= {f"first_{s}": (REAL, [*[ways, batch][order], hidden]) for s in states.split()}
    optional |= {"peepholes": (REAL, [ways, 3 * hidden])} if op == "LSTM" else {}
    case.inputs |= {name: kind for name, kind in optional.items() if not draw(rng, 0, 2)}
    case.nodes[0].input.extend(name if name in case.inputs else "" for name in optional)
    case.index_limit = 2 if steps == OPEN else steps
    return case


def rare_resizing(rng):
    transforms = ["half_pixel_symmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"]
    return some(
        rng,
        coordinate_transformation_mode=pick(rng, transforms),
        keep_aspect_ratio_policy=pick(rng, ["not_larger", "not_smaller"]),
        antialias=1,
        exclude_outside=1,
        cubic_coeff_a=-0.5,
        extrapolation_value=7.0,
    )


@generates("Resize")
def resize(rng, op):
    modes = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    attributes = some(
        rng,
        mode=pick(rng, ["nearest", "linear", "linear", "cubic"]),
        coordinate_transformation_mode=pick(rng, modes),
        nearest_mode=pick(rng, roundings),
    )
    rank, region = pick(rng, [1, 2, 2, 2, 3]), None
    shape = image(rng, 3, rank)
    factors = pick(rng, [[1, 2, 2, 4], [0.25, 0.5, 0.6, 1.1, 1.5, 2, 3]])
    shape[2] = pick(rng, [1, 7, 10, 30, 49, 100])
    target = {"scales": np.array([1, 1, *rng.choice(factors, rank)], REAL)}
    if shape[0] != OPEN and draw(rng, 0, 1):
        sizes = [draw(rng, 1, 120), *rng.integers(1, 20, rank - 1)]
        target = {"scales": None, "sizes": [*shape[:2], *sizes]}
    if not draw(rng, 0, 2):
        attributes |= rare_resizing(rng) | {"axes": list(range(-rank, 0))}
        target = {name: value if value is None else value[2:] for name, value in target.items()}
        region = REAL(rng.uniform(-0.2, 0.4, 2 * rank) + np.repeat([0, 0.8], rank))
    dtype = REAL if "mode" in attributes else pick(rng, [*NUMBERS, np.uint8])
    return single(op, dtype, shape, {"roi": region} | target, **attributes)


@generates("Upsample")
def upsample(rng, op):
    shape, mode = image(rng, 3, 2), pick(rng, ["nearest", "linear"])
    scales = np.array([1, 1, *rng.choice([1, 1.2, 2, 3], 2)], REAL)
    if draw(rng, 0, 1):
        return single(op, REAL, shape, opset=7, mode=mode, scales=scales.tolist())
    return single(op, REAL, shape, {"scales": scales}, opset=9, mode=mode)


# ---- Rows


@generates("ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare")
def reduction(rng, op):
    shape = shape_of(rng, most=3)
    types = {"ReduceSum": NUMBERS, "ReduceProd": NUMBERS, "ReduceMax": ANY, "ReduceMin": ANY}
    dtype = pick(rng, types.get(op, [REAL]))
    flags = some(rng, keepdims=draw(rng, 0, 1), noop_with_empty_axes=int(not draw(rng, 0, 4)))
    return single(op, dtype, shape, some(rng, axes=axes_of(rng, shape)), **flags)


@generates("ArgMax ArgMin")
def position(rng, op):
    shape = shape_of(rng)
    flags = some(rng, keepdims=draw(rng, 0, 1), select_last_index=draw(rng, 0, 1))
    return single(op, pick(rng, [*NUMBERS, np.uint8]), shape, axis=axis_of(rng, shape), **flags)


@generates("TopK")
def top(rng, op):
    shape = shape_of(rng, 2)
    axis = axis_of(rng, shape)
    count = {"k": [1 if shape[axis] == OPEN else draw(rng, 0, shape[axis])]}
    flags = some(rng, largest=draw(rng, 0, 1))
    return single(op, pick(rng, NUMBERS), shape, count, "y places", axis=axis, **flags)


@generates("CumSum")
def running_sum(rng, op):
    shape = shape_of(rng)
    flags = some(rng, exclusive=draw(rng, 0, 1), reverse=draw(rng, 0, 1))
    return single(op, pick(rng, NUMBERS), shape, {"axis": INDEX(axis_of(rng, shape))}, **flags)


@generates("Softmax LogSoftmax")
def softmax(rng, op):
    shape = shape_of(rng, 2)
    return single(op, REAL, shape, opset=pick(rng, [11, 21]), **some(rng, axis=axis_of(rng, shape)))


@generates("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_normalization(rng, op):
    shape = [OPEN, *(pick(rng, [1, 3, 19]) for _ in range(draw(rng, 0, 2))), pick(rng, [5, 72])]
    axis = draw(rng, 1, len(shape) - 1)
    constants = {"scale": weights(rng, *pick(rng, [shape[axis:], shape[-1:]]))}
    if op == "LayerNormalization":
        constants |= some(rng, bias=weights(rng, *constants["scale"].shape))
    attributes = some(rng, epsilon=pick(rng, [1e-12, 0.1]))
    attributes["axis"] = axis - len(shape) * draw(rng, 0, 1)
    return single(op, REAL, shape, constants, opset=23 if op[0] == "R" else 17, **attributes)


@generates("LpNormalization")
def unit_rows(rng, op):
    shape = shape_of(rng)
    return single(op, REAL, shape, **some(rng, axis=axis_of(rng, shape), p=draw(rng, 1, 2)))


@generates("BatchNormalization GroupNormalization InstanceNormalization")
def channel_normalization(rng, op):
    channels = pick(rng, [2, 6, 16])
    constants = {name: weights(rng, channels) for name in ("scale", "bias")}
    attributes = some(rng, epsilon=pick(rng, [1e-3, 0.1]))
    if op == "BatchNormalization":
        constants |= {"mean": weights(rng, channels), "variance": weights(rng, channels) ** 2}
    if op == "GroupNormalization":
        attributes["num_groups"] = pick(rng, [1, 2, channels])
    return single(op, REAL, image(rng, channels, draw(rng, 1, 3)), constants, **attributes)


@generates("LRN")
def local_normalization(rng, op):
    attributes = some(rng, alpha=0.5, beta=pick(rng, [0.5, 0.75]), bias=2.0)
    shape = image(rng, pick(rng, [2, 7, 16]), 2)
    return single(op, REAL, shape, size=pick(rng, [1, 2, 3, 5]), **attributes)


# ---- Movement


@generates("Identity Flatten Reshape Squeeze Unsqueeze Expand Tile Transpose")
def view(rng, op):
    dtype, shape = pick(rng, ANY), shape_of(rng)
    if op == "Flatten":
        return single(op, dtype, shape, axis=draw(rng, -len(shape), len(shape)))
    if op == "Transpose":
        return single(op, dtype, shape, **some(rng, perm=rng.permutation(len(shape)).tolist()))
    if op == "Squeeze":
        shape.insert(axis := draw(rng, 0, len(shape)), 1)
        return single(op, dtype, shape, some(rng, axes=[axis - len(shape) * draw(rng, 0, 1)]))
    lists = {
        "Identity": None,
        "Reshape": pick(rng, [[-1], [0, -1], [1, -1, 1]]),
        "Unsqueeze": axes_of(rng, shape),
        "Expand": [2, *(draw(rng, 1, 3) if size == 1 else 1 for size in shape)],
        "Tile": rng.integers(1, 4, len(shape)),
    }
    return single(op, dtype, shape, None if op == "Identity" else {"list": lists[op]})


@generates("Concat")
def concat(rng, op):
    dtype, shape = pick(rng, ANY), shape_of(rng)
    other, axis = list(shape), axis_of(rng, shape)
    other[axis] = pick(rng, [0, 1, 4, OPEN])
    return Case([node(op, "x a x", axis=axis)], {"x": (dtype, shape), "a": (dtype, other)})


@generates("Split")
def split(rng, op):
    dtype, shape = pick(rng, ANY), shape_of(rng)
    axis = axis_of(rng, shape)
    if shape[axis] == OPEN or draw(rng, 0, 1):
        return single(op, dtype, shape, outputs="y z", axis=axis, num_outputs=2)
    first = draw(rng, 0, shape[axis])
    return single(op, dtype, shape, {"sizes": [first, shape[axis] - first]}, "y z", axis=axis)


@generates("Slice")
def slice_(rng, op):
    shape = shape_of(rng)
    axes = axes_of(rng, shape)
    steps = rng.choice([1, 1, 2, -1, -3], len(axes))
    starts = np.where(
        steps > 0, *(rng.choice(c, len(axes)) for c in ([0, 1, -2], [-1, 2, 1 << 40]))
    )
    far = rng.choice([99, 1 << 32, (1 << 63) - 1], len(axes))
    ends = np.where(rng.random(len(axes)) < 0.7, np.sign(steps) * far, -1)
    lists = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
    return single(op, pick(rng, ANY), shape, lists)


@generates("Pad")
def pad(rng, op):
    dtype, shape = pick(rng, NUMBERS), shape_of(rng)
    mode = pick(rng, ["constant", "constant", "edge", "reflect", "wrap"])
    axes = pick(rng, [None, axes_of(rng, shape)])
    pads = rng.integers(-draw(rng, 0, 1), 3, 2 * len(shape if axes is None else axes))
    if dtype is REAL and axes is None and not draw(rng, 0, 2):
        return single(op, REAL, shape, opset=10, mode=mode, pads=pads.tolist(), value=7.0)
    constants = {"pads": pads, "fill": pick(rng, [None, dtype(7)]), "axes": axes}
    return single(op, dtype, shape, constants, mode=mode)


@generates("Gather GatherElements")
def gather(rng, op):
    dtype, shape = pick(rng, ANY), shape_of(rng)
    axis, index_type = axis_of(rng, shape), pick(rng, [np.int32, INDEX])
    if op == "Gather" and not draw(rng, 0, 2):
        indices = rng.integers(-3, 3, pick(rng, [(), (2,)]), index_type)
        return single(op, dtype, shape, {"indices": indices}, axis=axis)
    picks = pick(rng, [[], [OPEN], [2, 3]]) if op == "Gather" else shape
    inputs = {"x": (dtype, shape), "indices": (index_type, picks)}
    limit = 1 if shape[axis] == OPEN else shape[axis]
    return Case([node(op, "x indices", axis=axis)], inputs, index_limit=limit)


@generates("GatherND ScatterND")
def coordinates(rng, op):
    """Blocks are often picked twice."""
    dtype, length, block = pick(rng, ANY), draw(rng, 1, 3), pick(rng, [[], [5], [2, 3]])
    batch = pick(rng, [[], [OPEN]]) if op == "GatherND" else []
    picks = pick(rng, [[], [OPEN], [2, 3]])
    inputs = {
        "x": (dtype, [*batch, *(draw(rng, 3, 4) for _ in range(length)), *block]),
        "indices": (INDEX, [*batch, *picks, length]),
    }
    if op == "GatherND":
        return Case([node(op, "x indices", batch_dims=len(batch))], inputs, index_limit=3)
    inputs["updates"] = (dtype, [*picks, *block])
    return Case([node(op, "x indices updates")], inputs, index_limit=3)


@generates("DepthToSpace SpaceToDepth")
def blocks(rng, op):
    size = draw(rng, 1, 3)
    modes = some(rng, mode=pick(rng, ["DCR", "CRD"])) if op == "DepthToSpace" else {}
    return single(op, REAL, [OPEN, 2 * size * size, 2 * size, 3 * size], blocksize=size, **modes)


@generates("Trilu")
def triangle(rng, op):
    diagonal = some(rng, k=INDEX(pick(rng, [-9, -1, 0, 2])))
    return single(op, REAL, shape_of(rng, 2), diagonal, upper=draw(rng, 0, 1))
