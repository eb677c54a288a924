"""Linear attention in all its forms and the operators around it, against NumPy."""

from itertools import pairwise

import numpy as np
import pytest
from support import assert_agrees, run
from test_attention_operators import Draw, build, microsoft, packed
from test_experts import sigmoid

from onnx import TensorProto

RULES = ["linear", "gated", "delta", "gated_delta"]


def recur(state, q, k, v, decay, beta):
    """One sequence of [token, head, size]. Updates the state; returns outputs and deltas."""
    heads = len(state)
    readers = max(heads, q.shape[1])
    q, k = q.repeat(readers // q.shape[1], 1), k.repeat(heads // k.shape[1], 1)
    y, deltas = np.zeros((len(q), readers, v.shape[2])), np.float64(v)
    for t in range(len(q)):
        if decay is not None:
            state *= np.exp(decay[t].reshape(heads, -1, 1))
        if beta is not None:
            deltas[t] = beta[t, :, None] * (v[t] - np.einsum("hk,hkv->hv", k[t], state))
        state += k[t, :, :, None] * deltas[t, :, None]
        y[t] = np.einsum("hk,hkv->hv", q[t], state.repeat(readers // heads, 0))
    return y, deltas


def part(x, where):
    return None if x is None else x[where]


def shared_key_heads(d, is_standard=False):
    rule, width, heads = d.choice(RULES), d.choice([3, 16, 75]), d.key_heads * d.integer(1, 3)
    queries = d.key_heads if is_standard else d.choice([1, d.key_heads, heads, 2 * heads])
    sizes = [(queries, d.size), (d.key_heads, d.size), (heads, width)]
    q, k, v = (d.floats(d.batch, d.tokens, *size) / d.size**0.5 for size in sizes)
    decay = -abs(d.floats(d.batch, d.tokens, heads * d.choice([1, d.size])))
    beta = abs(d.floats(d.batch, d.tokens, d.choice([heads, 1]))) / 4
    decay, beta = decay if "gated" in rule else None, beta if "delta" in rule else None
    past = d.maybe(d.floats(d.batch, heads, d.size, width))
    state = np.zeros((d.batch, heads, d.size, width)) + (0 if past is None else past)
    y = [recur(state[b], *(part(x, b) for x in (q, k, v, decay, beta)))[0] for b in range(d.batch)]
    q, k, v, y = (np.float32(x).reshape(d.batch, d.tokens, -1) for x in (q, k, v, y))
    options = {"update_rule": rule, "scale": 0.5, "q_num_heads": queries, "kv_num_heads": heads}
    if is_standard:
        options |= {"opset": 29, "kv_num_heads": d.key_heads, "v_num_heads": heads}
    make = build if is_standard else microsoft
    model, feeds = make("LinearAttention", [q, k, v, past, decay, beta], "y s", **options)
    return model, feeds, [y / 2, np.float32(state)]


def standard_value_heads(d):
    return shared_key_heads(d, is_standard=True)


def delta_gates(d, rule, tokens, heads):
    """The inputs decay, beta, a_log and dt_bias, their options, and what decay and beta mean."""
    decay = beta = a_log = bias = log_decay = rate = None
    options = {"update_rule": rule}
    if "gated" in rule:
        shape = d.choice([(heads,), (heads, d.size)])
        decay = log_decay = -abs(d.floats(tokens, *shape))
        form = options["gate_activation"] = d.choice(["none", "softplus", "qwen", "sigmoid", "kda"])
        if form != "none":
            a_log, bias = d.floats(heads), d.floats(*shape)
            speed = np.exp(a_log).reshape(heads, *[1] * (len(shape) - 1))
            log_decay = -speed * np.logaddexp(0, decay + bias)
            if form in ("sigmoid", "kda"):
                options["gate_lower_bound"], log_decay = -2.0, -2 * sigmoid(speed * (decay + bias))
            bias = d.choice([bias, bias.ravel()])
    if "delta" in rule:
        beta = rate = abs(d.floats(tokens, heads)) / 4
        if d.integer(0, 1):
            options["beta_activation"], rate = "sigmoid", sigmoid(beta)
    return [decay, beta, a_log, bias], options, (log_decay, rate)


def captured(log_decay, keys, deltas, count, capacity):
    decays = np.ones(deltas.shape[:2]) if log_decay is None else np.exp(log_decay)
    parts = [np.zeros((capacity, *x.shape[1:])) for x in (decays, keys, deltas)]
    count = np.clip(count, 0, min(capacity, len(keys)))
    for to, x in zip(parts, (decays, keys, deltas), strict=True):
        to[:count] = x[:count]
    return np.concatenate([x.ravel() for x in parts])


def gated_delta_net(d):
    layout, width = d.choice(["batch", "even", "ragged"]), d.choice([3, 16, 75])
    lengths = [d.tokens] + [d.integer(0, 4) if layout == "ragged" else d.tokens] * (d.batch - 1)
    starts, tokens = np.int32([0, *np.cumsum(lengths)]), sum(lengths)
    q, k = (d.floats(tokens, d.key_heads, d.size) / d.size for _ in range(2))
    v, past = d.floats(tokens, d.heads, width), d.floats(d.batch, d.heads, width, d.size)
    gates, options, meant = delta_gates(d, d.choice(RULES), tokens, d.heads)
    moving = [q, k, v, *gates[:2]]
    if d.integer(0, 1):
        moving[:3] = np.concatenate([x.reshape(tokens, -1) for x in (q, k, v)], 1), None, None
    elif layout != "even":
        past = d.maybe(past)
    if d.integer(0, 1):
        options["qk_l2_norm"] = 1
        q, k = (x / np.linalg.norm(x, axis=2, keepdims=True) for x in (q, k))

    capacity, counts, active = d.choice([0, 3]), d.rng.integers(-1, 5, d.batch), d.integer(-3, 0)
    state = np.zeros((d.batch, d.heads, d.size, width))
    state += 0 if past is None else past.swapaxes(2, 3)
    y, updates = np.zeros_like(v), []
    for b, span in enumerate(slice(*ends) for ends in pairwise(starts)):
        y[span], deltas = recur(state[b], *(part(x, span) for x in (q, k, v, *meant)))
        count = counts[b] if active else 0
        updates.append(captured(part(meant[0], span), k[span], deltas, count, capacity))
    if layout == "batch":
        y, *moving = (
            x if x is None else x.reshape(d.batch, -1, *x.shape[1:]) for x in (y, *moving)
        )
    operands = [*moving[:3], starts if layout == "ragged" else None, *moving[3:], past, *gates[2:]]
    if capacity:
        operands += [np.int32(counts), None if active < -1 else np.int32([-active])]
    options["state_update_capacity"] = capacity
    want = [y / d.size**0.5, np.float32(state.swapaxes(2, 3)), np.float32(updates)]
    return *microsoft("GatedDeltaNet", operands, "y s u", **options), want


def linear_attention_gate(d):
    a, b = (d.floats(d.batch, d.tokens, d.size) * d.choice([1, 60]) for _ in range(2))
    bias, scale, b = d.floats(d.size), d.floats(d.size), d.maybe(b)
    want = [scale * np.logaddexp(0, a + bias)] + ([] if b is None else [sigmoid(b)])
    return *microsoft("LinearAttentionGate", [a, bias, scale, b], "y b"[: 2 * len(want)]), want


def gated_rms_norm(d):
    size, name = d.choice([d.size, 300]), d.choice([None, "swish", "sigmoid"])
    x, gate = (d.floats(d.batch, d.tokens, d.heads, size) for _ in range(2))
    scale, epsilon = d.floats(size), d.maybe(0.25)
    y = x / np.sqrt((x * x).mean(3, keepdims=True) + (epsilon or 1e-5)) * scale * sigmoid(gate)
    shape = d.choice([x.shape, (d.batch, d.tokens, -1), (-1,)])
    x, gate, y = (z.reshape(shape) for z in (x, gate, y if name == "sigmoid" else y * gate))
    return *microsoft("GatedRMSNorm", [x, scale, gate], "y", activation=name, epsilon=epsilon), [y]


def gated_add(d):
    rows = [d.batch, d.tokens][d.integer(0, 2) :]
    x, y, gate = (d.floats(*rows, size) for size in (d.size * 31, d.size * 31, 1))
    return *microsoft("GatedAdd", [x, y, gate], "y"), [x + y * gate]


def multimodal_rotary(d):
    pairs, layout, interleaved = d.integer(1, d.size // 2), d.integer(0, 1), d.integer(0, 1)
    sections = np.diff([0, *sorted(d.rng.integers(0, pairs + 1, 2)), pairs]).tolist()
    streams = np.zeros(pairs, int) if layout else np.repeat(range(3), sections)
    for stream in (1, 2) if layout else ():
        streams[stream : 3 * sections[stream] : 3] = stream
    x, tables = d.floats(d.batch, d.heads, d.tokens, d.size), d.floats(2, 9, pairs)
    positions, scale = d.rng.integers(0, 9, (3, d.batch, d.tokens)), d.choice([1.0, 1.5])
    cos, sin = tables[:, positions[streams].transpose(1, 2, 0)[:, None], range(pairs)] * scale
    y, turned = x.copy(), np.arange(2 * pairs)
    first, second = turned.reshape(-1, 2).T if interleaved else turned.reshape(2, -1)
    y[..., first] = x[..., first] * cos - x[..., second] * sin
    y[..., second] = x[..., first] * sin + x[..., second] * cos
    x, y = d.choice([(x, y), (packed(x), packed(y))])
    options = {"mrope_section": sections, "mrope_layout": layout, "interleaved": interleaved}
    options |= {"num_heads": d.heads, "rotary_embedding_dim": 2 * pairs % d.size, "scale": scale}
    return *microsoft("MRotaryEmbedding", [x, positions, *tables], "y", **options), [y]


def convolution_over_many_channel_axes(d):
    taps, channels = d.integer(1, 4), (d.heads, d.size)
    x, past = (d.floats(d.batch, tokens, *channels) for tokens in (d.tokens, taps - 1))
    weights, line = d.floats(*channels, taps), np.concatenate([past, x], 1)
    y = sum(line[:, tap : tap + d.tokens] * weights[..., tap] for tap in range(taps))
    operands = [x, weights.reshape(-1, 1, taps), None, past]
    want = [y, line[:, d.tokens :]]
    return *microsoft("CausalConvWithState", operands, "y s", channels_last=1), want


MAKERS = [
    shared_key_heads,
    standard_value_heads,
    gated_delta_net,
    linear_attention_gate,
    gated_rms_norm,
    gated_add,
    multimodal_rotary,
    convolution_over_many_channel_axes,
]


@pytest.mark.parametrize("make", MAKERS)
def test_agrees_with_numpy(make):
    for seed in range(60 if make is gated_delta_net else 20):
        model, feeds, want = make(Draw(seed))
        try:
            assert_agrees(model, feeds, lambda *_, want=want: want, rtol=1e-3, atol=1e-4)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error


@pytest.mark.parametrize("make", [gated_rms_norm, gated_add, multimodal_rotary])
def test_sixteen_bits(make):
    model, feeds, want = make(Draw(1))
    for declared in model.graph.input:
        if feeds[declared.name].dtype == np.float32:
            feeds[declared.name] = np.float16(feeds[declared.name])
            declared.type.tensor_type.elem_type = TensorProto.FLOAT16
    assert_agrees(model, feeds, lambda *_: [np.float16(want[0])], rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("starts", [[0, 2], [1, 3], [0, 4, 3], [0, -1, 3]])
def test_sequences_must_cover_the_tokens(starts):
    operands = [np.ones((3, 1, 2), np.float32)] * 3 + [np.int32(starts)]
    with pytest.raises(Exception, match="cu_seqlens must rise from 0 to the number of tokens, 3"):
        run(*microsoft("GatedDeltaNet", operands, "y", update_rule="linear"))


@pytest.mark.parametrize("position", [-1, 9])
def test_a_position_outside_the_tables(position):
    model, feeds, _ = multimodal_rotary(Draw(0))
    feeds["x1"][2, -1, -1] = position
    with pytest.raises(Exception, match=f"position {position} is out of range"):
        run(model, feeds)
