"""The files that `gimbal run` reads and writes."""

import io
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from command import call, call_json, error_of, in_digits_folder, output_of  # noqa: F401
from PIL import Image, ImageOps
from support import assert_same, make_model, node

import onnx
from onnx import helper, numpy_helper

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def save_identity(example, shape=None):
    shapes = {"x": shape} if shape else None
    model = make_model([node("Identity", "x")], {"x": example}, opset=25, shapes=shapes)
    onnx.save(model, "model.onnx")


def passed_through(*words):
    call("run", "model.onnx", *words, "-o", "out")
    return np.load("out/y.npy")


@pytest.mark.parametrize("kind", ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16", "U5"])
def test_npy_in_either_byte_order_and_axis_order(kind):
    x = (X + 1j if kind[0] == "c" else X).astype(kind)
    save_identity(x)
    np.save("x.npy", np.asfortranarray(x.astype(x.dtype.newbyteorder(">"))))
    got = passed_through("x.npy")
    assert got.dtype.kind == x.dtype.kind
    np.testing.assert_array_equal(got, x)


@pytest.mark.parametrize("x", [np.array(2.5), np.zeros((0, 3)), np.array(["żółw", "", "日本🙂"])])
@pytest.mark.parametrize("version", [(1, 0), (3, 0)])
def test_npy_scalars_empty_arrays_and_text(x, version):
    save_identity(x)
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, x, version)
    got = passed_through("x.npy")
    assert (got.shape, got.tolist()) == (x.shape, x.tolist())


@pytest.mark.parametrize(("dtype", "saved"), [(ml_dtypes.bfloat16, "f4"), (ml_dtypes.int4, "i1")])
def test_pb_in_and_a_wider_type_out(dtype, saved):
    x = np.array([-3, 0, 7]).astype(dtype)
    save_identity(x)
    onnx.save_tensor(numpy_helper.from_array(x), "x.pb")
    assert_same(passed_through("x.pb"), x.astype(saved))


def test_numpys_default_types_are_converted_with_a_note():
    for wanted, given in [(X, X.astype(float)), (X.astype(np.int32), X.astype(int))]:
        save_identity(wanted)
        np.save("x.npy", given)
        assert "converted to" in call("run", "model.onnx", "x.npy", "-o", "out").stderr
        assert_same(np.load("out/y.npy"), wanted)
    np.save("x.npy", given + 2**40)
    assert "do not fit" in error_of("run", "model.onnx", "x.npy")
    np.save("x.npy", X)
    assert "int32" in error_of("run", "model.onnx", "x.npy")


def npy_bytes(x, save=np.save):
    content = io.BytesIO()
    save(content, x)
    return content.getvalue()


BAD_FILES = {
    "empty": b"",
    "header is truncated": npy_bytes(X)[:40],
    "array is truncated": npy_bytes(X)[:-1],
    "tuple of sizes": npy_bytes(X).replace(b"(2,", b"(-2"),
    "pickled": npy_bytes(X.astype(object)),
    "records": npy_bytes(np.zeros(2, "f4,i4")),
    "M8": npy_bytes(X.astype("M8[s]")),
    "more than 12": npy_bytes(np.zeros((1,) * 13)),
    "zip": npy_bytes(X, np.savez),
    "neither": b"1,2,3\n",
    "PNG": b"\x89PNG\r\n\x1a\n",
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(cause):
    Path("bad file").write_bytes(BAD_FILES[cause])
    message = error_of("run", "digits.onnx", "bad file", "-o", "out")
    assert "bad file" in message and cause in message
    assert not Path("out").exists()


@pytest.mark.parametrize("axis", [0, 1])
def test_several_files_are_the_rows_of_a_batch(axis):
    x = np.moveaxis(X, 1, axis)
    save_identity(x, ["batch" if k == axis else size for k, size in enumerate(x.shape)])
    np.save("two rows.npy", x.take([0, 1], axis))
    np.save("один=1.npy", x.take(2, axis))
    assert_same(passed_through("two rows.npy", "один=1.npy"), x)
    np.save("other.npy", x[..., :2])
    assert "cannot be rows" in error_of("run", "model.onnx", "two rows.npy", "other.npy")


def test_a_pipe_is_refused_without_waiting_for_it():
    os.mkfifo("pipe")
    assert "not a file" in error_of("run", "digits.onnx", "pipe")


def test_inputs_by_name_or_by_position():
    onnx.save(make_model([node("Sub", "a=1 a")], {"a=1": X, "a": X}), "model.onnx")
    np.save("x.npy", X)
    np.save("ones.npy", np.ones_like(X))
    for words in (["x.npy", "ones.npy"], ["a=ones.npy", "x.npy"], ["ones.npy", "a=1=x.npy"]):
        assert_same(passed_through(*words), X - 1)
    assert '"a" (float [2,3,4]) is missing' in error_of("run", "model.onnx", "x.npy")
    assert 'no input "b"' in error_of("run", "model.onnx", "b=x.npy")
    assert "no input is left" in error_of("run", "model.onnx", *["x.npy"] * 3)


def test_sequences_take_and_give_a_file_for_each_item():
    model = make_model([node("Identity", "x")], {})
    model.graph.input.append(helper.make_tensor_sequence_value_info("x", 1, None))
    onnx.save(model, "model.onnx")
    np.save("x.npy", X)
    call("run", "model.onnx", "x.npy", "seven.npy", "-o", "deep/out")
    assert_same([np.load(f"deep/out/y.{k}.npy") for k in (0, 1)], [X, np.load("seven.npy")])
    (y,) = call_json("run", "model.onnx", "x.npy")["outputs"]
    assert y["items"] == [{"type": "float", "shape": [2, 3, 4], "values": list(range(24))}]


def test_names_from_a_model_stay_text():
    names = ["../up", "/a/b", "_a_b", "-rf", '\x1b[2J"\\\u202e', "выход", "n" * 400]
    model = make_model(
        [helper.make_node("Neg", ["x"], [n]) for n in names], {"x": X}, " ".join(names)
    )
    onnx.save(model, "model.onnx")
    before = set(os.listdir())
    outputs = call_json("run", "model.onnx", "--random", "-o", "out")["outputs"]
    assert [output["name"] for output in outputs] == names
    assert set(os.listdir()) == before | {"out"}
    assert {f"out/{name}" for name in os.listdir("out")} == {o["files"][0] for o in outputs}
    assert len(os.listdir("out")) == len(names)
    assert all(name[0] not in ".-" and name.isprintable() for name in os.listdir("out"))
    text = call("run", "model.onnx", "--random").stdout
    assert "выход" in text and text.replace("\n", "").isprintable()


def test_an_input_file_is_not_overwritten():
    onnx.save(make_model([node("Neg", "x")], {"x": X}), "model.onnx")
    np.save("y.npy", X)
    assert "overwrite" in error_of("run", "model.onnx", "x=y.npy", "-o", ".")
    assert_same(np.load("y.npy"), X)


def picture(mode, size=(37, 23)):
    pixels = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 4), np.uint8)
    return Image.fromarray(pixels).convert(mode)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("size", [(37, 23), (9, 14), (50, 41)])
def test_images_are_resized_as_pillow_does(mode, size):
    picture(mode).save("x.png")
    want = np.asarray(picture(mode).convert("RGB").resize(size, Image.BILINEAR), np.float32)
    want = want.transpose(2, 0, 1)[None] / 255
    save_identity(want)
    assert_same(passed_through("x.png"), want, atol=1.1 / 255)


def test_cropping_and_normalizing_with_channels_last():
    picture("RGB").save("x.png")
    fitted = np.asarray(ImageOps.fit(picture("RGB"), (8, 8), Image.BILINEAR), np.float32)
    want = ((fitted[None, ..., ::-1] / 2 - [1, 2, 3]) / 4).astype(np.float32)
    save_identity(want)
    flags = ["--resize", "crop", "--bgr", "--scale", "1/2", "--mean", "1,2,3", "--std", "4"]
    assert_same(passed_through("x.png", *flags), want, atol=1.1 / 8)
    error_of("run", "model.onnx", "x.png", "--mean", "1,2", status=2)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_is_turned_upright_and_keeps_its_size(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    picture("L").save("x.jpg", exif=exif)
    want = np.asarray(ImageOps.exif_transpose(Image.open("x.jpg")))[None, None]
    save_identity(want, [1, 1, "height", "width"])
    np.testing.assert_allclose(passed_through("x.jpg").astype(int), want, atol=2)


def test_an_image_takes_sizes_from_dim_and_needs_an_images_shape():
    save_identity(X, ["batch", 3, "side", "side"])
    assert passed_through("one.png", "four.png", "--dim", "side=5").shape == (2, 3, 5, 5)
    save_identity(X[0])
    assert "not the shape of an image" in error_of("run", "model.onnx", "one.png")


def test_labels_from_windows():
    labels = [f"цифра {digit}" for digit in range(10)]
    Path("my labels.txt").write_bytes(" \r\n".join([*labels, "  "]).encode("utf-8-sig"))
    words = ["run", "digits.onnx", "seven.png", "--labels", "my labels.txt", "--top", "99"]
    (best,) = call_json(*words)["outputs"][0]["top"]
    assert best[0]["label"] == "цифра 7" and sorted(c["label"] for c in best) == labels
    assert [c["score"] for c in best] == sorted((c["score"] for c in best), reverse=True)
    assert "\\x" not in call(*words).stdout

    Path("my labels.txt").write_text("a\nb\n")
    assert "2 labels for 10 classes" in call(*words).stderr
    Path("my labels.txt").write_text("a\nb\n", "utf-16")
    assert "not UTF-8" in error_of(*words)
