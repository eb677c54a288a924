"""Race one model of gpu_models.py against PyTorch, on the same weights and type.

A time is the median of calls that each wait for their result: once with inputs and outputs on the
device, and once from arrays to an array. An error is that of a steady run on new inputs, against
PyTorch in exact float32. Each row is written when it is known, since a later one may crash.
Never run on a GPU.
"""

import argparse
import copy
import json
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

import gimbal
import numpy as np
import torch
from gpu_calls import count_calls, describe_calls, describe_kernels, describe_timeline, trace_device
from gpu_models import TORCH_TYPES, build_model, draw_feeds, parse_choice
from gpu_report import CALLS, KERNELS, ROWS, TIMELINE, Row
from torch import nn
from workloads import Feeds

WARM_RUNS, LEAST_RUNS, SECONDS_EACH = 3, 3, 0.25
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Each way's provider and options. The one that has run before comes first.
PROVIDERS = {
    "cuda": ("CUDAExecutionProvider", {}),
    "cuda_fast": ("CUDAExecutionProvider", {"fast_path": 1}),
    "rocm": ("ROCMExecutionProvider", {}),
    "opencl": ("OpenCLExecutionProvider", {}),
}


class Runner(Protocol):
    def load(self, feeds: Feeds) -> None:
        """Put these in the device's inputs, and spoil its output."""

    def run(self) -> None:
        """From the device's inputs to its output, and wait."""

    def result(self) -> np.ndarray:
        """The device's output."""

    def run_from_host(self, feeds: Feeds) -> np.ndarray: ...


class Eager:
    def __init__(self, model: nn.Module, feeds: Feeds, channels_last: bool = False) -> None:
        self.model, self.channels_last = model, channels_last
        self.inputs = [torch.from_numpy(array).to(DEVICE, copy=True) for array in feeds.values()]
        self.output = self.forward()

    def forward(self) -> Any:
        if self.channels_last:
            return self.model(self.inputs[0].contiguous(memory_format=torch.channels_last))
        return self.model(*self.inputs)

    def launch(self) -> None:
        self.output = self.forward()

    def upload(self, feeds: Feeds) -> None:
        for tensor, array in zip(self.inputs, feeds.values(), strict=True):
            tensor.copy_(torch.from_numpy(array))

    def load(self, feeds: Feeds) -> None:
        self.upload(feeds)
        self.output.fill_(torch.nan)

    def run(self) -> None:
        self.launch()
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    def result(self) -> np.ndarray:
        return np.asarray(self.output.cpu().numpy())

    def run_from_host(self, feeds: Feeds) -> np.ndarray:
        self.upload(feeds)
        self.launch()
        return self.result()


class Graphed(Eager):
    def __init__(self, model: nn.Module, feeds: Feeds, channels_last: bool = False) -> None:
        super().__init__(model, feeds, channels_last)
        stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(WARM_RUNS):
                self.forward()
        torch.cuda.synchronize()
        with torch.cuda.graph(self.graph, stream=stream):
            self.output = self.forward()

    def launch(self) -> None:
        self.graph.replay()


class Ours:
    def __init__(self, session: gimbal.InferenceSession, device: str, feeds: Feeds) -> None:
        self.session, self.binding = session, session.io_binding()
        self.spoiled = np.full_like(self.run_from_host(feeds), np.nan)
        self.output = gimbal.OrtValue.ortvalue_from_numpy(self.spoiled, device)
        self.inputs = {n: gimbal.OrtValue.ortvalue_from_numpy(x, device) for n, x in feeds.items()}
        self.binding.bind_ortvalue_output("output", self.output)
        for name, value in self.inputs.items():
            self.binding.bind_ortvalue_input(name, value)

    def load(self, feeds: Feeds) -> None:
        for name, array in feeds.items():
            self.inputs[name].update_inplace(array)
        self.output.update_inplace(self.spoiled)

    def run(self) -> None:
        self.session.run_with_iobinding(self.binding)

    def result(self) -> np.ndarray:
        return self.output.numpy()

    def run_from_host(self, feeds: Feeds) -> np.ndarray:
        return np.asarray(self.session.run(None, feeds)[0])


def median_milliseconds(call: Callable[[], object]) -> float:
    times: list[float] = []
    end = time.perf_counter() + SECONDS_EACH
    for _ in range(WARM_RUNS):
        if time.perf_counter() < end:
            call()
    end = time.perf_counter() + SECONDS_EACH
    while (start := time.perf_counter()) < end or len(times) < LEAST_RUNS:
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    error = np.linalg.norm(got - want) / np.linalg.norm(want) if got.shape == want.shape else np.inf
    return float(error if np.isfinite(error) else np.inf)


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


class Race:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.has_failed = args, False
        self.runners: dict[tuple[str, int], Runner] = {}  # To be recorded
        self.open_session = cache(self._open_session)
        draw = partial(draw_feeds, args.model, args.type, is_small=args.small)
        self.timed = {batch: draw(batch, seed=1) for batch in args.batches}
        self.checked = {batch: draw(batch, seed=2) for batch in args.batches}
        self.model = build_model(args.model, args.small).to(DEVICE).to(TORCH_TYPES[args.type])
        allow_tf32(False)
        exact = copy.deepcopy(self.model).float()
        self.wanted = {
            batch: Eager(exact, {name: widened(x) for name, x in feeds.items()}).result()
            for batch, feeds in self.checked.items()
        }
        allow_tf32(True)
        torch.backends.cudnn.benchmark = True

    def _open_session(self, way: str) -> gimbal.InferenceSession:
        session = gimbal.InferenceSession(self.args.file, providers=[PROVIDERS[way]])
        if PROVIDERS[way][0] not in session.get_providers():
            raise RuntimeError("the provider did not open")
        return session

    def make_runner(self, way: str, feeds: Feeds) -> Runner:
        if way in PROVIDERS:
            return Ours(self.open_session(way), way.partition("_")[0], feeds)
        kind = Graphed if way.startswith("graphed") else Eager
        if way.endswith("channels_last"):
            model: Any = copy.deepcopy(self.model)
            return kind(model.to(memory_format=torch.channels_last), feeds, channels_last=True)
        return kind(self.model, feeds)

    def write(self, file: str, text: str) -> None:
        with (self.args.results / file).open("a") as results:
            print(text, file=results)

    @contextmanager
    def surviving(self, row: Row | None = None) -> Iterator[None]:
        try:
            yield
        except Exception as cause:
            traceback.print_exc()
            self.has_failed = True
            if row:
                row.failure = str(cause)

    def measure(self, row: Row) -> None:
        timed, checked = self.timed[row.batch], self.checked[row.batch]
        start = time.perf_counter()
        runner = self.make_runner(row.way, timed)
        row.start_seconds = time.perf_counter() - start
        row.device_ms = median_milliseconds(runner.run)
        runner.load(checked)
        runner.run()
        results = [runner.result()]
        row.host_ms = median_milliseconds(partial(runner.run_from_host, timed))
        results.append(runner.run_from_host(checked))
        row.error = max(relative_error(got, self.wanted[row.batch]) for got in results)
        if isinstance(runner, Ours):
            reasons = [placement.reason for placement in runner.session.get_placements()]
            row.nodes_on_cpu = sum(reason not in (None, "shape arithmetic") for reason in reasons)
        if not (row.way == "cuda" and row.nodes_on_cpu):  # Whose slow runs would tell nothing
            self.runners[row.way, row.batch] = runner

    def enter(self, ways: list[str]) -> None:
        for way in ways:
            for batch in self.args.batches:
                row = Row(self.args.model, self.args.type, batch, way)
                with self.surviving(row):
                    self.measure(row)
                print(row, flush=True)
                self.write(ROWS, json.dumps(asdict(row)))

    def record(self) -> None:
        """After all the timing, since a profiler leaves launches slower."""
        for (way, batch), runner in self.runners.items():
            from_host = partial(runner.run_from_host, self.timed[batch])
            runs: dict[str, Callable[[], object]] = {"device": runner.run, "host": from_host}
            for place, run in runs.items() if way.startswith("cuda") else ():
                with self.surviving():
                    run()
                    calls = describe_calls(count_calls(run))
                    self.write(CALLS, f"{self.title(way, batch)}, values on the {place}: {calls}")
        for (way, batch), runner in reversed(self.runners.items()):
            if not way.startswith("eager"):
                with self.surviving():
                    runner.run()
                    title, events = self.title(way, batch), trace_device(runner.run)
                    self.write(KERNELS, f"{title}: {describe_kernels(events)}\n")
                    self.write(TIMELINE, f"{title}\n{describe_timeline(events)}\n")

    def title(self, way: str, batch: int) -> str:
        return f"{self.args.model} {self.args.type} batch {batch} {way}"


def widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype == np.float16 else array


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, required=True, help="a folder to append to")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--opencl", action="store_true", help="alone, and even if CUDA is there")
    args = parse_choice(parser)
    args.results.mkdir(parents=True, exist_ok=True)
    gimbal.preload_dlls()
    present = gimbal.get_available_providers()
    ours = [way for way, (name, _) in PROVIDERS.items() if name in present and way != "opencl"]
    theirs = ["eager", "graphed"] if DEVICE == "cuda" else ["eager"]
    theirs += [f"{way}_channels_last" for way in theirs if args.model == "resnet50"]
    with torch.inference_mode():
        race = Race(args)
        race.enter(["opencl"] if args.opencl else theirs + (ours or ["opencl"]))
        if DEVICE == "cuda" and ours and not args.opencl:
            race.record()
    sys.exit(race.has_failed)


if __name__ == "__main__":
    main()
