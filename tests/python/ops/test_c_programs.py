"""The cmocka programs, so that one command counts all tests."""

import subprocess

import pytest
from support import BUILD, ROOT


@pytest.mark.unsanitized  # ctest runs them there, with the leak checker on
@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("tests/c/test_*.c")))
def test_program(name):
    done = subprocess.run([BUILD / "tests" / name], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
