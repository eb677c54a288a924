"""A decoder's KV cache stays where it is on a GPU, and one plan serves all of its tokens."""

import gimbal
import numpy as np
import pytest
from cuda_stand_in import failing, live, on_stand_in, recorded, settings, source_of
from gpu_attention_cases import HEADS, SIZE, reals
from provider_support import CPU, fallbacks, open_on
from support import ROOT, assert_same, make_model, node

pytestmark = pytest.mark.slow
FAST_CUDA = [("CUDAExecutionProvider", {"fast_path": 1, "use_tf32": 0, "enable_cudnn": 0})]
WORDS, WIDTH, KEY_HEADS, CAPACITY = 20, HEADS * SIZE, 2, 12
LAUNCH_OUT_OF_RESOURCES = 701


def decoder(layers, more=(), outputs=""):
    """As onnxruntime-genai's builder writes one, with the lengths worked out from the mask."""
    nodes = [
        node("Gather", "table ids", "x0"),
        node("ReduceSum", "mask one", "count", keepdims=0),
        node("Sub", "count one", "index"),
        node("Cast", "index", "last", to=6),
        node("Shape", "mask", "shape"),
        node("Gather", "shape second", "width"),
        node("Cast", "width", "total", to=6),
    ]
    angles = reals(2 * CAPACITY, SIZE // 2)
    constants = {"table": reals(WORDS, WIDTH), "one": np.int64([1]), "second": np.int64(1)}
    constants |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    constants["w"] = reals(WIDTH, WIDTH + 2 * KEY_HEADS * SIZE) / 8
    heads = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "domain": "com.microsoft"}
    for i in range(layers):
        inputs = f"qkv{i} _ _ past{2 * i} past{2 * i + 1} last total cos sin"
        results = f"x{i + 1} present{2 * i} present{2 * i + 1}"
        nodes += [node("MatMul", f"x{i} w", f"qkv{i}")]
        nodes += [node("GroupQueryAttention", inputs, results, do_rotary=1, **heads)]
    nodes += [node("Tanh", f"x{layers}"), *more]
    pasts = {f"past{i}": ["batch", KEY_HEADS, "past", SIZE] for i in range(2 * layers)}
    feeds = dict.fromkeys(["ids", "mask"], np.int64([[1]])) | dict.fromkeys(pasts, reals(1))
    shapes = {"ids": ["batch", "tokens"], "mask": ["batch", "total"], **pasts}
    presents = " ".join(f"present{i}" for i in range(2 * layers))
    return make_model(nodes, feeds, f"y {presents} {outputs}", constants, shapes=shapes)


class Chat:
    """Each cache is one value, which is bound as its past and as its present."""

    def __init__(self, providers, model, device="cpu", **settings):
        self.session = open_on(providers, model, **settings)
        self.binding, self.length = self.session.io_binding(), 0
        self.binding.bind_output("y")
        self.values = []
        for i in range(len(model.graph.input) - 2):
            zeros = np.zeros((2, KEY_HEADS, CAPACITY, SIZE), np.float32)
            self.values.append(gimbal.OrtValue.ortvalue_from_numpy(zeros, device))
            self.binding.bind_ortvalue_input(f"past{i}", self.values[-1])
            self.binding.bind_ortvalue_output(f"present{i}", self.values[-1])
        self.extras = [output.name for output in model.graph.output[1 + len(self.values) :]]

    def step(self, *words, mask=None):
        mask = np.ones((2, self.length + len(words)), np.int64) if mask is None else mask
        self.binding.bind_cpu_input("ids", np.int64([words, words[::-1]]))
        self.binding.bind_cpu_input("mask", mask)
        for name in ["y", *self.extras]:
            self.binding.bind_output(name)
        self.session.run_with_iobinding(self.binding)
        self.length += len(words)
        y, *others = self.binding.get_outputs()
        return [value.numpy() for value in [y, *others[len(self.values) :]]]

    def caches(self):
        return [value.numpy().copy() for value in self.values]


def assert_in_step(chat, on_cpu, *steps):
    for words in steps:
        assert_same(chat.step(*words), on_cpu.step(*words), atol=1e-4)
        assert_same(chat.caches(), on_cpu.caches(), atol=1e-4)


@pytest.fixture
def gpu(provider):
    return pytest.skip("it has no attention") if provider.is_plain_cuda else provider


@pytest.mark.parametrize("is_on_device", [True, False])
def test_a_prompt_and_its_tokens(provider, gpu, is_on_device):
    model = decoder(2)
    chat = Chat(gpu, model, gpu.device if is_on_device else "cpu")
    assert not fallbacks(chat.session)
    assert_in_step(chat, Chat(CPU, model), (1, 2, 3), (4,), (5,), (6, 7), (8,), (9, 10, 11))


def test_spare_rows_are_not_touched(provider, gpu):
    """A copy would leave zeros there. There are more states than an operator has bits for."""
    chat = Chat(gpu, decoder(17), gpu.device)
    for value in chat.values:
        value.update_inplace(np.full(value.shape(), 7, np.float32))
    chat.step(1, 2)
    chat.step(3)
    for cache in chat.caches():
        assert (cache[:, :, :3] != 7).all()
        assert (cache[:, :, 3:] == 7).all()


@pytest.mark.parametrize("reader", ["Neg", "Shape", "Det"])
def test_another_reader_sees_the_old_cache(provider, gpu, reader):
    """Det runs on the CPU, and a Shape does not stand in the way."""
    late = [node("ReduceMean", "x1", "mean"), node("Add", "past0 mean", "later")]
    square = [node("Reshape", "later squares", "matrices"), node("Det", "matrices", "old")]
    more = {"Neg": [*late, node("Neg", "later", "old")], "Det": late + square}
    model = decoder(1, more.get(reader, [node("Shape", "past0", "old")]), "old")
    model.graph.initializer.add(name="squares", data_type=7, dims=[3], int64_data=[-1, 2, 2])
    assert_in_step(Chat(gpu, model, gpu.device), Chat(CPU, model), (1, 2, 3), (4,), (5,))


@pytest.mark.parametrize("is_on_device", [True, False])
def test_a_bad_run_leaves_the_cache_as_it_was(provider, gpu, is_on_device):
    model = decoder(2)
    chat, on_cpu = Chat(gpu, model, gpu.device if is_on_device else "cpu"), Chat(CPU, model)
    assert_in_step(chat, on_cpu, (1, 2, 3), (4,))
    before = chat.caches()
    for word, mask, words in [
        (5, [[1] * 5, [0] * 5], "seqlens_k -1 is out of range"),
        (5, [[1] * 5, [1000] * 5], "seqlens_k 4999 is out of range"),
        (5, [[1] * (CAPACITY + 1)] * 2, "must fit the capacity of its cache"),
        (5, [[1] * (CAPACITY + 2)] * 2, f"has room for {CAPACITY} tokens"),
        (WORDS, [[1] * 5] * 2, f"index {WORDS} is out of range"),
    ]:
        with pytest.raises(Exception, match=f"INVALID_ARGUMENT.*{words}"):
            chat.step(word, mask=np.int64(mask))
        assert_same(chat.caches(), before, 0, 0)
    assert_in_step(chat, on_cpu, (5,))


def test_a_present_that_outgrows_its_past(provider, gpu):
    """All the inputs but the mask keep their shapes, so only the length tells the runs apart."""
    model = decoder(1)
    session, on_cpu = open_on(gpu, model), open_on(CPU, model)
    feeds = {"ids": np.int64([[3]])} | {f"past{i}": reals(1, KEY_HEADS, 4, SIZE) for i in (0, 1)}
    for total in (3, 4, 5, 4, 1, 5):
        feeds["mask"] = np.ones((1, total), np.int64)
        assert_same(session.run(None, feeds), on_cpu.run(None, feeds), atol=1e-4)


@on_stand_in
def test_a_steady_token_is_one_graph_launch_and_copies_no_cache():
    chat = Chat(FAST_CUDA, decoder(3), "cuda")
    with settings(execute=0):
        chat.step(1, 2, 3)
        with recorded() as first:
            chat.step(4)
        chat.step(5)
        held = live()
        with recorded() as steady:
            for word in range(7):
                chat.step(word)
    work = [call["call"] for call in steady if not call["call"].startswith("cuCtxP")]
    assert work == 7 * ["cuGraphLaunch", "cuStreamSynchronize"]
    assert live() == held
    # The graph holds what the first token did.
    copies = [call["bytes"] for call in first if call["call"].startswith("cuMemcpy")]
    assert 0 < sum(copies) < 2 * KEY_HEADS * CAPACITY * SIZE * 4
    kernels = [source_of(launch) for launch in first.named("cuLaunchKernel")]
    for name, count in {"copy_heads": 0, "place_tokens": 1, "append_tokens": 3}.items():
        text = (ROOT / f"providers/gpu/kernels/{name}.cl").read_text()
        assert sum(text in source for source in kernels) == count


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@on_stand_in
def test_the_cpu_finishes_a_token_that_the_device_gave_up(device):
    model = decoder(2)
    chat, on_cpu = Chat(FAST_CUDA, model, device), Chat(CPU, model)
    assert_in_step(chat, on_cpu, (1, 2, 3))
    with failing("cuLaunchKernel", LAUNCH_OUT_OF_RESOURCES, after=4):
        assert_in_step(chat, on_cpu, (4,))
    assert_in_step(chat, on_cpu, (5,), (6,))
