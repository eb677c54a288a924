"""Convolutions and attention on the fast path, against a stand-in for cuDNN that checks calls."""

import sys

import ml_dtypes
import numpy as np
import pytest
from cuda_stand_in import failing, live, on_stand_in, recorded, run_command, settings, source_of
from gpu_attention_cases import spelled
from gpu_cases import CASES, reals
from provider_support import CPU, fallbacks, open_on
from support import assert_same, make_model, node, run, run_ort
from test_gpu_sources import check_with_nvrtc

pytestmark = pytest.mark.slow
DEVICE_ALLOCATION_FAILED, OPERATION_GRAPH = 4004, 15
WITH_MASK = "matmul mul add max sub exp sum log add div matmul"
SAME = {"pads": [1, 1, 1, 1]}


def open_fast(model, level="ORT_DISABLE_ALL", **options):
    options = {"fast_path": 1, "use_tf32": 0} | options
    session = open_on([("CUDAExecutionProvider", options)], model, level)
    assert not fallbacks(session)
    return session


def run_recorded(session, feeds):
    with recorded() as calls:
        results = session.run(None, feeds)
    return results, calls


def graphs(calls):
    return [call["operations"] for call in calls.named("cudnnBackendExecute")]


def count_graphs_made(calls):
    return [call["type"] for call in calls.named("cudnnBackendFinalize")].count(OPERATION_GRAPH)


def count_moves(calls):
    return sum("Element;" in source_of(launch) for launch in calls.named("cuLaunchKernel"))


def residual_network(kind=np.float32):
    nodes = [node("Conv", "x stem bias", "a", **SAME), node("Relu", "a", "b")]
    nodes.append(node("MaxPool", "b", "in0", kernel_shape=[3, 3], strides=[2, 2], **SAME))
    for k in range(2):
        nodes += [
            node("Conv", f"in{k} first bias", f"c{k}", **SAME),
            node("Relu", f"c{k}", f"d{k}"),
            node("Conv", f"d{k} second bias", f"e{k}", **SAME),
            node("Add", f"in{k} e{k}" if k else f"e{k} in{k}", f"f{k}"),
            node("Relu", f"f{k}", f"in{k + 1}"),
        ]
    nodes += [node("Conv", "in2 last", "g"), node("GlobalAveragePool", "g")]
    shapes = {"stem": (4, 3, 3, 3), "first": (4, 4, 3, 3), "second": (4, 4, 3, 3), "bias": (4,)}
    shapes["last"] = (5, 4, 1, 1)
    weights = {name: (reals(*shape) / 6).astype(kind) for name, shape in shapes.items()}
    feeds = {"x": reals(2, 3, 10, 7).astype(kind)}
    return make_model(nodes, feeds, "y", weights, 22, shapes={"x": ["n", 3, "h", 7]}), feeds


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("convolution")][:12])
@on_stand_in
def test_every_form_of_convolution(name):
    model, feeds = CASES[name]
    results, calls = run_recorded(open_fast(model), feeds)
    assert_same(results, run_ort(model, feeds), atol=1e-4)
    groups = next(a.i for a in model.graph.node[0].attribute if a.name == "group")
    is_depthwise = 1 < groups == feeds["x"].shape[1]
    assert len(graphs(calls)) == (0 if is_depthwise else 1)


@pytest.mark.parametrize(
    ("kind", "tf32", "factors", "atol"),
    [
        (np.float32, 1, "tf32", 3e-3),
        (np.float32, 0, "float32", 1e-5),
        (np.float16, 0, "float16", 3e-3),
        (ml_dtypes.bfloat16, 0, "bfloat16", 3e-2),
    ],
)
@on_stand_in
def test_a_residual_network_is_converted_once_and_fused(kind, tf32, factors, atol):
    model, feeds = residual_network(kind)
    session = open_fast(model, use_tf32=tf32, enable_cuda_graph=0)
    for _ in range(2):
        (result,), calls = run_recorded(session, feeds)
        wanted = run(model, feeds)[0].astype(np.float32)
        np.testing.assert_allclose(result.astype(np.float32), wanted, atol=atol)
    block = ["convolution add relu", "convolution add add relu"]
    assert graphs(calls) == ["convolution add relu", *block, *block, "convolution"]
    assert {call["factors"] for call in calls.named("cudnnBackendExecute")} == {factors}
    assert {call["strides"][1] for call in calls.named("cudnnBackendExecute")} == {1}
    assert (len(calls.named("cuLaunchKernel")), count_moves(calls)) == (3, 1)


@pytest.mark.parametrize("most", [4, 2, 1])
@on_stand_in
def test_plainer_graphs_give_the_same_answers_and_nans(most):
    model, feeds = residual_network()
    feeds["x"][1, 0, 0, 0] = np.nan
    with settings(cudnn_operations=most):
        results, calls = run_recorded(open_fast(model), feeds)
    assert_same(results, run(model, feeds), atol=1e-5)
    assert np.isnan(results[0]).all(axis=1).ravel().tolist() == [False, True]
    assert max(len(graph.split()) for graph in graphs(calls)) == most


@on_stand_in
def test_our_own_kernel_serves_where_there_is_no_engine():
    model, feeds = CASES["convolution0"]
    with settings(cudnn_operations=0):
        results, calls = run_recorded(open_fast(model), feeds)
    assert_same(results, run_ort(model, feeds), atol=1e-4)
    assert count_graphs_made(calls) and not graphs(calls)


READERS = {
    "relu": [node("Relu", "a")],
    "added_to_itself": [node("Add", "a a", "b"), node("Conv", "b w bias")],
    "residual_from_outside": [node("Add", "a z", "b"), node("Conv", "b w bias")],
    "broadcast_add": [node("Add", "a row", "b"), node("Conv", "b w bias")],
    "read_again": [node("Relu", "a", "b"), node("Sub", "a b", "c"), node("Conv", "c w")],
    "rectified_view": [
        node("Reshape", "a flat", "b"),
        node("Relu", "b", "c"),
        node("Transpose", "c"),
    ],
    "chain_over_views": [
        node("Sigmoid", "a", "b"),
        node("Reshape", "b flat", "c"),
        node("Mul", "c long", "d"),
        node("Softmax", "d"),
    ],
    "normalized": [node("BatchNormalization", "a bias bias bias one", "b"), node("Conv", "b w")],
    "softmax": [node("Softmax", "a", axis=1)],
    "reduced": [node("ReduceMax", "a two")],
    "excited": [node("GlobalAveragePool", "a", "b"), node("Mul", "a b", "c"), node("Conv", "c w")],
    "tokens": [node("Reshape", "a lines", "b"), node("Transpose", "b", perm=[0, 2, 1])],
    "line": [node("Reshape", "a lines", "b"), node("Conv", "b taps bias")],
    "other_channels": [node("Reshape", "a turned", "b"), node("Conv", "b w bias")],
    "shuffled": [node("Reshape", "a groups", "b"), node("Transpose", "b", perm=[0, 2, 1, 3, 4])],
    "joined": [
        node("Concat", "z a a", "b", axis=1),
        node("Concat", "b b", "c", axis=3),
        node("Neg", "c"),
    ],
    "split": [node("Split", "a", "b c", axis=1, num_outputs=2), node("Sub", "b c")],
    "sliced": [node("Slice", "a starts ends axes steps", "b"), node("Neg", "b")],
    "padded": [node("Pad", "a pads", "b"), node("Neg", "b")],
    "pooled": [
        node("AveragePool", "a", "b", kernel_shape=[2, 3], **SAME),
        node("Relu", "b", "c"),
        node("Conv", "c w"),
    ],
    "pooled_out": [node("MaxPool", "a", "b", kernel_shape=[2, 2]), node("Neg", "b")],
    "pooled_whole": [node("MaxPool", "a", "b", kernel_shape=[4, 6]), node("Conv", "b w")],
    "depthwise": [node("Conv", "a each bias", "b", group=4, **SAME), node("HardSwish", "b")],
    "depthwise_within": [
        node("Conv", "a each bias", "b", group=4, strides=[2, 1], **SAME),
        node("Conv", "b w"),
    ],
    "resized": [node("Resize", "a _ scales", "b", mode="linear"), node("Conv", "b w")],
    "resized_out": [node("Resize", "a _ scales")],
    "mirrored": [node("Pad", "a margins", "b", mode="reflect"), node("Softmax", "b")],
    "as_a_filter": [node("Conv", "z a", **SAME)],
}


@pytest.mark.parametrize("name", READERS)
@on_stand_in
def test_whatever_reads_a_convolution_finds_its_elements(name):
    shapes = {"w": (4, 4, 1, 1), "bias": (4,), "row": (6,), "long": (96,), "taps": (4, 4, 3)}
    constants = {name: reals(*shape) for name, shape in shapes.items()}
    constants |= {"each": reals(4, 1, 3, 3), "one": np.ones(4, np.float32), "two": [2]}
    constants |= {"flat": [2, 96], "lines": [2, 4, 24], "turned": [4, 4, 3, 4]}
    constants |= {"groups": [2, 2, 2, 4, 6], "pads": [0, 1, 0, -1, 0, 0, 2, 1]}
    constants |= {"starts": [1, 5], "ends": [4, 0], "axes": [1, 3], "steps": [1, -2]}
    constants |= {"scales": np.float32([1, 1, 2, 1.5]), "margins": [0, 1, 2, 1, 0, 0, 1, 0]}
    feeds = {"x": reals(2, 4, 4, 6), "z": reals(2, 4, 4, 6)}
    for outputs in "y", "y a":
        nodes = [node("Conv", "x w bias", "a"), *READERS[name]]
        model = make_model(nodes, feeds, outputs, constants)
        assert_same(open_fast(model).run(None, feeds), run_ort(model, feeds), atol=1e-4)


@on_stand_in
def test_plans_and_filters_are_made_once_and_replayed_in_a_graph():
    model, feeds = residual_network()
    before = live()
    session = open_fast(model)
    session.run(None, feeds)
    assert live()["cuDNN handle"] == before["cuDNN handle"] + 1
    for _ in range(3):
        feeds["x"] = reals(*feeds["x"].shape)
        results, calls = run_recorded(session, feeds)
        assert_same(results, run(model, feeds), atol=1e-5)
    assert len(calls.named("cuGraphLaunch")) == 1
    assert not [call for call in calls.counts() if call.startswith("cudnn")]
    # After the pooling, the shapes are those of the first run.
    shorter = {"x": feeds["x"][:, :, :9].copy()}
    results, calls = run_recorded(session, shorter)
    assert_same(results, run(model, shorter), atol=1e-5)
    assert count_graphs_made(calls) == 1
    assert count_moves(calls) == 1
    del session
    after = live()
    assert [after[kind] - before[kind] for kind in ("cuDNN handle", "cuDNN descriptor")] == [0, 0]


@on_stand_in
def test_an_engine_that_wants_too_much_workspace_is_passed_over():
    model, feeds = residual_network()
    with settings(cudnn_workspace=2**28):
        _, calls = run_recorded(open_fast(model, use_tf32=1), feeds)
    assert {call["factors"] for call in calls.named("cudnnBackendExecute")} == {"float32"}


@pytest.mark.parametrize(
    ("name", "after"),
    [
        ("Create", 0),
        ("BackendCreateDescriptor", 17),
        ("BackendFinalize", 40),
        ("BackendExecute", 2),
    ],
)
@on_stand_in
def test_exhausted_memory_is_named_and_leaves_the_session_usable(name, after):
    model, feeds = residual_network()
    before = live()["cuDNN descriptor"]
    session = open_fast(model)
    with (
        failing(f"cudnn{name}", DEVICE_ALLOCATION_FAILED, after),
        pytest.raises(Exception, match="CUDA device memory is exhausted in cuDNN"),
    ):
        session.run(None, feeds)
    results, calls = run_recorded(session, feeds)
    assert_same(results, run(model, feeds), atol=1e-5)
    assert len(graphs(calls)) == 6
    del session
    assert live()["cuDNN descriptor"] == before


@on_stand_in(missing="cudnn")
def test_the_fast_path_needs_the_library_unless_told_otherwise():
    model, feeds = CASES["convolution0"]
    with pytest.warns(match="cuDNN 9.*enable_cudnn=0.*is missing"):
        assert open_on([("CUDAExecutionProvider", {"fast_path": 1})], model).get_providers() == [
            CPU
        ]
    for options in {"enable_cudnn": 0}, {"fast_path": 0}:
        assert_same(open_fast(model, **options).run(None, feeds), run(model, feeds), atol=1e-4)


def attend(model, feeds, **options):
    """Holds the answer against the CPU's, and returns the calls."""
    (result,), calls = run_recorded(open_fast(model, "ORT_ENABLE_ALL", **options), feeds)
    wanted, atol = run(model, feeds)[0], 4e-3 if result.dtype == np.float16 else 3e-2
    np.testing.assert_allclose(result.astype(np.float32), wanted.astype(np.float32), atol=atol)
    return calls


def layers(count, rows=33, kind=np.float16, mask=None, **attributes):
    feeds = {name: reals(2, 2, rows, 8).astype(kind) for name in ("q0", "k", "v")}
    feeds |= {"mask": reals(*mask).astype(kind)} if mask else {}
    rest = " ".join(list(feeds)[1:])
    nodes = [node("Attention", f"q{i} {rest}", f"q{i + 1}", **attributes) for i in range(count)]
    shapes = {name: [2, 2, "rows", 8] for name in ("q0", "k", "v")}
    return make_model(nodes, feeds, f"q{count}", opset=23, shapes=shapes), feeds


@pytest.mark.parametrize("form", ["plain", "zeroes", "operator"])
@on_stand_in
def test_queries_without_a_softmax_get_what_the_operator_says(form):
    if form == "operator":
        model, feeds = layers(1, mask=(2, 1, 33, 33))
    else:
        model, feeds = spelled(2, 32, 35, 8, 16, np.float16, zeroes=form == "zeroes")
    mask = feeds["mask"]
    mask[0, 0, 1], mask[0, 0, 2], mask[0, 0, 3, :-1] = -np.inf, -65504, -np.inf
    mask[0, 0, 4, 5], mask[0, 0, 5, 6] = np.nan, np.inf
    feeds["v"][1, 0, 0, 0] = np.nan
    assert graphs(attend(model, feeds)) == [WITH_MASK]


@pytest.mark.parametrize("shape", [(2, 1, 33, 33), (33, 33), (1, 2, 33, 33), (2, 1, 1, 33)])
@on_stand_in
def test_layers_share_a_plan_and_a_copy_of_their_mask(shape):
    calls = attend(*layers(3, mask=shape))
    assert graphs(calls) == [WITH_MASK] * 3
    assert count_graphs_made(calls) == 1
    sources = [source_of(launch) for launch in calls.named("cuLaunchKernel")]
    assert sum("#define COPIES_MASK" in source for source in sources) == 1


@pytest.mark.parametrize(
    ("form", "is_taken"),
    [
        ({}, True),
        ({"kind": ml_dtypes.bfloat16}, True),
        ({"kind": ml_dtypes.bfloat16, "mask": (33, 33)}, False),
        ({"kind": np.float32}, False),
        ({"rows": 31}, False),
        ({"is_causal": 1}, False),
        ({"softcap": 2.0}, False),
    ],
)
@on_stand_in
def test_only_plain_attention_in_16_bits_is_taken(form, is_taken):
    model, feeds = layers(1, **form)
    if is_taken:
        assert not attend(model, feeds).named("cuLaunchKernel")
    with settings(execute=0):
        for enabled in 1, 0:
            _, calls = run_recorded(open_fast(model, "ORT_ENABLE_ALL", enable_cudnn=enabled), feeds)
            assert len(graphs(calls)) == (is_taken and enabled)


@on_stand_in
def test_attention_is_compiled_for_only_so_many_shapes():
    session = open_fast(layers(1)[0], "ORT_ENABLE_ALL")
    with settings(execute=0):
        counts = [
            len(graphs(run_recorded(session, layers(1, rows)[1])[1]))
            for rows in [*range(32, 50), 32]
        ]
    assert counts == [1] * 16 + [0, 0, 1]


def test_nvrtc_compiles_the_kernels_that_only_work_with_cudnn():
    script = """if True:
        from test_cudnn import layers, np, open_fast, residual_network
        for model, feeds in residual_network(np.float16), layers(1, mask=(33, 33)):
            open_fast(model, "ORT_ENABLE_ALL").run(None, feeds)"""
    done, calls = run_command([sys.executable, "-c", script], execute=0)
    assert done.returncode == 0, done.stderr
    kernels = [load["source"].encode() for load in calls.named("cuModuleLoadData")]
    for word in b"#define CHANNELS_LAST", b"#define COPIES_MASK":
        assert any(word in kernel for kernel in kernels)
    check_with_nvrtc(kernels, "sm_90")
