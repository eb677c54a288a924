// Custom operators, through the lite wrapper.
#include "harness.h"

#include <onnxruntime_lite_custom_op.h>

namespace custom {

using Ort::Custom::CreateLiteCustomOp;
using Ort::Custom::Tensor;

// Repeats each element of a row, as often as the second of `times` says.
struct Repeat {
  int64_t times;
  Repeat(const OrtApi *, const OrtKernelInfo *info)
      : times(Ort::ConstKernelInfo(info).GetAttributes<int64_t>("times").at(1)) {
    const Ort::Logger logger = Ort::ConstKernelInfo(info).GetLogger();
    ORT_CXX_LOG(logger, ORT_LOGGING_LEVEL_ERROR, "made");
  }
  Ort::Status Compute(const Tensor<float> &x, Tensor<float> &y) {
    if (x.Data()[0] == 0) return Ort::Status("it starts with zero", ORT_INVALID_ARGUMENT);
    float *out = y.Allocate({x.Shape()[0], x.Shape()[1] * times});
    for (int64_t i = 0; i < x.NumberOfElement() * times; i++)
      out[i] = x.Data()[i / times];
    return Ort::Status{nullptr};
  }
  static Ort::Status InferOutputShape(Ort::ShapeInferContext &context) {
    if (context.GetAttrString("unit") != "cm") return Ort::Status("another unit", ORT_FAIL);
    Ort::ShapeInferContext::Shape shape = context.GetInputShape(0);
    shape[1] = shape[1].AsInt() * context.GetAttrInts("times").at(1);
    return context.SetOutputShape(0, shape);
  }
};

template <class T> void positives(const Tensor<T> &x, Tensor<T> &y) {
  std::vector<T> kept;
  std::copy_if(x.Data(), x.Data() + x.NumberOfElement(), back_inserter(kept),
               [](T value) { return value > 0; });
  std::copy(kept.begin(), kept.end(), y.Allocate({static_cast<int64_t>(kept.size())}));
}

struct Operators {
  using Op = std::unique_ptr<Ort::Custom::OrtLiteCustomOp>;
  static constexpr const char *CPU = "CPUExecutionProvider";
  Op ops[3] = {Op(CreateLiteCustomOp<Repeat>("Repeat", CPU)),
               Op(CreateLiteCustomOp("Positives", CPU, positives<int32_t>)),
               Op(CreateLiteCustomOp("Positives", CPU, positives<float>))};
  Ort::CustomOpDomain domain{"org.example"};
  Ort::SessionOptions options;
  Operators() {
    options.Add(domain);
    for (const Op &op : ops) // A domain may still grow
      domain.Add(op.get());
  }
};

} // namespace custom

CHECK(custom_operators_have_shapes_types_and_errors) {
  env();
  const custom::Operators operators;
  Ort::Session session = load("custom.onnx", operators.options.Clone());
  EXPECT(session.GetOutputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape() == Shape{2, 6});
  Floats x{0, -2, 3, -4, 5, -6};
  expect_error({ORT_INVALID_ARGUMENT}, "repeat", [&] {
    run(session, "x", tensor(x, {2, 3}), "y");
  });
  x[0] = 1;
  EXPECT(contents(run(session, "x", tensor(x, {2, 3}), "y")) == Floats{1, 1, 3, 3, 5, 5});
}

CHECK(custom_operators_log_with_their_place) {
  env();
  custom::Operators operators;
  std::string places;
  const auto log = [](void *to, OrtLoggingLevel, const char *, const char *, const char *place,
                      const char *message) {
    if (!std::strcmp(message, "made")) *static_cast<std::string *>(to) += place;
  };
  Ort::ThrowOnError(Ort::GetApi().SetUserLoggingFunction(operators.options, log, &places));
  operators.options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_ERROR);
  load("custom.onnx", operators.options);
  EXPECT(places.rfind("custom.cpp:", 0) == 0);
}
