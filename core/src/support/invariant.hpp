#pragma once

#include <pagequilt/error.hpp>

#include <string>

namespace pagequilt::core {

/// For validate() walkers.
inline void invariant(bool holds, const char* statement) {
  if (!holds) throw error(PQ_ERROR_INTERNAL, std::string("broken invariant: ") + statement);
}

}  // namespace pagequilt::core
