"""The files of a Parquet data set. Ray alone would pass over some, and read bookkeeping as data."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import ray.data
from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType
from ray.data._internal.datasource_v2.common.non_sampling_file_indexer import NonSamplingFileIndexer

from ._axes import Path
from ._errors import InvalidArgument, error

# Such as _SUCCESS, .part-0.crc or _temporary, but not the partition _day=1.
_BOOKKEEPING = re.compile(r"\.|_[^=]*$")


@dataclass
class ParquetFiles:
    roots: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    files: FileSystem | None = None

    def read(self, **options: Any) -> ray.data.Dataset:
        """Whatever the names end in: Hive and Athena write none with `.parquet`."""
        # With several roots, Ray's listing threads race over an optional import, and fail.
        threads = NonSamplingFileIndexer._DEFAULT_NUM_WORKERS if len(self.roots) == 1 else 1
        with mock.patch.object(NonSamplingFileIndexer, "_DEFAULT_NUM_WORKERS", threads):
            return ray.data.read_parquet(
                self.roots,
                filesystem=self.files,
                file_extensions=None,
                skip_paths=self.skipped or None,
                **options,
            )

    def add_folder(self, files: FileSystem, folder: str) -> None:
        for entry in files.get_file_info(FileSelector(folder, recursive=True)):
            *above, name = entry.path.removeprefix(folder).strip("/").split("/")
            if any(map(_BOOKKEEPING.match, above)):
                continue
            if _BOOKKEEPING.match(name):
                self.skipped.append(entry.path)
                continue
            _require_content(entry)
            if name.startswith("_") and not above:  # Ray takes it for bookkeeping.
                self.roots.append(entry.path)


def _require_content(entry: FileInfo) -> None:
    """Ray would pass over an empty file, and a link to nowhere."""
    if entry.type != FileType.Directory and not entry.size:
        raise error(InvalidArgument, f"{entry.path!r} is empty, so it is not a Parquet file")


def absolute(path: Path) -> str:
    """Workers have a working folder of their own."""
    return os.fspath(path) if "://" in os.fspath(path) else os.path.abspath(path)


def find_parquet(data: Path | Sequence[Path]) -> ParquetFiles:
    places = [absolute(path) for path in ([data] if isinstance(data, str | os.PathLike) else data)]
    if any(place.startswith(("http://", "https://", "local://")) for place in places):
        return ParquetFiles(places)  # Only Ray knows these.
    found = ParquetFiles()
    for place in places:
        found.files, path = FileSystem.from_uri(place)
        root = found.files.get_file_info(path)
        if root.type == FileType.NotFound:
            raise FileNotFoundError(place)
        _require_content(root)
        found.roots.append(path)
        if not root.is_file:
            found.add_folder(found.files, path)
    return found
