"""A regression case, and writing it in the layout of ONNX's backend tests.

Expected values are literals or come from plain NumPy written from the specification; no runtime is
consulted. Most inputs are multiples of 1/4, so that sums of products are exact in float32 whatever
the order of accumulation.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

import onnx
from onnx import TensorProto, helper, numpy_helper

Array = npt.NDArray[Any]
Tensors = dict[str, Array]
Ints = Sequence[int]

EXACT = {"rtol": 0.0, "atol": 0.0}
NEAR_ZERO = {"rtol": 1e-3, "atol": 1e-5}
NORMALIZED = {"rtol": 1e-3, "atol": 5e-3}
DOUBLE = {"rtol": 1e-12, "atol": 1e-14}
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


@dataclass(frozen=True)
class Case:
    """A graph with its inputs and expected outputs."""

    nodes: list[onnx.NodeProto]
    inputs: Tensors
    outputs: Tensors
    constants: Tensors = field(default_factory=dict)
    opset: int = 18
    tolerance: dict[str, float] | None = None
    later_runs: Sequence[tuple[Tensors, Tensors]] = ()
    constants_are_inputs: bool = False
    # Constant name -> (file beside the model, byte offset).
    external: dict[str, tuple[str, int]] = field(default_factory=dict)
    # Store the nodes last to first. The standard forbids this, but published models do it.
    reverse_nodes: bool = False


CASES: list[Callable[[], Case]] = []


def case(build: Callable[[], Case]) -> Callable[[], Case]:
    """Register a case under the name of its function."""
    CASES.append(build)
    return build


def op(kind: str, inputs: str, outputs: str, **attributes: Any) -> onnx.NodeProto:
    """Make a node from space-separated names; "_" stands for an omitted optional input."""
    names = ["" if name == "_" else name for name in inputs.split()]
    return helper.make_node(kind, names, outputs.split(), **attributes)


def f32(values: npt.ArrayLike) -> Array:
    return np.asarray(values, np.float32)


def i64(values: npt.ArrayLike) -> Array:
    return np.asarray(values, np.int64)


def integers(seed: int, low: int, high: int, *shape: int) -> Array:
    """Reproducible integers from low to high inclusive."""
    return np.random.RandomState(seed).randint(low, high + 1, shape, dtype=np.int64)


def quarters(seed: int, *shape: int) -> Array:
    """Reproducible float32 multiples of 1/4 from -4 to 4."""
    return f32(integers(seed, -16, 16, *shape) / 4)


def typed(name: str, element: int, *shape: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element, shape)


def describe(name: str, samples: Sequence[Array]) -> onnx.ValueInfoProto:
    """Declare a value; a dimension that differs between the samples becomes symbolic."""
    shape = [
        sizes[0] if len(set(sizes)) == 1 else f"{name}_{axis}"
        for axis, sizes in enumerate(zip(*(sample.shape for sample in samples), strict=True))
    ]
    element = helper.np_dtype_to_tensor_dtype(samples[0].dtype)
    return helper.make_tensor_value_info(name, element, shape)


def move_to_file(tensor: TensorProto, folder: Path, location: str, offset: int) -> None:
    """Append the tensor's bytes to a side file, filling any gap with a non-zero pattern."""
    path = folder / location
    earlier = path.read_bytes() if path.exists() else b""
    if len(earlier) > offset:
        raise ValueError(f"{tensor.name} overlaps an earlier tensor in {location}")
    path.write_bytes(earlier.ljust(offset, b"\xff") + tensor.raw_data)
    for key, value in (
        ("location", location),
        ("offset", offset),
        ("length", len(tensor.raw_data)),
    ):
        tensor.external_data.add(key=key, value=str(value))
    tensor.data_location = TensorProto.EXTERNAL
    tensor.ClearField("raw_data")


def write_case(folder: Path, summary: str, spec: Case) -> None:
    runs = [(spec.inputs, spec.outputs), *spec.later_runs]
    inputs = [describe(name, [run[0][name] for run in runs]) for name in spec.inputs]
    outputs = [describe(name, [run[1][name] for run in runs]) for name in spec.outputs]
    if spec.constants_are_inputs:
        inputs = [describe(name, [value]) for name, value in spec.constants.items()] + inputs
    constants = [numpy_helper.from_array(value, name) for name, value in spec.constants.items()]
    graph = helper.make_graph(spec.nodes, folder.name, inputs, outputs, constants)
    opsets = [helper.make_opsetid("", spec.opset)]
    ir_version = helper.find_min_ir_version_for(opsets)
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=ir_version, doc_string=summary
    )
    onnx.checker.check_model(model, full_check=True)

    folder.mkdir(parents=True, exist_ok=True)
    if spec.reverse_nodes:
        del model.graph.node[:]
        model.graph.node.extend(reversed(spec.nodes))
    for location, _ in spec.external.values():
        (folder / location).unlink(missing_ok=True)
    for tensor in model.graph.initializer:
        if tensor.name in spec.external:
            move_to_file(tensor, folder, *spec.external[tensor.name])
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    if spec.tolerance is not None:
        (folder / "data.json").write_text(json.dumps(spec.tolerance) + "\n")
    for number, (fed, expected) in enumerate(runs):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir(exist_ok=True)
        for stem, names, values in (
            ("input", spec.inputs, fed),
            ("output", spec.outputs, expected),
        ):
            for index, name in enumerate(names):
                tensor = numpy_helper.from_array(values[name], name)
                (data_set / f"{stem}_{index}.pb").write_bytes(tensor.SerializeToString())
