"""Elementwise chains and moves in which a thread takes several neighboring elements."""

import pytest
from gpu_bundle_cases import CASES
from provider_support import fallbacks, open_on
from support import assert_same, run_reference

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", CASES)
def test_case(provider, name):
    if provider.is_plain_cuda:
        pytest.skip("only the fast path has bundles")
    model, feeds = CASES[name]
    session = open_on(provider, model, "ORT_DISABLE_ALL")
    assert not fallbacks(session)
    assert_same(session.run(None, feeds), run_reference(model, feeds), atol=1e-6)
