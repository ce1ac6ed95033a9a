// The policy. Read the two tables at the end first: they are the order in which a request tries
// things. To add a step, write its function here and give it a row there.
#include "pool/policy/steps.hpp"

#include <pagequilt/units.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "support/arithmetic.hpp"

namespace pagequilt::core {
namespace {

/// How long an idle stream may take to pass a new event. Less than one page costs to map.
constexpr std::chrono::microseconds event_latency{20};
constexpr int most_pressure_calls = 64;
/// A pool that holds less than this grows rather than hold the host up.
constexpr std::uint64_t least_paced = 256 * mib;
/// Any job strands a few large pages.
constexpr std::uint64_t least_gap_pages = 8;

using found = std::optional<claimed_range>;

/// All that the first two steps need.
struct lookup {
  attempt& asked;
  device_memory& memory;
  /// The area that should serve the request.
  area_id home = memory.home_of(asked);
  /// It is for a large block, in pages that can move.
  bool movable_and_large = false;
  /// Set if the request is to be entered in the job's `repetition`.
  std::optional<std::uint32_t> key{};
};

/// One pass through a table.
struct pass : lookup {
  pool_services& pool;
  stream_order& order = memory.context().order;
  /// The most that the pool means to hold: the peak of live bytes, plus the slack.
  std::uint64_t target = 0;
  /// Whether memory will do that the request's stream must first wait for.
  readiness accepts = readiness::now;
  /// The driver has refused addresses, and not memory.
  bool short_of_addresses = false;
  /// The search has come to the steps that release other memory to make room.
  bool makes_room = false;
  /// A step sets this to skip the rest of the search, and go on to the remedies.
  bool stopped = false;

  [[nodiscard]] search_rules everywhere() const { return {.accepts = accepts, .thorough = true}; }
};

// ---- Conditions

bool always(pass& /*now*/) { return true; }

bool job_repeats(lookup& now) {
  return now.key && now.memory.repeats().place_of(*now.key, 1).address != 0;
}

bool stream_may_wait(pass& now) {
  const timeline* user = now.asked.wanted.user;
  return now.memory.options().stream_waits != PQ_WAITS_OFF && user != nullptr &&
         !now.order.all_finished() && now.order.can_wait(*user);
}

bool waits_are_eager(pass& now) {
  return now.memory.options().stream_waits == PQ_WAITS_EAGER && stream_may_wait(now);
}

bool wait_is_the_last_resort(pass& now) {
  return now.accepts == readiness::now && stream_may_wait(now);
}

/// One working set may drain while another fills. Past that, the host is only running ahead.
bool host_is_far_ahead(pass& now) {
  const ledger& books = now.memory.context().books;
  const std::size_t size = now.asked.wanted.size;
  const std::uint64_t level = std::max(2 * now.memory.peak_live_with(now.asked), now.target);
  return books.held() + size > std::max(level, least_paced) &&
         books.bytes(byte_state::pending) >= size && now.order.may_finish_more();
}

/// A small block that has borrowed one large page may be all that splits a large free range.
bool would_pause_for_large_block(pass& now) {
  return !now.asked.small && now.memory.has_lent_large_pages() && host_is_far_ahead(now);
}

bool segments_could_be_replaced(pass& now) {
  return !now.asked.replaced && now.memory.segments_to_replace(now.asked) != 0;
}

bool has_outgrown_pages(pass& now) {
  const area_set& areas = now.memory.areas();
  return now.home == area_set::large && areas.has(area_set::young) &&
         areas[area_set::young].releasable() != 0;
}

bool outgrown_pages_would_do(pass& now) {
  return has_outgrown_pages(now) &&
         now.memory.areas()[area_set::young].releasable() >= now.asked.wanted.size / 2;
}

/// Pages of the size that the request would not usually get, if they can move.
std::uint64_t idle_in_other_size(pass& now) {
  const area& other = now.memory.areas()[now.home.other_size()];
  return other.moves() ? other.releasable() : 0;
}

/// The next step would want those pages back, and so would every later one.
bool trade_would_recur(pass& now) {
  return now.memory.repeats().has_begun() && idle_in_other_size(now) != 0;
}

bool small_pages_would_do(pass& now) {
  // Within the slack, the request has only lacked addresses.
  return !now.asked.small &&
         now.memory.context().books.held() + now.asked.wanted.size > now.target &&
         idle_in_other_size(now) >=
             std::max<std::uint64_t>(now.asked.wanted.size / 2, now.memory.page_bytes());
}

bool large_pages_would_do(pass& now) { return now.asked.small && idle_in_other_size(now) != 0; }

/// Much is unused in pages that large blocks keep. The very smallest blocks stay out even so, since
/// they are the likeliest to outlive their neighbours.
bool gaps_are_worth_filling(pass& now) {
  const request& wanted = now.asked.wanted;
  if (!now.asked.small || wanted.size <= mib || wanted.whole_pages) return false;
  const ledger& books = now.memory.context().books;
  const std::uint64_t stranded =
      excess(books.held(), books.live_on_device() + books.count(counter::releasable_bytes));
  return now.memory.areas()[now.home].moves() &&
         stranded >= std::max<std::uint64_t>(books.live_on_device() / 8,
                                             least_gap_pages * now.memory.page_bytes());
}

bool fence_is_due(pass& now) {
  return now.asked.stream_less && !now.asked.fenced && now.order.needs_fence();
}

bool addresses_were_refused(pass& now) {
  return now.asked.refused && now.asked.refused->of_addresses;
}

bool has_other_kind(pass& now) { return now.memory.areas().has_fallback(); }

/// New memory of the other kind can help only where the driver has refused this kind.
bool this_kind_was_refused(pass& now) { return has_other_kind(now) && now.asked.refused; }

// ---- Search steps

/// Sets what the request prefers, for all steps.
void choose_preferences(lookup& now) {
  request& wanted = now.asked.wanted;
  now.movable_and_large = !now.asked.small && now.memory.areas()[now.home].moves();
  wanted.compact = now.movable_and_large && !now.memory.grows_freely();
  wanted.apart = now.movable_and_large && now.memory.keeps_streams_apart();
  wanted.any_segment = now.memory.keeps_segments();
  if (now.movable_and_large && !wanted.whole_pages && now.memory.is_main_stream(wanted.user))
    now.key = repetition::key_of(wanted.size, wanted.user->demand.live);
}

void note_place(lookup& now, const claimed_range& claimed) {
  if (now.key)
    now.memory.repeats().note(*now.key,
                              {claimed.address, range_heap::size_if_freed(*claimed.node)});
}

found return_to_earlier_place(lookup& now) {
  now.asked.wanted.repeated = true;
  // A block that is still live when the next step makes its like takes turns between two places.
  for (const std::size_t steps : {1, 2}) {
    const earlier_place there = now.memory.repeats().place_of(*now.key, steps);
    if (there.address == 0) break;
    if (found again = now.memory.areas()[now.home].take_ready_at(now.asked.wanted, there))
      return again;
    // It may have borrowed small pages.
    area& other = now.memory.areas()[now.home.other_size()];
    if (found again = other.moves() ? other.take_ready_at(now.asked.wanted, there) : std::nullopt)
      return again;
  }
  return std::nullopt;
}

found reuse_ready_memory(lookup& now) {
  return now.movable_and_large ? now.memory.areas()[now.home].take_ready(now.asked.wanted)
                               : now.memory.take(now.asked, now.home, {});
}

found take_ready_pages(lookup& now) {
  if (!now.movable_and_large) return std::nullopt;
  if (job_repeats(now)) {
    if (found again = return_to_earlier_place(now)) return again;
  }
  return reuse_ready_memory(now);
}

found poll_streams(pass& now) {
  now.pool.settle();
  if (!std::exchange(now.asked.begun, true)) now.memory.begin(now.asked);
  now.home = now.memory.home_of(now.asked);
  now.target = now.memory.target_for(now.asked);
  now.order.refresh(event_latency);
  return std::nullopt;
}

found map_pages_within_slack(pass& now) {
  if (has_other_kind(now)) {
    if (found idle = now.memory.take(now.asked, now.home.other_kind(), {now.accepts})) return idle;
  }
  return now.memory.take_within(now.asked, now.home, now.target, now.accepts);
}

found wait_for_another_stream(pass& now) {
  now.accepts = readiness::after_wait;
  now.asked.tried |= PQ_TRIED_STREAM_WAITS;
  return map_pages_within_slack(now);
}

found reuse_outgrown_pages(pass& now) {
  // Those whose work has finished are better released, and made again in the large size.
  if (now.memory.areas()[area_set::young].release(now.asked.wanted.size) != 0) {
    if (found grown = map_pages_within_slack(now)) return grown;
  }
  return now.memory.take_within(now.asked, area_set::young, 0, now.accepts);
}

found stop(pass& now) {
  now.stopped = true;
  return std::nullopt;
}

template <detour Remedy>
found stop_for(pass& now) {
  now.asked.stopped_for = Remedy;
  return stop(now);
}

found call_in_idle_pages(pass& now) {
  if (!now.asked.small) now.memory.note_lent_large_pages(false);
  now.pool.sweep_caches(now.asked.small ? sweep::dormant : sweep::idle_pages);
  now.order.refresh(event_latency);
  return std::nullopt;
}

found reuse_lent_pages(pass& now) {
  call_in_idle_pages(now);
  return now.memory.take(now.asked, now.home, {now.accepts});
}

found stop_if_pacing_allows(pass& now) {
  attempt& asked = now.asked;
  if (asked.own_work.on == nullptr && asked.wanted.user != nullptr) {
    asked.own_work = now.order.mark_user(*asked.wanted.user);
    now.order.refresh(event_latency);
  }
  pacing& pace = now.memory.pace();
  const auto starves = [&](const timeline& line) {
    return &line != asked.wanted.user && pace.feeds(line) && line.marks.empty();
  };
  const bool costly =
      asked.own_work.reached() || std::ranges::any_of(now.order.timelines(), starves);
  const bool may = pace.may_pause(asked.wanted.size, asked.pauses, costly);
  return may ? stop_for<detour::catching_up>(now) : std::nullopt;
}

found keep_both_page_sizes(pass& now) {
  return now.memory.grow_without_trading(now.asked, now.home, now.accepts);
}

found borrow_small_pages(pass& now) {
  // They are the dearest to move, so most must lie side by side already.
  area& small = now.memory.areas()[now.home.other_size()];
  const auto where = small.plan(now.asked.wanted, {now.accepts, true, UINT64_MAX});
  if (!where || where->missing * small.slot_bytes() > now.asked.wanted.size / 2)
    return std::nullopt;
  now.makes_room = true;
  return now.memory.grow(now.asked, now.home.other_size(), now.target, {.accepts = now.accepts});
}

found borrow_large_pages(pass& now) {
  // A small block may keep a whole page in use, so a page is better released, if it can be.
  const area_id large = now.home.other_size();
  if (const std::uint64_t released = now.memory.areas()[large].release(now.asked.wanted.size)) {
    // A job that offloads is short of memory, and its moves cost far more than this trade.
    const ledger& books = now.memory.context().books;
    if (books.live_on_device() == books.bytes(byte_state::live) &&
        now.memory.repeats().has_gone_on())
      now.memory.note_taken_back(released, now.asked);
    return std::nullopt;
  }
  found lent = now.memory.take(now.asked, large,
                               {.accepts = now.accepts, .may_move = true, .thorough = true});
  if (lent) now.memory.note_lent_large_pages(true);
  return lent;
}

found fill_gap_between_large_blocks(pass& now) {
  found lent = now.memory.take(now.asked, area_set::large, {now.accepts});
  if (lent) now.memory.note_lent_large_pages(true);
  return lent;
}

found grow_past_slack(pass& now) {
  if (!now.asked.small) now.memory.compare_with_apart(now.asked);
  now.makes_room = true;
  return now.memory.grow(now.asked, now.home, now.target, {.accepts = now.accepts});
}

found empty_caches(pass& now) {
  now.memory.note_squeezed();
  now.pool.sweep_caches(sweep::everything);
  now.asked.tried |= PQ_TRIED_CACHES;
  now.order.refresh(event_latency);
  return now.memory.grow(now.asked, now.home, now.target, now.everywhere());
}

found grow_in_other_size(pass& now, area_id usual) {
  if (now.memory.areas()[usual].moves()) now.asked.tried |= PQ_TRIED_OTHER_PAGE_SIZE;
  return now.memory.grow(now.asked, usual.other_size(), now.target, now.everywhere());
}

found use_other_page_size(pass& now) { return grow_in_other_size(now, now.home); }

found grow_in_either_size(pass& now, area_id usual) {
  found grown = now.memory.grow(now.asked, usual, now.target, now.everywhere());
  return grown || now.memory.has_to_free() ? grown : grow_in_other_size(now, usual);
}

found grow_outgrown_pages(pass& now) {
  return now.memory.grow(now.asked, area_set::young, now.target, now.everywhere());
}

found free_reservations(pass& now) {
  now.short_of_addresses = true;
  bool gave = false;
  for (const area_id each : now.memory.areas().ids())
    gave = now.memory.areas()[each].vacate_addresses() || gave;
  return gave ? grow_in_either_size(now, now.home) : std::nullopt;
}

found reuse_other_kind(pass& now) {
  const area_id other = now.home.other_kind();
  if (found idle = now.memory.take(now.asked, other, now.everywhere())) return idle;
  return now.memory.take(now.asked, other.other_size(), now.everywhere());
}

found grow_other_kind(pass& now) {
  attempt& asked = now.asked;
  if (now.home.fallback) {
    // The pool now tries plain memory first. Try pages too, but report the plain refusal.
    const auto of_plain = asked.refused;
    found grown = grow_in_either_size(now, now.home.other_kind());
    asked.refused = of_plain;
    return grown;
  }
  const std::uint32_t before = std::exchange(asked.tried, 0);
  found grown = now.memory.grow(asked, now.home.other_kind(), now.target, now.everywhere());
  asked.tried |= before | ((asked.tried & PQ_TRIED_NEW_MEMORY) != 0 ? PQ_TRIED_PLAIN : 0);
  if (grown && !now.short_of_addresses) now.memory.note_vmm_failure();
  return grown;
}

found search_again_with_waits(pass& now) {
  if (found idle = wait_for_another_stream(now)) return idle;
  if (found grown = grow_in_either_size(now, now.home)) return grown;
  if (found grown = has_outgrown_pages(now) ? grow_outgrown_pages(now) : std::nullopt) return grown;
  return has_other_kind(now) && !now.memory.has_to_free() ? reuse_other_kind(now) : std::nullopt;
}

// ---- Remedies, and their conditions

template <detour Remedy>
bool has_stopped_for(pass& now) {
  return now.asked.stopped_for == Remedy;
}

bool let_streams_catch_up(pass& now) {
  now.asked.stopped_for = detour::none;
  const ledger& books = now.memory.context().books;
  const std::uint64_t pending = books.bytes(byte_state::pending);
  now.pool.pause();
  now.order.poll();
  now.memory.pace().note_pause(now.asked.wanted.size, now.asked.pauses++,
                               excess(pending, books.bytes(byte_state::pending)));
  return true;
}

bool replace_idle_segments(pass& now) {
  now.asked.stopped_for = detour::none;
  now.asked.replaced = true;
  if (!now.pool.await_idle_streams()) return true;
  now.memory.replace_segments(now.asked);
  now.pool.offer_spent_segments();
  return true;
}

bool segments_are_spent(pass& now) { return now.memory.has_to_free(); }

bool free_spent_segments(pass& now) {
  now.pool.free_spent_segments();
  return true;
}

bool arenas_have_segments(pass& now) {
  return now.memory.context().books.count(counter::outside_bytes) != 0;
}

bool free_segments_of_arenas(pass& now) {
  if (!now.pool.free_outside_segments()) return false;
  now.asked.forget_refusals();
  return true;
}

/// Only the frees from before the request's first failed search are worth a fence.
bool first_failure_needs_fence(pass& now) {
  return !std::exchange(now.asked.fenced, true) && now.order.needs_fence();
}

bool fence_device(pass& now) {
  // A stream-less search stopped early for this fence, so it restarts even if none was possible.
  return now.pool.fence() || now.asked.stream_less;
}

bool frees_may_finish_in_time(pass& now) {
  const bool hopeful = now.pool.pending_frees_would_do();
  if (!now.asked.deadline) now.asked.deadline = now.memory.patience_ends();
  return hopeful && std::chrono::steady_clock::now() < *now.asked.deadline;
}

bool wait_for_pending_frees(pass& now) {
  now.asked.tried |= PQ_TRIED_PENDING_FREES;
  now.pool.pause();
  return true;
}

bool has_pressure_callback(pass& now) { return now.pool.has_pressure_callback(); }

bool call_pressure_callback(pass& now) {
  attempt& asked = now.asked;
  asked.tried |= PQ_TRIED_PRESSURE_CALLBACK;
  if (asked.pressure_calls >= most_pressure_calls || !now.pool.call_pressure_callback())
    return false;
  // The program may have freed anything, so the driver's earlier refusals no longer count.
  asked.forget_refusals();
  ++asked.pressure_calls;
  return true;
}

bool has_cold_memory(pass& now) { return now.pool.has_cold_memory(); }

bool overflow_cold_memory(pass& now) {
  now.asked.tried |= PQ_TRIED_OVERFLOW;
  if (!now.pool.overflow()) return false;
  now.asked.forget_refusals();
  return true;
}

// ---- The tables

template <class Outcome>
struct step {
  /// As the out-of-memory report lists it.
  std::string_view name;
  bool (*applies)(pass&);
  Outcome (*run)(pass&);
};

template <auto Function>
auto in_pass(pass& now) {
  return Function(now);
}

/// For a request that its stream's cache could not serve. The first step to find memory ends the
/// search.
constexpr auto search_steps = std::to_array<step<found>>({
    {"go where it went a step before", in_pass<job_repeats>, in_pass<return_to_earlier_place>},
    // A free range whose memory is mapped, and safe for this stream as far as is known.
    {"reuse ready memory", always, in_pass<reuse_ready_memory>},
    {"poll the streams", always, poll_streams},
    // Ready memory anywhere; then new memory while held stays within the target; then idle pages,
    // moved to where they are needed.
    {"map pages within the slack", always, map_pages_within_slack},
    // The same, with memory that another stream has freed and may still be using.
    {"wait eagerly for another stream's free", waits_are_eager, wait_for_another_stream},
    // The small pages that large blocks got while the job was small.
    {"reuse outgrown pages", outgrown_pages_would_do, reuse_outgrown_pages},
    {"fence rather than grow", fence_is_due, stop},
    {"call in the caches' idle pages rather than pause", would_pause_for_large_block,
     reuse_lent_pages},
    {"pause rather than grow", host_is_far_ahead, stop_if_pacing_allows},
    {"replace segments rather than grow", segments_could_be_replaced,
     stop_for<detour::replacing_segments>},
    {"call in the caches' idle pages", always, call_in_idle_pages},
    {"keep idle pages of both sizes", trade_would_recur, keep_both_page_sizes},
    // For a job whose phases differ in their blocks' sizes.
    {"borrow small pages", small_pages_would_do, borrow_small_pages},
    {"borrow large pages", large_pages_would_do, borrow_large_pages},
    {"fill a gap between large blocks", gaps_are_worth_filling, fill_gap_between_large_blocks},
    // Grows as little as will do, and releases idle pages of the other size to make up for it.
    {"grow past the slack", always, grow_past_slack},
    {"empty the caches and search every address", always, empty_caches},
    {"use the other page size", always, use_other_page_size},
    {"add to the outgrown pages", has_outgrown_pages, grow_outgrown_pages},
    {"free the idle reservations", addresses_were_refused, free_reservations},
    // The other kind is plain memory in a paged pool, or pages once VMM has failed too often.
    {"reuse memory of the other kind", has_other_kind, reuse_other_kind},
    {"get memory of the other kind", this_kind_was_refused, grow_other_kind},
    // Last, because it orders two streams that the program has left independent.
    {"wait for another stream's free", wait_is_the_last_resort, search_again_with_waits},
});

/// For a search that found nothing. The first remedy to return true starts the search again. If
/// none does, the request fails with a report.
constexpr auto remedies = std::to_array<step<bool>>({
    // See pacing.hpp for how long.
    {"let the streams catch up", has_stopped_for<detour::catching_up>, let_streams_catch_up},
    {"give idle segments back", has_stopped_for<detour::replacing_segments>, replace_idle_segments},
    {"free the released segments", segments_are_spent, free_spent_segments},
    {"free the segments of released arenas", arenas_have_segments, free_segments_of_arenas},
    {"fence the device", first_failure_needs_fence, fence_device},
    // For up to patience_ms.
    {"wait for pending frees", frees_may_finish_in_time, wait_for_pending_frees},
    {"call the pressure callback", has_pressure_callback, call_pressure_callback},
    {"offload cold memory", has_cold_memory, overflow_cold_memory},
});

constexpr auto names = [] {
  std::array<std::string_view, search_steps.size() + remedies.size()> all{};
  const auto name = [](const auto& each) { return each.name; };
  std::ranges::transform(remedies, std::ranges::transform(search_steps, all.begin(), name).out,
                         name);
  return all;
}();
static_assert(names.size() <= 32, "attempt::steps has a bit for each");

}  // namespace

std::optional<claimed_range> find_memory(attempt& asked, device_memory& memory,
                                         pool_services& pool) {
  pass now{{asked, memory}, pool};
  choose_preferences(now);
  memory.note_request(asked.wanted);
  // Unrolled, the first two steps are called directly. Nearly every request ends there.
#pragma GCC unroll 32
  for (std::size_t index = 0; index < search_steps.size(); ++index) {
    if (!search_steps[index].applies(now)) continue;
    asked.steps |= 1U << index;
    if (found claimed = search_steps[index].run(now)) {
      note_place(now, *claimed);
      return claimed;
    }
    // Segments that have been released count as held until a remedy has freed them.
    const bool needs_room = now.makes_room || asked.refused;
    if (now.stopped || (needs_room && memory.has_to_free())) break;
  }
  return std::nullopt;
}

[[gnu::flatten]] std::optional<claimed_range> find_ready_memory(attempt& asked,
                                                                device_memory& memory) {
  lookup now{asked, memory};
  choose_preferences(now);
  // One result, built in place: copies of it took a tenth of the time.
  found claimed = take_ready_pages(now);
  if (claimed) {
    memory.note_request(asked.wanted);
    note_place(now, *claimed);
  }
  return claimed;
}

bool apply_remedy(attempt& asked, device_memory& memory, pool_services& pool) {
  pass now{{asked, memory}, pool};
  for (std::size_t index = 0; index < remedies.size(); ++index) {
    if (!remedies[index].applies(now)) continue;
    asked.steps |= 1U << (search_steps.size() + index);
    if (remedies[index].run(now)) return true;
  }
  return false;
}

std::span<const std::string_view> step_names() { return names; }

}  // namespace pagequilt::core
