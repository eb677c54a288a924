"""replace_onnxruntime(), in an environment that has ONNX Runtime. Each case is a process."""

import re
import sys
from pathlib import Path

import pytest
from command import in_digits_folder, output_of  # noqa: F401
from support import ROOT

REPLACE = "import gimbal; gimbal.replace_onnxruntime()\n"
ENGINE = "import onnxruntime; print(onnxruntime.get_build_info())"
# As onnxruntime-genai does, which never imports the package.
FIND_C_LIBRARY = """
import ctypes, importlib.util, pathlib
folder = importlib.util.find_spec("onnxruntime").submodule_search_locations[0]
(path,) = pathlib.Path(folder, "capi").glob("libonnxruntime.so*")
assert ctypes.CDLL(path).OrtGetApiBase
print("Gimbal" if b"Gimbal" in path.read_bytes() else "another")
"""


def run(script):
    Path("script.py").write_text(script)
    return output_of(sys.executable, "script.py")


def test_the_modules_are_replaced():
    script = """
import os, sys
paths = os.environ["PYTHONPATH"], sys.path.copy(), gimbal.__path__.copy()
gimbal.replace_onnxruntime()
assert paths == (os.environ["PYTHONPATH"], sys.path, gimbal.__path__)
import onnxruntime
import onnxruntime.capi._pybind_state as state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
assert onnxruntime is gimbal and InferenceSession is gimbal.InferenceSession
assert state.NoSuchFile is NoSuchFile is gimbal.NoSuchFile
"""
    assert run(REPLACE + script + FIND_C_LIBRARY) == "Gimbal\n"


def test_the_version_is_the_same_everywhere():
    script = """
import importlib.metadata, onnxruntime
print(onnxruntime.__version__, importlib.metadata.version("onnxruntime"))
"""
    project = (ROOT / "python/stand_in/pyproject.toml").read_text()
    (version,) = re.findall(r'"([\d.]+)\+gimbal', project)
    assert run(REPLACE + script).split() == [version, version]


@pytest.mark.parametrize("script", [ENGINE, FIND_C_LIBRARY], ids=["module", "library"])
def test_a_program_that_is_started_afterwards(script):
    start = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {script!r}])"
    assert run(REPLACE + start).startswith("Gimbal")


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_worker(method):
    script = f"""
import multiprocessing
if __name__ == "__main__":
    {REPLACE}
    worker = multiprocessing.get_context({method!r}).Process(target=exec, args=[{ENGINE!r}])
    worker.start()
    worker.join()
"""
    assert run(script).startswith("Gimbal")


@pytest.mark.parametrize("module", ["onnxruntime", "onnxruntime_genai"])
def test_too_late_raises_and_changes_nothing(module):
    Path("onnxruntime_genai.py").touch()
    script = f"""
import os, sys, {module}, gimbal
paths = os.environ["PYTHONPATH"], sys.path.copy()
try:
    gimbal.replace_onnxruntime()
except RuntimeError as error:
    print(error)
assert paths == (os.environ["PYTHONPATH"], sys.path)
"""
    message, engine = run(script + ENGINE).splitlines()
    assert "too late" in message and f"`{module}`" in message
    assert engine.startswith("ORT")
