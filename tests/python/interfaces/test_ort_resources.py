"""The memory, weights and devices that a client brings to libonnxruntime.so, or asks it about."""

import ctypes
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_int64, c_size_t

import numpy as np
import pytest
from ort_library import POINTER, Api, OrtError, array_of, options_with, session_of
from support import make_model, node

import onnx

X = np.arange(6, dtype=np.float32).reshape(2, 3)
W = np.arange(12, dtype=np.float32).reshape(3, 4)
FLOAT, FATAL = 1, 4


@pytest.fixture
def api():
    api = Api()
    yield api
    api.release_all()


@pytest.fixture
def env(api):
    return api.make("Env", "CreateEnv", FATAL, b"test")


def product(weight=W):
    nodes = [node("Abs", "x", "a", name="size"), node("MatMul", "a w", "p"), node("Neg", "p")]
    return make_model(nodes, {"x": X}, constants={"w": weight}, shapes={"x": ["rows", 3]})


def assert_product(api, session, x=None, weight=W):
    y = api.run(session, x or api.tensor(X))
    np.testing.assert_array_equal(api.floats(y), -(X @ weight).ravel())


def sizes(*shape):
    return array_of(c_int64, *shape), len(shape)


def text(api, name, *arguments):
    return ctypes.string_at(api.get(name, *arguments))


def listed(api, name, *arguments):
    """For a function that gives an array of pointers, and then its length."""
    items, count = ctypes.POINTER(POINTER)(), c_size_t()
    api.call(name, *arguments, byref(items), byref(count))
    return items[: count.value]


class Allocator(ctypes.Structure):
    """Its memory is aligned to 16 bytes and no more, and it has at most `room` for one request."""

    _fields_ = (
        ("version", ctypes.c_uint32),
        ("allocate", CFUNCTYPE(POINTER, POINTER, c_size_t)),
        ("release", CFUNCTYPE(None, POINTER, POINTER)),
        ("describe", CFUNCTYPE(POINTER, POINTER)),
    )

    def __init__(self, api):
        self.live, self.sizes, self.room, info = {}, [], 1 << 30, api.cpu()
        kinds = dict(self._fields_)
        release = kinds["release"](lambda _, address: self.live.pop(address) is None)
        super().__init__(
            1, kinds["allocate"](self.take), release, kinds["describe"](lambda _: info)
        )

    def take(self, _, size):
        if size > self.room:
            return None
        memory = np.full(size + 80, 0xFF, np.uint8)
        address = memory.ctypes.data + -memory.ctypes.data % 64 + 16
        self.live[address] = memory
        self.sizes.append(size)
        return address


def test_weights_come_from_the_client_and_through_copied_options(api, env):
    given, model = W + 1, product()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "absent.bin")
    model.graph.initializer[0].ClearField("raw_data")
    value, data = api.tensor(given), array_of(POINTER, given.ctypes.data)
    ways = {
        "AddInitializer": (b"w", value),
        "AddExternalInitializers": (array_of(c_char_p, b"w"), array_of(POINTER, value), 1),
        "AddExternalInitializersFromFilesInMemory": (
            *(array_of(c_char_p, b"absent.bin"), data),
            *(array_of(c_size_t, given.nbytes), 1),
        ),
    }
    sessions = []
    for name, arguments in ways.items():
        options = api.get("CreateSessionOptions")
        api.call(name, options, *arguments)
        with pytest.raises(OrtError, match="already"):
            api.call(name, options, *arguments)
        copy = api.make("SessionOptions", "CloneSessionOptions", options)
        api.plain("ReleaseSessionOptions", None, options)
        sessions.append(session_of(api, env, model, copy))
    given[:] = 0
    for session in sessions:
        assert_product(api, session, weight=W + 1)


def test_buffers_may_lie_at_any_address(api, env):
    x, y = (np.zeros(4 * count + 1, np.uint8)[1:].view(np.float32) for count in (6, 8))
    session, given = session_of(api, env, product()), api.tensor(x.reshape(2, 3))
    for factor in 1, 2:  # Each run reads the buffer anew.
        x[:] = factor * X.ravel()
        api.run(session, given, api.tensor(y.reshape(2, 4)))
        np.testing.assert_array_equal(y, -factor * (X @ W).ravel())


def test_a_deleter_is_called_when_the_last_user_lets_go(api, env):
    owner, name = Allocator(api), "CreateTensorWithDataAndDeleterAsOrtValue"
    memory = owner.take(None, X.nbytes)
    with pytest.raises(OrtError, match="needs 24 bytes"):
        api.get(name, byref(owner), memory, 8, *sizes(2, 3), FLOAT)
    value = api.get(name, byref(owner), memory, X.nbytes, *sizes(2, 3), FLOAT)
    binding = api.make("IoBinding", "CreateIoBinding", session_of(api, env, product()))
    api.call("BindInput", binding, b"x", value)
    api.plain("ReleaseValue", None, value)
    assert owner.live
    api.plain("ClearBoundInputs", None, binding)
    assert not owner.live


def test_a_tensor_comes_from_the_given_allocator(api):
    owner = Allocator(api)
    value = api.get("CreateTensorAsOrtValue", byref(owner), *sizes(2, 3), FLOAT)
    assert owner.sizes == [24] and api.get("GetTensorMutableData", value) in owner.live
    api.plain("ReleaseValue", None, value)
    owner.room = 0
    with pytest.raises(OrtError, match="out of memory"):
        api.get("CreateTensorAsOrtValue", byref(owner), *sizes(2, 3), FLOAT)
    api.make("Value", "CreateTensorAsOrtValue", byref(owner), *sizes(0, 3), FLOAT)
    assert not owner.live


def test_runs_take_their_memory_from_a_registered_allocator(api, env):
    owner, many = Allocator(api), np.ones((50_000, 3), np.float32)
    api.call("RegisterAllocator", env, byref(owner))
    assert_product(api, session_of(api, env, product()))
    assert not owner.sizes
    session = session_of(
        api, env, product(), options_with(api, {"session.use_env_allocators": "1"})
    )
    assert api.get("GetTensorMutableData", api.run(session, api.tensor(X))) in owner.live
    assert len(owner.live) > 1
    owner.room = 100_000
    with pytest.raises(OrtError, match="out of memory"):
        api.run(session, api.tensor(many))
    assert_product(api, session)
    api.release_all()
    assert not owner.live


def test_the_cpus_shared_allocator_takes_a_limit(api, env):
    device, pairs = listed(api, "GetEpDevices", env)[0], POINTER()
    api.plain("CreateKeyValuePairs", None, byref(pairs))
    api.plain(
        "AddKeyValuePair", None, api.own("KeyValuePairs", pairs), b"arena.max_mem", b"1000000"
    )
    allocator = api.get("CreateSharedAllocator", env, device, 0, 0, pairs)
    memory = api.plain("EpDevice_MemoryInfo", POINTER, device, 0)
    assert allocator == api.get("GetSharedAllocator", env, memory)
    options = options_with(api, {"session.use_env_allocators": "1"})
    many = np.ones((100_000, 3), np.float32)
    with pytest.raises(OrtError, match="memory limit of 1000000"):
        api.run(session_of(api, env, product(), options), api.tensor(many))
    api.call("ReleaseSharedAllocator", env, device, 0)
    api.run(session_of(api, env, product(), options), api.tensor(many))


def test_statistics_follow_a_session_and_its_trimming(api, env):
    def statistics():
        pairs = api.make("KeyValuePairs", "AllocatorGetStats", allocator)
        found = (api.plain("GetKeyValue", c_char_p, pairs, key) for key in (b"InUse", b"MaxInUse"))
        return [int(number) for number in found if number]

    content, many = product().SerializeToString(), np.ones((50_000, 3), np.float32)
    session = api.get("CreateSessionFromArray", env, content, len(content), options_with(api))
    allocator = api.make("Allocator", "CreateAllocator", session, api.cpu())
    idle, _ = statistics()
    api.run(session, api.tensor(many))
    busy, _ = statistics()
    trimming = api.make("RunOptions", "CreateRunOptions")
    api.call("AddRunConfigEntry", trimming, b"memory.enable_memory_arena_shrinkage", b"cpu:0")
    api.run(session, api.tensor(X), options=trimming)
    held, most = statistics()
    assert held == idle and most >= busy >= idle + many.nbytes
    api.plain("ReleaseSession", None, session)
    assert statistics() == []


def test_sparse_inputs_in_both_formats(api, env):
    session, allocator = session_of(api, env, product()), api.get("GetAllocatorWithDefaultOptions")
    rows, columns = np.nonzero(X)
    entries, pairs = X[rows, columns], np.stack([rows, columns], 1)
    formats = {
        "Coo": [pairs],
        "Csr": [columns.copy(), np.int64([0, 2, 5])],
    }
    for number, (name, arrays) in enumerate(formats.items(), 1):
        indices = [part for array in arrays for part in (array.ctypes.data, array.size)]
        filled = api.make("Value", "CreateSparseTensorAsOrtValue", allocator, *sizes(2, 3), FLOAT)
        data = entries.ctypes.data
        api.call(f"FillSparseTensor{name}", filled, api.cpu(), *sizes(5), data, *indices)
        maker = "CreateSparseTensorWithValuesAsOrtValue"
        borrowed = api.make("Value", maker, api.cpu(), data, *sizes(2, 3), *sizes(5), FLOAT)
        with pytest.raises(OrtError, match='"x": the indices'):
            api.run(session, borrowed)
        api.call(f"Use{name}Indices", borrowed, *indices)
        for value in filled, borrowed:
            assert_product(api, session, value)
            assert api.get("GetSparseTensorFormat", value) == number
            assert (api.get("GetSparseTensorValues", value) == data) == (value == borrowed)
            count, kind = c_size_t(), 2 * (number - 1)
            last = api.get("GetSparseTensorIndices", value, kind, byref(count))
            assert ctypes.string_at(last, 8 * count.value) == arrays[-1].tobytes()
            with pytest.raises(OrtError, match="no indices"):
                api.get("GetSparseTensorIndicesTypeShape", value, 2 - kind)


def test_a_type_tells_its_denotation_and_that_it_is_sparse(api, env):
    model, options = product(), options_with(api)
    model.graph.input[0].CopyFrom(onnx.helper.make_sparse_tensor_value_info("x", FLOAT, ["n", 3]))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", FLOAT, None))
    model.graph.input[0].type.denotation, model.graph.output[0].type.denotation = "TEXT", "IMAGE"
    api.call("AddFreeDimensionOverrideByName", options, b"n", 2)
    session = session_of(api, env, model, options)
    for side, kind, denotation in ("Input", 5, b"TEXT"), ("Output", 1, b"IMAGE"):
        info, found = api.make("TypeInfo", f"SessionGet{side}TypeInfo", session, 0), c_char_p()
        assert api.get("GetDenotationFromTypeInfo", info, byref(found)) == len(denotation)
        assert (api.get("GetOnnxTypeFromTypeInfo", info), found.value) == (kind, denotation)


def test_the_cpu_is_listed_and_can_be_chosen(api, env):
    device = listed(api, "GetEpDevices", env)[0]
    hardware = api.plain("EpDevice_Device", POINTER, device)
    assert api.plain("EpDevice_EpName", c_char_p, device) == b"CPUExecutionProvider"
    assert api.plain("HardwareDevice_Type", c_int, hardware) == 0
    count = api.get("GetNumHardwareDevices", env)
    every = (POINTER * count)()
    api.call("GetHardwareDevices", env, every, count)
    assert hardware in every

    options = options_with(api, {"session.record_ep_graph_assignment_info": "1"})
    chosen = array_of(POINTER, device)
    api.call("SessionOptionsAppendExecutionProvider_V2", options, env, chosen, 1, None, None, 0)
    session, chosen[0] = session_of(api, env, product(), options), None
    api.call("SessionGetEpDeviceForInputs", session, chosen, 1)
    assert chosen[0] == device
    (part,) = listed(api, "Session_GetEpGraphAssignmentInfo", session)
    assert text(api, "EpAssignedSubgraph_GetEpName", part) == b"CPUExecutionProvider"
    first, *others = listed(api, "EpAssignedSubgraph_GetNodes", part)
    facts = [text(api, f"EpAssignedNode_Get{f}", first) for f in ("Name", "Domain", "OperatorType")]
    assert facts == [b"size", b"", b"Abs"] and len(others) == 2
    with pytest.raises(OrtError, match="record_ep_graph_assignment_info"):
        listed(api, "Session_GetEpGraphAssignmentInfo", session_of(api, env, product()))


@pytest.mark.parametrize("count", [0, 1])
def test_a_delegate_chooses_the_devices(api, env, count):
    pointers, seen = ctypes.POINTER(POINTER), []
    arguments = pointers, c_size_t, POINTER, POINTER, pointers, c_size_t, pointers, POINTER

    @CFUNCTYPE(POINTER, *arguments)
    def choose(devices, _count, model, _runtime, chosen, _room, chosen_count, _user):
        seen.append(api.plain("GetKeyValue", c_char_p, model, b"graph_name"))
        chosen[0], chosen_count[0] = devices[0], count

    options = options_with(api)
    api.call("SessionOptionsSetEpSelectionPolicyDelegate", options, choose, None)
    if count:
        assert_product(api, session_of(api, env, product(), options))
    else:
        with pytest.raises(OrtError, match="must choose"):
            session_of(api, env, product(), options)
    assert seen == [b"test"]


def test_a_policy_must_be_a_known_one(api, env):
    options = options_with(api)
    with pytest.raises(OrtError, match="the policy is 7"):
        api.call("SessionOptionsSetEpSelectionPolicy", options, 7)
    api.call("SessionOptionsSetEpSelectionPolicy", options, 5)  # For efficiency, as Rust's ort asks
    assert_product(api, session_of(api, env, product(), options))


def test_an_environment_is_made_from_options(api):
    lines = []
    log = CFUNCTYPE(None, POINTER, c_int, *[c_char_p] * 4)(lambda *line: lines.append(line[3]))
    version_and_level, name = 24 | 1 << 32, ctypes.create_string_buffer(b"own")
    members = version_and_level, ctypes.addressof(name), ctypes.cast(log, POINTER), None, None, None
    api.plain("ReleaseEnv", None, api.get("CreateEnvWithOptions", array_of(POINTER, *members)))
    assert lines == [b"own"]


def test_the_table_for_compiling_exists_and_refuses(api):
    table = api.plain("GetCompileApi", ctypes.POINTER(POINTER))
    assert not CFUNCTYPE(POINTER, POINTER)(table[0])(None)
    for slot in table[1:14]:
        with pytest.raises(OrtError, match="OrtCompileApi is not implemented"):
            api.check(CFUNCTYPE(POINTER)(slot)())


def test_an_address_among_a_providers_options_is_read_back(api):
    for provider in "CUDA", "TensorRT":
        options = api.make(f"{provider}ProviderOptions", f"Create{provider}ProviderOptions")
        api.call(f"Update{provider}ProviderOptionsWithValue", options, b"user_compute_stream", 4096)
        assert (
            api.get(f"Get{provider}ProviderOptionsByName", options, b"user_compute_stream") == 4096
        )
