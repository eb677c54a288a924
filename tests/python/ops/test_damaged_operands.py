"""A node with one operand or attribute spoiled gives an error or a result, and never a crash."""

import numpy as np
import pytest
import test_attention_operators as attention
import test_contributed_operators as contributed
import test_experts as experts
import test_linear_attention as linear
import test_movement_operators as movement
import test_sparse_attention as sparse
from support import run

from onnx import numpy_helper

EXTREMES = [-(2**63), -(2**31), -7, -1, 0, 1, 2, 13, 2**62, 2**63 - 1]


def movement_model(name, seed):
    op_type, opset, function = movement.CASES[name]
    draw = movement.Draw(seed)
    draw.large = False
    arrays, attributes, want = function(draw)
    count = len(want) if isinstance(want, list) else 1
    return movement.one_node_model(op_type, arrays, attributes, count, opset)


def spoil_array(rng, x):
    kind = rng.integers(5)
    if kind == 0 and x.dtype == np.int64 and x.size:
        x = x.copy()
        x.flat[rng.integers(x.size)] = rng.choice(EXTREMES)
        return x
    if kind <= 2 and x.ndim:
        sizes = list(x.shape)
        axis = rng.integers(x.ndim)
        sizes[axis] = rng.choice([0, 1, sizes[axis] + 1, sizes[axis] * 2])
        return np.ones(sizes, x.dtype) if x.dtype.kind != "O" else np.full(sizes, "a", object)
    if kind == 3:
        return np.ones(x.shape, rng.choice(["int8", "float64", "int64", "bool"]))
    return np.array(x[None] if rng.integers(2) else x.ravel())


def spoil(rng, model, feeds):
    node, kind = model.graph.node[0], rng.integers(8)
    integers = [a for a in node.attribute if a.type == a.INT]
    if kind == 0 and integers:
        integers[rng.integers(len(integers))].i = int(rng.choice(EXTREMES))
    elif kind == 1:
        names = node.input if rng.integers(2) or len(node.output) == 1 else node.output
        position = rng.integers(len(names))
        for output in [y for y in model.graph.output if y.name == names[position]]:
            model.graph.output.remove(output)
        names[position] = ""
    else:
        declared = model.graph.input[rng.integers(len(feeds))]
        feeds[declared.name] = x = spoil_array(rng, feeds[declared.name])
        declared.type.tensor_type.elem_type = numpy_helper.from_array(x).data_type
        declared.type.tensor_type.ClearField("shape")


MAKERS = {
    make.__name__: make
    for make in attention.STANDARD
    + attention.MICROSOFT
    + contributed.MAKERS
    + linear.MAKERS
    + experts.MAKERS
    + [sparse.sparse_attention]
}


@pytest.mark.parametrize("name", [*movement.CASES, *MAKERS])
def test_is_refused_or_run(name):
    messages = []
    for seed in range(40):
        is_attention = name in MAKERS
        model, feeds, *_ = (
            MAKERS[name](attention.Draw(seed)) if is_attention else movement_model(name, seed)
        )
        spoil(np.random.default_rng(seed), model, feeds)
        try:
            run(model, feeds)
        except Exception as error:
            messages.append(str(error))
    assert messages
    assert all(model.graph.node[0].op_type in message for message in messages), set(messages)
