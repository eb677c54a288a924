"""Time the steps of a language model beside ONNX Runtime, and beside the memory's bandwidth.

MODEL is a folder with a model.onnx from onnxruntime-genai's builder or from Optimum. Its KV cache
is bound as both input and output, or with --growing returned by each run and fed to the next. With
--gguf, the same model runs on llama.cpp too, which needs llama-cpp-python built for this processor.
Engines take turns, and a time is the best of all its steps.
"""

import argparse
import importlib
import math
import os
import time
from pathlib import Path
from typing import Any, Protocol

import numpy as np

CAPACITY, TURN_STEPS, SAMPLE_TOKENS = 4096, 6, 32
PARK_SECONDS = 0.04  # lets the previous engine's spinning workers go to sleep
TOKENS = np.random.default_rng(0).integers(100, 30000, CAPACITY)
TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


class Decoder(Protocol):
    def rewind(self, length: int) -> None:
        """Go on as if so many tokens had been read."""

    def step(self, count: int) -> None:
        """Compute the logits of so many further tokens."""


class OnnxDecoder:
    def __init__(self, module: str, args: argparse.Namespace) -> None:
        self.runtime = importlib.import_module(module)
        options = self.runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = args.threads, 3
        self.session = self.runtime.InferenceSession(str(args.model / "model.onnx"), options)
        self.inputs = {entry.name: entry for entry in self.session.get_inputs()}
        self.pasts = [name for name in self.inputs if name.startswith("past_key_values.")]
        self.presents = [name.replace("past_key_values", "present") for name in self.pasts]
        self.binding, self.length, self.cache = None, 0, self.blank(0)
        self.step(SAMPLE_TOKENS)
        self.sample = self.cache
        if not args.growing:
            self.cache, self.binding = self.blank(CAPACITY), self.session.io_binding()
            self.binding.bind_output("logits")
            for past, present in zip(self.pasts, self.presents, strict=True):
                value = self.runtime.OrtValue.ortvalue_from_numpy(self.cache[past])
                self.binding.bind_ortvalue_input(past, value)
                self.binding.bind_ortvalue_output(present, value)

    def blank(self, length: int) -> dict[str, np.ndarray]:
        first = self.inputs[self.pasts[0]]
        shape = (1, first.shape[1], length, first.shape[3])
        return {name: np.full(shape, 0, TYPES[first.type]) for name in self.pasts}

    def rewind(self, length: int) -> None:
        """The cache is filled with that of a short prompt, over and over."""
        self.length = length
        if self.binding is None:
            self.cache = self.blank(length)
        for name, sample in self.sample.items():
            self.cache[name][:, :, :length] = sample.take(range(length), axis=2, mode="wrap")

    def step(self, count: int) -> None:
        first, self.length = self.length, self.length + count
        feeds = {
            "input_ids": TOKENS[None, first : self.length],
            "attention_mask": np.ones((1, self.length), np.int64),
            "position_ids": np.arange(first, self.length)[None],
        }
        feeds = {name: array for name, array in feeds.items() if name in self.inputs}
        if self.binding is None:
            _, *cache = self.session.run(["logits", *self.presents], feeds | self.cache)
            self.cache = dict(zip(self.pasts, cache, strict=True))
            return
        for name, array in feeds.items():
            self.binding.bind_cpu_input(name, array)
        self.binding.bind_output("logits")
        self.session.run_with_iobinding(self.binding)


class LlamaDecoder:
    def __init__(self, args: argparse.Namespace, flash_attention: bool) -> None:
        self.api = api = importlib.import_module("llama_cpp")
        api._logger.set_verbose(False)
        api.llama_backend_init()
        model = api.llama_model_load_from_file(bytes(args.gguf), api.llama_model_default_params())
        settings = api.llama_context_default_params()
        settings.n_ctx = settings.n_batch = CAPACITY
        settings.n_threads = settings.n_threads_batch = args.threads
        settings.flash_attn_type = int(flash_attention)
        self.context: Any = api.llama_init_from_model(model, settings)
        self.batch, self.length = api.llama_batch_init(CAPACITY, 0, 1), 0

    def rewind(self, length: int) -> None:
        self.api.llama_memory_seq_rm(self.api.llama_get_memory(self.context), 0, length, -1)
        if length > self.length:
            self.step(length - self.length)
        self.length = length

    def step(self, count: int) -> None:
        batch, batch.n_tokens = self.batch, count
        for row, position in enumerate(range(self.length, self.length + count)):
            batch.token[row], batch.pos[row] = TOKENS[position], position
            batch.n_seq_id[row], batch.seq_id[row][0], batch.logits[row] = 1, 0, True
        if self.api.llama_decode(self.context, batch):
            raise RuntimeError("llama.cpp failed")
        self.length += count


def best_of_turn(decoder: Decoder, context: int, count: int) -> float:
    decoder.rewind(context)
    time.sleep(PARK_SECONDS)
    times = []
    for _ in range(TURN_STEPS if context else 1):
        start = time.perf_counter()
        decoder.step(count)
        times.append(time.perf_counter() - start)
    return min(times)


def bytes_per_second(memory: np.ndarray) -> float:
    """Of one thread that reads far more than the caches hold."""
    start = time.perf_counter()
    memory.max()
    return memory.nbytes / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--growing", action="store_true")
    parser.add_argument("--gguf", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"

    decoders: dict[str, Decoder] = {
        name: OnnxDecoder(name, args) for name in ("gimbal", "onnxruntime")
    }
    if args.gguf:
        decoders |= {"llama.cpp": LlamaDecoder(args, False), "flash": LlamaDecoder(args, True)}
    memory = np.ones(1 << 28, np.int32)
    for context, count in ((128, 1), (128, 2), (128, 4), (0, 128), (2000, 1)):
        best, bandwidth = dict.fromkeys(decoders, math.inf), 0.0
        for _ in range(args.rounds):
            bandwidth = max(bandwidth, bytes_per_second(memory))
            for name, decoder in decoders.items():
                best[name] = min(best[name], best_of_turn(decoder, context, count))
        times = "  ".join(f"{name} {1e3 * seconds:.1f} ms" for name, seconds in best.items())
        ours = best.pop("gimbal")
        print(
            f"{count:3} at {context:4}  {min(best.values()) / ours:.2f}x  {times}  "
            f"a thread reads {bandwidth / 1e9:.1f} GB/s",
            flush=True,
        )


if __name__ == "__main__":
    main()
