"""The images that `gimbal run` reads, against Pillow."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from command import call, error_of, in_digits_folder, passed_through, save_identity  # noqa: F401
from PIL import Image, ImageOps, PngImagePlugin
from support import assert_same

X = np.zeros((2, 3, 4), np.float32)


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


def test_an_image_takes_sizes_from_dim_and_needs_an_images_shape():
    save_identity(X, ["batch", 3, "side", "side"])
    assert passed_through("one.png", "four.png", "--dim", "side=5").shape == (2, 3, 5, 5)
    save_identity(X[0])
    assert "not the shape of an image" in error_of("run", "model.onnx", "one.png")


def assert_read_as_pillow_does(path, modes=("L", "RGB", "RGBA")):
    for mode in modes:
        want = np.atleast_3d(ImageOps.exif_transpose(Image.open(path)).convert(mode))[None]
        save_identity(want, [1, "height", "width", len(mode)])
        np.testing.assert_array_equal(passed_through(path), want, strict=True)


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize(
    ("ending", "mode", "settings"),
    [
        *[("png", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        ("png", "P", {"bits": 4, "transparency": 3}),
        ("png", "L", {"transparency": 99}),
        *[("jpg", mode, {}) for mode in ("L", "RGB", "CMYK")],
        ("jpg", "RGB", {"progressive": True}),
        ("jpg", "RGB", {"subsampling": 0, "keep_rgb": True}),
        ("webp", "RGB", {}),
        ("webp", "RGBA", {}),
        ("webp", "RGBA", {"lossless": True}),
        *[("bmp", mode, {}) for mode in ("1", "L", "P", "RGB")],
        *[("ppm", mode, {}) for mode in ("L", "RGB")],
    ],
)
def test_every_pixel_is_pillows(ending, mode, settings):
    # Converting to CMYK would use no black ink.
    image = (
        Image.frombytes(mode, (37, 23), picture("RGBA").tobytes())
        if mode == "CMYK"
        else picture(mode)
    )
    image.save(f"x.{ending}", **settings)
    assert_read_as_pillow_does(f"x.{ending}")


@pytest.mark.parametrize("ending", ["png", "jpg", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_upright(ending, orientation):
    exif = Image.Exif()
    exif[0x112], exif.endian = orientation, "<>"[orientation % 2]
    picture("RGB").save(f"x.{ending}", exif=exif)
    assert_read_as_pillow_does(f"x.{ending}", ["RGB"])


def test_exif_as_imagemagick_writes_it():
    exif = Image.Exif()
    exif[0x112] = 6
    texts, data = PngImagePlugin.PngInfo(), exif.tobytes()
    lines = data.hex("\n", -10)
    texts.add_text("Raw profile type exif", f"\nexif\n{len(data):8}\n{lines}\n", zip=True)
    picture("RGB").save("x.png", pnginfo=texts)
    assert Image.open("x.png").getexif()[0x112] == 6
    assert_read_as_pillow_does("x.png", ["RGB"])


def write_interlaced_png(path, pixels):
    """Pillow reads these, but writes neither interlacing nor 16-bit colour."""
    height, width, channels = pixels.shape
    kind = [0, 4, 2, 6][channels - 1]
    head = struct.pack(">IIBBxxB", width, height, 8 * pixels.itemsize, kind, 1)
    passes = ["0088", "0488", "4084", "0244", "2042", "0122", "1021"]
    stored = pixels.astype(pixels.dtype.newbyteorder(">"))
    rows = [r for text in passes for y, x, h, w in [map(int, text)] for r in stored[y::h, x::w]]
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    with open(path, "wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for body in (b"IHDR" + head, b"IDAT" + data, b"IEND"):
            file.write(
                struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
            )


def test_an_interlaced_png():
    write_interlaced_png("x.png", np.asarray(picture("RGBA")))
    assert_read_as_pillow_does("x.png")


DEEP = np.random.default_rng(0).integers(0, 2**16, (9, 11, 3), np.uint16)


@pytest.mark.parametrize("path", ["grey.png", "grey.pgm", "colour.png", "colour.ppm"])
def test_16_bits_arrive_whole(path):
    want = DEEP[None, ..., : 1 if "grey" in path else 3]
    if "grey" in path:
        Image.fromarray(DEEP[..., 0]).save(path)
    elif path.endswith("png"):
        write_interlaced_png(path, DEEP)
    else:
        Path(path).write_bytes(b"P6 11 9 65535\n" + DEEP.astype(">u2").tobytes())
    save_identity(want)
    np.testing.assert_array_equal(passed_through(path), want, strict=True)
    save_identity(want.astype(np.float32))
    np.testing.assert_array_equal(passed_through(path, "--scale", "1"), want)
    np.testing.assert_allclose(passed_through(path), want / 65535, rtol=1e-7)
    save_identity(want.astype(np.uint8))
    assert "does not fit" in error_of("run", "model.onnx", path)
    np.testing.assert_array_equal(passed_through(path, "--scale", "1/257"), np.rint(want / 257))


@pytest.mark.parametrize("white", [15, 1023])
def test_a_pgm_says_what_white_is(white):
    samples = (DEEP[..., 0] % (white + 1)).astype("u1" if white < 256 else ">u2")
    Path("x.pgm").write_bytes(b"P5\n# 8 bits?\n11 9\n%d\n" % white + samples.tobytes())
    want = np.asarray(Image.open("x.pgm"), np.int32)[None, None]
    save_identity(want)
    np.testing.assert_array_equal(passed_through("x.pgm"), want)


def test_pixels_do_not_wrap_around():
    picture("L").save("x.png")
    want = (np.asarray(picture("L"), int)[None, None] - 128).astype(np.int8)
    save_identity(want)
    assert "does not fit" in error_of("run", "model.onnx", "x.png")
    np.testing.assert_array_equal(passed_through("x.png", "--mean", "128"), want)


@pytest.mark.parametrize("ending", ["png", "jpg", "webp", "bmp", "ppm"])
def test_half_an_image_is_not_made_whole(ending):
    picture("RGB").save(path := Path(f"x.{ending}"))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    assert "damaged" in error_of("run", "digits.onnx", path)


def test_what_is_lost_of_an_image_is_said():
    picture("RGBA").save("x.png")
    assert "transparent" in call("run", "digits.onnx", "x.png").stderr
    picture("RGB").convert("RGBA").save("x.png")
    assert not call("run", "digits.onnx", "x.png").stderr
    picture("RGB").save("x.webp", save_all=True, append_images=[picture("L")])
    assert "animated WebP" in error_of("run", "digits.onnx", "x.webp")
