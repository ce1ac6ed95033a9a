#pragma once

#include <pagequilt/pagequilt.h>

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "order/open_captures.hpp"
#include "pool/arenas/arena_table.hpp"
#include "pool/blocks/block_table.hpp"
#include "pool/blocks/stream_table.hpp"

namespace pagequilt::core {

/// The open captures, and the blocks that stay with captured graphs.
///
/// A graph pool is an arena, which a capture allocates from. Any other block that a capture has
/// used is parked once it is freed, until every graph pool that it touched has been released. One
/// of the capture's own arena that cannot go straight back is parked until the capture ends. With
/// affinity so is one of any other arena, as in PyTorch, but its memory then stays for the graph.
class graph_pools {
 public:
  graph_pools(driver& calls, ledger& books, stream_order& order, block_table& blocks,
              stream_table& streams, arena_table& arenas)
      : driver_(calls),
        books_(books),
        order_(order),
        blocks_(blocks),
        streams_(streams),
        arenas_(arenas) {}

  pq_graph_pool create(const pq_arena_options& options = {});
  /// Keeps the blocks that block_table::add_graph gives it, like a graph pool, but has no arena.
  std::uint64_t begin_lease();
  void end_lease(std::uint64_t id);
  /// `devices` can use the pool's memory. Returns them with the origin's own.
  std::vector<int> begin_capture(pq_graph_pool graph, pq_stream origin, std::vector<int> devices);
  void end_capture(pq_stream origin);
  pq_graph_pool adopt(std::uint64_t capture_id);
  /// Throws unless the graph pool exists and no capture is using it.
  void require_releasable(pq_graph_pool graph) const;
  void release(pq_graph_pool graph, const std::vector<dependency>& last_launch);
  /// The graph pools that no capture is using.
  [[nodiscard]] std::vector<pq_graph_pool> releasable() const;

  /// Asks the driver whether the stream is being captured. If so, returns the capture's cache.
  stream_cache* capturing(pq_stream stream);
  /// The graph pools of the open captures.
  [[nodiscard]] std::vector<pq_graph_pool> open() const;
  /// The id of a capture that nobody announced or adopted.
  [[nodiscard]] std::optional<std::uint64_t> unadopted() const;

  /// How an arena sees a stream, whose cache at the moment is `on`. A capture enters the arena.
  arena_user user_of(pq_arena id, const stream_cache& on, pq_stream stream);
  /// Gives an arena's block straight back in a capture, if no work outside that can be using it.
  bool free_in_capture(const block& freed, const stream_cache& on, pq_stream stream);
  /// Gives a freed block's addresses back to their area or arena, or keeps them for its graph
  /// pools. `after` is what else they must outlast. Changes nothing but those if it throws.
  void take_back(const block& freed, const std::vector<dependency>& after);
  /// Adds the work outside graphs that may still use the arena's parked blocks.
  void gather_parked_work(pq_arena home, dependency_set& into) const;

 private:
  struct parked_block {
    claimed_range addresses;
    std::vector<pq_graph_pool> graphs;
    pq_arena home;
    dependency_set after;
  };

  struct graph_pool {
    /// Each is with all of its graph pools.
    std::list<std::shared_ptr<parked_block>> parked;
    /// Addresses that have gone back to other arenas.
    std::list<std::pair<pq_arena, extent>> in_other_arenas;
    /// Of the capture that nobody announced, until the caller adopts the graph pool.
    std::optional<std::uint64_t> unannounced;
  };

  struct capture {
    pq_graph_pool graph;
    /// Null if nobody announced the capture.
    stream_key origin;
    std::optional<std::uint64_t> id;
    std::unique_ptr<announced_capture> announcement{};
    /// What the origin had queued before it, if that is known.
    std::optional<dependency> before{};
    /// Counted from 1.
    std::uint64_t number = 0;
    stream_cache* cache = nullptr;
    /// Those that have been seen in it.
    std::set<stream_key> streams{};
    std::set<pq_arena> entered{};
  };

  graph_pool& find(pq_graph_pool graph);
  [[nodiscard]] bool in_use(pq_graph_pool graph) const;
  capture& find_capture(std::uint64_t id);
  capture& add_capture(capture added);
  template <class Matches>
  void close_captures(Matches matches);
  capture& capture_with(const stream_cache& cache);
  void enter(capture& open, pq_arena id);
  void give(const claimed_range& addresses, pq_arena home, const dependency_set& after);
  void park(const block& freed, const dependency_set& after);
  /// Has the blocks that the graph pool keeps, or only those that a capture's end frees, honour
  /// `last_launch` instead.
  void let_go(pq_graph_pool graph, const std::vector<dependency>& last_launch, bool only_own);

  driver& driver_;
  ledger& books_;
  stream_order& order_;
  block_table& blocks_;
  stream_table& streams_;
  arena_table& arenas_;
  std::map<pq_graph_pool, graph_pool> pools_;
  std::list<capture> captures_;
  std::uint64_t captures_begun_ = 0;
};

}  // namespace pagequilt::core
