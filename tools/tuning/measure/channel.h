#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace gs {

// Lines over one end of a socket pair, which it owns.
class Channel {
 public:
  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  ~Channel();
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  // A peer that is gone shows at the next `receive`.
  void send(std::string line) const;

  // Nothing if the time passes or the peer is gone. Throws Interrupted.
  std::optional<std::string> receive(double timeout_s);

  bool peer_is_gone() const { return peer_is_gone_; }
  void hang_up() const;

 private:
  int descriptor_;
  std::string unread_;
  bool peer_is_gone_ = false;
};

}  // namespace gs
