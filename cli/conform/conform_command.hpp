#pragma once

#include <optional>
#include <string>
#include <vector>

#include "command.hpp"

namespace pagequilt::cli {

struct conform_flags {
  std::string program;
  std::optional<std::string> device, level, duration, timeout, seed, kernels, label;
  std::vector<std::string> filters, exclusions, allow, require;
  std::optional<std::string> waivers, baseline, journal;
  bool resume = false;
  bool list = false;
  std::vector<std::string> merge;
  std::optional<std::string> report, junit, html, markdown;
};

void run_conform(const common_flags& common, const conform_flags& flags, outcome& result);

}  // namespace pagequilt::cli
