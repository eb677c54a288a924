"""Saved models: faithful where untouched, valid where rewritten, and never half written."""

import os
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from model_files import (
    assemble,
    external,
    field,
    floats,
    function,
    optimize_to,
    resave,
    save_optimized,
    tensor,
    varint,
)
from support import assert_same, gimbal, node, run, run_ort

import onnx
from onnx import TensorProto, helper, numpy_helper

X = {"x": np.float32([1, -2, 3])}
UNKNOWN = field(1000, b"from the future")


def annotated_model():
    """Has a doc string and an unknown field on every kind of message, and one node to remove."""
    nodes = [node("Identity", "x", "same"), node("Add", "same k", "t"), node("Elu", "t", alpha=0.5)]
    constants = [helper.make_tensor("k", TensorProto.FLOAT, [3], [1, 2, 3])]
    claims = [floats("t", 3), floats("nothing", 7)]
    model = assemble(nodes, [floats("x", "n")], [floats("y", 3)], constants, value_info=claims)
    helper.set_model_props(model, {"licence": "MIT"})
    graph = model.graph
    graph.input[0].type.denotation = "TENSOR"
    graph.node[1].metadata_props.add(key="stack", value="line 3")
    parts = *graph.node, *graph.initializer, *graph.input, *graph.output, *graph.value_info
    for index, part in enumerate((model, graph, *parts, graph.node[2].attribute[0])):
        part.doc_string = f"part {index}"
        part.MergeFromString(UNKNOWN)
    return model


def test_an_untouched_model_is_written_byte_for_byte(tmp_path):
    # No encoder would write this: a field out of order, and a padded number.
    content = annotated_model().SerializeToString() + b"\x28\x85\x80\x00"
    (tmp_path / "in.onnx").write_bytes(content)
    resave(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == content
    assert gimbal._native.Model.parse(content, b".").serialize() == content


def test_an_edit_changes_nothing_else(tmp_path):
    want = annotated_model()
    del want.graph.node[0]
    want.graph.node[0].input[0] = "x"
    want.metadata_props.add(key="gimbal.optimized.basic", value="1")
    assert (
        save_optimized(annotated_model(), tmp_path).SerializeToString() == want.SerializeToString()
    )


def assert_valid_and_equal(saved, model, feeds):
    onnx.checker.check_model(saved, full_check=True)
    assert [port.name for port in saved.graph.output] == [port.name for port in model.graph.output]
    assert_same(run_ort(saved, feeds), run_ort(model, feeds))


def test_outputs_keep_their_names(tmp_path):
    nodes = [
        node("Identity", "x", "of_input"),
        node("Neg", "x", "t"),
        node("Identity", "t", "first"),
        node("Identity", "t", "second"),
        node("Abs", "x", "own"),
        node("Identity", "own", "of_output"),
        node("Identity", "k", "of_constant"),
    ]
    names = "of_input", "first", "second", "of_output", "own", "of_constant", "k", "x"
    model = assemble(
        nodes, [floats("x", 3)], [floats(n, 3) for n in names], [tensor("k", [1, 2, 3])]
    )
    saved = save_optimized(model, tmp_path)
    assert_valid_and_equal(saved, model, X)
    assert [made.output for made in saved.graph.node if made.op_type == "Neg"] == [["first"]]


def test_inlined_branches_and_bypassed_outputs_leave_no_clash(tmp_path):
    def branch(op_type, source):
        nodes = [node(op_type, source, "t", name="same")]
        return helper.make_graph(nodes, "branch", [], [floats("t", 3)])

    nodes = [
        node("If", "yes", "a", then_branch=branch("Neg", "x"), else_branch=branch("Abs", "x")),
        node("If", "yes", "b", then_branch=branch("Relu", "a"), else_branch=branch("Abs", "a")),
        node("If", "c", then_branch=branch("Identity", "b"), else_branch=branch("Add", "a b")),
    ]
    inputs = [floats("x", 3), helper.make_tensor_value_info("c", TensorProto.BOOL, [])]
    model = assemble(nodes, inputs, [floats("y", 3)], [tensor("yes", True, bool)])
    saved = save_optimized(model, tmp_path)
    assert [made.op_type for made in saved.graph.node] == ["Neg", "Relu", "If"]
    for condition in True, False:
        assert_valid_and_equal(saved, model, {**X, "c": np.array(condition)})


def test_new_constants_below_ir_version_4(tmp_path):
    nodes = [node("Constant", "", "c", value=tensor("", 2)), node("Mul", "k c", "t")]
    inputs, constants = [floats("k", 3), floats("x", 3)], [tensor("k", [1, 2, 3])]
    model = assemble([*nodes, node("Add", "x t")], inputs, [floats("y", 3)], constants, 8, 3)
    for level in "ORT_DISABLE_ALL", "ORT_ENABLE_BASIC":
        assert_valid_and_equal(save_optimized(model, tmp_path, level), model, X)


@pytest.fixture
def split_model(tmp_path):
    """A model with external tensors in an initializer, a Constant, a branch and a function."""
    weights = np.arange(4 * 2000, dtype=np.float32).reshape(4, 2000)
    branch = helper.make_graph(
        [node("Add", "u deep", "v")],
        "branch",
        [],
        [floats("v", 2000)],
        [tensor("deep", weights[2])],
    )
    shift = [node("Constant", "", "c", value=tensor("", weights[3])), node("Add", "a c", "b")]
    nodes = [
        node("Add", "x k", "t"),
        node("Constant", "", "c", value=tensor("", weights[1])),
        node("Add", "t c", "u"),
        node("Cast", "x", "flag", to=TensorProto.BOOL),
        node("If", "flag", "w", then_branch=branch, else_branch=branch),
        node("Shift", "w", domain="local"),
    ]
    ports, functions = ([floats("x")], [floats("y", 2000)]), [function("Shift", "a", "b", shift)]
    model = assemble(nodes, *ports, [tensor("k", weights[0])], functions=functions)
    path = tmp_path / "from" / "m.onnx"
    path.parent.mkdir()
    onnx.save(
        model, path, save_as_external_data=True, location="m.onnx.data", convert_attribute=True
    )
    return path, {"x": np.array(1, np.float32)}, [weights.sum(0) + 1]


@pytest.mark.parametrize("save", [resave, optimize_to])
def test_external_data_moves_with_the_model(save, split_model, tmp_path):
    path, feeds, want = split_model
    target = tmp_path / "moved.onnx"
    save(path, target)
    path.parent.rename(tmp_path / "gone")
    assert target.stat().st_size < 2000 < (tmp_path / "moved.onnx.data").stat().st_size
    onnx.checker.check_model(target, full_check=True)
    assert_same(run(target, feeds), want)
    assert_same(run_ort(target, feeds), want)


def test_serializing_takes_external_data_inside(split_model):
    path, feeds, want = split_model
    content = gimbal._native.Model.load(bytes(path)).serialize()
    assert_same(run_ort(onnx.load_from_string(content), feeds), want)


def test_saving_over_the_input(split_model):
    path, feeds, want = split_model
    content = path.read_bytes()
    resave(path, path)
    assert path.read_bytes() == content
    for _ in range(3):
        assert_same(optimize_to(path, path).run(None, feeds), want)
        assert_same(run_ort(path, feeds), want)
        assert {file.name for file in path.parent.iterdir()} == {"m.onnx", "m.onnx.data"}


def test_a_model_in_memory_can_be_put_back_over_its_successor(tmp_path):
    path = scaling(tmp_path / "m.onnx", 2, "m.onnx.data")
    original = gimbal._native.Model.load(bytes(path))
    optimize_to(scaling(tmp_path / "other.onnx", 3), path)
    original.save(bytes(path))
    assert factor_of(path) == 2


def test_the_weights_of_the_input_are_never_replaced(tmp_path):
    (tmp_path / "b.onnx.data").write_bytes(data := np.float32([4, 5, 6]).tobytes())
    nodes, stored = (
        [node("Identity", "k", "t"), node("Add", "x t")],
        external("k", [3], "b.onnx.data"),
    )
    onnx.save(assemble(nodes, [floats("x", 3)], [floats("y", 3)], [stored]), tmp_path / "a.onnx")
    optimize_to(tmp_path / "a.onnx", tmp_path / "b.onnx")
    with pytest.raises(Exception, match="holds the model's weights"):
        resave(tmp_path / "a.onnx", tmp_path / "b.onnx.data")
    assert (tmp_path / "b.onnx.data").read_bytes() == data
    assert_same(run_ort(tmp_path / "b.onnx", X), [np.float32([5, 3, 9])])


def scaling(path, factor, location=None):
    weights = np.full(1024, factor, np.float32)
    nodes, ports = [node("Mul", "x k")], ([floats("x")], [floats("y", 1024)])
    model = assemble(nodes, *ports, [tensor("k", weights)])
    onnx.save(model, path, save_as_external_data=True, location=location or f"{path.stem}.bin")
    return path


def factor_of(path):
    (factor,) = set(run_ort(path, {"x": np.array(1, np.float32)})[0])
    return factor


def names_in(folder):
    return {file.name for file in folder.iterdir()}


@pytest.mark.parametrize("keep", [os.rename, shutil.copy, os.link])
@pytest.mark.parametrize("over_the_input", [False, True])
def test_a_renamed_or_copied_model_keeps_its_weights(keep, over_the_input, tmp_path):
    target, kept = scaling(tmp_path / "m.onnx", 2, "m.onnx.data"), tmp_path / "backup"
    keep(target, kept)
    source = scaling(tmp_path / "new.onnx", 3)
    for _ in range(4):
        optimize_to(target if over_the_input and target.exists() else source, target)
        assert factor_of(kept) == 2
        assert len([name for name in names_in(tmp_path) if name.endswith(".data")]) == 2
    assert factor_of(target) == (2 if over_the_input and keep is not os.rename else 3)


def test_weights_are_kept_for_a_model_that_does_not_load_now(tmp_path):
    target = scaling(tmp_path / "m.onnx", 2, "m.onnx.data")
    needy = onnx.load(target, load_external_data=False)
    needy.graph.initializer.insert(0, external("lost", [3], "on_another_disk.bin"))
    (tmp_path / "needy.onnx").write_bytes(needy.SerializeToString())
    before = (tmp_path / "m.onnx.data").read_bytes()
    optimize_to(scaling(tmp_path / "new.onnx", 3), target)
    assert (tmp_path / "m.onnx.data").read_bytes() == before and factor_of(target) == 3


def test_a_file_that_only_has_the_name_is_left_alone(tmp_path):
    (tmp_path / "m.onnx.data").write_text("notes")
    optimize_to(scaling(tmp_path / "new.onnx", 3), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx.data").read_text() == "notes" and factor_of(tmp_path / "m.onnx") == 3


def test_saving_again_replaces_the_data_file(tmp_path):
    for factor in 2, 3, 4:
        optimize_to(scaling(tmp_path / f"{factor}.onnx", factor), tmp_path / "m.onnx")
        assert factor_of(tmp_path / "m.onnx") == factor
        assert {name for name in names_in(tmp_path) if "m." in name} == {"m.onnx", "m.onnx.data"}


def test_savers_may_race_for_one_path(tmp_path):
    sources = [scaling(tmp_path / f"{factor}.onnx", factor) for factor in range(4)]
    with ThreadPoolExecutor(4) as threads:
        for _ in range(10):
            list(threads.map(optimize_to, sources, [tmp_path / "m.onnx"] * 4))
            assert factor_of(tmp_path / "m.onnx") in range(4)


def save_split(source, target, data_name):
    options = gimbal.SessionOptions(optimized_model_filepath=str(target))
    key = "session.optimized_model_external_initializers_file_name"
    options.add_session_config_entry(key, data_name)
    gimbal.InferenceSession(source, options)


def test_the_data_file_can_be_named(tmp_path):
    (tmp_path / "out").mkdir()
    for factor in 2, 3:
        inside = onnx.load(scaling(tmp_path / f"{factor}.onnx", factor)).SerializeToString()
        save_split(inside, tmp_path / "out/m.onnx", "weights")
        assert factor_of(tmp_path / "out/m.onnx") == factor
        assert names_in(tmp_path / "out") == {"m.onnx", "weights"}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("other.bin", "may hold the weights of"),
        ("in.bin", "may hold the weights of"),
        ("in.onnx", "is no data file"),
        ("other.onnx", "is no data file"),
        ("./m.onnx", "own name"),
        ("../weights", "outside"),
    ],
)
def test_a_named_data_file_replaces_nobody_elses(name, words, tmp_path):
    source, other = scaling(tmp_path / "in.onnx", 2), scaling(tmp_path / "other.onnx", 3)
    with pytest.raises(gimbal.InvalidArgument, match=words):
        save_split(source, tmp_path / "m.onnx", name)
    assert (factor_of(source), factor_of(other), len(names_in(tmp_path))) == (2, 3, 4)


def test_onnx_is_not_saved_under_the_name_of_another_format(tmp_path):
    with pytest.raises(gimbal.InvalidArgument, match="writes only ONNX"):
        optimize_to(annotated_model(), tmp_path / "m.ort")
    assert not names_in(tmp_path)


def in_child(code, *arguments, file_limit=resource.RLIM_INFINITY):
    return subprocess.run(
        [sys.executable, "-c", f"import gimbal, sys; {code}", *arguments],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit)),
    )


def test_a_failed_write_leaves_everything_as_it_was(split_model):
    path, _, _ = split_model
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    code = "o = gimbal.SessionOptions(); o.optimized_model_filepath = sys.argv[1]; "
    done = in_child(code + "gimbal.InferenceSession(sys.argv[1], o)", path, file_limit=10_000)
    assert "cannot write" in done.stderr
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


@pytest.mark.slow
@pytest.mark.unsanitized
def test_a_model_over_2_gb(tmp_path):
    size, source, target = 2**31 + 4096, tmp_path / "large.onnx", tmp_path / "out.onnx"
    index = helper.make_tensor_value_info("at", TensorProto.INT64, [2])
    output = helper.make_tensor_value_info("y", TensorProto.UINT8, [2])
    graph = assemble([node("Gather", "k at")], [index], [output]).graph.SerializeToString()
    # The weights come last, and all but their final byte are a hole in the file.
    head = TensorProto(name="k", data_type=TensorProto.UINT8, dims=[size]).SerializeToString()
    head += b"\x4a" + varint(size)
    head = graph + b"\x2a" + varint(len(head) + size) + head
    head = field(1, 8) + field(8, field(2, 18)) + b"\x3a" + varint(len(head) + size) + head
    with source.open("wb") as file:
        file.write(head)
        file.seek(len(head) + size - 1)
        file.write(b"\x07")

    code = "gimbal._native.Model.load(sys.argv[1].encode()).save(sys.argv[2].encode()); "
    peak = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    assert int(in_child(code + peak, source, target).stdout) < 300_000  # kB
    assert target.stat().st_size < 1000
    stored = onnx.load(target, load_external_data=False).graph.initializer[0]
    assert numpy_helper.to_array(stored, str(tmp_path))[-2:].tolist() == [0, 7]
    for path in source, target:
        assert_same(run(path, {"at": np.int64([5, size - 1])}), [np.uint8([0, 7])])
    (tmp_path / "out.onnx.data").unlink()
