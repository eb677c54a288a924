"""Compare the Windows build under Wine with the Linux build: windows.py MODEL...

Takes `make all windows`. The two commands take turns, and each keeps its best median.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"
COMMANDS = ([str(BUILD / "gimbal")], ["wine", str(BUILD / "windows/gimbal.exe")])
WINE = {"WINEPREFIX": str(BUILD / "wine"), "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}
ROUNDS = 5


def milliseconds(command: list[str], model: str, threads: int) -> float:
    words = [*command, "bench", model, "--threads", str(threads), "--seconds", "2", "--json"]
    document = json.loads(subprocess.check_output(words, env=os.environ | WINE))
    return 1000 * float(document["cases"][0]["median_seconds"])


def main() -> None:
    for model in sys.argv[1:]:
        for threads in (1, 2):
            rounds = [[milliseconds(c, model, threads) for c in COMMANDS] for _ in range(ROUNDS)]
            linux, wine = map(min, zip(*rounds, strict=True))
            print(
                f"{Path(model).stem}, threads {threads}: "
                f"Linux {linux:.2f} ms, Wine {wine:.2f} ms, ratio {wine / linux:.2f}"
            )


if __name__ == "__main__":
    main()
