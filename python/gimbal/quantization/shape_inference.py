"""Preparing a model for a quantizer. Gimbal's own does not need it."""

import os
import tempfile
from typing import Any

from .._axes import Path
from .._native import Axes
from .._options import GraphOptimizationLevel, SessionOptions
from .._session import InferenceSession
from ._request import check_settings, load, path_or_bytes


def quant_pre_process(
    input_model: Any = None,
    output_model_path: Path | None = None,
    skip_optimization: bool = False,
    skip_onnx_shape: bool = False,
    skip_symbolic_shape: bool = False,
    auto_merge: bool = False,
    int_max: int = 2**31 - 1,
    guess_output_rank: bool = False,
    verbose: int = 0,
    save_as_external_data: bool = False,
    all_tensors_to_one_file: bool = False,
    external_data_location: str | None = None,
    external_data_size_threshold: int = 1024,
    *,
    input_model_path: Any = None,
) -> None:
    """Folds constants, and writes each tensor's shape. Gimbal's inference needs no hints."""
    model = input_model_path if input_model is None else input_model
    if model is None or output_model_path is None:
        raise ValueError("`input_model` and `output_model_path` must both be given")
    check_settings({"use_external_data_format": save_as_external_data})
    with tempfile.TemporaryDirectory() as folder:
        if not skip_optimization:
            options = SessionOptions(
                graph_optimization_level=GraphOptimizationLevel.ORT_ENABLE_BASIC
            )
            options.optimized_model_filepath = os.path.join(folder, "folded.onnx")
            InferenceSession(path_or_bytes(model), options)
            model = options.optimized_model_filepath
        _save(model, output_model_path, with_shapes=not (skip_onnx_shape and skip_symbolic_shape))


def _save(model: Any, path: Path, with_shapes: bool) -> None:
    loaded = load(model)
    (Axes().infer(loaded)[0] if with_shapes else loaded).save(os.fsencode(path))
