"""Run clients that we did not write on ONNX Runtime and on Gimbal; compare results and times.

Needs requirements.txt, `pip install --no-deps silero-vad`, models from Hugging Face, and ONNX
Runtime's headers under ORT_PREFIX. GIMBAL_BUILD is the build folder, with the Python module in it.
The tasks' inputs are made once, in its `client-inputs` folder.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from tasks import ROOT, all_tasks

BUILD = Path(os.environ.get("GIMBAL_BUILD", ROOT / "build")).resolve()
INPUTS = BUILD / "client-inputs"
QUIET = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
}


def link_all_but_ort(folder):
    """Fills the folder with links to the installed packages."""
    folder.mkdir()
    for packages in (Path(entry) for entry in sys.path if entry.endswith("-packages")):
        for package in packages.iterdir():
            link = folder / package.name
            if package.name.partition("-")[0] != "onnxruntime" and not link.exists():
                link.symlink_to(package)
    return folder


def perform(name, runtime, has_ort=True):
    """In a process and a folder of its own. Gives the result and the time."""
    with tempfile.TemporaryDirectory() as folder:
        path = [Path(__file__).resolve().parent, BUILD / "python"]
        if not has_ort:
            path.append(link_all_but_ort(Path(folder, "packages")))
        variables = {"PYTHONPATH": os.pathsep.join(map(str, path)), "YOLO_CONFIG_DIR": folder}
        script = f"import tasks; tasks.perform({name!r}, {runtime!r}, {str(INPUTS)!r}, 'result')"
        command = [sys.executable, *([] if has_ort else ["-S"]), "-c", script]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
        )
        assert done.returncode == 0, f"on {runtime}:\n{done.stdout}{done.stderr}"
        return pickle.loads(Path(folder, "result").read_bytes())


def assert_same(got, want, tolerance):
    """Text and integers are equal. The floats are all small, so the tolerance is absolute."""
    if isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()), tolerance)
    elif isinstance(want, list | tuple):
        assert want
        for got_item, want_item in zip(got, want, strict=True):
            assert_same(got_item, want_item, tolerance)
    elif isinstance(want, str | int):
        assert got == want, f"{got!r}, but {want!r} on ONNX Runtime"
    elif np.asarray(want).dtype == object:
        assert_same(got.tolist(), want.tolist(), tolerance)
    else:
        assert np.size(want) > 0
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, strict=True)


def compare(name, task):
    from inputs import provide  # Hugging Face's client reads the environment when it is imported.

    for each in task.inputs:
        provide(each, INPUTS)
    (want, theirs), (got, ours) = perform(name, "onnxruntime"), perform(name, "gimbal")
    print(f"{name:24}{theirs * 1e3:9.2f}{ours * 1e3:12.2f}{theirs / ours:7.2f}", flush=True)
    assert_same(got, want, task.tolerance)
    if task.also_without_ort:
        assert_same(perform(name, "gimbal", has_ort=False)[0], want, task.tolerance)


def main():
    os.environ.update(QUIET)
    tasks = all_tasks()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"among {', '.join(tasks)}")
    names = parser.parse_args().names or list(tasks)

    print(f"{'client':24}{'ORT, ms':>9}{'Gimbal, ms':>12}{'ratio':>7}", flush=True)
    failed = 0
    for name in names:
        try:
            compare(name, tasks[name])
        except (AssertionError, ValueError, subprocess.CalledProcessError) as error:
            failed += 1
            print(f"FAIL {name}: {error}", flush=True)
    print(f"{len(names) - failed} passed, {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
