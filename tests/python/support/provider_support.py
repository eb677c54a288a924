"""Running models on execution providers."""

import functools
import json

import gimbal
from backend_cases import compare, read_value
from test_conformance import CASES, EXCUSED

import onnx
from onnx import TensorProto, numpy_helper

CPU = "CPUExecutionProvider"


class Gpu(str):
    """A GPU provider's name, with options that `open_on` adds to the caller's.

    A test that takes `provider` gets each of `present_gpus()`, from tests/conftest.py.
    """

    def __new__(cls, stem, way="", **options):
        self = super().__new__(cls, f"{stem}ExecutionProvider")
        self.device, self.options = stem.lower(), options
        self.label = self.device + way
        self.is_plain_cuda = self.label == "cuda"  # Without fast_path: float32, fewer operators
        self.has_tf32 = options.get("use_tf32") == 1
        return self


GPUS = [
    Gpu("OpenCL"),
    Gpu("CUDA"),
    Gpu("CUDA", "_fast", fast_path=1, use_tf32=0),
    Gpu("CUDA", "_tf32", fast_path=1, use_tf32=1),
    Gpu("ROCM"),
]


@functools.cache
def present_gpus(with_tf32=False):
    """With no device at all it is OpenCL, so that the tests fail and say what that lacks."""
    names = gimbal.get_available_providers()
    return [gpu for gpu in GPUS if gpu in names and (with_tf32 or not gpu.has_tf32)] or GPUS[:1]


def with_options(entry):
    name, own = (entry, {}) if isinstance(entry, str) else entry
    return str(name), getattr(name, "options", {}) | own


def open_on(providers, model, level="ORT_ENABLE_ALL", threads=1, **settings):
    """`providers` is a name or a list. `settings` are attributes of the session's options."""
    options = gimbal.SessionOptions()
    options.graph_optimization_level = getattr(gimbal.GraphOptimizationLevel, level)
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    for name, value in settings.items():
        setattr(options, name, value)
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    providers = [providers] if isinstance(providers, str) else providers
    return gimbal.InferenceSession(source, options, [with_options(p) for p in providers])


def fallbacks(session):
    """The nodes on the CPU, other than shape arithmetic."""
    return [p for p in session.get_placements() if p.reason not in (None, "shape arithmetic")]


def conformance_cases():
    """`make test-gpu` takes the `onnx` that it finds, and 1.24 revised two expected results."""
    revised = {
        f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")
    }
    left_out = EXCUSED | revised if onnx.__version__.startswith("1.23.") else EXCUSED
    return [case for case in CASES if case.name not in left_out]


def case_forms(folder, atol=1e-7, half_rtol=0):
    """Yields a model, its feeds, and a function that checks its results.

    The suite feeds axes, sizes and weights as inputs, which hides them from shape rules. So a case
    comes a second time with every input but the first made a constant. `half_rtol` is for float16
    cases of several nodes, between which a device may round.
    """
    tolerance = {"rtol": 1e-3, "atol": 1e-7}
    if (folder / "data.json").exists():
        tolerance |= json.loads((folder / "data.json").read_text())
    if tolerance["atol"] == 1e-7:  # A case with a tolerance of its own keeps it
        tolerance["atol"] = atol
    model, data = onnx.load(folder / "model.onnx"), folder / "test_data_set_0"
    graph = model.graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    if not all(value.type.HasField("tensor_type") for value in inputs):
        return
    feeds = {v.name: read_value(data / f"input_{k}.pb", v.type) for k, v in enumerate(inputs)}
    wanted = [read_value(data / f"output_{k}.pb", v.type) for k, v in enumerate(graph.output)]
    if len(graph.node) > 1 and graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT16:
        tolerance["rtol"] = max(tolerance["rtol"], half_rtol)

    def check(results):
        compare(results, wanted, tolerance["rtol"], tolerance["atol"])

    yield model, feeds, check
    if len(inputs) < 2:
        return
    for value in inputs[1:]:
        graph.initializer.append(numpy_helper.from_array(feeds.pop(value.name), value.name))
        graph.input.remove(value)
    yield model, feeds, check


def run_claimed_case(provider, folder, **tolerances):
    """Returns the operators that the provider ran."""
    ran = set()
    for model, feeds, check in case_forms(folder, **tolerances):
        session = open_on(provider, model)
        claimed = {p.op_type for p in session.get_placements() if p.provider != CPU}
        if claimed:
            check(session.run(None, feeds))
        ran |= claimed
    return ran
