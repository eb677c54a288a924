"""The folders of ONNX's conformance cases.

`onnx` ships the code that makes its node cases, and not their files. That code is slow, so they are
written once into the build folder: by running this file, or else when they are first asked for.
"""

import json
import warnings
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import onnx
from onnx import numpy_helper

STORE = Path(__file__).resolve().parents[3] / "build" / "conformance"
NODE_CASES = STORE / f"node-{onnx.__version__}"
DATA = Path("onnx", "backend", "test", "data")
SHIPPED = (
    Path(onnx.__file__).parents[1] / DATA / "simple",
    STORE / "onnx-1.22" / DATA / "pytorch-converted",
    STORE / "onnx-1.22" / DATA / "pytorch-operator",
)


def as_message(value, port):
    if isinstance(value, onnx.TensorProto):
        return value
    if port.type.HasField("sequence_type"):
        return numpy_helper.from_list(value, port.name)
    if port.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, port.name)
    return numpy_helper.from_array(np.asarray(value), port.name)


def write_values(folder, stem, values, ports):
    folder.mkdir(parents=True, exist_ok=True)
    for index, (value, port) in enumerate(zip(values, ports, strict=False)):
        (folder / f"{stem}_{index}.pb").write_bytes(as_message(value, port).SerializeToString())


def write_node_cases(root):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    for case in cases:
        folder, graph = root / case.name, case.model.graph
        for number, (inputs, outputs) in enumerate(case.data_sets):
            write_values(folder / f"test_data_set_{number}", "input", inputs, graph.input)
            write_values(folder / f"test_data_set_{number}", "output", outputs, graph.output)
        onnx.save(case.model, folder / "model.onnx")
        (folder / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))


def node_cases():
    if not NODE_CASES.exists():
        STORE.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=STORE) as unfinished:
            write_node_cases(Path(unfinished, "cases"))
            with suppress(OSError):  # Another worker has finished first
                Path(unfinished, "cases").rename(NODE_CASES)
    return sorted(NODE_CASES.iterdir())


def all_cases():
    shipped = (model.parent for folder in SHIPPED for model in sorted(folder.glob("*/model.onnx")))
    return [*node_cases(), *shipped]


if __name__ == "__main__":
    node_cases()
