#pragma once

#include <algorithm>
#include <bit>

#include "harness/fixture.hpp"

namespace pagequilt::conformance {

/// About a hundredth of the device, as a power of two.
inline std::size_t filling_step(const device& gpu) {
  return std::max<std::size_t>(std::bit_floor(gpu.info().total_bytes / 64), 2 * mib);
}

/// Has `take` get and keep more memory until the driver refuses, which must be when the device is
/// nearly full, and as out of memory.
inline void expect_to_fill(const device& gpu, const std::function<void(std::size_t)>& take) {
  const std::size_t step = filling_step(gpu);
  const std::uint64_t total = gpu.info().total_bytes;
  const error refusal = failure_of([&] {
    for (std::uint64_t held = 0; held <= total; held += step) take(step);
  });
  if (refusal.status() == PQ_SUCCESS) {
    EXPECT_TRUE(gpu.has(PQ_CAP_WDDM)) << "the driver gave more memory than the device has";
    return;
  }
  EXPECT_EQ(refusal.status(), PQ_ERROR_OUT_OF_MEMORY) << refusal.what();
  const std::uint64_t free = gpu.free_bytes();
  EXPECT_LT(free, step + total / 20)
      << "it refused " << format_size(step) << " with " << format_size(free) << " free";
}

}  // namespace pagequilt::conformance
