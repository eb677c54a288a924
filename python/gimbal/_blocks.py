"""Rounding a matrix of weights in blocks, in the forms that MatMulNBits and its kin read.

The `quantize_*` functions are what ONNX Runtime's Python quantizers expect of its native module.
They fill the arrays that they are given.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# What the 16 codes of MatMulBnb4 stand for, by its `quant_type`: FP4 and NF4.
_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_CODEBOOKS = (
    (*_FP4, *(-value for value in _FP4)),
    (
        *(-1, -0.696192801, -0.525073051, -0.394917488, -0.284441382, -0.184773430, -0.0910500363),
        *(0, 0.0795802996, 0.160930201, 0.246112302, 0.337915242, 0.440709829, 0.562617004),
        *(0.722956836, 1),
    ),
)


class Rounded(NamedTuple):
    """A weight is (its quantized value - its block's zero point) * its block's scale."""

    values: Array
    scales: Array
    zero_points: Array


def _nearest(numbers: Array, most: int) -> Array:
    return np.clip(np.floor(numbers + 0.5), 0, most).astype(np.uint8)


def round_blocks(weights: Array, bits: int, block_size: int, is_symmetric: bool) -> Rounded:
    """A block is a run of one column. The last ones are filled up with quantized values of 0."""
    rows, columns = weights.shape
    blocks, most, middle = -(-rows // block_size), 2**bits - 1, 2 ** (bits - 1)
    values = np.zeros((blocks * block_size, columns), np.uint8)
    scales = np.empty((blocks, columns), weights.dtype)
    zero_points = np.full((blocks, columns), middle, np.uint8)
    for block, start in enumerate(range(0, rows, block_size)):
        part = weights[start : start + block_size].astype(np.float32)
        low, high = np.minimum(part.min(0), 0), np.maximum(part.max(0), 0)
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            raise ValueError("weights that are NaN or infinite cannot be quantized")
        if is_symmetric:  # There is one more value below zero than above, and the extreme gets it.
            scales[block] = np.where(high > -low, high, low) / -middle
        else:
            scales[block] = (high.astype(np.float64) - low) / most
        step = np.where(scales[block] == 0, 1, scales[block]).astype(np.float32)
        if not is_symmetric:
            zero_points[block] = _nearest(-low / step, most)
        values[start : start + len(part)] = _nearest(part / step + zero_points[block], most)
    return Rounded(values, scales, zero_points)


def _packed(values: Array, bits: int, filler: int = 0) -> Array:
    """Along the last axis, from the lowest bits on."""
    per_byte = 8 // bits
    padding = [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % per_byte)]
    whole = np.pad(values, padding, constant_values=filler)
    packed = whole[..., ::per_byte].copy()
    for place in range(1, per_byte):
        packed |= whole[..., place::per_byte] << place * bits
    return packed


def for_matmul_nbits(weights: Array, bits: int, block_size: int, is_symmetric: bool) -> Rounded:
    """Packed, and with a row for each column of the weights."""
    values, scales, zero_points = round_blocks(weights, bits, block_size, is_symmetric)
    blocks = values.T.reshape(*scales.T.shape, block_size)
    return Rounded(_packed(blocks, bits), scales.T, _packed(zero_points.T, bits, 2 ** (bits - 1)))


def _fill(target: Array, source: Array) -> None:
    target[...] = source.reshape(target.shape)


def _quantize_matmul(
    bits: int,
    packed: Array,
    weights: Array,
    scales: Array,
    zero_points: Array,
    block_size: int,
    columns: int,
    rows: int,
    is_symmetric: bool,
) -> None:
    rounded = for_matmul_nbits(weights.reshape(-1, columns)[:rows], bits, block_size, is_symmetric)
    _fill(packed, rounded.values)
    _fill(scales, rounded.scales)
    if not is_symmetric:
        _fill(zero_points, rounded.zero_points)


def _quantize_qdq_matmul(
    bits: int,
    packed: Array,
    weights: Array,
    scales: Array,
    zero_points: Array,
    block_size: int,
    columns: int,
    rows: int,
    is_symmetric: bool,
) -> bool:
    """For DequantizeLinear. Returns whether the values are signed, as symmetric ones are."""
    rounded = round_blocks(weights.reshape(rows, columns), bits, block_size, is_symmetric)
    sign_bit = 2 ** (bits - 1) if is_symmetric else 0
    _fill(packed, _packed(rounded.values[:rows].ravel() ^ sign_bit, bits))
    _fill(scales, rounded.scales)
    _fill(zero_points, _packed(rounded.zero_points.ravel() ^ sign_bit, bits))
    return is_symmetric


quantize_matmul_2bits = partial(_quantize_matmul, 2)
quantize_matmul_4bits = partial(_quantize_matmul, 4)
quantize_matmul_8bits = partial(_quantize_matmul, 8)
quantize_qdq_matmul_4bits = partial(_quantize_qdq_matmul, 4)


def quantize_matmul_bnb4(
    packed: Array,
    weights: Array,
    extents: Array,
    block_size: int,
    quant_type: int,
    columns: int,
    rows: int,
) -> None:
    """Blocks run through the flat weights, and the first of two codes is in the high bits."""
    count = rows * columns
    blocks = np.pad(weights.reshape(count), (0, -count % block_size)).reshape(-1, block_size)
    largest = np.abs(blocks).max(1, keepdims=True)
    codebook = np.array(_CODEBOOKS[quant_type], np.float32)
    order = np.argsort(codebook, kind="stable").astype(np.uint8)
    borders = (codebook[order[:-1]] + codebook[order[1:]]) / 2
    shares = blocks / np.where(largest == 0, 1, largest).astype(np.float32)
    codes = order[np.searchsorted(borders, shares.ravel()[: count + count % 2])]
    _fill(packed, codes[::2] << 4 | codes[1::2])
    _fill(extents, largest)
