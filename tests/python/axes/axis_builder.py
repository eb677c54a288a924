"""Builds tiny models for axis_cases.py, with sizes, names and weights drawn from a seed.

Kinds:
  frozen       right at `baked_rows`; a declaration or a constant stands in the way of other counts
  silent       accepts other row counts, and gives a wrong shape or wrong values without an error
  healthy      right at every row count; must be neither flagged nor changed
  unbatchable  no edit of shapes makes the rows independent; the right answer is a refusal

`culprits` names the nodes to edit, or for an unbatchable model the node to blame. In a shape, None
marks the batch axis.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET = 17
IR_VERSION = 8
SYMBOLS = ("batch", "N", "batch_size", "rows", "bsz", "unk__7", "s0")

Kind = Literal["frozen", "silent", "healthy", "unbatchable"]
Shape = Sequence[int | None]


@dataclass(frozen=True)
class Case:
    name: str
    kind: Kind
    cause: str
    build: Callable[[Builder], None]
    rows: int | None  # a row count the case depends on; None lets the seed choose one above 1
    fixed: bool  # the inputs declare the baked row count instead of a symbol
    family: str  # cases of one family share widths, names and weights


class Builder:
    def __init__(self, case: Case, seed: int) -> None:
        self.case, self.seed = case, seed
        rng = self.rng("sizes")
        self.symbol = str(rng.choice(SYMBOLS))
        self.seq, self.width, self.classes = (int(n) for n in rng.permutation(np.arange(3, 9))[:3])
        self.heads = int(rng.integers(2, 5))
        self.rows = case.rows or int(rng.choice([2, 3, 4, 6, 7]))
        self.nodes: list[onnx.NodeProto] = []
        self.graph = helper.make_graph([], case.family, [], [])
        self.inputs: list[dict[str, Any]] = []
        self.outputs: list[dict[str, Any]] = []
        self.culprits: list[str] = []
        self.opset = OPSET
        self.names_made = 0
        self.weights_made = 0

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(
            [self.seed, zlib.crc32(f"{self.case.family}/{purpose}".encode())]
        )

    def name(self, stem: str) -> str:
        self.names_made += 1
        return f"{stem}_{self.rng(f'name{self.names_made}').integers(4096):03x}{self.names_made}"

    def declare(
        self, name: str, shape: Shape, fixed: bool, dtype: int = TensorProto.FLOAT
    ) -> onnx.ValueInfoProto:
        batch = self.rows if fixed else self.symbol
        return helper.make_tensor_value_info(
            name, dtype, [batch if d is None else d for d in shape]
        )

    def input(self, *shape: int | None, name: str = "x") -> str:
        self.graph.input.append(self.declare(name, shape, self.case.fixed))
        axis = shape.index(None) if None in shape else None
        self.inputs.append(
            {"name": name, "batch_axis": axis, "shape": list(shape), "dtype": "float32"}
        )
        return name

    def output(self, value: str, *shape: int | None, stale: bool = False) -> None:
        self.graph.output.append(self.declare(value, shape, self.case.fixed or stale))
        self.outputs.append(
            {"name": value, "batch_axis": shape.index(None) if None in shape else None}
        )

    def const(self, array: np.ndarray) -> str:
        name = self.name("c")
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def ints(self, *values: int) -> str:
        return self.const(np.array(values, np.int64))

    def random(self, *shape: int) -> np.ndarray:
        self.weights_made += 1
        return self.rng(f"weight{self.weights_made}").normal(0, 0.5, shape).astype(np.float32)

    def multi(
        self, op_type: str, inputs: Sequence[str], count: int, culprit: bool, **attrs: Any
    ) -> list[str]:
        name = self.name(op_type)
        outputs = [f"{name}_out{k}" for k in range(count)]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, name, **attrs))
        if culprit:
            self.culprits.append(name)
        return outputs

    def op(self, op_type: str, *inputs: str, culprit: bool = False, **attrs: Any) -> str:
        return self.multi(op_type, inputs, 1, culprit, **attrs)[0]

    def dense(self, x: str, n_in: int, n_out: int) -> str:
        return self.op("Tanh", self.op("MatMul", x, self.const(self.random(n_in, n_out))))

    def live_rows(self) -> str:
        first = self.inputs[0]
        return self.op(
            "Shape", first["name"], start=first["batch_axis"], end=first["batch_axis"] + 1
        )

    def sized(self, *dims: int | None, times: int = 1) -> str:
        """A shape tensor in which None stands for rows * times."""
        return self.ints(*(self.rows * times if d is None else d for d in dims))

    def reshape(self, x: str, *dims: int | None, times: int = 1) -> str:
        return self.op("Reshape", x, self.sized(*dims, times=times), culprit=True)

    def per_row(self, row: np.ndarray, axis: int = 0) -> str:
        """`row` repeated for every row of the batch, and folded into one constant."""
        return self.const(np.repeat(row, self.rows, axis))

    def qdq(self, x: str) -> str:
        params = self.const(np.array(1 / 32, np.float32)), self.const(np.array(128, np.uint8))
        return self.op("DequantizeLinear", self.op("QuantizeLinear", x, *params), *params)

    def subgraph(
        self, inputs: list[onnx.ValueInfoProto], body: Callable[[], dict[str, int]]
    ) -> onnx.GraphProto:
        """`body` adds the nodes and returns the element type of each output."""
        outer, self.nodes = self.nodes, []
        outputs = [
            helper.make_tensor_value_info(name, dtype, None) for name, dtype in body().items()
        ]
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, self.name("body"), inputs, outputs)

    def finish(self) -> onnx.ModelProto:
        """Build the case, with outputs named y0, y1 and so on."""
        self.case.build(self)
        renamed = {entry["name"]: f"y{k}" for k, entry in enumerate(self.outputs)}
        for node in self.nodes:
            for names in (node.input, node.output):
                names[:] = [renamed.get(n, n) for n in names]
        for entry, declared in zip(self.outputs, self.graph.output, strict=True):
            entry["name"] = declared.name = renamed[declared.name]
        self.graph.node.extend(self.nodes)
        return helper.make_model(
            self.graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=IR_VERSION
        )


CASES: list[Case] = []
Build = Callable[[Builder], None]


def case(
    kind: Kind, rows: int | None = None, fixed: bool = False, family: str = ""
) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        cause = " ".join((build.__doc__ or "").split())
        CASES.append(
            Case(build.__name__, kind, cause, build, rows, fixed, family or build.__name__)
        )
        return build

    return register


def write(spec: Case, seed: int, out_dir: Path) -> dict[str, Any]:
    shipped = Builder(spec, seed)
    file = f"{spec.name}.onnx"
    onnx.save(shipped.finish(), out_dir / file)
    return {
        "name": spec.name,
        "file": file,
        "kind": spec.kind,
        "cause": spec.cause,
        "inputs": shipped.inputs,
        "outputs": shipped.outputs,
        "baked_rows": None if spec.kind == "healthy" else shipped.rows,
        "culprits": shipped.culprits,
    }
