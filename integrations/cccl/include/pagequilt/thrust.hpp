// An allocator for Thrust's containers, and execution policies for its temporaries. Header-only.
#pragma once

#include <thrust/device_malloc_allocator.h>
#include <thrust/system/cuda/execution_policy.h>
#include <pagequilt/cuda_mr.hpp>

#include <limits>
#include <optional>

namespace pagequilt::cccl {

/// The process's shared pool of the calling thread's current device.
inline pool current_pool() {
  int index = 0;
  if (const cudaError_t code = cudaGetDevice(&index); code != cudaSuccess) {
    throw error(PQ_ERROR_UNAVAILABLE, std::string("cudaGetDevice: ") + cudaGetErrorString(code),
                code);
  }
  return pool::of_process(index);
}

/// For `thrust::device_vector<T, pagequilt::cccl::allocator<T>>`. A container keeps its pool alive.
template <class T>
class allocator : public ::thrust::device_malloc_allocator<T> {
 public:
  using pointer = ::thrust::device_ptr<T>;
  using is_always_equal = std::false_type;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;
  template <class Other>
  struct rebind {
    using other = allocator<Other>;
  };

  allocator() : allocator(current_pool()) {}
  /// Its memory is safe on any stream, as that of Thrust's own allocator is.
  explicit allocator(pool from) : resource_(std::move(from)) {}
  /// Its memory is in this stream's order, and is reused sooner. Thrust fills a new container on
  /// the default stream, which must then follow this one.
  allocator(pool from, cudaStream_t stream) : resource_(std::move(from)), stream_(stream) {}
  // Spelt out, so that nvcc makes none of these for the device.
  allocator(const allocator& other)
      : ::thrust::device_malloc_allocator<T>(),
        resource_(other.resource_),
        stream_(other.stream_) {}
  allocator& operator=(const allocator& other) {  // NOLINT(bugprone-unhandled-self-assignment)
    resource_ = other.resource_;
    stream_ = other.stream_;
    return *this;
  }
  ~allocator() {}
  template <class Other>
  allocator(const allocator<Other>& other) : resource_(other.resource_), stream_(other.stream_) {}

  pointer allocate(std::size_t count) {
    if (count > std::numeric_limits<std::size_t>::max() / sizeof(T))
      throw std::bad_array_new_length();
    void* block =
        stream_ ? resource_.allocate(cuda::stream_ref(*stream_), count * sizeof(T), alignof(T))
                : resource_.allocate_sync(count * sizeof(T), alignof(T));
    return pointer(static_cast<T*>(block));
  }
  void deallocate(pointer block, std::size_t count) noexcept {
    stream_ ? resource_.deallocate(cuda::stream_ref(*stream_), block.get(), count * sizeof(T))
            : resource_.deallocate_sync(block.get(), count * sizeof(T));
  }

  bool operator==(const allocator& other) const {
    return resource_ == other.resource_ && stream_ == other.stream_;
  }
  bool operator!=(const allocator& other) const { return !(*this == other); }

 private:
  template <class Other>
  friend class allocator;

  device_resource resource_;
  std::optional<cudaStream_t> stream_;
};

/// As thrust::cuda::par.on(stream), with temporaries from the pool in that stream's order.
inline auto par(cudaStream_t stream = nullptr, pool from = current_pool()) {
  return ::thrust::cuda::par(allocator<char>(std::move(from), stream)).on(stream);
}

/// The same for thrust::cuda::par_nosync. With no cudaFree left, a sort then waits for nothing.
inline auto par_nosync(cudaStream_t stream = nullptr, pool from = current_pool()) {
  return ::thrust::cuda::par_nosync(allocator<char>(std::move(from), stream)).on(stream);
}

}  // namespace pagequilt::cccl
