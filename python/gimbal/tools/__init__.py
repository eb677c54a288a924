"""Empty, so that importing one of ONNX Runtime's tools from here says what to use instead."""
