"""The conformance cases with their inputs made constants: every operator is folded and saved."""

import pytest
from backend_cases import compare, read_value
from model_files import save_optimized
from support import open_session
from test_conformance import cases

import onnx


@pytest.mark.slow
@pytest.mark.parametrize("case", [param for param in cases() if not param.marks])
def test_case_with_constant_inputs(case, tmp_path):
    model, data = onnx.load(case / "model.onnx"), case / "test_data_set_0"
    graph, feeds = model.graph, {}
    given = {stored.name for stored in graph.initializer}
    for index, port in enumerate([port for port in graph.input if port.name not in given]):
        if port.type.HasField("tensor_type"):
            graph.initializer.append(onnx.load_tensor(data / f"input_{index}.pb"))
            graph.initializer[-1].name = port.name
        else:
            feeds[port.name] = read_value(data / f"input_{index}.pb", port.type)
    containers = [port for port in graph.input if port.name in feeds]
    del graph.input[:]
    graph.input.extend(containers)
    model.ir_version = max(model.ir_version, 4)

    saved = save_optimized(model, tmp_path)
    onnx.checker.check_model(saved, full_check=True)
    wanted = [read_value(data / f"output_{k}.pb", port.type) for k, port in enumerate(graph.output)]
    compare(open_session(saved, "ORT_DISABLE_ALL").run(None, feeds), wanted, 1e-3, 1e-4)
