"""The ROCm driver's calls, against a stand-in for HIP. It is no evidence of any answer."""

import os
import re
import subprocess
import sys

import pytest
from support import ROOT
from test_gpu_sources import find

pytestmark = pytest.mark.slow
SCRIPT = """
import ctypes, sys, gimbal, numpy as np, pytest
from provider_support import open_on
from support import make_model, node

hip = ctypes.CDLL(sys.argv[1])
launches = ctypes.c_int.in_dll(hip, "stand_in_launches")
feeds = {"x": np.ones(5, np.float32)}
session = open_on("ROCMExecutionProvider", make_model([node("Relu", "x")], feeds))
session.run(None, feeds)
assert launches.value == 1
with pytest.raises(Exception, match="ROCm device memory is exhausted"):
    gimbal.OrtValue.ortvalue_from_shape_and_type([1 << 28], np.float32, "rocm", 0)
assert hip.hipGetLastError() == 0
session.run(None, feeds)
assert launches.value == 2
"""


def test_the_calls_follow_hips_rules(tmp_path):
    """In a process of its own, since the stand-in takes the place of HIP."""
    header = find("include/hip/hip_version.h")
    major = re.search(r"#define HIP_VERSION_MAJOR (\d+)", header.read_text())[1]
    library = tmp_path / f"libamdhip64.so.{major}"
    source, include = ROOT / "tests/gpu/hip_stand_in.c", header.parents[1]
    command = ["cc", "-shared", "-fPIC", "-idirafter", include, source, "-o", library]
    subprocess.run(command, check=True)
    (tmp_path / f"libhiprtc.so.{major}").symlink_to(library)
    settings = {"LD_LIBRARY_PATH": tmp_path, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", SCRIPT, library], env=os.environ | settings, check=True)
