"""Run in examples/digits, on any system, with only the two wheels installed."""

import subprocess
import tempfile

import gimbal
import numpy as np
import onnxruntime

assert onnxruntime.InferenceSession is gimbal.InferenceSession
with tempfile.TemporaryDirectory() as folder:
    subprocess.run(["gimbal", "fix", "digits.onnx", "-o", f"{folder}/open.onnx"], check=True)
    session = onnxruntime.InferenceSession(f"{folder}/open.onnx")
(scores,) = session.run(None, {"image": np.load("batch.npy")})
assert (scores.argmax(1) == np.load("batch_digits.npy")).mean() > 0.9
