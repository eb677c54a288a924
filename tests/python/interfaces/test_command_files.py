"""The files that `gimbal run` reads and writes."""

import io
import os
import pickle
import wave
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from command import call, call_json, error_of, in_digits_folder, passed_through, save_identity  # noqa: F401
from PIL import Image
from support import assert_same, make_model, node

import onnx
from onnx import helper, numpy_helper

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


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
    "neither": bytes(range(7, 60)),
    "PNG image, but damaged": b"\x89PNG\r\n\x1a\n",
    ".npz, but truncated": npy_bytes(X, np.savez)[:-30],
    "or damaged": npy_bytes(X, np.savez).replace(X.tobytes(), (-X).tobytes()),
    "pickled objects": npy_bytes(X.astype(object), np.savez),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(cause):
    Path("bad file").write_bytes(BAD_FILES[cause])
    message = error_of("run", "digits.onnx", "bad file", "-o", "out")
    assert "bad file" in message and cause in message
    assert not Path("out").exists()


def write_wave(path):
    with wave.open(path, "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(bytes(64))


def write_checkpoint(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))


def image_writer(kind):
    return lambda path: Image.new("RGB", (16, 16)).save(path, kind)


OTHER_FORMATS = {
    **{kind: image_writer(kind) for kind in ("TIFF", "GIF", "AVIF", "ICO", "PDF")},
    "JPEG 2000": image_writer("JPEG2000"),
    "HEIC": lambda path: Path(path).write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"),
    "WAV": write_wave,
    "ONNX model": lambda path: os.link("digits.onnx", path),
    "known format": np.ones(64, np.float32).tofile,
    "CSV": lambda path: Path(path).write_text("BMI,age\n21.5,40\n30.1,52\n"),
    "PyTorch .pt": write_checkpoint,
    "pickle": lambda path: Path(path).write_bytes(pickle.dumps(X)),
}


@pytest.mark.parametrize("name", OTHER_FORMATS)
def test_a_sound_file_of_another_format_is_named(name):
    OTHER_FORMATS[name]("file")
    message = error_of("run", "digits.onnx", "file")
    assert name in message and "damaged" not in message and "sound" not in message


@pytest.mark.parametrize(
    ("given", "wanted", "good", "bad"),
    [
        ("i8", "f4", [-(2**24), 2**40], 2**24 + 1),
        ("i4", "f2", [2048, -3], 70000),
        ("i8", "f8", [2**53, -(2**63)], 2**53 + 1),
        ("i8", "f8", [2**62], 2**63 - 1),
        ("u8", "f4", [2**63], 2**64 - 1),
        ("i8", "u8", [2**63 - 1], -1),
        ("u8", "i8", [2**63 - 1], 2**63),
        ("u1", "?", [0, 1], 2),
        ("f8", "f4", [0.1, 1e-60, 3e38, -np.inf, np.nan], 1e39),
        ("f4", "f2", [65504, 0.3], 1e5),
    ],
)
def test_numbers_are_converted_only_if_they_fit(given, wanted, good, bad):
    x = np.array(good, given)
    save_identity(x.astype(wanted), ["n"])
    np.save("x.npy", x)
    np.testing.assert_array_equal(passed_through("x.npy"), x.astype(wanted), strict=True)
    np.save("x.npy", np.array([*good, bad], given))
    shown = f"{bad:g}" if isinstance(bad, float) else bad
    assert f"{shown} would become" in error_of("run", "model.onnx", "x.npy")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("is_zip64", [False, True])
def test_npz_feeds_inputs_by_name(save, is_zip64, monkeypatch):
    if is_zip64:  # As if every size and offset were past 4 GB
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    name = "модель/in.1" + "n" * 300
    onnx.save(make_model([node("Sub", f"{name} b")], {name: X, "b": X}), "model.onnx")
    save("feed.npz", b=np.ones(X.shape, int), labels=np.arange(2), **{name: np.asfortranarray(X)})
    assert (b"PK\6\6" in Path("feed.npz").read_bytes()) == is_zip64
    assert_same(passed_through("feed.npz"), X - 1)
    assert '"labels"' in call("run", "model.onnx", "feed.npz").stderr


def test_npz_by_position_and_beside_other_files():
    onnx.save(make_model([node("Sub", "a b")], {"a": X, "b": X}), "model.onnx")
    np.savez("both.npz", X, 3 * X)
    np.savez("b.npz", b=2 * X)
    np.savez("one.npz", anything=X + 1)
    np.savez("others.npz", p=X, q=X)
    assert_same(passed_through("both.npz"), -2 * X)
    assert_same(passed_through("b.npz", "one.npz"), 1 - X)
    assert_same(passed_through("both.npz", "b=one.npz"), X - (X + 1))
    assert 'no array for input "a"; it has "p", "q"' in error_of(
        "run", "model.onnx", "others.npz", "b.npz"
    )
    assert '"a" (float [2,3,4]) is missing' in error_of("run", "model.onnx", "b.npz")


def test_strings_that_are_not_text_keep_their_bytes():
    save_identity(np.array(["a", "b"]))
    np.save("x.npy", x := np.array([b"caf\xe9", b"ok"]))
    assert passed_through("x.npy").tolist() == x.tolist()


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


def test_external_weights_are_not_overwritten():
    model = make_model([node("Add", "x w")], {"x": X}, "y", {"w": X})
    onnx.save(model, "model.onnx", save_as_external_data=True, location="y.npy", size_threshold=0)
    assert "overwrite" in error_of("run", "model.onnx", "--random", "-o", ".")
    assert Path("y.npy").read_bytes() == X.tobytes()


def test_two_names_of_one_file_do_not_share_it():
    """The link stands for a file system that ignores case."""
    nodes = [node("Neg", "x", "Y"), node("Abs", "x", "y")]
    onnx.save(make_model(nodes, {"x": X}, "Y y"), "model.onnx")
    np.save("x.npy", X)
    os.symlink("Y.npy", "y.npy")
    outputs = call_json("run", "model.onnx", "x.npy", "-o", ".")["outputs"]
    assert [output["files"] for output in outputs] == [["./Y.npy"], ["./y-2.npy"]]
    assert_same([np.load("Y.npy"), np.load("y-2.npy")], [-X, X])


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
    Path("my labels.txt").write_bytes("\r".join(labels).encode())
    assert "цифра 7" in call(*words).stdout
    for encoding in ("utf-16", "cp1251"):
        Path("my labels.txt").write_text("\n".join(labels), encoding)
        assert "not UTF-8" in error_of(*words)
