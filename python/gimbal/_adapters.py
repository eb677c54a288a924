"""LoRA adapters: values for a model's overridable inputs, in an `.onnx_adapter` file."""

from __future__ import annotations

import os
import struct
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from . import _errors, _native
from ._devices import moved_to
from ._types import STRING, TENSOR
from ._value import OrtValue

_FORMAT_VERSION = 1
_LARGEST_FILE = 2**31 - 1  # Of any FlatBuffer


class _FlatBuffer:
    """Written from the front. Each object is appended with the place that is to point to it."""

    def __init__(self, identifier: bytes) -> None:
        self.content = bytearray(4) + identifier

    def _start(self, pointer: int, remainder: int) -> int:
        self.content += bytes((remainder - len(self.content)) % 8)
        struct.pack_into("<I", self.content, pointer, len(self.content) - pointer)
        return len(self.content)

    def table(self, pointer: int, *fields: int) -> range:
        """Every field has four bytes. Gives their places, for those that are to be pointers."""
        places = range(4, 4 + 4 * len(fields), 4)
        self.content += bytes(len(self.content) % 2)
        directory = len(self.content)
        self.content += struct.pack(
            f"<{2 + len(fields)}H", 4 + 2 * len(fields), places.stop, *places
        )
        start = self._start(pointer, 0)
        self.content += struct.pack(f"<{1 + len(fields)}i", start - directory, *fields)
        return range(start + 4, start + places.stop, 4)

    def vector(self, pointer: int, count: int, items: bytes | memoryview) -> int:
        """Gives the place of the items, which are aligned to 8 bytes."""
        start = self._start(pointer, 4) + 4
        if start + len(items) > _LARGEST_FILE:
            raise RuntimeError("the parameters do not fit in the 2 GB of an adapter's file")
        self.content += struct.pack("<I", count)
        self.content += items
        return start


def _replace_file(path: Path, content: bytearray) -> None:
    temporary = path.with_name(f".{uuid.uuid4().hex}")
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    except OSError as cause:
        temporary.unlink(missing_ok=True)
        raise RuntimeError(f"cannot write {str(path)!r}: {cause.strerror}") from cause


class AdapterFormat:
    """Reads and writes an adapter's file."""

    def __init__(self) -> None:
        self._parameters: dict[str, OrtValue] = {}
        self._adapter_version = self._model_version = 0

    @staticmethod
    def read_adapter(file_path: str | os.PathLike[str]) -> AdapterFormat:
        self = AdapterFormat()
        try:
            parameters, *versions = _native.read_adapter(os.fsencode(file_path))
        except (_errors.NoSuchFile, _errors.InvalidProtobuf, _errors.NotImplemented) as cause:
            raise RuntimeError(str(cause).split(" : ", 3)[-1]) from None
        self._adapter_version, self._model_version = versions
        self._parameters = {name: OrtValue(value) for name, value in parameters}
        return self

    def export_adapter(self, file_path: str | os.PathLike[str]) -> None:
        """Writes the whole file or nothing."""
        file, count = _FlatBuffer(b"TORT"), len(self._parameters)
        *_, listing = file.table(0, _FORMAT_VERSION, self._adapter_version, self._model_version, 0)
        first = file.vector(listing, count, bytes(4 * count))
        for index, (name, parameter) in enumerate(self._parameters.items()):
            value, text = parameter._value, name.encode()
            if value.kind != TENSOR or value.type == STRING:
                raise RuntimeError(f"{name!r} is {parameter.data_type()}, but must hold numbers")
            name_at, shape_at, _, elements_at = file.table(first + 4 * index, 0, 0, value.type, 0)
            file.vector(name_at, len(text), text + b"\0")
            rank = len(value.shape)
            file.vector(shape_at, rank, struct.pack(f"<{rank}q", *value.shape))
            file.vector(elements_at, value.size_in_bytes, memoryview(moved_to(None, value)))
        _replace_file(Path(file_path), file.content)

    def get_format_version(self) -> int:
        return _FORMAT_VERSION

    def get_adapter_version(self) -> int:
        return self._adapter_version

    def set_adapter_version(self, adapter_version: int) -> None:
        self._adapter_version = adapter_version

    def get_model_version(self) -> int:
        return self._model_version

    def set_model_version(self, model_version: int) -> None:
        self._model_version = model_version

    def get_parameters(self) -> dict[str, OrtValue]:
        return dict(self._parameters)

    def set_parameters(self, params: Mapping[str, OrtValue]) -> None:
        self._parameters = {name: value._ortvalue for name, value in params.items()}


class LoraAdapter:
    """For `RunOptions.add_active_adapter`."""

    def __init__(self) -> None:
        self._parameters: dict[str, OrtValue] = {}

    def Load(self, file_path: str | os.PathLike[str]) -> None:
        self._parameters = AdapterFormat.read_adapter(file_path).get_parameters()


def with_adapters(feeds: Mapping[str, Any], adapters: Iterable[LoraAdapter]) -> dict[str, Any]:
    merged = dict(feeds.items())
    for adapter in adapters:
        for name in adapter._parameters.keys() & merged.keys():
            message = f"input {name!r} is given twice: an active adapter has it too"
            raise _errors.error(_errors.InvalidArgument, message)
        merged |= {name: value._value for name, value in adapter._parameters.items()}
    return merged
