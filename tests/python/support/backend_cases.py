"""Runs a folder in the layout of ONNX's backend tests."""

import json

import numpy as np
from support import open_session

import onnx
from onnx import numpy_helper


def read_value(path, declared):
    data = path.read_bytes()
    if declared.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(data))
    if declared.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(data))
    return numpy_helper.to_array(onnx.TensorProto.FromString(data))


def compare(got, want, rtol, atol):
    if want is None:
        assert got is None
        return
    if isinstance(want, list):
        for got_item, want_item in zip(got, want, strict=True):
            compare(got_item, want_item, rtol, atol)
        return
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind in "iubO":
        same = np.asarray(got == want)
    else:
        rtol = max(rtol, 2**-6) if want.dtype.name == "bfloat16" else rtol
        wide = np.complex128 if want.dtype.kind == "c" else np.float64
        same = np.isclose(got.astype(wide), want.astype(wide), rtol, atol, equal_nan=True)
    assert same.all(), f"got {got[~same][:3].tolist()}, expected {want[~same][:3].tolist()}"


def run_case(folder, level):
    tolerance = {"rtol": 1e-3, "atol": 1e-7}
    if (folder / "data.json").exists():
        tolerance |= json.loads((folder / "data.json").read_text())
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]

    session = open_session(folder / "model.onnx", level)
    data_sets = sorted(folder.glob("test_data_set_*"))
    assert data_sets
    for data in data_sets:
        feeds = {
            value.name: read_value(data / f"input_{k}.pb", value.type)
            for k, value in enumerate(inputs)
            if (data / f"input_{k}.pb").exists()
        }
        wanted = [read_value(data / f"output_{k}.pb", v.type) for k, v in enumerate(graph.output)]
        compare(session.run(None, feeds), wanted, tolerance["rtol"], tolerance["atol"])
