// The table's entries for address ranges.
#include <list>
#include <new>

#include "table.hpp"

namespace pagequilt::hip {
namespace {

/// A range as the runtime gave it, which may be wider than asked so that it can be aligned.
struct reservation {
  void* base = nullptr;
  std::size_t bytes = 0;
  /// Null while it is kept for reuse.
  void* handed_out = nullptr;
};

/// The runtime's books belong to the process, so these do too. Exit handlers may use them.
struct reservations {
  std::mutex mutex;
  std::list<reservation> all;
};

reservations& of_process() {
  static auto* const only = new reservations;
  return *only;
}

/// The smallest kept reservation that has this size or more, or null.
reservation* best_kept(std::list<reservation>& all, std::size_t bytes) {
  reservation* best = nullptr;
  for (reservation& each : all) {
    if (each.handed_out == nullptr && each.bytes >= bytes &&
        (best == nullptr || each.bytes < best->bytes))
      best = &each;
  }
  return best;
}

pq_result range_reserve(pq_driver* driver, int device, size_t bytes, size_t alignment,
                        void** address) try {
  const bool widens = !self(driver).api().aligns_reservations && alignment != 0;
  const size_t wide = bytes + (widens ? alignment : 0);
  if (bytes == 0 || wide < bytes)
    return {PQ_ERROR_INVALID_ARGUMENT, hipErrorInvalidValue, "hipMemAddressReserve"};
  auto& [mutex, all] = of_process();
  const std::lock_guard lock(mutex);
  reservation* found = best_kept(all, wide);
  if (found == nullptr) {
    std::list<reservation> fresh{{nullptr, wide}};
    found = &fresh.front();
    const pq_result result =
        produce<vmm_address>(driver, device, &found->base, &api::hipMemAddressReserve_, wide,
                             alignment, vmm_address{}, 0ULL);
    if (failed(result)) return result;
    all.splice(all.end(), fresh);
    if (self(driver).api().unloading_trips_on_pages) keep_hsa_loaded(self(driver));
  }
  const size_t skipped = widens ? -std::bit_cast<std::uintptr_t>(found->base) & (alignment - 1) : 0;
  *address = found->handed_out = static_cast<char*>(found->base) + skipped;
  return {};
} catch (const std::bad_alloc&) {
  return {PQ_ERROR_HOST_MEMORY, 0, "hipMemAddressReserve"};
}

pq_result range_free(pq_driver* driver, int device, void* address, size_t /*bytes*/) {
  auto& [mutex, all] = of_process();
  const std::lock_guard lock(mutex);
  for (auto each = all.begin(); address != nullptr && each != all.end(); ++each) {
    if (each->handed_out != address) continue;
    if (self(driver).api().remembers_freed_ranges) {
      each->handed_out = nullptr;
      return {};
    }
    const pq_result result =
        self(driver).call_on(device, &api::hipMemAddressFree_, as_address(each->base), each->bytes);
    if (!failed(result)) all.erase(each);
    return result;
  }
  // AMD's runtime would follow a null pointer.
  return {PQ_ERROR_INVALID_ARGUMENT, hipErrorInvalidValue, "hipMemAddressFree"};
}

}  // namespace

void add_reservations(pq_backend_table& t) {
  t.range_reserve = &range_reserve;
  t.range_free = &range_free;
}

}  // namespace pagequilt::hip
