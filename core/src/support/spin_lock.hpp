#pragma once

#include <atomic>
#include <thread>

namespace pagequilt::core {

/// For sections of a few dozen instructions that one thread nearly always has to itself. Unlocking
/// is a plain store, which makes the pair half the price of std::mutex's.
class spin_lock {
 public:
  void lock() noexcept {
    if (locked_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      contend();
    }
  }
  void unlock() noexcept { locked_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline]] void contend() noexcept {
    constexpr int spins_before_yield = 1000;
    for (int spins = 0; locked_.load(std::memory_order_relaxed) ||
                        locked_.exchange(true, std::memory_order_acquire);) {
      if (++spins < spins_before_yield) continue;
      spins = 0;
      std::this_thread::yield();
    }
  }

  std::atomic<bool> locked_ = false;
};

}  // namespace pagequilt::core
