"""Dynamic quantization as an object, which is how Optimum asks for it."""

from collections.abc import Mapping
from typing import Any

import onnx

from .._quantize import quantize_unchecked
from ._request import check_settings, load, node_filter
from .onnx_model import ONNXModel
from .quant_utils import QuantizationMode, QuantType
from .quantize import Names


class ONNXQuantizer:
    def __init__(
        self,
        model: onnx.ModelProto,
        per_channel: bool,
        reduce_range: bool,
        mode: QuantizationMode,
        static: bool,
        weight_qType: QuantType,
        activation_qType: QuantType,
        tensors_range: object,
        nodes_to_quantize: Names,
        nodes_to_exclude: Names,
        op_types_to_quantize: Names,
        extra_options: Mapping[str, Any] | None = None,
    ) -> None:
        if static or mode != QuantizationMode.IntegerOps:
            raise NotImplementedError("Gimbal's ONNXQuantizer is only dynamic; use quantize_static")
        check_settings(
            {
                "per_channel": per_channel,
                "reduce_range": reduce_range,
                "weight_type": weight_qType,
                "activation_type": activation_qType,
                **(extra_options or {}),
            }
        )
        self.model = ONNXModel(model)
        self._is_wanted = node_filter(op_types_to_quantize, nodes_to_quantize, nodes_to_exclude)

    def quantize_model(self) -> onnx.ModelProto:
        quantized = quantize_unchecked(load(self.model.model), None, 100, self._is_wanted)
        model = onnx.load_from_string(quantized.serialize())
        self.model = ONNXModel(model)
        return model
