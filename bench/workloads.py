"""What is raced, the ratio aimed for, and inputs for it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

Feeds = dict[str, np.ndarray]


@dataclass(frozen=True)
class Workload:
    group: str
    model: str
    target: float
    batch: int = 1
    length: int = 0
    past: int = 0

    def __str__(self) -> str:
        sizes = {"b": self.batch, "s": self.length, "past": self.past}
        return " ".join([self.model, *(f"{key}{size}" for key, size in sizes.items() if size)])


WORKLOADS = (
    Workload("vision", "resnet18", 1.8),
    Workload("vision", "resnet50", 1.3),
    Workload("vision", "mobilenet_v2", 1.15),
    Workload("vision", "efficientnet_b0", 1.4),
    Workload("vision", "vit_small", 1.1),
    Workload("text", "minilm", 1.15, length=128),
    Workload("text", "minilm", 1.25, length=16),
    Workload("text", "lstm", 1.3, length=128),
    Workload("large", "bert_base", 1.15, length=128),
    Workload("decoder", "distilgpt2", 1.25, length=16),
    Workload("decoder", "distilgpt2", 1.1, length=1, past=127),
    Workload("batch", "resnet18", 2.0, batch=32),
    Workload("batch", "minilm", 1.2, batch=32, length=128),
    Workload("int8", "resnet50_int8", 1.0),
    Workload("int8", "resnet50_uint8", 1.0),
    Workload("int8", "minilm_int8", 1.2, length=128),
    Workload("int8", "minilm_int8", 1.3, length=16),
)


def make_feeds(work: Workload) -> Feeds:
    rng = np.random.default_rng(1)
    ids = rng.integers(0, 30000, (work.batch, work.length))
    tokens = {
        "input_ids": ids,
        "attention_mask": np.ones((work.batch, work.past + work.length), np.int64),
    }
    if work.model.startswith(("minilm", "bert")):
        return tokens | {"token_type_ids": np.zeros_like(ids)}
    if work.model == "distilgpt2":
        positions = np.tile(np.arange(work.past, work.past + work.length), (work.batch, 1))
        cache = {
            f"past.{layer}.{kind}": rng.standard_normal((work.batch, 12, work.past, 64), np.float32)
            for layer in range(6)
            for kind in ("key", "value")
        }
        return tokens | cache | {"position_ids": positions}
    row = (work.length, 256) if work.model == "lstm" else (3, 224, 224)
    return {"input": rng.standard_normal((work.batch, *row), np.float32)}


def load_calls(folder: Path) -> list[Feeds]:
    """Those that export_wide.py saved with a model."""
    calls: dict[str, Feeds] = {}
    with np.load(folder / "feeds.npz") as arrays:
        for key, array in arrays.items():
            call, name = key.split(":", 1)
            calls.setdefault(call, {})[name] = array
    return list(calls.values())
