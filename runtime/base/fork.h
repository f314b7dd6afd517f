#pragma once

#include <mutex>

namespace gs {

// The one mutex that `fork` waits for, so that a child finds it free and what it guards whole. It is for short steps
// that take no other lock and call none of the user's code.
std::mutex& fork_safe_mutex();

}  // namespace gs
