#pragma once

#include <pagequilt/backend.h>

#include <cstdint>
#include <span>
#include <string_view>

namespace pagequilt::faults {

/// The ways in which the wrapped driver misbehaves. Profiles combine by each setting some.
struct behaviour {
  std::uint64_t largest_registration = UINT64_MAX;
  std::uint64_t largest_runtime_pin = UINT64_MAX;
  /// A registration that would make a longer run of adjacent ones is refused.
  std::uint64_t most_adjacent_registrations = UINT64_MAX;
  /// For all pinned memory together.
  std::uint64_t pin_quota = UINT64_MAX;
  bool first_unregister_fails = false;
  bool split_pointers = false;
  const char* kernel_release = nullptr;
  /// With which a registration is refused: 1 or 2.
  std::int32_t refusal_code = 1;
  /// Counted from 1, over all calls that name a device but device_info. Zero fails none.
  std::uint64_t fail_call = 0;
};

/// `names` are joined by "+". Throws std::invalid_argument, naming what is unknown.
behaviour read_behaviour(std::string_view names, std::span<const pq_backend_setting> settings);

}  // namespace pagequilt::faults
