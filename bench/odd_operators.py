"""Race ONNX Runtime on operators of odd types and shapes: odd_operators.py [THREADS [NAME...]]."""

import numpy as np
from builder import Builder
from small_race import Case, race_cases

from onnx import helper


def values(g: Builder, kind: str, *shape: int) -> np.ndarray:
    spread = 1 if kind.startswith("float") else 30
    return (g.rng.standard_normal(shape) * spread).astype(kind)


def softmax(kind: str, *shape: int, axis: int = -1) -> Case:
    return lambda g: g.add("Softmax", g.feed(values(g, kind, *shape)), axis=axis)


def product(kind: str, rows: int, depth: int, columns: int, constant: bool = False) -> Case:
    def add(g: Builder) -> str:
        a, b = values(g, kind, rows, depth) / depth**0.5, values(g, kind, depth, columns)
        return g.add("MatMul", g.feed(a), b if constant else g.feed(b))

    return add


def clip(kind: str) -> Case:
    bounds = np.array(3, kind), np.array(40, kind)
    return lambda g: g.add("Clip", g.feed(values(g, kind, 100_000)), *bounds)


def cast(kind: str, to: str) -> Case:
    code = helper.np_dtype_to_tensor_dtype(np.dtype(to))
    return lambda g: g.add("Cast", g.feed(values(g, kind, 100_000)), to=code)


def long_range(kind: str) -> Case:
    return lambda g: g.add("Range", *(g.feed(np.array(x, kind)) for x in (5, 200_005, 2)))


def top(kind: str, k: int, *shape: int) -> Case:
    def add(g: Builder) -> None:
        g.add("TopK", g.feed((g.rng.standard_normal(shape) * 1e4).astype(kind)), [k])
        g.nodes[-1].output.append("indices")

    return add


def attention_with_scores(heads: int, tokens: int, stage: int) -> Case:
    def add(g: Builder) -> None:
        operands = (g.feed(values(g, "float32", 1, heads, tokens, 64)) for _ in range(3))
        g.add("Attention", *operands, qk_matmul_output_mode=stage)
        g.nodes[-1].output.extend(["", "", "scores"])

    return add


CASES: dict[str, Case] = {
    **{f"softmax_{n}": softmax("float32", 100_000 // n, n) for n in (4, 17, 33, 49, 64, 100, 197)},
    "softmax_double": softmax("float64", 200, 500),
    "softmax_double_short": softmax("float64", 10_000, 10),
    "softmax_double_down": softmax("float64", 200, 500, axis=0),
    "double_product": product("float64", 256, 256, 256),
    "double_weights": product("float64", 128, 512, 512, constant=True),
    "double_shallow": product("float64", 1000, 16, 100),
    "double_row": product("float64", 1, 1024, 1024),
    "double_column": product("float64", 1024, 1024, 1),
    "row_by_matrix": product("float32", 1, 2048, 2048),
    "row_by_cached_matrix": product("float32", 1, 400, 400),
    "row_by_wide_matrix": product("float32", 1, 256, 32_000),
    "row_by_tall_matrix": product("float32", 1, 32_000, 100),
    "rows_by_matrix": product("float32", 4, 2048, 2048),
    "shallow": product("float32", 2048, 4, 2048),
    "shallow_16": product("float32", 2048, 16, 2048),
    "shallow_weights": product("float32", 16_384, 8, 256, constant=True),
    **{f"clip_{kind}": clip(kind) for kind in ("int8", "uint8", "int32", "int64", "float64")},
    **{f"{x}_to_bool": cast(x, "bool") for x in ("uint8", "int32", "int64", "float32", "float64")},
    **{f"range_{kind}": long_range(kind) for kind in ("int32", "int64", "float32", "float64")},
    "top_300": top("float32", 300, 1, 27_000),
    "top_5": top("float32", 5, 32, 1000),
    "top_50": top("float32", 50, 1, 150_000),
    "top_half": top("float32", 2000, 1, 4000),
    "top_300_int64": top("int64", 300, 1, 27_000),
    "top_300_double": top("float64", 300, 1, 27_000),
    "attention_scores": attention_with_scores(12, 128, 0),
    "attention_weights": attention_with_scores(12, 128, 3),
    "attention_long_weights": attention_with_scores(8, 512, 3),
}

if __name__ == "__main__":
    race_cases(CASES)
