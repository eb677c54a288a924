// A tour of ONNX Runtime's C++ interface, through its own header and nothing else. Every check
// passes on ONNX Runtime itself; tests/python/interfaces/test_api_tour.py runs the same program on
// Gimbal.
#pragma once

#include "processes.h"

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>
#include <string>
#include <vector>

namespace fs = std::filesystem;
using Shape = std::vector<int64_t>;
using Floats = std::vector<float>;
using Strings = std::vector<std::string>;

// Each check has a work folder of its own.
inline fs::path model_dir, work_dir;

struct Check {
  std::string name;
  void (*run)();
};
inline std::vector<Check> checks;

#define CHECK(name)                                                                                \
  static void check_##name();                                                                      \
  [[maybe_unused]] const bool listed_##name = (checks.push_back({#name, check_##name}), true);     \
  void check_##name()

inline void require(bool holds, const std::string &why) {
  if (!holds) throw std::runtime_error(why);
}
#define EXPECT(...) require((__VA_ARGS__), "line " + std::to_string(__LINE__) + ": " #__VA_ARGS__)

// The action must throw, with one of the codes (any, if none is listed) and a message
// that contains `mention`, which is only ever a name that the caller supplied.
template <class Action>
inline void expect_error(const std::set<OrtErrorCode> &codes, const char *mention, Action action) {
  try {
    action();
  } catch (const Ort::Exception &e) {
    const OrtErrorCode code = e.GetOrtErrorCode();
    const std::string text = e.what();
    require(code != ORT_OK && (codes.empty() || codes.count(code)),
            "unexpected error code " + std::to_string(code) + ": " + text);
    require(!text.empty(), "empty error message");
    require(text.find(mention) != text.npos, std::string("no mention of ") + mention + ": " + text);
    return;
  }
  require(false, "succeeded, but an exception was expected");
}

inline void expect_close(const Floats &got, const Floats &want) {
  require(got.size() == want.size(),
          std::to_string(got.size()) + " elements, expected " + std::to_string(want.size()));
  for (size_t i = 0; i < got.size(); ++i)
    require(std::fabs(got[i] - want[i]) <= 1e-4f + 1e-5f * std::fabs(want[i]),
            "element " + std::to_string(i) + " is " + std::to_string(got[i]) + ", expected " +
                std::to_string(want[i]));
}

inline std::string read_file(const fs::path &path) {
  std::ifstream in(path, std::ios::binary);
  require(in.good(), "cannot read " + path.u8string());
  return {std::istreambuf_iterator<char>(in), {}};
}

inline Floats read_floats(const char *name) {
  const std::string bytes = read_file(model_dir / name);
  Floats values(bytes.size() / sizeof(float));
  std::memcpy(values.data(), bytes.data(), values.size() * sizeof(float));
  return values;
}

// ---- Shorthands over the API

inline Ort::Env &env() {
  static Ort::Env instance{ORT_LOGGING_LEVEL_FATAL, "api_tour"};
  return instance;
}

inline Ort::MemoryInfo cpu() {
  return Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
}

inline Ort::Session load(const fs::path &path,
                         const Ort::SessionOptions &options = Ort::SessionOptions{}) {
  return Ort::Session(env(), (model_dir / path).c_str(), options);
}

// The value borrows `data`.
template <class T> inline Ort::Value tensor(std::vector<T> &data, const Shape &shape) {
  return Ort::Value::CreateTensor<T>(cpu(), data.data(), data.size(), shape.data(), shape.size());
}

inline Shape shape_of(const Ort::Value &value) {
  return value.GetTensorTypeAndShapeInfo().GetShape();
}

template <class T = float> inline std::vector<T> contents(const Ort::Value &value) {
  const T *data = value.GetTensorData<T>();
  return {data, data + value.GetTensorTypeAndShapeInfo().GetElementCount()};
}

inline Ort::Value run(Ort::Session &session, const char *in, const Ort::Value &value,
                      const char *out, const Ort::RunOptions &options = Ort::RunOptions{nullptr}) {
  return std::move(session.Run(options, &in, &value, 1, &out, 1).at(0));
}

inline Floats affine_of(const Floats &x) {
  Floats y;
  for (size_t i = 0; i < x.size(); i += 3) {
    y.push_back(x[i] + 3 * x[i + 1] + 5 * x[i + 2] + 0.5f);
    y.push_back(2 * x[i] + 4 * x[i + 1] + 6 * x[i + 2] - 1);
  }
  return y;
}

inline Floats ramp(size_t count, float first = 1) {
  Floats values(count);
  for (float &v : values)
    v = first++;
  return values;
}

inline void verify_affine(Ort::Session &session, int64_t batch = 2, float first = 1,
                          const Ort::RunOptions &options = Ort::RunOptions{nullptr}) {
  Floats x = ramp(batch * 3, first);
  const Ort::Value y = run(session, "x", tensor(x, {batch, 3}), "y", options);
  EXPECT(shape_of(y) == Shape{batch, 2});
  expect_close(contents(y), affine_of(x));
}

inline void verify_resnet(Ort::Session &session) {
  Floats image = read_floats("resnet_input.f32");
  const Ort::Value logits = run(session, "image", tensor(image, {2, 3, 16, 16}), "logits");
  EXPECT(shape_of(logits) == Shape{2, 4});
  expect_close(contents(logits), read_floats("resnet_logits.f32"));
}

inline void verify_resnet(const Ort::SessionOptions &options) {
  Ort::Session session = load("resnet.onnx", options);
  verify_resnet(session);
}

inline void verify_multi(Ort::Session &session) {
  Floats a{1, 9, 3, 4, 5, 6}, b{6, 5, 4, 3, 2, 1};
  // Neither list is in the model's order: names alone decide.
  const char *in[] = {"b", "a"};
  const char *out[] = {"largest", "difference", "product"};
  const Ort::Value values[] = {tensor(b, {2, 3}), tensor(a, {2, 3})};
  const auto results = session.Run(Ort::RunOptions{nullptr}, in, values, 2, out, 3);
  EXPECT(results[0].GetTensorTypeAndShapeInfo().GetElementType() ==
         ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64);
  EXPECT(contents<int64_t>(results[0]) == std::vector<int64_t>{1, 2});
  expect_close(contents(results[1]), {-5, 4, -1, 1, 3, 5});
  expect_close(contents(results[2]), {6, 45, 12, 12, 10, 6});
}
