#include "tools/tuning/measure/worker_process.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>
#include <utility>

#include "runtime/base/error.h"

namespace gs {
namespace {

[[noreturn]] void fail_to_start_worker(int error) {
  fail(ErrorKind::kSystem, "cannot start a worker process: {}", std::generic_category().message(error));
}

}  // namespace

WorkerProcess::WorkerProcess() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail_to_start_worker(errno);
  channel_ = std::make_unique<Channel>(ends[0]);
  const Channel workers_end(ends[1]);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);  // a kernel's printf must not spoil --json
  std::string program = "gemmsmith";
  std::string command = "worker";
  const std::array<char*, 3> arguments = {program.data(), command.data(), nullptr};
  const int error = posix_spawn(&id_, "/proc/self/exe", &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_to_start_worker(error);
}

WorkerProcess::~WorkerProcess() {
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

std::string WorkerProcess::wait_for_exit() {
  channel_->hang_up();
  const pid_t id = std::exchange(id_, 0);
  int status = 0;
  while (waitpid(id, &status, 0) < 0 && errno == EINTR) {
  }
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  return fmt::format("was killed by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

std::unique_ptr<Channel> become_worker() {
  struct stat input = {};
  if (fstat(STDIN_FILENO, &input) != 0 || !S_ISSOCK(input.st_mode)) {
    bad_input("\"worker\" is not for the command line: tune, check and bench start it");
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);
  const rlimit no_core = {0, 0};  // dumping a CUDA process would outlast the deadline
  setrlimit(RLIMIT_CORE, &no_core);
  return std::make_unique<Channel>(STDIN_FILENO);
}

}  // namespace gs
