"""The commands, their flags and their exit statuses; and the same from Python."""

import contextlib
import json
import os
import pickle
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command import call, call_json, error_of, in_digits_folder  # noqa: F401
from support import BUILD, ROOT, assert_same, gimbal, make_model, node, run_ort

import onnx

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def save_model(name, *nodes, inputs="x", shape=("batch", 3)):
    names = inputs.split()
    shapes = dict.fromkeys(names, shape)
    onnx.save(make_model(nodes, dict.fromkeys(names, X), shapes=shapes), name)
    return name


def test_every_command_has_help_and_is_in_the_manual():
    manual = (ROOT / "docs" / "command-line.md").read_text()
    names = re.findall(r"^  ([a-z]+) ", call("--help").stdout, re.MULTILINE)
    assert {"run", "check", "fix"} <= set(names)
    for name in names:
        text = call(name, "--help").stdout
        assert text.startswith(f"usage: gimbal {name}") and "--json" in text
        assert max(map(len, text.splitlines())) <= 80
        for word in [f"`{name}", *re.findall(r"(?<!-., )--[a-z-]+", text)]:
            assert word in manual
    assert call("--version").stdout == f"gimbal {gimbal.__version__}\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "command is missing"),
        ("walk digits.onnx", '"walk" is not a command'),
        ("run", "argument is missing"),
        ("run digits.onnx --fast", "no flag --fast"),
        ("run digits.onnx --threads", "needs a value"),
        ("run digits.onnx --threads=-1", "whole number"),
        ("run digits.onnx --top 0", "whole number"),
        ("run digits.onnx --level best", "disable|basic"),
        ("run digits.onnx --config gimbal.threads", "KEY=VALUE"),
        ("check digits.onnx more.onnx", "one argument too many"),
        ("check digits.onnx --batch-axis image", "INPUT=K"),
        ("fix digits.onnx", "-o OUT is missing"),
        ("pin digits.onnx -o out.onnx", "--dim NAME=N is missing"),
        ("bench digits.onnx --dim batch=1,,2", "whole number"),
        ("probe digits.onnx --rows 99999999999999999999", "whole number"),
    ],
)
def test_wrong_usage(line, cause):
    assert cause in error_of(*line.split(), status=2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("inspect absent.onnx", "absent.onnx"),
        ("run digits.onnx absent.npy", "absent.npy"),
        ("run digits.onnx seven.npy --provider Abacus", "Abacus"),
        ("run digits.onnx seven.npy -o labels.txt", "labels.txt"),
        ("run digits.onnx seven.npy --batch-axis x=1", 'no input "x"'),
        ("run digits.onnx seven.npy --config gimbal.treads=2", "gimbal.treads"),
        ("bench digits.onnx --config gimbal.memory_limit=1000", "memory"),
        ("bench digits.onnx --dim batch=2", 'symbol "batch"'),
        ("optimize digits.onnx -o absent/out.onnx", "absent"),
        ("fix digits.onnx -o ./digits.onnx", "overwrite"),
        ("check digits.onnx --html digits.onnx", "overwrite"),
    ],
)
def test_errors(line, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in error_of(*line.split())
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("flags", ["", "--level=disable --threads 2 --parallel --inter-threads 2"])
def test_run_agrees_with_onnxruntime(flags):
    (want,) = run_ort("digits.onnx", {"image": np.load("seven.npy")})
    (got,) = call_json("run", "digits.onnx", "seven.npy", *flags.split())["outputs"]
    assert (got["name"], got["type"]) == ("probability", "float")
    assert_same(np.array(got["values"], np.float32).reshape(got["shape"]), want)


def test_run_summarizes():
    np.save("x.npy", np.array([[1, 4, -1]] * 4, np.float32))
    model = save_model("model.onnx", node("Sqrt", "x"))
    first, second = call("run", model, "x.npy").stdout.splitlines()
    assert first == "y  float [4,3]  min 1  max 2  mean 1.5  4 NaN"
    assert second.split()[:2] == ["1", "2"] and second.endswith("...")
    assert call_json("run", model, "x.npy")["outputs"][0]["values"] == [1, 2, None] * 4


def test_random_inputs_follow_dim_seed_and_the_given_inputs():
    model = save_model("model.onnx", node("Add", "x b"), inputs="x b")
    np.save("x.npy", X)
    assert call_json("run", model, "x.npy", "--random")["outputs"][0]["shape"] == [2, 3]
    a, b, c = (call_json("run", model, "--random", "--dim=batch=5", "--seed", s) for s in "112")
    assert a == b != c and a["outputs"][0]["shape"] == [5, 3]


def test_one_symbol_with_two_sizes_is_refused():
    model = save_model("model.onnx", node("Add", "x b"), inputs="x b")
    np.save("x.npy", X)
    np.save("b.npy", X[:1])
    assert re.search(r'"batch".*"x".*"b"', error_of("run", model, "x.npy", "b.npy"))


def test_profile():
    assert "trace_" in call("run", "digits.onnx", "seven.npy", "--profile", "trace").stderr
    (trace,) = Path().glob("trace_*.json")
    assert "/Softmax_kernel_time" in {event["name"] for event in json.loads(trace.read_text())}


def test_bench_sweeps_each_models_own_symbols():
    model = save_model("model.onnx", node("Exp", "x"), shape=("width", "batch"))
    words = ["bench", "digits.onnx", model, "--dim=batch=2,8", "--dim=width=3,4", "--seconds=0"]
    cases = call_json(*words, "--ops", "--level=disable")["cases"]
    sizes = [{"batch": batch, "width": width} for batch in (2, 8) for width in (3, 4)]
    assert [case["dims"] for case in cases] == [{}, *sizes]
    assert [case["rows"] for case in cases] == [1, 2, 2, 8, 8]
    for case in cases:
        assert case["rows_per_second"] == pytest.approx(case["rows"] / case["median_seconds"], 1e-4)
    assert {cost["op"]: cost["steps"] for cost in cases[0]["ops"]}["Conv"] == 2
    assert "/Softmax" in {cost["node"] for cost in cases[0]["nodes"]}
    text = call(*words, "--ops").stdout
    assert "batch=8 width=4" in text and "█" in text and "Softmax" in text


def test_bench_counts_the_rows_that_check_finds():
    model = save_model("model.onnx", node("Exp", "x"), shape=(50, "bs", 4))
    words = ["bench", model, "--dim=bs=3", "--seconds=0"]
    assert call_json(*words)["cases"][0]["rows"] == 3
    assert call_json(*words, "--batch-axis=x=0")["cases"][0]["rows"] == 50


def test_bench_says_which_sizes_are_refused_and_measures_the_rest():
    nodes, shapes = [node("Reshape", "x to")], {"x": ["batch", 3]}
    model = make_model(nodes, {"x": X}, "y", {"to": np.array([2, 3])}, shapes=shapes)
    onnx.save(model, "model.onnx")
    words = ["bench", "model.onnx", "--dim=batch=5,2", "--seconds=0"]
    refused, measured = call_json(*words, status=1)["cases"]
    assert "Reshape" in refused["refused"] and "rows_per_second" not in refused
    assert measured["rows_per_second"] > 0 and "refused" not in measured
    done = call(*words, status=1)
    assert re.search(r"batch=5 +5 +refused\n", done.stdout) and "refuses batch=5" in done.stderr


def test_config_sets_an_option_unless_its_flag_does():
    def operators(*flags):
        (case,) = call_json("bench", "digits.onnx", "--ops", "--seconds=0", *flags)["cases"]
        return {cost["op"] for cost in case["ops"]}

    assert "Relu" in operators("--config", "gimbal.level=disable")
    assert "Relu" not in operators("--config", "gimbal.level=disable", "--level", "all")


def test_optimize_writes_what_onnxruntime_runs():
    assert call_json("optimize", "digits.onnx", "-o", "fast.onnx") == {"written": "fast.onnx"}
    feeds = {"image": np.load("seven.npy")}
    assert_same(run_ort("fast.onnx", feeds), run_ort("digits.onnx", feeds))


def first_input_shape(path):
    return gimbal.InferenceSession(path).get_inputs()[0].shape


def test_pin():
    model = save_model("model.onnx", node("Exp", "x"))
    call("pin", model, "--dim", "batch=4", "-o", "a.onnx")
    call("optimize", model, "--dim", "batch=4", "-o", "b.onnx")
    gimbal.pin(model, "c.onnx", dims={"batch": 4})
    assert [first_input_shape(f"{name}.onnx") for name in "abc"] == [[4, 3]] * 3


def test_infer():
    assert call_json("infer", "digits.onnx", "-o", "a.onnx") == gimbal.infer(
        "digits.onnx", "a.onnx"
    )
    assert "/Reshape_output_0" in {value.name for value in onnx.load("a.onnx").graph.value_info}


def test_python_reports_what_the_command_does():
    assert call_json("inspect", "digits.onnx", "--shapes") == gimbal.inspect(
        "digits.onnx", shapes=True
    )
    report = gimbal.probe("digits.onnx", "digits.onnx", rows=[1, 3])
    assert call("probe", "digits.onnx", "digits.onnx", "--rows=1,3").stdout == f"{report}\n"
    report = gimbal.check("digits.onnx", probe=False)
    assert call_json("check", "digits.onnx", "--no-probe", status=3) == report
    assert (report.verdict, report.baked_rows) == ("frozen", 1)
    assert [culprit["node"] for culprit in report.culprits] == ["/Reshape"]
    assert str(pickle.loads(pickle.dumps(report))) == str(report)


def test_check_draws_a_page():
    call("check", "digits.onnx", "--html", "page.html", status=3)
    assert Path("page.html").read_text() == gimbal.check("digits.onnx").html


def test_batch_axis():
    model = save_model("model.onnx", node("Softmax", "x", axis=0), shape=(3, "n"))
    assert call_json("check", model, "--batch-axis=x=1")["verdict"] == "healthy"
    assert gimbal.check(Path(model).read_bytes(), batch_axes={"x": 1}).verdict == "healthy"
    assert "other" in error_of("check", model, "--batch-axis=other=none")


def test_fix_opens_the_batch():
    assert call_json("fix", "digits.onnx", "-o", "a.onnx")["written"] == "a.onnx"
    assert gimbal.fix("digits.onnx", Path("b.onnx")).written == "b.onnx"
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()
    (scores,) = run_ort("a.onnx", {"image": np.load("batch.npy")})
    assert (scores.argmax(1) == np.load("batch_digits.npy")).mean() > 0.9
    with pytest.raises(gimbal.InvalidArgument, match="overwrite"):
        gimbal.fix("digits.onnx", "digits.onnx")


@pytest.mark.parametrize(("axis", "status"), [(1, 0), (0, 5)], ids=["healthy", "unbatchable"])
def test_fix_writes_nothing_else(axis, status):
    model = save_model("model.onnx", node("Softmax", "x", axis=axis))
    call("check", model, status=status)
    call("fix", model, "-o", "out.onnx", status=status)
    assert gimbal.fix(model, "out.onnx").written is None
    assert not Path("out.onnx").exists()


def on_a_terminal(*words, stream="stdout", **environment):
    reader, writer = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | environment
    subprocess.run([BUILD / "gimbal", *words], env=environment, timeout=120, **{stream: writer})
    os.close(writer)
    text = b""
    with contextlib.suppress(OSError):  # That is how a terminal ends
        while more := os.read(reader, 4096):
            text += more
    os.close(reader)
    return text.decode()


@pytest.mark.parametrize("line", ["check digits.onnx", "run digits.onnx seven.png --top 3"])
def test_colour_is_for_terminals(line):
    colored, plain = on_a_terminal(*line.split()), on_a_terminal(*line.split(), NO_COLOR="1")
    assert colored != plain == re.sub("\x1b\\[[0-9;]*m", "", colored)
    done = call(*line.split(), status=3 if "check" in line else 0)
    assert (done.stdout.splitlines(), done.stderr) == (plain.splitlines(), "")


def test_probes_show_their_progress():
    shown = on_a_terminal("check", "digits.onnx", "--rows", "1,2,3", stream="stderr")
    assert re.findall(r"probing the repair: run (\d) of 3", shown) == ["1", "2", "3"]


def test_a_full_disk_is_an_error():
    with open("/dev/full", "w") as full:
        done = subprocess.run([BUILD / "gimbal", "--help"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1 and b"cannot write" in done.stderr
