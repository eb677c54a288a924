"""Resize, pooling, padding and convolution geometry."""

from __future__ import annotations

from typing import Any

import numpy as np

from .case import (
    NEAR_ZERO,
    Array,
    Case,
    Ints,
    case,
    f32,
    i64,
    op,
    quarters,
)
from .definitions import (
    conv2d,
    conv_transpose2d,
    mean,
    pool2d,
    resize,
    same_padding,
    split_padding,
)


def resize_case(x: Array, sizes: Ints, transform: str, linear: bool) -> Case:
    mode = {"mode": "linear"} if linear else {"mode": "nearest", "nearest_mode": "floor"}
    node = op("Resize", "x _ _ sizes", "y", coordinate_transformation_mode=transform, **mode)
    y = resize(x, sizes, transform, linear)
    return Case([node], {"x": x}, {"y": y}, {"sizes": i64(sizes)}, tolerance=NEAR_ZERO)


@case
def resize_nearest_half_pixel_floor() -> Case:
    """Flooring a half-pixel coordinate, clamped where it falls before the first element."""
    return resize_case(quarters(14, 1, 1, 3, 5), [1, 1, 8, 8], "half_pixel", linear=False)


@case
def resize_linear_to_length_one() -> Case:
    """With pytorch_half_pixel, an output axis of length one samples coordinate zero."""
    return resize_case(quarters(15, 1, 2, 5, 4), [1, 2, 1, 7], "pytorch_half_pixel", linear=True)


@case
def resize_linear_align_corners() -> Case:
    """One axis grows and one shrinks while the corner values stay in place."""
    return resize_case(quarters(16, 1, 2, 3, 7), [1, 2, 6, 5], "align_corners", linear=True)


@case
def resize_scaled_length_is_floored() -> Case:
    """Five elements scaled by 1.5 give seven, not eight."""
    node = op(
        "Resize",
        "x _ scales",
        "y",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
    x, y = f32([[[[10, 20, 30, 40, 50]]]]), f32([[[[10, 10, 20, 30, 30, 40, 50]]]])
    return Case([node], {"x": x}, {"y": y}, {"scales": f32([1, 1, 1, 1.5])})


def overhanging_average(opset: int) -> Case:
    x = np.abs(quarters(17, 1, 2, 6, 8)) + 1
    y = pool2d(x, mean, [3, 3], [2, 2], [1, 1, 1, 1], ceil_mode=True, count_pads=True)
    geometry = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    node = op("AveragePool", "x", "y", ceil_mode=1, count_include_pad=1, **geometry)
    return Case([node], {"x": x}, {"y": y}, opset=opset)


@case
def avgpool_ceil_overhang_opset19() -> Case:
    """The divisor counts declared padding but not the overhang that ceil_mode adds."""
    return overhanging_average(19)


@case
def avgpool_ceil_overhang_opset17() -> Case:
    """The rule for the divisor is the same in the older version of the operator."""
    return overhanging_average(17)


@case
def maxpool_ceil_drops_window_in_padding() -> Case:
    """A window that would start in the trailing padding is not produced."""
    x = -np.abs(quarters(18, 1, 2, 5, 7)) - 1
    y = pool2d(x, max, [2, 2], [2, 2], [1, 1, 1, 1], ceil_mode=True)
    node = op("MaxPool", "x", "y", kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
    return Case([node], {"x": x}, {"y": y}, opset=22)


@case
def avgpool_pad_as_wide_as_kernel() -> Case:
    """A window may lie wholly in the leading padding when padding is counted."""
    x = quarters(19, 1, 1, 2, 6)
    y = pool2d(x, mean, [1, 3], [1, 2], [0, 3, 0, 0], count_pads=True)
    geometry = {"kernel_shape": [1, 3], "strides": [1, 2], "pads": [0, 3, 0, 0]}
    node = op("AveragePool", "x", "y", count_include_pad=1, **geometry)
    return Case([node], {"x": x}, {"y": y}, opset=19)


@case
def maxpool_same_upper_dilated() -> Case:
    """Automatic padding is sized from the dilated kernel."""
    x = quarters(20, 1, 1, 6, 7)
    pads = same_padding([6, 7], [3, 3], [1, 1], [2, 2], upper=True)
    y = pool2d(x, max, [3, 3], [1, 1], pads, dilations=[2, 2])
    node = op("MaxPool", "x", "y", kernel_shape=[3, 3], dilations=[2, 2], auto_pad="SAME_UPPER")
    return Case([node], {"x": x}, {"y": y})


@case
def conv_same_upper_dilated() -> Case:
    """A dilated convolution with automatic padding keeps the spatial size."""
    x, w = quarters(21, 1, 2, 6, 7), quarters(22, 3, 2, 3, 2)
    pads = same_padding([6, 7], [3, 2], [1, 1], [2, 3], upper=True)
    node = op("Conv", "x w", "y", dilations=[2, 3], auto_pad="SAME_UPPER")
    return Case([node], {"x": x}, {"y": f32(conv2d(x, w, pads, dilations=[2, 3]))}, {"w": w})


@case
def pad_negative_crops() -> Case:
    """Negative pads remove elements, beside a positive pad on the same axis."""
    x = quarters(23, 4, 5)
    y = np.pad(x[1:, :3], [(0, 1), (2, 0)], constant_values=9)
    constants = {"pads": i64([-1, 2, 1, -2]), "fill": f32(9)}
    return Case([op("Pad", "x pads fill", "y")], {"x": x}, {"y": y}, constants)


def transposed_case(extra_at_end: bool, **attributes: Any) -> Case:
    x, w = quarters(24, 1, 2, 3, 4), quarters(25, 2, 3, 3, 3)
    y = conv_transpose2d(x, w, [2, 2], split_padding([1, 1], extra_at_end))
    node = op("ConvTranspose", "x w", "y", strides=[2, 2], **attributes)
    return Case([node], {"x": x}, {"y": y}, {"w": w})


@case
def convtranspose_same_upper() -> Case:
    """An odd amount of cropping comes off the end."""
    return transposed_case(True, auto_pad="SAME_UPPER")


@case
def convtranspose_same_lower() -> Case:
    """An odd amount of cropping comes off the beginning."""
    return transposed_case(False, auto_pad="SAME_LOWER")


@case
def convtranspose_output_shape() -> Case:
    """With output_shape alone, an odd amount of cropping comes off the beginning."""
    return transposed_case(False, output_shape=[6, 8])
