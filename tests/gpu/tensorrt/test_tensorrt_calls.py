"""The provider's calls, against the stand-in. tests/python/providers/test_tensorrt.py runs this."""

import ctypes
import gc
import shutil
from concurrent.futures import ThreadPoolExecutor

import gimbal
import libraries
import numpy as np
import pytest
import small_models
from libraries import FIRST_CONTEXT, HAS_WEAK_TYPES, record
from provider_support import fallbacks, open_on
from support import assert_same, make_model, node, open_session, run_reference

TENSORRT = "TensorrtExecutionProvider"
NO_MEMORY = "Error Code 1: Cuda Runtime (out of memory)"
RANGES = {f"trt_profile_{end}_shapes": f"x:{n}x4" for end, n in dict(min=1, opt=8, max=32).items()}


@pytest.fixture(autouse=True)
def checked():
    """No call may break a rule, and nothing may be left behind."""
    record.reset()
    yield
    gc.collect()
    assert not record.complaints, record.complaints[0]
    assert not libraries.context_stack()
    assert not libraries.objects
    assert not libraries.allocations
    assert not any(libraries.streams.values())
    assert not any(libraries.queues.values())


def rows(count, dtype=np.float32):
    return np.arange(count * 4).reshape(count, 4).astype(dtype) - 5


def layer(batch="batch", bias=1, name="x", dtype=np.float32):
    nodes = [node("Add", f"{name} bias", "sum"), node("Relu", "sum")]
    constants = {"bias": np.full(4, bias, dtype)}
    return make_model(nodes, {name: rows(2, dtype)}, "y", constants, shapes={name: [batch, 4]})


def start(model, **options):
    return open_on([(TENSORRT, options)], model)


def runs_there(session, count, bias=1, name="x", dtype=np.float32):
    """Checks the answer, and says whether an engine gave it."""
    before, x = len(record.enqueued), rows(count, dtype)
    assert_same(session.run(None, {name: x}), [np.maximum(x + bias, 0)])
    return len(record.enqueued) > before


def built_ranges(name="x", axis=0):
    return [tuple(shape[axis] for shape in build.ranges[name]) for build in record.builds]


# ---- Builds


def test_fixed_shapes_are_built_once_with_the_session():
    session = start(layer(2), trt_max_workspace_size=1 << 33)
    (build,) = record.builds
    assert (build.flags, build.ranges, build.workspace) == (set(), {}, 1 << 33)
    assert runs_there(session, 2)
    record.calls.clear()
    assert runs_there(session, 2)
    assert not {"cuMemAlloc", "setInputShape", "buildSerializedNetwork"} & set(record.calls)


def decoder():
    nodes = [node("Concat", "past token", "present", axis=1), node("Mul", "present mask")]
    inputs = dict.fromkeys(["past", "token", "mask"], np.ones((1, 1), np.float32))
    return make_model(nodes, inputs, "y present", shapes={name: [1, name] for name in inputs})


def decode(session, first, last):
    past, token = np.ones((1, first), np.float32), np.ones((1, 1), np.float32)
    for length in range(first + 1, last + 1):
        feeds = {"past": past, "token": token * length, "mask": np.ones((1, length), np.float32)}
        past = session.run(None, feeds)[1]
    assert_same(past[0, first:], np.arange(first + 1, last + 1, dtype=np.float32))
    assert len(record.enqueued) == last - first


def test_a_decoder_builds_few_engines_and_keeps_one():
    session = start(decoder())
    decode(session, 12, 3000)
    assert len(record.builds) <= 5
    assert record.calls["createExecutionContext"] == len(record.builds)
    assert sum(isinstance(kept, libraries.Engine) for kept in libraries.objects.values()) == 1
    for past, mask in zip(built_ranges("past", 1), built_ranges("mask", 1), strict=True):
        assert mask == tuple(size + 1 for size in past)
    assert [build.known_timings for build in record.builds] == list(range(len(record.builds)))


def test_a_limit_that_only_a_build_reveals_leaves_less_room():
    record.refuses = lambda build: build.ranges["mask"][2][1] > 512 and "out of bounds"
    decode(start(decoder()), 12, 512)
    assert sum(not record.refuses(build) for build in record.builds) <= 16


def test_sizes_that_shrink_or_wander_build_few_engines():
    session = start(layer())
    sizes = [*range(200, 150, -1), *np.random.default_rng(0).integers(1, 2000, 100)]
    assert all(runs_there(session, size) for size in sizes)
    assert len(record.builds) <= 4


def test_the_room_for_an_image_is_modest_and_keeps_its_stride():
    image = np.ones((1, 224, 224), np.float32)
    session = start(make_model([node("Relu", "x")], {"x": image}, shapes={"x": [1, "h", "w"]}))
    for side in 224, 256:
        session.run(None, {"x": np.ones((1, side, side), np.float32)})
    assert built_ranges(axis=1) == [(224, 224, 224), (224, 256, 512)]


def test_the_users_ranges_are_built_with_the_session_and_can_grow():
    session = start(layer(), **RANGES)
    assert all(runs_there(session, size) for size in (1, 32, 7))
    assert built_ranges() == [(1, 8, 32)]
    assert runs_there(session, 33)
    assert built_ranges()[1][:2] == (1, 33)


def test_several_profiles_become_one_and_fixed_axes_keep_their_size():
    shapes = ["x:4x1,x:1x1", "x:8x1,x:2x1", "x:9x9,x:64x9"]
    start(layer(), **dict(zip(RANGES, shapes, strict=True)))
    assert record.builds[0].ranges == {"x": ((1, 4), (8, 4), (64, 4))}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trt_profile_min_shapes": "x:1x4"}, 'must each give "x" a shape'),
        (RANGES | {"trt_profile_opt_shapes": "x:64x4"}, "min <= opt <= max"),
        (RANGES | {"trt_profile_max_shapes": "x:1x"}, 'trt_profile_max_shapes has "x:1x"'),
        (RANGES | {"trt_profile_max_shapes": "1x4"}, 'trt_profile_max_shapes has "1x4"'),
        (RANGES | {"trt_profile_max_shapes": "x:99999999999x4"}, "trt_profile_max_shapes has"),
        ({"trt_fp16_enable": "maybe"}, "trt_fp16_enable"),
        ({"user_compute_stream": "0x10"}, "user_compute_stream"),
        ({"trt_engine_cache_enable": True, "trt_engine_cache_prefix": "../a"}, "no slash"),
        ({"trt_engine_cache_enable": True, "trt_engine_cache_path": __file__}, "no folder"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(Exception, match=f"INVALID_ARGUMENT.*{message}"):
        start(layer(), **options)


def test_a_refused_option_or_a_missing_device_leaves_the_provider_out():
    for key, message in ("trt_dla_enable", "not supported"), ("device_id", "are 2 CUDA devices"):
        with pytest.warns(UserWarning, match=f"{key}.*{message}"):
            assert not runs_there(start(layer(), **{key: 2}), 2)


@pytest.mark.parametrize("make", [small_models.vit, small_models.bert, small_models.decoder])
def test_the_tensors_of_a_whole_model_arrive(make):
    model = make()
    got, want = (model.drive(begin(model.proto), model.feeds) for begin in (start, open_session))
    assert_same(got, want, atol=1e-4)
    assert record.enqueued
    assert len(record.builds) <= 3


# ---- Types


def test_float16_is_allowed_where_tensorrt_has_the_flag():
    assert runs_there(start(layer(2), trt_fp16_enable=True), 2)
    assert record.builds[0].flags == ({"kFP16"} if HAS_WEAK_TYPES else set())


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_normalization_can_stay_in_float32(is_wide):
    nodes = [node("Pow", "x two", "p"), node("ReduceMean", "p", "m"), node("Add", "m x")]
    model = make_model(nodes, {"x": rows(2)}, "y", {"two": np.float32(2)})
    start(model, trt_fp16_enable=True, trt_layer_norm_fp32_fallback=is_wide)
    assert record.builds[0].wide_layers == ["Pow", "ReduceMean"] * (is_wide and HAS_WEAK_TYPES)


def test_a_float16_model_is_taken_as_it_is():
    session = start(layer(dtype=np.float16))
    assert not fallbacks(session)
    assert runs_there(session, 3, dtype=np.float16)
    assert record.builds[0].flags == set()


def test_an_engine_with_other_types_is_not_used():
    record.wrong_types = {"y"}
    session = start(layer(2))
    assert '"y" another type' in fallbacks(session)[0].reason
    assert not runs_there(session, 2)


# ---- Memory, devices and streams


def run_in_place(session, x, offset, device=0):
    """The input and the output are slices of one buffer, at that many bytes into their halves."""
    memory = libraries.allocate(2048, FIRST_CONTEXT + device)
    places = {"x": memory + offset, "y": memory + 1024 + offset}
    ctypes.memmove(places["x"], x.ctypes.data, x.nbytes)
    binding = session.io_binding()
    binding.bind_input("x", "tensorrt", device, np.float32, x.shape, places["x"])
    binding.bind_output("y", "tensorrt", device, np.float32, x.shape, places["y"])
    session.run_with_iobinding(binding)
    half = libraries.allocations.pop(memory)[0][1024:]
    assert_same(half[offset:][: x.nbytes].view(np.float32), np.maximum(x + 1, 0).ravel())
    assert set(half[:offset]) | set(half[offset + x.nbytes :]) == {0xFF}
    return places


def test_a_slice_is_copied_only_if_it_is_misaligned():
    session = start(layer())
    for count, offset in (3, 0), (3, 16), (20, 4), (3, 256), (3, 128):
        places = run_in_place(session, rows(count), offset)
        assert (record.enqueued.pop()[1] == places) == (offset % 256 == 0)


def test_an_empty_tensor_never_reaches_an_engine():
    session = start(layer())
    assert [runs_there(session, count) for count in (2, 0, 2)] == [True, False, True]


def test_an_output_that_tensorrt_computes_on_the_host():
    nodes = [node("Shape", "x", "shape"), node("Gather", "shape first", "count")]
    nodes += [node("Mul", "count count", "square"), node("Add", "x square")]
    x = rows(3, np.int64)
    model = make_model(nodes, {"x": x}, "y", {"first": np.int64(0)}, shapes={"x": ["batch", 4]})
    start(model).run(None, {"x": x})
    record.host_outputs = set(record.enqueued.pop()[1]) - {"x", "y"}
    assert record.host_outputs
    session = open_on(TENSORRT, model)
    record.calls.clear()
    assert_same(session.run(None, {"x": x}), run_reference(model, {"x": x}))
    assert record.calls["inferShapes"] == len(record.enqueued) == 1
    assert record.calls["cuMemcpyHtoDAsync"] == 1 + len(record.host_outputs)


def test_the_thread_keeps_its_own_device():
    libraries.context_stack().append(FIRST_CONTEXT)
    session = start(layer(), device_id=1)
    run_in_place(session, rows(3), 8, device=1)
    assert libraries.streams[record.enqueued[0][0]] == FIRST_CONTEXT + 1
    del session
    gc.collect()
    assert libraries.context_stack().pop() == FIRST_CONTEXT


def test_the_callers_stream_is_used_and_left_alive():
    stream = libraries.new_stream(FIRST_CONTEXT)
    assert runs_there(start(layer(), user_compute_stream=str(stream)), 2)
    gc.collect()
    assert record.enqueued[0][0] == stream
    assert record.calls["cuStreamCreate"] == record.calls["cuStreamDestroy"] == 0
    libraries.streams[stream] = None


def test_synchronizing_waits_for_any_stream_of_that_device():
    binding, done = start(layer(), device_id=1).io_binding(), []
    binding.bind_ortvalue_input("x", gimbal.OrtValue.ortvalue_from_numpy(rows(2), "tensorrt", 1))
    libraries.queues[FIRST_CONTEXT + 1, "the caller's"].append(lambda: done.append(True))
    binding.synchronize_inputs()
    assert done


def test_pinned_values():
    value = gimbal.OrtValue.ortvalue_from_numpy(rows(2), "tensorrt_pinned", 0)
    assert libraries.allocations[value.data_ptr()][1] is None
    assert_same(value.numpy(), rows(2))


def test_threads_take_turns_while_the_engine_is_replaced():
    session, record.seconds_per_run = start(layer()), 0.002
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda count: runs_there(session, count), range(1, 81)))
    assert len(record.enqueued) == 80


# ---- Failures


def test_a_partition_that_the_parser_refuses_goes_to_the_cpu():
    record.parser_error = b"No importer registered"
    session = start(layer())
    assert "No importer registered" in fallbacks(session)[0].reason
    assert not runs_there(session, 2)


@pytest.mark.parametrize("call", ["createInferBuilder", "createInferRuntime"])
def test_a_driver_that_is_too_old_is_named(call, monkeypatch):
    def answer(self, logger):
        """As the real library of TensorRT 11.4 does on a machine without a driver."""
        libraries.log_error(logger, "CUDA initialization failure with error: 35")
        return 0x228

    monkeypatch.setattr(libraries.Functions, call, answer)
    assert "CUDA initialization failure" in fallbacks(start(layer(2)))[0].reason


def test_a_build_that_fails_is_not_tried_at_every_shape():
    session = start(layer())
    assert runs_there(session, 2)
    record.refuses = lambda build: "Could not find any implementation"
    assert not runs_there(session, 3)
    tried = len(record.builds)
    assert not any(runs_there(session, count) for count in range(4, 20))
    assert len(record.builds) == tried
    assert runs_there(session, 2)


@pytest.mark.parametrize(
    "call", ["buildSerializedNetwork", "deserializeCudaEngine", "createExecutionContext"]
)
def test_no_memory_for_an_engine_is_an_error_and_the_session_lives(call):
    session = start(layer())

    class Always(dict):
        pop = dict.get

    assert runs_there(session, 2)
    record.failures = Always({call: NO_MEMORY})
    with pytest.raises(Exception, match=f"{TENSORRT}.*out of memory"):
        runs_there(session, 9)
    assert runs_there(session, 2)
    record.failures = {}
    assert runs_there(session, 9)


def test_no_memory_for_a_run_is_an_error_and_the_session_lives(monkeypatch):
    session = start(layer(), **RANGES)
    assert runs_there(session, 2)
    with monkeypatch.context() as patch:
        patch.setattr(libraries.Functions, "cuMemAlloc", lambda *arguments: 2)
        with pytest.raises(Exception, match=f"{TENSORRT}.*device memory: out of memory"):
            run_in_place(session, rows(20), 0)
    libraries.allocations.pop(next(reversed(libraries.allocations)))
    assert runs_there(session, 2)
    run_in_place(session, rows(20), 0)


@pytest.mark.parametrize("call", ["setInputShape", "setTensorAddress", "enqueueV3"])
def test_the_cpu_does_a_run_that_fails(call):
    session = start(layer(), **RANGES)
    record.failures[call] = "Internal Error"
    run_in_place(session, rows(3), 4)
    assert not record.enqueued
    assert runs_there(session, 2)


def test_an_error_from_which_tensorrt_recovered_is_not_blamed():
    def refuses(build):
        if len(record.builds) == 1:
            return libraries.log_error(build.logger, NO_MEMORY)
        return "Could not find any implementation"

    record.refuses = refuses
    session = start(layer())
    assert [runs_there(session, count) for count in (2, 3)] == [True, False]


# ---- Caches


@pytest.fixture
def cache(tmp_path):
    return {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(tmp_path / "new/cache")}


def files(tmp_path):
    return sorted(path for path in tmp_path.rglob("*") if path.is_file())


def test_a_second_session_starts_from_the_cached_ranges(cache, tmp_path):
    first = start(layer(), **cache)
    assert all(runs_there(first, count) for count in (2, 9))
    record.calls.clear()
    second = start(layer(), **cache)
    assert all(runs_there(second, count) for count in (20, 2, 9))
    assert "createInferBuilder" not in record.calls
    assert runs_there(second, 500)
    assert built_ranges()[-1][:2] == (2, 500)
    assert len(files(tmp_path)) == 1


def test_whatever_shapes_an_engine_is_in_its_key(cache, tmp_path):
    def builds(bias=1, **options):
        before = len(record.builds)
        assert runs_there(start(layer(bias=bias), **cache, **options), 2, bias)
        return len(record.builds) - before

    changes = [{}, {"bias": 2}, {"trt_fp16_enable": 1}, {"trt_max_workspace_size": 99}, RANGES]
    changes += [RANGES | {"trt_profile_opt_shapes": "x:9x4"}, {"trt_layer_norm_fp32_fallback": 1}]
    assert [builds(**change) for change in changes * 2] == [1] * 7 + [0] * 7
    record.gpu_name = b"Another"
    assert builds() == 1
    record.build_number += 1
    assert builds() == 1
    assert builds(device_id=1, trt_detailed_build_log=1) == 0
    assert len(files(tmp_path)) == 9


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


def test_a_damaged_or_foreign_file_is_replaced_unread(cache, tmp_path):
    start(layer(2, bias=2), **cache)
    (foreign,) = files(tmp_path)
    start(layer(2), **cache)
    (own,) = set(files(tmp_path)) - {foreign}
    whole = own.read_bytes()
    damaged = [b"", whole[:64], whole[:128], whole[:-1], whole + b" ", whole[128:]]
    damaged += [flipped(whole, place) for place in (0, 100, len(whole) // 2)]
    for contents in [*damaged, foreign.read_bytes()]:
        own.write_bytes(contents)
        record.calls.clear()
        assert runs_there(start(layer(2), **cache), 2)
        assert record.calls["buildSerializedNetwork"] == record.calls["deserializeCudaEngine"] == 1
        assert own.read_bytes() == whole


def test_a_plan_that_tensorrt_refuses_is_built_again(cache):
    start(layer(2), **cache)
    record.failures["deserializeCudaEngine"] = "Serialization assertion failed"
    assert runs_there(start(layer(2), **cache), 2)
    assert len(record.builds) == 2


def test_a_cache_that_cannot_be_written_costs_only_builds(cache, tmp_path):
    start(layer(2), **cache)
    (own,) = files(tmp_path)
    own.unlink()
    own.mkdir()
    assert runs_there(start(layer(2), **cache), 2)
    assert not files(tmp_path)
    session = start(layer(), **cache)
    shutil.rmtree(own.parent)
    assert runs_there(session, 2)


def test_files_are_named_by_the_prefix_and_a_digest_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "../a/b"
    session = start(layer(name=name), trt_engine_cache_enable=1, trt_engine_cache_prefix="mine")
    monkeypatch.chdir("/")
    assert runs_there(session, 2, name=name)
    assert [path.parent for path in tmp_path.glob(f"mine_{'[0-9a-f]' * 64}.engine")] == [tmp_path]
    assert len(files(tmp_path)) == 1


def test_nothing_is_written_unless_a_cache_is_enabled(tmp_path):
    start(layer(2), trt_engine_cache_path=str(tmp_path), trt_timing_cache_path=str(tmp_path))
    assert len(record.builds) == 1
    assert not files(tmp_path)


def test_timings_pass_from_one_model_to_the_next(tmp_path):
    options = {"trt_timing_cache_enable": True, "trt_engine_cache_path": str(tmp_path)}
    for bias in range(1, 4):
        start(layer(2, bias), **options)
    (timings,) = files(tmp_path)
    record.failures["setTimingCache"] = "The device's properties differ"
    start(layer(2), **options)
    timings.write_bytes(timings.read_bytes() + b"0")
    start(layer(2), **options)
    assert [build.known_timings for build in record.builds] == [0, 1, 2, 0, 0]
