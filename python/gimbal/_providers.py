"""Execution providers, by ONNX Runtime's names."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from . import _errors, _native, _nvidia

SUFFIX = "ExecutionProvider"
CPU, OPENCL, OPENVINO = "CPU" + SUFFIX, "OpenCL" + SUFFIX, "OpenVINO" + SUFFIX
CUDA, ROCM = "CUDA" + SUFFIX, "ROCM" + SUFFIX
# Those of ONNX Runtime's GPU builds. Programs take "GPU" to mean that they can name one of these.
VENDOR_GPUS = (CUDA, ROCM, "Tensorrt" + SUFFIX)

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions = Sequence[Mapping[Any, Any]]


class Placement(NamedTuple):
    """Where a node of the optimized graph runs, and for one on the CPU, why."""

    node: str
    op_type: str
    provider: str
    reason: str | None


@functools.cache
def _load_openvino_wheel() -> None:
    """The plug-in takes the library that the process has. The package is never imported."""
    package = importlib.util.find_spec("openvino")
    if package and package.origin and not os.environ.get("GIMBAL_OPENVINO_PATH"):
        for library in Path(package.origin).parent.glob("libs/libopenvino_c.so*"):
            with contextlib.suppress(OSError):  # The plug-in then says that it is missing.
                ctypes.CDLL(str(library))


def _runs_on_cpu(name: str) -> bool:
    """With its default options."""
    if name == OPENCL:
        with contextlib.suppress(_errors.NotImplemented):
            _native.Options(0, lambda severity, message: None).add_provider(
                name, {"device_type": "CPU"}
            )
            return True
    return name == OPENVINO


def get_available_providers() -> list[str]:
    """Many programs pass this on as their preference, so only accelerators come before the CPU."""
    _load_openvino_wheel()
    _nvidia.load_what_the_system_lacks()
    cpu, *others = _native.usable_providers()
    later = [name for name in others if _runs_on_cpu(name)]
    return [*(name for name in others if name not in later), cpu, *later]


def get_all_providers() -> list[str]:
    return _native.known_providers()


def get_device() -> str:
    return "GPU" if any(is_usable(name, {}) for name in VENDOR_GPUS) else "CPU"


def choose_providers(
    providers: Providers, options: ProviderOptions | None
) -> dict[str, dict[str, str]]:
    """Each with its options, in order. The CPU is always among them."""
    if isinstance(providers, str):
        raise ValueError(f"`providers` must be a list, such as [{providers!r}]")
    if isinstance(options, Mapping) and options:
        raise ValueError("`provider_options` must be a list, with a dict for each provider")
    if providers and options and len(options) != len(providers):
        raise ValueError(f"{len(providers)} providers came with {len(options)} `provider_options`")
    chosen: dict[str, dict[str, str]] = {}
    for index, entry in enumerate(providers):
        match (entry, options[index] if options else {}) if isinstance(entry, str) else entry:
            case (str(name), Mapping() as own):
                chosen.setdefault(name, {str(key): str(value) for key, value in own.items()})
            case other:
                raise ValueError(f"a provider is a name, or a name and a dict, not {other!r}")
    chosen.setdefault(CPU, {})
    return chosen


def providers_or_cpu(
    providers: Providers, options: ProviderOptions | None
) -> dict[str, dict[str, str]]:
    """ONNX Runtime goes on with the CPU, so such mistakes survive in released programs."""
    try:
        return choose_providers(providers, options)
    except ValueError as cause:
        warnings.warn(f"{cause}; the session will run on the CPU", stacklevel=3)
        return {CPU: {}}


def _load_wheels(name: str, settings: dict[str, str]) -> None:
    if name == OPENVINO and "library_path" not in settings:
        _load_openvino_wheel()
    if name == CUDA:
        _nvidia.load_what_the_system_lacks(
            cudnn=settings.get("fast_path", "").lower() in ("1", "true")
        )


def is_usable(name: str, settings: dict[str, str]) -> bool:
    """Whatever its options say, since they do not matter for a provider that is absent."""
    _load_wheels(name, settings)
    location = {key: value for key, value in settings.items() if key == "library_path"}
    try:
        _native.Options(0, lambda severity, message: None).add_provider(name, location)
    except (_errors.NotImplemented, _errors.InvalidArgument):
        return False
    return name.endswith(SUFFIX)


def add_providers(
    options: _native.Options, wanted: dict[str, dict[str, str]]
) -> dict[str, dict[str, str]]:
    """Returns those that can be used, and warns of each other one with what it lacks."""
    added = {}
    for name, settings in wanted.items():
        _load_wheels(name, settings)
        try:
            options.add_provider(name, settings)
            added[name] = settings
        except (_errors.NotImplemented, _errors.InvalidArgument) as cause:
            if isinstance(cause, _errors.InvalidArgument) and is_usable(name, settings):
                raise
            warnings.warn(f"provider {name!r} is not available: {cause}", stacklevel=4)
    return added
