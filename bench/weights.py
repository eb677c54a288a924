"""What weights cost: memory as a multiple of the model's file, and the time to make a session.

MODELS is a folder written by export_models.py. Memory is the proportional set size, so a page that
four processes map counts a quarter in each.
"""

import argparse
import importlib
import multiprocessing
import os
import re
import tempfile
import time
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Barrier
from pathlib import Path

from race import session_engine
from workloads import WORKLOADS, make_feeds

NAMES = ("resnet50", "bert_base", "distilgpt2")


def resident_bytes() -> int:
    return 1024 * int(re.findall(r"Pss: +(\d+)", Path("/proc/self/smaps_rollup").read_text())[0])


def work(
    module: str, model: Path, sessions: int, together: Barrier, results: "Queue[tuple[float, int]]"
) -> None:
    importlib.import_module(module)
    feeds = make_feeds(next(work for work in WORKLOADS if work.model == model.stem))
    before, start = resident_bytes(), time.perf_counter()
    engines = [session_engine(module, model, 1, feeds) for _ in range(sessions)]
    seconds = time.perf_counter() - start
    for engine in engines:
        engine()
    together.wait()
    results.put((seconds, resident_bytes() - before))
    together.wait()


def measure(module: str, model: Path, processes: int = 1, sessions: int = 1) -> tuple[float, float]:
    """The seconds of the quickest process, and the memory of all over the file's size."""
    context = multiprocessing.get_context("spawn")
    together, results = context.Barrier(processes), context.Queue()
    arguments = (module, model, sessions, together, results)
    workers = [context.Process(target=work, args=arguments) for _ in range(processes)]
    for worker in workers:
        worker.start()
    times, sizes = zip(*(results.get(timeout=300) for _ in workers), strict=True)
    for worker in workers:
        worker.join()
    return min(times), sum(sizes) / model.stat().st_size


def quickest_start(module: str, model: Path) -> float:
    return min(measure(module, model)[0] for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, metavar="MODELS")
    models = parser.parse_args().models
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for name in NAMES:
        model = models / f"{name}.onnx"
        os.environ["GIMBAL_CACHE_DIR"] = ""
        peer, plain = (quickest_start(module, model) for module in ("onnxruntime", "gimbal"))
        one, four = (measure("gimbal", model, sessions=count)[1] for count in (1, 4))
        peers_four = measure("onnxruntime", model, sessions=4)[1]
        with tempfile.TemporaryDirectory() as os.environ["GIMBAL_CACHE_DIR"]:
            cached, shared = quickest_start("gimbal", model), measure("gimbal", model, 4)[1]
        print(
            f"{name}: a session {peer / plain:.1f}x sooner than ONNX Runtime's, "
            f"{peer / cached:.0f}x with a cache; memory {one:.2f}x for one session, "
            f"{four:.2f}x for four (ONNX Runtime {peers_four:.2f}x), "
            f"{shared:.2f}x for four processes with a cache",
            flush=True,
        )


if __name__ == "__main__":
    main()
