"""The GPU provider's further operators. test_differential.py tries their forms on odd data."""

import numpy as np
import pytest
from gpu_operator_cases import CASES, reals, recurrent
from provider_support import fallbacks, open_on
from support import assert_same, make_model, node, run, run_ort

from onnx import TensorProto

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def needs_further_kernels(provider):
    if provider.is_plain_cuda:
        pytest.skip("these kernels need fast_path")


def open_whole(provider, model):
    session = open_on(provider, model, "ORT_DISABLE_ALL", log_severity_level=2)
    assert not fallbacks(session)
    return session


@pytest.mark.parametrize("name", CASES)
def test_case(provider, name, capfd):
    model, feeds = CASES[name]
    assert_same(open_whole(provider, model).run(None, feeds), run_ort(model, feeds), atol=1e-4)
    assert "falls back" not in capfd.readouterr().err


@pytest.mark.parametrize("mode", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric", "align_corners"])
def test_nearest_pixels_are_those_of_the_cpu(provider, mode, transform):
    attributes = {"nearest_mode": mode, "coordinate_transformation_mode": transform}
    nodes = [
        node("Resize", "x _ _ sizes", "sized", **attributes),
        node("Resize", "x _ scales", "scaled", **attributes),
    ]
    constants = {"sizes": [82, 30], "scales": np.float32([1.2, 0.7])}
    shapes = {"x": ["height", "width"]}
    model = make_model(nodes, {"x": reals(2, 2)}, "sized scaled", constants, shapes=shapes)
    session = open_whole(provider, model)
    for size in range(2, 50, 3):
        feeds = {"x": reals(size, size + 8)}
        assert_same(session.run(None, feeds), run(model, feeds), rtol=0, atol=0)


@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
def test_nan_is_the_extreme_of_a_long_row(provider, op_type, last):
    x = reals(1, 30000)
    x[0, [5, 7000, 21000, 29999]] = np.inf, np.nan, -np.nan, -np.inf
    model = make_model([node(op_type, "x", axis=1, select_last_index=last)], {"x": x})
    assert open_whole(provider, model).run(None, {"x": x})[0].item() == [7000, 21000][last]


@pytest.mark.parametrize("length", [-1, 5, 2**31 - 1])
def test_bad_sequence_length_fails_only_its_own_run(provider, length):
    model, feeds = recurrent("GRU", 4, 2, 3)
    session = open_whole(provider, model)
    with pytest.raises(Exception, match=f"sequence length {length} is not from 0 to 4"):
        session.run(None, feeds | {"lengths": np.int32([2, length])})
    feeds["lengths"] = np.int32([0, 3])
    assert_same(session.run(None, feeds), run_ort(model, feeds))


@pytest.mark.parametrize("functions", [["Softsign", "Softsign"], ["Tanh", "Relu"]])
def test_other_activations_stay_on_the_cpu(provider, functions):
    model, _ = recurrent("RNN", 4, 2, 3, activations=functions)
    assert [place.op_type for place in fallbacks(open_on(provider, model))] == ["RNN"]


def test_division_by_zero_fails_only_its_own_run(provider):
    feeds = {"a": np.array([7, -7, -(2**63)]), "b": np.array([-2, 2, -1])}
    model = make_model([node("Div", "a b"), node("Mod", "a b", "rest")], feeds, "y rest")
    session = open_whole(provider, model)
    with pytest.raises(Exception, match="division by zero"):
        session.run(None, feeds | {"b": np.array([1, 0, 1])})
    assert_same(session.run(None, feeds), [[-3, -3, -(2**63)], [-1, 1, 0]])


def test_casts_saturate(provider):
    x = np.float32([-1.9, 2**31, -(2**31) - 256, 2**63, -np.inf, np.nan])
    nodes = [node("Cast", "x", to=TensorProto.INT32), node("Cast", "x", "z", to=TensorProto.INT64)]
    got = open_whole(provider, make_model(nodes, {"x": x}, "y z")).run(None, {"x": x})
    assert got[0].tolist() == [-1, 2**31 - 1, -(2**31), 2**31 - 1, -(2**31), 0]
    assert got[1].tolist() == [-1, 2**31, -(2**31) - 256, 2**63 - 1, -(2**63), 0]


@pytest.mark.parametrize(("first", "left"), [("MatMul", []), ("Max", ["Softmax"])])
def test_ranking_the_scores_of_a_product_keeps_nothing_on_the_cpu(provider, first, left):
    nodes = [node(first, "x w", "a"), node("Softmax", "a", "b"), node("ArgMax", "b", axis=1)]
    feeds = {"x": reals(9, 9)}
    model = make_model(nodes, feeds, "y", {"w": reals(9, 9)})
    session = open_on(provider, model)
    assert [place.op_type for place in fallbacks(session)] == left
    assert_same(session.run(None, feeds), run_ort(model, feeds))
