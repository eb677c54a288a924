"""Standing in for ONNX Runtime under its own name.

The folder `_stand_in` holds a package `onnxruntime` whose import gives Gimbal. The distribution of
that name installs the same package for a whole environment.
"""

import importlib
import os
import pkgutil
import sys
from pathlib import Path

from . import capi
from ._tools import serve_tools

# The release whose interface this package follows.
_ONNXRUNTIME_VERSION = "1.32.0"
_STAND_IN = str(Path(__file__).with_name("_stand_in"))
# Importing these loads an engine. The second does so without importing the first.
_ENGINE_LOADERS = ("onnxruntime", "onnxruntime_genai")


def register_as_onnxruntime() -> None:
    """Stand-ins of every version call this when they are imported."""
    package = sys.modules["gimbal"]
    serve_tools(pkgutil.extend_path([], "onnxruntime"))
    vars(package)["__version__"] = _ONNXRUNTIME_VERSION
    sys.modules["onnxruntime"] = package
    sys.modules["onnxruntime.capi"] = capi
    for name in capi.__all__:
        sys.modules[f"onnxruntime.capi.{name}"] = getattr(capi, name)


def replace_onnxruntime() -> None:
    """From now on, `import onnxruntime` gives this package, also in the processes that this starts.

    Call it before importing the code that is to run on Gimbal: once ONNX Runtime is loaded, it
    raises RuntimeError. `__version__` becomes that of the interface, because clients compare it
    with ONNX Runtime's releases.
    """
    loaded = [name for name in _ENGINE_LOADERS if sys.modules.get(name)]
    if loaded and importlib.import_module("onnxruntime") is not sys.modules["gimbal"]:
        raise RuntimeError(
            f"it is too late to replace ONNX Runtime, since `{loaded[0]}` has been imported; call "
            "replace_onnxruntime() before the other imports, or install Gimbal's stand-in wheel"
        )
    sys.path[:] = _with_stand_in_first(sys.path)
    inherited = os.environ.get("PYTHONPATH")
    folders = inherited.split(os.pathsep) if inherited else []
    os.environ["PYTHONPATH"] = os.pathsep.join(_with_stand_in_first(folders))
    importlib.import_module("onnxruntime")


def _with_stand_in_first(folders: list[str]) -> list[str]:
    return [_STAND_IN, *(folder for folder in folders if folder != _STAND_IN)]
