"""Outputs that are bound to an input's memory, and runs whose shapes never recur."""

import ctypes
import mmap

import numpy as np
import pytest
from ort_library import Api
from provider_support import CPU, open_on
from support import assert_same, gimbal, make_model, node, open_session, run, run_ort

from onnx import helper

HEADS, SIZE = 2, 16
MICROSOFT = {"domain": "com.microsoft", "num_heads": HEADS}


def floats(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def run_bound(session, feeds, buffers):
    """`buffers` maps some outputs to the arrays that receive them."""
    binding, wrap = session.io_binding(), gimbal.OrtValue.ortvalue_from_numpy
    for name, array in feeds.items():
        binding.bind_ortvalue_input(name, wrap(array))
    for output in session.get_outputs():
        if output.name in buffers:
            binding.bind_ortvalue_output(output.name, wrap(buffers[output.name]))
        else:
            binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    return [value.numpy() for value in binding.get_outputs()]


def open_in(mode, model):
    options = gimbal.SessionOptions()
    if mode == "parallel":
        options.execution_mode = gimbal.ExecutionMode.ORT_PARALLEL
        options.inter_op_num_threads = 2
    if mode == "plain":
        options.graph_optimization_level = gimbal.GraphOptimizationLevel.ORT_DISABLE_ALL
    return gimbal.InferenceSession(model.SerializeToString(), options)


MODES = ["sequential", "parallel", "plain"]

# Each takes one token into the caches k and v, of which `past` rows are filled.


def group_query(past, dtype):
    """As the builder of onnxruntime-genai writes it: the lengths come from the mask."""
    nodes = [
        node("ReduceSum", "attention_mask one", "count"),
        node("Sub", "count one", "last"),
        node("Cast", "last", "last32", to=6),
        node("Shape", "attention_mask", "total", start=1),
        node("Cast", "total", "total32", to=6),
        node(
            "GroupQueryAttention",
            "x x x k v last32 total32 cos sin",
            "y new_k new_v",
            kv_num_heads=HEADS,
            do_rotary=1,
            **MICROSOFT,
        ),
    ]
    tables = {
        name: floats(seed, 64, SIZE // 2, dtype=dtype) for seed, name in enumerate(["cos", "sin"])
    }
    return nodes, {"attention_mask": np.ones((2, past + 1), np.int64)}, {"one": [1]} | tables


def deferred_group_query(past, dtype):
    inputs, outputs = "x x x k v last total", "y new_k new_v"
    nodes = [node("GroupQueryAttention", inputs, outputs, kv_num_heads=HEADS, **MICROSOFT)]
    return nodes, {"last": np.int32([past, past]), "total": np.int32([past + 1])}, {}


def multi_head(past, dtype):
    nodes = [node("MultiHeadAttention", "x x x _ _ _ k v past", "y new_k new_v", **MICROSOFT)]
    return nodes, {"past": np.int32([past])}, {}


def decoder_masked(past, dtype):
    operands, shares = ("x x x _ _ k v past", "y new_k new_v"), {"past_present_share_buffer": 1}
    nodes = [node("DecoderMaskedMultiHeadAttention", *operands, **shares, **MICROSOFT)]
    return nodes, {"past": np.int32([past])}, {}


def scattering(past, dtype):
    nodes = [
        node("Reshape", "x shape", "heads"),
        node("Neg", "heads", "negated"),
        node("TensorScatter", "k heads starts", "new_k"),
        node("TensorScatter", "v negated starts", "new_v"),
        node("Add", "starts one", "counts"),
        node("Attention", "heads new_k new_v _ _ _ counts"),
    ]
    return nodes, {"starts": np.int64([past, past])}, {"shape": [2, HEADS, 1, SIZE], "one": [1]}


LAYERS = [group_query, deferred_group_query, multi_head, decoder_masked, scattering]


def decoder(layer, past, caches):
    dtype = caches["k"].dtype
    nodes, feeds, constants = layer(past, dtype)
    feeds |= {"x": floats(past, 2, 1, HEADS * SIZE, dtype=dtype)} | caches
    shapes = {"attention_mask": [2, None]} | dict.fromkeys(caches, (2, HEADS, None, SIZE))
    return make_model(nodes, feeds, "y new_k new_v", constants, 24, shapes), feeds


def filled_caches(capacity, dtype=np.float32):
    return {
        name: floats(seed, 2, HEADS, capacity, SIZE, dtype=dtype) for seed, name in enumerate("kv")
    }


def untouched(*shape, dtype):
    return np.frombuffer(mmap.mmap(-1, np.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(
        shape
    )


def share_touched(array):
    pages = np.zeros(array.nbytes // mmap.PAGESIZE, np.uint8)
    address, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
    assert ctypes.CDLL(None).mincore(address, size, ctypes.c_void_p(pages.ctypes.data)) == 0
    return np.mean(pages & 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_token_touches_only_the_filled_part_of_a_cache(layer, mode, dtype):
    small, past = filled_caches(8, dtype), 5
    want = run(*decoder(layer, past, small))
    large = {name: untouched(2, HEADS, 1 << 20, SIZE, dtype=dtype) for name in small}
    for name, cache in large.items():
        cache[:, :, :past] = small[name][:, :, :past]
    model, feeds = decoder(layer, past, large)
    y, *caches = run_bound(open_in(mode, model), feeds, {"new_k": large["k"], "new_v": large["v"]})
    assert_same(y, want[0], atol=2e-3)
    for got, expected in zip(caches, want[1:], strict=True):
        assert share_touched(got) < 0.25
        assert_same(got[:, :, : past + 1], expected[:, :, : past + 1])


@pytest.mark.parametrize("mode", MODES)
def test_a_token_reads_one_row_of_16_bit_rotary_tables(mode):
    nodes, feeds, constants = group_query(5, np.float16)
    feeds |= filled_caches(8, np.float16) | {"x": floats(0, 2, 1, HEADS * SIZE, dtype=np.float16)}
    feeds |= {name: constants.pop(name) for name in ("cos", "sin")}
    shapes = {name: [None, None] for name in ("cos", "sin", "attention_mask")}
    model = make_model(nodes, feeds, "y", constants, shapes=shapes)
    wide = {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in feeds.items()}
    (want,) = run_ort(make_model(nodes, wide, "y", constants, shapes=shapes), wide)
    for name in ("cos", "sin"):
        table = untouched(1 << 21, SIZE // 2, dtype=np.float16)
        table[5] = feeds[name][5]
        feeds[name] = table
    assert_same(open_in(mode, model).run(None, feeds), [want.astype(np.float16)], atol=1e-2)
    assert share_touched(feeds["cos"]) < 0.25


def test_keys_and_values_in_one_cache_are_updated_in_place():
    cache = untouched(2, 1, HEADS, 1 << 20, SIZE, dtype=np.float32)
    feeds = {"x": floats(0, 1, 1, 8), "cache": cache, "past": np.int32([3])}
    weights = {"w": floats(1, 8, 3 * HEADS * SIZE), "b": floats(2, 3 * HEADS * SIZE)}
    step = node(
        "Attention", "x w b _ cache _ past", "y new", past_present_share_buffer=1, **MICROSOFT
    )
    run_bound(open_session(make_model([step], feeds, "y new", weights)), feeds, {"new": cache})
    assert share_touched(cache) < 0.25
    projected = feeds["x"] @ weights["w"] + weights["b"]
    assert_same(cache[:, 0, :, 3], projected.reshape(3, HEADS, SIZE)[1:])


@pytest.mark.parametrize(
    ("layer", "past", "words"),
    [
        (group_query, 8, 'memory of input "k", which has no room'),
        (group_query, 11, '"k" has room for 8 tokens.*from input "attention_mask"'),
        (deferred_group_query, 8, 'memory of input "k", which has no room'),
        (deferred_group_query, 11, '"k" has room for 8 tokens.*from input "total"'),
        (multi_head, 8, 'past_sequence_length.*from input "past"'),
        (scattering, 8, 'write index 8 is out of range.*from input "starts"'),
    ],
)
def test_a_context_past_the_capacity_is_refused(layer, past, words):
    caches = filled_caches(8)
    model, feeds = decoder(layer, past, caches)
    with pytest.raises(RuntimeError, match=words):
        run_bound(open_session(model), feeds, {"new_k": caches["k"], "new_v": caches["v"]})
    assert_same(list(caches.values()), list(filled_caches(8).values()), 0, 0)


@pytest.mark.parametrize(
    ("layer", "name", "value"),
    [
        (group_query, "attention_mask", 0),
        (deferred_group_query, "last", 6),
        (scattering, "starts", -1),
    ],
)
def test_a_bad_length_of_a_later_entry_leaves_the_cache_alone(layer, name, value):
    caches = filled_caches(8)
    model, feeds = decoder(layer, 5, caches)
    feeds[name][1] = value
    with pytest.raises(RuntimeError, match=f'out of range.*from input "{name}"'):
        run_bound(open_session(model), feeds, {"new_k": caches["k"], "new_v": caches["v"]})
    assert_same(list(caches.values()), list(filled_caches(8).values()), 0, 0)


def linear_attention(tokens):
    heads = {"q_num_heads": HEADS, "kv_num_heads": HEADS, "domain": "com.microsoft"}
    step = node("LinearAttention", "x x x old _ beta", "y new", update_rule="delta", **heads)
    feeds = {"x": floats(0, 2, tokens, HEADS * SIZE) / 4, "beta": floats(1, 2, tokens, HEADS)}
    return step, feeds | {"old": floats(2, 2, HEADS, SIZE, SIZE)}


def delta_net(tokens):
    step = node("GatedDeltaNet", "x x x _ decay beta old", "y new", domain="com.microsoft")
    _, feeds = linear_attention(tokens)
    return step, feeds | {"x": feeds["x"].reshape(2, -1, HEADS, SIZE), "decay": -abs(feeds["beta"])}


def causal_convolution(tokens, channels_last=0):
    options = {"channels_last": channels_last, "domain": "com.microsoft"}
    step = node("CausalConvWithState", "x w _ old", "y new", **options)
    feeds = {"x": floats(0, 2, 5, tokens), "old": floats(1, 2, 5, 3)}
    if channels_last:
        feeds = {name: array.swapaxes(1, 2).copy() for name, array in feeds.items()}
    return step, feeds | {"w": floats(2, 5, 1, 4)}


def convolution_of_tokens(tokens):
    return causal_convolution(tokens, channels_last=1)


@pytest.mark.parametrize("tokens", [1, 2, 9])
@pytest.mark.parametrize(
    "layer", [linear_attention, delta_net, causal_convolution, convolution_of_tokens]
)
def test_a_recurrent_state_is_updated_once_even_if_memory_then_runs_out(layer, tokens):
    step, feeds = layer(tokens)
    want = run(make_model([step], feeds, "y new"), feeds)
    nodes = [step, node("ReduceSum", "y", "sum", keepdims=0), node("Expand", "sum size", "wide")]
    model = make_model(nodes, feeds | {"size": np.int64([1])}, "y new wide")
    options = gimbal.SessionOptions()
    options.add_session_config_entry("gimbal.memory_limit", str(8 << 20))
    session = gimbal.InferenceSession(model.SerializeToString(), options)
    state = feeds["old"].copy()
    assert_same(
        run_bound(session, feeds | {"old": state, "size": np.int64([1])}, {"new": state})[:2], want
    )
    with pytest.raises(RuntimeError, match="memory limit"):
        run_bound(session, feeds | {"size": np.int64([1 << 24])}, {"new": feeds["old"]})
    assert_same(feeds["old"], want[1])


def branch(name):
    outputs = [helper.make_empty_tensor_value_info(name)]
    return helper.make_graph([node("Sub", "old new", name)], name, [], outputs)


SCATTER = node("TensorScatter", "old rows", "new")
VIEW = node("Reshape", "old same", "view")
READERS = {
    "later": [SCATTER, node("Add", "old new")],
    "earlier": [node("Exp", "old", "e"), node("Add", "e old"), SCATTER],
    "view": [VIEW, SCATTER, node("Sub", "view new")],
    "deferred view": [node("Reshape", "old shape", "view"), SCATTER, node("Sub", "view new")],
    "output": [SCATTER, node("Flatten", "old")],
    "capture": [SCATTER, node("If", "flag", then_branch=branch("a"), else_branch=branch("b"))],
    "second update": [SCATTER, node("Neg", "rows", "n"), node("TensorScatter", "old n starts")],
    "same step": [
        node("TensorScatter", "old old starts", "new", mode="circular"),
        node("Neg", "rows"),
    ],
    "other input": [SCATTER, node("Sub", "twin new")],
    "part of another input": [SCATTER, node("Sub", "first new")],
    "result twice": [SCATTER, node("Flatten", "new")],
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("reader", READERS)
def test_old_contents_last_as_long_as_anything_reads_them(reader, mode):
    old = floats(0, 1, 64, 512)
    feeds = {"old": old, "rows": floats(1, 1, 2, 512), "starts": np.int64([3])}
    feeds |= {"shape": np.int64(old.shape), "flag": np.array(True), "twin": old, "first": old[0, 0]}
    used = {name for step in READERS[reader] for name in step.input}
    feeds = {name: array for name, array in feeds.items() if name in used}
    model = make_model(READERS[reader], feeds, "new y", {"same": np.int64([64, 512])}, 24)
    want = run(model, feeds)
    assert_same(run_bound(open_in(mode, model), feeds, {"new": old}), want)


@pytest.mark.usefixtures("fake")
@pytest.mark.parametrize("reader", ["earlier", "later", "second update"])
def test_a_provider_reads_the_old_contents(reader):
    feeds = {"old": floats(0, 1, 8, 4), "rows": floats(1, 1, 2, 4), "starts": np.int64([3])}
    model = make_model(READERS[reader], feeds, "new y", opset=24)
    want = run(model, feeds)
    session = open_on([("FakeExecutionProvider", {"operators": "Add Neg"})], model)
    assert len({place.provider for place in session.get_placements()} - {CPU}) == 1
    assert_same(run_bound(session, feeds, {"new": feeds["old"]}), want)


@pytest.mark.parametrize("binds", [False, True])
def test_the_c_api_of_onnx_runtime_updates_in_place(binds):
    cache, rows = untouched(1, 1 << 22, 4, dtype=np.float32), floats(0, 1, 2, 4)
    step = node("TensorScatter", "x rows")
    content = make_model([step], {"x": cache}, "y", {"rows": rows}, 24).SerializeToString()
    api = Api()
    env = api.make("Env", "CreateEnv", 4, b"test")
    session = api.make("Session", "CreateSessionFromArray", env, content, len(content), None)
    if binds:
        binding = api.make("IoBinding", "CreateIoBinding", session)
        api.call("BindInput", binding, b"x", api.tensor(cache))
        api.call("BindOutput", binding, b"y", api.tensor(cache))
        api.call("RunWithBinding", session, None, binding)
    else:
        api.run(session, api.tensor(cache), api.tensor(cache))
    api.release_all()
    assert share_touched(cache) < 0.25
    assert_same(cache[:, :2], rows)


def test_swapped_and_shifted_buffers():
    for swaps in (True, False):
        memory = floats(0, 2, 2, HEADS, 8, SIZE)
        model, feeds = decoder(multi_head, 5, dict(zip("kv", memory, strict=True)))
        want = run(model, feeds)
        shifted = memory.ravel()[SIZE:][: memory[0].size].reshape(memory[0].shape)
        buffers = {"new_k": memory[1], "new_v": memory[0]} if swaps else {"new_k": shifted}
        assert_same(run_bound(open_session(model), feeds, buffers), want)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("grows", [False, True])
def test_a_long_generation_agrees_with_onnx_runtime(grows, mode):
    caches = filled_caches(1 if grows else 64)
    model, _ = decoder(group_query, 1, caches)
    session = open_in(mode, model)
    for past in range(1, 40):
        _, feeds = decoder(group_query, past, caches)
        want = run_ort(model, feeds)
        buffers = {} if grows else {"new_k": caches["k"], "new_v": caches["v"]}
        y, caches["k"], caches["v"] = run_bound(session, feeds, buffers)
        assert_same([y, caches["k"][:, :, : past + 1]], [want[0], want[1][:, :, : past + 1]])


@pytest.mark.parametrize("mode", MODES)
def test_revised_bindings_equal_fresh_ones(mode):
    """Sizes reach folded values, views, results and planned tensors, and some are refused."""
    nodes = [
        node("Shape", "a", "size", end=1),
        node("Cast", "size", "factor", to=1),
        node("ReduceSum", "a zero", "sum"),
        node("Mul", "sum factor", "scaled"),
        node("Unsqueeze", "a zero", "view"),
        node("Add", "view scaled", "y"),
        node("Flatten", "y", "flat"),
        node("ConstantOfShape", "size", "zeros"),
        node("Exp", "b", "planned"),
        node("MatMul", "planned scaled", "z"),
    ]
    shapes = {"a": [None, 2], "b": [None, None]}
    example = dict.fromkeys(shapes, floats(0, 1))
    model = make_model(nodes, example, "y flat zeros z", {"zero": [0]}, shapes=shapes)
    session = open_in(mode, model)
    for count in [*range(1, 12), 0, *range(1015, 1100)]:
        feeds = {"a": floats(count, count, 2), "b": floats(1, 1 + count // 1060, 1)}
        if count % 30 == 29:
            with pytest.raises(Exception, match="MatMul"):
                session.run(None, feeds | {"b": floats(1, 1, 3)})
        assert_same(session.run(None, feeds), open_in(mode, model).run(None, feeds), 0, 0)
