// Moving pages to the host's RAM and back, when asked or rather than fail a request.
#include <algorithm>

#include "driver/own_stream.hpp"
#include "pool/page_move.hpp"
#include "support/arithmetic.hpp"
#include "support/text.hpp"
#include "support/unlocked.hpp"

namespace pagequilt::core {
namespace {

/// Each overflow waits for the device, so it frees at least this share of what the pool holds.
constexpr std::uint64_t least_overflow_divisor = 256;

const char* verb_for(location to) {
  return to == location::host ? "be offloaded" : "be prefetched";
}

std::uint32_t flags_for(location to) {
  return to == location::host ? PQ_MOVE_UNCHANGED : PQ_MOVE_DROP_COPY;
}

}  // namespace

taken_host_pages pool::take_host_pages(guard& held, std::size_t size, std::size_t count) {
  host_pages& store = memory_.context().on_host;
  taken_host_pages taken;
  taken.pages.reserve(count);
  order_.poll();
  store.take(size, count, taken.pages);
  if (taken.pages.size() == count) return taken;
  const bool proving = store.empty();
  host_pages::list made;
  unlocked(held, [&] { made = store.create(size, count - taken.pages.size(), proving); });
  store.add(made, taken.pages);
  return taken;
}

void pool::page_move::get_host_pages(const page_list& leaving) {
  for (const std::size_t size : sizes_of(leaving)) {
    const auto lacks_one = [&](const arena_page& each) {
      return each.memory->size == size && each.memory->on_host == nullptr;
    };
    taken_host_pages taken =
        pool_.take_host_pages(held_, size, std::ranges::count_if(leaving, lacks_one));
    auto next = taken.pages.begin();
    for (const arena_page& each : leaving) {
      if (lacks_one(each)) each.memory->on_host = *next++;
    }
    taken.pages.clear();
  }
}

void pool::page_move::copy(const page_list& moved, location to, pq_stream stream) {
  if (moved.empty()) return;
  struct one_copy {
    void* device;
    void* host;
    std::size_t bytes;
  };
  std::vector<one_copy> copies;
  for (const arena_page& each : moved) {
    const piece& memory = *each.memory;
    copies.push_back(
        {to_pointer(memory.source.address), memory.on_host->home.address(), memory.size});
  }
  driver& calls = pool_.driver_;
  const relaxed_capture relaxed(calls);
  std::optional<own_stream> own;
  if (stream == PQ_NO_STREAM) stream = own.emplace(calls).get();
  on_exit unordered([&] { outlast(moved, stream); });
  unlocked(held_, [&] {
    for (const auto& [device, host, bytes] : copies)
      calls.require(&table::copy, to == location::host ? host : device,
                    to == location::host ? device : host, bytes, stream);
    if (own) calls.require(&table::stream_synchronize, stream);
  });
  const dependency copied = own ? dependency() : pool_.order_.mark_alone(stream);
  for (const arena_page& each : moved) {
    each.in->after.add(copied);
    each.owner->copies.add(copied);
  }
  unordered.dismiss();
}

void pool::page_move::remap(const arena_page& copied, location to) const {
  piece& memory = *copied.memory;
  if (to == location::host && copied.owner->why_it_stays(copied) != nullptr)
    throw refusal(PQ_ERROR_INVALID_ARGUMENT, "another thread has just fixed or exported it");
  if (const pq_result result = copied.owner->remap(copied, to); failed(result)) {
    throw refusal(
        result.status,
        describe(result) + (memory.accessible ? ". Some of it may have moved"
                                              : ". Its data is safe, but not all mapped: "
                                                "offload or prefetch it before using it"));
  }
  memory.host_page_is_filled = to == location::device && memory.on_host != nullptr;
}

void pool::page_move::move(page_list moved, location to, std::uint32_t flags, pq_stream stream) {
  const page_list all = moved;
  for (const arena_page& each : all) {
    // It may have been written since it came back, and PQ_MOVE_UNCHANGED will not cover that.
    if (to == location::device && each.memory->where == to) each.memory->forget_copies();
  }
  // One that a failure has left without a mapping gets that again.
  std::erase_if(moved, [&](const arena_page& each) {
    return each.memory->where == to && each.memory->accessible;
  });
  page_list copied = moved;
  std::erase_if(copied, [&](const arena_page& each) { return each.memory->where == to; });
  const auto return_spare_sources = [&] {
    for (const arena_page& each : all) {
      if (each.memory->where == location::host && each.memory->has_source())
        each.owner->return_source(each, each.in->after);
    }
  };
  on_exit after_a_failure(return_spare_sources);
  if (to == location::host) {
    require_free_to_leave(copied);
    get_host_pages(copied);
    for (const arena_page& each : copied) each.memory->saved_at.reset();
    std::erase_if(copied, [&](const arena_page& each) {
      return std::exchange(each.memory->host_page_is_filled, false) &&
             (flags & PQ_MOVE_UNCHANGED) != 0;
    });
  } else {
    for (const std::size_t size : sizes_of(copied)) get_sources(copied, size, stream);
  }
  copy(copied, to, stream);
  pool_.run_mapping_step(held_, [&] {
    for (const arena_page& each : moved) remap(each, to);
  });
  after_a_failure.dismiss();
  return_spare_sources();
  pool_.books_.note_live();
  if ((flags & PQ_MOVE_DROP_COPY) != 0) return_host_pages(all);
}

void pool::page_move::return_host_pages(const page_list& elsewhere) {
  for (const arena_page& each : elsewhere) {
    if (each.memory->on_host == nullptr) continue;
    each.memory->on_host->after.add(each.in->after);
    std::exchange(each.memory->on_host, nullptr)->in_use = each.memory->host_page_is_filled = false;
  }
}

void pool::move_tag(std::string_view name, location to, std::uint32_t flags, pq_stream stream) {
  guard held = enter();
  stream = explicit_handle(stream);
  page_move move(*this, held, verb_for(to));
  tag& moved = tags_.find(name);
  move.hold(moved);
  move.require_possible(flags, flags_for(to), stream);
  if (to == location::host) memory_.context().on_host.require_support();
  if (moved.asleep) throw move.refusal(PQ_ERROR_INVALID_ARGUMENT, "it is asleep; wake it first");
  move.await_work(stream);
  move.move(move.pages(), to, flags, stream);
  moved.offloaded = to == location::host;
  tags_.pass_on(moved);
}

void pool::move_block(void* address, location to, std::uint32_t flags, pq_stream stream) {
  guard held = enter();
  stream = explicit_handle(stream);
  page_move move(*this, held, verb_for(to));
  move.require_possible(flags, flags_for(to), stream);
  if (to == location::host) memory_.context().on_host.require_support();
  const pq_arena id = blocks_.find(address).home;
  if (id == 0)
    throw move.refusal(PQ_ERROR_INVALID_ARGUMENT, "allocate it under a tag, or in an arena");
  move.hold(id);
  arena& home = *arenas_.find_any(id);
  if (home.new_blocks == location::asleep)
    throw move.refusal(PQ_ERROR_INVALID_ARGUMENT, "it is asleep; wake its tag first");
  move.await_work(stream);
  const block& moved = blocks_.find(address);
  if (moved.home != id) throw move.refusal(PQ_ERROR_INVALID_POINTER, "it has been freed");
  const page_move::page_list its_own = home.pages_of(moved.addresses);
  // Meanwhile another thread may have freed a neighbour or released its graph, whose work goes on.
  move.await_freed_blocks();
  move.move(its_own, to, flags, stream);
}

void pool::set_coldness(std::string_view name, std::uint32_t coldness, std::uint32_t flags) {
  guard held = enter();
  page_move turn(*this, held, "be marked cold");
  tag& marked = tags_.find(name);
  turn.hold(marked);
  turn.require_flags(flags, PQ_COLD_THIS_THREAD);
  if (coldness != 0) {
    turn.require_pages();
    memory_.context().on_host.require_support();
  }
  marked.coldness = coldness;
  marked.cold_for = flags != 0 ? std::this_thread::get_id() : std::thread::id();
}

bool pool::overflow(guard& held, std::uint64_t missing) {
  const bool others_turn = mover_ != std::thread::id() && mover_ != std::this_thread::get_id();
  page_move move(*this, held, "overflow");
  if (others_turn) return true;  // That thread may have made room.
  const auto may_leave = [](const arena_page& each) {
    return each.memory->where == location::device && each.owner->why_it_stays(each) == nullptr;
  };
  const auto bytes_that_may_leave = [&](arena& of) {
    std::uint64_t sum = 0;
    for (const arena_page& page : of.pages()) sum += may_leave(page) ? page.memory->size : 0;
    return sum;
  };
  const tag* coldest = nullptr;
  std::uint64_t cold = 0;
  for (const tag* each : tags_.coldest_first()) {
    const std::vector<pq_arena> ids = tags_.arenas_of(*each);
    if (std::ranges::any_of(ids, [&](pq_arena id) { return arenas_.find_any(id)->held_still; }))
      continue;
    for (const pq_arena id : ids) cold += bytes_that_may_leave(*arenas_.find_any(id));
    if (coldest == nullptr && cold != 0) coldest = each;
  }
  if (coldest == nullptr || cold < missing) return false;
  const std::uint64_t held_for_tags = tags_.held_bytes(1);
  page_move::page_list leaving;
  try {
    move.hold(*coldest);
    move.require_possible(0, 0, PQ_NO_STREAM);
    move.await_work(PQ_NO_STREAM);
    std::uint64_t left =
        std::max({missing, books_.held() / least_overflow_divisor, std::uint64_t{1}});
    for (const arena_page& each : move.pages()) {
      if (left == 0 || !may_leave(each)) continue;
      leaving.push_back(each);
      left = excess(left, each.memory->size);
    }
    move.move(leaving, location::host, 0, PQ_NO_STREAM);
  } catch (const error& why) {
    // The request's own failure says more, unless memory has been left unusable.
    const auto is_broken = [](const arena_page& each) { return !each.memory->accessible; };
    if (why.status() == PQ_ERROR_CONTEXT_LOST || std::ranges::any_of(leaving, is_broken)) throw;
  }
  for (const arena_page& each : leaving)
    books_.add(counter::overflowed_bytes,
               each.memory->where == location::host ? each.memory->size : 0);
  return tags_.held_bytes(1) < held_for_tags;
}

}  // namespace pagequilt::core
