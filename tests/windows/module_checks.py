"""Run by a Python for Windows in a copy of examples/digits, with folders of packages."""

import _thread
import ctypes
import os
import shutil
import sys
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path[:0] = sys.argv[1:]

import gimbal  # noqa: E402
import numpy as np  # noqa: E402

assert sys.platform == "win32"
gimbal.replace_onnxruntime()
import onnxruntime  # noqa: E402

build = Path(sys.argv[1]).parent
raises = unittest.TestCase().assertRaisesRegex
images, digits = np.load("batch.npy"), np.load("batch_digits.npy")
repaired = Path.cwd() / "고친.onnx"
gimbal.fix("digits.onnx", repaired)

options = onnxruntime.SessionOptions()
options.enable_profiling, options.profile_file_prefix = True, "자취"
session = onnxruntime.InferenceSession(repaired, options)
repaired.unlink()  # The session has let go of it
with ThreadPoolExecutor(3) as callers:
    for (scores,) in callers.map(lambda _: session.run(None, {"image": images}), range(6)):
        assert (scores.argmax(1) == digits).mean() > 0.9
trace = session.end_profiling()
assert "자취" in trace and os.path.exists(trace)

with raises(gimbal.NoSuchFile, "없음.onnx"):
    onnxruntime.InferenceSession("없음.onnx")

# A program that was linked to ONNX Runtime's import library asks for these by their numbers.
library = ctypes.CDLL(str(build / "onnxruntime.dll"))
for number, name in enumerate(["OrtGetApiBase", "OrtSessionOptionsAppendExecutionProvider_CPU"], 1):
    assert len({ctypes.cast(library[key], ctypes.c_void_p).value for key in (number, name)}) == 1

# These cross without a copy, by a format that depends on the size of `long`.
echo = onnxruntime.InferenceSession("integers.onnx")
wide, narrow = np.array([2**40], np.int64), np.array([-7], np.int32)
for given, got in zip((wide, narrow), echo.run(None, {"a": wide, "b": narrow}), strict=True):
    assert got.dtype == given.dtype and got == -given

options = onnxruntime.SessionOptions()
for name in ("operators.dll", "examples/libexample_operators.dll"):
    options.register_custom_ops_library(shutil.copy(build / name, Path.cwd()))
failing = onnxruntime.InferenceSession("failing.onnx", options)
for how, message in [(2, "thrown by the kernel"), (3, "no std::exception"), (5, "in a task")]:
    with raises(gimbal.RuntimeException, message):
        failing.run(None, {"x": np.full((2, 3), how, np.float32)})
assert (failing.run(None, {"x": np.full((2, 3), -1, np.float32)})[0] == -2).all()

threading.Timer(0.5, _thread.interrupt_main).start()
with raises(KeyboardInterrupt, ""):
    onnxruntime.InferenceSession("endless.onnx").run(None, {})
