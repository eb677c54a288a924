"""What a task is, and the process that does one.

A task is a function that loads a program written for ONNX Runtime, and returns the work to be
timed. Its parameters name the folders of inputs.py that it needs.
"""

import importlib
import inspect
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
SENTENCE = "The ship kept its course through the storm, and reached the harbour before dawn."
TEXTS = [SENTENCE[: 10 * count] * count for count in range(1, 9)]
SPEECH_RATE = 16000


@dataclass(frozen=True)
class Task:
    load: Callable
    tolerance: float = 1e-3  # For floats
    also_without_ort: bool = False  # Gimbal does it again where ONNX Runtime is not installed.

    @property
    def inputs(self):
        return list(inspect.signature(self.load).parameters)


TASKS = {}


def task(**settings):
    def register(load):
        TASKS[load.__name__] = Task(load, **settings)
        return load

    return register


def all_tasks():
    for module in ("applications", "toolchains"):
        importlib.import_module(module)
    return TASKS


def engines():
    """Of the files that this process has loaded, whether each engine is Gimbal."""
    files = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    marks = ("/libonnxruntime.so", "/onnxruntime_pybind11_state", "/gimbal/_native")
    found = [Path(file) for file in files if any(mark in file for mark in marks)]
    return {b"Gimbal" in file.read_bytes() for file in found}


def perform(name, runtime, inputs, result_file):
    if runtime == "gimbal":
        importlib.import_module("gimbal").replace_onnxruntime()
    chosen = all_tasks()[name]
    work = chosen.load(*(Path(inputs, each) for each in chosen.inputs))
    result, times = work(), []
    while len(times) < 3 or (len(times) < 100 and sum(times) < 0.5):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    # Both runs would agree if the replacement had failed.
    assert engines() == {runtime == "gimbal"}
    Path(result_file).write_bytes(pickle.dumps((result, min(times))))
