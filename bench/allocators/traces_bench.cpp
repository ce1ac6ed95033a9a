// Replays traces through one allocator, and prints its figures as JSON for bench/run.py.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>
#include <span>
#include <thread>
#include <utility>

#include "busy_work.hpp"
#include "contenders.hpp"
#include "machine.hpp"
#include "timing.hpp"
#include "trace/trace.hpp"

namespace pagequilt::bench {
namespace {

using json = nlohmann::json;

struct loaded_trace {
  explicit loaded_trace(const std::string& path) {
    const auto reader = cli::open_trace(path);
    std::uint64_t live = 0;
    while (const auto step = reader->next()) {
      steps.push_back(*step);
      slots = std::max(slots, step->slot + 1);
      streams = std::max<std::size_t>(streams, step->stream + 1);
      live = step->allocates ? live + step->bytes : live - step->bytes;
      peak_live = std::max(peak_live, live);
    }
    if (peak_live == 0) throw std::runtime_error(path + " allocates nothing");
  }

  std::vector<cli::operation> steps;
  std::size_t slots = 0;
  std::size_t streams = 0;
  std::uint64_t peak_live = 0;
};

void queue_busy_work(const stream& on) {
#ifdef PAGEQUILT_BENCH_CUDA
  if (on.device().backend().name() == "cuda") return queue_cuda_kernel(on.get());
#endif
  const auto sleep =
      +[](void*) { std::this_thread::sleep_for(std::chrono::microseconds(busy_microseconds)); };
  on.device().call(&pq_backend_table::stream_call, on.get(), sleep, nullptr);
}

/// Has `around(step, call)` make each call, and returns the seconds until the device is idle.
/// Blocks that the trace never frees are freed afterwards, untimed.
template <class Around>
double run_pass(const loaded_trace& trace, const device& on, contender& by, Around around) {
  struct live_block {
    void* address = nullptr;
    std::size_t bytes = 0;
    pq_stream stream = nullptr;
  };
  std::vector<live_block> blocks(trace.slots);
  allocator& memory = *by.memory;
  const double took = seconds_of([&] {
    for (const cli::operation& step : trace.steps) {
      live_block& block = blocks[step.slot];
      pq_stream queue = by.streams[step.stream].get();
      around(step, [&] {
        if (step.allocates) {
          block = {memory.allocate(step.bytes, queue), step.bytes, queue};
        } else {
          memory.free(std::exchange(block.address, nullptr), step.bytes, queue);
        }
      });
    }
    on.synchronize();
  });
  for (const live_block& each : blocks) {
    if (each.address != nullptr) memory.free(each.address, each.bytes, each.stream);
  }
  on.synchronize();
  return took;
}

/// Nothing but the allocator's calls.
json time_passes(const loaded_trace& trace, const device& on, const std::string& name, int passes) {
  contender by(name, on, trace.streams);
  json result;
  for (int pass = 0; pass < passes; ++pass) {
    const auto before = by.stats();
    const double took = run_pass(trace, on, by, [](const auto&, const auto& call) { call(); });
    json& figures = result.emplace_back(json{{"seconds", took}});
    if (const auto after = by.stats(); before && after) {
      figures["pages_moved"] = after->pages_moved - before->pages_moved;
      figures["driver_calls"] = after->driver_calls - before->driver_calls;
    }
  }
  return result;
}

/// Times every call, of which it keeps the `kept` slowest, and follows the driver's free memory.
json watch_passes(const loaded_trace& trace, const device& on, const std::string& name, int passes,
                  bool kernels, std::size_t kept) {
  // No driver hands out memory faster than this, so reading after slower calls misses no peak.
  constexpr double quickest_growth = 5e-6;
  contender by(name, on, trace.streams);
  for (const stream& each : by.streams) queue_busy_work(each);
  on.synchronize();
  const std::uint64_t before = on.free_bytes();
  std::uint64_t least = before;
  json result;
  for (int pass = 0; pass < passes; ++pass) {
    std::vector<double> calls;
    calls.reserve(trace.steps.size());
    run_pass(trace, on, by, [&](const cli::operation& step, const auto& call) {
      calls.push_back(seconds_of(call));
      if (!step.allocates) return;
      if (calls.back() > quickest_growth) least = std::min(least, on.free_bytes());
      if (kernels) queue_busy_work(by.streams[step.stream]);
    });
    least = std::min(least, on.free_bytes());
    std::ranges::sort(calls);
    const auto slowest = calls.end() - static_cast<std::ptrdiff_t>(std::min(kept, calls.size()));
    result.push_back({{"held_bytes", before - least},
                      {"seconds_in_calls", std::reduce(calls.begin(), calls.end())},
                      {"slowest_calls", std::vector(slowest, calls.end())}});
  }
  if (!kernels) return result;
  // A pass of its own, because reading the driver's figure takes time.
  result.back()["seconds"] =
      run_pass(trace, on, by, [&](const cli::operation& step, const auto& call) {
        call();
        if (step.allocates) queue_busy_work(by.streams[step.stream]);
      });
  return result;
}

/// The first use of a library loads code and takes device memory that no pass should pay for.
void warm_up(const device& on, const std::string& name) {
  const contender by(name, on, 1);
  by.memory->free(by.memory->allocate(1, by.streams[0].get()), 1, by.streams[0].get());
}

void run(const std::string& name, const std::string& way, int passes, std::span<char*> paths) {
  if (way != "timed" && way != "watched" && way != "kernels") {
    throw std::runtime_error("'" + way + "' is not timed, watched or kernels");
  }
  const device on = best_device();
  bind_thread(on);
  warm_up(on, name);
  json result{{"device", describe(on)}};
  const std::vector<loaded_trace> traces(paths.begin(), paths.end());
  // As many as can lie above the 99.9th percentile of all the traces' calls.
  std::size_t kept = 1;
  for (const loaded_trace& trace : traces) kept += trace.steps.size() / 1000 + 1;
  for (const loaded_trace& trace : traces) {
    result["traces"].push_back({{"peak_live_bytes", trace.peak_live},
                                {"calls", trace.steps.size()},
                                {"passes", way == "timed" ? time_passes(trace, on, name, passes)
                                                          : watch_passes(trace, on, name, passes,
                                                                         way == "kernels", kept)}});
  }
  std::cout << result << '\n';
}

}  // namespace
}  // namespace pagequilt::bench

int main(int argc, char** argv) {
  if (argc < 5) {
    std::fprintf(stderr,
                 "usage: traces_bench ALLOCATOR timed|watched|kernels PASSES TRACE...\n"
                 "ALLOCATOR is %s\n",
                 pagequilt::bench::contender_names);
    return 2;
  }
  try {
    pagequilt::bench::run(argv[1], argv[2], std::stoi(argv[3]), {argv + 4, argv + argc});
    return 0;
  } catch (const std::exception& why) {
    std::fprintf(stderr, "traces_bench: %s\n", why.what());
    return 1;
  }
}
