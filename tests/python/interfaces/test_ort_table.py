"""libonnxruntime.so's table, against ONNX Runtime's header and against the manual."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import pytest
from support import BUILD, ROOT

LIBRARY = BUILD / "compat/libonnxruntime.so.1"
SLOTS = re.findall(
    r"^(CALL|PLAIN|ACCEPTED|ABSENT|ZERO)\((?:(?<=PLAIN\()[^,]+, )?(\w+)",
    (ROOT / "compat/slots.inc").read_text(),
    re.MULTILINE,
)
POSITIONS = {name: position for position, (_, name) in enumerate(SLOTS)}
POINTER = ctypes.c_void_p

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
#include "slots.inc"
"""


def compile_with_header(source, *flags):
    headers = Path(os.environ["ORT_PREFIX"]) / "include/onnxruntime/core/session"
    command = ["cc", "-xc", "-I", headers, "-I", ROOT / "compat", *flags, "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_positions_and_signatures_are_those_of_the_header():
    positions = "".join(
        f'_Static_assert(offsetof(OrtApi, {name}) == {position} * sizeof(void *), "{name}");\n'
        for name, position in POSITIONS.items()
    )
    size = f'_Static_assert(sizeof(OrtApi) == {len(SLOTS)} * sizeof(void *), "size");\n'
    compile_with_header(CHECKS + positions + size, "-fsyntax-only")


@pytest.mark.slow
def test_stubs_return_a_status_exactly_where_the_header_does():
    header = compile_with_header("#include <onnxruntime_c_api.h>", "-E", "-P")
    with_status = set(re.findall(r"OrtStatus(?:Ptr|\*)\s*\(\s*\*\s*(\w+)\)", header))
    for kind, name in SLOTS:
        assert (name in with_status) == (kind in ("CALL", "ACCEPTED", "ABSENT")), name


def table_of(version):
    get_base = ctypes.CDLL(LIBRARY).OrtGetApiBase
    get_base.restype = ctypes.POINTER(POINTER)
    return ctypes.CFUNCTYPE(ctypes.POINTER(POINTER), ctypes.c_uint32)(get_base()[0])(version)


def refusal_of(table, position):
    def call(name, result, status):
        return ctypes.CFUNCTYPE(result, POINTER)(table[POSITIONS[name]])(status)

    status = ctypes.CFUNCTYPE(POINTER)(table[position])()
    code = call("GetErrorCode", ctypes.c_int, status)
    message = call("GetErrorMessage", ctypes.c_char_p, status).decode()
    call("ReleaseStatus", None, status)
    return code, message


def test_no_slot_is_null_and_absent_ones_give_their_name():
    table = table_of(30)
    assert all(table[position] for position in range(2 * len(SLOTS)))
    for position, (kind, name) in enumerate(SLOTS):
        if kind == "ABSENT":
            assert refusal_of(table, position) == (9, f"{name} is not implemented by Gimbal")
    assert refusal_of(table, len(SLOTS))[0] == 9


def test_release_functions_accept_null():
    table = table_of(1)
    for position, (kind, name) in enumerate(SLOTS):
        if kind == "PLAIN" and name.startswith("Release"):
            ctypes.CFUNCTYPE(None, POINTER)(table[position])(None)
    assert not table_of(1000)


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
    page = (ROOT / "docs/moving-from-onnxruntime.md").read_text()
    section = page.split(f"### {heading}\n")[1].split("\n#")[0].partition("|")[2]
    patterns = [name.replace("*", r"\w*") for name in re.findall(r"`([\w*]+)`", section)]
    matches = [{slot for slot in SLOTS if re.fullmatch(each, slot[1])} for each in patterns]
    assert all(matches)
    listed = {slot for slot in set().union(*matches) if slot[0] != "ZERO"}
    assert listed == {slot for slot in SLOTS if slot[0] == kind}
