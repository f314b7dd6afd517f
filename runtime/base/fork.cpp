#include "runtime/base/fork.h"

#include <pthread.h>

namespace gs {
namespace {

constinit std::mutex held_during_fork;

void lock_before_fork() { held_during_fork.lock(); }
void unlock_after_fork() { held_during_fork.unlock(); }

[[maybe_unused]] const int kForkHandlersAdded = pthread_atfork(lock_before_fork, unlock_after_fork, unlock_after_fork);

}  // namespace

std::mutex& fork_safe_mutex() { return held_during_fork; }

}  // namespace gs
