"""The conformance suite that the `onnx` package ships, with the optimizer on and off."""

import re
from pathlib import Path

import pytest
from backend_cases import run_case
from support import ROOT

import onnx

SUITE = Path(onnx.__file__).parent / "backend" / "test" / "data"
FOLDERS = ("node", "simple", "pytorch-converted", "pytorch-operator")
# Their expected values are one draw from a random generator.
RANDOM = re.compile(r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?")
# A case is excused only by having its reason in the manual, and only while it fails.
EXCUSED = set(re.findall(r"`(test_\w+)`", (ROOT / "docs" / "conformance.md").read_text()))


def cases():
    for name in FOLDERS:
        for model in sorted((SUITE / name).glob("*/model.onnx")):
            case = model.parent
            marks = [pytest.mark.xfail(strict=True)] if case.name in EXCUSED else []
            if not RANDOM.fullmatch(case.name):
                yield pytest.param(case, id=case.name, marks=marks)


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"], ids=["plain", "optimized"])
@pytest.mark.parametrize("case", list(cases()))
def test_case(case, level):
    run_case(case, level)
