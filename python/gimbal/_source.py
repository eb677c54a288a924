"""Where a model came from, so that it can be read again without being kept in memory."""

import os

from ._errors import Fail, error
from ._native import Model
from ._supplies import Supplies

PathOrBytes = str | os.PathLike[str] | bytes


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


class Source:
    def __init__(
        self, path_or_bytes: PathOrBytes, data_folder: str = "", supplies: Supplies = ()
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        self.content = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self.path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._data_folder = data_folder and os.path.abspath(data_folder)
        self._absolute_path = os.path.join(os.getcwd(), self.path or "")
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self.supplies = supplies  # After `load`, only those that last
        self._is_complete = True

    def _read(self, path: str) -> Model:
        supplies = tuple(supply.native() for supply in self.supplies)
        if self.content is None:
            return Model.load(os.fsencode(path), os.fsencode(self._data_folder), supplies)
        return Model.parse(self.content, os.fsencode(self._data_folder), supplies)

    def load(self) -> Model:
        if self.path is not None:
            self._stamps[self._absolute_path] = _stamp(self.path)
        model = self._read(self.path or "")
        for path in model.data_files():
            self._stamps[os.path.join(os.getcwd(), path)] = _stamp(path)
        self._is_complete = all(supply.lasts for supply in self.supplies)
        self.supplies = tuple(supply for supply in self.supplies if supply.lasts)
        return model

    def holds(self, path: str | os.PathLike[str]) -> bool:
        """Whether `load` read that file."""
        return os.path.exists(path) and any(os.path.samefile(path, own) for own in self._stamps)

    def reload(self) -> Model:
        """The model that `load` gave, or an error."""
        if not self._is_complete:
            message = "external initializers were given in memory that may have changed since"
            raise error(Fail, f"{message}, so the model cannot be read again")
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                message = f"{path!r} has changed or gone since the session was made from it"
                raise error(Fail, f"{message}, so the model cannot be read again")
        return self._read(self._absolute_path)
