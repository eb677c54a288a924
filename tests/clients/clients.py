"""Programs that were written for ONNX Runtime, each used as its manual says.

usage: clients.py NAME RUNTIME FOLDER

Runs one of them on the files that run.py has put in FOLDER, and leaves its results and times
there. Each function loads its client, and returns the work to be timed.
"""

import importlib.util
import pickle
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
SENTENCE = "The ship kept its course through the storm, and reached the harbour before dawn."
SPEECH_RATE = 16000


def package_folder(name):
    return Path(importlib.util.find_spec(name).origin).parent


def magika(folder):
    from magika import Magika

    classifier = Magika()
    names = ["LICENSE", "Makefile", "include/gimbal.h", "pyproject.toml", "bench/race.py"]
    files = [ROOT / name for name in names] + [folder / "page.png", folder / "voice.onnx.json"]
    return lambda: [(str(r.output.label), r.score) for r in classifier.identify_paths(files)]


def faster_whisper_vad(folder):
    from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

    speech, model = np.load(folder / "speech.npy"), get_vad_model()
    options = VadOptions(min_silence_duration_ms=500)

    def detect():
        spans = [(span["start"], span["end"]) for span in get_speech_timestamps(speech, options)]
        assert spans
        return spans, model(speech[: 512 * 100].copy())

    return detect


def rapidocr(folder):
    from rapidocr import RapidOCR

    engine = RapidOCR(params={"Global.log_level": "error"})

    def read():
        result = engine(folder / "page.png")
        assert "harbour" in " ".join(result.txts)
        return result.txts, result.boxes, np.array(result.scores)

    return read


def fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name, specific_model_path=str((folder / "minilm").resolve()))
    texts = [SENTENCE[: 10 * count] * count for count in range(1, 9)]
    return lambda: np.array(list(model.embed(texts)))


def piper_tts(folder):
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(folder / "voice.onnx")
    without_noise = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    return lambda: [chunk.audio_float_array for chunk in voice.synthesize(SENTENCE, without_noise)]


def genai(folder):
    import onnxruntime_genai as og

    model = og.Model(str(folder / "genai_chat"))
    tokenizer, settings = og.Tokenizer(model), og.GeneratorParams(model)
    settings.set_search_options(max_length=48, do_sample=False)

    def continue_text():
        generator = og.Generator(model, settings)
        generator.append_tokens(tokenizer.encode(SENTENCE))
        while not generator.is_done():
            generator.generate_next_token()
        return tokenizer.decode(generator.get_sequence(0))

    return continue_text


def optimum(folder):
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    model = ORTModelForCausalLM.from_pretrained(folder / "optimum_chat")
    tokenizer = AutoTokenizer.from_pretrained(folder / "optimum_chat", padding_side="left")
    prompts = tokenizer([SENTENCE, "The capital of France"], padding=True, return_tensors="pt")
    return lambda: tokenizer.batch_decode(
        model.generate(**prompts, max_new_tokens=24, do_sample=False)
    )


def sherpa_onnx_vad(folder):
    import sherpa_onnx

    config = sherpa_onnx.VadModelConfig(sample_rate=SPEECH_RATE)
    config.silero_vad.model = str(package_folder("silero_vad") / "data/silero_vad.onnx")
    detector = sherpa_onnx.VoiceActivityDetector(config, buffer_size_in_seconds=60)
    speech = np.load(folder / "speech.npy")

    def detect():
        detector.reset()
        for start in range(0, len(speech), 512):
            detector.accept_waveform(speech[start : start + 512])
        spans = []
        while not detector.empty():
            spans.append((detector.front.start, len(detector.front.samples)))
            detector.pop()
        assert spans
        return spans

    return detect


def sherpa_onnx_tts(folder):
    import sherpa_onnx

    vits = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=str(folder / "sherpa_voice.onnx"),
        tokens=str(folder / "tokens.txt"),
        noise_scale=0.0,
        noise_scale_w=0.0,
    )
    model = sherpa_onnx.OfflineTtsModelConfig(vits=vits)
    speaker = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(model=model))
    request = sherpa_onnx.GenerationConfig()
    request.silence_scale = 1.0
    request.phoneme_codepoints = [[*map(ord, (folder / "phonemes.txt").read_text())]]
    return lambda: np.array(speaker.generate(SENTENCE, request).samples)


def extensions(folder):
    """A tokenizer that is made of custom operators, and an operator that is written in Python."""
    import onnxruntime_extensions as ortx
    from transformers import AutoTokenizer

    import onnx

    @ortx.onnx_op(op_type="Reversed", inputs=[ortx.PyOp.dt_int64], outputs=[ortx.PyOp.dt_int64])
    def reverse(ids):
        return ids[::-1].copy()

    tokenizer = AutoTokenizer.from_pretrained(folder / "minilm")
    model, _ = ortx.gen_processing_models(tokenizer, pre_kwargs={})
    encode = ortx.OrtPyFunction.from_model(model)
    header = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.contrib": 1]>'
    graph = "turn (int64[n] x) => (int64[n] y) { y = ai.onnx.contrib.Reversed (x) }"
    reversing = ortx.OrtPyFunction.from_model(onnx.parser.parse_model(header + graph))
    return lambda: reversing(encode([SENTENCE])[0]).tolist()


PYTHON_CLIENTS = [magika, faster_whisper_vad, rapidocr, fastembed, piper_tts, genai, optimum]
PYTHON_CLIENTS += [extensions]
NATIVE_CLIENTS = [sherpa_onnx_vad, sherpa_onnx_tts]
CLIENTS = {client.__name__: client for client in PYTHON_CLIENTS + NATIVE_CLIENTS}


def main():
    client, runtime, folder = CLIENTS[sys.argv[1]], sys.argv[2], Path(sys.argv[3])
    if runtime == "gimbal" and client in NATIVE_CLIENTS:
        sys.path.insert(0, str(folder / "swapped"))
    elif runtime == "gimbal":
        import gimbal

        gimbal.replace_onnxruntime()

    work = client(folder)
    result, times = work(), []
    while len(times) < 3 or sum(times) < 0.5:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)

    # Both runs would agree if the swap had failed.
    mapped = Path("/proc/self/maps").read_text()
    marks = ["onnxruntime_pybind11_state", "site-packages/sherpa_onnx/lib/libonnxruntime"]
    marks.append("site-packages/onnxruntime/capi/libonnxruntime")
    assert any(mark in mapped for mark in marks) == (runtime != "gimbal")
    (folder / f"{runtime}.pickle").write_bytes(pickle.dumps((result, min(times))))


if __name__ == "__main__":
    main()
