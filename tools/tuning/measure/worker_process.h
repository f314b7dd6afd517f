#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "tools/tuning/measure/channel.h"

namespace gs {

// This program again, freshly executed as `gemmsmith worker`, with the channel as its standard input. It is killed
// with this object, and with the thread that made it.
class WorkerProcess {
 public:
  WorkerProcess();
  ~WorkerProcess();
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;

  Channel& channel() { return *channel_; }

  // For a worker that is idle or has closed its end. Says how it ended: "was killed by signal 11 (...)".
  std::string wait_for_exit();

 private:
  std::unique_ptr<Channel> channel_;
  pid_t id_ = 0;
};

// The worker's side. Leaves Ctrl-C to the parent, and arranges to die with it.
std::unique_ptr<Channel> become_worker();

}  // namespace gs
