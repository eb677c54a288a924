"""check and fix on generated cases and on real exports, with ONNX Runtime as the oracle."""

import json

import axis_cases  # noqa: F401
import axis_one_row_cases  # noqa: F401
import axis_rare_cases  # noqa: F401
import pytest
from axis_builder import CASES, write
from axis_judge import judge
from support import ROOT

EXPORTS = ROOT / "tests" / "exports" / "sample"
SEEDS = [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("spec", CASES, ids=lambda spec: spec.name)
def test_generated_case(spec, seed, tmp_path):
    case = write(spec, seed, tmp_path)
    assert not judge(case, tmp_path / case["file"])


@pytest.mark.parametrize(
    "case", json.loads((EXPORTS / "cases.json").read_text()), ids=lambda case: case["name"]
)
def test_real_export(case):
    assert not judge(case, EXPORTS / case["file"])
