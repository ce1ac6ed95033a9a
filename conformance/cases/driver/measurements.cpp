// How fast the device, its link and its driver are. The runner judges the figures.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "harness/fixture.hpp"

namespace pagequilt::conformance {
namespace {

/// A busy host has left 57% of a link's rate; a card on a quarter of its lanes gets under 25%.
constexpr double least_of_link = 0.33;
/// Over 30 times what an H100 takes for any of these calls.
constexpr double slowest_page_call = 1000;

struct measuring : fixture {
  using fixture::fixture;

  static double microseconds_of(const std::function<void()>& action) {
    const auto start = std::chrono::steady_clock::now();
    action();
    const auto took = std::chrono::steady_clock::now() - start;
    return std::max(std::chrono::duration<double, std::micro>(took).count(), 0.001);
  }

  measurement& note(const std::string& name, std::vector<double> times, std::size_t moved = 0) {
    std::ranges::sort(times);
    const auto rounded = [](double value) { return std::ceil(value * 1000) / 1000; };
    const double value = moved != 0 ? static_cast<double>(moved) / times[0] / 1000 : times[0];
    return tested.measurements.emplace_back(measurement{
        name, rounded(value), moved != 0 ? unit::gigabytes_a_second : unit::microseconds,
        rounded(times[times.size() / 2] / times[0] - 1), is_shared});
  }

  measurement& time_copy(const std::string& name, void* to, const void* from,
                         std::size_t copies = 1) {
    std::vector<double> times(tries);
    for (double& each : times) {
      each = microseconds_of([&] {
        for (std::size_t i = 0; i < copies; ++i) queue.copy(to, from, bytes);
        queue.synchronize();
      });
    }
    return note(name, times, copies * bytes);
  }

  /// A copy that is not carried out would be fast.
  void time_both_ways(const std::string& kind, void* host) {
    const plain_memory block(gpu, bytes);
    const pattern sent = data.write_on_cpu(host, bytes);
    time_copy(kind + "_to_device", block.get(), host);
    std::memset(host, 0, bytes);
    time_copy(kind + "_from_device", host, block.get());
    EXPECT_TRUE(cpu_sees(sent));
  }

  static constexpr std::size_t tries = 9;
  const std::size_t bytes = gpu.has(PQ_CAP_SIMULATED) ? 16 * mib : 256 * mib;
  const bool is_shared = used_by_others() != 0;
};

CASE_WITH(measuring, driver, measure, pinned_copies, full, "SPEED-1") {
  need(capability::runtime_pinned);
  time_both_ways("pinned", pinned_memory(gpu, bytes).get());
  const auto link = tested.health();
  if (!link || !link->most_link_width || !link->most_link_generation) return;
  if (gpu.has(PQ_CAP_INTEGRATED)) return;
  const std::uint64_t lanes = link->link_is_narrow()
                                  ? *link->most_link_width
                                  : link->link_width.value_or(*link->most_link_width);
  // In GB/s for a lane. Each later generation doubles it.
  const std::uint64_t generation = *link->most_link_generation;
  const double lane = std::ldexp(generation < 3 ? 1 : 0.985, static_cast<int>(generation) - 3);
  for (measurement& each : tested.measurements) {
    each.bound = least_of_link * lane * static_cast<double>(lanes);
    each.bound_from =
        "a third of a PCIe " + std::to_string(generation) + " x" + std::to_string(lanes) + " link";
  }
}

CASE_WITH(measuring, driver, measure, pageable_copies, full, "SPEED-1") {
  // From the heap, as a program's is. The huge pages of pageable_memory would change the rate.
  std::vector<std::byte> memory(bytes);
  time_both_ways("pageable", memory.data());
}

CASE_WITH(measuring, driver, measure, device_copies, full, "SPEED-1") {
  const plain_memory from(gpu, bytes);
  const plain_memory to(gpu, bytes);
  const pattern sent = data.write(q, from.get(), bytes);
  // Queueing one copy and waiting for it would take a twentieth of its time.
  time_copy("device_copy", to.get(), from.get(), 16);
  EXPECT_TRUE(data.holds(q, sent.moved_to(to.get())));
}

CASE_WITH(measuring, driver, measure, peer_copies, full, "SPEED-1") {
  const device peer = need_peer();
  peer.call(&table::peer_enable, gpu.index());
  const plain_memory from(gpu, bytes);
  const plain_memory to(peer, bytes);
  const pattern sent = data.write(q, from.get(), bytes);
  time_copy("peer_copy", to.get(), from.get());
  EXPECT_TRUE(data.holds(q, sent.moved_to(to.get())));
}

CASE_WITH(measuring, driver, measure, pinning, full, "SPEED-2") {
  need(capability::registration);
  const pageable_memory memory(bytes);
  std::memset(memory.get(), 1, bytes);
  std::vector<double> times(tries);
  for (double& each : times) {
    std::optional<registration> pinned;
    each = microseconds_of([&] { pinned.emplace(gpu, memory.get(), bytes); });
  }
  note("host_register", times, bytes);
}

CASE_WITH(measuring, driver, measure, plain_calls, full, "SPEED-2") {
  std::vector<double> allocations;
  std::vector<double> frees;
  while (frees.size() < tries) {
    std::optional<plain_memory> block;
    allocations.push_back(microseconds_of([&] { block.emplace(gpu, 2 * mib); }));
    frees.push_back(microseconds_of([&] { block.reset(); }));
  }
  note("memory_allocate", allocations);
  note("memory_free", frees);
}

CASE_WITH(measuring, driver, measure, page_calls, full, "SPEED-2") {
  const std::size_t size = page_size();
  std::map<std::string, std::vector<double>> times;
  for (std::size_t round = 0; round < 3 * tries; ++round) {
    const auto time = [&](const char* call, const std::function<void()>& action) {
      times[call].push_back(microseconds_of(action));
    };
    std::optional<page> made;
    reservation range(gpu, size);
    time("page_create", [&] { made.emplace(gpu, size, 0U); });
    time("page_map", [&] { range.map_closed(0, size, made->get()); });
    time("set_access", [&] { gpu.call(&table::set_access, range.get(), size, gpu.index()); });
    time("page_unmap", [&] { range.unmap(0); });
    time("page_release", [&] { made.reset(); });
  }
  for (const auto& [call, each] : times) {
    measurement& noted = note(call, each);
    // Nothing is known of what these take under Windows, and an emulator has no timing to judge.
    if (gpu.has(PQ_CAP_WDDM) || gpu.has(PQ_CAP_EMULATED)) continue;
    noted.bound = slowest_page_call;
    noted.bound_from = "the most for any call on one small page";
  }
}

}  // namespace
}  // namespace pagequilt::conformance
