"""gimbal.exe, with the paths that Windows has."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from PIL import Image

import onnx
from onnx import helper, numpy_helper


@pytest.fixture
def gimbal(run, folder):
    return partial(run, "gimbal.exe")


def save_sum(path, outputs=("y",), location=None):
    """Each output is x + w, and `location` names a file for w."""
    weights = numpy_helper.from_array(np.arange(3, dtype=np.float32), "w")
    if location:
        onnx.external_data_helper.set_external_data(weights, location)
        weights.ClearField("raw_data")
    rows = partial(helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT, shape=[3])
    nodes = [helper.make_node("Add", ["x", "w"], [name]) for name in outputs]
    graph = helper.make_graph(nodes, "sum", [rows("x")], list(map(rows, outputs)), [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    Path(path).write_bytes(model.SerializeToString())
    np.save("x.npy", np.ones(3, np.float32))


@pytest.mark.parametrize("isa", ["", "plain"])
def test_the_example_is_repaired_and_run(gimbal, isa):
    assert "frozen" in gimbal("check", "digits.onnx", status=3)
    assert "wrote .\\고친.onnx" in gimbal("fix", "digits.onnx", "-o", ".\\고친.onnx")
    gimbal("run", "고친.onnx", "batch.npy", "-o", "결과\\첫째", "--threads", "3", GIMBAL_ISA=isa)
    original = ReferenceEvaluator("digits.onnx")
    expected = [original.run(None, {"image": row[None]})[0][0] for row in np.load("batch.npy")]
    np.testing.assert_allclose(np.load("결과/첫째/probability.npy"), expected, atol=1e-5)


def test_images_are_read(gimbal):
    Image.open("nine.png").save("x.jpg", quality=100)
    Image.open("three.png").save("x.bmp")
    gimbal("fix", "digits.onnx", "-o", "open.onnx")
    gimbal("run", "open.onnx", "seven.png", "x.jpg", "x.bmp", "-o", ".", "--labels", "labels.txt")
    assert list(np.load("probability.npy").argmax(1)) == [7, 9, 3]


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg"])
def test_a_decoder_leaves_a_damaged_image_with_an_error(gimbal, name):
    Image.open("nine.png").save(name)
    Path(name).write_bytes(Path(name).read_bytes()[:60])
    assert f'"{name}"' in gimbal("run", "digits.onnx", name, status=1)


def test_a_path_may_be_longer_than_260_characters(gimbal):
    deep = "\\".join(["길" * 50] * 6)
    gimbal("run", "digits.onnx", "seven.npy", "-o", deep)
    gimbal("fix", "digits.onnx", "-o", f"{deep}\\open.onnx")
    gimbal("check", f"{deep}/open.onnx")


def test_the_input_is_known_under_any_spelling(gimbal):
    assert "would overwrite" in gimbal("fix", "digits.onnx", "-o", ".\\DIGITS.onnx", status=1)


def test_outputs_get_names_that_windows_takes(gimbal):
    save_sum("sum.onnx", ["logits:0", "aux", "Y", "y"])
    gimbal("run", "sum.onnx", "x.npy", "-o", "out")
    names = {path.name for path in Path("out").iterdir()}
    assert names == {"logits_0.npy", "_aux.npy", "Y.npy", "y-2.npy"}


def test_data_files_stay_within_the_models_folder(gimbal):
    Path("model/안").mkdir(parents=True)
    np.arange(3, dtype=np.float32).tofile("w.bin")
    shutil.copy("w.bin", "model/안")
    save_sum("model/sum.onnx", location="안\\w.bin")
    gimbal("run", "model\\sum.onnx", "x.npy", "-o", ".")
    assert list(np.load("y.npy")) == [1, 2, 3]
    for location in ["..\\w.bin", "안\\..\\..\\w.bin", "\\w.bin", "C:\\w.bin", "C:w.bin"]:
        save_sum("model/sum.onnx", location=location)
        assert "outside the model's folder" in gimbal("run", "model/sum.onnx", "x.npy", status=1)


def test_saving_again_leaves_one_data_file(gimbal):
    named = "session.optimized_model_external_initializers_file_name=w.bin"
    Path("out").mkdir()
    for _ in range(2):
        gimbal("optimize", "digits.onnx", "-o", "out\\first.onnx", "--config", named)
        gimbal("fix", "out\\first.onnx", "-o", "out\\second.onnx")
        names = {path.name for path in Path("out").iterdir()}
        assert names == {"first.onnx", "w.bin", "second.onnx", "second.onnx.data"}
    gimbal("run", "out\\second.onnx", "batch.npy")


def test_the_cache_is_written_and_used(gimbal):
    run = partial(gimbal, "run", "digits.onnx", "seven.npy", "--log-level", "info")
    assert "weights are packed" in run(GIMBAL_CACHE_DIR="저장\\소")
    assert len(list(Path("저장/소").glob("*.weights"))) == 1
    assert "weights are packed" not in run(GIMBAL_CACHE_DIR="저장\\소")


def test_names_reach_a_pipe_as_utf8(gimbal):
    save_sum("sum.onnx", ["합"])
    assert json.loads(gimbal("inspect", "sum.onnx", "--json"))["outputs"][0]["name"] == "합"
    assert '"없음.onnx": No such file' in gimbal("inspect", "없음.onnx", status=1)
