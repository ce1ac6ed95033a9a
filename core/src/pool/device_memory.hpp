#pragma once

#include <pagequilt/pagequilt.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "pool/area.hpp"
#include "pool/vmm_probe.hpp"

namespace pagequilt::core {

/// How much of the streams' caches to call in.
enum class sweep : std::uint8_t {
  /// Idle pages of caches that are dormant or mostly empty. A busy one would only ask again.
  dormant,
  idle_pages,
  everything
};

/// One request, and what it has learnt from the driver so far.
struct demand {
  request wanted;
  bool small;
  /// Stop short of growing past the slack, because a fence is about to free memory.
  bool within_slack = false;
  bool fenced = false;
  /// For the small area and the large: the most that the driver may let the pool hold.
  std::array<std::uint64_t, 2> ceilings{UINT64_MAX, UINT64_MAX};
  std::optional<refusal> refused{};
};

/// The policy: which area serves a request, and the order in which it tries things.
class device_memory {
 public:
  device_memory(driver& calls, stream_order& order, const pq_pool_options& options,
                const mode_choice& mode, std::function<void(sweep)> sweep_caches);

  /// `peak_live` counts the request. Nothing means that every resort has failed, or that spent
  /// segments must be freed first.
  std::optional<span> obtain(demand& asked, std::uint64_t peak_live);
  /// Whether the request would succeed if all queued work finished.
  bool would_fit_later(const demand& asked);
  /// The most that the pool could hold for this request.
  [[nodiscard]] std::uint64_t ceiling(const demand& asked) const;

  /// Releases idle, finished memory down to `keep` bytes.
  void release(std::uint64_t keep);
  /// Spent segments count as held until the caller has taken each, freed it, and said so.
  [[nodiscard]] bool has_to_free() const { return !context_.to_free.empty(); }
  std::optional<spent_segment> next_to_free();
  void finish_freeing(const spent_segment& segment, bool freed);
  void add_accessor(int device);
  /// Nothing if the addresses are not all in one region.
  std::optional<span> find(std::uintptr_t address, std::size_t size);

  void set_limit(std::uint64_t bytes) { options_.limit_bytes = bytes; }
  [[nodiscard]] const pq_pool_options& options() const { return options_; }
  [[nodiscard]] const area_context& context() const { return context_; }
  [[nodiscard]] std::size_t page_bytes() const { return areas_[1]->slot_bytes(); }
  [[nodiscard]] area_usage usage() const;
  [[nodiscard]] std::uint64_t peak_held() const { return peak_held_; }
  void reset_high_water() { high_water_ = context_.held; }
  void reset_peak() { peak_held_ = context_.held; }
  /// Throws on a broken invariant. Returns the used bytes.
  [[nodiscard]] std::uint64_t validate() const;

 private:
  [[nodiscard]] std::uint64_t staying() const { return context_.held - context_.freeing; }
  [[nodiscard]] std::uint64_t ceiling(const demand& asked, std::size_t which) const;
  [[nodiscard]] std::uint64_t budget(std::uint64_t peak_live) const;
  std::optional<span> try_resort(demand& asked, std::size_t which, const resort& allowed);
  std::optional<span> claim(demand& asked, std::size_t which, const placement& where,
                            const resort& allowed);
  /// Tries new pages up to `target` bytes held, then moves, then waits if `accepts` allows.
  std::optional<span> within(demand& asked, std::size_t which, std::uint64_t target,
                             readiness accepts);
  /// Grows as little as will do, releasing other idle memory to stay near `target` bytes held.
  std::optional<span> grow(demand& asked, std::size_t which, std::uint64_t target, resort allowed);

  pq_pool_options options_;
  area_context context_;
  /// Small blocks, then large.
  std::array<std::unique_ptr<area>, 2> areas_;
  std::function<void(sweep)> sweep_caches_;
  std::uint64_t peak_held_ = 0;
  /// Like peak_held_, but restarts at a trim and not at the caller's reset.
  std::uint64_t high_water_ = 0;
};

}  // namespace pagequilt::core
