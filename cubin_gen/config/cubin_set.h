#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "cubin_gen/config/entry.h"
#include "runtime/registry/kernel.h"

namespace gs {

// A kernel to compile. What only the compiler knows is still unset.
struct CubinOrder {
  Kernel kernel;
  std::vector<ConfigEntry> entries;  // one for each variant
};

// Sorts entries into cubins: those that differ only in launch knobs share one, and a repeat adds nothing.
class CubinSet {
 public:
  // The entry must have no faults. Throws if one with other knobs has its name.
  void add(const ConfigEntry& entry);

  const std::vector<CubinOrder>& orders() const { return orders_; }

 private:
  void claim_name(const std::string& name, const Fields& knobs, const ConfigEntry& entry, KnobStage stage);

  std::vector<CubinOrder> orders_;
  std::map<std::pair<std::string, std::string>, size_t> order_of_;  // by architecture and name
  std::set<std::pair<std::string, std::string>> variants_;          // likewise
  std::map<std::pair<KnobStage, std::string>, Fields> knobs_of_;    // by name, on any architecture
};

}  // namespace gs
