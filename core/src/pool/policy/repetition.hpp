#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "pool/memory/placement.hpp"

namespace pagequilt::core {

/// Notices that a stream's large requests repeat, and says where each went one step before. Those
/// addresses have their pages already, whereas a search may drift, and so move pages for ever.
///
/// It gives only hints: the caller must check that a place is free and ready.
class repetition {
 public:
  /// Tells a request from most others of its step. The bits of `of_size` depend on the size alone.
  static std::uint32_t key_of(std::uint64_t size, std::uint64_t live) {
    const std::uint64_t mixed = size * 0x9E3779B97F4A7C15;
    return ((mixed + live) * 0xBF58476D1CE4E5B9 >> 32 & ~of_size) | mixed >> 48;
  }

  /// Where the next request went `steps` steps before. The address is 0 unless it goes on with a
  /// step that has been repeated that often.
  [[nodiscard]] earlier_place place_of(std::uint32_t key, std::size_t steps) const {
    if (!continues(key) || matched_ < steps * period_) return {};
    return places_[places_.size() - steps * period_];
  }

  /// Whether the latest requests follow an earlier step, though perhaps not yet the whole of it.
  [[nodiscard]] bool has_begun() const {
    return period_ != 0 && matched_ >= std::min(period_, least_telling_match);
  }
  /// The same, but true only once between two requests: a job may have stopped making any.
  bool has_gone_on() {
    return has_begun() && std::exchange(last_asked_at_, keys_.size()) != keys_.size();
  }

  /// Adds a request that has been served.
  void note(std::uint32_t key, earlier_place place) noexcept {
    const bool goes_on = continues(key);
    matched_ = goes_on ? matched_ + 1 : 0;
    by_size_alone_ = goes_on && keys_[keys_.size() - period_] != key ? by_size_alone_ + 1 : 0;
    if (keys_.size() == keys_.capacity() && !make_room()) [[unlikely]] {
      return;
    }
    keys_.push_back(key);
    places_.push_back(place);
    ++since_search_;
    // So a search costs each request a few comparisons, and a job that repeats needs none.
    if (since_search_ > keys_.size() / 16 && matched_ < since_search_) find_period();
  }

 private:
  static constexpr std::uint32_t of_size = 0xFFFF;
  /// Shorter runs also match by chance in a job whose shapes vary.
  static constexpr std::size_t least_telling_match = 64;

  /// Once a step has repeated, only sizes must match. One block more or less that stays live, as
  /// at the end of an epoch, would otherwise send every other block to a new place. That differs
  /// in two steps at most. Blocks that go on accumulating are better placed by a search.
  [[nodiscard]] bool continues(std::uint32_t key) const {
    const std::uint32_t compared =
        matched_ >= period_ && by_size_alone_ < 2 * period_ ? of_size : UINT32_MAX;
    return period_ != 0 && ((keys_[keys_.size() - period_] ^ key) & compared) == 0;
  }
  /// False, with all forgotten, if the host has no memory.
  bool make_room() noexcept;
  /// Takes the earlier request up to which the most recent ones match for longest.
  void find_period() noexcept;

  /// Of the latest requests, in order.
  std::vector<std::uint32_t> keys_;
  std::vector<earlier_place> places_;
  /// How many requests a step seems to have, or 0.
  std::size_t period_ = 0;
  /// How many of the latest equal the one a period before.
  std::size_t matched_ = 0;
  /// How many of the latest equal it in size only.
  std::size_t by_size_alone_ = 0;
  std::size_t since_search_ = 0;
  std::size_t last_asked_at_ = 0;
};

}  // namespace pagequilt::core
