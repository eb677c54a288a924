"""Race onnxruntime-genai on ONNX Runtime's library and on ours, at generating text.

MODEL is a folder written by genai's builder from a trained chat model, such as:
python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -p int4 -e cpu \\
  -o MODEL --extra_options hf_token=false

genai loads one library in a process, so each runtime has its own, and they take turns. The cache
has room for `max_length` tokens however many are generated. A speed is the best of the rounds, and
leaves out the prompt. Runtimes round int4 products differently, so their texts may part later.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

RUNTIMES = ("onnxruntime", "gimbal")
QUESTION = "What is the capital of France? Describe the city."
SAME_TOKENS = 8  # at the start of the two texts
PARK_SECONDS = 0.1  # lets the other runtime's spinning workers go to sleep


@dataclass(frozen=True)
class Generation:
    tokens_per_second: float
    tokens: list[int]
    text: str


@cache
def load(runtime: str, folder: Path, threads: int) -> tuple[Any, Any]:
    if runtime == "gimbal":
        importlib.import_module("gimbal").replace_onnxruntime()
    genai = importlib.import_module("onnxruntime_genai")
    config = genai.Config(str(folder))
    options = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": options}}))
    model = genai.Model(config)
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    (library,) = (Path(name) for name in mapped if "libonnxruntime.so" in name)
    if (b"Gimbal" in library.read_bytes()) != (runtime == "gimbal"):
        raise RuntimeError(f"genai has loaded {library} in place of {runtime}'s library")
    return genai, model


def generate(runtime: str, max_length: int, args: argparse.Namespace) -> Generation:
    genai, model = load(runtime, args.model, args.threads)
    tokenizer, settings = genai.Tokenizer(model), genai.GeneratorParams(model)
    chat = json.dumps([{"role": "user", "content": QUESTION}])
    prompt = tokenizer.encode(tokenizer.apply_chat_template(chat, add_generation_prompt=True))
    length = min(max_length, len(prompt) + args.tokens)
    settings.set_search_options(max_length=max_length, min_length=length, do_sample=False)
    generator = genai.Generator(model, settings)
    generator.append_tokens(prompt)
    generator.generate_next_token()  # from the prompt's logits
    steps, start = length - len(prompt) - 1, time.perf_counter()
    for _ in range(steps):
        generator.generate_next_token()
    speed = steps / (time.perf_counter() - start)
    tokens = generator.get_sequence(0)[len(prompt) :]
    return Generation(speed, tokens.tolist(), tokenizer.decode(tokens))


def race(
    workers: dict[str, ProcessPoolExecutor], max_length: int, args: argparse.Namespace
) -> bool:
    turns: dict[str, list[Generation]] = {runtime: [] for runtime in RUNTIMES}
    for _ in range(args.rounds):
        for runtime, worker in workers.items():
            time.sleep(PARK_SECONDS)
            turns[runtime].append(worker.submit(generate, runtime, max_length, args).result())
    theirs, ours = (max(turn.tokens_per_second for turn in turns[name]) for name in RUNTIMES)
    print(
        f"max_length {max_length}: ONNX Runtime {theirs:.1f} tokens/s, Gimbal {ours:.1f}, "
        f"ratio {ours / theirs:.2f}"
    )
    for runtime, (first, *_) in turns.items():
        print(f"  {runtime}: {first.text!r}")
    starts = {tuple(turn.tokens[:SAME_TOKENS]) for name in RUNTIMES for turn in turns[name]}
    if len(starts) > 1:
        print("  THE TEXTS START DIFFERENTLY")
    return ours > theirs and len(starts) == 1


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--max-length", type=int, nargs="+", default=[64, 4096])
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"

    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in RUNTIMES}
        passed = [race(workers, max_length, args) for max_length in args.max_length]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
