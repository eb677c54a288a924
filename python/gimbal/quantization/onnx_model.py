"""The result of a quantizer that works on a ModelProto."""

import os

import onnx

from .._axes import Path


class ONNXModel:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model

    def save_model_to_file(self, output_path: Path, use_external_data_format: bool = False) -> None:
        """The data file has the model's name and ".data"."""
        path = os.fspath(output_path)
        if not use_external_data_format:
            onnx.save_model(self.model, path)
            return
        saved, data = onnx.ModelProto(), f"{path}.data"
        saved.CopyFrom(self.model)  # Saving takes the weights out of it.
        if os.path.exists(data):  # It would be appended to.
            os.remove(data)
        onnx.save_model(saved, path, save_as_external_data=True, location=os.path.basename(data))
