#include "pool/block_cache.hpp"

#include "support/invariant.hpp"

namespace pagequilt::core {

std::uintptr_t block_cache::allocate_in(range* from, std::size_t bytes, std::size_t alignment) {
  live_.reserve_one();
  const std::uintptr_t address = round_up(from->address, alignment);
  return hand_out(ranges_.take(from, address, round_up(bytes, range_unit)), bytes);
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
  return allocate_in(ranges_.add_as_top(borrowed), bytes, alignment);
}

std::optional<cached_block> block_cache::evict(std::uintptr_t address) {
  if (!owns(address)) return std::nullopt;
  range* block = live_.remove(address);
  const std::size_t requested = block->size - block->padding;
  live_bytes_ -= requested;
  return cached_block{ranges_.remove(block), requested};
}

std::vector<std::uintptr_t> block_cache::live_addresses() const {
  std::vector<std::uintptr_t> addresses;
  addresses.reserve(live_.size());
  live_.for_each([&](const range* block) { addresses.push_back(block->address); });
  return addresses;
}

std::optional<span> block_cache::surrender(std::size_t size) {
  range* found = ranges_.first_fit(size);
  if (found == nullptr) return std::nullopt;
  return ranges_.remove(found);
}

void block_cache::validate() const {
  std::size_t taken = 0;
  std::size_t requested = 0;
  live_.for_each([&](const range* block) {
    invariant(!block->is_free(), "a live block is not free");
    taken += block->size;
    requested += block->size - block->padding;
  });
  invariant(taken + ranges_.validate() == bytes(), "a cache is its live and free ranges");
  invariant(requested == live_bytes_, "a cache's live bytes add up");
}

}  // namespace pagequilt::core
