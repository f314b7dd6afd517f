#include "tools/tuning/measure/worker.h"

#include "tools/cli/commands.h"

namespace gs {

Command worker_command() {
  return {.name = "worker", .summary = "", .run = [](const Arguments& /*arguments*/) {
            return serve_parent() ? kExitSuccess : kExitJobFailed;
          }};
}

}  // namespace gs
