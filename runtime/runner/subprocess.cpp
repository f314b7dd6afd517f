#include "runtime/runner/subprocess.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <memory>
#include <system_error>

namespace gs {
namespace {

struct CloseStdioFile {
  void operator()(FILE* file) const { std::fclose(file); }
};
using StdioFile = std::unique_ptr<FILE, CloseStdioFile>;

[[noreturn]] void fail_to_run(int error, const std::string& program) {
  throw std::system_error(error, std::generic_category(), program + " cannot be run");
}

pid_t spawn_with_streams(std::vector<std::string>& command, FILE* input, FILE* output) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);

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
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_to_run(error, command.front());
  return child;
}

void read_lines_of(FILE* output, const std::function<void(std::string_view)>& on_line) {
  std::string line;
  while (true) {
    const int byte = std::fgetc(output);
    if (byte == EOF && std::ferror(output) != 0 && errno == EINTR) {
      std::clearerr(output);
    } else if (byte == EOF || byte == '\n') {
      if (!line.empty()) on_line(line);
      if (byte == EOF) return;
      line.clear();
    } else {
      line += static_cast<char>(byte);
    }
  }
}

}  // namespace

std::optional<int> run_program(std::vector<std::string> command, std::string_view input,
                               const std::function<void(std::string_view)>& on_line) {
  // A file in memory cannot fill up or break, as a pipe could.
  const StdioFile given(fdopen(memfd_create("input", MFD_CLOEXEC), "w+"));
  std::array<int, 2> ends = {};
  if (!given || std::fwrite(input.data(), 1, input.size(), given.get()) != input.size() ||
      std::fflush(given.get()) != 0 || std::fseek(given.get(), 0, SEEK_SET) != 0 ||
      pipe2(ends.data(), O_CLOEXEC) != 0) {
    fail_to_run(errno, command.front());
  }
  const StdioFile output(fdopen(ends[0], "r"));
  StdioFile childs_end(fdopen(ends[1], "w"));
  if (!output || !childs_end) fail_to_run(errno, command.front());

  const pid_t child = spawn_with_streams(command, given.get(), childs_end.get());
  childs_end.reset();
  read_lines_of(output.get(), on_line);

  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) return std::nullopt;
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace gs
