"""Values that stay in the engine's form between runs."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _dlpack
from ._convert import from_array, raw_bytes, to_array
from ._devices import Memory, device_name, is_on_device, memory_named, moved_to, new_on, synchronize
from ._memory import OrtDevice, OrtMemoryInfo
from ._native import Value
from ._sparse import SparseTensor
from ._types import (
    MAP,
    OPTIONAL,
    SEQUENCE,
    SPARSE,
    STRING,
    TENSOR,
    TYPE_NAMES,
    bytes_of,
    type_named,
)


def _type_text(value: Value) -> str:
    element = TYPE_NAMES[value.type]
    if value.kind == SEQUENCE:
        items = value.items()
        return f"seq({_type_text(items[0]) if items else f'tensor({element})'})"
    if value.kind == SPARSE:
        return SparseTensor(value).data_type()
    if value.kind == MAP:
        return f"map({element},{_type_text(value.items()[1])})"
    return f"tensor({element})" if value.kind == TENSOR else "optional"


def value_at(memory: Memory | None, address: int, element_type: Any, shape: Sequence[int]) -> Value:
    """A tensor in memory that the caller keeps alive."""
    number = type_named(element_type)
    if number == STRING:
        raise RuntimeError("strings cannot be bound by address")
    size = bytes_of(number, max(math.prod(shape), 0))
    if size and not address:
        raise RuntimeError("the buffer's address is 0")
    if memory:
        return new_on(memory, number, tuple(shape), address)
    elements = (ctypes.c_char * size).from_address(address)
    return Value.wrap(number, tuple(shape), memoryview(elements))


class OrtValue:
    """A tensor, sequence, map or empty optional. Make one with the class methods."""

    def __init__(self, value: Value | OrtValue, numpy_obj: object = None) -> None:
        self._value: Value = value._value if isinstance(value, OrtValue) else value

    @property
    def _ortvalue(self) -> OrtValue:
        """ONNX Runtime has an inner class of this name, for DLPack. Here they are one."""
        return self

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        /,
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """On the CPU, shares the memory of a contiguous array of numbers."""
        return cls(moved_to(memory_named(device_type, device_id), from_array(numpy_obj)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> OrtValue:
        """Takes the array's shape and bytes as those of another element type."""
        return cls(Value.wrap(onnx_element_type, data.shape, raw_bytes(data).data))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        """A tensor of zeros."""
        if memory_info:
            device_type, device_id = memory_info._place()
        number, memory = type_named(element_type), memory_named(device_type, device_id)
        if not memory:
            return cls(Value.zeros(number, tuple(shape)))
        value = new_on(memory, number, tuple(shape))
        zeros = np.zeros(value.size_in_bytes, np.uint8)  # Pages that are only read cost no memory.
        value.copy_from(Value.wrap(number, value.shape, zeros.data))
        return cls(value)

    @classmethod
    def from_dlpack(cls, data: Any, /, is_bool_tensor: bool = False) -> OrtValue:
        """Takes a tensor or a capsule. `is_bool_tensor` reads uint8 as bool."""
        return cls(_dlpack.from_dlpack(data, is_bool_tensor))

    @classmethod
    def ort_value_from_sparse_tensor(cls, sparse_tensor: SparseTensor) -> OrtValue:
        return cls(sparse_tensor._value)

    def as_sparse_tensor(self) -> SparseTensor:
        if not self.is_sparse_tensor():
            raise RuntimeError(f"the value is {self.data_type()}, which is not sparse")
        return SparseTensor(self._value)

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def numpy(self) -> NDArray[Any]:
        """A copy if the tensor is on a device."""
        if not self.is_tensor():
            raise RuntimeError(f"only a tensor can be an array, and this is {self.data_type()}")
        return to_array(moved_to(None, self._value))

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        """Copies elements of the same type and number into this tensor's memory."""
        source = data._value if isinstance(data, OrtValue) else from_array(data)
        target = self._value
        if not self.is_tensor() or target.type == STRING:
            raise RuntimeError(f"{self.data_type()} cannot be updated in place")
        if source.type != target.type or math.prod(source.shape) != math.prod(target.shape):
            raise RuntimeError(
                f"{_type_text(source)} {list(source.shape)} does not fit in "
                f"{_type_text(target)} {list(target.shape)}"
            )
        if not is_on_device(target):
            memoryview(target)[:] = memoryview(moved_to(None, source))
        elif is_on_device(source):
            target.copy_from(new_on(source.memory, target.type, target.shape, source.address))
        else:
            target.copy_from(Value.wrap(target.type, target.shape, memoryview(source)))

    def data_ptr(self) -> int:
        return self._value.address

    def device_name(self) -> str:
        return device_name(self._value)

    def shape(self) -> list[int]:
        return list(self._value.shape)

    def data_type(self) -> str:
        return _type_text(self._value)

    def element_type(self) -> int:
        return self._value.type

    def tensor_size_in_bytes(self) -> int:
        return self._value.size_in_bytes

    def has_value(self) -> bool:
        return self._value.kind != OPTIONAL

    def is_tensor(self) -> bool:
        return self._value.kind == TENSOR

    def is_sparse_tensor(self) -> bool:
        return self._value.kind == SPARSE

    def is_tensor_sequence(self) -> bool:
        items = self._value.items()
        return self._value.kind == SEQUENCE and (not items or items[0].kind == TENSOR)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Waits for the device, so that any `stream` may read the tensor; but not for -1."""
        if stream != -1:
            synchronize([self._value])
        is_versioned = max_version is not None and max_version[0] >= 1
        return _dlpack.to_capsule(self._value, is_versioned, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.device_of(self._value)


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    """Returns when the copies are complete, wherever the tensors are."""
    if len(src) != len(dst):
        raise ValueError(f"there are {len(src)} sources, but {len(dst)} destinations")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
