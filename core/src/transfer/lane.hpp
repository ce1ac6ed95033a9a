#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>

#include "driver/driver.hpp"
#include "transfer/job.hpp"

namespace pagequilt::core {

/// One thread's share of the ring: two slots, so that the thread works on one while the device
/// copies the other.
class lane {
 public:
  /// Puts a chunk's bytes somewhere in a slot, and says where.
  using filler = std::function<std::span<std::byte>(const pq_file_range& chunk, std::byte* slot)>;

  lane(driver& calls, pq_stream stream, std::byte* first_slot, std::byte* second_slot);
  lane(const lane&) = delete;
  lane& operator=(const lane&) = delete;
  ~lane() { destroy(); }

  /// Moves chunks until the job has no more: to the device through `fill`, or from it if that is
  /// empty. A failure goes to the job. Either way no copy is in flight afterwards.
  void work(transfer_job& job, std::size_t chunk_bytes, const filler& fill, bool reports) noexcept;

 private:
  struct slot {
    std::byte* memory;
    pq_event copied = nullptr;
    std::optional<pq_file_range> in_flight{};
  };

  void destroy() noexcept;
  void start(slot& free, const pq_file_range& chunk, const filler& fill);
  void finish(slot& busy, transfer_job& job, bool from_device);

  driver& driver_;
  pq_stream stream_;
  std::array<slot, 2> slots_;
};

}  // namespace pagequilt::core
