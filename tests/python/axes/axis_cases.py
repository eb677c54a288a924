"""One tiny model for each common way in which a batch axis goes wrong."""

import numpy as np
from axis_builder import Builder, case

import onnx
from onnx import TensorProto, helper, numpy_helper

# Declarations


@case("healthy", family="twin")
def twin_symbolic(g: Builder) -> None:
    """A two-layer network whose batch axis is a symbol."""
    g.output(g.dense(g.dense(g.input(None, 4), 4, 6), 6, g.classes), None, g.classes)


@case("frozen", rows=1, fixed=True, family="twin")
def twin_fixed(g: Builder) -> None:
    """The same weights as twin_symbolic, with the batch axis declared as 1."""
    twin_symbolic(g)


@case("healthy")
def shared_symbol(g: Builder) -> None:
    """Two inputs use one symbol, so their row counts have to agree."""
    product = g.op("MatMul", g.input(None, 4), g.const(g.random(4, 3)))
    g.output(g.op("Add", product, g.input(None, 3, name="bias")), None, 3)


@case("healthy")
def unspecified_shape(g: Builder) -> None:
    """The input has no shape at all, so inference has nothing to start from."""
    twin_symbolic(g)
    g.graph.input[0].type.tensor_type.ClearField("shape")


@case("healthy")
def unspecified_axis(g: Builder) -> None:
    """The batch axis has neither a value nor a name."""
    twin_symbolic(g)
    g.graph.input[0].type.tensor_type.shape.dim[0].Clear()


@case("healthy")
def single_node(g: Builder) -> None:
    """One node and no intermediate tensor: empty value_info is not a failure."""
    g.output(g.op("Relu", g.input(None, g.width)), None, g.width)


@case("frozen", fixed=True)
def input_fixed(g: Builder) -> None:
    """Only the declarations hold the row count."""
    g.output(g.dense(g.input(None, g.width), g.width, g.classes), None, g.classes)


@case("frozen", fixed=True)
def side_input(g: Builder) -> None:
    """A second input has no batch axis, though its first dimension equals the row count."""
    hidden = g.dense(g.input(None, g.width), g.width, g.rows)
    g.output(g.op("MatMul", hidden, g.input(g.rows, g.classes, name="table")), None, g.classes)


@case("frozen")
def stale_value_info(g: Builder) -> None:
    """Every node is dynamic, but an old value_info lets an optimizer fold Shape to a constant."""
    hidden = g.dense(g.input(None, g.seq, g.width), g.width, g.classes)
    g.graph.value_info.append(g.declare(hidden, [None, g.seq, g.classes], fixed=True))
    target = g.op("Concat", g.op("Shape", hidden, end=1), g.ints(g.seq * g.classes), axis=0)
    g.output(g.op("Reshape", hidden, target), None, g.seq * g.classes)


@case("frozen", rows=1)
def stale_output(g: Builder) -> None:
    """The input was opened but the output still declares 1; lenient runtimes only warn."""
    g.output(g.dense(g.input(None, g.width), g.width, g.classes), None, g.classes, stale=True)


# Reshape


@case("frozen", rows=3)
def reshape_3x6(g: Builder) -> None:
    """The input is [batch, 4], but a Reshape to [3, 6] pins everything after it."""
    g.output(
        g.dense(g.reshape(g.dense(g.input(None, 4), 4, 6), None, 6), 6, g.classes), None, g.classes
    )


@case("frozen", fixed=True)
def reshape_initializer(g: Builder) -> None:
    """A flattening Reshape takes its target from an initializer."""
    flat = g.reshape(g.input(None, g.seq, g.width), None, g.seq * g.width)
    g.output(g.dense(flat, g.seq * g.width, g.classes), None, g.classes)


@case("frozen")
def reshape_constant_node(g: Builder) -> None:
    """The Reshape target is a Constant node instead of an initializer."""
    target = g.op("Constant", value_ints=[g.rows, g.seq * g.width])
    g.output(
        g.op("Reshape", g.input(None, g.seq, g.width), target, culprit=True), None, g.seq * g.width
    )


@case("frozen")
def reshape_computed_target(g: Builder) -> None:
    """The target is assembled at run time, but its batch entry is a constant."""
    x = g.input(None, g.seq, g.heads * g.width)
    target = g.op(
        "Concat", g.sized(None), g.op("Shape", x, start=1, end=2), g.ints(g.heads, g.width), axis=0
    )
    g.output(g.op("Reshape", x, target, culprit=True), None, g.seq, g.heads, g.width)


@case("frozen", fixed=True)
def reshape_minus_one_taken(g: Builder) -> None:
    """The target already holds a -1, so a second one in the batch slot is illegal."""
    flat = g.reshape(g.input(None, g.seq, g.width), None, -1)
    g.output(g.dense(flat, g.seq * g.width, g.classes), None, g.classes)


@case("frozen", fixed=True)
def merged_with_heads(g: Builder) -> None:
    """Attention runs on [batch * heads, seq, width], so the row count never appears alone."""
    x = g.input(None, g.seq, g.heads * g.width)
    split = g.op("Transpose", g.reshape(x, None, g.seq, g.heads, g.width), perm=[0, 2, 1, 3])
    q = g.reshape(split, None, g.seq, g.width, times=g.heads)
    scores = g.op("Softmax", g.op("MatMul", q, g.op("Transpose", q, perm=[0, 2, 1])))
    size = g.heads * g.seq * g.width
    g.output(g.reshape(g.op("MatMul", scores, q), None, size), None, size)


@case("frozen", rows=1, fixed=True)
def merged_with_windows(g: Builder) -> None:
    """Four windows per image share axis 0 with the batch, and -1 sits in the channel slot."""
    grid = g.reshape(g.input(None, 4, 4, g.width), None, 2, 2, 2, 2, g.width)
    windows = g.reshape(g.op("Transpose", grid, perm=[0, 1, 3, 2, 4, 5]), None, 4, g.width, times=4)
    grid = g.reshape(g.op("Softmax", windows, axis=1), None, 2, 2, 2, 2, -1)
    image = g.reshape(g.op("Transpose", grid, perm=[0, 1, 3, 2, 4, 5]), None, 4, 4, -1)
    g.output(image, None, 4, 4, g.width)


@case("frozen", rows=1, fixed=True)
def merged_as_inner_factor(g: Builder) -> None:
    """[seq, 1, width] becomes [seq * 1, width]: the batch is an invisible inner factor."""
    flat = g.reshape(g.input(g.seq, None, g.width), None, g.width, times=g.seq)
    back = g.reshape(g.dense(flat, g.width, g.classes), g.seq, None, g.classes)
    g.output(g.op("Softmax", back, axis=0), g.seq, None, g.classes)


@case("frozen", fixed=True)
def batch_after_transpose(g: Builder) -> None:
    """A Transpose moves the batch to axis 1 before the Reshape."""
    x = g.op("Transpose", g.input(None, g.seq, g.heads * g.width), perm=[1, 0, 2])
    pooled = g.op("ReduceMax", g.reshape(x, g.seq, None, g.heads, g.width), axes=[0], keepdims=0)
    g.output(pooled, None, g.heads, g.width)


@case("frozen", fixed=True)
def shared_target_two_slots(g: Builder) -> None:
    """One constant [n, n, 2, width] serves a batch-first and a batch-second Reshape."""
    x = g.input(None, g.rows, 2 * g.width)
    first = g.sized(None, g.rows, 2, g.width)
    a = g.op("Reshape", x, first, culprit=True)
    b = g.op("Reshape", g.op("Transpose", g.op("Tanh", x), perm=[1, 0, 2]), first, culprit=True)
    g.output(g.op("Add", a, g.op("Transpose", b, perm=[1, 0, 2, 3])), None, g.rows, 2, g.width)


@case("frozen", fixed=True)
def shared_target_with_weight(g: Builder) -> None:
    """One constant reshapes both an activation and a weight; only the first may change."""
    x, size = g.input(None, g.seq, g.width), g.seq * g.width
    target = g.sized(None, size)
    flat = g.op("Reshape", x, target, culprit=True)
    weight = g.op("Reshape", g.const(g.random(g.rows * size)), target)
    g.output(g.op("Gemm", flat, weight, transB=1), None, g.rows)


# Other operators that hold a row count


def prepend_token(g: Builder, token: str, x: str, culprit: bool = False) -> None:
    tokens = g.op("Concat", token, x, axis=1, culprit=culprit)
    g.output(g.op("Softmax", tokens, axis=1), None, g.seq + 1, g.width)


@case("frozen", fixed=True)
def expand_baked(g: Builder) -> None:
    """Expand has the row count in its shape."""
    x = g.input(None, g.seq, g.width)
    prepend_token(
        g,
        g.op("Expand", g.const(g.random(1, 1, g.width)), g.sized(None, 1, g.width), culprit=True),
        x,
    )


@case("frozen", fixed=True)
def tile_baked(g: Builder) -> None:
    """Tile has the row count in its repeats."""
    x = g.input(None, g.seq, g.width)
    prepend_token(
        g, g.op("Tile", g.const(g.random(1, 1, g.width)), g.sized(None, 1, 1), culprit=True), x
    )


@case("frozen", fixed=True)
def constant_of_shape_baked(g: Builder) -> None:
    """ConstantOfShape has the row count in its shape."""
    x = g.input(None, g.seq, g.width)
    fill = numpy_helper.from_array(g.random(1))
    prepend_token(
        g, g.op("ConstantOfShape", g.sized(None, 1, g.width), value=fill, culprit=True), x
    )


@case("frozen", rows=1, fixed=True)
def class_token_folded(g: Builder) -> None:
    """The class token was folded to [1, 1, width]; no shape constant is left to edit."""
    x = g.input(None, g.seq, g.width)
    prepend_token(g, g.per_row(g.random(1, 1, g.width)), x, culprit=True)


@case("frozen", fixed=True)
def repeated_rows_folded(g: Builder) -> None:
    """A position table was expanded over the batch and folded into identical rows."""
    x = g.input(None, g.seq, g.width)
    g.output(
        g.op("Add", x, g.per_row(g.random(1, g.seq, g.width)), culprit=True), None, g.seq, g.width
    )


@case("frozen", fixed=True)
def lstm_state_folded(g: Builder) -> None:
    """The initial LSTM states were folded to [1, rows, hidden]."""
    x, hidden = g.input(g.seq, None, g.width), g.classes
    weights = [g.const(g.random(1, 4 * hidden, n)) for n in (g.width, hidden)]
    states = [g.per_row(g.random(1, 1, hidden), axis=1) for _ in range(2)]
    y = g.op("LSTM", x, *weights, "", "", *states, hidden_size=hidden, culprit=True)
    g.output(y, g.seq, 1, None, hidden)


@case("frozen", rows=1, fixed=True)
def resize_sizes(g: Builder) -> None:
    """Resize lists the row count in its sizes."""
    y = g.op(
        "Resize", g.input(None, g.heads, 2, 2), "", "", g.sized(None, g.heads, 4, 4), culprit=True
    )
    g.output(y, None, g.heads, 4, 4)


@case("frozen")
def squeeze_breaks_one_row(g: Builder) -> None:
    """Squeeze without axes works for every row count except 1."""
    pooled = g.op("GlobalAveragePool", g.input(None, g.width, 2, 2))
    flat = g.op("Squeeze", pooled, culprit=True)
    g.output(g.op("Softmax", flat, axis=1), None, g.width)


@case("frozen", rows=1, fixed=True)
def squeeze_drops_batch(g: Builder) -> None:
    """Squeeze without axes removes the batch of 1 and an Unsqueeze later puts it back."""
    pooled = g.op("GlobalAveragePool", g.input(None, g.width, 2, 2))
    y = g.dense(g.op("Squeeze", pooled, culprit=True), g.width, g.classes)
    g.output(g.op("Unsqueeze", y, g.ints(0), culprit=True), None, g.classes)


@case("frozen", fixed=True)
def slice_end(g: Builder) -> None:
    """A crop spells out every axis, so the row count is one of its ends."""
    ends = g.ints(g.rows, g.seq - 1, g.width)
    y = g.op("Slice", g.input(None, g.seq, g.width), g.ints(0, 0, 0), ends, culprit=True)
    g.output(y, None, g.seq - 1, g.width)


@case("frozen", fixed=True)
def stacked_then_split(g: Builder) -> None:
    """Two inputs are stacked along the batch for one shared layer, then split at a baked size."""
    both = g.op("Concat", g.input(None, g.width), g.input(None, g.width, name="other"), axis=0)
    halves = g.multi(
        "Split", [g.dense(both, g.width, g.classes), g.sized(None, None)], 2, True, axis=0
    )
    g.output(g.op("Sub", *halves), None, g.classes)


# Causes hidden from a scan of the top-level graph


@case("frozen", fixed=True)
def inside_if(g: Builder) -> None:
    """Both branches of an If hold a baked Reshape."""
    x, size = g.input(None, g.seq, g.width), g.seq * g.width
    switch = g.op("Greater", g.input(1, name="switch"), g.const(np.zeros(1, np.float32)))

    def branch(activation: str) -> onnx.GraphProto:
        return g.subgraph(
            [], lambda: {g.reshape(g.op(activation, x), None, size): TensorProto.FLOAT}
        )

    g.output(g.op("If", switch, then_branch=branch("Tanh"), else_branch=branch("Relu")), None, size)


@case("frozen", fixed=True)
def inside_loop(g: Builder) -> None:
    """The body of a Loop holds baked Reshapes."""
    size = g.seq * g.width
    x = g.input(None, size)
    arguments = [
        helper.make_tensor_value_info("step", TensorProto.INT64, []),
        helper.make_tensor_value_info("going", TensorProto.BOOL, []),
        helper.make_tensor_value_info("state", TensorProto.FLOAT, None),
    ]

    def body() -> dict[str, int]:
        state = g.reshape(
            g.dense(g.reshape("state", None, g.seq, g.width), g.width, g.width), None, size
        )
        return {g.op("Identity", "going"): TensorProto.BOOL, state: TensorProto.FLOAT}

    steps, going = g.const(np.array(2, np.int64)), g.const(np.array(True))
    g.output(g.op("Loop", steps, going, x, body=g.subgraph(arguments, body)), None, size)


@case("frozen", fixed=True)
def qdq_reshape(g: Builder) -> None:
    """A baked Reshape sits between quantize/dequantize pairs."""
    flat = g.qdq(g.reshape(g.qdq(g.input(None, g.seq, g.width)), None, -1))
    g.output(g.dense(flat, g.seq * g.width, g.classes), None, g.classes)


@case("frozen", rows=1, fixed=True)
def qdq_class_token(g: Builder) -> None:
    """The folded class token is stored as uint8 behind a DequantizeLinear."""
    x = g.qdq(g.input(None, g.seq, g.width))
    stored = np.clip(g.random(1, 1, g.width) * 32 + 128, 0, 255).astype(np.uint8)
    params = g.const(np.array(1 / 32, np.float32)), g.const(np.array(128, np.uint8))
    prepend_token(g, g.op("DequantizeLinear", g.per_row(stored), *params), x, culprit=True)


# Wrong without an error


@case("silent", rows=1)
def silent_one_long_row(g: Builder) -> None:
    """Reshape to [1, -1] returns the whole batch as a single row."""
    g.output(
        g.reshape(g.op("Tanh", g.input(None, g.seq, g.width)), None, -1), None, g.seq * g.width
    )


@case("silent", rows=1)
def silent_softmax_across_rows(g: Builder) -> None:
    """Reshape to [1, -1] feeds a Softmax; the output shape is right and the values are not."""
    mixed = g.op("Softmax", g.reshape(g.input(None, g.seq, g.width), None, -1))
    g.output(g.op("Reshape", mixed, g.ints(-1, g.seq, g.width)), None, g.seq, g.width)


@case("silent", rows=1)
def silent_detection_head(g: Builder) -> None:
    """Reshape to [1, classes, -1] then Transpose deals values out to the wrong images."""
    cells = g.op(
        "Transpose", g.reshape(g.input(None, g.classes, 2, 2), None, g.classes, -1), perm=[0, 2, 1]
    )
    g.output(g.op("Reshape", cells, g.ints(-1, 4, g.classes)), None, 4, g.classes)


@case("silent", rows=1)
def silent_resize(g: Builder) -> None:
    """Resize shrinks the batch to one image, which broadcasting then adds to every row."""
    x = g.input(None, g.heads, 4, 4)
    small = g.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    large = g.op("Resize", small, "", "", g.sized(None, g.heads, 4, 4), culprit=True)
    g.output(g.op("Add", x, large), None, g.heads, 4, 4)


@case("silent")
def silent_slice(g: Builder) -> None:
    """A baked Slice end drops the rows beyond it; smaller batches look fine."""
    slice_end(g)


# Refusals


@case("unbatchable", rows=1, fixed=True)
def gather_row_zero(g: Builder) -> None:
    """Gather keeps only row 0, and the output has no batch axis."""
    row = g.op(
        "Gather",
        g.input(None, g.seq, g.width),
        g.const(np.array(0, np.int64)),
        axis=0,
        culprit=True,
    )
    g.output(g.dense(row, g.width, g.classes), g.seq, g.classes)


@case("unbatchable", fixed=True)
def relative_to_row_zero(g: Builder) -> None:
    """Every row has row 0 subtracted from it."""
    x = g.input(None, g.width)
    g.output(g.op("Sub", x, g.op("Gather", x, g.ints(0), axis=0, culprit=True)), None, g.width)


@case("unbatchable", rows=1, fixed=True)
def non_max_suppression(g: Builder) -> None:
    """NonMaxSuppression returns one flat, data-dependent list for all images."""
    boxes, scores = g.input(None, g.seq, 4, name="boxes"), g.input(None, 1, g.seq, name="scores")
    kept = g.op(
        "NonMaxSuppression",
        boxes,
        scores,
        g.ints(2),
        g.const(np.array([0.5], np.float32)),
        culprit=True,
    )
    g.graph.output.append(helper.make_tensor_value_info(kept, TensorProto.INT64, ["kept", 3]))
    g.outputs.append({"name": kept, "batch_axis": None})


@case("unbatchable", fixed=True)
def mean_over_batch(g: Builder) -> None:
    """Each row is centred on the mean of the batch."""
    x = g.input(None, g.width)
    g.output(g.op("Sub", x, g.op("ReduceMean", x, axes=[0], culprit=True)), None, g.width)


@case("unbatchable", fixed=True)
def distinct_constant_rows(g: Builder) -> None:
    """A constant holds a different value for each row, so a further row has no defined value."""
    g.output(
        g.op("Add", g.input(None, g.width), g.const(g.random(g.rows, g.width)), culprit=True),
        None,
        g.width,
    )


# Look-alikes that must be left alone


@case("healthy")
def constant_equals_rows(g: Builder) -> None:
    """A head count and a Slice end happen to equal a plausible row count."""
    split = g.op("Reshape", g.input(None, g.rows * g.width), g.ints(-1, g.rows, g.width))
    g.output(g.op("Slice", split, g.ints(0), g.ints(g.rows), g.ints(1)), None, g.rows, g.width)


@case("healthy")
def reshaped_bias(g: Builder) -> None:
    """Reshape to [1, -1] is applied to a bias, not to the batch."""
    bias = g.op("Reshape", g.const(g.random(g.width)), g.ints(1, -1))
    g.output(g.op("Add", g.input(None, g.width), bias), None, g.width)


@case("healthy")
def copied_dimension(g: Builder) -> None:
    """A 0 in the target copies the batch from the input."""
    g.output(g.op("Reshape", g.input(None, g.seq, g.width), g.ints(0, -1)), None, g.seq * g.width)


@case("healthy")
def sequence_first(g: Builder) -> None:
    """Slot 0 of the target is the sequence length and the batch is the -1 in slot 1."""
    y = g.op(
        "Reshape", g.input(g.seq, None, g.heads * g.width), g.ints(g.seq, -1, g.heads, g.width)
    )
    g.output(y, g.seq, None, g.heads, g.width)


@case("healthy")
def computed_token(g: Builder) -> None:
    """A [1, 1, width] class token is expanded to the live row count."""
    x = g.input(None, g.seq, g.width)
    shape = g.op("Concat", g.live_rows(), g.ints(1, g.width), axis=0)
    prepend_token(g, g.op("Expand", g.const(g.random(1, 1, g.width)), shape), x)


@case("healthy")
def harmless_flatten(g: Builder) -> None:
    """Reshape to [1, -1] merges the rows, but they part again after an elementwise node."""
    flat = g.op("Tanh", g.op("Reshape", g.input(None, g.width), g.ints(1, -1)))
    g.output(g.op("Reshape", flat, g.ints(-1, g.width)), None, g.width)
