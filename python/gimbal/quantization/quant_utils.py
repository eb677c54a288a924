"""The settings of a quantization, with ONNX Runtime's names and numbers."""

import enum
from typing import TypeVar

_Member = TypeVar("_Member", bound="_Named")


class _Named(enum.Enum):
    def __str__(self) -> str:
        return self.name

    @classmethod
    def from_string(cls: type[_Member], name: str) -> _Member:
        if name not in cls.__members__:
            raise ValueError(f"{name!r} is none of {', '.join(cls.__members__)}")
        return cls[name]


class QuantType(_Named):
    QInt8 = 0
    QUInt8 = 1
    QFLOAT8E4M3FN = 2
    QInt16 = 3
    QUInt16 = 4
    QInt4 = 5
    QUInt4 = 6


class QuantFormat(_Named):
    QOperator = 0
    QDQ = 1


class QuantizationMode(_Named):
    IntegerOps = 0
    QLinearOps = 1
