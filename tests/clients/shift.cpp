// A library of one custom operator, written with ONNX Runtime's C++ helpers.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_lite_custom_op.h>

struct Shift {
  float by;

  Shift(const OrtApi *, const OrtKernelInfo *info)
      : by(Ort::ConstKernelInfo(info).GetAttribute<float>("by")) {}

  void Compute(const Ort::Custom::Tensor<float> &input, Ort::Custom::Tensor<float> &output) {
    float *results = output.Allocate(input.Shape());
    for (int64_t index = 0; index < input.NumberOfElement(); index++)
      results[index] = input.Data()[index] + by;
  }
};

extern "C" OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  static const auto *shift =
      Ort::Custom::CreateLiteCustomOp<Shift>("Shift", "CPUExecutionProvider");
  Ort::CustomOpDomain domain("tests");
  domain.Add(shift);
  return Ort::GetApi().AddCustomOpDomain(options, domain.release());
}
