// PyTorch's caching allocator, called from C++ with no tensor around the block.
// PYTORCH_CUDA_ALLOC_CONF configures it.
#include <c10/cuda/CUDACachingAllocator.h>

#include "allocator.hpp"

namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

class pytorch_peer final : public pagequilt::bench::allocator {
 public:
  pytorch_peer() { caching::init(1); }
  ~pytorch_peer() override { caching::emptyCache(); }

  void* allocate(std::size_t bytes, void* stream) override {
    return caching::raw_alloc_with_stream(bytes, static_cast<cudaStream_t>(stream));
  }
  void free(void* block, std::size_t /*bytes*/, void* /*stream*/) override {
    caching::raw_delete(block);
  }
};

}  // namespace

pagequilt::bench::allocator* pagequilt_bench_peer() { return new pytorch_peer; }
