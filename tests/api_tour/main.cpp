// usage: api_tour MODEL_DIR SCRATCH_DIR [NAME]
//
// Prints "ok NAME" or "FAIL NAME: why" for each check, then "N passed, M failed". Each check runs
// in its own process, so a crash or a hang fails that check alone and each starts with a fresh Env.
// Its files, and its output in log.txt, go to SCRATCH_DIR/NAME/.
#include "harness.h"

static void run_here(const Check &check) {
  std::string outcome = "ok";
  try {
    check.run();
  } catch (const std::exception &e) {
    outcome = std::string("!") + e.what();
  }
  std::ofstream(work_dir / "verdict.txt") << outcome;
}

// Runs a check in a child process. Returns why it failed, or nothing.
static std::string run_isolated(const fs::path &program, const Check &check) {
  fs::remove_all(work_dir);
  fs::create_directories(work_dir);
  std::string why =
      run_program({program, model_dir, work_dir.parent_path(), check.name}, work_dir / "log.txt");
  if (!why.empty()) return why;
  if (!fs::exists(work_dir / "verdict.txt")) return "exited unexpectedly";
  std::string outcome = read_file(work_dir / "verdict.txt");
  std::replace(outcome.begin(), outcome.end(), '\n', ' ');
  return outcome == "ok" ? "" : outcome.size() > 1 ? outcome.substr(1) : "no reason given";
}

int MAIN(int argc, fs::path::value_type **argv) try {
  if (argc != 3 && argc != 4) {
    std::fputs("usage: api_tour MODEL_DIR SCRATCH_DIR [NAME]\n", stderr);
    return 2;
  }
  model_dir = fs::absolute(argv[1]);
  int passed = 0, failed = 0;
  for (const Check &check : checks) {
    work_dir = fs::absolute(argv[2]) / check.name;
    if (argc == 4) {
      if (fs::path(argv[3]) != check.name) continue;
      run_here(check);
      return 0; // The library's own shutdown is under test too
    }
    const std::string why = run_isolated(argv[0], check);
    if (why.empty())
      std::printf("ok %s\n", check.name.c_str());
    else
      std::printf("FAIL %s: %s\n", check.name.c_str(), why.c_str());
    ++(why.empty() ? passed : failed);
  }
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed != 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
