"""The demo, the C example, and the examples in the manual."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from command import call, in_digits_folder, output_of  # noqa: F401
from support import BUILD, ROOT, make_model, node, run_ort

import onnx


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert found
    return found


def test_the_demo_tells_its_story_in_one_screen():
    text = output_of(ROOT / "examples" / "demo.sh", BUILD / "gimbal", "a folder")
    assert re.search("error: .*frozen.*/Reshape.*wrote .*rows/s", text, re.DOTALL)
    for digit, name in [(3, "three"), (7, "seven"), (9, "nine")]:
        assert re.search(rf"{name}\.png +{digit} +{name}", text)
    assert len(text.splitlines()) <= 50


def test_classify():
    call("fix", "digits.onnx", "-o", "open.onnx")
    (scores,) = run_ort("open.onnx", {"image": np.load("batch.npy")})
    text = output_of(BUILD / "examples" / "classify", "open.onnx", "batch.npy")
    assert list(map(int, text.split())) == scores.argmax(1).tolist()


def test_the_readme():
    Path("page.py").write_text(blocks("../README.md", "python")[0])
    printed = output_of(sys.executable, "page.py")
    (scores,) = run_ort("digits.batch.onnx", {"image": np.load("batch.npy")})
    assert printed.strip() == str(scores.argmax(1))
    assert call("check", "digits.onnx", status=3).stdout in (ROOT / "README.md").read_text()


def test_the_python_page():
    # In a process of its own, because the page replaces onnxruntime.
    Path("page.py").write_text("\n".join(blocks("python.md", "python")))
    assert "frozen" in output_of(sys.executable, "page.py")


@pytest.mark.parametrize("page", ["command-line.md", "quantization.md"])
def test_the_commands_of_a_page(page, monkeypatch):
    monkeypatch.setenv("PATH", f"{BUILD}:{os.environ['PATH']}")
    for block in blocks(page, "sh"):
        output_of("sh", "-ec", block)


def test_the_page_on_custom_operators():
    Path("square.c").write_text(blocks("custom-operators.md", "c")[0])
    output_of("cc", "-Wall", "-Werror", "-shared", "-fPIC", f"-I{ROOT}/include", "square.c")
    x = np.float32([1, -2, 3])
    np.save("x.npy", x)
    onnx.save(make_model([node("Square", "x", domain="shop")], {"x": x}), "model.onnx")
    call("run", "model.onnx", "x.npy", "--operators", "a.out", "-o", ".")
    assert np.load("y.npy").tolist() == [1, 4, 9]


@pytest.mark.unsanitized
def test_the_c_page():
    Path("page.c").write_text("\n".join(blocks("c.md", "c")))
    library = [f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lgimbal"]
    output_of("cc", "-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror", "page.c", *library)
    text = output_of("./a.out")
    assert "frozen" in text and "2 rows of 10 scores" in text
