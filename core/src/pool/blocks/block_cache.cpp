#include "pool/blocks/block_cache.hpp"

#include <algorithm>
#include <utility>

#include "support/invariant.hpp"

namespace pagequilt::core {

bool block_cache::sizes_alternate(const range* last) {
  // Any job has a few such pairs, and holes left for those would only cost it memory.
  constexpr int least_pairs = 4;
  constexpr int longest_period = 3;
  const range* at = last;
  for (int pairs = 0; pairs < least_pairs; ++pairs) {
    for (int period = 1;; ++period) {
      const range* after = std::exchange(at, at->before);
      if (at->size > half_page && after->size <= half_page) break;
      if (at->size == 0 || period == longest_period) return false;
    }
  }
  return true;
}

std::uintptr_t block_cache::allocate_in(range* from, std::size_t bytes, std::size_t alignment) {
  live_.reserve_beyond(account_.live_blocks);
  const std::size_t size = round_up(bytes, range_unit);
  std::uintptr_t address = round_up(from->address, alignment);
  if (goes_to_page_end(*from, size)) {
    // The range's own end would differ once the cache had grown, and a step would not repeat.
    const std::uintptr_t end = std::min(from->end(), round_up(address + size, page_bytes));
    address = round_down(end - size, alignment);
  }
  return hand_out(ranges_.take(from, address, size), bytes);
}

std::uintptr_t block_cache::allocate(std::size_t bytes, std::size_t alignment) {
  const std::size_t size = round_up(bytes, range_unit);
  range* from = ranges_.find(size);
  if (from != nullptr && round_up(from->address, alignment) + size > from->end()) {
    from = ranges_.find(size + alignment - range_unit);
  }
  return from != nullptr ? allocate_in(from, bytes, alignment) : 0;
}

std::uintptr_t block_cache::refill_and_allocate(const span& borrowed, std::size_t bytes,
                                                std::size_t alignment) {
  range* room = ranges_.add_as_top(borrowed);
  account_.bytes.set(ranges_.bytes());
  return allocate_in(room, bytes, alignment);
}

std::size_t block_cache::evict(range* block) {
  live_.unlink(block->address);
  const std::size_t requested = block->size - block->padding;
  ranges_.remove(block);
  account_.bytes.set(bytes());
  return requested;
}

std::vector<std::uintptr_t> block_cache::live_addresses() const {
  std::vector<std::uintptr_t> addresses;
  addresses.reserve(account_.live_blocks);
  live_.for_each([&](const range* block) { addresses.push_back(block->address); });
  return addresses;
}

void block_cache::validate() const {
  std::size_t blocks = 0;
  std::size_t taken = 0;
  std::size_t requested = 0;
  live_.for_each([&](const range* block) {
    invariant(!block->is_free(), "a live block is not free");
    ++blocks;
    taken += block->size;
    requested += block->size - block->padding;
  });
  invariant(taken + ranges_.validate() == bytes(), "a cache is its live and free ranges");
  invariant(requested == account_.live_bytes && blocks == account_.live_blocks &&
                bytes() == account_.bytes,
            "a cache's account is true");
}

}  // namespace pagequilt::core
