"""The forms of a KV cache, against attention written from the operators' descriptions."""

import numpy as np
import pytest
from support import assert_same, make_model, node, run, run_ort

HEADS, KEY_HEADS, SIZE = 4, 2, 16
INPUTS = "q k v past_k past_v last total cos sin positions bias sinks"
INPUTS += " k_scale v_scale q_norm k_norm counts"
DECODER_INPUTS = "q k v mask bias past_k past_v past width beams input_bias"
RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def packed(x):
    batch, heads, rows, size = x.shape
    return np.ascontiguousarray(x.transpose(0, 2, 1, 3)).reshape(batch, rows, heads * size)


def attend(q, k, v, window=None, bias=0):
    """The queries are the last of the keys' tokens."""
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1).astype(np.float64) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) + bias
    age = np.arange(k.shape[2] - q.shape[2], k.shape[2])[:, None] - np.arange(k.shape[2])
    weights = np.exp(np.where((age >= 0) & (age < (window or np.inf)), scores, -np.inf))
    return packed(weights / weights.sum(3, keepdims=True) @ v).astype(np.float32)


def model_of(op_type, order, feeds, outputs, **attributes):
    inputs = " ".join(name if name in feeds else "_" for name in order.split()).rstrip("_ ")
    step = node(op_type, inputs, outputs, domain="com.microsoft", num_heads=HEADS, **attributes)
    return make_model([step], feeds, outputs), feeds


def group_query(q, k, v, caches, lengths, more=None, outputs="y new_k new_v", **attributes):
    feeds = {
        "q": packed(q),
        "k": packed(k),
        "v": packed(v),
        "past_k": caches[0],
        "past_v": caches[1],
    }
    feeds |= {"last": np.int32(lengths) - 1, "total": np.array(max(lengths), np.int32)} | (
        more or {}
    )
    return model_of(
        "GroupQueryAttention", INPUTS, feeds, outputs, kv_num_heads=KEY_HEADS, **attributes
    )


def tokens(count, batch=1):
    return [floats(batch, heads, count, SIZE) for heads in (HEADS, KEY_HEADS, KEY_HEADS)]


def resident(total, capacity, window):
    gap = capacity - window + 1
    return total if total <= capacity else total - gap * -(-(total - capacity) // gap)


@pytest.mark.parametrize(("window", "capacity"), [(1, 1), (4, 4), (4, 7), (3, 40)])
def test_a_window_cache_keeps_the_latest_rows(window, capacity):
    q, k, v = tokens(32)
    caches, start = floats(2, 1, KEY_HEADS, capacity, SIZE), 0
    for count in (9, 1, 1, 1, 2, 1, 12, 1, 3, 1):
        end, bias = start + count, floats(1, HEADS, count, start + count)
        new = [x[:, :, start:end] for x in (q, k, v)]
        windowed = {"local_window_size": window, "sliding_window_cache": 1}
        y, *caches = run(*group_query(*new, caches, [end], {"bias": bias}, **windowed))
        assert_same(y, attend(new[0], k[:, :, :end], v[:, :, :end], window, bias))
        rows = resident(end, capacity, window)
        assert_same([x[:, :, :rows] for x in caches], [x[:, :, end - rows : end] for x in (k, v)])
        start = end


@pytest.mark.parametrize("window", [None, 3])
def test_padded_chunks_append_only_their_tokens(window):
    q, k, v = tokens(12, batch=3)
    pasts, counts, capacity = [6, 0, 5], [4, 2, 0], 4 if window else 12
    caches, chunks = floats(2, 3, KEY_HEADS, capacity, SIZE), tokens(4, batch=3)
    for entry, past in enumerate(pasts):
        rows = resident(past, capacity, window or 1)
        caches[:, entry, :, :rows] = [x[entry, :, past - rows : past] for x in (k, v)]
        for chunk, x in zip(chunks, (q, k, v), strict=True):
            chunk[entry, :, : counts[entry]] = x[entry, :, past : past + counts[entry]]
    lengths = np.add(pasts, counts)
    windowed = {"local_window_size": window, "sliding_window_cache": window and 1}
    y, new_k, _ = run(
        *group_query(*chunks, caches, lengths, {"counts": np.int32(counts)}, **windowed)
    )
    for entry, end in enumerate(lengths):
        seen = [x[None, entry, :, :end] for x in (q, k, v)]
        assert_same(y[entry, : counts[entry]], attend(*seen, window)[0, pasts[entry] :])
        rows = resident(end, capacity, window or 1)
        assert_same(new_k[entry, :, :rows], k[entry, :, end - rows : end])


@pytest.mark.parametrize("outputs", ["y", "y new_k new_v"])
@pytest.mark.parametrize("count", [1, 3, 5])
def test_empty_keys_borrow_a_cache(count, outputs):
    q, k, v = tokens(8)
    q, none = q[:, :, :count], k[:, :, :0]
    y, *caches = run(*group_query(q, none, none, (k, v), [5], outputs=outputs))
    assert_same(y, attend(q, k[:, :, :5], v[:, :, :5]))
    for cache, original in zip(caches, (k, v), strict=False):
        assert_same(cache[:, :, :5], original[:, :, :5])


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("scaling", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize("bits", [8, 4])
def test_quantized_caches(bits, scaling, count):
    q, *operands = tokens(3 + count)
    limit, shape = 1 << bits - 1, (1,) if scaling == "PER_TENSOR" else (1, KEY_HEADS, 1, SIZE)
    scales = [(1 + abs(floats(*shape))) / limit for _ in operands]
    operands[1][0, 0, -1, :4] = np.inf, -np.inf, 3e38, 1e-42
    with np.errstate(over="ignore"):
        levels = [
            np.rint(x / s).clip(-limit, limit - 1) for x, s in zip(operands, scales, strict=True)
        ]
    nibbles = [(x[..., ::2] + 8 + 16 * (x[..., 1::2] + 8)) % 256 for x in levels]
    stored = (
        [x.astype(np.int8) for x in levels] if bits == 8 else [x.astype(np.uint8) for x in nibbles]
    )
    new = [x[:, :, 3:] for x in (q, *operands)]
    more = {"k_scale": scales[0], "v_scale": scales[1]}
    kinds = {"k_quant_type": scaling, "v_quant_type": scaling, "kv_cache_bit_width": bits}
    got = run(*group_query(*new, [x[:, :, :3] for x in stored], [3 + count], more, **kinds))
    assert_same(got, [attend(new[0], levels[0] * scales[0], levels[1] * scales[1]), *stored])


def test_scores_before_the_softmax():
    more, options = {"bias": floats(1, 1, 2, 5)}, {"softcap": 1.5, "local_window_size": 3}
    case = group_query(*tokens(2), tokens(3)[1:], [5], more, "y k2 v2 qk", qk_output=1, **options)
    assert_same(run(*case), run_ort(*case))


def test_queries_and_keys_are_normalized_before_they_turn():
    q, k, v = tokens(3)
    weights, tables = (
        {"q_norm": floats(SIZE), "k_norm": floats(SIZE)},
        {"cos": floats(3, 8), "sin": floats(3, 8)},
    )
    normalized = [
        x / np.sqrt(np.mean(x * x, 3, keepdims=True) + np.float32(epsilon)) * weight
        for x, epsilon, weight in zip((q, k), (0.5, 2), weights.values(), strict=True)
    ]
    caches, epsilons = [k[:, :, :0]] * 2, {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 2.0}
    want = run_ort(*group_query(*normalized, v, caches, [3], tables, do_rotary=1))
    assert_same(
        run(*group_query(q, k, v, caches, [3], tables | weights, do_rotary=1, **epsilons)), want
    )


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"sliding_window_cache": 1}, "needs local_window_size"),
        ({"sliding_window_cache": 1, "local_window_size": 5}, "has room for 4 tokens"),
        ({"local_window_size": 0}, "hides every key"),
        ({"k_quant_type": "PER_TENSOR"}, "only one of"),
        ({"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR"}, "must be 4 or 8"),
    ],
)
def test_refusals(attributes, words):
    with pytest.raises(Exception, match=words):
        run(*group_query(*tokens(1), tokens(4)[1:], [2], **attributes))


def decoder_masked(feeds, outputs="y new_k new_v", **attributes):
    return model_of("DecoderMaskedMultiHeadAttention", DECODER_INPUTS, feeds, outputs, **attributes)


def decoding_feeds():
    feeds = {name: floats(4, 1, HEADS * SIZE) for name in "qkv"}
    feeds |= {name: floats(4, HEADS, 9, SIZE) for name in ("past_k", "past_v")}
    feeds |= {"past": np.int32([5]), "input_bias": floats(3 * HEADS * SIZE)}
    return feeds | {
        "bias": floats(1, HEADS, 1, 6),
        "mask": np.int32(np.arange(24).reshape(4, 6) % 5 > 0),
    }


@pytest.mark.parametrize("has_beams", [False, True])
def test_decoder_self_attention(has_beams):
    feeds = decoding_feeds()
    if has_beams:
        feeds |= {"width": np.int32([2]), "beams": RNG.integers(0, 2, (2, 2, 9), np.int32)}
    model, feeds = decoder_masked(feeds, past_present_share_buffer=1)
    assert_same(run(model, feeds), run_ort(model, feeds))
    if has_beams:
        feeds["beams"][1, 1, 4] = 2
        with pytest.raises(Exception, match="beam 2 is out of range"):
            run(model, feeds)


def test_packed_decoder_operands_equal_separate_ones():
    feeds = decoding_feeds()
    want = run(*decoder_masked(dict(feeds), past_present_share_buffer=1))
    feeds["q"] = np.concatenate([feeds.pop(name) for name in "qkv"], 2)
    assert_same(run(*decoder_masked(feeds, past_present_share_buffer=1)), want)


def test_decoder_cross_attention():
    q, k, v = floats(2, HEADS, 1, SIZE), floats(2, HEADS, 5, SIZE), floats(2, HEADS, 5, SIZE)
    assert_same(run(*decoder_masked({"q": packed(q), "k": k, "v": v}, "y")), [attend(q, k, v)])
