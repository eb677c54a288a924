"""Fourier transforms against NumPy, and the tables against the reference evaluator."""

import numpy as np
import pytest
from drawing import check, draw_tensor, draws, evaluate, pick
from support import assert_agrees, make_model, node

LENGTHS = [1, 2, 3, 8, 12, 31, 37, 74, 256, 400, 1009]


def as_complex(x):
    return x.astype(np.float64) @ np.array([1, 1j][: x.shape[-1]])


def as_parts(z, dtype):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], -1).astype(dtype)


def test_dft():
    for rng in draws("DFT", 120):
        inverse, one_sided = map(int, rng.integers(2, size=2))
        shape = [2, 3, 2][: rng.integers(1, 4)]
        axis = int(rng.integers(len(shape)))
        shape[axis] = pick(rng, LENGTHS[1:])
        parts = 1 + inverse if one_sided else pick(rng, [1, 2])
        x = draw_tensor(rng, pick(rng, [np.float32, np.float64]), [*shape, parts])
        length = pick(rng, [None, np.int64(pick(rng, LENGTHS))])
        function = [[np.fft.fft, np.fft.ifft], [np.fft.rfft, np.fft.irfft]][one_sided][inverse]
        want = as_parts(function(as_complex(x), length, axis), x.dtype)
        check(
            "DFT", [x, length, np.int64(axis - x.ndim)], want, inverse=inverse, onesided=one_sided
        )
        check("DFT", [x, length], want, 17, inverse=inverse, onesided=one_sided, axis=axis)


def test_stft():
    for rng in draws("STFT", 40):
        length, step, parts = pick(rng, LENGTHS), int(rng.integers(1, 40)), pick(rng, [1, 2])
        x = draw_tensor(rng, np.float32, [rng.integers(3), length + rng.integers(200), parts])
        window = pick(rng, [None, draw_tensor(rng, np.float32, [length])])
        one_sided = int(parts == 1 and rng.integers(2))
        frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, 1)[:, ::step]
        want = (np.fft.rfft if one_sided else np.fft.fft)(
            frames * (1 if window is None else window)
        )
        given = np.int64(length) if window is None or rng.integers(2) else None
        check(
            "STFT", [x, np.int64(step), window, given], as_parts(want, x.dtype), onesided=one_sided
        )


def test_bad_sizes_are_refused():
    x = np.ones((1, 4, 1), np.float32)
    with pytest.raises(Exception, match="dft_length is 0"):
        evaluate("DFT", x, np.int64(0))
    with pytest.raises(Exception, match="frame_step is 0"):
        evaluate("STFT", x, np.int64(0))
    with pytest.raises(Exception, match="a frame has 5 samples"):
        evaluate("STFT", x, np.int64(1), np.ones(5, np.float32))
    with pytest.raises(Exception, match="half the sample rate"):
        evaluate("MelWeightMatrix", *np.int64([8, 64, 1000]), *np.float32([0, 9000]))


@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("name", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_window(name, periodic):
    for size in (0, 2, 7, 400):
        feeds = {"n": np.array(size)}
        assert_agrees(make_model([node(name, "n", periodic=periodic)], feeds), feeds)


def test_mel_weights():
    for rng in draws("Mel", 10):
        sizes = [
            rng.integers(1, 90),
            pick(rng, [64, 400, 513]),
            16000,
            rng.random() * 200,
            4000 + rng.random() * 4000,
        ]
        feeds = dict(zip("abcde", map(np.array, sizes), strict=True))
        assert_agrees(make_model([node("MelWeightMatrix", "a b c d e")], feeds), feeds)
