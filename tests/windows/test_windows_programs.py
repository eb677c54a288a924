"""The C tests, the example, ONNX Runtime's C++ interface and the Python module."""

import subprocess
import sys
from pathlib import Path

import pytest

import onnx

ROOT = Path(__file__).resolve().parents[2]
TOUR = ROOT / "tests/api_tour"
ABOUT_SIGNALS = ("test_amx", "test_mapping")


@pytest.mark.parametrize(
    "name",
    sorted(path.stem for path in ROOT.glob("tests/*/test_*.c") if path.stem not in ABOUT_SIGNALS),
)
def test_c_program(run, name):
    assert "ok " in run(f"tests/{name}.exe", folder=ROOT)


def test_the_api_tour(run, folder):
    subprocess.run([sys.executable, TOUR / "models.py", folder], check=True)
    count = sum(source.read_text("utf-8").count("\nCHECK(") for source in TOUR.glob("*.cpp"))
    assert run("api_tour.exe", ".", "work").splitlines()[-1] == f"{count} passed, 0 failed"


def test_the_python_module(run, folder):
    endless = """
        <ir_version: 8, opset_import: ["" : 17]>
        endless () => (float y) <bool yes = {1}, float start = {0}> {
            y = Loop ("", yes, start) <body = trip (int64 i, bool a, float x) => (bool b, float z) {
                b = Identity (a)
                z = Cos (x)
            }>
        }"""
    integers = """
        <ir_version: 8, opset_import: ["" : 17]>
        integers (int64[1] a, int32[1] b) => (int64[1] c, int32[1] d) { c = Neg (a) d = Neg (b) }"""
    failing = """
        <ir_version: 8, opset_import: ["" : 17, "tests" : 1, "example" : 1]>
        failing (float[2,3] x) => (float[2,3] y) {
            a = tests.Fail (x)
            y = example.Scale <by = 2.0> (a)
        }"""
    for model in map(onnx.parser.parse_model, (endless, integers, failing)):
        onnx.save(model, f"{model.graph.name}.onnx")
    run(
        "../windows-libraries/packages/python.exe",
        "-X",
        "utf8",
        Path(__file__).with_name("module_checks.py"),
        ROOT / "build/windows/python",
        ROOT / "build/windows-libraries/site",
    )
