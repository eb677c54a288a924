"""Run clients that we did not write on ONNX Runtime and on Gimbal; compare results and times.

Needs requirements.txt, `pip install --no-deps silero-vad`, and three models from Hugging Face.
GIMBAL_BUILD is the build folder, with the Python module in it. The clients' inputs are made once,
in its `clients` folder.
"""

import argparse
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import clients
import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download
from PIL import Image, ImageDraw, ImageFont

import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
from piper import PiperVoice

BUILD = Path(os.environ.get("GIMBAL_BUILD", clients.ROOT / "build")).resolve()
FOLDER = BUILD / "clients"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER_FILES = "config.json tokenizer.json tokenizer_config.json special_tokens_map.json"


def link_from_hub(repository, name, link):
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(hf_hub_download(repository, name))


def draw_page():
    page = Image.new("RGB", (900, 330), "white")
    lines = [*clients.SENTENCE.split(", "), "Invoice 2041, total 318.50", "Gimbal runs ONNX models"]
    font = ImageFont.load_default(36)
    ImageDraw.Draw(page).multiline_text((30, 30), "\n".join(lines), "black", font, spacing=34)
    page.save(FOLDER / "page.png")


def convert_voice(config):
    """sherpa-onnx takes a Piper voice's settings from the model's metadata."""
    model = onnx.load(FOLDER / "voice.onnx")
    metadata = {"model_type": "vits", "comment": "piper", "language": "English", "has_espeak": "1"}
    metadata |= {"voice": config["espeak"]["voice"], "n_speakers": str(config["num_speakers"])}
    onnx.helper.set_model_props(
        model, metadata | {"sample_rate": str(config["audio"]["sample_rate"])}
    )
    onnx.save(model, FOLDER / "sherpa_voice.onnx")
    tokens = "".join(f"{text} {ids[0]}\n" for text, ids in config["phoneme_id_map"].items())
    (FOLDER / "tokens.txt").write_text(tokens)
    (phonemes,) = PiperVoice.load(FOLDER / "voice.onnx").phonemize(clients.SENTENCE)
    (FOLDER / "phonemes.txt").write_text("".join(phonemes))


def record_speech(rate):
    """About half a minute: five sentences at falling volume, with pauses."""
    (sentence,) = clients.piper_tts(FOLDER)()
    times = np.arange(0, len(sentence), rate / clients.SPEECH_RATE)
    sentence = np.interp(times, np.arange(len(sentence)), sentence)
    pause = np.zeros(clients.SPEECH_RATE * 3 // 2)
    parts = [part for count in range(1, 6) for part in (sentence / count, pause)]
    np.save(FOLDER / "speech.npy", np.concatenate([pause, *parts]).astype(np.float32))


def make_inputs():
    for suffix in ("", ".json"):
        link_from_hub("rhasspy/piper-voices", VOICE + suffix, FOLDER / f"voice.onnx{suffix}")
    for name in [*EMBEDDER_FILES.split(), "onnx/model.onnx"]:
        link_from_hub("Xenova/all-MiniLM-L6-v2", name, FOLDER / "minilm" / name)
    config = json.loads((FOLDER / "voice.onnx.json").read_text())
    draw_page()
    convert_voice(config)
    record_speech(config["audio"]["sample_rate"])


def export_chat(name):
    """With each client's own tool. At accuracy level 1, int4 products are exact, so texts agree."""
    out, partial = FOLDER / f"{name}_chat", FOLDER / "partial"
    if out.exists():
        return
    checkpoint = snapshot_download(CHAT, allow_patterns=["*.json", "merges.txt", "*.safetensors"])
    if name == "genai":
        words = ["onnxruntime_genai.models.builder", "-i", checkpoint, "-o", partial]
        words += ["-c", partial / "cache", "-p", "int4", "-e", "cpu", "--extra_options"]
        words += ["hf_token=false", "int4_accuracy_level=1"]
    else:
        words = ["optimum.exporters.onnx", "-m", checkpoint, partial]
        words += ["--task", "text-generation-with-past"]
    shutil.rmtree(partial, ignore_errors=True)
    subprocess.run([sys.executable, "-m", *words], check=True)
    partial.rename(out)


def swap_library():
    """sherpa-onnx finds the library beside itself, so a copy of the package gets ours."""
    packages = clients.package_folder("sherpa_onnx").parent
    for name in ("sherpa_onnx", "sherpa_onnx.libs"):
        shutil.copytree(packages / name, FOLDER / "swapped" / name, dirs_exist_ok=True)
    shutil.copy(BUILD / "compat/libonnxruntime.so", FOLDER / "swapped/sherpa_onnx/lib")


def run_client(name, runtime):
    command = [sys.executable, clients.__file__, name, runtime, FOLDER]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(BUILD / "python")}, check=True)
    return pickle.loads((FOLDER / f"{runtime}.pickle").read_bytes())


def assert_same(got, want):
    """Text and integers are equal; floats, all of them near 1 at most, are within 0.001."""
    if isinstance(want, list | tuple):
        for got_item, want_item in zip(got, want, strict=True):
            assert_same(got_item, want_item)
    elif isinstance(want, str | int):
        assert got == want, f"{got!r}, but {want!r} on ONNX Runtime"
    else:
        assert np.size(want) > 0
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-3, strict=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"among {', '.join(clients.CLIENTS)}")
    names = parser.parse_args().names or list(clients.CLIENTS)
    if not (FOLDER / "speech.npy").exists():
        make_inputs()
    for name in {"genai", "optimum"} & set(names):
        export_chat(name)
    swap_library()

    print(f"{'client':20}{'ORT, ms':>9}{'Gimbal, ms':>12}{'ratio':>7}", flush=True)
    failed = 0
    for name in names:
        try:
            (want, theirs), (got, ours) = (run_client(name, r) for r in ("onnxruntime", "gimbal"))
            print(f"{name:20}{theirs * 1e3:9.1f}{ours * 1e3:12.1f}{theirs / ours:7.2f}", flush=True)
            assert_same(got, want)
        except (AssertionError, ValueError, subprocess.CalledProcessError) as error:
            failed += 1
            print(f"FAIL {name}: {error}", flush=True)
    print(f"{len(names) - failed} passed, {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
