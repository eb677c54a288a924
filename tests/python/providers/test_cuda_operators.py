"""What the further operators ask of CUDA. The stand-ins only count calls here."""

import pytest
from cuda_stand_in import on_stand_in, recorded, settings
from gpu_operator_cases import CASES
from provider_support import fallbacks, open_on

pytestmark = pytest.mark.slow
CUDA = "CUDAExecutionProvider"
# Calls of cuBLASLt, and launches of our own kernels.
COUNTS = {
    "lstm_in_one_launch": (1, 2),
    "lstm_by_steps": (1, 1 + 3),
    "gru_that_resets_first_by_steps": (1, 1 + 2 * 3),
    "rnn_with_too_many_steps": (1, 2),
    "transposed_plane": (1, 1),
    "transposed_planes_apart": (0, 1),
    "resized_plane": (0, 1),
}


@pytest.mark.parametrize("name", COUNTS)
@on_stand_in
def test_calls_of_a_steady_run(name):
    model, feeds = CASES[name]
    options = {"fast_path": 1, "enable_cudnn": 0, "enable_cuda_graph": 0}
    with settings(execute=0):
        session = open_on([(CUDA, options)], model)
        session.run(None, feeds)
        with recorded() as calls:
            session.run(None, feeds)
    counts = calls.counts()
    assert (counts["cublasLtMatmul"], counts["cuLaunchKernel"]) == COUNTS[name]


@on_stand_in
def test_none_runs_without_fast_path():
    for model, _ in CASES.values():
        left = fallbacks(open_on(CUDA, model, "ORT_DISABLE_ALL"))
        assert len(left) == sum(each.op_type != "Unsqueeze" for each in model.graph.node)
        assert {place.reason for place in left} == {
            f"{CUDA}: its kernel needs the option fast_path"
        }
