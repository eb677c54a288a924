"""Devices, arenas, seeds, and the mistakes that programs get away with."""

import pickle

import gimbal
import numpy as np
import pytest
from support import assert_same, make_model, node, onnxruntime, open_session

from onnx import TensorProto, helper

CPU = "CPUExecutionProvider"
X = np.float32([[1, 2, 3]])
NEGATE = make_model([node("Neg", "x")], {"x": X}).SerializeToString()


@pytest.fixture(params=[gimbal, onnxruntime], ids=lambda module: module.__name__)
def ort(request):
    return request.param


def test_none_stands_for_an_input_that_is_left_out(ort):
    model = make_model([node("Add", "x k")], {"x": X, "k": X}, constants={"k": X})
    session = open_session(model, runtime=ort)
    assert_same(session.run(None, {"mask": None, "x": X, "k": None}), [2 * X])
    with pytest.raises(Exception, match=r"\bx\b"):
        session.run(None, {"x": None})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "settings",
    [
        {"providers": CPU},
        {"providers": (CPU, {})},
        {"providers": [None]},
        {"providers": [[CPU]]},
        {"providers": [(CPU, None)]},
        {"providers": [("CUDAExecutionProvider", CPU)]},
        {"providers": [CPU], "provider_options": [{}, {}]},
        {"providers": [CPU], "provider_options": {"device_id": 0}},
        {"providers": [CPU], "provider_options": [None]},
    ],
)
def test_malformed_providers_leave_the_cpu(settings):
    assert onnxruntime.InferenceSession(NEGATE, **settings).get_providers() == [CPU]
    with pytest.warns(UserWarning, match="run on the CPU") as warned:
        session = gimbal.InferenceSession(NEGATE, **settings)
    assert session.get_providers() == [CPU] and warned[0].filename == __file__
    with pytest.raises(ValueError, match="provider"):
        gimbal.InferenceSession(NEGATE, **settings, enable_fallback=0)
    with pytest.raises(ValueError, match="provider"):
        session.set_providers(**settings)


@pytest.mark.parametrize(
    ("declared", "reported"),
    [(["a", "b"], ["a", 3]), ([None, None], ["n", 3]), ([2, "b"], [2, 3]), (None, ["n", 3])],
)
def test_outputs_have_the_sizes_that_inference_knows(ort, declared, reported):
    model = make_model([node("Neg", "x")], {"x": X}, shapes={"x": ["n", 3]})
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, declared))
    assert open_session(model, runtime=ort).get_outputs()[0].shape == reported


@pytest.mark.parametrize("rows", [0, 1, 50])
@pytest.mark.parametrize("labels", [{"int64s": [7, -(2**40), 0]}, {"strings": ["b", "", "é"]}])
def test_each_row_of_probabilities_is_a_dict_of_its_own(labels, rows):
    ((kind, keys),) = labels.items()
    x = np.random.default_rng(0).random((rows, 3), np.float32)
    zipped = node("ZipMap", "x", domain="ai.onnx.ml", **{f"classlabels_{kind}": keys})
    session = open_session(make_model([zipped], {"x": x}))
    (dicts,) = session.run(None, {"x": x})
    assert dicts == [dict(zip(keys, row, strict=True)) for row in x.tolist()]
    assert len({id(one) for one in dicts}) == rows


def test_maps_outlive_their_sequence_and_feed_a_run():
    x = np.float32([[1, 2], [3, 4], [5, 6]])
    zipped = node("ZipMap", "x", domain="ai.onnx.ml", classlabels_strings=["a", "b"])
    session = open_session(make_model([zipped], {"x": x}))
    last = gimbal.OrtValue(session.run_with_ort_values(None, {"x": x})[0]._value.items()[-1])
    session.run(None, {"x": -x})
    vectorize = node("DictVectorizer", "m", domain="ai.onnx.ml", string_vocabulary=["b", "a"])
    model = make_model([vectorize], {})
    floats = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    model.graph.input.add(name="m", type=helper.make_map_type_proto(TensorProto.STRING, floats))
    assert_same(open_session(model).run(None, {"m": last}), [np.float32([[6, 5]])])


def test_a_seed_repeats_the_draws_of_each_node(monkeypatch, tmp_path):
    monkeypatch.setattr(gimbal._options, "_seed", None)
    nodes = [node("RandomNormalLike", "x", name) for name in "ab"]
    nodes += [node("Dropout", "x half yes", "c"), node("RandomUniformLike", "x", "d", seed=1.0)]
    feeds = {"x": np.ones(64, np.float32)}
    model = make_model(nodes, feeds, "a b c d", {"half": np.float32(0.5), "yes": True})

    def draws(seed):
        gimbal.set_seed(seed)
        session = open_session(model)
        return np.array([session.run(None, feeds) for _ in range(2)])

    first, again, other = draws(5), draws(5), draws(-6)
    assert np.array_equal(first, again)
    assert (first != other).any(axis=2).tolist() == [[True, True, True, False]] * 2
    assert (first[0] != first[1]).any(axis=1).all() and (first[0, 0] != first[0, 1]).all()


def members(thing, names):
    return [int(value() if callable(value := getattr(thing, name)) else value) for name in names]


@pytest.mark.parametrize("name", ["cpu", "cuda", "gpu", "dml", "npu", "cann"])
def test_devices_have_the_oracles_numbers(name):
    names = ["device_type", "device_id", "device_vendor_id", "device_mem_type"]
    ours, theirs = (members(ort.OrtDevice.make(name, 1), names) for ort in (gimbal, onnxruntime))
    assert ours == theirs


def memory_info(ort, name="Cpu"):
    return ort.OrtMemoryInfo(
        name, ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )


@pytest.mark.parametrize("name", ["Cpu", "Cuda", "CudaPinned", "Hip"])
def test_memory_has_the_oracles_numbers(name):
    names = ["allocator_type", "device_id", "device_mem_type", "device_vendor_id", "mem_type"]
    ours, theirs = (members(memory_info(ort, name), names) for ort in (gimbal, onnxruntime))
    assert ours == theirs


def test_descriptions_say_where_a_value_goes():
    make = gimbal.OrtValue.ortvalue_from_shape_and_type
    host = gimbal.OrtDevice(gimbal.OrtDevice.cpu(), gimbal.OrtDevice.default_memory(), 0)
    target = make([1, 3], np.float32, memory_info=memory_info(gimbal))
    gimbal.copy_tensors([gimbal.OrtValue.ortvalue_from_numpy(X, host)], [target])
    assert_same(target.numpy(), X)
    with pytest.raises(RuntimeError, match="dml"):
        make([1], np.float32, gimbal.OrtDevice.make("dml", 0))
    with pytest.raises(RuntimeError, match="'cpu' is none of Cpu"):
        memory_info(gimbal, "cpu")


def test_the_shared_arena_limits_the_sessions_that_ask_for_it(monkeypatch):
    monkeypatch.setattr(gimbal._memory, "_arena_limit", 0)
    gimbal.create_and_register_allocator(
        memory_info(gimbal), gimbal.OrtArenaCfg({"max_mem": 2**22})
    )
    feeds = {"size": np.int64([2**21])}
    content = make_model([node("ConstantOfShape", "size")], feeds).SerializeToString()
    options = gimbal.SessionOptions()
    options.log_severity_level = 4
    assert gimbal.InferenceSession(content, options).run(None, feeds)[0].size == 2**21
    options.add_session_config_entry("session.use_env_allocators", "1")
    with pytest.raises(gimbal.RuntimeException, match="memory"):
        gimbal.InferenceSession(content, options).run(None, feeds)
    with pytest.raises(RuntimeError, match="'max_memory'"):
        gimbal.OrtArenaCfg({"max_memory": 1})


def test_the_cpu_is_chosen_by_its_device(ort):
    (cpu,) = [device for device in ort.get_ep_devices() if device.ep_name == CPU]
    assert cpu.device.type == ort.OrtHardwareDeviceType.CPU
    named, by_policy = ort.SessionOptions(), ort.SessionOptions()
    named.add_provider_for_devices([cpu], {})
    by_policy.set_provider_selection_policy(ort.OrtExecutionProviderDevicePolicy.PREFER_NPU)
    for options in (named, by_policy):
        assert options.has_providers()
        session = ort.InferenceSession(NEGATE, options)
        assert session.get_providers() == [CPU]
        assert [info.name for info in session.get_output_memory_infos()] == ["Cpu"]
    with pytest.raises(Exception, match="INVALID_ARGUMENT"):
        named.add_provider_for_devices([], {})


def test_policies_and_delegates_choose_among_the_devices(fake, monkeypatch):
    other, asked = "FakeExecutionProvider", []
    monkeypatch.setattr(gimbal._selection, "get_available_providers", lambda: [other, CPU])
    options = gimbal.SessionOptions()
    options.set_provider_selection_policy(gimbal.OrtExecutionProviderDevicePolicy.PREFER_GPU)
    assert gimbal.InferenceSession(NEGATE, options).get_providers() == [other, CPU]
    assert gimbal.InferenceSession(NEGATE, options, [CPU]).get_providers() == [CPU]

    def last(devices, model, runtime, most):
        asked.append(model["graph_name"])
        return devices[-1:]

    options.set_provider_selection_policy_delegate(last)
    twin = pickle.loads(pickle.dumps(gimbal.InferenceSession(NEGATE, options)))
    assert (twin.get_providers(), asked) == ([other, CPU], ["test"])
    options.set_provider_selection_policy_delegate(lambda *_: [])
    with pytest.raises(gimbal.Fail, match="delegate"):
        gimbal.InferenceSession(NEGATE, options)


def test_the_assignment_of_nodes_is_recorded_on_request(ort):
    with pytest.raises(Exception, match="record_ep_graph_assignment_info"):
        ort.InferenceSession(NEGATE).get_provider_graph_assignment_info()
    options = ort.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    model = make_model([node("Binarizer", "x", name="cut", domain="ai.onnx.ml")], {"x": X})
    session = ort.InferenceSession(model.SerializeToString(), options)
    (part,) = session.get_provider_graph_assignment_info()
    nodes = [(one.name, one.domain, one.op_type) for one in part.get_nodes()]
    assert (part.ep_name, nodes) == (CPU, [("cut", "ai.onnx.ml", "Binarizer")])


def test_a_callback_takes_the_log(capsys):
    heard, options = [], gimbal.SessionOptions()
    options.logid = "mine"
    options.add_session_config_entry("session.unheard_of", "1")
    gimbal.set_default_logger_callback(lambda *entry: heard.append(entry))
    try:
        gimbal.InferenceSession(NEGATE, options)
    finally:
        gimbal.set_default_logger_callback(None)
    ((severity, _, logid, _, message),) = heard
    assert (severity, logid) == (2, "mine") and "unheard_of" in message
    assert not capsys.readouterr().err
