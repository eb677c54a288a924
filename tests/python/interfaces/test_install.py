"""What is exported and installed, used from outside the tree."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command import in_digits_folder, output_of  # noqa: F401
from support import BUILD, ROOT, assert_same, gimbal, run_ort

PUBLIC = set(Path(__file__).with_name("exported_symbols.txt").read_text().split())


def defined_in(path, *flags):
    lines = output_of("nm", "--defined-only", "--extern-only", *flags, path).splitlines()
    return {line.split()[2] for line in lines if len(line.split()) == 3}


def test_the_headers_declare_the_listed_symbols():
    text = "".join(path.read_text() for path in (ROOT / "include").glob("gimbal*.h"))
    plug_ins_own = {"gimbal_provider_entry", "gimbal_operator_entry"}
    declared = set(re.findall(r"^GIMBAL_API [^(;]*\b(gimbal_\w+)\(", text, re.MULTILINE))
    assert declared - plug_ins_own == PUBLIC


@pytest.mark.unsanitized
def test_nothing_else_is_exported():
    assert defined_in(BUILD / "libgimbal.so", "-D") == PUBLIC
    assert defined_in(BUILD / "libgimbal.a") == PUBLIC
    assert defined_in(gimbal._native.__file__, "-D") == {"PyInit__native"}


def test_the_stubs_match_the_extension():
    for name, body in re.findall(
        r"^class (\w+):\n((?:(?: .*)?\n)+)",
        (ROOT / "python" / "gimbal" / "_native.pyi").read_text(),
        re.MULTILINE,
    ):
        members = {member for member in dir(getattr(gimbal._native, name)) if member[0] != "_"}
        assert set(re.findall(r"def ([a-z]\w*)", body)) == members


@pytest.mark.parametrize(
    ("line", "want"),
    [
        ("ch", "check"),
        ("run --lev", "--level"),
        ("run m --level e", "extended"),
        ("run d", ""),
        ("bench --ca", "--cache"),
    ],
)
def test_completion(line, want):
    script = """
source "$1"; shift
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
_gimbal "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
echo "${COMPREPLY[@]}"
"""
    words = [ROOT / "cli" / "completion.bash", BUILD / "gimbal", *line.split()]
    assert output_of("bash", "-c", script, "-", *words) == f"{want}\n"


@pytest.fixture
def prefix(tmp_path):
    output_of("cmake", "--install", BUILD, "--prefix", tmp_path / "first place")
    shutil.copytree(ROOT / "examples", "examples")
    return (tmp_path / "first place").rename(tmp_path / "prefix")


@pytest.mark.slow
def test_the_command_comes_with_its_manual(prefix):
    assert "probability" in output_of(prefix / "bin/gimbal", "run", "digits.onnx", "seven.png")
    assert ".SS check" in (prefix / "share/man/man1/gimbal.1").read_text()
    assert (prefix / "share/bash-completion/completions/gimbal").exists()


@pytest.mark.slow
@pytest.mark.parametrize("static", [False, True])
def test_building_with_pkg_config(prefix, static, monkeypatch):
    (description,) = prefix.glob("**/gimbal.pc")
    libraries = description.parents[1]
    monkeypatch.setenv("PKG_CONFIG_PATH", str(description.parent))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(libraries))
    for path in libraries.glob("libgimbal.so*" if static else "libgimbal.a"):
        path.unlink()
    flags = output_of("pkg-config", "--cflags", "--libs", *["--static"] * static, "gimbal")
    output_of("cc", "examples/classify.c", *flags.split())
    assert output_of("./a.out", "digits.onnx", "seven.npy") == "7\n"


@pytest.mark.slow
@pytest.mark.parametrize("target", ["gimbal::gimbal", "gimbal::static"])
def test_building_with_cmake(prefix, target):
    project = Path("examples/CMakeLists.txt")
    project.write_text(project.read_text().replace("gimbal::gimbal", target))
    output_of("cmake", "-S", "examples", "-B", "outside", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", "outside")
    assert output_of("outside/classify", "digits.onnx", "seven.npy") == "7\n"


def install_and_use(source):
    output_of(sys.executable, "-m", "venv", "fresh")
    subprocess.run(["fresh/bin/pip", "install", "-q", source], check=True)
    script = """
import importlib.metadata, importlib.resources, numpy, gimbal
assert importlib.metadata.version("gimbal-onnx") == gimbal.__version__
assert all((importlib.resources.files(gimbal) / n).is_file() for n in ("py.typed", "_native.pyi"))
assert (importlib.resources.files(gimbal) / "capi/libonnxruntime.so.1").is_file()
gimbal.replace_onnxruntime()
stand_in = importlib.metadata.distribution("onnxruntime")
assert stand_in.locate_file("onnxruntime/capi/libonnxruntime.so.1").is_file()
session = gimbal.InferenceSession("digits.onnx")
print(session.run(None, {"image": numpy.load("seven.npy")})[0].argmax())
"""
    assert output_of("fresh/bin/python", "-c", script) == "7\n"
    assert "probability" in output_of("fresh/bin/gimbal", "run", "digits.onnx", "seven.png")
    assert not list(Path("fresh").glob("**/libgimbal.*"))
    listing = "import gimbal; print(*gimbal.get_available_providers())"
    assert "OpenCL" in output_of("fresh/bin/python", "-c", listing)


@pytest.fixture
def quick_compiling(monkeypatch):
    """For builds that test the packaging. The main one has shown that GCC can optimize the code."""
    monkeypatch.setenv("CFLAGS", "-Og")
    monkeypatch.setenv("CMAKE_BUILD_TYPE", "None")
    monkeypatch.setenv("SKBUILD_CMAKE_BUILD_TYPE", "None")


@pytest.mark.slow
def test_a_wheel_from_the_source_distribution(monkeypatch, quick_compiling):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", ".", ROOT], check=True)
    (wheel,) = Path().glob("gimbal_onnx-*.whl")
    install_and_use(wheel)


@pytest.mark.slow
def test_installing_from_git_with_clang(monkeypatch, quick_compiling):
    monkeypatch.setenv("CFLAGS", "-O0")  # The tests for Windows run what Clang has optimized
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("CC", "clang")
    monkeypatch.setenv("SKBUILD_INSTALL_STRIP", "false")  # Keeps the compiler's name
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    install_and_use(f"git+{ROOT.as_uri()}")
    assert "clang" in output_of("readelf", "-p", ".comment", "fresh/bin/gimbal")


@pytest.mark.slow
def test_building_against_musl(quick_compiling):
    options = ["-DCMAKE_C_COMPILER=musl-gcc", "-DGIMBAL_OPTIONAL_LIBRARIES=OFF"]
    output_of("cmake", "-S", ROOT, "-B", "musl", "-DGIMBAL_WERROR=ON", *options)
    # musl-gcc comes without a C++ library, so libonnxruntime.so is only compiled.
    targets = ["gimbal_command", "gimbal_shared", "gimbal_providers", "onnxruntime_objects"]
    command = ["cmake", "--build", "musl", "-j", str(os.cpu_count()), "--target", *targets]
    subprocess.run(command, check=True)
    assert "ld-musl" in output_of("readelf", "-l", "musl/gimbal")
    np.savez("seven.npz", np.load("seven.npy"))
    for file, package in [("seven.png", "libpng-dev"), ("seven.npz", "libzip-dev")]:
        assert package in output_of("sh", "-c", f"! musl/gimbal run digits.onnx {file} 2>&1")
    output_of("musl/gimbal", "fix", "digits.onnx", "-o", "open.onnx")
    output_of("musl/gimbal", "run", "open.onnx", "batch.npy", "--parallel", "-o", ".")
    assert_same(
        np.load("probability.npy"), run_ort("open.onnx", {"image": np.load("batch.npy")})[0]
    )
