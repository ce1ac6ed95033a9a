#include "staging/pinned_memory.hpp"

#include <optional>

#include "os/host.hpp"
#include "support/arithmetic.hpp"
#include "support/on_exit.hpp"

namespace pagequilt::core {

pq_result pinned_memory::add_registration(std::span<std::byte> memory, bool read_only) {
  segments_.reserve(segments_.size() + 1);
  const pq_result result = driver_.call(&table::host_register, memory.data(), memory.size(),
                                        read_only ? PQ_HOST_READ_ONLY : 0);
  if (failed(result)) return result;
  segments_.push_back({size(), memory});
  driver_.backend().pinned_bytes() += memory.size();
  return result;
}

pq_result pinned_memory::add_allocation(std::size_t bytes) {
  segments_.reserve(segments_.size() + 1);
  // A driver may carve a small allocation from a shared page, so that gets room to be aligned in.
  constexpr std::size_t never_shared = std::size_t{4} << 20;
  const std::size_t page = os::page_bytes();
  const std::size_t padded = round_up(bytes, page) + (bytes < never_shared ? page : 0);
  void* allocation = nullptr;
  const pq_result result = driver_.call(&table::host_allocate, padded, &allocation);
  if (failed(result)) return result;
  const std::uintptr_t start = round_up(address_of(allocation), page);
  segments_.push_back({size(), {static_cast<std::byte*>(to_pointer(start)), bytes}, allocation});
  driver_.backend().pinned_bytes() += bytes;
  if (start + bytes <= address_of(allocation) + padded) return result;
  return {PQ_ERROR_UNSUPPORTED, 0, "aligning the driver's pinned memory"};
}

bool pinned_memory::unpin(const segment& part) noexcept {
  if (rung_ == PQ_RUNG_PAGEABLE) return true;
  const bool undone = part.allocation != nullptr
                          ? driver_.undo(&table::host_free, part.allocation)
                          : driver_.undo(&table::host_unregister, part.memory.data());
  if (undone) driver_.backend().pinned_bytes() -= part.memory.size();
  return undone;
}

std::size_t pinned_memory::release() noexcept {
  std::optional<relaxed_capture> relaxed;
  if (!segments_.empty()) quietly([&] { relaxed.emplace(driver_); });
  std::size_t stuck = 0;
  for (; !segments_.empty(); segments_.pop_back()) {
    const segment& last = segments_.back();
    if (unpin(last)) continue;
    stuck += last.memory.size();
    // Unmapped, its addresses would be handed out again while the driver still claims them.
    if (own_) quietly([&] { own_->abandon(last.memory); });
  }
  own_.reset();
  return stuck;
}

void pinned_memory::abandon() noexcept {
  for (; !segments_.empty(); segments_.pop_back()) {
    if (own_) quietly([&] { own_->abandon(segments_.back().memory); });
  }
}

}  // namespace pagequilt::core
