"""Turning the products with constant weights into MatMulNBits, and changing nothing else."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from .._axes import Path
from .._blocks import for_matmul_nbits
from .._tools import Absent
from .onnx_model import ONNXModel
from .quant_utils import QuantFormat

_DOMAIN = "com.microsoft"


@dataclass
class DefaultWeightOnlyQuantConfig:
    block_size: int = 128
    is_symmetric: bool = False
    accuracy_level: int | None = None
    quant_format: QuantFormat = QuantFormat.QOperator
    op_types_to_quantize: Collection[str] | None = None
    quant_axes: Collection[tuple[str, int]] | None = None
    bits: int = 4
    channel_wised_quantize: bool = False


class GPTQWeightOnlyQuantConfig(Absent):
    pass


class HQQWeightOnlyQuantConfig(Absent):
    pass


class KQuantWeightOnlyQuantConfig(Absent):
    pass


class RTNWeightOnlyQuantConfig(Absent):
    pass


def _lacking(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"Gimbal's MatMulNBitsQuantizer does not have {what}; leave it out, or use the quantizer "
        "of an installed ONNX Runtime"
    )


def _check(config: DefaultWeightOnlyQuantConfig) -> None:
    if config.bits not in (2, 4, 8):
        raise ValueError(f"`bits` is {config.bits}, but must be 2, 4 or 8")
    if config.block_size < 16 or config.block_size & (config.block_size - 1):
        raise ValueError(
            f"`block_size` is {config.block_size}, but must be a power of 2 from 16 on"
        )
    is_followed = {
        "quant_format": config.quant_format == QuantFormat.QOperator,
        "op_types_to_quantize": set(config.op_types_to_quantize or ()) <= {"MatMul"},
        "quant_axes": dict(config.quant_axes or ()).get("MatMul", 0) == 0,
        "channel_wised_quantize": not config.channel_wised_quantize,
    }
    for name, followed in is_followed.items():
        if not followed:
            raise _lacking(f"{name}={getattr(config, name)}")


def _bodies(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from (attribute.g,) if attribute.HasField("g") else attribute.graphs


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for body in _bodies(node):
            yield from _graphs(body)


def _names_read(graph: GraphProto) -> set[str]:
    read = {name for inner in _graphs(graph) for node in inner.node for name in node.input}
    return read | {output.name for inner in _graphs(graph) for output in inner.output}


class MatMulNBitsQuantizer:
    """`process` edits `self.model.model`, which is the ModelProto that was given, if one was."""

    def __init__(
        self,
        model: ModelProto | Path,
        bits: int = 4,
        block_size: int = 128,
        is_symmetric: bool = False,
        accuracy_level: int | None = None,
        nodes_to_exclude: Collection[str] | None = None,
        nodes_to_include: Collection[str] | None = None,
        quant_format: QuantFormat = QuantFormat.QOperator,
        op_types_to_quantize: Collection[str] | None = None,
        quant_axes: Collection[tuple[str, int]] | None = None,
        channel_wised_quantize: bool = False,
        algo_config: DefaultWeightOnlyQuantConfig | None = None,
    ) -> None:
        self.algo_config = algo_config or DefaultWeightOnlyQuantConfig(
            block_size=block_size,
            is_symmetric=is_symmetric,
            accuracy_level=accuracy_level,
            quant_format=quant_format,
            op_types_to_quantize=op_types_to_quantize,
            quant_axes=quant_axes,
            bits=bits,
            channel_wised_quantize=channel_wised_quantize,
        )
        _check(self.algo_config)
        self.model = ONNXModel(model if isinstance(model, ModelProto) else onnx.load(model))
        self._excluded, self._taken = set(nodes_to_exclude or ()), set[str]()
        for node in (node for graph in _graphs(self.model.model.graph) for node in graph.node):
            if node.name in (nodes_to_include or ()) and node.op_type != "MatMul":
                raise _lacking(f"the {node.op_type} of nodes_to_include")

    def process(self) -> None:
        model = self.model.model
        self._taken = _names_read(model.graph)
        for graph in _graphs(model.graph):
            self._taken.update(entry.name for entry in (*graph.input, *graph.initializer))
            self._taken.update(name for node in graph.node for name in node.output)
        for graph in list(_graphs(model.graph)):
            self._quantize_weights_of(graph)
        if all(entry.domain != _DOMAIN for entry in model.opset_import):
            model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))

    def _quantize_weights_of(self, graph: GraphProto) -> None:
        """For their readers at any depth."""
        replaceable = (
            {entry.name for entry in graph.input} if self.model.model.ir_version > 3 else ()
        )
        weights = {
            tensor.name: tensor
            for tensor in graph.initializer
            if len(tensor.dims) == 2
            and all(tensor.dims)
            and tensor.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16)
            and tensor.name not in replaceable
        }
        operands: dict[str, list[str]] = {}
        for node in (node for inner in _graphs(graph) for node in inner.node):
            if self._is_wanted(node) and (name := node.input[1]) in weights:
                if name not in operands:
                    operands[name] = self._add_rounded(graph, weights[name])
                self._rewrite(node, operands[name], *weights[name].dims)
        unread = operands.keys() - _names_read(graph)
        for entries in (graph.initializer, graph.input, graph.value_info):
            for index in reversed(range(len(entries))):
                if entries[index].name in unread:
                    del entries[index]

    def _is_wanted(self, node: NodeProto) -> bool:
        is_product = node.op_type == "MatMul" and not node.domain and len(node.input) == 2
        return is_product and node.name not in self._excluded

    def _add_rounded(self, graph: GraphProto, weights: TensorProto) -> list[str]:
        config, names = self.algo_config, []
        parts = for_matmul_nbits(
            numpy_helper.to_array(weights), config.bits, config.block_size, config.is_symmetric
        )
        suffixes = (f"_Q{config.bits}", "_scales", "_zero_points")
        for suffix, part in zip(suffixes, parts[: 2 if config.is_symmetric else 3], strict=False):
            name = weights.name + suffix
            while name in self._taken:
                name += "_"
            self._taken.add(name)
            graph.initializer.append(numpy_helper.from_array(part, name))
            names.append(name)
        return names

    def _rewrite(self, node: NodeProto, operands: list[str], rows: int, columns: int) -> None:
        config = self.algo_config
        node.op_type, node.domain = "MatMulNBits", _DOMAIN
        node.input[1:] = operands
        settings = {"K": rows, "N": columns, "bits": config.bits, "block_size": config.block_size}
        if config.accuracy_level:
            settings["accuracy_level"] = config.accuracy_level
        node.attribute.extend(helper.make_attribute(*setting) for setting in settings.items())
