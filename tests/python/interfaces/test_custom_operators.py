"""Libraries of custom operators: one for ONNX Runtime's C API, and the example for Gimbal's own."""

import copy
import ctypes
import os
import pickle
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from command import call, call_json, error_of, in_digits_folder  # noqa: F401
from ort_library import POINTER, Api, OrtError
from support import BUILD, LEVELS, ROOT, assert_same, gimbal, make_model, node, onnxruntime

import onnx
from onnx import TensorProto, helper, numpy_helper

X = np.float32([[1, -2, 3], [4, 5, -6]])
EXAMPLE = BUILD / "examples/libexample_operators.so"
BOTH = pytest.mark.parametrize("runtime", [gimbal, onnxruntime], ids=["gimbal", "onnxruntime"])


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """A copy for each runtime, since a library remembers the table that it was given."""
    folder, sources = tmp_path_factory.mktemp("operators"), ROOT / "tests/operators"
    paths = {name: folder / f"{name}.so" for name in ("gimbal", "onnxruntime")}
    command = ["cc", "-shared", "-fPIC", "-fexceptions", *sources.glob("*.c*"), "-lstdc++"]
    command += ["-Wl,-Bsymbolic"]  # One copy is loaded for all to see
    command += [f"-I{ROOT / name}" for name in ("include", "compat", "src")]
    subprocess.run([*command, "-o", paths["gimbal"]], check=True)
    shutil.copy(paths["gimbal"], paths["onnxruntime"])
    return paths


@pytest.fixture
def load(libraries):
    def load(model, runtime=gimbal, level="ORT_ENABLE_ALL", entries=None, **members):
        options = runtime.SessionOptions()
        options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
        for name, value in ({"intra_op_num_threads": 2, "log_severity_level": 4} | members).items():
            setattr(options, name, value)
        for key, value in (entries or {}).items():
            options.add_session_config_entry(key, value)
        options.register_custom_ops_library(str(libraries[runtime.__name__]))
        if runtime is gimbal:
            options.register_custom_ops_library(EXAMPLE)
        return runtime.InferenceSession(model.SerializeToString(), options)

    return load


@pytest.fixture
def counter(libraries):
    library = ctypes.CDLL(libraries["gimbal"])
    return lambda name: ctypes.c_int.in_dll(library, name).value


def own(op_type, inputs="x", outputs="y", **attributes):
    return node(op_type, inputs, outputs, **({"domain": "tests", "name": "mine"} | attributes))


def model_of(nodes, feeds=None, outputs="y", constants=None, version=1, types=()):
    feeds = feeds or {"x": X}
    shapes = {name: ["n", *x.shape[1:]] for name, x in feeds.items() if x.ndim}
    for index, each in enumerate(nodes[1:]):
        each.name += str(index)
    model = make_model(nodes, feeds, outputs, constants, opset=17, shapes=shapes)
    model.opset_import.extend(helper.make_opsetid(name, version) for name in ("tests", "example"))
    for output, kind in zip(model.graph.output, types, strict=False):
        output.type.tensor_type.elem_type = kind
    return model


def branch(*nodes):
    return helper.make_graph(nodes, "branch", [], [onnx.ValueInfoProto(name=nodes[-1].output[0])])


HALVES, TEXTS = X.astype(np.float16), np.array(["", "één", "a\0b", ""], object)
# Copy has no shape rule, so Gimbal knows neither the rank nor the type of what Neg makes.
UNKNOWN = [own("Copy", "x", "a"), node("Neg", "a", "b")]
CASES = {
    "floats": ([own("Scale", "x", "a", by=2.0), node("Relu", "a")], X, [np.maximum(2 * X, 0)]),
    "doubles": ([own("Scale", by=2.0)], X.astype(float), [2 * X.astype(float)]),
    "no rows": ([own("Scale", by=2.0)], X[:0], [X[:0]]),
    "chosen late": ([*UNKNOWN, own("Scale", "b", by=2.0)], X.astype(float), [-2 * X.astype(float)]),
    "typed late": ([*UNKNOWN, own("Copy", "b")], X.astype(np.int32), [-X.astype(np.int32)]),
    "halves": (
        [node("Abs", "x", "a"), own("Copy", "a", "b"), node("Neg", "b")],
        HALVES,
        [-abs(HALVES)],
    ),
    "an output left out": ([own("Copy", "x", "y _ z")], X, [X, X]),
    "an input left out": ([own("Total", "x _ x x")], X, [3 * X]),
    "an optional input": ([own("Total", "x x x")], X, [2 * X]),
    "variadic": ([node("Neg", "x", "a"), own("Alike", "x a", "y z")], X, [X, -X]),
    "strings": ([own("Filter")], TEXTS, [TEXTS[1:3]]),
    "no strings": ([own("Filter")], TEXTS[:1], [TEXTS[:0]]),
    "the oldest version": ([own("Oldest")], -X, [-X]),
    "the runtime's services": ([own("Borrow", op="Transpose")], X, [4 * X.T]),
    "a borrowed operator on strings": (
        [own("Encode")],
        TEXTS,
        [np.array(["none", "one", "other", "none"], object)],
    ),
    "an alias": (
        [node("Abs", "x", "a"), own("Alias", "a", "b"), node("Neg", "b")],
        X[:1],
        [np.float32([[1, -2, -3]])],
    ),
    "typed by its rule": (
        [own("Zeros", shape=[2, 5], claim=[2, 5], type=TensorProto.INT32)],
        X,
        [np.zeros((2, 5), np.int32)],
    ),
}


@BOTH
@pytest.mark.parametrize("name", CASES)
def test_results(load, runtime, name):
    nodes, x, want = copy.deepcopy(CASES[name])
    model = model_of(nodes, {"x": x}, " ".join("yz"[: len(want)]))
    for level in LEVELS[::3]:
        session = load(model, runtime, level)
        for _ in range(2):
            assert_same(session.run(None, {"x": x}), want)


@BOTH
def test_an_input_that_is_declared_as_a_scalar_takes_any_shape(load, runtime):
    nodes = [node("Identity", "x", "a"), own("Total", "a _ a")]
    session = load(model_of(nodes, {"x": X[0, 0, ...]}), runtime)
    assert session.get_inputs()[0].shape == []
    for x in (X, X[:1, :1], X[0, 0, ...]):
        assert_same(session.run(None, {"x": x}), [2 * x])


@BOTH
def test_outputs_of_mixed_types_are_as_the_model_declares_them(load, runtime):
    nodes = [node("Cast", "x", "a", to=TensorProto.INT64), own("Mixed", "x a", "y z")]
    model = model_of(nodes, outputs="y z", types=[TensorProto.FLOAT, TensorProto.INT64])
    assert_same(load(model, runtime).run(None, {"x": X}), [X, X.astype(np.int64)])


def test_in_a_branch_a_loop_and_a_function(load):
    inputs = [("trip", TensorProto.INT64, []), ("on", TensorProto.BOOL, []), ("v", 1, None)]
    body = helper.make_graph(
        [node("Twice", "v", "w", domain="local"), node("Identity", "on", "still")],
        "body",
        [helper.make_tensor_value_info(*each) for each in inputs],
        [onnx.ValueInfoProto(name=name) for name in ("still", "w")],
    )
    branches = {
        "then_branch": branch(node("Loop", "trips _ x", "a", body=body)),
        "else_branch": branch(own("Total", "x _ x x", "b")),
    }
    feeds = {"x": X, "c": np.array(True)}
    model = model_of([node("If", "c", **branches)], feeds, constants={"trips": np.int64(3)})
    scaling = own("Scale", "i", "o", by=2.0)
    imports = list(model.opset_import)
    model.functions.append(helper.make_function("local", "Twice", ["i"], ["o"], [scaling], imports))
    model.opset_import.add(domain="local", version=1)
    session = load(model)
    assert_same(session.run(None, feeds), [8 * X])
    assert_same(session.run(None, feeds | {"c": np.array(False)}), [3 * X])


@pytest.mark.parametrize(("version", "since"), [(2, 2), (3, 2), (4, 4), (9, 4)])
def test_the_opset_chooses_among_versions(load, version, since):
    assert load(model_of([own("Opset")], version=version)).run(None, {"x": X}) == [since]


def test_a_kernel_learns_what_it_would_from_onnx_runtime(load, capfd):
    attributes = {"integer": -5, "text": b"one\0two", "reals": [0.5, 1.5], "integers": [1, 2, 3]}
    attributes |= {"texts": ["a", "", "c"], "tensor": numpy_helper.from_array(np.ones(4) / 4)}
    weights = {"w": np.arange(5000, dtype=np.float32)}
    model = model_of([own("Tell", "x w", **attributes)], constants=weights)
    told = []
    for runtime in (gimbal, onnxruntime):
        session = load(model, runtime, entries={"tests.colour": "red"}, log_severity_level=3)
        told.append(session.run(None, {"x": X})[0].item().splitlines())
        logged = capfd.readouterr().err
        assert " heard" in logged and "unheard" not in logged
    assert told[0] == told[1] and "input w of type 1, [5000,0], up to 4999" in told[0]


@BOTH
def test_a_shape_rule_describes_the_outputs(load, runtime):
    model = model_of([own("Scale", "x", "a", by=2.0), node("Transpose", "a")])
    assert load(model, runtime).get_outputs()[0].shape == [3, "n"]


@pytest.mark.parametrize("level", LEVELS[::3])
def test_every_node_runs_every_time(load, counter, level):
    nodes = [own("Count", "k", "y"), own("Count", "k", "z"), own("Count", "x", "unread")]
    session = load(model_of(nodes, outputs="y z", constants={"k": X}), level=level)
    before = counter("counted_calls")
    seen = [int(count) for _ in range(2) for count in session.run(None, {"x": X})]
    assert len(set(seen)) == 4 and counter("counted_calls") == before + 6


def test_it_stands_in_for_a_built_in_operator_or_a_function_of_its_name(load):
    weights = {"w": np.eye(3, dtype=np.float32)}
    nodes = [node("MatMul", "x w", "a"), node("Gelu", "a", "b", domain="com.microsoft")]
    model = model_of([*nodes, own("Copy", "b")], constants=weights)
    negation = [node("Neg", "i", "o")], list(model.opset_import)
    model.functions.append(helper.make_function("tests", "Copy", ["i"], ["o"], *negation))
    assert_same(load(model).run(None, {"x": X}), [X])


def test_kernels_live_as_long_as_their_session(load, counter):
    before = counter("live_kernels")
    model = model_of([*copy.deepcopy(UNKNOWN), own("Scale", "b", by=2.0)])
    session = load(model, execution_mode=gimbal.ExecutionMode.ORT_PARALLEL)
    with ThreadPoolExecutor(4) as pool:
        feeds = [{"x": X + index} for index in range(40)]
        for index, got in enumerate(pool.map(session.run, [None] * 40, feeds)):
            assert_same(got, [-2 * (X + index)])
    assert counter("live_kernels") == before + 2
    del session
    with pytest.raises(gimbal.Fail, match='no attribute "by" in node "mine0"'):
        load(model_of([own("Copy", "x", "a"), own("Scale", "a")]))
    assert counter("live_kernels") == before


@pytest.mark.parametrize(
    ("op_type", "how", "kind", "message"),
    [
        ("Fail", 1, gimbal.InvalidArgument, "returned by the kernel"),
        ("Fail", 2, gimbal.RuntimeException, "thrown by the kernel"),
        ("Oldest", 2, gimbal.RuntimeException, "thrown by the kernel"),
        ("Fail", 3, gimbal.RuntimeException, "no std::exception"),
        ("Fail", 4, gimbal.RuntimeException, "did not make output 0"),
        ("Fail", 5, gimbal.RuntimeException, "thrown in a task"),
    ],
)
def test_an_error_names_the_node_and_leaves_the_session_usable(load, op_type, how, kind, message):
    session = load(model_of([own(op_type)]))
    with pytest.raises(kind, match=rf'{message} in node "mine" \({op_type}\)'):
        session.run(None, {"x": np.full_like(X, how)})
    assert_same(session.run(None, {"x": -X}), [-X])


@pytest.mark.parametrize(
    ("shape", "claim", "message"),
    [
        ([2, 6], [2, 5], "axis 1 has the size 6, but was described with 5"),
        ([2], [2, 5], "has 1 axes, but was described with 2"),
        ([-3], [-1], "output 0 cannot be made"),
        ([1] * 13, [-1], "13 axes"),
        ([1 << 40, 1 << 40], [-1, -1], "output 0 cannot be made"),
        ([1 << 28], [-1], "memory limit"),
    ],
)
def test_an_output_that_cannot_be_made(load, shape, claim, message):
    model = model_of([own("Zeros", shape=shape, claim=claim, type=1)])
    session = load(model, entries={"gimbal.memory_limit": str(1 << 26)})
    for _ in range(2):
        with pytest.raises(gimbal.RuntimeException, match=f'{message}.* in node "mine"'):
            session.run(None, {"x": X})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([own("Fail", "x x")], "has 2 inputs, but the operator takes at most 1"),
        ([own("Total", "x x")], "has 2 inputs, but the operator takes at least 3"),
        ([own("Total", "_ x x")], "input 0 is missing"),
        ([own("Fail", "x", "y z")], "has 2 outputs"),
        ([own("Filter")], "is float, but the operator takes string"),
        ([own("Scale", "k", by=1.0)], "none of the operator's 2 kernels"),
        ([own("Alike", "x k")], "is int64, but the operator takes float"),
        ([own("Copy", body=branch(node("Neg", "x", "a")))], "holds a graph"),
        ([node("SequenceConstruct", "x", "a"), own("Copy", "a")], "must be a tensor"),
        ([own("Zeros", shape=[1], type=1)], 'no attribute "claim"'),
        ([own("Borrow", op="Nothing")], "no operator Nothing"),
        ([own("Borrow", op="Relu")], 'attribute "perm"'),
        ([own("Future")], "API version 1000"),
        ([own("OnDevice")], "OnDevice of domain"),
        ([own("Opset")], "Opset of domain"),
    ],
)
def test_a_node_that_its_operator_does_not_take(load, nodes, message):
    kinds = gimbal.InvalidGraph, gimbal.Fail, gimbal.InvalidArgument
    with pytest.raises(kinds, match=f'{message}.* node "mine'):
        load(model_of(nodes, constants={"k": np.int64([1])}))


def test_a_type_that_only_a_run_shows_is_checked_then(load):
    session = load(model_of([*copy.deepcopy(UNKNOWN), own("Filter", "b")]))
    with pytest.raises(gimbal.InvalidGraph, match="is float, but the operator takes string"):
        session.run(None, {"x": X})


def test_a_library_that_cannot_be_registered_leaves_the_options_as_they_were(libraries):
    options = gimbal.SessionOptions()
    for path, message in [("./absent.so", "absent.so"), (BUILD / "libgimbal.so", "no function")]:
        with pytest.raises(gimbal.Fail, match=message):
            options.register_custom_ops_library(path)
    options.add_session_config_entry("tests.refuse", "1")
    with pytest.raises(gimbal.RuntimeException, match="thrown while registering"):
        options.register_custom_ops_library(libraries["gimbal"])
    with pytest.raises(gimbal.InvalidGraph, match=r"(?s)Copy of domain.*custom operators"):
        gimbal.InferenceSession(model_of([own("Copy")]).SerializeToString(), options)


def test_a_session_can_be_pickled_saved_and_given_providers(load, fake, tmp_path):
    model = model_of([node("Neg", "x", "a"), own("Scale", "a", "b", by=2.0), node("Relu", "b")])
    session = load(model, optimized_model_filepath=str(tmp_path / "saved.onnx"))
    others = [pickle.loads(pickle.dumps(session)), load(onnx.load(tmp_path / "saved.onnx"))]
    session.set_providers(["FakeExecutionProvider"])
    for each in (session, *others):
        assert_same(each.run(None, {"x": X}), [np.maximum(-2 * X, 0)])
    assert fake.binds


@pytest.mark.parametrize("form", ["Library", "Library_V2", "UsingFunction"])
def test_the_c_interface_keeps_the_operators_for_a_session(libraries, form, tmp_path):
    path = os.fsencode(shutil.copy(libraries["gimbal"], tmp_path))
    api, handle = Api(), POINTER()
    options = api.get("CreateSessionOptions")
    with pytest.raises(OrtError, match="absent"):
        api.call(f"RegisterCustomOps{form}", options, b"absent", ctypes.byref(handle))
    if form == "UsingFunction":
        ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        path = b"RegisterCustomOps"
    api.call(f"RegisterCustomOps{form}", options, path, ctypes.byref(handle))
    cloned = api.get("CloneSessionOptions", options)
    api.plain("ReleaseSessionOptions", None, options)
    source = model_of([own("Scale", by=2.0)]).SerializeToString()
    env = api.make("Env", "CreateEnv", 4, b"")
    session = api.make("Session", "CreateSessionFromArray", env, source, len(source), cloned)
    api.plain("ReleaseSessionOptions", None, cloned)
    assert_same(api.floats(api.run(session, api.tensor(X))), 2 * X.ravel())
    api.release_all()
    if handle:
        assert ctypes.CDLL(None).dlclose(handle) == 0
    if form != "UsingFunction":
        with pytest.raises(OSError):  # Nothing holds the library any more
            ctypes.CDLL(path, os.RTLD_NOLOAD)


# ---- The example, which is written with gimbal_operator.h

SCALING = [own("Scale", "x", "a", by=3.0, domain="example"), node("Relu", "a")]


def test_the_example_from_python(load):
    session = load(model_of(copy.deepcopy(SCALING)))
    assert session.get_outputs()[0].shape == ["n", 3]
    for rows in (X, X[:0], np.tile(X, (999, 1))):
        assert_same(session.run(None, {"x": rows}), [np.maximum(3 * rows, 0)])
    texts = {"x": np.array(["two  words ", "", " één"], object)}
    session = load(model_of([own("Words", domain="example")], texts))
    assert session.run(None, texts)[0].tolist() == ["two", "words", "één"]
    with pytest.raises(gimbal.InvalidGraph, match='"by" is missing in node "mine"'):
        load(model_of([own("Scale", domain="example")]))


def test_the_example_from_the_command(libraries):
    onnx.save(model_of(copy.deepcopy(SCALING)), "model.onnx")
    np.save("x.npy", X)
    shutil.copy(EXAMPLE, "mine.so")
    call("optimize", "model.onnx", "--operators", "mine.so", "-o", "optimized.onnx")
    call("run", "optimized.onnx", "x.npy", "--operators", "mine.so", "-o", ".")
    assert_same(np.load("y.npy"), np.maximum(3 * X, 0))
    assert "custom operators" in error_of("run", "model.onnx", "x.npy")
    assert "absent.so" in error_of("run", "model.onnx", "x.npy", "--operators", "absent.so")
    foreign = error_of("run", "model.onnx", "x.npy", "--operators", libraries["gimbal"])
    assert "written for ONNX Runtime" in foreign


def test_check_stops_at_a_custom_operator():
    onnx.save(model_of(copy.deepcopy(SCALING)), "model.onnx")
    assert call_json("check", "model.onnx", status=6)["verdict"] == "unknown"
    text = call("check", "model.onnx", status=6).stdout
    assert 'stops at node "mine"' in text and text.endswith("that Gimbal does not have\n")
