"""How the time of `gimbal check --no-probe` grows with depth, on a transformer frozen at 1 row.

One row is the hard case: each Reshape could put the batch in several places. The second model ends
in a reduction over the batch, so that every one of those choices has to be ruled out.
"""

import argparse
import time

import gimbal
import numpy as np

import onnx
from onnx import TensorProto, helper, numpy_helper

STEPS, HEADS, WIDTH = 5, 3, 12


def transformer(layers: int, mixes_rows: bool) -> bytes:
    nodes: list[onnx.NodeProto] = []
    constants = [numpy_helper.from_array(np.eye(WIDTH, dtype=np.float32), "weights")]

    def add(op_type: str, *inputs: str, perm: list[int] | None = None) -> str:
        nodes.append(helper.make_node(op_type, inputs, [f"v{len(nodes)}"], perm=perm))
        return str(nodes[-1].output[0])

    def reshape(x: str, *target: int) -> str:
        constants.append(numpy_helper.from_array(np.array(target), f"target{len(constants)}"))
        return add("Reshape", x, constants[-1].name)

    def heads(x: str, *perm: int) -> str:
        split = reshape(add("MatMul", x, "weights"), STEPS, HEADS, WIDTH // HEADS)
        return reshape(
            add("Transpose", split, perm=[*perm]), 1, HEADS, -1, [STEPS, 4][perm[2] == 2]
        )

    x = "x"
    for _ in range(layers):
        scores = add("Softmax", add("MatMul", heads(x, 1, 0, 2), heads(x, 1, 2, 0)))
        mixed = add("Transpose", add("MatMul", scores, heads(x, 1, 0, 2)), perm=[2, 0, 1, 3])
        x = add(
            "Add", x, reshape(add("MatMul", reshape(mixed, STEPS, WIDTH), "weights"), STEPS, 1, -1)
        )
    y = add("ReduceMean" if mixes_rows else "Tanh", x)
    port = helper.make_tensor_value_info("x", TensorProto.FLOAT, [STEPS, 1, WIDTH])
    graph = helper.make_graph(nodes, "depth", [port], [onnx.ValueInfoProto(name=y)], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", nargs="*", type=int, default=[12, 120, 1200])
    parser.add_argument("--length", action="store_true", help="open the length, not the batch")
    args = parser.parse_args()
    axes = {"x": [0]} if args.length else None
    for layers in args.layers:
        for mixes_rows in (False,) if args.length else (False, True):
            model, times = transformer(layers, mixes_rows), []
            for _ in range(5):
                start = time.perf_counter()
                report = gimbal.check(model, probe=False, axes=axes, batch_axes={"x": 1})
                times.append((time.perf_counter() - start) * 1000)
            print(
                f"{layers:5} layers  {report.verdict:12} {min(times):8.1f} ms"
                f"  {min(times) / layers:.2f} ms a layer"
            )


if __name__ == "__main__":
    main()
