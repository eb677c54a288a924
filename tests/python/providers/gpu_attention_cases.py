"""Seeded attentions and rotary embeddings for the GPU provider, as models and feeds.

All their nodes must run on the device.
"""

import numpy as np
from fusion_graphs import LOWEST, Builder
from support import make_model, node

rng = np.random.default_rng(19)
GROUP_QUERY_INPUTS = "q k v past_k past_v last total cos sin positions bias sinks"
HEADS, SIZE = 4, 16


def reals(*shape, real=np.float32):
    return rng.standard_normal(shape).astype(real)


def spelled(batch, queries, keys, size=8, value_size=8, real=np.float32, zeroes=False):
    """As exporters write it, with the heads side by side and a mask for the padding."""
    sizes = {"q": (queries, size), "k": (keys, size), "v": (keys, value_size)}
    feeds = {name: reals(batch, n, 2, width, real=real) for name, (n, width) in sizes.items()}
    g = Builder(**feeds, mask=reals(batch, 1, queries, keys, real=real))
    q, v = (g.Transpose(name, perm=[0, 2, 1, 3]) for name in "qv")
    scores = g.Mul(g.MatMul(q, g.Transpose("k", perm=[0, 2, 3, 1])), real(0.25))
    weights = g.Softmax(g.Add(scores, "mask"), axis=-1)
    if zeroes:
        weights = g.Where(g.IsNaN(weights), real(0), weights)
    return g.model(g.Transpose(g.MatMul(weights, v), perm=[0, 2, 1, 3])), g.feeds


def windowed(batch, leading):
    """A bias, and then a condition and a mask on a first axis that is split in two."""
    shape = (*leading, *[1] * (len(batch) - 1), 7, 9)
    feeds = {"q": reals(*batch, 7, 8), "k": reals(*batch, 8, 9), "v": reals(*batch, 9, 5)}
    g = Builder(**feeds, mask=reals(*shape), hidden=reals(*shape) > 0)
    scores = g.Add(g.MatMul("q", "k"), reals(*batch, 1, 9))
    scores = g.Reshape(scores, np.int64([-1, 3, *batch[1:], 7, 9]))
    scores = g.Add(g.Where("hidden", float(LOWEST), scores), "mask")
    weights = g.Softmax(g.Reshape(scores, np.int64([*batch, 7, 9])))
    return g.model(g.MatMul(weights, "v")), g.feeds


def decoder_layer():
    """Spelled out: rotary embedding, keys that two heads share, and capped scores."""
    g = Builder(q=reals(2, 5, 4, 8), k=reals(2, 2, 9, 8), v=reals(2, 2, 9, 8))
    q = g.Transpose("q", perm=[0, 2, 1, 3])
    first, second = (g.Slice(q, *np.int64([[at], [at + 4], [-1]])) for at in (0, 4))
    turned = g.Concat(g.Neg(second), first, axis=-1)
    q = g.Add(g.Mul(q, reals(2, 1, 5, 8)), g.Mul(turned, reals(5, 8)))
    k, v = (
        g.Reshape(
            g.Expand(g.Unsqueeze(name, np.int64([2])), np.int64([2, 2, 2, 9, 8])),
            np.int64([2, 4, 9, 8]),
        )
        for name in "kv"
    )
    scores = g.Mul(g.Tanh(g.Div(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 3.0)), 3.0)
    return g.model(g.MatMul(g.Softmax(scores), v)), g.feeds


def single(op_type, order, feeds, outputs="y", constants=None, opset=21, **attributes):
    names = [name if name in feeds | (constants or {}) else "_" for name in order.split()]
    nodes = [node(op_type, " ".join(names).rstrip(" _"), outputs, **attributes)]
    return make_model(nodes, feeds, outputs, constants, opset), feeds


def microsoft(*arguments, **attributes):
    return single(*arguments, domain="com.microsoft", **attributes)


def group_query(tokens, lengths, capacity, extras="", real=np.float32, key_heads=2, **attributes):
    """The entries have these lengths after the run. `extras` names optional inputs and forms."""
    batch, total = len(lengths), max(tokens, *lengths)
    added = 0 if "borrowed" in extras else tokens
    shapes = {"q": (batch, tokens, HEADS * SIZE)}
    shapes |= dict.fromkeys("kv", (batch, added, key_heads * SIZE))
    if "packed" in extras:
        shapes = {"q": (batch, tokens, (HEADS + 2 * key_heads) * SIZE)}
    shapes |= dict.fromkeys(["past_k", "past_v"], (batch, key_heads, capacity, SIZE))
    optional = {"bias": (batch, 1, tokens, total), "sinks": (HEADS,)}
    shapes |= {name: shape for name, shape in optional.items() if name in extras}
    feeds = {name: reals(*shape, real=real) for name, shape in shapes.items()}
    feeds["last"] = np.int32(lengths) - 1
    if "positions" in extras:
        feeds["positions"] = rng.integers(0, 3, (batch, 1)) + np.arange(tokens)
    constants = {"total": np.int32(total)}
    if "rotary" in extras:
        angles = reals(total + 2, SIZE // (4 if "partly" in extras else 2))
        constants |= {"cos": np.cos(angles).astype(real), "sin": np.sin(angles).astype(real)}
    attributes |= {"num_heads": HEADS, "kv_num_heads": key_heads, "do_rotary": "rotary" in extras}
    outputs = "y" if "alone" in extras else "y new_k new_v"
    return microsoft(
        "GroupQueryAttention", GROUP_QUERY_INPUTS, feeds, outputs, constants, **attributes
    )


def standard(mask, **attributes):
    feeds = {"q": reals(2, 5, 32), "k": reals(2, 5, 16), "v": reals(2, 5, 10), "mask": mask}
    feeds |= {"past_k": reals(2, 2, 70, 8), "past_v": reals(2, 2, 70, 5)}
    attributes |= {"q_num_heads": 4, "kv_num_heads": 2, "opset": 24}
    return single("Attention", " ".join(feeds), feeds, "y new_k new_v", **attributes)


def multi_head(padding):
    feeds = {name: reals(2, 5, 24) for name in "qkv"}
    feeds |= {"bias": reals(72), "padding": np.int32(padding), "terms": reals(1, 3, 5, 8)}
    feeds |= {"past_k": reals(2, 3, 3, 8), "past_v": reals(2, 3, 3, 8)}
    return microsoft("MultiHeadAttention", " ".join(feeds), feeds, "y new_k new_v", num_heads=3)


def projecting():
    feeds = {"x": reals(2, 5, 7), "padding": np.int32([8, 6, 0, 2]), "past": reals(2, 2, 3, 3, 4)}
    weights = {"w": reals(7, 36) / 3, "b": reals(36)}
    return microsoft("Attention", "x w b padding past", feeds, "y present", weights, num_heads=3)


def rotary(make, order, shape, positions, pairs, **attributes):
    feeds = {"x": reals(*shape)} | ({} if positions is None else {"positions": positions})
    rows = (2, 5) if positions is None else (12,)
    tables = {name: reals(*rows, pairs) for name in ("cos", "sin")}
    return make("RotaryEmbedding", order, feeds, "y", tables, opset=23, **attributes)


STANDARD_ROTARY, MICROSOFT_ROTARY = "x cos sin positions", "x positions cos sin"
POSITIONS = rng.integers(0, 12, (2, 5))
CASES = {
    "many_tiles": spelled(40, 70, 70),
    "tiles": spelled(1, 70, 131),
    "low_tiles": spelled(2, 5, 70, 70, 9),
    "wide_tiles": spelled(1, 3, 70, 8, 200),
    "parts": spelled(1, 1, 700, zeroes=True),
    "products": spelled(1, 128, 131, 200, 400),
    "halves": spelled(2, 5, 70, real=np.float16),
    "split_three_axes": windowed((6,), (2, 1)),
    "split_four_axes": windowed((6, 2), (2, 3)),
    "split_by_period": windowed((6, 2), (3,)),
    "decoder_layer": decoder_layer(),
    "prompt": group_query(70, [70], 0, "packed rotary"),
    "padded_prompt": group_query(9, [9, 4], 12, "rotary positions sinks"),
    "chunk": group_query(40, [130], 140, "rotary partly bias", local_window_size=50),
    "token": group_query(1, [3, 70, 1], 80, "packed rotary", rotary_interleaved=1, softcap=2.0),
    "token_in_parts": group_query(1, [500], 900, "sinks", key_heads=1),
    "few_keys_in_parts": group_query(1, [3], 900, key_heads=1, smooth_softmax=1),
    "growing_cache": group_query(1, [6, 6], 5, "positions rotary"),
    "no_present": group_query(2, [7], 9, "alone"),
    "borrowed_cache": group_query(2, [7], 9, "borrowed rotary alone"),
    "half_token": group_query(1, [3, 70], 80, "packed rotary", np.float16),
    "standard": standard(reals(2, 1, 5, 75), is_causal=1, softcap=2.0),
    "standard_flags": standard(reals(5, 75) > -1, scale=0.5),
    "standard_short_mask": standard(reals(5, 72)),
    "multi_head_flags": multi_head(reals(2, 8) > -1),
    "multi_head_ends": multi_head([8, 3]),
    "projecting": projecting(),
    "rotary": rotary(single, STANDARD_ROTARY, (2, 3, 5, 8), POSITIONS, 4, interleaved=1),
    "rotary_by_token": rotary(
        single, STANDARD_ROTARY, (2, 5, 24), None, 2, num_heads=3, rotary_embedding_dim=4
    ),
    "rotary_from_first": rotary(microsoft, MICROSOFT_ROTARY, (2, 5, 24), np.int64([7]), 4),
}
