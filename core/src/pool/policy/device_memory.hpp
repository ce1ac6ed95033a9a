#pragma once

#include <pagequilt/pagequilt.h>

#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "ledger/replacement.hpp"
#include "pool/memory/area_set.hpp"
#include "pool/policy/attempt.hpp"
#include "pool/policy/churn.hpp"
#include "pool/policy/pacing.hpp"
#include "pool/policy/repetition.hpp"

namespace pagequilt::core {

/// A pool's areas, taken together. It offers the policy's steps four ways to get memory, and keeps
/// each under the limit, the device's room, and the levels at which the driver has refused.
class device_memory {
 public:
  device_memory(driver& calls, const platform& machine, stream_order& order, ledger& books,
                const pq_pool_options& options, const mode_choice& mode);

  [[nodiscard]] area_id home_of(const attempt& asked) const {
    const bool fallback = vmm_failures_ >= most_vmm_failures && !asked.wanted.whole_pages;
    if (!fallback && !asked.small && job_is_small_ && !outgrows_small_pages(asked) &&
        !is_remade_too_often(asked))
      return area_set::young;
    return {fallback, !asked.small};
  }
  /// Whether the addresses have the small pages that the job's large blocks no longer get.
  [[nodiscard]] bool has_outgrown(const span& addresses) const {
    return !job_is_small_ && areas_.has(area_set::young) &&
           region_of(addresses).owner == &areas_[area_set::young];
  }
  /// Call for each search.
  void note_request(const request& wanted) {
    pace_.note_request(wanted.user);
    churn_.note_request(wanted.size);
  }
  /// Call once for a request, before it first asks the driver for memory.
  void begin(attempt& asked);
  /// Lowers the request's ceiling to what the driver says that the device has left.
  void learn_room(attempt& asked);
  /// The peak of live bytes, this request included.
  [[nodiscard]] std::uint64_t peak_live_with(const attempt& asked) const;
  /// The same, plus the slack. Between streams that overlap, pages could move for ever. So once
  /// that has cost its allowance, the target lets each stream have its own peak.
  [[nodiscard]] std::uint64_t target_for(const attempt& asked) const;
  /// The option grow_ahead, or 0 in a pool that cannot follow it.
  [[nodiscard]] std::uint64_t ahead_bytes() const { return ahead_bytes_; }
  /// Idle pages that were mapped ahead. They do not use up the slack.
  [[nodiscard]] std::uint64_t mapped_ahead() const { return mapped_ahead_; }
  void set_mapped_ahead(std::uint64_t bytes) { mapped_ahead_ = bytes; }
  /// What the pool may hold for that peak of live bytes: the slack, and `more`, on top.
  [[nodiscard]] std::uint64_t with_slack(std::uint64_t peak_live, std::uint64_t more) const;

  // These four return nothing if no place fits, or the driver refuses. They may queue spent
  // segments, which the caller must free.

  /// Claims the cheapest place in one area that the rules allow.
  std::optional<claimed_range> take(attempt& asked, area_id which, const search_rules& allowed);
  /// The same with new memory up to `target` bytes held, and after that with moved pages.
  std::optional<claimed_range> take_within(attempt& asked, area_id which, std::uint64_t target,
                                           readiness accepts);
  /// Grows as little as will do, releasing other idle memory to stay near `target` bytes held.
  std::optional<claimed_range> grow(attempt& asked, area_id which, std::uint64_t target,
                                    search_rules allowed);
  /// The same, but releases nothing. All such growth since a trim stays within 1% of the peak of
  /// live bytes, or the slack if that is less.
  std::optional<claimed_range> grow_without_trading(attempt& asked, area_id which,
                                                    readiness accepts);

  /// How many bytes of idle segments should go before the request gets a new one.
  std::uint64_t segments_to_replace(const attempt& asked);
  /// Releases those. The device should be idle, since freeing a segment waits for it.
  void replace_segments(attempt& asked);
  /// As last found by may_free_segments.
  [[nodiscard]] bool keeps_segments() const { return keeps_segments_; }
  /// Whether idle segments may go although no request would fail. Slow.
  bool may_free_segments() {
    keeps_segments_ = keeps_segments_ || replacement::segments_may_be_registered();
    return !keeps_segments_;
  }

  /// Whether the request would succeed if all queued work finished.
  bool would_fit_later(const attempt& asked);
  /// No request for more than this could ever succeed.
  [[nodiscard]] std::uint64_t largest_possible() const;
  /// The most that the pool could hold for this request.
  [[nodiscard]] std::uint64_t ceiling(const attempt& asked) const;

  /// With unlimited slack and far from any ceiling, new pages serve whatever is not ready: no
  /// stream is made to wait, and no page is worth a move.
  [[nodiscard]] bool grows_freely() const {
    return std::isinf(options_.slack_percent) && !squeezed_ && held() < largest_possible() / 2;
  }
  /// Whether each stream has addresses of its own. That begins when sharing them has cost memory,
  /// or the allowance for moves, and ends at a trim.
  [[nodiscard]] bool keeps_streams_apart() const { return streams_apart_; }
  /// Call before growing past the slack. Keeps the streams apart if that brings them near what they
  /// would then hold.
  void compare_with_apart(const attempt& asked);
  /// Whether the stream has had most of the large blocks. Where several have, which memory is ready
  /// depends on their timing, and no place is worth going back to.
  [[nodiscard]] bool is_main_stream(const timeline* user) const {
    return user != nullptr && user == main_stream_;
  }
  /// Makes grows_freely() false from now on.
  void note_squeezed() { squeezed_ = true; }
  /// To a small block, since the caches' idle pages were last called in.
  [[nodiscard]] bool has_lent_large_pages() const { return lent_large_pages_; }
  void note_lent_large_pages(bool lent) { lent_large_pages_ = lent; }
  /// An arena or an area has had to give memory back, and may want it again.
  void note_taken_back(std::uint64_t bytes, const attempt& asked) {
    resizing_.note(bytes, peak_live_with(asked));
  }
  /// VMM has failed a request that a plain allocation then served.
  void note_vmm_failure() { ++vmm_failures_; }
  /// After a trim: plans for a new peak, and gives VMM that has failed another chance.
  void start_afresh();

  /// Releases idle, finished memory down to `keep` bytes.
  void release(std::uint64_t keep);
  /// The same for what can go without waiting for the device, and for the rest.
  void release_pages(std::uint64_t keep);
  void release_segments(std::uint64_t keep);
  /// Spent segments count as held until the caller has taken each, freed it, and said so.
  [[nodiscard]] bool has_to_free() const { return !context_.to_free.empty(); }
  std::optional<spent_segment> next_to_free();
  void finish_freeing(const spent_segment& segment, bool freed);

  /// While held back, a request that would map or unmap a page throws mapping_would_wait.
  void hold_back_mapping(bool held_back) { context_.mapping_would_wait = held_back; }
  void set_limit(std::uint64_t bytes);
  /// What the device could still give, if that is known.
  std::optional<std::uint64_t> room() { return context_.supply.room(held()); }
  pq_pool_capacity capacity();
  [[nodiscard]] std::chrono::steady_clock::time_point patience_ends() const {
    return std::chrono::steady_clock::now() + std::chrono::milliseconds(options_.patience_ms);
  }
  replacement& replacing() { return replacing_; }
  repetition& repeats() { return repeats_; }
  pacing& pace() { return pace_; }
  area_set& areas() { return areas_; }
  /// As the pool was made. The ledger has today's limit.
  [[nodiscard]] const pq_pool_options& options() const { return options_; }
  [[nodiscard]] const area_context& context() const { return context_; }
  area_context& context() { return context_; }
  [[nodiscard]] std::size_t page_bytes() const { return areas_[area_set::large].slot_bytes(); }

 private:
  /// After this many in a row, the pool stops trying VMM first: each failure maps and unmaps a
  /// whole block.
  static constexpr int most_vmm_failures = 3;

  [[nodiscard]] std::uint64_t held() const { return context_.books.held(); }
  [[nodiscard]] std::uint64_t limit() const { return context_.books.limit(); }
  /// Held, and not in spent segments.
  [[nodiscard]] std::uint64_t staying() const {
    return held() - context_.books.bytes(byte_state::leaving);
  }
  [[nodiscard]] std::uint64_t ceiling(const attempt& asked, area_id which) const;
  [[nodiscard]] bool outgrows_small_pages(const attempt& asked) const {
    return asked.wanted.size > area_set::small_job_bytes / 4 ||
           asked.wanted.page_bytes > area_set::small_page_bytes ||
           peak_live_with(asked) > area_set::small_job_bytes;
  }
  /// In a small job that keeps trimming, a block that fills a large page gets those. But not under
  /// a limit that could not spare the ends of such pages.
  [[nodiscard]] bool is_remade_too_often(const attempt& asked) const {
    return churn_.trims_often() && asked.wanted.size >= page_bytes() &&
           limit() >= 4 * area_set::small_job_bytes;
  }
  /// Work in flight has made the pool hold much more than has been live.
  [[nodiscard]] bool streams_overlap() const {
    return streams_apart_ || context_.books.planned_held() > context_.books.planned_live() / 2 * 3;
  }
  /// What the streams would hold if each had memory of its own. Zero for a lone stream.
  [[nodiscard]] std::uint64_t held_if_apart() const;
  [[nodiscard]] const timeline* find_main_stream() const;
  /// A limit above the device's size asks for whatever the driver will give.
  [[nodiscard]] bool may_overcommit() const;
  /// Spares a large request that cannot fit from filling the device page by page to find that out.
  void rule_out_if_hopeless(attempt& asked);
  /// Asks now and then whether the device, which others may share, would let the pool double.
  void check_room(std::uint64_t new_bytes);
  /// Lowers the request's ceilings by what the driver has just refused, if anything.
  void note_refusal(attempt& asked, area_id which);
  std::optional<claimed_range> claim(attempt& asked, area_id which, const placement& where,
                                     const search_rules& allowed);
  /// Releases the other areas' idle memory until held plus `new_bytes` fits a level: `near` where
  /// pages move, and `most` elsewhere.
  void make_room(attempt& asked, area_id home, std::uint64_t new_bytes, std::uint64_t near,
                 std::uint64_t most);

  const pq_pool_options options_;
  area_context context_;
  area_set areas_;
  std::uint64_t ahead_bytes_;
  std::uint64_t mapped_ahead_ = 0;
  pacing pace_;
  repetition repeats_;
  churn churn_;
  /// Only compared.
  const timeline* main_stream_ = nullptr;
  /// Spent only while streams_overlap().
  allowance moves_{std::chrono::milliseconds(100)};
  replacement replacing_;
  /// For pages that make room for those of another size, or that leave an arena.
  replacement resizing_{0};
  std::uint64_t grown_without_trading_ = 0;
  bool streams_apart_ = false;
  /// Idle segments stay until a trim or a shortage.
  bool keeps_segments_;
  /// Large blocks go to the young area.
  bool job_is_small_;
  bool lent_large_pages_ = false;
  int vmm_failures_ = 0;
  /// Some request has had to empty the caches, or the device has had too little room.
  bool squeezed_ = false;
  std::uint64_t next_room_check_ = 0;
};

}  // namespace pagequilt::core
