"""Race ONNX Runtime on layers that the big models lack: odd_layers.py [THREADS [NAME...]].

Each model is a few layers of one kind, so that changes of layout at its ends count for little.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from builder import Builder
from small_race import race_cases

Layer = Callable[[Builder, str], str]


def conv(
    inputs: int, outputs: int, *kernel: int, group: int = 1, step: int = 1, gap: int = 1
) -> Layer:
    def add(g: Builder, x: str) -> str:
        operands = x, g.weights(outputs, inputs // group, *kernel), g.weights(outputs)
        pads, strides, dilations = (
            [size // 2 * gap for size in kernel] * 2,
            [step] * len(kernel),
            [gap] * len(kernel),
        )
        return g.add(
            "Relu",
            g.add("Conv", *operands, group=group, pads=pads, strides=strides, dilations=dilations),
        )

    return add


def transposed(inputs: int, outputs: int, *kernel: int) -> Layer:
    pads, strides = [size // 4 for size in kernel] * 2, [size // 2 for size in kernel]
    return lambda g, x: g.add(
        "ConvTranspose", x, g.weights(inputs, outputs, *kernel), pads=pads, strides=strides
    )


def resize(mode: str, factor: float) -> Layer:
    return lambda g, x: g.add(
        "Resize", x, "", np.array([1, 1, factor, factor], np.float32), mode=mode
    )


MODELS: dict[str, tuple[list[int], list[Layer]]] = {
    "transposed": (
        [128, 16, 16],
        [transposed(128, 64, 4, 4), transposed(64, 32, 4, 4), transposed(32, 3, 4, 4)],
    ),
    "transposed_1d": ([256, 100], [transposed(256, 128, 16), transposed(128, 64, 16)]),
    "groups_of_4": ([128, 56, 56], [conv(128, 128, 3, 3, group=32)] * 3),
    "groups_of_16": ([512, 14, 14], [conv(512, 512, 3, 3, group=32)] * 3),
    "grouped_pointwise": ([240, 28, 28], [conv(240, 240, 1, 1, group=3)] * 3),
    "dilated_depthwise": ([96, 56, 56], [conv(96, 96, 3, 3, group=96, gap=2)] * 3),
    "wide_dilation": ([256, 14, 14], [conv(256, 256, 3, 3, gap=gap) for gap in (6, 12, 24)]),
    "depthwise_3": ([96, 56, 56], [conv(96, 96, 3, 3, group=96)] * 3),
    "wide_depthwise": ([576, 14, 14], [conv(576, 576, 3, 3, group=576)] * 3),
    "depthwise_7": ([96, 56, 56], [conv(96, 96, 7, 7, group=96)] * 3),
    "1d": ([128, 1000], [conv(128, 128, 3), conv(128, 128, 7, gap=3), conv(128, 128, 1)]),
    "1d_from_sound": ([1, 16000], [conv(1, 512, 10, step=5), conv(512, 512, 3, step=2)]),
    "1d_filter_bank": ([1, 16000], [conv(1, 512, 10, step=5)]),
    "1d_depthwise": ([256, 1000], [conv(256, 256, 31, group=256)] * 3),
    "odd_channels": ([37, 45, 45], [conv(37, 51, 3, 3), conv(51, 19, 3, 3), conv(19, 37, 5, 5)]),
    "odd_pointwise": ([58, 28, 28], [conv(58, 116, 1, 1), conv(116, 58, 1, 1)] * 2),
    "8_channels": ([8, 128, 128], [conv(8, 8, 3, 3)] * 3),
    "16_channels": ([16, 128, 128], [conv(16, 16, 3, 3)] * 3),
    "resize_nearest": (
        [64, 40, 40],
        [conv(64, 64, 1, 1), resize("nearest", 2), conv(64, 16, 1, 1)],
    ),
    "resize_linear": ([64, 40, 40], [conv(64, 64, 1, 1), resize("linear", 2), conv(64, 16, 1, 1)]),
    "resize_image": ([3, 480, 640], [resize("linear", 0.45)]),
}


def stack_layers(shape: list[int], layers: list[Layer], g: Builder) -> None:
    x = g.feed(g.rng.standard_normal([1, *shape], np.float32))
    for layer in layers:
        x = layer(g, x)


if __name__ == "__main__":
    race_cases({name: partial(stack_layers, *model) for name, model in MODELS.items()})
