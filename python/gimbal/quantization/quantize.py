"""Quantizing to 8 bits. A model is a path or a ModelProto."""

import copy
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._axes import Path
from .._quantize import quantize_unchecked
from ._request import check_settings, load, node_filter
from .calibrate import CalibrationDataReader, CalibrationMethod
from .quant_utils import QuantFormat, QuantType

Names = Collection[str] | None
_DEFAULT_PERCENTILE = 99.999


def quantize_dynamic(
    model_input: Any,
    model_output: Path,
    op_types_to_quantize: Names = None,
    per_channel: bool | None = None,
    reduce_range: bool = False,
    weight_type: QuantType | None = None,
    nodes_to_quantize: Names = None,
    nodes_to_exclude: Names = None,
    use_external_data_format: bool = False,
    extra_options: Mapping[str, Any] | None = None,
) -> None:
    """Quantizes the weights of products and embedding tables. Each run scales its activations."""
    check_settings(
        {
            "per_channel": per_channel,
            "reduce_range": reduce_range,
            "weight_type": weight_type,
            "use_external_data_format": use_external_data_format,
            **(extra_options or {}),
        }
    )
    is_wanted = node_filter(op_types_to_quantize, nodes_to_quantize, nodes_to_exclude)
    quantize_unchecked(load(model_input), None, 100, is_wanted).save(os.fsencode(model_output))


def _samples(reader: CalibrationDataReader) -> list[Any]:
    """Copies, since a reader may fill the same arrays again."""
    samples = []
    while feeds := reader.get_next():
        samples.append(copy.deepcopy(dict(feeds)))
    return samples


def quantize_static(
    model_input: Any,
    model_output: Path,
    calibration_data_reader: CalibrationDataReader,
    quant_format: QuantFormat = QuantFormat.QDQ,
    op_types_to_quantize: Names = None,
    per_channel: bool | None = None,
    reduce_range: bool = False,
    activation_type: QuantType | None = None,
    weight_type: QuantType | None = None,
    nodes_to_quantize: Names = None,
    nodes_to_exclude: Names = None,
    use_external_data_format: bool = False,
    calibrate_method: CalibrationMethod = CalibrationMethod.MinMax,
    calibration_providers: Sequence[str] | None = None,
    extra_options: Mapping[str, Any] | None = None,
    calibration_cache_path: Path | None = None,
) -> None:
    """Writes Q/DQ nodes. It holds all the samples in memory, and calibrates on the CPU."""
    if calibrate_method not in (CalibrationMethod.MinMax, CalibrationMethod.Percentile):
        raise NotImplementedError(
            f"Gimbal does not have {calibrate_method}; use MinMax or Percentile"
        )
    if calibration_cache_path:
        raise NotImplementedError("Gimbal keeps no calibration cache; give the reader each time")
    extras = dict(extra_options or {})
    percentile = extras.pop("CalibPercentile", _DEFAULT_PERCENTILE)
    check_settings(
        {
            "quant_format": quant_format,
            "per_channel": per_channel,
            "reduce_range": reduce_range,
            "activation_type": activation_type,
            "weight_type": weight_type,
            "use_external_data_format": use_external_data_format,
            **extras,
        }
    )
    quantize_unchecked(
        load(model_input),
        _samples(calibration_data_reader),
        percentile if calibrate_method == CalibrationMethod.Percentile else 100,
        node_filter(op_types_to_quantize, nodes_to_quantize, nodes_to_exclude),
    ).save(os.fsencode(model_output))


@dataclass
class DynamicQuantConfig:
    """The arguments of `quantize_dynamic`."""

    weight_type: QuantType | None = None
    op_types_to_quantize: Names = None
    nodes_to_quantize: Names = None
    nodes_to_exclude: Names = None
    per_channel: bool | None = None
    reduce_range: bool = False
    use_external_data_format: bool = False
    extra_options: Mapping[str, Any] | None = None


@dataclass
class StaticQuantConfig:
    """The arguments of `quantize_static`."""

    calibration_data_reader: CalibrationDataReader
    calibrate_method: CalibrationMethod = CalibrationMethod.MinMax
    quant_format: QuantFormat = QuantFormat.QDQ
    activation_type: QuantType | None = None
    weight_type: QuantType | None = None
    op_types_to_quantize: Names = None
    nodes_to_quantize: Names = None
    nodes_to_exclude: Names = None
    per_channel: bool | None = None
    reduce_range: bool = False
    use_external_data_format: bool = False
    calibration_providers: Sequence[str] | None = None
    extra_options: Mapping[str, Any] | None = None


def quantize(
    model_input: Any, model_output: Path, quant_config: StaticQuantConfig | DynamicQuantConfig
) -> None:
    if isinstance(quant_config, StaticQuantConfig):
        quantize_static(model_input, model_output, **vars(quant_config))
    elif isinstance(quant_config, DynamicQuantConfig):
        quantize_dynamic(model_input, model_output, **vars(quant_config))
    else:
        raise TypeError(
            f"expected a StaticQuantConfig or a DynamicQuantConfig, not {quant_config!r}"
        )
