"""Sparse inputs, which each run makes dense."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _errors
from ._convert import from_array, to_array
from ._memory import OrtDevice
from ._native import Value
from ._types import TYPE_NAMES


class OrtSparseFormat(enum.IntEnum):
    ORT_SPARSE_UNDEFINED = 0
    ORT_SPARSE_COO = 1
    ORT_SPARSE_CSRC = 2
    ORT_SPARSE_BLOCK_SPARSE = 4


@dataclass(frozen=True)
class SparseCooView:
    indices: Callable[[], NDArray[np.int64]]


@dataclass(frozen=True)
class SparseCsrView:
    inner: Callable[[], NDArray[np.int64]]
    outer: Callable[[], NDArray[np.int64]]


class SparseTensor:
    """Make one with the class methods. It shares the memory of contiguous arrays."""

    def __init__(self, value: Value) -> None:
        self._value = value

    @classmethod
    def _of(
        cls, shape: Iterable[int], values: NDArray[Any], device: OrtDevice, *indices: NDArray[Any]
    ) -> SparseTensor:
        if device.device_type() != OrtDevice.cpu():
            raise _errors.error(_errors.NotImplemented, "a sparse tensor must be on the CPU")
        parts = (np.asarray(part).astype(np.int64, casting="safe", copy=False) for part in indices)
        sizes = tuple(int(size) for size in shape)
        return cls(Value.sparse(sizes, from_array(np.asarray(values)), *map(from_array, parts)))

    @classmethod
    def sparse_coo_from_numpy(
        cls,
        dense_shape: Iterable[int],
        values: NDArray[Any],
        coo_indices: NDArray[np.int64],
        ort_device: OrtDevice,
    ) -> SparseTensor:
        """For each value, `coo_indices` has its coordinates, or its position in row-major order."""
        count = np.size(values)
        if count and np.size(coo_indices) > count and np.size(coo_indices) % count == 0:
            coo_indices = np.reshape(coo_indices, (count, -1))
        return cls._of(dense_shape, values, ort_device, coo_indices)

    @classmethod
    def sparse_csr_from_numpy(
        cls,
        dense_shape: Iterable[int],
        values: NDArray[Any],
        inner_indices: NDArray[np.int64],
        outer_indices: NDArray[np.int64],
        ort_device: OrtDevice,
    ) -> SparseTensor:
        """The column of each value, and where among the values each row starts or the last ends."""
        return cls._of(dense_shape, values, ort_device, inner_indices, outer_indices)

    def _part(self, index: int) -> NDArray[Any]:
        return to_array(self._value.items()[index])

    def _require(self, wanted: OrtSparseFormat) -> None:
        if self.format() != wanted:
            raise RuntimeError(f"the sparse tensor is {self.format().name}, not {wanted.name}")

    def values(self) -> NDArray[Any]:
        return self._part(0)

    def as_coo_view(self) -> SparseCooView:
        self._require(OrtSparseFormat.ORT_SPARSE_COO)
        return SparseCooView(lambda: self._part(1))

    def as_csrc_view(self) -> SparseCsrView:
        self._require(OrtSparseFormat.ORT_SPARSE_CSRC)
        return SparseCsrView(lambda: self._part(1), lambda: self._part(2))

    def format(self) -> OrtSparseFormat:
        has_rows = len(self._value.items()) == 3
        return OrtSparseFormat.ORT_SPARSE_CSRC if has_rows else OrtSparseFormat.ORT_SPARSE_COO

    def dense_shape(self) -> list[int]:
        return list(self._value.shape)

    def data_type(self) -> str:
        return f"sparse_tensor({TYPE_NAMES[self._value.type]})"

    def device_name(self) -> str:
        return "cpu"
