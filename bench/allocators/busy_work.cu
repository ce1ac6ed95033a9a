#include "busy_work.hpp"

namespace pagequilt::bench {
namespace {

__device__ unsigned long long nanoseconds() {
  unsigned long long now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void spin() {
  const unsigned long long end = nanoseconds() + busy_microseconds * 1000ULL;
  while (nanoseconds() < end) {
  }
}

}  // namespace

void queue_cuda_kernel(pq_stream on) { spin<<<1, 1, 0, static_cast<cudaStream_t>(on)>>>(); }

}  // namespace pagequilt::bench
