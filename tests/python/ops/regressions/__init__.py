"""Kinds of fault that users of other runtimes have reported."""

from . import geometry, rewrites, structure, values

__all__ = ["geometry", "rewrites", "structure", "values"]
