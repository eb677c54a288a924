"""Networks of kinds that people deploy, and that no library here has."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional


def unit(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class SplitBlock(nn.Module):
    """Work on half of the channels, and join every stage's result."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.first, self.last = unit(inputs, outputs), unit(outputs + depth * half, outputs)
        self.stages = nn.ModuleList(
            nn.Sequential(unit(half, half, 3), unit(half, half, 3)) for _ in range(depth)
        )

    def forward(self, image: Tensor) -> Tensor:
        parts = list(self.first(image).split(self.first[0].out_channels // 2, 1))
        for stage in self.stages:
            parts.append(parts[-1] + stage(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """Have the sizes of YOLOv8n, and decode its distances, each a mean over 16 bins."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.squeeze, self.mix = unit(3, 16, 3, 2), unit(256, 128), unit(512, 256)
        self.levels = nn.ModuleList(
            nn.Sequential(unit(width // 2, width, 3, 2), SplitBlock(width, width, depth))
            for width, depth in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        joins = ((384, 128), (192, 64), (192, 128), (384, 256))
        self.joins = nn.ModuleList(SplitBlock(*widths) for widths in joins)
        self.shrink = nn.ModuleList(unit(width, width, 3, 2) for width in (64, 128))
        self.heads = nn.ModuleList(
            nn.Sequential(unit(width, n, 3), unit(n, n, 3), nn.Conv2d(n, n, 1))
            for width in (64, 128, 256)
            for n in (64, 80)
        )

    def forward(self, image: Tensor) -> Tensor:
        maps = [self.stem(image)]
        for level in self.levels:
            maps.append(level(maps[-1]))
        pooled = [self.squeeze(maps[4])]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        coarse = self.mix(torch.cat(pooled, 1))
        double = partial(functional.interpolate, scale_factor=2.0)
        middle = self.joins[0](torch.cat([double(coarse), maps[3]], 1))
        fine = self.joins[1](torch.cat([double(middle), maps[2]], 1))
        middle = self.joins[2](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.joins[3](torch.cat([self.shrink[1](middle), coarse], 1))
        cells = [
            torch.cat([head(level) for head in self.heads[2 * i : 2 * i + 2]], 1).flatten(2)
            for i, level in enumerate((fine, middle, coarse))
        ]
        bins, scores = torch.cat(cells, 2).split([64, 80], 1)
        weights = bins.view(len(image), 4, 16, -1).transpose(1, 2).softmax(1)
        distances = functional.conv2d(weights, torch.arange(16.0).view(1, 16, 1, 1))
        return torch.cat([distances.flatten(1, 2), scores.sigmoid()], 1)


class UNet(nn.Module):
    """Normalize by instance, as medical segmentation does, over two axes or three."""

    def __init__(self, axes: int, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()

        def layer(kind: str, *sizes: int, **settings: bool) -> nn.Module:
            return getattr(nn, f"{kind}{axes}d")(*sizes, **settings)

        def stage(inputs: int) -> list[nn.Module]:
            normalize = layer("InstanceNorm", width, affine=True)
            return [layer("Conv", inputs, width, 3, 1, 1), normalize, nn.LeakyReLU()]

        width, *deeper = widths
        self.before, self.inner = nn.Sequential(*stage(inputs), *stage(width)), None
        if deeper:
            enlarge = layer("ConvTranspose", deeper[0], width, 2, 2)
            self.inner = nn.Sequential(layer("MaxPool", 2), UNet(axes, width, deeper), enlarge)
            self.after = nn.Sequential(*stage(2 * width), *stage(width))

    def forward(self, image: Tensor) -> Tensor:
        image = self.before(image)
        return self.after(torch.cat([image, self.inner(image)], 1)) if self.inner else image


class Recommender(nn.Module):
    """Score candidates from the dot products of 26 looked-up vectors and a pooled history."""

    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(10000, 32) for _ in range(27))
        self.bottom = nn.Sequential(nn.Linear(13, 128), nn.ReLU(), nn.Linear(128, 32), nn.ReLU())
        top = (nn.Linear(32 + 378, 256), nn.ReLU(), nn.Linear(256, 64), nn.ReLU())
        self.top = nn.Sequential(*top, nn.Linear(64, 1), nn.Sigmoid())
        self.pairs = torch.tril_indices(28, 28, -1)

    def forward(self, numbers: Tensor, categories: Tensor, history: Tensor) -> Tensor:
        vectors = [self.bottom(numbers), self.tables[26](history).mean(1)]
        vectors += [self.tables[i](categories[:, i]) for i in range(26)]
        stacked = torch.stack(vectors, 1)
        products = (stacked @ stacked.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([vectors[0], products], 1))
