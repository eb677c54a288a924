"""Values in a provider's memory, by ONNX Runtime's names for devices."""

import functools
from collections.abc import Iterable

from ._errors import RUN_ERRORS
from ._memory import OrtDevice
from ._native import Value
from ._providers import CPU, CUDA, ROCM, SUFFIX, is_usable

Memory = tuple[str, int, bool]

_PINNED = "_pinned"
_STEMS = {"hip": "ROCM", "rocm": "ROCM", "opencl": "OpenCL"}


@functools.cache
def _provider_of_cuda() -> str:
    """PyTorch and ONNX Runtime call AMD's GPUs "cuda" too."""
    return ROCM if not is_usable(CUDA, {}) and is_usable(ROCM, {}) else CUDA


def memory_named(device_type: str | OrtDevice, device_id: int) -> Memory | None:
    """None for the CPU. A device goes by its provider's name without "ExecutionProvider"."""
    if isinstance(device_type, OrtDevice):
        device_type, device_id = device_type._place()
    name = device_type.lower()
    stem = name.removesuffix(_PINNED)
    provider = _provider_of_cuda() if stem in ("cuda", "gpu") else _STEMS.get(stem, stem) + SUFFIX
    return None if name == "cpu" else (provider, device_id, stem != name)


def is_on_device(value: Value) -> bool:
    provider, _, pinned = value.memory
    return provider != CPU and not pinned


def device_name(value: Value) -> str:
    return value.memory[0].removesuffix(SUFFIX).lower() if is_on_device(value) else "cpu"


def synchronize(values: Iterable[Value]) -> None:
    """Waits for all work on the devices that the values are on or pinned for, whoever queued it."""
    for (provider, _), value in {value.memory[:2]: value for value in values}.items():
        if provider != CPU:
            try:
                value.synchronize()
            except RUN_ERRORS as cause:
                raise RuntimeError(str(cause)) from cause


def new_on(
    memory: Memory,
    element_type: int,
    shape: tuple[int, ...],
    address: int = 0,
    owner: object = None,
) -> Value:
    """Any failure is a RuntimeError, as in ONNX Runtime."""
    try:
        return Value.new_on(memory, element_type, shape, address, owner)
    except RUN_ERRORS as cause:
        raise RuntimeError(str(cause)) from cause


def moved_to(memory: Memory | None, value: Value) -> Value:
    """A copy there, except that a value on the host is good enough for the CPU."""
    if memory:
        target = new_on(memory, value.type, value.shape)
    elif is_on_device(value):
        target = Value.zeros(value.type, value.shape)
    else:
        return value
    target.copy_from(value)
    return target
