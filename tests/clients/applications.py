"""Programs that were written for ONNX Runtime, each used as its manual says."""

import importlib.metadata
import importlib.util
import shutil
import sys
from pathlib import Path

import numpy as np
from tasks import ROOT, SENTENCE, SPEECH_RATE, TEXTS, task


def package_folder(name):
    return Path(importlib.util.find_spec(name).origin).parent


@task()
def magika(page, voice):
    from magika import Magika

    classifier = Magika()
    names = ["LICENSE", "Makefile", "include/gimbal.h", "pyproject.toml", "bench/race.py"]
    files = [ROOT / name for name in names] + [page / "page.png", voice / "voice.onnx.json"]
    return lambda: [(str(r.output.label), r.score) for r in classifier.identify_paths(files)]


@task()
def faster_whisper_vad(speech):
    from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

    sound, model = np.load(speech / "speech.npy"), get_vad_model()
    options = VadOptions(min_silence_duration_ms=500)

    def detect():
        spans = [(span["start"], span["end"]) for span in get_speech_timestamps(sound, options)]
        assert spans
        return spans, model(sound[: 512 * 100].copy())

    return detect


@task()
def rapidocr(page):
    from rapidocr import RapidOCR

    engine = RapidOCR(params={"Global.log_level": "error"})

    def read():
        result = engine(page / "page.png")
        assert "harbour" in " ".join(result.txts)
        return result.txts, result.boxes, np.array(result.scores)

    return read


@task(also_without_ort=True)
def fastembed(published_minilm):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name, specific_model_path=str(published_minilm))
    return lambda: np.array(list(model.embed(TEXTS)))


@task()
def piper_tts(voice):
    from piper import PiperVoice, SynthesisConfig

    speaker = PiperVoice.load(voice / "voice.onnx")
    without_noise = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    return lambda: [
        chunk.audio_float_array for chunk in speaker.synthesize(SENTENCE, without_noise)
    ]


@task(also_without_ort=True)
def genai(genai_chat):
    import onnxruntime_genai as og

    model = og.Model(str(genai_chat))
    tokenizer, settings = og.Tokenizer(model), og.GeneratorParams(model)
    settings.set_search_options(max_length=48, do_sample=False)

    def continue_text():
        generator = og.Generator(model, settings)
        generator.append_tokens(tokenizer.encode(SENTENCE))
        while not generator.is_done():
            generator.generate_next_token()
        return tokenizer.decode(generator.get_sequence(0))

    return continue_text


@task()
def optimum_generate(optimum_chat):
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    model = ORTModelForCausalLM.from_pretrained(optimum_chat)
    tokenizer = AutoTokenizer.from_pretrained(optimum_chat, padding_side="left")
    prompts = tokenizer([SENTENCE, "The capital of France"], padding=True, return_tensors="pt")

    def continue_texts(is_bound):
        model.use_io_binding = is_bound
        return tokenizer.batch_decode(model.generate(**prompts, max_new_tokens=12, do_sample=False))

    return lambda: [continue_texts(False), continue_texts(True)]


def embedder(folder, tokenizer_folder, **options):
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    model = ORTModelForFeatureExtraction.from_pretrained(folder, **options)
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder)
    tokens = tokenizer(TEXTS[:3], padding=True, return_tensors="pt")
    return lambda: model(**tokens).last_hidden_state.numpy()


@task(also_without_ort=True)
def optimum_features(minilm):
    ways = [embedder(minilm, minilm, use_io_binding=is_bound) for is_bound in (False, True)]
    return lambda: [embed() for embed in ways]


@task()
def optimum_whisper(whisper, speech):
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    model = ORTModelForSpeechSeq2Seq.from_pretrained(whisper)
    processor = AutoProcessor.from_pretrained(whisper)
    sound = np.load(speech / "speech.npy")[: 7 * SPEECH_RATE]
    features = processor(sound, sampling_rate=SPEECH_RATE, return_tensors="pt")

    def transcribe():
        (text,) = processor.batch_decode(model.generate(**features, max_new_tokens=20))
        assert "storm" in text
        return text

    return transcribe


@task(also_without_ort=True)
def sentence_transformers(minilm):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(minilm), backend="onnx")
    return lambda: model.encode(TEXTS)


@task(also_without_ort=True)
def ultralytics():
    """nudenet only lends its trained YOLO model, which here finds faces."""
    from ultralytics import ASSETS, YOLO

    weights = importlib.metadata.distribution("nudenet").locate_file("nudenet/320n.onnx")
    model = YOLO(str(weights), task="detect")

    def detect():
        (found,) = model(ASSETS / "zidane.jpg", imgsz=320, conf=0.1, verbose=False)
        return found.boxes.xyxyn.numpy(), found.boxes.conf.numpy()

    return detect


@task()
def silero_vad(speech):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, sound = load_silero_vad(onnx=True), torch.from_numpy(np.load(speech / "speech.npy"))
    return lambda: [(span["start"], span["end"]) for span in get_speech_timestamps(sound, model)]


def import_sherpa_onnx():
    """It finds the library beside itself, so for Gimbal a copy of the package gets ours."""
    if "gimbal" in sys.modules:
        for name in ("sherpa_onnx", "sherpa_onnx.libs"):
            shutil.copytree(package_folder("sherpa_onnx").with_name(name), Path("swapped", name))
        library = package_folder("gimbal") / "capi/libonnxruntime.so.1"
        shutil.copy(library, "swapped/sherpa_onnx/lib/libonnxruntime.so")
        sys.path.insert(0, str(Path("swapped").resolve()))
    return importlib.import_module("sherpa_onnx")


@task()
def sherpa_onnx_vad(speech):
    sherpa_onnx = import_sherpa_onnx()
    config = sherpa_onnx.VadModelConfig(sample_rate=SPEECH_RATE)
    config.silero_vad.model = str(package_folder("silero_vad") / "data/silero_vad.onnx")
    detector = sherpa_onnx.VoiceActivityDetector(config, buffer_size_in_seconds=60)
    sound = np.load(speech / "speech.npy")

    def detect():
        detector.reset()
        for start in range(0, len(sound), 512):
            detector.accept_waveform(sound[start : start + 512])
        spans = []
        while not detector.empty():
            spans.append((detector.front.start, len(detector.front.samples)))
            detector.pop()
        assert spans
        return spans

    return detect


@task()
def sherpa_onnx_tts(sherpa_voice):
    sherpa_onnx = import_sherpa_onnx()
    vits = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=str(sherpa_voice / "voice.onnx"),
        tokens=str(sherpa_voice / "tokens.txt"),
        noise_scale=0.0,
        noise_scale_w=0.0,
    )
    model = sherpa_onnx.OfflineTtsModelConfig(vits=vits)
    speaker = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(model=model))
    request = sherpa_onnx.GenerationConfig()
    request.silence_scale = 1.0
    request.phoneme_codepoints = [[*map(ord, (sherpa_voice / "phonemes.txt").read_text())]]
    return lambda: np.array(speaker.generate(SENTENCE, request).samples)
