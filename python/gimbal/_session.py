"""Sessions."""

import copy
import functools
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from . import _native
from ._adapters import with_adapters
from ._binding import IOBinding
from ._convert import from_feed, to_python
from ._errors import RUN_ERRORS, Fail, InvalidArgument, ModelLoadCanceled, error
from ._memory import OrtMemoryInfo, host_memory
from ._options import (
    DISABLED_OPTIMIZERS,
    EXTERNAL_DATA_FOLDER,
    OPTIMIZED_PATH,
    RECORD_ASSIGNMENT,
    RunOptions,
    SessionOptions,
    native_options,
)
from ._providers import (
    VENDOR_GPUS,
    Placement,
    ProviderOptions,
    Providers,
    add_providers,
    choose_providers,
    providers_or_cpu,
)
from ._queue import Queue
from ._selection import (
    OrtEpAssignedNode,
    OrtEpAssignedSubgraph,
    OrtEpDevice,
    cpu_device,
    select_providers,
)
from ._signature import ModelMetadata, NodeArg, metadata_of
from ._source import PathOrBytes, Source
from ._sparse import SparseTensor
from ._types import OPTIONAL
from ._value import OrtValue


class _Feeds(dict[str, NodeArg]):
    """Everything that a run may be given, by name."""

    def encode(self, name: str, data: Any) -> _native.Value:
        if isinstance(data, OrtValue | SparseTensor):
            return data._value
        return from_feed(name, data, self.get(name))


class InferenceSession:
    """A model that is ready to run. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: PathOrBytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        *,
        disabled_optimizers: Iterable[str] | None = None,
        enable_fallback: bool | int | str = True,
        **ignored: Any,
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"`sess_options` must be gimbal.SessionOptions, not {sess_options!r}")
        self._sess_options = copy.deepcopy(sess_options) or SessionOptions()
        if disabled_optimizers:
            self._sess_options._entries[DISABLED_OPTIMIZERS] = ",".join(disabled_optimizers)
        data_folder = self._sess_options._entries.get(EXTERNAL_DATA_FOLDER, "")
        self._source = Source(path_or_bytes, data_folder, self._sess_options._supplies)
        self._model_path, self._model_bytes = self._source.path, self._source.content
        wanted = providers or list(self._sess_options._providers.items())
        # With two threads, a callback can wait for a run that it has queued.
        threads = max(self._sess_options.intra_op_num_threads, 0) or os.cpu_count() or 1
        self._queue = Queue(max(threads, 2))
        cancellation = (sess_options or self._sess_options)._cancellation
        model = self._source.load()
        self._sess_options._supplies = self._source.supplies
        if not wanted and (choice := self._sess_options._selection) is not None:
            wanted = select_providers(choice, metadata_of(model.signature())._as_dict())
        choose = providers_or_cpu if int(enable_fallback) else choose_providers
        self._open(model, choose(wanted, provider_options), cancellation)

    def _open(
        self, model: _native.Model, providers: dict[str, dict[str, str]], cancellation: bytearray
    ) -> None:
        options = native_options(self._sess_options)
        options.cancel_by(cancellation)
        providers = add_providers(options, providers)
        self._start_ns = time.time_ns()
        try:
            self._native = _native.Session(model, options)
        except Fail:
            if cancellation[0]:
                raise error(ModelLoadCanceled, "loading the model was cancelled") from None
            raise
        self._providers = providers
        signature = self._native.signature()
        inputs, outputs, overridable = signature[:3]
        self._inputs_meta = [NodeArg(port) for port in inputs]
        self._outputs_meta = [NodeArg(port) for port in outputs]
        self._overridable = [NodeArg(port) for port in overridable]
        self._feeds = _Feeds((port.name, port) for port in self._inputs_meta + self._overridable)
        self._model_meta = metadata_of(signature)

    def _run(
        self,
        output_names: Sequence[str] | None,
        buffers: tuple[_native.Value | None, ...],
        feeds: Mapping[str, Any],
        run_options: RunOptions | None,
        decode: Callable[[_native.Value], Any] | None,
    ) -> list[Any]:
        if isinstance(output_names, str):
            raise TypeError(f"`output_names` must be a list, such as [{output_names!r}]")
        if run_options and run_options._adapters and not buffers:  # A binding always has buffers.
            feeds = with_adapters(feeds, run_options._adapters)
        try:
            return self._native.run(
                tuple(output_names or ()),
                buffers,
                feeds if isinstance(feeds, dict) else dict(feeds.items()),
                run_options._control_for_run() if run_options else None,
                self._feeds.encode,
                decode,
            )
        except InvalidArgument:
            required = [port.name for port in self._inputs_meta if port._kind != OPTIONAL]
            if missing := [name for name in required if name not in feeds]:
                raise ValueError(f"inputs {missing} are missing; given: {list(feeds)}") from None
            raise
        finally:
            if run_options and run_options._trims_memory:
                self._native.trim()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Computes the named outputs, or all of them for None or an empty list."""
        return self._run(output_names, (), input_feed, run_options, to_python)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        results = self._run(output_names, (), input_dict_ort_values, run_options, None)
        return [OrtValue(result) for result in results]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(results, user_data, error_text)`."""

        def work(names: Sequence[str] | None, feeds: Mapping[str, Any]) -> None:
            try:
                results, failure = self.run(names, feeds, run_options), ""
            except Exception as cause:
                results, failure = [], str(cause)
            callback(results, user_data, failure)

        self._queue.add(functools.partial(work, copy.copy(output_names), dict(input_feed)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Any failure is a RuntimeError, whose cause has the class that `run` would raise."""
        names, buffers = tuple(iobinding._outputs), iobinding._buffers()
        if not names:
            raise RuntimeError("no output is bound")
        try:
            results = self._run(names, buffers, iobinding._inputs, run_options, None)
        except RUN_ERRORS as cause:
            raise RuntimeError(str(cause)) from cause
        if iobinding._memories:
            iobinding._results = dict(zip(names, results, strict=True))

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._overridable)

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        """The host's, which suits every session. A run also takes values on any device."""
        return [host_memory() for _ in self._inputs_meta]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [host_memory() for _ in self._outputs_meta]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [cpu_device() for _ in self._inputs_meta]

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id)

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return copy.deepcopy(self._sess_options)

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """Those that were given, and a GPU's `device_id` in any case."""
        return {
            name: ({"device_id": "0"} if name in VENDOR_GPUS else {}) | options
            for name, options in self._providers.items()
        }

    def get_placements(self) -> list[Placement]:
        """Empty for a session that has only the CPU."""
        return [Placement(*row[:4]) for row in self._native.placements()]

    def get_provider_graph_assignment_info(self) -> list[OrtEpAssignedSubgraph]:
        """One for each provider that has nodes."""
        if self._sess_options._entries.get(RECORD_ASSIGNMENT) != "1":
            raise error(Fail, f"the session was made without {RECORD_ASSIGNMENT} set to 1")
        nodes: dict[str, list[OrtEpAssignedNode]] = {}
        for name, op_type, provider, _, domain in self._native.placements():
            nodes.setdefault(provider, []).append(OrtEpAssignedNode(name, domain, op_type))
        return [OrtEpAssignedSubgraph(*entry) for entry in nodes.items()]

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Makes the session anew if the providers differ from its own."""
        chosen = choose_providers(providers or [], provider_options)
        if list(chosen.items()) != list(self._providers.items()):
            self._open(self._source.reload(), chosen, bytearray(1))

    def enable_fallback(self) -> None:
        """Has no effect: a run that fails is never repeated on other providers."""

    def disable_fallback(self) -> None:
        """Has no effect: a run that fails is never repeated on other providers."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """Has no effect: a captured graph lasts as long as the binding of its shapes."""

    def end_profiling(self) -> str:
        """Writes the trace and returns its path, which is empty if profiling is off."""
        return self._native.end_profile()

    def get_profiling_start_time_ns(self) -> int:
        return self._start_ns if self._sess_options.enable_profiling else 0

    def __getstate__(self) -> dict[str, Any]:
        options = self.get_session_options()
        options.optimized_model_filepath = ""  # It has been written, and on this machine.
        options._entries.pop(OPTIMIZED_PATH, None)
        options._selection = None  # It has chosen the providers.
        options._supplies = ()  # They are in the model.
        return {
            "path_or_bytes": self._source.reload().serialize(),
            "sess_options": options,
            "providers": list(self._providers.items()),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        InferenceSession.__init__(self, **state)
