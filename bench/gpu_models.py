"""The models that race PyTorch on a GPU, with seeded random weights. Run, it exports one."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers as hf
from export_models import BATCH, TEXT, Adapter, adopt_statistics, export, roughen
from gpu_report import MODELS, TYPES
from torch import Tensor, nn
from transformers.models.vit.modeling_vit import ViTLayer
from workloads import Feeds

TORCH_TYPES = {"tf32": torch.float32, "float16": torch.float16}
TOKENS = 128


def image_side(is_small: bool) -> int:
    return 64 if is_small else 224


def encode(bert: hf.BertModel, ids: Tensor, mask: Tensor, segments: Tensor) -> object:
    """BertModel's own code for masks asks the device a question, which no graph can capture."""
    hidden = bert.embeddings(input_ids=ids, token_type_ids=segments)
    bias = (1 - mask[:, None, None, :].to(hidden.dtype)) * torch.finfo(hidden.dtype).min
    return bert.encoder(hidden, attention_mask=bias)[0]


def classify(model: hf.ViTForImageClassification, images: Tensor) -> object:
    """While a graph is captured, ViTModel's own code makes a mask that would slow PyTorch down."""
    hidden = model.vit.embeddings(images)
    for layer in model.blocks:
        hidden = layer(hidden)
    return model.classifier(model.vit.layernorm(hidden)[:, 0])


def build_model(name: str, is_small: bool) -> nn.Module:
    """In float32. A small one has fewer layers and pixels."""
    torch.manual_seed(0)
    side, layers = image_side(is_small), 1 if is_small else 12
    if name == "resnet50":
        blocks = [1, 1, 1, 1] if is_small else [3, 4, 6, 3]
        resnet = roughen(torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, blocks))
        for key, param in resnet.named_parameters():
            if key.endswith("bn3.weight"):  # small, as when trained, or rounding would hide faults
                param.data *= 0.25
        return adopt_statistics(resnet, torch.randn(8, 3, side, side))
    if name == "vit_small":
        sizes = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
        config = hf.ViTConfig(**sizes, num_hidden_layers=layers, image_size=side, num_labels=1000)
        vit = roughen(hf.ViTForImageClassification(config))
        vit.blocks = [module for module in vit.modules() if isinstance(module, ViTLayer)]
        return Adapter(vit, classify).eval()
    bert = hf.BertModel(hf.BertConfig(num_hidden_layers=layers), add_pooling_layer=False)
    return Adapter(roughen(bert), encode).eval()


def draw_feeds(name: str, type_name: str, batch: int, is_small: bool, seed: int) -> Feeds:
    rng = np.random.default_rng(seed)
    if name != "bert_base":
        images = rng.standard_normal((batch, 3, *[image_side(is_small)] * 2), np.float32)
        return {"input": images.astype(np.float16) if type_name == "float16" else images}
    ids, lengths = rng.integers(0, 30000, (batch, TOKENS)), rng.integers(64, TOKENS, (batch, 1))
    mask = (np.arange(TOKENS) < lengths).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def parse_choice(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("type", choices=TYPES)
    parser.add_argument("file", type=Path, help="the exported model")
    parser.add_argument("--small", action="store_true", help="fewer layers and pixels")
    return parser.parse_args()


def main() -> None:
    args = parse_choice(argparse.ArgumentParser(description=__doc__))
    warnings.simplefilter("ignore")  # the tracer's
    torch.set_grad_enabled(False)
    model = build_model(args.model, args.small).to(TORCH_TYPES[args.type])
    feeds = draw_feeds(args.model, args.type, 2, args.small, seed=0)
    axes = TEXT if args.model == "bert_base" else BATCH
    inputs = {name: (torch.from_numpy(array), axes) for name, array in feeds.items()}
    args.file.parent.mkdir(parents=True, exist_ok=True)
    args.file.unlink(missing_ok=True)
    export(args.file, model, inputs, {"output": axes})


if __name__ == "__main__":
    main()
