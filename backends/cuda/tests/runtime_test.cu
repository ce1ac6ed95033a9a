// The three rungs at full size, beside the CUDA runtime.
#include <cuda_runtime.h>

#include "support/staging_test.hpp"

namespace pagequilt::test {
namespace {

using forced_rung = device_test;

TEST_P(forced_rung, round_trips_2_gib_and_leaves_no_last_error) {
  constexpr std::size_t size = 2 * gib;
  const auto sent = some_bytes(size);
  const stream queue(gpu());
  const buffer block(pool(gpu()), size, queue.get());
  for (const auto& [settings, rung] :
       {std::pair{"", PQ_RUNG_WHOLE},
        {"profile=register-whole-fails", PQ_RUNG_SEGMENTED},
        {"profile=register-partway-fails", PQ_RUNG_RUNTIME_PINNED}}) {
    staging_buffer staged(device(backend("cuda", settings)), size);
    EXPECT_EQ(staged.rung(), rung);
    std::memcpy(staged.data(), sent.data(), size);
    ASSERT_EQ(cudaMemsetAsync(block.data(), 0, size, static_cast<cudaStream_t>(queue.get())),
              cudaSuccess);
    staged.to_device(block.data(), 0, size, queue.get());
    staged.wait();
    std::memset(staged.data(), 0, size);
    staged.from_device(0, block.data(), size, queue.get());
    staged.wait();
    EXPECT_EQ(std::memcmp(staged.data(), sent.data(), size), 0);
    // A refusal by the real driver, which the library handles.
    EXPECT_NE(failure_of([&] { staging_buffer(gpu(), staged.data(), mib); }).vendor_code(), 0);
    staged.reset();
    EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  }
}

INSTANTIATE_TEST_SUITE_P(, forced_rung, ::testing::Values("cuda"), backend_name);

}  // namespace
}  // namespace pagequilt::test
