"""libonnxruntime.so's table, against ONNX Runtime's header and against the manual."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import pytest
from ort_library import LIBRARY, POINTER, SLOTS, SOURCE, Api, OrtError, release, slots_in, table_of
from support import ROOT

CHECKS = """
#include <onnxruntime_c_api.h>
#include "slots.h"
#define MEMBER(name) ((OrtApi *)0)->name
#define CALL(name, ...) \\
  _Static_assert(__builtin_types_compatible_p(__typeof__(MEMBER(name)), __typeof__(&name)), #name);
#define PLAIN(type, name, ...) CALL(name)
#define ACCEPTED(name)
#define ABSENT(name)
#define ZERO(name)
"""


def compile_with_header(source, *flags):
    headers = Path(os.environ["ORT_PREFIX"]) / "include/onnxruntime/core/session"
    command = ["cc", "-xc", "-I", headers, "-I", ROOT / "compat", "-I", ROOT / "src", *flags, "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def source_for_header():
    """The part of slots.inc that the installed header covers."""
    macros = compile_with_header("#include <onnxruntime_c_api.h>", "-E", "-dM")
    version = int(re.search(r"define ORT_API_VERSION (\d+)", macros)[1])
    later = [m for m in re.finditer(r"// Version (\d+)", SOURCE) if int(m[1]) > version]
    return SOURCE[: later[0].start()] if later else SOURCE


@pytest.mark.slow
def test_positions_and_signatures_are_those_of_the_header():
    source = source_for_header()
    names = [name for _, name in slots_in(source)]
    positions = "".join(
        f'_Static_assert(offsetof(OrtApi, {name}) == {position} * sizeof(void *), "{name}");\n'
        for position, name in enumerate(names)
    )
    size = f'_Static_assert(sizeof(OrtApi) == {len(names)} * sizeof(void *), "size");\n'
    compile_with_header(CHECKS + source + positions + size, "-fsyntax-only")


@pytest.mark.slow
def test_stubs_return_a_status_exactly_where_the_header_does():
    header = compile_with_header("#include <onnxruntime_c_api.h>", "-E", "-P")
    with_status = set(re.findall(r"OrtStatus(?:Ptr|\*)\s*\(\s*\*\s*(\w+)\)", header))
    for kind, name in slots_in(source_for_header()):
        assert (name in with_status) == (kind in ("CALL", "ACCEPTED", "ABSENT")), name


def test_no_slot_is_null_and_absent_ones_give_their_name():
    api = Api()
    assert all(api.table[position] for position in range(len(SLOTS)))
    for name in (name for kind, name in SLOTS if kind == "ABSENT"):
        with pytest.raises(OrtError) as refusal:
            api.call(name)
        assert refusal.value.args == (9, f"{name} is not implemented by Gimbal")


def test_only_versions_whose_slots_are_all_known_are_served():
    newest = int(re.findall(r"// Version (\d+)", SOURCE)[-1])
    assert table_of(newest) and not table_of(newest + 1)
    assert release() == f"1.{newest}.0"
    assert not Api().plain("GetExperimentalFunction", POINTER, b"OrtApi_Unknown_SinceV28")


def test_release_functions_accept_null():
    table = table_of(1)
    for position, (kind, name) in enumerate(SLOTS):
        if kind == "PLAIN" and name.startswith("Release"):
            ctypes.CFUNCTYPE(None, POINTER)(table[position])(None)


def test_only_onnx_runtimes_symbols_are_exported_and_without_a_version():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", LIBRARY], text=True)
    symbols = {line.split()[-1] for line in listing.splitlines()}
    versions = {name for name in symbols if name.startswith("VERS_")}
    providers = ("CPU", "CUDA", "OpenVINO", "ROCM", "Tensorrt")
    appending = {f"OrtSessionOptionsAppendExecutionProvider_{name}" for name in providers}
    assert symbols - versions == {"OrtGetApiBase", *appending}
    assert {"VERS_1.15.1", "VERS_1.24.2", "VERS_1.30.0"} <= versions


@pytest.mark.parametrize(
    ("heading", "kind"), [("Not implemented", "ABSENT"), ("Accepted without effect", "ACCEPTED")]
)
def test_the_manual_lists_the_slots(heading, kind):
    page = (ROOT / "docs/differences.md").read_text()
    section = page.split(f"## {heading}\n")[1].split("\n#")[0].partition("|")[2]
    patterns = [name.replace("*", r"\w*") for name in re.findall(r"`([\w*]+)`", section)]
    matches = [{slot for slot in SLOTS if re.fullmatch(each, slot[1])} for each in patterns]
    assert all(matches)
    listed = {slot for slot in set().union(*matches) if slot[0] != "ZERO"}
    assert listed == {slot for slot in SLOTS if slot[0] == kind}
