"""The Python tools under the name `onnxruntime`: the installed ones, or else Gimbal's own."""

import importlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn

_OWN_TOOLS = ("backend", "quantization", "tools", "transformers")
_TOOLS = (*_OWN_TOOLS, "datasets")
# What to use instead of a tool, by how its name starts. The first that fits counts.
_SUBSTITUTES = {
    "quantization": "call quantize_dynamic, quantize_static or MatMulNBitsQuantizer",
    "transformers.float16": "use onnxconverter_common.float16",
    "transformers.io_binding_helper": "use InferenceSession.io_binding",
    "transformers": "sessions fuse attention and normalizations, so run the model as it is",
    "tools.symbolic_shape_infer": "use gimbal.infer",
    "tools.make_dynamic_shape_fixed": "use gimbal.pin",
    "tools.convert_onnx_models_to_ort": "keep the model as ONNX",
    "tools": "see `gimbal --help` for the tools that it has",
    "backend": "use prepare or run of onnxruntime.backend",
}


def _refusal(name: str, kind: str = "") -> str:
    advice = next(text for start, text in _SUBSTITUTES.items() if name.startswith(start))
    return (
        f"Gimbal does not have {kind}onnxruntime.{name}: {advice}. For the original, "
        "install it in place of Gimbal's stand-in, and call gimbal.replace_onnxruntime()"
    )


class Absent:
    """The base of a class or function that clients import for work that they may never do."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        cls._refuse()

    @classmethod
    def _refuse(cls) -> NoReturn:
        own = next(base for base in cls.__mro__ if Absent in base.__bases__)
        raise NotImplementedError(_refusal(f"{own.__module__.partition('.')[2]}.{own.__name__}"))


class _Alias(importlib.abc.Loader):
    """Gives one of Gimbal's modules the other name, without running it again."""

    def exec_module(self, module: ModuleType) -> None:
        own = "gimbal." + module.__name__.partition(".")[2]
        importlib.import_module(own)
        # With its modules, since importing one anew would hide a function of the same name.
        for name, loaded in list(sys.modules.items()):
            if f"{name}.".startswith(f"{own}."):
                sys.modules["onnxruntime" + name.removeprefix("gimbal")] = loaded

    def get_code(self, fullname: str) -> NoReturn:
        """For `python -m`."""
        raise ImportError(_refusal(fullname.partition(".")[2], "the command "))


class _Refusal(importlib.abc.Loader):
    def exec_module(self, module: ModuleType) -> NoReturn:
        raise ModuleNotFoundError(_refusal(module.__name__.partition(".")[2]))


class _Finder(importlib.abc.MetaPathFinder):
    """Each tool comes whole from one place."""

    def __init__(self, installed_folders: Sequence[str]) -> None:
        self._folders = list(installed_folders)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        tool = name.partition(".")[0]
        if package == "gimbal" and tool in _OWN_TOOLS and not PathFinder.find_spec(fullname, path):
            return ModuleSpec(fullname, _Refusal())
        if package != "onnxruntime" or tool not in _TOOLS:
            return None
        installed = PathFinder.find_spec(f"{package}.{tool}", self._folders)
        if installed and installed.origin:  # Without one, it is a folder that uninstalling left.
            return installed if name == tool else None
        return ModuleSpec(fullname, _Alias()) if tool in _OWN_TOOLS else None


def _tool_named(name: str) -> ModuleType:
    if name in _TOOLS and importlib.util.find_spec(f"onnxruntime.{name}"):
        return importlib.import_module(f"onnxruntime.{name}")
    raise AttributeError(f"module 'gimbal' has no attribute {name!r}")


def serve_tools(installed_folders: Sequence[str]) -> None:
    """For when the package has been given the name `onnxruntime`."""
    sys.meta_path.insert(0, _Finder(installed_folders))
    # Otherwise `from onnxruntime import quantization` would look under the package's own name.
    vars(sys.modules["gimbal"])["__getattr__"] = _tool_named
