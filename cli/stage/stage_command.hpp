#pragma once

#include <optional>
#include <string>

#include "command.hpp"

namespace pagequilt::cli {

struct stage_flags {
  std::string size;
  std::optional<std::string> min;
  std::optional<std::string> allow;
};

/// `pagequilt stage`.
void run_stage(const common_flags& common, const stage_flags& flags, outcome& result);

}  // namespace pagequilt::cli
