"""Weights are packed once, shared, kept 16-bit, and cached; and their files may change."""

import gc
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import gimbal
import ml_dtypes
import numpy as np
import pytest
from support import LEVELS, assert_same, make_model, node, open_session, run, run_reference

import onnx

rng = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return (rng.standard_normal(shape) / np.sqrt(shape[0])).astype(dtype)


def layers(*weights, readers=None):
    """Products in a row, with a Relu between them, and an input for them."""
    readers = readers or range(len(weights))
    nodes = [node("Identity", "x", "r0")]
    for i, weight in enumerate(readers):
        nodes += [node("MatMul", f"r{i} w{weight}", f"p{i}"), node("Relu", f"p{i}", f"r{i + 1}")]
    feeds = {"x": floats(3, len(weights[0]), dtype=weights[0].dtype)}
    constants = {f"w{i}": weight for i, weight in enumerate(weights)}
    return make_model(nodes, feeds, f"r{len(readers)}", constants), feeds


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GIMBAL_CACHE_DIR", raising=False)
    gc.collect()


@pytest.fixture
def load(capsys):
    """Gives a session with how many weights it packed, borrowed and mapped, and its log."""

    def load(model, **config):
        options = gimbal.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 1
        for key, value in config.items():
            options.add_session_config_entry(f"gimbal.{key}", str(value))
        source = model if isinstance(model, str) else model.SerializeToString()
        session = gimbal.InferenceSession(source, options)
        load.log = capsys.readouterr().err
        counts = re.search(r"(\d+) weights were packed, (\d+) shared .* (\d+) mapped", load.log)
        return session, tuple(map(int, counts.groups()))

    return load


def fits(model, limit):
    options = gimbal.SessionOptions()
    options.add_session_config_entry("gimbal.memory_limit", str(int(limit)))
    try:
        gimbal.InferenceSession(model.SerializeToString(), options)
    except gimbal.RuntimeException as error:
        assert "out of memory" in str(error)
        return False
    return True


def test_a_weight_with_four_readers_is_packed_once(load):
    model, feeds = layers(floats(300, 300), readers=[0] * 4)
    session, counts = load(model)
    assert counts == (1, 0, 0)
    assert_same(session.run(None, feeds), run_reference(model, feeds))


def test_sessions_share_equal_weights_and_outlive_each_other(load):
    common = floats(700, 700)
    (first, _), (second, feeds) = layers(common, floats(700, 40)), layers(common, floats(700, 40))
    owner, _ = load(first)
    borrower, counts = load(second)
    assert counts == (1, 1, 0)
    del owner
    assert_same(borrower.run(None, feeds), run_reference(second, feeds))
    assert load(first)[1] == (1, 1, 0)
    del borrower
    assert load(first)[1] == (2, 0, 0)


@pytest.mark.parametrize("place", [0, 1, 7, 8, 15, 16, 65535, 65536, 89999])
def test_one_other_bit_makes_another_weight(load, place):
    weight = floats(300, 300)
    _kept, _ = load(layers(weight)[0])
    weight.view(np.uint32).flat[place] ^= 1 << place % 32
    assert load(layers(weight)[0])[1] == (1, 0, 0)


def test_equal_bytes_in_another_shape_are_another_weight():
    weight = floats(64, 256)
    cases = [layers(weight), layers(weight.reshape(256, 64)), layers(weight.reshape(128, 128))]
    sessions = [open_session(model) for model, _ in cases]
    for session, (model, feeds) in zip(sessions, cases, strict=True):
        assert_same(session.run(None, feeds), run_reference(model, feeds))


def test_sessions_made_at_once_all_get_the_right_weights():
    model, feeds = layers(*(floats(200, 200) for _ in range(4)))
    results = []

    def work():
        results.extend(run(model, feeds) for _ in range(10))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(results, [run_reference(model, feeds)] * 40)


@pytest.mark.parametrize("cache", ["", "cache"])
def test_a_result_is_never_a_shared_weight(load, cache):
    table, feeds = floats(64, 64), {"x": floats(64, 64)}
    nodes = [node("Identity", "w", "copy"), node("Add", "w x")]
    model = make_model(nodes, feeds, "copy y", {"w": table})
    load(model, cache_dir=cache)
    sessions = [load(model, cache_dir=cache)[0] for _ in range(2)]
    for result in sessions[0].run(None, feeds):
        result[...] = 0
    assert_same(sessions[1].run(None, feeds), [table, table + feeds["x"]], 0, 0)


def test_a_borrowed_weight_counts_against_the_limit():
    weight = floats(1024, 1024)
    model, _ = layers(weight)
    _owner = open_session(model)
    assert fits(model, 1.3 * weight.nbytes) and not fits(model, 0.9 * weight.nbytes)


def half_layer(kind, dtype):
    if kind == "MatMul":
        nodes, x, constants = [node("MatMul", "x w")], (5, 1024), {"w": (1024, 1000)}
    elif kind == "Gemm":
        nodes, x, constants = [node("Gemm", "x w", transB=1)], (40, 1024), {"w": (1000, 1024)}
    elif kind == "pointwise":
        nodes, x, constants = [node("Conv", "x w")], (1, 1024, 5, 5), {"w": (1000, 1024, 1, 1)}
    elif kind == "grouped":
        nodes = [node("Conv", "x w", group=2, pads=[1, 1])]
        x, constants = (2, 1024, 19), {"w": (640, 512, 3)}
    else:
        nodes = [node("LSTM", "x w r", hidden_size=384)]
        x, constants = (3, 9, 384), {"w": (1, 1536, 384), "r": (1, 1536, 384)}
    constants = {
        name: (rng.standard_normal(shape) / 32).astype(dtype) for name, shape in constants.items()
    }
    return nodes, {"x": rng.standard_normal(x).astype(dtype)}, constants


def widened(arrays):
    return {name: array.astype(np.float32) for name, array in arrays.items()}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("kind", ["MatMul", "Gemm", "pointwise", "grouped", "LSTM"])
def test_halves_stay_small(kind, dtype):
    nodes, feeds, constants = half_layer(kind, dtype)
    model = make_model(nodes, feeds, constants=constants, opset=22)
    exact = make_model(nodes, widened(feeds), constants=widened(constants))
    (want,) = run_reference(exact, widened(feeds))
    for level in (LEVELS[0], LEVELS[-1]):
        assert_same(run(model, feeds, level, threads=2)[0], want.astype(dtype), 1e-2, 1e-3)
    if kind != "grouped" and kind != "pointwise":  # Those are widened for a moment
        assert fits(model, 1.6 * sum(array.nbytes for array in constants.values()))


def test_halves_that_the_model_casts_are_packed_as_halves(load):
    weight = floats(512, 512, dtype=np.float16)
    _halves, _ = load(layers(weight)[0])
    feeds = {"x": floats(3, 512)}
    nodes = [node("Cast", "w", "wide", to=1), node("MatMul", "x wide")]
    session, counts = load(make_model(nodes, feeds, constants={"w": weight}))
    assert counts == (0, 1, 0)
    assert_same(session.run(None, feeds)[0], feeds["x"] @ weight.astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("head", ["Gemm", "Transpose", "copy", "other", "tiny"])
def test_tied_embeddings_are_held_once(load, head, dtype):
    table, feeds = floats(515, 144, dtype=dtype), {"x": np.array([514, 0, -1, 33, 512] * 8)}
    if head == "tiny":
        table[33, 5] = 1e-39
    copy = table.T.copy()
    if head == "other":
        copy[-1, -1] *= 2
    last = {
        "Gemm": [node("Gemm", "e table", transB=1)],
        "Transpose": [node("Transpose", "table", "t"), node("MatMul", "e t")],
    }.get(head, [node("MatMul", "e copy")])
    nodes = [node("Gather", "table x", "e"), *last]
    session, counts = load(make_model(nodes, feeds, "e y", {"table": table, "copy": copy}))
    is_apart = head == "other" or (head == "tiny" and dtype != np.float16)
    assert counts == (1 + is_apart, 0, 0)
    rows, scores = session.run(None, feeds)
    assert rows.tobytes() == table[feeds["x"]].tobytes()
    assert_same(scores, (rows.astype(float) @ copy.astype(float)).astype(dtype), 1e-2, 1e-5)
    with pytest.raises(gimbal.InvalidArgument, match="515"):
        session.run(None, {"x": np.full(40, 515)})


@pytest.mark.parametrize("level", [LEVELS[0], LEVELS[-1]])
@pytest.mark.parametrize(
    ("op", "x", "w", "attributes"),
    [
        ("MatMul", (40, 64), (64, 64), {}),
        ("MatMul", (2, 5, 64), (2, 64, 64), {}),
        ("Conv", (1, 32, 28, 28), (32, 32, 3, 3), {}),
        ("Conv", (1, 32, 9, 9), (32, 1, 3, 3), {"group": 32}),
        ("Conv", (1, 3, 9, 9), (32, 3, 3, 3), {}),
        ("ConvTranspose", (1, 8, 9, 9), (8, 32, 2, 2), {}),
    ],
)
def test_subnormal_weights_are_zeros_unless_all_are_tiny(op, x, w, attributes, level):
    feeds = {"x": np.full(x, 1e30, np.float32)}
    tiny = (np.abs(rng.standard_normal(w)) * 1e-40).astype(np.float32)

    def result(weights):
        model = make_model([node(op, "x w", **attributes)], feeds, constants={"w": weights})
        return run(model, feeds, level)[0], run_reference(model, feeds)[0]

    assert_same(*result(tiny), 1e-2, 0)
    tiny.flat[0] = 1e-10
    got, exact = result(tiny)
    assert (exact < 1).any() and exact.all() and not got[exact < 1].any()


# The cache


def cached_files(suffix=".weights"):
    return sorted(Path("cache").glob(f"*{suffix}"))


def settle():
    """Until a file's times can be relied on."""
    time.sleep(0.03)


@pytest.fixture
def saved():
    model, feeds = layers(floats(300, 300), floats(300, 200))
    onnx.save(model, "m.onnx")
    settle()
    return feeds, run_reference(model, feeds)


def answers(load, saved, **config):
    session, counts = load("m.onnx", cache_dir="cache", **config)
    assert_same(session.run(None, saved[0]), saved[1])
    return counts


def test_a_later_session_maps_its_weights(load, saved):
    assert [answers(load, saved) for _ in range(3)] == [(2, 0, 0), (0, 0, 2), (0, 0, 2)]
    os.rename("cache", "old")
    shutil.copytree("old", "cache")
    shutil.copy("m.onnx", "copy.onnx")
    assert load("copy.onnx", cache_dir="cache")[1] == (0, 0, 2)


def test_other_options_add_to_the_file(load, saved):
    counts = [answers(load, saved, winograd=flag) for flag in (1, 0, 1, 0)]
    assert counts == [(2, 0, 0), (2, 0, 0), (0, 0, 2), (0, 0, 2)] and len(cached_files()) == 1


def test_nothing_is_written_without_a_folder(load, saved, monkeypatch):
    load("m.onnx")
    monkeypatch.setenv("GIMBAL_CACHE_DIR", "cache")
    load("m.onnx", cache_dir="")
    assert os.listdir() == ["m.onnx"]
    load("m.onnx")
    assert cached_files()


@pytest.mark.parametrize("external", [False, True])
def test_a_model_rewritten_in_place_with_its_old_time_is_noticed(load, external):
    for _ in range(3):
        model, feeds = layers(floats(300, 300))
        want, changed = run_reference(model, feeds), "m.data" if external else "m.onnx"
        if external and os.path.exists(changed):
            Path(changed).write_bytes(model.graph.initializer[0].raw_data)
        else:
            onnx.save(model, "m.onnx", save_as_external_data=external, location="m.data")
        os.utime(changed, ns=(10**18 + 1, 10**18 + 1))
        settle()
        assert [answers(load, (feeds, want)) for _ in range(2)] == [(1, 0, 0), (0, 0, 1)]


@pytest.mark.parametrize(
    "place", [0, 16, 32, 48, 56, 64, 100, 200, 5000, -1, "cut", "empty", "longer"]
)
def test_a_damaged_file_is_rebuilt(load, saved, place):
    for _ in range(2):
        answers(load, saved)
        settle()
    (path,) = cached_files()
    data = bytearray(path.read_bytes())
    if isinstance(place, int):
        data[place] ^= 0x40
    else:
        data = {"cut": data[:-4096], "empty": b"", "longer": data + b"\0"}[place]
    path.chmod(0o600)
    path.write_bytes(data)
    assert [answers(load, saved) for _ in range(2)] == [(2, 0, 0), (0, 0, 2)]


def test_a_damaged_note_is_ignored(load, saved):
    answers(load, saved)
    (note,) = cached_files(".note")
    note.chmod(0o600)
    note.write_bytes(bytes(len(note.read_bytes())))
    assert answers(load, saved) == (0, 0, 2)


def test_each_instruction_set_has_its_own_file(load, saved):
    script = "import gimbal; gimbal.InferenceSession('m.onnx')"
    settings = {"GIMBAL_ISA": "wide", "GIMBAL_CACHE_DIR": "cache"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)
    assert answers(load, saved) == (2, 0, 0) and len(cached_files()) == 2


def test_a_folder_that_cannot_be_written_gives_a_warning(load, saved):
    Path("cache").write_text("mine")
    assert answers(load, saved) == (2, 0, 0)
    assert "the weights are not cached" in load.log and Path("cache").read_text() == "mine"


def test_a_full_disk_leaves_nothing_behind(saved):
    script = """if True:
        import gimbal, resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
        gimbal.InferenceSession('m.onnx')"""
    environment = os.environ | {"GIMBAL_CACHE_DIR": "cache"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.returncode == 0 and b"not cached" in done.stderr
    assert {path.suffix for path in Path("cache").iterdir()} <= {".note"}


def test_the_oldest_files_make_room(load, monkeypatch):
    monkeypatch.setenv("GIMBAL_CACHE_LIMIT", "1M")
    Path("cache").mkdir()
    Path("cache/gimbal-notes.weights").write_bytes(bytes(2 << 20))
    models = [layers(floats(300, 300))[0] for _ in range(4)]
    for model in models:
        load(model, cache_dir="cache")
        settle()
    assert len(cached_files()) == 3 and Path("cache/gimbal-notes.weights").exists()
    assert [load(model, cache_dir="cache")[1][2] for model in models[:0:-1]] == [1, 1, 0]


@pytest.mark.parametrize(("own", "cached"), [(0o644, 0o444), (0o640, 0o400)])
def test_the_cache_is_as_private_as_the_model(load, saved, own, cached):
    os.chmod("m.onnx", own)
    former = os.umask(0o022)
    answers(load, saved)
    os.umask(former)
    assert cached_files()[0].stat().st_mode & 0o777 == cached
    assert Path("cache").stat().st_mode & 0o777 == 0o700


def test_every_format_comes_back_from_the_cache(load):
    feeds = {"x": floats(2, 32, 12, 12), "ids": np.array([3, 1])}
    constants = {
        "k": floats(32, 32, 3, 3),
        "d": floats(32, 1, 3, 3),
        "shape": [-1, 32],
        "table": floats(100, 32),
        "bytes": rng.integers(-128, 128, (32, 70)).astype(np.int8),
        "nibbles": rng.integers(0, 256, (24, 1, 16)).astype(np.uint8),
        "scales": floats(24),
    }
    nodes = [
        node("Conv", "x k", "a"),
        node("Conv", "a d", "b", group=32),
        node("Reshape", "b shape", "rows"),
        node("DynamicQuantizeLinear", "rows", "q scale zero"),
        node("MatMulInteger", "q bytes zero", "sums"),
        node(
            "MatMulNBits", "rows nibbles scales", domain="com.microsoft", K=32, N=24, block_size=32
        ),
        node("Gather", "table ids", "picked"),
    ]
    model = make_model(nodes, feeds, "sums y picked", constants)
    want = run(model, feeds)
    assert load(model, cache_dir="cache")[1] == (5, 0, 0)
    session, counts = load(model, cache_dir="cache")
    assert counts == (0, 0, 5)
    assert_same(session.run(None, feeds), want, 0, 0)
