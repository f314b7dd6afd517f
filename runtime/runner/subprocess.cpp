#include "runtime/runner/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>
#include <system_error>
#include <utility>

namespace gs {
namespace {

struct CloseStdioFile {
  void operator()(FILE* file) const { std::fclose(file); }
};
using StdioFile = std::unique_ptr<FILE, CloseStdioFile>;

[[noreturn]] void fail_to_run(int error, const std::string& program) {
  throw std::system_error(error, std::generic_category(), program + " cannot be run");
}

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(std::vector<std::string> variables) {
  const auto replaced = std::ssize(variables);
  for (char** own = environ; own != nullptr && *own != nullptr; ++own) {
    const std::string_view name(*own, std::strcspn(*own, "="));
    const auto has_name = [&](std::string_view given) { return given.substr(0, given.find('=')) == name; };
    if (std::none_of(variables.begin(), variables.begin() + replaced, has_name)) variables.emplace_back(*own);
  }
  return variables;
}

pid_t spawn_with_streams(Subprocess& program, FILE* input, FILE* output) {
  std::vector<std::string> environment = environment_with(program.environment);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(input), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(output), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(output), STDERR_FILENO);
  // An engine may block or ignore signals that the child needs, SIGCHLD above all.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGCHLD);
  sigaddset(&signals, SIGTERM);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  pid_t child = 0;
  const int error = posix_spawn(&child, program.command.front().c_str(), &actions, &attributes,
                                c_strings(program.command).data(), c_strings(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_to_run(error, program.command.front());
  return child;
}

class LineReader {
 public:
  LineReader(int descriptor, const std::function<void(std::string_view)>& on_line)
      : descriptor_(descriptor), on_line_(on_line) {}

  // Passes on the lines that come within the time. Says whether anything came.
  bool read_within(int timeout_ms) {
    std::array<char, 4096> buffer;
    pollfd watched = {.fd = descriptor_, .events = POLLIN, .revents = 0};
    if (poll(&watched, 1, timeout_ms) <= 0) return false;
    const ssize_t count = read(descriptor_, buffer.data(), buffer.size());
    if (count == 0) descriptor_ = -1;  // poll then only waits
    if (count <= 0) return false;
    for (const char byte : std::string_view(buffer.data(), count)) byte == '\n' ? end_line() : line_.push_back(byte);
    return true;
  }

  void end_line() {
    if (!line_.empty()) on_line_(std::exchange(line_, {}));
  }

 private:
  int descriptor_;
  const std::function<void(std::string_view)>& on_line_;
  std::string line_;
};

// It waits for the child and not for the end of the pipe, which a fork in another thread may hold open.
std::optional<int> supervise(pid_t child, int output, const Subprocess& program) {
  using Clock = std::chrono::steady_clock;
  constexpr int kPollMs = 50;
  constexpr auto kTimeToSave = std::chrono::seconds(20);
  LineReader reader(output, program.on_line);
  std::optional<Clock::time_point> kill_at;
  int status = 0;
  pid_t ended = 0;
  while ((ended = waitpid(child, &status, WNOHANG)) == 0) {
    if (!kill_at && program.should_stop()) {
      kill(child, SIGTERM);
      kill_at = Clock::now() + kTimeToSave;
    }
    if (kill_at && Clock::now() > *kill_at) kill(child, SIGKILL);
    reader.read_within(kPollMs);
  }
  while (reader.read_within(0)) {
  }
  reader.end_line();
  if (ended < 0) return std::nullopt;
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace

std::optional<int> run_subprocess(Subprocess program) {
  const std::string& input = program.input;
  // A file in memory cannot fill up or break, as a pipe could.
  const StdioFile given(fdopen(memfd_create("input", MFD_CLOEXEC), "w+"));
  std::array<int, 2> ends = {};
  if (!given || std::fwrite(input.data(), 1, input.size(), given.get()) != input.size() ||
      std::fflush(given.get()) != 0 || std::fseek(given.get(), 0, SEEK_SET) != 0 ||
      pipe2(ends.data(), O_CLOEXEC) != 0) {
    fail_to_run(errno, program.command.front());
  }
  const StdioFile output(fdopen(ends[0], "r"));
  StdioFile childs_end(fdopen(ends[1], "w"));
  if (!output || !childs_end) fail_to_run(errno, program.command.front());

  const pid_t child = spawn_with_streams(program, given.get(), childs_end.get());
  childs_end.reset();
  return supervise(child, ends[0], program);
}

}  // namespace gs
