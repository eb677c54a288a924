"""Quantizing a model, and comparing two. Both are commands of `gimbal` too."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from ._axes import BatchAxes, Dims, Path, Report, _load_to_rewrite, _options, _saved
from ._convert import from_feed
from ._errors import InvalidArgument, error
from ._native import Axes, Model, Value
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

    `calibrate` is a folder of `.npy`, `.npz` or `.pb` files, with any subfolders, or a sequence of
    arrays or of feeds. Samples are read one at a time. The method is "static" with samples and
    "dynamic" without, unless it is given.
    `progress` gets the stage, the samples done and their number. For a model that silently mixes
    rows nothing is written, and the report is that of `check`, with None for `written`.
    """
    chosen = method or ("dynamic" if calibrate is None else "static")
    if chosen not in _METHODS:
        raise error(InvalidArgument, f"the method is {chosen!r}, but must be one of {_METHODS}")
    loaded = _load_to_rewrite(model, output)
    inputs = _inputs(loaded)
    folder = os.fsencode(calibrate) if isinstance(calibrate, str | os.PathLike) else None
    samples = () if calibrate is None or isinstance(calibrate, str | os.PathLike) else calibrate
    quantized, texts = _options(batch_axes, dims, seed=seed).quantize(
        loaded,
        _METHODS.index(chosen),
        percentile,
        (keep_float,) if isinstance(keep_float, str) else tuple(keep_float),
        folder,
        len(samples),
        lambda index: (str(index), _values(samples[index], inputs)),
        progress or (lambda *_: None),
    )
    return _saved(quantized, Report(*texts), output)


def quantize_unchecked(
    model: Model,
    samples: Sequence[Any] | None,
    percentile: float,
    is_wanted: Callable[[str, str], bool],
) -> Model:
    """Int8 without a report, so the model runs on nothing but the samples."""
    inputs, given = _inputs(model), samples or ()
    quantized, _ = Axes().quantize(
        model,
        _METHODS.index("dynamic" if samples is None else "static"),
        percentile,
        (),
        None,
        len(given),
        lambda index: (str(index), _values(given[index], inputs)),
        lambda *_: None,
        is_wanted,
        False,
    )
    assert quantized
    return quantized


def compare(
    first: PathOrBytes, second: PathOrBytes, inputs: Any = None, *, dims: Dims = None, seed: int = 0
) -> Report:
    """The errors of the `outputs` on an array, feeds or made-up inputs, and their `parting`."""
    model = Source(first).load()
    values = () if inputs is None else _values(inputs, _inputs(model))
    return Report(*_options(None, dims, seed=seed).compare(model, Source(second).load(), values)[1])
