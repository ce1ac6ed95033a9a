#include "os/huge_pages.hpp"

#include <sys/mman.h>

namespace pagequilt::core::os {

void prefer_huge_pages(void* address, std::size_t bytes) noexcept {
  madvise(address, bytes, MADV_HUGEPAGE);
}

}  // namespace pagequilt::core::os
