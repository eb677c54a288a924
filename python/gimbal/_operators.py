"""The libraries of custom operators that session options hold."""

import os
from dataclasses import dataclass
from typing import Any

from . import _native


def _encoded(entries: dict[str, str]) -> dict[str, bytes]:
    return {key: os.fsencode(value) for key, value in entries.items()}


@dataclass(frozen=True)
class OperatorLibraries:
    """Never changes, so copies of the options share it. Unpickling loads the libraries again."""

    registrations: tuple[tuple[bytes, dict[str, str]], ...] = ()
    handle: object = None

    def with_library(self, path: bytes, entries: dict[str, str]) -> "OperatorLibraries":
        handle = _native.register_operators(self.handle, _encoded(entries), path)
        # A name without a folder is for the system to search.
        lasting = os.path.abspath(path) if os.path.dirname(path) else path
        return OperatorLibraries((*self.registrations, (lasting, dict(entries))), handle)

    def add_to(self, options: _native.Options, entries: dict[str, str], severity: int) -> None:
        if self.registrations:
            options.add_operators(self.handle, _encoded(entries), severity)

    def __deepcopy__(self, memo: dict[int, Any]) -> "OperatorLibraries":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _load, self.registrations


def _load(*registrations: tuple[bytes, dict[str, str]]) -> OperatorLibraries:
    libraries = OperatorLibraries()
    for path, entries in registrations:
        libraries = libraries.with_library(path, entries)
    return libraries
