"""The operators that each method quantizes, as the keys that clients list."""

IntegerOpsRegistry = dict.fromkeys(("Gather", "Gemm", "MatMul"))
QDQRegistry = IntegerOpsRegistry | dict.fromkeys(
    (
        *("Add", "AveragePool", "Concat", "Conv", "Flatten", "GlobalAveragePool", "HardSigmoid"),
        *("HardSwish", "LeakyRelu", "MaxPool", "Mul", "Reshape", "Sigmoid", "Squeeze"),
        *("Transpose", "Unsqueeze"),
    )
)
QLinearOpsRegistry = QDQRegistry
