"""The devices that providers run on, choosing providers by them, and the nodes that each got."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from . import _native
from ._errors import Fail, InvalidArgument, error
from ._memory import (
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtMemoryInfo,
    OrtMemType,
)
from ._providers import CPU, SUFFIX, get_available_providers


class OrtHardwareDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


# The maker of each provider's devices, if it has only one, and the name of their memory.
_MAKERS = {
    "CUDA" + SUFFIX: (OrtDeviceVendorId.NVIDIA, "Cuda"),
    "Tensorrt" + SUFFIX: (OrtDeviceVendorId.NVIDIA, "Cuda"),
    "ROCM" + SUFFIX: (OrtDeviceVendorId.AMD, "Hip"),
    "OpenCL" + SUFFIX: (OrtDeviceVendorId.NONE, "OpenCL"),
}
_MOST_SELECTED = 8


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType
    vendor: str
    vendor_id: int
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class OrtEpDevice:
    """A provider, with the device that it takes by default."""

    ep_name: str
    device: OrtHardwareDevice
    ep_vendor: str = "Gimbal"
    ep_options: dict[str, str] = field(default_factory=dict, compare=False)
    ep_metadata: dict[str, str] = field(
        default_factory=lambda: {"version": _native.version()}, compare=False
    )

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo | None:
        """None for a provider that has no memory of its own."""
        if self.ep_name not in _MAKERS:
            return None
        name, allocator = _MAKERS[self.ep_name][1], OrtAllocatorType.ORT_DEVICE_ALLOCATOR
        if memory_type == OrtDeviceMemoryType.HOST_ACCESSIBLE:
            return OrtMemoryInfo(name + "Pinned", allocator, 0, OrtMemType.CPU_OUTPUT)
        return OrtMemoryInfo(name, allocator, 0, OrtMemType.DEFAULT)


@dataclass(frozen=True)
class OrtEpAssignedNode:
    name: str
    domain: str
    op_type: str


@dataclass(frozen=True)
class OrtEpAssignedSubgraph:
    ep_name: str
    _nodes: list[OrtEpAssignedNode]

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        return list(self._nodes)


def _ep_device(provider: str, kind: OrtHardwareDeviceType) -> OrtEpDevice:
    maker = _MAKERS[provider][0] if provider in _MAKERS else OrtDeviceVendorId.NONE
    return OrtEpDevice(provider, OrtHardwareDevice(kind, maker.name if maker else "", int(maker)))


def cpu_device() -> OrtEpDevice:
    return _ep_device(CPU, OrtHardwareDeviceType.CPU)


def get_ep_devices() -> list[OrtEpDevice]:
    """The CPU's first, and then one for each other provider that can be used."""
    providers = get_available_providers()
    cpu = providers.index(CPU)
    return [
        cpu_device(),
        *(_ep_device(name, OrtHardwareDeviceType.GPU) for name in providers[:cpu]),
        *(_ep_device(name, OrtHardwareDeviceType.CPU) for name in providers[cpu + 1 :]),
    ]


def provider_of(devices: Sequence[OrtEpDevice]) -> str:
    names = sorted({device.ep_name for device in devices})
    if len(names) != 1:
        raise error(InvalidArgument, f"the devices must all be of one provider, not of {names}")
    return names[0]


# Takes the devices, the model's metadata, the runtime's, and the most that it may choose.
Delegate = Callable[[list[OrtEpDevice], dict[str, str], dict[str, str], int], Sequence[OrtEpDevice]]
Policy = OrtExecutionProviderDevicePolicy


def select_providers(choice: Policy | Delegate, metadata: Mapping[str, str]) -> list[str]:
    """No provider has an NPU, so the policies that want one get the CPU."""
    if isinstance(choice, Policy):
        devices = get_ep_devices() if choice in (Policy.PREFER_GPU, Policy.MAX_PERFORMANCE) else []
        return [one.ep_name for one in devices if one.device.type == OrtHardwareDeviceType.GPU]
    chosen = choice(get_ep_devices(), dict(metadata), {}, _MOST_SELECTED)
    if not chosen or len(chosen) > _MOST_SELECTED:
        raise error(Fail, f"the delegate must choose from 1 to {_MOST_SELECTED} devices")
    return [device.ep_name for device in chosen]
