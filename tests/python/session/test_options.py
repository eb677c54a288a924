"""Each option acts, is refused by name, or is listed as a hint."""

import json
import os
import queue
import re
import threading
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, gimbal, make_model, node, run_reference

import onnx
from onnx import TensorProto, helper

X = np.arange(6, dtype=np.float32).reshape(2, 3)
NEGATION = make_model([node("Neg", "x")], {"x": X})
FLUSH = {"session.set_denormal_as_zero": "1"}
AFFINITIES = "session.intra_op_thread_affinities"


def session_of(model=NEGATION, entries=(), **members):
    options = gimbal.SessionOptions(**{"intra_op_num_threads": 1} | members)
    for key, value in dict(entries).items():
        options.add_session_config_entry(key, value)
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return gimbal.InferenceSession(source, options)


def steps_of(model, feeds, tmp_path, entries=(), **members):
    members |= {"enable_profiling": True, "profile_file_prefix": str(tmp_path / "trace")}
    session = session_of(model, entries, **members)
    session.run(None, feeds)
    events = json.loads(Path(session.end_profiling()).read_text())
    return [event["args"]["op_name"] for event in events if event["cat"] == "Node"]


def thread_ids():
    return {int(name) for name in os.listdir("/proc/self/task")}


def test_the_manual_lists_every_key():
    table = re.findall(r'^    \{"([\w.*]+)"', (ROOT / "src/api/option_table.c").read_text(), re.M)
    listed = re.findall(r"`([a-z]+\.[\w.*]+)`", (ROOT / "docs/options.md").read_text())
    assert set(table) == set(listed) - {"gimbal.h"}


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("gimbal.winogard", "0", 'no option "gimbal.winogard"'),
        ("gimbal.winograd", "no", "must be 0 or 1"),
        ("gimbal.precision", "float16", '"float16", but must be one of float32, bfloat16'),
        ("gimbal.precision", "1", '"1", but must be one of float32, bfloat16'),
        ("gimbal.threads", "1025", "from 0 to 1024"),
        ("gimbal.threads", " 2", "from 0 to 1024"),
        ("gimbal.level", "4", "one of disable, basic"),
        ("session.set_denormal_as_zero", "true", "must be 0 or 1"),
        ("session.graph_optimization_level", "most", "one of disable_all"),
    ],
)
def test_a_bad_key_or_value_is_named(key, value, words):
    with pytest.raises(gimbal.InvalidArgument, match=words):
        session_of(entries={key: value})


@pytest.mark.parametrize(
    ("key", "refused", "harmless"),
    [
        ("session.save_model_format", "ORT", "ONNX"),
        ("session.load_model_format", "GGUF", "ORT"),
        ("ep.context_enable", "1", "0"),
        ("session.gqa_value_layout", "BNHS", "BNSH"),
        ("session.collect_node_memory_stats_to_file", "stats.csv", ""),
    ],
)
def test_what_cannot_be_done_is_refused(key, refused, harmless):
    with pytest.raises(gimbal.NotImplemented, match=key):
        session_of(entries={key: refused})
    session_of(entries={key: harmless})


def test_only_unknown_keys_of_the_runtime_are_warned_of(capsys):
    session_of(
        entries={"app.own": "7", "session.disable_prepacking": "1", "mlas.use_lut_gemm": "1"}
    )
    assert not capsys.readouterr().err
    session_of(entries={"session.disable_prepackin": "1"})
    assert '"session.disable_prepackin"' in capsys.readouterr().err


@pytest.mark.parametrize("threads", [1, 3])
def test_subnormals_are_flushed_in_every_thread_and_only_there(threads):
    tiny = np.full(1 << 20, 1e-39, np.float32)
    model = make_model([node("Add", "x x")], {"x": tiny})
    flushing, exact = (
        session_of(model, each, intra_op_num_threads=threads) for each in (FLUSH, ())
    )
    assert not flushing.run(None, {"x": tiny})[0].view(np.int32).any()
    assert (tiny + tiny).view(np.int32).all()
    assert exact.run(None, {"x": tiny})[0].view(np.int32).all()


def test_subnormals_are_flushed_in_folded_constants():
    nodes = [node("Mul", "tiny huge", "k"), node("Add", "x k")]
    constants = {"tiny": np.float32(1e-39), "huge": np.float32(1e38)}
    model = make_model(nodes, {"x": X}, constants=constants)
    assert session_of(model, FLUSH).run(None, {"x": X})[0][0, 0] == 0
    assert session_of(model).run(None, {"x": X})[0][0, 0] == pytest.approx(0.1, 1e-4)


@pytest.mark.parametrize("name", ["t", "y"])
@pytest.mark.parametrize(
    ("element", "shape", "is_true"),
    [
        (TensorProto.FLOAT, ["rows", 3], True),
        (TensorProto.FLOAT, None, True),
        (TensorProto.FLOAT, [2, 4], False),
        (TensorProto.FLOAT, [6], False),
    ],
)
def test_strict_inference_refuses_a_false_claim(name, element, shape, is_true):
    model = make_model([node("Neg", "x", "t"), node("Abs", "t")], {"x": X})
    claim = model.graph.output[0] if name == "y" else model.graph.value_info.add()
    claim.CopyFrom(helper.make_tensor_value_info(name, element, shape))
    session_of(model)
    strict = {"session.strict_shape_type_inference": "1"}
    if is_true:
        session_of(model, strict)
    else:
        with pytest.raises(gimbal.InvalidGraph, match=rf'"{name}" is declared as .* \[2,3\]'):
            session_of(model, strict)


def test_the_cpu_can_be_forbidden():
    with pytest.raises(gimbal.Fail, match="the CPU is the only provider"):
        session_of(entries={"session.disable_cpu_ep_fallback": "1"})


@pytest.mark.usefixtures("fake")
def test_a_provider_can_be_required_to_take_and_run_every_node():
    def on_provider(operators, key="session.disable_cpu_ep_fallback"):
        model = make_model([node("Mul", "x x", "t"), node("Neg", "t")], {"x": X})
        options = gimbal.SessionOptions(log_severity_level=4)
        options.add_session_config_entry(key, "1")
        providers = [("FakeExecutionProvider", {"operators": operators})]
        return gimbal.InferenceSession(model.SerializeToString(), options, providers)

    np.testing.assert_array_equal(on_provider("Mul Neg").run(None, {"x": X})[0], -X * X)
    with pytest.raises(gimbal.Fail, match=r"Neg.* is left to the CPU"):
        on_provider("Mul")
    with pytest.raises(Exception, match="cannot do this run"):
        on_provider("Mul Neg fail_to_run").run(None, {"x": X})
    with pytest.raises(gimbal.Fail, match="providers compile"):
        on_provider("Mul Neg", "session.disable_model_compile")


def test_quantized_operators_can_be_left_unfused(tmp_path):
    nodes = [
        node("QuantizeLinear", "x scale", "q"),
        node("DequantizeLinear", "q scale", "a"),
        node("DequantizeLinear", "w scale", "b"),
        node("MatMul", "a b", "c"),
        node("QuantizeLinear", "c scale"),
    ]
    constants = {"scale": np.float32(0.5), "w": np.ones((3, 4), np.int8)}
    model, unfused = (
        make_model(nodes, {"x": X}, constants=constants),
        {"session.disable_quant_qdq": "1"},
    )
    assert "DequantizeLinear" not in steps_of(model, {"x": X}, tmp_path)
    assert "DequantizeLinear" in steps_of(model, {"x": X}, tmp_path, unfused)


def test_folding_keeps_to_its_limit(tmp_path):
    k = np.ones(4096, np.float32)
    model = make_model([node("Neg", "k", "t"), node("Add", "x t")], {"x": k}, constants={"k": k})
    for limit, nodes in (k.nbytes, 1), (k.nbytes - 1, 2):
        entries = {"optimization.constant_folding_max_output_size_in_bytes": str(limit)}
        session_of(model, entries | {"session.optimized_model_filepath": str(tmp_path / "m.onnx")})
        assert len(onnx.load(tmp_path / "m.onnx").graph.node) == nodes


@pytest.mark.parametrize("level", ["disable_all", "ORT_DISABLE_ALL", "0"])
def test_a_key_sets_what_its_member_does(level, tmp_path):
    model = make_model(
        [node("MatMul", "x w", "t"), node("Relu", "t")], {"x": X}, constants={"w": X.T}
    )
    assert len(steps_of(model, {"x": X}, tmp_path)) == 1
    assert (
        len(steps_of(model, {"x": X}, tmp_path, {"session.graph_optimization_level": level})) == 2
    )


def test_a_saved_model_is_fused_at_the_level_that_it_was_saved_at(tmp_path):
    model = make_model(
        [node("MatMul", "x w", "t"), node("Relu", "t")], {"x": X}, constants={"w": X.T}
    )
    helper.set_model_props(model, {"licence": "MIT"})
    levels, path = gimbal.GraphOptimizationLevel, str(tmp_path / "saved.onnx")
    plain = {"graph_optimization_level": levels.ORT_DISABLE_ALL}
    onnx.save(model, path)
    for level, steps in (levels.ORT_ENABLE_BASIC, 2), (levels.ORT_ENABLE_ALL, 1), (0, 1):
        session_of(path, optimized_model_filepath=path, graph_optimization_level=level)
        assert len(steps_of(path, {"x": X}, tmp_path, **plain)) == steps
    onnx.checker.check_model(path)
    session = session_of(path, **plain)
    assert session.get_modelmeta().custom_metadata_map == {"licence": "MIT"}
    np.testing.assert_allclose(session.run(None, {"x": X}), run_reference(model, {"x": X}))


def test_workers_keep_to_their_affinities():
    own, before = os.sched_getaffinity(0), thread_ids()
    first, last = min(own), max(own)
    entries = {AFFINITIES: f"{last + 1};{first + 1}-{first + 1},{last + 1}"}
    session = session_of(entries=entries, intra_op_num_threads=0)
    workers = sorted(thread_ids() - before)
    assert [os.sched_getaffinity(worker) for worker in workers] == [{last}, {first, last}]
    assert os.sched_getaffinity(0) == own and session.run(None, {"x": X})


@pytest.mark.parametrize(
    ("affinities", "words"),
    [
        *((text, "counted from 1") for text in ("0", "1;", "2-1", "1,,2", "one", "1 ", "99999")),
        ("1;2", "2 threads need 1"),
        ("4096", "no processor that this process may use"),
    ],
)
def test_affinities_that_cannot_hold_are_refused(affinities, words):
    with pytest.raises(gimbal.InvalidArgument, match=words):
        session_of(entries={AFFINITIES: affinities}, intra_op_num_threads=2)


def test_sessions_share_threads():
    gimbal.set_global_thread_pool_sizes(3)
    try:
        before = thread_ids()
        sessions = [
            session_of(intra_op_num_threads=n, use_per_session_threads=False) for n in range(5)
        ]
        assert len(thread_ids() - before) == 2
    finally:
        gimbal.set_global_thread_pool_sizes()
    assert all((session.run(None, {"x": X})[0] == -X).all() for session in sessions)


def test_waiting_runs_take_no_threads():
    session, may_finish, answers = session_of(), threading.Event(), queue.Queue()
    before = threading.active_count()
    for turn in range(30):
        session.run_async(None, {"x": X}, lambda *got: answers.put(may_finish.wait() and got), turn)
    added = threading.active_count() - before
    may_finish.set()
    assert sorted(answers.get(timeout=60)[1] for _ in range(30)) == list(range(30))
    assert added <= 2


def test_loading_is_cancelled():
    options = gimbal.SessionOptions()
    options.set_load_cancellation_flag(True)
    with pytest.raises(gimbal.ModelLoadCanceled):
        gimbal.InferenceSession(NEGATION.SerializeToString(), options)
    options.set_load_cancellation_flag(False)
    gimbal.InferenceSession(NEGATION.SerializeToString(), options)


def test_a_run_writes_its_own_profile(tmp_path):
    options = gimbal.RunOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "run")
    session_of().run(None, {"x": X}, options)
    (trace,) = tmp_path.iterdir()
    assert json.loads(trace.read_text())[0]["args"]["op_name"] == "Neg"


def test_the_folder_of_external_data_applies_to_a_path(tmp_path):
    model = make_model([node("Add", "x k")], {"x": X}, constants={"k": X})
    (tmp_path / "data").mkdir()
    onnx.save(model, tmp_path / "data/m.onnx", save_as_external_data=True, size_threshold=0)
    path = (tmp_path / "data/m.onnx").rename(tmp_path / "m.onnx")
    entries = {"session.model_external_initializers_file_folder_path": str(tmp_path / "data")}
    np.testing.assert_array_equal(session_of(path, entries).run(None, {"x": X})[0], 2 * X)
