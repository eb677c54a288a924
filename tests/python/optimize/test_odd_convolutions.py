"""Convolutions on odd data. Methods that a model cannot ask for by name are in tests/c."""

import numpy as np
import odd_data
import pytest
from fusion_graphs import Builder
from odd_data import (
    assert_within,
    filters,
    floats,
    norm,
    odd_forms,
    open_graph,
    relu,
    sigmoid,
    windows,
)

check, quiet_numpy, rng = odd_data.check, odd_data.quiet_numpy, odd_data.rng  # Fixtures


def convolve(x, w, stride=1, dilation=1, pad=0):
    """The sums, and for each the norm of its window times that of its filter."""
    groups = x.shape[1] // w.shape[1]
    under = windows(x, w.shape[-1], stride, dilation, pad)
    images, _, height, width = under.shape[:4]
    columns = under.transpose(0, 1, 4, 5, 2, 3).reshape(images, groups, -1, height * width)
    rows = w.astype(float).reshape(groups, len(w) // groups, -1)
    shape = images, len(w), height, width
    return (rows @ columns).reshape(shape), (norm(rows) * norm(columns, -2)).reshape(shape)


def conv_node(graph, x, w, *bias, inputs=None, stride=1, dilation=1, pad=0):
    group = (inputs or w.shape[1]) // w.shape[1]
    geometry = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [pad] * 4}
    return graph.Conv(x, w, *bias, group=group, **geometry)


# The input's shape, the weights', and the geometry.
WINOGRAD_LAYERS = {
    "3x3": ((2, 32, 18, 18), (32, 32, 3, 3), {"pad": 1}),
    "3x3 on a small image": ((1, 136, 7, 7), (64, 136, 3, 3), {"pad": 1}),
    "dilated": ((1, 32, 24, 24), (32, 32, 3, 3), {"dilation": 2, "pad": 2}),
    "strided": ((1, 96, 24, 24), (128, 96, 3, 3), {"stride": 2, "pad": 1}),
    "folded 5x5": ((1, 24, 20, 20), (32, 24, 5, 5), {"pad": 2}),
    "folded and strided": ((1, 16, 40, 40), (64, 16, 5, 5), {"stride": 2, "pad": 2}),
    "groups": ((1, 64, 16, 16), (64, 32, 3, 3), {"pad": 1}),
}
DIRECT_LAYERS = {
    "pointwise": ((2, 40, 9, 9), (48, 40, 1, 1), {}),
    "few inputs": ((1, 3, 20, 20), (40, 3, 3, 3), {"stride": 2, "pad": 1}),
    "mostly padding": ((1, 70, 8, 8), (70, 70, 3, 3), {"dilation": 6, "pad": 6}),
    "few channels": ((1, 2, 20, 37), (3, 2, 5, 5), {"pad": 2}),
    "one output": ((1, 70, 9, 9), (1, 70, 3, 3), {"pad": 1}),
    "small groups": ((1, 96, 20, 20), (96, 2, 3, 3), {"pad": 1}),
    "depthwise": ((2, 21, 12, 12), (21, 1, 5, 5), {"stride": 2, "pad": 2}),
    "depthwise and dilated": ((1, 32, 12, 12), (32, 1, 3, 3), {"dilation": 2, "pad": 2}),
    "depthwise with a multiplier": ((1, 12, 9, 9), (24, 1, 4, 4), {"pad": 1}),
}
LAYERS = WINOGRAD_LAYERS | DIRECT_LAYERS


def layer(x, w, geometry):
    graph = Builder(x=x)
    return graph, conv_node(graph, "x", w, inputs=x.shape[1], **geometry)


def run_layer(x, w, geometry, winograd=True):
    return open_graph(*layer(x, w, geometry), winograd).run(None, {"x": x})[0]


@pytest.mark.parametrize("name", LAYERS)
def test_convolution(check, rng, name):
    shape, kernel, geometry = LAYERS[name]
    x, w = floats(rng, *shape), filters(rng, *kernel)
    is_direct = np.array_equal(run_layer(x, w, geometry), run_layer(x, w, geometry, False))
    if name != "strided":  # Whose method depends on the processor
        assert is_direct == (name in DIRECT_LAYERS)
    check(*layer(x, w, geometry), {"Conv": 1}, lambda x: convolve(x, w, **geometry), 3e-5)


@pytest.mark.parametrize("name", LAYERS)
def test_counts_are_exact(rng, name):
    shape, kernel, geometry = LAYERS[name]
    mask = np.float32(rng.random(shape) < 0.8)
    mask[..., 2:-2, 3:] = 0
    for w in (np.ones(kernel), rng.integers(-300, 300, kernel), rng.integers(0, 256, kernel) / 256):
        got = run_layer(mask, np.float32(w), geometry)
        np.testing.assert_array_equal(got, convolve(mask, w, **geometry)[0])


@pytest.mark.parametrize("sees_centre", [False, True])
@pytest.mark.parametrize(("channels", "side"), [(32, 3), (32, 5), (128, 3), (16, 7)])
def test_a_causal_convolution_ignores_later_pixels(rng, channels, side, sees_centre):
    whole, w = floats(rng, 1, channels, 16, 16), filters(rng, channels, channels, side, side)
    w.reshape(channels, channels, -1)[..., side * side // 2 + sees_centre :] = 0
    begun, known = whole.copy(), 6 * 16 + 5
    begun.reshape(channels, -1)[:, known:] = 0
    a, b = (run_layer(x, w, {"pad": side // 2}).reshape(channels, -1) for x in (whole, begun))
    np.testing.assert_array_equal(a[:, :known], b[:, :known])


@pytest.mark.parametrize("name", LAYERS)
def test_odd_weights(rng, name):
    shape, kernel, geometry = LAYERS[name]
    x = floats(rng, *shape)
    for form, w in odd_forms(rng, filters(rng, *kernel), 0):
        want, size = convolve(x.astype(float), w, **geometry)
        assert_within(run_layer(x, w, geometry), want, size + 1e-31, 3e-5, form)


@pytest.mark.parametrize("name", ["3x3", "strided", "folded 5x5", "pointwise", "depthwise"])
def test_convolution_with_a_folded_normalization_and_an_epilogue(check, rng, name):
    shape, kernel, geometry = LAYERS[name]
    x, w = floats(rng, *shape), filters(rng, *kernel)
    gain, bias, mean = floats(rng, 3, len(w))
    gain[:3], variance = [0, 1e-20, 1e-30], np.float32(rng.random(len(w)))
    graph, y = layer(x, w, geometry)
    graph.feeds["residual"] = floats(rng, *convolve(x, w, **geometry)[0].shape)
    y = graph.BatchNormalization(y, gain, bias, mean, variance)
    y = graph.Relu(graph.Add(y, "residual"))
    scale = (gain / np.sqrt(variance.astype(float) + 1e-5))[:, None, None]

    def oracle(x, residual):
        sums, size = convolve(x, w, **geometry)
        shift = bias[:, None, None] - mean[:, None, None] * scale
        return relu(sums * scale + shift + residual), size * abs(scale) + abs(residual) + 1

    check(graph, y, {"Conv": 1}, oracle, 3e-5)


@pytest.mark.parametrize(
    ("groups", "side", "stride"), [(1, 4, 2), (1, 2, 3), (2, 3, 1), (20, 3, 2)]
)
def test_transposed_convolution(check, rng, groups, side, stride):
    graph, w = Builder(x=floats(rng, 2, 20, 9, 9)), filters(rng, 20, 20 // groups, side, side)
    y = graph.ConvTranspose("x", w, group=groups, strides=[stride] * 2)

    def scatter(x, w):
        x, w = x.reshape(2, groups, -1, 9, 9), w.reshape(groups, -1, *w.shape[1:])
        parts = np.einsum("ngcyx,gcoij->ijngoyx", x, w).reshape(side, side, 2, 20, 9, 9)
        sums = np.zeros((2, 20, 8 * stride + side, 8 * stride + side))
        for i, j in np.ndindex(side, side):
            sums[..., i::stride, j::stride][..., :9, :9] += parts[i, j]
        return sums

    check(graph, y, {"ConvTranspose": 1}, lambda x: (scatter(x, w), scatter(abs(x), abs(w))))


@pytest.mark.parametrize(("size", "side"), [(10, 5), (40, 3)])
def test_a_depthwise_block_with_squeeze_and_excitation(check, rng, size, side):
    graph = Builder(x=floats(rng, 2, 8, size, size))
    first, expand = filters(rng, 8, 8, 1, 1), filters(rng, 40, 8, 1, 1)
    depthwise, project = filters(rng, 40, 1, side, side), filters(rng, 8, 40, 1, 1)
    excite = filters(rng, 40, 40, 1, 1)
    y = graph.Relu(graph.Conv(graph.Conv("x", first), expand))
    y = graph.Clip(conv_node(graph, y, depthwise, inputs=40, pad=side // 2), 0.0, 6.0)
    gate = graph.Sigmoid(graph.Conv(graph.GlobalAveragePool(y), excite))
    y = graph.Conv(graph.Mul(y, gate), project)

    def oracle(x):
        wide = relu(convolve(convolve(x, first)[0], expand)[0])
        sums, sizes = convolve(wide, depthwise, pad=side // 2)
        y = np.clip(sums, 0, 6)
        gate = sigmoid(convolve(y.mean((2, 3), keepdims=True), excite)[0])
        # The Clip hides the size of its sums, but not their errors.
        return convolve(y * gate, project)[0], norm(sizes, 1) + norm(y, 1)

    check(graph, y, {"Conv": 3, "DepthwiseBlock": 1}, oracle)
