"""String operators and ImageDecoder, against Python's own, the reference or ONNX Runtime."""

import io
import itertools
import re

import numpy as np
import pytest
from PIL import Image
from support import assert_agrees, assert_same, make_model, node, run, run_ort

SEEDS = range(12)


def random_strings(rng, shape, alphabet="ab  ,Éß語", longest=9):
    count = int(np.prod(shape))
    texts = ["".join(rng.choice(list(alphabet), rng.integers(longest))) for _ in range(count)]
    return np.array(texts, object).reshape(shape)


def one_node(op_type, x, outputs="y", **attributes):
    return make_model([node(op_type, "x", outputs, **attributes)], {"x": x}, outputs), {"x": x}


@pytest.mark.parametrize("shapes", [((), ()), ((2, 1, 3), (4, 1)), ((3,), ()), ((0, 2), (1,))])
def test_string_concat(shapes):
    rng = np.random.default_rng(0)
    feeds = {name: random_strings(rng, shape) for name, shape in zip("ab", shapes, strict=True)}
    got = run(make_model([node("StringConcat", "a b")], feeds), feeds)
    assert_same(got, [np.array(feeds["a"] + feeds["b"], object)])


@pytest.mark.parametrize("seed", range(16))
def test_string_split(seed):
    rng = np.random.default_rng(seed)
    x, delimiter = random_strings(rng, (3, 4)), ["", " ", ",", "ab"][seed % 4]
    limit = {"maxsplit": seed // 4 - 1} if seed >= 4 else {}
    rows = [text.split(delimiter or None, **limit) for text in x.flat]
    if not delimiter:  # The specification strips the end too, where Python's maxsplit does not.
        rows = [[piece.rstrip() for piece in row] for row in rows]
    width = max(map(len, rows))
    pieces = np.array([row + [""] * (width - len(row)) for row in rows], object)
    got = run(*one_node("StringSplit", x, "y z", delimiter=delimiter, **limit))
    assert_same(got, [pieces.reshape(3, 4, width), np.int64([*map(len, rows)]).reshape(3, 4)])


@pytest.mark.parametrize(
    "pattern", ["", "a|ab", "a*?b?", r"\w+", "(?i).é.*", "[^,]*$", "(a|b){2,}"]
)
def test_regex_full_match(pattern):
    x = random_strings(np.random.default_rng(0), (20, 20), "aab,É", 4)
    flags = re.ASCII if "\\" in pattern else 0
    want = np.vectorize(lambda text: bool(re.fullmatch(pattern, text, flags)))(x)
    assert want.any()
    assert_same(run(*one_node("RegexFullMatch", x, pattern=pattern)), [want])


@pytest.mark.parametrize(
    "pattern",
    [r"\s", r"\S", r"\v", r"[a\s]", r"[^\S]", r"[]\s]", r"[[:alpha:]\s]", r"\\s", r"\Q\s\E|\s"],
)
def test_white_space_is_that_of_re2(pattern):
    x = np.array([*"a] \t\n\v\f\r\x85\u2028", "\\s"], object)
    model, feeds = one_node("RegexFullMatch", x, pattern=pattern)
    assert_same(run(model, feeds), run_ort(model, feeds))


def test_patterns_that_backtracking_cannot_finish_and_wrong_ones():
    x = np.array(["a" * 100, "a" * 100 + "b"], object)
    assert run(*one_node("RegexFullMatch", x, pattern="(a|aa)*a*b"))[0].tolist() == [False, True]
    for pattern, message in [("(a", "wrong at byte 2"), (r"(a)\1", "back-reference")]:
        with pytest.raises(Exception, match=message):
            run(*one_node("RegexFullMatch", x, pattern=pattern))


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("sensitive", [0, 1])
@pytest.mark.parametrize("stop_words", [[], ["É", "ab"]])
def test_string_normalizer(action, sensitive, stop_words):
    fold = str if sensitive else str.lower
    change = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}[action]
    attributes = {"case_change_action": action, "is_case_sensitive": sensitive}
    attributes |= {"stopwords": stop_words} if stop_words else {}
    for words in (["é", "É", "", "Ab", "ab", "Жук 語"], ["ab"], []):
        kept = [change(word) for word in words if fold(word) not in map(fold, stop_words)]
        got = run(*one_node("StringNormalizer", np.array([words], object), **attributes))
        assert_same(got, [np.array([kept or [""]], object)])


@pytest.mark.parametrize(
    "mode",
    [
        {"tokenexp": "[a-z]+"},
        {"tokenexp": "a|ab|語."},
        {"tokenexp": r"\b\w\w+\b"},
        {"separators": [" ", ",+"]},
        {"separators": ["ab", "b", "É"]},
        {"separators": [""]},
    ],
    ids=str,
)
@pytest.mark.parametrize("mark", [0, 1])
def test_tokenizer(mode, mark):
    rng = np.random.default_rng(mark)
    inputs = [random_strings(rng, shape, longest=14) for shape in [(9,), (2, 3), (0,)]]
    shortest = [1] if mode.get("separators") == [""] else [1, 2]
    for x, count in itertools.product([*inputs, np.array(["", ""], object)], shortest):
        attributes = {"mark": mark, "mincharnum": count, "pad_value": "#", **mode}
        assert_agrees(*one_node("Tokenizer", x, domain="com.microsoft", **attributes), run_ort)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.float32, np.float64, object])
def test_murmur_hash(dtype):
    rng = np.random.default_rng(0)
    x = random_strings(rng, (4, 8)) if dtype is object else rng.integers(999, size=5).astype(dtype)
    for attributes in ({}, {"seed": 42, "positive": 0}):
        assert_agrees(*one_node("MurmurHash3", x, domain="com.microsoft", **attributes), run_ort)


@pytest.mark.parametrize("seed", SEEDS)
def test_tfidf_vectorizer(seed):
    rng = np.random.default_rng(seed)
    levels = [rng.permutation([*itertools.product(range(3), repeat=n)])[: 2 * n] for n in (1, 2, 3)]
    pool = np.concatenate([level.ravel() for level in levels])
    x = rng.integers(4, size=(3, 15)[seed % 2 :])
    shortest = int(rng.integers(1, 4))
    attributes = {
        "mode": ["TF", "IDF", "TFIDF"][seed % 3],
        "min_gram_length": shortest,
        "max_gram_length": int(rng.integers(shortest, 4)),
        "max_skip_count": int(rng.integers(4)),
        "ngram_counts": [0, 2, 10],
        "ngram_indexes": rng.permutation(12).tolist(),
        "weights": rng.random(12).tolist(),
    }
    if seed >= 6:
        x, attributes["pool_strings"] = x.astype(str).astype(object), [*map(str, pool)]
    else:
        attributes["pool_int64s"] = pool.tolist()
    assert_agrees(*one_node("TfIdfVectorizer", x, **attributes), run_ort)


def encode(kind, mode="RGB"):
    pixels = np.random.default_rng(0).integers(256, size=(13, 21, 3), dtype=np.uint8)
    stream = io.BytesIO()
    Image.fromarray(pixels).convert("L" if mode == "I;16" else mode).convert(mode).save(
        stream, kind
    )
    return np.frombuffer(stream.getvalue(), np.uint8)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "PPM", "WEBP"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_image_decoder(kind, mode):
    stream = encode(kind, mode)
    image = Image.open(io.BytesIO(stream.tobytes())).convert("RGB")
    rgb, gray = np.array(image), np.array(image.convert("L"))[..., None]
    for pixel_format, want in {"RGB": rgb, "BGR": rgb[..., ::-1], "Grayscale": gray}.items():
        assert_same(run(*one_node("ImageDecoder", stream, pixel_format=pixel_format)), [want])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "PPM"])
def test_damaged_images_are_empty(kind, capfd):
    for size in (0, 5, 40, -40):
        assert run(*one_node("ImageDecoder", encode(kind)[:size]))[0].shape == (0, 0, 3)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("kind", "cause"), [("PNG", "16 bits"), ("PPM", "16 bits"), ("TIFF", "TIFF")]
)
def test_image_decoder_refuses_what_it_cannot_give(kind, cause):
    with pytest.raises(Exception, match=cause):
        run(*one_node("ImageDecoder", encode(kind, "I;16")))


@pytest.mark.parametrize("locale", ["C", "POSIX"])
def test_the_c_locale_changes_only_ascii(locale):
    feeds = {"x": np.array(["Élan Vital", "ÉTÉ", "été", "The"], object)}
    normalizer = node(
        "StringNormalizer", "x", case_change_action="LOWER", stopwords=["ÉtÉ", "the"], locale=locale
    )
    model = make_model([normalizer], feeds)
    assert (
        run(model, feeds)[0].tolist() == run_ort(model, feeds)[0].tolist() == ["Élan vital", "été"]
    )
