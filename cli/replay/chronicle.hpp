#pragma once

#include <pagequilt/pool.hpp>

#include <vector>

#include "trace/trace.hpp"

namespace pagequilt::cli {

/// What the page of a replay shows. Its size grows with the live blocks, not with the trace.
class chronicle {
 public:
  struct block {
    std::uintptr_t address = 0;
    std::uint64_t bytes = 0;
    std::uint64_t line = 0;
    std::uint32_t stream = 0;
    /// The number of its allocation among the operations, from 1.
    std::uint64_t born = 0;
  };

  /// A stretch of operations, by its highest figures.
  struct sample {
    std::uint64_t live = 0;
    std::uint64_t held = 0;
  };

  explicit chronicle(pool watched) : pool_(std::move(watched)) {}

  /// Call after each operation, with the address of an allocation.
  void note(const operation& step, const void* address);

  [[nodiscard]] std::vector<sample> samples() const;
  [[nodiscard]] std::uint64_t operations() const { return operations_; }
  [[nodiscard]] std::uint64_t operations_per_sample() const { return stride_; }
  /// The operation at which live bytes first were highest.
  [[nodiscard]] std::uint64_t peak_operation() const { return peak_operation_; }
  /// By address: now, or at that peak.
  [[nodiscard]] std::vector<block> blocks(bool at_the_peak) const;

 private:
  [[nodiscard]] sample close_sample() const;

  pool pool_;
  std::uint64_t operations_ = 0;
  std::uint64_t live_ = 0;
  std::uint64_t peak_ = 0;
  std::uint64_t peak_operation_ = 0;
  /// By slot.
  std::vector<block> blocks_;
  /// With the older of `blocks_`, these are the blocks of the peak.
  std::vector<block> freed_since_peak_;
  std::uint64_t stride_ = 1;
  std::uint64_t highest_in_sample_ = 0;
  std::uint64_t peak_held_so_far_ = 0;
  std::vector<sample> samples_;
};

}  // namespace pagequilt::cli
