#pragma once

#include <chrono>
#include <mutex>
#include <thread>

#include "support/on_exit.hpp"

namespace pagequilt::core {

/// Runs an action without the lock, and takes it again even if the action throws.
template <class Action>
void unlocked(std::unique_lock<std::mutex>& held, Action action) {
  held.unlock();
  const on_exit relock([&] { held.lock(); });
  action();
}

/// Unlocks for a moment, for queued work and other threads to make progress.
inline void pause_unlocked(std::unique_lock<std::mutex>& held) {
  unlocked(held, [] { std::this_thread::sleep_for(std::chrono::microseconds(100)); });
}

}  // namespace pagequilt::core
