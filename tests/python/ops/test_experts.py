"""MoE and QMoE on drawn options, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from support import LEVELS, assert_agrees, assert_same, open_session, run, run_ort
from test_attention_operators import Draw, microsoft
from test_quantized_extensions import pack

ROUTER_WEIGHTS = 14


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def gelu(x):
    return x * sigmoid(2 * (2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu2": lambda x: np.maximum(x, 0) ** 2,
    "gelu": gelu,
    "geglu": gelu,
    "silu": lambda x: x * sigmoid(x),
    "identity": lambda x: x,
}


def activate(gates, values, options):
    fusion = options.get("swiglu_fusion")
    if fusion:
        gates, values = (gates[::2], gates[1::2]) if fusion == 1 else np.split(gates, 2)
    if options["activation_type"] != "swiglu":
        return ACTIVATIONS[options["activation_type"]](gates) * values
    limit = options.get("swiglu_limit") or np.inf
    first = np.inf if options.get("swiglu_limit_after_activation") else limit
    gates = np.minimum(gates, first)
    gates = np.minimum(gates * sigmoid(options["activation_alpha"] * gates), limit)
    return gates * (np.clip(values, -limit, limit) + options["activation_beta"])


def mix(x, logits, shares, layers, options):
    """`layers` are the weights and biases of fc1, fc2 and perhaps fc3."""
    rows = np.float64(x).reshape(len(logits), x.shape[-1])
    y = np.zeros_like(rows)
    for token, row in enumerate(rows):
        best = np.argsort(logits[token], kind="stable")[-options["k"] :]
        total = shares[token, best].sum() if options["normalize_routing_weights"] else 1
        for expert in best:
            up, down, *third = ((w[expert], 0 if b is None else b[expert]) for w, b in layers)
            values = third[0][0] @ row + third[0][1] if third else 1
            inner = activate(up[0] @ row + up[1], values, options)
            y[token] += shares[token, expert] / total * (down[0] @ inner + down[1])
    return y.reshape(x.shape).astype(x.dtype)


def draw_options(d, as_ort):
    """`as_ort` keeps to what ONNX Runtime runs on the CPU."""
    names = ["swiglu", "swiglu", "relu", "gelu", "silu", "identity"]
    name = d.choice(names if as_ort else [*names, "geglu", "relu2"])
    options = {"activation_type": name, "normalize_routing_weights": d.integer(0, 1)}
    has_third = not as_ort and name != "relu2" and d.integer(0, 1)
    if name.endswith("glu") and not has_third:
        options["swiglu_fusion"] = 1 if as_ort else d.integer(1, 2)
    if name == "swiglu":
        options |= {"activation_alpha": 1.5, "activation_beta": d.choice([0.0, 1.0])}
        options |= {"swiglu_limit": d.maybe(0.5)}
        options |= {} if as_ort else {"swiglu_limit_after_activation": d.integer(0, 1)}
    return options, has_third


def draw_block(d, hidden, inner, as_ort, dtype):
    """The tokens, the router's logits and softmax, the shapes of the weights, and the options."""
    experts, (options, has_third) = d.choice([1, 3, 20]), draw_options(d, as_ort)
    options["k"] = d.integer(1, min(experts, 4))
    x = d.floats(*d.choice([[d.batch, d.tokens], [d.tokens]]), hidden).astype(dtype)
    logits = (d.floats(x.size // hidden, experts) * 2).round(d.choice([0, 5])).astype(dtype)
    shares = np.exp(np.float64(logits))
    shapes = [
        (inner * (1 + ("swiglu_fusion" in options)), hidden),
        (hidden, inner),
        (inner, hidden),
    ]
    shapes = [(experts, *shape) for shape in shapes[: 2 + has_third]]
    return x, logits, shares / shares.sum(1, keepdims=True), shapes, options


def constants_of(d, operands):
    present = [i for i, x in enumerate(operands) if 1 < i < ROUTER_WEIGHTS and x is not None]
    return d.choice([present, present, present[::2], []])


def float_experts(d, as_ort=False, dtype=np.float32, sizes=None):
    sizes = sizes or (d.choice([1, 24, 70]), d.choice([3, 24, 50]))
    x, logits, shares, shapes, options = draw_block(d, *sizes, as_ort, dtype)
    layers = [
        ((d.floats(*s) / s[2] ** 0.5).astype(dtype), d.maybe(d.floats(*s[:2]).astype(dtype)))
        for s in shapes
    ]
    operands = [x, logits, *(part for layer in layers for part in layer)]
    model, feeds = microsoft("MoE", operands, "y", constant=constants_of(d, operands), **options)
    return model, feeds, [mix(x, logits, shares, layers, options)]


def quantized_layer(d, shape, bits, block, dtype, has_zeros=True):
    """What the weights stand for, and then them, their scales and their zero points."""
    levels, owners = d.rng.integers(0, 2**bits, shape), np.arange(shape[2]) // (block or shape[2])
    blocks = (*shape[:2], owners[-1] + 1)
    scales = (d.floats(*blocks) / 2**bits / shape[2] ** 0.5 * 2).astype(dtype)
    zeros = d.maybe(d.rng.integers(0, 2**bits, blocks)) if has_zeros else None
    centres = 2 ** (bits - 1) if zeros is None else zeros[..., owners]
    real = (levels - centres) * np.float64(scales)[..., owners]
    if zeros is not None:
        zeros = pack(zeros if block else zeros[..., 0], bits)
    return real, pack(levels, bits), scales if block else scales[..., 0], zeros


def quantized_experts(d, as_ort=False, dtype=np.float32):
    block, bits = d.choice([None, 16, 32]), d.choice([2, 4, 4, 8])
    sizes = [d.choice([32, 96] if as_ort else [4, 40, 96]) for _ in range(2)]
    x, logits, shares, shapes, options = draw_block(d, *sizes, as_ort, dtype)
    options |= {"expert_weight_bits": bits, "block_size": block}
    options["fc2_expert_weight_bits"] = None if as_ort else d.maybe(8)
    operands, layers = [x, logits] + [None] * 13, []
    for i, shape in enumerate(shapes):
        own_bits = options.get(f"fc{i + 1}_expert_weight_bits") or bits
        real, *stored, operands[11 + i] = quantized_layer(d, shape, own_bits, block, dtype)
        layers.append((real, d.maybe(d.floats(*shape[:2]).astype(dtype))))
        operands[2 + 3 * i : 5 + 3 * i] = [*stored, layers[-1][1]]
    weights = d.maybe((abs(d.floats(*logits.shape)) + 0.1).astype(dtype))
    operands[ROUTER_WEIGHTS] = weights
    model, feeds = microsoft("QMoE", operands, "y", constant=constants_of(d, operands), **options)
    if weights is None:
        weights, options["normalize_routing_weights"] = shares, 1
    return model, feeds, [mix(x, logits, np.float64(weights), layers, options)]


MAKERS = [float_experts, quantized_experts]


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("seed", range(40))
def test_agrees_with_numpy(make, seed):
    model, feeds, want = make(Draw(seed))
    assert_agrees(model, feeds, lambda *_: want, rtol=1e-3, atol=1e-4)


def test_agrees_with_onnxruntime():
    for seed in range(20):
        model, feeds, _ = float_experts(Draw(seed), as_ort=True)
        assert_same(run(model, feeds), run_ort(model, feeds), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_sixteen_bits(dtype):
    for seed in range(6):
        large = float_experts(Draw(seed), dtype=dtype, sizes=(256, 256))
        for model, feeds, want in (large, quantized_experts(Draw(seed), dtype=dtype)):
            assert_agrees(model, feeds, lambda *_, want=want: want, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("level", [0, 1, 4])
def test_activations_are_rounded_only_where_accuracy_level_allows(level):
    d, options = Draw(0), {"k": 1, "activation_type": "identity", "normalize_routing_weights": 1}
    x, logits = d.floats(5, 64), d.floats(5, 2)
    real, levels, scales, _ = quantized_layer(d, (2, 64, 64), 4, 32, np.float32, has_zeros=False)
    operands = [x, logits, *[levels, scales, None] * 2]
    attributes = {"block_size": 32, "accuracy_level": level, **options}
    (got,) = run(*microsoft("QMoE", operands, "y", constant=(2, 3, 5, 6), **attributes))
    want = mix(x, logits, np.exp(logits), [(real, None)] * 2, options)
    error = np.linalg.norm(got - want) / np.linalg.norm(want)
    assert 1e-4 < error < 2e-2 if level == 4 else error < 1e-5


def scaling_experts(logits, factors=(1, 2, 4, 8), constant=(2, 4), **options):
    """Expert e multiplies a token of ones by factors[e]."""
    up = np.float32(factors)[:, None, None] * np.eye(2, dtype=np.float32)
    operands = [np.ones((len(logits), 2), np.float32), np.float32(logits), up, None, up**0 / 2]
    options = {"k": 2, "normalize_routing_weights": 1} | options
    return microsoft("MoE", operands, "y", constant=constant, **options)


@pytest.mark.parametrize("constant", [(), (2, 4)])
def test_an_expert_that_is_not_chosen_has_no_say(constant):
    logits = [[0, 0, -1, -1], [-np.inf, 0, -np.inf, -np.inf], [np.nan, 1, 2, 0], [3e38, 0, 0, 0]]
    model, feeds = scaling_experts(logits, (1, 2, 4, np.nan), constant)
    for level in LEVELS:
        assert_same(run(model, feeds, level)[0][:, 0], np.float32([1.5, 2, np.nan, 1]))


def test_no_tokens():
    assert run(*scaling_experts(np.zeros((0, 4))))[0].shape == (0, 2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"k": 5}, "only 4 experts"),
        ({"use_sparse_mixer": 1}, "use_sparse_mixer"),
        ({"activation_type": "swiglu"}, "either swiglu_fusion or fc3"),
        ({"swiglu_fusion": 1}, "needs the activation swiglu"),
        ({"activation_type": "swiglu", "swiglu_fusion": 1}, "fc1_experts_weights.* 2 and 4"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(Exception, match=words):
        run(*scaling_experts([[0, 1, 2, 3]], **options))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"quant_type": "fp4"}, "quant_type"),
        ({"weights_prepacked": 1}, "weights_prepacked"),
        ({"expert_weight_bits": 3}, "3 bits"),
        ({"block_size": 24}, "power of two"),
    ],
)
def test_formats_that_are_refused(options, words):
    levels, scales = np.zeros((1, 2, 1), np.uint8), np.ones((1, 2), np.float32)
    operands = [scales, scales[:, :1], levels, scales, None, levels, scales]
    with pytest.raises(Exception, match=words):
        open_session(microsoft("QMoE", operands, "y", **options)[0])
