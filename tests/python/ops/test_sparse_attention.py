"""SparseAttention against a dense attention with the mask that its layouts stand for."""

import gimbal
import numpy as np
import onnxruntime
import pytest
from support import assert_same, open_session, run, run_in_pieces
from test_attention_operators import Draw, microsoft, packed

BLOCK, BLOCKS = 16, 4


def compressed(layouts):
    rows = np.pad(layouts.sum(2).cumsum(1), [(0, 0), (1, 0)])
    columns = np.full((len(layouts), rows.max()), -1)
    for to, layout in zip(columns, layouts, strict=True):
        to[: layout.sum()] = layout.nonzero()[1]
    return np.int32(rows), np.int32(columns)


def rotate(x, cos, sin):
    first, second = np.split(x, 2, 3)
    return np.concatenate([first * cos - second * sin, first * sin + second * cos], 3)


def sparse_attention(d, tokens=None):
    size, room, tokens = 16, BLOCK * BLOCKS, tokens or d.tokens
    starts = d.rng.integers(1, room - tokens, d.batch) * d.choice([1, tokens == 1])
    layouts = np.tril(d.rng.integers(0, 2, (d.choice([1, d.heads]), BLOCKS, BLOCKS)))
    layouts |= np.eye(BLOCKS, dtype=int)
    q, k, v = (d.floats(d.batch, n, tokens, size) for n in (d.heads, d.key_heads, d.key_heads))
    given = [packed(x) for x in (q, k, v)]
    given = d.choice([given, [np.concatenate(given, 2), None, None]])
    positions, tables = starts[:, None] + np.arange(tokens), d.maybe(d.floats(2, room, size // 2))
    if tables is not None:
        q, k = (rotate(x, *tables[:, positions[:, None]]) for x in (q, k))

    past = d.floats(2, d.batch, d.key_heads, room, size)
    past *= np.arange(room)[:, None] < starts.reshape(-1, 1, 1, 1)
    present, y = past.copy(), np.zeros_like(q)
    for entry, head in np.ndindex(d.batch, d.heads):
        shared, at = head * d.key_heads // d.heads, positions[entry]
        keys, values = present[:, entry, shared]
        keys[at], values[at] = k[entry, shared], v[entry, shared]
        seen = layouts[head % len(layouts)].repeat(BLOCK, 1)[at // BLOCK]
        weights = np.exp(q[entry, head] @ keys.T / 4) * seen * (np.arange(room) <= at[:, None])
        y[entry, head] = weights / weights.sum(1, keepdims=True) @ values

    lengths = np.int32(starts + tokens)
    operands = [*given, *past, *compressed(layouts), np.array(lengths.max()), lengths]
    options = {"num_heads": d.heads, "kv_num_heads": d.key_heads, "sparse_block_size": BLOCK}
    if tables is not None:
        operands, options["do_rotary"] = [*operands, *tables], 1
    return *microsoft("SparseAttention", operands, "y k v", **options), [packed(y), *present]


def run_in_place(runtime, model, feeds):
    session = open_session(model, runtime=runtime)
    binding, caches = session.io_binding(), [feeds[name].copy() for name in ("x3", "x4")]
    for name, x in feeds.items():
        binding.bind_ortvalue_input(name, runtime.OrtValue.ortvalue_from_numpy(x))
    binding.bind_output("y")
    for past, present, cache in zip(("x3", "x4"), "kv", caches, strict=True):
        value = runtime.OrtValue.ortvalue_from_numpy(cache)
        binding.bind_ortvalue_input(past, value)
        binding.bind_ortvalue_output(present, value)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


@pytest.mark.parametrize("seed", range(20))
def test_agrees_with_numpy(seed):
    model, feeds, want = sparse_attention(Draw(seed))
    assert_same(run(model, feeds, threads=2), want, rtol=1e-3, atol=1e-4)
    assert_same(run_in_pieces(model, feeds, want), want, rtol=1e-3, atol=1e-4)
    assert_same(run_in_place(gimbal, model, feeds), want, rtol=1e-3, atol=1e-4)


def test_one_sequence_agrees_with_onnxruntime():
    """In a batch of different lengths, it gets all but the longest wrong."""
    for d in map(Draw, range(10)):
        d.batch = 1
        model, feeds, _ = sparse_attention(d, d.choice([1, 37]))
        assert_same(run(model, feeds), run_in_place(onnxruntime, model, feeds), 1e-3, 1e-4)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("x5", 99, "block_row_indices must rise"),
        ("x6", BLOCKS, "block_col_indices must be from 0 to 3"),
        ("x6", -1, "block_col_indices must be from 0 to 3"),
        ("x7", 65, "total_sequence_length is 65"),
        ("x8", 65, "key_total_sequence_lengths has 65"),
    ],
)
def test_an_index_out_of_range(name, value, words):
    model, feeds, _ = sparse_attention(Draw(0))
    with pytest.raises(Exception, match=words):
        run(model, feeds | {name: np.full_like(feeds[name], value)})
