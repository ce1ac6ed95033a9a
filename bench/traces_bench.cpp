// Replays traces through pagequilt and cudaMallocAsync in one run, and prints Markdown tables.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <thread>
#include <type_traits>
#include <utility>

#include "busy_work.hpp"
#include "contenders.hpp"
#include "timing.hpp"
#include "trace/csv_trace.hpp"

namespace pagequilt::bench {
namespace {

constexpr int repeats = 3;

struct loaded_trace {
  std::string name;
  std::vector<cli::operation> steps;
  std::size_t slots = 0;
  std::size_t streams = 0;
  std::uint64_t peak_live = 0;
};

loaded_trace load(const std::filesystem::path& path) {
  const std::string file = path.filename();
  loaded_trace trace{file.substr(0, file.find('.')), {}};
  cli::csv_trace reader(path);
  std::uint64_t live = 0;
  while (const auto step = reader.next()) {
    trace.steps.push_back(*step);
    trace.slots = std::max(trace.slots, step->slot + 1);
    trace.streams = std::max<std::size_t>(trace.streams, step->stream + 1);
    live = step->allocates ? live + step->bytes : live - step->bytes;
    trace.peak_live = std::max(trace.peak_live, live);
  }
  return trace;
}

void queue_busy_work(const stream& on) {
#ifdef PAGEQUILT_BENCH_CUDA
  if (on.device().backend().name() == "cuda") return queue_cuda_kernel(on.get());
#endif
  const auto sleep =
      +[](void*) { std::this_thread::sleep_for(std::chrono::microseconds(busy_microseconds)); };
  on.device().call(&pq_backend_table::stream_call, on.get(), sleep, nullptr);
}

/// Returns milliseconds. Blocks that the trace never frees are freed afterwards, untimed.
template <class Allocator, class AfterAllocation>
double run_pass(const loaded_trace& trace, Allocator& allocator, const std::vector<stream>& streams,
                AfterAllocation after_allocation) {
  std::vector<std::pair<void*, pq_stream>> blocks(trace.slots);
  const auto start = std::chrono::steady_clock::now();
  for (const cli::operation& step : trace.steps) {
    const stream& on = streams[step.stream];
    if (step.allocates) {
      blocks[step.slot] = {allocator.allocate(step.bytes, on.get()), on.get()};
      after_allocation(step, on);
    } else {
      allocator.free(std::exchange(blocks[step.slot].first, nullptr), on.get());
    }
  }
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  for (const auto& [block, on] : blocks) {
    if (block != nullptr) allocator.free(block, on);
  }
  return took.count();
}

struct figures {
  double held = 0;
  double held_with_kernels = 0;
  double first_ms = 0;
  double second_ms = 0;
  /// Only pagequilt counts these.
  std::optional<std::uint64_t> first_moves;
  std::optional<std::uint64_t> second_moves;
  std::optional<std::uint64_t> second_calls;
};

/// The largest drop in the driver's free memory over one pass, as a multiple of peak live bytes.
template <class Allocator, class... Options>
double measure_held(const device& on, const loaded_trace& trace, bool kernels, Options... options) {
  const auto streams = make_streams(on, trace.streams);
  for (const stream& each : streams) queue_busy_work(each);
  on.synchronize();
  const std::uint64_t before = on.free_bytes();
  std::uint64_t least = before;
  Allocator allocator(on, streams, options...);
  std::uint64_t since_sample = 0;
  run_pass(trace, allocator, streams, [&](const cli::operation& step, const stream& queue) {
    if (kernels) queue_busy_work(queue);
    // Asking after every small block would slow this thread to the kernels' pace.
    since_sample += step.bytes;
    if (since_sample < 256 * mib) return;
    since_sample = 0;
    least = std::min(least, on.free_bytes());
  });
  least = std::min(least, on.free_bytes());
  on.synchronize();
  return static_cast<double>(before - least) / static_cast<double>(trace.peak_live);
}

template <class Allocator, class... Options>
figures measure(const device& on, const loaded_trace& trace, Options... options) {
  figures result;
  result.held = measure_held<Allocator>(on, trace, false, options...);
  result.held_with_kernels = measure_held<Allocator>(on, trace, true, options...);
  std::vector<double> first;
  std::vector<double> second;
  const auto nothing = [](const cli::operation&, const stream&) {};
  for (int repeat = 0; repeat < repeats; ++repeat) {
    const auto streams = make_streams(on, trace.streams);
    Allocator allocator(on, streams, options...);
    first.push_back(run_pass(trace, allocator, streams, nothing));
    on.synchronize();
    if constexpr (requires { allocator.stats(); }) {
      const pq_pool_stats between = allocator.stats();
      second.push_back(run_pass(trace, allocator, streams, nothing));
      const pq_pool_stats after = allocator.stats();
      result.first_moves = between.pages_moved;
      result.second_moves = after.pages_moved - between.pages_moved;
      result.second_calls = after.driver_calls - between.driver_calls;
    } else {
      second.push_back(run_pass(trace, allocator, streams, nothing));
    }
  }
  result.first_ms = median(first);
  result.second_ms = median(second);
  return result;
}

std::string count_text(const std::optional<std::uint64_t>& count) {
  return count ? std::to_string(*count) : "";
}

void print_table(const std::string& title, const std::vector<loaded_trace>& traces,
                 const std::function<figures(const loaded_trace&)>& measure_one) {
  fmt::print(
      "\n### {}\n\n| trace | held / live | with kernels queued | first pass, ms | second pass, ms "
      "| moves, first | moves, second | driver calls, second "
      "|\n|---|---|---|---|---|---|---|---|\n",
      title);
  const auto print_row = [](const std::string& name, const figures& row) {
    fmt::print("| {} | {:.3f} | {:.3f} | {:.1f} | {:.1f} | {} | {} | {} |\n", name, row.held,
               row.held_with_kernels, row.first_ms, row.second_ms, count_text(row.first_moves),
               count_text(row.second_moves), count_text(row.second_calls));
    std::fflush(stdout);
  };
  figures all;
  all.held = all.held_with_kernels = 1;
  const double share = 1.0 / static_cast<double>(traces.size());
  for (const loaded_trace& trace : traces) {
    const figures row = measure_one(trace);
    print_row(trace.name, row);
    all.held *= std::pow(row.held, share);
    all.held_with_kernels *= std::pow(row.held_with_kernels, share);
    all.first_ms += row.first_ms;
    all.second_ms += row.second_ms;
  }
  print_row("geometric mean; total time", all);
}

void run(std::span<char*> paths) {
  std::vector<loaded_trace> traces;
  for (const char* path : paths) traces.push_back(load(path));
  const device on = best_device();
  fmt::print("{}\n", describe(on));
  for (const char* options : {"", "slack=unlimited", "mode=plain"}) {
    print_table(fmt::format("pagequilt {}", options), traces, [&](const loaded_trace& trace) {
      return measure<pagequilt_pool<true>>(on, trace, options);
    });
  }
#ifdef PAGEQUILT_BENCH_CUDA
  if (on.backend().name() != "cuda") return;
  print_table("cudaMallocAsync", traces,
              [&](const loaded_trace& trace) { return measure<cuda_async_pool>(on, trace); });
#endif
}

}  // namespace
}  // namespace pagequilt::bench

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("usage: traces_bench TRACE...\n", stderr);
    return 2;
  }
  try {
    pagequilt::bench::run({argv + 1, static_cast<std::size_t>(argc - 1)});
    return 0;
  } catch (const std::exception& why) {
    std::fprintf(stderr, "traces_bench: %s\n", why.what());
    return 1;
  }
}
