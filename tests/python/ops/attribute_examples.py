"""Working nodes whose attributes test_attributes.py varies."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from backend_cases import read_value
from conformance_suite import node_cases
from search_models import VOCABULARY, self_contained

import onnx
from onnx import helper, numpy_helper

MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"
random = np.random.default_rng(0)


@dataclass
class Example:
    inputs: list  # None for one that is left out
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1


def given(*inputs, outputs=1, **attributes):
    return Example(list(inputs), attributes, outputs)


def reals(*shape):
    return random.normal(size=shape).astype(np.float32)


def levels(*shape):
    return random.integers(0, 256, shape, np.uint8)


def array(values, dtype=np.int64):
    return np.array(values, dtype)


def tensor(values, dtype=np.float32):
    return numpy_helper.from_array(np.array(values, dtype))


def quantized(*shape):
    return levels(*shape), *FORMAT


def body(count):
    """A graph that passes on its inputs."""
    nodes = [helper.make_node("Identity", [f"a{i}"], [f"b{i}"]) for i in range(count)]
    sides = ([onnx.ValueInfoProto(name=f"{side}{i}") for i in range(count)] for side in "ab")
    return helper.make_graph(nodes, "body", *sides)


FORMAT = array(0.05, np.float32), array(128, np.uint8)
IMAGE, FILTERS, MATRIX, TOKENS = reals(2, 2, 6, 6), reals(2, 2, 3, 3), reals(4, 4), reals(2, 3, 32)
CHANNELS = [np.abs(reals(2)) for _ in range(4)]
WORDS = array(["a b", "ab", "c"], object)
MASK = array([[1, 1, 0], [1, 0, 0]], np.int32)
ROWS = reals(16, 2)
CELLS = {"RNN": 1, "GRU": 3, "LSTM": 4}
EMBEDDING = MASK, MASK, reals(2, 8), reals(3, 8), reals(2, 8), reals(8), reals(8)


def quantized_lstm(**attributes):
    weights = levels(1, 3, 12), levels(1, 3, 12), *[None] * 5
    formats = [array([0.01], np.float32), array([128], np.uint8)] * 2
    return given(reals(2, 2, 3), *weights, *formats, hidden_size=3, **attributes)


def recurrent(gates, **attributes):
    weights = reals(1, 3 * gates, 3), reals(1, 3 * gates, 3), reals(1, 6 * gates)
    return given(reals(2, 2, 3), *weights, outputs=2, hidden_size=3, **attributes)


QUANTIZERS = [
    given(
        reals(16, 16) * 1000,
        array(0.987654, np.float32),
        array(0, helper.tensor_dtype_to_np_dtype(kind)),
    )
    for kind in (onnx.TensorProto.INT16, onnx.TensorProto.FLOAT8E4M3FN)
]
STANDARD = {
    **{
        name: [given(MATRIX, reals(4), broadcast=1, axis=1)]
        for name in ("Add", "Sub", "Mul", "Div", "Pow")
    },
    **{
        name: [given(array([[1, 2], [3, 1]]), array([1, 3]), broadcast=1, axis=1)]
        for name in ("Equal", "Less", "Greater")
    },
    **{
        name: [given(MATRIX > 0, array([1, 0, 1, 0], bool), broadcast=1, axis=1)]
        for name in ("And", "Or", "Xor")
    },
    **{
        f"Reduce{name}": [given(np.abs(MATRIX))]
        for name in [
            "L1",
            "L2",
            "LogSum",
            "LogSumExp",
            "Max",
            "Mean",
            "Min",
            "Prod",
            "Sum",
            "SumSquare",
        ]
    },
    **{
        name: [recurrent(gates, activations=["HardSigmoid"] * max(gates - 1, 1))]
        for name, gates in CELLS.items()
    },
    **{name: [given(shape=[4], seed=1.0)] for name in ("RandomNormal", "RandomUniform")},
    **{
        name: [given(np.abs(MATRIX) % 1, seed=1.0)]
        for name in ("RandomNormalLike", "RandomUniformLike", "Bernoulli", "Multinomial")
    },
    **{
        name: [given(IMAGE, kernel_shape=[3, 3], strides=[2, 2])]
        for name in ("LpPool", "AveragePool")
    },
    **{name: [given(MATRIX.round())] for name in ("ArgMin", "ArgMax")},
    "Attention": [given(TOKENS, TOKENS, TOKENS, q_num_heads=2, kv_num_heads=2)],
    "Cast": [given(np.abs(MATRIX), to=onnx.TensorProto.FLOAT8E8M0)],
    "CastLike": [
        given(
            np.abs(MATRIX), array(1, helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E8M0))
        )
    ],
    "BitCast": [given(MATRIX, to=onnx.TensorProto.INT32)],
    "Celu": [given(MATRIX)],
    "DepthToSpace": [given(reals(1, 8, 2, 2), blocksize=2)],
    "Gemm": [given(MATRIX, reals(4, 4), reals(4))],
    "GroupNormalization": [given(IMAGE, *CHANNELS[:2], num_groups=2)],
    "Reshape": [given(reals(2, 0), array([0, 0]))],
    "RoiAlign": [given(IMAGE, array([[1, 1, 3, 4]], np.float32), array([0]))],
    "Scatter": [given(MATRIX, array([[1]]), reals(1, 1))],
    "TensorScatter": [given(reals(1, 3, 2), reals(1, 2, 2), array([2]), mode="circular")],
    "RotaryEmbedding": [
        given(TOKENS, reals(2, 3, 4), reals(2, 3, 4), num_heads=2, rotary_embedding_dim=8)
    ],
    "BatchNormalization": [given(IMAGE, *CHANNELS, outputs=3)],
    "Clip": [given(MATRIX)],
    "ConcatFromSequence": [given([MATRIX, MATRIX], axis=0)],
    "Conv": [given(IMAGE, FILTERS)],
    "ConvInteger": [given(levels(1, 2, 6, 6), levels(2, 2, 3, 3))],
    "DFT": [given(reals(2, 4, 4, 1))],
    "GlobalLpPool": [given(IMAGE)],
    "MaxRoiPool": [given(IMAGE, array([[0, 0, 0, 3, 3]], np.float32), pooled_shape=[2, 2])],
    "MaxUnpool": [
        given(reals(1, 1, 2, 2), array([[[[0, 1, 2, 3]]]]).reshape(1, 1, 2, 2), kernel_shape=[2, 2])
    ],
    "MeanVarianceNormalization": [given(IMAGE)],
    "Pad": [given(MATRIX, pads=[1, 1, 1, 1]), given(MATRIX, paddings=[1, 1, 1, 1])],
    **{name: [given(MATRIX, alpha=0.5, beta=2.0)] for name in ("ParametricSoftplus", "ScaledTanh")},
    **{name: [given(MATRIX)] for name in ("Affine", "Scale")},
    "Crop": [given(IMAGE, border=[1, 0, 1, 2])],
    "ImageScaler": [given(IMAGE, bias=[1.0, 2.0])],
    "QLinearConv": [given(*quantized(1, 2, 6, 6), *quantized(2, 2, 3, 3), *FORMAT)],
    "QuantizeLinear": QUANTIZERS,
    "Resize": [given(IMAGE, array([1, 1, 2, 2], np.float32))],
    "Scan": [
        given(None, reals(2, 3, 3), body=body(1), num_scan_inputs=1),
        given(MATRIX, body=body(1), num_scan_inputs=1),
    ],
    "SequenceEmpty": [given()],
    "SimplifiedLayerNormalization": [given(MATRIX, reals(4))],
    "Slice": [given(MATRIX, starts=[1], ends=[3])],
    "Split": [given(MATRIX, outputs=2), given(MATRIX, outputs=2, split=[1, 3])],
    "Squeeze": [given(reals(1, 1, 2))],
    "StringNormalizer": [given(WORDS, stopwords=["AB"])],
    "TfIdfVectorizer": [
        given(
            array([1, 2, 3, 1, 2]),
            mode="TFIDF",
            min_gram_length=1,
            max_gram_length=2,
            max_skip_count=0,
            ngram_counts=[0, 2],
            ngram_indexes=[0, 1, 2],
            pool_int64s=[1, 2, 1, 3],
            weights=[0.5, 2.0, 3.0],
        )
    ],
    "TopK": [given(MATRIX, outputs=2, k=2)],
    "Unsqueeze": [given(MATRIX, axes=[0])],
    "Upsample": [
        given(IMAGE, height_scale=2.0, width_scale=2.0),
        given(IMAGE, scales=[1.0, 1.0, 2.0, 2.0]),
    ],
}

TREE = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "nodes_missing_value_tracks_true": [0, 0, 0],
}
HOLES = np.where(ROWS > 1, np.nan, ROWS)


def trees(stem, **attributes):
    """With lists of floats, and with tensors in their place."""
    votes = {f"{stem}_treeids": [0, 0, 0], f"{stem}_nodeids": [1, 1, 2], f"{stem}_ids": [0, 0, 1]}
    numbers = {
        "nodes_values": [0.0] * 3,
        f"{stem}_weights": [0.5, 0.2, 2.0],
        "base_values": [0.0] * 2,
    }
    tensors = {f"{name}_as_tensor": tensor(values) for name, values in numbers.items()}
    return [given(HOLES, **TREE, **votes, **form, **attributes) for form in (numbers, tensors)]


SUPPORTS = {
    "support_vectors": [1.0, 0.0, 0.0, 1.0],
    "coefficients": [1.0, -1.0],
    "rho": [0.1],
    "kernel_type": "RBF",
    "kernel_params": [0.5, 0.0, 3.0],
}
CLASSICAL = {
    "CastMap": [given({0: 1.5, 2: 2.5}, map_form="SPARSE", max_map=3)],
    "CategoryMapper": [
        given(x, cats_strings=["ab"], cats_int64s=[1]) for x in (WORDS, array([1, 2]))
    ],
    "DictVectorizer": [
        given({1: 1.5}, int64_vocabulary=[1, 2]),
        given({"a": 1.5}, string_vocabulary=["a", "b"]),
    ],
    "FeatureVectorizer": [given(ROWS, inputdimensions=[2])],
    "Imputer": [
        given(array([[0, 1]], np.float32), imputed_value_floats=[5.0]),
        given(array([[0, 1]]), imputed_value_int64s=[5]),
    ],
    "LabelEncoder": [
        *(given(x, classes_strings=["ab"]) for x in (WORDS, array([0, 2]))),
        given(array([1, 2], np.float32), keys_floats=[1.0], values_floats=[2.0]),
        given(array([1, 2]), keys_int64s=[1], values_strings=["a"]),
    ],
    "LinearClassifier": [
        given(
            ROWS,
            outputs=2,
            coefficients=[1.0, 2.0, 3.0, -4.0],
            intercepts=[0.0, 1.0],
            classlabels_ints=[0, 1],
        )
    ],
    "LinearRegressor": [given(ROWS, coefficients=[1.0, 2.0])],
    "Normalizer": [given(ROWS)],
    "OneHotEncoder": [given(array([1, 2]), cats_int64s=[1, 3])],
    "SVMClassifier": [
        given(
            ROWS,
            outputs=2,
            classlabels_ints=[0, 1],
            vectors_per_class=[1, 1],
            prob_a=[1.0],
            prob_b=[0.5],
            **SUPPORTS,
        )
    ],
    "SVMRegressor": [given(ROWS, n_supports=2, **SUPPORTS)],
    "Scaler": [given(ROWS, offset=[1.0], scale=[2.0])],
    "TreeEnsemble": [
        given(
            ROWS,
            n_targets=1,
            tree_roots=[0, 0],
            leaf_targetids=[0, 0],
            leaf_weights=tensor([1, 2]),
            nodes_featureids=[0],
            nodes_modes=tensor([0], np.uint8),
            nodes_splits=tensor([0]),
            nodes_truenodeids=[0],
            nodes_falsenodeids=[1],
            nodes_trueleafs=[1],
            nodes_falseleafs=[1],
        )
    ],
    "TreeEnsembleClassifier": trees("class", outputs=2, classlabels_int64s=[0, 1]),
    "TreeEnsembleRegressor": trees("target", n_targets=2),
    "ZipMap": [given(ROWS, classlabels_int64s=[0, 1])],
}

PACKED = {"K": 32, "N": 4, "block_size": 16}
ROUTED, SWIGLU = (TOKENS, reals(6, 3)), {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2}
CONTRIBUTED = {
    "Attention": [given(TOKENS, reals(32, 96) / 8, reals(96), MASK, num_heads=2)],
    "BiasGelu": [given(MATRIX, reals(4))],
    "CausalConvWithState": [given(reals(1, 4, 4), reals(4, 1, 2), outputs=2)],
    "DecoderMaskedMultiHeadAttention": [
        given(
            *(reals(1, 1, 8) for _ in range(3)),
            array([[1, 0, 1]], np.int32),
            None,
            *(reals(1, 2, 4, 4) for _ in range(2)),
            array([2], np.int32),
            outputs=4,
            num_heads=2,
            output_qk=1,
            past_present_share_buffer=1,
        )
    ],
    "DequantizeLinear": [given(levels(4, 4), reals(4))],
    "EmbedLayerNormalization": [given(*EMBEDDING)],
    "FusedConv": [given(IMAGE, FILTERS, activation="LeakyRelu", activation_params=[0.1])],
    "FusedGemm": [
        given(MATRIX, reals(4, 4), reals(4), activation=name) for name in ("HardSigmoid", "Selu")
    ],
    "CDist": [given(MATRIX, reals(3, 4))],
    "ConvTransposeWithDynamicPads": [
        given(IMAGE, FILTERS, strides=[2, 2]),
        given(IMAGE, reals(2, 1, 3, 3)),
    ],
    "CropAndResize": [
        given(
            IMAGE,
            array([[0.1, 0.1, 1.2, 0.8]], np.float32),
            array([1], np.int32),
            array([3, 3], np.int32),
        )
    ],
    "DynamicQuantizeLSTM": [
        quantized_lstm(),
        quantized_lstm(activations=["HardSigmoid", "Tanh", "Tanh"]),
    ],
    "GatherND": [given(IMAGE, array([[0], [1]]))],
    "GridSample": [given(IMAGE, reals(2, 3, 3, 2))],
    "NhwcMaxPool": [given(levels(1, 6, 6, 2), kernel_shape=[3, 3], strides=[2, 2])],
    "QLinearConv": [
        given(*quantized(1, 4, 4, 4), *quantized(2, 4, 3, 3), array(5, np.float32), FORMAT[1])
    ],
    "Range": [given(array(1), array(4))],
    "TransposeMatMul": [given(MATRIX, reals(4, 4))],
    "Trilu": [given(MATRIX)],
    "UnfoldTensor": [given(MATRIX, size=2)],
    "FusedMatMul": [given(reals(2, 2, 2), reals(2, 2, 2))],
    "SparseToDenseMatMul": [given(reals(2, 2), reals(2, 2))],
    "GatherBlockQuantized": [given(levels(4, 16), array([1, 2]), reals(4, 2), block_size=16)],
    "Gelu": [given(MATRIX)],
    "GroupQueryAttention": [
        given(
            *(reals(1, 3, width) for width in (32, 16, 16)),
            None,
            None,
            array([2], np.int32),
            array(3, np.int32),
            reals(3, 8),
            reals(3, 8),
            outputs=4,
            num_heads=2,
            kv_num_heads=1,
            do_rotary=1,
        )
    ],
    "LinearAttention": [
        given(
            TOKENS, TOKENS, TOKENS, outputs=2, q_num_heads=2, kv_num_heads=2, update_rule="linear"
        )
    ],
    "MatMulBnb4": [given(TOKENS, levels(64), reals(8), quant_type=1, **PACKED)],
    "MatMulNBits": [given(TOKENS, levels(4, 2, 8), reals(8), **PACKED)],
    "MoE": [given(*ROUTED, reals(3, 8, 32), None, reals(3, 32, 4), **SWIGLU)],
    "MultiHeadAttention": [given(TOKENS, TOKENS, TOKENS, None, MASK, num_heads=2)],
    "MurmurHash3": [given(MASK)],
    "QAttention": [
        given(
            levels(2, 3, 8),
            levels(8, 24),
            reals(24),
            *[array(0.002, np.float32)] * 2,
            MASK,
            num_heads=2,
        )
    ],
    "QEmbedLayerNormalization": [
        given(
            MASK,
            MASK,
            *(levels(*x.shape) for x in EMBEDDING[2:]),
            None,
            *[FORMAT[0]] * 5,
            *[FORMAT[1]] * 5,
        )
    ],
    "QGemm": [given(*quantized(4, 4), *quantized(4, 4))],
    "QLinearAveragePool": [
        given(*quantized(1, 6, 6, 6), *FORMAT, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    ],
    "QLinearConcat": [given(*FORMAT, *quantized(2, 2), *quantized(2, 2), axis=0)],
    "QLinearGlobalAveragePool": [given(*quantized(1, 2, 4, 4), *FORMAT)],
    "QLinearLeakyRelu": [given(*quantized(4, 4), *FORMAT)],
    "QLinearSoftmax": [given(*quantized(2, 3, 4), *FORMAT, axis=1, opset=13)],
    "QMoE": [
        given(
            *ROUTED,
            *(levels(3, 64, 16), reals(3, 64, 2), None, levels(3, 32, 16), reals(3, 32, 2)),
            *[None] * 7,
            reals(6, 3),
            block_size=16,
            **SWIGLU,
        )
    ],
    "QuantizeLinear": [given(MATRIX, np.abs(reals(4)) / 50), *QUANTIZERS],
    "QuickGelu": [given(MATRIX)],
    "RotaryEmbedding": [
        given(TOKENS, array([0]), reals(3, 4), reals(3, 4), num_heads=2, rotary_embedding_dim=8)
    ],
    "SkipLayerNormalization": [given(TOKENS, TOKENS, reals(32), outputs=3)],
    "SkipSimplifiedLayerNormalization": [given(TOKENS, TOKENS, reals(32), outputs=3)],
    "SparseAttention": [
        given(
            *(reals(1, 1, width) for width in (32, 16, 16)),
            *reals(2, 1, 1, 8, 16),
            *(array(x, np.int32) for x in ([[0, 1, 2, 4]], [[0, 1, 0, 2]], 3, [3])),
            *reals(2, 8, 8),
            num_heads=2,
            kv_num_heads=1,
            sparse_block_size=1,
            do_rotary=1,
        )
    ],
    "Tokenizer": [
        given(WORDS, mark=0, mincharnum=1, pad_value="#", **form)
        for form in ({"separators": [" "]}, {"tokenexp": "[a-z]+"})
    ],
}


RATE_AND_STEP = array(0.1, np.float32), array(2)
OPTIMIZERS = {
    "Adagrad": [given(*RATE_AND_STEP, *CHANNELS[:3], outputs=2)],
    "Momentum": [
        given(
            *RATE_AND_STEP,
            *CHANNELS[:3],
            outputs=2,
            alpha=0.9,
            beta=0.1,
            mode="standard",
            norm_coefficient=0.1,
        )
    ],
}


def search(op_type, family, attributes=None, **inputs):
    operands, stated = self_contained(op_type, family, attributes or {}, **inputs)
    return Example(operands, stated, outputs=3 if "Beam" in op_type else 1)


PRESENT = np.tri(3, VOCABULARY, 10, np.int32)
CONTRIBUTED |= {
    "BeamSearch": [search("BeamSearch", "t5", length_penalty=2.0)],
    "WhisperBeamSearch": [
        search("WhisperBeamSearch", "whisper", logits_processor=1, length_penalty=2.0),
        search("WhisperBeamSearch", "whisper", length_penalty=0.0),
    ],
    "GreedySearch": [search("GreedySearch", "gpt", min_length=8)],
    "Sampling": [
        search("Sampling", "gpt", {"top_p": 0.5}, presence_mask=PRESENT),
        search("Sampling", "gpt", {"top_p": 0.01, "min_tokens_to_keep": 4}, min_length=8),
    ],
}


def conformance_example(folder):
    graph = onnx.load(folder / "model.onnx").graph
    if len(graph.node) != 1 or graph.initializer:
        return None
    files = sorted((folder / "test_data_set_0").glob("input_*.pb"), key=lambda p: int(p.stem[6:]))
    feeds = {x.name: read_value(path, x.type) for x, path in zip(graph.input, files, strict=True)}
    node = graph.node[0]
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    inputs = [feeds.get(name) for name in node.input]
    return (node.domain, node.op_type), Example(inputs, attributes, len(node.output))


@cache
def examples():
    """By domain and name: those above, then the conformance cases of one node."""
    found = defaultdict(list)
    tables = {
        "": STANDARD,
        ML: CLASSICAL,
        MICROSOFT: CONTRIBUTED,
        "ai.onnx.preview.training": OPTIMIZERS,
    }
    for domain, table in tables.items():
        for name, listed in table.items():
            found[domain, name] += listed
    for folder in node_cases():
        if "expanded" not in folder.name and (case := conformance_example(folder)):
            found[case[0]].append(case[1])
    return found
