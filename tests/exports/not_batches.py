"""Export correct models whose open axis 0 is not a batch. Needs PyTorch and onnxscript.

Each takes any number of scores, samples, frames, points, boxes or nodes, and lets them meet. At one
element most look like a model that was made for one row.
"""

import argparse
import logging
import warnings
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

import onnx

WIDTH = 4
MODELS = {}


def model(*row_shape, **layers):
    """Registers `forward(layers, x)` for an x of shape [n, *row_shape]."""

    def register(forward):
        class Module(nn.ModuleDict):
            def forward(self, x):
                return forward(self, x)

        MODELS[forward.__name__] = Module(layers).eval(), row_shape

    return register


torch.manual_seed(0)


@model(WIDTH, score=nn.Linear(WIDTH, 1))
def ranking(m, x):
    return m.score(x).view(1, -1).softmax(1).view(-1)


@model()
def log_probabilities(m, x):
    return x[None].log_softmax(1)[0]


@model()
def best_candidate(m, x):
    return x.view(1, -1).max(1).values


@model(WIDTH, embed=nn.Linear(WIDTH, 3))
def similarity_to_first(m, x):
    embeddings = m.embed(x)
    return functional.cosine_similarity(embeddings[:1], embeddings)


@model(WIDTH)
def distance_to_last(m, x):
    return (x - x[-1:]).abs().sum(1)


@model(WIDTH)
def first_against_the_rest(m, x):
    query, documents = x.split([1, x.shape[0] - 1])
    return (query * documents).sum(1)


@model(WIDTH)
def first_frame_subtracted(m, x):
    clip = x.view(1, -1, WIDTH)
    return (clip - clip[:, :1]).view(-1, WIDTH)


@model(filter=nn.Conv1d(1, 1, 5, padding=2))
def waveform(m, x):
    return m.filter(x.view(1, 1, -1)).view(-1)


@model(filter=nn.Conv1d(1, 1, 3))
def causal_filter(m, x):
    return m.filter(functional.pad(x[None, None], (2, 0))).flatten()


@model(down=nn.Conv1d(1, 2, 5, 4, 2), up=nn.ConvTranspose1d(2, 1, 5, 4, 2))
def strided_waveform(m, x):
    """Takes 1, 5, 9 and so on."""
    signal = x.view(1, 1, -1)
    return torch.cat((signal, m.up(m.down(signal))), 1).sum(1).view(-1)


@model()
def moving_average(m, x):
    return functional.avg_pool1d(x.view(1, 1, -1), 3, 1, 1).view(-1)


@model()
def peaks(m, x):
    return functional.max_pool1d(x.view(1, 1, -1), 3, 1, 1).view(-1) - x


@model()
def loudness(m, x):
    signal = x.view(1, -1)
    return (signal / (signal.square().mean(1, keepdim=True) + 1).sqrt()).view(-1)


@model()
def running_total(m, x):
    return x.view(1, -1).cumsum(1).view(-1)


@model(WIDTH, lstm=nn.LSTM(WIDTH, 3, batch_first=True))
def lstm_frames(m, x):
    return m.lstm(x.view(1, -1, WIDTH))[0].reshape(-1, 3)


@model(WIDTH, gru=nn.GRU(WIDTH, 3))
def gru_frames(m, x):
    return m.gru(x.unsqueeze(1))[0].reshape(-1, 3)


@model(WIDTH, position=nn.Embedding(64, WIDTH))
def positioned_frames(m, x):
    clip = x[None]
    return (clip + m.position(torch.arange(clip.shape[1]))).view(-1, WIDTH)


@model(3, lift=nn.Linear(3, 5))
def point_cloud(m, x):
    features = m.lift(x[None]).relu()
    return (features - features.amax(1, keepdim=True)).view(-1, 5)


@model(4)
def box_overlaps(m, x):
    one, other = x[:, None], x[None]
    sides = one[..., 2:].minimum(other[..., 2:]) - one[..., :2].maximum(other[..., :2])
    return sides.clamp(min=0).sum(2)


@model(WIDTH, message=nn.Linear(WIDTH, WIDTH))
def graph_attention(m, x):
    nodes = m.message(x.view(1, -1, WIDTH))
    return ((nodes @ nodes.transpose(1, 2)).softmax(2) @ nodes).view(-1, WIDTH)


# Nothing in these tells them from a batch that is mixed by mistake, so only the axis's name can.


@model(WIDTH)
def ambiguous_heat_map(m, x):
    return x.view(1, -1).softmax(1).view(-1, WIDTH)


@model(WIDTH, filter=nn.Conv1d(1, 1, 3, padding=1))
def ambiguous_chunked_waveform(m, x):
    return m.filter(x.view(1, 1, -1)).view(-1, WIDTH)


@model(4)
def ambiguous_first_boxes(m, x):
    return x[:20].sigmoid()


@model(2)
def ambiguous_planar_channels(m, x):
    return x.view(1, 2, -1).transpose(1, 2).reshape(-1, 2)


def export(module, row_shape, dynamo, path):
    x = torch.randn(9, *row_shape)
    options = {"opset_version": 18 if dynamo else 17, "external_data": False, "verbose": False}
    if dynamo:
        options["dynamic_shapes"] = [{0: torch.export.Dim.DYNAMIC}]
    else:
        options["dynamic_axes"] = {"x": {0: "n"}}
    torch.onnx.export(module, (x,), path, dynamo=dynamo, input_names=["x"], **options)
    exported = onnx.load(path)
    graph = exported.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
    onnx.save(exported, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    for dynamo, exporter in enumerate(("traced", "dynamo")):
        for name, (module, row_shape) in MODELS.items():
            try:
                export(module, row_shape, bool(dynamo), folder / f"{name}_{exporter}.onnx")
            except Exception as error:
                print(f"left out {name}_{exporter}: {' '.join(str(error).split())[:200]}")


if __name__ == "__main__":
    main()
