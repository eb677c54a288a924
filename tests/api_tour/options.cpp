// Session options.
#include "formats.h"

#include <map>

// Threads alive beyond those of the Env, once a session has loaded and run.
long threads_added(int intra, int inter, ExecutionMode mode) {
  env();
  const long before = thread_count();
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(intra).SetInterOpNumThreads(inter).SetExecutionMode(mode);
  Ort::Session session = load("resnet.onnx", options);
  verify_resnet(session);
  return thread_count() - before;
}

CHECK(one_thread_starts_no_workers) { EXPECT(threads_added(1, 1, ORT_SEQUENTIAL) == 0); }
CHECK(intra_op_count_is_a_ceiling) { EXPECT(threads_added(3, 1, ORT_SEQUENTIAL) <= 2); }
CHECK(inter_op_count_is_idle_when_sequential) { EXPECT(threads_added(1, 4, ORT_SEQUENTIAL) == 0); }

CHECK(parallel_execution_mode) {
  EXPECT(threads_added(1, 3, ORT_PARALLEL) <= 3);
  Ort::SessionOptions options;
  options.SetExecutionMode(ORT_PARALLEL).SetInterOpNumThreads(2).SetIntraOpNumThreads(2);
  Ort::Session session = load("multi.onnx", options);
  for (int i = 0; i < 50; ++i)
    verify_multi(session);
}

constexpr GraphOptimizationLevel LEVELS[] = {ORT_DISABLE_ALL, ORT_ENABLE_BASIC, ORT_ENABLE_EXTENDED,
                                             ORT_ENABLE_ALL};

Ort::SessionOptions at_level(GraphOptimizationLevel level) {
  Ort::SessionOptions options;
  options.SetGraphOptimizationLevel(level);
  return options;
}

CHECK(every_optimization_level_agrees) {
  for (auto level : LEVELS)
    verify_resnet(at_level(level));
}

CHECK(memory_switches_and_config_entries) {
  Ort::SessionOptions options;
  options.DisableCpuMemArena().DisableMemPattern();
  options.AddConfigEntry("session.intra_op.allow_spinning", "0").AddConfigEntry("app.own_key", "7");
  const Ort::SessionOptions copy = options.Clone();
  EXPECT(copy.GetConfigEntry("app.own_key") == "7" && !copy.HasConfigEntry("app.other_key"));
  verify_resnet(copy);
}

fs::path save_optimized(const std::string &name, GraphOptimizationLevel level) {
  fs::path path = work_dir / (std::to_string(level) + "_" + name);
  Ort::SessionOptions options = at_level(level);
  options.SetOptimizedModelFilePath(path.c_str());
  load(name, options);
  return path;
}

CHECK(saved_model_reloads_at_every_level) {
  for (auto level : LEVELS) {
    Ort::Session session = load(save_optimized("resnet.onnx", level), at_level(ORT_DISABLE_ALL));
    verify_resnet(session);
    EXPECT(session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape() ==
           Shape{-1, 3, 16, 16});
  }
}

CHECK(saved_model_is_unchanged_when_disabled) {
  for (const char *name : {"foldable.onnx", "resnet.onnx"})
    EXPECT(operators_in(save_optimized(name, ORT_DISABLE_ALL)) == operators_in(model_dir / name));
}

CHECK(saved_model_is_folded_and_portable_at_basic) {
  const fs::path folded = save_optimized("foldable.onnx", ORT_ENABLE_BASIC);
  EXPECT(operators_in(folded) == Strings{"Add"});
  Ort::Session session = load(folded);
  Floats x{10, 20, 30};
  expect_close(contents(run(session, "x", tensor(x, {3}), "y")), {12, 26, 42});
  for (const std::string &op : operators_in(save_optimized("resnet.onnx", ORT_ENABLE_BASIC)))
    require(op.find(':') == op.npos && op != "BatchNormalization", "saved model contains " + op);
}

std::vector<fs::path> profiles() {
  std::vector<fs::path> found;
  for (const auto &entry : fs::directory_iterator(work_dir))
    if (entry.path().extension() == ".json") found.push_back(entry.path());
  return found;
}

Ort::SessionOptions profiled() {
  Ort::SessionOptions options;
  options.SetGraphOptimizationLevel(ORT_DISABLE_ALL).EnableProfiling((work_dir / "trace").c_str());
  return options;
}

// The one profile written must be a Chrome trace with an event per node per run.
fs::path verify_profile(int runs) {
  const auto files = profiles();
  EXPECT(files.size() == 1);
  EXPECT(files[0].filename().string().rfind("trace_", 0) == 0);
  const std::string text = read_file(files[0]);
  const char *p = text.c_str();
  const Json trace = parse_json(p);
  EXPECT(trace.kind == Json::Array && skip(p, "") && *p == '\0');
  std::map<std::string, int> kernels;
  int session_events = 0;
  for (const Json &event : trace.items) {
    EXPECT(event.at("ph", Json::String).text == "X");
    for (const char *key : {"ts", "dur", "pid", "tid"})
      EXPECT(event.at(key, Json::Number).number >= 0);
    const std::string &name = event.at("name", Json::String).text;
    const std::string &category = event.at("cat", Json::String).text;
    session_events += category == "Session";
    if (category != "Node" || name.find("_kernel_time") == name.npos) continue;
    const Json &args = event.at("args", Json::Object);
    EXPECT(args.at("provider", Json::String).text == "CPUExecutionProvider");
    ++kernels[name + " " + args.at("op_name", Json::String).text];
  }
  EXPECT(session_events >= runs);
  EXPECT(kernels == std::map<std::string, int>{{"project_kernel_time MatMul", runs},
                                               {"shift_kernel_time Add", runs}});
  return files[0];
}

CHECK(profile_is_written_when_session_ends) {
  {
    Ort::Session session = load("affine.onnx", profiled());
    for (int i = 0; i < 3; ++i)
      verify_affine(session);
  }
  verify_profile(3);
}

CHECK(end_profiling_returns_the_file) {
  Ort::Session session = load("affine.onnx", profiled());
  verify_affine(session);
  const auto name = session.EndProfilingAllocated(Ort::AllocatorWithDefaultOptions{});
  verify_affine(session); // too late to be recorded
  EXPECT(verify_profile(1) == fs::u8path(name.get()));
}

CHECK(disable_profiling_writes_nothing) {
  {
    Ort::SessionOptions options = profiled();
    options.DisableProfiling();
    Ort::Session session = load("affine.onnx", options);
    verify_affine(session);
  }
  EXPECT(profiles().empty());
}
