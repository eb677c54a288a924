"""Time the models of export_search.py beside ONNX Runtime, and check that the two agree.

Engines take turns, and a time is the best of its rounds. The status is 1 if any result differs.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import gimbal
import numpy as np
import onnxruntime

PARK_SECONDS = 0.2  # lets the previous engine's spinning workers go to sleep
# Whisper's prompt asks for English with timestamps. T5's asks for a translation of a sentence.
WHISPER_PROMPT = [50258, 50259, 50359]
SENTENCES = {
    "t5": [13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 6, 11, 8, 2004, 19, 508, 5, 1],
    "gpt2": [464, 3139, 286, 4881, 318, 257, 1748, 326],
}


def feeds_for(name: str, beams: int, tokens: int) -> dict[str, np.ndarray]:
    sizes = {"max_length": tokens, "min_length": tokens - 1, "num_beams": beams}
    feeds = {key: np.array([size], np.int32) for key, size in sizes.items()}
    feeds["num_return_sequences"] = np.ones(1, np.int32)
    feeds["length_penalty"] = feeds["repetition_penalty"] = np.ones(1, np.float32)
    if name != "whisper":
        return feeds | {"input_ids": np.array([SENTENCES[name]], np.int32)}
    return feeds | {
        "input_features": np.random.default_rng(0).normal(0, 0.4, (1, 80, 3000)).astype("f4"),
        "decoder_input_ids": np.array([WHISPER_PROMPT], np.int32),
        "vocab_mask": np.ones(51865, np.int32),
        "logits_processor": np.ones(1, np.int32),
    }


def race(name: str, path: Path, args: argparse.Namespace, clock: Callable[[], float]) -> bool:
    sessions = []
    for runtime in gimbal, onnxruntime:
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = args.threads, 3
        sessions.append(runtime.InferenceSession(str(path), options))
    all_agree = True
    for beams in args.beams:
        feeds, best = feeds_for(name, beams, args.tokens), [np.inf] * 2
        results: list[list[np.ndarray]] = [[], []]
        for _ in range(args.rounds):
            for index, session in enumerate(sessions):
                time.sleep(PARK_SECONDS)
                start = clock()
                results[index] = session.run(None, feeds)
                best[index] = min(best[index], clock() - start)
        agrees = all(np.allclose(a, b, rtol=0, atol=1e-3) for a, b in zip(*results, strict=True))
        all_agree &= agrees
        times = f"{best[0] * 1e3:9.0f} {best[1] * 1e3:15.0f} {best[0] / best[1]:6.2f}"
        print(f"{name:8} {beams:5} {times}  {'same' if agrees else 'DIFFERENT'}", flush=True)
    return all_agree


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=["whisper", "t5", "gpt2"])
    parser.add_argument("--beams", nargs="+", type=int, default=[1, 5])
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    args = parser.parse_args()
    timer = time.process_time if args.cpu_time else time.perf_counter
    print("model    beams Gimbal ms ONNX Runtime ms  ratio  result")
    paths = {name: next((args.folder / name).glob("*beamsearch.onnx")) for name in args.only}
    verdicts = [race(name, path, args, timer) for name, path in paths.items()]
    raise SystemExit(not all(verdicts))
