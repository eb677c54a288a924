"""The inputs of the tasks. Each function fills its folder once, with ONNX Runtime as the runtime.

Further parameters name other inputs.
"""

import inspect
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from applications import piper_tts
from huggingface_hub import hf_hub_download, snapshot_download
from PIL import Image, ImageDraw, ImageFont
from tasks import SENTENCE, SPEECH_RATE
from toolchains import DIGITS

import onnx

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER_FILES = "config.json tokenizer.json tokenizer_config.json special_tokens_map.json"


def provide(name, parent):
    folder, partial = parent / name, parent / f"{name}.partial"
    if not folder.exists():
        fill = globals()[name]
        others = [provide(other, parent) for other in list(inspect.signature(fill).parameters)[1:]]
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        fill(partial, *others)
        partial.rename(folder)
    return folder


def link_from_hub(repository, name, link):
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(hf_hub_download(repository, name))


def page(folder):
    image = Image.new("RGB", (900, 330), "white")
    lines = [*SENTENCE.split(", "), "Invoice 2041, total 318.50", "Gimbal runs ONNX models"]
    font = ImageFont.load_default(36)
    ImageDraw.Draw(image).multiline_text((30, 30), "\n".join(lines), "black", font, spacing=34)
    image.save(folder / "page.png")


def voice(folder):
    for suffix in ("", ".json"):
        link_from_hub("rhasspy/piper-voices", VOICE + suffix, folder / f"voice.onnx{suffix}")


def sherpa_voice(folder, voice):
    """sherpa-onnx takes a Piper voice's settings from the model's metadata."""
    from piper import PiperVoice

    config = json.loads((voice / "voice.onnx.json").read_text())
    model = onnx.load(voice / "voice.onnx")
    metadata = {"model_type": "vits", "comment": "piper", "language": "English", "has_espeak": "1"}
    metadata |= {"voice": config["espeak"]["voice"], "n_speakers": str(config["num_speakers"])}
    onnx.helper.set_model_props(
        model, metadata | {"sample_rate": str(config["audio"]["sample_rate"])}
    )
    onnx.save(model, folder / "voice.onnx")
    tokens = "".join(f"{text} {ids[0]}\n" for text, ids in config["phoneme_id_map"].items())
    (folder / "tokens.txt").write_text(tokens)
    (phonemes,) = PiperVoice.load(voice / "voice.onnx").phonemize(SENTENCE)
    (folder / "phonemes.txt").write_text("".join(phonemes))


def speech(folder, voice):
    """About half a minute: five sentences at falling volume, with pauses."""
    rate = json.loads((voice / "voice.onnx.json").read_text())["audio"]["sample_rate"]
    (sentence,) = piper_tts(voice)()
    times = np.arange(0, len(sentence), rate / SPEECH_RATE)
    sentence = np.interp(times, np.arange(len(sentence)), sentence)
    pause = np.zeros(SPEECH_RATE * 3 // 2)
    parts = [part for count in range(1, 6) for part in (sentence / count, pause)]
    np.save(folder / "speech.npy", np.concatenate([pause, *parts]).astype(np.float32))


def published_minilm(folder):
    for name in [*EMBEDDER_FILES.split(), "onnx/model.onnx"]:
        link_from_hub("Xenova/all-MiniLM-L6-v2", name, folder / name)


def run_module(*words):
    subprocess.run([sys.executable, "-m", *words], check=True)


def checkpoint(repository):
    return snapshot_download(repository, allow_patterns=["*.json", "*.txt", "*.safetensors"])


def export(repository, task, folder):
    options = ["--task", task, "--library", "transformers"]
    run_module("optimum.exporters.onnx", "-m", checkpoint(repository), folder, *options)


def minilm(folder):
    export("sentence-transformers/all-MiniLM-L6-v2", "feature-extraction", folder)


def whisper(folder):
    export("openai/whisper-tiny", "automatic-speech-recognition-with-past", folder)


def optimum_chat(folder):
    export(CHAT, "text-generation-with-past", folder)


def genai_chat(folder):
    """At accuracy level 1, int4 products are exact, so texts agree."""
    paths = ["-i", checkpoint(CHAT), "-o", folder, "-c", folder / "cache"]
    options = ["--extra_options", "hf_token=false", "int4_accuracy_level=1"]
    run_module("onnxruntime_genai.models.builder", *paths, "-p", "int4", "-e", "cpu", *options)


def converted(folder):
    options = ["--output_dir", folder, "--optimization_style", "Fixed"]
    run_module("onnxruntime.tools.convert_onnx_models_to_ort", DIGITS, *options)


def compiled(folder):
    headers = Path(os.environ["ORT_PREFIX"], "include/onnxruntime/core/session")
    words = ["-std=c++17", "-shared", "-fPIC", f"-I{headers}", "-o", folder / "shift.so"]
    subprocess.run(["c++", Path(__file__).with_name("shift.cpp"), *words], check=True)
