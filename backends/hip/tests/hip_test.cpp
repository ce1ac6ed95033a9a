// The HIP backend beside a program's own use of HIP. Linked to the stand-in, so all simulated.
#include <hip/hip_runtime_api.h>

#include "support/device_test.hpp"

namespace pagequilt::test {
namespace {

bool errors_persist() {
  int version = 0;
  EXPECT_EQ(hipRuntimeGetVersion(&version), hipSuccess);
  return version >= 70'000'000;
}

pq_result fail_a_call(const device& on) {
  void* address = nullptr;
  return on.try_call(&table::memory_allocate, 1024 * gib, &address);
}

TEST(hip, uses_the_library_that_the_program_has_loaded_and_is_plain_by_default) {
  // The library path does not lead to it, and may lead to a real one.
  const device on(backend("hip"));
  EXPECT_STREQ(on.info().name, "HIP stand-in");
  EXPECT_STREQ(on.info().architecture, "gfx942");
  EXPECT_TRUE(on.has(PQ_CAP_SIMULATED));
  EXPECT_EQ(pool(on).mode(), PQ_MODE_PLAIN);
  EXPECT_EQ(pool(on, pool_options("mode=paged")).mode(), PQ_MODE_PAGED);
  EXPECT_EQ(on.has(PQ_CAP_STREAM_IDS), errors_persist());
}

TEST(hip, leaves_no_last_error_of_its_own) {
  const device on(backend("hip"));
  EXPECT_EQ(fail_a_call(on).status, PQ_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(hipGetLastError(), hipSuccess);
  const stream queue(on);
  const event pending(on);
  const stall held(queue);
  pending.record(queue.get());
  EXPECT_FALSE(pending.finished());
  EXPECT_EQ(hipGetLastError(), hipSuccess);
}

TEST(hip, does_not_hide_the_programs_own_error_where_errors_persist) {
  if (!errors_persist()) GTEST_SKIP() << "any call erases it";
  const device on(backend("hip"));
  ASSERT_EQ(hipSetDevice(99), hipErrorInvalidDevice);
  std::ignore = on.free_bytes();
  EXPECT_EQ(hipPeekAtLastError(), hipErrorInvalidDevice);
  fail_a_call(on);
  EXPECT_NE(hipGetLastError(), hipSuccess);
}

TEST(hip, leaves_the_threads_device_as_it_was) {
  const backend hip("hip");
  ASSERT_EQ(hipSetDevice(1), hipSuccess);
  const pool from{device(hip, 0)};
  const buffer block(from, gib, nullptr);
  from.enable_peer(1);
  pool(device(hip, 0)).enable_peer(1);
  int current = 0;
  ASSERT_EQ(hipGetDevice(&current), hipSuccess);
  EXPECT_EQ(current, 1);
  EXPECT_EQ(device(hip, 0).free_bytes() + gib, device(hip, 1).free_bytes());
}

TEST(hip, aligns_reservations_itself_and_refuses_zero_bytes) {
  const device on(backend("hip"));
  void* address = nullptr;
  on.call(&table::range_reserve, 2 * mib, gib, &address);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(address) % gib, 0U);
  on.call(&table::range_free, address, 2 * mib);
  EXPECT_EQ(on.try_call(&table::memory_allocate, std::size_t{0}, &address).status,
            PQ_ERROR_INVALID_ARGUMENT);
}

TEST(hip, touches_no_event_of_a_stream_that_is_being_captured) {
  const device on(backend("hip"));
  const pool from(on);
  const stream origin(on);
  const stream other(on);
  graph_pool kept(from);
  stall held(origin);
  buffer(from, 64 * mib, origin.get()).reset();
  const graph_pool::capture announced(kept, origin.get());
  on.call(&table::capture_begin, origin.get(), PQ_CAPTURE_GLOBAL);
  void* elsewhere = from.allocate(64 * mib, other.get());
  pq_graph graph = nullptr;
  EXPECT_EQ(on.try_call(&table::capture_end, origin.get(), &graph).vendor_code, 0);
  on.try_call(&table::graph_destroy, graph);
  from.free(elsewhere, other.get());
}

TEST(hip, spares_an_unannounced_capture_where_the_runtime_lets_it_look) {
  if (errors_persist()) GTEST_SKIP() << "ROCm 7 may crash if asked about a destroyed stream";
  const device on(backend("hip"));
  const pool from(on);
  const stream origin(on);
  const stream other(on);
  buffer(from, 64 * mib, origin.get()).reset();
  on.call(&table::capture_begin, origin.get(), PQ_CAPTURE_GLOBAL);
  const buffer elsewhere(from, 256 * mib, other.get());
  pq_graph graph = nullptr;
  EXPECT_EQ(on.try_call(&table::capture_end, origin.get(), &graph).vendor_code, 0);
  on.try_call(&table::graph_destroy, graph);
}

TEST(hip, a_capture_on_one_device_holds_back_fences_on_all_and_no_finished_staging_buffer) {
  const backend hip("hip");
  const device first(hip, 0);
  const pool from(first);
  buffer(from, 64 * mib, no_stream).reset();
  staging_buffer staged(first, mib);
  const buffer block(pool(first), mib, nullptr);
  staged.to_device(block.data(), 0, mib, nullptr);
  staged.wait();

  const stream origin(device(hip, 1));
  graph_pool kept{pool(origin.device())};
  const graph_pool::capture announced(kept, origin.get());
  from.trim();
  EXPECT_EQ(from.stats().held_bytes, 64 * mib);
  EXPECT_NO_THROW(staged.reset());
}

}  // namespace
}  // namespace pagequilt::test
