"""Inputs and outputs that are set once and serve many runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from ._convert import to_python
from ._devices import Memory, is_on_device, memory_named, moved_to, new_on, synchronize
from ._memory import OrtDevice
from ._native import Value
from ._value import OrtValue, value_at

if TYPE_CHECKING:
    from ._session import InferenceSession


class IOBinding:
    """Keeps bound arrays and values alive. Memory bound by address is the caller's to keep."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Value] = {}
        self._outputs: dict[str, Value | None] = {}
        self._memories: dict[str, Memory | None] = {}  # Of the outputs that each run makes
        self._results: dict[str, Value] = {}

    @property
    def _iobinding(self) -> IOBinding:
        """ONNX Runtime has an inner class, SessionIOBinding. Here they are one."""
        return self

    def _bind_input(self, name: str, value: Value) -> None:
        if name not in self._session._feeds:
            known = ", ".join(map(repr, self._session._feeds))
            raise RuntimeError(f"the model has no input {name!r}; its inputs are {known}")
        self._inputs[name] = value

    def _bind_output(self, name: str, value: Value | None, memory: Memory | None = None) -> None:
        if value is not None and not is_on_device(value) and memoryview(value).readonly:
            raise RuntimeError(f"output {name!r} is bound to an array that is read-only")
        self._outputs[name] = value
        if value is None:
            self._memories[name] = memory
        else:
            self._memories.pop(name, None)
        self._results.pop(name, None)

    def _buffers(self) -> tuple[Value | None, ...]:
        """For one run. A value without a type gets its shape and its memory from the run."""
        if not self._memories:
            return tuple(self._outputs.values())
        pending = {name: new_on(at, 0, ()) for name, at in self._memories.items() if at}
        return tuple((self._outputs | pending).values())

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        value = Value.borrow(arr_on_cpu) or self._session._feeds.encode(name, arr_on_cpu)
        self._bind_input(name, value)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        memory = memory_named(device_type, device_id)
        self._bind_input(name, value_at(memory, buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_input(name, ortvalue._value)

    def bind_output(
        self,
        name: str,
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run makes a new result of whatever shape it needs."""
        memory = memory_named(device_type, device_id)
        if buffer_ptr is None:
            if memory:
                new_on(memory, 0, ())  # A missing device is named now.
            self._bind_output(name, None, memory)
        elif element_type is None or shape is None:
            raise ValueError("`buffer_ptr` needs `element_type` and `shape`")
        else:
            self._bind_output(name, value_at(memory, buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue._value)

    def get_outputs(self) -> list[OrtValue]:
        """In the order of binding. An output that has no result yet has no value."""
        return [
            OrtValue(self._results.get(name) or buffer or Value.empty_optional())
            for name, buffer in self._outputs.items()
        ]

    def copy_outputs_to_cpu(self) -> list[Any]:
        results = [to_python(moved_to(None, output._value)) for output in self.get_outputs()]
        return [None if result is None else result.copy() for result in results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._memories.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Waits for all work on the inputs' devices, on any stream."""
        synchronize(self._inputs.values())

    def synchronize_outputs(self) -> None:
        """Waits for all work on the outputs' devices, on any stream."""
        synchronize(output._value for output in self.get_outputs())
