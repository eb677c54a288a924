"""Random graphs that know nothing of a batch: whatever is proved of them has to be true."""

import contextlib
import math

import axis_cases  # noqa: F401
import axis_one_row_cases  # noqa: F401
import axis_rare_cases  # noqa: F401
import numpy as np
import pytest
from axis_builder import CASES, Builder
from model_files import assemble, floats, tensor
from support import gimbal, onnxruntime, open_session

import onnx
from onnx import helper, numpy_helper

ERRORS = (
    gimbal.InvalidGraph,
    gimbal.NotImplemented,
    gimbal.InvalidArgument,
    gimbal.InvalidProtobuf,
    gimbal.Fail,
)


class Graph:
    """Draws nodes for one row count. Each value is a name and a shape."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.rows = self.pick([1, 1, 2, 3])
        self.row_shape = [self.pick([1, 2, 3, 4]) for _ in range(self.pick([1, 2, 3]))]
        self.nodes, self.constants = [], []
        self.values = [("x", [self.rows, *self.row_shape])]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("draw_")]
        for _ in range(self.pick([2, 3, 4, 6])):
            name, shape = self.values[-1]
            if 0 < len(shape) < 5 and math.prod(shape) < 500:
                self.pick(steps)(name, list(shape), self.pick(range(len(shape))))

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def constant(self, values, dtype=np.int64):
        self.constants.append(tensor(f"c{len(self.constants)}", values, dtype))
        return self.constants[-1].name

    def add(self, shape, op_type, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        self.values.append((name, shape))
        return name

    def folded(self, shape):
        """A constant that repeats along some of its axes."""
        varying = [self.pick([1, size]) for size in shape]
        return self.constant(np.broadcast_to(self.rng.normal(size=varying), shape), np.float32)

    def draw_reshape(self, x, shape, axis):
        target, rest = [], math.prod(shape)
        for size in shape[: self.pick([0, 1, 1, 2])]:
            target, rest = [*target, size], rest // size
        for _ in range(self.pick([0, 1, 2])):
            size = self.pick([size for size in range(1, 7) if rest % size == 0])
            target, rest = [*target, size], rest // size
        written = [*target, rest]
        written[self.pick(range(len(written)))] *= self.pick([1, -1])
        self.add([*target, rest], "Reshape", x, self.constant([max(n, -1) for n in written]))

    draw_another_reshape = draw_reshape

    def draw_flatten(self, x, shape, axis):
        self.add([math.prod(shape[:axis]), math.prod(shape[axis:])], "Flatten", x, axis=axis)

    def draw_transpose(self, x, shape, axis):
        order = self.rng.permutation(len(shape)).tolist()
        self.add([shape[k] for k in order], "Transpose", x, perm=order)

    def draw_squeeze(self, x, shape, axis):
        if shape[axis] == 1:
            self.add(shape[:axis] + shape[axis + 1 :], "Squeeze", x, self.constant([axis]))
        else:
            self.add([size for size in shape if size != 1], "Squeeze", x)

    def draw_unsqueeze(self, x, shape, axis):
        self.add([*shape[:axis], 1, *shape[axis:]], "Unsqueeze", x, self.constant([axis]))

    def draw_softmax(self, x, shape, axis):
        self.add(shape, "Softmax", x, axis=axis)

    def draw_reduce(self, x, shape, axis):
        kept = self.pick([0, 1])
        shape[axis : axis + 1] = [1] * kept
        self.add(shape, "ReduceSum", x, self.constant([axis]), keepdims=kept)

    def draw_product(self, x, shape, axis):
        self.add([*shape[:-1], 2], "MatMul", x, self.folded([shape[-1], 2]))

    def draw_constant_operand(self, x, shape, axis):
        self.add(shape, "Mul", x, self.folded(shape[axis:]))

    def draw_earlier_operand(self, x, shape, axis):
        other, other_shape = self.pick(self.values)
        if all(a == b or 1 in (a, b) for a, b in zip(shape[::-1], other_shape[::-1], strict=False)):
            self.add(list(np.broadcast_shapes(shape, other_shape)), "Add", x, other)

    def draw_concat(self, x, shape, axis):
        other = self.pick([self.folded(shape), *(v for v, s in self.values if s == shape)])
        shape[axis] *= 2
        self.add(shape, "Concat", other, x, axis=axis)

    def draw_slice(self, x, shape, axis):
        start = self.pick([0, shape[axis] // 2])
        end = self.pick([shape[axis], start + 1, (shape[axis] + start + 1) // 2])
        shape[axis] = end - start
        self.add(shape, "Slice", x, *(self.constant([n]) for n in (start, end, axis)))

    def draw_gather(self, x, shape, axis):
        indices = range(shape[axis])[self.pick([0, -1]) :: self.pick([1, 2])]
        shape[axis] = len(indices)
        self.add(shape, "Gather", x, self.constant(indices), axis=axis)

    def draw_tile(self, x, shape, axis):
        repeats = [1 + (k == axis) for k in range(len(shape))]
        shape[axis] *= 2
        self.add(shape, "Tile", x, self.constant(repeats))

    def draw_expand(self, x, shape, axis):
        shape = [self.pick([1, 2]) if size == 1 else size for size in shape]
        self.add(shape, "Expand", x, self.constant(shape))

    def model(self, is_fixed, symbol="batch"):
        last, shape = self.values[-1]
        x = floats("x", self.rows if is_fixed else symbol, *self.row_shape)
        y = floats("y", *(int(size) if is_fixed else None for size in shape))
        nodes = [*self.nodes, helper.make_node("Identity", [last], ["y"])]
        return assemble(nodes, [x], [y], self.constants)


def elements(session, batches):
    """Sorted, so that no knowledge of the output's layout is needed."""
    return np.sort(np.concatenate([session.run(None, {"x": x})[0].ravel() for x in batches]))


def test_an_index_that_may_be_out_of_range_is_not_called_silent():
    nodes = [
        helper.make_node("Squeeze", ["x"], ["squeezed"]),
        helper.make_node("Gather", ["squeezed", "indices"], ["y"], axis=1),
    ]
    x, y = floats("x", "batch", 4, 1, 2), floats("y", None, None, None)
    model = assemble(nodes, [x], [y], [tensor("indices", [0, 2], np.int64)]).SerializeToString()
    assert gimbal.check(model).verdict == "frozen"
    assert gimbal.check(model, probe=False).verdict == "unknown"


@pytest.mark.parametrize("seeds", [range(300), pytest.param(range(5000), marks=pytest.mark.slow)])
@pytest.mark.parametrize("is_fixed", [True, False])
def test_proofs_hold(is_fixed, seeds, tmp_path):
    proofs = 0
    for seed in seeds:
        graph = Graph(seed)
        model = graph.model(is_fixed)
        report = gimbal.check(model.SerializeToString(), probe=False)
        if not report.evidence:
            continue
        proofs += 1
        fixed = gimbal.fix(model.SerializeToString(), tmp_path / "fixed.onnx", threads=1)
        assert fixed.verdict == report.verdict, f"seed {seed}: {fixed}"
        assert fixed.evidence == report.evidence, f"seed {seed}: {fixed}"
        repaired = onnx.load(fixed.written) if fixed.written else model
        onnx.checker.check_model(repaired, full_check=True)
        chunk = report.baked_rows or 2
        original, repaired = (
            open_session(m, "ORT_DISABLE_ALL", runtime=onnxruntime) for m in (model, repaired)
        )
        axis = report.inputs[0]["batch_axis"]
        shape = [size.dim_value or 3 for size in model.graph.input[0].type.tensor_type.shape.dim]
        shape[axis] = chunk * 3
        x = graph.rng.normal(size=shape).astype(np.float32)
        want = elements(original, np.split(x, 3, axis))
        for batches in ([graph.rng.permutation(x, axis)], np.split(x, chunk * 3, axis)):
            got = elements(repaired, batches)
            np.testing.assert_allclose(got, want, 1e-4, 1e-5, err_msg=f"seed {seed}")
    assert proofs > len(seeds) // 3


@pytest.mark.parametrize("seeds", [range(300), pytest.param(range(2000), marks=pytest.mark.slow)])
def test_an_axis_of_unknown_meaning_keeps_its_answers(seeds, tmp_path):
    compared = 0
    for seed in seeds:
        graph = Graph(seed)
        model = graph.model(is_fixed=False, symbol="n")
        written = gimbal.fix(model.SerializeToString(), tmp_path / "fixed.onnx", threads=1).written
        if not written:
            continue
        original, repaired = (
            open_session(m, "ORT_DISABLE_ALL", runtime=onnxruntime)
            for m in (model, onnx.load(written))
        )
        # A Squeeze without axes drops a batch of one row, which a repair may always keep.
        squeezes = any(n.op_type == "Squeeze" and len(n.input) == 1 for n in graph.nodes)
        for rows in range(1 + squeezes, 13):
            x = graph.rng.normal(size=[rows, *graph.row_shape]).astype(np.float32)
            try:
                [want] = original.run(None, {"x": x})
            except Exception:
                continue
            [got] = repaired.run(None, {"x": x})
            if rows == 1 and got.shape == (1, *want.shape):
                got = got[0]  # The original has dropped the axis
            np.testing.assert_allclose(got, want, 1e-4, 1e-5, err_msg=f"seed {seed}", strict=True)
            compared += 1
    assert compared > len(seeds) // 20


@pytest.mark.parametrize("seeds", [range(300), pytest.param(range(2000), marks=pytest.mark.slow)])
def test_verdicts_agree_with_their_probes(seeds):
    for seed in seeds:
        model = Graph(seed).model(is_fixed=False).SerializeToString()
        report = gimbal.check(model, threads=1)
        outcomes = {trial["outcome"] for trial in report.as_is or []}
        allowed = {"healthy": {"ok", "accepted"}, "frozen": {"ok", "accepted", "refused"}}
        assert outcomes <= allowed.get(report.verdict, outcomes), f"seed {seed}: {report}"
        if report.verdict in ("silent", "unbatchable"):
            assert outcomes != {"ok"}, f"seed {seed}: {report}"
        unprobed = gimbal.check(model, probe=False).verdict
        # A node may mix rows to no effect, as a Softmax whose result is normalized away does.
        is_harmless = (unprobed, outcomes) == ("unbatchable", {"ok"})
        assert unprobed in (report.verdict, "unknown") or is_harmless, f"seed {seed}: {report}"


def damage(graph, rng):
    """Changes one number, wire, operator or declaration."""

    def pick(choices):
        return choices[rng.integers(len(choices))]

    number = pick([-(2**63), -3, -1, 0, 1, 2, 5, 2**31, 2**63 - 1])
    victim, other = pick(graph.node), pick(graph.node)
    lists = [constant for constant in graph.initializer if constant.data_type == constant.INT64]
    kind = rng.integers(6)
    if kind == 0 and lists:
        constant = pick(lists)
        values = numpy_helper.to_array(constant).ravel().tolist()
        values = pick(
            [[*values, number], [*values[:-1], number], [number, *values[1:]], values[1:]]
        )
        constant.CopyFrom(tensor(constant.name, values, np.int64))
    elif kind == 1 and victim.input and other.input:
        victim.input[rng.integers(len(victim.input))] = pick([*other.input, ""])
    elif kind == 2:
        victim.op_type = other.op_type
    elif kind == 3 and victim.attribute:
        attribute = pick(victim.attribute)
        if attribute.g.node:
            damage(attribute.g, rng)
        elif attribute.type in (attribute.INT, attribute.INTS):
            content = number if attribute.type == attribute.INT else [*attribute.ints[1:], number]
            attribute.CopyFrom(helper.make_attribute(attribute.name, content))
    elif kind >= 4:
        dims = pick([*graph.input, *graph.output]).type.tensor_type.shape.dim
        axis = pick(dims) if dims and kind == 4 else dims.add()
        axis.dim_value = number
        if rng.integers(3) == 0:
            axis.dim_param = "other"


@pytest.mark.parametrize("rounds", [20, pytest.param(200, marks=pytest.mark.slow)])
def test_damaged_models_get_a_verdict_or_an_error(rounds):
    rng, verdicts = np.random.default_rng(0), set()
    for spec in CASES:
        intact = Builder(spec, 0).finish().SerializeToString()
        for _ in range(rounds):
            model = onnx.load_from_string(intact)
            for _ in range(rng.integers(1, 4)):
                damage(model.graph, rng)
            with contextlib.suppress(*ERRORS):
                gimbal.inspect(model.SerializeToString(), shapes=True)
                verdicts.add(gimbal.check(model.SerializeToString(), probe=False).verdict)
    assert len(verdicts) == 5
