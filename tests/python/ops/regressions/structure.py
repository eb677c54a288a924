"""Graph structure and storage."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx import TensorProto, helper, numpy_helper

from .case import (
    Array,
    Case,
    Tensors,
    case,
    f32,
    i64,
    op,
    quarters,
    typed,
)


def dense_layer(seed: int, **options: Any) -> Case:
    x, w, b = quarters(seed, 2, 3), quarters(seed + 1, 3, 4), quarters(seed + 2, 4)
    nodes = [op("MatMul", "x w", "m"), op("Add", "m b", "s"), op("Relu", "s", "y")]
    return Case(nodes, {"x": x}, {"y": np.maximum(x @ w + b, 0)}, {"w": w, "b": b}, **options)


@case
def graph_external_data_with_offsets() -> Case:
    """Two tensors share one side file, found beside the model from any working directory."""
    return dense_layer(48, external={"w": ("weights.bin", 16), "b": ("weights.bin", 4096)})


@case
def graph_unsorted_nodes() -> Case:
    """Nodes stored out of order. Not valid ONNX, but common enough to accept."""
    return dense_layer(51, reverse_nodes=True)


@case
def graph_initializers_listed_as_inputs() -> Case:
    """IR version 3 lists weights among the inputs, here ahead of the real input."""
    return dense_layer(54, opset=8, constants_are_inputs=True)


@case
def graph_outer_names_two_levels_down() -> Case:
    """A branch in a loop reads a constant and a result that only the main graph defines."""
    real, flag, count = TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT64
    early = helper.make_graph([op("Add", "acc step", "up")], "early", [], [typed("up", real, 2)])
    late = helper.make_graph([op("Mul", "acc minus_x", "on")], "late", [], [typed("on", real, 2)])
    body = helper.make_graph(
        [
            op("Less", "i two", "is_early"),
            op("If", "is_early", "next", then_branch=early, else_branch=late),
            op("Identity", "go", "go_on"),
        ],
        "body",
        [typed("i", count), typed("go", flag), typed("acc", real, 2)],
        [typed("go_on", flag), typed("next", real, 2)],
    )
    nodes = [op("Neg", "x", "minus_x"), op("Loop", "trips start x", "y", body=body)]
    constants = {"step": f32([10, 20]), "two": i64(2), "trips": i64(3), "start": np.array(True)}
    return Case(nodes, {"x": f32([2, -3])}, {"y": f32([-44, 111])}, constants)


@case
def graph_output_is_an_input() -> Case:
    """An input that no node reads is handed back beside a constant."""
    nodes = [op("Constant", "", "k", value=numpy_helper.from_array(f32([8, 9])))]
    x = f32([1.5, -4])
    return Case(nodes, {"x": x}, {"k": f32([8, 9]), "x": x})


@case
def graph_output_is_an_initializer() -> Case:
    """A constant that is also an output is intact on the second run."""
    k = f32([1, 2, 3])

    def run(x: Array) -> tuple[Tensors, Tensors]:
        return {"x": x}, {"k": k, "y": k + x}

    nodes = [op("Add", "k x", "y")]
    return Case(nodes, *run(quarters(57, 3)), {"k": k}, later_runs=[run(quarters(58, 3))])


@case
def graph_node_named_like_a_value() -> Case:
    """Node names and value names are separate namespaces."""
    nodes = [op("Neg", "x", "n", name="n"), op("Add", "n n", "y", name="x")]
    return Case(nodes, {"x": f32([1, -2.5])}, {"y": f32([-2, 5])})
