"""Correct models whose open axis is not a batch, which `fix` must not change."""

import numpy as np
import pytest
from model_files import assemble, floats, tensor
from support import ROOT, assert_same, gimbal, node, run_ort

import onnx

EXPORTS = sorted((ROOT / "tests" / "exports" / "not_batches").glob("*.onnx"))
AMBIGUOUS = [path for path in EXPORTS if path.name.startswith("ambiguous")]


def renamed(path, symbol):
    """With that symbol, or none, in the place of the input's."""
    model = onnx.load(path)
    graph = model.graph
    old = graph.input[0].type.tensor_type.shape.dim[0].dim_param
    for value in (*graph.input, *graph.output, *graph.value_info):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param == old:
                axis.Clear()
                if symbol:
                    axis.dim_param = symbol
    return model.SerializeToString()


@pytest.mark.parametrize("symbol", ["frames", "N", "unk__12", None])
@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_no_answer_changes_unless_the_axis_is_called_a_batch(path, symbol, tmp_path):
    report = gimbal.fix(renamed(path, symbol), tmp_path / "out.onnx", threads=1)
    assert not list(tmp_path.iterdir()) and not report.evidence
    assert report.verdict == ("unknown" if "first_boxes" in path.name else "unbatchable")
    assert ("--batch-axis=x=0" in str(report)) == (path in AMBIGUOUS)


@pytest.mark.parametrize("is_told", [False, True])
@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_a_batch_is_repaired_unless_a_node_would_be_left_nothing_to_do(path, is_told, tmp_path):
    model = renamed(path, "n" if is_told else "batch_size")
    told = {"x": 0} if is_told else None
    report = gimbal.fix(model, tmp_path / "out.onnx", batch_axes=told, threads=1)
    if path not in AMBIGUOUS:
        assert (report.verdict, report.written) == ("unbatchable", None)
        return
    width = onnx.load(path).graph.input[0].type.tensor_type.shape.dim[1].dim_value
    x = np.random.default_rng(0).normal(size=(25, width)).astype(np.float32)
    want = np.concatenate([run_ort(path, {"x": row[None]})[0] for row in x])
    assert_same(run_ort(report.written, {"x": x})[0], want)


@pytest.mark.parametrize("symbol", ["n", "batch"])
def test_inputs_with_different_symbols_need_not_have_one_size(symbol, tmp_path):
    """Only one query is taken, so at equal counts the model looks merely frozen."""
    nodes = [
        node("Reshape", "query column", "weights"),
        node("MatMul", "documents projection", "keys"),
        node("Mul", "keys weights", "scores"),
        node("Reshape", "scores row", "listed"),
        node("Softmax", "listed", "shares", axis=1),
        node("Reshape", "shares flat"),
    ]
    targets = {"column": [1, 1], "row": [1, -1], "flat": [-1]}
    constants = [tensor(name, sizes, np.int64) for name, sizes in targets.items()]
    constants.append(tensor("projection", np.ones((4, 1), np.float32)))
    inputs = [floats("query", "b", 1), floats("documents", symbol, 4)]
    model = assemble(nodes, inputs, [floats("y", symbol)], constants)
    report = gimbal.fix(model.SerializeToString(), tmp_path / "out.onnx")
    assert (report.verdict, report.written) == ("unbatchable", None)
