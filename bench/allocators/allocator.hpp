// What the benchmarks ask of every allocator. Peers that need another package's headers are
// plug-ins, which bench/peers.py builds.
#pragma once

#include <cstddef>

namespace pagequilt::bench {

/// On device 0. It starts empty, and gives all its memory back when it is destroyed.
class allocator {
 public:
  allocator() = default;
  allocator(const allocator&) = delete;
  allocator& operator=(const allocator&) = delete;
  virtual ~allocator() = default;

  virtual void* allocate(std::size_t bytes, void* stream) = 0;
  virtual void free(void* block, std::size_t bytes, void* stream) = 0;
};

}  // namespace pagequilt::bench

/// A plug-in's one function. The caller owns the result.
extern "C" [[gnu::visibility("default")]] pagequilt::bench::allocator* pagequilt_bench_peer();
