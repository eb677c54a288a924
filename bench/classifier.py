"""A logistic regression as skl2onnx converts it by default, with a dict for each row."""

import os
import statistics
import time
from typing import Any

import numpy as np
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import gimbal
import onnxruntime

ROUNDS = 50


def microseconds(session: Any, x: Any) -> float:
    """Of the processor, for one run."""
    runs, start = 200 if len(x) == 1 else 4, time.thread_time()
    for _ in range(runs):
        session.run(None, {"X": x})
    return 1e6 * (time.thread_time() - start) / runs


def main() -> None:
    x = np.random.default_rng(0).standard_normal((2000, 20), np.float32)
    print(f"classes   rows  ORT {onnxruntime.__version__}, µs  Gimbal, µs")
    for classes in (2, 3, 20):
        fitted = LogisticRegression().fit(x, x[:, :classes].argmax(1))
        model, sessions = to_onnx(fitted, x).SerializeToString(), []
        for runtime in (onnxruntime, gimbal):
            options = runtime.SessionOptions()
            options.intra_op_num_threads = 1
            sessions.append(runtime.InferenceSession(model, options))
        for rows in (1, len(x)):
            rounds = [[microseconds(one, x[:rows]) for one in sessions] for _ in range(ROUNDS)]
            theirs, ours = map(statistics.median, zip(*rounds, strict=True))
            print(f"{classes:7} {rows:6} {theirs:15.1f} {ours:11.1f}")


if __name__ == "__main__":
    main()
