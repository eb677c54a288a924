"""How the module behaves inside a long-lived process. Most checks get a process of their own."""

import copy
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from host_checks import CHECKS, WEIGHTS, open_session, run
from support import gimbal, make_model, node

import onnx
from onnx import helper


@pytest.fixture
def model(tmp_path):
    """y = relu(x @ w) @ w + table[at], with the constants in a file beside the model."""
    nodes = [
        node("MatMul", "x w", "a"),
        node("Relu", "a", "b"),
        node("MatMul", "b w", "c"),
        node("Gather", "table at", "row"),
        node("Add", "c row"),
    ]
    inputs, shapes = {"x": WEIGHTS, "at": np.zeros(1, np.int64)}, {"x": ["batch", len(WEIGHTS)]}
    made = make_model(nodes, inputs, constants={"w": WEIGHTS, "table": WEIGHTS}, shapes=shapes)
    onnx.save(made, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    return tmp_path / "model.onnx"


def python(*arguments):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OMP_")}
    environment["OPENBLAS_NUM_THREADS"] = "1"
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=pytest.mark.unsanitized) if "memory" in n else n for n in CHECKS],
)
def test_manners(name, model):
    python(Path(__file__).with_name("host_checks.py"), name, model)


def test_a_pickle_carries_the_model_weights_and_options(model, monkeypatch):
    monkeypatch.chdir(model.parent)
    options = gimbal.SessionOptions(intra_op_num_threads=1, optimized_model_filepath="saved.onnx")
    options.add_free_dimension_override_by_name("batch", 16)
    session = gimbal.InferenceSession(model.name, options)
    options.intra_op_num_threads = 5
    monkeypatch.chdir("/")
    packed = pickle.dumps(session)
    for path in model.parent.iterdir():
        path.unlink()
    monkeypatch.chdir(model.parent)

    again = copy.deepcopy(pickle.loads(packed))
    run(again)
    assert again.get_inputs()[0].shape[0] == 16
    assert again.get_session_options().intra_op_num_threads == 1
    assert not list(model.parent.iterdir())


@pytest.mark.parametrize("name", ["model.onnx", "weights.bin"])
def test_a_changed_file_is_not_pickled(model, name):
    session, path = open_session(model), model.with_name(name)
    assert str(model.parent) not in Path("/proc/self/maps").read_text()
    path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(gimbal.Fail, match=f"{name}' has changed"):
        pickle.dumps(session)
    run(session)


def endless_model():
    body = helper.make_graph(
        [node("Identity", "going", "still"), node("Sin", "before", "after")],
        "body",
        [
            helper.make_tensor_value_info("turn", onnx.TensorProto.INT64, []),
            helper.make_tensor_value_info("going", onnx.TensorProto.BOOL, []),
            helper.make_tensor_value_info("before", onnx.TensorProto.FLOAT, [1]),
        ],
        [onnx.ValueInfoProto(name="still"), onnx.ValueInfoProto(name="after")],
    )
    inputs = {"turns": np.array(0), "x": np.ones(1, np.float32)}
    return make_model([node("Loop", "turns _ x", body=body)], inputs).SerializeToString()


def test_another_thread_terminates_a_run():
    session, options = gimbal.InferenceSession(endless_model()), gimbal.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(gimbal.Fail):
        session.run(None, {"turns": 2**62, "x": [1.0]}, options)


def test_ctrl_c_interrupts_a_run(tmp_path):
    (tmp_path / "endless.onnx").write_bytes(endless_model())
    script = """
import os, signal, sys, threading, gimbal
signal.signal(signal.SIGINT, signal.default_int_handler)
session = gimbal.InferenceSession(sys.argv[1])
threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    session.run(None, {"turns": 2**62, "x": [1.0]})
except KeyboardInterrupt:
    print(session.run(None, {"turns": 0, "x": [1.0]})[0])
"""
    assert python("-c", script, tmp_path / "endless.onnx") == "[1.]\n"


def test_ctrl_c_interrupts_the_making_of_a_session(tmp_path):
    """The model is saved only after all these products have been folded."""
    nodes = [node("MatMul", f"v{step} v0", f"v{step + 1}") for step in range(3000)]
    nodes = [node("Add", "column row", "v0"), *nodes, node("Add", "x v3000")]
    constants = {"column": np.zeros((1000, 1), np.float32), "row": np.zeros(1000, np.float32)}
    onnx.save(make_model(nodes, {"x": WEIGHTS[0, :1]}, constants=constants), tmp_path / "m.onnx")
    script = """
import os, signal, sys, threading, gimbal
signal.signal(signal.SIGINT, signal.default_int_handler)
options = gimbal.SessionOptions(intra_op_num_threads=1, optimized_model_filepath=sys.argv[2])
threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    gimbal.InferenceSession(sys.argv[1], options)
except KeyboardInterrupt:
    print(os.path.exists(sys.argv[2]))
"""
    assert python("-c", script, tmp_path / "m.onnx", tmp_path / "saved.onnx") == "False\n"
