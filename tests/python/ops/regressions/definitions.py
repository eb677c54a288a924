"""Operators in NumPy. Pads are listed as in ONNX: every beginning, then every end."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from .case import (
    Array,
    Ints,
    f32,
    i64,
)


def split_padding(totals: Ints, extra_at_end: bool) -> list[int]:
    small = [total // 2 for total in totals]
    large = [total - total // 2 for total in totals]
    return small + large if extra_at_end else large + small


def same_padding(
    size: Ints, kernel: Ints, strides: Ints, dilations: Ints, upper: bool
) -> list[int]:
    totals = [
        max(0, (math.ceil(n / s) - 1) * s + (k - 1) * d + 1 - n)
        for n, k, s, d in zip(size, kernel, strides, dilations, strict=True)
    ]
    return split_padding(totals, upper)


def conv2d(
    x: Array, w: Array, pads: Ints = (0, 0, 0, 0), strides: Ints = (1, 1), dilations: Ints = (1, 1)
) -> Array:
    """Ungrouped convolution in float64."""
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (pads[0], pads[2]), (pads[1], pads[3])])
    span = [(w.shape[2 + i] - 1) * dilations[i] + 1 for i in range(2)]
    size = [(padded.shape[2 + i] - span[i]) // strides[i] + 1 for i in range(2)]
    y = np.zeros((x.shape[0], w.shape[0], *size))
    for n, m, row, col in np.ndindex(y.shape):
        top, left = row * strides[0], col * strides[1]
        rows = slice(top, top + span[0], dilations[0])
        cols = slice(left, left + span[1], dilations[1])
        y[n, m, row, col] = (padded[n, :, rows, cols] * w[m]).sum()
    return y


def conv_transpose2d(x: Array, w: Array, strides: Ints, pads: Ints) -> Array:
    """Add one scaled copy of the kernel for each input element, then crop by the pads."""
    height, width = ((x.shape[2 + i] - 1) * strides[i] + w.shape[2 + i] for i in range(2))
    y = np.zeros((x.shape[0], w.shape[1], height, width))
    for n, c, row, col in np.ndindex(x.shape):
        top, left = row * strides[0], col * strides[1]
        y[n, :, top : top + w.shape[2], left : left + w.shape[3]] += x[n, c, row, col] * w[c]
    return f32(y[:, :, pads[0] : height - pads[2], pads[1] : width - pads[3]])


def pool2d(
    x: Array,
    reduce: Callable[[list[float]], float],
    kernel: Ints,
    strides: Ints,
    pads: Ints = (0, 0, 0, 0),
    *,
    dilations: Ints = (1, 1),
    ceil_mode: bool = False,
    count_pads: bool = False,
) -> Array:
    """Pool over two axes. Positions past the declared pads are never part of a window."""
    windows: list[list[list[int]]] = []
    for i, n in enumerate(x.shape[2:]):
        span = (kernel[i] - 1) * dilations[i] + 1
        steps = Fraction(n + pads[i] + pads[2 + i] - span, strides[i])
        count = (math.ceil(steps) if ceil_mode else math.floor(steps)) + 1
        starts = [j * strides[i] - pads[i] for j in range(count)]
        low, high = (-pads[i], n + pads[2 + i]) if count_pads else (0, n)
        taps = [range(start, start + span, dilations[i]) for start in starts if start < n]
        windows.append([[p + pads[i] for p in tap if low <= p < high] for tap in taps])
    padded = np.pad(x, [(0, 0), (0, 0), (pads[0], pads[2]), (pads[1], pads[3])])
    y = np.zeros((*x.shape[:2], len(windows[0]), len(windows[1])), x.dtype)
    for n, c, row, col in np.ndindex(y.shape):
        values = [float(padded[n, c, p, q]) for p in windows[0][row] for q in windows[1][col]]
        y[n, c, row, col] = reduce(values)
    return y


def mean(values: list[float]) -> float:
    return math.fsum(values) / len(values)


def source_position(index: int, old: int, new: int, transform: str) -> Fraction:
    half = Fraction(1, 2)
    if transform == "align_corners":
        position = Fraction(index * (old - 1), new - 1)
    elif transform == "asymmetric":
        position = Fraction(index * old, new)
    elif transform == "pytorch_half_pixel" and new == 1:
        position = Fraction(0)
    else:
        position = (index + half) * Fraction(old, new) - half
    return min(max(position, Fraction(0)), Fraction(old - 1))


def resize(x: Array, sizes: Ints, transform: str, linear: bool) -> Array:
    """Linear or nearest-floor resize, with coordinates in exact rational arithmetic."""
    y = x.astype(np.float64)
    for axis, (old, new) in enumerate(zip(x.shape, sizes, strict=True)):
        if old == new:
            continue
        planes = []
        for index in range(new):
            position = source_position(index, old, new, transform)
            below = math.floor(position)
            weight = float(position - below) if linear else 0.0
            first, second = y.take(below, axis), y.take(min(below + 1, old - 1), axis)
            planes.append((1 - weight) * first + weight * second)
        y = np.stack(planes, axis)
    return f32(y)


def standardize(x: Array, epsilon: float = 1e-5) -> Array:
    centred = x.astype(np.float64) - x.astype(np.float64).mean(-1, keepdims=True)
    return np.asarray(centred / np.sqrt((centred**2).mean(-1, keepdims=True) + epsilon))


def softmax(x: Array) -> Array:
    weights = np.exp(x.astype(np.float64) - x.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def quantize(x: Array, scale: float, zero_point: Array) -> Array:
    limits = np.iinfo(zero_point.dtype)
    steps = np.rint(x.astype(np.float64) / scale) + int(zero_point)
    return np.asarray(np.clip(steps, limits.min, limits.max), zero_point.dtype)


def dequantize(q: Array, scale: float, zero_point: Array) -> Array:
    return f32((i64(q) - int(zero_point)) * scale)
