"""NaN, infinite, huge, subnormal and mask-like data, and a check of results against float64 NumPy.

Each oracle gives a result and the size of what lies in its own window, and errors are measured
against that.
"""

import json
import math
from collections import Counter
from pathlib import Path

import gimbal
import numpy as np
import pytest
from fusion_graphs import VIEWS
from numpy.lib.stride_tricks import sliding_window_view

LARGEST = float(np.finfo(np.float32).max)
OUTLIERS = {"NaN": np.nan, "+inf": np.inf, "-inf": -np.inf, "lowest": -LARGEST, "1e6": 1e6}
OUTLIERS |= {"-9999": -9999}
FACTORS = {"huge": 1e30, "tiny": 1e-25, "subnormal": 1e-40, "hole": 0}


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def floats(rng, *shape, scale=1.0):
    return np.float32(rng.standard_normal(shape) * scale)


def filters(rng, *shape):
    return floats(rng, *shape, scale=math.prod(shape[1:]) ** -0.5)


def odd_forms(rng, x, axis=-2):
    """Yields a name and `x` with two outliers, with half of `axis` scaled, or as a mask."""
    yield "ordinary", x
    for name, outlier in OUTLIERS.items():
        odd = x.copy()
        odd.flat[rng.integers(x.size, size=2)] = outlier
        yield name, odd
    size = x.shape[axis]
    half = slice(size // 4, size // 4 + (size + 1) // 2)
    for name, factor in FACTORS.items():
        odd = x.copy()
        odd.swapaxes(0, axis)[half] *= np.float32(factor)
        yield name, odd
    yield "mask", np.float32(odd > 0)


def assert_within(got, want, size, tolerance, name):
    """Sums whose window is near the largest float may overflow on their way."""
    assert got.shape == want.shape
    size = np.broadcast_to(size, want.shape)
    bound = tolerance * np.where(np.isfinite(size), size, abs(want)) + np.where(size > 0, 1e-37, 0)
    right = np.isfinite(want) & (abs(got - want) <= bound)
    right |= (got == np.float32(want)) | (np.isnan(got) & np.isnan(want))
    right |= np.isfinite(size) & (size > LARGEST) & ~np.isfinite(got)
    right |= got == np.float32(want * (1 + tolerance))
    wrong = ~right
    message = f"{name}: {wrong.sum()} such as {got[wrong][:3]} for {want[wrong][:3]}"
    assert not wrong.sum(), message


def open_graph(graph, output, winograd=True, profile=None, opset=21):
    options = gimbal.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("gimbal.winograd", str(int(winograd)))
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    return gimbal.InferenceSession(graph.model(output, opset=opset).SerializeToString(), options)


@pytest.fixture
def check(rng, tmp_path):
    """Makes each float input odd in turn. `kernels` are those that must run, besides Transpose."""

    def check(graph, output, kernels, oracle, tolerance=1e-5, axis=-2, odd=None, opset=21):
        session = open_graph(graph, output, profile=tmp_path / "profile", opset=opset)
        session.run(None, graph.feeds)
        events = json.loads(Path(session.end_profiling()).read_text())
        ran = Counter(event["args"]["kernel"] for event in events if event["cat"] == "Node")
        assert {k: n for k, n in ran.items() if k not in {*VIEWS, "Transpose"}} == kernels
        for key in odd or graph.feeds:
            for name, x in odd_forms(rng, graph.feeds[key], axis):
                feeds = graph.feeds | {key: x}
                want, size = oracle(**{k: v.astype(float) for k, v in feeds.items()})
                assert_within(session.run(None, feeds)[0], want, size, tolerance, f"{name} {key}")

    return check


def norm(x, axis=-1):
    return np.sqrt((x * x).sum(axis, keepdims=True))


def relu(x):
    return np.maximum(x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def windows(x, side, stride=1, dilation=1, pad=0, filler=0):
    """[image, channel, row, column, tap row, tap column]"""
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=filler)
    view = sliding_window_view(x, [(side - 1) * dilation + 1] * 2, (2, 3))
    return view[:, :, ::stride, ::stride, ::dilation, ::dilation]
