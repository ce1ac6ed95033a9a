#pragma once

#include "conform/conform_command.hpp"
#include "runner/plan.hpp"

namespace pagequilt::cli {

/// Reads the flags' values, and the waivers. Leaves the backend to the caller.
conformance::plan plan_from(const conform_flags& flags);

}  // namespace pagequilt::cli
