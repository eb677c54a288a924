"""An ONNX inference runtime with ONNX Runtime's interface: `import gimbal as ort`."""

from . import _native, _providers, capi
from ._axes import Report, check, fix, infer, inspect, pin, probe
from ._nvidia import preload_dlls
from ._quantize import compare, quantize
from ._replace import replace_onnxruntime
from .capi.onnxruntime_pybind11_state import *  # noqa: F403

__version__ = _native.version()


def get_version_string() -> str:
    return _native.version()


def get_build_info() -> str:
    return f"Gimbal {_native.version()}"


def print_debug_info() -> None:
    providers = _providers.get_available_providers()
    print(f"{get_build_info()}, from {__file__}\nProviders: {providers}")


def has_collective_ops() -> bool:
    return False


def disable_telemetry_events() -> None:
    """Has no effect: Gimbal has no telemetry."""


def enable_telemetry_events() -> None:
    """Has no effect: Gimbal has no telemetry."""


__all__ = [
    "Report",
    "check",
    "compare",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "fix",
    "get_build_info",
    "get_version_string",
    "has_collective_ops",
    "infer",
    "inspect",
    "pin",
    "preload_dlls",
    "print_debug_info",
    "probe",
    "quantize",
    "replace_onnxruntime",
]
__all__ += capi.onnxruntime_pybind11_state.__all__
