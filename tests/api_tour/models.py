"""Write the small models that the tour loads. Usage: models.py OUT_DIR

Needs onnx and numpy only. Expected values come from numpy, never from a runtime.
"""

import sys
from pathlib import Path

import numpy as np

import onnx
from onnx import TensorProto as T
from onnx import helper, numpy_helper

node = helper.make_node
value = helper.make_tensor_value_info


def model(name, nodes, inputs, outputs, weights=None):
    inits = [numpy_helper.from_array(v, k) for k, v in (weights or {}).items()]
    graph = helper.make_graph(nodes, name, inputs, outputs, inits)
    m = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8, producer_name="api_tour"
    )
    onnx.checker.check_model(m, full_check=True)
    return m


def f32(x):
    return np.asarray(x, np.float32)


def affine():
    """y = x W + b, with a symbolic batch and every metadata field set."""
    x = value("x", T.FLOAT, ["batch", 3])
    x.type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    m = model(
        "affine",
        [
            node("MatMul", ["x", "W"], ["xw"], name="project"),
            node("Add", ["xw", "b"], ["y"], name="shift"),
        ],
        [x],
        [value("y", T.FLOAT, ["batch", 2])],
        {"W": f32([[1, 2], [3, 4], [5, 6]]), "b": f32([0.5, -1])},
    )
    m.domain, m.model_version, m.doc_string = "org.example", 7, "model text"
    m.graph.doc_string = "graph text"
    helper.set_model_props(m, {"labels": "cat,dog", "언어": "한국어"})
    return m


def multi():
    """Two inputs, three independent outputs."""
    return model(
        "multi",
        [
            node("Sub", ["a", "b"], ["difference"]),
            node("Mul", ["a", "b"], ["product"]),
            node("ArgMax", ["a"], ["largest"], axis=1, keepdims=0),
        ],
        [value("a", T.FLOAT, [2, 3]), value("b", T.FLOAT, [2, 3])],
        [
            value("difference", T.FLOAT, [2, 3]),
            value("product", T.FLOAT, [2, 3]),
            value("largest", T.INT64, [2]),
        ],
    )


def conv3x3(x, w):
    height, width = x.shape[2:]
    p = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    return sum(
        np.einsum("nchw,oc->nohw", p[:, :, i : i + height, j : j + width], w[:, :, i, j])
        for i in range(3)
        for j in range(3)
    )


def resnet(out):
    """One residual block and a classifier; also writes an input and its result."""
    rng = np.random.default_rng(1)

    def rand(*shape):
        return f32(rng.uniform(-0.4, 0.4, shape))

    w = {
        "w1": rand(16, 3, 3, 3),
        "scale": rand(16) + 1,
        "bias": rand(16),
        "mean": rand(16),
        "var": rand(16) + 1,
        "w2": rand(16, 16, 3, 3),
        "fc": rand(4, 16),
        "fc_bias": rand(4),
    }
    x = rand(2, 3, 16, 16) + rand(2, 3, 1, 1)
    scale, bias, mean, var = (
        w[k].astype(np.float64)[:, None, None] for k in ("scale", "bias", "mean", "var")
    )
    stem = np.maximum(
        (conv3x3(x.astype(np.float64), w["w1"]) - mean) / np.sqrt(var + 1e-5) * scale + bias, 0
    )
    block = np.maximum(conv3x3(stem, w["w2"]) + stem, 0)
    logits = block.mean((2, 3)) @ w["fc"].T + w["fc_bias"]
    x.astype("<f4").tofile(out / "resnet_input.f32")
    logits.astype("<f4").tofile(out / "resnet_logits.f32")
    return model(
        "resnet",
        [
            node("Conv", ["image", "w1"], ["c1"], pads=[1] * 4),
            node("BatchNormalization", ["c1", "scale", "bias", "mean", "var"], ["n1"]),
            node("Relu", ["n1"], ["stem"]),
            node("Conv", ["stem", "w2"], ["c2"], pads=[1] * 4),
            node("Add", ["c2", "stem"], ["joined"]),
            node("Relu", ["joined"], ["block"]),
            node("GlobalAveragePool", ["block"], ["pooled"]),
            node("Flatten", ["pooled"], ["flat"]),
            node("Gemm", ["flat", "fc", "fc_bias"], ["logits"], transB=1),
        ],
        [value("image", T.FLOAT, ["batch", 3, 16, 16])],
        [value("logits", T.FLOAT, ["batch", 4])],
        w,
    )


def classifier():
    """The outputs of a scikit-learn classifier: a sequence of maps."""
    scores = helper.make_map_type_proto(T.INT64, helper.make_tensor_type_proto(T.FLOAT, []))
    graph = helper.make_graph(
        [node("ZipMap", ["x"], ["scores"], domain="ai.onnx.ml", classlabels_int64s=[7, 3])],
        "classifier",
        [value("x", T.FLOAT, ["batch", 2])],
        [helper.make_value_info("scores", helper.make_sequence_type_proto(scores))],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def pair():
    """The sum of two vectors whose lengths have one name."""
    return model(
        "pair",
        [node("Add", ["a", "b"], ["sum"])],
        [value("a", T.FLOAT, ["n"]), value("b", T.FLOAT, ["n"])],
        [value("sum", T.FLOAT, ["n"])],
    )


def foldable():
    """y = x + c*c + c: all but one node can be removed ahead of time."""
    return model(
        "foldable",
        [
            node("Mul", ["c", "c"], ["square"]),
            node("Add", ["square", "c"], ["offset"]),
            node("Identity", ["x"], ["same"]),
            node("Add", ["same", "offset"], ["y"]),
        ],
        [value("x", T.FLOAT, [3])],
        [value("y", T.FLOAT, [3])],
        {"c": f32([1, 2, 3])},
    )


def types():
    """Doubles a tensor of each fixed-size type; names carry the type's number."""
    kinds = [
        T.FLOAT,
        T.UINT8,
        T.INT8,
        T.UINT16,
        T.INT16,
        T.INT32,
        T.INT64,
        T.BOOL,
        T.FLOAT16,
        T.DOUBLE,
        T.UINT32,
        T.UINT64,
        T.BFLOAT16,
    ]
    return model(
        "types",
        [node("Concat", [f"in{k}"] * 2, [f"out{k}"], axis=0) for k in kinds],
        [value(f"in{k}", k, [2]) for k in kinds],
        [value(f"out{k}", k, [4]) for k in kinds],
    )


def strings():
    return model(
        "strings",
        [node("Gather", ["words", "picks"], ["chosen"])],
        [value("words", T.STRING, ["n"]), value("picks", T.INT64, [None])],
        [value("chosen", T.STRING, [None])],
    )


def overridable():
    """y = x * gain * gain, where gain is an input that has a default."""
    return model(
        "overridable",
        [node("Mul", ["gain", "gain"], ["square"]), node("Mul", ["x", "square"], ["y"])],
        [value("x", T.FLOAT, [3]), value("gain", T.FLOAT, [1])],
        [value("y", T.FLOAT, [3])],
        {"gain": f32([2])},
    )


def loop():
    """Applies v = (5 v + 1) mod 1000003 to start, trips times."""
    body = helper.make_graph(
        [
            node("Identity", ["go"], ["go_on"]),
            node("Mul", ["v", "five"], ["scaled"]),
            node("Add", ["scaled", "one"], ["stepped"]),
            node("Mod", ["stepped", "prime"], ["next"]),
        ],
        "body",
        [value("i", T.INT64, []), value("go", T.BOOL, []), value("v", T.INT64, [])],
        [value("go_on", T.BOOL, []), value("next", T.INT64, [])],
    )
    return model(
        "loop",
        [node("Loop", ["trips", "true", "start"], ["end"], body=body)],
        [value("trips", T.INT64, []), value("start", T.INT64, [])],
        [value("end", T.INT64, [])],
        {
            "true": np.array(True),
            "five": np.array(5, np.int64),
            "one": np.array(1, np.int64),
            "prime": np.array(1000003, np.int64),
        },
    )


def custom():
    """y = Positives(Repeat(x)), with two operators that the client brings."""
    own = {"domain": "org.example"}
    repeat = node("Repeat", ["x"], ["wide"], "repeat", times=[1, 2], unit="cm", **own)
    nodes = [repeat, node("Positives", ["wide"], ["y"], **own)]
    outputs = [value("wide", T.FLOAT, None), value("y", T.FLOAT, None)]
    graph = helper.make_graph(nodes, "custom", [value("x", T.FLOAT, [2, 3])], outputs)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("org.example", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    makers = affine, multi, classifier, pair, foldable, types, strings, overridable, loop, custom
    for m in (resnet(out), *(make() for make in makers)):
        onnx.save(m, out / f"{m.graph.name}.onnx")

    m = onnx.load(out / "resnet.onnx")
    (out / "external.data").unlink(missing_ok=True)  # onnx appends to an existing file
    onnx.save(m, str(out / "external.onnx"), save_as_external_data=True, location="external.data")

    m = affine()
    m.graph.node[0].op_type = "NoSuchOperator"
    onnx.save(m, out / "unknown_op.onnx")


if __name__ == "__main__":
    main()
