"""Models large enough for a thread to take several neighboring elements, or just unable to."""

import numpy as np
from gpu_cases import case, reals
from support import node

from onnx import TensorProto


def chain(shape, *others):
    nodes = [node("Mul", "x a", "m"), node("Add", "m b", "s"), node("Relu", "s")]
    return case(nodes, {"x": reals(*shape), "a": reals(*others[0]), "b": reals(*others[1])})


def through_halves(kind):
    """A transpose keeps its values in 16 bits."""
    nodes = [
        node("Cast", "x", "h", to=kind),
        node("Transpose", "h", "t", perm=[1, 0, 2]),
        node("Cast", "t", "f", to=TensorProto.FLOAT),
        node("Add", "f row"),
    ]
    x = reals(16, 32, 40)
    x[0, 0, :5] = [np.nan, np.inf, -np.inf, 1e-7, 6e4]
    return case(nodes, {"x": x, "row": reals(40)})


def cut(kind, begin, end, step=1):
    bounds = {"begin": [begin], "end": [end], "axis": [1], "step": [step]}
    nodes = [node("Slice", "x begin end axis step", "s"), node("Concat", "x s", axis=1)]
    return case(nodes, {"x": (reals(3, 48) * 40).astype(kind)}, bounds)


CASES = {
    "bundles_dense": chain((128, 132), (128, 132), ()),
    "bundles_by_rows_and_columns": chain((4, 32, 132), (132,), (4, 1, 1)),
    "bundles_with_a_gap": chain((8, 20, 104), (8, 1, 104), (20, 1)),
    "bundles_across_rows": chain((128, 130), (130,), (128, 130)),
    "bundles_across_repeats": chain((128, 130), (128, 1), (128, 130)),
    "bundles_with_a_rest": chain((129, 129), (129, 129), ()),
    "bundles_of_float16": through_halves(TensorProto.FLOAT16),
    "bundles_of_bfloat16": through_halves(TensorProto.BFLOAT16),
    **{
        f"bundles_moved_{np.dtype(kind)}_{begin}_{end}_{step}": cut(kind, begin, end, step)
        for kind in (np.int8, np.float32)
        for begin, end, step in [(16, 48, 1), (2, 34, 1), (16, 22, 1), (0, 32, 2), (47, 15, -1)]
    },
}
