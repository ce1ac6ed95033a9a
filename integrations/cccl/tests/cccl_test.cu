// The resource is tested on the host backend. Thrust needs a GPU, and is skipped without one.
#include <pagequilt/thrust.hpp>

#include <gmock/gmock.h>
#include <thrust/device_vector.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>
#include <pagequilt/pagequilt.hpp>

#include <future>

namespace pagequilt::cccl {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

struct resource : ::testing::Test {
  const device gpu{backend("host")};
  device_resource made{pool(gpu, pool_options("limit=64MiB,stream_waits=off,patience_ms=10"))};
};

TEST_F(resource, serves_through_cccls_own_reference) {
  const stream queue(gpu);
  const cuda::stream_ref on(static_cast<cudaStream_t>(queue.get()));
#if CCCL_VERSION < 3001000
  cuda::mr::async_resource_ref<cuda::mr::device_accessible> erased(made);
  void* block = erased.allocate_async(100, 4096, on);
  const auto give_back = [&] { erased.deallocate_async(block, 100, 4096, on); };
#else
  cuda::mr::resource_ref<cuda::mr::device_accessible> erased(made);
  void* block = erased.allocate(on, 100, 4096);
  const auto give_back = [&] { erased.deallocate(on, block, 100, 4096); };
#endif
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % 4096, 0U);
  EXPECT_EQ(made.pool().stats().live_bytes, 100U);
  give_back();
  EXPECT_EQ(made.pool().stats().live_bytes, 0U);
  EXPECT_TRUE(made == device_resource(made) && made != device_resource(pool(gpu)));
}

TEST_F(resource, keeps_a_busy_streams_memory_from_others_and_says_why) {
  const stream busy(gpu);
  const cuda::stream_ref on(static_cast<cudaStream_t>(busy.get()));
  std::promise<void> gate;
  auto opened = gate.get_future();
  gpu.call(
      &pq_backend_table::stream_call, busy.get(),
      +[](void* awaited) { static_cast<std::future<void>*>(awaited)->wait(); }, &opened);
  made.deallocate(on, made.allocate(on, 64 * mib), 64 * mib);
  made.deallocate(on, made.allocate(on, 64 * mib), 64 * mib);
  EXPECT_THAT([&] { (void)made.allocate_sync(64 * mib); },
              ThrowsMessage<std::bad_alloc>(HasSubstr("pending_frees")));
  gate.set_value();
  busy.synchronize();
  made.deallocate_sync(made.allocate_sync(64 * mib), 64 * mib);
}

TEST_F(resource, can_still_free_after_it_was_moved_from) {
  void* block = made.allocate_sync(100);
  const device_resource other = std::move(made);
  made.deallocate_sync(block, 100);
  EXPECT_EQ(other.pool().stats().live_blocks, 0U);
}

TEST_F(resource, throws_the_callers_own_type) {
  basic_device_resource<std::length_error> other(made.pool());
  EXPECT_THROW((void)other.allocate_sync(gib), std::length_error);
  EXPECT_THROW((void)made.allocate_sync(SIZE_MAX), std::bad_alloc);
}

struct with_thrust : ::testing::Test {
  using vector = ::thrust::device_vector<int, allocator<int>>;

  void SetUp() override {
    int count = 0;
    if (cudaGetDeviceCount(&count) == cudaSuccess) return;
    ASSERT_EQ(std::getenv("PAGEQUILT_TEST_REQUIRE"), nullptr) << "no GPU";
    GTEST_SKIP() << "no GPU";
  }
};

TEST_F(with_thrust, a_vector_grows_swaps_and_outlives_its_pool) {
  const std::uint64_t before = current_pool().stats().live_bytes;
  {
    vector shared(1000, 7);
    vector own(10, 1, allocator<int>(pool(device(backend::of_process()))));
    EXPECT_EQ(current_pool().stats().live_bytes, before + 4000);
    own.resize(1 << 20, 2);
    own.swap(shared);
    EXPECT_EQ(::thrust::reduce(shared.begin(), shared.end()), (2 << 20) - 10);
    EXPECT_EQ(own[999], 7);
  }
  EXPECT_EQ(current_pool().stats().live_bytes, before);
}

TEST_F(with_thrust, sorts_on_two_streams_take_their_temporaries_from_the_pool) {
  constexpr int count = 1 << 24;
  const device gpu(backend::of_process());
  const pool temporaries(gpu, pool_options("slack=0"));
  const stream streams[] = {stream(gpu), stream(gpu)};
  vector keys[] = {vector(count), vector(count)};
  for (int round = 0; round < 8; ++round) {
    const auto policy =
        par_nosync(static_cast<cudaStream_t>(streams[round % 2].get()), temporaries);
    vector& own = keys[round % 2];
    ::thrust::sequence(policy, own.begin(), own.end(), round + count, -1);
    ::thrust::sort(policy, own.begin(), own.end());
  }
  gpu.synchronize();
  EXPECT_GE(temporaries.stats().allocations, 8U);
  EXPECT_EQ(temporaries.stats().live_blocks, 0U);
  for (int i = 0; i < 2; ++i) {
    EXPECT_TRUE(::thrust::equal(par(), keys[i].begin(), keys[i].end(),
                                ::thrust::make_counting_iterator(7 + i)));
  }
}

TEST_F(with_thrust, running_out_is_a_bad_alloc_with_the_report) {
  const pool small(device(backend::of_process()), pool_options("limit=2MiB"));
  vector keys(1 << 22);
  const auto with_report = ThrowsMessage<std::bad_alloc>(HasSubstr("(limit)"));
  EXPECT_THAT([&] { ::thrust::sort(par(nullptr, small), keys.begin(), keys.end()); }, with_report);
  EXPECT_THAT([&] { vector(1 << 22, 0, allocator<int>(small)); }, with_report);
}

}  // namespace
}  // namespace pagequilt::cccl
