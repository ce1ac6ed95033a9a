// The policy's steps, as the report of a failed request lists them. A new step gets a case here.
#include <nlohmann/json.hpp>

#include <array>
#include <deque>
#include <ranges>
#include <string>
#include <vector>

#include "support/pool_test.hpp"

namespace pagequilt::test {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Not;

/// A pool of 128 MiB, half of which is live.
struct half_full {
  explicit half_full(const std::string& options = "", const std::string& settings = "")
      : on(backend("host", settings)),
        from(on, pool_options("limit=128MiB,patience_ms=0," + options)),
        live(from, 64 * mib, nullptr) {}

  /// The steps that run for a request which fails.
  [[nodiscard]] std::vector<std::string> steps(std::size_t bytes = 100 * mib,
                                               pq_stream stream = nullptr) const {
    const pq_oom_report report = shortage_of([&] { buffer(from, bytes, stream); });
    EXPECT_NE(report.cause, 0);
    return nlohmann::json::parse(out_of_memory("", report).json()).at("steps");
  }

  device on;
  pool from;
  buffer live;
};

TEST(policy, goes_from_reuse_to_growth_to_the_last_resorts) {
  EXPECT_THAT(half_full().steps(),
              ElementsAre("reuse ready memory", "poll the streams", "map pages within the slack",
                          "call in the caches' idle pages", "grow past the slack",
                          "empty the caches and search every address", "use the other page size",
                          "reuse memory of the other kind"));
}

TEST(policy, tries_nothing_for_a_request_above_the_limit) {
  EXPECT_THAT(half_full().steps(gib), IsEmpty());
}

TEST(policy, waits_for_another_stream_only_if_allowed) {
  for (const bool allowed : {true, false}) {
    const half_full job(allowed ? "" : "stream_waits=off");
    const stream other(job.on);
    const stall held(other);
    buffer(job.from, 32 * mib, other.get()).reset();
    EXPECT_EQ(std::ranges::count(job.steps(), "wait for another stream's free"), allowed ? 1 : 0);
  }
}

TEST(policy, waits_before_growing_only_if_asked_to) {
  for (const bool eager : {true, false}) {
    const half_full job(eager ? "stream_waits=eager" : "");
    const stream other(job.on);
    const stall held(other);
    buffer(job.from, 32 * mib, other.get()).reset();
    const auto steps = job.steps();
    EXPECT_EQ(std::ranges::count(steps, "wait eagerly for another stream's free"), eager ? 1 : 0);
    EXPECT_EQ(steps.back() == "wait for another stream's free", !eager);
  }
}

TEST(policy, polls_pending_frees_only_if_they_would_be_enough) {
  const half_full job("stream_waits=off,patience_ms=200");
  const stream other(job.on);
  const stall held(other);
  buffer(job.from, 64 * mib, other.get()).reset();
  EXPECT_THAT(job.steps(64 * mib), Contains("wait for pending frees"));
  EXPECT_THAT(job.steps(100 * mib), Not(Contains("wait for pending frees")));
}

TEST(policy, fences_for_stream_less_frees_only_without_device_events) {
  for (const int events : {0, 1}) {
    const half_full job("", "host.device_events=" + std::to_string(events));
    buffer(job.from, 32 * mib, no_stream).reset();
    const auto steps = job.steps(100 * mib, no_stream);
    EXPECT_EQ(std::ranges::count(steps, "fence rather than grow"), 1 - events);
    EXPECT_EQ(std::ranges::count(steps, "fence the device"), 1 - events);
  }
}

TEST(policy, turns_to_plain_memory_once_the_driver_has_refused_pages) {
  EXPECT_THAT(half_full("limit=1GiB", "host.memory=128MiB").steps(),
              Contains("get memory of the other kind"));
  EXPECT_THAT(half_full("limit=1GiB,mode=paged", "host.memory=128MiB").steps(),
              Not(Contains("get memory of the other kind")));
}

TEST(policy, frees_reservations_once_the_driver_has_refused_addresses) {
  EXPECT_THAT(half_full("limit=1GiB,mode=paged", "faults.most_addresses=256MiB").steps(512 * mib),
              Contains("free the idle reservations"));
}

TEST(policy, frees_idle_segments_once_the_driver_has_refused_one) {
  const half_full job("limit=1GiB,mode=plain", "host.memory=128MiB");
  buffer(job.from, 32 * mib, nullptr).reset();
  job.on.synchronize();
  EXPECT_THAT(job.steps(), Contains("free the released segments"));
}

TEST(policy, returns_to_the_last_steps_place_only_once_other_streams_have_finished_there) {
  const device on(backend("host"));
  const pool from(on, pool_options("page_size=32MiB"));
  const stream other(on);
  const attachment attached(from, other.get());
  void* usual = nullptr;
  for (int step = 0; step < 8; ++step) usual = buffer(from, 64 * mib, nullptr).data();

  const stall held(other);
  {
    const buffer shared(from, 64 * mib, nullptr);
    ASSERT_EQ(shared.data(), usual);
    from.record_stream(shared.data(), other.get());
  }
  const buffer next(from, 64 * mib, nullptr);
  EXPECT_NE(next.data(), usual);
  EXPECT_EQ(from.stats().held_bytes, 128 * mib);
}

TEST(policy, looks_for_the_last_steps_place_only_in_a_job_that_repeats) {
  for (const bool repeats : {true, false}) {
    const half_full job;
    for (std::size_t step = 0; step < 8; ++step)
      buffer(job.from, (repeats ? 48 : 40 + step) * mib, nullptr).reset();
    job.from.set_limit(100 * mib);
    job.from.trim();
    EXPECT_EQ(std::ranges::count(job.steps(48 * mib), "go where it went a step before"), repeats);
  }
}

/// 1 GiB of blocks of one size come and go, on a stream that is held up, and then of another.
pq_pool_stats after_two_phases(std::size_t first, std::size_t second) {
  const device on(backend("host"));
  const pool from(on, pool_options("page_size=32MiB"));
  const stream work(on);
  const attachment attached(from, work.get());
  const stall held(work);
  for (const std::size_t bytes : {first, second}) {
    std::deque<buffer> phase;
    while (phase.size() < gib / bytes) phase.emplace_back(from, bytes, work.get());
  }
  return from.stats();
}

TEST(policy, gives_large_blocks_the_small_pages_that_lie_idle) {
  EXPECT_EQ(after_two_phases(2 * mib, 256 * mib).peak_held_bytes, gib);
}

TEST(policy, gives_small_blocks_the_large_pages_that_cannot_go_yet) {
  EXPECT_LE(after_two_phases(256 * mib, 2 * mib).peak_held_bytes, gib + gib / 64);
}

/// In each step, large blocks of 64 MiB come and go, and then small ones of 4 MiB.
struct alternating_job {
  alternating_job(std::size_t large, std::size_t small, const std::string& options = "",
                  bool offloads = false) {
    const pool from{device(backend("host")), pool_options("page_size=32MiB," + options)};
    const tag cold(from, "cold");
    void* away = offloads ? cold.allocate(32 * mib, nullptr) : nullptr;
    if (offloads) cold.offload();
    for (std::uint64_t& of_step : calls) {
      const std::uint64_t before = from.stats().driver_calls;
      for (const auto& [count, bytes] : {std::pair{large, 64 * mib}, {small, 4 * mib}}) {
        std::deque<buffer> phase;
        while (phase.size() < count) phase.emplace_back(from, bytes, nullptr);
      }
      of_step = from.stats().driver_calls - before;
    }
    extra_bytes = from.stats().peak_held_bytes - large * 64 * mib;
    from.free(away, nullptr);
  }

  std::array<std::uint64_t, 30> calls{};
  std::uint64_t extra_bytes = 0;
};

TEST(policy, keeps_pages_of_both_sizes_rather_than_trade_a_few_at_every_step) {
  const alternating_job job(128, 45);
  EXPECT_EQ(std::ranges::max(job.calls | std::views::drop(3)), 0U);
  EXPECT_EQ(job.extra_bytes, 180 * mib);
}

TEST(policy, keeps_both_sizes_only_within_a_hundredth_of_the_peak_the_slack_and_the_limit) {
  EXPECT_LE(alternating_job(128, 512).extra_bytes, 8 * gib / 40);
  EXPECT_LE(alternating_job(128, 10, "slack=0").extra_bytes, 32 * mib);
  EXPECT_LE(alternating_job(128, 45, "limit=8320MiB").extra_bytes, 128 * mib);
}

TEST(policy, soon_stops_releasing_a_large_page_at_every_step_unless_the_job_offloads) {
  const alternating_job job(8, 20);
  // Polling the stream takes a few calls, and a trade about 40.
  EXPECT_LT(std::ranges::max(job.calls | std::views::drop(8)), 10U);
  EXPECT_LE(job.extra_bytes, 32 * mib);
  EXPECT_GT(alternating_job(8, 20, "", true).calls[8], 10U);
}

TEST(policy, allows_itself_little_more_for_a_trade_that_does_not_recur) {
  const pool from{device(backend("host")), pool_options("page_size=32MiB")};
  for (const std::size_t bytes : {64 * mib, 64 * mib, 64 * mib, 64 * mib, 2 * mib}) {
    std::deque<buffer> phase;
    while (phase.size() < 4 * gib / bytes) phase.emplace_back(from, bytes, nullptr);
  }
  EXPECT_LE(from.stats().peak_held_bytes, 4 * gib + 4 * gib / 32);
}

TEST(policy, gives_large_pages_to_a_small_job_while_it_trims_at_every_step) {
  const device on(backend("host"));
  const pool from(on);
  const auto held_in_a_step = [&](std::size_t bytes) {
    buffer(from, bytes, nullptr).reset();
    const std::uint64_t held = from.stats().held_bytes;
    on.synchronize();
    from.trim();
    return held;
  };
  for (int step = 0; step < 6; ++step) EXPECT_EQ(held_in_a_step(100 * mib), 100 * mib);
  EXPECT_EQ(held_in_a_step(100 * mib), 128 * mib);
  EXPECT_EQ(held_in_a_step(20 * mib), 20 * mib) << "it would not fill a large page";
  from.set_limit(gib);
  EXPECT_EQ(held_in_a_step(100 * mib), 100 * mib);
  from.set_limit(PQ_NO_LIMIT);
  EXPECT_EQ(held_in_a_step(100 * mib), 128 * mib);
  for (int request = 0; request < 10'000; ++request) buffer(from, 20 * mib, nullptr).reset();
  held_in_a_step(20 * mib);
  EXPECT_EQ(held_in_a_step(100 * mib), 100 * mib);
}

TEST(policy, puts_blocks_of_a_few_mebibytes_in_large_gaps_but_not_the_smallest) {
  for (const std::size_t bytes : {4 * mib, mib}) {
    const pool from{device(backend("host")), pool_options("page_size=32MiB")};
    std::deque<buffer> blocks;
    while (blocks.size() < 256) blocks.emplace_back(from, 16 * mib, nullptr);
    for (std::size_t index = 0; index < 256; index += 2) blocks[index].reset();
    while (blocks.size() < 256 + gib / bytes) blocks.emplace_back(from, bytes, nullptr);
    EXPECT_EQ(from.stats().peak_held_bytes / gib, bytes == mib ? 5U : 4U);
  }
}

TEST(policy, calls_the_pressure_callback_last) {
  const half_full job;
  job.from.on_pressure([](std::size_t) { return false; });
  EXPECT_EQ(job.steps().back(), "call the pressure callback");
}

}  // namespace
}  // namespace pagequilt::test
