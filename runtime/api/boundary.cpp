#include "runtime/api/boundary.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <new>
#include <system_error>

#include "runtime/api/handles.h"
#include "runtime/base/fork.h"
#include "runtime/runner/chain.h"

namespace gs {
namespace {

// Fixed, so that keeping a message cannot fail.
thread_local std::array<char, 4096> last_error_message = {};

gemmsmith_status status_of_kind(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kBadInput: return GEMMSMITH_BAD_INPUT;
    case ErrorKind::kUnsupported: return GEMMSMITH_UNSUPPORTED;
    case ErrorKind::kNoTactic: return GEMMSMITH_NO_TACTIC;
    case ErrorKind::kSystem: return GEMMSMITH_SYSTEM_ERROR;
    case ErrorKind::kDeviceLost: return GEMMSMITH_DEVICE_LOST;
    case ErrorKind::kInternal: break;
  }
  return GEMMSMITH_INTERNAL_ERROR;
}

size_t stated_struct_size(const void* given, std::string_view name) {
  constexpr size_t kLargestStruct = 4096;  // anything more is a field that was never set
  const size_t bytes = required(static_cast<const size_t*>(given), name);
  if (bytes <= sizeof bytes || bytes > kLargestStruct || bytes % alignof(size_t) != 0) {
    bad_input("\"struct_size\" of \"{}\" is {}: zero the struct, then set that to its sizeof", name, bytes);
  }
  return bytes;
}

}  // namespace

gemmsmith_status keep_message(gemmsmith_status status, const char* message) noexcept {
  const size_t length = std::min(std::strlen(message), last_error_message.size() - 1);
  std::memcpy(last_error_message.data(), message, length);
  last_error_message[length] = '\0';
  return status;
}

gemmsmith_status status_of_current_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return keep_message(status_of_kind(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return keep_message(GEMMSMITH_SYSTEM_ERROR, "out of host memory");
  } catch (const std::system_error& error) {
    return keep_message(GEMMSMITH_SYSTEM_ERROR, error.what());
  } catch (const std::exception& error) {
    return keep_message(GEMMSMITH_INTERNAL_ERROR, error.what());
  } catch (...) {
    return keep_message(GEMMSMITH_INTERNAL_ERROR, "an unknown exception");
  }
}

const char* last_error() noexcept { return last_error_message.data(); }

void read_sized_struct(const void* given, void* ours, size_t our_bytes, std::string_view name) {
  const size_t bytes = stated_struct_size(given, name);
  for (size_t offset = our_bytes; offset < bytes; ++offset) {
    if (static_cast<const unsigned char*>(given)[offset] != 0) {
      fail(ErrorKind::kUnsupported,
           "\"{}\" sets a field at byte {}, past the {} bytes that this release knows: upgrade the library", name,
           offset, our_bytes);
    }
  }
  std::memset(ours, 0, our_bytes);
  std::memcpy(ours, given, std::min(bytes, our_bytes));
}

void write_sized_struct(void* given, const void* ours, size_t our_bytes, std::string_view name) {
  const size_t bytes = stated_struct_size(given, name);
  std::memset(given, 0, bytes);
  std::memcpy(given, ours, std::min(bytes, our_bytes));
  std::memcpy(given, &bytes, sizeof bytes);
}

void prepare_op(gemmsmith_runner* runner, std::unique_ptr<Problem> problem, int64_t max_m, gemmsmith_op** op) {
  required(op, "op") = nullptr;
  *op = new gemmsmith_op{std::make_shared<Prepared>(required(runner, "runner").runner, std::move(problem), max_m)};
}

void prepare_shared_op(gemmsmith_runner* runner, std::unique_ptr<Problem> problem, int64_t max_m, gemmsmith_op** op) {
  required(op, "op") = nullptr;
  const std::shared_ptr<const Cache> cache = required(runner, "runner").runner->cache();
  const std::string key = fmt::format("{} max_m={}", problem->fields().describe(), max_m);
  std::shared_ptr<const Prepared> prepared;
  std::unique_lock lock(fork_safe_mutex());
  if (const auto found = runner->shared.find(key); found != runner->shared.end() && found->second.cache == cache) {
    prepared = found->second.prepared.lock();
  }
  if (!prepared) {
    lock.unlock();  // preparing takes long, and calls the log
    prepared = std::make_shared<Prepared>(runner->runner, std::move(problem), max_m);
    lock.lock();
    std::erase_if(runner->shared, [](const auto& entry) { return entry.second.prepared.expired(); });
    runner->shared[key] = {cache, prepared};
  }
  lock.unlock();
  *op = new gemmsmith_op{std::move(prepared)};
}

void check_supported(const gemmsmith_runner* runner, const Problem& problem, int64_t max_m) {
  const Runner& owner = *required(runner, "runner").runner;
  const std::shared_ptr<const Cache> cache = owner.cache();
  Selector selector(problem, owner.target(), {cache.get(), owner.settings().backend});
  build_chains(owner, problem, selector, max_m, Loading::kNone);
}

Device& device_of(const gemmsmith_runner* runner) { return required(runner, "runner").runner->device(); }

const Prepared& prepared_of(const gemmsmith_op* op) { return *required(op, "op").prepared; }

Workspace workspace_of(void* data, size_t bytes) {
  if (data == nullptr && bytes != 0) bad_input("\"workspace\" is null, but \"workspace_bytes\" is {}", bytes);
  if (bytes > static_cast<size_t>(std::numeric_limits<int64_t>::max())) {
    bad_input("\"workspace_bytes\" is {}, but must be the size of the workspace", bytes);
  }
  return {data, static_cast<int64_t>(bytes)};
}

}  // namespace gs
