"""Check that a folder includes only from itself and from the rows above it.

Within src/, only src/platform may include the headers of an operating system.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ROWS = (
    ("platform", "base"),
    ("kernels", "dim", "formats"),
    ("tensor",),
    ("graph", "weights"),
    ("onnx", "ops"),
    ("infer",),
    ("exec", "optimize"),
    ("partition", "custom"),
    ("session",),
    ("axes", "quantize"),
    ("api",),
)
ROW_OF = {room: row for row, rooms in enumerate(ROWS) for room in rooms}
PLUG_IN_HEADERS = {"partition": "gimbal_provider.h", "custom": "gimbal_operator.h"}
FRONT_ENDS = ("cli", "compat", "python", "examples", "providers")
# The command is linked with the engine's objects, and shares their text and their files.
OPEN_TO_THE_COMMAND = ("base/", "platform/", "formats/", "api/input_files.h")
ISO_C = re.compile(
    r"(assert|complex|ctype|errno|fenv|float|inttypes|iso646|limits|locale|math|setjmp|stdalign"
    r"|stdarg|stdatomic|stdbool|stddef|stdint|stdio|stdlib|stdnoreturn|string|tgmath|time|uchar"
    r"|wchar|wctype)\.h"
)  # But for signal.h and threads.h, which are the platform's business.
# The headers of the compiler and of the optional libraries, by the folder that may use them.
LIBRARIES = {
    "base": ("sanitizer/",),
    "formats": ("jerror.h", "jpeglib.h", "libexif/", "png.h", "stb/", "webp/", "zip.h"),
    "kernels": ("arm_neon.h", "immintrin.h"),
    "ops/text": ("pcre2.h", "utf8proc.h"),
}
INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])([^">]+)[">]', re.MULTILINE)


def includes(folder: Path) -> Iterator[tuple[Path, str, str]]:
    """Each file with each of its headers, and the quote or bracket before that."""
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".c", ".h", ".inc"):
            yield from ((path, found[1], found[2]) for found in INCLUDE.finditer(path.read_text()))


def may_include(room: str, header: str) -> bool:
    other = header.split("/")[0]
    if other == "..":
        return False
    if room in FRONT_ENDS:
        is_open = header.startswith(OPEN_TO_THE_COMMAND if room == "cli" else "platform/host.h")
        return other not in ROW_OF or is_open
    if (ROOT / "include" / header).exists():
        return room == "api" or PLUG_IN_HEADERS.get(room) == header
    # The first row's two folders are one layer: a file lives in an arena, an arena in memory.
    return other not in ROW_OF or other == room or ROW_OF[other] < max(ROW_OF[room], 1)


def may_include_system(path: Path, header: str) -> bool:
    engine = ROOT / "src"
    if not path.is_relative_to(engine) or path.is_relative_to(engine / "platform"):
        return True
    return bool(ISO_C.fullmatch(header)) or any(
        path.is_relative_to(engine / folder) and header.startswith(headers)
        for folder, headers in LIBRARIES.items()
    )


def main() -> None:
    rooms = [path for path in (ROOT / "src").iterdir() if path.is_dir()]
    faults = [f"src/{room.name} is in no row" for room in rooms if room.name not in ROW_OF]
    if not faults:
        faults = [
            f"{path.relative_to(ROOT)} may not include {header}"
            for folder in [*rooms, *(ROOT / name for name in FRONT_ENDS)]
            for path, opening, header in includes(folder)
            if not may_include(folder.name, header)
            or (opening == "<" and not may_include_system(path, header))
        ]
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
