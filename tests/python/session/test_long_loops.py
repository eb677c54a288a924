"""A loop frees the strings and containers of its past trips, and keeps all that it still needs."""

import numpy as np
import pytest
from support import assert_same, gimbal, make_model, node, run_ort

from onnx import TensorProto, helper

LIMIT = 8 << 20
WIDE = np.linspace(-1, 1, 1 << 14, dtype=np.float32)  # 64 KB
WORDS = np.array(["", "é" * 20_000, "short"], object)
CONSTANTS = {"yes": True, "zero": 0, "one": 1, "two": 2, "three": 3, "letters": WORDS}
MODES = {
    "planned": {},
    "unplanned": {"enable_mem_pattern": False},
    "parallel": {"execution_mode": gimbal.ExecutionMode.ORT_PARALLEL, "inter_op_num_threads": 2},
}

FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
TEXT = helper.make_tensor_type_proto(TensorProto.STRING, None)
TYPES = {  # By a name's first letter
    "i": helper.make_tensor_type_proto(TensorProto.INT64, []),
    "g": helper.make_tensor_type_proto(TensorProto.BOOL, []),
    "f": FLOATS,
    "t": TEXT,
    "l": helper.make_sequence_type_proto(FLOATS),
    "w": helper.make_sequence_type_proto(TEXT),
    "o": helper.make_optional_type_proto(helper.make_sequence_type_proto(FLOATS)),
}


def body(nodes, inputs, outputs):
    inputs, outputs = (
        [helper.make_value_info(name, TYPES[name[0]]) for name in names.split()]
        for names in (inputs, outputs)
    )
    return helper.make_graph(nodes, "body", inputs, outputs)


def loop(inputs, outputs, nodes, carried, results, depth=""):
    nodes = [node("Identity", f"go{depth}", f"go_on{depth}"), *nodes]
    graph = body(nodes, f"i{depth} go{depth} {carried}", f"go_on{depth} {results}")
    return node("Loop", inputs, outputs, body=graph)


def replace(old, new):
    return [
        node("SequenceAt", f"{old} zero", f"f_{new}"),
        node("Neg", f"f_{new}", f"f_minus_{new}"),
        node("SequenceConstruct", f"f_minus_{new}", new),
    ]


def on_a_list(nodes):
    return [node("SequenceConstruct", "x x", "first"), loop("n yes first", "y", nodes, "l0", "l1")]


def a_branch():
    keep = body([node("SequenceErase", "l_long", "l_kept")], "", "l_kept")
    return on_a_list(
        [
            node("SequenceInsert", "l0 x", "l_long"),
            node("Mod", "i three", "i_rest"),
            node("Equal", "i_rest zero", "g_third"),
            node(
                "If",
                "g_third",
                "l1",
                then_branch=body(replace("l0", "l_new"), "", "l_new"),
                else_branch=keep,
            ),
        ]
    )


def an_optional():
    nodes = [node("OptionalGetElement", "o0", "l0"), *replace("l0", "l1")]
    return [
        node("SequenceConstruct", "x", "list"),
        node("Optional", "list", "first"),
        loop("n yes first", "last", [*nodes, node("Optional", "l1", "o1")], "o0", "o1"),
        node("OptionalGetElement", "last"),
    ]


def small_items_among_garbage():
    """The first of them land in the spare slots of an array from outside the loop."""
    nodes = [
        *replace("big", "l_garbage"),
        node("SequenceAt", "l_garbage zero", "f_wide"),
        node("Gather", "f_wide i", "f_small"),
        node("SequenceInsert", "l0 f_small", "l1"),
    ]
    lists = [node("SequenceConstruct", "x " * 9, "big"), node("SequenceInsert", "big x", "first")]
    return [*lists, loop("n yes first", "y", nodes, "l0", "l1")]


def words(old, new):
    """Makes 120 KB of garbage, and a short string that depends on `old`."""
    return [
        node("StringConcat", "letters letters", "t_twice"),
        node("StringConcat", f"t_twice {old}", "t_long"),
        node("Gather", "t_long zero", "t_same"),
        node("StringConcat", "t_same dot", new),
    ]


def a_list_of_strings():
    nodes = [node("SequenceAt", "w0 zero", "t0"), *words("t0", "t1")]
    nodes += [node("SequenceInsert", "w0 t1 zero", "w1")]
    return [node("SequenceConstruct", "dot", "first"), loop("n yes first", "y", nodes, "w0", "w1")]


def a_map_over_a_list():
    nodes = [node("Mul", "x f0", "f_wide"), node("SplitToSequence", "f_wide half", "l_halves")]
    nodes += [node("SequenceAt", "l_halves one", "f_half"), node("ReduceMax", "f_half", "f1")]
    return [
        node("Range", "zero n one", "steps"),
        node("Cast", "steps", "numbers", to=TensorProto.FLOAT),
        node("SplitToSequence", "numbers", "items"),
        node("SequenceMap", "items", body=body(nodes, "f0", "f1")),
    ]


def nested(outer, inner):
    steps = [loop(f"{inner} yes l0", "l1", replace("l2", "l3"), "l2", "l3", depth="2")]
    return [
        node("SequenceConstruct", "x", "first"),
        loop(f"{outer} yes first", "y", steps, "l0", "l1"),
    ]


CASES = {
    "a list": on_a_list(replace("l0", "l1")),
    "a queue": on_a_list(
        [
            node("Cast", "i", "f_trip", to=TensorProto.FLOAT),
            node("Add", "x f_trip", "f_new"),
            node("SequenceInsert", "l0 f_new", "l_long"),
            node("SequenceErase", "l_long zero", "l1"),
        ]
    ),
    "a branch": a_branch(),
    "an optional": an_optional(),
    "small items among garbage": small_items_among_garbage(),
    "a string": [loop("n yes dot", "y", words("t0", "t1"), "t0", "t1")],
    "a list of strings": a_list_of_strings(),
    "a map over a list": a_map_over_a_list(),
    "many short loops": nested("n", "three"),
    "a few long loops": nested("three", "n"),
}


def open_limited(nodes, mode="planned", limit=LIMIT):
    constants = CONSTANTS | {"dot": np.array(".", object), "half": len(WIDE) // 2}
    model = make_model(nodes, {"x": WIDE, "n": np.array(1)}, constants=constants)
    options = gimbal.SessionOptions()
    options.add_session_config_entry("gimbal.memory_limit", str(limit))
    for name, value in MODES[mode].items():
        setattr(options, name, value)
    return model, gimbal.InferenceSession(model.SerializeToString(), options)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", CASES)
def test_trips_make_far_more_than_the_limit(case, mode):
    model, session = open_limited(CASES[case], mode)
    for trips in 301, 2, 9, 40:
        feeds = {"x": WIDE, "n": np.array(trips)}
        assert_same(session.run(None, feeds), run_ort(model, feeds))


@pytest.mark.parametrize("op", ["Loop", "Scan"])
def test_stacked_strings_outlive_their_trips(op):
    steps = [*words("t0", "t1"), node("Identity", "t1", "t2")]
    nodes = [loop("n yes dot", "last y", steps, "t0", "t1 t2")]
    if op == "Scan":
        graph = body(steps, "t0 i", "t1 t2")
        scan = node("Scan", "dot trips", "last y", body=graph, num_scan_inputs=1)
        nodes = [node("Range", "zero n one", "trips"), scan]
    (y,) = open_limited(nodes)[1].run(None, {"x": WIDE, "n": np.array(300)})
    assert list(y) == ["." * (trip + 2) for trip in range(300)]


def test_maps_are_freed():
    nodes = [
        node("Reshape", "f0 rows", "f_rows"),
        helper.make_node(
            "ZipMap", ["f_rows"], ["maps"], domain="ai.onnx.ml", classlabels_int64s=range(64)
        ),
        node("SequenceLength", "maps", "i_count"),
        node("Neg", "f0", "f1"),
    ]
    rows = node("Constant", "", "rows", value_ints=[-1, 64])
    _, session = open_limited([rows, loop("n yes x", "last y", nodes, "f0", "f1 i_count")])
    assert_same(session.run(None, {"x": WIDE, "n": np.array(300)}), [np.full(300, 256)])


def test_a_list_that_only_grows_is_not_copied():
    nodes = on_a_list([node("SequenceInsert", "l0 x", "l1")])
    _, session = open_limited(nodes, limit=300 * WIDE.nbytes * 4 // 3)
    (items,) = session.run(None, {"x": WIDE, "n": np.array(298)})
    assert_same([np.stack(items)], [np.tile(WIDE, (300, 1))])
