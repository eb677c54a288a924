"""A large batch goes through its steps a few rows at a time, and gives the same results."""

import json
from pathlib import Path

import gimbal
import numpy as np
import pytest
from provider_support import CPU, case_forms, conformance_cases, open_on
from random_graphs import random_feeds, random_model
from support import assert_agrees, assert_same, make_model, node, open_session, run, run_ort
from test_optimizer_properties import assert_same_outcome, attempt

import onnx

rng = np.random.default_rng(0)


def reals(*shape):
    return rng.standard_normal(shape, np.float32)


@pytest.fixture
def finest(monkeypatch):
    monkeypatch.setenv("GIMBAL_PIECE_BYTES", "1")


def with_copied_outputs(model):
    """One step alone is never cut."""
    longer = onnx.ModelProto()
    longer.CopyFrom(model)
    for output in longer.graph.output:
        if rank := len(output.type.tensor_type.shape.dim):
            copy = f"{output.name}_copy"
            longer.graph.node.append(node("Transpose", output.name, copy, perm=range(rank)))
            output.name = copy
    if all(entry.domain for entry in longer.opset_import):
        longer.opset_import.add(version=21)
    return longer


def test_every_operator_keeps_the_promise_of_its_lanes(finest):
    faults = []
    for case in conformance_cases():
        for model, feeds, check in case_forms(case):
            try:
                check(run(with_copied_outputs(model), feeds, "ORT_DISABLE_ALL"))
            except Exception as error:
                if "which this build lacks" not in str(error):
                    faults.append(f"{case.name}: {error}")
    assert not faults


@pytest.mark.parametrize(("piece_bytes", "threads"), [("1", 1), ("1", 2), ("40", 3)])
def test_random_graphs(monkeypatch, piece_bytes, threads):
    for seed in range(200):
        model = random_model(seed)
        monkeypatch.setenv("GIMBAL_PIECE_BYTES", "1T")
        whole = attempt(open_session, model)
        monkeypatch.setenv("GIMBAL_PIECE_BYTES", piece_bytes)
        cut = attempt(open_session, model, "ORT_ENABLE_ALL", threads)
        for feeds in random_feeds(model, seed) if whole else []:
            assert_same_outcome(attempt(cut.run, None, feeds), attempt(whole.run, None, feeds))


@pytest.mark.parametrize("rows", [2, 5, 37])
@pytest.mark.parametrize("piece_bytes", ["1", "2K"])
def test_attention_between_views(monkeypatch, piece_bytes, rows):
    monkeypatch.setenv("GIMBAL_PIECE_BYTES", piece_bytes)
    nodes = [
        node("MatMul", "x w", "p"),
        node("Reshape", "p split", "h"),
        node("Transpose", "h", "q", perm=[0, 2, 1, 3]),
        node("Transpose", "h", "k", perm=[0, 2, 3, 1]),
        node("MatMul", "q k", "scores"),
        node("Unsqueeze", "mask axes", "wide"),
        node("Add", "scores wide", "masked"),
        node("Softmax", "masked", "weights"),
        node("MatMul", "weights q", "mixed"),
        node("Transpose", "mixed", "tokens", perm=[0, 2, 1, 3]),
        node("Reshape", "tokens flat", "merged"),
        node("MatMul", "merged w", "projected"),
        node("Reshape", "x flat", "residual"),
        node("Add", "projected residual"),
    ]
    feeds = {"x": reals(rows, 6, 8), "mask": reals(rows, 6)}
    constants = {
        "w": reals(8, 8) / 3,
        "split": np.array([rows, 6, 2, 4]),
        "flat": np.array([rows * 6, 8]),
        "axes": np.array([1, 2]),
    }
    assert_agrees(make_model(nodes, feeds, "y p h", constants), feeds, run_ort)


@pytest.mark.parametrize(
    "mixing",
    [
        [node("Softmax", "a", "b", axis=0)],
        [node("Gemm", "a a", "b", transB=1)],
        [node("ReduceMean", "a first", "mean"), node("Sub", "a mean", "b")],
        [node("Transpose", "a", "t"), node("Add", "a t", "b")],
        [node("Reshape", "a other", "r"), node("Softmax", "r", "b")],
        [node("Expand", "a own", "b")],
        [node("CumSum", "a zero", "b")],
    ],
    ids=lambda nodes: nodes[0].op_type,
)
def test_rows_that_meet(finest, mixing):
    feeds = {"x": reals(6, 6)}
    constants = {"first": [0], "other": [4, 9], "own": [6, 6], "zero": 0}
    nodes = [node("Neg", "x", "n"), node("Tanh", "n", "a"), *mixing, node("Abs", "b")]
    constants = {name: np.array(value) for name, value in constants.items()}
    assert_agrees(make_model(nodes, feeds, constants=constants), feeds, run_ort)


def widening_model():
    """Between its products are two tensors of 4 kB for each row."""
    nodes = [
        node("MatMul", "x up", "wide", name="up"),
        node("CumSum", "wide one", "sums", name="sum"),
        node("MatMul", "sums down", name="down"),
    ]
    constants = {"up": reals(4, 1024), "down": reals(1024, 4) / 512, "one": np.array(1)}
    return make_model(nodes, {"x": reals(1, 4)}, "y", constants, shapes={"x": ["batch", 4]})


@pytest.mark.parametrize("threads", [1, 2])
def test_the_tensors_inside_never_exist_whole(monkeypatch, threads):
    model, feeds = widening_model(), {"x": reals(9001, 4)}
    monkeypatch.setenv("GIMBAL_MEMORY_LIMIT", "40M")
    assert_same(run(model, feeds, threads=threads), run_ort(model, feeds), atol=1e-3)
    with pytest.raises(Exception, match="out of memory"):
        run(model, {"x": reals(11000, 4)}, threads=threads)  # One tensor is past the limit
    monkeypatch.setenv("GIMBAL_PIECE_BYTES", "1G")
    with pytest.raises(Exception, match="out of memory"):
        run(model, feeds, threads=threads)


def test_a_profile_has_each_node_once_and_whole(finest, tmp_path):
    prefix = str(tmp_path / "trace")
    session = open_on(
        CPU, widening_model(), threads=2, enable_profiling=True, profile_file_prefix=prefix
    )
    session.run(None, {"x": reals(9, 4)})
    events = [
        e for e in json.loads(Path(session.end_profiling()).read_text()) if e["cat"] == "Node"
    ]
    assert [(event["name"], event["args"]["output_type_shape"]) for event in events] == [
        ("up_kernel_time", [{"float": [9, 1024]}]),
        ("sum_kernel_time", [{"float": [9, 1024]}]),
        ("down_kernel_time", [{"float": [9, 4]}]),
    ]


def test_an_error_in_a_piece_names_its_node(finest):
    feeds = {"ids": np.arange(16).reshape(8, 2) % 4}
    nodes = [node("Gather", "table ids", "rows", name="embed"), node("Tanh", "rows")]
    model = make_model(nodes, feeds, constants={"table": reals(4, 3)})
    session = open_session(model, threads=2)
    with pytest.raises(Exception, match=r'index 4 is out of range.* node "embed"') as error:
        session.run(None, {"ids": feeds["ids"] + 1})
    assert "Tanh" not in str(error.value)
    assert_same(session.run(None, feeds), run_ort(model, feeds))


def test_a_malformed_size_is_named(monkeypatch):
    monkeypatch.setenv("GIMBAL_PIECE_BYTES", "large")
    with pytest.raises(Exception, match='GIMBAL_PIECE_BYTES is "large"'):
        gimbal.InferenceSession(widening_model().SerializeToString())
