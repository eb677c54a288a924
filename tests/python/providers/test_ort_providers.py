"""Providers and their memory through libonnxruntime.so, from a client built on ORT's header."""

import os
import shutil
import subprocess
from pathlib import Path

import gimbal
import numpy as np
import pytest
from support import BUILD, ROOT, make_model, node

import onnx

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory, fake_folder):
    folder = tmp_path_factory.mktemp("client")
    for name in ("cuda", "rocm", "tensorrt", "openvino"):
        plugin = folder / f"libgimbal_provider_{name}.so"
        shutil.copy(fake_folder / "libgimbal_provider_fake.so", plugin)
    feeds = {"x": np.zeros((1, 2), np.float32)}
    onnx.save(make_model([node("Neg", "x")], feeds, shapes={"x": ["rows", 2]}), folder / "neg.onnx")
    headers = Path(os.environ["ORT_PREFIX"]) / "include/onnxruntime/core/session"
    command = ["cc", ROOT / "tests/providers/ort_client.c", "-I", headers, "-o", folder / "client"]
    command += ["-L", BUILD / "compat", f"-Wl,-rpath,{BUILD}/compat", "-lonnxruntime", "-ldl"]
    subprocess.run(command, check=True)
    return folder


def run_client(folder, *arguments):
    environment = os.environ | {"GIMBAL_PROVIDER_PATH": str(folder)}
    command = [folder / "client", *arguments]
    done = subprocess.run(command, env=environment, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_form_of_options_reaches_the_provider(folder):
    run_client(folder, "options", folder)


@pytest.mark.parametrize(
    ("provider", "memory"),
    [
        ("CUDA", "Cuda"),
        ("CUDA", "CudaPinned"),
        ("ROCM", "Hip"),
        ("Tensorrt", "Cuda"),
        ("OpenCL", "OpenCL"),
        ("OpenCL", "OpenCLPinned"),
    ],
)
def test_values_stay_in_the_memory_that_they_are_bound_to(folder, provider, memory):
    if provider == "OpenCL" and "OpenCLExecutionProvider" not in gimbal.get_available_providers():
        pytest.skip("needs an OpenCL device")
    run_client(folder, provider, memory, folder / "neg.onnx")
