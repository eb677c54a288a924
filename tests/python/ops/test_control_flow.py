"""Branches, loops, scans, sequences and optionals."""

import ml_dtypes
import numpy as np
import pytest
from support import LEVELS, assert_agrees, assert_same, make_model, node, open_session, run, run_ort

from onnx import TensorProto, ValueInfoProto, helper

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def body(nodes, inputs, outputs):
    """Names are separated by spaces. Nothing is declared but a loop's step and condition."""
    known = {"i": INT64, "go": BOOL}
    declared = [
        helper.make_tensor_value_info(name, known[name], [])
        if name in known
        else ValueInfoProto(name=name)
        for name in inputs.split()
    ]
    results = [ValueInfoProto(name=name) for name in outputs.split()]
    return helper.make_graph(nodes, "body", declared, results)


def floats(*shape):
    return np.random.default_rng(len(shape)).integers(-9, 9, shape).astype(np.float32)


def assert_gives(model, feeds, want):
    for level in LEVELS[0], LEVELS[-1]:
        assert_same(run(model, feeds, level), want)


@pytest.mark.parametrize("trips", [-1, 0, 1, 2, 7])
def test_loop_with_a_growing_value(trips):
    """The sizes of a carried value must not be taken from the first step."""
    steps = [
        node("Concat", "acc x", "longer", axis=0),
        node("Shape", "acc", "size"),
        node("Add", "x x", "twice"),
    ]
    loop = node(
        "Loop", "n _ x", "all sizes rows", body=body(steps, "i go acc", "go longer size twice")
    )
    feeds = {"n": np.array(trips), "x": floats(2, 3)}
    nodes = [loop, node("Shape", "all", "last")]
    model = make_model(nodes, feeds, "all last sizes rows", shapes={"x": ["batch", 3]})
    done, x = max(trips, 0), feeds["x"]
    sizes = np.array([[2 * step + 2, 3] for step in range(done)], np.int64).reshape(done, 2)
    rows = np.broadcast_to(2 * x, (done, 2, 3))
    assert_gives(model, feeds, [np.tile(x, (done + 1, 1)), [2 * done + 2, 3], sizes, rows])


@pytest.mark.parametrize("trips", range(5))
def test_loop_that_rotates_its_values(trips):
    graph = body([node("Neg", "p", "minus")], "i go p q r", "go q r minus p i")
    feeds = {"a": floats(2), "b": floats(2) + 1, "c": floats(2) * 3}
    loop = node("Loop", "n _ a b c", "x y z seen steps", body=graph)
    values, seen = list(feeds.values()), []
    for _ in range(trips):
        seen.append(values[0])
        values = [*values[1:], -values[0]]
    want = [*values, np.array(seen, np.float32).reshape(trips, 2), np.arange(trips)]
    assert_gives(make_model([loop], feeds, "x y z seen steps", {"n": trips}), feeds, want)


@pytest.mark.parametrize("inputs", ["n yes x", "_ yes x", "n _ x"])
def test_loop_stops_on_its_condition(inputs):
    steps = [node("Add", "acc acc", "next"), node("Less", "next limit", "more")]
    loop = node("Loop", inputs, "y all", body=body(steps, "i go acc", "more next next"))
    feeds, constants = (
        {"x": np.array(1, np.float32)},
        {"n": 50, "yes": True, "limit": np.float32(9)},
    )
    model = make_model([loop, node("Shape", "all", "count")], feeds, "y all count", constants)
    assert_gives(model, feeds, [np.float32(16), np.float32([2, 4, 8, 16]), [4]])


def test_loop_refuses_to_stack_different_shapes():
    steps = [node("Concat", "acc acc", "longer", axis=0)]
    loop = node("Loop", "n _ x", "y all", body=body(steps, "i go acc", "go longer acc"))
    feeds = {"x": floats(2)}
    with pytest.raises(Exception, match=r"step 1 gives float \[4\] .* first gave float \[2\]"):
        run(make_model([loop], feeds, "all", {"n": 3}), feeds)


def test_branches_of_different_shapes():
    then = body([node("Concat", "x x", "long", axis=0)], "", "long")
    otherwise = body([node("Gather", "x index", "one")], "", "one")
    nodes = [node("If", "c", then_branch=then, else_branch=otherwise), node("Shape", "y", "size")]
    feeds = {"c": np.array(True), "x": floats(3), "index": np.array([7])}
    session = open_session(make_model(nodes, feeds, "size"))
    assert session.run(None, feeds)[0].tolist() == [6]
    with pytest.raises(Exception, match="index 7 is out of range"):
        session.run(None, feeds | {"c": np.array(False)})
    assert session.run(None, feeds | {"c": np.array(False), "index": np.array([0])})[0] == [1]


SUMMING = body([node("Add", "sum item", "next")], "sum item", "next next")


@pytest.mark.parametrize("seed", range(24))
def test_scan_along_any_axis(seed):
    rng = np.random.default_rng(seed)
    x, (axis, new_axis) = floats(*rng.integers(0, 4, 3)), rng.integers(-3, 3, 2)
    backward, prepends = rng.integers(0, 2, 2)
    attributes = {"scan_input_axes": [axis], "scan_input_directions": [backward]}
    attributes |= {"scan_output_axes": [new_axis], "scan_output_directions": [prepends]}
    scan = node("Scan", "start x", "total sums", body=SUMMING, num_scan_inputs=1, **attributes)
    items = np.moveaxis(x, axis, 0)[:: 1 - 2 * backward]
    feeds = {"start": floats(*items.shape[1:]), "x": x}
    sums = np.moveaxis((items.cumsum(0) + feeds["start"])[:: 1 - 2 * prepends], 0, new_axis)
    assert_gives(
        make_model([scan], feeds, "total sums"), feeds, [x.sum(axis) + feeds["start"], sums]
    )


@pytest.mark.parametrize("kind", [ml_dtypes.int4, ml_dtypes.uint2, str])
@pytest.mark.parametrize("axis", [0, 1])
def test_scan_of_packed_elements_and_strings(kind, axis):
    x = (np.arange(15).reshape(3, 5) % 4).astype(kind)
    feeds = {"x": x.astype(object) if kind is str else x}
    graph = body([node("Identity", "item", "same")], "item", "same")
    scan = node("Scan", "x", body=graph, num_scan_inputs=1, scan_input_axes=[axis])
    (y,) = run(make_model([scan], feeds, opset=25), feeds)
    np.testing.assert_array_equal(y, np.moveaxis(feeds["x"], axis, 0), strict=True)


@pytest.mark.parametrize("lengths", [[4, 4], [3, 0, 1], []])
def test_scan_of_opset_8_pads_short_rows(lengths):
    feeds = {"lengths": np.array(lengths, np.int64), "start": floats(len(lengths), 2)}
    feeds["x"] = x = floats(len(lengths), 4, 2)
    scan = node(
        "Scan", "lengths start x", "total sums", body=SUMMING, num_scan_inputs=1, directions=[1]
    )
    totals, sums = feeds["start"].copy(), np.zeros_like(x)
    for row, length in enumerate(lengths):
        sums[row, :length] = totals[row] + x[row, :length][::-1].cumsum(0)
        totals[row] += x[row, :length].sum(0)
    assert_gives(make_model([scan], feeds, "total sums", opset=8), feeds, [totals, sums])


@pytest.mark.parametrize("seed", range(20))
def test_edits_of_any_earlier_sequence(seed):
    """Sequences share their items and their spare room, and yet no edit changes another."""
    rng = np.random.default_rng(seed)
    feeds = {f"x{i}": floats(i + 1) for i in range(3)}
    nodes, lists, constants = [node("SequenceConstruct", "x0", "s0")], [["x0"]], {}
    for step in range(1, 12):
        source = rng.choice([step - 1, rng.integers(step)])
        items, added, kind = list(lists[source]), rng.choice(list(feeds)), rng.integers(4)
        constants[f"p{step}"] = position = rng.integers(-len(items), len(items))
        if kind == 0 and len(items) > 1:
            nodes.append(node("SequenceErase", f"s{source} p{step}", f"s{step}"))
            del items[position]
        else:
            where = f"p{step}" if kind == 1 else ""
            nodes.append(node("SequenceInsert", f"s{source} {added} {where}", f"s{step}"))
            items.insert(position if where else len(items), added)
        lists.append(items)
    nodes += [node("ConcatFromSequence", f"s{i}", f"y{i}", axis=0) for i in range(len(lists))]
    model = make_model(nodes, feeds, " ".join(f"y{i}" for i in range(len(lists))), constants)
    assert_gives(model, feeds, [np.concatenate([feeds[n] for n in items]) for items in lists])


def test_a_long_loop_appends_to_a_sequence():
    graph = body([node("SequenceInsert", "items i", "more")], "i go items", "go more")
    nodes = [
        node("SequenceEmpty", "", "none", dtype=INT64),
        node("Loop", "n _ none", "all", body=graph),
        node("ConcatFromSequence", "all", axis=0, new_axis=1),
    ]
    feeds = {"n": np.array(50_000)}
    assert_gives(make_model(nodes, feeds), feeds, [np.arange(50_000)])


@pytest.mark.parametrize("split", [None, 2, 9, [1, 0, 4]])
@pytest.mark.parametrize("keepdims", [0, 1])
def test_split_to_sequence_and_back(split, keepdims):
    feeds, constants = {"x": floats(2, 5, 3)}, {"last": -1} | ({"split": split} if split else {})
    nodes = [
        node("SplitToSequence", "x split" if split else "x", "s", axis=-2, keepdims=keepdims),
        node("ConcatFromSequence", "s", axis=1, new_axis=int(not split)),
        node("SequenceAt", "s last", "item"),
        node("Shape", "item", "size"),
        node("SequenceLength", "s", "count"),
    ]
    if split == 2 or split == 9:  # ONNX Runtime drops the axis even though `split` is given
        nodes[0].attribute[1].i = 1
    assert_agrees(make_model(nodes, feeds, "y item size count", constants), feeds, run_ort)


def test_refusals():
    feeds = {"x": floats(2), "at": np.array(2)}
    pair = node("SequenceConstruct", "x x", "s")
    with pytest.raises(Exception, match=r"position 2 is out of range .* expected -2 to 1"):
        run(make_model([pair, node("SequenceAt", "s at")], feeds), feeds)
    with pytest.raises(Exception, match="input 0 is a tensor, but must be a sequence"):
        run(make_model([node("SequenceLength", "x")], feeds), feeds)
    nothing = node("Optional", "", "o", type=helper.make_tensor_type_proto(FLOAT, [2]))
    with pytest.raises(Exception, match="the optional is empty"):
        run(make_model([nothing, node("OptionalGetElement", "o")], feeds), feeds)
    with pytest.raises(Exception, match="the body has 2 inputs and 2 outputs, but must have 3"):
        run(make_model([node("Loop", "at _ x", body=SUMMING)], feeds), feeds)
