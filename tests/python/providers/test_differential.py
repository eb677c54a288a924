"""Naming a provider changes neither a model's answer nor whether it runs.

Each operator that a provider claims is compared with the CPU path, on seeded models and on ordinary
and odd data. GIMBAL_DIFFERENTIAL_CASES sets how many models an operator gets. Once it is set, every
operator is also tried in 16-bit floats, and not only a sample.
"""

import os
import re

import ml_dtypes
import numpy as np
import pytest
from drawing import draws, pick
from operator_cases import BOOL, GENERATORS, INDEX, OPEN, REAL, Case, in_type, weights
from provider_support import CPU, open_on, present_gpus
from random_graphs import random_feeds, random_model
from support import ROOT, make_model, node

OPENVINO = "OpenVINOExecutionProvider"
CASE_COUNT = int(os.environ.get("GIMBAL_DIFFERENTIAL_CASES", "2"))
ODD_REALS = {
    "nan": [np.nan],
    "infinite": [np.inf, -np.inf],
    "huge": [1e25, -1e20],
    "largest": [np.finfo(REAL).max, np.finfo(REAL).min],
    "subnormal": [1e-40, -1e-42, -0.0],
}
HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
OWN_ODD_REALS = {
    np.float16: {
        "huge": [3000, -500],
        "largest": [65504, -65504],
        "subnormal": [1e-5, -1e-7, -0.0],
    },
    ml_dtypes.bfloat16: {"largest": [3.389e38, -3.389e38]},
}
# A 16-bit result may be rounded the other way.
ROUNDINGS = {"float32": 2e-4, "float16": 2e-3, "bfloat16": 1.6e-2}
KINDS = ("fractions", "positive", "normal", "wide", "whole", *ODD_REALS)
# The open axis's size, and the data. OpenVINO compiles for each of the first three sizes, and then
# once for all others.
FIXED_RUNS = [(7, kind) for kind in KINDS]
OPEN_RUNS = FIXED_RUNS + [(size, kind) for size in (2, 6, 5, 1, 0) for kind in KINDS[:3:2]]
OPEN_RUNS += [(12, kind) for kind in KINDS]


def claimed_by_openvino():
    rules = (ROOT / "providers/openvino/claim.c").read_text().split("rules[] =")[1].split("};")[0]
    return sorted(" ".join(re.findall(r'"(.*)"', rules)).split())


def claimed_by(gpu):
    """Those of attention and of other domains have tests of their own."""
    folder, basic = (
        ROOT / "providers/gpu/operators",
        ("elementwise", "movement", "products", "rows"),
    )
    paths = [path for path in folder.glob("*.c") if path.stem in basic or not gpu.is_plain_cuda]
    text = "".join(path.read_text() for path in paths)
    tables = "".join(re.findall(r"^const Operator .*?^};", text, re.MULTILINE | re.DOTALL))
    entries = re.findall(r'^    \{"(\w+)"(.*?)(?=^    \{)', tables, re.MULTILINE | re.DOTALL)
    standard = {name for name, rest in entries if ".domain" not in rest}
    return sorted(standard - {"Attention", "RotaryEmbedding"})


CLAIMS = [(OPENVINO, claimed_by_openvino()), *((gpu, claimed_by(gpu)) for gpu in present_gpus())]


def on(provider, *arguments):
    """A GPU compiles its kernels slowly, and AddressSanitizer forbids how OpenVINO loads."""
    mark = pytest.mark.unsanitized if provider == OPENVINO else pytest.mark.slow
    name = "-".join([getattr(provider, "label", "OpenVINO"), *arguments])
    return pytest.param(provider, *arguments, marks=mark, id=name)


def draw_reals(rng, dtype, shape, kind):
    if kind in ("fractions", "positive"):
        return rng.uniform(0.05, 0.95, shape) if kind == "fractions" else rng.uniform(1, 9, shape)
    if kind == "whole":
        return rng.integers(-4, 5, shape) * pick(rng, [0.5, 1, 41])
    x = np.array(rng.standard_normal(shape) * (40 if kind == "wide" else 1))
    if kind in ODD_REALS and x.size:
        # Whether a sum of several of the largest overflows depends on its order.
        share = 0 if kind == "largest" else pick(rng, [0.02, 0.3, 1])
        odd = (ODD_REALS | OWN_ODD_REALS.get(dtype, {}))[kind]
        x = np.where(rng.random(shape) < share, rng.choice(odd, shape), x)
        x.flat[rng.integers(x.size)] = pick(rng, odd)
    return x


def draw_integers(rng, dtype, shape, kind):
    limits = np.iinfo(dtype if kind == "huge" or dtype is np.uint8 else np.int32)
    least, most = (limits.min, limits.max) if kind in ("huge", "wide") else (0, 9)
    return rng.integers(least, most, shape, dtype, endpoint=True)


def draw_indices(rng, limit, dtype, shape, kind):
    indices = np.array(rng.integers(-limit, limit, shape, dtype))
    if kind in ("nan", "huge") and indices.size:
        wide = 1 << 32 if dtype is INDEX else 99
        indices.flat[-1] = pick(rng, [limit, -limit - 1]) if kind == "nan" else wide
    return indices


def draw_feeds(rng, case, size, kind):
    feeds = {}
    for name, (dtype, declared) in case.inputs.items():
        shape = [size if each == OPEN else each for each in declared]
        if name == "indices":
            values = draw_indices(rng, case.index_limit, dtype, shape, kind)
        elif name == "lengths":
            values = draw_indices(rng, case.index_limit, dtype, shape, kind)
            values = values if kind == "nan" else abs(values)
        elif dtype in (REAL, *HALVES.values()):
            values = draw_reals(rng, dtype, shape, kind)
        else:
            values = (
                rng.random(shape) < 0.5 if dtype is BOOL else draw_integers(rng, dtype, shape, kind)
            )
        feeds[name] = np.asarray(values, dtype)
    return feeds


def outcome(call, *arguments, **settings):
    """The result, or the error."""
    try:
        return call(*arguments, **settings)
    except Exception as error:
        return error


def assert_alike(got, want, where, sums):
    """The rounding of a sum is measured against the largest finite result, not the sum itself."""
    if isinstance(got, Exception) or isinstance(want, Exception):
        assert type(got) is type(want), f"{where}: {got!r:.200}, but the CPU gives {want!r:.200}"
        return
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), where
        wrong = ours != theirs
        if rounding := ROUNDINGS.get(theirs.dtype.name):
            ours, theirs = ours.astype(REAL), theirs.astype(REAL)
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1) if sums else 0.1
            wrong = ~np.isclose(ours, theirs, rounding, 3e-5 * float(scale), equal_nan=True)
        assert not wrong.any(), f"{where}: {ours[wrong][:4]}, but the CPU gives {theirs[wrong][:4]}"


def compare(provider, case, rng, capfd, is_open, level="ORT_DISABLE_ALL", sums=True):
    """Returns how many runs the provider did by itself."""
    shapes = {name: shape for name, (_, shape) in case.inputs.items()} if is_open else None
    example = draw_feeds(rng, case, FIXED_RUNS[0][0], "normal")
    model = make_model(case.nodes, example, case.outputs, case.constants, case.opset, shapes)
    described = f"{case.nodes} on {case.inputs}, open: {is_open}".replace("\n", " ")
    cpu = outcome(open_on, CPU, model, level)
    session = outcome(open_on, provider, model, level, log_severity_level=0)
    if isinstance(cpu, Exception):
        assert_alike(session, cpu, described, sums)
        return 0
    assert session.get_providers()[0] == provider
    own_runs = 0
    for size, kind in OPEN_RUNS if is_open else FIXED_RUNS:
        if kind == "largest" and case.nodes[0].op_type == "Gemm":
            continue  # Whether it overflows depends on when alpha is applied
        if kind in ("huge", "largest") and case.nodes[0].op_type == "Einsum" and "w" in case.inputs:
            continue  # What overflowing terms make depends on their order
        feeds = draw_feeds(rng, case, size, kind)
        capfd.readouterr()
        got = outcome(session.run, None, feeds)
        own_runs += isinstance(got, list) and "falls back" not in capfd.readouterr().err
        assert_alike(got, outcome(cpu.run, None, feeds), f"{kind} at {size}: {described}", sums)
    return own_runs if any(place.provider == provider for place in session.get_placements()) else 0


SUMS = re.compile(
    r".*(Conv|Pool|Norm|Reduce|Sum|Mean|Mat|Gemm|sum|GRU|LSTM|RNN|Resize|Ups|LogSoft)"
)
WITHOUT_REALS = ("And", "Mod", "Not", "Or", "ReduceProd", "Xor")


def compare_drawn(provider, op, capfd, count, real=None):
    """Models are drawn until the provider itself has run enough. The second has fixed shapes."""
    taken = 0
    for rng in draws(op, 50 * count):
        case = GENERATORS[op](rng, op)
        if real and not (case := in_type(case, real)):
            continue
        taken += bool(compare(provider, case, rng, capfd, taken % 4 != 1, sums=SUMS.match(op)))
        if taken == count:
            return
    pytest.fail(f"{provider} ran only {taken} models")


@pytest.mark.parametrize(
    ("provider", "op"), [on(provider, op) for provider, ops in CLAIMS for op in ops]
)
def test_claimed_operator(provider, op, capfd):
    compare_drawn(provider, op, capfd, CASE_COUNT)


def half_claims():
    """The sample is small, since each kernel compiles anew for each type."""
    sample = {"float16": "Cast Conv Resize Softmax", "bfloat16": "Add ArgMax MaxPool"}
    is_whole = "GIMBAL_DIFFERENTIAL_CASES" in os.environ
    return [
        on(provider, op, half)
        for provider, ops in CLAIMS[1:]
        for half in HALVES
        for op in ops
        if not provider.is_plain_cuda and op not in WITHOUT_REALS
        if is_whole or op in sample[half].split()
    ]


@pytest.mark.parametrize(("provider", "op", "half"), half_claims())
def test_claimed_operator_in_16_bits(provider, op, half, capfd):
    compare_drawn(provider, op, capfd, max(CASE_COUNT // 2, 1), HALVES[half])


# ---- Faults that need more than one node, or that few drawn models have


def chain(*steps, shape=(OPEN, 40), **constants):
    """Each step is an operator and its operands, in which $ is the result of the step before."""
    names = ["x", *(f"v{i}" for i in range(1, len(steps))), "y"]
    nodes = []
    for i, step in enumerate(steps):
        text, attributes = (step, {}) if isinstance(step, str) else step
        op, _, inputs = text.partition(" ")
        nodes.append(node(op, (inputs or "$").replace("$", names[i]), names[i + 1], **attributes))
    constants = {k: REAL(v) if isinstance(v, float) else v for k, v in constants.items()}
    return Case(nodes, {"x": (REAL, list(shape))}, constants)


def attention(fill):
    steps = [("Transpose", {"perm": [0, 1, 3, 2]}), "MatMul x $", "Add $ mask", "Softmax"]
    case = chain(*steps, "MatMul $ v", shape=(OPEN, 2, 3, 8), fill=fill, zero=0.0)
    case.nodes.insert(0, node("Where", "keep zero fill", "mask"))
    case.inputs |= {"keep": (BOOL, [OPEN, 1, 1, 3])}
    case.constants["v"] = np.ones((3, 4), REAL).cumsum(0)
    return case


def computed_indices():
    nodes = [node("Concat", "indices indices", "both", axis=0), node("Gather", "table both")]
    table = weights(np.random.default_rng(0), 4, 3)
    return Case(nodes, {"indices": (INDEX, [OPEN])}, {"table": table}, index_limit=4)


SIZE = [("Shape", {"end": 1}), ("Cast", {"to": 1})]
STRIDED = {"kernel_shape": [3, 7], "strides": [2, 3]}
CHAINS = {
    "floor_of_quotient": chain("Div $ d", "Floor", d=41.0),
    "cast_of_moved_quotient": chain("Div $ d", "Transpose", "Relu", ("Cast", {"to": 9}), d=41.0),
    "equal_quotient": chain("Div $ d", "Equal $ c", d=41.0, c=1.0),
    "ceil_of_two_products": chain("Mul $ a", "Mul $ b", "Ceil", a=0.1, b=10.0),
    "sign_of_product_and_sum": chain("Mul $ a", "Add $ b", "Sign", a=0.1, b=-4.1),
    "floor_of_mean": chain("Round", "ReduceMean $ axes", "Floor", shape=(OPEN, 41), axes=[1]),
    "floor_of_root": chain("Mul $ $", "Sqrt", "Floor"),
    "quotient_before_product": chain(
        "Div $ d", "MatMul $ w", "Floor", d=41.0, w=np.eye(40, dtype=REAL)
    ),
    "nan_within": chain("Sqrt", "Relu", "Max $ c", c=0.5),
    "infinity_within": chain("Relu", "Div c $", "ReduceMax $ axes", "Min $ c", c=2.0, axes=[1]),
    "overflow_within": chain(*["Mul $ $"] * 6, "Sub $ $", "Relu"),
    "overflow_by_weights": chain(*["Mul $ c", "Neg"] * 5, "Sub $ $", "Relu", c=1e9),
    "logarithm_of_softmax": chain("Softmax", "Add $ c", "Log", c=1e-9),
    "logarithm_of_sigmoid": chain("Sigmoid", "Log"),
    "sign_of_subnormal": chain("Transpose", "Relu", "Mul $ c", "Sign", c=0.5),
    "subnormal_threshold": chain("Less $ c", c=1e-41),
    "written_out_normalization": chain(
        "Pow $ two", "ReduceMean $ axes", "Add $ c", "Sqrt", "Div x $", two=2.0, c=1e-5, axes=[1]
    ),
    "floor_of_size": chain(*SIZE, "Mul $ d", "Div $ d", "Floor", "Add x $", d=41.0),
    "negative_quotient_of_size": chain(
        SIZE[0], "Sub zero $", "Div $ two", SIZE[1], "Add x $", zero=[0], two=[2]
    ),
    "wide_size": chain(SIZE[0], "Mul $ big", "Mul $ big", SIZE[1], "Mul x $", big=[1 << 20]),
    "nearest_pixel_at_a_tie": chain(
        (
            "Resize $ _ _ sizes",
            {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
        ),
        shape=(1, 1, 38, OPEN),
        sizes=[1, 1, 82, 3],
    ),
    "resize_by_a_tenth": chain(
        "Resize $ _ scales", shape=(OPEN, 1, 7, 9), scales=REAL([1, 1, 1.1, 0.5])
    ),
    "resize_by_nearly_one": chain(
        ("Resize $ _ scales", {"mode": "linear"}),
        shape=(OPEN, 1, 7, 9),
        scales=REAL([1, 1, 1.1, 1.1]),
    ),
    "resize_by_sizes_from_shapes": chain(
        "Shape",
        "Add $ more",
        ("Resize x _ _ $", {"mode": "linear"}),
        shape=(2, 3, 2, OPEN),
        more=[1, 2, 3, 1],
    ),
    "resize_by_scales_from_shapes": chain(
        "Shape", SIZE[1], "Add $ one", "Resize x _ $", shape=(OPEN, 2, 3), one=1.0
    ),
    "padding_on_many_axes": chain(
        ("Pad $ pads", {"mode": "wrap"}),
        shape=(2, 3, OPEN, 2, 3),
        pads=[1, -1, 4, 5, 0, 2, 3, 1, 0, 7],
    ),
    "maximum_short_of_a_window": chain(("MaxPool", STRIDED), shape=(1, 2, 9, OPEN)),
    "average_short_of_a_window": chain(("AveragePool", STRIDED), shape=(1, 2, 9, OPEN)),
    "average_always_short": chain(("AveragePool", STRIDED), shape=(OPEN, 2, 9, 6)),
    "transposed_output_shape": chain(
        ("ConvTranspose $ w", {"strides": [2], "output_shape": [10]}),
        shape=(OPEN, 1, 5),
        w=REAL([[[1, 2, 3]]]),
    ),
    "reflection_past_the_end": chain(
        ("Pad $ pads", {"mode": "reflect"}), shape=(OPEN,), pads=[2, 2]
    ),
    "finite_mask": attention(float(np.finfo(REAL).min)),
    "infinite_mask": attention(-np.inf),
    "computed_indices": computed_indices(),
}


@pytest.mark.parametrize(
    ("provider", "name"), [on(provider, name) for provider, _ in CLAIMS for name in CHAINS]
)
def test_chain(provider, name, capfd):
    # Fused, the CPU normalizes rows whose squares overflow in the graph as a GPU runs it.
    is_literal = name == "written_out_normalization" and provider != OPENVINO
    level = "ORT_DISABLE_ALL" if is_literal else "ORT_ENABLE_ALL"
    compare(provider, CHAINS[name], np.random.default_rng(1), capfd, True, level)


@pytest.mark.parametrize("provider", [on(provider) for provider, _ in CLAIMS])
def test_random_graphs(provider):
    """These reach a provider's own fusions, and its arithmetic on shapes."""
    for seed in range((12 if provider == OPENVINO else 3) * CASE_COUNT):
        model = random_model(seed)
        cpu, session = (outcome(open_on, name, model) for name in (CPU, provider))
        if isinstance(cpu, Exception):
            assert_alike(session, cpu, f"graph {seed}", sums=True)
            continue
        for feeds in random_feeds(model, seed):
            got, want = (outcome(each.run, None, feeds) for each in (session, cpu))
            assert_alike(got, want, f"graph {seed}", sums=True)
