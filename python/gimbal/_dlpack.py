"""Sharing tensors with other libraries through DLPack."""

import math
from typing import Any

import numpy as np

from ._convert import from_array
from ._devices import device_name, is_on_device, new_on, synchronize
from ._native import Value
from ._nvidia import load_what_the_system_lacks
from ._providers import CUDA, ROCM
from ._types import TENSOR, TYPE_NAMES, dtype_of

# DLPack's code and bits for each of ONNX's types that fills whole bytes.
_ENCODINGS = {
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    "float16": (2, 16),
    "float": (2, 32),
    "double": (2, 64),
    "bfloat16": (4, 16),
    "complex64": (5, 64),
    "complex128": (5, 128),
    "bool": (6, 8),
    "float8e4m3fn": (10, 8),
    "float8e4m3fnuz": (11, 8),
    "float8e5m2": (12, 8),
    "float8e5m2fnuz": (13, 8),
    "float8e8m0": (14, 8),
}
_TYPES = {encoding: TYPE_NAMES.index(name) for name, encoding in _ENCODINGS.items()}

_CPU, _CUDA_PINNED, _ROCM_PINNED, _CUDA_MANAGED = 1, 3, 11, 13
_DEVICES = {"cpu": _CPU, "cuda": 2, "tensorrt": 2, "opencl": 4, "rocm": 10}
# A cl_mem is not among them, since it would belong to another context.
_SHAREABLE = {_DEVICES["cuda"]: CUDA, _CUDA_MANAGED: CUDA, _DEVICES["rocm"]: ROCM}

Device = tuple[int, int]


def device_of(value: Value) -> Device:
    name = device_name(value)
    if name not in _DEVICES:
        raise BufferError(f"DLPack has no number for the device {name!r}")
    return _DEVICES[name], value.memory[1] if is_on_device(value) else 0


def to_capsule(value: Value, is_versioned: bool, device: Device | None, copy: bool | None) -> Any:
    """Shares the memory, unless the consumer's device or version of DLPack calls for a copy."""
    name = TYPE_NAMES[value.type] if value.kind == TENSOR else "a value that is no tensor"
    if name not in _ENCODINGS:
        raise BufferError(f"{name} cannot go through DLPack")
    is_read_only = not is_on_device(value) and memoryview(value).readonly
    moves = device == (_CPU, 0) and is_on_device(value)
    if device and not moves and device != device_of(value):
        raise BufferError(f"the tensor is on the device {device_of(value)}, not on {device}")
    if copy or moves or (is_read_only and not is_versioned):
        if copy is False:
            raise BufferError("the tensor is read-only or on another device, so it needs a copy")
        stays = is_on_device(value) and not moves
        source, kind, shape = value, value.type, value.shape
        value = new_on(source.memory, kind, shape) if stays else Value.zeros(kind, shape)
        value.copy_from(source)
        is_read_only = False
    return value.to_dlpack(device_of(value), _ENCODINGS[name], is_versioned, is_read_only)


class _HostMemory:
    """An array that NumPy makes of this keeps the owner alive."""

    def __init__(self, owner: object, **interface: object) -> None:
        self._owner = owner
        self.__array_interface__ = {"version": 3, **interface}


def _capsule_of(tensor: Any) -> Any:
    try:
        return tensor.__dlpack__(max_version=(1, 1))
    except TypeError:  # The protocol's way to find that a library has only the form before 1.0
        return tensor.__dlpack__()


def _is_row_major(shape: list[int], strides: list[int]) -> bool:
    return 0 in shape or all(
        stride == math.prod(shape[axis + 1 :]) or shape[axis] == 1
        for axis, stride in enumerate(strides)
    )


def from_dlpack(data: Any, is_bool: bool) -> Value:
    """Shares the memory, unless the tensor is on the CPU and its elements have gaps."""
    taken = Value.take_dlpack(_capsule_of(data) if hasattr(data, "__dlpack__") else data)
    owner, base, offset, (device, number), encoding, lanes, shape, strides, is_read_only = taken
    if is_bool and encoding == _ENCODINGS["uint8"]:
        encoding = _ENCODINGS["bool"]
    if encoding not in _TYPES or lanes != 1:
        code, bits = encoding
        raise BufferError(f"no element type has DLPack's code {code}, {bits} bits, {lanes} lanes")
    element_type, size = _TYPES[encoding], encoding[1] // 8
    if 0 in shape and device == _CPU:
        return Value.zeros(element_type, tuple(shape))
    if device in (_CPU, _CUDA_PINNED, _ROCM_PINNED):
        memory = _HostMemory(
            owner,
            data=(base + offset, is_read_only),
            typestr=f"|V{size}",
            shape=tuple(shape),
            strides=tuple(size * stride for stride in strides) or None,
        )
        return from_array(np.asarray(memory).view(dtype_of(element_type)))
    if device not in _SHAREABLE:
        raise BufferError(f"DLPack's device type {device} is not the CPU, CUDA or ROCm")
    if not _is_row_major(shape, strides):
        raise BufferError("a tensor on a device must be contiguous")
    if (base + offset) % size:
        raise BufferError(f"a tensor on a device must start at a multiple of {size} bytes")
    load_what_the_system_lacks()
    place = (_SHAREABLE[device], number, False)
    value = new_on(place, element_type, tuple(shape), base + offset, owner)
    if hasattr(data, "__dlpack__"):  # The stream that will read it is not known yet.
        synchronize([value])
    return value
