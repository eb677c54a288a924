"""Models in ONNX Runtime's own format, as ONNX Runtime writes them."""

import struct
import tempfile
from pathlib import Path

import numpy as np
import pytest
from command import call
from model_files import assemble, floats, resave, tensor
from ort_library import Api
from search_models import search_feeds, search_model
from support import assert_same, gimbal, make_model, node, onnxruntime, open_session, run, run_ort

import onnx
from onnx import TensorProto, helper

X = {"x": np.float32([[1, -2, 3], [4, 5, -6]])}


def converted(model, level="ORT_ENABLE_BASIC", at_runtime=False):
    """The bytes of an .ort file. `at_runtime` is the converter's style Runtime, and else Fixed."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.save_model_format", "ORT")
    if at_runtime:
        options.add_session_config_entry("optimization.minimal_build_optimizations", "save")
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = f"{folder}/model.ort"
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        return Path(options.optimized_model_filepath).read_bytes()


def layers():
    random = np.random.default_rng(0)
    shapes = {"w": (8, 3, 3, 3), "b": (8,), "m": (8 * 6 * 6, 300), "c": (300,)}
    constants = {name: np.float32(random.normal(0, 0.2, shape)) for name, shape in shapes.items()}
    nodes = [
        node("Conv", "x w b", "convolved", pads=[1, 1, 1, 1]),
        node("Relu", "convolved", "active"),
        node("Flatten", "active", "flat"),
        node("Gemm", "flat m c", "product", alpha=-0.5),
        node("LeakyRelu", "product", alpha=0.25),
    ]
    feeds = {"x": np.float32(random.normal(size=(2, 3, 6, 6)))}
    return make_model(nodes, feeds, constants=constants, shapes={"x": ["batch", 3, 6, 6]}), feeds


def bodies():
    """A branch in a loop, which reads values of both graphs around it."""

    def branch(op_type):
        step = node(op_type, "carried x", op_type.lower())
        return helper.make_graph([step], op_type, [], [floats(op_type.lower(), 2, 3)])

    scalar = helper.make_tensor_value_info
    steps = [
        node("Less", "trip one", "is_first"),
        node("If", "is_first", "next", then_branch=branch("Mul"), else_branch=branch("Add")),
        node("Identity", "going", "goes"),
    ]
    body = helper.make_graph(
        steps,
        "body",
        [
            scalar("trip", TensorProto.INT64, []),
            scalar("going", TensorProto.BOOL, []),
            floats("carried", 2, 3),
        ],
        [scalar("goes", TensorProto.BOOL, []), floats("next", 2, 3)],
        [tensor("one", 1, np.int64)],
    )
    return make_model([node("Loop", "trips _ x", body=body)], X, constants={"trips": 3}), X


def attributes():
    """Every kind of attribute, strings among the weights, and a sequence of maps as a result."""
    ml = {"domain": "ai.onnx.ml"}
    nodes = [
        node("Shape", "x", "shape", start=-1),
        node("ConstantOfShape", "shape", "sevens", value=tensor("", [7])),
        node("Scaler", "x", "scaled", offset=[1.0, 2, 3], scale=[0.5, -1, 2], **ml),
        node("ZipMap", "scaled", "maps", classlabels_strings=["a", "", "ü"], **ml),
        node("ArgMax", "x", "best", axis=-1),
        node("Gather", "names best", "named"),
        node("Pad", "x pads", "padded", mode="edge"),
        node("Transpose", "x", "turned", perm=[1, 0]),
    ]
    constants = {"names": np.array(["ant", "", "çat"], object), "pads": [0, 1, 0, 2]}
    outputs = "sevens named padded turned maps"
    return make_model(nodes, X, outputs, constants, shapes={"x": [None, "width"]}), X


def sparse(count=6):
    """ONNX Runtime stores the indices in the narrowest type that holds them."""
    indices = tensor("", [1, count - 1], np.int64)
    weights = helper.make_sparse_tensor(tensor("w", [7, -8]), indices, [count])
    model = assemble(
        [node("Add", "x w")], [floats("x", 1)], [floats("y", count)], sparse_initializer=[weights]
    )
    return model, {"x": np.float32([1])}


def beam_search():
    feeds = search_feeds("BeamSearch", "t5")
    return search_model("BeamSearch", "t5", feeds), feeds


MODELS = {
    "layers": layers,
    "bodies": bodies,
    "attributes": attributes,
    "sparse": sparse,
    "long sparse": lambda: sparse(300),
    "longer sparse": lambda: sparse(70000),
    "beam search": beam_search,
}


def describe(session):
    meta = session.get_modelmeta()
    ports = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    names = "producer_name domain description graph_description version custom_metadata_map"
    return (
        [[(port.name, port.type, port.shape) for port in group] for group in ports],
        [getattr(meta, name) for name in names.split()],
    )


@pytest.mark.parametrize("at_runtime", [False, True], ids=["Fixed", "Runtime"])
@pytest.mark.parametrize("name", MODELS)
def test_a_converted_model_runs_from_a_path_and_from_bytes(name, at_runtime, tmp_path):
    model, feeds = MODELS[name]()
    path = tmp_path / "model.ort"
    path.write_bytes(converted(model, "ORT_ENABLE_EXTENDED", at_runtime))
    want = run_ort(model, feeds)
    for got in run(path, feeds), gimbal.InferenceSession(path.read_bytes()).run(None, feeds):
        if name == "attributes":
            assert got[-1] == want[-1]
        assert_same(got[:4], want[:4], atol=1e-4)


def test_metadata_axes_and_defaults_survive():
    model, feeds = layers()
    model.graph.input.append(floats("c", 300))
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 2**40
    model.doc_string, model.graph.doc_string = "Of the model", "Of the graph"
    helper.set_model_props(model, {"labels": "a,b", "empty": ""})
    content = converted(model)
    ours, theirs = (runtime.InferenceSession(content) for runtime in (gimbal, onnxruntime))
    assert describe(ours) == describe(theirs)
    assert ours.get_inputs()[0].shape == ["batch", 3, 6, 6]
    feeds["c"] = np.ones(300, np.float32)
    assert_same(ours.run(None, feeds), theirs.run(None, feeds), atol=1e-4)


def test_the_command_and_the_c_interface_run_it(tmp_path):
    model, feeds = bodies()
    (want,), content, path = run_ort(model, feeds), converted(model), tmp_path / "model.ort"
    path.write_bytes(content)
    np.save(tmp_path / "x.npy", feeds["x"])
    call("run", path, tmp_path / "x.npy", "-o", tmp_path)
    assert_same(np.load(tmp_path / "y.npy"), want)
    api = Api()
    env = api.make("Env", "CreateEnv", 4, b"test")
    for session in (
        api.make("Session", "CreateSession", env, bytes(path), None),
        api.make("Session", "CreateSessionFromArray", env, content, len(content), None),
    ):
        assert_same(api.floats(api.run(session, api.tensor(feeds["x"]))), want.ravel())
    api.release_all()


def test_it_is_saved_as_onnx_but_never_as_itself(tmp_path):
    model, feeds = bodies()
    path = tmp_path / "model.ort"
    path.write_bytes(converted(model))
    resave(path, tmp_path / "model.onnx")
    assert_same(run_ort(tmp_path / "model.onnx", feeds), run_ort(model, feeds))
    with pytest.raises(gimbal.InvalidArgument, match="writes only ONNX"):
        resave(path, path)


def test_fused_nodes_are_saved_before_their_readers(tmp_path):
    path = tmp_path / "model.ort"
    path.write_bytes(converted(layers()[0], "ORT_ENABLE_EXTENDED"))
    resave(path, tmp_path / "model.onnx")
    nodes = onnx.load(tmp_path / "model.onnx").graph.node
    assert [fused.op_type for fused in nodes] == ["FusedConv", "Flatten", "FusedGemm"]


def test_a_newer_version_is_refused_by_its_number():
    content = converted(sparse()[0])
    version = struct.pack("<I", 1) + b"6\0"
    assert content.count(version) == 1
    with pytest.raises(gimbal.NotImplemented, match='version is "9"'):
        gimbal.InferenceSession(content.replace(version, version.replace(b"6", b"9")))


def test_a_producer_may_be_named_like_the_signature():
    model = make_model([node("Neg", "x")], X)
    model.producer_name = "ORTModule"
    assert model.SerializeToString()[4:8] == b"ORTM"
    assert_same(open_session(model).run(None, X), [-X["x"]])


def test_a_cut_file_is_refused():
    content = converted(bodies()[0])
    for size in range(8, len(content) - 4, 7):
        with pytest.raises(gimbal.InvalidProtobuf, match="truncated or damaged"):
            gimbal.InferenceSession(content[:size])


def test_a_graph_that_is_shared_over_and_over_is_refused():
    """Each graph has one node twice, and that has the next graph: 2**40 nodes in 3 kB."""

    def table(fields):
        """Its list of fields, and then itself, with a 4-byte value for each of `fields`."""
        places = [4 + 4 * list(fields).index(i) if i in fields else 0 for i in range(12)]
        return struct.pack(f"<14Hi{len(fields)}I", 28, 0, *places, 28, *fields.values())

    to_next_table = 4 + 28
    level = (
        table({2: 4})  # A graph's nodes
        + struct.pack("<3I", 2, to_next_table + 4, to_next_table)
        + table({10: 4})  # A node's attributes
        + struct.pack("<2I", 1, to_next_table)
        + table({2: onnx.AttributeProto.GRAPH, 7: to_next_table})
    )
    start = struct.pack("<I4s", 8 + 28, b"ORTM") + table({0: 8, 1: to_next_table + 8})
    start += struct.pack("<I4s", 1, b"6") + table({7: to_next_table})
    with pytest.raises(gimbal.InvalidProtobuf, match="no opset"):
        gimbal.InferenceSession(start + level * 3 + table({}))
    with pytest.raises(gimbal.InvalidProtobuf, match="damaged"):
        gimbal.InferenceSession(start + level * 40 + table({}))
