#pragma once

#include <pagequilt/stream.hpp>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace pagequilt::conformance {

/// Holds a stream up until it is opened or destroyed. Declare it after whatever waits for the
/// device when it is destroyed.
class stall {
 public:
  using duration = std::chrono::milliseconds;

  /// It opens by itself after `patience`.
  stall(const device& on, pq_stream held, duration patience = std::chrono::hours(24))
      : number_(close_a_gate(patience)) {
    on.call(&pq_backend_table::stream_call, held, &wait, reinterpret_cast<void*>(number_));
  }
  explicit stall(const stream& held) : stall(held.device(), held.get()) {}
  stall(const stall&) = delete;
  stall& operator=(const stall&) = delete;
  ~stall() { open(); }

  void open() const {
    const std::lock_guard<std::mutex> lock(all().mutex);
    all().closed.erase(number_);
    all().changed.notify_all();
  }

 private:
  /// The host function gets a number and owns nothing: it may run after the stall has gone, or
  /// never.
  struct gates {
    std::mutex mutex;
    std::condition_variable changed;
    std::map<std::uintptr_t, duration> closed;
    std::uintptr_t made = 0;
  };

  static gates& all() {
    static gates* const kept = std::make_unique<gates>().release();  // Outlives exit handlers.
    return *kept;
  }

  static std::uintptr_t close_a_gate(duration patience) {
    const std::lock_guard<std::mutex> lock(all().mutex);
    return all().closed.emplace(++all().made, patience).first->first;
  }

  static void wait(void* argument) {
    const auto number = reinterpret_cast<std::uintptr_t>(argument);
    const auto is_open = [number] { return all().closed.count(number) == 0; };
    std::unique_lock<std::mutex> lock(all().mutex);
    if (!is_open()) all().changed.wait_for(lock, duration(all().closed[number]), is_open);
  }

  std::uintptr_t number_;
};

}  // namespace pagequilt::conformance
