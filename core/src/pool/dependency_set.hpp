#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "pool/timeline.hpp"

namespace pagequilt::core {

/// When a stream may use some memory, from soonest to latest.
enum class readiness : std::uint8_t { now, after_wait, later };

/// The frees that some memory must outlast: the latest of each stream. An entry leaves only by
/// finishing, never because the memory was reused, and that is what makes dependencies transitive.
class dependency_set {
 public:
  void add(const dependency& added);

  [[nodiscard]] bool finished() const {
    return std::ranges::all_of(entries_, &dependency::finished);
  }

  /// Null asks for finished memory.
  [[nodiscard]] readiness readiness_for(const timeline* user) const {
    for (const dependency& each : entries_) {
      if (each.on != user && !each.finished()) return readiness_across_streams(user);
    }
    return readiness::now;
  }

  [[nodiscard]] auto begin() const { return entries_.begin(); }
  [[nodiscard]] auto end() const { return entries_.end(); }

 private:
  [[nodiscard]] readiness readiness_across_streams(const timeline* user) const;

  std::vector<dependency> entries_;
};

}  // namespace pagequilt::core
