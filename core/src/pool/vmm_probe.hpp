#pragma once

#include <pagequilt/pagequilt.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "driver/driver.hpp"

namespace pagequilt::core {

struct mode_choice {
  pq_mode mode;
  std::string reason;
  /// For paged mode.
  std::size_t granularity = 0;
  std::uint32_t page_flags = 0;
};

/// Settles a pool's mode, proving VMM by a round trip of data through a page with the flags that
/// the pool will use. Throws if the options insist on paged mode and that fails.
mode_choice choose_mode(driver& calls, const pq_pool_options& options);

}  // namespace pagequilt::core
