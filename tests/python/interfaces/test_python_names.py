"""Gimbal's module has the public names of ONNX Runtime's, but for those that are listed here."""

import enum
import importlib
import inspect

import pytest
from support import gimbal, make_model, node, onnxruntime, open_session

# By reason. A class that is absent takes its members with it.
ABSENT = {
    "Left over from ONNX Runtime's own imports": """
        contextlib cuda_version import_capi_exception onnxruntime_validation
        package_name version""",
    "Gimbal saves no compiled models": """
        ModelCompiler OrtCompileApiFlags OrtEpContextData OrtEpContextDataBuffer
        OrtExternalInitializerInfo SessionOptions.clear_ep_context_data_read_func
        SessionOptions.set_ep_context_data_read_func""",
    "Packages hold a compiled model for each provider": """
        ModelPackage ModelPackageComponentContext ModelPackageContext ModelPackageOptions
        ModelPackageWriteMode""",
    "ONNX Runtime's provider plug-ins, with their streams and options, cannot be loaded": """
        register_execution_provider_library unregister_execution_provider_library OrtSyncStream
        OrtEpDevice.create_sync_stream InferenceSession.set_ep_dynamic_options""",
    "They carry the choices of ONNX Runtime's own GPU kernels": """
        InferenceSession.get_tuning_results InferenceSession.set_tuning_results""",
    "OrtValueVector serves training; run_with_ort_values and get_outputs give lists": """
        InferenceSession.run_with_ortvaluevector IOBinding.get_outputs_as_ortvaluevector""",
    "A sparse input is coordinates or compressed rows, on the host": """
        SparseTensor.as_blocksparse_view SparseTensor.to_cuda""",
}
LISTED = {name for names in ABSENT.values() for name in names.split()}


def public(thing):
    if hasattr(thing, "__members__"):
        return set(thing.__members__)
    return {name for name in dir(thing) if not name.startswith("_")}


def with_its_members(own):
    """An instance where the class alone does not show them."""
    session = open_session(make_model([node("RandomUniform", "", shape=[1])], {}))
    instances = [gimbal.RunOptions(), session.get_modelmeta(), session.get_outputs()[0]]
    instances += session.get_output_memory_infos()
    found = next((one for one in instances if type(one) is own), own)
    return public(found) | set(getattr(own, "__dataclass_fields__", ()))


def shared_classes():
    for name in sorted(public(onnxruntime) & public(gimbal)):
        if inspect.isclass(theirs := getattr(onnxruntime, name)):
            yield name, theirs, getattr(gimbal, name)


def test_each_missing_name_has_its_reason():
    missing = public(onnxruntime) - public(gimbal)
    missing -= {"backend", "datasets", "quantization", "tools", "transformers"}  # Once imported
    for name, theirs, ours in shared_classes():
        missing |= {f"{name}.{member}" for member in public(theirs) - with_its_members(ours)}
    assert missing - LISTED == set()
    # The list is that of the release which Gimbal follows, and an older one lacks some of it.
    is_followed = onnxruntime.__version__ == gimbal._replace._ONNXRUNTIME_VERSION
    assert {name for name in LISTED - missing if is_followed or has(gimbal, name)} == set()


def has(module, name):
    owner, _, member = name.rpartition(".")
    return member in (with_its_members(getattr(module, owner)) if owner else public(module))


def test_enumerations_have_the_same_numbers():
    for name, theirs, ours in shared_classes():
        if issubclass(ours, enum.Enum):
            assert {
                key: int(value) for key, value in theirs.__members__.items()
            } == ours.__members__, name


def test_every_exception_can_be_caught():
    state = onnxruntime.capi._pybind_state
    classes = dict(inspect.getmembers(state, inspect.isclass))
    for name in (name for name, kind in classes.items() if issubclass(kind, Exception)):
        assert issubclass(getattr(gimbal.capi._pybind_state, name), Exception)


def parameters(function):
    named = inspect.signature(function).parameters.values()
    return [
        one.name for one in named if one.kind == one.POSITIONAL_OR_KEYWORD and one.name != "self"
    ]


def test_arguments_have_the_same_names_and_order():
    """The oracle's native functions take no keywords, so only those written in Python count."""
    for name, theirs, ours in shared_classes():
        for member, function in inspect.getmembers(theirs, inspect.isroutine):
            written = inspect.isfunction(getattr(function, "__func__", function))
            if written and not member.startswith("_") and hasattr(ours, member):
                wanted = parameters(function)
                assert parameters(getattr(ours, member))[: len(wanted)] == wanted, (name, member)


@pytest.mark.parametrize(
    "name", ["quantize_dynamic", "quantize_static", "quantize", "quant_pre_process"]
)
def test_the_quantizers_arguments_are_the_same(name):
    ours, theirs = (
        getattr(importlib.import_module(f"{package}.quantization"), name)
        for package in ("gimbal", "onnxruntime")
    )
    assert parameters(ours)[: len(parameters(theirs))] == parameters(theirs)
