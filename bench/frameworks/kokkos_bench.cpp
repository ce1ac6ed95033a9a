// pagequilt's memory space beside Kokkos's own.
#include <benchmark/benchmark.h>
#include <pagequilt/kokkos.hpp>

#include "kokkos/heat.hpp"

using pagequilt::kokkos::device_space;
using native_space = Kokkos::DefaultExecutionSpace::memory_space;

namespace {

template <class Space>
void view(benchmark::State& state) {
  for ([[maybe_unused]] auto each : state) {
    const Kokkos::View<char*, Space> made(Kokkos::view_alloc("view", Kokkos::WithoutInitializing),
                                          state.range(0));
    benchmark::DoNotOptimize(made.data());
  }
}

/// The space alone. The rest of a View's cost is Kokkos's: its record, a header's copy and a fence.
template <class Space>
void memory_only(benchmark::State& state) {
  const Space space;
  for ([[maybe_unused]] auto each : state) {
    space.deallocate(space.allocate(state.range(0)), state.range(0));
  }
}

template <class Space>
void solver_step(benchmark::State& state) {
  const auto side = static_cast<int>(state.range(0));
  const auto plate = heat::start<Space>(0, side, side);
  constexpr int steps = 20;
  while (state.KeepRunningBatch(steps)) {
    for (int i = 0; i < steps; ++i) heat::step<Space>(plate);
    Kokkos::fence();
  }
}

void sizes(benchmark::internal::Benchmark* added) {
  added->Arg(1 << 12)->Arg(1 << 20)->Arg(1 << 26)->UseRealTime()->Unit(benchmark::kMicrosecond);
}
void sides(benchmark::internal::Benchmark* added) {
  added->Arg(256)->Arg(1024)->Arg(4096)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

BENCHMARK(view<native_space>)->Apply(sizes);
BENCHMARK(view<device_space>)->Apply(sizes);
BENCHMARK(memory_only<native_space>)->Apply(sizes);
BENCHMARK(memory_only<device_space>)->Apply(sizes);
BENCHMARK(solver_step<native_space>)->Apply(sides);
BENCHMARK(solver_step<device_space>)->Apply(sides);

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const Kokkos::ScopeGuard kokkos(argc, argv);
  benchmark::AddCustomContext("execution space", Kokkos::DefaultExecutionSpace::name());
  benchmark::RunSpecifiedBenchmarks();
}
