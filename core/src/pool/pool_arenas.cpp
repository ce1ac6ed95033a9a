// Allocating in an arena: finding a place, and getting the memory that it lacks.
#include <pagequilt/units.hpp>

#include <algorithm>
#include <string>

#include "pool/pool.hpp"
#include "support/arithmetic.hpp"
#include "support/invalid.hpp"
#include "support/text.hpp"
#include "support/unlocked.hpp"

namespace pagequilt::core {
namespace {

constexpr std::uint32_t all_flags =
    PQ_ARENA_PLAIN | PQ_ARENA_KEEPS_MEMORY | PQ_ARENA_WHOLE_SEGMENTS;
constexpr std::chrono::microseconds idle_stream_latency{20};
constexpr std::uint64_t small_lane_addresses = 256 * mib;
/// A lane that holds so many large pages grows only by those. It then wastes 2% at most.
constexpr std::uint64_t pages_of_a_large_lane = 50;
/// A tag's pages are made and released at each cycle, and the driver charges by the page.
constexpr std::uint64_t pages_of_a_large_tag = 8;
constexpr std::size_t segment_step = 2 * mib;
constexpr std::size_t shared_segment = 20 * mib;

/// Whether a segment could be had where pages could not.
bool is_about_pages(const out_of_memory& why) {
  const pq_oom_cause cause = why.report().cause;
  return cause == PQ_OOM_DRIVER_REFUSED || cause == PQ_OOM_ADDRESS_SPACE;
}

}  // namespace

/// Keeps its arena in being, also if another thread releases that meanwhile.
struct pool::arena_request {
  arena_request(arena_table& all, pq_arena in, std::size_t wanted, std::size_t aligned_to,
                pq_stream on)
      : id(in),
        home(all.find(in)),
        bytes(wanted),
        size(round_up(wanted, range_unit)),
        alignment(std::max(aligned_to, range_unit)),
        stream(on) {
    ++home.visitors;
  }
  arena_request(const arena_request&) = delete;
  arena_request& operator=(const arena_request&) = delete;
  ~arena_request() { --home.visitors; }

  pq_arena id;
  arena& home;
  std::size_t bytes;
  std::size_t size;
  std::size_t alignment;
  pq_stream stream;
};

pq_arena pool::create_arena(const pq_arena_options& options) {
  if ((options.flags & ~all_flags) != 0) throw invalid("the arena's flags have an unknown bit");
  if ((options.allocate == nullptr) != (options.free == nullptr))
    throw invalid("set both of an arena's functions, allocate and free, or neither");
  const guard held = enter();
  return graphs_.create(options);
}

void pool::add_arena_flags(pq_arena id, std::uint32_t flags) {
  if ((flags & ~(all_flags & ~PQ_ARENA_PLAIN)) != 0)
    throw invalid("only PQ_ARENA_KEEPS_MEMORY and PQ_ARENA_WHOLE_SEGMENTS can be added later");
  const guard held = enter();
  arenas_.find(id).add_flags(flags);
}

arena_user pool::user_of(guard& held, const arena_request& wanted) {
  while (wanted.home.held_still) {
    if (mover_ == std::this_thread::get_id())
      throw invalid(wanted.home.title() + " cannot serve a callback while its pages are moving");
    pause_unlocked(held);
  }
  arenas_.find(wanted.id);
  if (wanted.home.new_blocks == location::asleep)
    throw invalid("cannot allocate under " + tags_.title(wanted.home.tag) +
                  ": it is asleep; wake it first");
  return graphs_.user_of(wanted.id, resolve(wanted.stream, false), wanted.stream);
}

bool pool::fill_with_pages(guard& held, const arena_request& wanted, const span& addresses) {
  lane& grown = lane::of(addresses);
  const std::size_t unit = memory_.areas()[area_set::small].slot_bytes();
  const bool one_size = driver_.has(PQ_CAP_ONE_PAGE_SIZE);
  const std::size_t large = one_size ? unit : memory_.page_bytes();
  const std::uint64_t enough =
      wanted.home.tag != 0 && !grown.small ? pages_of_a_large_tag : pages_of_a_large_lane;
  const auto next_claim = [&]() -> std::optional<extent> {
    const bool is_large = grown.held() >= enough * large;
    auto gap = grown.first_gap(addresses, unit, is_large ? large : 0);
    if (gap && gap->size > large) gap->size = round_down(gap->size, large);
    return gap;
  };
  // Another thread may have filled a part of the gap meanwhile, or have moved the arena's pages.
  const auto is_still_next = [&](const extent& gap, location where) {
    user_of(held, wanted);
    const auto now = next_claim();
    return now && now->base == gap.base && now->size == gap.size && wanted.home.new_blocks == where;
  };
  std::optional<pq_result> opened;
  const auto open_if_awake = [&] {
    if (!wanted.home.held_still && wanted.home.new_blocks != location::asleep)
      opened = grown.open(memory_.context(), addresses);
  };
  while (!opened) {
    user_of(held, wanted);
    const auto gap = next_claim();
    if (!gap) {
      run_mapping_step(held, open_if_awake);
    } else if (wanted.home.new_blocks == location::host) {
      const std::size_t size = gap->size < large ? unit : large;
      taken_host_pages pages = take_host_pages(held, size, gap->size / size);
      if (is_still_next(*gap, location::host)) wanted.home.add_pages(grown, gap->base, pages);
    } else {
      attempt asked({gap->size, range_unit, nullptr, false, wanted.bytes},
                    one_size || gap->size < large);
      asked.wanted.whole_pages = true;
      asked.wanted.page_bytes = one_size ? unit : 0;
      claimed_range pages = claim(held, asked, wanted.stream);
      on_exit give_back([&] { area::give(pages); });
      if (!is_still_next(*gap, location::device)) continue;
      wanted.home.add_pages(grown, gap->base, pages);
      give_back.dismiss();
    }
  }
  return !failed(*opened);
}

void* pool::take_place(guard& held, const arena_request& wanted, const arena::place& where) {
  const bool whole = wanted.home.has(PQ_ARENA_WHOLE_SEGMENTS) && where.at.missing == 0 &&
                     where.at.in->size == where.at.in->origin->size;
  const claimed_range addresses =
      where.in->take(where.at, whole ? where.at.in->end() - where.at.address : wanted.size);
  on_exit abandon([&, since = wanted.home.stats().changes] {
    wanted.home.abandon(addresses);
    // Any other arena's idle pages go back when they are needed.
    if (wanted.home.has(PQ_ARENA_KEEPS_MEMORY))
      quietly([&] { wanted.home.return_unused(addresses, *where.in, since); });
  });
  if (where.at.missing != 0 && !fill_with_pages(held, wanted, addresses)) return nullptr;
  arena_user by = user_of(held, wanted);
  // A move that came meanwhile may still be copying a page that the block shares with an older one.
  while (!wanted.home.copies.finished() && !wanted.home.may_use(*where.in, by)) {
    if (!order_.may_finish_more())
      throw error(PQ_ERROR_NOT_READY,
                  "a capture keeps the pool from learning whether the pages of " +
                      wanted.home.title() + " are still moving");
    pause_unlocked(held);
    order_.fence(held);
    order_.refresh(idle_stream_latency);
    by = user_of(held, wanted);
  }
  wanted.home.add_block(addresses, wanted.bytes);
  abandon.dismiss();
  on_exit undo([&] {
    wanted.home.remove_block(addresses.address);
    wanted.home.give(addresses, {});
  });
  block& made = blocks_.add_arena_block(addresses, wanted.bytes, by.line);
  undo.dismiss();
  made.home = wanted.id;
  made.capture = by.capture;
  made.number = books_.count(counter::allocations);
  made.stream = wanted.stream;
  return to_pointer(addresses.address);
}

void* pool::allocate_in_new_pages(guard& held, const arena_request& wanted) {
  run_mapping_step(held, [&] { memory_.context().reap_aliases(); });
  const arena_user by = user_of(held, wanted);
  auto where = wanted.home.find(wanted.size, wanted.alignment, by);
  if (!where) {
    lane& grown = wanted.home.lane_for(wanted.size, by);
    const std::size_t unit = memory_.areas()[area_set::small].slot_bytes();
    const std::uint64_t least = round_up(wanted.size + wanted.alignment - range_unit, unit);
    const std::uint64_t most = grown.small ? small_lane_addresses : driver_.info().total_bytes;
    const relaxed_capture relaxed(driver_);
    alias_space& space = memory_.context().aliases;
    const auto reserved = space.reserve(most, least, unit);
    if (!reserved) return nullptr;
    on_exit undo([&] { space.free_later(*reserved); });
    grown.add_reservation(*reserved);
    undo.dismiss();
    where = {
        &grown,
        grown.find(wanted.size, wanted.alignment, false, wanted.home.new_blocks == location::device)
            .value()};
  }
  arena::bind(*where->in, by);
  try {
    return take_place(held, wanted, *where);
  } catch (const out_of_memory& why) {
    if (!mode_.may_fall_back || wanted.home.tag != 0 || !is_about_pages(why)) throw;
    return nullptr;
  }
}

std::uintptr_t pool::get_outside_segment(guard& held, const arena& home, std::size_t bytes) {
  const auto fits = [&] { return books_.held() + bytes <= books_.limit(); };
  const segment_supplier from = home.supplier();
  for (const bool last_try : {false, true}) {
    if (last_try || !fits()) release_idle(held, last_try ? 0 : excess(books_.limit(), bytes));
    if (!fits()) {
      // A block of that size makes the policy wait for pending frees, and call the callback.
      attempt room({bytes, range_unit, nullptr, false, bytes}, false);
      area::give(claim(held, room, PQ_NO_STREAM));
      release_idle(held, excess(books_.limit(), bytes));
    }
    if (!fits()) {
      give_up(held, describe_shortage(attempt({bytes, range_unit, nullptr, false, bytes}, false)));
    }
    books_.move(byte_state::with_driver, byte_state::leaving, bytes);
    on_exit refused([&] { books_.move(byte_state::leaving, byte_state::with_driver, bytes); });
    void* address = nullptr;
    if (from.allocate != nullptr) {
      unlocked(held, [&] { address = from.allocate(from.context, bytes); });
    } else {
      const relaxed_capture relaxed(driver_);
      for (const int peer : memory_.context().accessors) {
        if (peer != driver_.device()) driver_.require(&table::peer_enable, peer);
      }
      memory_supply& supply = memory_.context().supply;
      supply.begin_request(books_.held() - bytes);
      const pq_result result = supply.allocate(books_.held() - bytes, bytes, &address);
      if (result.status == PQ_ERROR_OUT_OF_MEMORY) continue;
      check(result);
    }
    if (address == nullptr) continue;
    refused.dismiss();
    books_.note_held();
    return address_of(address);
  }
  throw error(PQ_ERROR_OUT_OF_MEMORY,
              std::string(from.allocate != nullptr ? "its own allocator" : "the driver") +
                  " refused a segment of " + size_text(bytes) + " for " + home.title() + ", with " +
                  size_text(memory_.room().value_or(0)) + " free on the device");
}

void pool::add_segment(guard& held, const arena_request& wanted, std::size_t padding) {
  arena& home = wanted.home;
  // Modest blocks share a segment. Outside ones have the sizes that PyTorch's suppliers know.
  std::size_t bytes = round_up(wanted.size + padding, segment_step);
  if (wanted.size > arena::largest_small && wanted.size < shared_segment / 2) {
    const std::uint64_t share = round_down(home.stats().held_bytes / 2, segment_step);
    bytes = std::max(bytes, home.is_outside() ? shared_segment : std::min(share, shared_segment));
  }
  const auto lane_now = [&]() -> lane& {
    const arena_user by = user_of(held, wanted);
    lane& grown = home.lane_for(wanted.size, by);
    arena::bind(grown, by);
    return grown;
  };
  if (!home.is_outside()) {
    attempt asked({bytes, wanted.alignment, nullptr, false, bytes},
                  std::max(bytes, wanted.alignment) <= largest_small);
    const claimed_range borrowed = claim(held, asked, wanted.stream);
    on_exit give_back([&] { area::give(borrowed); });
    lane& grown = lane_now();
    home.add_segment(grown, borrowed.address, {piece::kind::borrowed, bytes, borrowed});
    return give_back.dismiss();
  }
  const std::uintptr_t address = get_outside_segment(held, home, bytes);
  on_exit give_back([&] { free_outside_segment(held, {{address, bytes}, home.supplier()}); });
  if (address % range_unit != 0)
    throw invalid(home.title() + " was given a segment not aligned to 256 bytes");
  home.add_segment(lane_now(), address, {piece::kind::outside, bytes});
  give_back.dismiss();
}

void* pool::reuse_in_arena(guard& held, const arena_request& wanted) {
  const arena_user by = user_of(held, wanted);
  const auto where = wanted.home.find(wanted.size, wanted.alignment, by);
  if (!where || where->at.missing != 0) return nullptr;
  arena::bind(*where->in, by);
  return take_place(held, wanted, *where);
}

void* pool::poll_and_reuse(guard& held, const arena_request& wanted) {
  order_.refresh(idle_stream_latency);
  wanted.home.settle();
  return reuse_in_arena(held, wanted);
}

void* pool::grow_arena(guard& held, const arena_request& wanted) {
  const arena& home = wanted.home;
  const bool paged =
      mode_.mode == PQ_MODE_PAGED && !debugging() && !home.is_outside() &&
      !home.has(PQ_ARENA_WHOLE_SEGMENTS) &&
      (wanted.bytes <= memory_.largest_possible() || home.new_blocks == location::host);
  if (void* made = paged ? allocate_in_new_pages(held, wanted) : nullptr) return made;
  // A segment could never leave the device.
  if (paged && home.tag != 0) {
    throw error(PQ_ERROR_DRIVER, "the driver would not reserve or map " + size_text(wanted.bytes) +
                                     " of pages for " + tags_.title(home.tag));
  }
  // The second time, an outside segment has turned out not to be aligned enough.
  for (std::size_t padding = 0;; padding = wanted.alignment - range_unit) {
    add_segment(held, wanted, padding);
    if (void* made = reuse_in_arena(held, wanted)) return made;
  }
}

void* pool::allocate_in(guard& held, pq_arena id, std::size_t bytes, std::size_t alignment,
                        pq_stream stream) {
  const arena_request wanted(arenas_, id, bytes, alignment, explicit_handle(stream));
  if (void* made = reuse_in_arena(held, wanted)) return made;
  if (void* made = poll_and_reuse(held, wanted)) return made;
  const auto deadline = memory_.patience_ends();
  try {
    return grow_arena(held, wanted);
  } catch (const out_of_memory&) {
    // The policy does not wait for memory that the arena would keep.
    while (wanted.home.may_come_to_have(wanted.size) && order_.may_finish_more() &&
           std::chrono::steady_clock::now() < deadline) {
      pause_unlocked(held);
      if (void* made = poll_and_reuse(held, wanted)) return made;
    }
    if (void* made = poll_and_reuse(held, wanted)) return made;
    throw;
  }
}

void* pool::allocate_in(pq_arena id, std::size_t bytes, std::size_t alignment, pq_stream stream) {
  check_request(bytes, alignment);
  guard held = enter();
  arenas_.find(id);
  return bytes != 0 ? allocate_in(held, id, bytes, alignment, stream) : nullptr;
}

void* pool::reuse_in(pq_arena id, std::size_t bytes, std::size_t alignment, pq_stream stream) {
  check_request(bytes, alignment);
  guard held = enter();
  const arena_request wanted(arenas_, id, bytes, alignment, explicit_handle(stream));
  if (bytes == 0) return nullptr;
  return poll_and_reuse(held, wanted);
}

void pool::allocate_at(pq_arena id, void* address, std::size_t bytes, pq_stream stream) {
  check_request(bytes, range_unit);
  if (bytes == 0 || address_of(address) % range_unit != 0)
    throw invalid("a block at a given address needs a size, and an alignment of 256 bytes");
  guard held = enter();
  const arena_request wanted(arenas_, id, bytes, range_unit, explicit_handle(stream));
  arena& home = wanted.home;
  const auto refusal = [&](pq_status status, const char* why) {
    return error(status, "the " + size_text(bytes) + " at " + address_text(address) +
                             " cannot be taken from " + home.title() + ": " + why);
  };
  const auto deadline = memory_.patience_ends();
  for (bool polled = false;; polled = true) {
    const arena_user by = user_of(held, wanted);
    home.settle();
    lane* in = home.lane_at(address_of(address));
    if (in == nullptr) throw refusal(PQ_ERROR_INVALID_POINTER, "they are not its addresses");
    const auto where = in->find_at(address_of(address), wanted.size);
    if (!where && !home.is_waiting({address_of(address), wanted.size}))
      throw refusal(PQ_ERROR_INVALID_POINTER, "they are in use, or run past its end");
    const bool own = in->stream == by.stream && home.may_use(*in, by);
    if (where && (own || (in->capture == 0 && in->after.finished()))) {
      if (own) arena::bind(*in, by);
      if (take_place(held, wanted, {in, *where}) != nullptr) return;
      throw refusal(PQ_ERROR_DRIVER, "the driver would not map pages there");
    }
    if (polled && (!order_.may_finish_more() || std::chrono::steady_clock::now() >= deadline))
      throw refusal(PQ_ERROR_NOT_READY, "another stream, or a capture, may still use them");
    if (polled) pause_unlocked(held);
    order_.fence(held);
    order_.refresh(idle_stream_latency);
  }
}

void pool::trim_arena(pq_arena id) {
  guard held = enter();
  arenas_.find_any(id);
  order_.fence(held);
  order_.refresh(trim_patience);
  run_mapping_step(held, [&] {
    arenas_.return_idle(id);
    memory_.context().reap_aliases();
  });
  free_outside_segments(held, id);
}

pq_arena_stats pool::arena_stats(pq_arena id) {
  const guard held = lock();
  const arena* found = arenas_.find_any(id);
  return found != nullptr ? found->stats() : sized<pq_arena_stats>();
}

std::vector<pq_arena_entry> pool::list_arena(pq_arena id, std::optional<std::uint64_t> since) {
  const guard held = lock();
  arena* found = arenas_.find_any(id);
  return found != nullptr ? found->list(since) : std::vector<pq_arena_entry>();
}

}  // namespace pagequilt::core
