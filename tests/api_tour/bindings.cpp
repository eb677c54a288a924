// What the bindings for other languages use beyond the usual workflow.
#include "harness.h"

#include <future>

CHECK(zip_map_gives_a_sequence_of_sorted_maps) {
  Ort::Session session = load("classifier.onnx");
  const Ort::TypeInfo declared = session.GetOutputTypeInfo(0);
  EXPECT(declared.GetONNXType() == ONNX_TYPE_SEQUENCE);
  const Ort::TypeInfo item = declared.GetSequenceTypeInfo().GetSequenceElementType();
  EXPECT(item.GetONNXType() == ONNX_TYPE_MAP);
  EXPECT(item.GetMapTypeInfo().GetMapKeyType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64);
  const Ort::TypeInfo scores = item.GetMapTypeInfo().GetMapValueType();
  EXPECT(scores.GetTensorTypeAndShapeInfo().GetElementType() ==
         ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);

  Floats x = ramp(4);
  Ort::AllocatorWithDefaultOptions allocator;
  const Ort::Value maps = run(session, "x", tensor(x, {2, 2}), "scores");
  EXPECT(!maps.IsTensor() && maps.GetCount() == 2);
  const Ort::Value map = maps.GetValue(1, allocator);
  EXPECT(map.GetTypeInfo().GetONNXType() == ONNX_TYPE_MAP);
  EXPECT(contents<int64_t>(map.GetValue(0, allocator)) == Shape{3, 7});
  EXPECT(contents(map.GetValue(1, allocator)) == Floats{4, 3});
}

CHECK(maps_copy_and_sort_their_entries) {
  Shape keys{5, -1, 2};
  Floats values = ramp(3);
  const Ort::Value map = Ort::Value::CreateMap(tensor(keys, {3}), tensor(values, {3}));
  keys[0] = 0;
  values[0] = 0;
  Ort::AllocatorWithDefaultOptions allocator;
  EXPECT(contents<int64_t>(map.GetValue(0, allocator)) == Shape{-1, 2, 5});
  EXPECT(contents(map.GetValue(1, allocator)) == Floats{2, 3, 1});
  expect_error({}, "", [&] { map.GetValue(2, allocator); });
}

CHECK(sequences_of_tensors) {
  Floats a = ramp(2), b = ramp(6, 10);
  std::vector<Ort::Value> items;
  items.push_back(tensor(a, {2}));
  items.push_back(tensor(b, {2, 3}));
  const Ort::Value sequence = Ort::Value::CreateSequence(items);
  items.clear();
  EXPECT(sequence.GetCount() == 2 && sequence.GetTypeInfo().GetONNXType() == ONNX_TYPE_SEQUENCE);
  const Ort::Value second = sequence.GetValue(1, Ort::AllocatorWithDefaultOptions{});
  EXPECT(shape_of(second) == Shape{2, 3} && contents(second) == b);
}

CHECK(string_written_in_place) {
  const int64_t two = 2;
  auto words = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions{}, &two, 1,
                                        ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  const std::string text("a\0b", 3);
  std::copy(text.begin(), text.end(), words.GetResizedStringTensorElementBuffer(1, 3));
  EXPECT(words.GetStringTensorElement(0).empty() && words.GetStringTensorElement(1) == text);
  expect_error({ORT_INVALID_ARGUMENT}, "", [&] { words.GetStringTensorElement(2); });
}

CHECK(run_async_calls_back) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(2);
  Ort::Session session = load("affine.onnx", options);
  Floats x = ramp(6);
  const Ort::Value input = tensor(x, {2, 3});
  const Ort::RunOptions run_options;
  auto results_of = [&](const char *out, Ort::Value &output) {
    const char *in = "x";
    std::promise<int> done;
    auto result = done.get_future();
    session.RunAsync(
        run_options, &in, &input, 1, &out, &output, 1,
        [](void *user, OrtValue **, size_t count, OrtStatusPtr status) {
          const bool succeeded = Ort::Status(status).IsOK();
          auto promise = std::move(*static_cast<std::promise<int> *>(user));
          promise.set_value(succeeded ? int(count) : -1);
        },
        &done);
    return result.get();
  };
  Ort::Value y{nullptr}, nothing{nullptr};
  EXPECT(results_of("y", y) == 1);
  expect_close(contents(y), affine_of(x));
  EXPECT(results_of("absent", nothing) == -1);
}

static Floats add_three_to_one(const Ort::SessionOptions &options) {
  Ort::Session session = load("pair.onnx", options);
  Floats a = ramp(3), b{10};
  const char *in[] = {"a", "b"}, *out = "sum";
  const Ort::Value values[] = {tensor(a, {3}), tensor(b, {1})};
  return contents(session.Run(Ort::RunOptions{}, in, values, 2, &out, 1)[0]);
}

CHECK(one_symbol_may_have_two_sizes) {
  Ort::SessionOptions options;
  expect_close(add_three_to_one(options), {11, 12, 13});
  options.AddConfigEntry("gimbal.strict_symbols", "1");
  if (Ort::GetBuildInfoString().rfind("Gimbal", 0) == 0)
    expect_error({ORT_INVALID_ARGUMENT}, "\"n\"", [&] { add_three_to_one(options); });
}

CHECK(global_threading_options) {
  Ort::SessionOptions options;
  options.DisablePerSessionThreads();
  const fs::path path = model_dir / "resnet.onnx";
  {
    const Ort::Env plain{ORT_LOGGING_LEVEL_FATAL, "plain"};
    expect_error({}, "", [&] { Ort::Session(plain, path.c_str(), options); });
  }
  const long before = thread_count();
  Ort::ThreadingOptions threading;
  threading.SetGlobalIntraOpNumThreads(1).SetGlobalInterOpNumThreads(1);
  const Ort::Env shared{threading, ORT_LOGGING_LEVEL_FATAL, "shared"};
  Ort::Session session(shared, path.c_str(), options);
  verify_resnet(session);
  EXPECT(thread_count() == before);
}

CHECK(key_value_pairs) {
  Ort::KeyValuePairs pairs;
  pairs.Add("a", "1");
  pairs.Add("b", "2");
  pairs.Add("a", "3");
  pairs.Remove("b");
  EXPECT(pairs.GetKeyValuePairs().size() == 1 && pairs.GetValue("b") == nullptr);
  EXPECT(std::string(pairs.GetValue("a")) == "3");
}

CHECK(error_codes_of_rarer_mistakes) {
  Ort::Session session = load("multi.onnx");
  Floats a = ramp(6);
  expect_error({ORT_RUNTIME_EXCEPTION}, "", [&] {
    run(session, "a", tensor(a, {2, 3}), "product");
  });
  expect_error({ORT_INVALID_GRAPH}, "NoSuchOperator", [] { load("unknown_op.onnx"); });
  Ort::SessionOptions options;
  expect_error({ORT_INVALID_ARGUMENT}, "",
               [&] { options.SetGraphOptimizationLevel(GraphOptimizationLevel(7)); });
  expect_error({ORT_INVALID_ARGUMENT}, "", [&] { options.AppendExecutionProvider("Nothing", {}); });
  options.SetOptimizedModelFilePath((work_dir / "absent" / "model.onnx").c_str());
  expect_error({ORT_INVALID_ARGUMENT}, "", [&] { load("affine.onnx", options); });
}

CHECK(a_sessions_own_logger_hears_of_a_failed_run) {
  Strings errors;
  Ort::SessionOptions options;
  options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_ERROR);
  const OrtLoggingFunction receive = [](void *user, OrtLoggingLevel, const char *, const char *id,
                                        const char *, const char *message) {
    static_cast<Strings *>(user)->push_back(std::string(id) + " " + message);
  };
  Ort::ThrowOnError(Ort::GetApi().SetUserLoggingFunction(options, receive, &errors));
  Ort::Session session = load("pair.onnx", options);
  Floats a = ramp(3), b = ramp(2);
  const char *in[] = {"a", "b"}, *out = "sum";
  const Ort::Value values[] = {tensor(a, {3}), tensor(b, {2})};
  Ort::RunOptions run_options;
  auto fail = [&] {
    expect_error({}, "Add", [&] { session.Run(run_options, in, values, 2, &out, 1); });
  };
  run_options.SetRunTag("request-7");
  fail();
  EXPECT(errors.size() == 1 && errors[0].find("Add") != std::string::npos);
  EXPECT(errors[0].find("request-7") != std::string::npos);
  run_options.SetRunLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  fail();
  EXPECT(errors.size() == 1);
}

CHECK(external_data_for_a_model_in_memory) {
  const std::string bytes = read_file(model_dir / "external.onnx");
  Ort::SessionOptions options;
  options.AddConfigEntry("session.model_external_initializers_file_folder_path",
                         model_dir.u8string().c_str());
  Ort::Session session(env(), bytes.data(), bytes.size(), options);
  verify_resnet(session);
}

CHECK(a_sessions_allocator_and_a_scalar_given_as_a_vector) {
  Ort::Session session = load("loop.onnx");
  Ort::Allocator allocator(session, cpu());
  const int64_t one = 1;
  Ort::Value values[] = {Ort::Value::CreateTensor<int64_t>(allocator, &one, 1),
                         Ort::Value::CreateTensor<int64_t>(allocator, nullptr, 0)};
  *values[0].GetTensorMutableData<int64_t>() = 3;
  *values[1].GetTensorMutableData<int64_t>() = 1;
  EXPECT(values[0].GetTensorSizeInBytes() == 8 && values[0].HasValue());
  const char *in[] = {"trips", "start"}, *out = "end";
  EXPECT(contents<int64_t>(session.Run(Ort::RunOptions{}, in, values, 2, &out, 1)[0]) ==
         Shape{156});
}

CHECK(shapes_described_by_the_client) {
  const Strings symbols{"batch", ""};
  const Ort::TensorTypeAndShapeInfo info(ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, {-1, 3}, &symbols);
  EXPECT(info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8);
  EXPECT(info.GetShape() == Shape{-1, 3} && info.HasShape());
  EXPECT(std::string(info.GetSymbolicDimensions().at(0)) == "batch");
  expect_error({ORT_FAIL}, "", [&] { info.GetElementCount(); });
}
