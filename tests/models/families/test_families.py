"""onnxruntime-genai gives the same logits on Gimbal as on ONNX Runtime, for build.py's models."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

MODELS = sorted(Path(os.environ["GIMBAL_FAMILIES"]).iterdir())
LIBRARY = Path(os.environ["GIMBAL_BUILD"], "compat", "libonnxruntime.so").resolve()


def generate(model, batch, result, *options):
    command = [sys.executable, Path(__file__).with_name("generate.py"), model, str(batch), result]
    done = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-1000:]
    with np.load(result) as saved:
        return saved["logits"], list(saved["libraries"])


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_a_prompt_and_twenty_tokens(model, batch, tmp_path):
    want, theirs = generate(model, batch, tmp_path / "want.npz")
    got, ours = generate(model, batch, tmp_path / "got.npz", "--gimbal")
    assert ours == [str(LIBRARY)] != theirs
    errors = np.linalg.norm(got - want, axis=2) / np.linalg.norm(want, axis=2)
    if model.name.endswith("int4"):
        # Activations of 8 bits are rounded differently, and now and then pick another expert.
        assert np.quantile(errors, 0.8) < 0.05
    else:
        assert errors.max() < 1e-4
