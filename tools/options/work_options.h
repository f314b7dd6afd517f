// WORK: a file or folder, or one problem's fields as flags.
#pragma once

#include "tools/options/command.h"
#include "tools/workloads/workload.h"

namespace gs {

Options work_options();

WorkRequest read_work_request(const Arguments& arguments);

// The problems that can be computed. Prints the workload's notes.
Workload read_work(const Arguments& arguments);

}  // namespace gs
