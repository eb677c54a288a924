"""The verdicts of `make test-gpu`, and its limits of time."""

import os
import sys
import time

import pytest
from gpu_report import Row, summarize_race, summarize_tests
from gpu_suite import run_limited


def faults_of(batch=1, **changes):
    """`changes` are to the fast path's row, which is just fast enough and right."""
    times = {"eager": 4, "eager_channels_last": 3, "graphed": 2, "cuda": 9, "cuda_fast": 2}
    rows = [Row("m", "tf32", batch, way, ms, 2 * ms, error=2e-3) for way, ms in times.items()]
    vars(rows[-1]).update(changes)
    return [fault.partition(": ")[2] for fault in summarize_race(rows)[1]]


def test_targets_hold_against_pytorchs_best_layout():
    assert faults_of() == []
    slow = ["1.20x eager, and the target is 1.5x", "0.80x graphed, and the target is 1.0x"]
    assert faults_of(device_ms=2.5) == slow
    assert faults_of(32, device_ms=2.5) == slow[1:]


@pytest.mark.parametrize("error", [7e-3, float("inf"), float("nan")])
def test_an_error_may_be_only_a_few_times_pytorchs(error):
    assert faults_of(error=5e-3) == []
    assert faults_of(error=error) == [f"cuda_fast is wrong: error {error:.2g}, over 0.006"]


def test_a_failure_meets_no_target():
    faults = faults_of(32, failure="no memory", error=float("inf"))
    assert faults == ["cuda_fast failed: no memory", "no ratio to graphed, and the target is 1.0x"]


def test_a_test_counts_once_and_even_if_it_hangs():
    log = """
a.py::test_x[cuda-1]
[gw0] [ 25%] PASSED a.py::test_x[cuda-1]
[gw1] [ 50%] FAILED a.py::test_x[cuda_fast-1]
[gw1] [ 50%] FAILED a.py::test_x[cuda_fast-1]
[gw2] [ 75%] SKIPPED a.py::test_y[2-cuda_fast]
a.py::test_y[opencl]
"""
    lines = ["Tests on cuda: 1 passed", "Tests on cuda_fast: 1 failed, 1 skipped"]
    lines.append("Tests on opencl: 1 unfinished")
    failed = ["a.py::test_y[opencl] did not end", "a.py::test_x[cuda_fast-1]"]
    assert summarize_tests(log) == (lines, failed)


def test_a_stage_is_stopped_in_time(tmp_path):
    start, command = time.monotonic(), [sys.executable, "-c", "import time; time.sleep(600)"]
    with (tmp_path / "log").open("w") as log:
        assert run_limited(command, dict(os.environ), log, 0.2) == "ran out of time"
        assert run_limited([tmp_path / "absent"], {}, log, 1) == "did not start"
    assert time.monotonic() - start < 60
