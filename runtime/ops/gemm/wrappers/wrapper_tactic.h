#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/tactic/tactic.h"

namespace gs {

// A tactic with another one's steps among its own. Without a suffix and kernels it has that one's identity.
class WrapperTactic : public Tactic {
 public:
  WrapperTactic(std::unique_ptr<Tactic> inner, std::string_view suffix, std::vector<const Kernel*> own_kernels,
                const Kernel* standby = nullptr)
      : Tactic(wrapped_identity(*inner, suffix, own_kernels, standby)),
        inner_(std::move(inner)),
        own_kernels_(std::move(own_kernels)) {}

  std::string fingerprint() const override {
    std::string hashes = inner_->fingerprint();
    if (backend() == Backend::kHost) return hashes;
    for (const Kernel* kernel : own_kernels_) {
      if (kernel != nullptr) hashes += "+" + kernel->hash;
    }
    return hashes;
  }

  double handicap(MRange bucket) const override { return inner_->handicap(bucket); }

  void prepare(Device& device, int64_t m_min, int64_t m_max) override {
    inner_->prepare(device, m_min, m_max);
    Tactic::prepare(device, m_min, m_max);
  }

 protected:
  const Tactic& inner() const { return *inner_; }

 private:
  static Identity wrapped_identity(const Tactic& inner, std::string_view suffix,
                                   const std::vector<const Kernel*>& own_kernels, const Kernel* standby) {
    Identity identity = {inner.name() + std::string(suffix),
                         inner.backend(),
                         inner.tier(),
                         {inner.kernels().begin(), inner.kernels().end()},
                         standby,
                         inner.is_unproven()};
    for (const Kernel* kernel : own_kernels) {
      if (kernel != nullptr) identity.kernels.push_back(kernel);
    }
    return identity;
  }

  std::unique_ptr<Tactic> inner_;
  std::vector<const Kernel*> own_kernels_;
};

}  // namespace gs
