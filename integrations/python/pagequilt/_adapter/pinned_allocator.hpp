#pragma once

#include <ATen/core/CachingHostAllocator.h>

namespace pagequilt::adapter {

/// pin_memory, on the shared pinned pool. It is never destroyed.
at::HostAllocator& pinned_allocator();

}  // namespace pagequilt::adapter
