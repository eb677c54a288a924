"""Scoring on a real Ray cluster, on loopback."""

import contextlib
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from command import in_digits_folder  # noqa: F401
from support import ROOT, gimbal, make_model, node, run_ort

import onnx

pytestmark = pytest.mark.slow
X = np.random.default_rng(0).standard_normal((6, 4), np.float32)


@pytest.fixture(scope="module")
def score():
    import ray
    from gimbal._ray_start import start_on_loopback
    from gimbal.ray import score

    start_on_loopback(num_cpus=3, object_store_memory=300 << 20)
    yield score
    ray.shutdown()


def write_table(path, **columns):
    import pyarrow
    import pyarrow.parquet

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    lists = {name: np.asarray(x, object).tolist() for name, x in columns.items()}
    pyarrow.parquet.write_table(pyarrow.table(lists), path)


def read_table(folder):
    import pyarrow.parquet

    return pyarrow.parquet.read_table(folder).sort_by("id").to_pydict()


def saved(nodes, shape=("batch", 4), example=X, outputs="y", **constants):
    model = make_model(nodes, {"x": example}, outputs, constants, shapes={"x": shape})
    onnx.save(model, "model.onnx")
    return "model.onnx"


def busy_workers():
    """The CPU time of each of our Ray's processes that is scoring a block."""
    import psutil

    found = {}
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if re.match(r"ray::MapWorker.*\.submit", " ".join(child.cmdline())):
                found[child.pid] = child.cpu_times().user
    return found


def kill_a_busy_worker(job):
    first_seen = {}
    while not job.done():
        for pid, seconds in busy_workers().items():
            if seconds - first_seen.setdefault(pid, seconds) > 0.3:
                os.kill(pid, signal.SIGKILL)
                return True
        time.sleep(0.01)
    return False


def test_the_page(score):
    pixels = np.load("batch.npy")
    write_table("images/0.parquet", id=range(32), pixels=pixels.reshape(32, 64))
    page = (ROOT / "docs" / "ray.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    table = read_table("predictions")
    assert list(table) == ["id", "probability"] and table["id"] == list(range(32))
    (want,) = run_ort("digits.batch.onnx", {"image": pixels})
    np.testing.assert_allclose(table["probability"], want, atol=1e-5)
    assert Path("predictions/_SUCCESS").exists()


def test_every_row_comes_out_once_when_a_worker_is_killed(score):
    files, rows, wide = 24, 500, 1024
    rng = np.random.default_rng(1)
    x = rng.standard_normal((files * rows, 4), np.float32)
    for i in range(files):
        ids = np.arange(i * rows, (i + 1) * rows)
        write_table(f"data/{i}.parquet", id=ids, x=x[ids])
    # Each product with the identity only takes time.
    first = rng.standard_normal((4, wide), np.float32)
    nodes = [node("MatMul", "x first", "h0")]
    nodes += [node("MatMul", f"h{i} same", f"h{i + 1}") for i in range(24)]
    nodes += [node("ReduceMax", "h24 axes", keepdims=0)]
    model = saved(nodes, first=first, same=np.eye(wide, dtype=np.float32), axes=[1])

    with ThreadPoolExecutor() as threads:
        job = threads.submit(score, model, "data", "out", keys="id")
        was_killed = kill_a_busy_worker(job)
        job.result()
    assert was_killed
    table = read_table("out")
    assert table["id"] == list(range(len(x)))
    np.testing.assert_allclose(table["y"], (x @ first).max(1), rtol=1e-4)


def test_a_block_that_always_kills_its_worker_ends_the_job(score, monkeypatch, tmp_path):
    import ray.exceptions

    deaths = tmp_path / "deaths"

    class Doomed:
        def __init__(self, job):
            pass

        def __call__(self, batch):
            with deaths.open("a") as file:
                file.write("x")
            os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr("gimbal.ray._Worker", Doomed)
    write_table("data/0.parquet", id=range(6), x=X)
    with pytest.raises(ray.exceptions.RayActorError):
        score(saved([node("Relu", "x")]), "data", "out", keys="id", workers=1)
    assert 2 <= len(deaths.read_text()) <= 4 and not Path("out").exists()


def test_files_are_read_whatever_their_names(score):
    names = [
        "_day=1/000000_0",
        "_day=1/é #?%41.pq",
        "_day=2/a.parquet",
        "_day=2/_temporary/b.parquet",
    ]
    for i, name in enumerate(names):
        write_table(f"data/{name}", id=[i], x=X[i : i + 1])
    for name in "_SUCCESS", "_day=1/_SUCCESS", "_day=1/.000000_0.crc":
        Path("data", name).touch()
    model = saved([node("Neg", "x")])
    score(model, "data", "out", keys=["id", "_day"])
    assert read_table("out") == {"id": [0, 1, 2], "_day": ["1", "1", "2"], "y": (-X[:3]).tolist()}

    for content in "", "id,x\n3,0.5\n":
        Path("data/_day=2/more.csv").write_text(content)
        with pytest.raises(Exception, match=r"more\.csv"):
            score(model, "data", "again", keys="id")
        assert not Path("again").exists()


@pytest.mark.parametrize(
    ("nodes", "workers", "want"),
    [
        ([(0, 0)], None, (1, 1)),
        ([(0, 0)], 20, (20, 1)),
        ([(0, 8), (9, 100), (8, 100)], None, (16, 1)),
        ([(9, 100), (8, 100)], 3, (3, 4)),
        ([(9, 2), (8, 2)], None, (4, 4)),
        ([(9, 2)], 3, "the memory for 2"),
    ],
)
def test_workers_fit_the_cores_and_the_memory(nodes, workers, want, monkeypatch):
    from gimbal.ray import _share_of_cores

    cluster = [
        {"Alive": True, "Resources": {"CPU": cpus, "memory": gb << 30}} for cpus, gb in nodes
    ]
    monkeypatch.setattr("ray.nodes", lambda: cluster)
    if isinstance(want, str):
        with pytest.raises(gimbal.InvalidArgument, match=want):
            _share_of_cores(workers, 1 << 30)
    else:
        assert _share_of_cores(workers, 1 << 30) == want


def test_batches_on_other_axes_with_one_worker_on_all_cores(score):
    steps = np.arange(6 * 3 * 4).reshape(6, 3, 4)
    nodes = [node("Transpose", "x", perm=[0, 2, 1]), node("Shape", "x", "sizes")]
    model = saved(nodes, (3, "batch", 4), steps.astype(np.int32), "y sizes")
    write_table("data/0.parquet", id=list("abcdef"), x=steps, unused=range(6))
    score(model, ["data/0.parquet"], Path("out"), keys=["id"], outputs=["y"], workers=1)
    assert read_table("out") == {"id": list("abcdef"), "y": steps.tolist()}


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([node("Softmax", "x", axis=0)], "unbatchable"),
        ([node("Reshape", "x one_row")], "silent.*gimbal fix"),
    ],
)
def test_a_model_that_would_mix_rows_is_refused(score, nodes, words):
    with pytest.raises(gimbal.InvalidArgument, match=f"(?s){words}"):
        score(saved(nodes, one_row=[1, -1]), "data", "out", keys="id")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"keys": "key"}, "no column 'key'; it has"),
        ({"keys": "y"}, "both a key and an output"),
        ({"columns": {"z": "x"}}, "no input 'z'"),
        ({"outputs": ["z"]}, "no output 'z'"),
        ({"workers": 3}, "the cluster has 3"),
        ({"output": "data"}, "exists already"),
        ({"columns": {"x": "ragged"}}, "'ragged' has lists of 1 to 4 elements"),
    ],
)
def test_a_fault_is_named_and_nothing_is_written(score, keywords, words):
    write_table("data/0.parquet", id=range(6), x=X, ragged=[[1.0]] + [[1.0] * 4] * 5)
    with pytest.raises(Exception, match=words):
        score(saved([node("Relu", "x")]), "data", **{"output": "out", "keys": "id"} | keywords)
    assert not Path("out").exists() and os.listdir("data") == ["0.parquet"]


@pytest.mark.parametrize(
    ("values", "dtype", "words"),
    [
        ([[1, 2], None], "f4", "has nulls"),
        ([[1, None]], "f4", "has nulls"),
        ([300], "u1", "values that are not uint8"),
        ([0.5], "i8", "values that are not int64"),
        (["1"], "f4", "holds string"),
        ([np.inf, 1e5], "f2", "too large for float16"),
        ([np.datetime64(1, "s")], "f4", "holds timestamp"),
    ],
)
def test_a_column_is_never_misread(values, dtype, words):
    import pyarrow
    from gimbal._columns import to_tensor

    with pytest.raises(gimbal.InvalidArgument, match=words):
        to_tensor("c", pyarrow.chunked_array([values]), np.dtype(dtype), [])
