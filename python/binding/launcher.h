// The eager path of the PyTorch modules. Checking a call in Python costs several times its launch, so Python plans
// each combination of tensor layouts once, and later calls only put their addresses into that plan.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "call.h"
#include "tables.h"
#include "tensor_exchange.h"

namespace binding {

// A call's memory is numbered: its output, its scratch, and then its arguments in their order.
inline constexpr size_t kOutput = 0;
inline constexpr size_t kScratch = 1;
inline constexpr size_t kFirstArgument = 2;
using Addresses = std::array<uintptr_t, 24>;

// The number of some memory, and an offset into it in bytes.
using Place = std::pair<size_t, size_t>;

// One run of a prepared operation. The scratch starts with its workspace.
struct Step {
  std::function<gemmsmith_status(const Addresses& addresses, uintptr_t stream)> run;
};

template <class Args, auto Run>
Step step(const Op& op, const nb::dict& fields, const std::map<std::string, Place>& places, size_t workspace_bytes) {
  std::vector<std::pair<size_t, Place>> pointers;
  pointers.reserve(places.size());
  for (const auto& [name, place] : places) pointers.emplace_back(field_named<Args>(name).offset, place);
  return {[op, filled = struct_from<Args>(fields), pointers, workspace_bytes](const Addresses& addresses,
                                                                              uintptr_t stream) {
    Args args = filled;
    for (const auto& [field_offset, place] : pointers) {
      const uintptr_t address = addresses.at(place.first) + place.second;
      std::memcpy(reinterpret_cast<std::byte*>(&args) + field_offset, &address, sizeof address);
    }
    return Run(op.handle.get(), &args, pointer_to(addresses[kScratch]), workspace_bytes, pointer_to(stream));
  }};
}

struct Plan {
  std::vector<Step> steps;
  nb::callable new_output;
  int64_t scratch_bytes;
};

class Launcher {
 public:
  // `planner` takes a call's arguments, which are tensors, integers, flags or None. It returns a Plan, or None to
  // decline.
  Launcher(TensorExchange exchange, nb::callable planner)
      : exchange_(std::move(exchange)), planner_(std::move(planner)) {}

  // Returns the output, or None if the planner declines.
  nb::object launch(uintptr_t stream, const nb::args& arguments) {
    Addresses addresses = {};
    const nb::object planned = plan_for(read_layouts(arguments, addresses), arguments);
    if (planned.is_none()) return nb::none();
    const Plan& plan = *nb::inst_ptr<Plan>(planned);

    nb::object output = plan.new_output();
    const nb::dlpack::dltensor written = exchange_.view(output);
    addresses[kOutput] = address_of(written);
    TensorExchange::Memory scratch;
    if (plan.scratch_bytes != 0) {
      scratch = exchange_.allocate(plan.scratch_bytes, written.device);
      addresses[kScratch] = address_of(scratch->tensor);
    }
    call_without_gil([&] {
      for (const Step& each : plan.steps) {
        if (const gemmsmith_status status = each.run(addresses, stream); status != GEMMSMITH_OK) return status;
      }
      return GEMMSMITH_OK;
    });
    return output;
  }

 private:
  // A server meets thousands of prompt lengths, and planning one again is cheap.
  static constexpr size_t kMostPlans = 512;

  // Returns all that a plan depends on, as bytes.
  std::string read_layouts(const nb::args& arguments, Addresses& addresses) const {
    std::string layouts;
    layouts.reserve(512);
    const auto append = [&](const auto* values, size_t count = 1) {
      layouts.append(reinterpret_cast<const char*>(values), count * sizeof *values);
    };
    size_t number = kFirstArgument;
    for (const nb::handle argument : arguments) {
      uintptr_t& address = addresses.at(number++);
      if (argument.is_none()) {
        layouts += 'n';
      } else if (exchange_.is_tensor(argument)) {
        const nb::dlpack::dltensor tensor = exchange_.view(argument);
        address = address_of(tensor);
        layouts += 't';
        append(&tensor.device);
        append(&tensor.dtype);
        append(&tensor.ndim);
        append(tensor.shape, static_cast<size_t>(tensor.ndim));
        append(tensor.strides, static_cast<size_t>(tensor.ndim));
      } else {
        int64_t value = 0;
        if (!nb::try_cast(argument, value)) refuse(PyExc_TypeError, "an operand", argument.type(), "a tensor");
        layouts += 'i';
        append(&value);
      }
    }
    return layouts;
  }

  nb::object plan_for(std::string layouts, const nb::args& arguments) {
    if (const auto known = plans_.find(layouts); known != plans_.end()) return known->second;
    nb::object planned = planner_(*arguments);
    if (!planned.is_none() && !nb::isinstance<Plan>(planned)) throw nb::type_error("the planner returned no Plan");
    // Freeing a plan can run Python, and so another thread's call: the table is whole by then.
    decltype(plans_) dropped;
    if (plans_.size() >= kMostPlans) dropped.swap(plans_);
    plans_.emplace(std::move(layouts), planned);
    return planned;
  }

  TensorExchange exchange_;
  nb::callable planner_;
  std::unordered_map<std::string, nb::object> plans_;  // guarded by the GIL
};

}  // namespace binding
