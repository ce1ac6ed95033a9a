// The HIP backend under a device reset, at exit, and under the runtime's switches. Needs AMD's
// runtime and one device.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <thread>

#include "own_hip.hpp"
#include "support/device_test.hpp"

namespace pagequilt::test {
namespace {

TEST(hip_lifetime, pools_work_after_a_device_reset) {
  const device on(backend("hip"));
  for (int round = 0; round < 2; ++round) {
    {
      const pool from(on);
      const stream queue(on);
      buffer(from, 8 * mib, queue.get()).reset();
      queue.synchronize();
      from.trim();
      EXPECT_EQ(from.stats().held_bytes, 0U);
    }
    const event outliving(on);
    outliving.record(nullptr);
    on.call(&table::device_synchronize);
    ASSERT_EQ(call_hip("hipDeviceReset"), hipSuccess);
    EXPECT_TRUE(outliving.finished());
  }
}

TEST(hip_lifetime, an_event_from_before_a_reset_is_finished_and_can_be_recorded_again) {
  const device on(backend("hip"));
  const event old(on);
  old.record(nullptr);
  on.synchronize();
  ASSERT_EQ(call_hip("hipDeviceReset"), hipSuccess);
  // This may get the addresses that the reset has freed, and reads as a fence not yet reached.
  constexpr std::size_t bytes = 32 * kib;
  void* successor = nullptr;
  on.call(&table::host_allocate, bytes, &successor);
  std::memset(successor, 0, bytes);
  EXPECT_TRUE(old.finished());
  old.record(nullptr);
  on.call(&table::event_synchronize, old.get());
  EXPECT_EQ(std::count(static_cast<char*>(successor), static_cast<char*>(successor) + bytes, 0),
            bytes);
  on.call(&table::host_free, successor);
}

/// The job ends the process: with 0 if the runtime's teardown has not begun.
[[noreturn]] void exit_during_a_job_of_the_runtimes_thread() {
  static std::atomic<bool> started = false;
  const auto job = [](void* argument) {
    started = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    std::uint64_t bytes = 0;
    const auto& on = *static_cast<const device*>(argument);
    _exit(on.try_call(&table::memory_info, &bytes, &bytes).status == PQ_SUCCESS ? 0 : 1);
  };
  device on(backend("hip"));
  on.call(&table::stream_call, nullptr, +job, &on);
  while (!started) std::this_thread::yield();
  std::exit(2);
}

TEST(hip_lifetime, exit_lets_the_runtimes_thread_finish_first) {
  const char* direct = std::getenv("AMD_DIRECT_DISPATCH");
  if (direct != nullptr && direct[0] == '0') GTEST_SKIP() << "each stream has its own thread";
  if (device(backend("hip")).info().driver_version < 70'200'000) GTEST_SKIP() << "only from 7.2";
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EXIT(exit_during_a_job_of_the_runtimes_thread(), ::testing::ExitedWithCode(0), "");
}

/// Gives up HIP's own hold on the HSA layer, as exit does. 0 if that layer still answers.
int ask_hsa_after_an_export() {
  const device on(backend("hip"));
  void* block = nullptr;
  pq_ipc_handle handle{};
  on.call(&table::memory_allocate, 2 * mib, &block);
  on.call(&table::ipc_export, block, &handle);
  call_hip("hsa_shut_down");
  constexpr int major_version = 0;  // HSA_SYSTEM_INFO_VERSION_MAJOR
  std::uint16_t answer = 0;
  return call_hip("hsa_system_get_info", major_version, &answer) == hipSuccess ? 0 : 1;
}

TEST(hip_lifetime, an_export_keeps_the_hsa_layer_loaded) {
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EXIT(_exit(ask_hsa_after_an_export()), ::testing::ExitedWithCode(0), "");
}

TEST(hip_lifetime, a_wait_between_streams_ends) {
  const device on(backend("hip"));
  // More streams than hardware queues.
  std::deque<stream> streams;
  while (streams.size() < 9) streams.emplace_back(on);
  const buffer block(pool(on), 32 * mib, nullptr);
  const event link(on);
  for (std::size_t i = 0; i < 100; ++i) {
    pq_stream next = streams[i % streams.size()].get();
    on.call(&table::stream_wait, next, link.get());
    on.call(&table::fill, block.data(), static_cast<std::uint8_t>(i), block.size(), next);
    link.record(next);
  }
  on.call(&table::event_synchronize, link.get());
  EXPECT_EQ(words(on).read_now(nullptr, at(block.data(), 31 * mib)) & 0xff, 99U);
}

}  // namespace
}  // namespace pagequilt::test
