"""Models run on each provider that is present, and agree with the CPU path.

GIMBAL_MODELS is the folder of export_models.py. GIMBAL_WIDE_MODELS is that of export_wide.py, and
GIMBAL_LANGUAGE_MODELS has smollm2_q4f16, from the command in bench/language_models.py with
`-e webgpu`. Those two are `wide` and `language` in the first by default. Absent models are skipped.
"""

import json
import os
from pathlib import Path

import gimbal
import numpy as np
import pytest
from provider_models import find_models
from provider_support import CPU, fallbacks, open_on
from workloads import load_calls

import onnx

FOLDER = Path(os.environ["GIMBAL_MODELS"])
WIDE = Path(os.environ.get("GIMBAL_WIDE_MODELS", FOLDER / "wide"))
LANGUAGE = Path(os.environ.get("GIMBAL_LANGUAGE_MODELS", FOLDER / "language"))
MODELS = find_models(FOLDER)
OPENVINO = "OpenVINOExecutionProvider"
MOST_ON_CPU = 0.05
# Of an output's error, relative to its norm. Random weights magnify TF32's rounding a hundredfold.
FLOAT32, TF32, FLOAT16 = 2e-4, 5e-2, 1e-2


def assert_close(results, wanted, tolerance):
    for got, want in zip(results, wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        got, want = got.astype(np.float64), want.astype(np.float64)
        assert np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)


def open_both(provider, source, reference=None):
    """The provider warns of a run that it leaves to the CPU."""
    session = open_on(provider, source, threads=2, log_severity_level=2)
    return session, open_on(CPU, reference or source, threads=2)


def check_model(provider, name, tolerance):
    model = MODELS[name]
    session, on_cpu = open_both(provider, model.source)
    assert not fallbacks(session)
    if name == "resnet18":
        assert {placement.provider for placement in session.get_placements()} == {provider}
    for turn, batch in enumerate((1, 3, 1, 1)):  # A provider may replay what it has seen twice
        feeds = {name: np.roll(array, turn, -1) for name, array in model.feeds(batch).items()}
        if "attention_mask" in feeds:
            feeds["attention_mask"][-1, 50:] = 0
        assert_close(session.run(None, feeds), on_cpu.run(None, feeds), tolerance)


@pytest.mark.tf32
@pytest.mark.parametrize("name", MODELS)
def test_model(provider, name):
    check_model(provider, name, TF32 if provider.has_tf32 else FLOAT32)


@pytest.mark.parametrize("name", MODELS)
def test_model_on_openvino(name):
    if OPENVINO not in gimbal.get_available_providers():
        pytest.skip("needs OpenVINO")
    check_model(OPENVINO, name, FLOAT32)


def without_rounding_to_bytes(path):
    """At `accuracy_level` 4 the CPU rounds activations to 8 bits, which would hide a fault."""
    model = onnx.load(path)
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    return model


def open_folder(provider, folder, capfd):
    if not (path := folder / "model.onnx").exists():
        pytest.skip(f"{folder} is absent")
    session, on_cpu = open_both(provider, path, without_rounding_to_bytes(path))
    counted = [p for p in session.get_placements() if p.reason != "shape arithmetic"]
    left = fallbacks(session)
    capfd.readouterr()  # The warning about those nodes
    with capfd.disabled():
        print(f"\n{folder.name}, {provider.label}: {len(left)} of {len(counted)} nodes on the CPU")
    if not provider.is_plain_cuda:
        assert len(left) <= MOST_ON_CPU * len(counted), {(p.op_type, p.reason) for p in left}
    return session, on_cpu


@pytest.mark.tf32
@pytest.mark.parametrize("name", ["distilbert_float16", "yolo", "unet", "gru", "whisper_encoder"])
def test_common_model_stays_on_the_device(provider, name, capfd):
    session, on_cpu = open_folder(provider, WIDE / name, capfd)
    own = json.loads((WIDE / name / "check.json").read_text())["tolerance"]
    for feeds in load_calls(WIDE / name):
        wanted = on_cpu.run(None, feeds)
        for _ in range(1 if provider.device == "opencl" else 3):
            assert_close(session.run(None, feeds), wanted, TF32 if provider.has_tf32 else own)
    assert "falls back" not in capfd.readouterr().err


def test_language_model_stays_on_the_device_with_its_cache(provider, capfd):
    """A prompt and three tokens. Each cache is one value on the device, both input and output."""
    session, on_cpu = open_folder(provider, LANGUAGE / "smollm2_q4f16", capfd)
    pasts = [port for port in session.get_inputs() if port.name.startswith("past_key_values")]
    config = json.loads((LANGUAGE / "smollm2_q4f16/genai_config.json").read_text())["model"]
    heads, size = (config["decoder"][key] for key in ("num_key_value_heads", "head_size"))
    growing = {port.name: np.zeros((1, heads, 0, size), np.float16) for port in pasts}
    presents = [name.replace("past_key_values", "present") for name in growing]
    binding = session.io_binding()
    binding.bind_output("logits")
    for past, present in zip(growing, presents, strict=True):
        cache = gimbal.OrtValue.ortvalue_from_shape_and_type(
            (1, heads, 16, size), np.float16, provider.device
        )
        binding.bind_ortvalue_input(past, cache)
        binding.bind_ortvalue_output(present, cache)
    tokens, length = np.array([[504, 3575, 282, 4649, 314]]), 0
    for _ in range(4):
        length += tokens.size
        feeds = {"input_ids": tokens, "attention_mask": np.ones((1, length), np.int64)}
        logits, *caches = on_cpu.run(["logits", *presents], feeds | growing)
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        session.run_with_iobinding(binding)
        got, *kept = binding.copy_outputs_to_cpu()
        assert_close([got, *(cache[:, :, :length] for cache in kept)], [logits, *caches], FLOAT16)
        growing, tokens = dict(zip(growing, caches, strict=True)), logits[:, -1:].argmax(-1)
    assert "falls back" not in capfd.readouterr().err
