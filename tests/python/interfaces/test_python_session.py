"""The Python interface. A test that takes `ort` holds for Gimbal and for ONNX Runtime alike."""

import gc
import json
import queue
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from support import gimbal, make_model, node, onnxruntime

import onnx

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(params=[gimbal, onnxruntime], ids=["gimbal", "onnxruntime"])
def ort(request):
    return request.param


def errors(ort):
    return ort.capi.onnxruntime_pybind11_state


def sum_model():
    """y = x + b and z = -x, with a symbolic batch."""
    shapes = {"x": ["batch", 3], "b": ["batch", 3]}
    nodes = [node("Add", "x b"), node("Neg", "x", "z")]
    return make_model(nodes, {"x": X, "b": X}, "y z", shapes=shapes)


def session_of(ort, model=None, entries=None, **settings):
    options = ort.SessionOptions()
    for name, value in ({"intra_op_num_threads": 1} | settings).items():
        setattr(options, name, value)
    for key, value in (entries or {}).items():
        options.add_session_config_entry(key, value)
    return ort.InferenceSession((model or sum_model()).SerializeToString(), options)


@pytest.mark.parametrize("form", [str, Path, Path.read_bytes])
def test_opens_a_path_or_bytes(ort, form, tmp_path):
    path = tmp_path / "模型 one.onnx"
    onnx.save(sum_model(), path)
    session = ort.InferenceSession(form(path), providers=["CPUExecutionProvider"])
    assert session._model_path == (None if form is Path.read_bytes else str(path))
    assert session.run(["y"], {"x": X, "b": X})[0].tolist() == (2 * X).tolist()


def test_output_names_choose_and_order(ort):
    session, feeds = session_of(ort), {"b": X, "x": X + 1}
    y, z = 2 * X + 1, -X - 1
    for names, want in [(None, [y, z]), ([], [y, z]), (["z", "y"], [z, y]), (("z",), [z])]:
        np.testing.assert_array_equal(session.run(names, feeds), want)


def test_describes_the_model(ort):
    model = make_model(
        [node("Add", "x w")], {"x": X, "w": X[0]}, constants={"w": X[0]}, shapes={"x": ["n", None]}
    )
    model.producer_name, model.domain, model.doc_string, model.model_version = "p", "d", "about", 7
    model.graph.doc_string = "graph"
    onnx.helper.set_model_props(model, {"字": "value"})
    session = session_of(ort, model, log_severity_level=4)
    assert [str(port) for port in session.get_inputs()] == [
        "NodeArg(name='x', type='tensor(float)', shape=['n', None])"
    ]
    assert [(p.name, p.type, p.shape) for p in session.get_outputs()] == [
        ("y", "tensor(float)", ["n", 3])
    ]
    assert [port.name for port in session.get_overridable_initializers()] == ["w"]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.description) == ("p", "d", "about")
    assert (meta.graph_name, meta.graph_description, meta.version) == ("test", "graph", 7)
    assert meta.custom_metadata_map == {"字": "value"}
    np.testing.assert_array_equal(session.run(None, {"x": X, "w": -X[0]})[0], X - X[0])
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X + X[0])


@pytest.mark.parametrize(
    "change",
    [{"x": X[:, :2]}, {"x": X[0]}, {"x": X.astype(np.float64)}, {"other": X}],
    ids=["size", "rank", "type", "name"],
)
def test_a_wrong_input_is_an_invalid_argument(ort, change):
    session = session_of(ort)
    with pytest.raises(errors(ort).InvalidArgument) as caught:
        session.run(None, {"x": X, "b": X} | change)
    assert str(caught.value).startswith("[ONNXRuntimeError] : 2 : INVALID_ARGUMENT : ")
    assert len(session.run(None, {"x": X, "b": X})) == 2


def test_wrong_calls(ort):
    session = session_of(ort)
    with pytest.raises(ValueError, match="'b'"):
        session.run(None, {"x": X})
    with pytest.raises(errors(ort).InvalidArgument, match="nothing"):
        session.run(["nothing"], {"x": X, "b": X})
    with pytest.raises(TypeError):
        session.run("y", {"x": X, "b": X})
    with pytest.raises(TypeError):
        ort.InferenceSession(3)
    with pytest.raises(AttributeError):
        ort.SessionOptions().intra_op_threads = 2


def test_wrong_models(ort, tmp_path):
    with pytest.raises(errors(ort).NoSuchFile, match="3 : NO_SUCHFILE"):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(errors(ort).InvalidProtobuf, match="7 : INVALID_PROTOBUF"):
        ort.InferenceSession(b"this is no model")
    with pytest.raises(errors(ort).InvalidGraph, match="Frobnicate"):
        session_of(ort, make_model([node("Frobnicate", "x")], {"x": X}))


def test_an_index_out_of_range_is_an_invalid_argument(ort):
    feeds = {"x": X, "at": np.array([7])}
    session = session_of(ort, make_model([node("Gather", "x at")], feeds), log_severity_level=4)
    with pytest.raises(errors(ort).InvalidArgument, match="7"):
        session.run(None, feeds)


def test_providers(ort):
    content = sum_model().SerializeToString()
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(content, providers=[("CUDAExecutionProvider", {"a": 1})])
    session.set_providers(["CPUExecutionProvider"], [{}])
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}
    assert "CPUExecutionProvider" in ort.get_available_providers()
    assert ort.get_device() == "CPU"


def test_options_have_the_same_defaults():
    ours, theirs = gimbal.SessionOptions(), onnxruntime.SessionOptions()
    names = [n for n in dir(theirs) if n[0] != "_" and not callable(getattr(theirs, n))]
    for name in names:
        want = getattr(theirs, name)
        assert getattr(ours, name) == getattr(want, "value", want), name
    for name in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        members = getattr(onnxruntime, name).__members__
        assert dict(getattr(gimbal, name).__members__) == {k: v.value for k, v in members.items()}


def test_free_dimension_overrides(ort):
    model = make_model([node("Neg", "x")], {"x": X}, shapes={"x": ["batch", None]})
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_FEATURE"
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_free_dimension_override_by_name("unknown", 9)
    options.add_free_dimension_override_by_denotation("DATA_FEATURE", 3)
    session = ort.InferenceSession(model.SerializeToString(), options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 3]
    with pytest.raises(errors(ort).InvalidArgument):
        session.run(None, {"x": X[:1]})


def test_config_entries(ort):
    key = "session.intra_op.allow_spinning"
    options = session_of(ort, entries={key: "0", "unknown": "x"}).get_session_options()
    assert options.get_session_config_entry(key) == "0"
    with pytest.raises(RuntimeError):
        options.get_session_config_entry("absent")


def test_external_data_for_a_model_in_memory(ort, tmp_path):
    weights = np.arange(1024, dtype=np.float32)
    model = make_model([node("Add", "x w")], {"x": weights}, constants={"w": weights})
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="w.bin")
    key = "session.model_external_initializers_file_folder_path"
    session = session_of(ort, model, {key: str(tmp_path)})
    np.testing.assert_array_equal(session.run(None, {"x": weights})[0], 2 * weights)


@pytest.mark.parametrize(("level", "nodes"), [("ORT_DISABLE_ALL", 2), ("ORT_ENABLE_BASIC", 1)])
def test_saves_the_model_at_its_level(ort, level, nodes, tmp_path):
    model = make_model([node("Neg", "w", "v"), node("Add", "x v")], {"x": X}, constants={"w": X})
    path = str(tmp_path / "optimized.onnx")
    level = getattr(ort.GraphOptimizationLevel, level)
    session_of(ort, model, graph_optimization_level=level, optimized_model_filepath=path)
    assert len(onnx.load(path).graph.node) == nodes


def test_profiling(ort, tmp_path):
    assert session_of(ort).end_profiling() == ""
    session = session_of(ort, enable_profiling=True, profile_file_prefix=str(tmp_path / "trace"))
    session.run(None, {"x": X, "b": X})
    events = json.loads(Path(session.end_profiling()).read_text())
    assert {e["args"]["op_name"] for e in events if e["cat"] == "Node"} == {"Add", "Neg"}
    assert session.get_profiling_start_time_ns() > 0


def test_thread_counts():
    def added_by(**settings):
        gc.collect()
        before = set(Path("/proc/self/task").iterdir())
        session = session_of(gimbal, **settings)
        session.run(None, {"x": X, "b": X})
        return len(set(Path("/proc/self/task").iterdir()) - before)

    assert added_by(intra_op_num_threads=3, inter_op_num_threads=4) == 2
    assert added_by(execution_mode=gimbal.ExecutionMode.ORT_PARALLEL, inter_op_num_threads=2) == 1


@pytest.mark.parametrize("name", ["enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse"])
def test_runs_without_a_memory_feature(name):
    model = make_model([node("Neg", "x", "a"), node("Transpose", "a")], {"x": X})
    session = session_of(gimbal, model, **{name: False})
    for x in (X, X + 1):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], -x.T)


def test_one_symbol_with_two_sizes(capsys):
    feeds = {"x": X, "b": X[:1]}
    session = session_of(gimbal, logid="mine")
    for _ in range(2):
        np.testing.assert_array_equal(session.run(["y"], feeds)[0], X + X[:1])
    (line,) = capsys.readouterr().err.splitlines()
    assert "[W:gimbal:mine]" in line and '"batch"' in line

    session_of(gimbal, log_severity_level=3).run(None, feeds)
    gimbal.set_default_logger_severity(3)
    try:
        session_of(gimbal).run(None, feeds)
    finally:
        gimbal.set_default_logger_severity(2)
    assert not capsys.readouterr().err

    with pytest.raises(gimbal.InvalidArgument, match='"batch"'):
        session_of(gimbal, entries={"gimbal.strict_symbols": "1"}).run(None, feeds)


def test_terminate_lasts_until_it_is_cleared(ort):
    session, options = session_of(ort, log_severity_level=4), ort.RunOptions()
    options.terminate = True
    with pytest.raises(errors(ort).Fail):
        session.run(None, {"x": X, "b": X}, options)
    assert len(session.run(None, {"x": X, "b": X})) == 2
    options.terminate = False
    assert len(session.run(None, {"x": X, "b": X}, options)) == 2


def test_run_async():
    session, answers = session_of(gimbal), queue.Queue()
    session.run_async(["z"], {"x": X, "b": X}, lambda *answer: answers.put(answer), "mine")
    results, user_data, failure = answers.get(timeout=60)
    assert (results[0].tolist(), user_data, failure) == ((-X).tolist(), "mine", "")
    session.run_async(["nothing"], {"x": X, "b": X}, lambda *answer: answers.put(answer), None)
    assert "nothing" in answers.get(timeout=60)[2]


def test_threads_share_a_session():
    session, right = session_of(gimbal, intra_op_num_threads=2), []

    def work(rows):
        x = np.full((rows, 3), rows, np.float32)
        right.extend((session.run(None, {"x": x, "b": x})[0] == 2 * x).all() for _ in range(100))

    threads = [threading.Thread(target=work, args=(rows,)) for rows in (1, 5, 900, 40_000)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 400


def test_results_outlive_the_session_and_inputs_are_let_go():
    session, x = session_of(gimbal, make_model([node("Identity", "x")], {"x": X})), X.copy()
    (y,) = session.run(None, {"x": x})
    x[:] = 0
    watched = [weakref.ref(x), weakref.ref(session)]
    del session, x
    assert [reference() for reference in watched] == [None, None]
    y += 1
    np.testing.assert_array_equal(y, X + 1)


def test_ort_values(ort):
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.data_ptr(), value.shape(), value.device_name()) == (x.ctypes.data, [2, 3], "cpu")
    assert (value.data_type(), value.element_type()) == ("tensor(float)", 1)
    assert value.is_tensor() and value.has_value() and not value.is_tensor_sequence()
    assert value.tensor_size_in_bytes() == 24
    value.update_inplace(X + 1)
    np.testing.assert_array_equal(x, X + 1)
    with pytest.raises(RuntimeError):
        value.update_inplace(X[0])

    session = session_of(ort)
    (y,) = session.run_with_ort_values(["y"], {"x": value, "b": value})
    np.testing.assert_array_equal(np.asarray(y), 2 * x)
    np.testing.assert_array_equal(session.run(["z"], {"x": y, "b": X})[0], -2 * x)
    bits = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.zeros(4, np.uint16), 16)
    assert (bits.data_type(), bits.shape()) == ("tensor(bfloat16)", [4])


def test_dlpack_shares_memory():
    x = X.copy()
    assert np.shares_memory(np.from_dlpack(gimbal.OrtValue.from_dlpack(x)), x)


def test_io_binding(ort):
    session = session_of(ort)
    x, y = X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_input("b", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(y, x + X)
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [-x, y])
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data

    binding.clear_binding_outputs()
    z = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
    binding.bind_ortvalue_output("z", z)
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(X))
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(z.numpy(), -X)
    assert len(binding.get_outputs()) == 1


def test_wrong_bindings(ort):
    session = session_of(ort, log_severity_level=4)
    binding = session.io_binding()
    with pytest.raises(RuntimeError, match="nothing"):
        binding.bind_cpu_input("nothing", X)
    binding.bind_cpu_input("x", X)
    binding.bind_cpu_input("b", X)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    short = np.full((1, 3), 9, np.float32)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(short))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    assert (short == 9).all()
