"""Race ONNX Runtime and OpenVINO on many kinds of deployed model.

MODELS is a folder written by export_wide.py. A model has one call or several, which are timed
together, with the turns and ratios of race.py. A peer that cannot run a model, or that answers it
wrongly, is left out of that row.
"""

import argparse
import json
import math
import os
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from race import NOISE, Runner, best_of_turn, openvino_runner, session_runner
from workloads import Feeds, load_calls

FLOOR, MEAN, ROUNDS = 1.1, 1.5, 7  # The targets for a row and for the geometric mean


def common_shapes(calls: list[Feeds]) -> dict[str, list[int]]:
    """With -1 for an axis whose size differs among the calls."""
    axes = {name: zip(*(feeds[name].shape for feeds in calls), strict=True) for name in calls[0]}
    return {name: [s[0] if len(set(s)) == 1 else -1 for s in axes[name]] for name in axes}


def answer(run: Runner, calls: list[Feeds]) -> list[np.ndarray]:
    """Labels are left out, since a tie may go either way."""
    return [a.astype(np.float64) for feeds in calls for a in run(feeds) if a.dtype.kind == "f"]


def error_of(got: list[np.ndarray], wanted: list[np.ndarray]) -> float:
    if [array.shape for array in got] != [array.shape for array in wanted]:
        return math.inf
    pairs = zip(got, wanted, strict=True)
    return float(np.max([np.linalg.norm(a - b) / (np.linalg.norm(b) + 1e-3) for a, b in pairs]))


def entrants(folder: Path, calls: list[Feeds], threads: int) -> dict[str, Runner]:
    model = folder / "model.onnx"
    tolerance = json.loads((folder / "check.json").read_text())["tolerance"]
    runners = {name: session_runner(name, model, threads) for name in ("gimbal", "onnxruntime")}
    wanted = answer(runners["onnxruntime"], calls)
    if not (error := error_of(answer(runners["gimbal"], calls), wanted)) <= tolerance:
        sys.exit(f"{folder.name}: wrong answer, relative error {error:.2g}")
    try:
        openvino = openvino_runner(model, threads, common_shapes(calls))
        is_right = error_of(answer(openvino, calls), wanted) <= tolerance
    except RuntimeError:
        return runners
    return runners | {"openvino": openvino} if is_right else runners


def run_all(run: Runner, calls: list[Feeds]) -> None:
    for feeds in calls:
        run(feeds)


def race(folder: Path, threads: int) -> float:
    calls = load_calls(folder)
    engines: dict[str, Callable[[], None]] = {
        name: partial(run_all, run, calls) for name, run in entrants(folder, calls, threads).items()
    }
    rounds = [{name: best_of_turn(run) for name, run in engines.items()} for _ in range(ROUNDS)]
    peers = list(engines)[1:]
    ratio = statistics.median(min(turn[peer] for peer in peers) / turn["gimbal"] for turn in rounds)
    times = (f"{name} {1e3 * min(t[name] for t in rounds) / len(calls):.4g} ms" for name in engines)
    print(f"{folder.name:20} {threads}T  {ratio:.2f}x", *times, sep="  ", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, metavar="MODELS")
    parser.add_argument("only", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    args = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"

    names = args.only or sorted(path.parent.name for path in args.models.glob("*/check.json"))
    ratios = [race(args.models / name, threads) for name in names for threads in args.threads]
    mean, short = statistics.geometric_mean(ratios), sum(r < NOISE * FLOOR for r in ratios)
    print(f"geometric mean {mean:.2f}x of {MEAN}x; {short} of {len(ratios)} under {FLOOR}x")
    sys.exit(short > 0 or mean < MEAN)


if __name__ == "__main__":
    main()
