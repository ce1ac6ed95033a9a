// Allocating and freeing on one stream.
#include "support/pool_test.hpp"

namespace pagequilt::test {
namespace {

using blocks = pool_test;

TEST_P(blocks, a_small_process_holds_little) {
  // AMD's runtime takes memory of its own for each hardware queue that it starts to use.
  const bool figure_is_ours = !on_amd();
  for (const char* mode : {"mode=paged", "mode=plain"}) {
    const std::uint64_t before = gpu().free_bytes();
    const pool from = make_pool(mode);
    const buffer block(from, kib, nullptr);
    EXPECT_EQ(from.stats().held_bytes, 2 * mib);
    EXPECT_TRUE(!figure_is_ours || before - gpu().free_bytes() <= 4 * mib);
  }
}

TEST_P(blocks, zero_bytes_are_null_and_null_is_ignored) {
  const pool from = make_pool();
  EXPECT_EQ(from.allocate(0, nullptr), nullptr);
  from.free(nullptr, nullptr);
  from.record_stream(nullptr, nullptr);
  EXPECT_EQ(from.stats().held_bytes + from.stats().allocations, 0U);
}

TEST_P(blocks, take_any_power_of_two_alignment) {
  for (const char* mode : {"mode=paged", "mode=plain"}) {
    const pool from = make_pool(mode);
    std::vector<buffer> kept;
    for (std::size_t alignment = 1; alignment <= gib; alignment *= 2) {
      for (const std::size_t bytes : {std::size_t{1000}, 5 * mib}) {
        void* block = kept.emplace_back(from, bytes, nullptr, alignment).data();
        const std::size_t promised = std::max<std::size_t>(alignment, 256);
        ASSERT_EQ(reinterpret_cast<std::uintptr_t>(block) % promised, 0U) << alignment;
        data().write(nullptr, at(block, bytes - 8), alignment);
        ASSERT_EQ(data().read_now(nullptr, at(block, bytes - 8)), alignment);
      }
    }
  }
}

TEST_P(blocks, bad_input_is_refused_and_changes_nothing) {
  const pool from = make_pool();
  const pool other = make_pool();
  const buffer foreign(other, kib, nullptr);
  int on_stack = 0;
  for (const std::size_t bytes : {kib, 40 * mib}) {
    const buffer kept(from, bytes, nullptr);
    void* freed = from.allocate(bytes, nullptr);
    from.free(freed, nullptr);
    for (void* wrong : {freed, foreign.data(), static_cast<void*>(&on_stack),
                        static_cast<void*>(at(kept.data(), 256))}) {
      for (pq_stream on : {pq_stream{}, no_stream}) {
        EXPECT_EQ(pq_free(from.get(), wrong, on), PQ_ERROR_INVALID_POINTER);
        EXPECT_THAT(pq_last_error(), HasSubstr("is not a live block"));
      }
      EXPECT_EQ(pq_record_stream(from.get(), wrong, nullptr), PQ_ERROR_INVALID_POINTER);
    }
    EXPECT_EQ(from.stats().live_bytes, bytes);
  }
  for (const std::size_t bytes : {SIZE_MAX, SIZE_MAX - 255, SIZE_MAX / 2}) {
    EXPECT_THAT(failure_of([&] { buffer(from, bytes, nullptr); }).what(), HasSubstr("overflowed"));
  }
  for (const std::size_t alignment : {std::size_t{0}, std::size_t{384}, SIZE_MAX / 2 + 1}) {
    EXPECT_THAT(failure_of([&] { buffer(from, 8, nullptr, alignment); }).what(),
                HasSubstr("not a power of two"));
  }
  EXPECT_EQ(from.stats().live_blocks, 0U);
}

TEST_P(blocks, neighbours_coalesce) {
  for (const char* mode : {"mode=paged", "mode=plain"}) {
    const pool from = make_pool(mode);
    void* whole = from.allocate(96 * mib, nullptr);
    from.free(whole, nullptr);
    std::vector<void*> parts;
    while (parts.size() < 3) parts.push_back(from.allocate(32 * mib, nullptr));
    for (const int index : {0, 2, 1}) from.free(parts[index], nullptr);
    EXPECT_EQ(buffer(from, 96 * mib, nullptr).data(), whole);
    EXPECT_EQ(from.stats().held_bytes, 96 * mib);
  }
}

TEST_P(blocks, scattered_idle_pages_serve_one_request_and_move_back_for_free) {
  const pool from = make_pool("limit=256MiB");
  std::vector<buffer> row;
  for (std::uint64_t i = 0; i < 8; ++i) {
    data().write(nullptr, row.emplace_back(from, 32 * mib, nullptr).data(), i);
  }
  for (int i = 0; i < 8; i += 2) row[i].reset();
  {
    const buffer joined(from, 128 * mib, nullptr);
    for (std::size_t i = 0; i < 4; ++i) data().write(nullptr, at(joined.data(), i * 32 * mib), 99);
    EXPECT_EQ(from.stats().pages_moved, 4U);
  }
  for (std::uint64_t i = 1; i < 8; i += 2) EXPECT_EQ(data().read_now(nullptr, row[i].data()), i);
  const std::uint64_t calls = from.stats().driver_calls;
  for (int i = 0; i < 8; i += 2) row[i] = buffer(from, 32 * mib, nullptr);
  EXPECT_EQ(from.stats().driver_calls, calls);
  EXPECT_EQ(from.stats().peak_held_bytes, 256 * mib);
}

TEST_P(blocks, tiny_ones_that_outlive_their_neighbours_keep_few_pages) {
  for (const std::size_t image_bytes : {1100 * kib, 2 * mib, 3 * mib}) {
    for (const std::size_t alignment : {256, 512}) {
      const pool from = make_pool();
      std::vector<buffer> embeddings;
      for (int batch = 0; batch < 2; ++batch) {
        std::vector<buffer> images;
        for (int sample = 0; sample < 24; ++sample) {
          images.emplace_back(from, image_bytes, nullptr, alignment);
          embeddings.emplace_back(from, 4 * kib, nullptr, alignment);
        }
      }
      trim_idle(from);
      // Four have a page each before the pattern shows, and the rest share one.
      EXPECT_LE(from.stats().held_bytes, 10 * mib) << image_bytes;
    }
  }
}

TEST_P(blocks, that_alternate_in_size_and_all_stay_leave_no_holes) {
  const pool from = make_pool();
  std::vector<buffer> kept;
  for (int sample = 0; sample < 24; ++sample) {
    kept.emplace_back(from, 2560 * kib, nullptr);
    kept.emplace_back(from, 784 * kib, nullptr);
  }
  trim_idle(from);
  EXPECT_LE(from.stats().held_bytes, from.stats().live_bytes + 2 * mib);
}

TEST_P(blocks, slack_buys_new_pages_in_place_of_moves) {
  const auto after_fragmenting = [&](const char* options) {
    const pool from = make_pool(options);
    buffer first(from, 64 * mib, nullptr);
    const buffer second(from, 32 * mib, nullptr);
    first.reset();
    const buffer third(from, 96 * mib, nullptr);
    return std::pair(from.stats().held_bytes / mib, from.stats().pages_moved);
  };
  using held_and_moves = std::pair<std::uint64_t, std::uint64_t>;
  EXPECT_EQ(after_fragmenting("slack=0"), held_and_moves(128, 2));
  EXPECT_EQ(after_fragmenting("slack=25"), held_and_moves(160, 1));
  EXPECT_EQ(after_fragmenting("slack=unlimited"), held_and_moves(192, 0));
  EXPECT_EQ(after_fragmenting("slack=0,moves=off"), held_and_moves(192, 0));
}

TEST_P(blocks, the_fast_path_makes_no_driver_call) {
  const pool from = make_pool();
  const stream first(gpu());
  const stream second(gpu());
  const attachment attach_first(from, first.get());
  const attachment attach_second(from, second.get());
  buffer(from, 4 * mib, first.get()).reset();
  const std::uint64_t calls = from.stats().driver_calls;
  for (std::size_t bytes = 1; bytes <= 4 * mib; bytes *= 2)
    buffer(from, bytes, first.get()).reset();
  EXPECT_EQ(from.stats().driver_calls, calls);
}

TEST_P(blocks, trim_gives_memory_back_to_the_driver) {
  for (const char* mode : {"mode=paged", "mode=plain"}) {
    const pool from = make_pool(mode);
    const std::uint64_t before = gpu().free_bytes();
    const buffer kept(from, 32 * mib, nullptr);
    {
      const buffer one(from, 64 * mib, nullptr);
      const buffer another(from, 64 * mib, nullptr);
      const buffer small(from, kib, nullptr);
    }
    trim_idle(from, 100 * mib);
    EXPECT_EQ(from.stats().held_bytes, 98 * mib);
    trim_idle(from);
    EXPECT_EQ(from.stats().held_bytes, 32 * mib);
    EXPECT_LE(before - gpu().free_bytes(), 34 * mib) << "with room for the driver's page tables";
  }
}

TEST_P(blocks, statistics_count_what_was_asked_for) {
  const pool from = make_pool();
  const buffer large(from, 10 * mib + 1, nullptr);
  buffer(from, 1000, nullptr).reset();
  const buffer small(from, 3, nullptr);
  pq_pool_stats stats = from.stats();
  EXPECT_EQ(stats.live_bytes, 10 * mib + 4);
  EXPECT_EQ(stats.peak_live_bytes, 10 * mib + 1001);
  EXPECT_EQ(stats.held_bytes, 34 * mib);
  EXPECT_EQ(stats.idle_bytes, 24 * mib - 4);
  EXPECT_EQ(stats.live_blocks, 2U);
  EXPECT_EQ(stats.allocations, 3U);
  from.reset_peaks();
  stats = from.stats();
  EXPECT_EQ(stats.peak_live_bytes, stats.live_bytes);
}

PAGEQUILT_ON_EVERY_BACKEND(blocks);

}  // namespace
}  // namespace pagequilt::test
