"""Tiny language models inside search operators, with the operands that the converters write."""

import numpy as np
from support import node

from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

MICROSOFT = "com.microsoft"
VOCABULARY, WIDTH, HEADS, LAYERS, FEATURES = 80, 32, 2, 2, 5
PADDING, START, END, FIRST_TIMESTAMP = 0, 12, 11, 18
SIZE = WIDTH // HEADS
GREEDY_INPUTS = (
    "input_ids max_length min_length repetition_penalty vocab_mask prefix_vocab_mask "
    "attention_mask presence_mask seed"
)
BEAM_INPUTS = (
    "input_ids max_length min_length num_beams num_return_sequences length_penalty "
    "repetition_penalty vocab_mask prefix_vocab_mask attention_mask decoder_input_ids "
    "logits_processor cross_qk_layer_head extra_decoding_ids temperature"
)
SPEECH_TOKENS = {
    "translate_token_id": 13,
    "transcribe_token_id": 14,
    "start_of_lm_token_id": 15,
    "no_speech_token_id": 16,
    "no_timestamps_token_id": 17,
    "beginning_timestamp_token_id": FIRST_TIMESTAMP,
}


def weights():
    random = np.random.default_rng(0)
    shapes = {
        "words": (VOCABULARY, WIDTH),
        "places": (64, WIDTH),
        "hearing": (FEATURES, WIDTH),
        "head": (WIDTH, VOCABULARY),
        "preference": (VOCABULARY,),
        "no_bias": (3 * WIDTH,),
        **{f"packed_{i}": (WIDTH, 3 * WIDTH) for i in range(LAYERS)},
        **{f"{part}_{i}": (WIDTH, WIDTH) for part in "qkvc" for i in range(LAYERS)},
    }
    values = {name: random.normal(0, 0.35, shape) for name, shape in shapes.items()}
    values["no_bias"] *= 0
    values["preference"][END] = 2.5  # So that sequences end at various lengths
    values["preference"][FIRST_TIMESTAMP:] += np.linspace(1, -12, VOCABULARY - FIRST_TIMESTAMP)
    arrays = {name: np.float32(value) for name, value in values.items()}
    arrays |= {"by_head": np.int64([0, 0, HEADS, SIZE]), "one": np.int64([1])}
    arrays |= {"last": np.int64([-1]), "past_last": np.int64([1000])}
    return [numpy_helper.from_array(value, name) for name, value in arrays.items()]


def integers(name, *shape):
    return helper.make_tensor_value_info(name, TensorProto.INT32, shape)


def floats(name, *shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def caches(prefix, kind):
    return [
        floats(f"{prefix}_{part}_{kind}_{i}", "rows", HEADS, f"{prefix}_{kind}", SIZE)
        for i in range(LAYERS)
        for part in ("key", "value")
    ]


def length_inputs(count):
    """None for caches that grow; else the past length, and perhaps what beams need."""
    return [
        integers("past_sequence_length", 1),
        integers("beam_width", 1),
        integers("cache_indirection", "entries", "beams", "capacity"),
    ][:count]


LOGITS = floats("logits", "rows", "tokens", VOCABULARY)
HEAD = [
    node("Tanh", f"x{LAYERS}", "squashed"),
    node("MatMul", "squashed head", "raw"),
    node("Add", "raw preference", "logits"),
]


def gpt_body(lengths):
    nodes = [
        node("Gather", "words input_ids", "embedded"),
        node("Gather", "places position_ids", "placed"),
        node("Add", "embedded placed", "x0"),
    ]
    for i in range(LAYERS):
        operands = f"x{i} packed_{i} no_bias attention_mask past_{i}"
        nodes += [
            node(
                "Attention",
                operands + " _ past_sequence_length" * bool(lengths),
                f"mixed_{i} present_{i}",
                domain=MICROSOFT,
                num_heads=HEADS,
                unidirectional=1,
                past_present_share_buffer=int(lengths > 0),
            ),
            node("Add", f"x{i} mixed_{i}", f"x{i + 1}"),
        ]
    inputs = [integers(name, "rows", "tokens") for name in ("input_ids", "position_ids")]
    inputs.append(integers("attention_mask", "rows", "total"))
    inputs += [floats(f"past_{i}", 2, "rows", HEADS, "past", SIZE) for i in range(LAYERS)]
    presents = [floats(f"present_{i}", 2, "rows", HEADS, "total", SIZE) for i in range(LAYERS)]
    return helper.make_graph(
        nodes + HEAD, "decoder", inputs + length_inputs(lengths), [LOGITS, *presents]
    )


def self_attention(i, past, lengths):
    operands = f"q{i} k{i} v{i}"
    results = f"own{i} present_key_self_{i} present_value_self_{i}"
    common = {"domain": MICROSOFT, "num_heads": HEADS}
    kept = f"{past}_key_self_{i} {past}_value_self_{i}"
    if lengths:
        operands += f" _ _ {kept} past_sequence_length beam_width cache_indirection"
        return node(
            "DecoderMaskedMultiHeadAttention",
            operands,
            results,
            past_present_share_buffer=1,
            **common,
        )
    if past == "past":
        return node("MultiHeadAttention", f"{operands} _ _ _ {kept}", results, **common)
    return node("MultiHeadAttention", operands, results, unidirectional=1, **common)


def decoding(tokens, prefix, mask, lengths=0):
    """The layers of a decoder. `prefix` is "present" where the encoder has just made its caches."""
    nodes = [node("Gather", f"words {tokens}", "x0")]
    for i in range(LAYERS):
        nodes += [node("MatMul", f"x{i} {part}_{i}", f"{part}{i}") for part in "qkv"]
        crossed = f"own{i} {prefix}_key_cross_{i} {prefix}_value_cross_{i} _ {mask}"
        nodes += [
            self_attention(i, prefix, lengths),
            node("MultiHeadAttention", crossed, f"heard{i}", domain=MICROSOFT, num_heads=HEADS),
            node("Sum", f"x{i} own{i} heard{i}", f"x{i + 1}"),
        ]
    return nodes + HEAD


def cross_caches():
    nodes = []
    for i in range(LAYERS):
        for part, matrix in ("key", "c"), ("value", "v"):
            name = f"present_{part}_cross_{i}"
            nodes += [
                node("MatMul", f"encoder_hidden_states {matrix}_{i}", f"{name}_flat"),
                node("Reshape", f"{name}_flat by_head", f"{name}_split"),
                node("Transpose", f"{name}_split", name, perm=[0, 2, 1, 3]),
            ]
    return nodes


def encoder_body(family):
    if family == "whisper":
        inputs, mask = [floats("encoder_input_ids", "rows", "source", FEATURES)], "_"
        nodes = [node("MatMul", "encoder_input_ids hearing", "encoder_hidden_states")]
    else:
        mask = "encoder_attention_mask"
        inputs = [integers(name, "rows", "source") for name in ("encoder_input_ids", mask)]
        nodes = [node("Gather", "words encoder_input_ids", "encoder_hidden_states")]
    nodes += cross_caches()
    if family == "t5":
        return helper.make_graph(nodes, "encoder", inputs, caches("present", "cross"))
    inputs.append(integers("decoder_input_ids", "rows", "tokens"))
    outputs = [LOGITS, floats("encoder_hidden_states", "rows", "source", WIDTH)]
    outputs += caches("present", "self") + caches("present", "cross")
    nodes += decoding("decoder_input_ids", "present", mask)
    return helper.make_graph(nodes, "encoder", inputs, outputs)


def decoder_body(family, lengths):
    """The older T5 takes everything that a decoder can: all tokens, the source and its states."""
    mask = "_" if family == "whisper" else "encoder_attention_mask"
    inputs = [integers("input_ids", "rows", 1)]
    nodes = decoding("input_ids", "past", mask, lengths)
    if family == "old t5":
        inputs = [integers("input_ids", "rows", "tokens")]
        inputs.append(integers("encoder_input_ids", "rows", "source"))
        nodes = [
            node("Slice", "input_ids last past_last one", "newest"),
            *decoding("newest", "past", mask, lengths)[:-1],
            node("Gather", "words encoder_input_ids", "read"),
            node("Mul", "read encoder_hidden_states", "squares"),
            node("ReduceMean", "squares", "summary", axes=[1]),
            node("MatMul", "summary head", "leaning"),
            node("Sum", "raw preference leaning", "logits"),
        ]
    if family != "whisper":
        inputs.append(integers(mask, "rows", "source"))
    if family == "old t5":
        inputs.append(floats("encoder_hidden_states", "rows", "source", WIDTH))
    inputs += caches("past", "self") + caches("past", "cross") + length_inputs(lengths)
    return helper.make_graph(nodes, "decoder", inputs, [LOGITS, *caches("present", "self")])


def bodies(family, lengths):
    if family.endswith("gpt"):
        opening = {"init_decoder": gpt_body(lengths)} if family == "opened gpt" else {}
        return {"decoder": gpt_body(lengths), **opening}
    return {
        "encoder": encoder_body(family),
        "decoder": decoder_body(family, lengths),
        "model_type": 2 if family == "whisper" else 1,
        "decoder_start_token_id": START,
    }


def place_weights(graph):
    """ONNX Runtime wants a weight that lies outside to be read, and declared, by every body."""
    inner = [attribute.g for attribute in graph.node[0].attribute if attribute.HasField("g")]
    for weight in weights():
        readers = [g for g in inner if any(weight.name in step.input for step in g.node)]
        for holder in readers if len(readers) < len(inner) else [graph]:
            holder.initializer.append(weight)
        for body in readers if len(readers) == len(inner) else []:
            info = helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
            body.value_info.append(info)


def search_model(op_type, family, feeds, outputs="sequences", lengths=0, **attributes):
    """The node gets the inputs that `feeds` has, which are declared with open sizes."""
    order = (BEAM_INPUTS if "Beam" in op_type else GREEDY_INPUTS).split()
    order = order[: 1 + max(order.index(name) for name in feeds)]
    stated = {"eos_token_id": END, "pad_token_id": PADDING} | bodies(family, lengths)
    stated |= SPEECH_TOKENS if op_type == "WhisperBeamSearch" else {}
    operands = " ".join(name if name in feeds else "_" for name in order)
    search = node(op_type, operands, outputs, domain=MICROSOFT, **(stated | attributes))
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(value.dtype), [None] * value.ndim
        )
        for name, value in feeds.items()
    ]
    results = [ValueInfoProto(name=name) for name in search.output if name]
    for result in results:
        is_integer = result.name == "sequences"
        result.type.tensor_type.elem_type = TensorProto.INT32 if is_integer else TensorProto.FLOAT
    graph = helper.make_graph([search], "search", inputs, results)
    place_weights(graph)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def self_contained(op_type, family, attributes, **inputs):
    """The operands and attributes of a node whose bodies hold all their weights."""
    feeds = search_feeds(op_type, family, **inputs)
    graph = search_model(op_type, family, feeds, **attributes).graph
    for body in (attribute.g for attribute in graph.node[0].attribute if attribute.HasField("g")):
        body.initializer.extend(graph.initializer)
    stated = {a.name: helper.get_attribute_value(a) for a in graph.node[0].attribute}
    return [feeds.get(name) for name in graph.node[0].input], stated


def search_feeds(op_type, family, entries=3, seed=0, **more):
    """Numbers among `more` become tensors of one element, and None leaves an input out."""
    random = np.random.default_rng(seed)
    source = random.integers(1, END, (entries, 4), np.int32)
    source[1:, 0] = source[2:, 2] = PADDING
    if family == "whisper":
        source = random.normal(size=(entries, 6, FEATURES)).astype(np.float32)
    feeds = {"input_ids": source, "max_length": 16, "min_length": 0}
    if "Beam" in op_type:
        feeds |= {"num_beams": 3, "num_return_sequences": 2, "length_penalty": 1.0}
    kinds = {int: np.int32, float: np.float32}
    return {
        name: np.array([value], kinds[type(value)]) if type(value) in kinds else value
        for name, value in (feeds | more).items()
        if value is not None
    }
