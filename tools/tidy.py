"""Run clang-tidy on the C and C++ files that are named, or else on all in the repository."""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
TENSORRT_INCLUDE = re.compile(r"^#include <(Nv\w+|cuda)\.h>", re.MULTILINE)
CONDITION_ON_THE_SET = re.compile(r"^#(el)?if.*\bSIMD_", re.MULTILINE)
FOR_NEON = "--target=aarch64-linux-gnu -isystem /usr/aarch64-linux-gnu/include -DSIMD_NEON"
WINDOWS = ROOT / "src/platform/windows"

Command = dict[str, str]  # An entry of compile_commands.json


def flags_outside_the_build(source: Path) -> list[str]:
    """For programs that a test or a benchmark compiles by itself, and for another system."""
    onnxruntime = Path(os.environ["ORT_PREFIX"]) / "include/onnxruntime/core/session"
    standard = "-std=c++17" if source.suffix == ".cpp" else "-std=c11"
    folders = [f"-I{ROOT / name}" for name in ("include", "src", "compat", "providers")]
    flags = ["--", standard, "-D_GNU_SOURCE", *folders, "-isystem", str(onnxruntime)]
    if source.parent.name == "stand_in":
        flags += ["-isystem", os.environ.get("NVIDIA_HEADERS", "/usr/local/cuda/include")]
    if source.parent == WINDOWS:
        flags += ["--target=x86_64-w64-mingw32", "-D_UCRT", "-include", str(WINDOWS / "libc.h")]
    return flags


def has_its_headers(source: Path) -> bool:
    """MinGW's serve the engine's part for Windows. Apple's and NVIDIA's may be missing."""
    if source.parent.name == "tensorrt":
        return not any(TENSORRT_INCLUDE.search(path.read_text()) for path in with_headers(source))
    return source.parent == WINDOWS or source.parent.name not in ("macos", "windows")


def with_headers(source: Path) -> set[Path]:
    found, pending = set(), [source]
    while pending:
        path = pending.pop()
        if path.exists() and path not in found:
            found.add(path)
            names = INCLUDE.findall(path.read_text())
            folders = (ROOT / "src", ROOT / "providers", path.parent)
            pending += [folder / name for name in names for folder in folders]
    return found


def with_neon(commands: list[Command]) -> list[Command]:
    """Where the build has no NEON, Clang reads the file as a cross-compiler would."""
    if any("-DSIMD_NEON" in entry["command"] for entry in commands):
        return commands
    plain = next(entry for entry in commands if "-DSIMD_PLAIN" in entry["command"])
    return [*commands, plain | {"command": plain["command"].replace("-DSIMD_PLAIN", FOR_NEON)}]


def commands_to_lint() -> dict[Path, list[Command]]:
    """One for a file, but one for each instruction set where that shows lines not yet seen."""
    commands: dict[Path, list[Command]] = {}
    for entry in json.loads((ROOT / "build/compile_commands.json").read_text()):
        commands.setdefault(Path(entry["file"]), []).append(entry)
    seen: set[Path] = set()
    for source, entries in sorted(commands.items()):
        unseen = with_headers(source) - seen if source.parent.name == "simd" else set()
        differs = any(CONDITION_ON_THE_SET.search(path.read_text()) for path in unseen)
        commands[source] = with_neon(entries) if differs else entries[:1]
        seen |= unseen
    return commands


def main() -> None:
    commands = commands_to_lint()
    listing = ["git", "ls-files", *(sys.argv[1:] or ["*.c", "*.cpp"])]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    sources = [ROOT / name for name in names]
    sources = [source for source in sources if source in commands or has_its_headers(source)]

    with tempfile.TemporaryDirectory() as folder:
        # clang-tidy reads a file once for each of its commands.
        database = [entry for entries in commands.values() for entry in entries]
        (Path(folder) / "compile_commands.json").write_text(json.dumps(database))

        def passes(source: Path) -> bool:
            flags = ["-p", folder] if source in commands else flags_outside_the_build(source)
            command = ["clang-tidy", "--quiet", str(source), *flags]
            done = subprocess.run(command, capture_output=True, text=True)
            print(done.stdout, end="", flush=True)
            return done.returncode == 0

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            results = list(pool.map(passes, sources))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
