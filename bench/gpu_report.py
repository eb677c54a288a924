"""The results of gpu_suite.py, and the verdicts on them."""

import json
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

MODELS, TYPES = ("resnet50", "vit_small", "bert_base"), ("tf32", "float16")
ROWS, CALLS, KERNELS, TIMELINE = "race.jsonl", "calls.txt", "kernels.txt", "timeline.txt"
TEST_LOG, STAGE_LOG, SUMMARY = "tests.log", "stages.log", "summary.txt"
APPENDED = (ROWS, CALLS, KERNELS, TIMELINE, TEST_LOG, STAGE_LOG)

PYTORCH = ("eager", "graphed")
OURS = ("cuda_fast", "cuda", "rocm", "opencl")
# How many times as fast as PyTorch CUDA's fast path is to be, with the values on the device.
OVER_EAGER_AT_ONE, OVER_GRAPHED = 1.5, 1.0
# Random weights magnify rounding, so an error may also be a few times PyTorch's own.
ROUNDING, OVER_PYTORCHS_ERROR = {"tf32": 3e-3, "float16": 1e-2}, 3
NAMED_FAILURES = 12


@dataclass
class Row:
    model: str
    type: str
    batch: int
    way: str
    device_ms: float = math.nan
    host_ms: float = math.nan
    start_seconds: float = math.nan
    error: float = math.inf
    nodes_on_cpu: int = 0
    failure: str = ""


def read_rows(file: Path) -> list[Row]:
    lines = file.read_text().splitlines() if file.exists() else []
    return [Row(**json.loads(line)) for line in lines]


def best_times(rows: list[Row]) -> dict[str, tuple[float, float]]:
    """On the device and from the host. PyTorch counts in its best layout."""
    times = {}
    for way in (*PYTORCH, *OURS):
        own = [r for r in rows if r.way.removesuffix("_channels_last") == way and not r.failure]
        if own:
            times[way] = min(r.device_ms for r in own), min(r.host_ms for r in own)
    return times


def wrong_answers(rows: list[Row]) -> list[str]:
    theirs = [row.error for row in rows if row.way not in OURS and math.isfinite(row.error)]
    bound = max(ROUNDING[rows[0].type], OVER_PYTORCHS_ERROR * max(theirs, default=0))
    return [
        f"{row.way} failed: {row.failure:.300}"
        if row.failure
        else f"{row.way} is wrong: error {row.error:.2g}, over {bound:.2g}"
        for row in rows
        if not row.error <= bound
    ]


def judge_speed(times: dict[str, tuple[float, float]], batch: int) -> tuple[str, list[str]]:
    """The ratios, and the targets that they miss. Only a race on CUDA has targets."""
    ratios, misses = [], []
    targets = {"eager": OVER_EAGER_AT_ONE if batch == 1 else 0, "graphed": OVER_GRAPHED}
    for way, target in targets.items() if "cuda" in times or "cuda_fast" in times else ():
        ratio = times[way][0] / times["cuda_fast"][0] if {way, "cuda_fast"} <= set(times) else None
        ratios.append(f"{ratio:.2f}x {way}" if ratio else f"no ratio to {way}")
        if (ratio or 0) < target:
            misses.append(f"{ratios[-1]}, and the target is {target}x")
    return ", ".join(ratios), misses


def summarize_race(rows: list[Row]) -> tuple[list[str], list[str]]:
    """A table, and what failed."""
    contests = defaultdict(list)
    for row in rows:
        contests[f"{row.model} {row.type} batch {row.batch}"].append(row)
    ways = list(best_times(rows))
    lines = ["Milliseconds with the values on the device / from the host to the host"]
    lines.append(f"{'':27}" + "".join(f"{way:>17}" for way in ways) + "  errors, PyTorch's / ours")
    faults = []
    for title, own in contests.items():
        times = best_times(own)
        cells = ("{:.2f} / {:.2f}".format(*times[way]) if way in times else "-" for way in ways)
        theirs, ours = (
            max((row.error for row in own if (row.way in OURS) == is_ours), default=math.nan)
            for is_ours in (False, True)
        )
        ratios, misses = judge_speed(times, own[0].batch)
        notes = [ratios] if ratios else []
        notes += [f"{r.way} has {r.nodes_on_cpu} nodes on the CPU" for r in own if r.nodes_on_cpu]
        lines.append(
            f"{title:27}{''.join(' ' + cell.rjust(16) for cell in cells)}"
            f"  {theirs:.0e} / {ours:.0e}  {'; '.join(notes)}".rstrip()
        )
        faults += [f"{title}: {fault}" for fault in wrong_answers(own) + misses]
    return lines, faults


def summarize_tests(log: str) -> tuple[list[str], list[str]]:
    """From the lines that pytest prints as it goes, which are there even if it was stopped."""
    outcomes: dict[str, str] = {}
    line = r"^(?:\[gw\d+\] \[.*?\] ([A-Z]+) )?(\S+\.py::.+?) *$"  # Without an outcome at its start
    for outcome, test in re.findall(line, log, re.MULTILINE):
        if outcomes.get(test) != "FAILED":
            outcomes[test] = outcome or "UNFINISHED"
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for test, outcome in outcomes.items():
        way = re.search(r"[\[-]((?:cuda|rocm|opencl)\w*)[\]-]", test)
        counts[way[1] if way else "others"][outcome.lower()] += 1
    lines = [
        f"Tests on {way}: {', '.join(f'{count} {outcome}' for outcome, count in own.items())}"
        for way, own in sorted(counts.items())
    ]
    failed = [f"{test} did not end" for test in outcomes if outcomes[test] == "UNFINISHED"]
    failed += [test for test in outcomes if outcomes[test] in ("FAILED", "ERROR")]
    more = [f"{len(failed) - NAMED_FAILURES} more tests"] if len(failed) > NAMED_FAILURES else []
    return lines, failed[:NAMED_FAILURES] + more
