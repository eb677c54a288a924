"""Running the command `gimbal`, and other programs."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from support import BUILD, ROOT, make_model, node

import onnx

DIGITS = ROOT / "examples" / "digits"


@pytest.fixture(autouse=True)
def in_digits_folder(tmp_path, monkeypatch):
    """A test module that imports this works in a copy of the example's folder."""
    shutil.copytree(DIGITS, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def _finished(command, status):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def output_of(*command):
    return _finished(command, 0).stdout


def preloadable(source, folder):
    """Builds a C file of tests/python/session for LD_PRELOAD."""
    library = str(folder / "preload.so")
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE"]
    output_of("cc", *flags, ROOT / "tests" / "python" / "session" / source, "-o", library)
    return library


def call(*words, status=0):
    return _finished([BUILD / "gimbal", *words], status)


def call_json(*words, status=0):
    return json.loads(call(*words, "--json", status=status).stdout)


def error_of(*words, status=1):
    done = call(*words, status=status)
    assert not done.stdout and "error: " in done.stderr
    return done.stderr


def save_identity(example, shape=None):
    shapes = {"x": shape} if shape else None
    model = make_model([node("Identity", "x")], {"x": example}, opset=25, shapes=shapes)
    onnx.save(model, "model.onnx")


def passed_through(*words):
    call("run", "model.onnx", *words, "-o", "out")
    return np.load("out/y.npy")
