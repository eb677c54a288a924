"""Trained models of many kinds agree with ONNX Runtime."""

import os
from pathlib import Path

import gimbal
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime.transformers import optimizer
from support import open_session
from workloads import Workload, make_feeds

import onnx

MODELS = Path(os.environ["GIMBAL_MODELS"])


def relative_error(got, want):
    assert got.shape == want.shape
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def assert_agrees(model, *all_feeds, limit=2e-4):
    oracle = open_session(model, threads=2, runtime=onnxruntime)
    wanted = [oracle.run(None, feeds) for feeds in all_feeds]
    for level in ("ORT_DISABLE_ALL", "ORT_ENABLE_ALL"):
        session = open_session(model, level, threads=2)
        for feeds, outputs in zip(all_feeds, wanted, strict=True):
            for got, want in zip(session.run(None, feeds), outputs, strict=True):
                assert relative_error(got, want) <= limit, level


def tokens(high, *shape):
    return np.random.default_rng(0).integers(1, high, shape)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def test_whisper():
    feeds = {"features": noise(1, 80, 3000) / 2, "ids": tokens(50000, 1, 7)}
    assert_agrees(MODELS / "whisper_tiny.onnx", feeds)


def test_t5():
    mask = (np.arange(21) < [[21], [5], [13]]).astype(np.int64)
    feeds = {
        "input_ids": tokens(32000, 3, 21),
        "attention_mask": mask,
        "targets": tokens(32000, 3, 6),
    }
    assert_agrees(MODELS / "t5_small.onnx", feeds)


def test_detr():
    assert_agrees(
        MODELS / "detr.onnx", {"input": noise(1, 3, 300, 417)}, {"input": noise(2, 3, 96, 128)}
    )


def test_distilgpt2_generates_the_same_tokens_from_its_cache():
    def generate(runtime):
        session = open_session(MODELS / "trained_distilgpt2.onnx", threads=2, runtime=runtime)
        feeds = make_feeds(Workload("", "distilgpt2", 0, length=6))
        for total in range(6, 26):
            logits, *cache = session.run(None, feeds)
            yield logits
            feeds = dict(
                zip([name for name in feeds if name.startswith("past")], cache, strict=True)
            )
            feeds["input_ids"] = logits[:, -1:].argmax(-1)
            feeds["attention_mask"] = np.ones((1, total + 1), np.int64)
            feeds["position_ids"] = np.array([[total]])

    for got, want in zip(generate(gimbal), generate(onnxruntime), strict=True):
        assert relative_error(got, want) <= 2e-4


def test_bert_after_the_transformer_optimizer():
    model = optimizer.optimize_model(
        str(MODELS / "minilm.onnx"), "bert", 12, 384, opt_level=0
    ).model
    assert any(node.domain == "com.microsoft" for node in model.graph.node)
    feeds = make_feeds(Workload("", "minilm", 0, 3, 24))
    feeds["attention_mask"][1, 9:] = 0
    assert_agrees(model, feeds)


def test_piper_without_noise():
    path = hf_hub_download(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    )
    scales = np.array([0, 1, 0], np.float32)
    assert_agrees(
        path, {"input": tokens(120, 1, 41), "input_lengths": np.array([41]), "scales": scales}
    )


def test_kokoro_on_either_side_of_its_source_signal():
    """The vocoder is excited by the phase of a spectrum, which in silent bins is rounding noise.

    So the pitch that goes into that is compared, and the waveform given the oracle's phase.
    """
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    nodes = {
        node.name.removeprefix("/decoder/decoder/generator/"): node for node in model.graph.node
    }
    pitch = nodes["m_source/l_sin_gen/Div"].input[0]
    spectrum = nodes["STFT"].output[0]
    feeds = {
        "input_ids": tokens(170, 1, 12),
        "style": noise(1, 256) / 8,
        "speed": np.ones(1, np.float32),
    }
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in (pitch, spectrum))
    waveform, *wanted = open_session(model, threads=2, runtime=onnxruntime).run(None, feeds)
    _, got_pitch, got_spectrum = open_session(model, threads=2).run(None, feeds)
    assert relative_error(got_pitch, wanted[0]) <= 2e-4
    assert relative_error(got_spectrum, wanted[1]) <= 5e-2  # The pitch's error, summed over time

    model.graph.node.remove(nodes["STFT"])
    model.graph.input.append(
        onnx.helper.make_tensor_value_info(spectrum, onnx.TensorProto.FLOAT, wanted[1].shape)
    )
    got = open_session(model, threads=2).run(None, feeds | {spectrum: wanted[1]})[0]
    assert relative_error(got, waveform) <= 2e-4


def test_quantized_kokoro_between_its_roundings():
    """A number that rounds to the next level changes all that follows, in any runtime.

    So each node that quantizes is given the oracle's input, with which ours is compared.
    """
    repository = "onnx-community/Kokoro-82M-v1.0-ONNX"
    model = onnx.load(hf_hub_download(repository, "onnx/model_quantized.onnx"))
    cuts = [node for node in model.graph.node if node.op_type.startswith("DynamicQuantize")]
    spectrum = next(node.output[0] for node in model.graph.node if node.op_type == "STFT")
    cuts += [node for node in model.graph.node if node.input and node.input[0] == spectrum]
    names = list(dict.fromkeys(node.input[0] for node in cuts))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    feeds = {
        "input_ids": tokens(170, 1, 12),
        "style": noise(1, 256) / 8,
        "speed": np.ones(1, np.float32),
    }
    wanted = open_session(model, runtime=onnxruntime).run(None, feeds)
    for name, value in zip(names, wanted[1:], strict=True):
        feeds[f"given {name}"] = value
        declared = onnx.helper.make_tensor_value_info(
            f"given {name}", onnx.TensorProto.FLOAT, value.shape
        )
        model.graph.input.append(declared)
    for node in cuts:
        node.input[0] = f"given {node.input[0]}"
    got = open_session(model, threads=2).run(None, feeds)
    errors = dict(zip(["waveform", *names], map(relative_error, got, wanted), strict=True))
    del errors[spectrum]  # See the test above
    # An LSTM also rounds within itself.
    assert {name: error for name, error in errors.items() if not error <= 1e-3} == {}
