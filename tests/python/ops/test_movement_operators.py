"""The operators that move data, on drawn types, shapes and attributes, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from support import make_model, node, run

from onnx import helper, numpy_helper

NUMBERS = [np.float32, np.float32, np.float16, np.float64, np.int8, np.uint16, np.int64]
TYPES = [*NUMBERS, np.bool_, np.complex128, object]
PACKED = [ml_dtypes.int4, ml_dtypes.uint2]
INT64 = np.iinfo(np.int64)
DRAWS = 60


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.large = seed % 6 == 5  # Enough for tiles and for a second thread

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def choice(self, options):
        return options[self.integer(0, len(options) - 1)]

    def shape(self, low=1, high=4, smallest=0):
        rank = self.integer(low, high)
        sizes = [max(self.choice([0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 9]), smallest) for _ in range(rank)]
        if self.large and rank:
            sizes = [self.integer(1, 5) for _ in sizes]
            for axis in self.rng.integers(0, rank, 2):
                sizes[axis] = self.integer(60, 130)
        return sizes

    def tensor(self, shape, types=TYPES):
        kind = np.dtype(self.choice(types))
        values = self.rng.integers(0, 4 if kind in [*PACKED, np.bool_] else 100, shape)
        if kind.kind == "O":
            return np.array(values.astype(str), object)
        return np.asarray(values * (1 + 2j) if kind.kind == "c" else values).astype(kind)

    def like(self, shape, other):
        return self.tensor(shape, [other.dtype])

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.integer(1, rank)]
        return [int(axis) - rank * self.integer(0, 1) for axis in chosen]

    def indices(self, size, shape):
        values = self.rng.integers(-size * self.integer(0, 1), size, shape)
        return np.asarray(values, self.choice([np.int32, np.int64]))


def i64(values):
    return np.array(values, np.int64)


def zeros(shape, kind):
    return np.full(shape, "" if np.dtype(kind).kind == "O" else 0, kind)


# Each takes a Draw, and gives the inputs, the attributes and the expected outputs.
CASES = {}


def case(op_type, opset=25):
    def register(function):
        CASES[function.__name__] = (op_type, opset, function)
        return function

    return register


@case("Reshape")
def reshape(d):
    x = d.tensor(d.shape(0), TYPES + PACKED)
    sizes = [int(size) for size in d.rng.permutation([*x.shape, 1])]
    target = list(sizes)
    if x.size:
        target = [0 if x.shape[i : i + 1] == (size,) else size for i, size in enumerate(sizes)]
        target[d.axis(len(target))] = -1
    return [x, i64(target)], {"allowzero": int(x.size == 0)}, x.reshape(sizes)


@case("Unsqueeze")
def unsqueeze(d):
    sizes = d.shape()
    axes = d.axes(len(sizes))
    x = d.tensor(np.delete(sizes, axes).tolist())
    return [x, i64(axes)], {}, np.expand_dims(x, axes)


@case("Squeeze", 11)
def squeeze(d):
    (x, axes), _, grown = unsqueeze(d)
    if d.integer(0, 1):
        return [grown], {}, np.squeeze(grown)
    return [grown], {"axes": axes.tolist()}, x


@case("Shape")
def shape(d):
    x, start, end = d.tensor(d.shape(0)), d.integer(-6, 6), d.integer(-6, 6)
    return [x], {"start": start, "end": end}, i64(x.shape[start:end])


@case("ConstantOfShape")
def constant_of_shape(d):
    sizes, value = d.shape(0), d.tensor([1], NUMBERS + PACKED)
    return [i64(sizes)], {"value": numpy_helper.from_array(value)}, np.full(sizes, value[0])


@case("Transpose")
def transpose(d):
    x = d.tensor(d.shape(1, 5), TYPES + PACKED)
    perm = d.choice([None, *[d.rng.permutation(x.ndim).tolist()] * 4])
    return [x], {"perm": perm}, x.transpose(perm)


@case("Transpose")
def transpose_by_tiles(d):
    d.large = d.integer(0, 1)
    x = d.tensor(d.shape(2, 4), [np.float32, np.uint8, np.int16])
    perm = d.rng.permutation(x.ndim).tolist()
    return [x], {"perm": perm}, x.transpose(perm)


@case("Split")
def split(d):
    x = d.tensor(d.shape())
    axis = d.axis(x.ndim)
    cuts = np.sort(d.rng.integers(0, x.shape[axis] + 1, d.integer(0, 3)))
    return [x, np.diff([0, *cuts, x.shape[axis]])], {"axis": axis}, np.split(x, cuts, axis)


@case("Concat")
def concat(d):
    (x, _), attributes, pieces = split(d)
    return pieces, attributes, x


@case("Slice")
def slices(d):
    x = d.tensor(d.shape())
    axes, y = d.axes(x.ndim), x
    bounds = [INT64.min, INT64.max, INT64.max, 0, 0, *range(-8, 9)]
    starts, ends = ([d.choice(bounds) for _ in axes] for _ in range(2))
    steps = [d.choice([1, 1, 1, 2, 3, -1, -1, -2, INT64.max, INT64.min]) for _ in axes]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[axis]
        # Unlike in Python, a start before the axis clamps to 0 when going backward too.
        taken = range(size)[max(start, -size) : end : step]
        y = y.take(i64(taken), axis)
    return [x, i64(starts), i64(ends), i64(axes), i64(steps)], {}, y


@case("Gather")
def gather(d):
    x = d.tensor(d.shape(smallest=1))
    axis = d.axis(x.ndim)
    indices = d.indices(x.shape[axis], [d.integer(0, 6) for _ in range(d.integer(0, 2))])
    return [x, indices], {"axis": axis}, np.asarray(x.take(indices, axis), x.dtype)


@case("Expand")
def expand(d):
    sizes = d.shape(0)
    x = d.tensor([d.choice([1, size]) for size in sizes][d.integer(0, 1) :])
    wanted = [d.choice([1, size, size]) for size in sizes][d.integer(0, 1) :]
    return [x, i64(wanted)], {}, np.broadcast_to(x, np.broadcast_shapes(x.shape, wanted))


@case("Tile")
def tile(d):
    x = d.tensor(d.shape(1, 3))
    repeats = [d.choice([0, 1, 1, 1, 2, 2, 3]) for _ in x.shape]
    return [x, i64(repeats)], {}, np.tile(x, repeats)


@case("Pad")
def pad(d):
    mode = d.choice(["constant", "reflect", "edge", "wrap"])
    x = d.tensor(d.shape(1, 3, smallest=int(mode != "constant")), TYPES + PACKED)
    axes, fill = d.axes(x.ndim), d.like([], x)
    before, after, y = [], [], x
    for axis in axes:
        size = x.shape[axis]
        spare = max(size - 1, 0)
        before.append(d.integer(-min(spare, 3), 9))
        after.append(d.integer(-min(spare + min(before[-1], 0), 3), 9))
        kept = np.arange(max(-before[-1], 0), size + min(after[-1], 0))
        options = {"constant_values": size} if mode == "constant" else {}
        source = np.pad(kept, (max(before[-1], 0), max(after[-1], 0)), mode, **options)
        edge = list(y.shape)
        edge[axis] = 1
        y = np.concatenate([y, np.broadcast_to(fill, edge)], axis).take(source, axis)
    return [x, i64(before + after), fill, i64(axes)], {"mode": mode}, y


@case("CenterCropPad")
def center_crop_pad(d):
    x = d.tensor(d.shape())
    axes = d.axes(x.ndim)
    sizes = np.array(x.shape)
    sizes[axes] = [d.integer(0, 8) for _ in axes]
    y, kept = zeros(sizes, x.dtype), np.minimum(sizes, x.shape)

    def center(of):
        return tuple(slice((n - k) // 2, (n - k) // 2 + k) for n, k in zip(of, kept, strict=True))

    y[center(sizes)] = x[center(x.shape)]
    return [x, sizes[axes]], {"axes": axes}, y


def element_indices(d, x):
    axis = d.axis(x.ndim)
    sizes = [d.choice([size, size, d.integer(0, size)]) for size in x.shape]
    sizes[axis] = d.integer(0, 6)
    indices = d.indices(x.shape[axis], sizes)
    places = list(np.indices(sizes))
    places[axis] = indices
    return axis, indices, tuple(places)


@case("GatherElements")
def gather_elements(d):
    x = d.tensor(d.shape(smallest=1))
    axis, indices, places = element_indices(d, x)
    return [x, indices], {"axis": axis}, x[places]


def index_tuples(d, sizes, leading):
    return np.stack([d.indices(size, leading) for size in sizes], -1).astype(np.int64)


@case("GatherND")
def gather_nd(d):
    x = d.tensor(d.shape(smallest=1))
    batch = d.integer(0, x.ndim - 1)
    leading = [*x.shape[:batch], *[d.integer(0, 4) for _ in range(d.integer(0, 2))]]
    indices = index_tuples(d, x.shape[batch : d.integer(batch + 1, x.ndim)], leading)
    places = (*np.indices(leading)[:batch], *np.moveaxis(indices, -1, 0))
    return [x, indices], {"batch_dims": batch}, np.asarray(x[places], x.dtype)


REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def scattered(d, x, places):
    kinds = {"O": [], "c": ["add"]}.get(x.dtype.kind, list(REDUCTIONS))
    reduction, y = d.choice(["none", *kinds]), x.copy()
    updates = d.like(np.empty(x.shape)[places].shape, x)
    if reduction == "none":
        y[places] = updates[()]
    else:
        with np.errstate(all="ignore"):
            REDUCTIONS[reduction].at(y, places, updates)
    return reduction, updates, y


@case("ScatterElements")
def scatter_elements(d):
    x = d.tensor(d.shape(smallest=1))
    axis, indices, places = element_indices(d, x)
    reduction, updates, y = scattered(d, x, places)
    return [x, indices, updates], {"axis": axis, "reduction": reduction}, y


@case("ScatterND")
def scatter_nd(d):
    x = d.tensor(d.shape(smallest=1))
    leading = [d.integer(0, 3) for _ in range(d.integer(0, 2))]
    indices = index_tuples(d, x.shape[: d.integer(1, x.ndim)], leading)
    reduction, updates, y = scattered(d, x, tuple(np.moveaxis(indices, -1, 0)))
    return [x, indices, updates], {"reduction": reduction}, y


@case("TensorScatter")
def tensor_scatter(d):
    x = d.tensor(d.shape(2, smallest=1), TYPES + PACKED)
    axis, mode = d.integer(1, x.ndim - 1), d.choice(["linear", "circular"])
    sizes, capacity = list(x.shape), x.shape[axis]
    sizes[axis] = length = d.integer(0, capacity)
    update, y = d.like(sizes, x), x.copy()
    starts = d.rng.integers(0, capacity - length + 1 if mode == "linear" else 20, len(x))
    for row, start in enumerate(starts):
        written = (start + np.arange(length)) % capacity
        np.moveaxis(y, axis, 1)[row, written] = np.moveaxis(update, axis, 1)[row]
    return [x, update, starts], {"axis": axis, "mode": mode}, y


@case("OneHot")
def one_hot(d):
    indices, depth = d.rng.integers(-7, 7, d.shape(0, 3)), d.integer(1, 5)
    axis, values = d.axis(indices.ndim + 1), d.tensor([2])
    hot = np.where(indices < 0, indices + depth, indices)[..., None] == np.arange(depth)
    inputs = [np.asarray(x, d.choice([np.int64, np.float32, np.int8])) for x in (indices, depth)]
    return [*inputs, values], {"axis": axis}, np.moveaxis(values[hot.astype(int)], -1, axis)


@case("Trilu")
def trilu(d):
    x, upper = d.tensor(d.shape(2)), d.integer(0, 1)
    k = d.choice([INT64.min, INT64.max, *range(-4, 5)])
    rows, columns = np.indices(x.shape[-2:])
    kept = columns - rows >= k if upper else columns - rows <= k
    return [x, i64(k)], {"upper": upper}, np.where(kept, x, zeros([], x.dtype))


@case("EyeLike")
def eye_like(d):
    x, k, kind = d.tensor(d.shape(2, 2), NUMBERS), d.integer(-9, 9), np.dtype(d.choice(NUMBERS))
    attributes = {"k": k, "dtype": helper.np_dtype_to_tensor_dtype(kind)}
    return [x], attributes, np.eye(*x.shape, k, kind)


@case("DepthToSpace")
def depth_to_space(d, mode=None):
    (n, c, h, w), block = d.shape(4, 4), d.integer(1, 3)
    x, mode = d.tensor([n, c * block**2, h, w]), mode or d.choice(["DCR", "CRD"])
    if mode == "DCR":
        y = x.reshape(n, block, block, c, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        y = x.reshape(n, c, block, block, h, w).transpose(0, 1, 4, 2, 5, 3)
    return [x], {"blocksize": block, "mode": mode}, y.reshape(n, c, h * block, w * block)


@case("SpaceToDepth")
def space_to_depth(d):
    (x,), attributes, y = depth_to_space(d, "DCR")
    return [y], {"blocksize": attributes["blocksize"]}, x


@case("ReverseSequence")
def reverse_sequence(d):
    x, batch = d.tensor(d.shape(2)), d.integer(0, 1)
    y = x.copy()
    rows = np.moveaxis(y, batch, 0)
    lengths = d.rng.integers(0, rows.shape[1] + 1, len(rows))
    for row, length in zip(rows, lengths, strict=True):
        row[:length] = row[:length][::-1].copy()
    return [x, lengths], {"batch_axis": batch, "time_axis": 1 - batch}, y


@case("Compress")
def compress(d):
    x = d.tensor(d.shape())
    axis = d.choice([None, d.axis(x.ndim)])
    size = x.size if axis is None else x.shape[axis]
    flags = d.rng.random(d.choice([size, d.integer(0, size)])) < d.choice([0.05, 0.6])
    return [x, flags], {"axis": axis}, np.compress(flags, x, axis)


@case("NonZero")
def nonzero(d):
    x = d.tensor(d.shape())
    x[d.rng.random(x.shape) < d.choice([0.3, 0.95])] = zeros([], x.dtype)[()]
    return [x], {}, i64(np.nonzero(x))


@case("Unique")
def unique(d):
    x = np.asarray(
        d.rng.integers(-1, 2, d.shape(1, 3, smallest=1)), d.choice([*NUMBERS, np.uint64])
    )
    axis, is_sorted = d.choice([None, d.axis(x.ndim)]), d.integer(0, 1)
    y, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(firsts)) if is_sorted else np.argsort(firsts)
    outputs = [
        y.take(order, axis),
        firsts[order],
        np.argsort(order)[inverse.ravel()],
        counts[order],
    ]
    return [x], {"axis": axis, "sorted": is_sorted}, outputs


def one_node_model(op_type, arrays, attributes, output_count=1, opset=25, draw=None):
    """With `draw`, some inputs become constants and some axes are left open."""
    names = [f"x{i}" for i in range(len(arrays))]
    feeds = {name: np.array(x, order="C") for name, x in zip(names, arrays, strict=True)}
    constants = {name: feeds.pop(name) for name in names[1:] if draw and draw.integer(0, 1)}
    shapes = {
        name: [draw.choice([size, None]) for size in x.shape] for name, x in feeds.items() if draw
    }
    outputs = " ".join(f"y{i}" for i in range(output_count))
    nodes = [node(op_type, " ".join(names), outputs, **attributes)]
    return make_model(nodes, feeds, outputs, constants, opset, shapes), feeds


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_numpy(name):
    op_type, opset, function = CASES[name]
    for seed in range(DRAWS):
        draw = Draw(seed)
        arrays, attributes, want = function(draw)
        want = want if isinstance(want, list) else [want]
        model, feeds = one_node_model(op_type, arrays, attributes, len(want), opset, draw)
        level = draw.choice(["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
        for got, wanted in zip(run(model, feeds, level, 1 + draw.large), want, strict=True):
            np.testing.assert_array_equal(got, wanted, f"seed {seed}", strict=True)


def test_a_batch_of_no_rows_keeps_its_other_sizes():
    model, feeds = one_node_model("Reshape", [np.zeros((0, 3, 4)), i64([0, -1])], {})
    assert run(model, feeds)[0].shape == (0, 12)


@pytest.mark.parametrize("order", ["past new", "new past"])
def test_concat_skips_an_empty_placeholder(order):
    feeds = {"past": np.zeros((1, 0, 4), np.float32), "new": np.ones((3, 2, 4), np.float32)}
    nodes = [node("Concat", order, axis=1), node("Shape", "y", "size", end=1)]
    shapes = {"past": [1, "before", 4], "new": ["batch", "now", 4]}
    y, size = run(make_model(nodes, feeds, "y size", shapes=shapes), feeds)
    np.testing.assert_array_equal(y, feeds["new"], strict=True)
    assert size.tolist() == [3]


def test_unique_joins_zeros_and_nans_and_orders_strings():
    x = np.array([np.nan, -0.0, np.inf, 0.0, -np.nan, -2], np.float32)
    y, _, _, counts = run(*one_node_model("Unique", [x], {}, 4))
    np.testing.assert_array_equal(y, [-2, 0, np.inf, np.nan])
    assert counts.tolist() == [1, 2, 1, 2]
    words = np.array(["b", "", "ab", "a", "b"], object)
    assert run(*one_node_model("Unique", [words], {}))[0].tolist() == ["", "a", "ab", "b"]


def test_scatter_reads_its_operands_before_it_writes_over_them():
    x = i64([0, -1, -2, -3]) - 1
    nodes = [node("Add", "x one", "a"), node("ScatterElements", "a a a")]
    model = make_model(nodes, {"x": x}, constants={"one": i64(1)})
    assert run(model, {"x": x})[0].tolist() == [0, -3, -2, -1]


X = np.zeros((2, 3), np.float32)
REFUSALS = [
    ("Gather", [X, i64([1, 3])], {"axis": 1}, "index 3 is out of range: expected -3 to 2"),
    ("Gather", [X, i64(INT64.min)], {}, f"index {INT64.min} is out of range: expected -2 to 1"),
    ("Gather", [X[:0], i64([0])], {}, "index 0 is out of range: the axis is empty"),
    ("GatherElements", [X, i64([[-3]])], {}, "index -3 is out of range"),
    ("GatherElements", [X, i64([[0] * 4])], {}, r"indices \[1,4\] are larger than the data"),
    ("GatherND", [X, i64([[1, 3]])], {}, "index 3 is out of range: expected -3 to 2"),
    ("GatherND", [X, i64([[0, 0, 0]])], {}, "3 coordinates, but the data has room for 2"),
    ("ScatterND", [X, i64([[2]]), X[:1]], {}, "index 2 is out of range"),
    ("ScatterElements", [X, i64([[0]]), X], {}, r"has the shape \[2,3\], but must have \[1,1\]"),
    ("TensorScatter", [X, X[:, :2], i64([0, 2])], {"axis": 1}, "write index 2 .* 0 to 1"),
    ("Reshape", [X, i64([4, -1])], {}, r"cannot reshape \[2,3\] \(6 elements\) to \[4,-1\]"),
    ("Reshape", [X, i64([-1, -1])], {}, "has -1 twice"),
    ("Reshape", [X, i64([-2, -3])], {}, "is -2, but must not be negative"),
    ("Reshape", [X, i64([0, 0, 0])], {}, "copies an axis"),
    ("Squeeze", [X, i64([1])], {}, "squeezed axis 1 .* 3 and 1"),
    ("Unsqueeze", [X, i64([1, -3])], {}, "axis 1 is listed twice"),
    ("Transpose", [X], {"perm": [0, 2, 1]}, "perm has 3 entries but the input has 2 axes"),
    ("Concat", [X, X.T], {"axis": 0}, "axis 1 of input 0 and axis 1 of input 1 .* 3 and 2"),
    ("Split", [X, i64([3])], {}, "the sum of the pieces must be equal, but are 2 and 3"),
    ("Slice", [X, i64([0]), i64([1]), i64([0]), i64([0])], {}, "must not be 0"),
    ("Expand", [X, i64([2, 2])], {}, "cannot be broadcast"),
    ("Tile", [X, i64([2**40, 2**40])], {}, "cannot be made"),
    ("Pad", [X, i64([0, -3, 0, -1])], {}, "cannot be made"),
    ("Pad", [X, i64([INT64.max, 0, INT64.max, 0])], {}, "cannot be made"),
    ("Pad", [X[:0], i64([1, 0, 0, 0])], {"mode": "edge"}, "nothing is left of axis 0"),
    ("DepthToSpace", [X[..., None, None]], {"blocksize": 2}, "size 3, but must be a multiple of 4"),
    ("ReverseSequence", [X, i64([1, 2, 3])], {}, "length 3 is out of range: expected 0 to 2"),
    ("Compress", [X, np.ones(3, bool)], {"axis": 0}, "selects index 2 of an axis of size 2"),
]


@pytest.mark.parametrize(("op_type", "arrays", "attributes", "message"), REFUSALS)
def test_refuses(op_type, arrays, attributes, message):
    with pytest.raises(Exception, match=f"{message}.*{op_type}"):
        run(*one_node_model(op_type, arrays, attributes))
