"""What gimbal.precision rounds, in processes that run on the models of the instructions."""

from pathlib import Path

import numpy as np
import pytest
from command import call, error_of
from ml_dtypes import bfloat16
from support import assert_same, make_model, node, run_ort

import onnx

NODES = [
    node("MatMul", "x w", "product"),
    node("Conv", "image filters", "convolution"),
    node("Gather", "table ids", "rows"),
    node("Gemm", "x table", "tied", transB=1),
    node("Gemm", "x small", "small_product"),
    node("Gemm", "x w", "transposed", transA=1),
]
OUTPUTS = [entry.output[0] for entry in NODES]
ROUNDED = ("product", "convolution", "tied")


def random_floats(**shapes):
    rng = np.random.default_rng(len(shapes))
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


FEEDS = random_floats(x=(64, 64), image=(1, 48, 6, 6)) | {"ids": np.int64([5, 0, 1099])}
WEIGHTS = random_floats(w=(64, 48), filters=(64, 48, 1, 1), table=(1100, 64), small=(64, 4))


def reference(convert):
    feeds, weights = ({k: convert(v) for k, v in group.items()} for group in (FEEDS, WEIGHTS))
    model = make_model(NODES, feeds, " ".join(OUTPUTS), weights)
    return dict(zip(OUTPUTS, run_ort(model, feeds), strict=True))


def rounded(x):
    return x.astype(bfloat16).astype(np.float32) if x.dtype == np.float32 else x


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(make_model(NODES, FEEDS, " ".join(OUTPUTS), WEIGHTS), "m.onnx")
    for name, value in FEEDS.items():
        np.save(name, value)

    def results(instructions, *flags):
        monkeypatch.setenv("GIMBAL_ISA", instructions)
        call("run", "m.onnx", *(f"{name}={name}.npy" for name in FEEDS), "-o", "out", *flags)
        return {name: np.load(Path("out", f"{name}.npy")) for name in OUTPUTS}

    return results


@pytest.mark.parametrize("instructions", ["amx_model", "avx512_bf16_model"])
@pytest.mark.parametrize("flags", [[], ["--cache", "cache"]])
def test_only_the_option_rounds_and_only_large_products(results, instructions, flags):
    exact, coarse = reference(np.asarray), reference(rounded)
    for words in ([], ["--precision", "bfloat16"], ["--precision", "float32"]):
        for name, got in results(instructions, *flags, *words).items():
            rounds = "bfloat16" in words and name in ROUNDED
            assert_same(got, (coarse if rounds else exact)[name], rtol=1e-5, atol=3e-5)


def test_nothing_changes_without_the_instructions(results):
    plain, allowed = results("avx2"), results("avx2", "--config", "gimbal.precision=bfloat16")
    assert all(np.array_equal(plain[name], allowed[name]) for name in OUTPUTS)


def test_an_unknown_precision_is_wrong_usage(results):
    words = ("run", "m.onnx", "--random", "--precision", "float16")
    assert 'takes float32|bfloat16, not "float16"' in error_of(*words, status=2)
