#pragma once

#include <chrono>
#include <thread>

namespace pagequilt::core {

/// For polling something that is usually microseconds away. Waking from a sleep can take longer
/// than that, above all in a virtual machine, so it sleeps only once the wait has grown long.
class backoff {
 public:
  void reset() { waiting_ = false; }

  void pause() {
    const auto now = std::chrono::steady_clock::now();
    if (!waiting_) since_ = now;
    waiting_ = true;
    if (now - since_ < std::chrono::milliseconds(1)) return std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }

 private:
  bool waiting_ = false;
  std::chrono::steady_clock::time_point since_;
};

}  // namespace pagequilt::core
