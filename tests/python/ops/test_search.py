"""BeamSearch, WhisperBeamSearch, GreedySearch and Sampling, against ONNX Runtime."""

import threading
from pathlib import Path

import numpy as np
import pytest
from model_files import save_optimized
from search_models import (
    FIRST_TIMESTAMP,
    PADDING,
    SPEECH_TOKENS,
    START,
    VOCABULARY,
    search_feeds,
    search_model,
)
from support import assert_same, gimbal, open_session, run, run_ort

from onnx import helper, numpy_helper

BEAM, WHISPER, GREEDY, SAMPLING = "BeamSearch", "WhisperBeamSearch", "GreedySearch", "Sampling"
BEAMS = [(BEAM, f) for f in ("gpt", "opened gpt", "t5", "old t5", "whisper")]
BEAMS.append((WHISPER, "whisper"))
SCORED = "sequences sequences_scores"


def mask(*shape):
    return np.int32(np.random.default_rng(1).random(shape) < 0.7)


def run_each_on_ort(model, feeds):
    """In a batch, ONNX Runtime lets the scores of earlier entries end a later one."""
    batched = {name for name, value in feeds.items() if value.ndim > 1}
    entries = [
        run_ort(model, feeds | {name: feeds[name][i : i + 1] for name in batched})
        for i in range(len(feeds["input_ids"]))
    ]
    return [np.concatenate(parts, axis=parts[0].ndim // 4) for parts in zip(*entries, strict=True)]


def assert_matches(model, feeds, want=None):
    want = want or (run_each_on_ort if "num_beams" in feeds else run_ort)(model, feeds)
    assert_same(run(model, feeds, "ORT_DISABLE_ALL"), want, atol=1e-4)
    assert_same(run(model, feeds, threads=2), want, atol=1e-4)
    return want


def padded_after_the_last_ends(sequences, prompt=4):
    """ONNX Runtime leaves what follows unwritten."""
    ends = (sequences[:, prompt:] == PADDING).all(axis=0)
    sequences[:, prompt + (ends.argmax() if ends.any() else len(ends)) :] = PADDING
    return [sequences]


@pytest.mark.parametrize("early_stopping", [0, 1])
@pytest.mark.parametrize(("op_type", "family"), BEAMS)
def test_beams_end_at_different_lengths(op_type, family, early_stopping):
    lengths = set()
    feeds = search_feeds(op_type, family)
    model = search_model(op_type, family, feeds, SCORED, early_stopping=early_stopping)
    for seed, (beams, penalty) in enumerate([(1, 1.0), (2, 0.3), (3, 1.0), (5, 2.0)]):
        sizes = {"num_beams": beams, "num_return_sequences": beams, "length_penalty": penalty}
        feeds = search_feeds(op_type, family, entries=1 + seed % 2 * 4, seed=seed, **sizes)
        lengths |= set((assert_matches(model, feeds)[0] != PADDING).sum(axis=-1).flat)
    assert len(lengths) > 3


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        ({"min_length": 13}, {}),
        ({"repetition_penalty": 1.7}, {}),
        ({"vocab_mask": mask(VOCABULARY)}, {}),
        ({"prefix_vocab_mask": mask(3, VOCABULARY)}, {}),
        ({"attention_mask": np.int32([[1, 0, 1, 1], [1, 1, 1, 1], [0, 1, 0, 1]])}, {}),
        ({"min_length": 14}, {"no_repeat_ngram_size": 1}),
        ({"min_length": 14}, {"no_repeat_ngram_size": 2}),
    ],
    ids=lambda given: " ".join(given),
)
@pytest.mark.parametrize(("op_type", "family"), [(BEAM, "gpt"), (BEAM, "t5"), (GREEDY, "gpt")])
def test_an_option_changes_the_result_as_in_onnx_runtime(op_type, family, inputs, attributes):
    outputs = SCORED if op_type == BEAM else "sequences"
    feeds = search_feeds(op_type, family, **({"min_length": 8} | inputs))
    model = search_model(op_type, family, feeds, outputs, **attributes)
    want = (run_each_on_ort if op_type == BEAM else run_ort)(model, feeds)
    assert_matches(model, feeds, want if op_type == BEAM else padded_after_the_last_ends(*want))
    plain = feeds if attributes else search_feeds(op_type, family, min_length=8)
    without = run(search_model(op_type, family, plain, outputs), plain)
    assert not np.array_equal(without[-1], want[-1])


@pytest.mark.parametrize(("op_type", "family"), [(BEAM, "gpt"), (BEAM, "t5"), (WHISPER, "whisper")])
def test_the_scores_of_every_token(op_type, family):
    feeds = search_feeds(op_type, family, entries=1, max_length=30, repetition_penalty=1.2)
    model = search_model(op_type, family, feeds, "sequences _ scores", early_stopping=1)
    (sequences, got), (wanted_sequences, want) = run(model, feeds), run_ort(model, feeds)
    steps = np.count_nonzero(got.any(axis=(1, 2, 3)))
    assert got.shape == want.shape
    assert (sequences != PADDING).sum(axis=-1).max() - 4 <= steps
    assert_same([sequences, got[:steps]], [wanted_sequences, want[:steps]], atol=1e-4)


@pytest.mark.parametrize("prompt", [[3, 14], [FIRST_TIMESTAMP + 3], [FIRST_TIMESTAMP, 3, 22]])
@pytest.mark.parametrize("temperature", [1.0, 0.6])
def test_whisper_takes_a_prompt_and_keeps_timestamps_in_order(temperature, prompt):
    prompt = np.int32([[START, *prompt]] * 3)
    more = {"decoder_input_ids": prompt, "temperature": temperature, "min_length": 12}
    feeds = search_feeds(WHISPER, "whisper", logits_processor=1, **more)
    model = search_model(WHISPER, "whisper", feeds, f"{SCORED} scores")
    (sequences, sums, scores), want = run(model, feeds), run_each_on_ort(model, feeds)
    steps = 12 - prompt.shape[1]  # In which no entry can end
    assert_same([sequences, sums, scores[:steps]], [*want[:2], want[2][:steps]], atol=1e-4)
    assert not np.array_equal(sequences, run(model, feeds | {"logits_processor": np.int32([0])})[0])


def test_the_probability_of_no_speech():
    """ONNX Runtime leaves this output unwritten, but its first scores are the logarithms."""
    feeds = search_feeds(WHISPER, "whisper")
    model = search_model(WHISPER, "whisper", feeds, "sequences _ scores _ silence")
    first = run_ort(model, feeds)[1][0, :, 0, SPEECH_TOKENS["no_speech_token_id"]]
    assert_same(run(model, feeds)[2], np.exp(first), atol=0)


def test_one_token_after_whispers_prompt():
    """ONNX Runtime fails on this, so its first scores of a longer search tell the token."""
    feeds = search_feeds(WHISPER, "whisper", min_length=5)
    model = search_model(WHISPER, "whisper", feeds, "sequences _ scores")
    best = run_ort(model, feeds)[1][0, :, 0].argmax(axis=-1)
    got = run(model, feeds | {"max_length": np.int32([2])})[0]
    assert got[:, 0].tolist() == [[START, token] for token in best]


@pytest.mark.parametrize(
    "attributes",
    [
        {"top_p": 1.0},
        {"top_p": 0.7, "temperature": 2.0, "min_tokens_to_keep": 1},
        {"top_p": 0.01, "min_tokens_to_keep": 4},
        {"top_p": 0.6, "custom": 1},
        {"top_p": 0.5, "filter_value": 1.0, "min_tokens_to_keep": 1},
    ],
    ids=str,
)
def test_a_seed_draws_what_it_does_in_onnx_runtime(attributes):
    texts = set()
    for seed in None, 7, 2**31 - 2:
        feeds = search_feeds(SAMPLING, "gpt", min_length=16, repetition_penalty=1.1)
        feeds |= {} if seed is None else {"seed": np.int32([seed])}
        model = search_model(SAMPLING, "gpt", feeds, **attributes)
        texts.add(assert_matches(model, feeds)[0].tobytes())
    assert len(texts) == 3


def test_the_presence_penalty_lowers_the_logits_of_the_masked_tokens():
    """ONNX Runtime gives it all to the first token, so its model has it among the weights."""
    present = mask(1, VOCABULARY)
    feeds = search_feeds(SAMPLING, "gpt", min_length=16)
    lowered = search_model(SAMPLING, "gpt", feeds, top_p=1.0)
    bias = next(t for t in lowered.graph.initializer if t.name == "preference")
    bias.raw_data = np.float32(numpy_helper.to_array(bias) - 3 * present[0]).tobytes()
    want = run_ort(lowered, feeds)
    feeds["presence_mask"] = present.repeat(3, axis=0)
    model = search_model(SAMPLING, "gpt", feeds, top_p=1.0, presence_penalty=3.0)
    assert_matches(model, feeds, want)


@pytest.mark.parametrize("beams", [1, 4])
@pytest.mark.parametrize(
    ("family", "lengths"), [("gpt", 1), ("opened gpt", 3), ("t5", 3), ("old t5", 3), ("whisper", 3)]
)
def test_caches_of_a_fixed_size_give_what_growing_ones_do(family, lengths, beams):
    """ONNX Runtime runs those only on GPUs."""
    feeds = search_feeds(BEAM, family, num_beams=beams, num_return_sequences=beams, min_length=8)
    want = run_each_on_ort(search_model(BEAM, family, feeds, SCORED), feeds)
    assert_matches(search_model(BEAM, family, feeds, SCORED, lengths), feeds, want)


@pytest.mark.parametrize("is_read_otherwise", [False, True])
def test_beams_share_the_sources_caches_if_only_attention_reads_them(is_read_otherwise, tmp_path):
    feeds = search_feeds(BEAM, "t5", num_beams=5)
    model = search_model(BEAM, "t5", feeds, SCORED)
    decoder = next(a.g for a in model.graph.node[0].attribute if a.name == "decoder")
    crossing = next(step for step in decoder.node if "past_key_cross_1" in step.input)
    if is_read_otherwise:
        crossing.input[1] = "doubled"
        decoder.node.insert(0, helper.make_node("Add", ["past_key_cross_1"] * 2, ["doubled"]))
    assert_matches(model, feeds)
    options = gimbal.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = gimbal.InferenceSession(model.SerializeToString(), options)
    session.run(None, feeds)
    assert ("BeamAttention" in Path(session.end_profiling()).read_text()) != is_read_otherwise


def test_logits_beyond_vocab_size_are_padding():
    allowed = np.int32(np.arange(VOCABULARY) < 13)
    feeds = search_feeds(GREEDY, "gpt", min_length=16)
    masked = feeds | {"vocab_mask": allowed}
    want = run_ort(search_model(GREEDY, "gpt", masked), masked)
    assert_matches(search_model(GREEDY, "gpt", feeds, vocab_size=13), feeds, want)


@pytest.mark.parametrize("family", ["gpt", "t5", "whisper"])
def test_onnx_runtime_runs_the_saved_model(family, tmp_path):
    feeds = search_feeds(BEAM, family)
    model = search_model(BEAM, family, feeds, SCORED)
    assert_same(run_ort(save_optimized(model, tmp_path), feeds), run_ort(model, feeds), atol=1e-4)


@pytest.mark.parametrize("op_type", [BEAM, GREEDY, SAMPLING])
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_logits_that_are_no_numbers_still_give_tokens(op_type, odd):
    feeds = search_feeds(op_type, "gpt")
    model = search_model(op_type, "gpt", feeds)
    bias = next(t for t in model.graph.initializer if t.name == "preference")
    bias.raw_data = np.full(VOCABULARY, odd, np.float32).tobytes()
    (sequences,) = run(model, feeds)
    assert ((sequences >= 0) & (sequences < VOCABULARY)).all()


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ({"max_length": 4}, "max_length is 4, but must be from 5 to 4096"),
        ({"max_length": np.int32([9, 9])}, "max_length .* one element"),
        ({"num_beams": 0}, "num_beams is 0"),
        ({"num_return_sequences": 4}, "num_return_sequences is 4, but must be from 1 to 3"),
        ({"repetition_penalty": 0.0}, "repetition_penalty is 0"),
        ({"vocab_mask": mask(7)}, r"vocab_mask is int32 \[7\], but must be int32 \[80\]"),
        ({"prefix_vocab_mask": mask(2, VOCABULARY)}, r"prefix_vocab_mask .* \[3,80\]"),
        ({"attention_mask": mask(3, 5)}, r"attention_mask .* \[3,4\]"),
        ({"input_ids": np.zeros((3, 0), np.int32)}, r"input_ids is int32 \[3,0\]"),
        ({"input_ids": np.full((3, 4), VOCABULARY, np.int32)}, "80 .*Gather.*BeamSearch"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_a_bad_input_is_named_and_the_session_goes_on(bad, words):
    masks = {"vocab_mask": mask(VOCABULARY), "prefix_vocab_mask": mask(3, VOCABULARY)}
    sound = masks | {"attention_mask": mask(3, 4), "repetition_penalty": 1.0}
    feeds = search_feeds(BEAM, "gpt", **sound)
    session = open_session(search_model(BEAM, "gpt", feeds))
    before = session.run(None, feeds)
    with pytest.raises(Exception, match=words):
        session.run(None, search_feeds(BEAM, "gpt", **(sound | bad)))
    assert_same(session.run(None, feeds), before)


@pytest.mark.parametrize(
    ("op_type", "family", "inputs", "more", "words"),
    [
        (WHISPER, "whisper", {}, {"outputs": "sequences _ _ qk"}, "cross_qk"),
        (WHISPER, "whisper", {}, {"decoder_output_cross_qk": 1}, "decoder_output_cross_qk"),
        (WHISPER, "whisper", {"extra_decoding_ids": mask(3, 1)}, {}, "extra_decoding_ids"),
        (WHISPER, "whisper", {"decoder_input_ids": mask(2, 1)}, {}, "decoder_input_ids"),
        (BEAM, "whisper", {"logits_processor": 1}, {}, "beginning_timestamp_token_id"),
        (SAMPLING, "gpt", {}, {"outputs": "sequences kept"}, "filtered_logits"),
        (GREEDY, "t5", {}, {}, "model_type"),
        (GREEDY, "gpt", {}, {"vocab_size": 81}, "only 80 logits"),
        (BEAM, "t5", {}, {"decoder_start_token_id": -1}, "decoder_start_token_id"),
        (BEAM, "t5", {}, {"model_type": 0}, '"encoder" does not go with model_type 0'),
        (BEAM, "t5", {}, {"model_type": 2}, "input 1 must be a cache"),
        (BEAM, "t5", {"num_beams": None}, {}, "num_beams"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(op_type, family, inputs, more, words):
    feeds = search_feeds(op_type, family, **inputs)
    with pytest.raises(Exception, match=words):
        run(search_model(op_type, family, feeds, **more), feeds)


@pytest.mark.parametrize(
    ("body", "output", "words"),
    [("encoder", 1, "decoder's input 7"), ("decoder", 0, "logits"), ("decoder", 2, "input 3")],
)
def test_a_body_that_gives_the_wrong_shape_is_refused(body, output, words):
    feeds = search_feeds(BEAM, "t5")
    model = search_model(BEAM, "t5", feeds)
    graph = next(a.g for a in model.graph.node[0].attribute if a.name == body)
    graph.node.append(helper.make_node("Concat", [graph.output[output].name] * 2, ["two"], axis=0))
    graph.output[output].name = "two"
    with pytest.raises(Exception, match=words):
        run(model, feeds)


def test_a_search_stops_when_it_is_told_to():
    sizes = {"max_length": 4096, "min_length": 4096, "num_beams": 64}
    feeds, options = search_feeds(BEAM, "t5", **sizes), gimbal.RunOptions()
    session = open_session(search_model(BEAM, "t5", feeds))
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(gimbal.Fail, match=r"terminate.*BeamSearch"):
        session.run(None, feeds, options)
