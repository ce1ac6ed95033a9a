// Thrust, with a vector and a sort's temporaries from the process's shared pool.
#include <thrust/device_vector.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>
#include <pagequilt/thrust.hpp>
#include <pagequilt/units.hpp>

#include <iostream>

namespace pq = pagequilt;

int main() try {
  constexpr int count = 1 << 20;
  thrust::device_vector<int, pq::cccl::allocator<int>> keys(count);
  thrust::sequence(pq::cccl::par(), keys.begin(), keys.end(), count - 1, -1);
  thrust::sort(pq::cccl::par(), keys.begin(), keys.end());

  const pq_pool_stats stats = pq::cccl::current_pool().stats();
  std::cout << stats.allocations << " blocks, " << pq::format_size(stats.peak_live_bytes) << "\n";
  return keys[0] == 0 && keys[count - 1] == count - 1 ? 0 : 1;
} catch (const pq::error& why) {
  std::cerr << why.what() << "\n";
  return why.status() == PQ_ERROR_UNAVAILABLE ? 3 : 1;
}
