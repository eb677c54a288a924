"""A full disk or an interrupt, at the start, in the middle or at the end of a write."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from command import in_digits_folder, preloadable  # noqa: F401
from support import BUILD

pytestmark = pytest.mark.unsanitized
COMMANDS = [
    "fix digits.onnx -o new.onnx",
    "optimize digits.onnx -o labels.txt",
    "quantize digits.onnx -o new.onnx",
    "check digits.onnx --html page.html",
    "run digits.onnx seven.npy -o .",
]


@pytest.fixture(scope="module")
def preload(tmp_path_factory):
    return preloadable("failing_writes.c", tmp_path_factory.mktemp("preload"))


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("stop", "has_tmpfile"), [(0, 1), (0, 0), (signal.SIGINT, 1), (signal.SIGKILL, 1)]
)
def test_the_folder_stays_as_it_was(preload, command, stop, has_tmpfile):
    before = contents()
    settings = {"LD_PRELOAD": preload, "FAULT_SIGNAL": int(stop), "NO_TMPFILE": 1 - has_tmpfile}
    for at in (2**power for power in range(20)):
        environment = os.environ | {k: str(v) for k, v in (settings | {"FAULT_AT": at}).items()}
        done = subprocess.run(
            [BUILD / "gimbal", *command.split()],
            env=environment,
            capture_output=True,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        if done.returncode in (0, 3):
            break
        assert done.returncode == -stop if stop else "No space left on device" in done.stderr
        assert contents() == before
    assert at > 2 and len(contents().items() - before.items()) == 1
