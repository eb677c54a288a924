"""What the stand-in answers to the calls of the TensorRT provider, and the rules that it checks.

The rules are those of NVIDIA's headers. An engine is its ONNX model, which onnx.reference runs in
the host's memory, so this shows that bytes arrive where they should. It is never evidence of what
TensorRT takes, computes, or how fast.
"""

import base64
import ctypes
import json
import math
import os
import threading
import time
import traceback
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from onnx.reference import ReferenceEvaluator

import onnx

FOLDER = Path(os.environ["TENSORRT_STAND_IN"])
LIBRARY = ctypes.CDLL(str(FOLDER / "libcuda.so.1"))
LIBRARY.stand_in_new.restype = ctypes.c_int64
ENUMS = json.loads((FOLDER / "enumerations.json").read_text())
HAS_WEAK_TYPES = "kFP16" in ENUMS["BuilderFlag"]
TYPES = {"float32": "kFLOAT", "float16": "kHALF", "int32": "kINT32", "int64": "kINT64"}
TYPES["bool"] = "kBOOL"
CUDA_ERRORS = {2: b"out of memory"}
PER_THREAD_STREAM, FIRST_CONTEXT = 2, 0x100


class Record:
    """What has happened since the last `reset`, and how the stand-in is to behave."""

    def reset(self):
        self.complaints, self.calls = [], Counter()
        self.builds, self.enqueued = [], []  # Each Config; each run's stream and addresses
        self.failures = {}  # From a call's name to the message with which it fails once
        self.refuses = lambda config: None  # The message with which a build fails
        self.gpu_name, self.build_number, self.parser_error = b"Stand-in", 1, None
        self.host_outputs, self.wrong_types, self.seconds_per_run = set(), set(), 0


record = Record()
record.reset()
objects = {}  # By address
allocations = {}  # From an address to its array and its context, which is None if it is pinned
streams = {}  # From a handle to its context
queues = defaultdict(list)  # Work is done only when its stream is waited for
thread = threading.local()


def text_at(address):
    return ctypes.string_at(address).decode()


def store(address, value, kind=ctypes.c_int64):
    kind.from_address(address).value = value


def member(enum, number):
    return next(name for name, value in ENUMS[enum].items() if value == number)


class Dims(ctypes.Structure):
    _fields_ = (("rank", ctypes.c_int32), ("sizes", ctypes.c_int64 * 8))


def shape_at(address):
    dims = Dims.from_address(address)
    return tuple(dims.sizes[: dims.rank])


def context_stack():
    return thread.__dict__.setdefault("contexts", [])


def current_context():
    assert context_stack(), "the thread has no CUDA context"
    return context_stack()[-1]


def check_device_memory(address, size):
    assert any(
        start <= address <= start + array.size - size and context == current_context()
        for start, (array, context) in list(allocations.items())
    ), f"{size} bytes at {address:#x} are not memory of the current device"


def queue_of(stream):
    if stream == PER_THREAD_STREAM:
        return queues[current_context(), threading.get_ident()]
    assert streams[stream] == current_context(), "the stream is another device's"
    return queues[current_context(), stream]


def allocate(size, context):
    array = np.full(size + 256, 0xFF, np.uint8)
    array = array[-array.ctypes.data % 256 :][:size]
    allocations[array.ctypes.data] = array, context
    return array.ctypes.data


def new_stream(context):
    handle = 16 + len(streams)
    streams[handle] = context
    return handle


def queue_copy(target, source, size, stream, *on_device):
    def work():
        for address in on_device:
            check_device_memory(address, size)
        ctypes.memmove(target, source, size)

    queue_of(stream).append(work)


def finish(queue):
    while queue:
        queue.pop(0)()


class Functions:
    """Those of the driver return None for success. There are two devices."""

    def cuInit(self, flags):
        assert flags == 0

    def cuGetErrorString(self, error, text):
        store(text, CUDA_ERRORS[error], ctypes.c_char_p)

    def cuDeviceGetCount(self, count):
        store(count, 2, ctypes.c_int)

    def cuDeviceGet(self, device, ordinal):
        store(device, ordinal, ctypes.c_int)

    def cuDeviceGetName(self, name, size, device):
        ctypes.memmove(name, record.gpu_name + b"\0", min(size, len(record.gpu_name) + 1))

    def cuDeviceGetAttribute(self, value, attribute, device):
        store(value, 9, ctypes.c_int)

    def cuDevicePrimaryCtxRetain(self, context, device):
        store(context, FIRST_CONTEXT + device)

    def cuDevicePrimaryCtxRelease(self, device):
        pass

    def cuCtxPushCurrent(self, context):
        context_stack().append(context)

    def cuCtxPopCurrent(self, context):
        store(context, context_stack().pop())

    def cuCtxSynchronize(self):
        for (context, _), queue in list(queues.items()):
            if context == current_context():
                finish(queue)

    def cuMemAlloc(self, address, size):
        assert size > 0
        store(address, allocate(size, current_context()))

    def cuMemFree(self, address):
        assert allocations.pop(address)[1] == current_context()

    def cuMemAllocHost(self, address, size):
        assert current_context()
        store(address, allocate(size, None))

    def cuMemFreeHost(self, address):
        assert allocations.pop(address)[1] is None

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        # Pageable memory is read at once, whatever the stream has yet to do.
        staged = ctypes.create_string_buffer(ctypes.string_at(source, size), size)
        queue_copy(target, staged, size, stream, target)

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        queue_copy(target, source, size, stream, source)

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        queue_copy(target, source, size, stream, target, source)

    def cuStreamCreate(self, stream, flags):
        store(stream, new_stream(current_context()))

    def cuStreamDestroy(self, stream):
        assert not queue_of(stream)
        streams[stream] = None

    def cuStreamSynchronize(self, stream):
        finish(queue_of(stream))

    def getInferLibBuildVersion(self):
        return record.build_number

    def createInferBuilder(self, logger):
        return Builder(logger=logger)

    def createInferRuntime(self, logger):
        return Runtime(logger=logger)

    def createParser(self, network, logger):
        return Parser(objects[network])


class Object:
    """One that the caller deletes, and before those that it `needs`."""

    is_callers = True

    def __init__(self, *needs, **members):
        self.address = LIBRARY.stand_in_new(type(self).__name__.encode())
        self.needs, self.cuda_context = list(needs), current_context()
        self.logger = needs[0].logger if needs else None
        self.__dict__.update(members)
        objects[self.address] = self

    def delete(self):
        del objects[self.address]
        assert self.is_callers, "the caller does not own it"
        users = [other for other in list(objects.values()) if self in other.needs]
        assert not [user for user in users if user.is_callers], "it is still needed"
        for user in users:
            objects.pop(user.address)


class Part(Object):
    """Belongs to the object that it needs."""

    is_callers = False


class HostMemory(Object):
    def data(self):
        return self.contents

    def size(self):
        return len(self.contents)


class Builder(Object):
    def createNetworkV2(self, flags):
        typed = 1 << ENUMS["NetworkDefinitionCreationFlag"]["kSTRONGLY_TYPED"]
        assert flags in (0, typed)
        return Network(self, is_weak=HAS_WEAK_TYPES and not flags)

    def createBuilderConfig(self):
        return Config(self, flags={"kTF32"}, ranges={}, workspace=None, timings=None)

    def createOptimizationProfile(self):
        return Profile(self, ranges=defaultdict(dict))

    def buildSerializedNetwork(self, network, config):
        network, config = objects[network], objects[config]
        assert network.parser.address in objects, "the parser has the network's weights"
        assert network.is_weak or "kFP16" not in config.flags
        for name, declared in declared_shapes(network.model.graph.input).items():
            for axis, size in enumerate(declared if -1 in declared else ()):
                least, usual, most = (shape[axis] for shape in config.ranges[name])
                assert 0 <= least <= usual <= most
                assert size == -1 or size == least == most
        config.wide_layers = [layer.op_type for layer in network.layers if layer.is_wide]
        config.known_timings = config.timings.count
        record.builds.append(config)
        if message := record.refuses(config):
            return log_error(self.logger, message)
        config.timings.count += 1
        plan = [base64.b64encode(network.model.SerializeToString()).decode(), config.ranges]
        return HostMemory(contents=json.dumps([platform(), *plan]).encode())


def platform():
    return f"{record.gpu_name} {record.build_number}"


def declared_shapes(values):
    return {v.name: [d.dim_value or -1 for d in v.type.tensor_type.shape.dim] for v in values}


class Profile(Part):
    def setDimensions(self, name, selector, dims):
        self.ranges[text_at(name)][member("OptProfileSelector", selector)] = shape_at(dims)
        return True


class Config(Object):
    def setFlag(self, flag):
        self.flags.add(member("BuilderFlag", flag))

    def clearFlag(self, flag):
        self.flags.discard(member("BuilderFlag", flag))

    def setMemoryPoolLimit(self, pool, size):
        assert member("MemoryPoolType", pool) == "kWORKSPACE"
        self.workspace = size

    def addOptimizationProfile(self, profile):
        for name, ends in objects[profile].ranges.items():
            self.ranges[name] = ends["kMIN"], ends["kOPT"], ends["kMAX"]

    def createTimingCache(self, blob, size):
        """Here, timings are the number of builds that made them."""
        count = int(ctypes.string_at(blob, size)) if size else 0
        return TimingCache(count=count)

    def setTimingCache(self, cache, ignores_mismatch):
        assert not ignores_mismatch
        self.timings = objects[cache]
        self.needs[0].needs.append(self.timings)  # It must outlive the builder
        return True


class TimingCache(Object):
    def serialize(self):
        return HostMemory(contents=b"%d" % self.count)


class Network(Object):
    def getNbLayers(self):
        return len(self.layers)

    def getLayer(self, index):
        return self.layers[index]


class Layer(Part):
    is_wide = False

    def getType(self):
        kinds = {"Pow": "kELEMENTWISE", "Add": "kELEMENTWISE", "ReduceMean": "kREDUCE"}
        return ENUMS["LayerType"][kinds.get(self.op_type, "kUNARY")]

    def getOperation(self):
        return ENUMS["ElementWiseOperation"][{"Pow": "kPOW", "Add": "kSUM"}[self.op_type]]

    def getOutput(self, index):
        return Tensor(self.needs[0])

    def setPrecision(self, type_):
        assert self.needs[0].is_weak
        self.is_wide = member("DataType", type_) == "kFLOAT"

    def setOutputType(self, index, type_):
        assert self.needs[0].is_weak


class Tensor(Part):
    def getType(self):
        return ENUMS["DataType"]["kFLOAT"]


class Parser(Object):
    def parse(self, address, size, path):
        network = self.needs[0]
        network.parser, network.model = self, onnx.load_from_string(ctypes.string_at(address, size))
        network.layers = [Layer(network, op_type=n.op_type) for n in network.model.graph.node]
        return not record.parser_error

    def getNbErrors(self):
        return 1

    def getError(self, index):
        return ParserError(self)


class ParserError(Part):
    def desc(self):
        return record.parser_error


class Runtime(Object):
    def deserializeCudaEngine(self, blob, size):
        built_on, model, ranges = json.loads(ctypes.string_at(blob, size))
        assert built_on == platform(), "the plan is from another GPU or version"
        model = onnx.load_from_string(base64.b64decode(model))
        inputs, outputs = declared_shapes(model.graph.input), declared_shapes(model.graph.output)
        types = {
            value.name: onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            for value in (*model.graph.input, *model.graph.output)
        }
        compute = ReferenceEvaluator(model).run
        return Engine(
            self, compute=compute, ranges=ranges, inputs=inputs, outputs=outputs, types=types
        )


class Engine(Object):
    running = None  # The context; each that runs at the same time needs a profile of its own

    def getTensorIOMode(self, name):
        name = text_at(name)
        mode = "kINPUT" if name in self.inputs else "kOUTPUT" if name in self.outputs else "kNONE"
        return ENUMS["TensorIOMode"][mode]

    def getTensorDataType(self, name):
        is_wrong = text_at(name) in record.wrong_types
        return ENUMS["DataType"]["kINT8" if is_wrong else TYPES[self.types[text_at(name)].name]]

    def getTensorLocation(self, name):
        return ENUMS["TensorLocation"][
            "kHOST" if text_at(name) in record.host_outputs else "kDEVICE"
        ]

    def getProfileShape(self, name, profile, selector):
        end = ["kMIN", "kOPT", "kMAX"].index(member("OptProfileSelector", selector))
        return tuple(self.ranges[text_at(name)][end])

    def createExecutionContext(self, strategy):
        assert member("ExecutionContextAllocationStrategy", strategy) == "kUSER_MANAGED"
        return Context(self, engine=self, shapes={}, addresses={}, memory=(0, 0), results=None)


class Context(Object):
    def change(self):
        assert self.engine.running is None, "the profile is in use"

    def setInputShape(self, name, dims):
        self.change()
        name, shape = text_at(name), shape_at(dims)
        declared = self.engine.inputs[name]
        least, _, most = self.engine.ranges.get(name, [declared] * 3)
        assert all(a <= size <= b for a, size, b in zip(least, shape, most, strict=True))
        self.shapes[name], self.results = shape, None
        return True

    def example_results(self):
        if self.results is None:
            engine = self.engine
            feeds = {name: np.ones(self.shapes[name], engine.types[name]) for name in engine.inputs}
            self.results = dict(zip(engine.outputs, engine.compute(None, feeds), strict=True))
        return self.results

    def getTensorShape(self, name):
        return self.example_results()[text_at(name)].shape

    def updateDeviceMemorySizeForShapes(self):
        return 4 * sum(math.prod(self.shapes[name]) for name in self.engine.inputs)

    def setDeviceMemory(self, address):
        self.setDeviceMemoryV2(address, self.updateDeviceMemorySizeForShapes())

    def setDeviceMemoryV2(self, address, size):
        self.change()
        assert address % 256 == 0
        self.memory = address, size

    def setTensorAddress(self, name, address):
        self.change()
        assert address and address % 256 == 0, "an address must be a multiple of 256"
        self.addresses[text_at(name)] = address
        return True

    def array(self, name, shape):
        size = math.prod(shape) * self.engine.types[name].itemsize
        if name not in record.host_outputs:
            check_device_memory(self.addresses[name], size)
        memory = (ctypes.c_char * size).from_address(self.addresses[name])
        return np.frombuffer(memory, self.engine.types[name]).reshape(shape)

    def inferShapes(self, most_names, names):
        for name in record.host_outputs:
            result = self.example_results()[name]
            self.array(name, result.shape)[...] = result

    def enqueueV3(self, stream):
        self.change()
        assert stream > PER_THREAD_STREAM, "a default stream makes TensorRT wait for the device"
        assert self.memory[1] >= self.updateDeviceMemorySizeForShapes()
        self.engine.running = self
        record.enqueued.append((stream, dict(self.addresses)))
        time.sleep(record.seconds_per_run)
        queue_of(stream).append(self.execute)
        return True

    def execute(self):
        self.engine.running = None
        check_device_memory(*self.memory)
        feeds = {name: self.array(name, self.shapes[name]) for name in self.engine.inputs}
        for name, result in zip(self.engine.outputs, self.engine.compute(None, feeds), strict=True):
            if name not in record.host_outputs:
                self.array(name, result.shape)[...] = result


def log_error(logger, message):
    LIBRARY.stand_in_log_error(ctypes.c_void_p(logger), message.encode())


def to_number(result):
    if isinstance(result, tuple):
        thread.dims = Dims(len(result), result)
        return ctypes.addressof(thread.dims)
    if isinstance(result, bytes):
        return ctypes.cast(result, ctypes.c_void_p).value
    return result.address if isinstance(result, Object) else int(result or 0)


@ctypes.CFUNCTYPE(
    ctypes.c_int64, ctypes.c_char_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64), ctypes.c_int
)
def answer(name, address, arguments, count):
    name = name.decode()
    record.calls[name] += 1
    try:
        target = objects[address] if address else Functions()
        assert not address or target.cuda_context == current_context(), "another device is current"
        if name in record.failures:
            return to_number(log_error(target.logger, record.failures.pop(name)))
        return to_number(getattr(target, name)(*arguments[:count]))
    except Exception:
        record.complaints.append(f"{name}: {traceback.format_exc()}")
        return to_number(()) if name.endswith("Shape") else 0


ctypes.c_void_p.in_dll(LIBRARY, "stand_in_answer").value = ctypes.cast(
    answer, ctypes.c_void_p
).value
