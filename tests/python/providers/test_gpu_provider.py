"""The GPU provider, on each of its drivers that has a device here."""

import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import gimbal
import numpy as np
import pytest
from gpu_cases import CASES, reals
from provider_support import CPU, conformance_cases, fallbacks, open_on, run_claimed_case
from support import BUILD, ROOT, assert_same, make_model, node, run_ort, run_reference

pytestmark = pytest.mark.slow
# The tables in the provider's source name what it must have been seen to run.
# The basic ones; each of the others has a file of tests to itself.
TABLES = "".join(
    (ROOT / f"providers/gpu/operators/{name}.c").read_text()
    for name in ("elementwise", "movement", "products", "rows")
)
OPERATORS = {line.split('"')[1] for line in TABLES.splitlines() if line.startswith('    {"')}


def test_claimed_conformance_cases(provider):
    ran, faults = [], []
    for case in conformance_cases():
        try:
            ran.append(run_claimed_case(provider, case, atol=1e-6, half_rtol=4e-3))
        except Exception as error:
            if "which this build lacks" not in str(error):
                faults.append(f"{case.name}: {error}")
    print(f"{provider} ran nodes of {sum(map(bool, ran))} cases")
    assert not faults, "\n".join(faults)
    # The optimizer takes these two away.
    assert OPERATORS - set().union(*ran) <= {"Identity", "CastLike"} < OPERATORS


@pytest.mark.tf32
@pytest.mark.parametrize("name", CASES)
def test_case(provider, name):
    model, feeds = CASES[name]
    session = open_on(provider, model, "ORT_DISABLE_ALL")
    assert not fallbacks(session)
    # ONNX Runtime's variance loses digits where the mean is far from zero.
    oracle = run_reference if name.startswith("rows") else run_ort
    want = oracle(model, feeds)
    # TF32 keeps 11 bits of each factor.
    rounding = 4e-3 * np.abs(want[0]).max(initial=0) if provider.has_tf32 else 0
    assert_same(session.run(None, feeds), want, atol=1e-4 + np.nan_to_num(rounding, posinf=0))


@pytest.mark.parametrize("bounds", ["nan", "_ nan", "nan one", "one nan"])
def test_clip_passes_on_a_bound_that_is_not_a_number(provider, bounds):
    feeds, constants = {"x": reals(4)}, {"nan": np.float32("nan"), "one": np.float32(1)}
    session = open_on(provider, make_model([node("Clip", f"x {bounds}")], feeds, "y", constants))
    assert not fallbacks(session)
    assert np.isnan(session.run(None, feeds)[0]).all()


def test_a_huge_row_of_equal_elements_has_only_epsilon_for_a_deviation(provider):
    feeds, constants = {"x": np.full((2, 3), 1e20, np.float32)}, {"scale": reals(3)}
    nodes = [node("LayerNormalization", "x scale", "y mean inverse", epsilon=0.25)]
    session = open_on(provider, make_model(nodes, feeds, "y inverse", constants))
    assert not fallbacks(session)
    assert session.run(["inverse"], feeds)[0].tolist() == [[2], [2]]


@pytest.mark.tf32
@pytest.mark.parametrize("real", [np.float32, np.float16])
def test_a_relu_after_a_convolution_passes_a_nan_on(provider, real):
    x = reals(2, 16, 8, 8).astype(real)
    x[1, 3, 0, 0] = np.nan
    constants = {"w": reals(16, 16, 3, 3).astype(real), "b": reals(16).astype(real)}
    nodes = [node("Conv", "x w b", "a", pads=[1] * 4), node("Relu", "a", "r")]
    nodes += [node("Conv", "r w b")]
    (got,) = open_on(provider, make_model(nodes, {"x": x}, "y", constants)).run(None, {"x": x})
    reached = np.zeros(got.shape, bool)
    reached[1, :, :2, :2] = True
    assert (np.isnan(got) == reached).all()


def split_model():
    nodes = [
        node("MatMul", "x w", "product"),
        node("Asinh", "product", "bent"),
        node("Shape", "bent", "shape"),
        node("Expand", "bias shape", "biases"),
        node("Sum", "bent product biases"),
    ]
    constants = {"w": reals(8, 8), "bias": reals(8)}
    return make_model(nodes, {"x": reals(1, 8)}, "y", constants, shapes={"x": ["rows", 8]})


def test_split_with_the_cpu_at_changing_sizes_on_several_threads(provider):
    model = split_model()
    session = open_on(provider, model)
    assert [(p.op_type, p.reason) for p in fallbacks(session)] == [
        ("Asinh", f"{provider}: there is no kernel for the operator")
    ]
    all_feeds = [{"x": reals(rows, 8)} for rows in [*range(12), 200, 1] * 2]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feeds: session.run(None, feeds), all_feeds))
    assert_same(results, [run_ort(model, feeds) for feeds in all_feeds], atol=1e-4)


@pytest.mark.parametrize("op_type", ["Gather", "GatherElements"])
@pytest.mark.parametrize("index", [5, -6, 2**32 + 1, -(2**63)])
def test_index_out_of_range_fails_only_its_own_run(provider, op_type, index):
    feeds = {"x": reals(5), "i": np.array([4, -5])}
    session = open_on(provider, make_model([node(op_type, "x i")], feeds))
    assert not fallbacks(session)
    with pytest.raises(Exception, match=f"index {index} is out of range for an axis of size 5"):
        session.run(None, feeds | {"i": np.array([0, index])})
    assert_same(session.run(None, feeds), [feeds["x"][[4, 0]]])


@pytest.mark.parametrize("memory", ["", "_pinned"])
def test_values_stay_in_the_providers_memory(provider, memory):
    x, device = reals(3, 100), provider.device + memory
    session = open_on(provider, make_model([node("Add", "x x")], {"x": x}))
    value = gimbal.OrtValue.ortvalue_from_numpy(x, device)
    for _ in range(3):
        result = gimbal.OrtValue.ortvalue_from_shape_and_type(x.shape, np.float32, device)
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", value)
        binding.bind_ortvalue_output("y", result)
        session.run_with_iobinding(binding)
        value = result
    assert_same(value.numpy(), 8 * x)


def test_exhausted_memory_is_named_and_survived(provider):
    """Each of 256 copies is added twice, so all are needed at once: a terabyte at the full size."""
    nodes = [node("Shape", "side", "shape"), node("Expand", "x shape", "sum0")]
    nodes += [node("Expand", "x shape", f"copy{i}") for i in range(256)]
    nodes += [node("Add", f"sum{i} copy{i % 256}", f"sum{i + 1}") for i in range(512)]
    nodes += [node("ReduceMax", "sum512")]
    feeds = {"x": np.ones((1, 1), np.float32), "side": reals(2)}
    wide = {"x": ["rows", 1], "side": ["columns"]}
    session = open_on(provider, make_model(nodes, feeds, shapes=wide), "ORT_DISABLE_ALL")
    assert not fallbacks(session)
    with pytest.raises(Exception, match="device memory is exhausted"):
        session.run(None, {"x": reals(32000, 1), "side": reals(32000)})
    assert session.run(None, feeds)[0].item() == 513


def test_tensor_past_the_limit_goes_to_the_cpu(provider, capfd):
    """The limit counts an empty axis as one element, so this needs no memory."""
    feeds = {"x": reals(0, 2**16, 2**16)}
    model = make_model(
        [node("Concat", "x x", axis=0), node("Neg", "z", "w")], feeds | {"z": reals(1)}, "y w"
    )
    session = open_on(provider, model, log_severity_level=2)
    assert session.run(None, feeds | {"z": reals(1)})[0].shape == (0, 2**16, 2**16)
    assert "fewer than 2^30 elements" in capfd.readouterr().err


def test_the_memory_limit_holds_for_weights_and_workspace(provider):
    nodes = [node("MatMul", "x w", "a"), node("Softmax", "a")]
    model = make_model(nodes, {"x": reals(1, 8)}, "y", {"w": reals(8, 64)}, shapes={"x": ["n", 8]})
    session = open_on([(provider, {"gpu_mem_limit": 2000})], model)
    assert "gpu_mem_limit is 2000 bytes" in fallbacks(session)[0].reason
    session = open_on([(provider, {"gpu_mem_limit": 4096})], model)
    assert not fallbacks(session)
    with pytest.raises(Exception, match="gpu_mem_limit is 4096 bytes, of which 2048 are in use"):
        session.run(None, {"x": reals(9, 8)})
    for count in (1, 2) if provider.options.get("fast_path") else (4, 8):  # It counts values too
        feeds = {"x": reals(count, 8)}
        assert_same(session.run(None, feeds), run_ort(model, feeds))


SMALL_GROUPS = """
from gpu_cases import CASES
from provider_support import open_on
from support import assert_same, run
for name in ("long_chain", "matmul0"):
    model, feeds = CASES[name]
    session = open_on("OpenCLExecutionProvider", model, log_severity_level=2)
    assert_same(session.run(None, feeds), run(model, feeds), atol=1e-4)
"""


def test_a_device_with_small_work_groups():
    if not open_on(
        [("OpenCLExecutionProvider", {"device_type": "CPU"})], split_model()
    ).get_placements():
        pytest.skip("needs PoCL's device, whose limit can be set")
    settings = {"POCL_MAX_WORK_GROUP_SIZE": "32", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", SMALL_GROUPS]
    done = subprocess.run(command, env=os.environ | settings, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("falls back") == done.stderr.count("work groups are too small") == 1


def test_a_provider_is_listed_before_the_cpu_only_if_its_device_is_another(provider):
    listed = gimbal.get_available_providers()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        used = open_on([(provider, {"device_type": "GPU"})], split_model()).get_providers()
    assert (listed.index(provider) < listed.index(CPU)) == (provider in used)


def test_unusable_options_are_named(provider):
    with pytest.warns(match=r"there is no \w+ device 99: [1-9]\d* found"):
        open_on([(provider, {"device_id": 99})], split_model())
    with pytest.warns(match="gpu_external_alloc is not supported"):
        open_on([(provider, {"gpu_external_alloc": 4096})], split_model())
    with pytest.warns(match="user_compute_stream is not supported"):
        open_on([("OpenCLExecutionProvider", {"user_compute_stream": 4096})], split_model())
    with pytest.raises(Exception, match='no option "gpu_memory_limit"'):
        open_on([(provider, {"gpu_memory_limit": 1})], split_model())
    hints = {"cudnn_conv_algo_search": "DEFAULT", "use_tf32": 0, "gpu_external_alloc": 0}
    assert provider in open_on([(provider, hints)], split_model()).get_providers()
    with pytest.raises(Exception, match='device_id is "first"'):
        open_on([(provider, {"device_id": "first"})], split_model())


def test_missing_libraries_are_named(tmp_path):
    files = ["libOpenCL.so.1", "libcuda.so.1", *(f"libamdhip64.so.{n}" for n in (5, 6, 7))]
    for file in files:
        (tmp_path / file).touch()
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    listing = subprocess.check_output([BUILD / "gimbal", "providers"], env=environment, text=True)
    for missing in ("the OpenCL loader", "NVIDIA's driver", "HIP 5, 6 or 7"):
        assert f"{missing} is missing" in listing
