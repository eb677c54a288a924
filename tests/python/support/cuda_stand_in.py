"""Running tests against the stand-ins for NVIDIA's libraries, which are in tests/gpu/stand_in.

They check and record our calls, and are never evidence of a GPU's answers or speed.

    @on_stand_in
    def test_one_wait():
        session = open_on("CUDAExecutionProvider", model)
        with settings(execute=0), recorded() as calls:
            session.run(None, feeds)
        assert len(calls.named("cuStreamSynchronize")) == 1

A setting is read each time it is needed. The provider asks about the device only once, so those
settings go to `on_stand_in`, and the others may also go to `settings`.

    execute=1               With 0, only copies are carried out, and memory starts as zeros
    memory=2**31            Bytes of each device
    devices=1, capability=90, units=132, driver_version=13000
    nvrtc_version=13000, architectures="75 80 86 ..."
    algorithms=1            With 0, cuBLASLt's heuristic finds nothing
    cudnn_operations=20     The most in a graph that has an engine: 1 forbids fusion, and 0 all
    cudnn_version=91900, cudnn_workspace=1000
    missing=""              Libraries that cannot be loaded, such as "cublasLt cudnn"
"""

import atexit
import contextlib
import ctypes
import faulthandler
import fcntl
import functools
import gc
import inspect
import io
import json
import os
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[3]
SOURCES = ROOT / "tests/gpu/stand_in"
BUILT = Path(os.environ.get("GIMBAL_BUILD", ROOT / "build")) / "stand_in"
HEADERS = os.environ.get("NVIDIA_HEADERS", "/usr/local/cuda/include")
# Each one's major version, and its sources. The driver comes first, since the others link to it.
LIBRARIES = {
    "cuda": (1, "record contexts memory streams kernels numbers products"),
    "nvrtc": (13, "nvrtc"),
    "cublas": (13, "cublas"),
    "cublasLt": (13, "cublas_lt"),
    "cudnn": (9, "cudnn_descriptors cudnn_rules cudnn_execute"),
}


def file_of(library):
    return f"lib{library}.so.{LIBRARIES[library][0]}"


@functools.cache
def build():
    BUILT.mkdir(parents=True, exist_ok=True)
    shared = [*SOURCES.glob("*.h"), ROOT / "providers/gpu/kernels/arguments.h", Path(__file__)]
    flags = "-std=c11 -D_GNU_SOURCE -O1 -g1 -shared -fPIC -Wall -Wextra -Wshadow -Werror"
    flags += " -Wno-unused-parameter -Wno-missing-field-initializers -Wl,-Bsymbolic,-z,defs"
    with (BUILT / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for library, (_, names) in LIBRARIES.items():
            target, sources = BUILT / file_of(library), [SOURCES / f"{n}.c" for n in names.split()]
            changed = max(path.stat().st_mtime for path in sources + shared)
            if target.exists() and target.stat().st_mtime > changed:
                continue
            needed = "-l:libOpenCL.so.1" if library == "cuda" else BUILT / file_of("cuda")
            command = ["cc", *flags.split(), "-isystem", HEADERS, f"-I{ROOT}/providers", *sources]
            command += [needed, "-lm", f"-Wl,-soname,{target.name}", "-o", target]
            subprocess.run(command, check=True)


def variables(values):
    return {f"STAND_IN_{name.upper()}": str(value) for name, value in values.items()}


def environment(folder, missing="", **values):
    """For a process that uses the stand-ins, and keeps its record in the folder."""
    build()
    # The loader stops at an empty file, and so does not go on to a real library.
    for library in missing.split():
        for version in (LIBRARIES[library][0], 12):
            Path(folder, f"lib{library}.so.{version}").touch()
    record = Path(folder, "calls.jsonl")
    record.touch()
    paths = {"LD_LIBRARY_PATH": f"{folder}:{BUILT}", "PYTHONPATH": os.pathsep.join(sys.path)}
    return os.environ | paths | variables(values | {"record": record})


class Calls(list):
    """A dictionary for each call: its name under "call", and what the stand-in noted."""

    def named(self, *names):
        return Calls(call for call in self if call["call"] in names)

    def counts(self):
        return Counter(call["call"] for call in self)

    def violations(self):
        return [f"{call['call']}: {call['violation']}" for call in self if "violation" in call]


def read_calls(record, start=0):
    with open(record, "rb") as file:
        file.seek(start)
        return Calls(json.loads(line) for line in file if line.endswith(b"\n"))


def run_command(command, **values):
    """Runs a program with the stand-ins. Returns the finished process and its calls."""
    with tempfile.TemporaryDirectory() as folder:
        given = environment(folder, **values)
        done = subprocess.run(command, env=given, text=True, capture_output=True)
        calls = read_calls(given["STAND_IN_RECORD"])
    assert not calls.violations(), calls.violations()
    return done, calls


class Worker:
    """A process with the stand-ins, which runs one test after another."""

    def __init__(self, values):
        self.folder = tempfile.TemporaryDirectory()
        self.connection, other_end = Pipe()
        script = f"import cuda_stand_in; cuda_stand_in.serve({other_end.fileno()})"
        self.process = subprocess.Popen(
            [sys.executable, "-c", script],
            env=environment(self.folder.name, **values),
            pass_fds=[other_end.fileno()],
        )
        other_end.close()
        atexit.register(self.close)

    def run(self, test, arguments):
        """Returns what went wrong, if anything."""
        self.connection.send((inspect.getfile(test), test.__module__, test.__name__, arguments))
        try:
            return self.connection.recv()
        except EOFError:
            return f"the process with the stand-ins ended with status {self.process.wait()}"

    def close(self):
        self.connection.close()
        self.process.wait()
        self.folder.cleanup()


workers = {}


def on_stand_in(test=None, **values):
    """Runs the test in a process with the stand-ins, and fails it if a call breaks a rule.

    Tests with the same settings share a process, until one fails. Arguments are pickled.
    """
    if test is None:
        return functools.partial(on_stand_in, **values)

    @functools.wraps(test)
    def in_worker(**arguments):
        key = frozenset(values.items())
        worker = workers.pop(key, None) or Worker(values)
        if fault := worker.run(test, arguments):
            worker.close()
            pytest.fail(fault, pytrace=False)
        workers[key] = worker

    return in_worker


def serve(descriptor):
    faulthandler.enable()
    connection = Connection(descriptor)
    with contextlib.suppress(EOFError):
        while True:
            connection.send(run_test(*connection.recv()))


def run_test(file, module, name, arguments):
    faults = []
    with recorded() as calls:
        try:
            if module not in sys.modules:  # Imported by pytest, its assertions show their values
                with contextlib.redirect_stdout(io.StringIO()):
                    pytest.main([file, "--collect-only", "-s", "-p", "no:faulthandler"])
            inspect.unwrap(getattr(sys.modules[module], name))(**arguments)
        except (Exception, pytest.fail.Exception):
            faults.append(traceback.format_exc())
        gc.collect()
    faults += (Counter(calls.violations()) - expected_violations).keys()
    expected_violations.clear()
    sys.stdout.flush()
    return "\n".join(faults)


# The rest is for use inside a test.

expected_violations = Counter()


@contextlib.contextmanager
def recorded():
    """Gives a list that holds the block's calls once the block has ended."""
    record = os.environ["STAND_IN_RECORD"]
    calls, start = Calls(), os.path.getsize(record)
    try:
        yield calls
    finally:
        calls += read_calls(record, start)


@contextlib.contextmanager
def settings(**values):
    before = {name: os.environ.get(name) for name in variables(values)}
    os.environ.update(variables(values))
    try:
        yield
    finally:
        for name, value in before.items():
            del os.environ[name]
            os.environ.update({} if value is None else {name: value})


@contextlib.contextmanager
def failing(name, error, after=0):
    """The named function returns the error once, after that many calls. The block must reach it."""
    call("stand_in_plan_failure", name.encode(), error, after)
    try:
        with recorded() as calls:
            yield
    finally:
        call("stand_in_plan_failure", b"", 0, 0)
    assert len(calls.named(name)) > after, f"{name} was not called often enough to fail"


@contextlib.contextmanager
def violating(text):
    """The block must break one rule, whose message has the text."""
    with recorded() as calls:
        yield
    assert [text in message for message in calls.violations()] == [True], calls.violations()
    expected_violations.update(calls.violations())


def live():
    """Counts "device bytes", "pinned bytes", "pending work" and each kind of handle."""
    gc.collect()
    with recorded() as calls:
        call("stand_in_count_live")
    (counts,) = calls.named("stand_in_count_live")
    return Counter({kind: count for kind, count in counts.items() if kind != "call" and count})


def source_of(launch):
    """The text of the kernel that a recorded cuLaunchKernel ran."""
    loads = read_calls(os.environ["STAND_IN_RECORD"]).named("cuModuleLoadData")
    return next(load["source"] for load in loads if load.get("kernel") == launch["kernel"])


def call(name, *arguments):
    """Calls a stand-in as another library would, and returns the status. An array is a pointer."""

    def converted(value):
        if hasattr(value, "ctypes"):
            return value.ctypes
        return ctypes.c_int64(value) if isinstance(value, int) else value

    library = max((known for known in LIBRARIES if name.startswith(known)), key=len, default="cuda")
    return getattr(ctypes.CDLL(file_of(library)), name)(*map(converted, arguments))


def create(name, *arguments):
    """Calls a function that gives a handle or an address in its first argument."""
    result = ctypes.c_uint64()
    assert call(name, ctypes.byref(result), *arguments) == 0
    return result.value


@contextlib.contextmanager
def current_context(device=0):
    call("cuInit", 0)
    call("cuCtxPushCurrent_v2", create("cuDevicePrimaryCtxRetain", device))
    try:
        yield
    finally:
        create("cuCtxPopCurrent_v2")


def upload(array):
    address = create("cuMemAlloc_v2", array.nbytes)
    call("cuMemcpy", address, array, array.nbytes)
    return address


def download(address, like):
    array = np.empty_like(like)
    call("cuMemcpy", array, address, array.nbytes)
    return array
