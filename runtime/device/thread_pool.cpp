#include "runtime/device/thread_pool.h"

#include <memory>
#include <system_error>

namespace gs {

void ThreadPool::Loop::drain() noexcept {
  try {
    for (int64_t index = next++; index < count; index = next++) call(body, index);
  } catch (...) {
    next = count;
    if (!failed.exchange(true)) failure = std::current_exception();
  }
}

ThreadPool::ThreadPool(int helpers) {
  helpers_.reserve(static_cast<size_t>(helpers));
  try {
    for (int i = 0; i < helpers; ++i) helpers_.emplace_back([this] { help(); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): at the limit on threads, fewer will do
  }
}

ThreadPool::~ThreadPool() {
  if (getpid() != owner_) {
    // Destroying these would wait for the parent's threads, so new ones take their place.
    std::construct_at(&started_);
    std::construct_at(&finished_);
    for (std::thread& helper : helpers_) std::construct_at(&helper);
    return;
  }
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  started_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run(int64_t count, const void* body, void (*call)(const void*, int64_t)) {
  Loop loop{.count = count, .body = body, .call = call};
  if (count > 1 && !helpers_.empty() && getpid() == owner_ && !busy_.exchange(true)) {
    share(loop);
    busy_ = false;
  } else {
    loop.drain();
  }
  if (loop.failure) std::rethrow_exception(loop.failure);
}

void ThreadPool::share(Loop& loop) {
  std::unique_lock lock(mutex_);
  loop_ = &loop;
  ++loops_started_;
  lock.unlock();
  started_.notify_all();
  loop.drain();
  lock.lock();
  loop_ = nullptr;  // a helper that wakes late finds nothing
  finished_.wait(lock, [this] { return helping_ == 0; });
}

void ThreadPool::help() {
  uint64_t loops_seen = 0;
  std::unique_lock lock(mutex_);
  while (true) {
    started_.wait(lock, [&] { return stopping_ || (loop_ != nullptr && loops_started_ != loops_seen); });
    if (stopping_) return;
    loops_seen = loops_started_;
    Loop& loop = *loop_;
    ++helping_;
    lock.unlock();
    loop.drain();
    lock.lock();
    if (--helping_ == 0) finished_.notify_one();
  }
}

}  // namespace gs
