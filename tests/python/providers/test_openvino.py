"""The OpenVINO provider, on OpenVINO's CPU device."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gimbal
import numpy as np
import pytest
from gimbal.capi.onnxruntime_pybind11_state import InvalidArgument
from provider_support import CPU, conformance_cases, fallbacks, open_on, run_claimed_case
from support import ROOT, assert_same, make_model, node, run

OPENVINO = "OpenVINOExecutionProvider"
WHEEL = importlib.util.find_spec("openvino")
pytestmark = [
    pytest.mark.skipif(not WHEEL, reason="needs the openvino wheel"),
    pytest.mark.unsanitized,  # OpenVINO loads libraries in a way that AddressSanitizer forbids
]


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


# Det is left to the CPU, between two partitions.
MODEL = make_model(
    [
        node("Conv", "x w", "a", pads=[1, 1, 1, 1]),
        node("Shape", "a", "count", end=1),
        node("Concat", "count rest", "target", axis=0),
        node("Reshape", "a target", "b"),
        node("Det", "b", "c"),
        node("Tanh", "c"),
    ],
    {"x": noise(1, 3, 4, 4)},
    "y b",
    {"w": noise(2, 3, 3, 3) / 4, "rest": [8, 2, 2]},
    shapes={"x": ["rows", 3, 4, 4]},
)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"device_type": "CPU_FP32", "disable_dynamic_shapes": True},
        {"device_type": "AUTO:CPU", "precision": "ACCURACY"},
        {"num_of_threads": 2, "num_streams": 1, "model_priority": "HIGH", "enable_causallm": False},
    ],
)
def test_a_split_model_agrees_with_the_cpu_at_changing_sizes(options):
    session = open_on([(OPENVINO, options)], MODEL)
    assert session.get_providers() == [OPENVINO, CPU]
    assert [place.op_type for place in fallbacks(session)] == ["Det"]
    feeds = [{"x": noise(count, 3, 4, 4)} for count in (1, 2, 3, 4, 5, 0, 1, 5) * 2]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed), feeds))
    assert_same(results, [run(MODEL, feed) for feed in feeds])


def test_compiled_models_are_cached_on_request(tmp_path):
    open_on([(OPENVINO, {"cache_dir": tmp_path})], MODEL).run(None, {"x": noise(1, 3, 4, 4)})
    assert list(tmp_path.glob("*.blob"))


def test_outputs_that_openvino_sees_to_be_an_input_or_each_other():
    nodes = [node("Max", "x", "a"), node("Mul", "x s", "b"), node("Sum", "b", "c")]
    feeds = {"x": noise(2, 3), "s": np.array(2, np.float32)}
    model = make_model(nodes, feeds, "a b c", shapes={"x": ["rows", 3]})
    session = open_on(OPENVINO, model, "ORT_DISABLE_ALL")
    assert not fallbacks(session)
    for count in (1, 2, 3, 4, 5, 1):
        feeds["x"] = x = noise(count, 3)
        assert_same(session.run(None, feeds), [x, 2 * x, 2 * x])


@pytest.mark.parametrize(
    "wrong",
    [
        node(
            "AveragePool",
            "x",
            kernel_shape=[2, 2],
            strides=[2, 2],
            ceil_mode=1,
            count_include_pad=1,
        ),
        node("LRN", "x", size=2, alpha=0.5),
        node("ReduceL2", "x", noop_with_empty_axes=1),
        node("ArgMax", "x", select_last_index=1),
    ],
    ids=lambda wrong: wrong.op_type,
)
def test_forms_that_openvino_gets_wrong_stay_on_the_cpu(wrong):
    assert fallbacks(open_on(OPENVINO, make_model([wrong], {"x": noise(2, 3, 5, 5)})))


def test_any_number_but_zero_is_true():
    x = np.array([0, -0.0, 0.5, 256, -1, 1e20], np.float32)
    for feeds in ({"x": x}, {"x": np.array([0, 256, -1, 1 << 30])}):
        session = open_on(OPENVINO, make_model([node("Cast", "x", to=9)], feeds))
        assert not fallbacks(session)
        assert_same(session.run(None, feeds), [feeds["x"] != 0])


def test_wide_integers_are_never_cut_off():
    feeds = {"x": np.array([1 << 40, 1])}
    assert fallbacks(open_on(OPENVINO, make_model([node("Add", "x x")], feeds)))
    model = make_model([node("Concat", "x c", axis=0)], feeds, constants={"c": [1 << 40]})
    assert "32 bits" in fallbacks(open_on(OPENVINO, model))[0].reason
    session = open_on(OPENVINO, make_model([node("Cast", "x", to=1)], feeds))
    assert_same(session.run(None, feeds), [feeds["x"].astype(np.float32)])


def test_only_runs_with_unusual_values_go_to_the_cpu_and_the_first_says_so(capfd):
    x = noise(2, 3)
    model = make_model([node("Sqrt", "x", "root"), node("Relu", "root")], {"x": x})
    session = open_on(OPENVINO, model, log_severity_level=2)
    session.run(None, {"x": abs(x)})
    assert capfd.readouterr().err == ""
    for _ in range(2):
        assert_same(session.run(None, {"x": x}), run(model, {"x": x}))
    assert capfd.readouterr().err.count("falls back to the CPU: a value is huge or not") == 1


def test_load_config_sets_openvinos_properties(tmp_path):
    def cached(name, as_file):
        config = {"GPU": {"NOT_FOR": "US"}, "CPU": {"CACHE_DIR": str(tmp_path / name)}}
        config["CPU"] |= {"NUM_STREAMS": 1, "ENABLE_HYPER_THREADING": False}
        (tmp_path / "config.json").write_text(json.dumps(config, indent=1))
        options = {"load_config": tmp_path / "config.json" if as_file else json.dumps(config)}
        open_on([(OPENVINO, options)], MODEL).run(None, {"x": noise(1, 3, 4, 4)})
        return list((tmp_path / name).glob("*.blob"))

    assert cached("by_text", as_file=False)
    assert cached("by_file", as_file=True)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ('{"CPU": {"NO_SUCH_PROPERTY": "1"}}', "NO_SUCH_PROPERTY"),
        ('{"CPU": {"PERFORMANCE_HINT": "HASTE"}}', "HASTE"),
        ('{"cpu": {"NUM_STREAMS": "1"}}', "in the place of a device"),
        ('{"NUM_STREAMS": "1"}', "at byte 16"),
        ('{"CPU": {"a": "\\', "must be JSON"),
        ("{} {}", "must be JSON"),
        (json.dumps({"CPU": dict.fromkeys(range(99), 1)}), "more than 16"),
        ("absent.json", "absent.json"),
    ],
)
def test_a_wrong_load_config_is_named(config, named):
    with pytest.raises(InvalidArgument, match=named):
        open_on([(OPENVINO, {"load_config": config})], MODEL)


def test_what_cannot_be_done_is_refused_by_name():
    for key in ("context", "enable_causallm"):
        with pytest.warns(UserWarning, match=f"{key} is not supported"):
            assert open_on([(OPENVINO, {key: 1})], MODEL).get_providers() == [CPU]


@pytest.mark.parametrize(
    "options",
    [
        {"devise": "CPU"},
        {"precision": "8"},
        {"num_streams": "x"},
        {"device_id": "GPU"},
        {"disable_dynamic_shapes": "maybe"},
    ],
)
def test_wrong_options_are_named(options):
    with pytest.raises(InvalidArgument, match=next(iter(options))):
        open_on([(OPENVINO, options)], MODEL)


def test_a_missing_device_is_named():
    with pytest.warns(UserWarning, match='no device "ABACUS"'):
        assert open_on([(OPENVINO, {"device_type": "ABACUS"})], MODEL).get_providers() == [CPU]


def test_the_wheel_is_found_without_being_imported_and_listed_after_the_cpu():
    listed = gimbal.get_available_providers()
    assert listed.index(CPU) < listed.index(OPENVINO)
    assert "openvino" not in sys.modules


@pytest.mark.parametrize("exists", [True, False])
def test_the_environment_names_the_library(exists, tmp_path):
    folder = Path(WHEEL.origin).parent / "libs" if exists else tmp_path
    program = f"import gimbal; print({OPENVINO!r} in gimbal.get_available_providers())"
    environment = os.environ | {"GIMBAL_OPENVINO_PATH": str(folder)}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.strip() == str(exists)


def test_our_declarations_are_those_of_openvinos_headers():
    ours = (ROOT / "providers/openvino/types.h").read_text()
    source = r"""
#include <stddef.h>
#include <openvino/c/openvino.h>
#define SAME(a, b) _Static_assert(__builtin_types_compatible_p(a, b), #a);
#define FUNCTION(result, name, ...) SAME(__typeof__(ov_##name), result(__VA_ARGS__))
#include "functions.inc"
#define MEMBER(type, name) _Static_assert(sizeof(ov_##type) == sizeof(our_##type) && \
    offsetof(ov_##type, name) == offsetof(our_##type, name), #name);
"""
    source += re.sub(r"\bov_", "our_", ours).replace("#pragma once", "")
    source += """
SAME(ov_status_e, our_status_e) SAME(ov_element_type_e, our_element_type_e)
MEMBER(shape_t, rank) MEMBER(shape_t, dims) MEMBER(dimension_t, min) MEMBER(dimension_t, max)
MEMBER(partial_shape_t, rank) MEMBER(partial_shape_t, dims)
_Static_assert(OK == 0, "success");
"""
    folders = [f"-I{Path(WHEEL.origin).parent}/include", f"-I{ROOT}/providers/openvino"]
    command = ["cc", "-xc", "-fsyntax-only", *folders, "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_conformance_cases_that_it_claims_pass():
    failures, count = [], 0
    for case in conformance_cases():
        try:
            # These reach far into Gelu's negative tail, where OpenVINO is off by 4e-7.
            atol = 1e-6 if case.name.startswith("test_geglu") else 1e-7
            operators = run_claimed_case(OPENVINO, case, atol=atol)
        except Exception as cause:
            failures.append(f"{case.name}: {' '.join(str(cause).split())[-200:]}")
            continue
        count += bool(operators)
    print(f"{count} cases ran on OpenVINO")
    assert not failures, "\n".join(failures)
    assert count > 500
