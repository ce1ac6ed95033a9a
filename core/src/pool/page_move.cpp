#include "pool/page_move.hpp"

#include <algorithm>
#include <utility>

#include "order/open_captures.hpp"
#include "support/invalid.hpp"
#include "support/text.hpp"
#include "support/unlocked.hpp"

namespace pagequilt::core {
namespace {

/// An importer that has closed a block, or died, takes a moment to be heard of.
constexpr std::chrono::milliseconds lease_patience{700};
constexpr const char* in_a_capture = "a graph is being captured; end the capture first";

}  // namespace

pool::page_move::page_move(pool& of, guard& held, const char* verb)
    : pool_(of), held_(held), verb_(verb) {
  const std::thread::id self = std::this_thread::get_id();
  while (pool_.mover_ != std::thread::id() && pool_.mover_ != self) pause_unlocked(held_);
  before_ = std::exchange(pool_.mover_, self);
}

pool::page_move::~page_move() {
  for (const pq_arena id : arenas_) {
    arena& each = pool_.arenas_.all().find(id)->second;
    each.held_still = false;
    --each.visitors;
    pool_.arenas_.tidy(id);
  }
  pool_.mover_ = before_;
}

error pool::page_move::refusal(pq_status status, const std::string& why) const {
  return {status, subject_ + " cannot " + verb_ + ": " + why};
}

void pool::page_move::hold(const tag& moved) {
  subject_ = pool_.tags_.title(moved.number);
  for (const pq_arena id : pool_.tags_.arenas_of(moved)) hold(id);
}

void pool::page_move::hold(pq_arena id) {
  arena& added = *pool_.arenas_.find_any(id);
  if (added.held_still)
    throw refusal(PQ_ERROR_INVALID_ARGUMENT, "the call that led to this callback is moving it");
  arenas_.push_back(id);
  added.held_still = true;
  ++added.visitors;
}

void pool::page_move::require_flags(std::uint32_t flags, std::uint32_t allowed) const {
  if ((flags & ~allowed) != 0)
    throw refusal(PQ_ERROR_INVALID_ARGUMENT, "the flags have a bit that is not for this call");
}

void pool::page_move::require_pages() const {
  if (pool_.mode_.mode != PQ_MODE_PAGED)
    throw refusal(PQ_ERROR_UNSUPPORTED,
                  "that needs paged mode, and this pool is plain (" + pool_.mode_.reason + ")");
  if (pool_.debugging())
    throw refusal(PQ_ERROR_UNSUPPORTED,
                  "this pool is in a debugging mode, where arenas have no pages");
}

void pool::page_move::require_possible(std::uint32_t flags, std::uint32_t allowed,
                                       pq_stream stream) const {
  require_flags(flags, allowed);
  require_pages();
  if (pool_.order_.capture_open() || announced_capture::any_on(pool_.driver_.device()) ||
      (stream != PQ_NO_STREAM && pool_.driver_.in_reach_of_capture(stream))) {
    throw refusal(PQ_ERROR_CAPTURE, in_a_capture);
  }
}

void pool::page_move::await_device() {
  // A copy, since another thread may add a peer.
  for (const int device : std::vector(pool_.memory_.context().accessors)) {
    const device_wide_permit permit(device);
    if (!permit) throw refusal(PQ_ERROR_CAPTURE, in_a_capture);
    unlocked(held_, [&] {
      const relaxed_capture relaxed(pool_.driver_);
      check(pool_.driver_.call_on(device, &table::device_synchronize));
    });
  }
  pool_.order_.fence(held_);
  pool_.order_.refresh(trim_patience);
}

void pool::page_move::await_work(pq_stream stream) {
  if (stream == PQ_NO_STREAM) {
    await_device();
  } else {
    unlocked(held_, [&] {
      const relaxed_capture relaxed(pool_.driver_);
      pool_.driver_.require(&table::stream_synchronize, stream);
    });
    await_freed_blocks();
  }
  return_idle();
}

void pool::page_move::await_freed_blocks() {
  stream_order& order = pool_.order_;
  dependency_set work;
  for (const pq_arena id : arenas_) {
    pool_.arenas_.find_any(id)->gather_work(work);
    pool_.graphs_.gather_parked_work(id, work);
  }
  for (bool polled = false; !work.finished(); polled = true) {
    if (polled && !order.may_finish_more())
      throw refusal(
          PQ_ERROR_NOT_READY,
          "a capture keeps the pool from learning whether its freed blocks are still in use");
    if (polled) pause_unlocked(held_);
    order.fence(held_);
    order.refresh({});
  }
}

void pool::page_move::return_idle() {
  pool_.run_mapping_step(held_, [&] {
    for (const pq_arena id : arenas_) pool_.arenas_.find_any(id)->return_idle(true);
  });
}

pool::page_move::page_list pool::page_move::pages() {
  page_list all;
  for (const pq_arena id : arenas_) {
    const page_list more = pool_.arenas_.find_any(id)->pages();
    all.insert(all.end(), more.begin(), more.end());
  }
  return all;
}

void pool::page_move::require_free_to_leave(const page_list& leaving) {
  const auto deadline = std::chrono::steady_clock::now() + lease_patience;
  const auto is_leased = [](const arena_page& each) { return each.owner->is_leased(each); };
  while (std::ranges::any_of(leaving, is_leased) && std::chrono::steady_clock::now() < deadline)
    pause_unlocked(held_);
  for (const arena_page& each : leaving) {
    if (const char* why = each.owner->why_it_stays(each)) {
      throw refusal(
          PQ_ERROR_INVALID_ARGUMENT,
          "the memory at " + address_text(to_pointer(each.address)) + " must stay, because " + why);
    }
  }
}

std::vector<std::size_t> pool::page_move::sizes_of(const page_list& some) {
  std::vector<std::size_t> sizes;
  for (const arena_page& each : some) {
    if (std::ranges::count(sizes, each.memory->size) == 0) sizes.push_back(each.memory->size);
  }
  std::ranges::sort(sizes, std::greater());
  return sizes;
}

void pool::page_move::get_sources(const page_list& coming, std::size_t size, pq_stream stream) {
  const auto lacks_one = [&](const arena_page& each) {
    return each.memory->size == size && !each.memory->has_source();
  };
  const std::size_t bytes =
      size * static_cast<std::size_t>(std::ranges::count_if(coming, lacks_one));
  if (bytes == 0) return;
  attempt asked({bytes, range_unit, nullptr, false, bytes},
                size == pool_.memory_.areas()[area_set::small].slot_bytes());
  asked.wanted.whole_pages = true;
  asked.wanted.page_bytes = size;
  claimed_range claimed = pool_.claim(held_, asked, stream);
  on_exit give_back([&] { area::give(claimed); });
  area::lend_out(claimed);
  give_back.dismiss();
  std::uintptr_t next = claimed.address;
  for (const arena_page& each : coming) {
    if (lacks_one(each))
      each.owner->give_source(each, {claimed.origin, std::exchange(next, next + size), size});
  }
}

void pool::page_move::outlast(const page_list& copied, pq_stream stream) noexcept {
  quietly([&] {
    bool finished = false;
    quietly([&] {
      unlocked(held_, [&] {
        std::optional<relaxed_capture> relaxed;
        quietly([&] { relaxed.emplace(pool_.driver_); });
        finished = pool_.driver_.undo(&table::stream_synchronize, stream);
      });
    });
    if (finished) return;
    const dependency all = pool_.order_.whole_device(pool_.driver_.device()).defer();
    for (const arena_page& each : copied) each.in->after.add(all);
  });
}

}  // namespace pagequilt::core
