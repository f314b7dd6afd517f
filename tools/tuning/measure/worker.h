#pragma once

namespace gs {

// The whole life of a worker process: answers its parent's requests until the parent hangs up. Returns false after
// an error, which the parent has been told.
bool serve_parent();

}  // namespace gs
