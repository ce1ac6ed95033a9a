// Says why a request failed, from facts that the pool has gathered.
#pragma once

#include <pagequilt/error.hpp>

#include <cstdint>
#include <optional>

namespace pagequilt::core {

struct shortage {
  std::uint64_t requested = 0;
  int device = 0;
  pq_mode mode = PQ_MODE_PAGED;
  pq_pool_stats stats{};
  std::uint64_t limit = PQ_NO_LIMIT;
  /// The most that the pool could hold: the limit, or less once the driver has refused.
  std::uint64_t ceiling = 0;
  /// In whole idle pages or segments.
  std::uint64_t releasable = 0;
  /// It would succeed if all queued work finished.
  bool fits_later = false;
  /// The driver's last refusal, and whether it was of addresses.
  std::optional<pq_result> refusal{};
  bool refused_addresses = false;
  /// Empty if the driver was not asked or would not say.
  std::optional<std::uint64_t> driver_free{};
  std::uint64_t driver_total = 0;
  bool capture_open = false;
  std::optional<std::uint64_t> unadopted_capture{};
};

pq_oom_cause cause_of(const shortage& facts);
out_of_memory explain(const shortage& facts);
const char* cause_name(pq_oom_cause cause);

}  // namespace pagequilt::core
