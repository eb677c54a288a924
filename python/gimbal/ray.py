"""Scoring a Parquet data set on Ray Data. Needs `pip install 'gimbal-onnx[ray]'`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.fs
import ray
import ray.data

from ._axes import BatchAxes, Path, Report, check
from ._columns import to_column, to_tensor
from ._errors import InvalidArgument, error
from ._options import SessionOptions
from ._ray_files import absolute, find_parquet
from ._ray_start import RETRIES, join_or_start
from ._session import InferenceSession
from ._source import PathOrBytes, Source
from ._types import dtype_of

__all__ = ["score"]
_BLOCKS_PER_WORKER, _BLOCK_ROWS = 8, 100_000


@dataclass(frozen=True)
class _Job:
    model: Any  # A reference to its bytes, which each node fetches once
    threads: int
    keys: list[str]
    columns: dict[str, str]  # By input
    input_axes: dict[str, int]
    output_axes: dict[str, int]


class _Worker:
    def __init__(self, job: _Job) -> None:
        self._job = job

    @cached_property
    def _session(self) -> InferenceSession:
        """Made for the first block, so that a death while loading counts against its retries."""
        options = SessionOptions(intra_op_num_threads=self._job.threads)
        options.add_session_config_entry("gimbal.strict_symbols", "1")
        return InferenceSession(ray.get(self._job.model), options)

    def __call__(self, batch: pa.Table) -> pa.Table:
        job, feeds = self._job, {}
        for port in self._session.get_inputs():
            name, axis = job.columns[port.name], job.input_axes[port.name]
            row = port.shape[:axis] + port.shape[axis + 1 :]
            rows = to_tensor(name, batch[name], dtype_of(port._element_type), row)
            feeds[port.name] = np.moveaxis(rows, 0, min(axis, rows.ndim - 1))
        scored = batch.select(job.keys)
        results = self._session.run(list(job.output_axes), feeds)
        for (name, axis), result in zip(job.output_axes.items(), results, strict=True):
            scored = scored.append_column(name, to_column(np.moveaxis(result, axis, 0)))
        return scored


def _refuse(message: str) -> Exception:
    return error(InvalidArgument, message)


def _input_axes(report: Report) -> dict[str, int]:
    if report.verdict != "healthy":
        raise _refuse(f"the model cannot be trusted with a batch of rows:\n{report}")
    axes = {port["name"]: port["batch_axis"] for port in report.inputs}
    for name, axis in axes.items():
        if axis is None:
            raise _refuse(f"input {name!r} has no batch axis, so no column can feed it")
    return axes


def _output_axes(report: Report, wanted: Sequence[str] | None) -> dict[str, int]:
    axes = {port["name"]: port["batch_axis"] for port in report.outputs}
    for name in wanted or axes:
        if name not in axes:
            raise _refuse(f"the model has no output {name!r}; it has {list(axes)}")
        if axes[name] is None:
            raise _refuse(f"no axis of output {name!r} is the rows; choose others with `outputs`")
    return {name: axes[name] for name in wanted or axes}


def _share_of_cores(workers: int | None, memory: int) -> tuple[int, int]:
    """The number of workers, and the cores of each. A worker cannot span two nodes."""
    if workers is not None and workers < 1:
        raise _refuse(f"workers is {workers}, but must be at least 1")
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cpus = [int(node.get("CPU", 0)) for node in nodes]
    total = sum(cpus)
    if not total:  # A head that only directs. Its autoscaler adds nodes once they are asked for.
        return workers or 1, 1
    cpus[cpus.index(max(cpus))] -= 1  # Ray's own tasks would wait for ever without a core.

    def places(cores: int) -> int:
        sessions = (int(node.get("memory", 0)) // memory for node in nodes)
        return sum(min(count // cores, fit) for count, fit in zip(cpus, sessions, strict=True))

    workers = workers or max(places(1), 1)
    if workers >= total:
        raise _refuse(f"{workers} workers and Ray itself need a core each; the cluster has {total}")
    if workers > places(1):
        need = f"{workers} workers need {memory >> 20} MB each"
        raise _refuse(f"{need}; the cluster has the memory for {places(1)}")
    return workers, max(cores for cores in range(1, max(cpus) + 1) if places(cores) >= workers)


def _new_folder(output: Path) -> tuple[pyarrow.fs.FileSystem, str]:
    place = absolute(output)
    files, path = pyarrow.fs.FileSystem.from_uri(place)
    if files.get_file_info(path).type != pyarrow.fs.FileType.NotFound:
        raise _refuse(f"{place!r} exists already; predictions go into a new folder")
    return files, path


def score(
    model: PathOrBytes,
    data: Path | Sequence[Path],
    output: Path,
    *,
    keys: str | Sequence[str],
    columns: Mapping[str, str] | None = None,
    outputs: Sequence[str] | None = None,
    workers: int | None = None,
    batch_size: int = 256,
    batch_axes: BatchAxes = None,
) -> None:
    """Runs the model on each row of the Parquet files `data`, and writes the folder `output`.

    keys     Columns that are copied beside the predictions
    columns  For each input, its column, if that has another name
    outputs  Those of the model to write; all by default
    workers  Sessions, which share all the cluster's cores but one; by default one for each
    """
    content = Source(model).load().serialize()
    report = check(content if isinstance(model, bytes) else model, batch_axes=batch_axes)
    input_axes, output_axes = _input_axes(report), _output_axes(report, outputs)
    keys = [keys] if isinstance(keys, str) else list(keys)
    for name in {*keys} & {*output_axes}:
        raise _refuse(f"{name!r} is both a key and an output")
    for name in {*(columns or ())} - {*input_axes}:
        raise _refuse(f"the model has no input {name!r}; it has {list(input_axes)}")
    columns = {name: name for name in input_axes} | dict(columns or {})
    files, folder = _new_folder(output)
    parquet = find_parquet(data)

    join_or_start()
    memory = 2 * len(content)  # A session's weights, and the bytes that it is made from
    workers, cores = _share_of_cores(workers, memory)
    # Reading and writing keep pace with the sessions, on the same cores.
    beside: dict[str, Any] = {
        "concurrency": workers,
        "ray_remote_args": {"num_cpus": 0, "max_retries": RETRIES},
    }
    rows = parquet.read(**beside)
    needed, present = list(dict.fromkeys([*keys, *columns.values()])), rows.columns() or []
    for name in needed:
        if name not in present:
            raise _refuse(f"the data has no column {name!r}; it has {present}")

    # Ray cuts blocks by their bytes, but small rows can be much work.
    block_rows = min(max(rows.count() // (_BLOCKS_PER_WORKER * workers), batch_size), _BLOCK_ROWS)
    blocks = rows.select_columns(needed).repartition(target_num_rows_per_block=block_rows)
    scored = blocks.map_batches(
        _Worker,
        fn_constructor_args=[_Job(ray.put(content), cores, keys, columns, input_axes, output_axes)],
        batch_size=batch_size,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=cores,
        memory=memory,
        max_task_retries=RETRIES,
    )
    files.create_dir(folder)
    try:
        scored.write_parquet(folder, filesystem=files, **beside)
    except BaseException:
        files.delete_dir(folder)
        raise
    files.open_output_stream(f"{folder}/_SUCCESS").close()
