// Reuse across streams, with one of them stalled.
#include <thread>

#include "support/pool_test.hpp"

namespace pagequilt::test {
namespace {

using streams = pool_test;

TEST_P(streams, a_stream_reuses_its_own_free_at_once) {
  const stream attached(gpu());
  const stream unattached(gpu());
  for (pq_stream on :
       {attached.get(), unattached.get(), pq_stream{}, gpu().info().per_thread_stream}) {
    const bool blocking = on != attached.get() && on != unattached.get();
    if (blocking && gpu().has(PQ_CAP_MAPPING_WAITS)) continue;  // For the stall.
    // In one pool, an earlier stream's free could finish in between, and be the better place.
    const pool from = make_pool();
    const attachment attach(from, attached.get());
    const stall held(gpu(), on);
    for (const std::size_t bytes : {kib, 64 * mib}) {
      void* first = buffer(from, bytes, on).data();
      EXPECT_EQ(buffer(from, bytes, on).data(), first);
    }
  }
}

TEST_P(streams, a_block_passes_through_three_streams_in_order) {
  for (const char* mode : {"mode=paged", "mode=plain"}) {
    const pool from = make_pool(std::string("limit=64MiB,") + mode);
    const stream a(gpu());
    const stream b(gpu());
    const stream c(gpu());
    stall held(a);
    void* block = from.allocate(64 * mib, a.get());
    data().write(a.get(), block, 1);
    const std::uint64_t& seen_by_a = data().read(a.get(), block);
    from.free(block, a.get());
    buffer(from, 64 * mib, b.get()).reset();
    const buffer last(from, 64 * mib, c.get());
    data().write(c.get(), last.data(), 3);
    const event c_done(gpu());
    c_done.record(c.get());
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    EXPECT_FALSE(c_done.finished());
    held.open();
    EXPECT_EQ(data().read_now(c.get(), last.data()), 3U);
    EXPECT_EQ(seen_by_a, 1U);
  }
}

TEST_P(streams, a_block_adjoins_its_neighbour_once_another_streams_free_there_has_finished) {
  const pool from = make_pool();
  const stream a(gpu());
  const stream b(gpu());
  const buffer neighbour(from, 48 * mib, a.get());
  buffer adjoining(from, 48 * mib, a.get());
  void* wanted = adjoining.data();
  buffer(from, 128 * mib, b.get()).reset();
  adjoining.reset();
  gpu().synchronize();
  EXPECT_EQ(buffer(from, 48 * mib, b.get()).data(), wanted);
}

TEST_P(streams, unlimited_slack_records_at_a_free_only_once_memory_is_tight) {
  const pool from = make_pool("slack=unlimited,limit=256MiB");
  const stream a(gpu());
  const stream b(gpu());
  const attachment attach_a(from, a.get());
  const attachment attach_b(from, b.get());
  const stall held(a);
  buffer roomy(from, 64 * mib, a.get());
  void* first = roomy.data();
  const std::uint64_t calls = from.stats().driver_calls;
  roomy.reset();
  EXPECT_EQ(from.stats().driver_calls, calls);
  EXPECT_FALSE(overlap(buffer(from, 32 * mib, b.get()).data(), 32 * mib, first, 64 * mib));
  b.synchronize();

  buffer(from, 256 * mib, a.get()).reset();
  const std::uint64_t waits = from.stats().stream_waits;
  buffer(from, 256 * mib, b.get()).reset();
  EXPECT_GT(from.stats().stream_waits, waits);
}

TEST(unlimited_slack, lets_streams_wait_on_a_device_that_others_have_nearly_filled) {
  const device shared(backend("host", "host.memory=1GiB"));
  const buffer of_others(pool(shared), 700 * mib, nullptr);
  const pool from(shared, pool_options("slack=unlimited,patience_ms=20"));
  const stream a(shared);
  const stream b(shared);
  const attachment attach_a(from, a.get());
  const attachment attach_b(from, b.get());
  const stall held(a);
  buffer(from, 256 * mib, a.get()).reset();
  buffer(from, 256 * mib, b.get()).reset();
  EXPECT_EQ(from.stats().stream_waits, 1U);
}

TEST_P(streams, with_waits_off_a_pending_free_is_not_taken) {
  const pool from = make_pool("limit=64MiB,stream_waits=off");
  const stream a(gpu());
  const stream b(gpu());
  stall held(a);
  buffer(from, 64 * mib, a.get()).reset();
  const pq_oom_report report = shortage_of([&] { buffer(from, 64 * mib, b.get()); });
  EXPECT_EQ(report.cause, PQ_OOM_PENDING_FREES);
  EXPECT_EQ(report.pending_bytes, 64 * mib);
  held.open();
  a.synchronize();
  EXPECT_NE(buffer(from, 64 * mib, b.get()).data(), nullptr);
}

TEST_P(streams, with_affinity_a_free_serves_its_own_stream_and_others_only_after_all) {
  for (const std::string mode : {"mode=paged", "mode=plain"}) {
    for (const std::size_t bytes : {mib, 64 * mib}) {
      const pool from = make_pool("stream_affinity=on,slack=0," + mode);
      const stream owner(gpu());
      const stream reader(gpu());
      const stream other(gpu());
      const attachment attach_owner(from, owner.get());
      const attachment attach_reader(from, reader.get());
      stall held(reader);
      void* first = buffer(from, bytes, owner.get()).data();
      EXPECT_EQ(buffer(from, bytes, owner.get()).data(), first);
      owner.synchronize();
      const std::uint64_t held_bytes = from.stats().held_bytes;
      from.trim();
      EXPECT_EQ(from.stats().held_bytes, held_bytes);
      buffer second(from, bytes, other.get());
      EXPECT_NE(second.data(), first);
      EXPECT_EQ(from.stats().pages_moved + from.stats().stream_waits, 0U);
      second.reset();
      held.open();
      gpu().synchronize();
      for (int tries = 0; tries < 100 && from.stats().held_bytes != 0; ++tries) from.trim();
      EXPECT_EQ(from.stats().held_bytes, 0U);
    }
  }
}

TEST_P(streams, with_affinity_the_work_of_a_stream_that_has_been_detached_still_counts) {
  const pool from = make_pool("stream_affinity=on");
  const stream owner(gpu());
  const stream reader(gpu());
  const attachment attach_owner(from, owner.get());
  std::optional<attachment> attach_reader(std::in_place, from, reader.get());
  const stall held(reader);
  void* first = buffer(from, 64 * mib, owner.get()).data();
  attach_reader.reset();
  from.trim();
  EXPECT_GE(from.stats().held_bytes, 64 * mib);
  EXPECT_NE(buffer(from, 64 * mib, no_stream).data(), first);
}

TEST_P(streams, a_request_that_would_fail_outwaits_pending_frees) {
  const pool from = make_pool("limit=64MiB,patience_ms=60000");
  const stream a(gpu());
  stall held(a);
  void* first = buffer(from, 64 * mib, a.get()).data();
  const std::jthread opener([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    held.open();
  });
  EXPECT_EQ(buffer(from, 64 * mib, no_stream).data(), first);
}

TEST_P(streams, one_streams_cache_does_not_starve_another) {
  for (const char* mode : {"mode=paged", "mode=plain"}) {
    const pool from = make_pool(std::string("limit=2MiB,patience_ms=5000,") + mode);
    const stream a(gpu());
    const stream b(gpu());
    const attachment attach(from, a.get());
    const buffer survivor(from, kib, a.get());
    buffer(from, mib, a.get()).reset();
    EXPECT_NE(buffer(from, 2 * mib - kib, b.get()).data(), nullptr);
  }
}

TEST_P(streams, a_recorded_stream_delays_reuse) {
  const pool from = make_pool();
  const stream owner(gpu());
  const stream attached(gpu());
  const stream unattached(gpu());
  const attachment attach(from, attached.get());
  for (const stream* user : {&attached, &unattached}) {
    for (const std::size_t bytes : {kib, 32 * mib}) {
      buffer shared(from, bytes, owner.get());
      data().write(owner.get(), shared.data(), 1);
      owner.synchronize();
      shared.record_stream(user->get());
      stall held(*user);
      const std::uint64_t& seen = data().read(user->get(), shared.data());
      shared.reset();
      const buffer next(from, bytes, owner.get());
      data().write(owner.get(), next.data(), 2);
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      held.open();
      gpu().synchronize();
      EXPECT_EQ(seen, 1U);
    }
  }
}

TEST_P(streams, a_recorded_stream_still_counts_once_detached) {
  const pool from = make_pool();
  const stream user(gpu());
  buffer shared(from, 32 * mib, nullptr);
  void* in_use = shared.data();
  {
    const attachment attach(from, user.get());
    shared.record_stream(user.get());
  }
  const stall held(user);
  shared.reset();
  EXPECT_NE(buffer(from, 32 * mib, nullptr).data(), in_use);
}

TEST_P(streams, a_stream_less_free_outlasts_work_on_any_stream) {
  if (!gpu().has(PQ_CAP_DEVICE_EVENTS)) GTEST_SKIP() << "a fence would wait for the stall";
  const pool from = make_pool();
  const stream unknown_to_pool(gpu());
  for (const std::size_t bytes : {kib, 32 * mib}) {
    stall held(unknown_to_pool);
    void* first = buffer(from, bytes, no_stream).data();
    for (pq_stream on : {no_stream, pq_stream{}}) {
      EXPECT_FALSE(overlap(buffer(from, bytes, on).data(), bytes, first, bytes));
    }
    EXPECT_GE(from.stats().pending_bytes, bytes);
    held.open();
    gpu().synchronize();
    from.trim();
    EXPECT_EQ(from.stats().held_bytes, 0U);
  }
}

TEST_P(streams, a_reused_handle_is_not_taken_for_the_old_stream) {
  if (on_amd()) GTEST_SKIP() << "destroying a stream would wait for the stall";
  if (!gpu().has(PQ_CAP_STREAM_IDS)) GTEST_SKIP() << "the new stream is made to follow the old one";
  const pool from = make_pool("stream_waits=off");
  std::optional<stream> old(gpu());
  const stall held(*old);
  void* small = buffer(from, kib, old->get()).data();
  void* large = buffer(from, 32 * mib, old->get()).data();
  old.reset();
  const stream successor(gpu());
  EXPECT_NE(buffer(from, kib, successor.get()).data(), small);
  EXPECT_NE(buffer(from, 32 * mib, successor.get()).data(), large);
}

TEST_P(streams, attachments_are_counted_and_checked) {
  const pool from = make_pool();
  const stream queue(gpu());
  EXPECT_EQ(pq_stream_attach(from.get(), gpu().info().per_thread_stream),
            PQ_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(pq_stream_attach(from.get(), no_stream), PQ_ERROR_INVALID_ARGUMENT);
  for (pq_stream on : {queue.get(), pq_stream{}}) {
    for (int i = 0; i < 2; ++i) EXPECT_EQ(pq_stream_attach(from.get(), on), PQ_SUCCESS);
    const buffer outlives(from, kib, on);
    for (int i = 0; i < 2; ++i) EXPECT_EQ(pq_stream_detach(from.get(), on), PQ_SUCCESS);
    EXPECT_EQ(pq_stream_detach(from.get(), on), PQ_ERROR_INVALID_ARGUMENT);
  }
  EXPECT_EQ(from.stats().live_blocks, 0U);
}

TEST_P(streams, short_lived_streams_do_not_pile_up_memory) {
  const pool from = make_pool();
  std::vector<buffer> survivors;
  for (int i = 0; i < 500; ++i) {
    const stream brief(gpu());
    survivors.emplace_back(from, kib, brief.get()).set_stream(nullptr);
  }
  EXPECT_LE(from.stats().held_bytes, 8 * mib);
}

PAGEQUILT_ON_EVERY_BACKEND(streams);

}  // namespace
}  // namespace pagequilt::test
