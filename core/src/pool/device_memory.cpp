#include "pool/device_memory.hpp"

#include <pagequilt/units.hpp>

#include <algorithm>
#include <bit>
#include <chrono>
#include <utility>

#include "pool/paged_area.hpp"
#include "pool/plain_area.hpp"
#include "support/arithmetic.hpp"
#include "support/invariant.hpp"

namespace pagequilt::core {
namespace {

constexpr std::size_t small_page_bytes = 2 * mib;
/// How long an idle stream may take to pass a new event. Less than one page costs to map.
constexpr std::chrono::microseconds event_latency{20};

std::unique_ptr<area> make_area(area_context& context, const pq_pool_options& options,
                                const mode_choice& mode, std::size_t page_bytes,
                                std::uint64_t reservation_bytes) {
  if (mode.mode == PQ_MODE_PLAIN) return std::make_unique<plain_area>(context, page_bytes);
  return std::make_unique<paged_area>(context, std::max(page_bytes, mode.granularity),
                                      mode.page_flags, options.moves != 0,
                                      std::max(reservation_bytes, gib));
}

/// The driver charges per page, so larger is faster; but each gap between live blocks strands
/// about one page, which a pool that may hold only `most` bytes cannot afford.
std::size_t large_page_bytes(const pq_pool_options& options, std::uint64_t most) {
  if (options.page_bytes != 0) return options.page_bytes;
  return std::clamp(std::bit_floor(most / 512), small_page_bytes, 32 * mib);
}

}  // namespace

device_memory::device_memory(driver& calls, stream_order& order, const pq_pool_options& options,
                             const mode_choice& mode, std::function<void(sweep)> sweep_caches)
    : options_(options),
      context_{calls, order, {calls.device()}},
      sweep_caches_(std::move(sweep_caches)) {
  // Large blocks get addresses to spare: a stale mapping blocks its address until work finishes.
  const std::uint64_t most = std::min(options.limit_bytes, calls.info().total_bytes);
  areas_ = {make_area(context_, options, mode, small_page_bytes, most),
            make_area(context_, options, mode, large_page_bytes(options, most), 4 * most)};
}

std::uint64_t device_memory::ceiling(const demand& asked, std::size_t which) const {
  return std::min(options_.limit_bytes, asked.ceilings.at(which));
}

std::uint64_t device_memory::ceiling(const demand& asked) const {
  return round_down(std::max(ceiling(asked, 0), ceiling(asked, 1)), small_page_bytes);
}

std::uint64_t device_memory::budget(std::uint64_t peak_live) const {
  const double slack = static_cast<double>(peak_live) * options_.slack_percent / 100;
  if (!(slack < 0x1p62)) return UINT64_MAX;
  // Staying below what has been held already would cost driver calls and lower no peak.
  return std::max(peak_live + static_cast<std::uint64_t>(slack), high_water_);
}

std::optional<span> device_memory::claim(demand& asked, std::size_t which, const placement& where,
                                         const resort& allowed) {
  auto claimed = areas_.at(which)->claim(where, asked.wanted, allowed);
  peak_held_ = std::max(peak_held_, context_.held);
  high_water_ = std::max(high_water_, context_.held);
  if (claimed) return claimed;
  asked.refused = std::exchange(context_.refused, std::nullopt);
  if (asked.refused && asked.refused->level != 0) {
    asked.ceilings.at(which) = asked.refused->level - 1;
  }
  return std::nullopt;
}

std::optional<span> device_memory::try_resort(demand& asked, std::size_t which,
                                              const resort& allowed) {
  const auto where = areas_.at(which)->plan(asked.wanted, allowed);
  return where ? claim(asked, which, *where, allowed) : std::nullopt;
}

std::optional<span> device_memory::within(demand& asked, std::size_t which, std::uint64_t target,
                                          readiness accepts) {
  const std::uint64_t room = excess(std::min(target, ceiling(asked, which)), context_.held);
  return try_resort(asked, which, {accepts, areas_.at(which)->moves(), room});
}

std::optional<span> device_memory::grow(demand& asked, std::size_t which, std::uint64_t target,
                                        resort allowed) {
  area& home = *areas_.at(which);
  area& other = *areas_.at(1 - which);
  allowed.may_move = home.moves();
  allowed.frugal = true;
  // Each round either releases something or lowers the ceiling.
  while (true) {
    allowed.growth = UINT64_MAX;
    const auto where = home.plan(asked.wanted, allowed);
    if (!where) {
      asked.refused = std::exchange(context_.refused, std::nullopt);
      return std::nullopt;
    }
    const std::uint64_t most = ceiling(asked, which);
    const auto over = [&](std::uint64_t level) {
      return where->new_bytes != 0 ? excess(staying() + where->new_bytes, level) : 0;
    };
    if (over(most) != 0 && over(most) > home.usage().releasable + other.usage().releasable) {
      return std::nullopt;
    }
    // Memory that cannot move may be registered by address, and freeing a segment stalls the
    // device. So that goes only when the request would fail otherwise.
    other.release(over(other.moves() ? std::min(target, most) : most));
    if (over(most) != 0) {
      if (home.moves() || home.release(over(most)) == 0) return std::nullopt;
      continue;
    }
    if (where->new_bytes > excess(most, context_.held))
      return std::nullopt;  // Until they have gone.
    allowed.growth = excess(most, context_.held);
    if (auto claimed = claim(asked, which, *where, allowed)) return claimed;
    if (ceiling(asked, which) >= most) return std::nullopt;
  }
}

std::optional<span> device_memory::obtain(demand& asked, std::uint64_t peak_live) {
  const std::size_t home = asked.small ? 0 : 1;
  stream_order& order = context_.order;
  if (auto found = try_resort(asked, home, {})) return found;

  const std::uint64_t target = budget(peak_live);
  order.refresh(event_latency);
  if (auto found = within(asked, home, target, readiness::now)) return found;

  const timeline* user = asked.wanted.user;
  const bool may_wait = options_.stream_waits != 0 && user != nullptr && !order.all_finished() &&
                        order.can_wait(*user);
  const readiness accepts = may_wait ? readiness::after_wait : readiness::now;
  if (may_wait) {
    if (auto found = within(asked, home, target, accepts)) return found;
  }
  if (asked.within_slack) return std::nullopt;

  sweep_caches_(asked.small ? sweep::dormant : sweep::idle_pages);
  order.refresh(event_latency);
  if (auto found = grow(asked, home, target, {.accepts = accepts})) return found;
  if (has_to_free()) return std::nullopt;

  // The last resort: every cached byte, every address, and pages of the other size.
  sweep_caches_(sweep::everything);
  order.refresh(event_latency);
  for (const std::size_t which : {home, 1 - home}) {
    if (auto found = grow(asked, which, target, {.accepts = accepts, .thorough = true})) {
      return found;
    }
    if (has_to_free()) break;
  }
  return std::nullopt;
}

bool device_memory::would_fit_later(const demand& asked) {
  for (const std::size_t which : {0, 1}) {
    area& home = *areas_.at(which);
    const auto where =
        home.plan(asked.wanted, {readiness::later, home.moves(), UINT64_MAX, true, true});
    if (!where) continue;
    const std::uint64_t releasable =
        areas_.at(1 - which)->usage().releasable + (home.moves() ? 0 : home.usage().releasable);
    if (where->new_bytes <= excess(ceiling(asked, which), context_.held - releasable)) return true;
  }
  return false;
}

void device_memory::release(std::uint64_t keep) {
  for (const auto& each : {areas_[1].get(), areas_[0].get()}) {
    each->release(excess(staying(), keep));
    each->release_addresses();
  }
}

std::optional<spent_segment> device_memory::next_to_free() {
  if (!has_to_free()) return std::nullopt;
  const spent_segment next = context_.to_free.back();
  context_.to_free.pop_back();
  return next;
}

void device_memory::finish_freeing(const spent_segment& segment, bool freed) {
  context_.freeing -= segment.size;
  if (freed) {
    context_.held -= segment.size;
  } else {
    segment.owner->restore(segment);
  }
}

void device_memory::add_accessor(int device) {
  if (std::ranges::count(context_.accessors, device) != 0) return;
  int possible = 0;
  context_.calls.require(&table::peer_possible, device, &possible);
  if (possible == 0) {
    throw error(PQ_ERROR_UNSUPPORTED, "device " + std::to_string(device) +
                                          " has no peer access to device " +
                                          std::to_string(context_.calls.device()));
  }
  for (const auto& each : areas_) each->open_to(device);
  context_.accessors.push_back(device);
}

std::optional<span> device_memory::find(std::uintptr_t address, std::size_t size) {
  for (const auto& each : areas_) {
    if (region* home = each->find_region(address, size)) return span{home, address, size};
  }
  return std::nullopt;
}

area_usage device_memory::usage() const {
  const area_usage small = areas_[0]->usage();
  const area_usage large = areas_[1]->usage();
  return {small.releasable + large.releasable, small.pending + large.pending,
          small.addresses + large.addresses};
}

std::uint64_t device_memory::validate() const {
  invariant(areas_[0]->count_held() + areas_[1]->count_held() == staying(), "held bytes add up");
  return areas_[0]->validate() + areas_[1]->validate();
}

}  // namespace pagequilt::core
