"""Runs what `make test-windows` has built: under Wine, or on Windows itself."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/windows"


def wine_command():
    """With random addresses, a new process's heap can lie on a page that Wine needs."""
    fixed = ["setarch", "--addr-no-randomize"]  # Which containers may forbid
    return [*fixed, "wine"] if subprocess.run([*fixed, "true"]).returncode == 0 else ["wine"]


WINE = [] if sys.platform == "win32" else wine_command()


@pytest.fixture(scope="session", autouse=True)
def wine():
    """One server for all the tests, which would otherwise start anew for each program."""
    if not WINE:
        yield
        return
    prefix = ROOT / "build/wine"
    prefix.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WINEPREFIX", str(prefix))
        patch.setenv("WINEDEBUG", "-all")
        patch.setenv("WINEDLLOVERRIDES", "mscoree,mshtml,winedbg.exe=")  # No .NET, and no dialogs
        patch.setenv("LC_ALL", "C.UTF-8")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(["wineserver", "--persistent=60"], **quiet)
        subprocess.run([*WINE, "wineboot"], check=True, **quiet)
        yield
        subprocess.run(["wineserver", "--kill"])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with the example in it. Its name fits no single code page."""
    path = shutil.copytree(ROOT / "examples/digits", tmp_path / "é 모델 🙂")
    monkeypatch.chdir(path)
    return path


@pytest.fixture
def run():
    """Runs a program of the build, which must end with `status`, and returns what it printed."""

    def run(program, *words, status=0, folder=None, **variables):
        done = subprocess.run(
            [*WINE, BUILD / program, *words],
            cwd=folder,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=600,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    return run
