"""Products on the fast path, against a stand-in for cuBLASLt that checks and records each call."""

import sys

import ml_dtypes
import numpy as np
import pytest
from cuda_stand_in import failing, live, on_stand_in, recorded, run_command, settings
from gpu_cases import CASES, reals
from provider_support import fallbacks, open_on
from support import ROOT, assert_same, make_model, node, run, run_ort

pytestmark = pytest.mark.slow
ALLOC_FAILED = 3


def open_fast(model, **options):
    options = {"fast_path": 1, "enable_cudnn": 0} | options
    session = open_on([("CUDAExecutionProvider", options)], model, "ORT_DISABLE_ALL")
    assert not fallbacks(session)
    return session


def run_recorded(session, feeds):
    with recorded() as calls:
        results = session.run(None, feeds)
    return results, calls


def coarse(*shape, kind=np.float32):
    """Multiples of a half, so that every type holds them and their sums of products exactly."""
    return (np.rint(np.clip(reals(*shape), -1, 1) * 2) / 2).astype(kind)


def two_layers(kind):
    nodes = [
        node("MatMul", "x w0", "a"),
        node("Add", "b0 a", "b"),
        node("Add", "b x", "c"),
        node("MatMul", "c w1", "d"),
        node("Add", "d b1"),
    ]
    shapes = {"w0": (8, 8), "b0": (8,), "w1": (8, 5), "b1": (5,)}
    weights = {name: coarse(*shape, kind=kind) for name, shape in shapes.items()}
    feeds = {"x": coarse(2, 3, 8, kind=kind)}
    return make_model(nodes, feeds, "y", weights, shapes={"x": ["n", 3, 8]}), feeds


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("gemm", "matmul"))])
@on_stand_in
def test_every_form_of_product(name):
    model, feeds = CASES[name]
    assert_same(open_fast(model, use_tf32=0).run(None, feeds), run_ort(model, feeds), atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "options", "factors"),
    [
        (np.float32, {}, "tf32"),
        (np.float32, {"use_tf32": 0}, "float32"),
        (np.float16, {}, "float16"),
        (ml_dtypes.bfloat16, {}, "bfloat16"),
    ],
)
@on_stand_in
def test_a_layer_is_one_call_with_its_bias_and_residual(kind, options, factors):
    model, feeds = two_layers(kind)
    session = open_fast(model, **options)
    for _ in range(2):
        results, calls = run_recorded(session, feeds)
        assert_same(results, run(model, feeds))
    products = calls.named("cublasLtMatmul")
    assert [(call["factors"], call["epilogue"]) for call in products] == [(factors, "BIAS")] * 2
    assert not calls.named("cuLaunchKernel")


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        ([node("Add", "a a")], "y"),
        ([node("Add", "a row")], "y a"),
        ([node("Add", "a row", "b"), node("Mul", "a b")], "y"),
        ([node("Add", "a column")], "y"),
        ([node("Add", "a deep")], "y"),
        ([node("Add", "a row", "b"), node("Add", "b row", "c"), node("Add", "c x")], "y"),
        ([node("Add", "a x", "b"), node("Add", "x b", "c"), node("Add", "c row")], "y"),
        ([node("Reshape", "a pairs", "b"), node("Add", "b pair")], "y"),
    ],
)
@on_stand_in
def test_only_what_is_a_bias_or_a_residual_is_taken_in(nodes, outputs):
    shapes = {"w": (4, 4), "row": (4,), "column": (4, 1), "deep": (2, 1, 4), "pair": (2,)}
    weights = {name: coarse(*shape) for name, shape in shapes.items()}
    feeds = {"x": coarse(4, 4)}
    weights["pairs"] = np.array([8, 2])
    model = make_model([node("MatMul", "x w", "a"), *nodes], feeds, outputs, weights)
    assert_same(open_fast(model).run(None, feeds), run_ort(model, feeds))


@on_stand_in
def test_the_heuristic_is_asked_once_for_a_shape_and_keeps_sums_in_float():
    nodes = [node("MatMul", f"h{i} w", f"h{i + 1}") for i in range(5)] + [node("Neg", "h5")]
    feeds = {"h0": coarse(3, 8, kind=np.float16)}
    model = make_model(nodes, feeds, "y", {"w": coarse(8, 8, kind=np.float16)})
    questions = run_recorded(open_fast(model), feeds)[1].named("cublasLtMatmulAlgoGetHeuristic")
    # The first reads the caller's memory, of which less alignment is promised.
    assert [question["reduction_schemes"] for question in questions] == [2, 2]


@on_stand_in
def test_weights_that_are_transposed_for_tf32_are_held_once():
    feeds, before = {"x": coarse(1, 512)}, live()["device bytes"]
    weights = {"w": coarse(512, 256)}
    model = make_model([node("MatMul", "x w")], feeds, "y", weights, shapes={"x": ["n", 512]})
    session = open_fast(model, gpu_mem_limit=1_200_000)
    for rows in (1, 3):
        feeds = {"x": coarse(rows, 512)}
        assert_same(session.run(None, feeds), [feeds["x"] @ weights["w"]])
    assert live()["device bytes"] - before < 1.5 * weights["w"].nbytes


@on_stand_in
def test_our_own_kernel_does_what_the_library_cannot():
    model, feeds = two_layers(np.float32)
    with settings(algorithms=0):
        results, calls = run_recorded(open_fast(model), feeds)
    assert_same(results, run_ort(model, feeds))
    assert calls.named("cuLaunchKernel") and not calls.named("cublasLtMatmul")


@pytest.mark.parametrize("function", ["cublasLtCreate", "cublasLtMatmul"])
@on_stand_in
def test_the_librarys_lack_of_memory_is_named_and_survived(function):
    model, feeds = two_layers(np.float32)
    session = open_fast(model)
    with failing(function, ALLOC_FAILED), pytest.raises(Exception, match="exhausted in cuBLASLt"):
        session.run(None, feeds)
    results, calls = run_recorded(session, feeds)
    assert_same(results, run_ort(model, feeds))
    assert calls.named("cublasLtMatmul")


def test_only_the_fast_path_needs_the_library():
    script = f"""if True:
        import gimbal
        model = "{ROOT}/examples/digits/digits.onnx"
        for fast_path in "01":
            providers = [("CUDAExecutionProvider", dict(fast_path=fast_path))]
            session = gimbal.InferenceSession(model, providers=providers)
            print(session.get_providers()[0])"""
    done, _ = run_command([sys.executable, "-c", script], missing="cublasLt")
    assert done.stdout.split() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
    assert "cuBLASLt 12 or 13 is missing" in done.stderr
