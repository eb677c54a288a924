"""What a model takes and gives, and what it says about itself."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._types import MAP, SEQUENCE, SPARSE, TENSOR, TYPE_NAMES

if TYPE_CHECKING:
    from ._native import _Port, _Signature


class NodeArg:
    """An input or an output. An axis is a size, a symbol, or None where it is unspecified."""

    def __init__(self, port: _Port) -> None:
        self.name, self._kind, self._element_type, self._shape, content = port
        self._content = NodeArg(content) if content else None

    @property
    def shape(self) -> list[int | str | None]:
        return list(self._shape)

    @property
    def type(self) -> str:
        """Such as "tensor(float)" or "seq(map(int64,tensor(float)))"."""
        element = TYPE_NAMES[self._element_type]
        content = self._content.type if self._content else "undefined"
        if self._kind == TENSOR:
            return f"tensor({element})"
        if self._kind == SPARSE:
            return f"sparse_tensor({element})"
        if self._kind == MAP:
            return f"map({element},{content})"
        return f"seq({content})" if self._kind == SEQUENCE else f"optional({content})"

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self._shape})"


@dataclass
class ModelMetadata:
    producer_name: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]

    def _as_dict(self) -> dict[str, str]:
        """Under the names that a selection delegate expects."""
        return self.custom_metadata_map | {
            "producer_name": self.producer_name,
            "domain": self.domain,
            "doc_string": self.description,
            "graph_name": self.graph_name,
            "graph_description": self.graph_description,
            "model_version": str(self.version),
        }


def metadata_of(signature: _Signature) -> ModelMetadata:
    producer, domain, description, graph_name, graph_description = signature[3]
    version, properties = signature[4:]
    return ModelMetadata(
        producer, domain, description, graph_name, graph_description, version, dict(properties)
    )
