#pragma once

#include <pagequilt/pagequilt.hpp>

#include <cstdint>
#include <optional>

namespace pagequilt::cli {

struct round_trip_result {
  /// The first byte that did not come back.
  std::optional<std::uint64_t> wrong_offset;
  double to_device_seconds = 0;
  double from_device_seconds = 0;
};

/// Sends every byte of the buffer to the device and back, in windows that straddle each seam. The
/// device needs room for only one window.
round_trip_result round_trip(const device& on, const staging_buffer& staged);

}  // namespace pagequilt::cli
