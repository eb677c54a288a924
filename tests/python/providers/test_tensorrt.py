"""The TensorRT provider against the stand-in of tests/gpu/tensorrt, which needs no GPU.

TensorRT's headers are in no package that the tests can install, so TensorRT_ROOT has to name an SDK
or a checkout of its sources. CUDAToolkit_ROOT names the toolkit, unless it is in the usual place.
"""

import os
import subprocess
import sys

import pytest
from support import ROOT

STAND_IN = ROOT / "tests/gpu/tensorrt"
TENSORRT = os.environ.get("TensorRT_ROOT")  # noqa: SIM112 (CMake's spelling)
CUDA = os.environ.get("CUDAToolkit_ROOT", "/usr/local/cuda")  # noqa: SIM112


@pytest.mark.slow
@pytest.mark.skipif(not TENSORRT, reason="TensorRT_ROOT does not name TensorRT's headers")
def test_the_calls_follow_the_rules(tmp_path):
    """In a process of its own, since the stand-in takes the place of NVIDIA's driver."""
    subprocess.run([sys.executable, STAND_IN / "build.py", TENSORRT, CUDA, tmp_path], check=True)
    settings = {"TENSORRT_STAND_IN": tmp_path, "GIMBAL_PROVIDER_PATH": tmp_path / "providers"}
    command = [sys.executable, "-m", "pytest", STAND_IN, f"--basetemp={tmp_path / 'tests'}"]
    subprocess.run(command, env=os.environ | settings, check=True)
