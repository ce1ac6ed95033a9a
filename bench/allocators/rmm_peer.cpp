// RMM's pool over cudaMalloc.
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include "allocator.hpp"

namespace {

class rmm_peer final : public pagequilt::bench::allocator {
 public:
  void* allocate(std::size_t bytes, void* stream) override {
    return pool_.allocate(static_cast<cudaStream_t>(stream), bytes, alignment);
  }
  void free(void* block, std::size_t bytes, void* stream) override {
    pool_.deallocate(static_cast<cudaStream_t>(stream), block, bytes, alignment);
  }

 private:
  static constexpr std::size_t alignment = 256;
  rmm::mr::pool_memory_resource pool_{rmm::mr::cuda_memory_resource{}, 0};
};

}  // namespace

pagequilt::bench::allocator* pagequilt_bench_peer() { return new rmm_peer; }
