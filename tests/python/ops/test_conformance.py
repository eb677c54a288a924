"""The conformance suite of the `onnx` package, with the optimizer on and off."""

import re

import pytest
from backend_cases import run_case
from conformance_suite import all_cases
from support import ROOT

# Their expected values are one draw from a random generator.
RANDOM = re.compile(r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?")
MANUAL = (ROOT / "docs" / "conformance.md").read_text()
CASES = [case for case in all_cases() if not RANDOM.fullmatch(case.name)]


def names_in(pattern):
    """As a shell expands braces."""
    if group := re.search(r"\{(.*?)\}", pattern):
        for word in group[1].split(","):
            yield from names_in(pattern.replace(group[0], word, 1))
    else:
        yield pattern


# A case is excused only by having its reason in the manual, and only while it fails.
EXCUSED = {name for pattern in re.findall(r"`(test_[^`]+)`", MANUAL) for name in names_in(pattern)}


def cases():
    for case in CASES:
        marks = [pytest.mark.xfail(strict=True)] if case.name in EXCUSED else []
        yield pytest.param(case, id=case.name, marks=marks)


def test_the_manual_counts_the_cases():
    assert {case.name for case in CASES} >= EXCUSED
    assert f"| All | {len(CASES):,} | {len(CASES) - len(EXCUSED):,} |" in MANUAL


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"], ids=["plain", "optimized"])
@pytest.mark.parametrize("case", list(cases()))
def test_case(case, level):
    run_case(case, level)
