"""The operators of ai.onnx.ml on random attributes, against the reference or ONNX Runtime."""

from collections import defaultdict

import numpy as np
import pytest
from support import assert_agrees, assert_same, make_model, node, run, run_ort

from onnx import TensorProto, helper, numpy_helper

SEEDS = range(12)
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
# Few enough that features often equal a threshold.
LEVELS = np.float32([-np.inf, -1.5, -0.0, 0.0, 0.1, 1, 2, np.inf])


def ml_model(op_type, feeds, outputs="y", version=3, **attributes):
    step = node(op_type, " ".join(feeds), outputs, domain="ai.onnx.ml", **attributes)
    model = make_model([step], feeds, outputs)
    next(entry for entry in model.opset_import if entry.domain == "ai.onnx.ml").version = version
    return model


def agrees_with_ort(op_type, x, outputs="y", **attributes):
    assert_agrees(ml_model(op_type, {"x": x}, outputs, **attributes), {"x": x}, run_ort)


def floats(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def class_labels(rng, count, integers_name):
    numbers = rng.permutation(20)[:count].tolist()
    if rng.random() < 0.5:
        return {integers_name: numbers}
    return {"classlabels_strings": [f"class {number}" for number in numbers]}


# ---- Trees


def random_trees(rng, prefix, targets, weight=None):
    """Every leaf votes for each of `targets`. Trees and ids are shuffled."""
    lists = defaultdict(list)

    def append(group, **entries):
        for name, entry in entries.items():
            lists[f"{group}_{name}"].append(entry)

    for tree in rng.permutation(rng.integers(1, 20)).tolist():
        depths, successors = [0], []
        for depth in depths:
            is_leaf = depth == 4 or rng.random() < 0.25
            successors.append(None if is_leaf else len(depths))
            depths += [] if is_leaf else [depth + 1] * 2
        ids = rng.permutation(len(depths)).tolist()
        for index, successor in enumerate(successors):
            is_leaf = successor is None
            first, second = (0, 0) if is_leaf else ids[successor : successor + 2]
            append("nodes", treeids=tree, nodeids=ids[index], values=float(rng.choice(LEVELS)))
            append("nodes", truenodeids=first, falsenodeids=second, featureids=int(rng.integers(4)))
            append("nodes", modes="LEAF" if is_leaf else str(rng.choice(MODES)))
            append("nodes", missing_value_tracks_true=int(rng.integers(2)))
            for target in targets * is_leaf:
                append(prefix, treeids=tree, nodeids=ids[index], ids=target)
                append(prefix, weights=(weight or rng.normal)())
    return lists


def tree_features(rng, dtype=np.float32):
    return rng.choice([*LEVELS, np.nan], (rng.choice([1, 7, 300]), 5)).astype(dtype)


@pytest.mark.parametrize("seed", range(24))
def test_tree_regressor(seed):
    rng = np.random.default_rng(seed)
    targets = [1, 1, 3][seed % 3]
    agrees_with_ort(
        "TreeEnsembleRegressor",
        tree_features(rng, [np.float32, np.float64][seed // 12]),
        n_targets=targets,
        aggregate_function=["SUM", "AVERAGE", "MIN", "MAX"][seed % 4],
        post_transform=str(rng.choice(TRANSFORMS)) if targets > 1 else "NONE",
        base_values=floats(rng, targets),
        **random_trees(rng, "target", list(range(targets))),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_tree_classifier(seed):
    rng = np.random.default_rng(seed)
    attributes = [
        {"post_transform": str(rng.choice(TRANSFORMS)), **random_trees(rng, "class", [0, 1, 2])},
        {"post_transform": "LOGISTIC", "base_values": [0.3], **random_trees(rng, "class", [0])},
        random_trees(rng, "class", [0], lambda: rng.random() / 8),
    ][seed % 3]
    labels = class_labels(rng, 2 if seed % 3 else 3, "classlabels_int64s")
    feeds = {"x": tree_features(rng)}
    model = ml_model("TreeEnsembleClassifier", feeds, "y z", **attributes, **labels)
    chosen, scores = run_ort(model, feeds)
    if seed % 3 == 2:  # ONNX Runtime 1.26 gives the first class a negative probability.
        scores[:, 0] = 1 - scores[:, 1]
        chosen = np.array(*labels.values(), chosen.dtype)[scores.argmax(1)]
    assert_agrees(model, feeds, lambda *_: [chosen, scores])


def walk(attributes, members, row, index):
    """TreeEnsemble's specification, for one tree and one row; gives the leaf."""
    while True:
        value, split = row[attributes["nodes_featureids"][index]], attributes["nodes_splits"][index]
        tests = [value <= split, value < split, value >= split, value > split, value == split]
        holds = [*tests, value != split, value in members[index]][attributes["nodes_modes"][index]]
        holds = holds or (np.isnan(value) and attributes["nodes_missing_value_tracks_true"][index])
        side = "true" if holds else "false"
        index, is_leaf = (attributes[f"nodes_{side}{what}"][index] for what in ("nodeids", "leafs"))
        if is_leaf:
            return index


@pytest.mark.parametrize("seed", SEEDS)
def test_tree_ensemble_with_sets_and_shared_nodes(seed):
    rng = np.random.default_rng(seed)
    dtype, count, targets = [np.float32, np.float64, np.float16][seed % 3], 30, 1 + seed // 6
    order = rng.permutation(count)
    attributes = {
        "nodes_featureids": rng.integers(5, size=count),
        "nodes_splits": rng.choice(LEVELS, count).astype(dtype),
        "nodes_modes": rng.choice([*range(7), 6, 6], count).astype(np.uint8),
        "nodes_missing_value_tracks_true": rng.integers(2, size=count),
        "leaf_targetids": rng.integers(targets, size=count),
        "leaf_weights": floats(rng, count).astype(dtype),
        "tree_roots": rng.integers(count, size=11),
    }
    for side in ("true", "false"):
        later = np.argsort(order) + rng.integers(1, 12, size=count)
        attributes[f"nodes_{side}leafs"] = (later >= count).astype(np.int64)
        attributes[f"nodes_{side}nodeids"] = order[later % count]
    members = [rng.choice(LEVELS, rng.integers(6)).astype(dtype) for _ in range(count)]
    sets = [[*members[i], np.nan] for i in np.flatnonzero(attributes["nodes_modes"] == 6)]
    attributes["membership_values"] = np.concatenate(sets).astype(dtype)

    x = tree_features(rng, dtype)[:40]
    want = np.zeros((len(x), targets))
    for row, root in np.ndindex(len(x), 11):
        leaf = walk(attributes, members, x[row], attributes["tree_roots"][root])
        want[row, attributes["leaf_targetids"][leaf]] += attributes["leaf_weights"][leaf]
    encoded = {
        name: value.tolist() if value.dtype == np.int64 else numpy_helper.from_array(value)
        for name, value in attributes.items()
    }
    model = ml_model("TreeEnsemble", {"x": x}, version=5, n_targets=targets, **encoded)
    assert_same(run(model, {"x": x}), [want.astype(dtype)], rtol=1e-3)


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [1, 0, 0],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [1.0, 2.0],
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_falsenodeids": [9, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_nodeids": [0, 1, 1]}, "node 1 twice"),
        ({"nodes_featureids": [2, 0, 0]}, "has 2 features, but the trees need 3"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature -1 is out of range"),
        ({"nodes_values": [0.5]}, "has 1 entries, but must have 3"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "neither LEAF"),
        ({"target_ids": [0, 1]}, "target 1 is out of range"),
        ({"base_values": [1.0, 2.0]}, "base_values"),
    ],
)
def test_unsound_trees_are_refused(change, message):
    feeds = {"x": np.float32([[0, 0], [0, 1]])}
    assert run(ml_model("TreeEnsembleRegressor", feeds, **STUMP), feeds)[0].tolist() == [[1], [2]]
    with pytest.raises(Exception, match=message):
        run(ml_model("TreeEnsembleRegressor", feeds, **STUMP | change), feeds)


# ---- Linear models and support vectors


@pytest.mark.parametrize("seed", SEEDS)
def test_linear_models(seed):
    rng = np.random.default_rng(seed)
    rows, features, targets = rng.integers(1, 40), rng.integers(1, 40), int(rng.integers(2, 20))
    x = floats(rng, rows, features) * 2
    shared = {"coefficients": floats(rng, features * targets), "intercepts": floats(rng, targets)}
    shared["post_transform"] = TRANSFORMS[seed % 3]
    agrees_with_ort("LinearRegressor", x, targets=targets, **shared)
    x = x.astype([np.float32, np.float64, np.int32, np.int64][seed % 4])
    labels = class_labels(rng, targets, "classlabels_ints")
    agrees_with_ort("LinearClassifier", x, "y z", **shared, **labels)


def test_one_row_of_weights_for_two_classes_and_probit():
    feeds = {"x": np.float32([[0.1, 0.3], [0.4, 0.1], [-0.2, 0.1]])}
    weights = {"coefficients": [1.0, 0.5], "intercepts": [0.1]}
    assert_agrees(
        ml_model("LinearClassifier", feeds, "y z", classlabels_ints=[4, 9], **weights), feeds
    )
    agrees_with_ort("LinearRegressor", feeds["x"][:2], post_transform="PROBIT", **weights)


@pytest.mark.parametrize("seed", range(24))
def test_support_vector_machines(seed):
    rng = np.random.default_rng(seed)
    features, classes = int(rng.integers(1, 20)), 2 + seed % 3
    counts, pairs = rng.integers(1, 5, size=classes), classes * (classes - 1) // 2
    total, x = int(counts.sum()), floats(rng, rng.integers(1, 200), features)
    shared = {
        "kernel_type": ["LINEAR", "POLY", "RBF", "SIGMOID"][seed % 4],
        "kernel_params": [0.5 / features, 0.2, float(rng.integers(2, 5))],
        "support_vectors": floats(rng, total * features),
    }
    regressor = {"n_supports": total, "coefficients": floats(rng, total), "rho": floats(rng, 1)}
    agrees_with_ort("SVMRegressor", x, one_class=seed // 20, **shared, **regressor)
    if seed >= 12:
        shared |= {"prob_a": floats(rng, pairs) / 2, "prob_b": floats(rng, pairs)}
    shared |= {"coefficients": floats(rng, total * (classes - 1)), "rho": floats(rng, pairs)}
    labels = class_labels(rng, classes, "classlabels_ints")
    agrees_with_ort(
        "SVMClassifier", x, "y z", vectors_per_class=counts.tolist(), **shared, **labels
    )


def test_machines_without_support_vectors():
    rng = np.random.default_rng(0)
    x, shared = floats(rng, 9, 4), {"rho": [0.5], "kernel_params": [0.0, 0.0, 0.0]}
    agrees_with_ort("SVMRegressor", x, coefficients=floats(rng, 4), n_supports=0, **shared)
    shared |= {"coefficients": floats(rng, 12), "classlabels_ints": [3, 1, 2]}
    agrees_with_ort("SVMClassifier", x, "y z", **shared)


# ---- Features and categories


@pytest.mark.parametrize("seed", SEEDS)
def test_numeric_features(seed):
    rng = np.random.default_rng(seed)
    dtype, features = (
        [np.float32, np.float64, np.int64, np.int32][seed % 4],
        int(rng.integers(1, 6)),
    )
    x = rng.integers(-3, 4, (rng.integers(1, 5), features)[seed // 8 :]).astype(dtype)
    given = features if seed % 3 else 1
    agrees_with_ort("Scaler", x, offset=floats(rng, given), scale=floats(rng, given))
    agrees_with_ort("Normalizer", x, norm=["MAX", "L1", "L2"][seed % 3])
    assert_same(
        run(ml_model("Binarizer", {"x": x}, threshold=1.0), {"x": x}), [(x > 1).astype(dtype)]
    )

    imputed = rng.integers(10, 20, given)
    attributes = {"imputed_value_int64s": imputed.tolist(), "replaced_value_int64": 2}
    holes = x
    if x.dtype.kind == "f":
        attributes = {"imputed_value_floats": np.float32(imputed), "replaced_value_float": np.nan}
        holes = np.where(x == 2, np.nan, x).astype(dtype)
    got = run(ml_model("Imputer", {"x": holes}, **attributes), {"x": holes})
    assert_same(got, [np.where(x == 2, imputed, x).astype(dtype)])

    feeds = {"x": x, "picks": rng.integers(features, size=(2, 2)[seed % 2 :])}
    assert_agrees(ml_model("ArrayFeatureExtractor", feeds), feeds)
    feeds = {"x": x, "other": x * 2}
    widths = rng.integers(1, 7, size=2).tolist()
    assert_agrees(ml_model("FeatureVectorizer", feeds, inputdimensions=widths), feeds, run_ort)


def test_no_rows():
    feeds = {"x": np.zeros((0, 2), np.float32)}
    assert run(ml_model("TreeEnsembleRegressor", feeds, **STUMP), feeds)[0].shape == (0, 1)
    assert run(ml_model("ZipMap", feeds, classlabels_int64s=[1, 2]), feeds) == [[]]


CATEGORIES = {
    "strings": np.array(["", "a", "größe", "b"], object),
    "int64s": np.int64([2**62 + 1, 0, -4, 2**62]),
    "floats": np.float32([np.nan, 0.0, 0.1, -np.inf]),
}


@pytest.mark.parametrize("keys", CATEGORIES)
@pytest.mark.parametrize("values", CATEGORIES)
def test_label_encoder(keys, values):
    x = CATEGORIES[keys][[[3, 0, 1], [2, 2, 0]]]
    attributes = {f"keys_{keys}": CATEGORIES[keys][:3], f"values_{values}": CATEGORIES[values][1:]}
    default = {"strings": "_Unused", "int64s": -1, "floats": -0.0}[values]
    want = np.array([*CATEGORIES[values][1:], default], CATEGORIES[values].dtype)
    lists = {name: entries.tolist() for name, entries in attributes.items()}
    got = run(ml_model("LabelEncoder", {"x": x}, version=4, **lists), {"x": x})
    assert_same(got, [want[[[3, 0, 1], [2, 2, 0]]]])


@pytest.mark.parametrize("kind", ["strings", "int64s"])
def test_older_encoders(kind):
    x, words = CATEGORIES[kind].reshape(2, 2), ["größe", "b", "c"]
    agrees_with_ort("LabelEncoder", x, version=1, classes_strings=words, default_int64=7)
    agrees_with_ort("CategoryMapper", x, cats_strings=words, cats_int64s=[0, -4, 5])
    categories = {f"cats_{kind}": CATEGORIES[kind][1:].tolist()}
    agrees_with_ort("OneHotEncoder", x, **categories)
    with pytest.raises(Exception, match="an element is none of the 3 categories"):
        run(ml_model("OneHotEncoder", {"x": x}, zeros=0, **categories), {"x": x})


# ---- Maps


def map_model(op_type, entries, **attributes):
    types = {str: TensorProto.STRING, int: TensorProto.INT64, float: TensorProto.FLOAT}
    key, value = (types[type(part)] for part in next(iter(entries.items())))
    model = ml_model(op_type, {"x": np.zeros(1)}, **attributes)
    declared = helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))
    model.graph.input[0].type.CopyFrom(declared)
    return model


@pytest.mark.parametrize("seed", range(4))
def test_zip_map(seed):
    rng = np.random.default_rng(seed)
    feeds = {"x": floats(rng, 3, 12)}
    model = ml_model("ZipMap", feeds, **class_labels(rng, 12, "classlabels_int64s"))
    (got,), (want,) = run(model, feeds), run_ort(model, feeds)
    assert [list(row.items()) for row in got] == [list(row.items()) for row in want]


@pytest.mark.parametrize(
    ("op_type", "entries", "attributes"),
    [
        ("DictVectorizer", {"b": 2.5, "z": 1.0}, {"string_vocabulary": ["a", "b", "c", "b"]}),
        ("DictVectorizer", {4: 0.5, 1: 3.0}, {"int64_vocabulary": [1, 2, 4]}),
        ("CastMap", {4: 0.5, 1: 3.75}, {}),
        (
            "CastMap",
            {4: 0.5, 1: 3.75},
            {"cast_to": "TO_STRING", "map_form": "SPARSE", "max_map": 3},
        ),
        (
            "CastMap",
            {2: -7.5, 0: 3.75},
            {"cast_to": "TO_INT64", "map_form": "SPARSE", "max_map": 4},
        ),
    ],
)
def test_reading_maps(op_type, entries, attributes):
    assert_agrees(map_model(op_type, entries, **attributes), {"x": entries}, run_ort)


def test_cast_map_reads_numbers_from_strings():
    entries = {4: "0.5", 1: "-3"}
    model = map_model("CastMap", entries)
    assert_same(run(model, {"x": entries}), [np.float32([[-3, 0.5]])])
    with pytest.raises(Exception, match='"half" is not a number'):
        run(model, {"x": {0: "half"}})


@pytest.mark.parametrize("shape", [(300, 3), (3, 300), (0, 3)])
def test_normalizer_on_many_short_rows_and_on_long_ones(shape):
    x = np.random.default_rng(0).integers(1, 9, shape)
    model = make_model([node("Normalizer", "x", domain="ai.onnx.ml", norm="L1")], {"x": x})
    assert_same(run(model, {"x": x}), [np.float32(x / x.sum(1, keepdims=True))])


def test_two_opposite_scores_keep_their_small_probability():
    x = np.float32([[0], [1e-40], [3], [-40], [80], [-3e38], [np.inf], [np.nan]])
    weights = {"coefficients": [-1.0, 1.0], "classlabels_ints": [0, 1], "domain": "ai.onnx.ml"}
    linear = node("LinearClassifier", "x", "label y", post_transform="LOGISTIC", **weights)
    with np.errstate(over="ignore"):
        want = 1 / (1 + np.exp(np.float64(x) * [1, -1]))
    assert_same(run(make_model([linear], {"x": x}), {"x": x}), [np.float32(want)], 1e-6, 0)
