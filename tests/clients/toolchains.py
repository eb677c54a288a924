"""Converting, optimizing, quantizing and serving a model, with tools made for ONNX Runtime."""

import importlib.metadata
import multiprocessing
from collections import Counter

import numpy as np
from applications import embedder
from tasks import ROOT, SENTENCE, TEXTS, engines, task

import onnx

DIGITS = ROOT / "examples/digits/digits.onnx"
IMAGES = np.load(DIGITS.with_name("batch.npy"))[:, None]


def runner(model, feeds, options=None):
    import onnxruntime as ort

    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = ort.InferenceSession(source, options)
    return lambda: session.run(None, feeds)


def classifier(model, options=None):
    return runner(model, {"image": IMAGES[0]}, options)


def count_operators(path, *names):
    counts = Counter(node.op_type for node in onnx.load(path).graph.node)
    assert all(counts[name] for name in names)
    return [counts[name] for name in names]


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@task()
def optimum_optimizer(minilm):
    """It looks for its patterns in a graph that the runtime has saved."""
    from optimum.onnxruntime import AutoOptimizationConfig, ORTOptimizer

    folder = ORTOptimizer.from_pretrained(minilm).optimize(AutoOptimizationConfig.O2(), "fused")
    fused = count_operators(folder / "model_optimized.onnx", "Attention", "SkipLayerNormalization")
    embed = embedder(folder, minilm)
    return lambda: (fused, embed())


@task(tolerance=0.02, also_without_ort=True)
def static_quantization():
    from onnxruntime.quantization import CalibrationDataReader, quant_pre_process, quantize_static

    class Images(CalibrationDataReader):
        feeds = ({"image": image} for image in IMAGES)

        def get_next(self):
            return next(self.feeds, None)

    quant_pre_process(DIGITS, "prepared.onnx")
    quantize_static("prepared.onnx", "int8.onnx", Images())
    count_operators("int8.onnx", "QuantizeLinear")
    return classifier("int8.onnx")


@task(tolerance=0.02)
def dynamic_quantization():
    import torch
    from onnxruntime.quantization import quantize_dynamic

    torch.manual_seed(0)
    layers, x = torch.nn.LSTM(24, 48, 2, bidirectional=True), noise(9, 3, 24)
    torch.onnx.export(layers, (torch.from_numpy(x),), "lstm.onnx", input_names=["x"], dynamo=False)
    quantize_dynamic("lstm.onnx", "int8.onnx", reduce_range=True)
    count_operators("int8.onnx", "DynamicQuantizeLSTM")
    return runner("int8.onnx", {"x": x})


@task(also_without_ort=True)
def int4_quantization():
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        project (float[n,256] x) => (float[n,48] y) { y = MatMul (x, w) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(256, 48) / 16, "w"))
    quantizer = MatMulNBitsQuantizer(model, block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file("int4.onnx")
    count_operators("int4.onnx", "MatMulNBits")
    return runner("int4.onnx", {"x": noise(3, 256)})


@task(also_without_ort=True)
def backend():
    import onnxruntime.backend

    prepared = onnxruntime.backend.prepare(str(DIGITS))
    return lambda: prepared.run(IMAGES[0])


@task()
def output_sizes():
    """Exporters leave symbols on sizes that are fixed, where clients read the number of classes."""
    import onnxruntime as ort

    model = onnx.load(DIGITS)
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_param = "classes"
    session = ort.InferenceSession(model.SerializeToString())
    return lambda: session.get_outputs()[0].shape


@task()
def ort_format(converted):
    return classifier(converted / "digits.ort")


@task()
def shared_weights():
    """A server that holds many sessions gives them one arena, and weights of its own."""
    import onnxruntime as ort

    kind = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = ort.OrtMemoryInfo("Cpu", kind, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg(0, -1, -1, -1))
    options, bias = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(30 * noise(10))
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_initializer("head.2.bias", bias)
    classify = classifier(DIGITS, options)
    return lambda: (classify(), bias.numpy())


def run_custom_operator(library, domain, graph, feeds):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.register_custom_ops_library(str(library))
    header = f'<ir_version: 8, opset_import: ["": 17, "{domain}": 1]>'
    return runner(onnx.parser.parse_model(header + graph), feeds, options)


@task()
def extensions():
    from onnxruntime_extensions import get_library_path

    graph = "upper (string[n] x) => (string[n] y) { y = ai.onnx.contrib.StringUpper (x) }"
    return run_custom_operator(get_library_path(), "ai.onnx.contrib", graph, {"x": TEXTS})


@task()
def extensions_tokenizer(published_minilm):
    """A tokenizer that is made of custom operators, and an operator that is written in Python."""
    import onnxruntime_extensions as ortx
    from transformers import AutoTokenizer

    @ortx.onnx_op(op_type="Reversed", inputs=[ortx.PyOp.dt_int64], outputs=[ortx.PyOp.dt_int64])
    def reverse(ids):
        return ids[::-1].copy()

    tokenizer = AutoTokenizer.from_pretrained(published_minilm)
    model, _ = ortx.gen_processing_models(tokenizer, pre_kwargs={})
    encode = ortx.OrtPyFunction.from_model(model)
    header = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.contrib": 1]>'
    graph = "turn (int64[n] x) => (int64[n] y) { y = ai.onnx.contrib.Reversed (x) }"
    reversing = ortx.OrtPyFunction.from_model(onnx.parser.parse_model(header + graph))
    return lambda: reversing(encode([SENTENCE])[0]).tolist()


@task()
def own_operator(compiled):
    graph = "shifted (float[n,4] x) => (float[n,4] y) { y = tests.Shift <by = 0.25> (x) }"
    return run_custom_operator(compiled / "shift.so", "tests", graph, {"x": noise(3, 4)})


def customers():
    """A table with gaps in its numbers, and one of three classes for each row."""
    import pandas

    rows = pandas.DataFrame(noise(400, 2), columns=["age", "spend"])
    classes = np.digitize(rows.age + rows.spend, [-0.6, 0.6])
    rows.loc[::13, "age"] = np.nan
    rows["city"] = np.resize(np.array(["oslo", "lima", "pune"], object), len(rows))
    return rows, classes


@task()
def class_probabilities():
    """A converted classifier gives a dict for each row."""
    from skl2onnx import to_onnx
    from sklearn.linear_model import LogisticRegression

    x = noise(2000, 6)
    return runner(to_onnx(LogisticRegression().fit(x, x[:, :3].argmax(1)), x), {"X": x})


@task()
def sklearn_pipeline():
    from skl2onnx import to_onnx
    from sklearn import compose, ensemble, impute, pipeline, preprocessing

    rows, classes = customers()
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = compose.make_column_transformer(
        (numbers, ["age", "spend"]), (preprocessing.OneHotEncoder(), ["city"])
    )
    whole = pipeline.make_pipeline(columns, ensemble.RandomForestClassifier(20, random_state=0))
    feeds = {name: rows[[name]].to_numpy() for name in rows}
    return runner(to_onnx(whole.fit(rows, classes), rows), feeds)


@task()
def lightgbm():
    from lightgbm import LGBMClassifier
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    rows, classes = customers()
    x = rows[["age", "spend"]].to_numpy()
    trees = LGBMClassifier(n_estimators=30, n_jobs=1, verbose=-1).fit(x, classes % 2)
    ports = [("x", FloatTensorType([None, 2]))]
    return runner(convert_lightgbm(trees, initial_types=ports), {"x": x})


@task(also_without_ort=True)
def torch_export():
    import torch
    from torch.onnx import testing

    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()
    x = torch.from_numpy(noise(2, 7, 32))
    program = torch.onnx.export(layer, (x,), dynamo=True, verbose=False)
    testing.assert_onnx_program(program)
    return lambda: program(x)[0].numpy()


def classify_and_tell_engines():
    return classifier(DIGITS)(), engines()


@task(also_without_ort=True)
def spawned_worker():
    """The workers of DataLoader and uvicorn start afresh."""
    _, here = classify_and_tell_engines()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        scores, there = pool.apply(classify_and_tell_engines)
    assert there == here
    return lambda: scores


@task(also_without_ort=True)
def metadata():
    """Clients look there to see whether a runtime is installed."""
    import onnxruntime

    return lambda: importlib.metadata.version("onnxruntime") == onnxruntime.__version__
