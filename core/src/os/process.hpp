#pragma once

#include <atomic>
#include <string>

namespace pagequilt::core::os {

/// Empty if the variable is not set.
std::string environment(const char* name);

/// Remembers which process made it, at the price of one load per check.
class process_mark {
 public:
  process_mark();

  /// Whether this is a child of that process. Drivers, threads and locks do not survive fork().
  [[nodiscard]] bool forked() const noexcept {
    return made_in_ != generation.load(std::memory_order_relaxed);
  }
  /// Throws PQ_ERROR_FORKED in a child.
  void require_same_process() const;

 private:
  static inline std::atomic<unsigned> generation = 0;
  unsigned made_in_;
};

}  // namespace pagequilt::core::os
