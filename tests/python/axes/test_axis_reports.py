"""inspect, infer, pin and probe, and what check and fix do beyond their verdict."""

import json
import re
import signal
from html import unescape
from html.parser import HTMLParser

import numpy as np
import pytest
from model_files import assemble, floats, function, tensor
from support import assert_same, gimbal, node, run_ort

import onnx
from onnx import TensorProto, helper


def ints(name, *values):
    return tensor(name, values, np.int64)


def saved(model):
    return model.SerializeToString()


def shapes_of(values):
    return {
        value.name: [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim]
        for value in values
    }


def random(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def flattener(rows, declared=None, name="flat"):
    declared = declared or rows
    nodes = [node("Tanh", "x", "t"), node("Reshape", "t target", name=name)]
    ports = [floats("x", declared, 2, 3)], [floats("y", declared, 6)]
    return assemble(nodes, *ports, [ints("target", rows, -1)])


def decoder():
    nodes = [node("Concat", "past x", "all", axis=1), node("Reshape", "all target")]
    inputs = [floats("past", "batch", "past", 12), floats("x", "batch", "seq", 12)]
    return assemble(nodes, inputs, [floats("y", None, None)], [ints("target", -1, 4)])


def test_inspect_tells_the_states_of_axes_and_which_must_agree():
    inputs = [floats("x", "n", 3), floats("bias", "n", None)]
    report = gimbal.inspect(saved(assemble([node("Add", "x bias")], inputs, [floats("y", "n", 3)])))
    assert [axis["state"] for axis in report.inputs[1]["axes"]] == ["symbol", "unspecified"]
    assert report.inputs[0]["axes"][1] == {"state": "fixed", "size": 3}
    axes = [{"input": "x", "axis": 0}, {"input": "bias", "axis": 0}]
    assert report.must_agree == [{"symbol": "n", "axes": axes}]
    assert report.operators == {"Add": 1}
    assert "| input  | bias | float | [n,?] | symbol, unspecified |" in str(report)


def test_shapes_keep_four_things_apart():
    def inspect(nodes, x):
        model = assemble(nodes, [x], [onnx.ValueInfoProto(name="y")])
        return gimbal.inspect(saved(model), shapes=True)

    assert "nothing to infer" in str(inspect([node("Relu", "x")], floats("x", "n")))
    nodes = [node("NonZero", "x", "found", name="search"), node("Abs", "found")]
    assert '"search"' in inspect(nodes, floats("x", "n")).tensors[1]["because"]
    shapeless = helper.make_tensor_value_info("x", TensorProto.FLOAT, None)
    assert 'input "x"' in inspect([node("Relu", "x")], shapeless).tensors[0]["because"]

    model = assemble(
        [node("Tanh", "x", "t"), node("Reshape", "t target", name="flat")],
        [floats("x", "n", 6)],
        [floats("y", 3, 6)],
        [ints("target", 3, 6)],
        value_info=[floats("t", 3, 6)],
    )
    assert [tuple(fault.values()) for fault in gimbal.inspect(saved(model), shapes=True).wrong] == [
        ("pinned", "flat", 'pins n to 3, through "target"'),
        ("stale", "t", "is declared [3,6], but is [n,6]"),
    ]


def test_infer_writes_expressions(tmp_path):
    gimbal.infer(saved(decoder()), tmp_path / "out.onnx")
    inferred = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(inferred, full_check=True)
    assert shapes_of(inferred.graph.value_info) == {"all": ["batch", "past+seq", 12]}
    assert shapes_of(inferred.graph.output) == {"y": ["batch*past*3+batch*seq*3", 4]}


def test_pin_makes_the_fixed_twin(tmp_path):
    gimbal.pin(saved(decoder()), tmp_path / "out.onnx", dims={"batch": 2, "past": 4, "seq": 1})
    graph = onnx.load(tmp_path / "out.onnx").graph
    assert shapes_of(graph.input) == {"past": [2, 4, 12], "x": [2, 1, 12]}
    assert shapes_of(graph.output) == {"y": [30, 4]}
    assert gimbal.check(tmp_path / "out.onnx").baked_rows == 2


@pytest.mark.parametrize(("dims", "message"), [({"m": 1}, 'called "m"'), ({"n": 3}, '"flat"')])
def test_pin_refuses_what_cannot_work(dims, message, tmp_path):
    with pytest.raises(Exception, match=message):
        gimbal.pin(saved(flattener(4, "n")), tmp_path / "out.onnx", dims=dims)
    assert not list(tmp_path.iterdir())


def outcomes(report):
    return [[trial["outcome"] for trial in model["trials"]] for model in report.models]


def test_probe_tells_right_refused_and_wrong():
    twins = [saved(flattener(*rows)) for rows in [(0, "n"), (1, 1), (1, "n")]]
    report = gimbal.probe(*twins, rows=[1, 3])
    assert outcomes(report) == [["ok", "ok"], ["ok", "refused"], ["ok", "wrong"]]
    assert 'output "y" is [1,18], but should be [3,6]' in str(report)


def test_probe_gives_inputs_counts_of_their_own():
    inputs = [floats("x", "n", 3), floats("bias", "n", 3)]
    model = assemble([node("Add", "x bias")], inputs, [floats("y", "n", 3)])
    report = gimbal.probe(saved(model), rows={None: [3, 5], "bias": [3]})
    assert outcomes(report) == [["ok", "refused"]]
    assert 'is 5 in input "x" (axis 0) but 3 in input "bias"' in str(report)


def test_made_up_sizes_meet_the_constraints_of_a_decoder():
    model = decoder()
    model.graph.node[1].CopyFrom(node("Mul", "all mask"))
    model.graph.input.append(floats("mask", "batch", "total", 1))
    model.graph.output[0].CopyFrom(floats("y", "batch", "total", 12))
    assert outcomes(gimbal.probe(saved(model), rows=[2])) == [["ok"]]


def test_the_batch_is_found_by_name_and_by_layout():
    inputs = [floats("x", 5, 2, 3), floats("named", 5, 1, "batch_size"), floats("gain", 7)]
    weights = [tensor("w", random(1, 4, 3)), tensor("r", random(1, 4, 4))]
    model = assemble([node("RNN", "x w r", hidden_size=4)], inputs, [floats("y")], weights)
    report = gimbal.check(saved(model), probe=False)
    assert [entry["batch_axis"] for entry in report.inputs] == [1, 2, None]


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("target", ["constant", "computed"])
def test_fix_leaves_other_axes_open(rows, target, tmp_path):
    nodes = [node("Reshape", f"x {target}", "heads"), node("Softmax", "heads", axis=1)]
    nodes[:0] = [
        node("Shape", "x", "seq", start=1, end=2),
        node("Concat", "rows seq rest", "computed", axis=0),
    ]
    constants = [ints("constant", rows, -1, 2, 3), ints("rows", rows), ints("rest", -1, 3)]
    ports = [floats("x", rows, "seq", 6)], [floats("y", rows, "seq", 2, 3)]
    model = assemble(nodes, *ports, constants)
    assert gimbal.fix(saved(model), tmp_path / "out.onnx").evidence == "proved"
    for seq in (1, 7):
        x = random(2 * rows, seq, 6)
        want = np.concatenate([run_ort(model, {"x": half})[0] for half in np.split(x, 2)])
        assert_same(run_ort(tmp_path / "out.onnx", {"x": x})[0], want)


@pytest.mark.parametrize("is_inside", [True, False])
def test_functions_are_inlined_only_for_an_edit_inside(is_inside, tmp_path):
    flatten = [
        node("Constant", "", "target", value_ints=[3, 6]),
        node("Reshape", "t target", name="flat"),
    ]
    body = [node("Tanh", "x", "t"), *flatten] if is_inside else [node("Tanh", "x")]
    call = node("Block", "x", "y" if is_inside else "t", domain="local", name="block")
    nodes, functions = [call] + flatten * (not is_inside), [function("Block", "x", "y", body)]
    model = assemble(nodes, [floats("x", 3, 2, 3)], [floats("y", 3, 6)], functions=functions)
    [culprit] = gimbal.fix(saved(model), tmp_path / "out.onnx").culprits
    assert (culprit["node"], culprit["inside"]) == (
        ("block", "flat") if is_inside else ("flat", None)
    )
    repaired = onnx.load(tmp_path / "out.onnx")
    assert any(n.op_type == "Block" for n in repaired.graph.node) != is_inside
    x = random(5, 2, 3)
    assert_same(run_ort(repaired, {"x": x})[0], np.tanh(x).reshape(5, 6))


def test_fix_keeps_names_metadata_and_external_data(tmp_path):
    model = flattener(1)
    model.graph.node[0].CopyFrom(node("Mul", "x weights", "t", name="scale", doc_string="note"))
    model.graph.initializer.append(tensor("weights", random(2, 3)))
    helper.set_model_props(model, {"author": "somebody"})
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, size_threshold=20)
    (tmp_path / "elsewhere").mkdir()
    written = gimbal.fix(tmp_path / "in.onnx", tmp_path / "elsewhere" / "out.onnx").written
    repaired = onnx.load(written, load_external_data=False)
    assert repaired.metadata_props == model.metadata_props
    assert repaired.graph.node[0] == model.graph.node[0]
    assert [n.name for n in repaired.graph.node] == ["scale", "flat"]
    assert repaired.graph.initializer[0].data_location == TensorProto.EXTERNAL
    x = random(4, 2, 3)
    assert_same(run_ort(written, {"x": x})[0], (x * random(2, 3)).reshape(4, 6))


def test_a_limit_beyond_every_probe_is_found():
    nodes, ports = [node("Slice", "x zero limit")], ([floats("x", "b", 2)], [floats("y", "b", 2)])
    report = gimbal.check(saved(assemble(nodes, *ports, [ints("zero", 0), ints("limit", 5000)])))
    assert (report.verdict, report.baked_rows) == ("silent", None)
    assert "5001 rows" in report.remark


def test_a_repair_still_refuses_an_index_outside_its_row(tmp_path):
    nodes = [node("Flatten", "x", "flat", axis=2), node("Gather", "flat position")]
    position = helper.make_tensor_value_info("position", TensorProto.INT64, [1])
    model = assemble(nodes, [floats("x", 1, 3, 2), position], [floats("y", 1, 2)])
    written, x = gimbal.fix(saved(model), tmp_path / "out.onnx").written, random(2, 3, 2)
    assert_same(run_ort(written, {"x": x, "position": np.array([-1, 0])})[0], x[[0, 1], [-1, 0]])
    with pytest.raises(Exception, match="out of data bounds"):
        run_ort(written, {"x": x, "position": np.array([3, 0])})


def test_rows_never_share_a_state_unasked(tmp_path):
    inputs = [floats("x", "batch", 6), floats("state", 2, 1, 6)]
    model = saved(assemble([node("Add", "x state")], inputs, [floats("y", 2, 1, 6)]))
    report = gimbal.fix(model, tmp_path / "out.onnx")
    assert not report.written and "--batch-axis=state=" in report.remark
    written = gimbal.fix(model, tmp_path / "out.onnx", batch_axes={"state": 1}).written
    assert shapes_of(onnx.load(written).graph.input)["state"] == [2, "batch", 6]


def test_a_symbol_that_is_both_the_batch_and_one_is_stale(tmp_path):
    nodes = [node("Tanh", "side", "a"), node("Add", "x a", "b"), node("Tanh", "b")]
    ports = [floats("x", "n", 2), floats("side", 1, 2)], [floats("y", "n", 2)]
    model = assemble(nodes, *ports, value_info=[floats("a", "unk", 2), floats("b", "unk", 2)])
    written = gimbal.fix(saved(model), tmp_path / "out.onnx").written
    assert shapes_of(onnx.load(written).graph.value_info) == {"a": ["unk", 2], "b": ["n", 2]}


@pytest.mark.parametrize("command", ["check", "probe", "fix"])
def test_a_signal_handler_interrupts_an_endless_probe(command, tmp_path):
    step = helper.make_tensor_value_info("step", TensorProto.INT64, [])
    going = helper.make_tensor_value_info("going", TensorProto.BOOL, [])
    ports = [step, going, floats("old", 1, 2)], [going, floats("new", 1, 2)]
    body = helper.make_graph([node("Tanh", "old", "new")], "body", *ports)
    constants = [tensor("trips", 2**62, np.int64), tensor("yes", True, bool)]
    loop = node("Loop", "trips yes x", body=body)
    model = saved(assemble([loop], [floats("x", 1, 2)], [floats("y", 1, 2)], constants))
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            getattr(gimbal, command)(model, *[tmp_path / "out.onnx"] * (command == "fix"))
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert not list(tmp_path.iterdir())


def test_proved_is_kept_apart_from_probed():
    branches = {
        name: helper.make_graph([node("Tanh", "x", name)], name, [], [floats(name, None, 2)])
        for name in ("then_branch", "else_branch")
    }
    nodes = [
        node("Shape", "x", "rows", end=1),
        node("Greater", "rows limit", "is_large"),
        node("If", "is_large", name="choice", **branches),
    ]
    model = saved(assemble(nodes, [floats("x", "n", 2)], [floats("y", "n", 2)], [ints("limit", 4)]))
    unprobed, probed = gimbal.check(model, probe=False), gimbal.check(model)
    assert (unprobed.verdict, unprobed.stops[0]["node"]) == ("unknown", "choice")
    assert (probed.verdict, probed.evidence) == ("healthy", "probed")


@pytest.mark.parametrize("mixes", [False, True])
def test_the_search_does_not_blow_up(mixes):
    """Each of 300 Reshapes in a row could put the batch of one row in three places."""
    nodes = [node("Reshape", f"v{k} target", f"v{k + 1}") for k in range(300)]
    nodes.append(node("LayerNormalization", "v300 v300", axis=0) if mixes else node("Tanh", "v300"))
    ports = [floats("v0", 1, 4)], [onnx.ValueInfoProto(name="y")]
    report = gimbal.check(saved(assemble(nodes, *ports, [ints("target", 1, 1, 4)])), probe=False)
    assert report.verdict == ("unbatchable" if mixes else "frozen")


def test_hostile_names_stay_text():
    name = '</code><script>alert(1)</script>"onclick=x \x1b[2J%s%n\u202e'
    model = flattener(1, name=name)
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    reports = [gimbal.check(saved(model)), gimbal.probe(saved(model))]
    reports.append(gimbal.inspect(saved(model), shapes=True))
    assert not any(re.search("[\x1b\u202e]", str(report)) for report in reports)
    assert json.loads(json.dumps(reports[0]))["culprits"][0]["node"] == name

    class Tags(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag != "script" and not any(key.startswith("on") for key, _ in attributes)

    Tags().feed(reports[0].html)
    assert name[:20] in unescape(reports[0].html) and "//" not in reports[0].html
