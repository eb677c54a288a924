"""The attention family on drawn options: the standard's against its reference implementation, and
com.microsoft's against ONNX Runtime."""

import numpy as np
import pytest
from support import assert_same, make_model, node, run, run_in_pieces, run_ort, run_reference

from onnx import TensorProto

DRAWS = 40


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.batch, self.key_heads = self.integer(1, 3), self.integer(1, 3)
        self.heads = self.key_heads * self.integer(1, 2)
        self.tokens, self.size = self.choice([1, 1, 2, 5, 37]), self.choice([2, 6, 16, 40])

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def choice(self, options):
        return options[self.integer(0, len(options) - 1)]

    def floats(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def maybe(self, value):
        return self.choice([value, None])

    def stretched(self, *shape):
        return [self.choice([size, 1]) for size in shape]


def build(op_type, arrays, outputs, constant=(), opset=27, **attributes):
    names = ["_" if x is None else f"x{i}" for i, x in enumerate(arrays)]
    feeds = {name: x for name, x in zip(names, arrays, strict=True) if x is not None}
    constants = {names[i]: feeds.pop(names[i]) for i in constant}
    nodes = [node(op_type, " ".join(names), outputs, **attributes)]
    return make_model(nodes, feeds, outputs.replace("_", ""), constants, opset), feeds


def microsoft(op_type, arrays, outputs, **options):
    return build(op_type, arrays, outputs, opset=21, domain="com.microsoft", **options)


def packed(x):
    return np.ascontiguousarray(x.transpose(0, 2, 1, 3)).reshape(len(x), x.shape[2], -1)


def attention(d):
    kind, past = d.choice([np.float32, np.float32, np.float64]), d.choice([None, 0, 4, 300])
    keys, sizes = d.choice([d.tokens, d.tokens + 3]), (d.size, d.choice([d.size, 5]))
    q = d.floats(d.batch, d.heads, d.tokens, d.size)
    operands = [q, *[d.floats(d.batch, d.key_heads, keys, size) for size in sizes]]
    caches = [None if past is None else d.floats(d.batch, d.key_heads, past, n) for n in sizes]
    total, causal = keys + (past or 0), d.integer(0, 1)
    width = d.choice([total, max(total - 2, 1)])
    mask = d.floats(*d.stretched(d.batch, d.heads)[d.integer(0, 2) :], d.tokens, width)
    operands += [d.maybe(mask), *caches]
    operands = [x if x is None else x.astype(kind) for x in operands]
    if not causal and d.integer(0, 1):
        operands[3] = (mask > 0) | (np.arange(width) == 0)
    if past is None and operands[3] is not None and d.integer(0, 1) and not causal:
        # The reference cannot add each entry's padding to a mask that the entries share.
        operands[3] = np.broadcast_to(operands[3], (*q.shape[:3], width)).copy()
        operands.append(d.rng.integers(1, total + 1, d.batch))
    attributes = {"is_causal": causal, "scale": d.maybe(0.25), "softcap": d.maybe(2.0)}
    if d.integer(0, 1):
        operands[:3] = map(packed, operands[:3])
        attributes |= {"q_num_heads": d.heads, "kv_num_heads": d.key_heads}
    attributes["qk_matmul_output_mode"] = d.integer(attributes["softcap"] is not None, 3)
    return build("Attention", operands, d.choice(["y", "y k v", "y k v s"]), **attributes)


@pytest.mark.parametrize("stage", range(4))
@pytest.mark.parametrize("keys", [50, 270])
def test_scores_of_many_queries(stage, keys):
    """They go in several pieces and bands, and one of the queries sees no key."""
    d = Draw(stage)
    mask = d.floats(300, keys)
    mask[7] = mask[:, 5] = -np.inf
    operands = [d.floats(2, 4, 300, 6), d.floats(2, 2, keys, 6), d.floats(2, 2, keys, 35), mask]
    model, feeds = build("Attention", operands, "y _ _ s", qk_matmul_output_mode=stage, softcap=2.0)
    scaled = operands[0] @ operands[1].repeat(2, 1).swapaxes(2, 3) / np.float32(6**0.5)
    capped = 2 * np.tanh(scaled / 2)
    weights = np.exp(capped + mask)
    weights /= np.maximum(weights.sum(3, keepdims=True), 1e-30)
    want = [weights @ operands[2].repeat(2, 1), [scaled, capped, capped + mask, weights][stage]]
    for got, wanted in zip(run(model, feeds), want, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def rotary_operands(d):
    x = d.floats(d.batch, d.heads, d.tokens, d.size)
    pairs = d.choice([d.size // 2, d.integer(1, d.size // 2)])
    attributes = {"interleaved": d.integer(0, 1), "num_heads": d.heads}
    if 2 * pairs < d.size:
        attributes["rotary_embedding_dim"] = 2 * pairs
    tables = [d.floats(50, pairs) for _ in range(2)]
    return d.choice([x, packed(x)]), tables, d.rng.integers(0, 50, (d.batch, d.tokens)), attributes


def rotary(d):
    x, tables, positions, attributes = rotary_operands(d)
    rest = d.choice([[*tables, positions], [table[positions] for table in tables]])
    return build("RotaryEmbedding", [x, *rest], "y", **attributes)


def linear_attention(d):
    rule, value_size = d.choice(["linear", "gated", "delta", "gated_delta"]), d.choice([3, 16, 75])
    widths = [d.heads * d.size, d.key_heads * d.size, d.key_heads * value_size]
    operands = [d.floats(d.batch, d.tokens, width) / d.size**0.5 for width in widths]
    decay = -abs(d.floats(d.batch, d.tokens, d.choice([d.key_heads, widths[1]])))
    rate = abs(d.floats(d.batch, d.tokens, d.choice([d.key_heads, 1]))) / 4
    operands.append(d.maybe(d.floats(d.batch, d.key_heads, d.size, value_size)))
    operands += [decay if "gated" in rule else None, rate if "delta" in rule else None]
    heads = {"q_num_heads": d.heads, "kv_num_heads": d.key_heads}
    return build("LinearAttention", operands, "y s", update_rule=rule, scale=d.maybe(0.5), **heads)


def causal_convolution(d):
    channels, taps = d.integer(1, 5), d.integer(1, 5)
    operands = [d.floats(d.batch, channels, d.tokens), d.floats(channels, 1, taps)]
    operands += [d.maybe(d.floats(channels)), d.maybe(d.floats(d.batch, channels, taps - 1))]
    return build("CausalConvWithState", operands, "y s", activation=d.maybe("silu"))


def padding_mask(d, keys, with_starts):
    ends = d.rng.integers(1, keys + 1, d.batch)
    raw = d.rng.integers(0, 2, (d.batch, d.tokens, keys)) | (np.arange(keys) == 0)
    options = [None, ends, raw[:, 0], raw]
    if with_starts:
        options.append(np.concatenate([ends, ends // 2]))
    mask = d.choice(options)
    return mask if mask is None else np.ascontiguousarray(mask, np.int32)


def projecting_attention(d):
    past, causal = d.choice([None, 0, 3]), d.integer(0, 1)
    width = d.heads * d.size
    widths = [width, width, d.heads * 3 if past is None else width]
    keys = d.tokens + (past or 0)
    operands = [d.floats(d.batch, d.tokens, 7), d.floats(7, sum(widths)) / 3, d.floats(sum(widths))]
    operands.append(padding_mask(d, keys, with_starts=not causal))
    if past is None:
        operands += [None, d.maybe(d.floats(*d.stretched(d.batch, d.heads), d.tokens, keys))]
    else:
        operands.append(d.floats(2, d.batch, d.heads, past, d.size))
    attributes = {"num_heads": d.heads, "unidirectional": causal, "scale": d.maybe(0.25)}
    attributes |= {"qkv_hidden_sizes": widths if past is None else None}
    outputs = "y" if past is None else "y present"
    return microsoft("Attention", operands, outputs, constant=d.choice([(), (1, 2)]), **attributes)


def multi_head_attention(d):
    past, causal = d.choice([None, None, 0, 3]), d.integer(0, 1)
    added = d.tokens if causal else d.choice([d.tokens, 4])
    keys = added + (past or 0)
    q, k, v = (d.floats(d.batch, d.heads, rows, d.size) for rows in (d.tokens, added, added))
    is_cross = past is None and d.integer(0, 1)
    operands = [packed(q), *([k, v] if is_cross else [packed(k), packed(v)])]
    operands += [d.maybe(d.floats(3 * d.heads * d.size)), padding_mask(d, keys, with_starts=False)]
    operands.append(d.maybe(d.floats(*d.stretched(d.batch, d.heads), d.tokens, keys)))
    if past is not None:
        operands += [d.floats(d.batch, d.heads, past, d.size) for _ in range(2)]
    outputs = "y" if is_cross else d.choice(["y k v", "y k v" if causal else "y k v s"])
    attributes = {"num_heads": d.heads, "unidirectional": causal}
    model, feeds = microsoft("MultiHeadAttention", operands, outputs, **attributes)
    model.graph.output[-1].type.tensor_type.elem_type = TensorProto.FLOAT
    return model, feeds


def group_query_attention(d):
    size, past = d.choice([16, 32]), d.choice([0, 5])
    batch = 1 if past and d.tokens > 1 else d.batch
    total = past + d.tokens
    lengths = d.rng.integers(d.tokens + (past > 0), total + 1, batch)
    lengths[0] = total
    operands = [d.floats(batch, d.tokens, n * size) for n in (d.heads, d.key_heads, d.key_heads)]
    if d.integer(0, 1):
        operands = [np.concatenate(operands, -1), None, None]
    stored = d.choice([past, total + 3])
    operands += [d.floats(batch, d.key_heads, stored, size) for _ in range(2)]
    operands += [(lengths - 1).astype(np.int32), np.array(total, np.int32)]
    rotates, pairs = d.integer(0, 1), d.choice([8, size // 2])
    operands += [d.floats(60, pairs) if rotates else None for _ in range(2)]
    operands.append(d.maybe(np.arange(d.tokens) + d.rng.integers(0, 9, (batch, 1))))
    operands.append(d.maybe(d.floats(*d.stretched(batch, d.heads), d.tokens, total)))
    operands.append(d.choice([None, None, d.floats(d.heads)]))
    attributes = {"num_heads": d.heads, "kv_num_heads": d.key_heads, "do_rotary": rotates}
    attributes |= {"rotary_interleaved": d.integer(0, 1), "local_window_size": d.maybe(3)}
    attributes |= {"softcap": d.maybe(2.0), "smooth_softmax": d.choice([0, 0, 1])}
    return microsoft("GroupQueryAttention", operands, "y k v", **attributes)


def microsoft_rotary(d):
    x, tables, positions, attributes = rotary_operands(d)
    if "rotary_embedding_dim" not in attributes:
        del attributes["num_heads"]
    positions = d.choice([positions, np.array([d.integer(0, 9)])])
    return microsoft("RotaryEmbedding", [x, positions, *tables], "y", **attributes)


def embedding(d):
    words, segments, positions = d.rng.integers(0, 9, (3, d.batch, d.tokens), np.int32)
    mask = (np.arange(d.tokens) < d.rng.integers(0, d.tokens + 1, (d.batch, 1))).astype(np.int32)
    segments = d.maybe(segments)
    operands = [words, segments, d.floats(9, 11), d.floats(40, 11)]
    operands += [None if segments is None else d.floats(9, 11), d.floats(11), d.floats(11)]
    operands += [d.maybe(mask), d.choice([None, positions, positions[:1]])]
    return microsoft("EmbedLayerNormalization", operands, d.choice(["y n", "y n sum"]))


STANDARD = [attention, rotary, linear_attention, causal_convolution]
MICROSOFT = [
    projecting_attention,
    multi_head_attention,
    group_query_attention,
    microsoft_rotary,
    embedding,
]


@pytest.mark.parametrize("make", STANDARD + MICROSOFT)
def test_agrees_with_oracle(make):
    for seed in range(DRAWS):
        model, feeds = make(Draw(seed))
        want = (run_reference if make in STANDARD else run_ort)(model, feeds)
        try:
            assert_same(run(model, feeds, threads=1 + seed % 2), want, rtol=1e-3, atol=1e-4)
            assert_same(run_in_pieces(model, feeds, want), want, rtol=1e-3, atol=1e-4)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error


@pytest.mark.parametrize("outputs", ["y", "y _ _ s"], ids=["fused", "stepwise"])
def test_keys_hidden_by_position_equal_a_mask(outputs):
    for seed in range(DRAWS):
        d = Draw(seed)
        keys, causal = d.choice([d.tokens, 3, 90]), d.integer(0, 1)
        left, right = (d.choice([-1, 0, 2, 50, 2**63 - 1]) for _ in range(2))
        q, k, v = (d.floats(d.batch, d.heads, n, d.size) for n in (d.tokens, keys, keys))
        past, counts = d.choice(
            [
                (None, None),
                (d.floats(d.batch, d.heads, 4, d.size), None),
                (None, d.rng.integers(0, keys + 1, d.batch)),
            ]
        )
        key = np.arange(keys + 4 * (past is not None))
        ends = len(key) if counts is None else counts.reshape(-1, 1, 1, 1)
        first = len(key) - keys if counts is None else ends - d.tokens
        ahead = key - (np.arange(d.tokens)[:, None] + first)
        mask = (key < ends) & ((left < 0) | (-ahead <= left)) & ((right < 0) | (ahead <= right))
        mask &= (ahead <= 0) | (not causal)
        want = run(*build("Attention", [q, k, v, mask, past, past], "y"))
        windows = {"left_window_size": left, "right_window_size": right, "is_causal": causal}
        got = run(*build("Attention", [q, k, v, None, past, past, counts], outputs, **windows))
        assert_same(got[:1], want)


def test_grouped_queries_may_see_later_keys():
    q, k, v = (Draw(0).floats(1, 5, width) + width for width in (32, 16, 16))
    want = run_reference(*build("Attention", [q, k, v], "y", q_num_heads=2, kv_num_heads=1))
    operands = [q, k, v, None, None, np.int32([4]), np.array(5, np.int32)]
    heads = {"num_heads": 2, "kv_num_heads": 1}
    assert_same(
        run(*microsoft("GroupQueryAttention", operands, "y", causal=0, **heads)), want, rtol=1e-3
    )


@pytest.mark.parametrize("channels_last", [0, 1])
def test_dilated_causal_convolution(channels_last):
    for seed in range(DRAWS):
        d = Draw(seed)
        channels, taps, dilation = d.integer(1, 5), d.integer(1, 4), d.integer(1, 3)
        x, w = d.floats(d.batch, channels, d.tokens), d.floats(channels, 1, taps)
        past, bias = (
            d.floats(d.batch, channels, (taps - 1) * dilation) * (seed % 2),
            d.floats(channels),
        )
        line = np.concatenate([past, x], 2)
        y = (
            sum(line[..., j * dilation :][..., : d.tokens] * w[..., j] for j in range(taps))
            + bias[:, None]
        )
        x, past, *want = (
            np.ascontiguousarray(a.swapaxes(1, 2) if channels_last else a)
            for a in (x, past, y / (1 + np.exp(-y)), line[..., d.tokens :])
        )
        attributes = {"dilation": dilation, "channels_last": channels_last, "activation": "silu"}
        operands = [x, w, bias, past if seed % 2 else None]
        assert_same(run(*microsoft("CausalConvWithState", operands, "y s", **attributes)), want)


@pytest.mark.parametrize("outputs", ["y", "y _ _ s"], ids=["fused", "stepwise"])
def test_a_query_that_sees_no_key_gives_zeros(outputs):
    x, mask = Draw(0).floats(1, 1, 2, 4), np.array([[False, False], [True, False]])
    y = run(*build("Attention", [x, x, x, mask], outputs))[0]
    np.testing.assert_allclose(y[0, 0], [np.zeros(4), x[0, 0, 0]], rtol=1e-6)


@pytest.mark.parametrize("shape", [(0, 2, 3, 4), (1, 2, 0, 4), (1, 2, 3, 0)])
@pytest.mark.parametrize("outputs", ["y k v", "y k v s"])
def test_empty_operands(shape, outputs):
    x = np.zeros(shape, np.float32)
    assert_same(run(*build("Attention", [x, x, x], outputs))[:3], [x, x, x])


def test_packed_operands_equal_separate_ones():
    d = Draw(1)
    qkv, bias = d.floats(2, 5, 3, 3, 4), d.floats(36)
    q, k, v = (qkv[:, :, :, i].reshape(2, 5, 12) for i in range(3))
    want = run_ort(*microsoft("MultiHeadAttention", [q, k, v, bias], "y", num_heads=3))
    for operands in ([qkv, None, None], [q, qkv[:, :, :, 1:].copy(), None]):
        assert_same(
            run(*microsoft("MultiHeadAttention", [*operands, bias], "y", num_heads=3)), want
        )


def test_a_partly_filled_cache_equals_a_tight_one():
    d = Draw(2)
    operands, cache = (
        [d.floats(2, 3, 8), d.floats(8, 24), d.floats(24), None],
        d.floats(2, 2, 2, 9, 4),
    )
    tight = [*operands, cache[:, :, :, :4].copy()]
    y, present = run_ort(*microsoft("Attention", tight, "y p", num_heads=2))
    roomy = [*operands, cache, None, np.array(4, np.int32)]
    got = run(*microsoft("Attention", roomy, "y p", num_heads=2, past_present_share_buffer=1))
    assert_same(got, [y, np.concatenate([present, cache[:, :, :, 7:]], 3)])


def test_refusals():
    x, table = np.zeros((1, 2, 8), np.float32), np.zeros((3, 2), np.float32)
    with pytest.raises(Exception, match="position 3 is out of range: expected 0 to 2"):
        run(*build("RotaryEmbedding", [x, table, table, np.array([[0, 3]])], "y", num_heads=2))
    with pytest.raises(Exception, match="8 cannot be shared among 3 heads"):
        run(*build("Attention", [x, x, x], "y", q_num_heads=3, kv_num_heads=3))
    with pytest.raises(Exception, match="needs its number of heads"):
        run(*build("Attention", [x, x, x], "y"))
    operands = [x, x, x, None, None, np.array([5], np.int32), np.array(2, np.int32)]
    with pytest.raises(Exception, match="seqlens_k has 5, which is out of range"):
        run(*microsoft("GroupQueryAttention", operands, "y k v", num_heads=1, kv_num_heads=1))
