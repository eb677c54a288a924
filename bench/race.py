"""Race a runtime against ONNX Runtime and OpenVINO, in one process.

MODELS is a folder written by export_models.py. Engines take turns, and a ratio is the median
over rounds of (the faster peer's time / ours), so above 1 means that we are faster.
"""

import argparse
import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from chart import draw_chart
from workloads import WORKLOADS, Feeds, Workload, make_feeds

Engine = Callable[[], np.ndarray]
Runner = Callable[[Feeds], Sequence[np.ndarray]]
TURN_SECONDS = 0.1
NOISE = 0.95  # a runtime raced against itself lands within about 5% of 1
PARK_SECONDS = 0.04  # lets the previous engine's spinning workers go to sleep


def session_runner(
    module: str, model: Path, threads: int, provider: str = "CPUExecutionProvider"
) -> Runner:
    runtime = importlib.import_module(module)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return partial(runtime.InferenceSession(str(model), options, providers=[provider]).run, None)


def session_engine(
    module: str, model: Path, threads: int, feeds: Feeds, provider: str = "CPUExecutionProvider"
) -> Engine:
    run = session_runner(module, model, threads, provider)
    return lambda: run(feeds)[0]


def openvino_runner(model: Path, threads: int, shapes: dict[str, list[int]]) -> Runner:
    """`shapes` fixes the axes of some inputs, but for those of size -1."""
    core = importlib.import_module("openvino").Core()
    graph = core.read_model(str(model))
    graph.reshape(shapes)
    settings = {
        "INFERENCE_NUM_THREADS": str(threads),
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": "NO",
    }
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()


def openvino_engine(model: Path, threads: int, feeds: Feeds) -> Engine:
    is_fixed = model.stem != "distilgpt2"  # a decoder's shapes change at every token
    shapes = {name: list(array.shape) for name, array in feeds.items() if is_fixed}
    run = openvino_runner(model, threads, shapes)
    return lambda: run(feeds)[0]


def best_of_turn(engine: Callable[[], object], seconds: float = TURN_SECONDS) -> float:
    time.sleep(PARK_SECONDS)
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        engine()
        times.append(time.perf_counter() - start)
    return min(times)


def ratio_to_onnxruntime(model: Path, threads: int, feeds: Feeds) -> float:
    """A quicker race, against one peer."""
    ours, peer = (session_engine(name, model, threads, feeds) for name in ("gimbal", "onnxruntime"))
    return statistics.median(best_of_turn(peer, 0.03) / best_of_turn(ours, 0.03) for _ in range(7))


def check_answer(work: Workload, ours: np.ndarray, reference: np.ndarray) -> None:
    """Peers saturate in int8 on some CPUs, so there only gross errors can be told."""
    limit = 0.35 if work.group == "int8" else 2e-4
    error = np.linalg.norm(ours - reference) / np.linalg.norm(reference)
    if ours.shape != reference.shape or not error <= limit:
        sys.exit(f"{work}: wrong answer, relative error {error:.2g}")


def race(work: Workload, threads: int, args: argparse.Namespace) -> float:
    model, feeds = args.models / f"{work.model}.onnx", make_feeds(work)
    engines = {
        "ours": session_engine(args.runtime, model, threads, feeds),
        "onnxruntime": session_engine("onnxruntime", model, threads, feeds),
    }
    if not args.without_openvino:
        engines["openvino"] = openvino_engine(model, threads, feeds)
    answers = {name: engine() for name, engine in engines.items()}
    check_answer(work, answers["ours"], answers["onnxruntime"])

    rounds = [
        {name: best_of_turn(run) for name, run in engines.items()} for _ in range(args.rounds)
    ]
    peers = list(engines)[1:]
    ratio = statistics.median(min(turn[peer] for peer in peers) / turn["ours"] for turn in rounds)
    times = "  ".join(f"{name} {1e3 * min(t[name] for t in rounds):.2f} ms" for name in engines)
    print(
        f"{work!s:26} {threads}T  {ratio:.2f}x of {args.target or work.target}x  {times}",
        flush=True,
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, metavar="MODELS")
    parser.add_argument("only", nargs="*", help="groups or model names (default: all)")
    parser.add_argument("--runtime", default="gimbal")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--target", type=float, help="one ratio for every workload")
    parser.add_argument("--without-openvino", action="store_true")
    parser.add_argument("--chart", type=Path, help="draw the ratios into this SVG or PNG file")
    args = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"

    chosen = [w for w in WORKLOADS if not args.only or {w.group, w.model} & set(args.only)]
    results = {(work, n): race(work, n, args) for work in chosen for n in args.threads}
    if args.chart:
        draw_chart({(str(work), n): ratio for (work, n), ratio in results.items()}, args.chart)
    short = sum(ratio < NOISE * (args.target or w.target) for (w, _), ratio in results.items())
    mean = statistics.geometric_mean(results.values())
    print(f"geometric mean {mean:.2f}x the faster peer; {short} of {len(results)} under target")
    sys.exit(short > 0)


if __name__ == "__main__":
    main()
