"""Writes the models of the other tests as seeds for the fuzzers: seeds.py FOLDER"""

import io
import sys
from pathlib import Path

import axis_cases  # noqa: F401
import axis_rare_cases  # noqa: F401
import numpy as np
from axis_builder import CASES as AXIS_CASES
from axis_builder import Builder
from model_files import assemble, floats, tensor
from random_graphs import random_model
from support import LARGEST_SEED, ROOT, node
from test_bad_files import CASES
from test_ort_format import MODELS as ORT_MODELS
from test_ort_format import converted
from test_reading import calls_model
from test_writing import annotated_model

from onnx import TensorProto, helper, numpy_helper


def tensors():
    for number in TensorProto.DataType.values()[1:]:
        values = np.array([["1", "2", "1"]] if number == TensorProto.STRING else [[1, 2, 1]])
        values = values.astype(helper.tensor_dtype_to_np_dtype(number))
        yield numpy_helper.from_array(values, "k")
        yield helper.make_tensor("k", number, values.shape, values)


def models():
    yield from (random_model(seed) for seed in range(200))
    yield from (Builder(case, 0).finish() for case in AXIS_CASES)
    yield from (calls_model(), annotated_model())
    for stored in tensors():
        yield assemble([node("Cast", "k", to=1)], [], [floats("y", 1, 3)], [stored], ir_version=3)
    sparse = helper.make_sparse_tensor(tensor("k", [7]), tensor("i", [[0, 1]], np.int64), [2, 3])
    yield assemble([node("Constant", "", sparse_value=sparse)], [], [floats("y", 2, 3)])


def array_files():
    for dtype in "<f4", ">f8", "<i8", "|b1", "<U2", "|S3":
        for order in "CF":
            file = io.BytesIO()
            np.save(file, np.ones((2, 3), dtype, order))
            yield file.getvalue()


def write(folder, contents):
    folder.mkdir(parents=True, exist_ok=True)
    for index, content in enumerate(contents):
        if len(content) <= LARGEST_SEED:
            (folder / f"seed-{index}").write_bytes(content)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    write(root / "tensor", (stored.SerializeToString() for stored in tensors()))
    write(root / "npy", array_files())
    write(root / "ort", (converted(build()[0]) for build in ORT_MODELS.values()))
    sound = [model.SerializeToString() for model in models()]
    sound += [path.read_bytes() for path in sorted(ROOT.glob("tests/exports/sample/*.onnx"))]
    for target in "model", "optimize", "run":
        write(
            root / target,
            [*sound, *(case for words, case in CASES.items() if "limit" not in words)],
        )
