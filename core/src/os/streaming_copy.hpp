#pragma once

#include <cstddef>

namespace pagequilt::core::os {

/// Like memcpy, but past the caches where the CPU can.
void streaming_copy(std::byte* to, const std::byte* from, std::size_t bytes);

}  // namespace pagequilt::core::os
