#pragma once

#include <pagequilt/pagequilt.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "allocator.hpp"

namespace pagequilt::bench {

inline constexpr const char* contender_names =
    "pagequilt[:OPTIONS], unattached[:OPTIONS], cudaMalloc, cudaMallocAsync or a plug-in's path";

/// A fresh allocator, and the streams that it serves.
struct contender {
  /// Throws unless the name is one of contender_names that works on this device.
  contender(const std::string& name, const device& on, std::size_t stream_count);

  /// Only pagequilt has them.
  [[nodiscard]] std::optional<pq_pool_stats> stats() const;

  std::vector<stream> streams;
  std::unique_ptr<allocator> memory;
};

}  // namespace pagequilt::bench
