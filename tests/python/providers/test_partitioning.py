"""The host side of execution providers, on the fake one of tests/providers."""

import gc
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gimbal
import numpy as np
import pytest
from gimbal import OrtValue
from gimbal.capi.onnxruntime_pybind11_state import RuntimeException
from provider_support import CPU, fallbacks, open_on
from support import assert_same, make_model, node, run, run_reference

FAKE, OTHER = "FakeExecutionProvider", "OtherExecutionProvider"
pytestmark = pytest.mark.usefixtures("fake")


def rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 4)).astype(np.float32)


def model_of(nodes, outputs="y", **constants):
    return make_model(nodes, {"x": rows(1)}, outputs, constants, shapes={"x": ["rows", 4]})


def only(operators, provider=FAKE):
    return provider, {"operators": operators}


def places(session):
    return [(p.op_type, p.provider) for p in session.get_placements()]


def assert_right(session, model, counts=(2, 5, 1)):
    for count in counts:
        assert_same(session.run(None, {"x": rows(count)}), run_reference(model, {"x": rows(count)}))


WHOLE = model_of([node("Mul", "x w", "a"), node("Neg", "a")], w=rows(1))
SPLIT = model_of(
    [node("Neg", "x", "a"), node("Sin", "a", "b"), node("Cos", "b", "c"), node("Add", "a c")]
)


def test_each_node_goes_to_the_first_provider_that_takes_it():
    for providers, want in [
        ([only("Neg"), OTHER], [OTHER, FAKE]),
        ([OTHER, only("Neg")], [OTHER, OTHER]),
        ([only("Neg"), CPU, OTHER], [CPU, FAKE]),
    ]:
        session = open_on(providers, WHOLE)
        assert places(session) == list(zip(["Mul", "Neg"], want, strict=True))
        assert_right(session, WHOLE)


def test_a_path_through_the_cpu_splits_a_partition_and_the_profile_shows_it(tmp_path):
    prefix = str(tmp_path / "trace")
    session = open_on(FAKE, SPLIT, enable_profiling=True, profile_file_prefix=prefix)
    assert_right(session, SPLIT, [3])
    events = json.loads(Path(session.end_profiling()).read_text())
    providers = [event["args"]["provider"] for event in events if event["cat"] == "Node"]
    assert (providers[0], set(providers[1:-1]), providers[-1]) == (FAKE, {CPU}, FAKE)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_on_two_providers_and_the_cpu(seed):
    random = np.random.default_rng(seed)
    names, nodes = ["x"], [node("Shape", "x", "shape")]
    for index in range(14):
        a, b = random.choice(names[-4:]), random.choice([*names, "w"])
        op = str(random.choice(["Add", "Mul", "Sub", "Neg", "Relu", "Sin", "Reshape", "Flatten"]))
        second = {"Add": b, "Mul": b, "Sub": b, "Reshape": "shape"}.get(op, "")
        names.append(f"v{index}")
        nodes.append(node(op, f"{a} {second}", names[-1]))
    model = model_of(nodes, " ".join(sorted({names[-1], *random.choice(names, 3)})), w=rows(1))
    session = open_on(
        [only("Add Neg Reshape"), only("Add Mul Relu Flatten", OTHER)],
        model,
        level="ORT_DISABLE_ALL" if seed % 2 else "ORT_ENABLE_ALL",
        execution_mode=gimbal.ExecutionMode(seed % 3 == 0),
    )
    assert_right(session, model)


def test_shape_arithmetic_does_not_split_a_partition(fake):
    nodes = [
        node("Relu", "x", "a"),
        node("Shape", "a", "count", end=1),
        node("Concat", "two count two", "target", axis=0),
        node("Reshape", "a target", "b"),
        node("Cast", "count", "scale", to=1),
        node("Mul", "b scale"),
    ]
    model = model_of(nodes, "y target", two=[2])
    session = open_on(FAKE, model)
    assert not fallbacks(session)
    assert_right(session, model)
    session = open_on(FAKE, model_of(nodes, two=[2]))
    fake.uploads = fake.downloads = 0
    session.run(None, {"x": rows(3)})
    assert (fake.uploads, fake.downloads) == (1, 1)


def test_a_shape_that_comes_from_data_stays_on_the_cpu():
    nodes = [node("Expand", "x size", "a"), node("Neg", "a", "b"), node("Reshape", "b size")]
    feeds = {"x": np.ones(1, np.float32), "size": np.array([3, 2])}
    model = make_model(nodes, feeds)
    session = open_on(FAKE, model, "ORT_DISABLE_ALL")
    assert places(session) == [("Expand", CPU), ("Neg", FAKE), ("Reshape", CPU)]
    for size in ([3, 2], [1, 5]):
        feeds["size"] = np.array(size)
        assert_same(session.run(None, feeds), run_reference(model, feeds))


def test_sizes_that_are_past_the_analysis_are_not_taken_for_data():
    feeds = {"past": rows(2), "x": rows(1)}
    shapes = {name: [None, None] for name in feeds}
    model = make_model([node("Concat", "past x", axis=0)], feeds, shapes=shapes)
    assert not fallbacks(open_on([only("Concat")], model))


def test_a_search_among_sizes_is_not_shape_arithmetic():
    nodes = [node("Shape", "x", "s"), node("NonZero", "s", "n"), node("Cast", "n", "c", to=1)]
    model = model_of([*nodes, node("Neg", "c")])
    assert_right(open_on(FAKE, model), model, [2, 0])


def test_large_weights_and_views_of_them():
    weights = rows(2000)
    nodes = [node("Flatten", "w", "v"), node("Add", "v x")]
    model = make_model(nodes, {"x": rows(1)}, "y v", {"w": weights})
    session = open_on(FAKE, model, "ORT_DISABLE_ALL")
    assert not fallbacks(session)
    assert_same(session.run(None, {"x": rows(1)}), [weights + rows(1), weights])


def test_a_partition_is_bound_once_for_each_recent_shape(fake):
    session = open_on(FAKE, WHOLE)
    assert_right(session, WHOLE, [2, 3, 2, 3, 0])
    assert fake.binds == 2
    assert_right(session, WHOLE, [*range(1, 30), 2])


def test_concurrent_runs():
    session = open_on(FAKE, SPLIT)
    feeds = [{"x": rows(3000 + seed % 3, seed)} for seed in range(60)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed), feeds))
    assert_same(results, [run(SPLIT, feed) for feed in feeds])


def test_falling_back_is_never_silent(capfd):
    session = open_on(FAKE, SPLIT, log_severity_level=2)
    assert {p.reason for p in fallbacks(session)} == {f"{FAKE}: not among its operators"}
    printed = capfd.readouterr().err
    assert 'Sin node that makes "b" falls back to the CPU' in printed
    assert "2 of 4 nodes fall back" in printed
    open_on(FAKE, WHOLE, log_severity_level=2)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("provider", "lack"),
    [
        ((FAKE, {"device_id": 2}), "only two fake devices"),
        ("NoSuchExecutionProvider", "libgimbal_provider_nosuch.so"),
        ("Fake", "not a provider's name"),
    ],
)
def test_an_unusable_provider_says_what_it_lacks(provider, lack):
    with pytest.warns(UserWarning, match=lack):
        assert open_on([provider, OTHER], WHOLE).get_providers() == [OTHER, CPU]


def test_a_partition_that_does_not_compile_goes_back_to_the_cpu(capfd):
    session = open_on([only("Neg fail_to_compile"), OTHER], WHOLE, log_severity_level=2)
    assert places(session) == [("Mul", OTHER), ("Neg", CPU)]
    assert f"falls back to the CPU: {FAKE}: no compiler" in capfd.readouterr().err
    assert_right(session, WHOLE)


@pytest.mark.parametrize("step", ["bind", "run"])
@pytest.mark.parametrize("device", ["cpu", "fake"])
def test_the_cpu_does_a_run_on_which_the_provider_fails(step, device, capfd):
    session = open_on([only(f"Mul Neg fail_to_{step}")], WHOLE, log_severity_level=2)
    binding = session.io_binding()
    for count in (2, 3, 2):
        binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(rows(count), device))
        binding.bind_output("y", device)
        session.run_with_iobinding(binding)
        assert_same(binding.copy_outputs_to_cpu(), [-rows(count) * rows(1)])
    assert capfd.readouterr().err.count(f"falls back to the CPU: cannot {step}") == 1


def test_arithmetic_whose_last_bit_decides_a_step_stays_on_the_cpu():
    nodes = [node("Mul", "x w", "a"), node("Add", "a w", "b"), node("Neg", "b", "c")]
    session = open_on(FAKE, model_of([*nodes, node("Floor", "c")], w=rows(1)), "ORT_DISABLE_ALL")
    assert places(session) == [("Mul", FAKE), ("Add", CPU), ("Neg", FAKE), ("Floor", CPU)]


def test_exhausted_memory_is_named_and_nothing_leaks(fake):
    OrtValue.ortvalue_from_numpy(rows(1), "fake")  # The device stays open for good.
    gc.collect()
    before = fake.objects
    session = open_on(FAKE, SPLIT)
    for allowed in (0, 1, 1):
        fake.allocations_left = allowed
        with pytest.raises(RuntimeException, match="fake device's memory is exhausted"):
            session.run(None, {"x": rows(2)})
    with pytest.raises(RuntimeError, match="exhausted"):
        OrtValue.ortvalue_from_shape_and_type([1 << 40], np.float32, "fake")
    fake.allocations_left = -1
    assert_right(session, SPLIT)
    del session
    gc.collect()
    assert fake.objects == before


# ---- Values on the device


def test_a_state_stays_on_the_device_between_runs(fake):
    session, state = open_on(FAKE, WHOLE), OrtValue.ortvalue_from_numpy(rows(3), "fake")
    binding = session.io_binding()
    binding.bind_output("y", "fake")
    for _ in range(3):
        binding.bind_ortvalue_input("x", state)
        session.run_with_iobinding(binding)
        (state,) = binding.get_outputs()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    session.run_with_iobinding(binding)
    assert (state.device_name(), fake.uploads, fake.downloads) == ("fake", 1, 0)
    assert_same(binding.copy_outputs_to_cpu(), [rows(3) * rows(1) ** 4])


@pytest.mark.parametrize("providers", [[CPU], [FAKE], [OTHER], [(FAKE, {"device_id": 1})]])
@pytest.mark.parametrize("device", ["fake", "fake_pinned"])
def test_bound_values_work_wherever_the_nodes_run(providers, device):
    model = model_of(SPLIT.graph.node, "y a b x")
    session = open_on(providers, model)
    binding = session.io_binding()
    for count in (2, 0, 3):
        x = OrtValue.ortvalue_from_numpy(rows(count), device)
        y = OrtValue.ortvalue_from_shape_and_type([count, 4], np.float32, device)
        binding.bind_input("x", device, 0, np.float32, x.shape(), x.data_ptr())
        binding.bind_output("y", device, 0, np.float32, y.shape(), y.data_ptr())
        for name in "abx":
            binding.bind_output(name, device)
        session.run_with_iobinding(binding)
        want = run_reference(model, {"x": rows(count)})
        assert_same(binding.copy_outputs_to_cpu(), want)
        assert_same(y.numpy(), want[0])
        assert {v.device_name() for v in binding.get_outputs()} == {y.device_name()}


def test_pinned_memory_is_shared_with_numpy():
    value = OrtValue.ortvalue_from_numpy(rows(2), "fake_pinned")
    assert (value.device_name(), value.numpy().ctypes.data) == ("cpu", value.data_ptr())


@pytest.mark.parametrize("target", ["cpu", "fake", "other"])
@pytest.mark.parametrize("source", ["cpu", "fake"])
def test_update_in_place(source, target):
    value = OrtValue.ortvalue_from_shape_and_type([8], np.float32, target)
    assert (value.numpy().tolist(), value.tensor_size_in_bytes()) == ([0] * 8, 32)
    address = value.data_ptr()
    value.update_inplace(OrtValue.ortvalue_from_numpy(rows(2), source))
    assert (value.numpy().tolist(), value.data_ptr()) == (rows(2).ravel().tolist(), address)


def test_what_a_device_cannot_hold_is_refused():
    with pytest.raises(RuntimeError, match="strings"):
        OrtValue.ortvalue_from_numpy(np.array(["a"], object), "fake")
    with pytest.raises(RuntimeError, match="only two fake devices"):
        open_on(CPU, WHOLE).io_binding().bind_output("y", "fake", 5)
    with pytest.raises(BufferError):
        np.from_dlpack(OrtValue.ortvalue_from_numpy(rows(1), "fake"))
