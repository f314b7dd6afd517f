#include "tools/tuning/measure/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "tools/tuning/measure/interrupt.h"

namespace gs {

Channel::~Channel() { close(descriptor_); }

void Channel::hang_up() const { shutdown(descriptor_, SHUT_WR); }

void Channel::send(std::string line) const {
  line += '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = ::send(descriptor_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    if (sent > 0) rest.remove_prefix(static_cast<size_t>(sent));
  }
}

// It counts slices instead of reading the clock, so that a suspended job does not wake up past its deadline.
std::optional<std::string> Channel::receive(double timeout_s) {
  constexpr int kSliceMs = 50;
  std::array<char, 16384> buffer;
  while (true) {
    throw_if_interrupted();
    if (const size_t end = unread_.find('\n'); end != std::string::npos) {
      std::string line = unread_.substr(0, end);
      unread_.erase(0, end + 1);
      return line;
    }
    if (peer_is_gone_ || timeout_s <= 0) return std::nullopt;
    pollfd watched{.fd = descriptor_, .events = POLLIN, .revents = 0};
    if (poll(&watched, 1, kSliceMs) <= 0) {
      timeout_s -= kSliceMs / 1000.0;
      continue;
    }
    const ssize_t count = read(descriptor_, buffer.data(), buffer.size());
    if (count > 0) unread_.append(buffer.data(), static_cast<size_t>(count));
    peer_is_gone_ = count == 0 || (count < 0 && errno != EINTR);
  }
}

}  // namespace gs
