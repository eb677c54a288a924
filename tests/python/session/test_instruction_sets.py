"""The names that GIMBAL_ISA takes."""

import numpy as np
import pytest
from gimbal.capi.onnxruntime_pybind11_state import InvalidArgument
from support import assert_same, make_model, node, open_session, run

FEEDS = {"x": np.float32([-1, 2])}
MODEL = make_model([node("Relu", "x")], FEEDS)


@pytest.fixture(autouse=True)
def set_is_chosen():
    """A process chooses once, and these tests must not choose for those that follow."""
    run(MODEL, FEEDS)


@pytest.mark.parametrize("name", ["avx3", "AVX2", "avx2 "])
def test_an_unknown_name_is_an_error_when_a_session_is_made(name, monkeypatch):
    monkeypatch.setenv("GIMBAL_ISA", name)
    with pytest.raises(InvalidArgument, match=f'GIMBAL_ISA is "{name}", but must be'):
        open_session(MODEL)


@pytest.mark.parametrize("name", ["", "plain", "avx2", "avx512", "avx512_bf16", "amx", "neon"])
def test_a_known_name_is_taken_on_any_processor(name, monkeypatch):
    monkeypatch.setenv("GIMBAL_ISA", name)
    assert_same(run(MODEL, FEEDS), [np.float32([0, 2])])
