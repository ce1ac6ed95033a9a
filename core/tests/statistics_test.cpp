// Reading a pool's statistics, which takes none of the pool's locks.
#include <atomic>
#include <deque>
#include <thread>

#include "support/pool_test.hpp"

namespace pagequilt::test {
namespace {

using statistics = pool_test;

TEST_P(statistics, count_a_free_as_pending_until_its_work_is_known_to_be_over) {
  for (const char* mode : {"mode=paged", "mode=plain"}) {
    const pool from = make_pool(mode);
    const stream queue(gpu());
    const attachment fast(from, queue.get());
    const stall held(queue);
    buffer(from, 64 * mib, queue.get()).reset();
    EXPECT_EQ(from.stats().pending_bytes, 64 * mib);
    buffer reused(from, 40 * mib, queue.get());
    EXPECT_EQ(from.stats().pending_bytes, 24 * mib);
    held.open();
    queue.synchronize();
    trim_idle(from);
    EXPECT_EQ(from.stats().pending_bytes, 0U);
    EXPECT_EQ(from.stats().held_bytes, 64 * mib);
  }
}

TEST_P(statistics, say_where_the_idle_bytes_are) {
  for (const char* options : {"mode=paged,page_size=32MiB", "mode=plain"}) {
    const pool from = make_pool(options);
    const buffer small(from, mib, nullptr);
    buffer(from, 64 * mib, nullptr).reset();
    const buffer large(from, 40 * mib, nullptr);
    buffer(from, 32 * mib, no_stream).reset();
    const pq_pool_stats now = from.stats();
    EXPECT_EQ(now.cached_bytes, mib);
    EXPECT_EQ(now.stranded_bytes, 24 * mib);
    EXPECT_EQ(now.releasable_bytes, 32 * mib);
  }
}

TEST_P(statistics, never_lower_a_peak_that_they_have_shown) {
  const pool from = make_pool();
  const std::array queues{stream(gpu()), stream(gpu())};
  const std::array attached{attachment(from, queues[0].get()), attachment(from, queues[1].get())};
  for (const stream& each : queues) buffer(from, mib, each.get()).reset();
  from.trim(UINT64_MAX);
  from.reset_peaks();
  {
    const std::array both{buffer(from, mib, queues[0].get()), buffer(from, mib, queues[1].get())};
    EXPECT_EQ(from.stats().peak_live_bytes, 2 * mib);
  }
  from.trim();
  EXPECT_EQ(from.stats().peak_live_bytes, 2 * mib);
  from.reset_peaks();
  EXPECT_EQ(from.stats().peak_live_bytes, 0U);
}

TEST_P(statistics, belong_to_one_moment_while_another_thread_is_busy) {
  constexpr std::uint64_t kept = 64;
  const pool from = make_pool();
  std::atomic<bool> done = false;
  std::deque<buffer> blocks;
  while (blocks.size() < kept) blocks.emplace_back(from, kib, nullptr);
  // One block at a time is replaced: through its cache, out of its cache, or by a large one.
  const std::jthread worker([&] {
    for (int step = 0; step < 20'000; ++step) {
      if (step % 3 == 0) from.record_stream(blocks.back().data(), nullptr);
      blocks.pop_front();
      if (step % 5 == 0) buffer(from, 8 * mib, nullptr).reset();
      blocks.emplace_back(from, kib, nullptr);
    }
    done = true;
  });
  constexpr std::uint64_t most = (kept - 1) * kib + 8 * mib;
  do {
    const pq_pool_stats now = from.stats();
    ASSERT_THAT(now.live_bytes, ::testing::AnyOf((kept - 1) * kib, kept * kib, most));
    ASSERT_THAT(now.live_blocks, ::testing::AnyOf(kept - 1, kept));
    ASSERT_THAT(now.peak_live_bytes, ::testing::AnyOf(kept * kib, most));
    ASSERT_EQ(now.live_bytes + now.idle_bytes, now.held_bytes);
    ASSERT_LE(now.pending_bytes, now.idle_bytes);
  } while (!done);
}

PAGEQUILT_ON_EVERY_BACKEND(statistics);

}  // namespace
}  // namespace pagequilt::test
