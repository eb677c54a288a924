"""ONNX Runtime's exceptions, a class for each of its status codes."""


class Fail(Exception):
    """A failure that has no class of its own, or a run that was terminated."""


class InvalidArgument(Exception):
    """The inputs or the options are wrong."""


class NoSuchFile(Exception):
    """A file is missing."""


class NoModel(Exception):
    """Never raised; here for code that catches it."""


class EngineError(Exception):
    """Never raised; here for code that catches it."""


class RuntimeException(Exception):
    """A node cannot work on what it was given."""


class InvalidProtobuf(Exception):
    """The file is not an ONNX model."""


class ModelLoaded(Exception):
    """Never raised; here for code that catches it."""


class NotImplemented(Exception):
    """The model or the call needs something that Gimbal does not have."""


class InvalidGraph(Exception):
    """The graph breaks the specification."""


class EPFail(Exception):
    """Never raised; here for code that catches it."""


class DeviceReset(Exception):
    """Never raised; here for code that catches it."""


class ModelRequiresCompilation(Exception):
    """Never raised; here for code that catches it."""


class NotFound(Exception):
    """Never raised; here for code that catches it."""


class ModelLoadCanceled(Exception):
    """`set_load_cancellation_flag` stopped the making of a session."""


_STATUS: dict[type[Exception], str] = {
    Fail: "1 : FAIL",
    InvalidArgument: "2 : INVALID_ARGUMENT",
    NoSuchFile: "3 : NO_SUCHFILE",
    RuntimeException: "6 : RUNTIME_EXCEPTION",
    InvalidProtobuf: "7 : INVALID_PROTOBUF",
    NotImplemented: "9 : NOT_IMPLEMENTED",
    InvalidGraph: "10 : INVALID_GRAPH",
    ModelLoadCanceled: "12 : MODEL_LOAD_CANCELED",
}
RUN_ERRORS: tuple[type[Exception], ...] = (*_STATUS, ValueError)

# By gimbal_code.
_CLASSES: dict[int, type[Exception]] = {
    2: InvalidArgument,
    3: NoSuchFile,
    4: InvalidProtobuf,
    5: InvalidGraph,
    6: NotImplemented,
    7: RuntimeException,
    8: RuntimeException,
}


def error(kind: type[Exception], message: str) -> Exception:
    return kind(f"[ONNXRuntimeError] : {_STATUS[kind]} : {message}")


def from_native(code: int, message: str) -> Exception:
    return error(_CLASSES.get(code, Fail), message)


def from_code(code: int, message: str) -> Exception:
    """The same for a status of ONNX Runtime's C API."""
    kinds = (kind for kind, status in _STATUS.items() if status.startswith(f"{code} "))
    return error(next(kinds, Fail), message)
