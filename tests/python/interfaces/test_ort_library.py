"""Sessions through libonnxruntime.so, as a client without ONNX Runtime's headers makes them."""

import ctypes
import json
import os
import threading

import numpy as np
import pytest
from ort_library import POINTER, Api, OrtError, array_of, options_with, session_of
from support import ROOT, make_model, node, run_reference

import onnx

X = np.arange(6, dtype=np.float32).reshape(2, 3)
FATAL = 4


@pytest.fixture
def api():
    api = Api()
    yield api
    api.release_all()


@pytest.fixture
def env(api):
    return api.make("Env", "CreateEnv", FATAL, b"test")


def scaling(factor):
    return make_model([node("Mul", "x k")], {"x": X}, constants={"k": np.float32(factor)})


def thread_ids():
    return set(os.listdir("/proc/self/task"))


def test_a_whole_model_runs(api, env):
    path, image = ROOT / "examples/digits/digits.onnx", np.load(ROOT / "examples/digits/seven.npy")
    session = api.make("Session", "CreateSession", env, bytes(path), None)
    scores = api.run(session, api.tensor(image), names=(b"image", b"probability"))
    (want,) = run_reference(onnx.load(path), {"image": image})
    np.testing.assert_allclose(api.floats(scores), want[0], atol=1e-5)


def test_sessions_share_the_threads_and_the_mode_of_their_environment(api):
    threads = api.make("ThreadingOptions", "CreateThreadingOptions")
    api.call("SetGlobalIntraOpNumThreads", threads, 3)
    api.call("SetGlobalDenormalAsZero", threads)
    before, tiny = thread_ids(), np.full_like(X, 1e-39)
    env = api.make("Env", "CreateEnvWithGlobalThreadPools", FATAL, b"test", threads)
    options = options_with(api)
    api.call("DisablePerSessionThreads", options)
    for _ in range(4):
        assert not api.floats(
            api.run(session_of(api, env, scaling(2), options), api.tensor(tiny))
        ).any()
    assert len(thread_ids() - before) == 2
    assert api.floats(api.run(session_of(api, env, scaling(2)), api.tensor(tiny))).all()


def test_waiting_runs_take_no_threads_and_a_callback_may_release_everything(api):
    content, count = scaling(2).SerializeToString(), 20
    threads = api.make("ThreadingOptions", "CreateThreadingOptions")
    api.call("SetGlobalIntraOpNumThreads", threads, 2)
    env = api.get("CreateEnvWithGlobalThreadPools", FATAL, b"test", threads)
    options = options_with(api)
    api.call("DisablePerSessionThreads", options)
    session = api.get("CreateSessionFromArray", env, content, len(content), options)
    may_finish, done, turns = threading.Event(), threading.Event(), iter(range(count, 0, -1))

    @ctypes.CFUNCTYPE(None, POINTER, POINTER, ctypes.c_size_t, POINTER)
    def finish(*_):
        may_finish.wait()
        if next(turns) == 1:
            api.plain("ReleaseSession", None, session)
            api.plain("ReleaseEnv", None, env)
            done.set()

    names = array_of(ctypes.c_char_p, b"x"), array_of(ctypes.c_char_p, b"y")
    inputs, before = array_of(POINTER, api.tensor(X)), thread_ids()
    outputs = [array_of(POINTER, None) for _ in range(count)]
    for y in outputs:
        api.call("RunAsync", session, None, names[0], inputs, 1, names[1], 1, y, finish, None)
    added = thread_ids() - before
    may_finish.set()
    assert done.wait(60) and len(added) == 2
    while thread_ids() & added:  # The callback must outlive its last call.
        os.sched_yield()
    for y in outputs:
        np.testing.assert_array_equal(api.floats(api.own("Value", y[0])), 2 * X.ravel())


def test_loading_is_cancelled(api, env):
    options = options_with(api)
    api.call("SessionOptionsSetLoadCancellationFlag", options, True)
    with pytest.raises(OrtError) as refusal:
        session_of(api, env, scaling(2), options)
    assert refusal.value.args[0] == 12
    api.call("SessionOptionsSetLoadCancellationFlag", options, False)
    session_of(api, env, scaling(2), options)


def test_the_limit_of_a_shared_arena_holds_where_it_is_asked_for(api, env):
    arena = api.make("ArenaCfg", "CreateArenaCfg", 4 << 20, -1, -1, -1)
    api.call("CreateAndRegisterAllocator", env, api.cpu(), arena)
    model = make_model([node("Neg", "x")], {"x": X}, shapes={"x": ["rows", 3]})
    large = np.ones((1 << 19, 3), np.float32)
    limited = session_of(api, env, model, options_with(api, {"session.use_env_allocators": "1"}))
    with pytest.raises(OrtError, match="memory limit"):
        api.run(limited, api.tensor(large))
    assert api.floats(api.run(limited, api.tensor(X)))[1] == -1
    assert api.floats(api.run(session_of(api, env, model), api.tensor(large)))[1] == -1


@pytest.mark.parametrize(("name", "number"), [("UINT2", 24), ("INT2", 25), ("FLOAT8E8M0", 26)])
def test_types_have_the_numbers_of_the_header(api, env, name, number):
    model = make_model([node("Cast", "x", to=onnx.TensorProto.FLOAT)], {"x": X[0, :1]}, opset=25)
    model.graph.input[0].type.tensor_type.elem_type = getattr(onnx.TensorProto, name)
    session = session_of(api, env, model)
    described = api.make("TypeInfo", "SessionGetInputTypeInfo", session, 0)
    assert api.get("GetTensorElementType", api.get("CastTypeInfoToTensorInfo", described)) == number
    bits = np.uint8([3])
    (y,) = api.floats(api.run(session, api.tensor(bits, number)))
    assert y == {"UINT2": 3, "INT2": -1, "FLOAT8E8M0": 2.0 ** (3 - 127)}[name]


def test_a_sequence_hands_out_copies_and_can_be_passed_again(api, env):
    model = make_model([node("SplitToSequence", "x")], {"x": X}, shapes={"x": ["rows", 3]})
    sequence = onnx.helper.make_tensor_sequence_value_info("y", onnx.TensorProto.FLOAT, None)
    model.graph.output[0].CopyFrom(sequence)
    session, allocator = session_of(api, env, model), api.get("GetAllocatorWithDefaultOptions")
    y = None
    for x in X, np.ones((5, 3), np.float32), X[1:]:
        y = api.run(session, api.tensor(x), y)
        assert api.get("GetValueCount", y) == len(x)
        for _ in range(2):
            row = api.floats(api.make("Value", "GetValue", y, 0, allocator))
            np.testing.assert_array_equal(row, x[0])
            row[:] = 99


def test_the_folder_of_external_data_applies_to_a_path(api, env, tmp_path):
    model = make_model([node("Add", "x k")], {"x": X}, constants={"k": X})
    (tmp_path / "data").mkdir()
    onnx.save(model, tmp_path / "data/m.onnx", save_as_external_data=True, size_threshold=0)
    path = (tmp_path / "data/m.onnx").rename(tmp_path / "m.onnx")
    entries = {"session.model_external_initializers_file_folder_path": str(tmp_path / "data")}
    session = api.make("Session", "CreateSession", env, bytes(path), options_with(api, entries))
    np.testing.assert_array_equal(api.floats(api.run(session, api.tensor(X))), 2 * X.ravel())


def test_a_run_writes_its_own_profile(api, env, tmp_path):
    session, options = session_of(api, env, scaling(2)), api.make("RunOptions", "CreateRunOptions")
    api.call("RunOptionsEnableProfiling", options, bytes(tmp_path / "run"))
    api.run(session, api.tensor(X), options=options)
    api.call("RunOptionsDisableProfiling", options)
    api.run(session, api.tensor(X), options=options)
    (trace,) = tmp_path.iterdir()
    assert [event["cat"] for event in json.loads(trace.read_text())] == ["Node", "Session"]


def test_options_are_read_back(api):
    options = options_with(api)
    getters = "GetMemPatternEnabled", "GetSessionExecutionMode"
    assert [api.get(name, options) for name in getters] == [1, 0]
    api.call("DisableMemPattern", options)
    api.call("SetSessionExecutionMode", options, 1)
    assert [api.get(name, options) for name in getters] == [0, 1]


def test_a_misspelt_key_of_gimbals_is_refused(api, env):
    with pytest.raises(OrtError, match="winogard"):
        session_of(api, env, scaling(2), options_with(api, {"gimbal.winogard": "0"}))
    with pytest.raises(OrtError, match="set it for the session"):
        run_options = api.make("RunOptions", "CreateRunOptions")
        api.call("AddRunConfigEntry", run_options, b"gimbal.winograd", b"0")
