"""One program, linked to ONNX Runtime, passes the same checks on both libraries."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import BUILD, ROOT

pytestmark = pytest.mark.slow
SOURCES = ROOT / "tests/api_tour"


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    folder, prefix = tmp_path_factory.mktemp("tour"), Path(os.environ["ORT_PREFIX"])
    subprocess.run([sys.executable, SOURCES / "models.py", folder], check=True)
    # As one unit, so that ONNX Runtime's large header is read once.
    unit = "".join(f'#include "{source}"\n' for source in sorted(SOURCES.glob("*.cpp")))
    command = ["c++", "-std=c++17", "-pthread", "-xc++", "-", "-o", folder / "api_tour"]
    command += ["-I", prefix / "include/onnxruntime/core/session", "-L", prefix / "lib"]
    command += ["-lonnxruntime", f"-Wl,-rpath-link,{prefix / 'lib'}"]
    subprocess.run(command, input=unit, text=True, check=True)
    return folder


@pytest.mark.parametrize("runtime", ["gimbal", "onnxruntime"])
def test_every_check_passes(tour, tmp_path, runtime):
    libraries = BUILD / "compat" if runtime == "gimbal" else Path(os.environ["ORT_PREFIX"]) / "lib"
    assert (libraries / "libonnxruntime.so.1").exists()
    done = subprocess.run(
        [tour / "api_tour", tour, tmp_path],
        env=os.environ | {"LD_LIBRARY_PATH": str(libraries)},
        text=True,
        capture_output=True,
    )
    count = sum(source.read_text().count("\nCHECK(") for source in SOURCES.glob("*.cpp"))
    verdicts = [line for line in done.stdout.splitlines() if not line.startswith("ok ")]
    assert verdicts == [f"{count} passed, 0 failed"], "\n".join(verdicts)
    assert not done.stderr  # The loader warns there of a version that it misses
