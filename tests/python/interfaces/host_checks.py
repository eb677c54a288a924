"""Checks that each need a fresh process: `python host_checks.py CHECK MODEL`."""

import gc
import os
import queue
import signal
import sys
import time
from pathlib import Path

import gimbal
import numpy as np

WIDTH = 512
WEIGHTS = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32)


def open_session(model, threads=2, spinning="1"):
    options = gimbal.SessionOptions(intra_op_num_threads=threads)
    options.add_session_config_entry("session.intra_op.allow_spinning", spinning)
    return gimbal.InferenceSession(model, options)


def run(session, rows=16):
    y = session.run(None, {"x": np.ones((rows, WIDTH), np.float32), "at": np.zeros(1, np.int64)})[0]
    want = (np.maximum(WEIGHTS.sum(0), 0)[:, None] * WEIGHTS).sum(0) + WEIGHTS[0]
    np.testing.assert_allclose(y[-1], want, rtol=1e-3, atol=1e-2)


def run_later(session):
    failures, feeds = queue.Queue(), {"x": WEIGHTS[:1], "at": np.zeros(1, np.int64)}
    session.run_async(None, feeds, lambda results, user, failure: failures.put(failure), None)
    assert failures.get(timeout=60) == ""


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def rests_between_runs(model):
    session = open_session(model)
    idle = 0.0
    for _ in range(10):
        run(session)
        start = time.process_time()
        time.sleep(0.05)
        idle += time.process_time() - start
    assert idle < 0.05, f"{idle} s of CPU time in half a second of rest"


def stays_on_its_cpus(model):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    before = set(os.listdir("/proc/self/task"))
    session = open_session(model, threads=0)
    run(session)
    assert set(os.listdir("/proc/self/task")) == before, "started workers on one allowed CPU"


def works_after_fork(model):
    session = open_session(model, spinning="0")
    run(session)
    run_later(session)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        run(session)
        run_later(session)
        del session
        gc.collect()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, "the child failed or hung"


def survives_replaced_files(model):
    session = open_session(model)
    for path in model.parent.iterdir():
        path.write_bytes(b"")
    run(session)


def returns_memory_after_a_spike(model):
    session = open_session(model)
    run(session)
    before = resident_megabytes()
    run(session, rows=20_000)
    for _ in range(200):
        run(session)
    assert resident_megabytes() < before + 20, f"{resident_megabytes() - before:.0f} MB still held"


CHECKS = {
    check.__name__: check
    for check in (
        rests_between_runs,
        stays_on_its_cpus,
        works_after_fork,
        survives_replaced_files,
        returns_memory_after_a_spike,
    )
}

if __name__ == "__main__":
    CHECKS[sys.argv[1]](Path(sys.argv[2]))
