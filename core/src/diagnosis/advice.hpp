#pragma once

#include <string>

#include "diagnosis/out_of_memory.hpp"

namespace pagequilt::core {

/// What to do about a shortage. It names only remedies that can work on this platform.
std::string advise(const shortage& facts, const pq_oom_report& report);

}  // namespace pagequilt::core
