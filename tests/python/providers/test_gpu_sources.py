"""The GPU provider against the vendors' own headers and compilers, none of which needs a GPU."""

import ctypes
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cuda_stand_in
import pytest
from support import BUILD, ROOT

pytestmark = pytest.mark.slow
PROVIDER = ROOT / "providers/gpu"
# Where NVIDIA's wheels unpack, and where its toolkit installs.
CUDA = [*(Path(folder, "nvidia/cu13") for folder in sys.path), *Path("/usr/local").glob("cuda*")]
FOLDERS = [Path("/usr"), Path("/opt/rocm"), Path(cuda_stand_in.HEADERS).parent, *CUDA]
# For each of a vendor's headers: our own, and how the names that come from it begin.
HEADERS = {
    "CL/cl.h": ("drivers/opencl_api.h", "cl|CL_"),
    "cuda.h": ("cuda/cuda_api.h", "cu[A-Z]|CU_|CUDA_"),
    "nvrtc.h": ("cuda/cuda_api.h", "nvrtc"),
    "cublas_v2.h": ("cuda/cuda_api.h", "cublas|CUBLAS_"),
    "cublasLt.h": ("cuda/cublas_lt_api.h", "cublas|CUBLAS|CUDA_"),
    "cudnn.h": ("cuda/cudnn_api.h", "cudnn|CUDNN_"),
    "hip/hip_runtime_api.h": ("drivers/rocm_api.h", "hip[A-Z]|HIP_"),
    "hip/hiprtc.h": ("drivers/rocm_api.h", "hiprtc"),
}
AROUND_CUDNN = "undefined_rows"  # test_cudnn.py has NVRTC compile these
RECORD = """
import contextlib, importlib, gpu_cases, provider_support as on
from pathlib import Path
for case in on.conformance_cases():
    with contextlib.suppress(Exception):  # Nothing is computed, so a later node may fail
        on.run_claimed_case("ROCMExecutionProvider", case)
for path in Path(gpu_cases.__file__).parent.glob("gpu_*cases.py"):
    for model, feeds in importlib.import_module(path.stem).CASES.values():
        on.open_on("ROCMExecutionProvider", model).run(None, feeds)
"""


def find(pattern):
    paths = [path for folder in FOLDERS for path in folder.glob(pattern)]
    return paths[0] if paths else pytest.skip(f"{pattern} is not installed")


@pytest.mark.parametrize("header", HEADERS)
def test_declarations_match_the_header(header):
    file, prefix = HEADERS[header]
    folder = find(f"include/{header}").parents[header.count("/")]
    own = PROVIDER / file
    (struct,) = re.findall(r"} (\w+Api);", own.read_text())
    functions = re.findall(rf"\(\*((?:{prefix})\w+)\)\(", own.read_text())
    constants = re.findall(rf"VENDOR_((?:{prefix})\w+)", own.read_text())
    assert functions
    program = [
        f'#include <{header}>\n#include "{own}"',
        *(f"{struct} with_{name} = {{.{name} = {name}}};" for name in functions),
        *(f'_Static_assert((long){name} == (long)VENDOR_{name}, "");' for name in constants),
    ]
    flags = ["-D__HIP_PLATFORM_AMD__", "-DCL_TARGET_OPENCL_VERSION=120", "-idirafter", folder]
    flags += ["-DHAS_VENDOR_HEADER", "-I", PROVIDER.parent]
    command = ["cc", "-fsyntax-only", "-Werror", *flags, "-xc", "-"]
    subprocess.run(command, input="\n".join(program), text=True, check=True)


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    """Every kernel that the operator tests ask for, from a driver that only records them."""
    folder = tmp_path_factory.mktemp("kernels")
    recorder = BUILD / "providers/gpu/libgimbal_provider_recording.so"
    (folder / "libgimbal_provider_rocm.so").symlink_to(recorder)
    settings = dict.fromkeys(["GIMBAL_PROVIDER_PATH", "RECORDED_KERNELS"], str(folder))
    settings["PYTHONPATH"] = os.pathsep.join(sys.path)
    subprocess.run([sys.executable, "-c", RECORD], env=os.environ | settings, check=True)
    sources = [path.read_bytes() for path in sorted(folder.glob("*.cl"))]
    for file in (PROVIDER / "kernels").iterdir():
        is_used = any(file.read_bytes() in source for source in sources)
        assert is_used or file.stem.startswith(AROUND_CUDNN), f"nothing uses {file.name}"
    return sources


def joined(sources):
    """One program, since starting the compiler costs more than a kernel does."""
    shared = b"".join(
        (PROVIDER / "kernels" / n).read_bytes() for n in ("arguments.h", "dialect.cl")
    )
    parts = [shared]
    for index, source in enumerate(sources):
        own = source.removeprefix(shared)
        ends = b"".join(b"#undef %s\n" % name for name in re.findall(rb"#define (\w+)", own))
        own = re.sub(rb"(#define KERNEL_NAME) \w+", rb"\1 run%d" % index, own)
        parts.append(b"namespace n%d {\n%s}\n%s" % (index, own, ends))
    return b"".join(parts)


def compile_with(library, prefix, source, option, result):
    def call(name, *arguments):
        return getattr(library, prefix + name)(*arguments)

    def fetch(name):
        size = ctypes.c_size_t()
        call(f"Get{name}Size", program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        call(f"Get{name}", program, buffer)
        return buffer.raw

    program = ctypes.c_void_p()
    assert call("CreateProgram", ctypes.byref(program), source, b"kernels", 0, None, None) == 0
    error = call("CompileProgram", program, 1, (ctypes.c_char_p * 1)(option.encode()))
    assert not error, fetch("ProgramLog").decode()
    return fetch(result)


def assert_has_all(code, kernels):
    assert [index for index in range(len(kernels)) if b"run%d\0" % index not in code] == []


def check_with_nvrtc(kernels, architecture):
    path = find("lib*/libnvrtc.so.1[23]")
    # NVRTC opens it by name, and a wheel's folder is not searched.
    ctypes.CDLL(next(path.parent.glob("libnvrtc-builtins.so.*")))
    source, option = joined(kernels), f"-arch={architecture}"
    assert_has_all(compile_with(ctypes.CDLL(path), "nvrtc", source, option, "CUBIN"), kernels)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_nvrtc_compiles_every_kernel(kernels, architecture):
    check_with_nvrtc(kernels, architecture)


def compile_for_amd(path, source):
    option = "--gpu-architecture=gfx90a:sramecc+:xnack-"  # As an MI200 names itself
    return compile_with(ctypes.CDLL(path), "hiprtc", source, option, "Code")


def test_hiprtc_compiles_every_kernel(kernels):
    # In a process of its own, because its LLVM and PoCL's cannot both be loaded.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        code = pool.submit(
            compile_for_amd, find("lib/*/libamdhip64.so.5"), joined(kernels)
        ).result()
    assert_has_all(code, kernels)
