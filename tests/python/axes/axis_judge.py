"""Judges `gimbal check` and `gimbal fix` on cases, or on folders that have a cases.json.

The oracle is ONNX Runtime running the unrepaired model, its baked row count at a time. A case is
WRONG if Gimbal vouches for or writes a model that gives wrong answers, and fails if it falls short.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from support import BUILD
from support import onnxruntime as ort

import onnx

Case = dict[str, Any]
Feeds = dict[str, np.ndarray]
EXIT_CODES = {"healthy": 0, "frozen": 3, "silent": 4, "unbatchable": 5, "unknown": 6}
ROW_COUNTS = (1, 2, 5, 32)
SPARE_CULPRITS = 1


class WrongError(Exception):
    """Gimbal would have left its user with wrong answers."""


def open_session(path: Path, optimize: bool = False) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(str(path), options)


def random_feeds(case: Case, rows: int) -> Feeds:
    rng = np.random.default_rng(rows)
    feeds = {}
    for spec in case["inputs"]:
        shape = [rows if size is None else size for size in spec["shape"]]
        if "range" in spec:
            feeds[spec["name"]] = rng.integers(*spec["range"], shape, endpoint=True)
        else:
            feeds[spec["name"]] = rng.standard_normal(shape, np.float32)
    return feeds


def run_in_chunks(
    case: Case, original: ort.InferenceSession, feeds: Feeds, rows: int
) -> list[np.ndarray]:
    size, chunks = case["baked_rows"], []
    for start in range(0, rows, size):
        picked = np.arange(start, start + size) % rows
        chunk = dict(feeds)
        for spec in case["inputs"]:
            if spec["batch_axis"] is not None:
                chunk[spec["name"]] = feeds[spec["name"]].take(picked, spec["batch_axis"])
        chunks.append(original.run(None, chunk))
    return [
        np.concatenate(parts, spec["batch_axis"]).take(range(rows), spec["batch_axis"])
        for parts, spec in zip(zip(*chunks, strict=True), case["outputs"], strict=True)
    ]


def call(case: Case, *words: str | Path) -> subprocess.CompletedProcess[str]:
    """Run Gimbal, telling it of a batch that is not on axis 0, or that is mixed in silence."""
    hints = [
        f"--batch-axis={spec['name']}={str(spec['batch_axis']).lower()}"
        for spec in case["inputs"]
        if (spec["batch_axis"] != 0 or case["kind"] == "silent") and spec.get("is_told", True)
    ]
    return subprocess.run(
        [BUILD / "gimbal", *words, *hints], capture_output=True, text=True, timeout=30
    )


def node_names(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield node.name
        for attribute in node.attribute:
            yield from node_names(attribute.g)


def judge_check(case: Case, model: Path) -> None:
    done = call(case, "check", model, "--json")
    assert done.returncode in EXIT_CODES.values(), f"check: {done.returncode} {done.stderr}"
    report = json.loads(done.stdout)
    verdict = report["verdict"]
    if verdict == "healthy" and case["kind"] != "healthy":
        raise WrongError(f"a {case['kind']} model is called healthy")
    assert done.returncode == EXIT_CODES[verdict], f"{verdict} with status {done.returncode}"
    accepted = {case["kind"]}
    if case["name"].startswith("unspecified"):
        accepted.add("unknown")
    assert verdict in accepted, f"verdict {verdict}, expected {case['kind']}"
    if verdict == "frozen" and case["name"] != "squeeze_breaks_one_row":
        assert report["baked_rows"] == case["baked_rows"], f"baked_rows {report['baked_rows']}"
    named = {culprit["node"] for culprit in report["culprits"]}
    assert named <= set(node_names(onnx.load(model).graph)), "a culprit is not in the file"
    assert not (named and case["kind"] == "healthy"), "a healthy model has culprits"
    if case["culprits"] is not None:
        expected = set(case["culprits"])
        assert expected <= named, f"culprits not named: {sorted(expected - named)}"
        assert len(named - expected) <= SPARE_CULPRITS, f"blamed: {sorted(named - expected)}"


def judge_repair(case: Case, model: Path, repaired: Path) -> None:
    onnx.checker.check_model(repaired, full_check=True)
    original, session = open_session(model), open_session(repaired)
    for rows in ROW_COUNTS:
        feeds = random_feeds(case, rows)
        wanted = run_in_chunks(case, original, feeds, rows)
        for got, want in zip(session.run(None, feeds), wanted, strict=True):
            if got.shape != want.shape or not np.allclose(got, want, rtol=1e-4, atol=1e-4):
                raise WrongError(f"the repaired model is wrong at {rows} rows")
    for value, spec in zip(session.get_outputs(), case["outputs"], strict=True):
        assert not isinstance(value.shape[spec["batch_axis"]], int), f"{value.name} is still fixed"
    try:
        open_session(model, optimize=True)
    except Exception:
        return  # ONNX Runtime's optimizer cannot open the original either
    # Stale declarations break only optimized runs, where int8 values may shift: compare shapes.
    optimized = open_session(repaired, optimize=True)
    for rows in ROW_COUNTS:
        feeds = random_feeds(case, rows)
        plain, fast = ([y.shape for y in s.run(None, feeds)] for s in (session, optimized))
        assert plain == fast, f"optimized, the repaired model gives {fast} at {rows} rows"


def judge_fix(case: Case, model: Path, output: Path) -> None:
    done = call(case, "fix", model, "-o", output)
    if case["kind"] == "unbatchable":
        if output.exists():
            raise WrongError("an unbatchable model was rewritten")
        assert done.returncode == EXIT_CODES["unbatchable"], f"fix: status {done.returncode}"
    elif case["kind"] == "healthy":
        changed = output.exists() and output.read_bytes() != model.read_bytes()
        assert not changed, "a healthy model was changed"
        statuses = {0, EXIT_CODES["unknown"]} if case["name"].startswith("unspecified") else {0}
        assert done.returncode in statuses, f"fix: status {done.returncode}"
    else:
        assert done.returncode == 0, f"fix: status {done.returncode} {done.stderr}"
        judge_repair(case, model, output)


def judge(case: Case, model: Path) -> list[Exception]:
    errors = []
    with tempfile.TemporaryDirectory() as scratch:
        for step, extra in ((judge_check, ()), (judge_fix, (Path(scratch) / "out.onnx",))):
            try:
                step(case, model, *extra)
            except Exception as error:
                errors.append(error)
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    args = parser.parse_args()
    passed = failed = wrong = 0
    for folder in args.folders:
        for case in json.loads((folder / "cases.json").read_text()):
            errors = judge(case, folder / case["file"])
            if not errors:
                passed += 1
                continue
            is_wrong = any(isinstance(error, WrongError) for error in errors)
            failed, wrong = failed + 1, wrong + is_wrong
            reasons = " | ".join(" ".join(str(error).split())[:160] for error in errors)
            print(f"{'WRONG' if is_wrong else 'FAIL'} {case['name']}: {reasons}", flush=True)
    print(f"{passed} passed, {failed} failed, of which {wrong} wrong")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
