"""Writes the engine's messages to standard error, or hands them to a callback."""

import sys
from collections.abc import Callable
from datetime import datetime

_SEVERITIES = "VIWEF"
_default_severity = _SEVERITIES.index("W")
# Takes the severity, a category, the session's `logid`, a place in the code, and the message.
Callback = Callable[[int, str, str, str, str], object]
_callback: Callback | None = None


def set_default_logger_severity(severity: int) -> None:
    """From 0 (verbose) to 4 (fatal), for later sessions that do not set their own."""
    global _default_severity
    if not 0 <= severity < len(_SEVERITIES):
        raise RuntimeError(f"the severity is {severity}, but must be from 0 (verbose) to 4 (fatal)")
    _default_severity = severity


def set_default_logger_callback(callback: Callback | None, severity: int = 2) -> None:
    """Gets the messages of all sessions. None restores standard error, and keeps the severity."""
    global _callback
    if callback is not None:
        if not callable(callback):
            raise TypeError(f"`callback` must be a function or None, not {callback!r}")
        set_default_logger_severity(severity)
    _callback = callback


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: verbose messages are of one grade."""


def severity_or_default(severity: int) -> int:
    return _default_severity if severity < 0 else min(severity, len(_SEVERITIES) - 1)


def write(logid: str, severity: int, message: str) -> None:
    if (callback := _callback) is not None:
        callback(severity, "gimbal", logid, "", message)
    elif sys.stderr:
        sys.stderr.write(f"{datetime.now()} [{_SEVERITIES[severity]}:gimbal:{logid}] {message}\n")
