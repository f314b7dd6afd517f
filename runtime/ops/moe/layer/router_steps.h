// The steps of a layer that lead to its expert ids: the router's product, if the layer has it, and the choice.
#pragma once

#include <memory>

#include "kernels/args/route_hidden.h"
#include "runtime/ops/moe/spec/operands.h"
#include "runtime/tactic/problem.h"

namespace gs {

// They are the same in all of a layer's tactics, so one cache entry serves it with any router or none.
class RouterSteps {
 public:
  RouterSteps(const MoeSpec& spec, const Target& target);

  const Kernel* kernel() const { return route_; }
  void load_product_kernels(Device& device) const;

  // `route` says where the choices go.
  Verdict list_steps(const Call& call, RouteArgs route, Steps& steps) const;

 private:
  RouteHiddenShape shape() const;
  bool takes_one_launch(const Call& call) const;
  void list_one_launch(const Call& call, const RouteArgs& route, Steps& steps) const;
  Verdict list_product(const Call& call, void* logits, Steps& steps) const;

  const MoeSpec& spec_;
  const DeviceDescription& device_;
  const Kernel* route_;
  const Kernel* route_hidden_ = nullptr;
  GemmSpec product_spec_;
  std::unique_ptr<Tactic> product_;
};

}  // namespace gs
