#pragma once

#include <deque>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "model.hpp"

namespace pagequilt::test {

struct scenario {
  const char* name;
  const char* pool_options;
  const char* backend_settings = "";
  /// Otherwise every kind of stream, second users, captures and fixed ranges.
  bool one_stream = false;
  /// Fail about one in this many driver calls.
  unsigned failures = 0;
  /// Only blocks that caches serve, so that those must trade their memory.
  bool small_blocks = false;
};

/// Makes random, correct use of a pool, and holds it to the model after every step.
class random_program {
 public:
  random_program(const scenario& chosen, unsigned seed);
  random_program(const random_program&) = delete;
  random_program& operator=(const random_program&) = delete;
  ~random_program();

  /// The first violation, with its step; empty if there was none.
  std::string run(int steps);
  [[nodiscard]] const pq_pool_stats& last_stats() const { return stats_; }

 private:
  struct live_block {
    void* data;
    std::size_t bytes;
    /// All work that used it, and the part of that which the pool was not told of.
    clock work;
    clock undeclared;
  };
  struct own_stream {
    stream queue;
    bool attached = false;
  };

  bool chance(unsigned percent) { return random_() % 100 < percent; }
  std::size_t below(std::size_t bound) { return random_() % bound; }
  std::size_t random_size();
  pq_stream random_stream();
  void expect(bool holds, const std::string& violation);
  /// Runs a call of the pool while driver calls may fail. False if it failed.
  template <class Call>
  bool attempt(Call call);

  void step();
  void allocate(pq_stream on, pq_graph_pool graph);
  void check_promise(std::size_t bytes, std::size_t alignment, pq_stream on);
  void free(std::size_t index, pq_stream on, pq_graph_pool graph);
  void use_on_second_stream();
  void change_stream();
  void capture();
  void release_graph();
  void change_fixes();
  void check_books();
  void wind_down();

  scenario scenario_;
  std::mt19937_64 random_;
  model model_;
  pool_options options_;
  std::deque<own_stream> streams_;
  std::optional<pool> pool_;
  std::vector<live_block> blocks_;
  std::vector<clock> queued_;
  std::vector<pq_graph_pool> graphs_;
  std::deque<std::pair<void*, std::size_t>> fixed_;
  /// The graph pool of the open capture, or 0.
  pq_graph_pool capturing_ = 0;
  std::uint64_t live_bytes_ = 0;
  std::uint64_t peak_live_ = 0;
  pq_pool_stats stats_{};
};

}  // namespace pagequilt::test
