"""ONNX's kinds of value and element types, and the NumPy types that carry them."""

import functools
from typing import Any

import numpy as np

from ._errors import InvalidArgument, error

TENSOR, SEQUENCE, MAP, OPTIONAL, SPARSE = range(5)

# By ONNX's number.
TYPE_NAMES = (
    *("undefined", "float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string"),
    *("bool", "float16", "double", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
    *("float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4"),
    *("float4e2m1", "float8e8m0", "uint2", "int2", "float6e2m3", "float6e3m2"),
)
STRING = TYPE_NAMES.index("string")
_FIRST_ML_DTYPE = TYPE_NAMES.index("bfloat16")

_OTHER_SPELLINGS = {
    "float": "float32",
    "double": "float64",
    "string": "object",
    "float8e4m3fn": "float8_e4m3fn",
    "float8e4m3fnuz": "float8_e4m3fnuz",
    "float8e5m2": "float8_e5m2",
    "float8e5m2fnuz": "float8_e5m2fnuz",
    "float4e2m1": "float4_e2m1fn",
    "float8e8m0": "float8_e8m0fnu",
    "float6e2m3": "float6_e2m3fn",
    "float6e3m2": "float6_e3m2fn",
}
_DTYPE_NAMES = [_OTHER_SPELLINGS.get(name, name) for name in TYPE_NAMES]

# The types whose elements take less than a byte in ONNX, and a whole one in NumPy.
PACKED_BITS = {
    TYPE_NAMES.index(name): bits
    for bits, names in {
        6: "float6e2m3 float6e3m2",
        4: "uint4 int4 float4e2m1",
        2: "uint2 int2",
    }.items()
    for name in names.split()
}


@functools.cache
def dtype_of(element_type: int) -> np.dtype[Any]:
    if not 0 < element_type < len(TYPE_NAMES):
        raise error(InvalidArgument, f"{element_type} is not the number of an ONNX element type")
    if element_type >= _FIRST_ML_DTYPE:
        import ml_dtypes  # Few models need it, and it is slow to import.

        scalar: type[np.generic] = getattr(ml_dtypes, _DTYPE_NAMES[element_type])
        return np.dtype(scalar)
    return np.dtype(_DTYPE_NAMES[element_type])


@functools.cache
def type_of(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "SUT":
        return STRING
    if dtype.name not in _DTYPE_NAMES:
        raise error(InvalidArgument, f"NumPy's {dtype} is not an ONNX element type")
    return _DTYPE_NAMES.index(dtype.name)


def type_named(element_type: Any) -> int:
    """Takes ONNX's number, or anything that NumPy takes for a type."""
    return element_type if isinstance(element_type, int) else type_of(np.dtype(element_type))


def bytes_of(element_type: int, count: int) -> int:
    bits = PACKED_BITS.get(element_type) or 8 * dtype_of(element_type).itemsize
    return (count * bits + 7) // 8
