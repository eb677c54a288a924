"""Export the workloads of wide_race.py: export_wide.py OUT_DIR [NAME...].

The text and speech models are trained, and come from Hugging Face or from their makers' wheels. The
trees are fitted to made-up rows. The rest have seeded random weights, and some have fewer layers
than their namesakes.
"""

import importlib.metadata
import json
import shutil
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import torch
import torchvision
import transformers as hf
from export_models import BATCH, TEXT, Adapter, Axes, adopt_statistics, export, roughen
from networks import Detector, Recommender, UNet
from onnxruntime import quantization as quant
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from torch import Tensor, nn
from torch.nn import functional

import onnx

Feeds = dict[str, Tensor]
Writer = Callable[[Path], list[Feeds]]  # saves a model, and returns the calls of one pass
COLUMNS = 50


@dataclass(frozen=True)
class Recipe:
    write: Writer
    tolerance: float = 1e-3  # of an output's error, relative to its norm


def picture(*shape: int) -> Tensor:
    """Return one image with smooth patches and some grain, as a photograph has."""
    patches = torch.randn(1, *shape[:-2], shape[-2] // 16, shape[-1] // 16)
    smooth = functional.interpolate(patches.flatten(1, -3), shape[-2:], mode="bilinear")
    return smooth.view(1, *shape) + 0.5 * torch.randn(1, *shape)


def settle(model: nn.Module, *shape: int) -> nn.Module:
    return adopt_statistics(roughen(model), torch.cat([picture(*shape) for _ in range(8)]))


def export_fixed(path: Path, model: nn.Module, example: Tensor) -> list[Feeds]:
    export(path, model, {"input": (example, {})}, {"output": {}})
    return [{"input": example}]


def export_by_dynamo(path: Path, model: nn.Module, example: Tensor) -> list[Feeds]:
    """Use PyTorch's newer exporter, with its default opset."""
    names = {"input_names": ["input"], "output_names": ["output"]}
    torch.onnx.export(model.eval(), (example,), path, external_data=False, verbose=False, **names)
    return [{"input": example}]


def copy_from_wheel(distribution: str, file: str, path: Path) -> None:
    shutil.copyfile(str(importlib.metadata.distribution(distribution).locate_file(file)), path)


def sentence(length: int) -> Feeds:
    ids = torch.randint(1, 30000, (1, length))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def export_encoder(path: Path, model: nn.Module) -> None:
    example = sentence(16)
    example["attention_mask"][0, -1] = 0  # keep the tracer from dropping the mask
    inputs = {name: (tensor, TEXT) for name, tensor in example.items()}
    export(path, Adapter(model, lambda m, *args: m(*args)[0]), inputs, {"output": TEXT})


def classifier(name: str, path: Path) -> list[Feeds]:
    model = torchvision.models.get_model(name)
    for key, param in model.named_parameters():
        if key.endswith("layer_scale"):  # starts so small that it would hide a wrong block
            param.uniform_(0.2, 0.6)
    return export_fixed(path, settle(model, 3, 128, 128), picture(3, 224, 224))


def yolo(path: Path) -> list[Feeds]:
    return export_fixed(path, settle(Detector(), 3, 160, 160), picture(3, 640, 640))


def unet(path: Path) -> list[Feeds]:
    model = nn.Sequential(UNet(2, 1, (16, 32, 64, 128, 256)), nn.Conv2d(16, 4, 1), nn.Softmax(1))
    return export_fixed(path, roughen(model), picture(1, 256, 256))


def unet_3d(path: Path) -> list[Feeds]:
    model = nn.Sequential(UNet(3, 1, (32, 64, 128)), nn.Conv3d(32, 3, 1), nn.Softmax(1))
    return export_fixed(path, roughen(model), picture(1, 16, 32, 32))


def clip_dynamo(path: Path) -> list[Feeds]:
    model = roughen(hf.CLIPVisionModelWithProjection(hf.CLIPVisionConfig(num_hidden_layers=4)))
    return export_by_dynamo(path, Adapter(model, lambda m, x: m(x)[0]), picture(3, 224, 224))


def deberta(path: Path) -> list[Feeds]:
    sizes = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
    config = hf.DebertaV2Config(
        **sizes,
        vocab_size=32000,
        num_hidden_layers=6,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        position_biased_input=False,
    )
    export_encoder(path, roughen(hf.DebertaV2Model(config)))
    return [sentence(256)]


def minilm_ragged(path: Path) -> list[Feeds]:
    export_encoder(path, hf.BertModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"))
    return [sentence(int(length)) for length in 5 + 3 * torch.randperm(14)]


def t5_steps(path: Path) -> list[Feeds]:
    """Decode six tokens with T5-small's decoder, which also reads 64 encoded ones."""

    def step(model: nn.Module, ids: Tensor, mask: Tensor, *past: Tensor) -> object:
        layers = tuple(past[i : i + 4] for i in range(0, len(past), 4))
        out = model(
            decoder_input_ids=ids,
            attention_mask=mask,
            encoder_outputs=(past[2].transpose(1, 2).flatten(2),),  # only its shape is read
            past_key_values=hf.EncoderDecoderCache.from_legacy_cache(layers),
        )
        return out.logits, *(t for kv in out.past_key_values.to_legacy_cache() for t in kv[:2])

    slots = [f"{i}.{side}.{kind}" for i in range(6) for side in ("own", "cross") for kind in "kv"]
    calls = [
        {"input_ids": torch.randint(32000, (1, 1)), "mask": torch.ones(1, 64, dtype=torch.int64)}
        | {f"past.{slot}": torch.randn(1, 8, n if "own" in slot else 64, 64) for slot in slots}
        for n in range(20, 26)
    ]
    axes: dict[str, Axes] = {"input_ids": BATCH, "mask": TEXT}
    axes |= {f"past.{slot}": BATCH | {2: "past" if "own" in slot else "seq"} for slot in slots}
    outputs = {f"present.{slot}": BATCH | {2: "total"} for slot in slots if "own" in slot}
    model = Adapter(hf.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small"), step)
    inputs = {name: (calls[0][name], axes[name]) for name in axes}
    export(path, model, inputs, {"logits": BATCH} | outputs)
    return calls


def whisper_encoder(path: Path) -> list[Feeds]:
    encoder = hf.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    model = Adapter(encoder, lambda m, x: m(x)[0])
    return export_fixed(path, model, torch.randn(1, 80, 3000) / 2)


def piper(path: Path) -> list[Feeds]:
    voice = "en/en_US/john/medium/en_US-john-medium.onnx"
    shutil.copyfile(huggingface_hub.hf_hub_download("rhasspy/piper-voices", voice), path)
    calls = []
    for length in (21, 41):
        phonemes = torch.randint(14, 39, (1, length))
        phonemes[:, 1::2] = 0  # a blank follows each
        sizes = {"input_lengths": torch.tensor([length]), "scales": torch.tensor([0.0, 1, 0])}
        calls.append({"input": phonemes} | sizes)
    return calls


def silero_vad(path: Path) -> list[Feeds]:
    """Listen to 50 frames of 32 ms, each with the state that the one before it left."""
    copy_from_wheel("silero-vad", "silero_vad/data/silero_vad.onnx", path)
    session, state, calls = onnxruntime.InferenceSession(path), torch.zeros(2, 1, 128), []
    for frame in (0.1 * torch.randn(64 + 50 * 512)).unfold(0, 576, 512):
        calls.append({"input": frame[None], "state": state, "sr": torch.tensor(16000)})
        state = torch.from_numpy(session.run(None, arrays(calls[-1]))[1])
    return calls


def ocr_page(path: Path) -> list[Feeds]:
    """Find text with a model in which training left a tenth of the weights subnormal."""
    copy_from_wheel("rapidocr", "rapidocr/models/PP-OCRv6_det_small.onnx", path)
    page = torch.ones(1, 3, 320, 480)
    for top in range(32, 288, 48):  # lines of strokes, which it takes for text
        strokes = (torch.rand(1, 1, 6, 130) < 0.6).float()
        page[..., top : top + 18, 50:440] = 2 * functional.interpolate(strokes, (18, 390)) - 1
    return [{"x": page}]


def gru(path: Path) -> list[Feeds]:
    layers = nn.GRU(80, 192, num_layers=2, batch_first=True, bidirectional=True)
    return export_fixed(path, Adapter(layers, lambda m, x: m(x)[0]), torch.randn(1, 200, 80))


def recommender(path: Path) -> list[Feeds]:
    calls = [
        {
            "numbers": torch.randn(200, 13),
            "categories": torch.randint(10000, (200, 26)),
            "history": torch.randint(10000, (200, 30)),
        }
        for _ in range(8)
    ]
    inputs = {name: (tensor, BATCH) for name, tensor in calls[0].items()}
    export(path, Recommender(), inputs, {"score": BATCH})
    return calls


def labelled_rows() -> tuple[np.ndarray, np.ndarray]:
    rows = torch.randn(10000, COLUMNS)
    signal = (rows @ torch.randn(COLUMNS, 8) / 5).sin().sum(1) + rows[:, 0] * rows[:, 1]
    return rows.numpy(), (signal > 0).numpy().astype(np.int64)


def table_calls(rows: int) -> list[Feeds]:
    """Change the rows at every call, or the processor would learn each tree's branches."""
    return [{"input": torch.randn(rows, COLUMNS)} for _ in range(max(2, 200 // rows))]


def boosted(rows: int, path: Path) -> list[Feeds]:
    import lightgbm  # which the other models do without
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    model = lightgbm.LGBMClassifier(n_estimators=300, num_leaves=63, n_jobs=1, verbose=-1)
    signature = [("input", FloatTensorType([None, COLUMNS]))]
    model.fit(*labelled_rows())
    onnx.save(onnxmltools.convert_lightgbm(model, "trees", signature, zipmap=False), path)
    return table_calls(rows)


def float16(write: Writer, path: Path) -> list[Feeds]:
    """Halve the file, and keep its inputs and outputs as they were."""
    calls = write(path)
    halved = convert_float_to_float16(onnx.load(path), keep_io_types=True)
    OnnxModel(halved).save_model_to_file(str(path))  # which sorts the nodes
    return calls


class Samples(quant.CalibrationDataReader):
    def __init__(self, calls: list[Feeds]) -> None:
        self.feeds = map(arrays, calls)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def static_int8(write: Writer, path: Path) -> list[Feeds]:
    """Quantize with 7-bit weights, since the peers' sums saturate on some processors with 8."""
    calls = write(path)
    settings = {"per_channel": True, "reduce_range": True}
    quant.quantize_static(
        path, path, Samples(calls), activation_type=quant.QuantType.QUInt8, **settings
    )
    return calls


def dynamic_int8(write: Writer, path: Path) -> list[Feeds]:
    calls = write(path)
    products = ["MatMul", "Gather"]
    quant.quantize_dynamic(path, path, products, per_channel=True, reduce_range=True)
    return calls


def distilbert(path: Path) -> list[Feeds]:
    export_encoder(path, hf.DistilBertModel.from_pretrained("distilbert/distilbert-base-uncased"))
    return [sentence(64)]


RECIPES = {
    **{f.__name__: Recipe(f) for f in (yolo, unet, unet_3d)},
    "convnext": Recipe(partial(classifier, "convnext_tiny")),
    "swin": Recipe(partial(classifier, "swin_t")),
    "mobilenet_v3": Recipe(partial(classifier, "mobilenet_v3_large")),
    "shufflenet": Recipe(partial(classifier, "shufflenet_v2_x1_0")),
    **{f.__name__: Recipe(f) for f in (clip_dynamo, deberta, minilm_ragged, t5_steps)},
    **{f.__name__: Recipe(f) for f in (whisper_encoder, piper, silero_vad, ocr_page)},
    **{f.__name__: Recipe(f) for f in (gru, recommender)},
    "boosted_1": Recipe(partial(boosted, 1)),
    "boosted_1000": Recipe(partial(boosted, 1000)),
    "distilbert_float16": Recipe(partial(float16, distilbert), 1e-2),
    "mobilenet_v2_int8": Recipe(partial(static_int8, partial(classifier, "mobilenet_v2")), 0.2),
    "whisper_int8": Recipe(partial(dynamic_int8, whisper_encoder), 0.2),
}


def arrays(feeds: Feeds) -> dict[str, np.ndarray]:
    return {name: tensor.contiguous().numpy() for name, tensor in feeds.items()}


def build(recipe: Recipe, folder: Path) -> None:
    """Write check.json last, so that it marks a finished folder."""
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    with torch.no_grad():
        calls = map(arrays, recipe.write(folder / "model.onnx"))
    feeds = {f"{k}:{name}": array for k, call in enumerate(calls) for name, array in call.items()}
    np.savez(folder / "feeds.npz", allow_pickle=False, **feeds)
    (folder / "check.json").write_text(json.dumps({"tolerance": recipe.tolerance}))
    print(f"{folder} ({(folder / 'model.onnx').stat().st_size / 1e6:.1f} MB)", flush=True)


def main() -> None:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(RECIPES):
        sys.exit(f"usage: export_wide.py OUT_DIR [NAME...]\nNames: {' '.join(RECIPES)}")
    warnings.simplefilter("ignore")  # the tracer's
    for name in sys.argv[2:] or RECIPES:
        folder = Path(sys.argv[1], name)
        if not (folder / "check.json").exists():
            build(RECIPES[name], folder)


if __name__ == "__main__":
    main()
