#include "tools/tuning/worker/worker.h"

#include "tools/cli/command.h"

namespace gs {

Command worker_command() {
  return {.name = "worker", .summary = "", .run = [](const Arguments& /*arguments*/) {
            return serve_parent() ? kExitSuccess : kExitJobFailed;
          }};
}

}  // namespace gs
