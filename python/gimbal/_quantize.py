"""Quantizing a model, and comparing two. Both are commands of `gimbal` too."""

import os
import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ._axes import BatchAxes, Dims, Path, Report, _load_to_rewrite, _options, _saved
from ._convert import from_feed
from ._errors import InvalidArgument, error
from ._native import Model, Value
from ._signature import NodeArg
from ._source import PathOrBytes, Source

# In the order of gimbal_quantization.
_METHODS = ("dynamic", "static", "int4")


def _values(sample: Any, inputs: Sequence[NodeArg]) -> tuple[Value, ...]:
    feeds = sample if isinstance(sample, Mapping) else {inputs[0].name: sample}
    for port in inputs:
        if port.name not in feeds:
            raise error(InvalidArgument, f"input {port.name!r} is missing")
    return tuple(from_feed(port.name, feeds[port.name], port) for port in inputs)


def _inputs(model: Model) -> list[NodeArg]:
    return [NodeArg(port) for port in model.signature()[0]]


class _Samples:
    """A sequence of samples, or a folder of them, laid out as for `gimbal quantize`."""

    def __init__(self, source: Path | Sequence[Any], inputs: Sequence[NodeArg]) -> None:
        self.inputs, self.items = inputs, source
        self.folders: dict[str, pathlib.Path] = {}
        if isinstance(source, str | os.PathLike):
            root = pathlib.Path(source)
            is_shared = len(inputs) < 2 or not (root / inputs[0].name).is_dir()
            self.folders = {port.name: root if is_shared else root / port.name for port in inputs}
            first = next(iter(self.folders.values()), root)
            endings = (".npz",) if is_shared and inputs[1:] else (".npy", ".npz")
            paths = (path.relative_to(first) for path in first.rglob("*") if path.suffix in endings)
            self.names = sorted(str(path) for path in paths if "/." not in f"/{path}")
            if not self.names:
                message = f"the folder {str(first)!r} is empty of {' and '.join(endings)} files"
                raise error(InvalidArgument, message)
        else:
            self.names = [str(index) for index in range(len(source))]

    def load(self, index: int) -> tuple[str, tuple[Value, ...]]:
        name = self.names[index]
        if isinstance(self.items, str | os.PathLike):
            feeds = {port.name: self._read(port, name) for port in self.inputs}
            return name, _values(feeds, self.inputs)
        return name, _values(self.items[index], self.inputs)

    def _read(self, port: NodeArg, name: str) -> Any:
        array = np.load(self.folders[port.name] / name)
        if name.endswith(".npz"):
            with array as arrays:
                array = arrays[port.name]
        is_wide = array.dtype == np.float64 and port.type == "tensor(float)"
        return array.astype(np.float32) if is_wide else array


def quantize(
    model: PathOrBytes,
    output: Path,
    *,
    calibrate: Path | Sequence[Any] | None = None,
    method: Literal["static", "dynamic", "int4"] | None = None,
    percentile: float = 100,
    keep_float: Sequence[str] = (),
    progress: Callable[[str, int, int], object] | None = None,
    batch_axes: BatchAxes = None,
    dims: Dims = None,
    seed: int = 0,
) -> Report:
    """Writes a quantized model, and reports its size, its error and the layers that lose most.

    `calibrate` is a folder of `.npy` or `.npz` files, with any subfolders, or a sequence of arrays
    or of feeds. Samples are read one at a time. The method is "static" with samples and "dynamic"
    without, unless it is given.
    `progress` gets the stage, the samples done and their number. For a model that silently mixes
    rows nothing is written, and the report is that of `check`, with None for `written`.
    """
    chosen = method or ("dynamic" if calibrate is None else "static")
    if chosen not in _METHODS:
        raise error(InvalidArgument, f"the method is {chosen!r}, but must be one of {_METHODS}")
    loaded = _load_to_rewrite(model, output)
    samples = _Samples(() if calibrate is None else calibrate, _inputs(loaded))
    quantized, texts = _options(batch_axes, dims, seed=seed).quantize(
        loaded,
        _METHODS.index(chosen),
        percentile,
        (keep_float,) if isinstance(keep_float, str) else tuple(keep_float),
        len(samples.names),
        samples.load,
        progress or (lambda *_: None),
    )
    return _saved(quantized, Report(*texts), output)


def compare(
    first: PathOrBytes, second: PathOrBytes, inputs: Any = None, *, dims: Dims = None, seed: int = 0
) -> Report:
    """The errors of the `outputs` on an array, feeds or made-up inputs, and their `parting`."""
    model = Source(first).load()
    values = () if inputs is None else _values(inputs, _inputs(model))
    return Report(*_options(None, dims, seed=seed).compare(model, Source(second).load(), values)[1])
