"""Files that are not sound models end in status 1 and a message with the cause, quickly."""

import io
import json
import pickle
import resource
import subprocess
import zipfile

import numpy as np
import pytest
from model_files import assemble, external, field, floats, function, tensor
from support import BUILD, gimbal, node

import onnx
from onnx import TensorProto, helper

MEMORY_CAP = 2 << 30


def named(op_type, inputs, outputs="y", **attributes):
    return node(op_type, inputs, outputs, name=f"the_{op_type.lower()}", **attributes)


def model(nodes, *constants, rank=1, **more):
    ports = [floats("x", *[1] * (rank - 1), 4)], [onnx.ValueInfoProto(name="y")]
    return assemble(nodes, *ports, constants, **more).SerializeToString()


def with_weights(dims=(4,), data_type=TensorProto.FLOAT, **contents):
    return adding(TensorProto(name="weights", data_type=data_type, dims=dims, **contents))


def adding(*constants, **more):
    return model([named("Add", "x weights")], *constants, **more)


def with_external(location, **entries):
    return adding(external("weights", [4], location, **entries))


def with_sparse(indices, dims):
    parts = tensor("weights", [1]), tensor("indices", indices, np.int64)
    return adding(sparse_initializer=[helper.make_sparse_tensor(*parts, dims)])


def with_integers(op_type, *values):
    return model([named(op_type, "x k")], tensor("k", values, np.int64))


def around(graph):
    return field(1, 8) + field(7, graph) + field(8, field(2, 17))


def nested_graphs(depth):
    graph = b""
    for _ in range(depth):
        attribute = field(1, b"then_branch") + field(6, graph) + field(20, 5)
        graph = field(1, field(4, b"If") + field(5, attribute))
    return around(graph)


def nested_types(depth):
    kind = b""
    for _ in range(depth):
        kind = field(4, field(1, kind))
    return around(field(11, field(1, b"x") + field(2, kind)))


def calling(count, body):
    """Functions F0 to F{count}, of which all but the last have `body(name of the next)`."""
    functions = [function(f"F{i}", "a", "b", body(f"F{i + 1}")) for i in range(count)]
    functions.append(function(f"F{count}", "a", "b", [node("Neg", "a", "b")]))
    return model([named("F0", "x", domain="local")], functions=functions)


def call(name, inputs="a", outputs="b"):
    return node(name, inputs, outputs, domain="local")


def checkpoint():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("archive/data.pkl", pickle.dumps({}))
    return archive.getvalue()


def safetensors():
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(4)


def twice_given():
    made = named("Elu", "x", alpha=1.0)
    made.attribute.append(made.attribute[0])
    return model([made])


SOUND = with_weights(raw_data=bytes(16))
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90372459\n"
DIVISION = [named("Div", "a b", "q"), named("Cast", "q", to=TensorProto.FLOAT)]

# The words that each message must have.
CASES = {
    "empty": b"",
    "truncated": SOUND[: len(SOUND) // 2],
    "truncated no opset": SOUND[: SOUND.rindex(b"\x42")],
    "truncated no graph": SOUND[:2],
    "lfs pointer": POINTER,
    "html": b"\n<!DOCTYPE html>\n<html><head><title>model.onnx</title></head></html>\n",
    "zip checkpoint": checkpoint(),
    "pickle": pickle.dumps({"weights": [1.0]}, protocol=4),
    "safetensors": safetensors(),
    "ort-format damaged": b"\x14\x00\x00\x00ORTM" + bytes(32),
    "json": b'{"error": "not found"}',
    "another format": b"plain words in a file\n",
    "damaged": around(field(1, b"\x0f\x0f")),
    "graphs nest 64": nested_graphs(5000),
    "types nest 64": nested_types(5000),
    "cycle the_": model([named("Add", "x z"), named("Relu", "y", "z")]),
    "cycle the_neg": model([named("Neg", "y")]),
    "nowhere the_add": model([named("Add", "x nowhere")]),
    'output "y" defines': model([named("Neg", "x", "z")]),
    '"y" twice the_abs': model([named("Neg", "x"), named("Abs", "x")]),
    '"x" twice': model([named("Neg", "x", "x")]),
    '"weights" twice': adding(tensor("weights", [1]), tensor("weights", [2])),
    "alpha twice the_elu": twice_given(),
    'nul "a"': model([named("Neg", "x", "a\0b")]),
    "frobnicate acme": model([named("Frobnicate", "x", domain="acme")]),
    "gimbal reserved": model([named("Conv", "x", domain="gimbal")]),
    "the_constant value": model([named("Constant", "")]),
    "weights 12 16": with_weights(raw_data=bytes(12)),
    "weights 3 values 4": with_weights(float_data=[1, 2, 3]),
    "weights negative": with_weights(dims=[-4]),
    "weights too large": with_weights(dims=[2**40, 2**40]),
    "weights 0 values 1099511627776": with_weights(dims=[2**40]),
    "weights 13 axes 12": with_weights(dims=[1] * 13, float_data=[1]),
    '"x" 13 axes 12': model([named("Neg", "x")], rank=13),
    "weights element type 99": with_weights(data_type=99),
    "weights strings raw": with_weights(data_type=TensorProto.STRING, raw_data=bytes(64)),
    "weights sparse out of range": with_sparse([4], [4]),
    "weights sparse limit": with_sparse([0], [2**40]),
    "absent.bin": with_external("absent.bin"),
    "../beside.bin outside": with_external("../beside.bin"),
    "inner/../../beside.bin outside": with_external("inner/../../beside.bin"),
    "link.bin links outside": with_external("link.bin"),
    "short.bin truncated 8 16": with_external("short.bin"),
    "short.bin offset 9223372036854775807": with_external("short.bin", offset=2**63 - 1),
    "weights 8 bytes 16": with_external("short.bin", length=8),
    'offset "-1"': with_external("short.bin", offset=-1),
    "pointer.bin lfs": with_external("pointer.bin", offset=4096),
    "inner folder": with_external("inner"),
    '"f0" recursive the_f0': calling(1, lambda _: [call("F0")]),
    "calls nest 64": calling(100, lambda name: [call(name)]),
    "functions expand limit": calling(40, lambda name: [call(name, "a", "t"), call(name, "t")]),
    '"f1" 2 inputs': calling(1, lambda name: [call(name, "a a")]),
    'function "f0" nowhere': calling(1, lambda name: [call(name, "nowhere")]),
    "the_gather 77": with_integers("Gather", 77),
    "the_reshape": with_integers("Reshape", 3, 6),
    "the_expand": with_integers("Expand", 2**40, 2**40, 4),
    "memory": with_integers("Expand", 2**33, 4),
    "the_div zero": model(DIVISION, tensor("a", [1], np.int64), tensor("b", [0], np.int64)),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "beside.bin").write_bytes(bytes(16))
    models = tmp_path / "models"
    (models / "inner").mkdir(parents=True)
    (models / "link.bin").symlink_to("../beside.bin")
    (models / "short.bin").write_bytes(bytes(8))
    (models / "pointer.bin").write_bytes(POINTER)
    return models


@pytest.mark.unsanitized
@pytest.mark.parametrize("words", CASES)
def test_the_command_names_the_cause(words, folder):
    (folder / "m.onnx").write_bytes(CASES[words])
    done = subprocess.run(
        [BUILD / "gimbal", "run", "m.onnx", "--random"],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP)),
    )
    assert done.returncode == 1
    assert [word for word in words.split() if word not in done.stderr.lower()] == [], done.stderr


def test_an_absolute_location_is_refused_even_within_the_folder(folder):
    (folder / "w.bin").write_bytes(bytes(16))
    (folder / "m.onnx").write_bytes(with_external(folder / "w.bin"))
    with pytest.raises(Exception, match="outside the model's folder"):
        gimbal.InferenceSession(folder / "m.onnx")


def test_every_prefix_of_a_model_is_an_invalid_file():
    for length in range(1, len(SOUND)):
        with pytest.raises(Exception, match=r"INVALID_PROTOBUF.*truncated"):
            gimbal.InferenceSession(SOUND[:length])
