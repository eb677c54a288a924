"""ONNX Runtime's descriptions of memory, and the arena that sessions may share."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, fields

from . import _errors


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = CPU = -1
    DEFAULT = 0


class OrtMemoryInfoDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtDeviceMemoryType(enum.IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtDeviceVendorId(enum.IntEnum):
    """As on the PCI bus."""

    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


_Kind, _Vendor = OrtMemoryInfoDeviceType, OrtDeviceVendorId
# By Python's `device_type`, which is the name of an OrtMemoryInfo in lower case.
_DEVICES = {
    "cpu": (_Kind.CPU, _Vendor.NONE),
    "cuda": (_Kind.GPU, _Vendor.NVIDIA),
    "hip": (_Kind.GPU, _Vendor.AMD),
    "rocm": (_Kind.GPU, _Vendor.AMD),
    "opencl": (_Kind.GPU, _Vendor.NONE),
    "gpu": (_Kind.GPU, _Vendor.NONE),
    "dml": (_Kind.GPU, _Vendor.MICROSOFT),
    "npu": (_Kind.NPU, _Vendor.NONE),
    "cann": (_Kind.NPU, _Vendor.HUAWEI),
}
_PINNED = "Pinned"
_MEMORY_NAMES = ("Cpu", *(at + end for at in ("Cuda", "Hip", "OpenCL") for end in ("", _PINNED)))


def _device_type(name: str, kind: int, vendor: int, memory_type: int) -> str:
    """The vendor decides where there is one, as in ONNX Runtime."""
    if kind == _Kind.CPU:
        return "cpu"
    makers = (known for known, device in _DEVICES.items() if vendor and device == (kind, vendor))
    stem = next(makers, name.removesuffix(_PINNED).lower())
    return stem + "_pinned" * (memory_type == OrtDeviceMemoryType.HOST_ACCESSIBLE)


class OrtDevice:
    """Stands for a `device_type` and a `device_id`. It need not exist until it is used."""

    def __init__(self, device_type: int, mem_type: int, *vendor_and_id: int) -> None:
        *vendor, self._id = vendor_and_id
        self._kind, self._mem_type = _Kind(device_type), mem_type
        self._vendor = vendor[0] if vendor else 0
        self._name = self._kind.name

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        if ort_device_name not in _DEVICES:
            raise ValueError(f"the device {ort_device_name!r} is none of {', '.join(_DEVICES)}")
        kind, vendor = _DEVICES[ort_device_name]
        device = cls(kind, 0, vendor if vendor_id < 0 else vendor_id, device_id)
        device._name = ort_device_name
        return device

    def _place(self) -> tuple[str, int]:
        return _device_type(self._name, self._kind, self._vendor, self._mem_type), self._id

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return int(self._kind)

    def device_vendor_id(self) -> int:
        return int(self._vendor)

    def device_mem_type(self) -> int:
        return int(self._mem_type)

    # The numbers that the constructor takes.

    @staticmethod
    def cpu() -> int:
        return int(_Kind.CPU)

    @staticmethod
    def cuda() -> int:
        return int(_Kind.GPU)

    @staticmethod
    def default_memory() -> int:
        return int(OrtDeviceMemoryType.DEFAULT)


class OrtMemoryInfo:
    def __init__(
        self, name: str, allocator_type: OrtAllocatorType, device_id: int, mem_type: OrtMemType
    ) -> None:
        if name not in _MEMORY_NAMES:
            raise RuntimeError(f"the memory {name!r} is none of {', '.join(_MEMORY_NAMES)}")
        self.name, self.device_id = name, device_id
        self.allocator_type, self.mem_type = OrtAllocatorType(allocator_type), OrtMemType(mem_type)
        self._kind, vendor = _DEVICES[name.removesuffix(_PINNED).lower()]
        self.device_vendor_id = int(vendor)
        self.device_mem_type = OrtDeviceMemoryType.DEFAULT
        if name.endswith(_PINNED):
            self.device_mem_type = OrtDeviceMemoryType.HOST_ACCESSIBLE

    @classmethod
    def create_v2(
        cls,
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
    ) -> OrtMemoryInfo:
        info = cls("Cpu", allocator_type, device_id, OrtMemType.DEFAULT)
        info.name, info._kind, info.device_vendor_id = name, _Kind(device_type), int(vendor_id)
        info.device_mem_type = OrtDeviceMemoryType(device_mem_type)
        if info.device_mem_type == OrtDeviceMemoryType.HOST_ACCESSIBLE:
            info.mem_type = OrtMemType.CPU
        return info

    def _place(self) -> tuple[str, int]:
        device = _device_type(self.name, self._kind, self.device_vendor_id, self.device_mem_type)
        return device, self.device_id


def host_memory() -> OrtMemoryInfo:
    return OrtMemoryInfo("Cpu", OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, OrtMemType.DEFAULT)


@dataclass(init=False)
class OrtArenaCfg:
    """Takes the first four members, or a dict of any. Only `max_mem` acts."""

    max_mem: int = 0
    arena_extend_strategy: int = -1
    initial_chunk_size_bytes: int = -1
    max_dead_bytes_per_chunk: int = -1
    initial_growth_chunk_size_bytes: int = -1
    max_power_of_two_extend_bytes: int = -1

    def __init__(self, first: int | Mapping[str, int], /, *more: int) -> None:
        names = [member.name for member in fields(self)]
        if not isinstance(first, Mapping):
            if len(more) != 3:
                raise TypeError(f"expected a dict, or {', '.join(names[:4])}")
            first = dict(zip(names, (first, *more), strict=False))
        for name, number in first.items():
            if name not in names:
                raise RuntimeError(f"the arena's setting {name!r} is none of {', '.join(names)}")
            setattr(self, name, int(number))


_arena_limit = 0


def create_and_register_allocator(mem_info: OrtMemoryInfo, arena_cfg: OrtArenaCfg | None) -> None:
    """`max_mem` limits the memory of each later session with `session.use_env_allocators`."""
    global _arena_limit
    limit = arena_cfg.max_mem if arena_cfg and 0 < arena_cfg.max_mem < 2**63 else 0
    if mem_info._kind == _Kind.CPU:
        _arena_limit = limit
    elif limit:
        message = f"max_mem cannot limit memory of the kind {mem_info.name!r}"
        raise _errors.error(_errors.NotImplemented, message)


def create_and_register_allocator_v2(
    provider_type: str,
    mem_info: OrtMemoryInfo,
    provider_options: Mapping[str, str],
    arena_cfg: OrtArenaCfg | None,
) -> None:
    create_and_register_allocator(mem_info, arena_cfg)


def with_arena_limit(entries: dict[str, str]) -> dict[str, str]:
    """A session's config entries, with the lower of its own limit and the shared arena's."""
    if not _arena_limit or entries.get("session.use_env_allocators") != "1":
        return entries
    own = int(entries.get("gimbal.memory_limit", "0")) or _arena_limit
    return entries | {"gimbal.memory_limit": str(min(own, _arena_limit))}
