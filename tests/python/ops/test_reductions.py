"""Operators that work along axes, against NumPy and the reference evaluator."""

import numpy as np
import pytest
from drawing import FLOATS, NUMBERS, check, draw_shape, draw_tensor, draws, evaluate, pick, widened
from support import assert_agrees, assert_same, gimbal, make_model, node

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
WIDE_NUMBERS = [*FLOATS, np.int32, np.int64, np.uint32, np.uint64]


def limit(x, highest):
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).max if highest else np.iinfo(x.dtype).min
    return highest if x.dtype == bool else np.inf if highest else -np.inf


REDUCTIONS = {
    "Sum": (np.sum, WIDE_NUMBERS),
    "Prod": (np.prod, WIDE_NUMBERS),
    "Mean": (lambda x, **how: x.sum(**how) / np.ones_like(x).sum(**how), FLOATS),
    "Max": (lambda x, **how: x.max(initial=limit(x, False), **how), [*NUMBERS, bool]),
    "Min": (lambda x, **how: x.min(initial=limit(x, True), **how), [*NUMBERS, bool]),
    "L1": (lambda x, **how: np.abs(x).sum(**how), WIDE_NUMBERS),
    "SumSquare": (lambda x, **how: (x * x).sum(**how), WIDE_NUMBERS),
    "L2": (lambda x, **how: np.sqrt((x * x).sum(**how)), FLOATS),
    "LogSum": (lambda x, **how: np.log(x.sum(**how)), FLOATS),
    "LogSumExp": (lambda x, **how: np.log(np.exp(x).sum(**how)), FLOATS),
}


def draw_axis(rng, rank):
    return int(rng.integers(-rank, rank))


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reduce(name):
    function, types = REDUCTIONS[name]
    for rng in draws(name, 70):
        x = draw_tensor(rng, pick(rng, types), draw_shape(rng), special=rng.random() < 0.3)
        if x.dtype.kind not in "iub" and name in ("Sum", "Prod", "LogSum"):
            x = np.asarray(1 + widened(x) / 1000).astype(x.dtype)
        axes = [
            int(a - x.ndim * rng.integers(2))
            for a in rng.permutation(x.ndim)[: rng.integers(x.ndim + 1)]
        ]
        keep, noop = map(int, rng.integers(2, size=2))
        axis = tuple(axes) if axes or noop else None
        want = np.asarray(function(widened(x), axis=axis, keepdims=bool(keep))).astype(x.dtype)
        check(
            f"Reduce{name}",
            [x, np.int64(axes)],
            want,
            slack=10 if name == "Prod" else 1,
            constant=pick(rng, [[], [1]]),
            keepdims=keep,
            noop_with_empty_axes=noop,
        )
        if axes and name != "Prod":
            check(f"Reduce{name}", [x], want, 11, keepdims=keep, axes=axes)


@pytest.mark.parametrize("shape", [[3_000_000], [1_000_000, 3], [9, 100_000, 2]])
def test_long_sums_stay_accurate(shape):
    axis = int(np.argmax(shape))
    x = np.full(shape, 0.1, np.float32)
    check("ReduceMean", [x, np.int64([axis])], x.take([0], axis), slack=0.02)


def run_in_little_memory(op_type, x, constants, **attributes):
    """With room for the result and a few blocks, but not for a wider copy of the input."""
    step = node(op_type, " ".join(["x", *constants]), **attributes)
    model = make_model([step], {"x": x}, constants=constants)
    options = gimbal.SessionOptions()
    options.graph_optimization_level = gimbal.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 2
    options.add_session_config_entry("gimbal.memory_limit", str(x.nbytes + (6 << 20)))
    return gimbal.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})[0]


def many_small_numbers(kind, shape=(3, 7, 70_001, 3)):
    return np.random.default_rng(0).integers(1, 4, shape, np.uint8).astype(kind)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0,), (2,), (3,), (0, 3), (1, 2)], ids=str)
@pytest.mark.parametrize(
    ("name", "kind"),
    [("Sum", np.int32), ("Max", np.uint8), ("L2", np.float16), ("LogSumExp", np.float32)],
)
def test_large_inputs_are_reduced_in_blocks(name, kind, axes):
    x = many_small_numbers(kind)
    x[1, 3, 50_000, 2] = 9
    want = REDUCTIONS[name][0](x.astype(np.float64), axis=axes, keepdims=True).astype(kind)
    assert_same(run_in_little_memory(f"Reduce{name}", x, {"axes": axes}), want, rtol=2e-3)


@pytest.mark.parametrize("kind", [np.int8, np.uint16, np.int32, np.float16])
def test_large_inputs_are_searched_and_summed_in_place(kind):
    x = many_small_numbers(kind, (2, 1500, 1500))
    for axis in (1, 2):
        assert_same(run_in_little_memory("ArgMax", x, {}, axis=axis), x.argmax(axis, keepdims=True))
        sums = np.flip(np.flip(x, axis).cumsum(axis, np.int64), axis) - x.astype(np.int64)
        got = run_in_little_memory("CumSum", x, {"axis": axis}, reverse=1, exclusive=1)
        assert_same(got, sums.astype(kind))


def test_large_values_do_not_spoil_results():
    check("ReduceLogSumExp", [np.float32([1000, 1000])], np.float32([1000 + np.log(2)]))
    check("ReduceMean", [np.int32([2**31 - 1, 2**31 - 2])], np.int32([2**31 - 2]))
    x = np.float32(np.arange(24).reshape(2, 3, 2, 2) % 7 / 4 + 1e5)
    centred = widened(x) - widened(x).mean((0, 2, 3), keepdims=True)
    check(
        "MeanVarianceNormalization",
        [x],
        np.float32(centred / centred.std((0, 2, 3), keepdims=True)),
    )


def test_lp_normalization():
    for rng in draws("Lp", 30):
        x = draw_tensor(rng, pick(rng, FLOATS), draw_shape(rng, 1))
        x[rng.random(x.shape) < 0.3] = 0
        axis, p = draw_axis(rng, x.ndim), pick(rng, [1, 2])
        norm = np.linalg.norm(widened(x), p, axis, keepdims=True)
        check(
            "LpNormalization",
            [x],
            np.where(norm == 0, 0, widened(x) / norm).astype(x.dtype),
            axis=axis,
            p=p,
        )


def test_positions_of_extremes():
    for rng in draws("ArgMax", 120):
        x = draw_tensor(
            rng,
            pick(rng, NUMBERS + [np.float32] * 8),
            draw_shape(rng, 1, empty=False),
            rng.random() < 0.5,
        )
        axis, keep, last = draw_axis(rng, x.ndim), *map(int, rng.integers(2, size=2))
        for name, function in (("ArgMax", np.argmax), ("ArgMin", np.argmin)):
            want = function(widened(np.flip(x, axis) if last else x), axis, keepdims=bool(keep))
            check(
                name,
                [x],
                x.shape[axis] - 1 - want if last else want,
                axis=axis,
                keepdims=keep,
                select_last_index=last,
            )
        if x.dtype.kind not in "iu":
            want = np.zeros_like(x)
            np.put_along_axis(want, widened(x).argmax(axis, keepdims=True), 1, axis)
            check("Hardmax", [x], want, axis=axis)
    with pytest.raises(Exception, match="axis 0 is empty"):
        evaluate("ArgMax", np.zeros((0, 2), np.float32))


def test_top_k():
    for rng in draws("TopK", 100):
        x = draw_tensor(
            rng, pick(rng, NUMBERS + [np.float32] * 8), draw_shape(rng, 1), rng.random() < 0.5
        )
        axis, largest = draw_axis(rng, x.ndim), int(rng.integers(2))
        k = min(pick(rng, [0, 1, 2, 5, 40, 10**6]), x.shape[axis])
        ranks = np.unique(widened(x), return_inverse=True)[1].reshape(x.shape)
        order = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
        check(
            "TopK",
            [x, np.int64([k])],
            [np.take_along_axis(x, order, axis), order],
            axis=axis,
            largest=largest,
        )
    with pytest.raises(Exception, match="k is 4, but must be from 0 to 3"):
        evaluate("TopK", np.float32([1, 2, 3]), np.int64([4]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int32, np.int64, np.int8])
def test_top_k_of_long_lines(dtype):
    """Their samples may mislead: by ties, by order, or by being the best elements of all."""
    rng = np.random.default_rng(0)
    count, k = 3000, 100
    noise = draw_tensor(rng, dtype, [count], special=True)
    lines = [noise, np.sort(noise), np.sort(noise)[::-1], rng.integers(0, 3, count)]
    lines += [np.arange(count) // 40 * (np.arange(count) % gap == 0) for gap in (12, 13)]
    x = np.stack([line.astype(dtype) for line in lines])
    ranks = np.unique(widened(x), return_inverse=True)[1].reshape(x.shape)
    for largest in (0, 1):
        order = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
        want = [np.take_along_axis(x, order, 1), order]
        check("TopK", [x, np.int64([k])], want, largest=largest)
        check("TopK", [x.T.copy(), np.int64([k])], [y.T for y in want], axis=0, largest=largest)


@pytest.mark.parametrize(("name", "function"), [("CumSum", np.add), ("CumProd", np.multiply)])
def test_cumulative(name, function):
    for rng in draws(name, 50):
        x = draw_tensor(
            rng,
            pick(rng, [np.float32, np.float64, np.int32, np.int64, np.uint64]),
            draw_shape(rng, 1),
            True,
        )
        axis, exclusive, reverse = draw_axis(rng, x.ndim), *map(int, rng.integers(2, size=2))
        terms = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
        if exclusive:
            terms = np.concatenate([np.full_like(terms[:1], function.identity), terms[:-1]])
        want = np.moveaxis(function.accumulate(terms, 0, x.dtype)[:: -1 if reverse else 1], 0, axis)
        check(name, [x, np.int32(axis)], want, 26, exclusive=exclusive, reverse=reverse)


def test_einsum():
    for rng in draws("Einsum", 250):
        sizes = {
            letter: pick(rng, [1, 2, 3, 3, 4, 7, 7] + [0] * (rng.random() < 0.1))
            for letter in "abcdZ"
        }
        batch = [pick(rng, [1, 2, 3]) for _ in range(rng.integers(3))]
        dtype = pick(rng, [np.float32, np.float32, np.float64, np.int32, np.uint8])
        terms, operands = [], []
        for _ in range(rng.integers(1, 4)):
            letters = list(rng.choice(list(sizes), rng.integers(4), replace=rng.random() < 0.3))
            shape = [sizes[letter] for letter in letters]
            if rng.random() < 0.3:
                at = rng.integers(len(letters) + 1)
                letters.insert(at, "...")
                shape[at:at] = [pick(rng, [size, size, 1]) for size in batch]
            terms.append("".join(letters))
            operands.append(draw_tensor(rng, np.uint8, shape).astype(dtype))
        equation = ",".join(terms)
        if rng.random() < 0.7:
            kept = [letter for letter in sizes if letter in equation and rng.random() < 0.6]
            equation += " -> " + "".join(rng.permutation([*kept, "..."]))
        check("Einsum", operands, np.einsum(equation, *operands), equation=equation)


@pytest.mark.parametrize(
    "equation", ["ij,jk", "ij->ii", "ij->k", "i.j", "ijk", "i1", "ii", "ij->i->j"]
)
def test_bad_equations_are_refused(equation):
    with pytest.raises(Exception, match=r"equation|diagonal"):
        evaluate("Einsum", np.ones((2, 3), np.float32), equation=equation)


def test_determinant():
    for rng in draws("Det", 20):
        x = draw_tensor(rng, pick(rng, FLOATS), [2, 3][: rng.integers(3)] + [rng.integers(6)] * 2)
        x[rng.random(x.shape) < 0.3] = 0
        check("Det", [x], np.linalg.det(widened(x)).astype(x.dtype))


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64, np.float32, np.float64])
def test_long_range(dtype):
    """It is computed straight into the result, though its length is found only in the run."""
    check("Range", list(np.array([15001, -15000, -3], dtype)), np.arange(15001, -15000, -3, dtype))


def test_range():
    for rng in draws("Range", 40):
        dtype = pick(rng, [*FLOATS, np.int16, np.int32, np.int64])
        bounds = [*rng.integers(-200, 200, 2), pick(rng, [1, 3, -1, -7])]
        check(
            "Range",
            [np.asarray(b).astype(dtype) for b in bounds],
            np.arange(*bounds).astype(dtype),
            27,
            constant=pick(rng, [[], [0, 2]]),
        )
    check(
        "Range",
        list(np.int64([-(2**63), 2**63 - 1, 2**62 + 1])),
        np.int64(list(range(-(2**63), 2**63 - 1, 2**62 + 1))),
    )
    with pytest.raises(Exception, match="delta is 0"):
        evaluate("Range", *np.int64([0, 5, 0]))


@pytest.mark.parametrize("name", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_losses(name):
    for rng in draws(name, 20):
        shape = [3, 5, 2, 4][: rng.integers(2, 5)]
        dtype = pick(rng, [np.float32, np.float64])
        feeds = {
            "x": draw_tensor(rng, dtype, shape),
            "t": rng.integers(5, size=shape[:1] + shape[2:]),
        }
        if rng.random() < 0.5:
            feeds["w"] = rng.random(5).astype(dtype)
        loss = node(
            name,
            " ".join(feeds),
            reduction=pick(rng, ["none", "sum", "mean"]),
            ignore_index=pick(rng, [2, -100]),
        )
        assert_agrees(make_model([loss], feeds), feeds)
    with pytest.raises(Exception, match="label 3 is out of range"):
        evaluate(name, np.ones((1, 3), np.float32), np.int64([3]))
