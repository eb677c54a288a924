"""The command line of the races on models of a few nodes: [THREADS [NAME...]]."""

import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from builder import Builder
from race import ratio_to_onnxruntime, session_engine

Case = Callable[[Builder], object]  # Adds the feeds and the nodes of a model


def ratio(case: Case, threads: int, path: Path) -> float:
    g = Builder()
    case(g)
    path.write_bytes(g.finish_with_feeds())
    ours, peer = (
        session_engine(name, path, threads, g.feeds) for name in ("gimbal", "onnxruntime")
    )
    np.testing.assert_allclose(ours(), peer(), atol=1e-3)
    return ratio_to_onnxruntime(path, threads, g.feeds)


def race_cases(cases: Mapping[str, Case]) -> None:
    threads = int(sys.argv[1]) if sys.argv[1:] else 1
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[2:] or cases:
            print(f"{name:24} {ratio(cases[name], threads, Path(folder, 'model.onnx')):.2f}x")
