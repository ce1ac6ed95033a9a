// The allocators that the benchmarks compare, behind the same two calls.
#pragma once

#include <pagequilt/pagequilt.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#ifdef PAGEQUILT_BENCH_CUDA
#include <cuda_runtime_api.h>

#include <stdexcept>
#endif

namespace pagequilt::bench {

/// PAGEQUILT_CONF's backend, else the GPU, else the host backend.
inline device best_device() {
  try {
    return device(backend());
  } catch (const error& why) {
    if (why.status() != PQ_ERROR_UNAVAILABLE) throw;
    return device(backend("host"));
  }
}

inline std::string describe(const device& on) {
  return on.backend().name() + ": " + on.info().name +
         (on.has(PQ_CAP_SIMULATED) ? " (simulated)" : " (real)");
}

inline std::vector<stream> make_streams(const device& on, std::size_t count) {
  std::vector<stream> streams;
  while (streams.size() < count) streams.emplace_back(on);
  return streams;
}

template <bool Attached>
class pagequilt_pool {
 public:
  pagequilt_pool(const device& on, const std::vector<stream>& streams,
                 const std::string& options = "")
      : pool_(on, pool_options(options)), handle_(pool_.get()) {
    if (!Attached) return;
    for (const stream& each : streams) attachments_.emplace_back(pool_, each.get());
  }

  void* allocate(std::size_t bytes, pq_stream on) {
    void* block = nullptr;
    check(pq_allocate(handle_, bytes, on, &block));
    return block;
  }
  void free(void* block, pq_stream on) { check(pq_free(handle_, block, on)); }
  [[nodiscard]] pq_pool_stats stats() const { return pool_.stats(); }

 private:
  pool pool_;
  pq_pool* handle_;
  std::vector<attachment> attachments_;
};

#ifdef PAGEQUILT_BENCH_CUDA

inline void check_cuda(cudaError_t code) {
  if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}

/// cudaMallocAsync at its fastest: from a fresh pool that never gives memory back.
class cuda_async_pool {
 public:
  cuda_async_pool(const device& on, const std::vector<stream>& /*streams*/) : device_(on.index()) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device_;
    check_cuda(cudaMemPoolCreate(&pool_, &properties));
    std::uint64_t keep = UINT64_MAX;
    check_cuda(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keep));
    check_cuda(cudaDeviceSetMemPool(device_, pool_));
  }
  cuda_async_pool(const cuda_async_pool&) = delete;
  cuda_async_pool& operator=(const cuda_async_pool&) = delete;
  ~cuda_async_pool() {
    cudaDeviceSynchronize();
    cudaMemPoolTrimTo(pool_, 0);
    cudaMemPoolDestroy(pool_);
  }

  static void* allocate(std::size_t bytes, pq_stream on) {
    void* block = nullptr;
    check_cuda(cudaMallocAsync(&block, bytes, static_cast<cudaStream_t>(on)));
    return block;
  }
  static void free(void* block, pq_stream on) {
    check_cuda(cudaFreeAsync(block, static_cast<cudaStream_t>(on)));
  }

 private:
  int device_;
  cudaMemPool_t pool_ = nullptr;
};

#endif

}  // namespace pagequilt::bench
