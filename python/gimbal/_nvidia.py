"""NVIDIA's libraries in pip's packages. The CUDA provider takes those that the process has."""

import ctypes
import errno
import functools
import importlib.util
import os
from collections.abc import Iterable
from pathlib import Path

# Each library's names, newest first, as the provider asks for them.
_TOOLKIT = [("libcublas.so.13", "libcublas.so.12"), ("libnvrtc.so.13", "libnvrtc.so.12")]
_CUDNN = [("libcudnn.so.9",)]
# What a library loads by name, and may not find beside itself.
_COMPANIONS = {"libcublas": "libcublasLt.so.{}", "libnvrtc": "libnvrtc-builtins.so.{}.*"}


def _load(file: str | Path, mode: int = 0) -> OSError | None:
    try:
        ctypes.CDLL(str(file), mode)
    except OSError as cause:
        return cause
    return None


def _has_driver() -> bool:
    return not _load("libcuda.so.1")


def _package_folders() -> list[Path]:
    """CUDA 13 has one folder and CUDA 12 one for each library. Some PyTorch builds bring copies."""
    folders: list[Path] = []
    for name, pattern in (("nvidia", "*/lib"), ("torch", "lib")):
        package = importlib.util.find_spec(name)
        for root in (package and package.submodule_search_locations) or ():
            folders += sorted(Path(root).glob(pattern))
    return folders


def _load_from(folders: Iterable[Path], names: tuple[str, ...]) -> bool:
    for path in (folder / name for name in names for folder in folders):
        if path.is_file():
            stem, _, major = path.name.partition(".so.")
            companions = _COMPANIONS.get(stem, "").format(major)
            for companion in path.parent.glob(companions) if companions else ():
                _load(companion)
            if not (cause := _load(path)):
                return True
            print(f"Failed to load {path}: {cause}")
    return False


@functools.cache
def load_what_the_system_lacks(cudnn: bool = False) -> None:
    """Many programs call `preload_dlls` only if they have seen CUDA among the providers.

    cuDNN waits until it is needed, since PyTorch refuses a copy that is older than its own.
    """
    for names in _TOOLKIT + (_CUDNN if cudnn else []) if _has_driver() else ():
        if all(os.strerror(errno.ENOENT) in str(_load(name)) for name in names):
            _load_from(_package_folders(), names)


def preload_dlls(
    cuda: bool = True,
    cudnn: bool = True,
    msvc: bool = True,
    directory: str | os.PathLike[str] | None = None,
) -> None:
    """Loads cuBLAS, NVRTC and cuDNN from pip's packages or `directory`, or else the system's.

    A relative `directory` starts at this package. Without NVIDIA's driver nothing is done.
    """
    if not _has_driver():
        return
    folders = [Path(__file__).parent / directory] if directory else _package_folders()
    if directory and not folders[0].is_dir():
        raise RuntimeError(f"the directory {folders[0]} does not exist")
    for names in (_TOOLKIT if cuda else []) + (_CUDNN if cudnn else []):
        is_loaded = any(not _load(name, os.RTLD_NOLOAD) for name in names)
        if not is_loaded and not _load_from(folders, names) and all(map(_load, names)):
            print(f"Failed to load {' or '.join(names)}: {_load(names[0])}")
