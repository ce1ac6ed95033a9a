#pragma once

#include <pagequilt/stream.hpp>

namespace pagequilt::bench {

/// Long enough for the device to fall ever further behind the thread that queues the work.
inline constexpr unsigned busy_microseconds = 20;

/// Queues a kernel that runs for that long.
void queue_cuda_kernel(pq_stream on);

}  // namespace pagequilt::bench
