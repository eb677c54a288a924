"""The cuDNN stand-in computes what ONNX Runtime does, and notices wrong descriptors."""

import functools
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from cuda_stand_in import (
    HEADERS,
    call,
    create,
    current_context,
    download,
    on_stand_in,
    recorded,
    settings,
    upload,
    violating,
)
from gpu_cases import reals
from support import assert_same, make_model, node, run_ort

pytestmark = pytest.mark.slow
DESCRIPTOR = "BACKEND_DESCRIPTOR"
ids = itertools.count(1)


@functools.cache
def constants():
    pairs = re.findall(r"CUDNN_(\w+)[\w ]*= (\d+)", Path(HEADERS, "cudnn_graph.h").read_text())
    return {name: int(value) for name, value in pairs}


def blank(kind):
    result = np.zeros(1, np.int64)
    call("cudnnBackendCreateDescriptor", constants()[f"BACKEND_{kind}_DESCRIPTOR"], result)
    return int(result[0])


def describe(kind, **attributes):
    """Each attribute is a type and its values, or else descriptors. None comes of a refusal."""
    descriptor, prefix = blank(kind), kind.replace("BACKWARD", "BWD")
    for name, given in attributes.items():
        type_name, values = given if isinstance(given, tuple) else (DESCRIPTOR, given)
        values = np.int32([constants()[values]]) if isinstance(values, str) else np.array(values)
        codes = constants()[f"ATTR_{prefix}_{name}"], constants()[f"TYPE_{type_name}"]
        if call("cudnnBackendSetAttribute", descriptor, *codes, values.size, values):
            return None
    return None if call("cudnnBackendFinalize", descriptor) else descriptor


class Graph:
    def __init__(self):
        self.handle, self.pointers = ("HANDLE", create("cudnnCreate")), {}

    def tensor(self, array, role=None, **changes):
        """The array's own strides are kept."""
        number = next(ids)
        if role != "IS_VIRTUAL":
            self.pointers[number] = array.ctypes.data if role else upload(array)
        attributes = {
            "UNIQUE_ID": ("INT64", number),
            "DATA_TYPE": ("DATA_TYPE", "DATA_FLOAT" if array.itemsize == 4 else "DATA_HALF"),
            "BYTE_ALIGNMENT": ("INT64", 16),
            "DIMENSIONS": ("INT64", array.shape),
            "STRIDES": ("INT64", np.array(array.strides) // array.itemsize),
        }
        return describe(
            "TENSOR", **attributes | changes, **{role: ("BOOLEAN", True)} if role else {}
        )

    def plans(self, *operations):
        graph = describe("OPERATIONGRAPH", HANDLE=self.handle, OPS=list(operations))
        mode = ("HEUR_MODE", "HEUR_MODE_A")
        heuristic = describe("ENGINEHEUR", OPERATION_GRAPH=graph, MODE=mode)
        choices, count = np.array([blank("ENGINECFG") for _ in range(5)]), np.zeros(1, np.int64)
        codes = constants()["ATTR_ENGINEHEUR_RESULTS"], constants()[f"TYPE_{DESCRIPTOR}"]
        call("cudnnBackendGetAttribute", heuristic, *codes, len(choices), count, choices)
        return [
            describe("EXECUTION_PLAN", HANDLE=self.handle, ENGINE_CONFIG=choice)
            for choice in choices[: count[0]]
        ]

    def run(self, plan, like, workspace_bytes=1000):
        """The result is the last tensor that was described."""
        pack = describe(
            "VARIANT_PACK",
            UNIQUE_IDS=("INT64", list(self.pointers)),
            DATA_POINTERS=("VOID_PTR", list(self.pointers.values())),
            WORKSPACE=("VOID_PTR", create("cuMemAlloc_v2", workspace_bytes)),
        )
        call("cudnnBackendExecute", self.handle[1], plan, pack)
        return download(self.pointers[max(self.pointers)], like)


WINDOW = {"group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}


def convolution(direction, **tensors):
    window = describe(
        "CONVOLUTION",
        COMP_TYPE=("DATA_TYPE", "DATA_FLOAT"),
        CONV_MODE=("CONVOLUTION_MODE", "CROSS_CORRELATION"),
        SPATIAL_DIMS=("INT64", 2),
        DILATIONS=("INT64", WINDOW["dilations"]),
        FILTER_STRIDES=("INT64", WINDOW["strides"]),
        PRE_PADDINGS=("INT64", WINDOW["pads"][:2]),
        POST_PADDINGS=("INT64", WINDOW["pads"][2:]),
    )
    scales = {"ALPHA": ("DOUBLE", 1.0), "BETA": ("DOUBLE", 0.0)}
    return describe(f"OPERATION_CONVOLUTION_{direction}", CONV_DESC=window, **scales, **tensors)


def pointwise(mode, **tensors):
    modes = {"MODE": ("POINTWISE_MODE", f"POINTWISE_{mode}")}
    function = describe("POINTWISE", MATH_PREC=("DATA_TYPE", "DATA_FLOAT"), **modes)
    return describe("OPERATION_POINTWISE", PW_DESCRIPTOR=function, **tensors)


def channels_last(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def expected(op_type, feeds, **attributes):
    model = make_model([node(op_type, " ".join(feeds), **attributes)], feeds, opset=23)
    return run_ort(model, feeds)[0]


@on_stand_in
def test_a_fused_convolution_on_each_engine():
    x, w, b = (channels_last(reals(*s)) for s in ((2, 4, 6, 7), (6, 2, 3, 2), (1, 6, 1, 1)))
    y = channels_last(np.maximum(expected("Conv", {"x": x, "w": w}, **WINDOW) + b, 0))
    with current_context():
        graph = Graph()
        sums, biased = (graph.tensor(y, "IS_VIRTUAL") for _ in range(2))
        operations = [
            convolution("FORWARD", X=graph.tensor(x), W=graph.tensor(w), Y=sums),
            pointwise("ADD", XDESC=sums, BDESC=graph.tensor(b), YDESC=biased),
            pointwise("RELU_FWD", XDESC=biased, YDESC=graph.tensor(np.zeros_like(y))),
        ]
        plans = list(filter(None, graph.plans(*operations)))
        with recorded() as calls:
            errors = [abs(graph.run(plan, y) - y).max() for plan in plans]
        assert errors[2] < 1e-5 < errors[1] < 2e-2
        runs = calls.named("cudnnBackendExecute")
        assert [run["factors"] for run in runs] == ["float16", "tf32", "float32"]
        assert runs[0]["operations"] == "convolution add relu"
        with settings(cudnn_operations=1):
            assert graph.plans(*operations) == []
        with violating("the workspace takes 1000 bytes"):
            graph.run(plans[1], y, workspace_bytes=999)
        graph.pointers[min(graph.pointers)] += 4
        with violating("lacks its alignment of 16"):
            graph.run(plans[1], y)


@on_stand_in
def test_a_convolution_backward():
    dy, w = reals(2, 6, 4, 6), reals(6, 2, 3, 2)
    dx = expected("ConvTranspose", {"dy": dy, "w": w}, **WINDOW)
    with current_context():
        graph = Graph()
        tensors = {"DY": graph.tensor(dy), "W": graph.tensor(w), "DX": graph.tensor(0 * dx)}
        plans = graph.plans(convolution("BACKWARD_DATA", **tensors))
        assert_same(graph.run(plans[-1], dx), dx, atol=1e-5)
        with violating("axis 3 do not fit the window"):
            convolution("BACKWARD_DATA", **tensors | {"DX": graph.tensor(reals(2, 4, 6, 8))})
        with violating("TENSOR_IS_VIRTUAL is not of type"):
            graph.tensor(w, IS_VIRTUAL=("INT64", 1))


def product(**tensors):
    details = describe("MATMUL", COMP_TYPE=("DATA_TYPE", "DATA_FLOAT"))
    return describe("OPERATION_MATMUL", DESC=details, **tensors)


def reduction(mode, **tensors):
    operator = ("REDUCTION_OPERATOR_TYPE", f"REDUCE_TENSOR_{mode}")
    details = describe("REDUCTION", COMP_TYPE=("DATA_TYPE", "DATA_FLOAT"), OPERATOR=operator)
    return describe("OPERATION_REDUCTION", DESC=details, **tensors)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@on_stand_in
def test_attention_is_for_16_bits(dtype):
    shapes = {"Q": (2, 5, 4, 8), "K": (2, 3, 2, 8), "V": (2, 3, 2, 16)}
    given = {name: reals(*shape).astype(dtype).swapaxes(1, 2) for name, shape in shapes.items()}
    wide, scale = {n: a.astype(np.float32) for n, a in given.items()}, np.float32([[[[0.5]]]])
    y = expected("Attention", wide, scale=0.5).astype(dtype, order="C")
    with current_context():
        graph = Graph()
        q, k, v = map(graph.tensor, (given["Q"], given["K"].swapaxes(2, 3), given["V"]))
        scores, scaled, shifted, powers, largest, total, logarithm, statistics = (
            graph.tensor(reals(2, 4, 5, columns), "IS_VIRTUAL") for columns in [3] * 4 + [1] * 4
        )
        weights = graph.tensor(np.zeros((2, 4, 5, 3), dtype), "IS_VIRTUAL")
        operations = [
            product(ADESC=q, BDESC=k, CDESC=scores),
            pointwise("MUL", XDESC=scores, BDESC=graph.tensor(scale, "IS_BY_VALUE"), YDESC=scaled),
            reduction("MAX", XDESC=scaled, YDESC=largest),
            pointwise("SUB", XDESC=scaled, BDESC=largest, YDESC=shifted),
            pointwise("EXP", XDESC=shifted, YDESC=powers),
            reduction("ADD", XDESC=powers, YDESC=total),
            pointwise("LOG", XDESC=total, YDESC=logarithm),
            pointwise("ADD", XDESC=largest, BDESC=logarithm, YDESC=statistics),
            pointwise("DIV", XDESC=powers, BDESC=total, YDESC=weights),
            product(ADESC=weights, BDESC=v, CDESC=graph.tensor(0 * y)),
        ]
        plans = graph.plans(*operations)
        assert bool(plans) == (dtype == "float16")
        if plans:
            assert_same(graph.run(plans[-1], y), y, atol=4e-3)
        with violating("neither attention nor"):
            describe("OPERATIONGRAPH", HANDLE=graph.handle, OPS=operations[:6] + operations[8:])
