"""check, fix and probe on lengths and image sizes."""

import numpy as np
import pytest
from command import call, call_json, error_of
from size_cases import REFUSED, REPAIRED, Net, build, folded_positions, steps, weights
from support import assert_same, gimbal, run_ort

import onnx

TOKENS = {"x": {1: "seq"}, "mask": {1: "seq"}}


def feeds_for(model):
    feeds = {}
    for port in model.graph.input:
        shape = [d.dim_value for d in port.type.tensor_type.shape.dim]
        x = np.random.default_rng(0).normal(size=shape)
        feeds[port.name] = (np.ones(shape) if port.name == "mask" else x).astype(np.float32)
    return feeds


def assert_like(path, model):
    feeds = feeds_for(model)
    want = run_ort(model, feeds)
    assert_same(run_ort(onnx.load(path), feeds), want, 1e-3, 1e-4)
    assert_same(gimbal.InferenceSession(path).run(None, feeds), want, 1e-3, 1e-4)


def fix(model, path, axes, **more):
    return gimbal.fix(model.SerializeToString(), path, axes=axes, threads=1, **more)


@pytest.mark.parametrize("name", REPAIRED)
def test_a_repair_equals_the_model_built_at_other_sizes(name, tmp_path):
    case, baked, others, most, step, checked_by, assume = REPAIRED[name]
    (model, axes), path = build(case, baked), tmp_path / "open.onnx"
    report = fix(model, path, axes, assume=assume)
    assert report.written, str(report)
    assert list(report.baked.values()) == baked
    assert {(valid["max"], valid["step"]) for valid in report.valid.values()} == {(most, step)}
    assert report.checked_by == checked_by
    assert report.evidence == ("probed" if checked_by else "assumed")
    onnx.checker.check_model(path, full_check=True)
    for sizes in (baked, *others):
        assert_like(path, build(case, sizes)[0])
    again = gimbal.check(path, axes=axes, threads=1)
    assert (again.verdict, again.culprits, again.valid) == ("healthy", [], report.valid)
    if most:
        shapes = {"x": (1, most + 1, 8), "mask": (1, most + 1)}
        longer = {name: np.ones(shapes[name], np.float32) for name in axes}
        with pytest.raises(Exception, match=str(most)):
            gimbal.InferenceSession(path).run(None, longer)


@pytest.mark.parametrize("name", REFUSED)
def test_what_the_file_does_not_settle_is_refused_by_node(name, tmp_path):
    case, baked, verdict, assume = REFUSED[name]
    model, axes = build(case, baked)
    report = fix(model, tmp_path / "open.onnx", axes)
    assert (report.verdict, report.written, report.valid) == (verdict, None, {}), str(report)
    assert {culprit["node"] for culprit in report.culprits} == {"blamed"}
    assert f"--assume={assume}" in str(report) if assume else "--assume" not in str(report)
    assert not list(tmp_path.iterdir())


def test_a_model_that_was_opened_by_hand_shows_its_baked_size(tmp_path):
    model = build(folded_positions, [10])[0]
    model.graph.ClearField("value_info")
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[1].dim_param = "seq"
    report = fix(model, tmp_path / "open.onnx", {"x": [1]})
    assert report.baked == {"seq": 10}
    assert_like(tmp_path / "open.onnx", build(folded_positions, [3])[0])


def test_the_batch_opens_with_the_length(tmp_path):
    axes = {name: {0: "rows", 1: "seq"} for name in TOKENS}
    report = fix(build(folded_positions, [10])[0], tmp_path / "open.onnx", axes)
    assert report.baked == {"rows": 1, "seq": 10}
    short = build(folded_positions, [4])[0]
    rows = [{**feeds_for(short), "x": weights(1, 4, 8).astype(np.float32) * k} for k in (1, 2, 3)]
    feeds = {name: np.concatenate([row[name] for row in rows]) for name in TOKENS}
    want = np.concatenate([run_ort(short, row)[0] for row in rows])
    assert_same(run_ort(onnx.load(tmp_path / "open.onnx"), feeds), [want])


def test_a_size_that_follows_from_another_is_reported(tmp_path):
    net = Net()
    keys = net("Concat", net.input("past", 1, 7, 8, past=1), net.input("x", 1, 1, 8), axis=1)
    mask = net("Reshape", net.input("mask", 1, 8, total=1), [1, 8, 1])
    report = fix(net.model(net("Mul", keys, mask)), tmp_path / "open.onnx", net.axes)
    assert report.valid["total"]["equals"] == "past+1"


def test_a_probe_finds_a_wrong_answer_at_another_length():
    original = build(folded_positions, [10])[0]
    net = Net()
    x = steps(net, "seq")
    net.input("mask", 1, "seq")
    other = net.model(net("Identity", x))
    report = gimbal.probe(
        *(m.SerializeToString() for m in (original, other)), axes=TOKENS, rows=[4]
    )
    assert report.models[1]["trials"][0]["outcome"] == "wrong"


def test_an_opset_too_old_for_the_repair_is_named(tmp_path):
    net = Net()
    output = net("Add", steps(net, 10), np.arange(10.0)[:, None])
    report = fix(net.model(output, opset=9), tmp_path / "open.onnx", net.axes)
    assert "Range of opset 11" in report.stops[0]["why"] and not report.written


def test_a_forgotten_mask_is_pointed_out():
    report = gimbal.check(
        build(folded_positions, [10])[0].SerializeToString(), axes={"x": {1: "seq"}}
    )
    assert report.verdict == "unknown" and "--axis=mask:1=seq" in str(report)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"axes": {"z": [1]}}, 'no input "z"'),
        ({"axes": {"x": [3]}}, "no axis 3"),
        ({"axes": {"x": [-1]}}, "must be from 0"),
        ({"axes": {"x": {1: "n", 2: "n"}}}, "different names"),
        ({"axes": {"x": {1: ""}}}, "must not be empty"),
        ({"axes": ["x:1"]}, "must map inputs"),
        ({"axes": TOKENS, "assume": "luck"}, "assume takes"),
        ({"assume": "length"}, "needs axes"),
    ],
)
def test_bad_axes_are_named(keywords, cause):
    with pytest.raises(Exception, match=cause):
        gimbal.check(build(folded_positions, [10])[0].SerializeToString(), **keywords)


def test_the_command_checks_fixes_and_probes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = build(folded_positions, [10])[0]
    model.graph.node[0].name = "<add>"
    onnx.save(model, "m.onnx")
    axes = "--axis", "x:1=tokens", "--axis=mask:1=tokens"
    text = call("check", "m.onnx", *axes, "--html", "page.html", status=3).stdout
    assert text.startswith("frozen at tokens 10; repairable for tokens from 1 to 10\n")
    page = (tmp_path / "page.html").read_text()
    assert "&#60;add&#62;" in page and "<b>tokens</b>" in page and "<script" not in page
    call(*text.split("next: gimbal ")[1].splitlines()[0].split())
    report = call_json("probe", "m.onnx", "m.open.onnx", *axes, "--rows", "4,10,11")
    outcomes = [[trial["outcome"] for trial in m["trials"]] for m in report["models"]]
    assert outcomes == [["refused", "ok", "refused"], ["ok", "ok", "refused"]]
    assert "INPUT:K" in error_of("check", "m.onnx", "--axis", "x", status=2)


@pytest.mark.parametrize("is_opened_by_hand", [False, True])
@pytest.mark.parametrize("flattens", [False, True])
def test_a_lookup_by_row_and_position_follows_both(flattens, is_opened_by_hand, tmp_path):
    net = Net()
    x, places = net.input("x", 1, 5), np.arange(5)[None]
    if flattens:
        picked = net("Gather", net("Reshape", x, [-1]), places)
    else:
        picked = net("GatherND", x, np.stack([0 * places, places], -1))
    model = net.model(net("Add", picked, x))
    if is_opened_by_hand:
        model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "seq"
    report = fix(model, tmp_path / "open.onnx", {"x": {0: "batch", 1: "seq"}})
    assert report.baked == {"batch": 1, "seq": 5}, str(report)
    x = weights(3, 9).astype(np.float32)
    assert_same(run_ort(onnx.load(tmp_path / "open.onnx"), {"x": x}), [2 * x])


def test_a_second_axis_of_size_1_is_refused(tmp_path):
    model = build(folded_positions, [1])[0]
    report = fix(model, tmp_path / "open.onnx", {name: {0: "rows", 1: "seq"} for name in TOKENS})
    assert report.verdict == "unknown" and "seq was 1" in report.stops[0]["why"]


def test_counted_positions_end_with_their_table():
    net = Net()
    mask = net("Cast", net.input("mask", 1, 10, seq=1), to=onnx.TensorProto.INT64)
    places = net("Add", net("Mul", net("CumSum", mask, 1), mask), 1)
    model = net.model(net("Gather", weights(30, 8), places))
    assert gimbal.check(model.SerializeToString(), axes=net.axes).valid["seq"]["max"] == 28


def test_patches_cut_at_fixed_places_are_not_called_open():
    net = Net()
    x = steps(net, "seq")
    patches = [net("Slice", x, [start], [start + 4], [1]) for start in (0, 4, 8)]
    model = net.model(net("Concat", *patches, axis=0))
    assert gimbal.check(model.SerializeToString(), axes=net.axes).verdict == "unknown"
