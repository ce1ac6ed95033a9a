// The cost of one allocate + free, for pagequilt and cudaMallocAsync in one run.
#include <benchmark/benchmark.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <memory>
#include <random>

#include "contenders.hpp"

namespace pagequilt::bench {
namespace {

struct workload {
  std::size_t live_blocks;
  /// How many of them are ever replaced.
  std::size_t churned_blocks;
  /// Sizes are log-uniform from 256 bytes to this.
  std::size_t largest;
};

struct step {
  std::uint32_t victim;
  std::uint32_t bytes;
};

/// Too long for a branch predictor to learn. A power of two.
constexpr std::size_t script_length = std::size_t{1} << 20;

const device& the_device() {
  static const device chosen = best_device();
  return chosen;
}

std::vector<step> make_script(const workload& shape, int seed) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> exponent(8, std::log2(static_cast<double>(shape.largest)));
  const std::size_t spacing = shape.live_blocks / shape.churned_blocks;
  std::vector<step> script(script_length);
  for (step& each : script) {
    each.victim = static_cast<std::uint32_t>(random() % shape.churned_blocks * spacing);
    each.bytes = static_cast<std::uint32_t>(std::exp2(exponent(random)));
  }
  return script;
}

/// One allocator that all threads share, with a stream for each.
template <class Allocator>
struct arena {
  explicit arena(std::size_t threads)
      : streams(make_streams(the_device(), threads)), allocator(the_device(), streams) {}
  std::vector<stream> streams;
  Allocator allocator;
  static inline std::unique_ptr<arena> current;
};

/// Each iteration frees a random live block, and allocates one of a random size in its place.
template <class Allocator>
void replace_blocks(benchmark::State& state, const workload& shape) {
  Allocator& allocator = arena<Allocator>::current->allocator;
  pq_stream on = arena<Allocator>::current->streams[state.thread_index()].get();
  const auto script = make_script(shape, state.thread_index());
  std::vector<void*> blocks(shape.live_blocks);
  std::size_t next = 0;
  for (void*& block : blocks) block = allocator.allocate(script[next++ % script_length].bytes, on);
  const auto replace_one = [&] {
    const step& each = script[next++ % script_length];
    allocator.free(blocks[each.victim], on);
    blocks[each.victim] = allocator.allocate(each.bytes, on);
  };
  constexpr std::size_t warm_up = 20'000;
  for (std::size_t i = 0; i < warm_up; ++i) replace_one();

  std::chrono::steady_clock::time_point start;
  std::int64_t left = state.max_iterations;
  std::chrono::duration<double, std::nano> took{};
  // The library divides wall time by all threads' iterations; a caller feels its own thread's.
  for ([[maybe_unused]] const auto iteration : state) {
    if (left == state.max_iterations) start = std::chrono::steady_clock::now();
    replace_one();
    if (--left == 0) took = std::chrono::steady_clock::now() - start;
  }
  state.counters["ns_per_thread"] = {took.count() / static_cast<double>(state.max_iterations),
                                     benchmark::Counter::kAvgThreads};
  for (void* block : blocks) allocator.free(block, on);
}

template <class Allocator>
void add(const std::string& name, const workload& shape, int threads, std::int64_t iterations) {
  benchmark::RegisterBenchmark(name.c_str(), replace_blocks<Allocator>, shape)
      ->Setup([](const benchmark::State& state) {
        arena<Allocator>::current = std::make_unique<arena<Allocator>>(state.threads());
      })
      ->Teardown([](const benchmark::State&) { arena<Allocator>::current.reset(); })
      ->Threads(threads)
      ->Iterations(iterations)
      ->UseRealTime();
}

void add_all() {
  constexpr std::int64_t many = 4'000'000;
  constexpr std::int64_t few = 200'000;
  for (const std::size_t largest : {mib, 4 * mib, 64 * mib}) {
    const std::string sizes = "/to_" + std::to_string(largest / mib) + "MiB";
    const workload mixed{1000, 1000, largest};
    for (const int threads : {1, 8}) {
      if (threads > 1 && largest > 4 * mib) continue;
      add<pagequilt_pool<true>>("attached" + sizes, mixed, threads, many);
      add<pagequilt_pool<false>>("unattached" + sizes, mixed, threads, few / threads);
#ifdef PAGEQUILT_BENCH_CUDA
      if (the_device().backend().name() != "cuda") continue;
      add<cuda_async_pool>("cudaMallocAsync" + sizes, mixed, threads, few / threads);
#endif
    }
  }
  for (const std::size_t live : {1'000, 10'000, 100'000, 1'000'000}) {
    const std::string name = "live_" + std::to_string(live);
    add<pagequilt_pool<true>>(name + "/churn_1000", {live, 1000, 16 * kib}, 1, many);
    add<pagequilt_pool<true>>(name + "/churn_all", {live, live, 16 * kib}, 1, many);
  }
}

}  // namespace
}  // namespace pagequilt::bench

int main(int argc, char** argv) {
  using namespace pagequilt::bench;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  try {
    benchmark::AddCustomContext("device", describe(the_device()));
    add_all();
    benchmark::RunSpecifiedBenchmarks();
    return 0;
  } catch (const std::exception& why) {
    std::fprintf(stderr, "operations_bench: %s\n", why.what());
    return 1;
  }
}
