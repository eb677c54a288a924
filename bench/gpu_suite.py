"""Everything that needs a GPU, within a time limit: `make test-gpu`. Never run on a GPU.

It builds Gimbal for the Python that runs it, exports models with random weights, runs the tests of
each GPU provider, races PyTorch, and records the driver's calls and each kernel's time. Each stage
is a process of its own, and the others go on if it fails. Nothing is downloaded or installed. It
needs CMake, a C and a C++ compiler, and torch, torchvision, transformers, onnx 1.23 or later,
onnxruntime, pytest and pytest-xdist.
"""

import argparse
import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import gpu_report as report

ROOT = Path(__file__).resolve().parents[1]
CORES = len(os.sched_getaffinity(0))
MOST_TEST_WORKERS = 12  # Each has a context on the GPU
TESTS_SHARE = 0.4  # Of the time that building leaves
GRACE_SECONDS = 13  # For pytest to print its failures, after waiting 10 for a worker that hangs
SECONDS_FOR_OPENCL = 45  # Beside CUDA or ROCm, it is timed only while so many are left
DESCRIBE = """
import gimbal, torch
print("Providers:", *gimbal.get_available_providers())
if torch.cuda.is_available() and gimbal.get_device() != "GPU":
    raise SystemExit("PyTorch has a GPU, but Gimbal has neither CUDA nor ROCm")
gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU"
print(f"PyTorch {torch.__version__} on {gpu}, cuDNN {torch.backends.cudnn.version()}")
"""
Command = list[str | Path]


class Suite:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.start = args, time.monotonic()
        self.results: Path = args.results
        self.faults: list[str] = []
        self.settings = {
            "PYTHONPATH": str(args.build / "python"),
            "PYTHONUNBUFFERED": "1",
            "PYTHONFAULTHANDLER": "1",
            "GIMBAL_BUILD": str(args.build),
            "GIMBAL_MODELS": str(args.models),
            "HF_HUB_OFFLINE": "1",
            "ORT_DISABLE_TELEMETRY": "1",
            "MAKEFLAGS": "-s",
        }

    def seconds_left(self) -> float:
        return float(self.args.seconds - GRACE_SECONDS - (time.monotonic() - self.start))

    def run(
        self, name: str, command: Command, seconds: float, log: str = report.STAGE_LOG, **more: str
    ) -> str | None:
        """Returns what the stage printed, or None if it failed."""
        start, verdict = time.monotonic(), "had no time"
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            if seconds > 0:
                verdict = run_limited(command, os.environ | self.settings | more, output, seconds)
            output.seek(0)
            text = output.read()
        with (self.results / log).open("a") as file:
            file.write(f"==== {name}: {shlex.join(map(str, command))}\n{text}\n")
        print(f"{name}: {verdict} after {time.monotonic() - start:.0f} s", flush=True)
        if verdict == "done":
            return text
        self.faults.append(f"{name} {verdict}: {text.strip().rpartition(chr(10))[2]:.200}")
        return None

    def build(self) -> bool:
        folder = self.args.build
        options = ["-DGIMBAL_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}"]
        configure: Command = [
            "cmake",
            "-S",
            ROOT,
            "-B",
            folder,
            "-DGIMBAL_OPTIONAL_LIBRARIES=OFF",
            *options,
        ]
        targets = ["--target", "gimbal_python", "gimbal_providers", "gimbal_command"]
        build: Command = ["cmake", "--build", folder, "-j", str(CORES), *targets]
        stages = {"configure": configure, "build": build}
        return all(self.run(*stage, self.seconds_left()) is not None for stage in stages.items())

    def race_choices(self) -> dict[str, Command]:
        small = ["--small"] if self.args.small else []
        return {
            f"{model} {type_name}": [model, type_name, self.file_of(model, type_name), *small]
            for model in report.MODELS
            for type_name in report.TYPES
        }

    def file_of(self, model: str, type_name: str) -> Path:
        return Path(self.args.build, "raced", f"{model}_{type_name}.onnx")

    def prepare(self) -> bool:
        """Exports the models while Gimbal is being built."""
        models = self.args.models
        scripts: dict[str, Command] = {
            f"export {name}": ["bench/gpu_models.py", *choice]
            for name, choice in self.race_choices().items()
        }
        scripts["write the conformance cases"] = ["tests/python/support/conformance_suite.py"]
        if not self.args.small:
            names = ["resnet18", "mobilenet_v2", "minilm"]
            scripts["export classifiers and minilm"] = ["bench/export_models.py", models, *names]
            names = ["yolo", "unet", "gru"]
            scripts["export other kinds"] = ["bench/export_wide.py", models / "wide", *names]

        def export(name: str) -> None:
            command = [sys.executable, *scripts[name]]
            self.run(name, command, self.seconds_left() / 3, OMP_NUM_THREADS="2")

        with ThreadPoolExecutor(max(CORES - 4, 2)) as pool:
            is_built = pool.submit(self.build)
            list(pool.map(export, scripts))
            return is_built.result()

    def test(self) -> None:
        files = ["tests/python/providers", "tests/models/test_providers.py"]
        files.append("tests/models/test_pytorch_memory.py")
        workers = ["-n", str(min(CORES, MOST_TEST_WORKERS)), "--max-worker-restart", "99"]
        seconds = self.seconds_left() * (TESTS_SHARE if "race" in self.args.stages else 1)
        options = ["--only-gpus", "-vv", "--continue-on-collection-errors", "--durations", "10"]
        options += ["--dist", "worksteal", "-k", self.args.k]
        command: Command = [sys.executable, "-m", "pytest", *files, *workers, *options]
        self.run("tests", command, seconds, report.TEST_LOG)

    def race(self, has_second_provider: bool) -> None:
        """One at a time. Each may take half as much again as its share of what is left."""
        start: Command = [sys.executable, "bench/gpu_race.py"]
        end: Command = ["--results", self.results]
        end += ["--batches", "1", "2"] if self.args.small else []
        choices = self.race_choices()
        for index, (name, choice) in enumerate(choices.items()):
            share = min(1.5 / (len(choices) - index), 1)
            self.run(f"race {name}", start + choice + end, self.seconds_left() * share)
        for name, choice in choices.items() if has_second_provider else ():
            if self.seconds_left() > SECONDS_FOR_OPENCL:
                command = start + choice + end + ["--opencl"]
                self.run(f"time {name} on OpenCL", command, self.seconds_left())

    def summarize(self, machine: str) -> str:
        log = self.results / report.TEST_LOG
        tests, failed = report.summarize_tests(log.read_text() if log.exists() else "")
        rows = report.read_rows(self.results / report.ROWS)
        table, missed = report.summarize_race(rows) if rows else ([], [])
        self.faults += failed + missed
        faults = [f"FAILED {fault}" for fault in self.faults]
        ending = f"{len(faults)} faults in {time.monotonic() - self.start:.0f} s"
        return "\n".join([machine, *tests, *table, *faults, f"{ending}; see {self.results}\n"])


def run_limited(
    command: Command, environment: dict[str, str], output: IO[str], seconds: float
) -> str:
    """Returns how it ended. None of its processes is left."""
    try:
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=output, stderr=output, process_group=0
        )
    except OSError as cause:
        print(cause, file=output)
        return "did not start"
    try:
        status = process.wait(seconds)
        return f"ended with status {status}" if status else "done"
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        return "ran out of time"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def absolute(text: str) -> Path:
    return Path(text).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=absolute, default=ROOT / "build/gpu")
    parser.add_argument("--models", type=absolute, default=ROOT / "build/models")
    parser.add_argument("--results", type=absolute, default=ROOT / "build/gpu/results")
    parser.add_argument("--seconds", type=float, default=570, help="for everything together")
    parser.add_argument("--stages", nargs="+", choices=["tests", "race"], default=["tests", "race"])
    parser.add_argument("-k", default="", help="picks tests, as in pytest")
    parser.add_argument("--small", action="store_true", help="small models, to try the script")
    suite = Suite(args := parser.parse_args())
    args.results.mkdir(parents=True, exist_ok=True)
    for file in report.APPENDED:
        (args.results / file).unlink(missing_ok=True)
    machine = ""
    if suite.prepare():
        suite.run("list providers", [args.build / "gimbal", "providers"], suite.seconds_left() / 8)
        describe: Command = [sys.executable, "-c", DESCRIBE]
        machine = suite.run("describe", describe, suite.seconds_left() / 8) or ""
        if "tests" in args.stages:
            suite.test()
        if "race" in args.stages:
            suite.race(bool(re.search(r"(CUDA|ROCM)Execution.*OpenCL", machine)))
    summary = suite.summarize(machine.strip())
    (args.results / report.SUMMARY).write_text(summary)
    print(f"\n{summary}", end="")
    sys.exit(bool(suite.faults))


if __name__ == "__main__":
    main()
