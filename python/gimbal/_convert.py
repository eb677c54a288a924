"""Between Python's objects and the engine's values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidArgument, error
from ._native import Value
from ._signature import NodeArg
from ._types import MAP, OPTIONAL, PACKED_BITS, SEQUENCE, STRING, TENSOR, dtype_of, type_of


def _pack(elements: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    low_bits = np.unpackbits(elements[:, None], axis=1, count=bits, bitorder="little")
    return np.packbits(low_bits, bitorder="little")


def _unpack(packed: NDArray[np.uint8], bits: int, count: int) -> NDArray[np.uint8]:
    low_bits = np.unpackbits(packed, count=count * bits, bitorder="little").reshape(count, bits)
    return np.packbits(low_bits, axis=1, bitorder="little")


def raw_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The elements in row-major order; a copy only if they do not lie that way already."""
    dense = np.require(array, array.dtype.newbyteorder("="), ("C", "A", "E"))
    return dense.reshape(-1).view(np.uint8)


def from_array(array: NDArray[Any]) -> Value:
    if borrowed := Value.borrow(array):
        return borrowed
    element_type = type_of(array.dtype)
    if element_type == STRING:
        value = Value.zeros(STRING, array.shape)
        for index, item in enumerate(array.ravel().tolist()):
            value.set_string(index, item if isinstance(item, str | bytes) else str(item))
        return value
    elements = raw_bytes(array)
    if element_type in PACKED_BITS:
        elements = _pack(elements, PACKED_BITS[element_type])
    return Value.wrap(element_type, array.shape, elements.data)


def _tensor(data: Any, element_type: int) -> Value:
    """Arrays keep their type. Python's numbers and lists take the one that the model declares."""
    if hasattr(data, "__array__") or not element_type:
        return from_array(np.asarray(data))
    dtype = dtype_of(element_type)
    if element_type != STRING:
        found = np.asarray(data)
        if found.dtype.kind in "OSU" or (dtype.kind in "iub" and np.any(found % 1)):
            raise ValueError(f"these are not {dtype} numbers")
    return from_array(np.asarray(data, dtype))


def from_python(data: Any, port: NodeArg | None) -> Value:
    if data is None:
        return Value.empty_optional()
    if port and port._kind == OPTIONAL:
        port = port._content
    if not port or not port._content:
        return _tensor(data, port._element_type if port else 0)
    if port._kind == SEQUENCE and isinstance(data, Sequence):
        return Value.sequence(tuple(from_python(item, port._content) for item in data))
    if port._kind == MAP and isinstance(data, list) and len(data) == 1:
        data = data[0]
    if port._kind == MAP and isinstance(data, Mapping):
        keys = _tensor(list(data), port._element_type)
        return Value.map(keys, _tensor(list(data.values()), port._content._element_type))
    raise TypeError(f"it is a {type(data).__name__}")


def from_feed(name: str, data: Any, port: NodeArg | None) -> Value:
    try:
        return from_python(data, port)
    except (TypeError, ValueError, OverflowError) as cause:
        expected = port.type if port else "a tensor"
        raise error(InvalidArgument, f"input {name!r} must be {expected}: {cause}") from cause


def to_array(value: Value) -> NDArray[Any]:
    """Shares the value's memory, unless that holds strings or packed elements."""
    element_type, shape = value.type, value.shape
    if element_type == STRING:
        return np.array(value.strings(), object).reshape(shape)
    if element_type in PACKED_BITS:
        packed = np.frombuffer(memoryview(value), np.uint8)
        elements = _unpack(packed, PACKED_BITS[element_type], math.prod(shape))
        return elements.view(dtype_of(element_type)).reshape(shape)
    return np.ndarray(shape, dtype_of(element_type), memoryview(value))


def to_python(value: Value) -> Any:
    kind = value.kind
    if kind == TENSOR:
        return to_array(value)
    if kind == SEQUENCE:
        return value.dicts() or [to_python(item) for item in value.items()]
    if kind == MAP:
        keys, values = (to_array(item).ravel().tolist() for item in value.items())
        return dict(zip(keys, values, strict=True))
    return None
