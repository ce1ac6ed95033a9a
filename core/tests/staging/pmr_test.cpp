// The std::pmr resource on the pinned pool.
#include <pagequilt/pmr.hpp>

#include "support/pool_test.hpp"

namespace pagequilt::test {
namespace {

using pinned_pmr = device_test;

TEST_P(pinned_pmr, gives_pinned_memory_at_any_alignment_and_takes_it_back) {
  const host_pool from(gpu());
  pinned_resource resource(from);
  for (const std::size_t alignment : {1, 256, 512, 1 << 16}) {
    for (const std::size_t bytes : {0, 1000}) {
      void* memory = resource.allocate(bytes, alignment);
      void* on_device = nullptr;
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory) % alignment, 0U);
      gpu().call(&pq_backend_table::host_device_pointer, memory, &on_device);
      std::memset(memory, 0xFF, bytes);
      resource.deallocate(memory, bytes, alignment);
      EXPECT_EQ(from.stats().live_blocks, 0U);
    }
  }
  EXPECT_TRUE(resource == pinned_resource(from));
  EXPECT_FALSE(resource == pinned_resource(host_pool(gpu())));
}

TEST_P(pinned_pmr, does_not_reuse_what_a_stream_may_still_copy) {
  pinned_resource resource{host_pool(gpu())};
  resource.deallocate(resource.allocate(kib), kib);
  const stream queue(gpu());
  void* first = resource.allocate(kib);
  const stall held(gpu(), queue.get(), std::chrono::seconds(1));
  resource.deallocate(first, kib);
  void* second = resource.allocate(kib);
  EXPECT_NE(second, first);
  resource.deallocate(second, kib);
}

TEST_P(pinned_pmr, runs_out_as_a_bad_alloc_that_says_why) {
  pinned_resource resource{host_pool(gpu(), 4 * mib)};
  EXPECT_THAT([&] { (void)resource.allocate(8 * mib); },
              ::testing::ThrowsMessage<std::bad_alloc>(::testing::HasSubstr("limit")));
  const volatile std::size_t most = SIZE_MAX;
  EXPECT_THROW((void)resource.allocate(most, 4096), std::bad_alloc);
}

PAGEQUILT_ON_EVERY_BACKEND(pinned_pmr);

}  // namespace
}  // namespace pagequilt::test
