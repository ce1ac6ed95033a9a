#pragma once

#include <string>

#include "support/scratch_file.hpp"

namespace pagequilt::test {

inline std::string bundled_trace(const std::string& name) {
  return PAGEQUILT_TRACES "/" + name + ".csv.gz";
}

}  // namespace pagequilt::test
