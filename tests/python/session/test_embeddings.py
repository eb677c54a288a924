"""A large embedding table stays in its data file, and a transposed one is not copied."""

import os
import time
from pathlib import Path

import gimbal
import numpy as np
import pytest
from support import assert_same, make_model, node, open_session

import onnx

ROWS, COLUMNS = 8192, 512
IDS = {"ids": np.array([[0, ROWS - 1, -2, 77] * 10] * 2)}
DATA = Path("m.data")


@pytest.fixture(scope="module")
def table():
    return np.random.default_rng(0).standard_normal((ROWS, COLUMNS), np.float32)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GIMBAL_CACHE_DIR", raising=False)


def load(nodes, constants, limit, outputs="y", external=True):
    model = make_model(nodes, IDS, outputs, constants)
    onnx.save(model, "m.onnx", save_as_external_data=external, location=DATA.name)
    time.sleep(0.05)  # The times of a file that has only just been written prove nothing.
    options = gimbal.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 4
    options.add_session_config_entry("gimbal.memory_limit", str(limit << 20))
    return gimbal.InferenceSession("m.onnx", options)


def lookup(table, limit=8, **settings):
    constants = {"before": np.ones(333, np.float32), "table": table}
    return load([node("Gather", "table ids")], constants, limit, "y before", **settings)


def assert_looks_up(session, table):
    assert session.run(["y"], IDS)[0].tobytes() == table[IDS["ids"]].tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_table_in_a_data_file_takes_no_memory(table, dtype):
    table = table.view(dtype)
    session = lookup(table)
    assert_looks_up(session, table)
    with pytest.raises(gimbal.InvalidArgument, match=str(ROWS)):
        session.run(None, {"ids": np.full((2, 40), ROWS)})


def test_the_file_may_be_renamed_replaced_or_protected(table):
    descriptors = len(os.listdir("/proc/self/fd"))
    session = lookup(table)
    DATA.chmod(0o400)
    assert_looks_up(session, table)
    DATA.rename("old").unlink()
    DATA.write_bytes(b"another")
    assert_looks_up(session, table)
    del session
    assert len(os.listdir("/proc/self/fd")) == descriptors


@pytest.mark.parametrize("change", ["cut", "one byte", "copied with its times"])
def test_a_file_that_is_written_fails_the_run(table, change):
    session, before = lookup(table), DATA.stat()
    with DATA.open("r+b") as file:
        if change == "cut":
            file.truncate(100)
        else:
            file.seek(5000 if change == "one byte" else 0)
            file.write(b"x" if change == "one byte" else bytes(before.st_size))
    if change == "copied with its times":
        os.utime(DATA, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(Exception, match=r"m\.data.* has been changed"):
        session.run(None, IDS)


def test_a_table_in_the_model_itself_is_copied(table):
    session = lookup(table, limit=40, external=False)
    Path("m.onnx").write_bytes(b"")
    assert_looks_up(session, table)


@pytest.mark.parametrize("transposed_for", ["Gather", "MatMul"])
def test_a_tied_table_is_not_transposed(table, transposed_for):
    rows, columns = ("t", "w") if transposed_for == "Gather" else ("w", "t")
    nodes = [
        node("Transpose", "w", "t"),
        node("Gather", f"{rows} ids"),
        node("MatMul", f"y {columns}", "p"),
        node("Add", "p bias", "scores"),
    ]
    constants = {"w": table.T.copy() if rows == "t" else table, "bias": table[:, 0].copy()}
    session = load(nodes, constants, 28, "y scores")
    DATA.write_bytes(b"")
    assert_looks_up(session, table)
    want = table[IDS["ids"]] @ table.T + table[:, 0]
    assert_same(session.run(["scores"], IDS)[0], want, 1e-4, 1e-3)


@pytest.mark.parametrize("odd", [1e-42, np.inf, 3e38])
def test_rows_of_transposed_weights_keep_what_packing_would_change(table, odd):
    table = table[:300, :301].copy()
    table[-1, -1] = odd
    nodes = [node("Transpose", "w", "t"), node("Gather", "t ids"), node("MatMul", "y w", "p")]
    feeds = {"ids": np.array([299, 0])}
    session = open_session(make_model(nodes, feeds, "y p", {"w": table.T.copy()}))
    assert session.run(None, feeds)[0].tobytes() == table[[299, 0]].tobytes()
