"""Inspecting, checking and repairing a model's axes. Each function is a command of `gimbal` too.

A model is a path or bytes. The keywords are the command's flags:

axes        The axes to work on instead of the batch: {"ids": {1: "tokens"}}, or {"ids": [1]}
assume      With `axes`, any of "length", "windows" and "interpolation"
batch_axes  For each input, the axis that is its batch, or None if it has none
dims        For each symbol, its size
rows        The row counts to probe; or such counts for each input, with None for all others
seed        Of made-up inputs
threads     Inside an operator; 0 for the usable cores
"""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ._errors import InvalidArgument, error
from ._native import Axes, Model
from ._source import PathOrBytes, Source

BatchAxes = Mapping[str, int | None] | None
FreeAxes = Mapping[str, Mapping[int, str] | Sequence[int]] | None
Dims = Mapping[str, int] | None
Rows = Sequence[int] | Mapping[str | None, Sequence[int]] | None
Path = str | os.PathLike[str]

# The values of gimbal_axes_setting, and GIMBAL_NO_BATCH.
_PROBE, _SHAPES, _THREADS, _SEED, _ASSUME = range(5)
_NO_BATCH = -1
_ASSUMPTIONS = {"length": 1, "windows": 2, "interpolation": 4}


class Report(dict[str, Any]):
    """What the command prints with `--json`, whose keys are attributes too.

    `str(report)` is the command's text, and `report.html` the page that `check` draws.
    """

    def __init__(self, text: str, document: str, html: str | None) -> None:
        super().__init__(json.loads(document))
        self._text, self.html = text, html

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"the report has no {key!r}, only {', '.join(self)}")
        return self[key]

    def __str__(self) -> str:
        return self._text.rstrip("\n")


def _options(
    batch_axes: BatchAxes, dims: Dims, rows: Rows = None, seed: int = 0, threads: int = 0
) -> Axes:
    options = Axes()
    options.set(_SEED, seed)
    options.set(_THREADS, threads)
    for name, axis in (batch_axes or {}).items():
        options.batch_axis(name, _NO_BATCH if axis is None else axis)
    for symbol, size in (dims or {}).items():
        options.size(symbol, size)
    if rows is not None:
        for owner, counts in rows.items() if isinstance(rows, Mapping) else [(None, rows)]:
            options.rows(owner, tuple(counts))
    return options


def _free(options: Axes, axes: FreeAxes, assume: str | Sequence[str]) -> None:
    if not isinstance(axes, Mapping | None):
        raise error(InvalidArgument, 'axes must map inputs to axes, as in {"ids": {1: "tokens"}}')
    for name, own in (axes or {}).items():
        for axis, symbol in (own if isinstance(own, Mapping) else dict.fromkeys(own)).items():
            options.axis(name, axis, symbol)
    words = {assume} if isinstance(assume, str) else set(assume)
    if unknown := sorted(words - _ASSUMPTIONS.keys()):
        raise error(InvalidArgument, f"assume takes {', '.join(_ASSUMPTIONS)}, not {unknown[0]!r}")
    if words and not axes:
        raise error(InvalidArgument, "assume needs axes")
    options.set(_ASSUME, sum(_ASSUMPTIONS[word] for word in words))


def _load_to_rewrite(model: PathOrBytes, output: Path) -> Model:
    source = Source(model)
    loaded = source.load()
    if source.holds(output):
        message = f"writing {os.fspath(output)!r} would overwrite the model; choose another name"
        raise error(InvalidArgument, message)
    return loaded


def _saved(model: Model | None, report: Report, output: Path) -> Report:
    if model:
        model.save(os.fsencode(output))
    report["written"] = os.fspath(output) if model else None
    return report


def inspect(
    model: PathOrBytes, *, shapes: bool = False, batch_axes: BatchAxes = None, dims: Dims = None
) -> Report:
    """Inputs, outputs, the state of each axis, and operators; with `shapes`, every tensor."""
    options = _options(batch_axes, dims)
    options.set(_SHAPES, shapes)
    return Report(*options.inspect(Source(model).load())[1])


def probe(
    *models: PathOrBytes,
    axes: FreeAxes = None,
    assume: str | Sequence[str] = (),
    rows: Rows = None,
    batch_axes: BatchAxes = None,
    dims: Dims = None,
    seed: int = 0,
    threads: int = 0,
) -> Report:
    """Feeds each model each row count, and records: right, refused or wrong."""
    options = _options(batch_axes, dims, rows, seed, threads)
    _free(options, axes, assume)
    return Report(*options.probe(*(Source(model).load() for model in models))[1])


def check(
    model: PathOrBytes,
    *,
    probe: bool = True,
    axes: FreeAxes = None,
    assume: str | Sequence[str] = (),
    rows: Rows = None,
    batch_axes: BatchAxes = None,
    dims: Dims = None,
    seed: int = 0,
    threads: int = 0,
) -> Report:
    """The `verdict` on the batch or on `axes`, and the `culprits`, each with its remedy."""
    options = _options(batch_axes, dims, rows, seed, threads)
    _free(options, axes, assume)
    options.set(_PROBE, probe)
    return Report(*options.check(Source(model).load())[1])


def fix(
    model: PathOrBytes,
    output: Path,
    *,
    axes: FreeAxes = None,
    assume: str | Sequence[str] = (),
    rows: Rows = None,
    batch_axes: BatchAxes = None,
    dims: Dims = None,
    seed: int = 0,
    threads: int = 0,
) -> Report:
    """Repairs a frozen or silent model, verifies the result, and writes it.

    For any other `verdict` nothing is written, and the report's `written` is None.
    """
    options = _options(batch_axes, dims, rows, seed, threads)
    _free(options, axes, assume)
    fixed, texts = options.fix(_load_to_rewrite(model, output))
    return _saved(fixed, Report(*texts), output)


def infer(model: PathOrBytes, output: Path, *, dims: Dims = None) -> Report:
    """Writes the model with every tensor's inferred shape in `value_info`."""
    inferred, texts = _options(None, dims).infer(_load_to_rewrite(model, output))
    return _saved(inferred, Report(*texts), output)


def pin(model: PathOrBytes, output: Path, *, dims: Mapping[str, int]) -> None:
    """Writes the model with these symbols turned into numbers."""
    pinned, _ = _options(None, dims).pin(_load_to_rewrite(model, output))
    pinned.save(os.fsencode(output))
