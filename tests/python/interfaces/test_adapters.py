"""LoRA adapters, whose files go to and come from ONNX Runtime."""

import gimbal
import numpy as np
import pytest
from ort_library import Api, OrtError, session_of
from support import assert_same, make_model, node, onnxruntime, open_session

RANDOM = np.random.default_rng(0)
X, W, A, B = (
    RANDOM.standard_normal(shape, np.float32) for shape in [(2, 3), (3, 4), (3, 2), (2, 4)]
)
MODEL = make_model(
    [
        node("MatMul", "x w", "base"),
        node("MatMul", "x a", "low"),
        node("MatMul", "low b", "change"),
        node("Add", "base change"),
    ],
    {"x": X, "a": A, "b": B},
    constants={"w": W, "a": A[:, :0], "b": B[:0]},
    shapes={"a": [3, "rank"], "b": ["rank", 4]},
)
PLAIN, ADAPTED = X @ W, X @ W + X @ A @ B


def written(path, runtime=gimbal, **arrays):
    file = runtime.AdapterFormat()
    file.set_adapter_version(7)
    file.set_model_version(-2)
    values = {name: runtime.OrtValue.ortvalue_from_numpy(x) for name, x in arrays.items()}
    file.set_parameters(values)
    file.export_adapter(str(path))
    return str(path)


def activated(*paths, runtime=gimbal):
    options, adapters = runtime.RunOptions(), [runtime.LoraAdapter() for _ in paths]
    for adapter, path in zip(adapters, paths, strict=True):
        adapter.Load(path)
        options.add_active_adapter(adapter)
    return options, adapters


@pytest.mark.parametrize(("writer", "reader"), [(gimbal, onnxruntime), (onnxruntime, gimbal)])
def test_each_runtime_reads_the_others_file(tmp_path, writer, reader):
    arrays = {"odd": np.int8([1, 2, 3]), "é": A.astype(np.float16), "w": np.int64([[2**40], [-1]])}
    file = reader.AdapterFormat.read_adapter(written(tmp_path / "file", writer, **arrays))
    versions = file.get_format_version(), file.get_adapter_version(), file.get_model_version()
    parameters = file.get_parameters()
    assert versions == (1, 7, -2) and parameters.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_same(parameters[name].numpy(), array)


@pytest.mark.parametrize("runtime", [gimbal, onnxruntime])
def test_adapters_apply_to_their_runs_but_not_to_a_binding(tmp_path, runtime):
    paths = written(tmp_path / "a", a=A), written(tmp_path / "b", b=B)
    options, _adapters = activated(*paths, runtime=runtime)
    session = open_session(MODEL, runtime=runtime)
    assert_same(session.run(None, {"x": X}, options), [ADAPTED])
    assert_same(session.run(None, {"x": X}), [PLAIN])
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    session.run_with_iobinding(binding, options)
    assert_same(binding.copy_outputs_to_cpu(), [PLAIN])


def test_an_adapter_that_does_not_fit_is_named(tmp_path):
    session, path = open_session(MODEL), written(tmp_path / "file", a=A, b=B)
    with pytest.raises(gimbal.InvalidArgument, match="given twice"):
        session.run(None, {"x": X}, activated(path, path)[0])
    with pytest.raises(gimbal.InvalidArgument, match='no input "c"'):
        session.run(None, {"x": X}, activated(written(path, c=A))[0])
    with pytest.raises(RuntimeError, match="must hold numbers"):
        written(tmp_path / "words", a=np.array(["one"]))
    with pytest.raises(RuntimeError, match="cannot write"):
        written(tmp_path / "absent/file", a=A)
    with pytest.raises(RuntimeError, match="absent"):
        activated(tmp_path / "absent")
    assert [file.name for file in tmp_path.iterdir()] == ["file"]


@pytest.fixture
def api():
    api = Api()
    yield api
    api.release_all()


def test_the_c_interface_applies_an_adapter_that_has_been_released(api, tmp_path):
    session = session_of(api, api.make("Env", "CreateEnv", 4, b"test"), MODEL)
    options = api.make("RunOptions", "CreateRunOptions")
    adapter = api.get("CreateLoraAdapter", written(tmp_path / "file", a=A, b=B).encode(), None)
    api.call("RunOptionsAddActiveLoraAdapter", options, adapter)
    with pytest.raises(OrtError, match='"a" has already been added'):
        api.call("RunOptionsAddActiveLoraAdapter", options, adapter)
    api.plain("ReleaseLoraAdapter", None, adapter)
    assert_same(api.floats(api.run(session, api.tensor(X), options=options)), ADAPTED.ravel())
    assert_same(api.floats(api.run(session, api.tensor(X))), PLAIN.ravel())


def test_damaged_files_are_refused_or_read(api, tmp_path):
    def refusal(content):
        try:
            api.make("LoraAdapter", "CreateLoraAdapterFromArray", content, len(content), None)
        except OrtError as error:
            return error.args[1]
        return ""

    written(tmp_path / "file", a=A, b=B)
    sound = (tmp_path / "file").read_bytes()
    assert not refusal(sound) and all(refusal(sound[:size]) for size in range(len(sound)))
    assert "twice" in refusal(sound.replace(b"\1\0\0\0b\0", b"\1\0\0\0a\0"))
    changed = (
        sound[:place] + bytes([byte]) + sound[place + 1 :]
        for place in range(len(sound))
        for byte in (0, 8, 0x7F, 0xFF)
    )
    texts = " ".join(set(map(refusal, changed)))
    for cause in "another format", "damaged", "format version", "element type", "shape need":
        assert cause in texts
