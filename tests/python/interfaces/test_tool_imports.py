"""Which tools `onnxruntime` gives, with ONNX Runtime and without. Each case is a process."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import gimbal, make_model, node, onnxruntime

import onnx

REPLACE = "import sys, gimbal; gimbal.replace_onnxruntime()\n"


def output_of(script, *arguments, flags=(), **settings):
    command = [sys.executable, *flags, "-c", REPLACE + script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def alone(tmp_path, monkeypatch):
    """Runs a script where only Gimbal and NumPy are installed, and what an uninstalled ORT left."""
    site = Path(np.__file__).parents[1]
    for package in (Path(gimbal.__file__).parent, *site.glob("numpy*")):
        (tmp_path / package.name).symlink_to(package)
    (tmp_path / "onnxruntime/quantization/__pycache__").mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return lambda script: output_of(script, flags=["-S"])


def test_installed_tools_run_on_gimbal(tmp_path):
    feeds, weights = {"x": np.ones((1, 32), np.float32)}, {"w": np.eye(32, dtype=np.float32)}
    onnx.save(make_model([node("MatMul", "x w")], feeds, constants=weights), tmp_path / "m.onnx")
    script = """
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
import onnxruntime.backend
quantization.quantize_dynamic("m.onnx", "int8.onnx")
quantizer = MatMulNBitsQuantizer("m.onnx")
quantizer.process()
print(quantization.__file__, onnxruntime.backend.__file__, sep="\\n")
for model in (onnx.load("int8.onnx"), quantizer.model.model):
    print(*(node.op_type for node in model.graph.node if "MatMul" in node.op_type))
print(hasattr(sys.modules["onnxruntime.capi._pybind_state"], "get_all_operator_schema"))
"""
    *files, int8, int4, has_own_engine = output_of(script, cwd=tmp_path).splitlines()
    assert {Path(file).parents[1] for file in files} == {Path(onnxruntime.__file__).parent}
    assert (int8, int4, has_own_engine) == ("MatMulInteger", "MatMulNBits", "False")


def test_gimbals_tools_stand_in_under_both_names(alone):
    script = """
import importlib.util
import onnxruntime.backend.backend
from onnxruntime import quantization
from onnxruntime.quantization.quantize import quantize
from onnxruntime.quantization.preprocess import quant_pre_process
from onnxruntime.transformers.io_binding_helper import TypeHelper
import gimbal.quantization.quant_utils as own
assert quantization.quantize is quantize and quantization.QuantType is own.QuantType
assert quantization.quant_pre_process is quant_pre_process
assert onnxruntime.backend.supports_device("CPU") and not hasattr(onnxruntime, "datasets")
assert importlib.util.find_spec("onnxruntime.training") is None
print(TypeHelper.__module__)
"""
    assert alone(script) == "gimbal.transformers.io_binding_helper\n"


def test_a_missing_tool_names_its_substitute(alone):
    attempts = {
        "from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference": "gimbal.infer",
        "from onnxruntime.transformers import float16": "onnxconverter_common",
        "from onnxruntime.quantization import get_qdq_config": "quantize_static",
        "import onnxruntime.quantization.execution_providers.qnn": "quantize_static",
        "import runpy; runpy.run_module('onnxruntime.tools.make_dynamic_shape_fixed')": ".pin",
        "from onnxruntime.transformers.optimizer import optimize_model as f; f('m')": "as it is",
        "from onnxruntime.quantization import CalibraterBase as C; type('D', (C,), {})()": "Base:",
    }
    script = f"""
for attempt in {list(attempts)}:
    try:
        exec(attempt)
    except (ImportError, NotImplementedError) as error:
        print(error)
"""
    for message, advice in zip(alone(script).splitlines(), attempts.values(), strict=True):
        assert message.startswith("Gimbal does not have") and advice in message
