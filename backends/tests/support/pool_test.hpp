#pragma once

#include <chrono>
#include <thread>
#include <vector>

#include "support/device_test.hpp"

namespace pagequilt::test {

/// The report of the out-of-memory error that `action` throws; its cause is 0 if there is none.
template <class Action>
pq_oom_report shortage_of(Action action) {
  try {
    action();
  } catch (const out_of_memory& why) {
    return why.report();
  }
  return {};
}

/// Waits until a pool's thread has made `done` true, for far longer than it should need.
template <class Condition>
void await_thread(Condition done) {
  for (int tries = 0; tries < 20'000 && !done(); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

/// Runs `body` in an announced capture, and discards the graph.
template <class Body>
void capture_into(const graph_pool& kept, const stream& origin, Body body) {
  const graph_pool::capture announced(kept, origin.get());
  origin.device().call(&table::capture_begin, origin.get(), PQ_CAPTURE_GLOBAL);
  body();
  pq_graph made = nullptr;
  origin.device().call(&table::capture_end, origin.get(), &made);
  origin.device().call(&table::graph_destroy, made);
}

inline bool overlap(const void* one, std::size_t bytes, const void* other,
                    std::size_t other_bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(one);
  const auto second = reinterpret_cast<std::uintptr_t>(other);
  return first < second + other_bytes && second < first + bytes;
}

/// Tests of a pool, on every backend. Each pool must be valid at the end.
class pool_test : public device_test {
 protected:
  void TearDown() override {
    for (const pool& each : pools_) each.validate();
  }

  pool make_pool(const std::string& options = "") {
    return pools_.emplace_back(gpu(), pool_options("page_size=32MiB,patience_ms=250," + options));
  }

 private:
  std::vector<pool> pools_;
};

}  // namespace pagequilt::test
