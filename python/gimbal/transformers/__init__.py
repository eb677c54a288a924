"""What clients import from `onnxruntime.transformers` in order to run a model."""
