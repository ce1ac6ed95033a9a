#pragma once

#include <string>
#include <vector>

#include "doctor/findings.hpp"

namespace pagequilt::cli {

struct hazard {
  /// Fixed, for scripts.
  const char* name;
  std::string text;
};

/// What is known to go wrong on machines like this one.
std::vector<hazard> hazards_of(const findings& found);

}  // namespace pagequilt::cli
