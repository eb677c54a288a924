"""Seeded models for the GPU: normalizations, quantized weights, ONNX Runtime's own operators."""

import numpy as np
from support import make_model, node

from onnx import TensorProto, helper

rng = np.random.default_rng(19)
MICROSOFT = {"domain": "com.microsoft"}


def reals(*shape, real=np.float32):
    return rng.standard_normal(shape).astype(real)


def case(nodes, feeds, constants=None, outputs="y"):
    """The first axis of each input is open."""
    shapes = {name: ["n", *x.shape[1:]] for name, x in feeds.items()}
    return make_model(nodes, feeds, outputs, constants, shapes=shapes), feeds


def layer_normalization(rows, length, real=np.float32):
    constants = {"scale": reals(length, real=real), "bias": reals(length, real=real)}
    outputs = "y mean factor" if real is np.float32 else "y"
    normalize = node("LayerNormalization", "x scale bias", outputs)
    return case([normalize], {"x": 3 + reals(rows, length, real=real)}, constants, outputs)


def group_normalization(*shape):
    constants = {"scale": reals(shape[1]), "bias": reals(shape[1])}
    normalize = node("GroupNormalization", "x scale bias", num_groups=2)
    ramp = np.linspace(0, 9, shape[2], dtype=np.float32)[:, None]
    return case([normalize], {"x": reals(*shape) + ramp}, constants)


def added_normalization(outputs, addend_shape=(24,)):
    nodes = [
        node("Add", "addend x", "first"),
        node("Add", "residual first", "sum"),
        node("LayerNormalization", "sum scale bias", "normal"),
        node(
            "Sub", "normal sum" if outputs == "z" else "normal bias", "z" if outputs == "z" else "y"
        ),
    ]
    constants = {"addend": reals(*addend_shape), "scale": reals(24), "bias": reals(24)}
    return case(nodes, {"x": reals(2, 5, 24), "residual": reals(2, 5, 24)}, constants, outputs)


def skip_normalization(op_type, length, parameters, real=np.float32):
    normalize = node(op_type, f"x skip {parameters}", "y _ _ sum", epsilon=1e-5, **MICROSOFT)
    feeds = {name: reals(2, 3, length, real=real) for name in ("x", "skip")}
    constants = {name: reals(length, real=real) for name in parameters.split()}
    return case([normalize], feeds, constants, "y sum")


def simplified_normalization():
    normalize = node("SimplifiedLayerNormalization", "x scale", axis=1)
    return case([normalize], {"x": reals(3, 5, 8)}, {"scale": reals(5, 8)})


def embedding(inputs, real=np.float32):
    rows = {"words": 11, "places": 7, "kinds": 2}
    constants = {name: reals(count, 24, real=real) for name, count in rows.items()}
    constants |= {"scale": reals(24, real=real), "bias": reals(24, real=real)}
    limits = {"ids": 11, "segments": 2, "positions": 7}
    feeds = {name: rng.integers(0, limit, (3, 5), np.int32) for name, limit in limits.items()}
    feeds["mask"] = (np.arange(5) < [[5], [2], [0]]).astype(np.int32)
    feeds, constants = (
        {k: each[k] for k in each if k in inputs.split()} for each in (feeds, constants)
    )
    embed = node("EmbedLayerNormalization", inputs, "y lengths sum", **MICROSOFT)
    return case([embed], feeds, constants, "y lengths sum")


def activations():
    nodes = [
        node("BiasGelu", "x bias", "a", **MICROSOFT),
        node("FastGelu", "a bias", "b", **MICROSOFT),
        node("QuickGelu", "b", "c", alpha=0.7, **MICROSOFT),
        node("Gelu", "c", "d", **MICROSOFT),
        node("FastGelu", "d", **MICROSOFT),
    ]
    return case(nodes, {"x": 2 * reals(4, 9)}, {"bias": reals(9)})


def fused_product(left, right, **attributes):
    multiply = node("FusedMatMul", "x w", alpha=0.3, **attributes, **MICROSOFT)
    return case([multiply], {"x": reals(*left)}, {"w": reals(*right)})


def random_bytes(*shape):
    return rng.integers(0, 256, shape, np.uint8)


def quantized_product(rows, depth, columns, bits=4, block=32, extras="", real=np.float32):
    blocks = -(-depth // block)
    constants = {
        "levels": random_bytes(columns, blocks, block * bits // 8),
        "scales": (reals(columns, blocks) / 2**bits).astype(real),
        "packed": random_bytes(columns, -(-blocks * bits // 8)),
        "zeros": rng.uniform(0, 2**bits, (columns, blocks)).astype(real),
        "bias": reals(columns, real=real),
    }
    inputs = f"x levels scales {extras}"
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    constants = {name: value for name, value in constants.items() if name in inputs.split()}
    multiply = node("MatMulNBits", inputs, **sizes, **MICROSOFT)
    return case([multiply], {"x": reals(rows, depth, real=real)}, constants)


def quantized_gather(data_type, bits=4, has_zeros=True):
    """Each of the 9 lines has three blocks of 16, of which the last is short."""

    def levels(length):
        if data_type == TensorProto.UINT8:
            return random_bytes(9, -(-length * bits // 8))
        least = -8 if data_type == TensorProto.INT4 else 0
        dtype = helper.tensor_dtype_to_np_dtype(data_type)
        return rng.integers(least, least + 16, (9, length)).astype(dtype)

    constants = {"table": levels(40), "scales": reals(9, 3)} | (
        {"zeros": levels(3)} if has_zeros else {}
    )
    inputs = "table indices scales" + " zeros" * has_zeros
    gather = node("GatherBlockQuantized", inputs, block_size=16, bits=bits, **MICROSOFT)
    return case([gather], {"indices": rng.integers(-9, 9, (2, 4))}, constants)


CASES = {
    "short_rows": layer_normalization(70, 24),
    "rows_of_several_warps": layer_normalization(5, 776),
    "rows_of_several_vectors": layer_normalization(2, 2056, np.float16),
    "planes_in_segments": group_normalization(2, 4, 88, 100),
    "odd_planes_in_segments": group_normalization(2, 4, 37, 61),
    "added_rows": added_normalization("y"),
    "added_rows_whose_sum_is_read": added_normalization("z"),
    "added_rows_whose_sum_is_an_output": added_normalization("y sum", (5, 1)),
    "added_rows_whose_first_sum_is_an_output": added_normalization("y first"),
    "skip": skip_normalization("SkipLayerNormalization", 40, "scale bias addend"),
    "odd_skip": skip_normalization("SkipSimplifiedLayerNormalization", 37, "scale addend"),
    "half_skip": skip_normalization("SkipSimplifiedLayerNormalization", 576, "scale", np.float16),
    "simplified": simplified_normalization(),
    "unit_rows": case([node("LpNormalization", "x", axis=1, p=1)], {"x": reals(2, 70, 3)}),
    "embedding": embedding("ids segments words places kinds scale bias mask"),
    "embedding_by_positions": embedding("ids _ words places _ scale bias _ positions"),
    "activations": activations(),
    "flipped_left": fused_product((2, 7, 5), (7, 3), transA=1),
    "flipped_right": fused_product((2, 3, 5, 7), (3, 4, 7), transB=1),
    "token": quantized_product(1, 576, 70, real=np.float16),
    "deep_token": quantized_product(1, 2200, 9, block=128, extras="packed _ bias"),
    "few_tokens": quantized_product(6, 72, 301, block=16, extras="zeros"),
    "token_of_bytes": quantized_product(1, 96, 5, bits=8, extras="packed"),
    "prompt": quantized_product(19, 80, 33, extras="packed _ bias", real=np.float16),
    "odd_depth": quantized_product(2, 37, 6, bits=8, block=16),
    "table_of_bytes": quantized_gather(TensorProto.UINT8, 8),
    "table_of_pairs": quantized_gather(TensorProto.UINT8, has_zeros=False),
    "table_of_pairs_with_zeros": quantized_gather(TensorProto.UINT8),
    "signed_table": quantized_gather(TensorProto.INT4),
    "unsigned_table": quantized_gather(TensorProto.UINT4, has_zeros=False),
}
