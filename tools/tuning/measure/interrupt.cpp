#include "tools/tuning/measure/interrupt.h"

#include <atomic>
#include <csignal>

namespace gs {
namespace {

std::atomic<int> pending_signal = 0;

}  // namespace

void defer_interrupts() {
  struct sigaction action = {};
  action.sa_handler = [](int signal) { pending_signal = signal; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);  // `timeout` sends it twice
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
}

void throw_if_interrupted() {
  if (const int signal = pending_signal) throw Interrupted(signal);
}

}  // namespace gs
