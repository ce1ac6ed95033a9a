#include <atomic>
#include <functional>
#include <thread>

#include "tag_test.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

namespace pagequilt::test {
namespace {

using offloading = host_page_test;

TEST_P(offloading, keeps_a_tag_usable_and_gives_its_pages_to_the_pool) {
  const pool from = paged_pool("limit=96MiB");
  const tag state(from, "state");
  patterned_block block(from, state, 70 * mib, data(), 1);
  state.offload();
  EXPECT_EQ(from.stats().live_bytes, 0U);
  EXPECT_EQ(from.stats().offloaded_bytes, 70 * mib);
  EXPECT_TRUE(block.intact());
  block.stamp(2);
  {
    const buffer other(from, 96 * mib, nullptr);
    EXPECT_EQ(shortage_of([&] { state.prefetch(); }).cause, PQ_OOM_LIMIT);
    EXPECT_EQ(state.stats().held_bytes, 0U);
    EXPECT_TRUE(block.intact());
  }
  state.prefetch();
  EXPECT_EQ(from.stats().live_bytes, 70 * mib);
  EXPECT_TRUE(block.intact());
  EXPECT_EQ(state.stats().host_bytes, 70 * mib);
  state.prefetch(no_stream, PQ_MOVE_DROP_COPY);
  EXPECT_EQ(state.stats().host_bytes, 0U);
}

TEST_P(offloading, puts_later_blocks_on_the_host_also_if_the_device_could_not_hold_them) {
  const pool from = paged_pool("limit=32MiB");
  const tag state(from, "state");
  state.add(arena(from));
  state.offload();
  const patterned_block block(from, state, 70 * mib, data(), 1);
  EXPECT_TRUE(block.intact());
  EXPECT_EQ(from.stats().peak_held_bytes + from.stats().peak_live_bytes, 0U);
  EXPECT_THAT(failure_of([&] { from.fix(block.data(), kib); }).what(), HasSubstr("is offloaded"));
  state.sleep();
  state.wake();
  const patterned_block after_a_sleep(from, state, mib, data(), 2);
  EXPECT_EQ(state.stats().held_bytes, 0U);
}

TEST_P(offloading, follows_its_streams_work_and_waits_for_no_other) {
  if (gpu().has(PQ_CAP_MAPPING_WAITS)) GTEST_SKIP() << "mapping waits for other streams";
  for (const char* options : {"", "stream_affinity=on"}) {
    const pool from = paged_pool(options);
    const tag layer(from, "layer");
    const stream work(gpu());
    const stream other(gpu());
    const attachment attach(from, other.get());
    patterned_block block(from, layer, 40 * mib, data(), 1, work.get());
    {
      const stall briefly(gpu(), work.get(), std::chrono::milliseconds(50));
      block.stamp(2, work.get());
      layer.offload(work.get());
    }
    const stall busy(other);
    for (std::uint64_t seed = 3; seed < 6; ++seed) {
      EXPECT_TRUE(block.intact(work.get()));
      block.stamp(seed, work.get());
      layer.prefetch(work.get());
      EXPECT_TRUE(block.intact(work.get()));
      layer.offload(work.get(), PQ_MOVE_UNCHANGED);
    }
    EXPECT_EQ(from.stats().peak_held_bytes, 40 * mib);
  }
}

TEST_P(offloading, waits_for_the_work_on_blocks_that_have_been_freed) {
  const pool from = paged_pool();
  const tag layer(from, "layer");
  const stream reader(gpu());
  const stream mover(gpu());
  const patterned_block neighbour(from, layer, kib, data(), 1, reader.get());
  void* freed = layer.allocate(kib, reader.get());
  const stall briefly(gpu(), reader.get(), std::chrono::milliseconds(100));
  const std::uint64_t& read = data().read(reader.get(), neighbour.data());
  from.free(freed, reader.get());
  layer.offload(mover.get());
  EXPECT_EQ(read, 1U);
}

TEST_P(offloading, waits_for_the_work_on_a_freed_block_that_a_graph_keeps) {
  const pool from = paged_pool();
  const tag layer(from, "layer");
  const stream reader(gpu());
  const stream mover(gpu());
  const graph_pool kept(from);
  const patterned_block neighbour(from, layer, kib, data(), 1, reader.get());
  void* freed = layer.allocate(kib, reader.get());
  capture_into(kept, mover, [&] { from.record_stream(freed, mover.get()); });
  const stall briefly(gpu(), reader.get(), std::chrono::milliseconds(100));
  const std::uint64_t& read = data().read(reader.get(), neighbour.data());
  from.free(freed, reader.get());
  layer.offload(mover.get());
  EXPECT_EQ(read, 1U);
}

TEST_P(offloading, one_block_moves_the_pages_that_are_its_alone) {
  const pool from = paged_pool();
  const tag state(from, "state");
  const patterned_block first(from, state, 5 * mib, data(), 1);
  const patterned_block second(from, state, 6 * mib, data(), 2);
  offload(from, second.data());
  EXPECT_EQ(state.stats().offloaded_bytes, 6 * mib);
  EXPECT_EQ(from.stats().live_bytes, 6 * mib);
  EXPECT_TRUE(first.intact() && second.intact());
  prefetch(from, second.data(), nullptr);
  EXPECT_EQ(state.stats().offloaded_bytes, 0U);
  EXPECT_TRUE(first.intact() && second.intact());
  const buffer ordinary(from, 8 * mib, nullptr);
  EXPECT_THAT(failure_of([&] { offload(from, ordinary.data()); }).what(), HasSubstr("under a tag"));
}

void capture_scratch_space(const pool& from, const graph_pool& kept, const stream& origin) {
  capture_into(kept, origin, [&] { buffer(from, kib, origin.get()).reset(); });
}

TEST_P(offloading, one_block_leaves_a_page_that_has_a_graphs_scratch_space) {
  const pool from = paged_pool();
  const stream origin(gpu());
  const attachment attach(from, origin.get());
  const graph_pool kept(from);
  const buffer block = buffer::adopt(from, kept.allocate(kib, origin.get()), kib, origin.get());
  capture_scratch_space(from, kept, origin);
  offload(from, block.data());
  EXPECT_EQ(from.stats().offloaded_bytes, 0U);
}

TEST_P(offloading, one_block_comes_back_whole_once_the_graphs_have_gone) {
  const pool from = paged_pool();
  const stream origin(gpu());
  const attachment attach(from, origin.get());
  graph_pool kept(from);
  const buffer block = buffer::adopt(from, kept.allocate(kib, origin.get()), kib, origin.get());
  offload(from, block.data());
  capture_scratch_space(from, kept, origin);
  ASSERT_NE(from.stats().offloaded_bytes, 0U);
  kept.release(origin.get());
  prefetch(from, block.data());
  EXPECT_EQ(from.stats().offloaded_bytes, 0U);
}

TEST_P(offloading, counts_unchanged_from_the_last_call_also_if_that_moved_nothing) {
  const pool from = paged_pool();
  const tag weights(from, "weights");
  patterned_block block(from, weights, 4 * mib, data(), 1);
  weights.offload();
  weights.prefetch();
  block.stamp(2);
  weights.prefetch();
  weights.offload(no_stream, PQ_MOVE_UNCHANGED);
  EXPECT_TRUE(block.intact());
  weights.prefetch();
  weights.sleep();
  weights.wake();
  block.stamp(3);
  weights.wake();
  weights.sleep(PQ_MOVE_UNCHANGED);
  weights.wake();
  EXPECT_TRUE(block.intact());
}

TEST_P(offloading, never_takes_an_old_copy_for_unchanged_data) {
  const pool from = paged_pool();
  const tag weights(from, "weights");
  patterned_block block(from, weights, 4 * mib, data(), 1);
  weights.sleep();
  weights.wake();
  weights.offload(no_stream, PQ_MOVE_UNCHANGED);
  block.stamp(2);
  weights.prefetch();
  weights.sleep(PQ_MOVE_UNCHANGED);
  weights.wake();
  EXPECT_TRUE(block.intact());
  block.stamp(3);
  weights.sleep();
  weights.wake();
  weights.offload(no_stream, PQ_MOVE_UNCHANGED);
  EXPECT_TRUE(block.intact());
}

TEST_P(offloading, leaves_the_data_where_it_was_if_the_driver_will_not_map_it) {
  for (int granted = 0; granted < 12; ++granted) {
    const device faulty(
        backend(GetParam(), "faults.access_fails_after=" + std::to_string(granted + 3)));
    const pool from(faulty, pool_options("mode=paged"));
    const tag state(from, "state");
    void* block = nullptr;
    if (pq_tag_allocate(from.get(), "state", 4 * mib, 256, nullptr, &block) != PQ_SUCCESS) continue;
    const error why = failure_of([&] { state.offload(); });
    const pq_tag_stats now = state.stats();
    EXPECT_EQ(now.held_bytes + now.offloaded_bytes, 4 * mib);
    EXPECT_EQ(why.status() == PQ_SUCCESS, now.held_bytes == 0) << why.what();
    from.validate();
    from.free(block, nullptr);
  }
}

TEST_P(offloading, leaves_new_blocks_on_the_device_unless_the_whole_tag_has_gone) {
  const pool from = paged_pool();
  const tag state(from, "state");
  void* cold = state.allocate(64 * mib, nullptr);
  offload(from, cold);
  from.free(cold, nullptr);
  const buffer hot = buffer::adopt(from, state.allocate(64 * mib, nullptr), 64 * mib, nullptr);
  EXPECT_EQ(state.stats().held_bytes, 64 * mib);
}

TEST_P(offloading, keeps_no_host_pages_for_contents_that_are_discarded) {
  const pool from = paged_pool();
  const tag state(from, "state");
  const buffer block = buffer::adopt(from, state.allocate(8 * mib, nullptr), 8 * mib, nullptr);
  state.offload();
  state.prefetch();
  state.sleep(PQ_MOVE_DISCARD);
  EXPECT_EQ(state.stats().host_bytes, 0U);
}

TEST(offloading_on_the_host, holds_a_request_back_until_a_move_that_overtook_it_has_copied) {
  using table = pq_backend_table;
  static const table real = backend("host").table();
  static std::function<void()> at_page_create;
  static std::atomic<pq_stream> slow;
  table hooked = real;
  hooked.page_create = [](pq_driver* d, int on, size_t bytes, uint32_t flags, pq_page* made) {
    if (at_page_create) std::exchange(at_page_create, nullptr)();
    return real.page_create(d, on, bytes, flags, made);
  };
  hooked.copy = [](pq_driver* d, int on, void* to, const void* from, size_t bytes, pq_stream in) {
    const auto nap = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(200)); };
    if (in != nullptr && slow == in) real.stream_call(d, on, slow.exchange(nullptr), nap, nullptr);
    return real.copy(d, on, to, from, bytes, in);
  };
  const device gpu{backend(hooked)};
  const pool from(gpu, pool_options("mode=paged"));
  const tag state(from, "state");
  const stream mover(gpu);
  const stream user(gpu);
  words cells(gpu);
  const patterned_block older(from, state, 3 * mib, cells, 1, user.get());
  state.offload();
  slow = mover.get();
  // Host pages are made with the pool unlocked.
  at_page_create = [&] { std::jthread([&] { state.prefetch(mover.get()); }); };
  const patterned_block newer(from, state, 4 * mib, cells, 2, user.get());
  gpu.synchronize();
  EXPECT_EQ(slow, nullptr);
  EXPECT_TRUE(older.intact() && newer.intact());
}

TEST(offloading_on_the_host, waits_for_a_neighbour_that_is_freed_during_the_call) {
  using table = pq_backend_table;
  static const table real = backend("host").table();
  static std::function<void()> after_wait;
  static constexpr auto then_hook = [](pq_result waited) {
    if (after_wait) std::exchange(after_wait, nullptr)();
    return waited;
  };
  table hooked = real;
  hooked.stream_synchronize = [](pq_driver* d, int on, pq_stream which) {
    return then_hook(real.stream_synchronize(d, on, which));
  };
  hooked.device_synchronize = [](pq_driver* d, int on) {
    return then_hook(real.device_synchronize(d, on));
  };
  const device gpu{backend(hooked)};
  const stream mover(gpu);
  const stream reader(gpu);
  for (const auto& [on, by_a_graph] :
       {std::pair(mover.get(), false), {no_stream, false}, {no_stream, true}}) {
    const pool from(gpu, pool_options("mode=paged"));
    const tag state(from, "state");
    words cells(gpu);
    const patterned_block moved(from, state, kib, cells, 1, reader.get());
    void* neighbour = state.allocate(kib, reader.get());
    cells.write(reader.get(), neighbour, 42);
    graph_pool kept(from);
    const bool is_parked = by_a_graph;
    if (is_parked) {
      capture_into(kept, mover, [&] { from.record_stream(neighbour, mover.get()); });
      from.free(neighbour, reader.get());
    }
    reader.synchronize();
    std::optional<stall> briefly;
    const std::uint64_t* read = nullptr;
    after_wait = [&] {
      const std::jthread other([&] {
        briefly.emplace(gpu, reader.get(), std::chrono::milliseconds(100));
        read = &cells.read(reader.get(), neighbour);
        is_parked ? kept.release(reader.get()) : from.free(neighbour, reader.get());
      });
    };
    offload(from, moved.data(), on);
    EXPECT_EQ(state.stats().offloaded_bytes, 2 * mib);
    EXPECT_EQ(*read, 42U);
  }
}

TEST(offloading_on_the_host, keeps_a_page_that_a_copy_may_still_write_to) {
#ifdef __SANITIZE_ADDRESS__
  const __lsan::ScopedDisabler the_copys_buffer_is_kept_too;
#endif
  using table = pq_backend_table;
  static const table real = backend("host").table();
  static bool is_broken;
  static bool copied;
  static int unmapped_after_copy;
  table hooked = real;
  hooked.copy = [](pq_driver* d, int on, void* to, const void* from, size_t bytes, pq_stream in) {
    copied = is_broken;
    return is_broken ? pq_result{} : real.copy(d, on, to, from, bytes, in);
  };
  hooked.stream_synchronize = [](pq_driver* d, int on, pq_stream which) {
    return copied ? pq_result{PQ_ERROR_DRIVER, 999, "stream_synchronize"}
                  : real.stream_synchronize(d, on, which);
  };
  hooked.page_unmap = [](pq_driver* d, int on, void* address, size_t bytes) {
    unmapped_after_copy += copied ? 1 : 0;
    return real.page_unmap(d, on, address, bytes);
  };
  is_broken = copied = false;
  const pool from(device{backend(hooked)}, pool_options("mode=paged"));
  const tag state(from, "state");
  const buffer block = buffer::adopt(from, state.allocate(2 * mib, nullptr), 2 * mib, nullptr);
  is_broken = true;
  EXPECT_EQ(failure_of([&] { state.offload(); }).status(), PQ_ERROR_DRIVER);
  EXPECT_EQ(unmapped_after_copy, 0);
  is_broken = copied = false;
}

PAGEQUILT_ON_EVERY_BACKEND(offloading);

}  // namespace
}  // namespace pagequilt::test
