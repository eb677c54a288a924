"""Less common ways in which a batch axis goes wrong, and their look-alikes."""

import numpy as np
from axis_builder import case

from onnx import TensorProto, helper

FLOAT = TensorProto.FLOAT


def scalar(g, number, dtype=np.int64):
    return g.const(np.array(number, dtype))


def row_numbers(g):
    rows = g.op("Squeeze", g.live_rows(), g.ints(0))
    return g.op("Range", scalar(g, 0), rows, scalar(g, 1), culprit=g.case.kind != "healthy")


def positions(g):
    g.graph.input.append(g.declare("position", [None], g.case.fixed, TensorProto.INT64))
    spec = {"name": "position", "batch_axis": 0, "shape": [None]}
    g.inputs.append(spec | {"range": [-g.seq if g.rows == 1 else 0, g.seq - 1]})
    return "position"


# A dropped batch axis


@case("frozen", rows=1, fixed=True)
def dropped_then_counted_axes(g):
    """After the Squeeze, each node names its axes without the batch."""
    x = g.op("Squeeze", g.input(None, g.seq, g.width), g.ints(0), culprit=True)
    x = g.op("Softmax", g.op("Transpose", x, perm=[1, 0], culprit=True), axis=0, culprit=True)
    x = g.op("Slice", x, g.ints(1), g.ints(3), culprit=True)
    x = g.op("ReduceMax", g.op("Concat", x, x, axis=-1), axes=[0], keepdims=0, culprit=True)
    g.output(g.op("Reshape", x, g.ints(1, -1), culprit=True), None, 2 * g.seq)


@case("frozen", rows=1, fixed=True)
def dropped_before_gemm(g):
    """Gemm takes only matrices, so the batch has to merge with the sequence."""
    x = g.op("Squeeze", g.input(None, g.seq, g.width), g.ints(0), culprit=True)
    y = g.op("Gemm", x, g.const(g.random(g.width, g.classes)))
    g.output(g.op("Unsqueeze", y, g.ints(0), culprit=True), None, g.seq, g.classes)


@case("frozen", rows=1, fixed=True)
def reshape_for_transpose(g):
    """An optimizer has turned a Transpose that moves the batch of 1 into a Reshape."""
    x = g.reshape(g.input(None, g.seq, g.width), g.seq, None, g.width)
    weights = [g.const(g.random(1, g.classes, n)) for n in (g.width, g.classes)]
    y = g.op("RNN", x, *weights, hidden_size=g.classes)
    g.output(g.reshape(y, None, g.seq, g.classes), None, g.seq, g.classes)


# Folded operands


@case("frozen", fixed=True)
def bias_merged_with_heads(g):
    """A bias for each head was folded into [rows * heads, width]."""
    x = g.reshape(g.input(None, g.heads, g.width), None, g.width, times=g.heads)
    bias = g.const(np.tile(g.random(g.heads, g.width), (g.rows, 1)))
    g.output(g.reshape(g.op("Add", x, bias, culprit=True), None, -1), None, g.heads * g.width)


@case("frozen", fixed=True)
def bias_merged_as_inner_factor(g):
    """A bias for each step was folded into [seq * rows, width]."""
    x = g.reshape(g.input(g.seq, None, g.width), None, g.width, times=g.seq)
    bias = g.const(np.repeat(g.random(g.seq, g.width), g.rows, 0))
    y = g.reshape(g.op("Add", x, bias, culprit=True), g.seq, None, g.width)
    g.output(y, g.seq, None, g.width)


@case("frozen", fixed=True)
def side_input_expanded_for_two(g):
    """An input without a batch is expanded to the baked rows, and has two readers."""
    x, side = g.input(None, g.width), g.input(1, g.width, name="side")
    side = g.op("Tanh", g.op("Expand", side, g.sized(None, g.width), culprit=True))
    g.output(g.op("Concat", g.op("Mul", x, side), side, axis=1), None, 2 * g.width)


@case("frozen", fixed=True)
def loop_state_folded(g):
    """A Loop's state starts as zeros for the baked rows, and every step is stacked."""
    x = g.input(None, g.width)
    kinds = {"step": TensorProto.INT64, "going": TensorProto.BOOL, "state": FLOAT}
    arguments = [
        helper.make_tensor_value_info(name, kind, None if kind == FLOAT else [])
        for name, kind in kinds.items()
    ]

    def body():
        state = g.dense(g.op("Add", "state", x), g.width, g.width)
        return {g.op("Identity", "going"): kinds["going"], state: FLOAT, g.op("Neg", state): FLOAT}

    operands = [scalar(g, 3), scalar(g, True, bool), g.per_row(g.random(1, g.width))]
    last, steps = g.multi("Loop", operands, 2, True, body=g.subgraph(arguments, body))
    g.output(last, None, g.width)
    g.output(steps, 3, None, g.width)


@case("frozen", fixed=True)
def inside_scan(g):
    """The body of a Scan over the sequence holds a baked Reshape."""
    x = g.input(None, g.seq, g.width)
    arguments = [helper.make_tensor_value_info(name, FLOAT, None) for name in ("state", "item")]

    def body():
        return {g.reshape(g.op("Tanh", g.op("Add", "state", "item")), None, g.width): FLOAT}

    start, layout = g.per_row(g.random(1, g.width)), {"num_scan_inputs": 1, "scan_input_axes": [1]}
    y = g.op("Scan", start, x, body=g.subgraph(arguments, body), culprit=True, **layout)
    g.output(y, None, g.width)


@case("frozen", fixed=True)
def through_a_sequence(g):
    """The batch passes through a sequence on its way to a baked Reshape."""
    pieces = g.op("SplitToSequence", g.input(g.seq, None, g.width), axis=0, keepdims=0)
    pair = g.op("SequenceConstruct", *(g.op("SequenceAt", pieces, scalar(g, k)) for k in (2, 0)))
    stacked = g.op("ConcatFromSequence", pair, axis=1, new_axis=1)
    g.output(g.reshape(stacked, None, 2 * g.width), None, 2 * g.width)


@case("frozen", fixed=True)
def unbound_steps(g):
    """PyTorch's scripted unbind drops the axis in front of the batch."""
    steps = g.op("SplitToSequence", g.input(g.seq, None, g.width), scalar(g, 1), keepdims=0)
    g.output(g.reshape(g.op("SequenceAt", steps, scalar(g, 2)), None, g.width, 1), None, g.width, 1)


@case("frozen", fixed=True)
def stacked_then_sliced(g):
    """Two inputs are stacked along the batch, and parted again by baked bounds."""
    both = g.op("Concat", g.input(None, g.width), g.input(None, g.width, name="other"), axis=0)
    bounds = ((0, g.rows), (-g.rows, 2 * g.rows))
    halves = [g.op("Slice", both, g.ints(a), g.ints(b), culprit=True) for a, b in bounds]
    g.output(g.op("Sub", *halves), None, g.width)


@case("frozen", fixed=True)
def old_opset(g):
    """At opset 9, Squeeze, Split and Slice have their numbers in attributes."""
    g.opset = 9
    x = g.op("Squeeze", g.input(None, 1, g.width), culprit=True)
    x = g.op("Slice", x, starts=[0, 1], ends=[g.rows, g.width], culprit=True)
    x = g.op("Concat", g.per_row(g.random(1, 1)), x, axis=1, culprit=True)
    both = g.op("Concat", x, g.op("Tanh", x), axis=0)
    g.output(g.op("Sub", *g.multi("Split", [both], 2, True, split=[g.rows] * 2)), None, g.width)


# Row numbers


def pick_by_offsets(g, offsets):
    x, position = g.input(None, g.seq, g.width), positions(g)
    index = g.op("Add", position, offsets(), culprit=g.case.fixed and g.rows > 1)
    picked = g.op("Gather", g.op("Flatten", x, axis=2), index, culprit=g.rows == 1)
    g.output(picked, None, g.width)


@case("frozen", fixed=True)
def offsets_folded(g):
    """x[arange(rows), position] was flattened, and the offsets of the rows folded."""
    pick_by_offsets(g, lambda: g.ints(*range(0, g.rows * g.seq, g.seq)))


@case("frozen", rows=1, fixed=True)
def offsets_folded_to_zero(g):
    """The same at one row, where a negative position still counts from the end of its own row."""
    offsets_folded(g)


@case("silent", rows=1)
def offsets_folded_then_opened(g):
    """With open inputs, every row then reads from the first."""
    offsets_folded(g)


@case("healthy")
def offsets_live(g):
    """The offsets are counted from the live rows."""
    pick_by_offsets(g, lambda: g.op("Mul", row_numbers(g), scalar(g, g.seq)))


@case("frozen", fixed=True)
def scatter_indices_folded(g):
    """x[:, 1] = y became a ScatterND whose indices list the baked rows."""
    indices = g.const(np.array([[row, 1] for row in range(g.rows)]))
    operands = g.input(None, g.seq, g.width), indices, g.input(None, g.width, name="update")
    g.output(g.op("ScatterND", *operands, culprit=True), None, g.seq, g.width)


@case("unbatchable")
def row_number_as_data(g):
    """Each row has its own number added."""
    x = g.input(None)
    g.output(g.op("Add", x, g.op("Cast", row_numbers(g), to=FLOAT)), None)


@case("unbatchable")
def divided_by_row_count(g):
    """The row count is used as a number."""
    x = g.input(None, g.width)
    g.output(g.op("Div", x, g.op("Cast", g.live_rows(), to=FLOAT), culprit=True), None, g.width)


@case("unbatchable")
def softmax_of_everything(g):
    """The rows are flattened on purpose; at one row that looks like a dropped axis."""
    x = g.op("Softmax", g.op("Reshape", g.input(None, g.width), g.ints(-1)), culprit=True)
    g.output(g.op("Reshape", x, g.ints(-1, g.width)), None, g.width)


@case("unbatchable", fixed=True)
def rows_reversed(g):
    """Constant indices pair each row with another."""
    x = g.input(None, g.width)
    others = g.op("Gather", x, g.ints(*reversed(range(g.rows))), culprit=True)
    g.output(g.op("Mul", x, others), None, g.width)


@case("unbatchable", fixed=True)
def two_reductions(g):
    """Both nodes that mix rows are named."""
    x = g.input(None, g.width)
    x = g.op("Sub", x, g.op("ReduceMean", x, axes=[0], culprit=True))
    g.output(g.op("Div", x, g.op("ReduceMax", x, culprit=True)), None, g.width)


@case("unbatchable", rows=1, fixed=True)
def branch_on_a_row(g):
    """The contents of the one row choose the branch."""
    x = g.input(None, 1)
    branches = {
        name: g.subgraph([], lambda op_type=op_type: {g.op(op_type, x): FLOAT})
        for name, op_type in (("then_branch", "Tanh"), ("else_branch", "Neg"))
    }
    switch = g.op("Greater", x, scalar(g, 0, np.float32))
    g.output(g.op("If", switch, culprit=True, **branches), None, 1)


@case("healthy")
def size_through_floats(g):
    """The row count reaches the target by way of floats, which symbols cannot follow."""
    x = g.op("Reshape", g.input(None, g.seq, g.width), g.ints(-1, g.width))
    count = g.op("Cast", g.op("Shape", x, end=1), to=FLOAT)
    rows = g.op("Cast", g.op("Div", count, scalar(g, g.seq, np.float32)), to=TensorProto.INT64)
    target = g.op("Concat", rows, g.ints(-1), axis=0)
    g.output(g.op("Reshape", x, target), None, g.seq * g.width)


# Stacked states


def stacked_input(g, name, layers, width):
    """Gimbal has to find its batch without being told."""
    g.input(layers, None, width, name=name)
    g.inputs[-1]["is_told"] = False
    return name


@case("frozen", rows=1, fixed=True)
def stacked_state_fed_back(g):
    """A state [2, 1, width] goes in and comes out, so each row needs its own."""
    x, state = g.input(None, g.width), stacked_input(g, "state", 2, g.width)
    after = g.op("Tanh", g.op("Add", x, state))
    g.output(g.op("Gather", after, scalar(g, 1), axis=0), None, g.width)
    g.output(after, 2, None, g.width)


@case("frozen", fixed=True)
def two_stacked_states(g):
    """States of different shapes, which are only read."""
    pieces = [g.input(None, g.width)]
    for name, layers, width in (("hidden", 5, g.seq), ("cell", 9, g.classes)):
        pieces.append(g.op("Gather", stacked_input(g, name, layers, width), scalar(g, 1), axis=0))
    g.output(g.op("Concat", *pieces, axis=1), None, g.width + g.seq + g.classes)


@case("frozen", rows=1, fixed=True)
def mean_for_each_channel(g):
    """An input [channels, 1, 1] has axes of the batch's size, but none of them meets the batch."""
    x, mean = g.input(None, g.heads, g.seq, g.width), g.input(g.heads, 1, 1, name="mean")
    g.inputs[-1]["is_told"] = False
    g.output(g.op("Sub", x, mean), None, g.heads, g.seq, g.width)


# Symbols in value_info


@case("frozen", rows=1, fixed=True)
def one_symbol_for_all_ones(g):
    """Shape inference gave one symbol to tensors that grow with the batch and to others."""
    chain = [g.op("Neg", g.op("Exp", g.input(1, g.width, name="side")))]
    chain.append(g.op("Sin", chain[-1]))
    chain.append(g.op("Add", g.input(None, g.width), chain[-1]))
    chain.append(g.op("Softmax", chain[-1]))
    for name in chain:
        g.graph.value_info.append(helper.make_tensor_value_info(name, FLOAT, ["unk__0", g.width]))
    g.output(g.dense(chain[-1], g.width, g.classes), None, g.classes)


@case("frozen", fixed=True)
def repeated_constant_declared(g):
    """value_info has the baked rows for a constant that the repair expands to the live ones."""
    token = g.op("Expand", g.const(g.random(1, 1)), g.sized(None, 1), culprit=True)
    g.graph.value_info.append(g.declare(token, [None, 1], fixed=True))
    g.output(g.op("Concat", token, g.input(None, g.width), axis=1), None, g.width + 1)


# Row 0, and Slices that only look as if they picked it


@case("unbatchable", rows=1, fixed=True)
def sliced_to_the_first_row(g):
    """x[:1] does nothing at one row, so it is there to pick a row."""
    x = g.input(None, g.width)
    g.output(g.op("Mul", x, g.op("Slice", x, g.ints(0), g.ints(1), culprit=True)), None, g.width)


@case("unbatchable", rows=1, fixed=True)
def cropped_from_the_last_row(g):
    """x[-1:, :2] counts from the end, as no spelled-out batch does."""
    y = g.op("Slice", g.input(None, g.width), g.ints(-1, 0), g.ints(2**40, 2), culprit=True)
    g.output(y, None, 2)


@case("unbatchable")
def crop_of_the_first_row_meets_all(g):
    """x[:1, :2] * x[:, :2] runs at every count. Opened, each row would meet itself."""
    x = g.input(None, g.width)
    first = g.op("Slice", x, g.ints(0, 0), g.ints(1, 2), culprit=True)
    g.output(g.op("Mul", first, g.op("Slice", x, g.ints(0), g.ints(2), g.ints(1))), None, 2)


@case("frozen", rows=1, fixed=True)
def crop_at_one_row(g):
    """A crop spells out the batch of 1, and then meets the rows that it came from."""
    x = g.input(None, g.width)
    crop = g.op("Slice", x, g.ints(0, 1), g.ints(1, 3), culprit=True)
    g.output(g.op("Concat", crop, x, axis=1), None, g.width + 2)


@case("healthy")
def sliced_to_a_billion(g):
    """tf2onnx writes that number for an open end."""
    y = g.op("Slice", g.input(None, g.width), g.ints(0, 0), g.ints(10**9, 2))
    g.output(y, None, 2)


@case("healthy")
def squeezed_and_reshaped_back(g):
    """A Squeeze without axes drops a batch of one row, and a Reshape restores it."""
    flat = g.op("Relu", g.op("Squeeze", g.input(None, g.width, 1, 1)))
    g.output(g.op("Reshape", flat, g.ints(-1, g.width)), None, g.width)
