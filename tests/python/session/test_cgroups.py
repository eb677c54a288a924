"""The default threads and memory limit, in made-up cgroups."""

import os
from pathlib import Path

import pytest
from command import call, error_of, in_digits_folder, preloadable  # noqa: F401

pytestmark = pytest.mark.unsanitized
RUN = ("run", "digits.onnx", "seven.npy")


@pytest.fixture
def cgroup(monkeypatch, tmp_path):
    monkeypatch.setenv("LD_PRELOAD", preloadable("fake_cgroups.c", tmp_path))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def write(files):
        files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in (files | {"proc/self/cgroup": "0::/pod/app"}).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    ("files", "most"),
    [
        ({"pod/app/cpu.max": "max 100000"}, 10**6),
        ({"pod/app/cpu.max": "150000 100000"}, 2),
        ({"pod/app/cpu.max": "max 100000", "pod/cpu.max": "50000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": 100000, "cpu/cpu.cfs_period_us": 100000}, 1),
    ],
)
def test_threads(cgroup, files, most):
    cgroup(files)
    threads = min(most, len(os.sched_getaffinity(0)))
    assert f"on {threads} intra-op" in call(*RUN, "--log-level", "info").stderr


@pytest.mark.parametrize("name", ["pod/memory.max", "memory/memory.limit_in_bytes"])
def test_memory(cgroup, name):
    cgroup({"pod/app/memory.max": "max", name: 65536})
    assert "would pass the memory limit of 65536" in error_of(*RUN)
