// The members of arena that give its memory back, or keep it for others who know of it.
#include <algorithm>

#include "pool/arenas/arena.hpp"
#include "support/arithmetic.hpp"

namespace pagequilt::core {

void arena::release(const std::vector<dependency>& last_launch) {
  for (const dependency& each : last_launch) last_launch_.add(each);
  released_ = may_have_idle_ = true;
  recount();
}

void arena::keep_for_other_graph(const extent& addresses) {
  of_other_graphs_.emplace(addresses.base, addresses.size);
}

void arena::let_other_graph_go(const extent& addresses,
                               const std::vector<dependency>& last_launch) {
  for (const dependency& each : last_launch) last_launch_.add(each);
  of_other_graphs_.extract({addresses.base, addresses.size});
  may_have_idle_ = true;
}

bool arena::any_overlaps(const extent_set& some, const extent& addresses) {
  return std::any_of(some.begin(), some.lower_bound({addresses.end(), 0}),
                     [&](const auto& each) { return addresses.base < each.first + each.second; });
}

bool arena::must_stay(std::uintptr_t address, const piece& asked) const {
  return (asked.kept && !released_) || any_overlaps(of_other_graphs_, {address, asked.size}) ||
         any_overlaps(fixed_, {address, asked.size});
}

bool arena::return_piece(lane& from, std::uintptr_t address) {
  piece& idle = from.pieces().at(address);
  dependency_set after = from.after;
  after.add(last_launch_);
  // The address may be wanted again, so the mapping cannot be left for later.
  if (idle.mapped && !released_ &&
      (!after.finished() || failed(lane::close(context_, address, idle))))
    return false;
  std::list<alias_space::stale_mapping> stale;
  if (idle.mapped) stale.push_back({{address, idle.size}, after});
  if (idle.on_host != nullptr) idle.on_host->after.add(after);
  if (idle.has_source()) {
    for (const dependency& each : after.entries()) area::depend(idle.source, each);
    area::give(idle.source);
  }
  if (idle.on_host != nullptr) idle.on_host->in_use = false;
  context_.aliases.unmap_after(stale);
  remove_piece(from, address);
  return true;
}

void arena::remove_piece(lane& from, std::uintptr_t address) noexcept {
  count_piece(address, from.pieces().find(address)->second, false);
  ++changes_;
  from.remove(address);
  recount();
}

void arena::remove_empty_lanes() noexcept {
  lanes_.remove_if([&](const lane& each) {
    // A caller may come back for an address, so a reservation stays as long as its arena.
    if (!each.empty() || (!released_ && !each.extents().empty())) return false;
    for (const extent& reserved : each.extents()) context_.aliases.free_later(reserved);
    return true;
  });
}

std::uint64_t arena::return_idle(bool for_mover) {
  if (held_still && !for_mover) return 0;
  if (!may_have_idle_ || (has(PQ_ARENA_KEEPS_MEMORY) && !released_)) return 0;
  settle();
  const std::uint64_t before = held_;
  unfinished_ = 0;
  bool any_left = !waiting_.empty();
  for (lane& each : lanes_) {
    for (const std::uintptr_t address : each.idle_pieces()) {
      const piece& idle = each.pieces().at(address);
      const std::size_t size = idle.is_held() ? idle.size : 0;
      const bool outside = idle.type == piece::kind::outside;
      if ((outside && !released_) || must_stay(address, idle)) continue;
      if (!outside && return_piece(each, address)) continue;
      unfinished_ += size;
      any_left = true;
    }
  }
  for (const waiting_block& each : waiting_) {
    if (!was_captured_ && !is_outside() && new_blocks == location::device)
      unfinished_ += each.addresses.size;
  }
  remove_empty_lanes();
  may_have_idle_ = any_left;
  return before - held_;
}

void arena::return_unused(const span& abandoned, lane& in, std::uint64_t since) {
  if (held_still) return;
  for (const std::uintptr_t address : in.idle_pieces()) {
    const piece& idle = in.pieces().at(address);
    const bool within = abandoned.address <= address && address + idle.size <= abandoned.end();
    if (within && idle.number >= since && !must_stay(address, idle)) return_piece(in, address);
  }
}

void arena::give_up_segments(std::vector<leaving_segment>& into, bool asked) {
  const bool may = released_ || (asked && !has(PQ_ARENA_KEEPS_MEMORY));
  if (!may || held_still || !is_outside() || !last_launch_.finished()) return;
  settle();
  for (lane& each : lanes_) {
    if (!each.after.finished()) continue;
    for (const std::uintptr_t address : each.idle_pieces()) {
      const piece& idle = each.pieces().at(address);
      const std::size_t size = idle.size;
      if (must_stay(address, idle)) continue;
      into.push_back({{address, size}, supplier_});
      remove_piece(each, address);
      unfinished_ = excess(unfinished_, size);
      context_.books.subtract(counter::outside_bytes, size);
      context_.books.move(byte_state::idle, byte_state::leaving, size);
    }
  }
  remove_empty_lanes();
}

std::optional<std::pair<std::uintptr_t, piece>> arena::piece_at(std::uintptr_t address) {
  std::optional<std::pair<std::uintptr_t, piece>> found;
  for (lane& each : lanes_) {
    each.for_each_piece(address, 1, [&](std::uintptr_t base, const piece& memory) {
      if (memory.accessible && memory.type != piece::kind::borrowed) found.emplace(base, memory);
    });
  }
  return found;
}

bool arena::fix(const extent& addresses) {
  for (std::uintptr_t next = addresses.base; next - addresses.base < addresses.size;) {
    const auto found = piece_at(next);
    if (!found) return false;
    next = found->first + found->second.size;
  }
  fixed_.emplace(addresses.base, addresses.size);
  return true;
}

bool arena::unfix(const extent& addresses) {
  may_have_idle_ = may_have_idle_ || !fixed_.empty();
  return !fixed_.extract({addresses.base, addresses.size}).empty();
}

void arena::open_to(int accessor) {
  const relaxed_capture relaxed(context_.calls);
  if (has(PQ_ARENA_PLAIN) && held_ != 0) context_.calls.require(&table::peer_enable, accessor);
  for (lane& each : lanes_) {
    for (const auto& [address, memory] : each.pieces()) {
      if (memory.mapped)
        check(context_.calls.grant_access(to_pointer(address), memory.size, accessor));
    }
  }
}

}  // namespace pagequilt::core
