#pragma once

#include <pagequilt/pagequilt.hpp>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

namespace pagequilt::test {

/// For each stream that has ever existed, a count of its work.
class clock {
 public:
  void join(const clock& other);
  void advance(std::size_t stream);
  [[nodiscard]] bool within(const clock& other) const;

 private:
  std::vector<std::uint32_t> counts_;
};

/// Bytes of one page or segment, or, with `memory` 0, addresses.
struct piece {
  std::uint64_t memory;
  std::uint64_t begin;
  std::uint64_t end;

  [[nodiscard]] bool overlaps(const piece& other) const {
    return memory == other.memory && begin < other.end && other.begin < end;
  }
};

/// Watches every driver call that a pool makes on the host backend, and keeps its own simple
/// account of memory and of stream order. Work is imaginary: it finishes when the test says so.
/// The pool gets credit only for what an event has told it, or for a wait that it has queued.
///
/// One model exists at a time, on one thread.
class model {
 public:
  /// `host` is the host backend's table, or one that wraps it.
  model(const pq_backend_table& host, const std::string& backend_settings);
  model(const model&) = delete;
  model& operator=(const model&) = delete;
  ~model();

  [[nodiscard]] const device& gpu() const { return device_.value(); }

  /// Queues imaginary work, and returns what must finish for it to be over.
  clock queue_work(pq_stream on);
  void order(pq_stream later, const clock& after);
  void finish(const clock& work) { finished_.join(work); }
  [[nodiscard]] clock all_work() const;

  /// A block has been handed out for a stream, for none, or for a capture into a graph pool. It may
  /// share memory with the graphs of the `arena` that it comes from.
  void on_allocate(void* block, std::size_t bytes, std::optional<pq_stream> on, pq_graph_pool graph,
                   pq_arena arena);
  /// `work` used the block.
  void on_free(void* block, const clock& work);
  /// The graph pool's launches will use the block.
  void on_capture(void* block, pq_graph_pool graph, std::optional<pq_arena> open_to = {});
  void on_release(pq_graph_pool graph, const clock& last_launch);
  void on_fix(void* block, std::size_t bytes);
  void on_unfix(void* block);

  [[nodiscard]] std::uint64_t held_bytes() const;
  /// In the pages that hold a live or fixed byte.
  [[nodiscard]] std::uint64_t occupied_bytes() const;
  [[nodiscard]] std::size_t driver_objects() const;

  /// Events recorded while this is false are late, and may not be waited on.
  bool in_free = false;
  /// How often a stream has been made to wait for another.
  std::size_t waits = 0;
  /// Asked before each call that can be made to fail.
  std::function<bool()> should_fail;
  std::vector<std::string> violations;

 private:
  struct mapping {
    std::uint64_t memory;
    std::uint64_t bytes;
  };
  struct event_state {
    clock covers;
    pq_stream on = nullptr;
    bool late = false;
  };
  struct claim {
    std::vector<piece> pieces;
    clock work{};
    pq_graph_pool graph = 0;
    /// This arena may reuse it all the same.
    std::optional<pq_arena> open_to{};
  };

  template <auto Entry, class Watch>
  static void watch(pq_backend_table& table, Watch watcher);
  static void watch_memory(pq_backend_table& table);
  static void watch_order(pq_backend_table& table);

  void expect(bool holds, const char* violation);
  std::size_t stream_index(pq_stream stream);
  std::vector<piece> pieces_of(void* block, std::size_t bytes);
  void check_unused(const piece& gone, const char* violation);

  pq_backend_table host_;
  std::optional<device> device_;
  std::map<std::uintptr_t, mapping> mappings_;
  /// The sizes of pages and segments.
  std::map<std::uint64_t, std::uint64_t> memories_;
  std::size_t reservations_ = 0;
  bool release_failed_ = false;
  std::map<pq_stream, std::size_t> streams_;
  std::vector<clock> clocks_;
  std::map<pq_event, event_state> events_;
  clock finished_;
  clock known_;
  std::map<void*, claim> live_;
  std::multimap<void*, claim> fixed_;
  std::vector<claim> freed_;
  std::vector<claim> captured_;
};

}  // namespace pagequilt::test
