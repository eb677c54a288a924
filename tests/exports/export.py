"""Export the architectures as cases for tests/python/axes/axis_judge.py. Needs PyTorch.

It also needs torchvision, timm, transformers and onnxscript 0.7.

Each is exported by both of PyTorch's exporters: with no dynamic axes at 1 and at 3 rows, and with a
dynamic batch. Every file also gets a constant-folded twin, saved by ONNX Runtime's basic level,
and every fixed one a twin whose inputs and outputs alone were opened.
"""

import argparse
import json
import logging
import os
import warnings
from pathlib import Path

import numpy as np
import torch
from architectures import ARCHITECTURES

import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
from onnxruntime import quantization

TRACED_ROWS = 2  # Of a dynamic export


def examples(architecture, rows):
    tensors = []
    for spec in architecture.inputs:
        shape = [rows if size is None else size for size in spec.shape]
        if spec.range:
            tensors.append(torch.randint(spec.range[0], spec.range[1] + 1, shape))
        else:
            tensors.append(torch.randn(shape))
    return tuple(tensors)


def feeds(architecture, tensors):
    return {spec.name: x.numpy() for spec, x in zip(architecture.inputs, tensors, strict=True)}


def export(architecture, module, dynamo, rows, path):
    """`rows` is None for a dynamic batch."""
    inputs = {spec.name: spec.shape.index(None) for spec in architecture.inputs}
    outputs = {f"y{k}": axis for k, axis in enumerate(architecture.output_axes)}
    arguments = examples(architecture, rows or TRACED_ROWS)
    options = {"opset_version": 18 if dynamo else 17, "external_data": False, "verbose": False}
    if rows is None and dynamo:
        shapes = torch.export.ShapesCollection()
        for tensor, axis in zip(arguments, inputs.values(), strict=True):
            shapes[tensor] = {axis: torch.export.Dim.DYNAMIC}
        options["dynamic_shapes"] = shapes.dynamic_shapes(module, arguments)
    elif rows is None:
        options["dynamic_axes"] = {name: {k: "batch"} for name, k in (inputs | outputs).items()}
    names = {"input_names": list(inputs), "output_names": list(outputs)}
    torch.onnx.export(module, arguments, path, dynamo=dynamo, **names, **options)


def strip_stack_traces(path):
    model = onnx.load(path)
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
    onnx.save(model, path)


def quantize(architecture, rows, path):
    class Samples(quantization.CalibrationDataReader):
        items = iter([feeds(architecture, examples(architecture, rows)) for _ in range(4)])

        def get_next(self):
            return next(self.items, None)

    quantization.quantize_static(path, path, Samples())


def open_session(path, save_folded=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_DISABLE_ALL
    if save_folded:
        options.graph_optimization_level = levels.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(save_folded)
    return onnxruntime.InferenceSession(path, options)


def require_faithful(architecture, module, path, row_counts):
    """An exporter's own fault must not become a case with a wrong label."""
    session = open_session(path)
    for rows in row_counts:
        tensors = examples(architecture, rows)
        wanted = module(*tensors)
        wanted = wanted if isinstance(wanted, tuple) else (wanted,)
        for got, want in zip(session.run(None, feeds(architecture, tensors)), wanted, strict=True):
            np.testing.assert_allclose(got, want.detach().numpy(), rtol=1e-3, atol=1e-3)


def describe(architecture, rows, path):
    inputs = [
        {"name": spec.name, "batch_axis": spec.shape.index(None), "shape": spec.shape}
        | ({"range": spec.range} if spec.range else {})
        for spec in architecture.inputs
    ]
    outputs = [{"name": f"y{k}", "batch_axis": a} for k, a in enumerate(architecture.output_axes)]
    kind = "frozen" if rows else "healthy"
    return {
        "name": path.stem,
        "file": path.name,
        "kind": kind if architecture.independent_rows else "unbatchable",
        "inputs": inputs,
        "outputs": outputs,
        "baked_rows": rows,
        "culprits": None,
    }


def open_by_hand(architecture, path, opened):
    """Does what people try first: a symbol in the inputs and outputs, and nothing else."""
    model = onnx.load(path)
    model.graph.ClearField("value_info")
    axes = [spec.shape.index(None) for spec in architecture.inputs] + [*architecture.output_axes]
    for port, axis in zip([*model.graph.input, *model.graph.output], axes, strict=True):
        port.type.tensor_type.shape.dim[axis].dim_param = "batch"
    onnx.save(model, opened)


def observed_kind(architecture, module, path):
    kind = "healthy"
    for rows in (1, 2, 4, 5, 6):
        try:
            require_faithful(architecture, module, path, [rows])
        except AssertionError:
            return "silent"
        except Exception:
            kind = "frozen"
    return kind


def write_variant(architecture, module, dynamo, rows, path):
    export(architecture, module, dynamo, rows, path)
    strip_stack_traces(path)
    require_faithful(architecture, module, path, [rows] if rows else [1, 2, 5])
    if architecture.quantize:
        quantize(architecture, rows or TRACED_ROWS, path)
    folded = path.with_stem(path.stem + "_folded")
    open_session(path, save_folded=folded)
    cases = [describe(architecture, rows, file) for file in (path, folded)]
    if rows and architecture.independent_rows and not architecture.quantize:
        opened = path.with_stem(path.stem + "_opened")
        open_by_hand(architecture, path, opened)
        kind = observed_kind(architecture, module, opened)
        cases.append(describe(architecture, rows, opened) | {"kind": kind})
    return cases


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(ARCHITECTURES))
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    cases = []
    for dynamo, exporter in enumerate(("traced", "dynamo")):
        for name in args.names:
            torch.manual_seed(0)
            architecture = ARCHITECTURES[name]
            module = architecture.build().eval()
            for rows in (1, 3, None):
                path = args.folder / f"{name}_{exporter}_{rows or 'dynamic'}.onnx"
                try:
                    cases += write_variant(architecture, module, bool(dynamo), rows, path)
                except Exception as error:
                    print(f"left out {path.stem}: {' '.join(str(error).split())[:200]}", flush=True)
            (args.folder / "cases.json").write_text(json.dumps(cases, indent=1) + "\n")


if __name__ == "__main__":
    main()
