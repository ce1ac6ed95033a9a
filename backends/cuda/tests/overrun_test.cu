// A kernel that writes just past its block, under the debugging modes.
#include <cuda_runtime.h>

#include "support/pool_test.hpp"

namespace pagequilt::test {
namespace {

__global__ void write_byte(char* block, size_t offset) { block[offset] = 1; }

class overrun : public pool_test {
 protected:
  cudaError_t write_at(const char* options, std::size_t bytes, std::size_t offset) {
    const buffer block(pool(gpu(), pool_options(options)), bytes, nullptr);
    write_byte<<<1, 1>>>(static_cast<char*>(block.data()), offset);
    return cudaDeviceSynchronize();
  }
};

TEST_P(overrun, faults_with_guard_pages_and_goes_unnoticed_without) {
  // The fault ends the context, so it gets a process of its own.
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EQ(write_at("", kib, kib), cudaSuccess);
  EXPECT_EQ(write_at("guard_pages=on", kib, kib - 1), cudaSuccess);
  EXPECT_EXIT(std::exit(write_at("guard_pages=on", kib, kib) == cudaErrorIllegalAddress ? 0 : 1),
              ::testing::ExitedWithCode(0), "");
}

// ci/gpu-check runs this under compute-sanitizer, where it must be caught.
TEST_P(overrun, DISABLED_by_one_byte_shows_in_passthrough) {
  EXPECT_NE(write_at("passthrough=on", 1001, 1001), cudaSuccess);
}

INSTANTIATE_TEST_SUITE_P(, overrun, ::testing::Values("cuda"), backend_name);

}  // namespace
}  // namespace pagequilt::test
