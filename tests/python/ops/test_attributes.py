"""No attribute is ignored: every operator, at every opset, against the schemas of its makers."""

import pickle
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
from attribute_examples import MICROSOFT, ML, Example, examples, tensor
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
from support import LEVELS, ROOT, make_model, node, open_session, run

import onnx
from onnx import AttributeProto, helper, numpy_helper

# Known attributes that cannot change a result, whatever their value. The parsers say why.
INERT = {
    "Attention": "rotary_embedding_dim softmax_precision",
    "BatchNormalization": "spatial",
    "Dropout": "ratio seed",
    "EmbedLayerNormalization": "mask_index_type",
    **dict.fromkeys(
        ["Add", "And", "Div", "Equal", "Gemm", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"],
        "broadcast",
    ),
    **dict.fromkeys(("GreedySearch", "Sampling"), "decoder_start_token_id"),  # They have a prompt
    "GroupNormalization": "stash_type",
    "GroupQueryAttention": "kv_cache_bit_width",
    "LinearAttention": "chunk_size",
    "LinearClassifier": "multi_class",
    "MatMulBnb4": "training_mode",
    "Range": "stash_type",
    "SequenceEmpty": "dtype",  # It has no elements to show their type
    "StringNormalizer": "locale",
    "TopK": "sorted",
    **dict.fromkeys(("GRU", "LSTM", "RNN"), "output_sequence"),
    "TreeEnsemble": "nodes_hitrates",
    "TreeEnsembleClassifier": "nodes_hitrates nodes_hitrates_as_tensor",
    "TreeEnsembleRegressor": "nodes_hitrates nodes_hitrates_as_tensor",
}
# Those that an operator takes, and acts on, though none of its installed schemas has them.
EXTRA = {
    "BiasGelu": "approximate",
    "CausalConvWithState": "channels_last",
    "ConvTransposeWithDynamicPads": "output_shape pads",
    "DeformConv": "auto_pad",
    "MeanVarianceNormalization": "epsilon",
    "QAttention": "qkv_hidden_sizes",
    "QLinearAveragePool": "dilations",
    "QMoE": "accuracy_level quant_type",
    "Scatter": "reduction",
    "SkipLayerNormalization": "stash_type",
    "SkipSimplifiedLayerNormalization": "stash_type",
    "SpaceToDepth": "mode",
}
# The operands leave these only one choice that runs, which they may have several ways to write.
IMPLIED = {
    "Attention": "kv_num_heads q_num_heads",
    "GatherBlockQuantized": "quantize_axis",
    "DequantizeLinear": "block_size",
    # Blocks of 16 are too short for rounding. The operators' own tests have longer ones.
    **dict.fromkeys(("MatMulNBits", "QMoE"), "accuracy_level"),
    "QuantizeLinear": "block_size output_dtype",
    "TensorScatter": "axis mode",
    "WhisperBeamSearch": "no_speech_token_id",  # test_search.py asks for the output that has it
}
# The installed ONNX Runtime may be older than these. test_linear_attention.py varies their options.
NEWER = {"GatedAdd", "GatedDeltaNet", "GatedRMSNorm", "LinearAttentionGate", "MRotaryEmbedding"}
# Their schemas allow any other attribute.
OPEN = {"LayerNormalization", "SimplifiedLayerNormalization"}


@dataclass(frozen=True)
class Stated:
    kind: int
    default: object
    description: str


@dataclass(eq=False)
class Schema:
    domain: str
    name: str
    opset: int
    inputs: range
    attributes: dict[str, Stated]


def read_schema(schema):
    attributes = {}
    for name, stated in schema.attributes.items():
        default = AttributeProto.FromString(stated._default_value)
        value = helper.get_attribute_value(default) if default.name else None
        attributes[name] = Stated(int(stated.type), value, stated.description)
    inputs = range(schema.min_input, schema.max_input + 1)
    return Schema(schema.domain, schema.name, schema.since_version, inputs, attributes)


def served_opsets():
    """The opsets of each operator in the manual, which is written from the registry."""
    opsets, domain = {}, None
    for line in (ROOT / "docs" / "operators.md").read_text().splitlines():
        if line.startswith("## "):
            domain = "" if line == "## ai.onnx" else line[3:]
        elif row := re.match(r"\| (\w+) \| (\d+) (?:to (\d+))?", line):
            opsets.setdefault((domain, row[1]), []).extend(
                range(int(row[2]), int(row[3] or 99) + 1)
            )
    return opsets


SERVED = served_opsets()
ALL = {
    (s.domain, s.name, s.since_version): read_schema(s)
    for s in (*get_all_operator_schema(), *onnx.defs.get_all_schemas_with_history())
}
VERSIONS = defaultdict(list)
for (_, op_type, _), version in sorted(ALL.items()):
    VERSIONS[op_type].append(version)
SCHEMAS = [s for s in ALL.values() if s.opset in SERVED.get((s.domain, s.name), [])]
KINDS = {name: stated for s in SCHEMAS for name, stated in s.attributes.items()}


def declare(name, value):
    if isinstance(value, dict):
        keys = (
            onnx.TensorProto.STRING
            if isinstance(next(iter(value)), str)
            else onnx.TensorProto.INT64
        )
        scalar = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
        return helper.make_value_info(name, helper.make_map_type_proto(keys, scalar))
    if isinstance(value, list):
        return helper.make_tensor_sequence_value_info(name, onnx.TensorProto.FLOAT, None)
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape
    )


def outcome(schema, example):
    """The results as bytes, or the error."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(example.inputs)]
    feeds = {name: x for name, x in zip(names, example.inputs, strict=True) if name}
    outputs = [f"y{i}" for i in range(example.outputs)]
    step = helper.make_node(schema.name, names, outputs, domain=schema.domain, name="step")
    for name, value in example.attributes.items():
        step.attribute.append(helper.make_attribute(name, value))
    inputs = [declare(*feed) for feed in feeds.items()]
    graph = helper.make_graph(
        [step], "test", inputs, [onnx.ValueInfoProto(name=y) for y in outputs]
    )
    opsets = [
        helper.make_opsetid(*entry) for entry in {"": 21, schema.domain: schema.opset}.items()
    ]
    try:
        session = open_session(helper.make_model(graph, opset_imports=opsets), "ORT_DISABLE_ALL")
        return pickle.dumps(session.run(None, feeds))
    except Exception as error:
        return str(error)


@cache
def working_examples(schema):
    fitting = (
        example
        for example in examples()[schema.domain, schema.name]
        if len(example.inputs) in schema.inputs
        and example.attributes.keys() <= schema.attributes.keys()
    )
    tried = ((example, outcome(schema, example)) for example in fitting)
    return [
        (e, result)
        for e, result in tried
        if isinstance(result, bytes) and result == outcome(schema, e)
    ]


def other_values(stated, value):
    match stated.kind:
        case AttributeProto.INT:
            return [0, 1, 2, -1, 3, 10, 11, (value or 0) * 2]
        case AttributeProto.FLOAT:
            return [0.25, 2.5]
        case AttributeProto.STRING:
            words = [*re.findall(r"\w+", stated.description), "add"]
            return [word.encode() for word in dict.fromkeys(words)]
        case AttributeProto.INTS if value:
            return [[v + 1 for v in value], [max(v - 1, 0) for v in value], value[::-1]]
        case AttributeProto.INTS:
            return [[number] * count for count in (1, 2, 3, 4) for number in (0, 1, 2)]
        case AttributeProto.FLOATS:
            return [[v + 0.25 for v in value or [0.5]]]
        case AttributeProto.STRINGS:
            return [[word] * len(value or "1") for word in (b"a", b"Tanh")]
        case AttributeProto.TENSOR:
            numbers = np.float32([1]) if value is None else numpy_helper.to_array(value)
            return [
                tensor(numbers + numbers if numbers.dtype == object else numbers + 1, numbers.dtype)
            ]
    return []  # Graphs and types


def default_of(name, stated):
    """Without is_test a node infers, and is refused if it asks to train. GRU-1 has a slip."""
    return None if name == "is_test" or stated.default in ([], b"foward") else stated.default


def as_stored(value):
    return None if value is None else helper.get_attribute_value(helper.make_attribute("a", value))


def with_attribute(example, name, value):
    return replace(example, attributes=example.attributes | {name: value})


def is_ignored(schema, working, name, stated):
    """Whether a node runs with two values of it, and no value changes any node's result."""
    has_choice = False
    for example, result in working:
        current = as_stored(example.attributes.get(name, default_of(name, stated)))
        accepted = [] if current is None else [current]
        for value in other_values(stated, current):
            got = "" if value in accepted else outcome(schema, with_attribute(example, name, value))
            if got == result:
                accepted.append(value)
            elif isinstance(got, bytes):
                return False
        is_flag_that_must_be_set = -1 in accepted and 2 in accepted and 0 not in accepted
        has_choice |= len(accepted) > 1 and not is_flag_that_must_be_set
    return has_choice


def each_operator(test):
    names = sorted({(s.domain, s.name) for s in SCHEMAS})
    cases = [[s for s in SCHEMAS if (s.domain, s.name) == name] for name in names]
    return pytest.mark.parametrize("schemas", cases, ids=[".".join(n).strip(".") for n in names])(
        test
    )


def own_attributes(op_type):
    extra = {name: KINDS[name] for name in EXTRA.get(op_type, "").split()}
    stated = {n: a for s in VERSIONS[op_type] for n, a in s.attributes.items()}
    return {
        name: replace(a, default=None)
        for name, a in (extra | stated).items()
        if name != "consumed_inputs"
    }


def test_every_operator_has_a_schema():
    assert {(s.domain, s.name) for s in SCHEMAS} | {(MICROSOFT, n) for n in NEWER} == SERVED.keys()


@each_operator
def test_an_attribute_of_any_opset_acts_or_is_refused(schemas):
    for schema in schemas:
        attributes = own_attributes(schema.name)
        attributes |= {n: a for n, a in schema.attributes.items() if n in attributes}
        if not any(other_values(stated, None) for stated in attributes.values()):
            continue
        working = working_examples(schema)
        assert working, f"no example runs at opset {schema.opset}"
        ignored = [
            name
            for name, stated in attributes.items()
            if name not in f"{INERT.get(schema.name)} {IMPLIED.get(schema.name)}".split()
            and is_ignored(schema, working, name, stated)
        ]
        assert not ignored, f"{ignored} at opset {schema.opset}"

        example, result = working[0]
        for name, stated in schema.attributes.items():
            if name in example.attributes:
                continue
            if default_of(name, stated) is not None:
                got = outcome(schema, with_attribute(example, name, stated.default))
                assert got == result, f"{name} at opset {schema.opset}"
            for value in other_values(stated, None)[:1]:
                got = outcome(schema, with_attribute(example, name, value))
                assert "not known" not in str(got), f"{name} at opset {schema.opset}"


@each_operator
def test_the_attributes_of_other_operators_are_refused_by_name(schemas):
    for schema in schemas:
        foreign = KINDS.keys() - own_attributes(schema.name).keys() - {"consumed_inputs"}
        plain = Example([np.float32([1])] * max(schema.inputs.start, 1))
        example = next(iter(examples()[schema.domain, schema.name]), plain)
        example = next((e for e, _ in working_examples(schema)), example)
        for half in (sorted(foreign)[::2], sorted(foreign)[1::2]):
            stuffed = replace(example, attributes=dict.fromkeys(half, 1) | example.attributes)
            got = outcome(schema, stuffed)
            if schema.name in OPEN:
                assert got == outcome(schema, example)
            else:
                assert {name for name in half if f'"{name}"' not in got} == set(), got[:200]


X = {"x": np.float32([[-1, 2], [3, -4]])}
MISSPELT = node("LeakyRelu", "x", "y", alfa=0.5)


def branch(step):
    return helper.make_graph([step], "branch", [], [onnx.ValueInfoProto(name=step.output[0])])


def with_function(step, opset):
    model = make_model([node("Step", "x", domain="local")], X)
    model.opset_import.add(domain="local", version=1)
    imports = [helper.make_opsetid("", opset)]
    model.functions.append(helper.make_function("local", "Step", ["x"], ["y"], [step], imports))
    return model


UNTAKEN = node(
    "If",
    "yes",
    then_branch=branch(node("Neg", "x", "a")),
    else_branch=branch(node("Neg", "x", "b", alfa=1)),
)
HIDDEN = {
    "folded": make_model([MISSPELT], {}, constants=X),
    "unused": make_model([node("Neg", "x", "z"), MISSPELT], X, "z"),
    "dropped": make_model([node("Identity", "x", alfa=1)], X),
    "fused": make_model(
        [node("MatMul", "x w", "p"), node("Relu", "p", alfa=1)], X, constants={"w": X["x"]}
    ),
    "untaken branch": make_model([UNTAKEN], X, constants={"yes": True}),
    "function": with_function(MISSPELT, 21),
}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("place", HIDDEN)
def test_no_rewrite_hides_an_attribute(place, level):
    with pytest.raises(Exception, match='attribute "alfa"'):
        open_session(HIDDEN[place], level)


def test_annotations_are_allowed():
    model = make_model([node("Neg", "x", __source="line 3", consumed_inputs=[0])], X, opset=5)
    np.testing.assert_array_equal(run(model, X)[0], -X["x"])


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (node("ReduceSum", "x one", axes=[0]), '"axes" is given both'),
        (node("Unsqueeze", "x one", axes=[0]), '"axes" is given both'),
        (node("Split", "x one", split=[2]), '"split" is given both'),
        (node("LeakyRelu", "x", alpha=1), '"alpha" must be a float'),
        (node("Conv", "x x", auto_pad="VALID", pads=[1, 1]), "pads and auto_pad"),
        (node("StringNormalizer", "x", case_change_action="UPPER", locale="tr_TR"), "tr_TR"),
    ],
)
def test_attributes_that_cannot_be_followed_are_refused(step, words):
    with pytest.raises(Exception, match=words):
        open_session(make_model([step], X, constants={"one": [1]}))


@pytest.mark.parametrize(
    ("step", "opset"),
    [
        (node("Neg", "x"), 30),
        (node("Binarizer", "x", domain=ML), 6),
        (node("Gelu", "x", domain=MICROSOFT), 2),
    ],
)
def test_a_newer_opset_is_refused_by_its_number(step, opset):
    model = make_model([step], X)
    imported = next(entry for entry in model.opset_import if entry.domain == step.domain)
    imported.version = opset - 1
    run(model, X)
    imported.version = opset
    with pytest.raises(Exception, match=f'opset {opset} of "{step.domain or "ai.onnx"}"'):
        open_session(model)


def test_a_function_needs_a_known_opset_too():
    with pytest.raises(Exception, match="opset 99"):
        open_session(with_function(node("Neg", "x"), 99))


def test_a_newer_opset_that_no_node_uses_does_no_harm():
    model = make_model([node("Neg", "x")], X)
    model.opset_import[-1].version = 99
    np.testing.assert_array_equal(run(model, X)[0], -X["x"])


def test_the_default_domain_must_be_imported():
    model = make_model([node("Softmax", "x")], X)
    del model.opset_import[0]
    with pytest.raises(Exception, match="no opset"):
        open_session(model)
