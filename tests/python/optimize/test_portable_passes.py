"""Each portable rewrite happens where it may, and only there."""

import gimbal
import numpy as np
import pytest
from model_files import save_optimized
from support import assert_agrees, assert_same, make_model, node, open_session, run, run_ort

import onnx
from onnx import TensorProto, helper

RANDOM = np.random.default_rng(0)


def reals(*shape):
    return np.float32(RANDOM.integers(1, 9, shape) / 4)


@pytest.fixture
def left(tmp_path):
    """The operators that are left of a model, which must still give the same answer."""

    def optimize(nodes, feeds, constants=None, outputs="y", **more):
        model = make_model(nodes, feeds, outputs, constants, **more)
        saved = save_optimized(model, tmp_path)
        want = run(model, feeds, "ORT_DISABLE_ALL")
        assert_same(run(model, feeds), want)
        assert_same(run_ort(saved, feeds), want)
        return " ".join(made.op_type for made in saved.graph.node)

    return optimize


def test_constants_are_folded_up_to_a_limit(left):
    nodes = [node("ConstantOfShape", "size", "c"), node("Exp", "c", "e"), node("Add", "x e")]
    assert left(nodes, {"x": reals(1)}, {"size": [1000]}) == "Add"
    assert left(nodes, {"x": reals(1)}, {"size": [2_000_000]}) == "ConstantOfShape Exp Add"


def test_quantized_weights_stay_quantized(left):
    nodes = [node("DequantizeLinear", "q scale", "w"), node("Add", "x w")]
    constants = {"q": np.int8([1, 2]), "scale": np.float32(0.5)}
    assert left(nodes, {"x": reals(2)}, constants) == "DequantizeLinear Add"


def test_random_numbers_are_neither_folded_nor_merged():
    nodes = [node("RandomUniform", "", name, shape=[8]) for name in "ab"]
    session = open_session(make_model([*nodes, node("Sub", "a b")], {}))
    (first,), (second,) = session.run(None, {}), session.run(None, {})
    assert first.any()
    assert (first != second).any()


def test_a_default_is_not_a_constant():
    feeds = {"x": reals(2), "k": reals(2)}
    model = make_model(
        [node("Neg", "k", "t"), node("Add", "x t")], feeds, constants={"k": reals(2)}
    )
    assert_same(run(model, feeds), [feeds["x"] - feeds["k"]])


def test_a_failing_node_fails_only_when_it_runs():
    def branch(op_type):
        output = helper.make_tensor_value_info("t", TensorProto.INT64, [])
        return helper.make_graph([node(op_type, "one zero", "t")], "branch", [], [output])

    nodes = [node("If", "c", then_branch=branch("Div"), else_branch=branch("Add"))]
    session = open_session(
        make_model(nodes, {"c": np.array(True)}, constants={"one": 1, "zero": 0})
    )
    assert session.run(None, {"c": np.array(False)}) == [1]
    with pytest.raises(Exception, match="zero"):
        session.run(None, {"c": np.array(True)})


def test_a_known_shape_does_not_hide_a_failure():
    feeds = {"x": reals(3), "at": np.int64([7])}
    model = make_model([node("Gather", "x at", "t"), node("Shape", "t")], feeds)
    with pytest.raises(Exception, match="index 7"):
        run(model, feeds)


@pytest.mark.parametrize(
    ("step", "constants", "is_removed"),
    [
        (node("Identity", "x", "t"), {}, True),
        (node("Dropout", "x", "t"), {}, True),
        (node("Cast", "x", "t", to=TensorProto.FLOAT), {}, True),
        (node("CastLike", "x k", "t"), {"k": reals()}, True),
        (node("Concat", "x", "t", axis=0), {}, True),
        (node("Flatten", "x", "t"), {}, True),
        (node("Reshape", "x k", "t"), {"k": [0, -1]}, True),
        (node("Reshape", "x k", "t"), {"k": [2, 3]}, False),
        (node("Transpose", "x", "t", perm=[0, 1]), {}, True),
        (node("Expand", "x k", "t"), {"k": [1, 3]}, True),
        (node("Expand", "x k", "t"), {"k": [2, 3]}, False),
        (node("Slice", "x a b", "t"), {"a": [0], "b": [2**63 - 1]}, True),
        (node("Slice", "x a b", "t"), {"a": [0], "b": [100]}, False),
        (node("Slice", "x a b c a", "t"), {"a": [-1], "b": [-9], "c": [1]}, False),
        (node("Pad", "x k", "t"), {"k": [0, 0, 0, 0]}, True),
        (node("Pad", "x k", "t"), {"k": [0, 1, 0, -1]}, False),
        (node("Tile", "x k", "t"), {"k": [1, 1]}, True),
    ],
)
def test_no_ops(step, constants, is_removed, left):
    remaining = left(
        [step, node("Neg", "t")], {"x": reals(2, 3)}, constants, shapes={"x": ["n", 3]}
    )
    assert remaining == ("Neg" if is_removed else f"{step.op_type} Neg")


def test_common_subexpressions_go_by_bits(left):
    nodes = [node("Div", "x p", "a"), node("Div", "x q", "b"), node("Max", "a b")]
    zero = np.float32(0)
    assert left(nodes, {"x": reals(2)}, {"p": zero, "q": zero}) == "Div Max"
    assert left(nodes, {"x": reals(2)}, {"p": -zero, "q": zero}) == "Div Div Max"


SIZES = [node("Shape", "x", "n", end=1), node("Shape", "x", "m", start=1, end=2)]


@pytest.mark.parametrize(
    ("parts", "allow_zero", "is_constant"),
    [
        ("n m two two", 0, True),
        ("n m two two", 1, True),
        ("n open", 0, True),
        ("product four", 1, True),
        ("product four", 0, False),  # A product of 0 would copy n
        ("m n four", 0, False),
    ],
)
def test_reshape_targets(parts, allow_zero, is_constant, left):
    nodes = [
        *SIZES,
        node("Mul", "n m", "product"),
        node("Concat", parts, "target", axis=0),
        node("Reshape", "x target", allowzero=allow_zero),
    ]
    constants = {"two": [2], "four": [4], "open": [-1]}
    remaining = left(nodes, {"x": reals(2, 3, 4)}, constants, shapes={"x": ["n", "m", 4]})
    assert (remaining == "Reshape") == is_constant


def test_a_size_is_computed_once(left):
    nodes = [node("Shape", "x", "a"), node("Neg", "x", "t"), node("Shape", "t", "b")]
    nodes.append(node("Concat", "a b", axis=0))
    assert left(nodes, {"x": reals(2)}, outputs="y t", shapes={"x": ["n"]}) == "Shape Neg Concat"


def test_chains(left):
    feeds, shapes = {"x": reals(2, 3, 4)}, {"x": ["n", 3, 4]}
    turns = [node("Transpose", "x", "t", perm=[1, 2, 0]), node("Transpose", "t", perm=[0, 2, 1])]
    assert left(turns, feeds, shapes=shapes) == "Transpose"
    views = [node("Flatten", "x", "t"), node("Reshape", "t a", "u"), node("Reshape", "u b")]
    assert left(views, feeds, {"a": [-1, 4], "b": [-1, 6]}, shapes=shapes) == "Reshape"
    # The first target suits only an even number of rows.
    assert left(views, feeds, {"a": [-1, 8], "b": [-1, 6]}, shapes=shapes) == "Reshape Reshape"


NORMALIZE = node("BatchNormalization", "t gain bias mean variance", "u")


@pytest.mark.parametrize(
    ("first", "x", "w"),
    [
        (node("Conv", "x w", "t", group=2), (2, 4, 5), (6, 2, 3)),
        (node("ConvTranspose", "x w b", "t", group=2), (2, 4, 5), (4, 3, 3)),
        (node("Gemm", "x w b", "t", alpha=0.5, beta=2.0), (2, 4), (4, 6)),
        (node("Gemm", "x w", "t", transB=1), (2, 4), (6, 4)),
    ],
)
def test_affine_steps_go_into_the_weights(first, x, w, left):
    constants = {name: reals(6) for name in ("b", "gain", "bias", "mean", "variance")}
    constants |= {"w": reals(*w), "scale": reals(6, *[1] * (len(x) - 2)), "shift": reals()}
    nodes = [first, NORMALIZE, node("Mul", "scale u", "v"), node("Add", "v shift")]
    assert left(nodes, {"x": reals(*x)}, constants) == first.op_type
    assert "BatchNormalization" in left(nodes, {"x": reals(*x)}, constants, outputs="y t")


@pytest.mark.parametrize("scale", [reals(3), reals(1, 1, 3, 1), -reals(), np.float32(np.inf), 3e38])
def test_scales_that_stay(scale, left):
    """Along another axis, of a higher rank, or changing the signs of zeros or what overflows."""
    nodes = [node("Conv", "x w", "t"), node("Mul", "t scale")]
    constants = {"w": np.full((3, 2, 1), 2, np.float32), "scale": np.float32(scale)}
    assert left(nodes, {"x": reals(1, 2, 3) / 64}, constants) == "Conv Mul"


def test_shared_weights_are_scaled_for_one_reader_only(left):
    nodes = [node("Conv", "x w", "t"), node("Mul", "t k"), node("Conv", "z w", "other")]
    feeds, constants = {"x": reals(1, 2, 3), "z": reals(1, 2, 3)}, {"w": reals(3, 2, 1)}
    assert left(nodes, feeds, {**constants, "k": np.float32(3)}, outputs="y other") == "Conv Conv"


@pytest.mark.parametrize(
    ("pad", "conv", "constants", "want"),
    [
        ({}, {"pads": [1, 0]}, {}, "Conv"),
        ({}, {"auto_pad": "VALID"}, {}, "Conv"),
        ({}, {"auto_pad": "SAME_UPPER"}, {}, "Pad Conv"),
        ({"mode": "edge"}, {}, {}, "Pad Conv"),
        ({}, {}, {"value": np.float32(1)}, "Pad Conv"),
        ({}, {}, {"pads": [0, 0, -1, 0, 0, 2]}, "Pad Conv"),
        ({}, {}, {"pads": [1, 0, 1, 0, 0, 2]}, "Pad Conv"),
        ({}, {}, {"w": np.full((3, 2, 2), np.inf, np.float32)}, "Pad Conv"),
    ],
)
def test_only_zeros_around_the_image_go_into_a_conv(pad, conv, constants, want, left):
    nodes = [node("Pad", "x pads value", "t", **pad), node("Conv", "t w", **conv)]
    usual = {"pads": [0, 0, 1, 0, 0, 2], "value": np.float32(0), "w": reals(3, 2, 2)}
    assert left(nodes, {"x": reals(1, 2, 4)}, usual | constants) == want


def test_a_loop_counter_is_not_its_first_value(left):
    scalars = {"i": TensorProto.INT64, "go": TensorProto.BOOL, "sum": TensorProto.INT64}
    inputs = [helper.make_tensor_value_info(name, kind, []) for name, kind in scalars.items()]
    nodes = [node("Identity", "go", "again"), node("Add", "sum one", "next")]
    outputs = [onnx.ValueInfoProto(name=name) for name in ("again", "next")]
    body = helper.make_graph(nodes, "body", inputs, outputs)
    loop = node("Loop", "trips yes one", body=body)
    assert left([loop], {"trips": np.array(3)}, {"yes": True, "one": 1}) == "Loop"


def test_a_computed_size_of_zero_copies_an_axis():
    nodes = [
        *SIZES,
        node("Div", "n two", "half"),
        node("Concat", "half open", "target", axis=0),
        node("Reshape", "x target", "t"),
        node("Shape", "t", end=1),
    ]
    feeds = {"x": reals(1, 4)}
    model = make_model(nodes, feeds, "y t", {"two": [2], "open": [-1]}, shapes={"x": ["n", 4]})
    assert run(model, feeds)[0].tolist() == [1]


@pytest.mark.parametrize("also", ["", "negated", "flat", "sum"])
def test_folding_reuses_only_memory_that_nothing_else_needs(also):
    weights = np.arange(200 * 100, dtype=np.float32).reshape(200, 100)
    nodes = [
        node("Neg", "weights", "negated"),
        node("Reshape", "negated shape", "flat"),
        node("Add", "flat one", "sum"),
        node("Transpose", "sum", "y"),
    ]
    constants = {"weights": weights, "shape": np.int64([50, 400]), "one": np.float32(1)}
    assert_agrees(make_model(nodes, {}, f"y {also}", constants), {})


def test_disabled_optimizers_keep_the_patterns_of_a_saved_model(tmp_path):
    nodes = [node("Shape", "x", "shape"), node("Gather", "shape first", "rows")]
    nodes += [node("Concat", "rows rest", "target", axis=0), node("Reshape", "x target", "r")]
    nodes += [node("Neg", "one", "folded"), node("Mul", "r folded", "m"), node("Add", "m same")]
    constants = {"first": [0], "rest": [2, 2], "one": np.float32(1), "same": np.float32(-1)}
    feeds = {"x": reals(3, 4)}
    model = make_model(nodes, feeds, constants=constants, shapes={"x": ["n", 4]})
    assert len(save_optimized(model, tmp_path).graph.node) == 3
    options = gimbal.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "kept.onnx")
    content = model.SerializeToString()
    session = gimbal.InferenceSession(content, options, disabled_optimizers=["ConstantSharing"])
    kept = onnx.load(options.optimized_model_filepath)
    assert (
        " ".join(made.op_type for made in kept.graph.node) == "Shape Gather Concat Reshape Mul Add"
    )
    assert kept.graph.node[-1].input[1] != kept.graph.node[-2].input[1]
    assert_same(session.run(None, feeds), run_ort(model, feeds))
    assert_same(run_ort(kept, feeds), run_ort(model, feeds))
