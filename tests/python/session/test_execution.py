"""The executor's memory plan and schedules, and what a run says of bad inputs."""

import gimbal
import numpy as np
import pytest
from support import LEVELS, assert_same, make_model, node, open_session, run_reference

WIDTH = 6
RECIPES = (
    lambda a, b, y: [node("Add", f"{a} {b}", y)],
    lambda a, b, y: [node("Max", f"{a} {b} {a}", y)],
    lambda a, b, y: [node("Tanh", a, y)],
    lambda a, b, y: [node("Identity", a, y)],
    lambda a, b, y: [node("MatMul", f"{a} w", y)],
    lambda a, b, y: [node("Softmax", a, y)],
    lambda a, b, y: [node("Shape", b, f"{y}s"), node("Reshape", f"{a} {y}s", y, allowzero=1)],
    # The target comes with the run, so this and all that follows is shaped at run time.
    lambda a, b, y: [node("Reshape", f"{a} target", y)],
    lambda a, b, y: [
        node("Split", a, f"{y}l {y}r", axis=1, num_outputs=2),
        node("Concat", f"{y}r {y}l", y, axis=1),
    ],
)


def draw_model(rng):
    """A tangle of views, in-place candidates and values with several readers."""
    names, nodes = ["x"], []
    for index in range(rng.integers(2, 25)):
        a, b = (names[-min(rng.geometric(0.4), len(names))] for _ in "ab")
        names.append(f"v{index}")
        nodes += RECIPES[rng.integers(len(RECIPES))](a, b, names[-1])
    outputs = " ".join(sorted({names[-1], *rng.choice(names, 2)}))
    weights = {"w": rng.standard_normal((WIDTH, WIDTH), np.float32) / 3}
    return make_model(nodes, feeds_of(rng, 1), outputs, weights, shapes={"x": ["batch", WIDTH]})


def feeds_of(rng, rows):
    return {"x": rng.standard_normal((rows, WIDTH), np.float32), "target": np.array([-1, WIDTH])}


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("mode", ["planned", "unplanned", "parallel"])
def test_random_graphs_at_changing_sizes(seed, mode):
    rng = np.random.default_rng(seed)
    model = draw_model(rng)
    options = gimbal.SessionOptions()
    options.graph_optimization_level = getattr(gimbal.GraphOptimizationLevel, LEVELS[seed % 4])
    options.intra_op_num_threads, options.inter_op_num_threads = 1, 3
    options.enable_mem_pattern = options.enable_cpu_mem_arena = mode != "unplanned"
    if mode == "parallel":
        options.execution_mode = gimbal.ExecutionMode.ORT_PARALLEL
    session = gimbal.InferenceSession(model.SerializeToString(), options)
    # More sizes than there are cached bindings, and one that outgrows the planned memory.
    for rows in (3, 1, 3, *range(2, 11), 700, 3):
        feeds = feeds_of(rng, rows)
        before = feeds["x"].copy()
        assert_same(session.run(None, feeds), run_reference(model, feeds), atol=1e-4)
        assert_same(feeds["x"], before, 0, 0)


X = np.ones((2, 3), np.float32)


def adder():
    shapes = {"x": ["batch", 3], "bias": ["batch", 3]}
    return make_model([node("Add", "x bias", name="sum")], {"x": X, "bias": X}, shapes=shapes)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": X, "bias": X, "z": X}, 'no input "z"; it has "x", "bias"'),
        (
            {"x": X.astype(np.int64), "bias": X},
            r'"x" must be tensor\(float\), but is tensor\(int64\)',
        ),
        (
            {"x": X, "bias": X[0]},
            r'"bias" must have rank 2, but has rank 1 \(expected \[batch,3\], got \[3\]',
        ),
        ({"x": X[:, :2], "bias": X}, '"x" must have size 3 on axis 1, but has 2'),
        (
            {"x": np.ones((5, 3), np.float32), "bias": X},
            r'"sum" \(Add\)\nsymbol "batch" is 5 in input "x" \(axis 0\) but 2 in input "bias"',
        ),
    ],
)
def test_bad_input_is_named_and_the_session_goes_on(feeds, message):
    session = open_session(adder())
    with pytest.raises(Exception, match=message):
        session.run(None, feeds)
    assert_same(session.run(None, {"x": X, "bias": X}), [X + X])


def test_one_symbol_with_two_sizes_still_broadcasts():
    for level in LEVELS:
        assert_same(open_session(adder(), level).run(None, {"x": X[:1], "bias": X}), [X + X])


def test_all_missing_operators_are_listed_when_the_model_loads():
    nodes = [node("Frob", "x", "a", name="one"), node("Frob", "a", "b"), node("Nicate", "x b")]
    with pytest.raises(Exception, match="needs 2 operators") as error:
        open_session(make_model(nodes, {"x": X}))
    assert 'opset 21, on (float), in node "one" (Frob) and 1 more' in str(error.value)
    assert "Nicate" in str(error.value)


def test_a_file_cannot_ask_for_internal_operators():
    model = make_model([node("Activation", "x", domain="gimbal")], {"x": X})
    model.opset_import.add(domain="gimbal", version=1)
    with pytest.raises(Exception, match="reserved"):
        open_session(model)


def test_one_element_passes_for_a_scalar():
    model = make_model([node("Neg", "x")], {"x": np.array(1, np.int64)})
    assert_same(open_session(model).run(None, {"x": np.array([[3]])}), [np.array(-3)])
    with pytest.raises(Exception, match="must have rank 0"):
        open_session(model).run(None, {"x": np.array([3, 4])})
