import pytest
from backend_cases import run_case
from regressions.case import CASES, write_case
from support import LEVELS


@pytest.mark.parametrize("build", CASES, ids=lambda build: build.__name__)
def test_case(build, tmp_path):
    write_case(tmp_path, build.__doc__ or "", build())
    for level in LEVELS:
        run_case(tmp_path, level)
