#include "pool/policy/device_memory.hpp"

#include <pagequilt/units.hpp>

#include <algorithm>
#include <ranges>
#include <utility>

#include "diagnosis/out_of_memory.hpp"
#include "support/arithmetic.hpp"
#include "support/on_exit.hpp"

namespace pagequilt::core {
namespace {

/// About what a driver takes to unmap a page and map it elsewhere.
constexpr std::chrono::microseconds move_time{50};

/// Where mapping waits for the legacy stream, a thread would hold the pool's lock all that while.
bool can_grow_ahead(const driver& calls, const pq_pool_options& options, const mode_choice& mode) {
  return mode.mode == PQ_MODE_PAGED && options.guard_pages == 0 && !calls.has(PQ_CAP_MAPPING_WAITS);
}

}  // namespace

device_memory::device_memory(driver& calls, const platform& machine, stream_order& order,
                             ledger& books, const pq_pool_options& options, const mode_choice& mode)
    : options_(options),
      context_{calls, order, books, {calls, machine}, {calls.device()}},
      areas_(context_, options, mode),
      ahead_bytes_(can_grow_ahead(calls, options, mode) ? options.grow_ahead_bytes : 0),
      keeps_segments_(options.moves == 0 || options.passthrough != 0 || options.guard_pages != 0 ||
                      replacement::segments_may_be_registered()),
      job_is_small_(areas_.has(area_set::young)) {}

bool device_memory::may_overcommit() const {
  return context_.supply.overcommits() && limit() != PQ_NO_LIMIT &&
         limit() > context_.calls.info().total_bytes;
}

std::uint64_t device_memory::largest_possible() const {
  return std::min(limit(), may_overcommit() ? UINT64_MAX : context_.calls.info().total_bytes);
}

std::uint64_t device_memory::ceiling(const attempt& asked, area_id which) const {
  return std::min({limit(), asked.device_ceiling, asked.ceilings.at(which.index())});
}

std::uint64_t device_memory::ceiling(const attempt& asked) const {
  const area_id home = home_of(asked);
  return round_down(std::max(ceiling(asked, home), ceiling(asked, home.other_size())),
                    area_set::small_page_bytes);
}

void device_memory::begin(attempt& asked) {
  job_is_small_ = job_is_small_ && !outgrows_small_pages(asked);
  streams_apart_ = streams_apart_ || (streams_overlap() && moves_.is_spent());
  main_stream_ = find_main_stream();
  context_.supply.begin_request(held());
  if (context_.supply.overcommits() && !may_overcommit())
    asked.device_ceiling = context_.supply.safe_level(held());
  if (options_.margin_bytes != 0) {
    learn_room(asked);
  } else if (asked.wanted.size >= gib && !areas_[home_of(asked)].in_segments()) {
    rule_out_if_hopeless(asked);
  }
}

void device_memory::rule_out_if_hopeless(attempt& asked) {
  const auto left = context_.supply.overcommits() ? std::nullopt : room();
  if (!left) return;
  const std::uint64_t too_much = round_up(*left + driver_reserve, page_bytes());
  if (context_.books.live_on_device() + asked.wanted.size <= held() + too_much) return;
  // The driver's figure may be wrong, so it is asked for all of that as one page.
  const relaxed_capture relaxed(context_.calls);
  pq_page page = 0;
  const pq_result result = context_.supply.create_page(held(), too_much, 0, &page);
  if (!failed(result)) context_.calls.undo(&table::page_release, page);
  if (result.status != PQ_ERROR_OUT_OF_MEMORY) return;
  asked.tried |= PQ_TRIED_NEW_MEMORY;
  asked.refused = refusal{result, held() + too_much};
  asked.device_ceiling = held() + *left;
}

void device_memory::learn_room(attempt& asked) {
  const std::uint64_t margin = options_.margin_bytes;
  if (context_.supply.overcommits() && margin == 0) return;
  const auto left = room();
  if (!left) return;
  // The driver's figure is not exact, so without a margin a request near it is left to the driver.
  const std::uint64_t doubt = context_.calls.info().total_bytes / 256;
  const std::uint64_t level = margin != 0 ? excess(held() + *left, margin) : held() + *left + doubt;
  asked.device_ceiling = std::min(asked.device_ceiling, level);
}

std::uint64_t device_memory::peak_live_with(const attempt& asked) const {
  const ledger& books = context_.books;
  return std::max(books.planned_live(), books.live_on_device() + asked.wanted.exact_size);
}

std::uint64_t device_memory::with_slack(std::uint64_t peak_live, std::uint64_t more) const {
  double slack = static_cast<double>(peak_live) * options_.slack_percent / 100;
  // Small pages are the dearest to move, and a small job's share would be only a page or two.
  if (job_is_small_ && slack > 0)
    slack = 2 * slack + static_cast<double>(3 * area_set::small_page_bytes + churn_.slack());
  slack += static_cast<double>(more);
  return slack < 0x1p62 ? resizing_.level(peak_live) + static_cast<std::uint64_t>(slack)
                        : UINT64_MAX;
}

std::uint64_t device_memory::target_for(const attempt& asked) const {
  // Never aim below the peak held since the last trim: that costs driver calls, and lowers no peak.
  const std::uint64_t usual =
      std::max(with_slack(peak_live_with(asked), mapped_ahead_), context_.books.planned_held());
  if (!streams_overlap() || !moves_.is_spent()) return usual;
  // With a sixteenth for the gaps between blocks.
  return std::max(usual, held_if_apart() / 16 * 17);
}

std::uint64_t device_memory::held_if_apart() const {
  std::uint64_t bytes = context_.books.live_on_device();
  int streams = 0;
  for (const timeline& line : context_.order.timelines()) {
    if (line.demand.peak == 0) continue;
    ++streams;
    bytes += line.demand.peak - line.demand.live + page_bytes();
  }
  return streams > 1 ? bytes : 0;
}

const timeline* device_memory::find_main_stream() const {
  if (streams_overlap()) return nullptr;
  std::uint64_t all = 0;
  for (const timeline& line : context_.order.timelines()) all += line.demand.peak;
  for (const timeline& line : context_.order.timelines()) {
    if (line.demand.peak > all / 4 * 3) return &line;
  }
  return nullptr;
}

void device_memory::compare_with_apart(const attempt& asked) {
  if (streams_apart_ || context_.books.bytes(byte_state::pending) < asked.wanted.size) return;
  const std::uint64_t apart = held_if_apart();
  streams_apart_ = apart != 0 && held() + asked.wanted.size > apart / 10 * 9;
}

void device_memory::note_refusal(attempt& asked, area_id which) {
  const auto refused = std::exchange(context_.refused, std::nullopt);
  if (!refused) return;
  asked.refused = refused;
  // Releasing memory cures nothing else, and freeing a segment stalls the device.
  if (refused->level == 0 || refused->result.status != PQ_ERROR_OUT_OF_MEMORY) return;
  // Spares the other areas from filling a full device only to find that out again.
  const auto left = context_.supply.overcommits() ? std::nullopt : room();
  if (left) asked.device_ceiling = excess(held() + *left, options_.margin_bytes);
  if (!areas_[which].in_segments()) {
    asked.ceilings.at(which.index()) = refused->level - 1;
    return;
  }
  // A refused segment says little of how much is missing. All that is idle goes at once, so that
  // the driver is not asked again after each piece.
  std::uint64_t released = 0;
  for (const area_id each : areas_.ids())
    released += asked.emptied ? 0 : areas_[each].release(UINT64_MAX);
  if (released != 0) {
    asked.emptied = true;
    asked.tried |= PQ_TRIED_RELEASING;
    return;
  }
  // On a full device, cap just under the refused level. Otherwise only releasing as much as the
  // segment needs is sure to help, so cap at what is held now.
  const bool full = asked.device_ceiling < refused->level;
  asked.ceilings.at(which.index()) = asked.ceilings.at(which.other_size().index()) =
      full ? refused->level - 1 : held();
}

void device_memory::check_room(std::uint64_t new_bytes) {
  const std::uint64_t level = held() + new_bytes;
  if (level < next_room_check_) return;
  next_room_check_ = level + level / 8;
  squeezed_ = room().value_or(UINT64_MAX) < new_bytes + level;
}

std::optional<claimed_range> device_memory::claim(attempt& asked, area_id which,
                                                  const placement& where,
                                                  const search_rules& allowed) {
  if (where.new_bytes != 0 && grows_freely()) check_room(where.new_bytes);
  // The new pages stay even if making the stream wait then throws.
  const on_exit note_peak([&] { context_.books.note_held(); });
  auto claimed = areas_[which].claim(where, asked.wanted, allowed);
  if (!claimed) {
    if (where.new_bytes != 0) asked.tried |= PQ_TRIED_NEW_MEMORY;
    note_refusal(asked, which);
  } else if (where.missing != 0) {
    vmm_failures_ = 0;
    const std::size_t moved = where.missing - where.new_bytes / areas_[which].slot_bytes();
    if (streams_overlap()) moves_.spend(static_cast<std::int64_t>(moved) * move_time);
    if (job_is_small_ && moved != 0) {
      // About what an allocator that moves nothing would hold, with addresses for each stream.
      const std::uint64_t peak = peak_live_with(asked);
      churn_.note_moves(moved, peak, peak / (held_if_apart() != 0 ? 2 : 4));
    }
  }
  return claimed;
}

std::optional<claimed_range> device_memory::take(attempt& asked, area_id which,
                                                 const search_rules& allowed) {
  const auto where = areas_[which].plan(asked.wanted, allowed);
  return where ? claim(asked, which, *where, allowed) : std::nullopt;
}

std::optional<claimed_range> device_memory::take_within(attempt& asked, area_id which,
                                                        std::uint64_t target, readiness accepts) {
  if (areas_[which].moves()) asked.tried |= PQ_TRIED_MOVING_PAGES;
  const std::uint64_t room = excess(std::min(target, ceiling(asked, which)), held());
  return take(asked, which, {accepts, areas_[which].moves(), room});
}

void device_memory::make_room(attempt& asked, area_id home, std::uint64_t new_bytes,
                              std::uint64_t near, std::uint64_t most) {
  // Memory that cannot move may be registered by address, and freeing a segment stalls the
  // device. So that goes only when the request would fail otherwise.
  for (const area_id which : areas_.ids()) {
    if (which == home || new_bytes == 0) continue;
    const std::uint64_t level = areas_[which].moves() ? near : most;
    const std::uint64_t released = areas_[which].release(excess(staying() + new_bytes, level));
    if (released != 0) asked.tried |= PQ_TRIED_RELEASING;
    if (areas_[which].moves()) resizing_.note(released, peak_live_with(asked));
  }
}

std::optional<claimed_range> device_memory::grow(attempt& asked, area_id which,
                                                 std::uint64_t target, search_rules allowed) {
  area& home = areas_[which];
  allowed.may_move = home.moves();
  allowed.frugal = true;
  // Each round either releases something or lowers the ceiling.
  while (true) {
    allowed.growth = UINT64_MAX;
    const auto where = home.plan(asked.wanted, allowed);
    if (!where) {
      note_refusal(asked, which);
      return std::nullopt;
    }
    const std::uint64_t most = ceiling(asked, which);
    const auto over = [&] {
      return where->new_bytes != 0 ? excess(staying() + where->new_bytes, most) : 0;
    };
    // Splitting a large segment, which a thorough search may, is better than freeing one.
    const bool too_soon = home.in_segments() && !allowed.thorough;
    if (over() != 0 && (too_soon || over() > areas_.releasable())) return std::nullopt;
    make_room(asked, which, where->new_bytes, std::min(target, most), most);
    if (over() != 0) {
      if (home.moves() || home.release(over()) == 0) return std::nullopt;
      asked.tried |= PQ_TRIED_RELEASING;
      continue;
    }
    allowed.growth = excess(most, held());
    // Spent segments count until they have gone.
    if (where->new_bytes > allowed.growth) return std::nullopt;
    const std::uint64_t held_before = held();
    if (auto claimed = claim(asked, which, *where, allowed)) return claimed;
    if (has_to_free()) return std::nullopt;
    if (ceiling(asked, which) >= most && held() >= held_before) return std::nullopt;
  }
}

std::optional<claimed_range> device_memory::grow_without_trading(attempt& asked, area_id which,
                                                                 readiness accepts) {
  const auto share = static_cast<std::uint64_t>(static_cast<double>(peak_live_with(asked)) *
                                                std::min(options_.slack_percent, 1.0) / 100);
  const std::uint64_t spare =
      std::min(excess(share, grown_without_trading_), excess(ceiling(asked, which), held()));
  if (spare < areas_[which].slot_bytes()) return std::nullopt;
  // Growth is checked afterwards, since a frugal plan that finds no place reserves more addresses.
  const search_rules allowed{accepts, areas_[which].moves(), UINT64_MAX, true};
  const auto where = areas_[which].plan(asked.wanted, allowed);
  if (!where) note_refusal(asked, which);
  if (!where || where->new_bytes > spare) return std::nullopt;
  auto claimed = claim(asked, which, *where, allowed);
  if (claimed) grown_without_trading_ += where->new_bytes;
  return claimed;
}

std::uint64_t device_memory::segments_to_replace(const attempt& asked) {
  const area_id home = home_of(asked);
  if (keeps_segments_ || !areas_[home].in_segments()) return 0;
  const std::uint64_t level = std::max(target_for(asked), replacing_.level(peak_live_with(asked)));
  const std::uint64_t over = excess(held() + asked.wanted.size, level);
  if (over == 0) return 0;
  // A segment that the request is only being kept out of may well be wanted again.
  const auto split = areas_[home].plan(asked.wanted, {.thorough = true});
  if (split) return 0;
  const timeline* user = asked.wanted.user;
  const std::uint64_t idle =
      areas_[home].in_ready_segments(user) + areas_[home.other_size()].in_ready_segments(user);
  return idle != 0 && may_free_segments() ? std::min(over, idle) : 0;
}

void device_memory::replace_segments(attempt& asked) {
  const std::uint64_t over = segments_to_replace(asked);
  // The wait alone has made room. It may have cost the streams their overlap, so it counts too.
  if (over == 0) return replacing_.note(2 * asked.wanted.size, peak_live_with(asked));
  const area_id large{home_of(asked).fallback, true};
  areas_[large.other_size()].release(excess(over, areas_[large].release(over)));
  replacing_.note(over, peak_live_with(asked));
}

bool device_memory::would_fit_later(const attempt& asked) {
  const std::uint64_t all_releasable =
      areas_.releasable() + context_.books.bytes(byte_state::leaving);
  for (const area_id which : areas_.ids()) {
    area& home = areas_[which];
    const bool grows =
        which.fallback == home_of(asked).fallback || (which.fallback && asked.refused);
    const auto where = home.plan(asked.wanted, {readiness::later, grows && home.moves(),
                                                grows ? UINT64_MAX : 0, true, true});
    if (!where) continue;
    const std::uint64_t releasable = all_releasable - (home.moves() ? home.releasable() : 0);
    if (where->new_bytes <= excess(ceiling(asked, which), held() - releasable)) return true;
  }
  return false;
}

void device_memory::release(std::uint64_t keep) {
  release_segments(keep);
  release_pages(keep);
}

void device_memory::release_segments(std::uint64_t keep) {
  for (const area_id which : areas_.ids() | std::views::reverse) {
    if (areas_[which].in_segments()) areas_[which].release(excess(staying(), keep));
  }
}

void device_memory::release_pages(std::uint64_t keep) {
  context_.reap_aliases();
  // Large pages go before small ones.
  for (const area_id which : areas_.ids() | std::views::reverse) {
    if (areas_[which].in_segments()) continue;
    const std::uint64_t released = areas_[which].release(excess(staying(), keep));
    if (job_is_small_ && which.large) churn_.note_trim(released);
    areas_[which].release_addresses();
  }
}

std::optional<spent_segment> device_memory::next_to_free() {
  if (!has_to_free()) return std::nullopt;
  const spent_segment next = context_.to_free.back();
  context_.to_free.pop_back();
  return next;
}

void device_memory::finish_freeing(const spent_segment& segment, bool freed) {
  context_.books.move(byte_state::leaving, freed ? byte_state::with_driver : byte_state::idle,
                      segment.size);
  if (freed) {
    context_.supply.forget_refusals();
  } else {
    segment.owner->restore(segment);
  }
}

void device_memory::set_limit(std::uint64_t bytes) {
  context_.books.set_limit(bytes);
  context_.supply.forget_refusals();
}

pq_pool_capacity device_memory::capacity() {
  auto [free, total] = context_.supply.obtainable(held(), may_overcommit());
  free = excess(free, options_.margin_bytes);
  total = excess(total, options_.margin_bytes);
  auto figures = sized<pq_pool_capacity>();
  figures.unlimited_free_bytes = free;
  figures.unlimited_total_bytes = total;
  figures.held_bytes = held();
  figures.limit_bytes = limit();
  figures.total_bytes = std::min(total, limit());
  figures.free_bytes = std::min(free, excess(limit(), held()));
  return figures;
}

void device_memory::start_afresh() {
  context_.books.reset_plan();
  for (timeline& line : context_.order.timelines()) line.demand.peak = line.demand.live;
  streams_apart_ = false;
  vmm_failures_ = 0;
  replacing_ = replacement();
  resizing_ = replacement(0);
  grown_without_trading_ = 0;
}

}  // namespace pagequilt::core
