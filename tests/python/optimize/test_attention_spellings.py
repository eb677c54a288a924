"""Attention with its scores reshaped for a mask, or with a bias by relative position."""

import gimbal
import numpy as np
import pytest
from fusion_graphs import LOWEST, Builder, floats, kernels, rng
from odd_data import odd_forms
from support import assert_same, open_session, run, run_ort

HEADS = 3


def ints(*values):
    return np.int64(values)


def operands(*batch, queries=7, keys=9, **feeds):
    q, k, v = floats(*batch, queries, 8), floats(*batch, 8, keys), floats(*batch, keys, 5)
    return Builder(q=q, k=k, v=v, **feeds)


@pytest.mark.parametrize("joins_last", [False, True])
@pytest.mark.parametrize("batch", [(6,), (6, 2)])
@pytest.mark.parametrize("leading", [(), (2, 1), (1, 3), (2, 3), (3,)])
@pytest.mark.parametrize("queries", [1, 7])
def test_masks_on_a_split_first_axis(queries, leading, batch, joins_last):
    mask_shape = (*leading, *[1] * (len(batch) - 1), queries, 9)
    g = operands(*batch, queries=queries, mask=floats(*mask_shape), hidden=floats(*mask_shape) > 0)
    scores = g.Add(g.MatMul("q", "k"), floats(*batch, 1, 9))
    scores = g.Reshape(scores, ints(-1, HEADS, *batch[1:], queries, 9))
    scores = g.Add(g.Where("hidden", float(LOWEST), scores), "mask")
    joined = ints(*batch, queries, 9)
    weights = (
        g.Reshape(g.Softmax(scores), joined) if joins_last else g.Softmax(g.Reshape(scores, joined))
    )
    assert kernels(g, g.MatMul(weights, "v")) == {"FusedAttention": 1}


def test_a_where_hides_even_a_bias_that_is_not_finite():
    hidden = floats(7, 9) > 0.5
    g = operands(2, bias=np.where(hidden, np.float32([np.nan, np.inf, 1e38] * 3), floats(2, 7, 9)))
    scores = g.Where(hidden, float(LOWEST), g.Add(g.MatMul("q", "k"), "bias"))
    assert kernels(g, g.MatMul(g.Softmax(scores), "v")) == {"FusedAttention": 1}


@pytest.mark.parametrize("split", [(2, 3, 9, 7), (6, 1, 7, 9, 1), (6, 7, 3, 3), (2, 21, 9)])
def test_other_reshapes_of_the_scores_are_left(split):
    g = operands(6)
    scores = g.Add(g.Reshape(g.MatMul("q", "k"), ints(*split)), floats(*split[-2:]))
    weights = g.Softmax(g.Reshape(scores, ints(6, 7, 9)))
    assert "FusedAttention" not in kernels(g, g.MatMul(weights, "v"))


def test_a_mask_that_makes_more_scores_is_still_refused():
    g = operands(3, mask=floats(1, 1, 7, 9))
    scores = g.Add(g.Reshape(g.MatMul("q", "k"), ints(1, 3, 7, 9)), "mask")
    y = g.MatMul(g.Softmax(g.Reshape(scores, ints(3, 7, 9))), "v")
    shapes = {"mask": ["batch", 1, 7, 9]}
    assert kernels(g, y, shapes=shapes) == {"FusedAttention": 1}
    with pytest.raises(Exception, match="numbers of scores"):
        run(g.model(y, shapes=shapes), g.feeds | {"mask": floats(2, 1, 7, 9)})


def merged_heads(refuses_empty):
    """Merges heads with a target that holds the length, as TorchScript's exports do."""
    g = Builder(x=floats(2, 5, HEADS, 8), mask=floats(2, 1, 1, 1))
    length = g.Slice(g.Shape("x"), ints(1), ints(2))

    def target(*sizes):
        return g.Concat(*(length if size is None else ints(size) for size in sizes), axis=0)

    heads = g.Reshape(g.Transpose("x", perm=[0, 2, 1, 3]), target(-1, None, 8))
    if not refuses_empty:
        return g, heads
    scores = g.Reshape(
        g.MatMul(heads, g.Transpose(heads, perm=[0, 2, 1])), target(-1, HEADS, None, None)
    )
    weights = g.Softmax(g.Add(scores, np.float32([[[1]], [[2]], [[3]]])))
    return g, g.MatMul(g.Reshape(weights, target(-1, None, None)), heads)


@pytest.mark.parametrize("refuses_empty", [False, True])
def test_a_length_is_taken_to_be_positive_only_if_the_model_needs_that(refuses_empty):
    g, y = merged_heads(refuses_empty)
    shapes = {"x": ["batch", "length", HEADS, 8]}
    assert kernels(g, y, shapes=shapes)["FusedAttention"] == refuses_empty
    model, empty = g.model(y, shapes=shapes), g.feeds | {"x": floats(2, 0, HEADS, 8)}
    if not refuses_empty:
        assert_same(run(model, empty), run_ort(model, empty))
        return
    with pytest.raises(Exception, match="Reshape"):
        run_ort(model, empty)
    with pytest.raises(Exception, match=r'must not be empty.*input "x"'):
        run(model, empty)


def distances(rows, picks, columns):
    return np.clip(np.arange(rows)[:, None] - np.arange(picks) + columns // 2, 0, columns - 1)[None]


INDICES = {
    "falling": distances,
    "rising": lambda *sizes: sizes[-1] - 1 - distances(*sizes),
    "negative": lambda *sizes: distances(*sizes) - sizes[-1],
    "int32": lambda *sizes: np.int32(distances(*sizes)),
    "random": lambda rows, picks, columns: rng.integers(columns, size=(6, rows, picks)),
}
SWAP = {"perm": [0, 2, 1]}


@pytest.mark.parametrize("kind", INDICES)
@pytest.mark.parametrize(("rows", "picks", "columns"), [(1, 3, 2), (50, 37, 70), (113, 64, 301)])
def test_two_terms_by_relative_position(kind, rows, picks, columns):
    g = Builder(q=floats(6, rows, 12), k=floats(6, picks, 12), table=floats(6, 12, columns))
    g.feeds["indices"] = INDICES[kind](rows, picks, columns)
    tiled = g.Transpose(g.Tile(floats(HEADS, columns, 12), ints(2, 1, 1)), **SWAP)
    first = g.GatherElements(
        g.MatMul("q", tiled), g.Expand("indices", ints(6, rows, picks)), axis=-1
    )
    constant = np.broadcast_to(INDICES[kind](picks, rows, columns), (6, picks, rows))
    second = g.GatherElements(g.MatMul("k", "table"), constant, axis=2)
    y = g.Add(g.Add(g.Div(first, 3.0), 0.5), g.Mul(0.25, g.Transpose(second, **SWAP)))
    assert kernels(g, g.Neg(y)) == {"GatheredProduct": 2, "Neg": 1}


def gathered(axis=-1, rows=20, dtype=np.float32):
    g = Builder(q=floats(2, 20, 16).astype(dtype), indices=rng.integers(20, size=(2, rows, 64)))
    product = g.MatMul("q", floats(2, 16, 64).astype(dtype))
    return g, product, g.GatherElements(product, "indices", axis=axis)


def test_gathered_products_of_odd_data():
    g, _, y = gathered()
    fused, plain = open_session(g.model(y)), open_session(g.model(y), "ORT_DISABLE_ALL")
    with np.errstate(all="ignore"):
        for _, q in odd_forms(rng, g.feeds["q"]):
            got, want = (s.run(None, g.feeds | {"q": q})[0] for s in (fused, plain))
            size = np.nan_to_num(abs(q).max(-1, keepdims=True), posinf=1) + 1e-37
            assert_same(got / size, want / size)


def test_gathered_products_of_halves():
    g, _, y = gathered(dtype=np.float16)
    assert_same(run(g.model(y), g.feeds), run(g.model(y), g.feeds, "ORT_DISABLE_ALL"), 2e-3, 2e-3)


def test_an_index_out_of_range_is_still_refused():
    g, _, y = gathered()
    g.feeds["indices"][1, 3, 5] = 64
    with pytest.raises(Exception, match="index 64 is out of range"):
        run(g.model(y), g.feeds)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"axis": 1}, "last axis"), ({"rows": 19}, "same batch and rows"), ({}, "all of the product")],
)
def test_other_gathers_are_left(capsys, settings, reason):
    g, product, y = gathered(**settings)
    outputs = [y] if settings else [y, product]
    assert "GatheredProduct" not in kernels(g, *outputs)
    options = gimbal.SessionOptions()
    options.log_severity_level = 0
    gimbal.InferenceSession(g.model(*outputs).SerializeToString(), options)
    assert reason in capsys.readouterr().err


@pytest.mark.parametrize(
    ("shape", "size", "fused"),
    [((3, 1, 1), 10, True), ((3, 1, 9), 10, False), ((3, 1, 1), 0, False)],
)
def test_a_factor_for_each_head(shape, size, fused):
    g = operands(2, HEADS)
    factors = np.float32(rng.uniform(0.01, 0.1, shape) * size)
    scores = g.Add(g.Mul(g.Div(g.MatMul("q", "k"), 2.0), factors), floats(7, 9))
    assert kernels(g, g.MatMul(g.Softmax(scores), "v"))["FusedAttention"] == fused


@pytest.mark.parametrize(
    ("scoring", "mixing", "fused"),
    [
        ("bhid,bhjd->bhij", "bhij,bhjd->bhid", True),
        ("bjhd,bihd->bhij", "bhij,bjhd->bihd", True),
        ("hdi,jhd->hij", "hij,hdj->hid", True),
        ("bhid,bhjd->bhij", "bhji,bhjd->bhid", False),
        ("bhid,bhje->bhij", "bhij,bhjd->bhid", False),
        ("bhii,bhji->bhij", "bhij,bhjd->bhid", False),
    ],
)
def test_attention_by_einsums(scoring, mixing, fused):
    shape = [4] * scoring.index(",")
    g = Builder(q=floats(*shape), k=floats(*shape), v=floats(*shape))
    weights = g.Softmax(g.Mul(g.Einsum("q", "k", equation=scoring), 0.5))
    counts = kernels(g, g.Einsum(weights, "v", equation=mixing))
    assert (counts == {"FusedAttention": 1}) == fused


@pytest.mark.parametrize(("shape", "skipped"), [((3, 4), True), ((1, 4), False)])
def test_an_expand_to_the_other_operand_is_skipped(shape, skipped):
    g = Builder(x=floats(*shape), norms=floats(3, 1))
    assert ("Expand" not in kernels(g, g.Div("x", g.Expand("norms", ints(3, 4))))) == skipped
