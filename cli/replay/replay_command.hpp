#pragma once

#include <optional>
#include <string>

#include "command.hpp"

namespace pagequilt::cli {

struct replay_flags {
  std::string trace;
  std::optional<std::string> limit;
  std::optional<std::string> mode;
  std::optional<std::string> slack;
  std::optional<std::string> html;
  std::optional<int> trace_device;
  bool verify = false;
};

/// `pagequilt replay`.
void run_replay(const common_flags& common, const replay_flags& flags, outcome& result);

}  // namespace pagequilt::cli
