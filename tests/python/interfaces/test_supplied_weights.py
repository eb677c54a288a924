"""Weights and data files that the caller gives in place of a model's own."""

import gc
import mmap
import pickle

import gimbal
import numpy as np
import onnxruntime
import pytest
from support import assert_same, make_model, node

import onnx

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 48), np.float32)
OWN, GIVEN = RANDOM.standard_normal((2, 48, 40), np.float32)
OFFSET = 3  # So that the elements are misaligned
DATA = bytes(OFFSET) + GIVEN.tobytes()


def product(weight=OWN):
    return make_model([node("MatMul", "x w")], {"x": X[:, : len(weight)]}, constants={"w": weight})


def without_data(location="weights.bin"):
    model = product()
    (weight,) = model.graph.initializer
    onnx.external_data_helper.set_external_data(weight, location, OFFSET, OWN.nbytes)
    weight.ClearField("raw_data")
    return model


def with_weight(array, name="w", runtime=gimbal):
    options, value = runtime.SessionOptions(), runtime.OrtValue.ortvalue_from_numpy(array)
    options.add_initializer(name, value)
    return options, value


def with_file(buffer, length=None, name="weights.bin"):
    options = gimbal.SessionOptions()
    options.add_external_initializers_from_files_in_memory(
        [name], [buffer], [length or len(buffer)]
    )
    return options


def with_external(array, name="w"):
    options = gimbal.SessionOptions()
    options.add_external_initializers([name], [gimbal.OrtValue.ortvalue_from_numpy(array)])
    return options


def opened(model, options=None):
    return gimbal.InferenceSession(model.SerializeToString(), options)


def assert_uses(session, weight):
    assert_same(session.run(None, {"x": X}), [X @ weight])


@pytest.mark.parametrize("runtime", [gimbal, onnxruntime])
@pytest.mark.parametrize(("name", "used"), [("w", GIVEN), ("of another model", OWN)])
def test_an_initializer_replaces_the_weight_of_its_name(runtime, name, used):
    options, _value = with_weight(GIVEN, name, runtime)
    assert_uses(runtime.InferenceSession(product().SerializeToString(), options), used)


def test_constants_are_replaced_before_they_are_folded_and_in_branches():
    constant = node("Constant", "", "c", value=onnx.numpy_helper.from_array(X))
    inner = make_model([node("Neg", "k", "z")], {}, "z", constants={"k": X}).graph
    branches = node("If", "yes", "b", then_branch=inner, else_branch=inner)
    nodes = [constant, branches, node("Abs", "c", "a"), node("Sum", "x a b")]
    options, _value = with_weight(2 * X, "c")
    options.add_initializer("k", gimbal.OrtValue.ortvalue_from_numpy(5 * X))
    session = opened(make_model(nodes, {"x": X}, constants={"yes": True}), options)
    assert_same(session.run(None, {"x": X}), [X + abs(2 * X) - 5 * X])


def test_sessions_of_one_file_keep_their_weights_apart_in_a_cache(tmp_path):
    onnx.save(product(), tmp_path / "m.onnx")
    for weight in OWN, GIVEN, -GIVEN, OWN, GIVEN:
        options = gimbal.SessionOptions() if weight is OWN else with_weight(weight)[0]
        options.add_session_config_entry("gimbal.cache_dir", str(tmp_path / "cache"))
        assert_uses(gimbal.InferenceSession(tmp_path / "m.onnx", options), weight)


@pytest.mark.parametrize("is_file", [False, True])
def test_external_data_needs_no_file_and_may_be_wiped_afterwards(tmp_path, is_file):
    path, memory = tmp_path / "m.onnx", np.frombuffer(bytearray(DATA), np.uint8)
    path.write_bytes(without_data("./weights.bin").SerializeToString())
    weight = memory[OFFSET:].view(np.float32).reshape(GIVEN.shape)
    options = with_file(memory) if is_file else with_external(weight)
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    session = gimbal.InferenceSession(path, options)
    memory[:] = 0
    assert_uses(session, GIVEN)
    assert_uses(gimbal.InferenceSession(tmp_path / "saved.onnx"), GIVEN)
    with pytest.raises(gimbal.Fail, match="may have changed"):
        pickle.dumps(session)


def test_a_mapped_file_can_be_closed_while_its_options_exist():
    with mmap.mmap(-1, len(DATA)) as memory:
        memory.write(DATA)
        options = with_file(memory)
        session = opened(without_data(), options)
    assert_uses(session, GIVEN)


def test_a_large_table_in_memory_is_copied_since_it_is_in_no_file():
    table, rows = np.arange(1 << 22, dtype=np.float32).reshape(-1, 256), np.int64([3, 16000])
    model = make_model([node("Gather", "w x")], {"x": rows}, constants={"w": table[:1]})
    model.graph.initializer[0].dims[0] = len(table)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")
    model.graph.initializer[0].ClearField("raw_data")
    session, want = opened(model, with_file(table, table.nbytes)), table[rows]
    table[:] = 0
    assert_same(session.run(None, {"x": rows}), [want])


def test_a_pickled_session_carries_what_was_given():
    sessions = (
        opened(product(), with_weight(GIVEN.copy())[0]),
        opened(without_data(), with_file(DATA)),
    )
    gc.collect()
    for session in sessions:
        assert_uses(pickle.loads(pickle.dumps(session)), GIVEN)


@pytest.mark.parametrize("model", [product(), without_data()])
@pytest.mark.parametrize(
    ("array", "text"), [(GIVEN[:3], r"float \[3,40\]"), (GIVEN.view(np.int32), r"int32 \[48,40\]")]
)
def test_a_weight_of_another_form_is_refused(model, array, text):
    with pytest.raises(gimbal.InvalidArgument, match=rf'"w": it is float \[48,40\], .* {text}'):
        opened(model, with_weight(array)[0])


def test_other_mistakes_are_named():
    with pytest.raises(gimbal.InvalidArgument, match=r'"v".* no such weight'):
        opened(product(), with_external(GIVEN, "v"))
    with pytest.raises(gimbal.InvalidProtobuf, match=r'"weights\.bin" is truncated'):
        opened(without_data(), with_file(DATA, len(DATA) - 1))
    with pytest.raises(gimbal.InvalidArgument, match=r'"weights\.bin".* no folder'):
        opened(without_data(), with_file(DATA, name="other.bin"))
    with pytest.raises(gimbal.InvalidArgument, match="contiguous bytes"):
        with_file(DATA, len(DATA) + 1)
    options, value = with_weight(GIVEN)
    with pytest.raises(gimbal.InvalidArgument, match="already"):
        options.add_initializer("w", value)
    with pytest.raises(TypeError, match="OrtValue"):
        options.add_initializer("v", GIVEN)
    with pytest.raises(RuntimeError, match="2 and 1"):
        options.add_external_initializers(["a", "b"], [value])
    assert_uses(opened(product(), options), GIVEN)
