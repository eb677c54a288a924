"""The default threads and memory limit, on made-up processors and in made-up cgroups."""

from pathlib import Path

import pytest
from command import call, error_of, in_digits_folder, preloadable  # noqa: F401

pytestmark = pytest.mark.unsanitized
RUN = ("run", "digits.onnx", "seven.npy")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return preloadable(
        Path(__file__).with_name("fake_machine.c"), tmp_path_factory.mktemp("library")
    )


@pytest.fixture(autouse=True)
def machine(monkeypatch, library, in_digits_folder):  # noqa: F811
    monkeypatch.setenv("LD_PRELOAD", library)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    write({"affinity": "8 0 1 2 3 4 5 6 7"})


def write(files, folder=""):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(f"{text}\n")


def join(path, *hierarchies, root="/"):
    """Each hierarchy is its controllers, or "" for version 2."""
    mounts = [f"1 0 0:1 / / rw - overlay overlay rw,lowerdir={'layer:' * 2000}"]
    for controllers in hierarchies:
        point = f"/sys/fs/cgroup/{controllers}".rstrip("/")
        kind = f"cgroup cgroup rw,{controllers}" if controllers else "cgroup2 none rw"
        mounts.append(f"2 1 0:2 {root} {point} rw shared:3 - {kind}")
    groups = [f"{int(bool(controllers))}:{controllers}:{path}" for controllers in hierarchies]
    write({"cgroup": "\n".join(groups), "mountinfo": "\n".join(mounts)}, "proc/self")


def quota(group, cpus):
    return {f"{group}/cpu.cfs_quota_us": int(cpus * 50000), f"{group}/cpu.cfs_period_us": 50000}


def assert_threads(count):
    assert f"on {count} intra-op" in call(*RUN, "--log-level", "info").stderr


@pytest.mark.parametrize(
    ("hierarchies", "files", "threads"),
    [
        ([""], {"pod/app/cpu.max": "max 100000"}, 8),
        ([""], {"pod/app/cpu.max": "150000 100000"}, 2),
        ([""], {"pod/app/cpu.max": "max 100000", "pod/cpu.max": "50000 100000"}, 1),
        (["cpu"], quota("cpu", 1), 1),
        (["cpu"], quota("cpu/pod/app", -1) | quota("cpu/pod/other", 1), 8),
        (["cpuset", "cpu,cpuacct", ""], quota("cpu,cpuacct/pod/app", 2.5), 3),
        (["cpuacct,cpu"], quota("cpuacct,cpu/pod/app", 6) | quota("cpuacct,cpu/pod", 4), 4),
        (["cpuacct", "cpuset"], quota("cpuacct/pod", 1) | quota("cpuset/pod", 1), 8),
    ],
)
def test_a_quota(hierarchies, files, threads):
    join("/pod/app", *hierarchies)
    write(files, "sys/fs/cgroup")
    assert_threads(threads)


@pytest.mark.parametrize(
    ("path", "root", "threads"),
    [
        ("/", "/", 5),
        ("/pod/app", "/pod/app", 5),
        ("/pod/app/job", "/pod/app", 2),
        (r"/a\x2db c/job", r"/a\134x2db\040c", 2),
        ("/pod/apple", "/pod/app", 8),
    ],
)
def test_a_container_whose_root_is_a_group(path, root, threads):
    join(path, "cpu", root=root)
    write(quota("cpu", 5) | quota("cpu/job", 2), "sys/fs/cgroup")
    assert_threads(threads)


@pytest.mark.parametrize(
    ("affinity", "cores", "threads"),
    [
        ("8 0 1 2 3 4 5 6 7", ["0,4", "1,5", "2,6", "3,7"], 4),
        ("8 1 4 5 6", ["0,4", "1,5", "2,6", "3,7"], 3),
        ("8 0 1 2 3 4 5 6 7", ["0-1", "2-3", "4", "5", "6", "7"], 6),
        ("8 0 1 2 3 4 5 6 7", ["0-1,4-5", "2-3,6-7"], 2),
        ("20000 0 1500 1501 19999", ["1500-1501"], 3),
    ],
)
def test_a_thread_for_each_core_that_is_allowed(affinity, cores, threads):
    write({"affinity": affinity})
    for core in cores:
        for span in core.split(","):
            for cpu in range(int(span.split("-")[0]), int(span.split("-")[-1]) + 1):
                write({f"cpu{cpu}/topology/thread_siblings_list": core}, "sys/devices/system/cpu")
    assert_threads(threads)


@pytest.mark.parametrize(
    "files",
    [
        {"pod/app/memory.max": "max", "pod/memory.max": 65536},
        {"memory/memory.limit_in_bytes": 65536},
        {
            "memory/pod/app/memory.limit_in_bytes": 2**63 - 4096,
            "memory/pod/memory.limit_in_bytes": 65536,
        },
        {"memory/memory.stat": "cache 4096\nhierarchical_memory_limit 65536\ntotal_cache 1"},
    ],
)
def test_memory(files):
    join("/pod/app", "memory", "")
    write(files, "sys/fs/cgroup")
    assert "would pass the memory limit of 65536" in error_of(*RUN)
