"""Models that take the whole tensor for one row, choose among rows, or lead with another axis."""

import numpy as np
from axis_builder import case
from axis_rare_cases import FLOAT, scalar

from onnx import TensorProto, helper


def untold(g, name, *shape):
    g.input(*shape, name=name)
    g.inputs[-1]["is_told"] = False
    return name


def attend(g, x):
    scores = g.op("MatMul", x, g.op("Transpose", x, perm=[0, 2, 1]))
    return g.op("MatMul", g.op("Softmax", scores), x)


# The batch is on a later axis


@case("frozen", rows=1, fixed=True)
def sequence_leads_one_row(g):
    """Attention works along axis 0, so the batch must be axis 1."""
    x = g.op("Transpose", untold(g, "x", g.seq, None, g.width), perm=[1, 0, 2])
    g.output(attend(g, x), None, g.seq, g.width)


@case("frozen", fixed=True)
def sequence_leads(g):
    """The same at several rows."""
    sequence_leads_one_row(g)


@case("frozen", rows=1, fixed=True)
def cache_comes_first(g):
    """The first input stacks keys and values, and the second has its batch in front."""
    cache, x = untold(g, "cache", 2, None, g.seq, g.width), g.input(None, 1, g.width)
    keys, values = (g.op("Gather", cache, scalar(g, k)) for k in range(2))
    scores = g.op("MatMul", x, g.op("Transpose", keys, perm=[0, 2, 1]))
    g.output(g.op("MatMul", g.op("Softmax", scores), values), None, 1, g.width)


@case("unbatchable", fixed=True)
def mean_over_batch_of_sequences(g):
    """The steps are independent, but that does not make them the batch."""
    x = g.input(None, g.seq, g.width)
    y = g.op("Sub", x, g.op("ReduceMean", x, axes=[0], culprit=True))
    g.output(y, None, g.seq, g.width)


# Totals


@case("frozen", rows=1, fixed=True)
def standardized(g):
    """The variance is a sum over the whole tensor, divided by the count of its elements."""
    x = g.input(None, g.seq, g.width)
    x = g.op("Sub", x, g.op("ReduceMean", x, keepdims=0, culprit=True), culprit=True)
    count = g.op("ReduceProd", g.op("Shape", x), keepdims=0, culprit=True)
    total = g.op("ReduceSum", g.op("Mul", x, x), culprit=True)
    deviation = g.op("Sqrt", g.op("Div", total, g.op("Cast", count, to=FLOAT)))
    g.output(g.op("Div", x, deviation), None, g.seq, g.width)


@case("frozen", rows=1, fixed=True)
def peak_of_merged_rows(g):
    """Gemm has the batch merged with the sequence when the peak is found and taken away."""
    x = g.op("Transpose", g.input(None, g.seq, g.width), perm=[1, 0, 2])
    x = g.op("Gemm", g.op("Reshape", x, g.ints(-1, g.width)), g.const(g.random(g.width, 2)))
    x = g.op("Sub", x, g.op("ReduceMax", x, keepdims=0, culprit=True), culprit=True)
    g.output(g.reshape(x, g.seq, None, 2), g.seq, None, 2)


def dynamic_layer(g, op_type, x, weights, scales, **attributes):
    levels, scale, zero = g.multi("DynamicQuantizeLinear", [x], 3, True)
    weights = g.const((weights * 60 + 120).clip(0, 255).astype(np.uint8))
    sums = g.op(op_type, levels, weights, zero, scalar(g, 120, np.uint8), **attributes)
    return g.op("Mul", g.op("Cast", sums, to=FLOAT), g.op("Mul", scale, g.const(scales / 60)))


@case("frozen", rows=1, fixed=True)
def dynamic_product(g):
    """The rows get a scale and a zero point each, and the weights have a scale for each column."""
    x = g.input(None, g.seq, g.width)
    y = dynamic_layer(g, "MatMulInteger", x, g.random(g.width, g.classes), g.random(g.classes))
    g.output(y, None, g.seq, g.classes)


@case("frozen", rows=1, fixed=True)
def dynamic_product_of_merged_rows(g):
    """The same on [seq*batch, width]."""
    x = g.op("Transpose", g.input(None, g.seq, g.width), perm=[1, 0, 2])
    x = g.op("Reshape", x, g.ints(-1, g.width))
    y = dynamic_layer(g, "MatMulInteger", x, g.random(g.width, g.classes), g.random(g.classes))
    g.output(g.reshape(y, g.seq, None, g.classes), g.seq, None, g.classes)


@case("frozen", rows=1, fixed=True)
def dynamic_convolution(g):
    """The padding stands for each row's own zero point."""
    x = g.input(None, 2, g.seq, g.width)
    y = dynamic_layer(g, "ConvInteger", x, g.random(3, 2, 3, 3), g.random(1), pads=[1] * 4)
    g.output(y, None, 3, g.seq, g.width)


# x[0]


@case("frozen", rows=1, fixed=True)
def only_row_through_gemm(g):
    """linear(x[0])[None]"""
    row = g.op("Gather", g.input(None, g.seq, g.width), scalar(g, 0), culprit=True)
    weights, bias = g.const(g.random(g.classes, g.width)), g.const(g.random(g.classes))
    y = g.op("Gemm", row, weights, bias, transB=1, culprit=True)
    g.output(g.op("Unsqueeze", y, g.ints(0), culprit=True), None, g.seq, g.classes)


@case("unbatchable", rows=1, fixed=True)
def only_row_meets_the_batch(g):
    """x * x[0] would multiply each row by itself."""
    x = g.input(None, g.width)
    g.output(g.op("Mul", x, g.op("Gather", x, scalar(g, 0), culprit=True)), None, g.width)


# Choices


def routed(g, tokens, results):
    """Positive tokens go to one expert, and the others to a second."""
    is_first = g.op("Greater", g.op("Gather", tokens, scalar(g, 0), axis=1), scalar(g, 0, "f"))
    for index, mask in enumerate((is_first, g.op("Not", is_first))):
        places = g.op("Transpose", g.op("NonZero", mask))
        answers = g.dense(g.op("GatherND", tokens, places), g.width, g.width)
        is_baked = index == 0 and g.case.fixed
        results = g.op("ScatterND", results, places, answers, culprit=is_baked)
    return results


@case("frozen", rows=1, fixed=True)
def experts(g):
    """The experts write into folded zeros, and a Reshape behind them holds the row count."""
    tokens = g.op("Reshape", g.input(None, g.seq, g.width), g.ints(-1, g.width))
    y = routed(g, tokens, g.const(np.zeros((g.seq, g.width), np.float32)))
    g.output(g.reshape(y, None, g.seq, g.width), None, g.seq, g.width)


@case("healthy")
def open_experts(g):
    """The experts overwrite their tokens."""
    x = g.input(None, g.width)
    g.output(routed(g, x, x), None, g.width)


# Loops


@case("frozen", fixed=True)
def state_meets_weights_first(g):
    """The folded state passes a MatMul before anything with a batch shows that it has rows."""
    x = g.input(None, g.width)
    kinds = ("step", TensorProto.INT64, []), ("going", TensorProto.BOOL, []), ("state", FLOAT, None)
    ports = [helper.make_tensor_value_info(*kind) for kind in kinds]

    def body():
        state = g.op("Add", g.dense("state", g.width, g.width), x)
        return {g.op("Identity", "going"): TensorProto.BOOL, state: FLOAT}

    start = scalar(g, 3), scalar(g, True, bool), g.per_row(g.random(1, g.width))
    g.output(g.op("Loop", *start, body=g.subgraph(ports, body), culprit=True), None, g.width)
