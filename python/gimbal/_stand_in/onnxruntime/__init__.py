"""This is not ONNX Runtime. Importing it gives Gimbal, which has the same interface."""

# These names are for editors, and for a thread that got this module before it was replaced.
from gimbal import *  # noqa: F403
from gimbal._replace import register_as_onnxruntime

register_as_onnxruntime()
