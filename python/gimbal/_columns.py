"""Arrow columns as tensors with the rows on axis 0, and back."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ._errors import InvalidArgument, error

Array = np.ndarray[Any, np.dtype[Any]]


def _refuse(name: str, fault: str) -> Exception:
    return error(InvalidArgument, f"column {name!r} {fault}")


def to_tensor(
    name: str, column: pa.ChunkedArray, dtype: np.dtype[Any], row: list[int | str | None]
) -> Array:
    """`row` is the declared shape of one row. If that is all sizes, a row may be a flat list."""
    values, shape = column.combine_chunks(), [len(column)]
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    while not values.null_count and hasattr(values.type, "value_field"):
        lengths = pc.min_max(pc.list_value_length(values)).as_py()
        if lengths["min"] != lengths["max"]:
            span = f"{lengths['min']} to {lengths['max']}"
            raise _refuse(name, f"has lists of {span} elements; pad them to one length")
        shape.append(lengths["max"] or 0)
        values = values.flatten()
    if values.null_count:
        raise _refuse(name, "has nulls")
    array: Array = values.to_numpy(zero_copy_only=False).reshape(shape)
    sizes = [size for size in row if isinstance(size, int)]
    if array.ndim <= 2 and row and sizes == row and math.prod(sizes) == math.prod(shape[1:]):
        array = array.reshape(len(column), *sizes)
    if (array.dtype.kind == "O") != (dtype.kind == "O") or array.dtype.kind in "mM":
        raise _refuse(name, f"holds {values.type}, but the model takes {dtype}")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(dtype, copy=False)
    if dtype.kind == "f" and array.dtype != dtype and (np.isinf(converted) > np.isinf(array)).any():
        raise _refuse(name, f"has values that are too large for {dtype}")
    if dtype.kind in "iub" and array.dtype != dtype and not np.array_equal(array, converted):
        raise _refuse(name, f"has values that are not {dtype}")
    return converted


def to_column(tensor: Array) -> pa.Array:
    """Each axis after the first is a level of lists."""
    values = pa.array(tensor.ravel(), pa.string() if tensor.dtype.kind == "O" else None)
    for axis in range(tensor.ndim - 1, 0, -1):
        offsets = np.arange(math.prod(tensor.shape[:axis]) + 1) * tensor.shape[axis]
        values = pa.LargeListArray.from_arrays(offsets, values)
    return values
