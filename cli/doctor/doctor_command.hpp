#pragma once

#include "command.hpp"

namespace pagequilt::cli {

struct doctor_flags {
  /// Leaves time to print within 5 seconds.
  double timeout_seconds = 4.5;
};

void run_doctor(const common_flags& common, const doctor_flags& flags, outcome& result);

}  // namespace pagequilt::cli
