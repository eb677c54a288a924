"""Decoders as exporters spell them out: repeated heads, rotary embedding and causal masks."""

import numpy as np
import pytest
from fusion_graphs import LOWEST, Builder, floats, kernels
from support import assert_same, run

END = np.iinfo(np.int64).max
OPEN = {name: [None, 2, None, 8] for name in ("past_k", "past_v", "k", "v")}
OPEN |= {"q": [None, 6, None, 8], "like": [None] * 3}
COPIES = {"Expand", "Tile", "Transpose", "Softmax"}


def sizes(g, x, *entries):
    """A shape, in which a tuple names an axis of x."""
    parts = [g.Gather(g.Shape(x), list(e)) if isinstance(e, tuple) else [e] for e in entries]
    return g.Concat(*parts, axis=0)


def merged(g, x, wide, like=None, heads=6, **attributes):
    return g.Reshape(wide, sizes(g, like or x, (0,), heads, (2,), 8), **attributes)


def expanded(g, x, like=None):
    return g.Expand(g.Unsqueeze(x, [2]), sizes(g, like or x, (0,), 2, 3, (2,), 8))


REPETITIONS = {
    "expand": lambda g, x: merged(g, x, expanded(g, x)),
    "open heads": lambda g, x: merged(g, x, expanded(g, x), heads=-1),
    "allowing zero": lambda g, x: merged(g, x, expanded(g, x), allowzero=1),
    "tile": lambda g, x: merged(g, x, g.Tile(g.Unsqueeze(x, [2]), [1, 1, 3, 1, 1])),
    "gather": lambda g, x: g.Gather(x, [0, 0, 0, 1, 1, 1], axis=1),
    "sizes of another": lambda g, x: merged(g, x, expanded(g, x, "like"), "like"),
}

LOOKALIKES = {
    "alternating": lambda g, x: g.Gather(x, [0, 1, 0, 1, 0, 1], axis=1),
    "tiled whole": lambda g, x: g.Tile(x, [1, 3, 1, 1]),
    "repeated rows": lambda g, x: merged(g, x, g.Tile(g.Unsqueeze(x, [3]), [1, 1, 1, 3, 1])),
}


def decoder(repeat, past=5, new=1, dtype=np.float32, repeat_values=None):
    """The mask is cut to the length of the repeated keys, as transformers does."""
    shapes = dict.fromkeys(["past_k", "past_v"], (2, 2, past, 8))
    shapes |= dict.fromkeys("kv", (2, 2, new, 8))
    shapes |= {"q": (2, 6, 3, 8), "mask": (2, 1, 3, 40), "like": (2, 1, past + new)}
    g = Builder(**{name: floats(*shape).astype(dtype) for name, shape in shapes.items()})
    keys, values = (g.Concat(f"past_{name}", name, axis=2) for name in "kv")
    all_keys, all_values = repeat(g, keys), (repeat_values or repeat)(g, values)
    mask = g.Slice("mask", [0], g.Shape(all_keys, start=-2, end=3), [3])
    scores = g.MatMul("q", g.Mul(g.Transpose(all_keys, perm=[0, 1, 3, 2]), dtype(0.5)))
    weights = g.Softmax(g.Add(scores, mask))
    return g, (g.MatMul(weights, all_values), keys, values, g.Shape(all_values))


@pytest.mark.parametrize("past", [0, 5])
@pytest.mark.parametrize("form", REPETITIONS)
def test_attention_reads_the_cache_itself(form, past):
    g, outputs = decoder(REPETITIONS[form], past)
    ran = kernels(g, *outputs, shapes=OPEN)
    assert ran["FusedAttention"] == 1
    assert not COPIES & set(ran) or form == "sizes of another"  # Its Shapes need the Expand


@pytest.mark.parametrize("form", LOOKALIKES)
def test_other_repetitions_are_carried_out(form):
    for values in (None, REPETITIONS["expand"]):
        g, outputs = decoder(LOOKALIKES[form], repeat_values=values)
        assert kernels(g, *outputs, shapes=OPEN)["FusedAttention"] == 1


def outcome(model, feeds, level):
    try:
        return run(model, feeds, level)
    except Exception:
        return None


def assert_fares_as_unfused(model, feeds, **tolerance):
    got, want = (outcome(model, feeds, level) for level in ("ORT_ENABLE_ALL", "ORT_DISABLE_ALL"))
    assert (got is None) == (want is None)
    if want is not None:
        assert_same(got, want, **tolerance)
    return want is not None


@pytest.mark.parametrize("form", REPETITIONS)
def test_attention_to_no_keys_fares_as_it_did(form):
    g, outputs = decoder(REPETITIONS[form], past=0, new=0)
    assert_fares_as_unfused(g.model(outputs[0], shapes=OPEN), g.feeds)


@pytest.mark.parametrize(
    ("key", "is_valid"),
    [
        ((2, 2, 5, 8), True),
        ((1, 2, 5, 8), True),
        ((2, 1, 5, 8), True),
        ((2, 2, 1, 8), True),
        ((1, 1, 1, 1), True),
        ((3, 2, 5, 8), False),
        ((2, 3, 5, 8), False),
        ((2, 6, 5, 8), False),
        ((2, 2, 4, 8), False),
    ],
)
def test_heads_expanded_to_the_sizes_of_another_tensor(key, is_valid):
    g = Builder(q=floats(2, 6, 3, 8), k=floats(*key), v=floats(*key), like=floats(2, 1, 5))
    keys, values = (REPETITIONS["sizes of another"](g, name) for name in "kv")
    y = g.MatMul(g.Softmax(g.MatMul("q", g.Transpose(keys, perm=[0, 1, 3, 2]))), values)
    shapes = {"k": [None] * 4, "v": [None] * 4, "like": [None] * 3}
    assert assert_fares_as_unfused(g.model(y, shapes=shapes), g.feeds) == is_valid
    assert not is_valid or not COPIES & set(kernels(g, y, shapes=shapes))


def test_heads_repeated_before_they_are_transposed():
    g = Builder(q=floats(2, 6, 3, 8), k=floats(2, 5, 2, 8), v=floats(2, 5, 2, 8))
    keys, values = (
        g.Reshape(g.Expand(g.Unsqueeze(name, [3]), [1, 1, 1, 3, 1]), [0, 0, 6, 8]) for name in "kv"
    )
    weights = g.Softmax(g.MatMul("q", g.Transpose(keys, perm=[0, 2, 3, 1])))
    y = g.MatMul(weights, g.Transpose(values, perm=[0, 2, 1, 3]))
    assert kernels(g, y, shapes={"k": [None, None, 2, 8]}) == {"FusedAttention": 1}


def test_one_key_head_for_all():
    g = Builder(q=floats(2, 6, 1, 8), k=floats(2, 1, 8, 5), v=floats(2, 1, 5, 8))
    keys, values = (g.Expand(name, [1, 6, 1, 1]) for name in "kv")
    assert kernels(g, g.MatMul(g.Softmax(g.MatMul("q", keys)), values)) == {"FusedAttention": 1}


def test_a_float16_cache_is_not_widened(monkeypatch):
    g, outputs = decoder(REPETITIONS["expand"], dtype=np.float16)
    assert assert_fares_as_unfused(g.model(*outputs, shapes=OPEN), g.feeds, rtol=1e-2, atol=1e-2)
    cache = np.resize(floats(999).astype(np.float16), (1, 1, 1 << 15, 64))
    g = Builder(q=cache[:, :, :2], k=cache, v=cache, columns=cache.swapaxes(2, 3).copy())

    def attention(keys):
        weights = g.Softmax(g.Cast(g.MatMul("q", keys), to=1))
        return g.model(g.MatMul(g.Cast(weights, to=10), "v"))

    want = run(attention("columns"), g.feeds)
    monkeypatch.setenv("GIMBAL_MEMORY_LIMIT", "4M")
    assert_same(run(attention(g.Transpose("k", perm=[0, 1, 3, 2])), g.feeds), want, 1e-2, 1e-3)


def rotary(g, x, half, first=0, second=None, axis=-1):
    second = half if second is None else second
    halves = [g.Slice(x, [start], [end], [axis]) for start, end in ((first, half), (second, END))]
    turned = g.Concat(g.Neg(halves[1]), halves[0], axis=axis)
    return g.Add(g.Mul("sines", turned), g.Mul(x, "cosines"))


@pytest.mark.parametrize("half", [1, 6, 32])
@pytest.mark.parametrize(
    ("cosines", "sines"), [((2, 1, 5), (2, 1, 5)), ((), (5,)), ((4, 1, 1, 1), (1, 3, 1))]
)
def test_spelled_out_rotary_embedding(cosines, sines, half):
    x = floats(2, 5, 3, 2 * half)
    x.flat[:5] = np.nan, np.inf, 3e37, 1e-42, -np.inf
    g = Builder(x=x, cosines=floats(*cosines, 2 * half), sines=floats(*sines, 2 * half))
    y = rotary(g, g.Transpose("x", perm=[0, 2, 1, 3]), half, second=-half)
    assert kernels(g, y, shapes={"x": [None, None, 3, 2 * half]}) == {"RotateHalves": 1}


def test_rotary_embedding_of_split_halves():
    g = Builder(x=floats(3, 8), cosines=floats(8), sines=floats(8))
    first = g.Split("x", axis=1)
    g.nodes[-1].output.append("second")
    y = g.Add(g.Mul("x", "cosines"), g.Mul(g.Concat(g.Neg("second"), first, axis=1), "sines"))
    assert kernels(g, y) == {"RotateHalves": 1}
    y = g.Add(g.Mul("x", "cosines"), g.Mul(g.Concat(g.Neg(first), "second", axis=1), "sines"))
    assert "RotateHalves" not in kernels(g, y)


@pytest.mark.parametrize(
    ("settings", "columns"), [({"half": 3}, 8), ({"half": 4, "axis": 0}, 8), ({"half": 4}, 1)]
)
def test_lookalikes_of_rotary_embedding(settings, columns):
    g = Builder(x=floats(8, 8), cosines=floats(8, columns), sines=floats(8, 8))
    assert "RotateHalves" not in kernels(g, rotary(g, "x", **settings))


def test_rotary_embedding_refuses_tables_of_another_length():
    g = Builder(x=floats(3, 8), cosines=floats(3, 8), sines=floats(4, 8))
    with pytest.raises(Exception, match="broadcast"):
        run(g.model(rotary(g, "x", 4), shapes={"sines": [None, 8]}), g.feeds)


ODD_PLACES = {
    "none": None,
    "a later key shows": ("mask", (1, 0, 50, 109), 0),
    "a later mask is NaN": ("mask", (1, 0, 50, 108), np.nan),
    "a query is padding": ("mask", (1, 0, 3), None),
    "a huge key": ("k", (1, 0, 109, 2), 1e6),
    "an infinite key": ("k", (1, 0, 109, 2), np.inf),
    "a value is NaN": ("v", (1, 1, 109, 2), np.nan),
}


@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, -1e4, -5])
@pytest.mark.parametrize("odd", ODD_PLACES)
def test_a_causal_mask_hides_no_more_than_it_says(odd, hidden):
    mask = np.float32(np.where(np.tri(100, 110, 10), 0, hidden)) * np.ones((2, 1, 1, 1), "f")
    g = Builder(q=floats(2, 2, 100, 8), k=floats(2, 2, 110, 8), v=floats(2, 2, 110, 8), mask=mask)
    if ODD_PLACES[odd]:
        name, place, value = ODD_PLACES[odd]
        g.feeds[name][place] = hidden if value is None else value
    scores = g.Add(g.MatMul("q", g.Transpose("k", perm=[0, 1, 3, 2])), "mask")
    model = g.model(g.MatMul(g.Softmax(scores), "v"))
    assert assert_fares_as_unfused(model, g.feeds, rtol=5e-3, atol=5e-3)
