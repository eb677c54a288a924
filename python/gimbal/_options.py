"""Options for sessions and for runs."""

import enum
import functools
import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import _errors, _log, _native
from ._adapters import LoraAdapter
from ._memory import with_arena_limit
from ._operators import OperatorLibraries
from ._selection import Delegate, OrtEpDevice, Policy, provider_of
from ._supplies import WEIGHT, WEIGHT_IF_ANY, Supplies, with_files, with_weights
from ._value import OrtValue


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


EXTERNAL_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
DISABLED_OPTIMIZERS = "optimization.disable_specified_optimizers"
OPTIMIZED_PATH = "session.optimized_model_filepath"
RECORD_ASSIGNMENT = "session.record_ep_graph_assignment_info"


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no config entry {key!r}")
    return entries[key]


@dataclass(slots=True, kw_only=True, eq=False)
class SessionOptions:
    """A session copies its options when it is made."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    logid: str = ""
    use_per_session_threads: bool = True
    # These cannot change a result, and have no effect.
    log_verbosity_level: int = 0
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    use_deterministic_compute: bool = False

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _symbols: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _denotations: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _providers: dict[str, dict[str, str]] = field(default_factory=dict, init=False, repr=False)
    _selection: Policy | Delegate | None = field(default=None, init=False, repr=False)
    _operators: OperatorLibraries = field(default=OperatorLibraries(), init=False, repr=False)
    _supplies: Supplies = field(default=(), init=False, repr=False)
    # A byte that the engine reads without the GIL.
    _cancellation: bytearray = field(default_factory=lambda: bytearray(1), init=False, repr=False)

    def set_load_cancellation_flag(self, cancel: bool) -> None:
        """While set, making a session with these options raises ModelLoadCanceled."""
        self._cancellation[0] = bool(cancel)

    def add_session_config_entry(self, key: str, value: str) -> None:
        _configured({key: value})  # Raises here what would fail later.
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._symbols[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denotations[denotation] = size

    def add_provider(self, name: str, options: dict[str, str]) -> None:
        self._providers[name] = dict(options)

    def add_provider_for_devices(
        self, devices: Sequence[OrtEpDevice], options: Mapping[str, str]
    ) -> None:
        self.add_provider(provider_of(devices), dict(options))

    def set_provider_selection_policy(self, policy: Policy) -> None:
        """Counts only where no provider is named."""
        self._selection = Policy(policy)

    def set_provider_selection_policy_delegate(self, delegate: Delegate) -> None:
        # Copying the options would copy the object of a bound method, but leaves a function alone.
        self._selection = lambda *arguments: delegate(*arguments)

    def has_providers(self) -> bool:
        return bool(self._providers) or self._selection is not None

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Replaces the weight of that name, if a model has one."""
        self._supplies = with_weights(self._supplies, WEIGHT_IF_ANY, [name], [value])

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Replaces weights that the model must have. Their data file need not exist."""
        self._supplies = with_weights(self._supplies, WEIGHT, names, values)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Gives the contents of the data files that the model knows by these names."""
        self._supplies = with_files(self._supplies, names, buffers, lengths)

    def register_custom_ops_library(self, path: str | os.PathLike[str]) -> None:
        """Takes a library that was written for ONNX Runtime, or with gimbal_operator.h."""
        self._operators = self._operators.with_library(os.fsencode(path), self._entries)


def _configured(entries: dict[str, str], severity: int = -1, logid: str = "") -> _native.Options:
    native = _native.Options(
        _log.severity_or_default(severity), functools.partial(_log.write, logid)
    )
    native.configure("gimbal.strict_keys", b"0")  # Clients keep entries of their own.
    for key, value in entries.items():
        native.configure(key, os.fsencode(value))
    return native


_global_sizes = {"gimbal.threads": "0", "gimbal.inter_threads": "0"}


@functools.cache
def _global_threads() -> _native.Threads:
    return _native.Threads(_configured(_global_sizes))


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """For later sessions whose `use_per_session_threads` is off."""
    _global_sizes["gimbal.threads"] = str(max(intra_op_num_threads, 0))
    _global_sizes["gimbal.inter_threads"] = str(max(inter_op_num_threads, 0))
    _global_threads.cache_clear()


_seed: int | None = None


def set_seed(seed: int) -> None:
    """Later sessions draw the same numbers for the same seed. A node's own seed comes first."""
    global _seed
    _seed = operator.index(seed)


def native_options(options: SessionOptions) -> _native.Options:
    level = GraphOptimizationLevel(int(options.graph_optimization_level))
    members = {
        "gimbal.threads": max(options.intra_op_num_threads, 0),
        "gimbal.inter_threads": max(options.inter_op_num_threads, 0),
        "gimbal.parallel": ExecutionMode(int(options.execution_mode)),
        "gimbal.level": min(level, GraphOptimizationLevel.ORT_ENABLE_LAYOUT),
        "gimbal.strict_symbols": False,
        "gimbal.keep_memory": bool(options.enable_cpu_mem_arena),
        "gimbal.plan_memory": bool(options.enable_mem_pattern and options.enable_mem_reuse),
    }
    entries = {key: f"{value:d}" for key, value in members.items()}
    entries[OPTIMIZED_PATH] = os.fsdecode(options.optimized_model_filepath or "")
    if not options.use_per_session_threads and not options.inter_op_num_threads:
        entries["gimbal.inter_threads"] = _global_sizes["gimbal.inter_threads"]
    if _seed is not None:
        entries["gimbal.seed"] = str(_seed)
    entries = with_arena_limit(entries | options._entries)
    native = _configured(entries, options.log_severity_level, options.logid)
    if not options.use_per_session_threads:
        native.share_threads(_global_threads())
    severity = _log.severity_or_default(options.log_severity_level)
    options._operators.add_to(native, options._entries, severity)
    for symbol, size in options._symbols.items():
        native.pin_symbol(symbol, size)
    for denotation, size in options._denotations.items():
        native.pin_denotation(denotation, size)
    if options.enable_profiling:
        native.profile(os.fsencode(options.profile_file_prefix))
    return native


class RunOptions:
    """While `terminate` is set, the runs that were given these options fail at their next step."""

    def __init__(self) -> None:
        self._control = _native.Control()
        self._profiling: dict[str, _native.Control] = {}
        self._terminate = False
        self._entries: dict[str, str] = {}
        self._trims_memory = False
        self._adapters: list[LoraAdapter] = []
        self.enable_profiling = False
        self.profile_file_prefix = "onnxruntime_run_profile"
        # These cannot change a result, and have no effect.
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False

    @property
    def terminate(self) -> bool:
        return self._terminate

    @terminate.setter
    def terminate(self, terminate: bool) -> None:
        self._terminate = bool(terminate)
        for control in (self._control, *self._profiling.values()):
            control.terminate(self._terminate)

    def _control_for_run(self) -> _native.Control:
        if not self.enable_profiling:
            return self._control
        # One for each prefix, since a control cannot change while a run has it.
        prefix, new = self.profile_file_prefix, _native.Control()
        new.profile(os.fsencode(prefix))
        control = self._profiling.setdefault(prefix, new)
        control.terminate(self._terminate)
        return control

    def add_active_adapter(self, adapter: LoraAdapter) -> None:
        """Its parameters become inputs of each run with these options, but for bound ones."""
        if not isinstance(adapter, LoraAdapter):
            raise TypeError(f"expected a LoraAdapter, not {type(adapter).__name__}")
        self._adapters.append(adapter)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """None of ONNX Runtime's keys for a run can change what it computes here."""
        if key.startswith("gimbal."):
            message = f"a run has no option {key!r}; set it for the session"
            raise _errors.error(_errors.InvalidArgument, message)
        self._entries[key] = value
        self._trims_memory = "cpu" in self._entries.get("memory.enable_memory_arena_shrinkage", "")

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)
