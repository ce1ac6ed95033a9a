// pool/arenas/ has the addresses of graphs and of whoever else wants blocks kept together.
//
// An arena has a lane for each stream, one for small blocks and one for large. A lane carves its
// blocks from a reservation of its own, so they coalesce however it grows. It claims whole pages of
// either size from the areas, and maps them there a second time. To the areas those are simply in
// use, so they never move. Without pages, a lane has segments. arena_table has all of a pool's
// arenas. Getting the memory may wait, so pool_arenas.cpp does that.
//
// The pool's lock guards all of it. What must always hold:
// - Memory that has held a block during a capture stays until the arena is released.
// - A freed block joins its lane only once the lane's stream may use it. Until then it waits.
// - A page's contents are whole in the place that its `where` names, whichever call has failed.
// - A page is unmapped only once its work has finished, and returns to its area with that work.
#pragma once

#include <pagequilt/arena.h>

#include <cstdint>
#include <list>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "pool/arenas/lane.hpp"

namespace pagequilt::core {

class arena;

/// Who asks an arena for a block, or frees one.
struct arena_user {
  stream_key stream;
  /// Null if the pool has none for the stream.
  timeline* line;
  /// The capture that the stream is part of, or 0.
  std::uint64_t capture;
};

/// Where an arena's outside segments come from. Without functions, from the driver.
struct segment_supplier {
  decltype(pq_arena_options::allocate) allocate = nullptr;
  decltype(pq_arena_options::free) free = nullptr;
  void* context = nullptr;
};

/// An outside segment that counts as leaving, until the pool has freed it.
struct leaving_segment {
  extent addresses;
  segment_supplier to;
};

/// A page of an arena that is held still, which keeps this valid.
struct arena_page {
  arena* owner;
  lane* in;
  std::uintptr_t address;
  piece* memory;
};

class arena {
 public:
  static constexpr std::size_t largest_small = std::size_t{1} << 20;

  struct place {
    lane* in;
    lane::position at;
  };

  arena(area_context& context, const pq_arena_options& options);
  arena(const arena&) = delete;
  arena& operator=(const arena&) = delete;

  /// For messages.
  [[nodiscard]] std::string title() const {
    return name_.empty() ? "the arena" : "the arena '" + name_ + "'";
  }
  [[nodiscard]] const segment_supplier& supplier() const { return supplier_; }
  [[nodiscard]] bool has(std::uint32_t flag) const { return (flags_ & flag) != 0; }
  void add_flags(std::uint32_t flags) { flags_ |= flags; }
  [[nodiscard]] bool is_outside() const {
    return has(PQ_ARENA_PLAIN) || supplier_.allocate != nullptr;
  }

  // Taking a block: find a place, take it, put memory behind it, and then add the block.

  /// The one that lacks least memory.
  std::optional<place> find(std::size_t size, std::size_t alignment, const arena_user& by);
  /// The user's largest lane for such blocks, which may be a new one.
  lane& lane_for(std::size_t size, const arena_user& by);
  /// Null if the address is not the arena's.
  lane* lane_at(std::uintptr_t address);
  [[nodiscard]] bool may_use(const lane& asked, const arena_user& by) const;
  /// From now on the lane serves this user.
  static void bind(lane& used, const arena_user& by);
  /// Whether a freed block that has yet to join its lane overlaps the addresses.
  [[nodiscard]] bool is_waiting(const extent& addresses) const;

  /// Whether so many bytes may be free once the waiting blocks have joined their lanes.
  [[nodiscard]] bool may_come_to_have(std::size_t size) const {
    return !waiting_.empty() && held_ + now_.offloaded >= taken_ + size;
  }

  // These three change nothing if they throw.
  /// `claimed` is whole pages, as large as the gap.
  void add_pages(lane& to, std::uintptr_t gap, claimed_range& claimed);
  void add_pages(lane& to, std::uintptr_t gap, taken_host_pages& taken);
  void add_segment(lane& to, std::uintptr_t address, piece added);

  void add_block(const claimed_range& addresses, std::size_t requested);
  /// It is no longer live, but its addresses may be kept for a while before give().
  void remove_block(std::uintptr_t address) noexcept;
  /// Takes back a removed block's addresses. Changes nothing if it throws.
  void give(const claimed_range& addresses, const dependency_set& after);
  /// The same for addresses that never became a block.
  void abandon(const claimed_range& addresses) noexcept;
  /// Lets the waiting blocks that can join their lanes.
  void settle();

  void begin_capture();
  void end_capture(std::uint64_t capture) noexcept;
  /// Keeps the memory behind the addresses for another arena's graph, also past the release.
  void keep_for_other_graph(const extent& addresses);
  void let_other_graph_go(const extent& addresses, const std::vector<dependency>& last_launch);

  /// From now on, all idle memory goes back, to be used after these.
  void release(const std::vector<dependency>& last_launch);
  [[nodiscard]] bool released() const { return released_; }
  /// It has been released, and has nothing left.
  [[nodiscard]] bool spent() const { return released_ && lanes_.empty() && visitors == 0; }
  /// Gives the areas their idle memory back, and returns how much. Only its mover may have that
  /// done while it is held still.
  std::uint64_t return_idle(bool for_mover = false);
  /// Gives back the pages that a failed request has added since that change, wholly within its
  /// abandoned addresses. No block has had them, so this holds in an arena that keeps its memory
  /// too.
  void return_unused(const span& abandoned, lane& in, std::uint64_t since);
  /// The idle bytes that the last return_idle left, and that can go once their work has finished.
  [[nodiscard]] std::uint64_t unfinished_bytes() const { return unfinished_; }
  /// Adds the outside segments that can be freed now. Until it is released, only if `asked`.
  void give_up_segments(std::vector<leaving_segment>& into, bool asked);

  /// The page or outside segment at the address, if there is one.
  std::optional<std::pair<std::uintptr_t, piece>> piece_at(std::uintptr_t address);
  /// False unless such memory is behind all of the addresses.
  bool fix(const extent& addresses);
  bool unfix(const extent& addresses);
  void open_to(int accessor);

  void add_lease(std::uint64_t id, const extent& block) { leases_.emplace(id, block); }
  void end_lease(std::uint64_t id) noexcept { leases_.erase(id); }

  // Moving pages off the device and back: arena_moves.cpp.

  /// All of its pages; or those that a live block touches, and no other block or graph may.
  std::vector<arena_page> pages();
  std::vector<arena_page> pages_of(const span& block);
  [[nodiscard]] bool is_leased(const arena_page& asked) const;
  /// Why the page may not leave the device, or null.
  [[nodiscard]] const char* why_it_stays(const arena_page& asked) const;
  /// Throws if any of the addresses is asleep or offloaded.
  void require_on_device(const extent& addresses);
  /// Adds the work that may still use its free addresses, or move its pages.
  void gather_work(dependency_set& into) const;
  /// Gives a page that is away from the device the memory to come back to.
  void give_source(const arena_page& to, const span& source) noexcept;
  /// Undoes that. It must not be mapped here. Changes nothing if it throws.
  void return_source(const arena_page& from, const dependency_set& after);
  void set_location(const arena_page& of, location now) noexcept;
  /// Maps the memory that the page has in `to`, on the device or the host, in place of the other.
  /// If the driver refuses, it maps the other again.
  pq_result remap(const arena_page& moved, location to);

  [[nodiscard]] pq_arena_stats stats() const;
  /// With `since`, only the memory from that change on.
  std::vector<pq_arena_entry> list(std::optional<std::uint64_t> since);
  /// Returns the unused bytes that the ledger counts as idle.
  [[nodiscard]] std::uint64_t validate() const;

  /// Requests that are using it, perhaps with the pool unlocked.
  int visitors = 0;
  /// The number of its tag, or 0.
  std::uint64_t tag = 0;
  /// Where new blocks go. While it is asleep there are none.
  location new_blocks = location::device;
  /// Some thread is moving its pages. Until then it gains none, loses none, and requests wait.
  bool held_still = false;
  /// The copies of such moves.
  dependency_set copies;

 private:
  struct waiting_block {
    claimed_range addresses;
    dependency_set after;
  };

  using extent_set = std::multiset<std::pair<std::uintptr_t, std::size_t>>;

  static bool any_overlaps(const extent_set& some, const extent& addresses);
  /// Whether a block that was freed after these can join its lane now.
  [[nodiscard]] bool joins_lane(const lane& home, const dependency_set& after) const;
  /// Whether a graph may touch it, or it is fixed.
  [[nodiscard]] bool must_stay(std::uintptr_t address, const piece& asked) const;
  /// False if it has to stay for now.
  bool return_piece(lane& from, std::uintptr_t address);
  void remove_piece(lane& from, std::uintptr_t address) noexcept;
  void remove_empty_lanes() noexcept;
  /// The requested bytes of live blocks that lie in the addresses.
  [[nodiscard]] std::uint64_t live_in(const extent& addresses) const;
  /// Adds a piece's share to the figures, or takes it off.
  void count_piece(std::uintptr_t address, const piece& counted, bool add) noexcept;
  template <class Change>
  void change_page(const arena_page& changed, Change change_it) noexcept;
  void count_block_away(const extent& block, bool add) noexcept;
  /// Tells the ledger how many unused bytes the arena keeps, and how many have left the device.
  void recount() noexcept;

  area_context& context_;
  const std::string name_;
  const segment_supplier supplier_;
  std::uint32_t flags_;
  std::list<lane> lanes_;
  std::list<waiting_block> waiting_;
  /// The requested bytes of each live block.
  std::map<std::uintptr_t, std::size_t> blocks_;
  extent_set fixed_;
  extent_set of_other_graphs_;
  std::map<std::uint64_t, extent> leases_;
  dependency_set last_launch_;
  int open_captures_ = 0;
  bool was_captured_ = false;
  /// Some page has been off the device.
  bool has_moved_ = false;
  bool released_ = false;
  /// return_idle has something to look at.
  bool may_have_idle_ = false;
  std::uint64_t unfinished_ = 0;
  std::uint64_t held_ = 0;
  std::uint64_t live_ = 0;
  /// In blocks, from add_block to give.
  std::uint64_t taken_ = 0;
  struct figures {
    /// Unused, and held.
    std::uint64_t kept = 0;
    std::uint64_t sleeping = 0;
    std::uint64_t offloaded = 0;
    /// The live bytes in pages that are not held.
    std::uint64_t live_away = 0;
  };
  figures now_;
  /// As the ledger has them.
  figures counted_;
  std::uint64_t changes_ = 0;
};

}  // namespace pagequilt::core
