// All that the tour needs from the operating system.
#pragma once

#include <cstdio>
#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

constexpr unsigned SECONDS_PER_CHECK = 60;

#ifdef _WIN32
#define NOMINMAX 1
#include <windows.h>

#include <tlhelp32.h>

// Linked with -municode.
#define MAIN wmain

inline long thread_count() {
  HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
  THREADENTRY32 entry{sizeof entry};
  long count = 0;
  for (BOOL more = Thread32First(snapshot, &entry); more; more = Thread32Next(snapshot, &entry))
    count += entry.th32OwnerProcessID == GetCurrentProcessId();
  CloseHandle(snapshot);
  return count;
}

// Runs a program with its output in `log`. Returns why it failed, or nothing.
inline std::string run_program(const std::vector<std::filesystem::path> &words,
                               const std::filesystem::path &log) {
  std::wstring line;
  for (const auto &word : words)
    line += L'"' + word.native() + L"\" ";
  SECURITY_ATTRIBUTES inherited{sizeof inherited, nullptr, TRUE};
  STARTUPINFOW start{sizeof start};
  start.dwFlags = STARTF_USESTDHANDLES;
  start.hStdOutput = start.hStdError = CreateFileW(log.c_str(), GENERIC_WRITE, FILE_SHARE_READ,
                                                   &inherited, CREATE_ALWAYS, 0, nullptr);
  PROCESS_INFORMATION child;
  if (!CreateProcessW(nullptr, line.data(), nullptr, nullptr, TRUE, 0, nullptr, nullptr, &start,
                      &child))
    return "cannot start: error " + std::to_string(GetLastError());
  const bool is_late = WaitForSingleObject(child.hProcess, 1000 * SECONDS_PER_CHECK);
  if (is_late) TerminateProcess(child.hProcess, 1);
  DWORD status = 1;
  GetExitCodeProcess(child.hProcess, &status);
  for (HANDLE handle : {child.hProcess, child.hThread, start.hStdOutput})
    CloseHandle(handle);
  return is_late ? "timed out" : status ? "exited with status " + std::to_string(status) : "";
}
#else
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAIN main

inline long thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

inline std::string run_program(const std::vector<std::filesystem::path> &words,
                               const std::filesystem::path &log) {
  const pid_t child = fork();
  if (child < 0) return "cannot fork";
  if (child == 0) {
    alarm(SECONDS_PER_CHECK);
    const int output = open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0644);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    std::vector<char *> texts(words.size() + 1);
    for (size_t i = 0; i < words.size(); i++)
      texts[i] = const_cast<char *>(words[i].c_str());
    _exit(execvp(texts[0], texts.data()));
  }
  int status = 0;
  if (waitpid(child, &status, 0) < 0) return "cannot wait for the check";
  if (WIFSIGNALED(status))
    return WTERMSIG(status) == SIGALRM ? "timed out"
                                       : std::string("crashed: ") + strsignal(WTERMSIG(status));
  return status ? "exited with status " + std::to_string(WEXITSTATUS(status)) : "";
}
#endif
