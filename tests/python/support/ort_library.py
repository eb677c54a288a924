"""libonnxruntime.so through ctypes, by the names in compat/slots.inc. Needs no ORT headers."""

import ctypes
import re

import numpy as np
from support import BUILD, ROOT

LIBRARY = BUILD / "compat/libonnxruntime.so.1"
SOURCE = (ROOT / "compat/slots.inc").read_text()
POINTER = ctypes.c_void_p


def slots_in(source):
    pattern = r"^(CALL|PLAIN|ACCEPTED|ABSENT|ZERO)\((?:(?<=PLAIN\()[^,]+, )?(\w+)"
    return re.findall(pattern, source, re.MULTILINE)


SLOTS = slots_in(SOURCE)
POSITIONS = {name: position for position, (_, name) in enumerate(SLOTS)}


def _base():
    get_base = ctypes.CDLL(LIBRARY).OrtGetApiBase
    get_base.restype = ctypes.POINTER(POINTER)
    return get_base()


def table_of(version):
    return ctypes.CFUNCTYPE(ctypes.POINTER(POINTER), ctypes.c_uint32)(_base()[0])(version)


def release():
    return ctypes.CFUNCTYPE(ctypes.c_char_p)(_base()[1])().decode()


class OrtError(Exception):
    """Has the code and the message."""


def array_of(kind, *items):
    return (kind * len(items))(*items)


class Api:
    """Every argument is a pointer or an integer, and all of those are passed alike."""

    def __init__(self):
        self.table, self._owned = table_of(1), []

    def plain(self, name, result, *arguments):
        function = ctypes.CFUNCTYPE(result, *[POINTER] * len(arguments))
        return function(self.table[POSITIONS[name]])(*arguments)

    def check(self, status):
        if status:
            code = self.plain("GetErrorCode", ctypes.c_int, status)
            message = self.plain("GetErrorMessage", ctypes.c_char_p, status).decode()
            self.plain("ReleaseStatus", None, status)
            raise OrtError(code, message)

    def call(self, name, *arguments):
        self.check(self.plain(name, POINTER, *arguments))

    def get(self, name, *arguments):
        """For a function whose last parameter receives its result."""
        result = POINTER()
        self.call(name, *arguments, ctypes.byref(result))
        return result.value or 0

    def own(self, kind, handle):
        self._owned.append((kind, handle))
        return handle

    def make(self, kind, name, *arguments):
        return self.own(kind, self.get(name, *arguments))

    def release_all(self):
        while self._owned:
            kind, handle = self._owned.pop()
            self.plain(f"Release{kind}", None, handle)

    def cpu(self):
        return self.make("MemoryInfo", "CreateCpuMemoryInfo", 1, 0)

    def tensor(self, array, element_type=1):
        """Borrows the array."""
        shape = array_of(ctypes.c_int64, *array.shape)
        place = self.cpu(), array.ctypes.data, array.nbytes
        name = "CreateTensorWithDataAsOrtValue"
        return self.make("Value", name, *place, shape, array.ndim, element_type)

    def floats(self, value):
        """A view of the value's elements."""
        info = self.make("TensorTypeAndShapeInfo", "GetTensorTypeAndShape", value)
        count = self.get("GetTensorShapeElementCount", info)
        return np.frombuffer(
            (ctypes.c_float * count).from_address(self.get("GetTensorMutableData", value)), "f"
        )

    def run(self, session, x, y=None, options=None, names=(b"x", b"y")):
        outputs = array_of(POINTER, y)
        inputs = array_of(ctypes.c_char_p, names[0]), array_of(POINTER, x), 1
        self.call("Run", session, options, *inputs, array_of(ctypes.c_char_p, names[1]), 1, outputs)
        return y or self.own("Value", outputs[0])


def options_with(api, entries=()):
    options = api.make("SessionOptions", "CreateSessionOptions")
    api.call("SetIntraOpNumThreads", options, 1)
    for key, value in dict(entries).items():
        api.call("AddSessionConfigEntry", options, key.encode(), value.encode())
    return options


def session_of(api, env, model, options=None):
    content, options = model.SerializeToString(), options or options_with(api)
    return api.make("Session", "CreateSessionFromArray", env, content, len(content), options)
