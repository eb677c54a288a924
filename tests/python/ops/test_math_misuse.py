"""Whatever its operands and attributes, a node gives an error or the same answer at every level."""

import numpy as np
import pytest
from drawing import draws, pick
from support import assert_same, make_model, node, run

import onnx

NAMES = """Add Mod Pow PRelu Max Mean Less Where BitShift Clip Cast CastLike BitCast ReduceMax
ReduceMean ReduceLogSumExp ArgMin TopK Hardmax CumSum LpNormalization MeanVarianceNormalization
Det Range DFT STFT HannWindow MelWeightMatrix NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss
QuantizeLinear DequantizeLinear DynamicQuantizeLinear MatMulInteger QLinearMatMul ConvInteger
QLinearConv"""
TYPES = {
    "float": "f4",
    "double": "f8",
    "float16": "f2",
    "int64": "i8",
    "int32": "i4",
    "uint8": "u1",
    "int8": "i1",
    "bool": "?",
}


def draw_attributes(rng, schema):
    attributes = {}
    for name, attribute in sorted(schema.attributes.items()):
        if attribute.required or rng.random() < 0.25:
            number = int(rng.integers(-2, 4))
            choices = {
                "INT": number,
                "INTS": [number] * int(rng.integers(1, 3)),
                "FLOAT": number / 2,
            }
            attributes[name] = choices.get(attribute.type.name, pick(rng, ["LEFT", "none", "sum"]))
    return attributes


def draw_feeds(rng, schema):
    types = {
        constraint.type_param_str: pick(
            rng,
            [
                code
                for name, code in TYPES.items()
                if f"tensor({name})" in constraint.allowed_type_strs
            ],
        )
        for constraint in schema.type_constraints
    }
    usual = list(rng.choice([0, 1, 1, 2, 2, 2, 3], rng.integers(5)))
    feeds = {}
    for i, operand in enumerate(
        schema.inputs[: rng.integers(schema.min_input, len(schema.inputs) + 1)]
    ):
        shape = pick(rng, [usual, usual, [], usual[1:], [rng.integers(4)]])
        if (
            i
            and (
                any(word in operand.name for word in ("scale", "zero"))
                or "scalar" in operand.description.lower()
            )
            and rng.random() < 0.8
        ):
            shape = []
        dtype = types.get(operand.type_str) or TYPES[operand.type_str[7:-1]]
        feeds[f"x{i}"] = np.asarray(rng.integers(-1, 4, shape)).astype(dtype)
    return feeds


def outcome(model, feeds, level):
    try:
        return run(model, feeds, level)
    except Exception as error:
        if not type(error).__module__.startswith("gimbal"):
            raise
        return None


@pytest.mark.parametrize("name", NAMES.split())
def test_any_node_is_answered_or_refused(name):
    schema = onnx.defs.get_schema(name)
    outputs = " ".join(f"y{i}" for i in range(len(schema.outputs)))
    for rng in draws(name, 60):
        feeds = draw_feeds(rng, schema)
        nodes = [node(name, " ".join(feeds), outputs, **draw_attributes(rng, schema))]
        shapes = {key: [None] * x.ndim for key, x in feeds.items()}
        plain = outcome(
            make_model(nodes, feeds, outputs, opset=26, shapes=shapes), feeds, "ORT_DISABLE_ALL"
        )
        folded = outcome(make_model(nodes, {}, outputs, feeds, 26), {}, "ORT_ENABLE_ALL")
        assert (plain is None) == (folded is None), (nodes, feeds)
        if plain:
            assert_same(folded, plain, 2e-3)
