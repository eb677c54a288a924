"""Every way in which a sound file can hold a model."""

import numpy as np
import pytest
from model_files import assemble, external, field, floats, function, save_optimized, tensor, varint
from support import assert_agrees, assert_same, gimbal, node, open_session, run, run_ort

import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

X = {"x": np.float32([1, -2, 3])}
TYPES = [name for name in TensorProto.DataType.keys() if name != "UNDEFINED"]  # noqa: SIM118


def returning(stored, **more):
    return assemble([], [], [onnx.ValueInfoProto(name="k")], [stored] if stored else [], **more)


def read_back(model_bytes):
    (result,) = gimbal.InferenceSession(model_bytes).run(None, {})
    return result


@pytest.mark.parametrize("count", [0, 5, 20001])
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", TYPES)
def test_each_element_type_in_each_encoding(name, raw, count):
    number = getattr(TensorProto, name)
    dtype = helper.tensor_dtype_to_np_dtype(number)
    values = np.resize(
        [1, 2, 1] if "E8M0" in name else [1, 0, 2, 1 if "UINT" in name else -1], count
    )
    if name == "STRING":
        values = np.array([f"é\0{value}" for value in values], object)
    else:
        values = (values * (1 + 2j) if "COMPLEX" in name else values).astype(dtype)
    stored = numpy_helper.from_array(values, "k")
    if not raw:
        stored = helper.make_tensor("k", number, [count], values)
    got, want = read_back(returning(stored).SerializeToString()), numpy_helper.to_array(stored)
    assert (got.dtype, got.tolist()) == (want.dtype, want.tolist())


def with_raw_initializer(fields):
    graph = field(5, field(8, b"k") + fields) + field(12, field(1, b"k"))
    return field(1, 8) + field(7, graph) + field(8, field(2, 18))


def test_repeated_numbers_packed_unpacked_and_mixed():
    dims = field(1, varint(2) + varint(1)) + field(1, 2)
    values = field(7, 5) + field(7, varint(2**64 - 1) + varint(2**40)) + field(7, 7)
    got = read_back(with_raw_initializer(dims + field(2, TensorProto.INT64) + values))
    assert_same(got, np.int64([[[5, -1]], [[2**40, 7]]]))

    values = b"\x25" + np.float32(1.5).tobytes() + field(4, np.float32([2, 3]).tobytes())
    got = read_back(with_raw_initializer(field(1, 3) + field(2, TensorProto.FLOAT) + values))
    assert_same(got, np.float32([1.5, 2, 3]))


@pytest.mark.parametrize(
    "contents",
    [{"raw_data": bytes([0, 2, 255] * 2000)}, {"int32_data": [0, 256, -1] * 2000}],
)
def test_any_nonzero_bool_is_one(contents):
    stored = TensorProto(name="k", data_type=TensorProto.BOOL, dims=[6000], **contents)
    got = read_back(returning(stored).SerializeToString())
    assert got.view(np.uint8).tolist() == [0, 1, 1] * 2000


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
@pytest.mark.parametrize("as_node", [False, True])
def test_sparse_tensors_become_dense(indices, as_node, tmp_path):
    sparse = helper.make_sparse_tensor(tensor("k", [7, 8]), tensor("i", indices, np.int64), [2, 3])
    nodes = [node("Constant", "", "k", sparse_value=sparse)] * as_node + [node("Add", "x k")]
    initializers = [] if as_node else [sparse]
    model = assemble(nodes, [floats("x", 3)], [floats("y", 2, 3)], sparse_initializer=initializers)
    want = [np.float32([[0, 7, 0], [0, 0, 8]]) + X["x"]]
    assert_same(run(model, X), want)
    assert_same(run_ort(save_optimized(model, tmp_path), X), want)


@pytest.mark.parametrize(
    ("attribute", "want"),
    [
        ({"value_float": 1.5}, np.float32(1.5)),
        ({"value_floats": [1.5, 2.0]}, np.float32([1.5, 2])),
        ({"value_int": -3}, np.int64(-3)),
        ({"value_ints": [4, 2**40]}, np.int64([4, 2**40])),
        ({"value_string": "a"}, np.array("a", object)),
        ({"value_strings": ["a", ""]}, np.array(["a", ""], object)),
    ],
)
def test_each_form_of_constant(attribute, want):
    model = returning(None)
    model.graph.node.append(node("Constant", "", "k", **attribute))
    assert_same(read_back(model.SerializeToString()), want)


def test_unsorted_nodes_with_a_branch_that_reads_a_later_one():
    body = helper.make_graph(
        [node("Neg", "t", "u"), node("Abs", "late", "t")], "body", [], [floats("u", 3)]
    )
    nodes = [node("If", "c", then_branch=body, else_branch=body), node("Add", "x x", "late")]
    condition = helper.make_tensor_value_info("c", TensorProto.BOOL, [])
    model = assemble(nodes, [floats("x", 3), condition], [floats("y", 3)])
    assert_same(run(model, {**X, "c": np.array(True)}), [np.float32([-2, -4, -6])])


def test_a_long_chain_in_reverse_needs_no_deep_stack():
    count = 100_000
    nodes = b"".join(
        field(1, field(1, b"v%d" % i) + field(2, b"v%d" % (i + 1)) + field(4, b"Neg"))
        for i in reversed(range(count))
    )
    ends = assemble([], [floats("v0", 3)], [floats(f"v{count}", 3)]).graph.SerializeToString()
    content = field(1, 8) + field(7, nodes + ends) + field(8, field(2, 18))
    assert_same(gimbal.InferenceSession(content).run(None, {"v0": X["x"]}), [X["x"]])


@pytest.mark.parametrize("ir_version", [3, 4])
def test_an_initializer_among_the_inputs_is_a_default_from_version_4(ir_version):
    inputs, constants = [floats("k", 3), floats("x", 3)], [tensor("k", [1, 1, 1])]
    model = assemble([node("Add", "x k")], inputs, [floats("y", 3)], constants, 8, ir_version)
    session = open_session(model)
    assert_same(session.run(None, X), [X["x"] + 1])
    assert [port.name for port in session.get_overridable_initializers()] == ["k"][: ir_version - 3]


def referring(op_type, inputs, outputs, name, reference, kind):
    made = node(op_type, inputs, outputs)
    made.attribute.add(name=name, ref_attr_name=reference, type=kind)
    return made


def calls_model():
    leaky = function(
        "Leaky",
        "a",
        "b",
        [referring("LeakyRelu", "a", "b", "alpha", "slope", AttributeProto.FLOAT)],
        attribute_protos=[helper.make_attribute("slope", 0.5)],
    )
    inner = referring("Leaky", "a", "t", "slope", "steepness", AttributeProto.FLOAT)
    inner.domain = "local"
    clipped = [inner, node("Clip", "t low", "b"), node("Neg", "b", "x")]
    outer = function("Outer", "a low", "b x", clipped, attributes=["steepness"])
    other = function("Leaky", "a", "b", [node("Abs", "a", "b")], overload="other")
    nodes = [
        node("Outer", "x", "p", domain="local", steepness=0.25),
        node("Outer", "x floor", "q r", domain="local"),
        node("Leaky", "x", "s", domain="local", overload="other"),
    ]
    outputs = [floats(name, 3) for name in "pqrs"]
    constants = [tensor("floor", -0.75)]
    return assemble(nodes, [floats("x", 3)], outputs, constants, functions=[leaky, outer, other])


def test_functions_with_references_defaults_nesting_and_overloads(tmp_path):
    want = list(np.float32([[1, -0.5, 3], [1, -0.75, 3], [-1, 0.75, -3], [1, 2, 3]]))
    assert_same(run(calls_model(), X), want)
    saved = save_optimized(calls_model(), tmp_path, "ORT_DISABLE_ALL")
    onnx.checker.check_model(saved, full_check=True)
    assert not saved.functions
    assert_same(run_ort(saved, X), want)


def test_a_function_returns_an_input_or_one_value_twice():
    both = function("Both", "a", "a b b", [node("Neg", "a", "b")])
    call, outputs = node("Both", "x", "p q r", domain="local"), [floats(name, 3) for name in "pqr"]
    model = assemble([call], [floats("x", 3)], outputs, functions=[both])
    assert_same(run(model, X), [X["x"], -X["x"], -X["x"]])


def test_a_function_with_a_body_is_called_twice():
    branch = helper.make_graph([node("Mul", "a a", "t")], "branch", [], [floats("t", 3)])
    nodes = [
        node("ReduceSum", "a", "sum", keepdims=0),
        node("Cast", "sum", "c", to=TensorProto.BOOL),
        node("If", "c", "b", then_branch=branch, else_branch=branch),
    ]
    calls = [node("Square", "x", "t", domain="local"), node("Square", "t", domain="local")]
    square = function("Square", "a", "b", nodes)
    model = assemble(calls, [floats("x", 3)], [floats("y", 3)], functions=[square])
    assert_agrees(model, X, oracle=run_ort)


def test_a_function_keeps_its_own_opset(tmp_path):
    old = function("Old", "a", "b", [node("Softmax", "a", "b", axis=0)], opset=11)
    call = node("Old", "x", domain="local")
    model = assemble([call], [floats("x", 2, 2)], [floats("y", 2, 2)], functions=[old])
    assert_same(
        run(model, {"x": np.zeros((2, 2), np.float32)}), [np.full((2, 2), 0.25, np.float32)]
    )
    with pytest.raises(Exception, match="opset 11 cannot be saved at the model's opset 18"):
        save_optimized(model, tmp_path)


def adding(stored):
    return assemble([node("Add", "x k")], [floats("x", 3)], [floats("y", 3)], [stored])


@pytest.mark.parametrize("entries", [{"offset": 5}, {"offset": 5, "length": 12, "checksum": "0"}])
def test_external_data_in_a_subfolder(entries, tmp_path):
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/w.bin").write_bytes(b"12345" + np.float32([4, 5, 6]).tobytes() + b"more")
    onnx.save(adding(external("k", [3], "./weights/w.bin", **entries)), tmp_path / "m.onnx")
    assert_same(run(tmp_path / "m.onnx", X), [np.float32([5, 3, 9])])


def test_a_cache_of_links_to_blobs(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main/onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    onnx.save(adding(external("k", [3], "model.onnx_data")), blobs / "0a")
    (blobs / "1b").write_bytes(np.float32([4, 5, 6]).tobytes())
    (snapshot / "model.onnx").symlink_to("../../../blobs/0a")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/1b")
    assert_same(run(snapshot / "model.onnx", X), [np.float32([5, 3, 9])])


def test_a_window_whose_defaults_changed_is_not_saved_at_a_newer_opset(tmp_path):
    nodes = [node("Size", "a", "size"), node("HammingWindow", "size", "b")]
    old = function("Old", "a", "b", nodes, opset=17)
    inputs, outputs = [floats("x", "n")], [floats("y", "n")]
    model = assemble([node("Old", "x", domain="local")], inputs, outputs, functions=[old])
    next(entry for entry in model.opset_import if not entry.domain).version = 29
    with pytest.raises(Exception, match="opset 17 cannot be saved at the model's opset 29"):
        save_optimized(model, tmp_path)


def test_a_graph_in_two_parts_is_merged_and_unknown_groups_are_skipped(tmp_path):
    first = assemble([node("Add", "x k", "sum")], [floats("x", 3)], [], [tensor("k", [1, 2, 3])])
    second = helper.make_graph([node("Neg", "sum")], "rest", [], [floats("y", 3)])
    start, end = varint(99 << 3 | 3), varint(99 << 3 | 4)
    group = start + field(1, 5) + start + field(2, end) + end + end
    content = first.SerializeToString() + group + field(7, second.SerializeToString() + group)
    (tmp_path / "m.onnx").write_bytes(content)
    want = run_ort(tmp_path / "m.onnx", X)
    assert_same(run(tmp_path / "m.onnx", X), want)
    assert_same(run_ort(save_optimized(tmp_path / "m.onnx", tmp_path), X), want)
    for damage in start, end, start + varint(98 << 3 | 4):
        with pytest.raises(gimbal.InvalidProtobuf, match="damaged"):
            gimbal.InferenceSession(content + damage)


def test_a_message_that_is_given_in_parts_is_merged(tmp_path):
    def parts(number, *messages):
        return b"".join(field(number, message.SerializeToString()) for message in messages)

    weights = np.arange(3000, dtype=np.float32).reshape(1000, 3)
    halves = TensorProto(dims=weights.shape, data_type=1), TensorProto(raw_data=weights.tobytes())
    value = field(1, b"value") + field(20, AttributeProto.TENSOR) + parts(5, *halves)
    constant = node("Constant", "", "k").SerializeToString() + field(5, value)
    port = field(1, b"y") + parts(2, floats("y", 1000).type, floats("y", 3).type)
    first = assemble([node("Add", "x k")], [floats("x", 3)], []).SerializeToString()
    source = tmp_path / "parts.onnx"
    source.write_bytes(first + field(7, field(1, constant) + field(12, port)))
    session = open_session(source)
    assert session.get_outputs()[0].shape == [1000, 3]
    assert_same(session.run(None, X), [X["x"] + weights])
    assert_same(run(save_optimized(source, tmp_path), X), [X["x"] + weights])


def test_reshape_before_opset_5(tmp_path):
    model = assemble(
        [node("Reshape", "x", shape=[-1, 1])], [floats("x", 3)], [floats("y", 3, 1)], opset=4
    )
    assert_agrees(model, X, run_ort)
    with pytest.raises(Exception, match="cannot be saved at the model's opset 4"):
        save_optimized(model, tmp_path)
