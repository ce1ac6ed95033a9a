#pragma once

#include <pagequilt/units.hpp>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "heap/range_heap.hpp"
#include "ledger/cache_account.hpp"
#include "support/arithmetic.hpp"

namespace pagequilt::core {

/// Carves blocks from spans that one stream has borrowed. All of its free addresses are backed,
/// and safe for that stream, so it needs neither pages nor events. Not thread-safe.
class block_cache {
 public:
  /// The address of a new block, or 0. `bytes` is not zero.
  std::uintptr_t allocate(std::size_t bytes) {
    const std::size_t size = round_up(bytes, range_unit);
    range* from = ranges_.find(size);
    if (from == nullptr) [[unlikely]] {
      return 0;
    }
    if (goes_to_page_end(*from, size)) [[unlikely]] {
      return allocate_in(from, bytes, range_unit);
    }
    live_.reserve_beyond(account_.live_blocks);
    return hand_out(ranges_.take(from, size), bytes);
  }
  std::uintptr_t allocate(std::size_t bytes, std::size_t alignment);
  /// After this, one refill, evict or surrender cannot fail.
  void reserve_for_change() {
    live_.reserve_beyond(account_.live_blocks);
    ranges_.reserve_for_change();
  }
  /// Adds a span that has room for the block, and allocates it.
  std::uintptr_t refill_and_allocate(const span& borrowed, std::size_t bytes,
                                     std::size_t alignment);

  /// False if no block of this cache starts there.
  bool free(std::uintptr_t address) noexcept {
    range* block = live_.unlink(address);
    if (block == nullptr) [[unlikely]] {
      return false;
    }
    account_.freed(block->size - block->padding);
    ranges_.give(block);
    return true;
  }

  /// The live block that starts there, or null.
  [[nodiscard]] range* find(std::uintptr_t address) const { return live_.find(address); }
  /// Gives up a live block together with its addresses. Returns the bytes that were asked for,
  /// which the caller must pass to ledger::block_left_cache.
  std::size_t evict(range* block);
  [[nodiscard]] std::vector<std::uintptr_t> live_addresses() const;
  /// A free range of at least `size`, or null.
  [[nodiscard]] range* find_free(std::size_t size) const { return ranges_.first_fit(size); }
  void surrender(range* unused) {
    ranges_.remove(unused);
    account_.bytes.set(bytes());
  }

  cache_account& account() { return account_; }
  [[nodiscard]] std::size_t live_bytes() const { return account_.live_bytes; }
  /// Live and free.
  [[nodiscard]] std::size_t bytes() const { return ranges_.bytes(); }
  void validate() const;

 private:
  static constexpr std::size_t page_bytes = 2 * mib;
  static constexpr std::size_t half_page = page_bytes / 2;
  /// Larger ones would leave too much of each hole unfilled.
  static constexpr std::size_t largest_gathered = page_bytes / 16;

  /// Where small blocks alternate with ones of over half a page, each that outlived its neighbours
  /// would keep a page in use. Put at the page's end, one leaves a hole that only its like can
  /// fill.
  static bool goes_to_page_end(const range& from, std::size_t size) {
    return from.before->size > half_page && size <= largest_gathered &&
           sizes_alternate(from.before);
  }
  /// Whether the ranges that end with `last` go from large to small several times.
  static bool sizes_alternate(const range* last);
  std::uintptr_t hand_out(range* block, std::size_t bytes) noexcept {
    block->padding = static_cast<std::uint32_t>(block->size - bytes);
    live_.link(block);
    account_.allocated(bytes);
    return block->address;
  }
  std::uintptr_t allocate_in(range* from, std::size_t bytes, std::size_t alignment);

  cache_account account_;
  address_index<range> live_;
  range_heap ranges_;
};

}  // namespace pagequilt::core
