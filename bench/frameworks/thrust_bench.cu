// A loop of sorts, with Thrust's own temporaries and with pagequilt's. Both wait for each sort.
#include <pagequilt/thrust.hpp>

#include <benchmark/benchmark.h>
#include <thrust/device_vector.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

struct scatter {
  __device__ unsigned operator()(unsigned index) const { return index * 2654435761U; }
};

template <class Policy>
void sort_with(benchmark::State& state, Policy policy) {
  thrust::device_vector<unsigned> keys(state.range(0));
  for ([[maybe_unused]] auto each : state) {
    thrust::tabulate(thrust::cuda::par_nosync, keys.begin(), keys.end(), scatter());
    thrust::sort(policy, keys.begin(), keys.end());
  }
}

void default_allocator(benchmark::State& state) { sort_with(state, thrust::cuda::par); }
void pagequilt_pool(benchmark::State& state) { sort_with(state, pagequilt::cccl::par()); }

void counts(benchmark::internal::Benchmark* added) {
  added->Arg(1 << 16)->Arg(1 << 20)->Arg(1 << 24)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

BENCHMARK(default_allocator)->Apply(counts);
BENCHMARK(pagequilt_pool)->Apply(counts);
