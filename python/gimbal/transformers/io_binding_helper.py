"""Between the types of a session's inputs and outputs, and those of NumPy, ONNX and PyTorch."""

import importlib
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._session import InferenceSession
from .._signature import NodeArg
from .._tools import Absent
from .._types import STRING, TYPE_NAMES, dtype_of

_NUMBERS = {f"tensor({name})": n for n, name in enumerate(TYPE_NAMES) if n not in (0, STRING)}


def _type_named(ports: list[NodeArg], name: str, side: str) -> str:
    for port in ports:
        if port.name == name:
            return port.type
    raise ValueError(f"the model has no {side} {name!r}")


def _types(session: InferenceSession) -> list[tuple[str, str]]:
    return [(port.name, port.type) for port in (*session.get_inputs(), *session.get_outputs())]


class TypeHelper:
    """An `ort_type` is such as "tensor(float)". PyTorch is imported only where it is asked for."""

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_named(ort_session.get_inputs(), name, "input")

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_named(ort_session.get_outputs(), name, "output")

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        if ort_type not in _NUMBERS:
            raise ValueError(f"{ort_type} is not a tensor of numbers")
        return _NUMBERS[ort_type]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return dtype_of(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: DTypeLike) -> Any:
        torch, name = importlib.import_module("torch"), np.dtype(numpy_type).name
        if not isinstance(found := getattr(torch, name, None), torch.dtype):
            raise ValueError(f"PyTorch has no type {name}")
        return found

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        for number in _NUMBERS.values():
            if f"torch.{dtype_of(number).name}" == str(torch_type):
                return dtype_of(number).type
        raise ValueError(f"{torch_type} is not an ONNX element type")

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {name: TypeHelper.ort_type_to_numpy_type(of) for name, of in _types(ort_session)}

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return {name: TypeHelper.ort_type_to_onnx_type(of) for name, of in _types(ort_session)}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {name: TypeHelper.ort_type_to_torch_type(of) for name, of in _types(ort_session)}


class IOBindingHelper(Absent):
    pass
