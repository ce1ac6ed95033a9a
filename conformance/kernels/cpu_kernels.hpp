// The kernels as host functions, for devices whose memory the CPU can address.
#pragma once

#include <pagequilt/kernels.h>

#include <cstdint>
#include <functional>

namespace pagequilt::conformance {

void write_words(std::uint64_t* words, std::uint64_t count, std::uint64_t first);
std::uint64_t count_words(const std::uint64_t* words, std::uint64_t count, std::uint64_t first);

bool is_captured(const pq_kernel_target& on, pq_stream stream);
/// Runs `work` in stream order. If the stream is being captured, it is kept for good.
pq_result enqueue(const pq_kernel_target& on, pq_stream stream, std::function<void()> work);

const pq_kernel_table& cpu_kernels();

}  // namespace pagequilt::conformance
