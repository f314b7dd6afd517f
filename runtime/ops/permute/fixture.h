#pragma once

#include <memory>

#include "runtime/ops/permute/problem.h"

namespace gs {

std::unique_ptr<Fixture> make_permute_fixture(const PermuteProblem& problem, Device& device,
                                              const FixtureRequest& request);

}  // namespace gs
