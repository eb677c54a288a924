"""Holds what a caller asks for against what Gimbal's quantizer writes."""

import os
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

from .._native import Model
from .._source import Source
from .quant_utils import QuantFormat, QuantType

_UINT8 = "8-bit values are stored as uint8"
# Settings that are not followed, but whose aim is reached as well or better.
_REPLACED: dict[tuple[str, object], str] = {
    ("weight_type", QuantType.QInt8): _UINT8,
    ("activation_type", QuantType.QInt8): _UINT8,
    ("quant_format", QuantFormat.QOperator): "the model gets Q/DQ nodes",
    ("per_channel", False): "weights get a scale for each channel",
    ("reduce_range", True): "weights keep 8 bits, since sums of uint8 do not saturate",
    ("use_external_data_format", True): "only weights that were external, or pass 2 GB, are so",
    ("WeightSymmetric", False): "weights are symmetric",
    ("MatMulConstBOnly", False): "only products with constant weights are quantized",
}
# Those that are followed, or cannot change the result. Any other must be off.
_FOLLOWED = {
    "weight_type": QuantType.QUInt8,
    "activation_type": QuantType.QUInt8,
    "quant_format": QuantFormat.QDQ,
    "per_channel": True,
    "WeightSymmetric": True,
    "MatMulConstBOnly": True,
}
_HINTS = (
    *("CalibMaxIntermediateOutputs", "CalibStridedMinMax", "DefaultTensorType"),
    "QDQOpTypePerChannelSupportToAxis",
)


def check_settings(settings: Mapping[str, Any], stacklevel: int = 3) -> None:
    """Refuses or warns of each one that is not followed. None stands for one that is not given."""
    notes = []
    for name, value in settings.items():
        if name in _HINTS or value is None or value == _FOLLOWED.get(name):
            continue
        if note := next((text for key, text in _REPLACED.items() if key == (name, value)), None):
            notes.append(f"{name}={value} ({note})")
        elif value:
            raise NotImplementedError(
                f"Gimbal's quantizer does not have {name}={value}. It writes symmetric 8-bit "
                "weights and uint8 activations, outside If and Loop; MatMulNBitsQuantizer has "
                "fewer bits. For the rest, use the quantizer of an installed ONNX Runtime"
            )
    if notes:
        message = f"Gimbal's quantizer departs from {', and from '.join(notes)}"
        warnings.warn(message, stacklevel=stacklevel)


def node_filter(
    op_types: Collection[str] | None,
    included: Collection[str] | None,
    excluded: Collection[str] | None,
) -> Callable[[str, str], bool]:
    """An empty list asks for everything. A Gemm is a product too, so MatMul takes it along."""
    kinds, only, never = set(op_types or ()), set(included or ()), set(excluded or ())
    if "MatMul" in kinds:
        kinds.add("Gemm")
    return lambda node, op_type: (
        (not kinds or op_type in kinds) and (not only or node in only) and node not in never
    )


def path_or_bytes(model: Any) -> str | os.PathLike[str] | bytes:
    """Also takes a ModelProto."""
    source: bytes = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    return source


def load(model: Any) -> Model:
    return Source(path_or_bytes(model)).load()
