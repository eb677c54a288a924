"""Weights and data files that the caller gives in place of a model's own."""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ._errors import InvalidArgument, error
from ._native import Value
from ._types import TYPE_NAMES
from ._value import OrtValue

WEIGHT, WEIGHT_IF_ANY, DATA_FILE = range(3)


@dataclass(frozen=True)
class Supply:
    kind: int
    name: str
    content: Any  # An OrtValue or, for a file, anything with a buffer
    length: int = 0  # Of a file

    def __deepcopy__(self, memo: object) -> Supply:
        return self

    @property
    def lasts(self) -> bool:
        """Whether the content must stay as it is once a session has been made."""
        return self.kind == WEIGHT_IF_ANY or isinstance(self.content, bytes)

    def native(self) -> tuple[int, bytes, Value]:
        if self.kind != DATA_FILE:
            return self.kind, self.name.encode(), self.content._value
        contents = Value.wrap(TYPE_NAMES.index("uint8"), (self.length,), memoryview(self.content))
        return self.kind, os.fsencode(self.name), contents


Supplies = tuple[Supply, ...]


def _require_equal_lengths(*lists: Sequence[Any]) -> None:
    if len({len(entries) for entries in lists}) > 1:
        lengths = " and ".join(str(len(entries)) for entries in lists)
        raise RuntimeError(f"the lists must be equally long, but have {lengths} entries")


def _extended(supplies: Supplies, more: Sequence[Supply]) -> Supplies:
    seen = set()
    for supply in (*supplies, *more):
        if (supply.kind, supply.name) in seen:
            raise error(InvalidArgument, f"{supply.name!r} has already been added")
        seen.add((supply.kind, supply.name))
    return *supplies, *more


def with_weights(
    supplies: Supplies, kind: int, names: Sequence[str], values: Sequence[OrtValue]
) -> Supplies:
    _require_equal_lengths(names, values)
    for name, value in zip(names, values, strict=True):
        if not isinstance(name, str) or not isinstance(value, OrtValue):
            found = f"{name!r} and a {type(value).__name__}"
            raise TypeError(f"an initializer needs a name and an OrtValue, not {found}")
    return _extended(supplies, [Supply(kind, *pair) for pair in zip(names, values, strict=True)])


def with_files(
    supplies: Supplies, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
) -> Supplies:
    _require_equal_lengths(names, buffers, lengths)
    more = []
    for name, buffer, length in zip(names, buffers, lengths, strict=True):
        with memoryview(buffer) as view:
            if not view.c_contiguous or not 0 <= length <= view.nbytes:
                message = f"the buffer for {name!r} does not have {length} contiguous bytes"
                raise error(InvalidArgument, message)
        more.append(Supply(DATA_FILE, os.fspath(name), buffer, operator.index(length)))
    return _extended(supplies, more)
